//! Judges one command: owner, version, sequence, occurrence, edge, rules. The only place that does.

use std::sync::Arc;
use std::time::Duration;

use super::Link;
use super::cache::{Memory, Need};
use super::trail::Trail;
use crate::engine::command::{Action, Command};
use crate::engine::{Binding, Compensation, EventOf, Outcome, OutcomeOf, RowOf, Workflow};
use crate::machine::{OutcomeKind, StateMachine, Verdict};
use crate::store::history::Cause;
use crate::store::unsettled::Why;
use crate::store::untimely::{Mark, Ruling};
use crate::{Error, Time, json};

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
    pub timer: Timer,
    /// See `Judged::is_made_good`.
    pub is_made_good: bool,
}

pub(super) enum Consequence<W: Workflow> {
    None,
    Move {
        row: Arc<RowOf<W>>,
        from: W::State,
        to: W::State,
        cause: Cause,
    },
    /// A command that is turned away, and not on record yet.
    Record {
        mark: Mark,
        ruling: Ruling,
        /// Why a person has to settle it, if one has to.
        listed: Option<Why>,
    },
}

/// What to do with the document's timer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Timer {
    Keep,
    Disarm,
    Arm(Duration),
}

#[derive(Debug)]
pub(super) enum Undecided {
    Needs(Need),
    Failed(Error),
}

impl From<Error> for Undecided {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

type Decided<W> = Result<Decision<W>, Undecided>;

impl<W: Workflow> Decision<W> {
    fn only(outcome: OutcomeOf<W>) -> Self {
        Self {
            outcome,
            consequence: Consequence::None,
            effects: Vec::new(),
            links: Vec::new(),
            timer: Timer::Keep,
            is_made_good: false,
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
    match (refusal, command.action.event()) {
        (Some(reason), Some(event)) => judge.refuse(event, reason),
        _ => judge.decide(),
    }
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
    fn decide(&self) -> Decided<W> {
        let Self {
            binding,
            command,
            row,
            memory,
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
        let armed = || memory.timer.ok_or(Undecided::Needs(Need::Timer));
        match command.action {
            Action::Event(ref event) => self.event(event, Cause::Command, is_visible),
            Action::Timeout {
                ref event,
                state: armed_in,
                claim,
            } => {
                let is_current =
                    armed()?.is_some_and(|armed| armed.claim == claim && !armed.is_outdated);
                match is_current && !memory.is_timer_changed && state == armed_in {
                    true => self.event(event, Cause::Timeout, is_visible),
                    false => changed(),
                }
            }
            Action::Force { from, to } if state == from => {
                self.transition(row.clone(), to, Cause::Force)
            }
            Action::Force { to, .. } if state == to => Ok(self.already_done()),
            Action::SetTimeout {
                state: expected,
                after,
            } if state == expected => Ok(self.arm(Timer::Arm(after))),
            Action::Force { .. } | Action::SetTimeout { .. } => changed(),
            Action::Adopt
                if armed()?.is_some_and(|armed| !armed.is_outdated) || memory.is_timer_changed =>
            {
                Ok(self.already_done())
            }
            Action::Adopt => Ok(match self.timer_in(row, state) {
                Some(timer) => self.arm(timer),
                None => self.already_done(),
            }),
        }
    }

    fn already_done(&self) -> Decision<W> {
        Decision::only(Outcome::AlreadyDone {
            state: self.state,
            version: self.version,
            is_replay: false,
        })
    }

    fn arm(&self, timer: Timer) -> Decision<W> {
        let outcome = Outcome::Applied {
            from: self.state,
            state: self.state,
            version: self.version,
            is_replay: false,
        };
        Decision {
            timer,
            ..Decision::only(outcome)
        }
    }

    fn timer_in(&self, row: &RowOf<W>, state: W::State) -> Option<Timer> {
        let declared = state.timeout()?.after;
        Some(Timer::Arm(
            self.binding.workflow.timeout(row, state, declared),
        ))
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
            // It may have been refunded, so it stays turned away even if the document comes back.
            (Some(_), _) => Verdict::TooLate,
            // Only a parked command that is overdue gets this far with a hidden row.
            (None, Verdict::Legal) if !is_visible => Verdict::TooLate,
            (None, verdict) if verdict == Verdict::Legal || self.command.occurrence.is_none() => {
                verdict
            }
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
            ..self.transition(draft, to, cause)?
        })
    }

    fn transition(&self, mut row: RowOf<W>, to: W::State, cause: Cause) -> Decided<W> {
        let from = self.state;
        self.binding.enter(self.row, &mut row, to, self.now)?;
        let index = W::State::event_index;
        let is_timeouts_event = from.timeout().map(|timeout| index(&timeout.event))
            == self.command.action.event().map(index);
        let timer = if from == to && cause != Cause::Force && !is_timeouts_event {
            Timer::Keep
        } else {
            let may_have_one = from.timeout().is_some() || cause == Cause::Force;
            let left = if may_have_one {
                Timer::Disarm
            } else {
                Timer::Keep
            };
            self.timer_in(&row, to).unwrap_or(left)
        };
        let version = self.binding.version(&row);
        Ok(Decision {
            consequence: Consequence::Move {
                row: Arc::new(row),
                from,
                to,
                cause,
            },
            timer,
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
            is_made_good: true,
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

    /// "No" is a whole answer to a request, and not to a fact.
    fn refuse(&self, event: &EventOf<W>, reason: W::Refusal) -> Decided<W> {
        match self.command.occurrence {
            None => Ok(Decision::only(self.refused(reason))),
            Some(_) => self.turn_away(event, Verdict::Legal, &self.own_past(event)?, Some(reason)),
        }
    }

    fn without_edge(&self, event: &EventOf<W>, verdict: Verdict) -> Decided<W> {
        let Self {
            state,
            version,
            command,
            ..
        } = *self;
        let past = self.own_past(event)?;
        if let Some(ruling) = past
            .ruling(OutcomeKind::Refused)
            .filter(|_| command.occurrence.is_some())
        {
            let reason =
                json::from_str("the refusal recorded for this occurrence", &ruling.reason)?;
            return self.turn_away(event, verdict, &past, Some(reason));
        }
        // Even where no path takes the event, a forced document may have had it.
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

    /// Whether the document has already been where the fact is legal, and the workflow can give it
    /// back. That the graph has a way to return there must not keep a refund waiting.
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
        let is_made_good = uncertain || !effects.is_empty();
        // Another event may have reported this occurrence, and brought it to its end.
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
            is_made_good,
            ..Decision::only(
                refusal.map_or_else(|| self.too_late(uncertain), |reason| self.refused(reason)),
            )
        })
    }

    fn has_gap(&self, trail: &Trail) -> bool {
        !trail.is_whole(
            self.binding.stored(W::State::INITIAL),
            self.binding.stored(self.state),
        )
    }

    /// Whether what is turned away could be a repeat of something that the history does not show.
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
        // Version 0.1 pruned all but forced moves, and a loop through the initial state left no gap.
        let may_hide_a_loop =
            was_ever_forced && !trail.shows_creation() && may_have_had(W::State::INITIAL);
        let is_off_the_graph =
            was_ever_forced && (has_occurrence || !W::State::is_repeatable(event));
        (rests_on_history || is_off_the_graph)
            && (self.has_gap(trail) || may_hide_a_loop || is_forced || is_unnamed)
    }
}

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
            mark: Mark {
                event,
                occurrence,
                outcome,
            },
            ruling,
            listed,
        }
    }
}
