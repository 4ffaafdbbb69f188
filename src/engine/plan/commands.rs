//! Turns a command's decision into the rows to write.

use std::sync::Arc;

use super::cache::{Memory, Need, Undecided};
use super::decide::{Consequence, Decision, Document, decide};
use super::hooks::PlannedTransition;
use super::rows::Access;
use super::{Checkpoint, Plan, Stop};
use crate::Result;
use crate::engine::channels::Moved;
use crate::engine::command::{Command, Operation, Origin};
use crate::engine::request::Answer;
use crate::engine::{Outcome, OutcomeOf, RowOf, Workflow};
use crate::machine::{OutcomeKind, StateMachine};
use crate::store::changes::RowChange;
use crate::store::documents::{AnyRow, Found, position};
use crate::store::history::{self, Tally};
use crate::store::timers::{self, Timers};
use crate::store::{clock, occurrences, refusals, summaries, unsettled, untimely};
use crate::tx::Compensated;

/// A command's outcome, with what the work that sent it needs to know.
pub(crate) struct Judged<W: Workflow> {
    pub outcome: OutcomeOf<W>,
    /// The command was turned away, and nothing more is owed for it: it has been compensated,
    /// listed as uncertain, or overtaken by a later status report.
    pub is_accounted_for: bool,
}

impl<W: Workflow> Judged<W> {
    pub fn of(answer: Answer) -> Self {
        match answer {
            Answer::Judged(judged) => *judged
                .downcast()
                .expect("a command answers in its own types"),
            _ => unreachable!("a command is answered with an outcome"),
        }
    }

    /// Whether the step or the transaction that sent it may commit without having asked for that.
    pub fn lets_work_go_on(&self) -> bool {
        match self.outcome.kind() {
            OutcomeKind::Applied | OutcomeKind::AlreadyDone => true,
            OutcomeKind::TooLate | OutcomeKind::Refused => self.is_accounted_for,
            _ => false,
        }
    }
}

