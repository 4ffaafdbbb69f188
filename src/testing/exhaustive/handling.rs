//! What an effect's handler can do.

use std::fmt::{self, Debug, Display};
use std::ops::Deref;

use uuid::Uuid;

use super::message::Message;
use super::snapshot::{Calls, Snapshot};
use crate::engine::command::{Operation, Options, Origin};
use crate::engine::{Engine, document_id};
use crate::machine::OutcomeKind;
use crate::testing::fallible::Fallible;
use crate::testing::memory::simulation::{ONE_OFF_KEYS, Simulation};
use crate::testing::search::reply::TaskReply;
use crate::{EventOf, IdOf, OutcomeOf, Result, Workflow};

/// One delivery of an effect in an [`Exhaustive`](crate::testing::Exhaustive) check.
///
/// A handler reads the tables through it, as it is a [`Snapshot`]. It also plays the receiver, by
/// [choosing](Self::choose) what that does and by having it send [webhooks](Self::webhook).
pub struct Handling {
    pub(super) snapshot: Snapshot,
    effect_id: Uuid,
    /// The option to take at each choice. Beyond these it takes the first.
    pub(super) choices: Vec<usize>,
    /// How many options each choice so far has had.
    pub(super) option_counts: Vec<usize>,
    /// The outside calls that it has made and that were acted on.
    pub(super) calls: Vec<String>,
    /// What it has done, for the report.
    pub(super) notes: Vec<String>,
    next_command: Option<NextInMemory>,
}

/// Fires the command that a handler has answered with. Gives whether it left a record.
type NextInMemory = Box<dyn FnOnce(&mut Handling) -> Result<bool>>;

impl Handling {
    pub(super) fn new(simulation: Simulation, effect_id: Uuid, choices: Vec<usize>) -> Self {
        Self {
            snapshot: Snapshot(simulation),
            effect_id,
            choices,
            option_counts: Vec::new(),
            calls: Vec::new(),
            notes: Vec::new(),
            next_command: None,
        }
    }

    /// The same on every delivery of this effect, as [`Delivery::id`](crate::Delivery::id) is.
    pub fn effect_id(&self) -> Uuid {
        self.effect_id
    }

    /// Has the check try each of the options, such as a provider's possible answers. When the effect
    /// is delivered again it gets the same one, as it would from a provider that knows its key.
    ///
    /// # Panics
    ///
    /// If there are no options.
    pub fn choose<T: Debug>(&mut self, options: impl IntoIterator<Item = T>) -> T {
        let mut options = Vec::from_iter(options);
        let at = self.option_counts.len();
        assert!(!options.is_empty(), "`choose` needs at least one option");
        self.option_counts.push(options.len());
        self.choices.resize(self.choices.len().max(at + 1), 0);
        let chosen = options.swap_remove(self.choices[at] % options.len());
        self.notes.push(format!("chose {chosen:?}"));
        chosen
    }

    /// Fires a command at once, with no key.
    pub fn fire<W: Workflow>(
        &mut self,
        id: impl Into<IdOf<W>>,
        event: EventOf<W>,
    ) -> Result<OutcomeOf<W>> {
        self.fire_with::<W>(id, event, Options::default())
    }

    /// Fires a command at once, with an idempotency key.
    pub fn fire_once<W: Workflow>(
        &mut self,
        key: impl Display,
        id: impl Into<IdOf<W>>,
        event: EventOf<W>,
    ) -> Result<OutcomeOf<W>> {
        let options = Options {
            key: Some(("handler", key).into()),
            ..Options::default()
        };
        self.fire_with::<W>(id, event, options)
    }

    /// Answers with a command that commits together with the effect's mark, as
    /// [`NextCommand::fire_at`](crate::NextCommand::fire_at) does. Return the result from the handler.
    pub fn next<W: Workflow>(&mut self, id: impl Into<IdOf<W>>, event: EventOf<W>) -> Fallible {
        let id: IdOf<W> = id.into();
        let engine = Engine::<W>::of(&self.snapshot.0.rules.registry)?;
        let is_fact = engine.binding.workflow.occurrence(&event).is_some();
        let options = Options {
            key: Some((ONE_OFF_KEYS, self.effect_id).into()),
            origin: Origin::CallerWhoParks,
            ..Options::default()
        };
        self.next_command = Some(Box::new(move |handling| {
            let outcome = handling.fire_with::<W>(id, event, options)?;
            let is_turned_away = outcome.kind() == OutcomeKind::Refused && !is_fact;
            Ok(outcome.is_settled_or_parked() && !is_turned_away)
        }));
        Ok(())
    }

    /// Fires the command that was given to `next`. False means that it came to nothing, which makes
    /// the effect a dead letter.
    pub(super) fn fire_next_command(&mut self) -> Result<bool> {
        self.next_command.take().map_or(Ok(true), |fire| fire(self))
    }

    fn fire_with<W: Workflow>(
        &mut self,
        id: impl Into<IdOf<W>>,
        event: EventOf<W>,
        options: Options,
    ) -> Result<OutcomeOf<W>> {
        let id = document_id::<W>(id)?.text;
        let action = Operation::Event(event);
        let name = action.name();
        let fired = self.snapshot.0.fire::<W>(&id, action, options);
        let outcome = TaskReply::of_fired(&fired).brief;
        self.notes
            .push(format!("fired {name} at {} {id}: {outcome}", W::NAME));
        fired
    }

    /// Has the receiver report a fact later. It arrives at any moment, and any number of times.
    pub fn webhook<W: Workflow>(&mut self, id: impl Into<IdOf<W>>, event: EventOf<W>) -> Result<()>
    where
        EventOf<W>: Clone + Debug,
    {
        let simulation = &mut self.snapshot.0;
        let mut message = Message::new::<W>(simulation, id, event, true)?;
        message.is_promised = true;
        if simulation
            .tables
            .get::<Message>(&message.address(0))
            .is_none()
        {
            simulation.tables.set(message.address(0), message);
        }
        Ok(())
    }

    /// A call to a receiver that acts on every call.
    pub fn send(&mut self, what: impl Debug) {
        self.call(None, format!("{what:?}"));
    }

    /// A call to a receiver that acts once for each idempotency key.
    pub fn send_once(&mut self, key: impl Display, what: impl Debug) {
        self.call(Some(key.to_string()), format!("{what:?}"));
    }

    fn call(&mut self, key: Option<String>, what: String) {
        self.snapshot
            .0
            .tables
            .edit(Calls::address(), |Calls(calls): &mut Calls| {
                if key.is_none() || calls.iter().all(|(_, known)| *known != key) {
                    self.calls.push(what.clone());
                    calls.push((what, key));
                    calls.sort();
                }
            });
    }

    /// The choices to make on the next run, so that the runs go through every combination.
    pub(super) fn next_choices(&self) -> Option<Vec<usize>> {
        let mut made = self.choices.iter().zip(&self.option_counts);
        let last_open = made.rposition(|(choice, options)| choice + 1 < *options)?;
        Some([&self.choices[..last_open], &[self.choices[last_open] + 1]].concat())
    }
}

impl Deref for Handling {
    type Target = Snapshot;

    fn deref(&self) -> &Snapshot {
        &self.snapshot
    }
}

impl Debug for Handling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handling")
            .field("effect_id", &self.effect_id)
            .finish_non_exhaustive()
    }
}
