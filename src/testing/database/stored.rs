//! Turns the rows of the scratch database into an observation.

use std::collections::HashSet;
use std::rc::Rc;

use super::watched::Watched;
use crate::store::due::NEVER;
use crate::store::outbox::Guarantee;
use crate::store::scratch::StoredRow;
use crate::store::timers::{StoredTimer, TimerKind};
use crate::testing::mask::Mask;
use crate::testing::observation::{FactId, Observation, ObservedRow, RowKind};

pub(super) struct RowReader<'a> {
    pub mask: &'a Mask,
    pub watched: &'a [Rc<dyn Watched>],
    /// The keys that have been sent in this run.
    pub keys: &'a HashSet<String>,
}

impl RowReader<'_> {
    /// Adds what a row says about the run, if it says anything.
    pub fn add(&self, row: &StoredRow, seen: &mut Observation) {
        let words = |columns: &[&str]| {
            let words = columns.iter().map(|column| row.get(column));
            let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
            self.mask.apply_to_fields(&words.join(" "))
        };
        match row.table.name.as_str() {
            "onceflow_history" => {
                let what = match row.get("event") {
                    "" => words(&["workflow", "document", "cause"]),
                    _ => words(&["workflow", "document", "event"]),
                };
                let from = row.get("from_state");
                let to = row.get("to_state");
                let cells = format!("{what}: {from} => {to}");
                seen.rows.push(ObservedRow::new(RowKind::History, cells));
            }
            // A subscriber's rows repeat the history, and none is kept once it has been delivered.
            "onceflow_outbox" if row.get("workflow").contains("#subscriber:") => {}
            "onceflow_outbox" | "onceflow_delivered" => {
                seen.has_effect_in_doubt |= row.get("delivery").parse() == Ok(Guarantee::Started);
                // The outbox adds the effect's channel to its workflow's name.
                let workflow = row.get("workflow").split('#').next().unwrap_or_default();
                let cells = format!("{workflow} {}", words(&["document", "effect"]));
                seen.rows.push(ObservedRow::new(RowKind::Effect, cells));
            }
            "onceflow_due" => {
                let is_stuck =
                    row.get("failures") != "0" || row.get("due_micros").parse() == Ok(NEVER);
                seen.stuck_work += usize::from(is_stuck);
                for timer in timers(row) {
                    let event = timer
                        .command
                        .map(|command| command.json)
                        .unwrap_or_default();
                    let cells = format!("{} {} {event}", words(&["queue", "document"]), timer.name);
                    let cells = self.mask.apply_to_fields(cells.trim_end());
                    seen.rows.push(ObservedRow::new(RowKind::Timer, cells));
                }
            }
            "onceflow_occurrences" | "onceflow_unsettled" => seen.settled_facts.push(fact(row)),
            "onceflow_parked" => seen.parked_facts.push(fact(row)),
            table if self.mask.ignores(table, "*") => {}
            _ => seen.rows.push(self.application_row(row)),
        }
    }

    fn application_row(&self, row: &StoredRow) -> ObservedRow {
        let table = &row.table.name;
        let columns = row.table.columns.iter().map(|column| column.name.as_str());
        let cells = columns.zip(row.cells.iter().map(Option::as_deref));
        let is_version = |column: &str| self.watched.iter().any(|w| w.is_version(table, column));
        let holds_key = |cell: &String| self.keys.iter().any(|key| cell.contains(key));
        let is_amount = |(column, cell): (&str, Option<&str>)| {
            let is_id = column == "id" || column.ends_with("_id");
            !is_id && cell.is_some_and(|cell| cell.parse::<f64>().is_ok())
        };
        ObservedRow {
            is_request_log: row.cells.iter().flatten().any(holds_key)
                && !cells.clone().any(is_amount),
            ..ObservedRow::of_table(table, cells, self.mask, is_version)
        }
    }
}

/// The timers in a row of the due queue.
fn timers(row: &StoredRow) -> Vec<StoredTimer> {
    let payload = TimerKind::of_queue(row.get("queue")).map(|_| row.get("payload"));
    let state_and_list = payload.and_then(|json| serde_json::from_str::<(String, _)>(json).ok());
    state_and_list.map_or(Vec::new(), |(_, list)| list)
}

fn fact(row: &StoredRow) -> FactId {
    let occurrence = hex::decode(row.get("occurrence")).unwrap_or_default();
    FactId {
        workflow: row.get("workflow").into(),
        document: row.get("document").into(),
        occurrence: String::from_utf8_lossy(&occurrence).into(),
    }
}
