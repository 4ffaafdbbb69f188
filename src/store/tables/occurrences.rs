//! `onceflow_occurrences`: each occurrence is settled once for a document, and never pruned.

use std::sync::Arc;

use crate::Result;
use crate::machine::OutcomeKind;
use crate::store::sets::{Field, Insert, Keys};
use crate::store::{Dialect, Session, Sql, sql};

const TABLE: &str = "onceflow_occurrences";
const KEY: &[Field] = &[Field::plain("document"), Field::plain("occurrence")];

pub(crate) struct Settled {
    pub workflow: &'static str,
    pub document: Arc<str>,
    pub occurrence: String,
    /// `Applied`, `TooLate` or `Refused`.
    pub outcome: OutcomeKind,
}

/// Looks up (document, occurrence) pairs. `ending` is empty, or `Session::latest`.
pub(crate) async fn find(
    session: &Session,
    workflow: &'static str,
    pairs: &[(&str, &str)],
    ending: &str,
) -> Result<Vec<Settled>> {
    if pairs.is_empty() {
        return Ok(Vec::new());
    }
    let dialect = session.dialect;
    let values = pairs
        .iter()
        .flat_map(|&(document, occurrence)| [document.into(), dialect.exact(occurrence)]);
    let keys = Keys {
        fields: KEY,
        values: values.collect(),
    };
    let (table, rest) = (
        dialect.through(TABLE, "PRIMARY"),
        sql!(format!(" AND workflow = ?{ending}"), workflow),
    );
    let settled = session.read(
        dialect.select("document, occurrence, outcome", &table, keys, rest),
        |row| {
            Ok(Settled {
                workflow,
                document: row.text()?.into(),
                occurrence: row.exact()?,
                outcome: row.word()?,
            })
        },
    );
    settled.await
}

pub(super) fn insert(dialect: &dyn Dialect, settled: Vec<Settled>) -> Vec<Sql> {
    let rows = settled.into_iter().map(|settled| {
        [
            settled.workflow.into(),
            (&*settled.document).into(),
            dialect.exact(&settled.occurrence),
            <&str>::from(settled.outcome).into(),
        ]
    });
    Insert::rows(
        dialect,
        TABLE,
        &["workflow", "document", "occurrence", "outcome"],
        rows,
    )
}

/// Settles an occurrence without its document's lock. False if it was settled before.
pub(crate) async fn settle(session: &Session, settled: Settled) -> Result<bool> {
    let mut is_new = false;
    for insert in insert(session.dialect, vec![settled]) {
        is_new = session.insert_if_absent(insert).await?;
    }
    Ok(is_new)
}
