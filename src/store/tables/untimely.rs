//! `onceflow_untimely`: late, early and refused commands, each recorded once.

use std::sync::Arc;

use crate::Result;
use crate::machine::OutcomeKind;
use crate::store::sets::{Field, Insert, Keys};
use crate::store::{Dialect, Row, Session, Sql, sql};

const TABLE: &str = "onceflow_untimely";
const KEY: &[Field] = &[
    Field::plain("document"),
    Field::plain("workflow"),
    Field::plain("event"),
    Field::plain("occurrence"),
];
const COLUMNS: &[&str; 11] = &[
    "workflow",
    "document",
    "event",
    "occurrence",
    "outcome",
    "uncertain",
    "reason",
    "state",
    "data",
    "metadata",
    "at_micros",
];

/// What tells one record of a document from another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RecordId {
    pub event: String,
    /// Empty if there is none.
    pub occurrence: String,
    /// `TooLate`, `TooEarly` or `Refused`.
    pub outcome: OutcomeKind,
}

/// What a repeat of a recorded command is told.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ruling {
    pub uncertain: bool,
    /// A refusal's JSON, and otherwise empty.
    pub reason: String,
}

pub(crate) struct Record {
    pub workflow: &'static str,
    pub document: Arc<str>,
    pub record_id: RecordId,
    pub ruling: Ruling,
    pub state: String,
    pub data: String,
    pub metadata: String,
    pub at_micros: i64,
}

fn read_id(row: &mut Row) -> Result<(String, RecordId, Ruling)> {
    let document = row.text()?;
    let record_id = RecordId {
        event: row.text()?,
        occurrence: row.exact()?,
        outcome: row.word()?,
    };
    let (uncertain, reason) = (row.get::<i64>()? != 0, row.text()?);
    Ok((document, record_id, Ruling { uncertain, reason }))
}

/// Looks up (document, event, occurrence).
pub(crate) async fn find(
    session: &Session,
    workflow: &str,
    commands: &[(&str, &str, &str)],
) -> Result<Vec<(String, RecordId, Ruling)>> {
    if commands.is_empty() {
        return Ok(Vec::new());
    }
    let dialect = session.dialect;
    let values = commands.iter().flat_map(|&(document, event, occurrence)| {
        [
            document.into(),
            workflow.into(),
            event.into(),
            dialect.exact(occurrence),
        ]
    });
    let (table, keys) = (
        dialect.through(TABLE, "PRIMARY"),
        Keys {
            fields: KEY,
            values: values.collect(),
        },
    );
    session
        .read(
            dialect.select(
                &COLUMNS[1..7].join(", "),
                &table,
                keys,
                sql!(session.latest()),
            ),
            read_id,
        )
        .await
}

pub(super) fn insert(dialect: &dyn Dialect, records: Vec<Record>) -> Vec<Sql> {
    let row = |record: Record| {
        [
            record.workflow.into(),
            (&*record.document).into(),
            record.record_id.event.into(),
            dialect.exact(&record.record_id.occurrence),
            <&str>::from(record.record_id.outcome).into(),
            i64::from(record.ruling.uncertain).into(),
            record.ruling.reason.into(),
            record.state.into(),
            record.data.into(),
            record.metadata.into(),
            record.at_micros.into(),
        ]
    };
    Insert::rows(dialect, TABLE, COLUMNS, records.into_iter().map(row))
}

/// Newest first, for one document or for all.
pub(crate) async fn list(
    session: &Session,
    workflow: &'static str,
    document: Option<&str>,
    limit: i64,
) -> Result<Vec<Record>> {
    let mut select = sql!(
        format!(
            "SELECT {} FROM {TABLE} WHERE workflow = ?",
            COLUMNS[1..].join(", ")
        ),
        workflow
    );
    if let Some(document) = document {
        select.append(sql!(" AND document = ?", document));
    }
    select.append(sql!(" ORDER BY at_micros DESC LIMIT ?", limit));
    let records = session.read(select, |row| {
        let (document, record_id, ruling) = read_id(row)?;
        let (state, data, metadata, at_micros) =
            (row.text()?, row.text()?, row.text()?, row.get()?);
        Ok(Record {
            workflow,
            document: document.into(),
            record_id,
            ruling,
            state,
            data,
            metadata,
            at_micros,
        })
    });
    records.await
}
