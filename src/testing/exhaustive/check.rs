//! The builder for an exhaustive check.

use std::fmt::{self, Debug};
use std::sync::Arc;

use sea_orm::{ModelTrait, TryIntoModel};

use super::explore::{Explored, explore};
use super::handling::Handling;
use super::message::Message;
use super::moves::{Scenario, ScenarioInvariant};
use super::snapshot::Snapshot;
use crate::engine::Engine;
use crate::engine::create::Create;
use crate::engine::request::{Answer, Request};
use crate::flow::documents::typed_id;
use crate::testing::fallible::Fallible;
use crate::testing::finding::Finding;
use crate::testing::memory::simulation::{Rules, Simulation};
use crate::testing::memory::workflow::insert;
use crate::tx::EncodedMetadata;
use crate::{ActiveOf, Error, EventOf, IdOf, Limits, Metadata, Result, RowOf, Workflow, json};

/// Tries every interleaving of a small scenario, in memory: commands in any order, facts that come
/// again, timers, and effects that are delivered again.
///
/// The engine's own planning code judges each command and follows its links. `apply` and the
/// entities' hooks do not run, since there is no database. The [manual](crate::manual::testing) has an example.
///
/// ```
/// use my_app::{OrderEvent, Orders, new_order};
/// use onceflow::testing::Exhaustive;
///
/// fn a_payment_may_race_a_cancel() {
///     Exhaustive::new()
///         .workflow(Orders)
///         .document::<Orders>(new_order(1))
///         .fact::<Orders>(1, OrderEvent::Pay { payment_id: 7 })
///         .send::<Orders>(1, OrderEvent::Cancel)
///         .run();
/// }
/// ```
#[must_use = "a check does nothing until `run` is called"]
pub struct Exhaustive {
    /// The first workflow that could not be registered makes this an error.
    rules: Result<Rules>,
    /// These run in turn, to give the first state.
    preparations: Vec<Preparation>,
    scenario: Scenario,
    max_states: usize,
}

type Preparation = Box<dyn FnOnce(&mut Simulation) -> Result<()>>;

impl Exhaustive {
    /// An empty scenario, in which time may pass twice.
    pub fn new() -> Self {
        Self {
            rules: Ok(Rules::new()),
            preparations: Vec::new(),
            scenario: Scenario {
                handlers: Vec::new(),
                invariants: Vec::new(),
                waits: 2,
            },
            max_states: 2_000_000,
        }
    }

    /// Registers a workflow. Every one that a link leads to needs this too.
    pub fn workflow<W: Workflow>(mut self, workflow: W) -> Self
    where
        ActiveOf<W>: TryIntoModel<RowOf<W>>,
    {
        self.rules = self.rules.and_then(|mut rules| {
            let table = rules.register(workflow)?.table.name;
            rules.inserts.push((table, insert::<W>));
            Ok(rules)
        });
        self
    }

    /// Starts with a row of any table as it is, such as a product that links take stock from.
    pub fn row<M: ModelTrait + Sync + 'static>(self, row: M) -> Self
    where
        M::Entity: sea_orm::EntityTrait<Model = M>,
    {
        self.prepare(|simulation| {
            let table = simulation.rules.registry.table::<M::Entity>()?;
            simulation.insert(table, Arc::new(row))
        })
    }

    /// Starts by creating a document, with the effects, links and timers that its rules give it. A
    /// column that is not set gets the entity's default, or else its type's.
    pub fn document<W: Workflow>(self, row: ActiveOf<W>) -> Self {
        self.prepare(|simulation| {
            simulation.rules.workflow(W::NAME)?;
            let engine = Engine::<W>::of(&simulation.rules.registry)?;
            let metadata = EncodedMetadata::new(Metadata::new(), &Limits::default())?;
            let create: Arc<dyn Request> = Arc::new(Create::new(engine, None, row, metadata)?);
            match simulation.run(&create)? {
                Answer::Refused(error) => Err(error),
                _ => Ok(()),
            }
        })
    }

    /// Adds a command that may arrive at any moment, or never. It is retried until its outcome is
    /// final. If its event has an occurrence or cannot repeat, it also comes again under new keys.
    pub fn send<W: Workflow>(self, id: impl Into<IdOf<W>>, event: EventOf<W>) -> Self
    where
        EventOf<W>: Clone + Debug,
    {
        self.with_message::<W>(id.into(), event, false)
    }