impl Plan<'_> {
    /// Asks for what the command needs whatever state its document is in.
    pub fn ask_for<W: Workflow>(&mut self, command: &Command<W>) {
        let at = self.cache.workflow(W::NAME, &command.engine.table);
        let workflow = &mut self.cache.workflows[at];
        let table = &mut self.cache.tables[workflow.table];
        if table.rows.contains_key(&command.document.text) {
            return;
        }
        table.want_row(&command.document, true);
        if self.is_batch {
            table.has_triggers.want();
        }
        let timers = match command.action {
            Operation::Timer { kind, .. } => Some(kind),
            Operation::Schedule(_) => Some(timers::TimerKind::Scheduled),
            Operation::MoveTimer { .. } | Operation::Adopt => Some(timers::TimerKind::Timeout),
            Operation::Event(_) | Operation::Force { .. } | Operation::FollowApply(_) => None,
        };
        let needs = (command.occurrence.clone().map(Need::Occurrence).into_iter())
            .chain(command.sequence.map(|_| Need::Summary))
            .chain(timers.map(Need::Timers));
        workflow
            .wanted
            .extend(needs.map(|need| (command.document.text.clone(), need)));
    }

    /// Judges a command, follows its links, and plans all that it writes.
    pub fn command<W: Workflow>(&mut self, command: &Arc<Command<W>>) -> Result<Judged<W>, Stop> {
        let _entered = command.span.enter();
        let table = &command.engine.table;
        let found = match (
            self.row(table, &command.document, Access::Document)?,
            &command.filter,
        ) {
            (Some(found), Some(filter)) => self
                .matches::<W::Entity>(table, &found.id, filter)?
                .then_some(found),
            (found, _) => found,
        };
        let Some(found) = found else {
            let is_parked = command.parks_for().is_some();
            if is_parked {
                self.park(command, &command.document.text, None)?;
            }
            return Ok(Judged {
                outcome: Outcome::NotFound { is_parked },
                is_accounted_for: false,
            });
        };
        self.refuse_cycle(W::NAME, &found.id.text)?;

        let start = self.checkpoint();
        let mut decision = self.decide(command, &found, None)?;
        if let Some(refusal) = self.take_step(command, &found, &mut decision, &start)? {
            let undone = self.withdraw(&start);
            decision = self.decide(command, &found, Some(refusal))?;
            // Undoing the step has also discarded a linked command's compensation. That is
            // acceptable only if this command is now compensated or listed in its place. Otherwise
            // a refund would be lost without a trace.
            let is_listed = matches!(
                decision.consequence,
                Consequence::Record {
                    listed: Some(_),
                    ..
                }
            );
            if let Some(compensated) = undone
                && decision.effects.is_empty()
                && !is_listed
            {
                return Err(compensated.undone(None).into());
            }
        }
        self.record(command, &found, decision, &start)
    }

    /// Calls the pure `decide`, and passes on what it needs to have read. With a `refusal` from a
    /// link or `apply`, the rules are not asked again.
    fn decide<W: Workflow>(
        &mut self,
        command: &Command<W>,
        found: &Found,
        refusal: Option<W::Refusal>,
    ) -> Result<Decision<W>, Stop> {
        let now = clock::time(self.now_micros()?);
        let (row, state) = command.engine.open(found)?;
        let at = self.cache.workflow(W::NAME, &command.engine.table);
        let (workflow, nothing) = (&mut self.cache.workflows[at], Memory::default());
        let memory = workflow.documents.get(&found.id.text).unwrap_or(&nothing);
        match decide(command, &Document { row, state, memory }, now, refusal) {
            Ok(decision) => Ok(decision),
            Err(Undecided::Failed(error)) => Err(error.into()),
            Err(Undecided::Needs(need)) => {
                workflow.wanted.push((found.id.text.clone(), need));
                Err(Stop::Unread)
            }
        }
    }

    /// If the decision moves the document: plans the change to its row, follows the links and tries
    /// `apply`. Gives the refusal, if a link or `apply` refuses.
    fn take_step<W: Workflow>(
        &mut self,
        command: &Arc<Command<W>>,
        found: &Found,
        decision: &mut Decision<W>,
        start: &Checkpoint,
    ) -> Result<Option<W::Refusal>, Stop> {
        let (
            Consequence::Move {
                row: after,
                from,
                to,
                ..
            },
            Ok(before),
        ) = (&decision.consequence, &found.row)
        else {
            return Ok(None);
        };
        let change = RowChange {
            table: command.engine.table.clone(),
            id: found.id.clone(),
            before: before.clone(),
            cells: command
                .engine
                .binding
                .changed_cells(before.model::<RowOf<W>>(), after),
        };
        let after: Arc<dyn AnyRow> = after.clone();
        self.change_row(change, after.clone(), W::UPDATED_AT.map(position));
        let links = std::mem::take(&mut decision.links);
        if !self.hooks.follows_links() {
            return Ok(None);
        }
        if let Some(refusal) =
            self.follow((W::NAME, found.id.text.clone()), links, &command.metadata)?
        {
            return Ok(Some(refusal));
        }
        let transition = PlannedTransition {
            command: command.clone(),
            before: (before.clone(), *from),
            after: (after, *to),
            now: clock::time(self.now_micros()?),
        };
        self.apply(&found.id.text, transition, start)
    }

    /// Plans the rows of onceflow's own tables. Everything that can fail comes first, because
    /// changes to the document's cached records are not undone.
    fn record<W: Workflow>(
        &mut self,
        command: &Command<W>,
        found: &Found,
        decision: Decision<W>,
        start: &Checkpoint,
    ) -> Result<Judged<W>, Stop> {
        let Decision {
            outcome,
            consequence,
            effects,
            timers,
            is_accounted_for,
            ..
        } = decision;
        let (binding, id, limit) = (
            &command.engine.binding,
            &found.id.text,
            self.limits.payload_bytes,
        );
        let (kind, now_micros) = (outcome.kind(), self.now_micros()?);
        let effects = effects
            .iter()
            .map(|effect| binding.encode_effect(id, effect, limit));
        let effects = effects.collect::<Result<Vec<_>>>()?;
        let notifications = match consequence {
            Consequence::Move {
                from, to, cause, ..
            } => {
                let moved = Moved {
                    cause,
                    from: Some(from),
                    to,
                    version: outcome.version(),
                    event: command.action.event(),
                    metadata_json: &command.metadata.json,
                };
                binding.notify(id, moved)?
            }
            _ => Vec::new(),
        };
        let keyed = command.keyed.as_ref().filter(|_| kind.spends_key());
        let receipt = keyed
            .map(|_| binding.encode_outcome(&outcome, limit))
            .transpose()?;
        let refusal = refused_request(command, id, &outcome, now_micros)?;
        if outcome.is_parked() {
            self.park(
                command,
                id,
                outcome.state().map(|state| binding.stored(state)),
            )?;
        }

        if !effects.is_empty() && kind != OutcomeKind::Applied {
            self.compensated.push(Compensated {
                workflow: W::NAME,
                event: command.action.name(),
            });
        }
        self.writes
            .effects
            .extend(effects.into_iter().chain(notifications));
        self.writes.refusals.extend(refusal);
        if let Origin::Parked { id, .. } = &command.origin
            && kind.spends_key()
        {
            self.writes.unparked.push(id.clone());
        }
        let mut recorder = Recorder {
            plan: self,
            command,
            document: id,
            now_micros,
        };
        recorder.consequence(consequence, outcome.state(), start);
        timers
            .into_iter()
            .for_each(|timers| recorder.timers(timers));
        recorder.occurrence(kind);
        recorder.sequence(kind);
        if let Some((keyed, result)) = keyed.zip(receipt) {
            self.spend(keyed, Some((W::NAME, id.clone())), result, now_micros);
        }
        Ok(Judged {
            outcome,
            is_accounted_for,
        })
    }
}

