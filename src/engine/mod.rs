//! Workflows, commands, and the way from one to the database.
//!
//! `fire` makes a `Command`. `run` gives it a transaction, shared or its own, and reads and writes
//! what `plan` asks for. `plan` decides everything, and does no I/O.

mod binding;
pub(crate) mod channels;
pub(crate) mod command;
pub(crate) mod create;
mod deadlines;
mod fire;
pub(crate) mod nested;
mod outcome;
pub(crate) mod plan;
pub(crate) mod request;
mod run;
mod step;
pub(crate) mod stored_event;
mod telemetry;
mod workflow;

use std::sync::Arc;

pub(crate) use binding::Binding;
pub use fire::Fire;
pub(crate) use fire::{Via, document_id};
pub use outcome::{Outcome, OutcomeOf};
pub use run::Prediction;
pub(crate) use run::{Scheduler, predict};
pub use step::Step;
pub use workflow::{
    Abort, ActiveOf, Change, ColumnOf, Compensation, Deadline, EventOf, IdOf, Never, RowOf,
    Workflow,
};

use crate::machine::StateMachine;
use crate::store::documents::{Found, Table, position};
use crate::store::value_text;
use crate::tx::{Context, Registry};
use crate::{Error, Result};
use request::Hints;

/// One registered workflow.
pub(crate) struct Engine<W: Workflow> {
    pub binding: Binding<W>,
    pub table: Arc<Table>,
    hints: Hints,
}

/// An engine with its flow.
pub(crate) struct Runner<W: Workflow> {
    pub engine: Arc<Engine<W>>,
    pub context: Arc<Context>,
    pub scheduler: Arc<Scheduler>,
}

impl<W: Workflow> Clone for Runner<W> {
    fn clone(&self) -> Self {
        Self {
            engine: self.engine.clone(),
            context: self.context.clone(),
            scheduler: self.scheduler.clone(),
        }
    }
}

impl<W: Workflow> Engine<W> {
    pub fn register(registry: &Registry, workflow: W) -> Result<Arc<Self>> {
        let engine = Arc::new(Self {
            binding: Binding::new(workflow)?,
            table: registry.table::<W::Entity>()?,
            hints: Hints::new(W::State::graph().events().len()),
        });
        registry.insert(engine.clone());
        Ok(engine)
    }

    pub fn of(registry: &Registry) -> Result<Arc<Self>> {
        registry.get().ok_or_else(|| {
            Error::Misuse(format!(
                "pass the workflow `{}` to `flow.register` first",
                W::NAME
            ))
        })
    }

    /// The state column's value as text, even if the rest of the row cannot be read.
    pub fn stored_state(&self, found: &Found) -> Option<String> {
        match &found.row {
            Ok(row) => value_text(&sea_orm::ModelTrait::get(row.model::<RowOf<W>>(), W::STATE)),
            Err(unreadable) => unreadable.texts[position(W::STATE)].clone(),
        }
    }

    pub fn open<'a>(&self, found: &'a Found) -> Result<(&'a RowOf<W>, W::State)> {
        let value = self.stored_state(found);
        let Some(state) = value
            .as_deref()
            .and_then(|stored| self.binding.state(stored))
        else {
            let (table, document) = (self.table.name, found.id.text.to_string());
            return Err(Error::UnknownState {
                table,
                document,
                value,
            });
        };
        match &found.row {
            Ok(row) => Ok((row.model(), state)),
            Err(unreadable) => Err(unreadable.error.clone()),
        }
    }
}
