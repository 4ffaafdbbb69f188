//! One queue's loop. Each round is one transaction that stores results, renews leases and claims more.
//!
//! It only ever skips locked rows, so it cannot deadlock with the commands that write them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::complete::{self, Completed, Ticket};
use super::poller::warn_of_outage;
use super::{Claim, ClaimEnd, Queue, Work, WorkResult};
use crate::store::due::{self, END_OF_FRESH, Entry};
use crate::store::{Lock, LockWait, Session};
use crate::tx::{Context, Retry};
use crate::{Error, Result, Tx, locked};

const MAX_IN_HAND: usize = 1024;

/// A claim that has waited this long for a free handler is handed back, for a healthier process.
const MAX_WAIT_TO_START: Duration = Duration::from_millis(250);

/// How long `Until::NothingIsDue` waits for a due row that it cannot claim.
const HELD_ROW_WAIT: Duration = Duration::from_secs(1);

/// A row can commit after the cursor has passed its due time, so the cursor is dropped after this
/// long and the search starts from the beginning.
const CURSOR_LIFE: Duration = Duration::from_secs(1);

/// When the loop ends.
#[derive(Clone)]
pub(crate) enum Until {
    Stopped(CancellationToken),
    NothingIsDue,
}

pub(crate) struct Worker {
    context: Arc<Context>,
    queue: Arc<Queue>,
    bell: watch::Receiver<()>,
    /// The claims that this worker holds.
    in_hand: HashMap<Ticket, InHand>,
    running: JoinSet<WorkResult>,
    /// Which claim each running task is for.
    tickets: HashMap<tokio::task::Id, Ticket>,
    /// One for each document that may be in the handler.
    permits: Arc<Semaphore>,
    /// The due time at which the last full claim ended, and when this cursor was first used. The
    /// next claim starts there, which skips the index entries of deleted rows that the database has
    /// not cleaned up yet.
    cursor: Option<(i64, Instant)>,
    /// When retries next go ahead of a backlog of fresh effects, which would otherwise starve them.
    next_look_at_retries: Instant,
    /// When to call the handler's `find_work` next.
    next_look_at_documents: Instant,
    /// How long the rate limit keeps the next due row waiting.
    throttled_for: Option<Duration>,
}

/// A claim whose work is waiting, running, or finished and not yet stored.
struct InHand {
    held_until: Arc<Mutex<Instant>>,
    is_retry: bool,
    result: Option<WorkResult>,
}

/// A claim that has been taken in a transaction that has yet to commit.
struct Taken {
    ticket: Ticket,
    in_hand: InHand,
    due_micros: i64,
    if_not_started: WorkResult,
}

impl Worker {
    pub fn new(context: Arc<Context>, queue: Arc<Queue>) -> Self {
        let (in_hand, running, tickets) = Default::default();
        Self {
            context,
            bell: queue.bell.subscribe(),
            in_hand,
            running,
            tickets,
            permits: Arc::new(Semaphore::new(queue.pace.concurrency.min(MAX_IN_HAND))),
            cursor: None,
            next_look_at_retries: Instant::now() + queue.pace.poll,
            next_look_at_documents: Instant::now(),
            throttled_for: None,
            queue,
        }
    }

