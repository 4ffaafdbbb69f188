//! Fires due timeouts and scheduled commands, each document's in the order of their moments.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::FutureExt;

use super::Documents;
use super::parked::ParkedCommands;
use crate::engine::command::Operation;
use crate::engine::{Engine, stored_event};
use crate::machine::StateMachine;
use crate::queue::{Claim, ClaimEnd, Handler, MAX_PANICS, Work, storable};
use crate::store::due::{self, Entry};
use crate::store::timers::{StoredTimer, TimerKind, Timers};
use crate::store::{Lock, Session};
use crate::{Error, EventOf, Outcome, Result, Workflow, json};

/// The handler for one of a workflow's two queues of timers.
pub(super) struct TimerQueue<W: Workflow> {
    pub documents: Documents<W>,
    pub kind: TimerKind,
}

#[async_trait::async_trait]
impl<W: Workflow> Handler for TimerQueue<W> {
    async fn prepare(self: Arc<Self>, session: &Session, claims: Vec<Claim>) -> Result<Vec<Work>> {
        let other_kind = TimerKind::BOTH[usize::from(self.kind == TimerKind::Scheduled)];
        let (other_timers, parked) = (other_kind.queue(W::NAME), due::parked_queue(W::NAME));
        let documents: Vec<_> = claims.iter().map(|claim| &*claim.entry.document).collect();
        let mut others = HashMap::<_, Vec<_>>::new();
        for entry in due::find(session, &[&other_timers, &parked], &documents, Lock::None).await? {
            others
                .entry(entry.document.clone())
                .or_default()
                .push(entry);
        }
        let work = |claim: Claim| {
            let (queue, others) = (self.clone(), others.remove(&claim.entry.document));
            async move {
                queue
                    .fire_next(&claim, &others.unwrap_or_default())
                    .await
                    .into()
            }
            .boxed()
        };
        Ok(claims.into_iter().map(work).collect())
    }
}

/// The event that a timer fires, if this version of the workflow knows it.
pub(crate) fn event_of<W: Workflow>(
    engine: &Engine<W>,
    timers: &Timers,
    timer: &StoredTimer,
) -> Result<EventOf<W>> {
    if let Some(command) = &timer.command {
        return stored_event::read::<W>(&command.event, &command.json);
    }
    let state = engine.binding.state(&timers.state);
    let timeout =
        state.and_then(|state| state.timeouts().find(|timeout| timeout.name == timer.name));
    let unknown = || {
        format!(
            "this version has no timeout `{}` in {:?}",
            timer.name, timers.state
        )
    };
    timeout
        .map(|timeout| timeout.event)
        .ok_or_else(|| Error::Encoding(unknown()))
}

impl<W: Workflow> TimerQueue<W> {
    /// Fires the document's first due timer, even if that is in its row of the other queue. After a
    /// stop, a change of plan that was scheduled for Monday must go before Tuesday's renewal.
    async fn fire_next(&self, claim: &Claim, others: &[Entry]) -> ClaimEnd {
        let own = match Timers::of(&claim.entry) {
            Ok(own) => own,
            Err(error) => return ClaimEnd::NotUnderstood(error.to_string()),
        };
        let other = others.iter().find_map(|entry| Timers::of(entry).ok());
        let mut due: Vec<_> = (std::iter::once(&own).chain(&other))
            .flat_map(|timers| timers.live().map(move |timer| (timers, timer)))
            .filter(|(_, timer)| timer.due_micros <= claim.at_micros)
            .collect();
        due.sort_by_key(|(timers, timer)| (timer.due_micros, timers.kind));

        let rewrite = |timers: &Timers| {
            ClaimEnd::Replace(timers.to_entry(W::NAME, claim.entry.document.clone()))
        };
        let mut if_none_fires = None;
        for (timers, timer) in due {
            let is_own = timers.kind == self.kind;
            let event = match event_of(&self.documents.0.engine, timers, timer) {
                Ok(event) => event,
                // A later timer may depend on this command, as a renewal does on a change of plan.
                Err(error) if timer.command.is_some() => {
                    return if is_own {
                        ClaimEnd::NotUnderstood(error.to_string())
                    } else {
                        ClaimEnd::HeldUp
                    };
                }
                // The timeout may have been removed for good, so the others do not wait for it.
                Err(error) => {
                    if_none_fires = if_none_fires
                        .or(is_own.then(|| ClaimEnd::NotUnderstood(error.to_string())));
                    continue;
                }
            };
            let has_parked = others
                .iter()
                .any(|entry| TimerKind::of_queue(&entry.queue).is_none());
            return match self
                .fire(claim, (timers.kind, timer, event), has_parked)
                .await
            {
                ClaimEnd::AlreadyStored if is_own => ClaimEnd::AlreadyStored,
                // If the command has rewritten this row, the claim is gone and this changes nothing.
                ClaimEnd::AlreadyStored | ClaimEnd::Done => rewrite(&own),
                // The other queue's worker meets the same trouble, and records it.
                _ if !is_own => ClaimEnd::HeldUp,
                // The document is deleted. Only this command is dropped, because a later one may be
                // a fact, which has to become a dead letter.
                ClaimEnd::Replace(None) if self.kind == TimerKind::Scheduled => {
                    let mut timers = own.clone();
                    timers.remove(&timer.name);
                    rewrite(&timers)
                }
                ClaimEnd::Panicked(why) if claim.entry.panics + 1 < MAX_PANICS => {
                    ClaimEnd::Panicked(why)
                }
                // A dead timer does not keep the document's later ones from firing.
                ClaimEnd::Dead(why) | ClaimEnd::Panicked(why) => {
                    let (mut timers, error) = (own.clone(), Some(storable(&why)));
                    crate::queue::WorkResult::from(ClaimEnd::Dead(why))
                        .log(&claim.entry.queue, &claim.entry.document);
                    timers.set(StoredTimer {
                        error,
                        ..timer.clone()
                    });
                    rewrite(&timers)
                }
                end => end,
            };
        }
        if_none_fires.unwrap_or_else(|| rewrite(&own))
    }

