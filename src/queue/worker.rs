//! The loop. Each round is one transaction that stores reports, renews leases and claims more.
//!
//! It only ever skips locked rows, so it cannot deadlock with the commands that write them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::{Claim, Ending, Handler, Pace, Report};
use crate::store::{Lock, LockWait, Session, clock, due};
use crate::tx::{Context, Retry};
use crate::{Error, Result, Tx, locked};

const MAX_IN_HAND: usize = 1024;

/// How long `Until::NothingIsDue` waits for a due row that another transaction holds.
const HELD_ROW_WAIT: Duration = Duration::from_secs(1);

/// When the loop ends.
#[derive(Clone)]
pub(crate) enum Until {
    Stopped(CancellationToken),
    NothingIsDue,
}

pub(crate) struct Worker {
    context: Arc<Context>,
    queue: String,
    handler: Arc<dyn Handler>,
    pace: Pace,
    bell: Option<watch::Receiver<()>>,
    in_hand: HashMap<Ticket, Held>,
    running: JoinSet<Report>,
    tickets: HashMap<tokio::task::Id, Ticket>,
    slots: Arc<Semaphore>,
    /// Where the last full claim ended. Starting there passes over index entries that the
    /// database has yet to clean up. Rows can commit out of order, so it lasts only a moment.
    cursor: Option<(i64, Instant)>,
    /// When to call the handler's `find_work` next.
    next_look: Instant,
}

/// A document, and the claim on its row.
type Ticket = (Arc<str>, i64);

struct Held {
    until: Arc<Mutex<Instant>>,
    report: Option<Report>,
}

/// What a round's transaction did, to be believed once it has committed.
#[derive(Default)]
struct Round {
    released: Vec<Ticket>,
    renewed: Vec<Ticket>,
    claims: Vec<Claim>,
    /// A report made its row due again at once.
    has_more: bool,
}

impl Worker {
    pub fn new(
        context: Arc<Context>,
        queue: String,
        handler: Arc<dyn Handler>,
        pace: Pace,
        bell: Option<watch::Receiver<()>>,
    ) -> Self {
        let slots = Arc::new(Semaphore::new(pace.concurrency.min(MAX_IN_HAND)));
        let (in_hand, running, tickets) = Default::default();
        Self {
            context,
            queue,
            handler,
            pace,
            bell,
            in_hand,
            running,
            tickets,
            slots,
            cursor: None,
            next_look: Instant::now(),
        }
    }

    /// Returns how many claims it handled. Until it is stopped, it outlasts every error.
    pub async fn run(mut self, until: Until) -> Result<usize> {
        let stop = match &until {
            Until::Stopped(stop) => stop.clone(),
            Until::NothingIsDue => CancellationToken::new(),
        };
        let (mut handled, mut retry) = (0, Retry::new(&self.context));
        let mut skipping_since = None;
        loop {
            let finished = self.collect();
            handled += finished;
            skipping_since.take_if(|_| finished > 0);
            let is_stopping = stop.is_cancelled();
            if is_stopping {
                // Claims that have not begun are handed back.
                self.slots.close();
                if self.in_hand.is_empty() {
                    return Ok(handled);
                }
            }
            // Takes ahead only as much as the handler gets through in two rounds.
            let window = (2 * finished).max(self.pace.concurrency).min(MAX_IN_HAND);
            let wanted = if is_stopping {
                0
            } else {
                window.saturating_sub(self.running.len())
            };
            match self.round(wanted).await {
                Ok(true) => {}
                Ok(false) if matches!(until, Until::NothingIsDue) && self.in_hand.is_empty() => {
                    let gives_up =
                        skipping_since.get_or_insert_with(Instant::now).elapsed() > HELD_ROW_WAIT;
                    // An error comes again in the next round, which knows what to do about it.
                    if gives_up || !self.has_skipped().await.unwrap_or(true) {
                        return Ok(handled);
                    }
                    tokio::time::sleep(Duration::from_millis(5)).await;
                }
                Ok(false) if is_stopping && self.in_hand.is_empty() => return Ok(handled),
                Ok(false) => self.wait(&stop).await,
                Err(error) => {
                    self.recover(error, &until, &mut retry).await?;
                    continue;
                }
            }
            retry = Retry::new(&self.context);
        }
    }

    /// Whether a row is due and locked. On MariaDB even another queue's claim can lock one.
    async fn has_skipped(&self) -> Result<bool> {
        let reader = self.context.reader().await?;
        let due = (0, reader.now().await?);
        Ok(!due::between(&reader, &self.queue, due, 1, Lock::None)
            .await?
            .is_empty())
    }

