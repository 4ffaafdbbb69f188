//! Judges one command against its document. No other code decides an outcome.
//!
//! The checks run in this order, and the first that fails decides:
//!
//! 1. The row belongs to the command's owner, is visible, and has the expected version.
//! 2. `Workflow::allow` accepts the sender.
//! 3. No status report with a higher sequence number has been seen.
//! 4. The command's occurrence is new.
//! 5. The machine has an edge for the event. If not, `without_edge` tells early from late.
//! 6. `Workflow::decide` accepts the event.
//!
//! A command that is late or refused is *turned away*. A fact has already happened outside, so one
//! that is turned away is also compensated, or *listed* for a person to settle.

use std::sync::Arc;

use super::Link;
use super::cache::{Memory, Need, Undecided};
use super::timers::TimerChanges;
use super::trail::Trail;
use crate::engine::command::{Command, Operation, Scheduling};
use crate::engine::{Binding, Compensation, EventOf, Outcome, OutcomeOf, RowOf, Workflow};
use crate::machine::{OutcomeKind, StateMachine, Verdict};
use crate::store::history::Cause;
use crate::store::timers::{self, Timers};
use crate::store::unsettled::Why;
use crate::store::untimely::{RecordId, Ruling};
use crate::{Error, Refusal, Time, json};

/// A locked document, as the commands before this one have left it.
pub(super) struct Document<'a, W: Workflow> {
    pub row: &'a RowOf<W>,
    pub state: W::State,
    pub memory: &'a Memory,
}

pub(super) struct Decision<W: Workflow> {
    pub outcome: OutcomeOf<W>,
    pub consequence: Consequence<W>,
    pub effects: Vec<W::Effect>,
    pub links: Vec<Link<W::Refusal>>,
    schedulings: Vec<Scheduling<W>>,
    /// The document's new timers, of each kind that changes.
    pub timers: Vec<Timers>,
    /// See `Judged::is_accounted_for`.
    pub is_accounted_for: bool,
}

/// What a decision writes about the document, besides its effects and timers.
pub(super) enum Consequence<W: Workflow> {
    None,
    Move {
        row: Arc<RowOf<W>>,
        from: W::State,
        to: W::State,
        cause: Cause,
    },
    /// The command is late, early or refused, and `onceflow_untimely` has no row for that yet.
    Record {
        record_id: RecordId,
        ruling: Ruling,
        /// Why a person has to settle it, if one has to.
        listed: Option<Why>,
    },
}

type Decided<W> = Result<Decision<W>, Undecided>;

impl<W: Workflow> Decision<W> {
    fn only(outcome: OutcomeOf<W>) -> Self {
        Self {
            outcome,
            consequence: Consequence::None,
            effects: Vec::new(),
            links: Vec::new(),
            schedulings: Vec::new(),
            timers: Vec::new(),
            is_accounted_for: false,
        }
    }
}

/// If the rules have let the event through and a link or `apply` has then refused it, this is
/// called again with that `refusal`.
pub(super) fn decide<W: Workflow>(
    command: &Command<W>,
    document: &Document<W>,
    now: Time,
    refusal: Option<W::Refusal>,
) -> Decided<W> {
    let binding = &command.engine.binding;
    let judge = Judge {
        binding,
        command,
        row: document.row,
        memory: document.memory,
        now,
        state: document.state,
        version: binding.version(document.row),
    };
    let mut timers = TimerChanges {
        command,
        row: document.row,
        state: document.state,
        memory: document.memory,
        now_micros: now.timestamp_micros(),
        changed: Vec::new(),
    };
    let decision = match (refusal, command.action.event()) {
        (Some(reason), Some(event)) => judge.refuse(event, reason)?,
        _ => judge.decide(&mut timers)?,
    };
    // The outcome is decided. What follows works out what it does to the document's timers.
    let fired = match &command.action {
        Operation::Timer { kind, seen, .. } if command.is_used_up_by(decision.outcome.kind()) => {
            Some((*kind, seen))
        }
        _ => None,
    };
    if let Some((kind, timer)) = fired {
        timers.remove(kind, &timer.name)?;
    }
    if let Consequence::Move {
        row,
        from,
        to,
        cause,
    } = &decision.consequence
    {
        match from == to && *cause != Cause::Force {
            true => timers.follow_row(row)?,
            false => timers.enter(row, *to, *cause == Cause::Force),
        }
    }
    for scheduling in &decision.schedulings {
        timers.schedule(scheduling)?;
    }
    if let Some((kind, timer)) = fired {
        timers.stop_runaways(kind, timer);
    }
    Ok(Decision {
        timers: timers.changed,
        ..decision
    })
}

