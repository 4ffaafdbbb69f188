//! Taking over a table that already has rows.

use sea_orm::sea_query::IntoCondition;

use super::{Documents, Sweep};
use crate::engine::command::Action;
use crate::machine::StateMachine;
use crate::store::documents::position;
use crate::store::due;
use crate::{Result, Workflow};

/// What a table holds, by [`Documents::survey`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Adoption<S> {
    /// An entry for each value in the state column.
    pub states: Vec<StateCount<S>>,
}

/// The rows that hold one value in the state column.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct StateCount<S> {
    /// The value as text, or `None` for NULL.
    pub stored: Option<String>,
    /// The machine's state. If it has none for this value, commands for these rows fail.
    pub state: Option<S>,
    /// How many rows.
    pub rows: u64,
    /// How many of them the state's timeout would hit if their timers were armed.
    pub unarmed: u64,
}

impl<W: Workflow> Documents<W> {
    /// Counts the table's rows by state. It only reads, and works before onceflow is migrated.
    pub async fn survey(&self) -> Result<Adoption<W::State>> {
        let (engine, reader) = (&self.0.engine, self.0.context.reader().await?);
        let counts = engine
            .table
            .count_values(&reader, position(W::STATE))
            .await?;
        let timers = match due::count_payloads(&reader, &due::timer_queue(W::NAME)).await {
            Err(crate::Error::NotMigrated(_)) => Vec::new(),
            timers => timers?,
        };
        let count = |(stored, rows): (Option<String>, i64)| {
            let state = stored
                .as_deref()
                .and_then(|stored| engine.binding.state(stored));
            let payload = state.and_then(|state| engine.binding.timer_payload(state));
            let armed = |payload| {
                timers
                    .iter()
                    .find(|timer| timer.0 == payload)
                    .map_or(0, |timer| timer.1)
            };
            let unarmed = payload.map_or(0, |payload| (rows - armed(payload)).max(0));
            StateCount {
                stored,
                state,
                rows: rows as u64,
                unarmed: unarmed as u64,
            }
        };
        Ok(Adoption {
            states: counts.into_iter().map(count).collect(),
        })
    }

    /// Arms a timer, for the state's full timeout from now, on each row that matches `filter`,
    /// is in a state with a timeout and has no timer. Nothing else arms an old row.
    pub fn arm_timers(&self, filter: impl IntoCondition) -> Sweep<W> {
        let timed = W::State::STATES
            .iter()
            .copied()
            .filter(|state| state.timeout().is_some());
        Sweep::new(
            self,
            self.in_states(timed).add(filter.into_condition()),
            || Action::Adopt,
        )
    }
}

impl<S> std::fmt::Display for Adoption<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        for count in &self.states {
            let stored = count
                .stored
                .as_ref()
                .map_or("NULL".into(), |stored| format!("{stored:?}"));
            write!(f, "{stored:<24} {:>10} rows", count.rows)?;
            match (&count.state, count.unarmed) {
                (None, _) => writeln!(f, ", unknown to the machine")?,
                (_, 0) => writeln!(f)?,
                (_, unarmed) => writeln!(f, ", of which a timeout would hit {unarmed} once armed")?,
            }
        }
        Ok(())
    }
}
