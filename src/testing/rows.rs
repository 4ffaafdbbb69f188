//! Stored rows as they are compared.

use std::rc::Rc;

use super::mask::Mask;
use super::subject::{Row, RowKind};
use super::watched::Watched;
use crate::store::scratch::StoredRow;

/// `None` for a row that says nothing about what the commands did.
pub(super) fn comparable(row: &StoredRow, mask: &Mask, watched: &[Rc<dyn Watched>]) -> Option<Row> {
    let words = |columns: &[&str]| {
        let words = columns.iter().map(|column| row.get(column));
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        mask.apply_to_fields(&words.join(" "))
    };
    Some(match row.table.name.as_str() {
        "onceflow_history" => {
            let what = if row.get("event").is_empty() {
                "cause"
            } else {
                "event"
            };
            let (what, edge) = (
                words(&["workflow", "document", what]),
                words(&["from_state"]),
            );
            let cells = format!("{what}: {edge} => {}", row.get("to_state"));
            Row::new(RowKind::Record, "(history)", cells)
        }
        "onceflow_outbox" | "onceflow_delivered" => {
            let cells = words(&["workflow", "document", "effect"]);
            Row::new(RowKind::Effect, "(effect)", cells)
        }
        "onceflow_due" if row.get("queue").starts_with("timers:") => {
            let cells = words(&["queue", "document", "pending"]);
            Row::new(RowKind::Record, "(timer)", cells)
        }
        "onceflow_due" => return None,
        table if mask.ignores(table, "*") => return None,
        table => {
            let columns = row.table.columns.iter().map(|column| column.name.as_str());
            let cells = columns.zip(row.cells.iter().map(Option::as_deref));
            let is_version = |column: &str| watched.iter().any(|w| w.is_version(table, column));
            own(table, cells, mask, is_version)
        }
    })
}

/// A row of one of the application's tables.
pub(super) fn own<'a>(
    table: &str,
    cells: impl Iterator<Item = (&'a str, Option<&'a str>)>,
    mask: &Mask,
    is_version: impl Fn(&str) -> bool,
) -> Row {
    let (mut kept, mut versions) = (Vec::new(), Vec::new());
    for (column, cell) in cells.filter(|(column, _)| !mask.ignores(table, column)) {
        let is_plain = |c: char| c.is_alphanumeric() || "_-.<>".contains(c);
        let cell = match cell.map(|cell| mask.apply_to_fields(cell)) {
            None => "NULL".into(),
            Some(cell) if cell != "NULL" && !cell.is_empty() && cell.chars().all(is_plain) => cell,
            Some(cell) => format!("{cell:?}"),
        };
        let list = if is_version(column) {
            &mut versions
        } else {
            &mut kept
        };
        list.push(format!("{column}={cell}"));
    }
    Row {
        versions: versions.join(" "),
        ..Row::new(RowKind::Own, table, kept.join(" "))
    }
}
