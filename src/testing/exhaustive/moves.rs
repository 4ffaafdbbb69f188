//! What can happen in a state, and where it leads.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::handling::Handling;
use super::message::{Message, Stage};
use super::snapshot::Snapshot;
use crate::Error;
use crate::testing::fallible::Fallible;
use crate::testing::law::{Breach, Law};
use crate::testing::memory::simulation::Simulation;
use crate::testing::memory::tables::{Address, Content, EffectQueue, Records};
use crate::testing::search::reply::{ReplyKind, TaskReply};

/// A handler that chooses among more combinations than this is taken to be in a loop.
const MAX_COMBINATIONS: usize = 1024;

const DEAD_END: &str = "Nothing else can happen within `waits`, and";

/// Takes a document's id and an effect's JSON.
pub(super) type EffectHandler = Box<dyn Fn(&mut Handling, &str, &str) -> Fallible>;

type SnapshotTest = Box<dyn Fn(&Snapshot) -> Fallible<bool>>;

pub(super) struct ScenarioInvariant {
    pub name: String,
    pub only_when_idle: bool,
    pub holds: SnapshotTest,
}

pub(super) struct Scenario {
    /// By workflow.
    pub handlers: Vec<(&'static str, EffectHandler)>,
    pub invariants: Vec<ScenarioInvariant>,
    /// How often time may pass.
    pub waits: usize,
}

/// Something that can be done with the content of one address.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum MoveKind {
    Arrive,
    Deliver,
    /// The worker is stopped between the handler and the mark.
    DeliverAndStop,
    JudgeParked,
    FireTimer,
    /// The clock moves to one of a document's deadlines.
    Wait,
    /// These two belong to the clock, since every state has that address. They lead nowhere.
    CheckInvariants,
    CheckIdleInvariants,
}

/// One way in which an action can turn out.
pub(super) struct Move {
    pub what: String,
    pub outcome: String,
    /// It is due to happen, so the workers are not idle while it would change anything.
    pub is_due: bool,
    pub breach: Option<Breach>,
    /// The breach that it is if nothing else can happen, since it would then fail for ever.
    pub breach_if_last: Option<Breach>,
    pub after: Simulation,
}

pub(super) fn actions(content: &dyn Content) -> Vec<MoveKind> {
    let content: &dyn Any = content;
    let mut actions = Vec::new();
    if let Some(message) = content.downcast_ref::<Message>() {
        actions.extend((message.stage != Stage::Spent).then_some(MoveKind::Arrive));
    } else if let Some(queue) = content.downcast_ref::<EffectQueue>() {
        actions.push(MoveKind::Deliver);
        actions.extend((!queue.effects[0].is_at_most_once).then_some(MoveKind::DeliverAndStop));
    } else if let Some(records) = content.downcast_ref::<Records>() {
        let has_parked = !records.parked.is_empty();
        let has_timer = records.next_timer().is_some();
        actions.extend(has_parked.then_some(MoveKind::JudgeParked));
        actions.extend(has_timer.then_some(MoveKind::FireTimer));
        actions.extend((has_parked || has_timer).then_some(MoveKind::Wait));
    }
    actions
}

impl Move {
    pub fn new(what: String, outcome: String, after: Simulation) -> Self {
        Self {
            what,
            outcome,
            is_due: true,
            breach: None,
            breach_if_last: None,
            after,
        }
    }

    fn with_reply(what: String, reply: TaskReply, after: Simulation) -> Self {
        let breach = || Breach::new(Law::Answers, &reply.text);
        Self {
            breach: (reply.kind == ReplyKind::Broken).then(breach),
            ..Self::new(what, reply.brief, after)
        }
    }
}

