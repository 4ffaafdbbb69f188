//! A file for each of onceflow's tables. `documents`, `changes` and `rows` work on the application's.

pub(crate) mod actions;
pub(crate) mod activity;
pub(crate) mod backlog;
pub(crate) mod changes;
pub(crate) mod checkpoints;
pub(crate) mod documents;
pub(crate) mod due;
pub(crate) mod erasure;
pub(crate) mod history;
pub(crate) mod leases;
pub(crate) mod occurrences;
pub(crate) mod outbox;
pub(crate) mod overdue;
pub(crate) mod parked;
pub(crate) mod receipts;
pub(crate) mod refusals;
pub(crate) mod rows;
pub(crate) mod search;
pub(crate) mod story;
pub(crate) mod summaries;
pub(crate) mod timers;
pub(crate) mod unsettled;
pub(crate) mod untimely;
pub(crate) mod writes;

use super::sets::Keys;
use super::{Session, sql};
use crate::Result;

/// Ends a query for the next documents of one workflow. If it named `workflow` too, MariaDB would
/// sort all the rows that follow, and not stop at the limit.
const NEXT_DOCUMENTS: &str = "GROUP BY document ORDER BY document LIMIT ?";

/// Assignments for `Dialect::on_conflict` that overwrite these columns.
fn replacing(columns: &[&str]) -> String {
    let replace = |column: &&str| format!("{column} = new({column})");
    columns.iter().map(replace).collect::<Vec<_>>().join(", ")
}

/// Deletes what is on record of a document that has nothing pending, except what operators did.
pub(crate) async fn delete_records(
    session: &Session,
    workflow: &str,
    document: &str,
) -> Result<u64> {
    checkpoints::delete(session, workflow, &[document]).await?;
    let mut deleted = 0;
    for table in [
        "history",
        "occurrences",
        "untimely",
        "unsettled",
        "delivered",
        "summaries",
        "refusals",
    ] {
        let (table, rest) = (
            format!("onceflow_{table}"),
            sql!(" AND workflow = ?", workflow),
        );
        let delete = session
            .dialect
            .delete(&table, Keys::documents([document]), rest);
        deleted += session.execute(delete).await?;
    }
    Ok(deleted)
}
