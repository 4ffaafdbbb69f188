//! Locks that processes share.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use super::Leases;
use super::held::{DEFAULT_TERM, Held, TakeResult};
use crate::store::leases::{self, LeaseId, LeaseKind};
use crate::tx::backoff;
use crate::{Error, Result, Tx};

/// Named locks, each with one owner at a time.
///
/// ```
/// # use std::time::Duration;
/// # use onceflow::{Flow, Tx, guard::Locks};
/// # async fn settle(flow: Flow) -> onceflow::Result<()> {
/// let locks = Locks::new(&flow.leases(), "settlement");
/// let lock = locks.acquire("merchant 7", Duration::from_secs(5)).await?;
/// flow.transaction(async |tx: &Tx| {
///     lock.fence(tx).await?;
///     // Read and write through `tx`.
///     Ok::<_, onceflow::Error>(())
/// })
/// .await?;
/// lock.release().await
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Locks {
    leases: Leases,
    scope: String,
    term: Duration,
}

impl Locks {
    /// The locks of one `scope`, such as a kind of job. A scope and a name are 1 to 255 bytes each.
    pub fn new(leases: &Leases, scope: impl Into<String>) -> Self {
        Self {
            leases: leases.clone(),
            scope: scope.into(),
            term: DEFAULT_TERM,
        }
    }

    /// Sets how long a lock outlives an owner that dies or stalls: 10 seconds by default. A shorter
    /// term frees it sooner after a crash, and loses it sooner in a pause. A running owner renews
    /// it after each third of that.
    #[must_use]
    pub fn lease(mut self, term: Duration) -> Self {
        self.term = term;
        self
    }

    /// Takes a lock, or fails with [`Error::LockHeld`] if another owner keeps it for all of `wait`.
    /// With a `wait` of zero it tries once. Waiters are served in no particular order.
    pub async fn acquire(&self, name: &str, wait: Duration) -> Result<Lock> {
        Error::check_limit("the bytes of a lock's scope", self.scope.len(), 1, 255)?;
        Error::check_limit("the bytes of a lock's name", name.len(), 1, 255)?;
        let (started, mut delays) = (Instant::now(), None);
        loop {
            let id = LeaseId {
                kind: LeaseKind::Lock,
                scope: self.scope.clone(),
                name: name.to_owned(),
            };
            let limit = wait.saturating_sub(started.elapsed());
            if let TakeResult::Won(held) =
                Held::take_within(&self.leases, id, self.term, limit).await?
            {
                let (won, predecessor) = (Instant::now(), OnceLock::new());
                return Ok(Lock {
                    held,
                    won,
                    predecessor,
                });
            }
            let left = wait.checked_sub(started.elapsed());
            let left = left.ok_or(Error::LockHeld)?;
            let delays = delays.get_or_insert_with(|| {
                backoff(Duration::from_millis(2), Duration::from_millis(100))
            });
            tokio::time::sleep(delays.next().unwrap_or(left).min(left)).await;
        }
    }
}

/// A lock that this process owns. Dropping it releases it in the background.
#[must_use = "dropping a lock releases it"]
pub struct Lock {
    held: Held,
    won: Instant,
    /// Who had last passed the fence when this owner first came to it.
    predecessor: OnceLock<String>,
}

impl Lock {
    /// The random id by which the store knows this owner.
    pub fn owner(&self) -> &str {
        &self.held.lease.owner
    }

    /// Whether the lease ran out or the store forgot it. A lost lock stays lost.
    pub fn is_lost(&self) -> bool {
        self.held.lease.is_lost()
    }

    /// Completes when the lock is lost. Race the guarded work against it with `tokio::select!`.
    pub async fn lost(&self) {
        self.held.lease.lost.cancelled().await;
    }

    /// Starts a full lease now, or fails with [`Error::LockLost`]. The lock does this by itself;
    /// call it to ask the store just before a step that cannot be fenced.
    pub async fn renew(&self) -> Result<()> {
        self.held.lease.renew().await
    }

    /// Lets `tx` commit only if this is still the lock's owner. Call it first in the transaction.
    ///
    /// The database decides, whatever the lock's store forgets or revives: fenced transactions
    /// run one at a time, and once a later owner's has committed, none of this owner's does.
    /// Until this owner has passed the fence once, "later" is judged by the database's clock, with a
    /// margin of 2 ms (1 s on Galera) and 1% of the time since it won.
    ///
    /// After [`Error::LockLost`], or any other failure, `tx` cannot commit.
    pub async fn fence(&self, tx: &Tx) -> Result<()> {
        let passed = self.pass_fence(tx).await;
        passed.map_err(|error| match tx.session().broken() {
            Some(cause) if cause.restarts() => cause,
            _ => tx.session().break_with(error),
        })
    }

    async fn pass_fence(&self, tx: &Tx) -> Result<()> {
        let lease = &self.held.lease;
        let fence = LeaseId {
            kind: LeaseKind::Fence,
            ..lease.id.clone()
        };
        let exclusive = tx.exclusive().await?;
        let last =
            leases::pass_fence(tx.session(), &fence, &lease.owner, self.won.elapsed()).await?;
        let last = last.ok_or_else(|| lease.lose())?;
        // The predecessor is there again if this owner's earlier transactions rolled back.
        if last != lease.owner && last != *self.predecessor.get_or_init(|| last.clone()) {
            return Err(lease.lose());
        }
        drop(exclusive);
        // Asked with the fence's row locked, so no later owner can write before `tx` ends.
        let holder = lease.leases.holder(tx, &lease.id).await?;
        if lease.is_lost() || holder.as_ref() != Some(&lease.owner) {
            return Err(lease.lose());
        }
        Ok(())
    }

    /// Frees the lock. If it was lost, this leaves the new owner alone and fails with
    /// [`Error::LockLost`].
    pub async fn release(self) -> Result<()> {
        let released = self.held.release().await?;
        released.then_some(()).ok_or(Error::LockLost)
    }
}

impl std::fmt::Debug for Lock {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Lock")
            .field("owner", &self.owner())
            .finish_non_exhaustive()
    }
}
