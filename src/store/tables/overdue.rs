//! Timers that no worker has taken, though their time has passed.

use super::due::{COLUMNS, Entry, by_time};
use crate::Result;
use crate::store::{Row, Session, Sql, sql};

/// A row that is being retried is an incident of another kind.
fn select(session: &Session, list: &str, queue: &str, due_before: i64) -> Sql {
    let mut select = by_time(session.dialect, list);
    let overdue = " AND queue = ? AND due_micros < ? AND failures + passes = 0";
    select.append(sql!(overdue, queue, due_before));
    select
}

pub(crate) fn is_overdue(entry: &Entry, due_before: i64) -> bool {
    entry.due_micros < due_before && entry.failures + entry.passes == 0
}

pub(crate) async fn count(session: &Session, queue: &str, due_before: i64) -> Result<i64> {
    let select = select(session, "COUNT(*)", queue, due_before);
    let counts: Vec<i64> = session.read(select, Row::get).await?;
    Ok(counts.iter().sum())
}

/// The rows from a due time and a document on, longest overdue first.
pub(crate) async fn list(
    session: &Session,
    queue: &str,
    due_before: i64,
    (due, document): (i64, &str),
    limit: usize,
) -> Result<Vec<Entry>> {
    let mut select = select(session, &COLUMNS.join(", "), queue, due_before);
    let rest = " AND due_micros >= ? AND (due_micros > ? OR document >= ?) \
        ORDER BY due_micros, document LIMIT ?";
    select.append(sql!(rest, due, due, document, limit as i64));
    session.read(select, Entry::read).await
}
