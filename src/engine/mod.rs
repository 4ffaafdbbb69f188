//! Workflows, commands and the pipeline between them.
//!
//! A command goes from `fire` through `batch` and `lane` to `pipeline`, which reads, asks `decide`
//! (pure), and writes what `plan` makes of the answers.

mod batch;
mod binding;
pub(crate) mod command;
mod create;
pub(crate) mod decide;
#[cfg(test)]
mod decide_tests;
pub(crate) mod document;
mod event_data;
mod fire;
mod lane;
mod nested;
mod outcome;
mod pipeline;
pub(crate) mod plan;
mod report;
mod trail;
mod workflow;

use std::any::TypeId;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, PoisonError};

pub(crate) use binding::Binding;
pub use fire::Fire;
pub(crate) use fire::{Route, document_id};
pub(crate) use lane::Runner;
pub use outcome::{Outcome, OutcomeOf};
pub(crate) use workflow::EventOf;
pub use workflow::{Abort, Change, ColumnOf, IdOf, Never, RowOf, Step, Workflow};

use crate::store::Bell;
use crate::store::documents::{Found, Table};
use crate::tx::Context;
use crate::{Error, Result};

/// One registered workflow, and the commands that wait for it.
pub(crate) struct Engine<W: Workflow> {
    pub binding: Binding<W>,
    pub table: Table<W::Entity>,
    /// Rung when effects have been committed.
    pub effects_bell: Bell,
    queue: batch::Queue<W>,
    /// The last look at receipts found one.
    expects_replays: AtomicBool,
}

impl<W: Workflow> Engine<W> {
    pub fn new(context: &Context, workflow: W) -> Result<Self> {
        let binding = Binding::new(workflow)?;
        Ok(Self {
            table: Table::new(context.store.dialect.backend(), W::STATE, W::VERSION)?,
            effects_bell: Bell::default(),
            expects_replays: AtomicBool::new(false),
            queue: batch::Queue::new(context, binding.has_apply),
            binding,
        })
    }

    pub fn open(&self, found: Found<RowOf<W>>) -> Result<document::Document<W>> {
        let Some(state) = found
            .state
            .as_deref()
            .and_then(|stored| self.binding.state(stored))
        else {
            let (table, document) = (self.table.name, found.id.text.to_string());
            return Err(Error::UnknownState {
                table,
                document,
                value: found.state,
            });
        };
        Ok(document::Document::new(found.id, found.model?, state))
    }

    pub fn of(context: &Context) -> Result<Arc<Self>> {
        let engines = context
            .engines
            .read()
            .unwrap_or_else(PoisonError::into_inner);
        let engine = engines
            .get(&TypeId::of::<W>())
            .and_then(|engine| engine.clone().downcast().ok());
        engine.ok_or_else(|| {
            Error::Misuse(format!(
                "pass the workflow `{}` to `flow.register` first",
                W::NAME
            ))
        })
    }
}
