//! A command that is on its way, and may arrive at any moment.

use std::fmt::Debug;
use std::rc::Rc;

use crate::engine::command::{Operation, Options};
use crate::engine::{Engine, document_id};
use crate::machine::{OutcomeKind, StateMachine};
use crate::testing::memory::simulation::{ONE_OFF_KEYS, Simulation};
use crate::testing::memory::tables::{Address, Content};
use crate::testing::search::reply::{ReplyKind, TaskReply};
use crate::{EventOf, IdOf, Result, Workflow};

#[derive(Clone)]
pub(super) struct Message {
    /// Its workflow, document and event.
    pub label: String,
    pub stage: Stage,
    /// Its sender will certainly send it, so the workers are not idle before it has arrived.
    pub is_promised: bool,
    /// The scenario says that it reports something that has happened.
    is_declared_a_fact: bool,
    has_occurrence: bool,
    /// The machine lets a document have its event only once.
    is_unrepeatable: bool,
    fire: Rc<dyn Fn(&mut Simulation) -> Arrival>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stage {
    /// It has yet to arrive, or has had no final outcome.
    Unanswered,
    /// It is parked, and its sender may retry or not.
    Parked,
    /// It has had its effect. If it comes under another key, that must change nothing.
    Settled,
    /// Its key is spent, so a copy is a replay and need not be tried.
    Spent,
}

pub(super) struct Arrival {
    pub reply: TaskReply,
    /// The outcome and whether it was parked, unless it was an error.
    outcome: Option<(OutcomeKind, bool)>,
}

impl Message {
    /// `is_fact` makes it one even if its workflow gives it no occurrence.
    pub fn new<W: Workflow>(
        simulation: &Simulation,
        id: impl Into<IdOf<W>>,
        event: EventOf<W>,
        is_fact: bool,
    ) -> Result<Self>
    where
        EventOf<W>: Clone + Debug,
    {
        simulation.rules.workflow(W::NAME)?;
        let engine = Engine::<W>::of(&simulation.rules.registry)?;
        let id = document_id::<W>(id)?.text;
        Ok(Self {
            label: format!("{} {id} {event:?}", W::NAME),
            stage: Stage::Unanswered,
            is_promised: false,
            is_declared_a_fact: is_fact,
            has_occurrence: engine.binding.workflow.occurrence(&event).is_some(),
            is_unrepeatable: !W::State::is_repeatable(&event),
            fire: Rc::new(move |simulation| {
                let options = Options {
                    key: Some((ONE_OFF_KEYS, "message").into()),
                    ..Options::default()
                };
                let fired = simulation.fire::<W>(&id, Operation::Event(event.clone()), options);
                Arrival {
                    reply: TaskReply::of_fired(&fired),
                    outcome: fired
                        .ok()
                        .map(|outcome| (outcome.kind(), outcome.is_parked())),
                }
            }),
        })
    }

    /// `copy` tells apart messages that have the same label.
    pub fn address(&self, copy: usize) -> Address {
        Address::Other(format!("message {copy} {}", self.label))
    }

    /// A fact may come again under any key.
    fn is_fact(&self) -> bool {
        self.is_declared_a_fact || self.has_occurrence
    }

    /// Whether it is a fact that `reply` has left neither settled nor parked. A workflow may choose
    /// not to park an early event that has an occurrence, because it is only a request.
    pub fn is_left_open_by(&self, reply: &TaskReply) -> bool {
        let has_failed = reply.kind == ReplyKind::Failed;
        self.stage == Stage::Unanswered
            && (self.is_declared_a_fact || self.has_occurrence && has_failed)
    }

    /// Fires the command, and gives the message as it is afterwards.
    pub fn arrive(&self, simulation: &mut Simulation) -> (TaskReply, Self) {
        let Arrival { reply, outcome } = (self.fire)(simulation);
        let stage = match outcome {
            _ if self.stage == Stage::Settled => Stage::Settled,
            Some((_, true)) => Stage::Parked,
            Some((OutcomeKind::Applied, _)) if self.is_unrepeatable => Stage::Settled,
            _ if reply.is_final() && self.is_fact() => Stage::Settled,
            _ if reply.is_final() => Stage::Spent,
            _ => self.stage,
        };
        (
            reply,
            Self {
                stage,
                ..self.clone()
            },
        )
    }
}

impl Content for Message {
    fn canonical_text(&self) -> String {
        format!(
            "{:?} {} {}",
            self.stage, self.is_promised, self.is_declared_a_fact
        )
    }
}