    /// Returns how many claims it handled. Until it is stopped, it outlasts every error.
    pub async fn run(mut self, until: Until) -> Result<usize> {
        let (stop, is_draining) = match until {
            Until::Stopped(stop) => (stop, false),
            Until::NothingIsDue => (CancellationToken::new(), true),
        };
        let (mut handled, mut retry, mut skipping_since) = (0, None, None);
        let mut not_replaced = 0;
        loop {
            let finished = self.collect();
            handled += finished;
            skipping_since.take_if(|_| finished > 0);
            if stop.is_cancelled() {
                // Claims that have not begun are handed back.
                self.permits.close();
                if self.in_hand.is_empty() {
                    return Ok(handled);
                }
            }
            let finished = finished + std::mem::take(&mut not_replaced);
            match self.round(self.room(finished)).await {
                // This round claimed nothing, so the next one still has to replace the claims that
                // finished.
                Ok(true) => not_replaced = finished,
                Ok(false) if is_draining && self.in_hand.is_empty() => {
                    let waited = skipping_since.get_or_insert_with(Instant::now).elapsed();
                    let pause = self.throttled_for.unwrap_or(Duration::from_millis(5));
                    // An error comes again in the next round, which knows what to do about it.
                    if waited + pause > HELD_ROW_WAIT || !self.has_due_row().await.unwrap_or(true) {
                        return Ok(handled);
                    }
                    tokio::time::sleep(pause).await;
                }
                Ok(false) if stop.is_cancelled() && self.in_hand.is_empty() => return Ok(handled),
                Ok(false) => self.wait(&stop).await,
                Err(error) => {
                    if (retry.is_some() || !error.is_transient()) && self.store_singly().await {
                        continue;
                    }
                    let retry = retry.get_or_insert_with(|| Retry::new(&self.context.limits));
                    if let Err(error) = retry.after(error).await {
                        if is_draining || stop.is_cancelled() && self.running.is_empty() {
                            return Err(error);
                        }
                        warn_of_outage(&self.queue.name, &error);
                        tokio::time::sleep(self.queue.pace.poll).await;
                    }
                    continue;
                }
            }
            retry = None;
        }
    }

    /// How many more rows to claim. A fast handler gets rows in advance, up to twice as many as it
    /// finished in the last round. Under a rate limit it gets none in advance, because a call is
    /// counted when its row is claimed.
    fn room(&self, finished: usize) -> usize {
        let pace = &self.queue.pace;
        let ahead = if pace.rate.is_some() { 0 } else { 2 * finished };
        let window = ahead.max(pace.concurrency).min(MAX_IN_HAND);
        match self.permits.is_closed() {
            true => 0,
            false => window.saturating_sub(self.running.len()),
        }
    }

    /// Whether any row is due, locked or not. An empty round does not prove that none is, because a
    /// round skips locked rows. On MariaDB even another queue's claim can lock one.
    async fn has_due_row(&self) -> Result<bool> {
        let reader = self.context.reader().await?;
        let due = (0, reader.now().await?);
        let rows = due::between(&reader, &self.queue.name, due, 1, Lock::None).await?;
        Ok(!rows.is_empty())
    }

    /// Gathers the results that are ready, and gives how many claims have been worked on.
    fn collect(&mut self) -> usize {
        while let Some(joined) = self.running.try_join_next_with_id() {
            self.receive(joined);
        }
        let mut finished = 0;
        self.in_hand.retain(|_, claim| {
            let end = claim.result.as_ref().map(|result| &result.end);
            finished += usize::from(!matches!(end, None | Some(ClaimEnd::NotStarted(_))));
            !matches!(end, Some(ClaimEnd::AlreadyStored))
        });
        finished
    }

    fn receive(&mut self, joined: Result<(tokio::task::Id, WorkResult), tokio::task::JoinError>) {
        let (task, result) = joined
            .unwrap_or_else(|error| (error.id(), ClaimEnd::Panicked(error.to_string()).into()));
        let Some(ticket) = self.tickets.remove(&task) else {
            return;
        };
        result.log(&self.queue.name, &ticket.0);
        if let Some(claim) = self.in_hand.get_mut(&ticket) {
            claim.result = Some(result);
        }
    }

