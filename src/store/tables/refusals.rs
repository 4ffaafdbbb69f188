//! `onceflow_refusals`: for each document and event, the last refused command that was not a fact.
//!
//! No command is judged by these rows. They are for the operator who is asked why nothing happened.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::store::sets::Insert;
use crate::store::{Dialect, Sql};

const COLUMNS: &[&str; 8] = &[
    "workflow",
    "document",
    "event",
    "reason",
    "state",
    "data",
    "metadata",
    "at_micros",
];

pub(crate) struct RefusedRequest {
    pub workflow: &'static str,
    pub document: Arc<str>,
    pub event: &'static str,
    /// JSON, as are `data` and `metadata`.
    pub reason: String,
    pub state: String,
    pub data: String,
    pub metadata: String,
    pub at_micros: i64,
}

/// The last record for each document and event counts.
pub(super) fn save(dialect: &dyn Dialect, records: Vec<RefusedRequest>) -> Vec<Sql> {
    let key = |record: &RefusedRequest| (record.workflow, record.document.clone(), record.event);
    let keyed = records.into_iter().map(|record| (key(&record), record));
    let rows = BTreeMap::from_iter(keyed).into_values().map(|record| {
        [
            record.workflow.into(),
            (&*record.document).into(),
            record.event.into(),
            record.reason.into(),
            record.state.into(),
            record.data.into(),
            record.metadata.into(),
            record.at_micros.into(),
        ]
    });
    let replace = super::replacing(&COLUMNS[3..]);
    let mut statements = Insert::rows(dialect, "onceflow_refusals", COLUMNS, rows);
    for statement in &mut statements {
        statement.push(&dialect.on_conflict("workflow, document, event", &replace));
    }
    statements
}
