//! The due queue: one loop of claim, run and complete, for effects, timers and parked commands.
//!
//! A [`Worker`] serves one queue. It sleeps until a command of this process or the `poller` rings
//! its bell, claims the due rows, has its [`Handler`] do their work, and stores the [`WorkResult`]s.

mod claim;
mod complete;
mod failure;
#[cfg(feature = "testing")]
mod one;
mod poller;
mod rate;
mod result;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

pub(crate) use claim::Claim;
pub(crate) use failure::Disposition;
pub use failure::Failure;
#[cfg(feature = "testing")]
pub(crate) use one::OneClaim;
#[cfg(feature = "testing")]
pub(crate) use poller::follow_test_clock;
pub(crate) use poller::{poll, with_work};
pub(crate) use rate::Rate;
pub(crate) use result::{ClaimEnd, MAX_PANICS, WorkResult, storable};
pub(crate) use worker::{Until, Worker};

use crate::store::outbox::ChannelQueue;
use crate::store::{Bell, Session};
use crate::{Error, Result};

/// One queue of `onceflow_due`, and how it is served.
pub(crate) struct Queue {
    pub name: String,
    pub pace: Pace,
    /// Where its items are, if they are effects.
    pub channel: Option<Arc<ChannelQueue>>,
    /// Wakes its worker.
    pub bell: Bell,
    pub handler: Arc<dyn Handler>,
}

/// How the workers pace themselves.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pace {
    /// The most documents in a handler at once.
    pub concurrency: usize,
    pub lease: Duration,
    pub poll: Duration,
    pub first_retry: Duration,
    pub longest_retry: Duration,
    /// For how long after its first try an item is tried again.
    pub retry_window: Duration,
    pub rate: Option<Rate>,
}

impl Pace {
    pub fn check(&self) -> Result<()> {
        const DAY: usize = 86_400_000;
        let millis = |span: Duration| span.as_millis().try_into().unwrap_or(usize::MAX);
        let (calls, per) = self
            .rate
            .map_or((1, 1), |rate| (rate.calls as usize, millis(rate.per)));
        let longest_retry = millis(self.longest_retry);
        let bounds = [
            ("a relay's concurrency", self.concurrency, 1, 1024),
            ("the milliseconds of a lease", millis(self.lease), 100, DAY),
            ("the milliseconds between polls", millis(self.poll), 1, DAY),
            (
                "the milliseconds of the longest back-off",
                longest_retry,
                1,
                DAY,
            ),
            (
                "the milliseconds of the first back-off",
                millis(self.first_retry),
                1,
                longest_retry,
            ),
            ("the calls of a rate limit", calls, 1, 1_000_000),
            ("the milliseconds of a rate limit's span", per, 1, 31 * DAY),
        ];
        let mut bounds = bounds.into_iter();
        bounds.try_for_each(|(what, actual, min, max)| Error::check_limit(what, actual, min, max))
    }
}

/// The work for one claim. It starts when it is first polled, and no transaction is open then.
pub(crate) type Work = BoxFuture<'static, WorkResult>;

/// What one queue's rows mean.
#[async_trait::async_trait]
pub(crate) trait Handler: Send + Sync + 'static {
    /// Whether `find_work` has to be called at each poll while the queue has any row.
    fn watches_documents(&self) -> bool {
        false
    }

    /// Makes rows due whose time has come for another reason than the clock.
    async fn find_work(&self) -> Result<()> {
        Ok(())
    }

    /// Reads what the claims need, in the transaction that takes them. Gives their work, in order.
    async fn prepare(self: Arc<Self>, session: &Session, claims: Vec<Claim>) -> Result<Vec<Work>>;
}
