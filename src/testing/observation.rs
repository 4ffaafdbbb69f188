//! What a run has left behind, in the form in which two runs are compared.

use std::collections::BTreeMap;

use super::mask::Mask;
use crate::machine::Graph;

#[derive(Clone, Default)]
pub(crate) struct Observation {
    pub rows: Vec<ObservedRow>,
    pub paths: Vec<Path>,
    /// The facts that onceflow has applied, compensated or listed.
    pub settled_facts: Vec<FactId>,
    pub parked_facts: Vec<FactId>,
    /// How many rows of the due queue are failing or are dead letters.
    pub stuck_work: usize,
    /// The outbox holds an at-most-once effect whose one try has begun.
    pub has_effect_in_doubt: bool,
    /// Describes an outside call that was ignored because a different call had used its key.
    pub reused_outside_key: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct FactId {
    pub workflow: String,
    pub document: String,
    pub occurrence: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RowKind {
    /// A row in one of the application's tables.
    Application,
    History,
    Timer,
    /// An effect in the outbox, delivered or not.
    Effect,
    /// A call that `Outside` acted on.
    Call,
}

/// A row without its clocks and generated ids.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ObservedRow {
    pub kind: RowKind,
    pub table: String,
    pub cells: String,
    /// The version columns. They count transitions, so `any_order` does not compare them.
    pub versions: String,
    /// It holds a request's key and no amount, so it only notes that the request arrived.
    pub is_request_log: bool,
}

impl ObservedRow {
    /// A row of any kind but `Application`.
    pub fn new(kind: RowKind, cells: String) -> Self {
        let table = match kind {
            RowKind::Application => "",
            RowKind::History => "(history)",
            RowKind::Timer => "(timer)",
            RowKind::Effect => "(effect)",
            RowKind::Call => "(outside)",
        };
        Self {
            kind,
            table: table.to_owned(),
            cells,
            versions: String::new(),
            is_request_log: false,
        }
    }

    /// A row of one of the application's tables, from each column's name and value.
    pub fn of_table<'a>(
        table: &str,
        cells: impl Iterator<Item = (&'a str, Option<&'a str>)>,
        mask: &Mask,
        is_version: impl Fn(&str) -> bool,
    ) -> Self {
        let mut compared = Vec::new();
        let mut versions = Vec::new();
        for (column, cell) in cells.filter(|(column, _)| !mask.ignores(table, column)) {
            let is_plain = |c: char| c.is_alphanumeric() || "_-.<>".contains(c);
            let needs_no_quotes =
                |cell: &str| cell != "NULL" && !cell.is_empty() && cell.chars().all(is_plain);
            let cell = match cell.map(|cell| mask.apply_to_fields(cell)) {
                None => "NULL".into(),
                Some(cell) if needs_no_quotes(&cell) => cell,
                Some(cell) => format!("{cell:?}"),
            };
            match is_version(column) {
                true => versions.push(format!("{column}={cell}")),
                false => compared.push(format!("{column}={cell}")),
            }
        }
        Self {
            table: table.to_owned(),
            versions: versions.join(" "),
            ..Self::new(RowKind::Application, compared.join(" "))
        }
    }
}

/// What one document did during a run. States go by the machine's names.
#[derive(Clone)]
pub(crate) struct Path {
    pub workflow: &'static str,
    pub graph: &'static Graph,
    pub document: String,
    pub start: String,
    pub transitions: Vec<ObservedMove>,
    pub end: String,
}

#[derive(Clone)]
pub(crate) struct ObservedMove {
    /// `None` if the move was forced.
    pub event: Option<String>,
    pub from: String,
    pub to: String,
    /// The event's data, as JSON.
    pub data: String,
    pub has_occurrence: bool,
}

/// A row that only one of two runs has.
#[derive(Clone)]
pub(crate) struct RowDifference {
    /// The run under test has it. Otherwise only the expected rows do.
    pub is_extra: bool,
    pub row: ObservedRow,
}

/// The differences, table by table, with the missing rows of each before its extra ones.
pub(crate) fn differences(expected: &[ObservedRow], found: &[ObservedRow]) -> Vec<RowDifference> {
    let mut surplus = BTreeMap::<&ObservedRow, isize>::new();
    for (rows, sign) in [(expected, -1), (found, 1)] {
        for row in rows {
            *surplus.entry(row).or_default() += sign;
        }
    }
    let mut differences = Vec::new();
    for (row, count) in surplus {
        differences.extend((0..count.abs()).map(|_| RowDifference {
            is_extra: count > 0,
            row: row.clone(),
        }));
    }
    differences
        .sort_by_key(|RowDifference { is_extra, row }| (row.kind, row.table.clone(), *is_extra));
    differences
}