    /// Waits for a result, the bell, the stop, or the time to renew a lease.
    async fn wait(&mut self, stop: &CancellationToken) {
        let has_unstored_result = self.in_hand.values().any(|claim| claim.result.is_some());
        let pauses = [
            has_unstored_result.then_some(Duration::from_millis(10)),
            (!self.in_hand.is_empty()).then_some(self.queue.pace.lease / 6),
            self.throttled_for.take(),
        ];
        let pause = pauses.into_iter().flatten().min().unwrap_or(Duration::MAX);
        let joined = tokio::select! {
            Some(joined) = self.running.join_next_with_id() => joined,
            _ = self.bell.changed() => return,
            () = stop.cancelled(), if !self.permits.is_closed() => return,
            () = tokio::time::sleep(pause) => return,
        };
        self.receive(joined);
        // A moment's wait lets the other results share this one's transaction.
        let gather = tokio::time::Instant::now() + Duration::from_millis(2);
        while let Ok(Some(joined)) =
            tokio::time::timeout_at(gather, self.running.join_next_with_id()).await
        {
            self.receive(joined);
        }
    }

    /// Stores finished work, renews leases and claims up to `wanted` rows, all in one transaction.
    /// Returns whether to run another round at once.
    async fn round(&mut self, wanted: usize) -> Result<bool> {
        let pace = self.queue.pace;
        if wanted > 0 && Instant::now() >= self.next_look_at_documents {
            let started = Instant::now();
            self.queue.handler.find_work().await?;
            // The pause grows with the time that the search took, so searching uses at most a fifth
            // of the worker's time.
            self.next_look_at_documents = started + (pace.poll / 2).max(started.elapsed() * 5);
        }
        let (started, from) = (Instant::now(), self.start_of_claim());
        let tickets = self.in_hand.iter().filter(|(_, claim)| {
            claim.result.is_some() || *locked(&claim.held_until) < started + pace.lease * 2 / 3
        });
        let tickets: Vec<_> = tickets
            .map(|(ticket, claim)| (ticket, claim.result.as_ref()))
            .collect();
        if tickets.is_empty() && wanted == 0 {
            return Ok(false);
        }
        let tx = Tx::begin_waiting(&self.context, LockWait::Never).await?;
        let round = async {
            let (session, now) = (tx.session(), tx.session().now().await?);
            let completed = complete::tickets(session, &self.queue, &tickets, now).await?;
            let (entries, throttled_for) = self.choose(session, (from, now), wanted).await?;
            let claims = Claim::take(session, &self.queue, entries, (started, now)).await?;
            let taken: Vec<_> = claims.iter().map(Taken::of).collect();
            let work = self.queue.handler.clone().prepare(session, claims).await?;
            Ok::<_, Error>((completed, taken, work, throttled_for))
        };
        let round = round.await;
        let (completed, taken, work, throttled_for) = tx.end(round).await??;

        let (has_more, is_idle) = (completed.has_more, wanted > 0 && taken.is_empty());
        self.note_completed(completed, started);
        if wanted > 0 {
            self.throttled_for = throttled_for;
        }
        // A round that claimed nothing because of the rate limit says nothing about the queue. So
        // it neither moves the cursor nor counts as the look at the retries.
        let is_throttled = throttled_for.is_some();
        if wanted > 0 && !(is_idle && is_throttled) {
            if from == END_OF_FRESH {
                self.next_look_at_retries = started + pace.poll;
            }
            let since = self.cursor.map(|(_, since)| since).filter(|_| from > 0);
            let is_full = taken.len() == wanted || is_throttled;
            let last = taken
                .last()
                .filter(|last| is_full && !last.in_hand.is_retry);
            if !(is_idle && from == END_OF_FRESH) {
                self.cursor = last.map(|last| (last.due_micros, since.unwrap_or(started)));
            }
        }
        taken
            .into_iter()
            .zip(work)
            .for_each(|(taken, work)| self.start(taken, work));
        Ok(is_idle && !is_throttled && (from > 0 || has_more))
    }

    /// The due time from which the next claim looks for rows.
    fn start_of_claim(&self) -> i64 {
        match self.cursor {
            Some((due, _)) if due < END_OF_FRESH && Instant::now() >= self.next_look_at_retries => {
                END_OF_FRESH
            }
            Some((due, since)) if since.elapsed() < CURSOR_LIFE => due,
            _ => 0,
        }
    }

