//! Taking over a table that already has rows.

use sea_orm::sea_query::IntoCondition;

use super::{Documents, Sweep};
use crate::engine::command::Operation;
use crate::machine::StateMachine;
use crate::store::documents::position;
use crate::store::timers;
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
    /// How many of them have no timer, though the state has a timeout.
    pub unarmed: u64,
}

fn has_timeouts(state: impl StateMachine) -> bool {
    state.timeouts().next().is_some()
}

impl<W: Workflow> Documents<W> {
    /// Counts the table's rows by state. It only reads, and works before onceflow is migrated.
    pub async fn survey(&self) -> Result<Adoption<W::State>> {
        let (engine, reader) = (&self.0.engine, self.0.context.reader().await?);
        let counts = engine
            .table
            .count_values(&reader, position(W::STATE))
            .await?;
        drop(reader);
        let mut states = Vec::new();
        for (stored, rows) in counts {
            let state = stored
                .as_deref()
                .and_then(|stored| engine.binding.state(stored));
            let with_timers = match stored
                .as_deref()
                .filter(|_| state.is_some_and(has_timeouts))
            {
                None => rows,
                // After an error a session takes no more statements, so each count has its own.
                Some(stored) => {
                    match timers::count_in_state(&self.0.context.reader().await?, W::NAME, stored)
                        .await
                    {
                        Err(crate::Error::NotMigrated(_)) => 0,
                        count => count?,
                    }
                }
            };
            let (rows, unarmed) = (rows as u64, (rows - with_timers).max(0) as u64);
            states.push(StateCount {
                stored,
                state,
                rows,
                unarmed,
            });
        }
        Ok(Adoption { states })
    }

    /// Arms the timeouts that are missing on each row that matches `filter`. A duration runs from
    /// now. Nothing else arms a row from before onceflow, or from before its state had a timeout.
    pub fn arm_timers(&self, filter: impl IntoCondition) -> Sweep<W> {
        let timed = W::State::STATES
            .iter()
            .copied()
            .filter(|&state| has_timeouts(state));
        Sweep::new(
            self,
            self.in_states(timed).add(filter.into_condition()),
            || Operation::Adopt,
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