impl Scenario {
    pub fn moves(&self, action: MoveKind, address: &Address, now: &Simulation) -> Vec<Move> {
        let moves = catch_unwind(AssertUnwindSafe(|| match (action, address) {
            (MoveKind::CheckInvariants, _) => self.check(false, now),
            (MoveKind::CheckIdleInvariants, _) => self.check(true, now),
            (MoveKind::Deliver | MoveKind::DeliverAndStop, Address::Queue(_, document)) => {
                self.deliveries(address, document, action == MoveKind::DeliverAndStop, now)
            }
            (MoveKind::Wait, Address::Records(workflow, document)) => {
                self.waits(workflow, document, now)
            }
            (_, Address::Records(workflow, document)) => work(action, workflow, document, now),
            _ => Vec::from_iter(arrival(address, now)),
        }));
        moves.unwrap_or_else(|panic| {
            let reply = TaskReply::of_error(&Error::from_panic(panic));
            vec![Move::with_reply("(your code)".into(), reply, now.clone())]
        })
    }

    /// Gives one move that holds the breach, if there is any.
    fn check(&self, is_idle: bool, now: &Simulation) -> Vec<Move> {
        let snapshot = Snapshot(now.clone());
        let invariants = self.invariants.iter();
        let breach = (invariants.filter(|invariant| invariant.only_when_idle == is_idle)).find_map(
            |ScenarioInvariant { name, holds, .. }| {
                Breach::of_invariant(name, holds(&snapshot).map_err(|error| error.to_string()))
            },
        );
        Vec::from_iter(breach.map(|breach| Move {
            breach: Some(breach),
            ..Move::new(String::new(), String::new(), snapshot.0)
        }))
    }

    fn waits(&self, workflow: &'static str, document: &Arc<str>, now: &Simulation) -> Vec<Move> {
        let counter = Address::Other("waits".into());
        let now_micros = now.tables.now_micros();
        let waited = now.tables.get::<i64>(&counter).copied().unwrap_or(0);
        let records = now.records(workflow, document).into_iter();
        let wait = |deadline: i64| {
            let mut after = now.clone();
            // At the bound the move leads nowhere, and shows only that more could have happened.
            if waited < self.waits as i64 {
                after.tables.set(counter.clone(), waited + 1);
                after.tables.set(Address::Clock, deadline);
            }
            let span = std::time::Duration::from_micros((deadline - now_micros) as u64);
            let span = humantime::format_duration(span).to_string();
            Move {
                is_due: false,
                ..Move::new("(time passes)".into(), span, after)
            }
        };
        (records
            .flat_map(|records| records.deadlines_after(now_micros))
            .map(wait))
        .collect()
    }

    /// A move for each combination of the choices that the first effect's handler makes.
    fn deliveries(
        &self,
        address: &Address,
        document: &str,
        is_stopped: bool,
        now: &Simulation,
    ) -> Vec<Move> {
        let queue = now.tables.get::<EffectQueue>(address);
        let queue = queue.expect("only a queue's address has effects to deliver");
        let effect = &queue.effects[0];
        let mut handlers = self.handlers.iter();
        let (workflow, handler) = (handlers.find(|(workflow, _)| *workflow == queue.workflow))
            .expect("only effects that have a handler are queued");
        let handle = |simulation: &Simulation, choices| {
            let fresh = Simulation::new(simulation.rules.clone(), simulation.tables.clone());
            let mut handling = Handling::new(fresh, effect.id, choices);
            // The result says whether the effect can be marked as delivered.
            let result = match handler(&mut handling, document, &effect.json) {
                Ok(()) if !is_stopped => handling.fire_next_command().map_err(Into::into),
                result => result.map(|()| true),
            };
            (handling, result)
        };
        let mut moves = Vec::new();
        let mut next = Some(queue.choices.clone());
        while let Some(choices) = next {
            assert!(
                moves.len() < MAX_COMBINATIONS,
                "a handler makes too many choices"
            );
            let (handling, result) = handle(now, choices);
            next = handling
                .next_choices()
                .filter(|next| next.starts_with(&queue.choices));
            let what = format!("(worker) {workflow} {document} {}", effect.json);
            let mut notes = handling.notes.clone();
            let after = handling.snapshot.0.clone();
            let mut delivery = Move::new(what, String::new(), after);
            match result {
                Err(error) => {
                    notes.push(format!("error: {error}"));
                    let detail = format!("{DEAD_END} this effect still fails: {error}");
                    delivery.breach_if_last = Some(Breach::new(Law::Answers, detail));
                }
                Ok(false) => {
                    let detail = "The handler's command came to nothing, so its effect is a dead \
                                  letter. Give the event an occurrence if it reports a fact.";
                    delivery.breach = Some(Breach::new(Law::Answers, detail));
                }
                Ok(true) if is_stopped => {
                    notes.push("stopped before the mark".into());
                    let (again, _) = handle(&delivery.after, handling.choices.clone());
                    delivery.breach = done_twice(&handling, &again);
                    let keep = |queue: &mut EffectQueue| queue.choices = handling.choices;
                    delivery.after.tables.edit(address.clone(), keep);
                }
                Ok(true) => mark_delivered(address, &mut delivery.after),
            }
            delivery.outcome = notes.join("; ");
            moves.push(delivery);
        }
        moves
    }
}

