//! Lets the kit see the due queue, and skip the waits for leases and back-offs.

use std::time::Duration;

use crate::Result;
use crate::store::due::NEVER;
use crate::store::{Session, sql};

/// A row of the due queue that is not a dead letter.
pub(crate) struct QueueRow {
    pub queue: String,
    pub document: String,
    /// Zero if it is due.
    pub due_in: Duration,
    /// It waits only for a lease or a back-off to end.
    is_held_back: bool,
}

impl QueueRow {
    pub fn is_ready(&self) -> bool {
        self.due_in.is_zero() || self.is_held_back
    }
}

const IS_HELD_BACK: &str = "(claim <> 0 OR failures > 0 OR passes > 0)";

/// The oldest document comes first. That order does not depend on timing or on generated ids.
pub(crate) async fn rows(session: &Session) -> Result<Vec<QueueRow>> {
    let as_int = |expression: &str| session.dialect.as_int(expression);
    let select = format!(
        "SELECT queue, document, {}, {} FROM onceflow_due d WHERE due_micros < {NEVER} ORDER BY \
         COALESCE((SELECT MIN(id) FROM onceflow_history h WHERE h.document = d.document), 0), \
         document, queue",
        as_int(&format!("due_micros - {}", session.now_sql())),
        as_int(&format!("CASE WHEN {IS_HELD_BACK} THEN 1 ELSE 0 END")),
    );
    let rows = session.read(sql!(select), |row| {
        Ok(QueueRow {
            queue: row.text()?,
            document: row.text()?,
            due_in: Duration::from_micros(row.get::<i64>()?.try_into().unwrap_or(0)),
            is_held_back: row.get::<i64>()? == 1,
        })
    });
    rows.await
}

/// Ends a row's lease or back-off, and says whether it had one.
pub(crate) async fn release(session: &Session, queue: &str, document: &str) -> Result<bool> {
    let update = format!(
        "UPDATE onceflow_due SET due_micros = 0, claim = 0 \
         WHERE queue = ? AND document = ? AND due_micros < {NEVER} AND {IS_HELD_BACK}"
    );
    Ok(session.execute(sql!(update, queue, document)).await? > 0)
}

pub(crate) async fn count_failure(session: &Session, queue: &str, document: &str) -> Result<()> {
    let update = "UPDATE onceflow_due SET failures = failures + 1 WHERE queue = ? AND document = ?";
    session.execute(sql!(update, queue, document)).await?;
    Ok(())
}
