//! The due queue: one loop of claim, back-off and dead letters, for effects, timers and parked commands.

mod report;
mod worker;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;

pub use report::Failure;
pub(crate) use report::{Ending, Report};
pub(crate) use worker::{Until, Worker};

use crate::store::due::Entry;
use crate::store::outbox::Pending;
use crate::store::{Session, Sql};
use crate::{Result, locked};

/// How the workers pace themselves.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pace {
    /// The most documents in a handler at once.
    pub concurrency: usize,
    pub lease: Duration,
    pub poll: Duration,
    pub first_retry: Duration,
    pub longest_retry: Duration,
}

/// A due row that this worker holds, with what its handler loaded.
pub(crate) struct Claim {
    pub entry: Entry,
    pub effects: Vec<Pending>,
    pub has_parked_commands: bool,
    /// Moves on with each renewal.
    held_until: Arc<Mutex<Instant>>,
}

impl Claim {
    /// False after a pause so long that another worker may have taken over.
    pub fn is_held(&self) -> bool {
        Instant::now() < *locked(&self.held_until)
    }
}

/// What one queue's rows mean.
#[async_trait::async_trait]
pub(crate) trait Handler: Send + Sync + 'static {
    /// Makes rows due whose time has come for another reason than the clock. It is called at each poll.
    async fn find_work(&self) -> Result<()> {
        Ok(())
    }

    /// Reads what the claims need, in the transaction that takes them.
    async fn load(&self, _session: &Session, _claims: &mut [Claim]) -> Result<()> {
        Ok(())
    }

    /// Does the work. No transaction is open.
    fn handle(self: Arc<Self>, claim: Claim) -> BoxFuture<'static, Report>;

    /// Statements that store delivered effects, in the transaction that releases their claims.
    fn store(&self, _session: &Session, _delivered: &[&Pending], _now: i64) -> Vec<Sql> {
        Vec::new()
    }
}