    async fn fire(
        &self,
        claim: &Claim,
        (kind, timer, event): (TimerKind, &StoredTimer, EventOf<W>),
        has_parked: bool,
    ) -> ClaimEnd {
        let (engine, document) = (&self.documents.0.engine, &claim.entry.document);
        if has_parked {
            // A payment that came early goes before the timeout that would expire its order. One
            // that fails by its own rules is left to its own queue.
            let parked = ParkedCommands(self.documents.clone());
            let judged = Box::pin(parked.judge_all(document)).await;
            if let Some(error) = judged.err().filter(Error::is_transient) {
                return ClaimEnd::failed(error);
            }
        }
        let is_fact = engine.binding.workflow.occurrence(&event).is_some();
        let action = Operation::Timer {
            event,
            kind,
            seen: timer.clone(),
        };
        let mut command = self
            .documents
            .command(engine.table.decode_id(document), action);
        if let Some(scheduled) = &timer.command {
            command.options.metadata = json::object_for_listing(&scheduled.metadata);
            command = command.metadata("scheduled", &*timer.name);
        }
        match command.await {
            Ok(Outcome::Refused { reason, .. }) if !is_fact => {
                ClaimEnd::Dead(format!("refused: {reason:?}"))
            }
            Ok(Outcome::TooEarly { state, .. }) => {
                ClaimEnd::Dead(format!("its event is not legal in {state:?}"))
            }
            Ok(Outcome::NotFound { .. }) => match Box::pin(self.is_deleted(document)).await {
                Ok(true) if is_fact => ClaimEnd::Dead("its document has been deleted".into()),
                Ok(true) => ClaimEnd::Replace(None),
                Ok(false) => ClaimEnd::HeldUp,
                Err(error) => ClaimEnd::failed(error),
            },
            // The timer has been moved or removed since it was read.
            Ok(Outcome::VersionChanged { .. }) => ClaimEnd::Done,
            Ok(_) => ClaimEnd::AlreadyStored,
            Err(error @ Error::UnknownState { .. }) => ClaimEnd::NotUnderstood(error.to_string()),
            Err(error @ Error::Panicked(_)) => ClaimEnd::Panicked(error.to_string()),
            Err(error @ (Error::Misuse(_) | Error::Limit { .. } | Error::NotAllowed(_))) => {
                ClaimEnd::Dead(error.to_string())
            }
            Err(error) => ClaimEnd::failed(error),
        }
    }

    /// A row that is soft-deleted, or that a policy or a view may be hiding, can come back.
    async fn is_deleted(&self, document: &str) -> Result<bool> {
        let (table, reader) = (
            &self.documents.0.engine.table,
            self.documents.0.context.reader().await?,
        );
        let rows = table
            .read(&reader, &[&table.decode_id(document)?], Lock::None)
            .await?;
        Ok(rows.is_empty() && table.shows_every_row(&reader).await?)
    }
}
