//! A lease that this process holds and keeps renewing.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tokio_util::sync::CancellationToken;

use super::Leases;
use super::stores::check_term;
use crate::store::Settings;
use crate::store::leases::{DONE, Grant, LeaseId, new_owner};
use crate::{Error, Result, locked};

/// How long a dead process keeps what it held.
pub(crate) const DEFAULT_TERM: Duration = Duration::from_secs(10);

const SLOW_TAKE: Duration = Duration::from_millis(100);

pub(crate) enum TakeResult {
    Won(Held),
    Held,
    Done,
}

/// Dropping it releases the lease in the background.
pub(crate) struct Held {
    pub lease: Arc<Lease>,
    renewal: AbortHandle,
    ended: bool,
}

pub(crate) struct Lease {
    pub leases: Leases,
    pub id: LeaseId,
    pub owner: String,
    pub lost: CancellationToken,
    term: Duration,
    /// Those it was taken with, which the tasks that renew and release it need too.
    settings: Settings,
    /// When the last successful call was sent. The store's term began no earlier.
    confirmed: Mutex<Instant>,
}

impl Held {
    pub async fn take(leases: &Leases, id: LeaseId, term: Duration) -> Result<TakeResult> {
        Self::take_as(leases, id, new_owner(), term).await
    }

    /// As `take`, which in SQL can queue behind the holder's own transaction. After `limit` this
    /// also reads the lease, and gives up once another owner has it.
    pub async fn take_within(
        leases: &Leases,
        id: LeaseId,
        term: Duration,
        limit: Duration,
    ) -> Result<TakeResult> {
        if leases.0.context().is_none() {
            return Self::take(leases, id, term).await;
        }
        let owner = new_owner();
        let mut taking = Box::pin({
            let (leases, id, owner) = (leases.clone(), id.clone(), owner.clone());
            async move { Self::take_as(&leases, id, owner, term).await }
        });
        let is_anothers = |holder: Result<Option<String>>| {
            holder.is_ok_and(|holder| holder.is_some_and(|holder| holder != owner))
        };
        let refused = async {
            sleep(limit.max(SLOW_TAKE)).await;
            while !is_anothers(leases.0.holder(&id).await) {
                sleep(SLOW_TAKE).await;
            }
        };
        tokio::select! {
            biased;
            taken = &mut taking => taken,
            () = refused => {
                // It may still win, and then dropping its result releases the lease.
                drop(tokio::spawn(Settings::ambient().scope(taking)));
                Ok(TakeResult::Held)
            }
        }
    }

    async fn take_as(
        leases: &Leases,
        id: LeaseId,
        owner: String,
        term: Duration,
    ) -> Result<TakeResult> {
        check_term("the milliseconds of a lease", term)?;
        let mut sent = Instant::now();
        match leases.0.take(&id, &owner, term).await? {
            Grant::Won => {}
            Grant::Held => return Ok(TakeResult::Held),
            Grant::Done => return Ok(TakeResult::Done),
        }
        // After a wait for a connection, there is no telling how much of the term is left.
        if sent.elapsed() > term / 3 {
            sent = Instant::now();
            if !leases.0.renew(&id, &owner, term).await? {
                return Ok(TakeResult::Held);
            }
        }
        let lease = Arc::new(Lease {
            leases: leases.clone(),
            id,
            owner,
            lost: CancellationToken::new(),
            term,
            settings: Settings::ambient(),
            confirmed: Mutex::new(sent),
        });
        Ok(TakeResult::Won(Self {
            renewal: tokio::spawn(Settings::ambient().scope(lease.clone().keep())).abort_handle(),
            lease,
            ended: false,
        }))
    }

    /// False if it had been lost.
    pub async fn release(mut self) -> Result<bool> {
        let released = self.lease.release().await;
        self.ended = true;
        released
    }

    /// Records that the work is done, by giving the lease to the owner [`DONE`] for `keep`. It does
    /// so even if the lease was lost, since the work has happened either way.
    pub async fn finish(mut self, keep: Duration) -> Result<()> {
        let Lease { leases, id, .. } = &*self.lease;
        leases.0.assign(id, DONE, keep).await?;
        self.ended = true;
        Ok(())
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.renewal.abort();
        if !self.ended
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let lease = self.lease.clone();
            // If this fails, the lease runs out.
            runtime.spawn(
                self.lease
                    .settings
                    .clone()
                    .scope(async move { lease.release().await }),
            );
        }
    }
}

impl Lease {
    fn deadline(&self) -> Instant {
        *locked(&self.confirmed) + self.term
    }

    /// This checks the clock too, because a process that was paused may get here before its renewal
    /// task has noticed the loss.
    pub fn is_lost(&self) -> bool {
        if Instant::now() >= self.deadline() {
            self.lost.cancel();
        }
        self.lost.is_cancelled()
    }

    /// Tells whoever waits on `lost`, and gives the error for the caller.
    pub fn lose(&self) -> Error {
        self.lost.cancel();
        Error::LockLost
    }

    pub async fn renew(&self) -> Result<()> {
        let sent = Instant::now();
        let renew = self.leases.0.renew(&self.id, &self.owner, self.term);
        if self.is_lost() || !renew.await? {
            return Err(self.lose());
        }
        *locked(&self.confirmed) = sent;
        Ok(())
    }

    async fn release(&self) -> Result<bool> {
        self.leases.0.release(&self.id, &self.owner).await
    }

    async fn keep(self: Arc<Self>) {
        while !self.is_lost() {
            sleep_until(self.deadline() - self.term * 2 / 3).await;
            // Boxed, because most leases end before this runs, and the task should be small.
            let renewed = timeout_at(self.deadline(), Box::pin(self.renew())).await;
            if let Ok(Err(error)) = renewed
                && !self.is_lost()
            {
                tracing::warn!(error = error.name(), "a lease could not be renewed");
                let left = self.deadline().saturating_duration_since(Instant::now());
                sleep(left.min(self.term / 10)).await;
            }
        }
    }
}