fn mark_delivered(address: &Address, simulation: &mut Simulation) {
    let is_empty = simulation
        .tables
        .edit(address.clone(), |queue: &mut EffectQueue| {
            queue.effects.remove(0);
            queue.choices.clear();
            queue.effects.is_empty()
        });
    if is_empty {
        simulation.tables.remove(address.clone());
    }
}

/// Finds what a second delivery does again, although the first has done it.
fn done_twice(first: &Handling, second: &Handling) -> Option<Breach> {
    if let Some(call) = second.calls.iter().find(|call| first.calls.contains(call)) {
        let detail = format!("When it is delivered again, the receiver acts on {call} again.");
        return Some(Breach::new(Law::Effects, detail));
    }
    let events = |handling: &Handling| {
        let moves = handling.snapshot.0.moves.iter();
        let event = moves.map(|(workflow, document, moved)| {
            let event = moved.event.as_deref().unwrap_or_default();
            format!("{workflow} {document} takes {event}")
        });
        event.collect::<Vec<_>>()
    };
    let earlier = events(first);
    let repeated = events(second)
        .into_iter()
        .find(|event| earlier.contains(event))?;
    let detail = format!("When it is delivered again, {repeated} again.");
    Some(Breach::new(Law::Once, detail))
}

fn arrival(address: &Address, now: &Simulation) -> Option<Move> {
    let message = now.tables.get::<Message>(address)?;
    let mut after = now.clone();
    let (reply, answered) = message.arrive(&mut after);
    let is_stuck = answered.is_left_open_by(&reply);
    after.tables.set(address.clone(), answered);
    let is_repeat = message.stage == Stage::Settled;
    let has_changed = !after.moves.is_empty() || !after.emitted.is_empty();
    let stuck = format!("{DEAD_END} this fact is still not settled or parked.");
    let again = if is_repeat {
        " (under a second key)"
    } else {
        ""
    };
    let mut arrival = Move {
        is_due: message.is_promised && message.stage == Stage::Unanswered,
        breach_if_last: is_stuck.then(|| Breach::new(Law::Facts, stuck)),
        ..Move::with_reply(format!("{}{again}", message.label), reply, after)
    };
    if is_repeat && has_changed {
        let detail = "A second report of the same fact has changed something. Return the fact's id \
                      from `Workflow::occurrence`.";
        arrival.breach = Some(Breach::new(Law::Once, detail));
    }
    Some(arrival)
}

/// Fires a document's timer or judges its parked commands, if there is anything to do.
fn work(
    action: MoveKind,
    workflow: &'static str,
    document: &Arc<str>,
    now: &Simulation,
) -> Vec<Move> {
    let mut after = now.clone();
    let (what, outcome) = match action {
        MoveKind::FireTimer => (
            "timer",
            (after.fire_timer(workflow, document))
                .map(|fired| fired.map(|(name, outcome)| format!("{name}: {outcome:?}"))),
        ),
        _ => (
            "parked commands",
            (after.judge_parked(workflow, document))
                .map(|endings| (!endings.is_empty()).then(|| endings.join(", "))),
        ),
    };
    let what = format!("(worker) {workflow} {document} {what}");
    match outcome {
        Ok(outcome) => Vec::from_iter(outcome.map(|outcome| Move::new(what, outcome, after))),
        Err(error) => vec![Move::with_reply(what, TaskReply::of_error(&error), after)],
    }
}