    async fn recover(&mut self, error: Error, until: &Until, retry: &mut Retry) -> Result<()> {
        let name = error.name();
        let Err(error) = retry.after(error).await else {
            return Ok(());
        };
        match until {
            Until::Stopped(stop) if !stop.is_cancelled() || !self.running.is_empty() => {
                let hint = matches!(error, Error::NotMigrated(_)).then(|| error.to_string());
                tracing::warn!(
                    queue = self.queue,
                    error = name,
                    hint,
                    "a worker cannot use its queue, and will try again"
                );
                tokio::time::sleep(self.pace.poll).await;
                Ok(())
            }
            _ => Err(error),
        }
    }

    fn collect(&mut self) -> usize {
        while let Some(joined) = self.running.try_join_next_with_id() {
            self.receive(joined);
        }
        let finished = self
            .in_hand
            .values()
            .filter(|held| held.report.is_some())
            .count();
        let is_settled = |report: &Report| matches!(report.ending, Ending::Settled);
        self.in_hand
            .retain(|_, held| !held.report.as_ref().is_some_and(is_settled));
        finished
    }

    fn receive(&mut self, joined: Result<(tokio::task::Id, Report), tokio::task::JoinError>) {
        let (task, report) = joined.unwrap_or_else(|error| {
            (
                error.id(),
                Report::new(0, Ending::Panicked(error.to_string())),
            )
        });
        let Some(ticket) = self.tickets.remove(&task) else {
            return;
        };
        if !matches!(
            report.ending,
            Ending::Done | Ending::Settled | Ending::Until(_) | Ending::Hidden
        ) {
            let ending: &str = (&report.ending).into();
            metrics::counter!("onceflow_queue_failures_total", "queue" => self.queue.clone(), "ending" => ending).increment(1);
            tracing::warn!(queue = self.queue, document = ?ticket.0, ending, "due work did not succeed");
        }
        if let Some(held) = self.in_hand.get_mut(&ticket) {
            held.report = Some(report);
        }
    }

    async fn wait(&mut self, stop: &CancellationToken) {
        let is_blocked = self.in_hand.values().any(|held| held.report.is_some());
        let pause = if is_blocked {
            Duration::from_millis(10)
        } else {
            self.pace.poll.min(self.pace.lease / 6)
        };
        let rung = async {
            match &mut self.bell {
                Some(bell) => _ = bell.changed().await,
                None => std::future::pending().await,
            }
        };
        let joined = tokio::select! {
            Some(joined) = self.running.join_next_with_id() => joined,
            () = rung => return,
            () = stop.cancelled(), if !self.slots.is_closed() => return,
            () = tokio::time::sleep(pause) => return,
        };
        self.receive(joined);
        // A moment's wait lets the other reports share this one's transaction.
        let gather = tokio::time::Instant::now() + Duration::from_millis(2);
        while let Ok(Some(joined)) =
            tokio::time::timeout_at(gather, self.running.join_next_with_id()).await
        {
            self.receive(joined);
        }
    }

    /// Returns whether to go round again at once.
    async fn round(&mut self, wanted: usize) -> Result<bool> {
        if wanted > 0 && Instant::now() >= self.next_look {
            let started = Instant::now();
            self.handler.find_work().await?;
            // However much there is to look at, it takes a small share of the time.
            self.next_look = started + (self.pace.poll / 2).max(started.elapsed() * 5);
        }
        let started = Instant::now();
        let needs_round = |held: &Held| {
            held.report.is_some() || *locked(&held.until) < started + self.pace.lease * 2 / 3
        };
        let tickets: Vec<_> = self
            .in_hand
            .iter()
            .filter(|(_, held)| needs_round(held))
            .map(|(ticket, _)| ticket)
            .collect();
        if tickets.is_empty() && wanted == 0 {
            return Ok(false);
        }
        let cursor = self
            .cursor
            .filter(|(_, since)| since.elapsed() < Duration::from_secs(1));
        let tx = Tx::begin_waiting(&self.context, LockWait::Never).await?;
        let round = async {
            let now = tx.session().now().await?;
            let mut round = self.settle(tx.session(), &tickets, now).await?;
            let due = (cursor.map_or(0, |(from, _)| from), now);
            round.claims = self.claim(tx.session(), due, wanted, started).await?;
            Ok::<_, Error>(round)
        };
        let round = round.await;
        let Round {
            released,
            renewed,
            claims,
            has_more,
        } = tx.end(round).await??;

        for ticket in released {
            // If a handler is still running, the lease was lost.
            self.in_hand
                .remove(&ticket)
                .inspect(|held| *locked(&held.until) = started);
        }
        for held in renewed.iter().filter_map(|ticket| self.in_hand.get(ticket)) {
            *locked(&held.until) = started + self.pace.lease;
        }
        let is_short = claims.len() < wanted;
        if wanted > 0 {
            let last = claims.last().filter(|_| !is_short);
            self.cursor = last.map(|claim| {
                (
                    claim.entry.due_micros,
                    cursor.map_or(started, |(_, since)| since),
                )
            });
        }
        let is_idle = claims.is_empty();
        claims.into_iter().for_each(|claim| self.start(claim));
        Ok(is_idle && is_short && (cursor.is_some() || has_more))
    }