struct Judge<'a, W: Workflow> {
    binding: &'a Binding<W>,
    command: &'a Command<W>,
    row: &'a RowOf<W>,
    memory: &'a Memory,
    now: Time,
    state: W::State,
    version: Option<i64>,
}

impl<W: Workflow> Judge<'_, W> {
    fn decide(&self, timers: &mut TimerChanges<W>) -> Decided<W> {
        let Self {
            binding,
            command,
            row,
            state,
            version,
            ..
        } = *self;
        if command.owner.is_some() && command.owner != binding.owner(row) {
            return Ok(Decision::only(Outcome::NotFound { is_parked: false }));
        }
        let is_visible = binding.workflow.visible(row);
        if !is_visible && !command.is_overdue() {
            let is_parked = command.parks_for().is_some();
            return Ok(Decision::only(Outcome::NotFound { is_parked }));
        }
        let changed = || Ok(Decision::only(Outcome::VersionChanged { state, version }));
        if command.version.is_some() && command.version != version {
            return changed();
        }
        match command.action {
            Operation::Event(ref event) => self.event(event, Cause::Command, is_visible),
            Operation::Timer {
                ref event,
                kind,
                ref seen,
            } => match (timers.is_due(kind, seen)?, kind) {
                (false, _) => changed(),
                (true, timers::TimerKind::Timeout) => self.event(event, Cause::Timeout, is_visible),
                (true, timers::TimerKind::Scheduled) => {
                    self.event(event, Cause::Command, is_visible)
                }
            },
            Operation::Force { from, to } if state == from => {
                self.transition(row.clone(), to, Cause::Force)
            }
            Operation::Force { to, .. } if state == to => Ok(self.already_done()),
            Operation::MoveTimer {
                ref name,
                to,
                only_in,
            } if only_in.is_none_or(|only| only == state) => {
                Ok(self.timers_only(timers.move_timer(name, to)?))
            }
            Operation::Force { .. } | Operation::MoveTimer { .. } => changed(),
            Operation::Schedule(ref scheduling) => {
                Ok(self.timers_only(timers.schedule(scheduling)?))
            }
            Operation::FollowApply(ref planned) => {
                Ok(self.timers_only(timers.follow_apply(planned.model())?))
            }
            Operation::Adopt => Ok(self.timers_only(timers.adopt(|timeout| {
                let past = self.past(&W::State::timeout_event(timeout.event), "")?;
                Ok(past
                    .trail
                    .shows_timeout_in(&past.name.0, binding.stored(state)))
            })?)),
        }
    }

    fn already_done(&self) -> Decision<W> {
        Decision::only(Outcome::AlreadyDone {
            state: self.state,
            version: self.version,
            is_replay: false,
        })
    }

    /// For a command that moves nothing but timers.
    fn timers_only(&self, has_changed: bool) -> Decision<W> {
        if !has_changed {
            return self.already_done();
        }
        Decision::only(Outcome::Applied {
            from: self.state,
            state: self.state,
            version: self.version,
            is_replay: false,
        })
    }

    /// What has become of the command's occurrence, if it has one that is not new.
    fn settled(&self) -> Result<Option<OutcomeKind>, Undecided> {
        let Some(occurrence) = &self.command.occurrence else {
            return Ok(None);
        };
        let settled = self.memory.occurrences.get(occurrence).copied();
        settled.ok_or_else(|| Undecided::Needs(Need::Occurrence(occurrence.clone())))
    }

    fn event(&self, event: &EventOf<W>, cause: Cause, is_visible: bool) -> Decided<W> {
        if cause == Cause::Command
            && let Err(reason) =
                (self.binding.workflow).allow(self.row, event, &self.command.metadata.entries)
        {
            // A fact from the wrong sender proves nothing. Compensating it would pay out money, and
            // recording it would keep the true report from being applied.
            return match self.command.occurrence {
                None => Ok(Decision::only(self.refused(reason))),
                Some(_) => Err(Error::NotAllowed(Refusal::new(
                    W::NAME,
                    json::to_value("a refusal", &reason)?,
                ))
                .into()),
            };
        }
        if let Some(sequence) = self.command.sequence {
            let summary = self
                .memory
                .summary
                .as_ref()
                .ok_or(Undecided::Needs(Need::Summary))?;
            if sequence < summary.highest_sequence {
                return self.outdated_report(event, sequence);
            }
        }
        let verdict = match (self.settled()?, self.state.verdict(event)) {
            (Some(OutcomeKind::Applied), _) => Verdict::AlreadyDone,
            // The occurrence was turned away before, and may have been refunded. It must not be
            // applied now, even if the document has returned to a state where it is legal.
            (Some(_), _) => Verdict::TooLate,
            // Only a parked command that is overdue gets this far with a hidden row.
            (None, Verdict::Legal) if !is_visible => Verdict::TooLate,
            (None, verdict) if verdict == Verdict::Legal || self.command.occurrence.is_none() => {
                verdict
            }
            // This is a fact with a new occurrence, so it cannot be `AlreadyDone`, whatever the
            // state suggests. A second payment for a paid order is still money.
            (None, _) if self.state.may_become_legal(event) => Verdict::TooEarly,
            (None, _) => Verdict::TooLate,
        };
        match verdict {
            Verdict::Legal => self.ask_rules(event, cause),
            Verdict::AlreadyDone => Ok(self.already_done()),
            verdict => self.without_edge(event, verdict),
        }
    }

    fn ask_rules(&self, event: &EventOf<W>, cause: Cause) -> Decided<W> {
        let (state, mut draft) = (self.state, self.row.clone());
        let step = match self.binding.workflow.decide(&mut draft, event, self.now) {
            Ok(step) => step,
            Err(reason) => return self.refuse(event, reason),
        };
        let mut chosen = state
            .targets(event)
            .filter(|&target| step.target.is_none_or(|choice| choice == target));
        let (Some(to), None) = (chosen.next(), chosen.next()) else {
            let (name, targets) = (
                W::State::event_name(event),
                state.targets(event).collect::<Vec<_>>(),
            );
            return Err(Error::Misuse(format!(
                "workflow `{}`: for `{name}` in {state:?}, `decide` must return `Step::to` one of {targets:?}",
                W::NAME
            )).into());
        };
        Ok(Decision {
            effects: step.effects,
            links: step.links,
            schedulings: step.schedulings,
            ..self.transition(draft, to, cause)?
        })
    }

    fn transition(&self, mut row: RowOf<W>, to: W::State, cause: Cause) -> Decided<W> {
        let from = self.state;
        self.binding.enter(self.row, &mut row, to, self.now)?;
        let version = self.binding.version(&row);
        Ok(Decision {
            consequence: Consequence::Move {
                row: Arc::new(row),
                from,
                to,
                cause,
            },
            ..Decision::only(Outcome::Applied {
                from,
                state: to,
                version,
                is_replay: false,
            })
        })
    }

    /// The document's trail, and how this event and `occurrence` are already on record.
    fn past(&self, event: &EventOf<W>, occurrence: &str) -> Result<Past<'_>, Undecided> {
        let name = (
            W::State::event_name(event).to_owned(),
            occurrence.to_owned(),
        );
        let Memory {
            summary,
            stored_edges,
            planned_edges,
            records,
            ..
        } = self.memory;
        let (Some(summary), Some(stored), Some(records)) =
            (summary, stored_edges, records.get(&name))
        else {
            return Err(Undecided::Needs(Need::Past(name.0, name.1)));
        };
        let trail = Trail(
            summary
                .edges
                .iter()
                .chain(stored)
                .chain(planned_edges)
                .collect(),
        );
        Ok(Past {
            trail,
            name,
            records,
        })
    }

    fn own_past(&self, event: &EventOf<W>) -> Result<Past<'_>, Undecided> {
        self.past(
            event,
            self.command.occurrence.as_deref().unwrap_or_default(),
        )
    }

    /// A status report that a later one has overtaken is recorded, and nothing is owed for it.
    fn outdated_report(&self, event: &EventOf<W>, sequence: i64) -> Decided<W> {
        let past = self.past(event, &format!("sequence:{sequence}"))?;
        Ok(Decision {
            consequence: past.record(OutcomeKind::TooLate, Ruling::default(), None),
            is_accounted_for: true,
            ..Decision::only(self.too_late(false))
        })
    }

    fn too_late(&self, uncertain: bool) -> OutcomeOf<W> {
        let Self { state, version, .. } = *self;
        Outcome::TooLate {
            state,
            version,
            uncertain,
            is_replay: false,
        }
    }

    fn refused(&self, reason: W::Refusal) -> OutcomeOf<W> {
        let Self { state, version, .. } = *self;
        Outcome::Refused {
            reason,
            state,
            version,
            is_replay: false,
        }
    }

    /// An ordinary command is simply refused. A fact has already happened, so it also has to be
    /// recorded, and compensated or listed.
    fn refuse(&self, event: &EventOf<W>, reason: W::Refusal) -> Decided<W> {
        match self.command.occurrence {
            None => Ok(Decision::only(self.refused(reason))),
            Some(_) => self.turn_away(event, Verdict::Legal, &self.own_past(event)?, Some(reason)),
        }
    }

    /// Judges an event that cannot be applied now. It is a repeat, too early or too late.
    fn without_edge(&self, event: &EventOf<W>, verdict: Verdict) -> Decided<W> {
        let Self {
            state,
            version,
            command,
            ..
        } = *self;
        let past = self.own_past(event)?;
        // A fact that was refused before gets the same refusal again.
        if let Some(ruling) = past
            .ruling(OutcomeKind::Refused)
            .filter(|_| command.occurrence.is_some())
        {
            // Its reason has been erased. A new record would bring the erased data back.
            if ruling.reason.is_empty() {
                return Ok(Decision {
                    is_accounted_for: true,
                    ..Decision::only(self.too_late(ruling.uncertain))
                });
            }
            let reason =
                json::from_str("the refusal recorded for this occurrence", &ruling.reason)?;
            return self.turn_away(event, verdict, &past, Some(reason));
        }
        // An event that happens only once, and is in the history, is a repeat. The history is asked
        // even if the graph says `TooLate`, because a forced move can take a document anywhere.
        let happens_once = command.occurrence.is_none() && !W::State::is_repeatable(event);
        if verdict != Verdict::TooEarly && happens_once && past.trail.shows(&past.name.0) {
            return Ok(self.already_done());
        }
        if verdict != Verdict::TooEarly
            || command.is_overdue()
            || self.has_missed_its_chance(event, &past.trail)
        {
            return self.turn_away(event, verdict, &past, None);
        }
        let is_parked = command.parks_for().is_some();
        Ok(Decision {
            consequence: past.record(OutcomeKind::TooEarly, Ruling::default(), None),
            ..Decision::only(Outcome::TooEarly {
                state,
                version,
                is_parked,
            })
        })
    }

    /// Whether a fact that looks early should count as late. It does if the document has already
    /// been in a state where the fact is legal, and the workflow has a compensation for it.
    /// Otherwise a refund would wait just because the graph has a way back to that state.
    fn has_missed_its_chance(&self, event: &EventOf<W>, trail: &Trail) -> bool {
        let mut legal_in = W::State::STATES
            .iter()
            .filter(|state| state.verdict(event) == Verdict::Legal);
        let is_past_it = legal_in.any(|&state| trail.has_been_in(self.binding.stored(state)))
            || self.has_gap(trail)
                && W::State::graph()
                    .must_have_been_legal(self.state.state_index(), W::State::event_index(event));
        self.command.occurrence.is_some()
            && is_past_it
            && matches!(
                self.binding.workflow.compensate(self.row, event, None),
                Compensation::Emit(effects) if !effects.is_empty()
            )
    }

    /// Records a late or refused command, and compensates for it or lists it unless that is done.
    fn turn_away(
        &self,
        event: &EventOf<W>,
        verdict: Verdict,
        past: &Past,
        refusal: Option<W::Refusal>,
    ) -> Decided<W> {
        let kind = if refusal.is_some() {
            OutcomeKind::Refused
        } else {
            OutcomeKind::TooLate
        };
        let on_record = past.ruling(kind);
        let uncertain = on_record.map_or_else(
            || self.may_have_happened(event, verdict, &past.trail),
            |ruling| ruling.uncertain,
        );
        let (mut effects, why) = match uncertain {
            true => (Vec::new(), Some(Why::Uncertain)),
            false => match self
                .binding
                .workflow
                .compensate(self.row, event, refusal.as_ref())
            {
                Compensation::Emit(effects) => (effects, None),
                Compensation::NothingOwed => (Vec::new(), None),
                Compensation::AskAPerson => (Vec::new(), Some(Why::NoCompensation)),
            },
        };
        let is_accounted_for = uncertain || !effects.is_empty();
        // An occurrence is compensated or listed only once, even if different events report it.
        let is_new = on_record.is_none() && self.settled()?.is_none();
        if !is_new {
            effects.clear();
        }
        let listed = why.filter(|_| is_new && self.command.occurrence.is_some());
        let reason = refusal
            .as_ref()
            .map(|reason| json::to_string("a refusal", reason, usize::MAX));
        let ruling = Ruling {
            uncertain,
            reason: reason.transpose()?.unwrap_or_default(),
        };
        Ok(Decision {
            consequence: past.record(kind, ruling, listed),
            effects,
            is_accounted_for,
            ..Decision::only(
                refusal.map_or_else(|| self.too_late(uncertain), |reason| self.refused(reason)),
            )
        })
    }

    /// Whether some of the document's moves are missing from its history.
    fn has_gap(&self, trail: &Trail) -> bool {
        !trail.is_whole(
            self.binding.stored(W::State::INITIAL),
            self.binding.stored(self.state),
        )
    }

    /// Whether the event may have been applied already without the history showing it. Compensating
    /// it could then refund a payment that was rightly taken, so the outcome is `uncertain` and a
    /// person decides.
    fn may_have_happened(&self, event: &EventOf<W>, verdict: Verdict, trail: &Trail) -> bool {
        let (binding, graph) = (self.binding, W::State::graph());
        let may_have_had =
            |state: W::State| graph.may_have_had(state.state_index(), W::State::event_index(event));
        let has_occurrence = self.command.occurrence.is_some();
        let rests_on_history = match has_occurrence {
            true => may_have_had(self.state),
            false => verdict == Verdict::AskHistory,
        };
        // An operator who forces an order to `Paid` may be standing in for this very payment.
        let mut targets = W::State::STATES
            .iter()
            .flat_map(|state| state.targets(event));
        let is_forced =
            targets.any(|target| trail.was_forced_into(|to| to == binding.stored(target)));
        let is_unnamed = trail.shows_unnamed(W::State::event_name(event));
        let was_ever_forced = trail.was_forced_into(|_| true);
        // Version 0.1 pruned every history row but the forced moves. If the pruned rows formed a
        // loop through the initial state, what is left looks complete although it is not.
        let may_hide_a_loop =
            was_ever_forced && !trail.shows_creation() && may_have_had(W::State::INITIAL);
        let is_off_the_graph =
            was_ever_forced && (has_occurrence || !W::State::is_repeatable(event));
        (rests_on_history || is_off_the_graph)
            && (self.has_gap(trail) || may_hide_a_loop || is_forced || is_unnamed)
    }
}

/// What is on record of a document, for one event and occurrence.
struct Past<'a> {
    trail: Trail<'a>,
    /// The event and the occurrence.
    name: (String, String),
    records: &'a [(OutcomeKind, Ruling)],
}

impl Past<'_> {
    fn ruling(&self, outcome: OutcomeKind) -> Option<&Ruling> {
        let record = self
            .records
            .iter()
            .find(|(recorded, _)| *recorded == outcome);
        record.map(|(_, ruling)| ruling)
    }

    /// Puts the command on record, unless it is already there with this outcome.
    fn record<W: Workflow>(
        &self,
        outcome: OutcomeKind,
        ruling: Ruling,
        listed: Option<Why>,
    ) -> Consequence<W> {
        if self.ruling(outcome).is_some() {
            return Consequence::None;
        }
        let (event, occurrence) = self.name.clone();
        Consequence::Record {
            record_id: RecordId {
                event,
                occurrence,
                outcome,
            },
            ruling,
            listed,
        }
    }
}