    /// As [`send`](Self::send), for an event that reports something that has happened. It comes again
    /// under new keys even if its workflow gives it no occurrence, and must then change nothing.
    pub fn fact<W: Workflow>(self, id: impl Into<IdOf<W>>, event: EventOf<W>) -> Self
    where
        EventOf<W>: Clone + Debug,
    {
        self.with_message::<W>(id.into(), event, true)
    }

    fn with_message<W: Workflow>(self, id: IdOf<W>, event: EventOf<W>, is_fact: bool) -> Self
    where
        EventOf<W>: Clone + Debug,
    {
        let copy = self.preparations.len() + 1;
        self.prepare(move |simulation| {
            let message = Message::new::<W>(simulation, id, event, is_fact)?;
            simulation.tables.set(message.address(copy), message);
            Ok(())
        })
    }

    fn prepare(
        mut self,
        preparation: impl FnOnce(&mut Simulation) -> Result<()> + 'static,
    ) -> Self {
        self.preparations.push(Box::new(preparation));
        self
    }

    /// Delivers a workflow's effects to a handler, which is given the document's id and the effect.
    /// Without one they are only recorded.
    ///
    /// Each is delivered at any moment, in its document's and channel's order, and any number of
    /// times. After an `Err` it stays in its queue. The handler must depend only on its arguments.
    pub fn relay<W: Workflow>(
        mut self,
        handler: impl Fn(&mut Handling, IdOf<W>, W::Effect) -> Fallible + 'static,
    ) -> Self {
        let untyped = move |handling: &mut Handling, document: &str, effect: &str| {
            let engine = Engine::<W>::of(&handling.snapshot.0.rules.registry)?;
            let id = typed_id::<W>(engine.table.decode_id(document)?);
            handler(handling, id, json::from_str("an effect", effect)?)
        };
        self.scenario.handlers.retain(|(name, _)| *name != W::NAME);
        self.scenario.handlers.push((W::NAME, Box::new(untyped)));
        self
    }

    /// Something that must be true in every state. An `Err` breaks it too, and is printed.
    pub fn invariant(
        self,
        name: &str,
        holds: impl Fn(&Snapshot) -> Fallible<bool> + 'static,
    ) -> Self {
        self.with_invariant(name, false, holds)
    }

    /// Something that must be true whenever the workers are idle and every
    /// [`webhook`](Handling::webhook) has arrived, whichever of the commands have been sent.
    pub fn finally(
        self,
        name: &str,
        holds: impl Fn(&Snapshot) -> Fallible<bool> + 'static,
    ) -> Self {
        self.with_invariant(name, true, holds)
    }

    fn with_invariant(
        mut self,
        name: &str,
        only_when_idle: bool,
        holds: impl Fn(&Snapshot) -> Fallible<bool> + 'static,
    ) -> Self {
        self.scenario.invariants.push(ScenarioInvariant {
            name: name.to_owned(),
            only_when_idle,
            holds: Box::new(holds),
        });
        self
    }

    /// Sets how often time may pass on one path: twice by default. Each time, the clock moves to the
    /// deadline of any timer or parked command. Without a bound, a timer that repeats would never end.
    pub fn waits(mut self, waits: usize) -> Self {
        self.scenario.waits = waits.min(i64::MAX as usize);
        self
    }

    /// Sets the most states to visit, which bounds time and memory: 2,000,000 by default. A scenario
    /// that has more fails, because nothing has been proved of it.
    pub fn max_states(mut self, states: usize) -> Self {
        self.max_states = states;
        self
    }

    /// Runs the check, and prints its [warnings](Explored::warnings).
    ///
    /// # Panics
    ///
    /// With the [`Finding`], if a law is broken.
    #[track_caller]
    pub fn run(self) -> Explored {
        match self.try_run() {
            Ok(explored) => {
                explored.coverage.print_warnings();
                explored
            }
            Err(finding) => panic!("{finding}"),
        }
    }

    /// As [`run`](Self::run), and returns what it finds.
    pub fn try_run(self) -> Result<Explored, Finding> {
        let cannot_run = |why: Error| Finding::cannot_run(why, None);
        let mut rules = self.rules.map_err(cannot_run)?;
        rules.relayed = self
            .scenario
            .handlers
            .iter()
            .map(|(name, _)| *name)
            .collect();
        let mut start = Simulation::starting_now(rules);
        for prepare in self.preparations {
            prepare(&mut start).map_err(cannot_run)?;
        }
        explore(&self.scenario, &start, self.max_states)
    }
}

impl Default for Exhaustive {
    fn default() -> Self {
        Self::new()
    }
}

impl Debug for Exhaustive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exhaustive").finish_non_exhaustive()
    }
}