    async fn settle(&self, session: &Session, tickets: &[&Ticket], now: i64) -> Result<Round> {
        let find = async |tickets: &[&Ticket], lock| {
            let documents: Vec<_> = tickets.iter().map(|ticket| &*ticket.0).collect();
            let entries = due::find(session, &self.queue, &documents, lock).await?;
            Ok::<HashMap<_, _>, Error>(
                entries
                    .into_iter()
                    .map(|entry| ((entry.document.clone(), entry.claim), entry))
                    .collect(),
            )
        };
        let mut entries = find(tickets, Lock::SkipHeld).await?;
        let skipped: Vec<_> = tickets
            .iter()
            .copied()
            .filter(|ticket| !entries.contains_key(ticket))
            .collect();
        let busy = find(&skipped, Lock::None).await?;

        let mut round = Round::default();
        let (mut delivered, mut done, mut changed) = (Vec::new(), Vec::new(), Vec::new());
        for &ticket in tickets.iter().filter(|ticket| !busy.contains_key(ticket)) {
            match (entries.remove(ticket), &self.in_hand[ticket].report) {
                (Some(entry), None) => {
                    changed.push(due::Entry {
                        due_micros: now + clock::micros(self.pace.lease),
                        ..entry
                    });
                    round.renewed.push(ticket.clone());
                    continue;
                }
                (Some(entry), Some(report)) => {
                    delivered.extend(&report.delivered);
                    match report.apply(entry, &self.pace, now) {
                        Some(entry) => changed.push(entry),
                        None => done.push(&*ticket.0),
                    }
                }
                (None, _) => {}
            }
            round.released.push(ticket.clone());
        }
        round.has_more = changed.iter().any(|entry| entry.due_micros <= now);
        let mut writes = self.handler.store(session, &delivered, now);
        writes.extend(due::delete(session.dialect, &self.queue, &done));
        writes.extend(due::save(session.dialect, &self.queue, changed));
        session.execute_all(writes).await?;
        Ok(round)
    }

    async fn claim(
        &self,
        session: &Session,
        due: (i64, i64),
        wanted: usize,
        started: Instant,
    ) -> Result<Vec<Claim>> {
        if wanted == 0 {
            return Ok(Vec::new());
        }
        let entries =
            due::between(session, &self.queue, due, wanted as i64, Lock::SkipHeld).await?;
        let claim = (uuid::Uuid::new_v4().as_u64_pair().1 as i64) | 1;
        let documents: Vec<_> = entries.iter().map(|entry| &*entry.document).collect();
        let until = due.1 + clock::micros(self.pace.lease);
        if let Some(lease) = due::lease(session.dialect, &self.queue, &documents, claim, until) {
            session.execute(lease).await?;
        }
        let hold = |entry| Claim {
            entry: due::Entry { claim, ..entry },
            effects: Vec::new(),
            has_parked_commands: false,
            held_until: Arc::new(Mutex::new(started + self.pace.lease)),
        };
        let mut claims: Vec<_> = entries.into_iter().map(hold).collect();
        self.handler.load(session, &mut claims).await?;
        Ok(claims)
    }

    fn start(&mut self, claim: Claim) {
        let ticket = (claim.entry.document.clone(), claim.entry.claim);
        self.in_hand.insert(
            ticket.clone(),
            Held {
                until: claim.held_until.clone(),
                report: None,
            },
        );
        let (handler, slots) = (self.handler.clone(), self.slots.clone());
        let task = self.running.spawn(async move {
            match slots.acquire().await {
                Ok(_slot) if claim.is_held() => handler.handle(claim).await,
                _ => Report::new(0, Ending::Done),
            }
        });
        self.tickets.insert(task.id(), ticket);
    }
}
