//! Questions about whole queues of `onceflow_due`: what is due, how much waits, and what fails.

use std::collections::HashMap;

use super::due::{COLUMNS, Entry, NEVER, by_time};
use crate::Result;
use crate::store::{Row, Session, Sql, sql};

/// SQLite takes 500 parts in one UNION.
const QUEUES_PER_STATEMENT: usize = 400;

/// One queue, added up.
#[derive(Clone, Debug)]
pub(crate) struct QueueTotals {
    pub queue: String,
    /// Effects or timers, dead ones included.
    pub pending: i64,
    /// Documents whose last try failed, and will be repeated.
    pub failing: i64,
    /// Documents with a dead letter.
    pub dead: i64,
    pub first_due_micros: i64,
}

/// For each queue, how many microseconds remain until its first row is due. That is zero or less
/// if one is due now, and `None` if the queue is empty.
pub(crate) async fn time_until_due(session: &Session, queues: &[&str]) -> Result<Vec<Option<i64>>> {
    let mut remaining = vec![None; queues.len()];
    let numbered: Vec<_> = queues.iter().enumerate().collect();
    for chunk in numbered.chunks(QUEUES_PER_STATEMENT) {
        let mut select = Sql::default();
        select.list(" UNION ALL ", chunk, |select, (index, queue)| {
            let index = session.dialect.as_int(&index.to_string());
            select.push(&format!("SELECT {index}, ("));
            select.append(by_time(session.dialect, "due_micros"));
            select.append(sql!(
                " AND queue = ? ORDER BY due_micros LIMIT 1) - ",
                **queue
            ));
            select.push(&session.now_sql());
        });
        for mut row in session.fetch(select).await? {
            let index = row.get::<i64>()? as usize;
            remaining[index] = row.get()?;
        }
    }
    Ok(remaining)
}

/// A condition that `column` is `name`, or `name` followed by `#` and more. It lets a few other
/// names through, which callers drop. With no name it matches every row.
fn named(column: &str, name: Option<&str>) -> Sql {
    let condition = format!(" AND {column} >= ? AND {column} < ?");
    name.map_or_else(Sql::default, |name| {
        sql!(condition, name, format!("{name}$"))
    })
}

/// The totals of the queue with this name and of its channels, or of all queues.
pub(crate) async fn totals(session: &Session, queue: Option<&str>) -> Result<Vec<QueueTotals>> {
    let sum = |of: &str| session.dialect.as_int(&format!("SUM({of})"));
    let count = |condition: &str| sum(&format!("CASE WHEN {condition} THEN 1 ELSE 0 END"));
    // A row whose other timers go on keeps its dead one's error, and counts no failure.
    let is_dead = format!("due_micros = {NEVER} OR error <> '' AND failures + passes = 0");
    let list = format!(
        "queue, {}, {}, {}, MIN(due_micros)",
        sum("pending"),
        count(&format!("error <> '' AND NOT ({is_dead})")),
        count(&is_dead),
    );
    let mut select = by_time(session.dialect, &list);
    select.append(named("queue", queue)).push(" GROUP BY queue");
    let totals = session.read(select, |row| {
        Ok(QueueTotals {
            queue: row.text()?,
            pending: row.get()?,
            failing: row.get()?,
            dead: row.get()?,
            first_due_micros: row.get()?,
        })
    });
    totals.await
}

/// By queue, when the oldest effect in the outbox was emitted: for one workflow, or for all.
pub(crate) async fn oldest_effects(
    session: &Session,
    workflow: Option<&str>,
) -> Result<HashMap<String, i64>> {
    let mut select = sql!("SELECT workflow, MIN(at_micros) FROM onceflow_outbox WHERE true");
    select
        .append(named("workflow", workflow))
        .push(" GROUP BY workflow");
    let oldest = |row: &mut Row| Ok((super::outbox::queue(&row.text()?), row.get()?));
    session.read(select, oldest).await
}

/// The queues of a workflow's named channels that hold anything, in order.
pub(crate) async fn channel_queues(session: &Session, workflow: &str) -> Result<Vec<String>> {
    let default = super::outbox::queue(workflow);
    queues_between(session, format!("{default}#"), &format!("{default}$")).await
}

/// Every queue that holds anything, in order. Each name starts with a small letter.
pub(crate) async fn all_queues(session: &Session) -> Result<Vec<String>> {
    queues_between(session, String::new(), "~").await
}

async fn queues_between(session: &Session, after: String, before: &str) -> Result<Vec<String>> {
    let mut queues = vec![after];
    // Each step is one look into the index, however long the queues are.
    while let Some(last) = queues.last() {
        let mut select = by_time(session.dialect, "queue");
        let rest = " AND queue > ? AND queue < ? ORDER BY queue LIMIT 1";
        select.append(sql!(rest, last, before));
        let next: Vec<_> = session.read(select, Row::text).await?;
        if next.is_empty() {
            break;
        }
        queues.extend(next);
    }
    Ok(queues.split_off(1))
}

/// The rows that have an error and are due from `from_micros` on, in order of document.
pub(crate) async fn with_errors(
    session: &Session,
    queue: &str,
    from_micros: i64,
    after: Option<&str>,
    limit: i64,
) -> Result<Vec<Entry>> {
    let mut select = by_time(session.dialect, &COLUMNS.join(", "));
    select.append(sql!(
        " AND queue = ? AND due_micros >= ? AND error <> ''",
        queue,
        from_micros
    ));
    if let Some(after) = after {
        select.append(sql!(" AND document > ?", after));
    }
    select.append(sql!(" ORDER BY document LIMIT ?", limit));
    session.read(select, Entry::read).await
}
