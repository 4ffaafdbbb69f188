//! `onceflow_summaries`: what is remembered of a document besides its history.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::history::Tally;
use crate::store::sets::{Insert, Keys};
use crate::store::{Dialect, Session, Sql, sql};
use crate::{Result, json};

const TABLE: &str = "onceflow_summaries";
const COLUMNS: &[&str; 5] = &[
    "workflow",
    "document",
    "highest_sequence",
    "edges",
    "forgotten_micros",
];

/// A document with no row has the default.
#[derive(Clone)]
pub(crate) struct Summary {
    /// The highest sequence number among the status reports that were applied or already done.
    pub highest_sequence: i64,
    /// The history that has been pruned.
    pub edges: Vec<Tally>,
    /// When an earlier document with this id was forgotten, or 0.
    pub forgotten_micros: i64,
}

impl Default for Summary {
    fn default() -> Self {
        Self {
            highest_sequence: i64::MIN,
            edges: Vec::new(),
            forgotten_micros: 0,
        }
    }
}

pub(crate) struct NewSummary {
    pub workflow: &'static str,
    pub document: Arc<str>,
    pub summary: Summary,
}

fn select(dialect: &dyn Dialect, list: &str, documents: &[&str], rest: Sql) -> Sql {
    let keys = Keys::documents(documents.iter().copied());
    dialect.select(list, &dialect.through(TABLE, "PRIMARY"), keys, rest)
}

pub(crate) async fn find(
    session: &Session,
    workflow: &str,
    documents: &[&str],
) -> Result<Vec<(String, Summary)>> {
    if documents.is_empty() {
        return Ok(Vec::new());
    }
    let rest = sql!(format!(" AND workflow = ?{}", session.latest()), workflow);
    let select = select(session.dialect, &COLUMNS[1..].join(", "), documents, rest);
    let summaries = session.read(select, |row| {
        let document = row.text()?;
        let summary = Summary {
            highest_sequence: row.get()?,
            edges: json::from_str("the summary of a pruned history", &row.text()?)?,
            forgotten_micros: row.get()?,
        };
        Ok((document, summary))
    });
    summaries.await
}

/// A query that finds a row if anything is remembered of one of these documents.
pub(super) fn any(dialect: &dyn Dialect, workflow: &str, documents: &[&str]) -> Sql {
    let rest = " AND workflow = ? AND (edges <> '[]' OR highest_sequence > ?)";
    select(dialect, "1", documents, sql!(rest, workflow, i64::MIN))
}

/// The last change for each document counts.
pub(crate) fn save(dialect: &dyn Dialect, changes: Vec<NewSummary>) -> Vec<Sql> {
    let by_document = |change: NewSummary| ((change.workflow, change.document), change.summary);
    let latest: BTreeMap<_, _> = changes.into_iter().map(by_document).collect();
    let rows = latest
        .iter()
        .map(|((workflow, document), summary)| (*workflow, &**document, summary));
    write(dialect, rows)
}

/// Inserts or replaces rows of (workflow, document, summary).
pub(super) fn write<'a>(
    dialect: &dyn Dialect,
    rows: impl IntoIterator<Item = (&'a str, &'a str, &'a Summary)>,
) -> Vec<Sql> {
    let rows = rows.into_iter().map(|(workflow, document, summary)| {
        [
            workflow.into(),
            document.into(),
            summary.highest_sequence.into(),
            serde_json::json!(summary.edges).to_string().into(),
            summary.forgotten_micros.into(),
        ]
    });
    let mut statements = Insert::rows(dialect, TABLE, COLUMNS, rows);
    for statement in &mut statements {
        statement
            .push(&dialect.on_conflict("workflow, document", &super::replacing(&COLUMNS[2..])));
    }
    statements
}

pub(super) fn delete(dialect: &dyn Dialect, workflow: &str, documents: &[&str]) -> Sql {
    let keys = Keys::documents(documents.iter().copied());
    dialect.delete(TABLE, keys, sql!(" AND workflow = ?", workflow))
}
