//! When work is tried again after a conflict or a lost connection, and how long it pauses first.
//!
//! Every caller that retries a transaction asks a [`Retry`], so that they all follow one policy.

use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use super::Context;
use crate::{Error, Limits, Result};

/// Enough to pass over every stale connection in a pool after the database restarts.
const MAX_DISCONNECTS: usize = 20;

/// Delays that double from `first` to `longest`, each stretched at random to up to twice that.
pub(crate) fn backoff(first: Duration, longest: Duration) -> ExponentialBackoff {
    let delays = ExponentialBuilder::new()
        .with_min_delay(first)
        .with_max_delay(longest);
    delays.with_jitter().without_max_times().build()
}

/// The tries of one call, which together last up to `Limits::lock_wait`.
pub(crate) struct Retry {
    deadline: Instant,
    disconnects: usize,
    delays: Option<ExponentialBackoff>,
    has_conflicted: bool,
    /// Whether `lock_wait` gave the latest try less than its share.
    was_cut_short: bool,
}

impl Retry {
    pub fn new(limits: &Limits) -> Self {
        Self::until(Instant::now() + limits.bounded_lock_wait())
    }

    pub fn until(deadline: Instant) -> Self {
        Self {
            deadline,
            disconnects: 0,
            delays: None,
            has_conflicted: false,
            was_cut_short: false,
        }
    }

    /// How long the next try's transaction may wait for a lock.
    ///
    /// When connections go silent, each transaction that was queueing for a row would get it in
    /// turn, and keep it until the server ends that transaction after `Limits::silence`. So the
    /// first wait is shorter than that. Only a living client tries again, and waits for the rest.
    pub fn lock_wait(&mut self, context: &Context) -> Duration {
        let (whole, silence) = (context.limits.lock_wait, context.limits.bounded_silence());
        if context.store.has_one_writer() || whole <= silence {
            return whole;
        }
        self.was_cut_short = !self.has_conflicted;
        match self.was_cut_short {
            true => silence / 2,
            false => whole - silence / 2,
        }
    }

    /// Pauses if another try is worthwhile, and otherwise gives the error back.
    pub async fn after(&mut self, error: Error) -> Result<()> {
        self.disconnects += usize::from(matches!(error, Error::Disconnected(_)));
        if !error.restarts() || self.disconnects > MAX_DISCONNECTS {
            return Err(error);
        }
        metrics::counter!("onceflow_retries_total", "error" => error.name()).increment(1);
        if matches!(error, Error::Conflict(_)) {
            self.has_conflicted = true;
            // Slow work may be past the deadline already, and is still owed the rest of its wait.
            if self.was_cut_short {
                return Ok(());
            }
        }
        self.pause(error).await
    }

    /// Pauses, or fails with `error` when the time is up.
    pub async fn pause(&mut self, error: Error) -> Result<()> {
        tokio::time::sleep(self.next_delay().ok_or(error)?).await;
        Ok(())
    }

    pub fn next_delay(&mut self) -> Option<Duration> {
        let delays = self
            .delays
            .get_or_insert_with(|| backoff(Duration::from_millis(1), Duration::from_millis(64)));
        delays.next().filter(|_| Instant::now() < self.deadline)
    }
}