    /// Locks the rows to claim. Also gives how long the rate limit makes any others wait.
    async fn choose(
        &self,
        session: &Session,
        (from, now): (i64, i64),
        wanted: usize,
    ) -> Result<(Vec<Entry>, Option<Duration>)> {
        if wanted == 0 {
            return Ok((Vec::new(), None));
        }
        let Queue { name, pace, .. } = &*self.queue;
        let mut entries =
            due::between(session, name, (from, now), wanted as i64, Lock::SkipHeld).await?;
        // Retries get half of the handlers at most, so those that hang leave room for fresh work.
        let is_running_retry = |claim: &&InHand| claim.is_retry && claim.result.is_none();
        let mut retries = self.in_hand.values().filter(is_running_retry).count();
        entries.retain(|entry| {
            retries += usize::from(entry.failures > 0);
            entry.failures == 0 || retries <= pace.concurrency.div_ceil(2)
        });
        let Some(rate) = pace.rate.filter(|_| !entries.is_empty()) else {
            return Ok((entries, None));
        };
        let (granted, next_micros) = rate.take(session, name, entries.len(), now).await?;
        let wait = Duration::from_micros((next_micros - now).max(0) as u64);
        let throttled_for = (granted < entries.len()).then_some(wait);
        entries.truncate(granted);
        Ok((entries, throttled_for))
    }

    fn note_completed(&mut self, completed: Completed, started: Instant) {
        for ticket in completed.released {
            // If its handler is still running, this tells it that the lease was lost.
            let claim = self.in_hand.remove(&ticket);
            claim.inspect(|claim| *locked(&claim.held_until) = started);
        }
        for claim in completed
            .renewed
            .iter()
            .filter_map(|ticket| self.in_hand.get(ticket))
        {
            *locked(&claim.held_until) = started + self.queue.pace.lease;
        }
    }

    /// After a round has failed, stores each result in a transaction of its own, so that one which
    /// the database refuses holds up no other. Returns whether that got rid of any.
    async fn store_singly(&mut self) -> bool {
        let results = self
            .in_hand
            .iter()
            .filter_map(|(ticket, claim)| Some((ticket.clone(), claim.result.clone()?)));
        let (results, before): (Vec<_>, _) = (results.collect(), self.in_hand.len());
        for (ticket, result) in results {
            match complete::by_itself(&self.context, &self.queue, &ticket, result).await {
                Ok(completed) => self.note_completed(completed, Instant::now()),
                Err(error) if error.is_transient() => break,
                Err(error) => {
                    // Its lease runs out, and then it is tried again.
                    warn_of_outage(&self.queue.name, &error);
                    self.in_hand.remove(&ticket);
                }
            }
        }
        self.in_hand.len() < before
    }

    fn start(&mut self, taken: Taken, work: Work) {
        let (permits, held_until) = (self.permits.clone(), taken.in_hand.held_until.clone());
        let work = crate::store::Settings::ambient().scope(work);
        let task = self.running.spawn(async move {
            let permit = tokio::time::timeout(MAX_WAIT_TO_START, permits.acquire()).await;
            let is_held = Instant::now() < *locked(&held_until);
            match permit {
                Ok(Ok(_permit)) if is_held => work.await,
                _ => taken.if_not_started,
            }
        });
        self.tickets.insert(task.id(), taken.ticket.clone());
        self.in_hand.insert(taken.ticket, taken.in_hand);
    }
}

impl Taken {
    fn of(claim: &Claim) -> Self {
        Self {
            ticket: (claim.entry.document.clone(), claim.number),
            in_hand: InHand {
                held_until: claim.held_until.clone(),
                is_retry: claim.entry.failures > 0,
                result: None,
            },
            due_micros: claim.entry.due_micros,
            if_not_started: WorkResult::not_started(&claim.entry),
        }
    }
}