/// The record of a refusal, unless it is a fact's or a timer's. Those have records of their own.
fn refused_request<W: Workflow>(
    command: &Command<W>,
    document: &Arc<str>,
    outcome: &OutcomeOf<W>,
    at_micros: i64,
) -> Result<Option<refusals::RefusedRequest>> {
    let (Outcome::Refused { reason, state, .. }, Operation::Event(_), None) =
        (outcome, &command.action, &command.occurrence)
    else {
        return Ok(None);
    };
    Ok(Some(refusals::RefusedRequest {
        workflow: W::NAME,
        document: document.clone(),
        event: command.action.name(),
        reason: crate::json::to_string("a refusal", reason, usize::MAX)?,
        state: command.engine.binding.stored(*state).to_owned(),
        data: command.data.clone(),
        metadata: command.metadata.json.clone(),
        at_micros,
    }))
}

/// Adds each part of a decision both to the writes and to the document's memory, where the
/// commands that follow will find it.
struct Recorder<'a, 'p, W: Workflow> {
    plan: &'a mut Plan<'p>,
    command: &'a Command<W>,
    document: &'a Arc<str>,
    now_micros: i64,
}

impl<W: Workflow> Recorder<'_, '_, W> {
    fn memory(&mut self) -> &mut Memory {
        let at = self
            .plan
            .cache
            .workflow(W::NAME, &self.command.engine.table);
        self.plan.memory_mut(
            at,
            self.document,
            matches!(self.command.origin, Origin::Link(_)),
        )
    }

    fn consequence(
        &mut self,
        consequence: Consequence<W>,
        state: Option<W::State>,
        start: &Checkpoint,
    ) {
        let (command, at_micros, workflow) = (self.command, self.now_micros, W::NAME);
        let stored = |state| command.engine.binding.stored(state).to_owned();
        let event = || {
            command
                .action
                .event()
                .map(W::State::event_name)
                .unwrap_or_default()
                .to_owned()
        };
        let occurrence = || command.occurrence.clone().unwrap_or_default();
        let (data, metadata) = (|| command.data.clone(), || command.metadata.json.clone());
        match consequence {
            Consequence::None => {}
            Consequence::Move {
                from, to, cause, ..
            } => {
                let has_occurrence = command.occurrence.is_some();
                let edge = Tally {
                    cause,
                    event: event(),
                    from: stored(from),
                    to: stored(to),
                    has_occurrence,
                    times: 1,
                };
                edge.add_to(&mut self.memory().planned_edges);
                let entry = history::Entry {
                    workflow,
                    document: self.document.clone(),
                    cause,
                    event: event(),
                    occurrence: occurrence(),
                    from: stored(from),
                    to: stored(to),
                    data: data(),
                    metadata: metadata(),
                    at_micros,
                    request: self.plan.request.number,
                };
                // Before the rows of its links, so that a cause has a lower id than what it caused.
                self.plan.writes.history.insert(start.writes.history, entry);
            }
            Consequence::Record {
                record_id,
                ruling,
                listed,
            } => {
                let records = self
                    .memory()
                    .records
                    .entry((record_id.event.clone(), record_id.occurrence.clone()));
                records
                    .or_default()
                    .push((record_id.outcome, ruling.clone()));
                self.plan.writes.untimely.push(untimely::Record {
                    workflow,
                    document: self.document.clone(),
                    record_id,
                    ruling,
                    state: state.map(stored).unwrap_or_default(),
                    data: data(),
                    metadata: metadata(),
                    at_micros,
                });
                self.plan
                    .writes
                    .unsettled
                    .extend(listed.map(|why| unsettled::Entry {
                        workflow,
                        document: self.document.clone(),
                        event: event(),
                        occurrence: occurrence(),
                        why,
                        data: data(),
                        metadata: metadata(),
                        at_micros,
                    }));
            }
        }
    }

    fn timers(&mut self, timers: Timers) {
        *self.memory().timers_mut(timers.kind) = Some(timers.clone());
        self.plan.writes.timers.push(timers::NewTimers {
            workflow: W::NAME,
            document: self.document.clone(),
            timers,
        });
    }

    fn occurrence(&mut self, outcome: OutcomeKind) {
        use OutcomeKind::{Applied, Refused, TooLate};
        let (Some(occurrence), Applied | TooLate | Refused) = (&self.command.occurrence, outcome)
        else {
            return;
        };
        let settled = self
            .memory()
            .occurrences
            .entry(occurrence.clone())
            .or_default();
        if settled.is_none() {
            *settled = Some(outcome);
            let (document, occurrence) = (self.document.clone(), occurrence.clone());
            let settled = occurrences::Settled {
                workflow: W::NAME,
                document,
                occurrence,
                outcome,
            };
            self.plan.writes.occurrences.push(settled);
        }
    }

    fn sequence(&mut self, outcome: OutcomeKind) {
        use OutcomeKind::{AlreadyDone, Applied};
        let (Some(sequence), Applied | AlreadyDone) = (self.command.sequence, outcome) else {
            return;
        };
        let summary = self.memory().summary.get_or_insert_default();
        if sequence > summary.highest_sequence {
            summary.highest_sequence = sequence;
            let (summary, document) = (summary.clone(), self.document.clone());
            self.plan.writes.summaries.push(summaries::NewSummary {
                workflow: W::NAME,
                document,
                summary,
            });
        }
    }
}
