//! Where leases are kept: one contract, and a file for each store.

mod memory;
#[cfg(feature = "redis")]
mod redis;
mod sql;

use std::sync::Arc;
use std::time::Duration;

use crate::store::leases::{Grant, LeaseId};
use crate::tx::Context;
use crate::{Error, Result, Tx};

/// A store for [`Tokens`](super::Tokens), [`SeenSet`](super::SeenSet)s and
/// [`Locks`](super::Locks). Clones share it.
///
/// [`Flow::leases`](crate::Flow::leases) gives the one in your database, which is the only one
/// that can take part in a transaction.
///
/// ```
/// use onceflow::Flow;
/// use onceflow::guard::{Leases, Locks, SeenSet};
///
/// fn guards(flow: &Flow) -> (Locks, SeenSet) {
///     let across_processes = Locks::new(&flow.leases(), "settlement");
///     let in_this_process = SeenSet::new(&Leases::memory(10_000), "mails");
///     (across_processes, in_this_process)
/// }
/// ```
#[derive(Clone)]
pub struct Leases(pub(crate) Arc<dyn LeaseStore>);

/// Each method is atomic, and judges expiry by the store's clock. An expired lease is absent.
#[async_trait::async_trait]
pub(crate) trait LeaseStore: Send + Sync {
    /// Gives the lease to `owner` if nobody has it.
    async fn take(&self, id: &LeaseId, owner: &str, term: Duration) -> Result<Grant>;

    /// False unless `owner` has it.
    async fn renew(&self, id: &LeaseId, owner: &str, term: Duration) -> Result<bool>;

    /// False unless `owner` had it.
    async fn release(&self, id: &LeaseId, owner: &str) -> Result<bool>;

    /// Gives the lease to `owner`, whoever has it.
    async fn assign(&self, id: &LeaseId, owner: &str, term: Duration) -> Result<()>;

    async fn holder(&self, id: &LeaseId) -> Result<Option<String>>;

    /// Adds a token, and drops the scope's oldest others beyond `cap`.
    async fn issue(&self, token: &LeaseId, lifetime: Duration, cap: u32) -> Result<()>;

    /// Deletes a token. If there was one, the `next` takes its place.
    async fn spend(&self, token: &LeaseId, next: Option<(&str, Duration)>) -> Result<bool>;

    /// The flow whose database this is.
    fn context(&self) -> Option<&Arc<Context>> {
        None
    }
}

impl Leases {
    /// A store for one process, which forgets everything when that ends. While it holds
    /// `capacity` live leases it refuses new ones.
    pub fn memory(capacity: usize) -> Self {
        Self(Arc::new(memory::MemoryStore::new(capacity)))
    }

    pub(crate) fn sql(context: &Arc<Context>) -> Self {
        Self(Arc::new(sql::SqlStore(context.clone())))
    }

    /// Whether the leases are in `tx`'s database, and so must be reached through it.
    pub(crate) fn are_in(&self, tx: &Tx) -> Result<bool> {
        match self.0.context() {
            Some(context) if !Arc::ptr_eq(context, tx.context()) => Err(Error::Misuse(
                "these leases and this transaction come from different `Flow`s; use one".into(),
            )),
            context => Ok(context.is_some()),
        }
    }

    /// A lease's owner, asked from inside a transaction.
    pub(crate) async fn holder(&self, tx: &Tx, id: &LeaseId) -> Result<Option<String>> {
        if !self.are_in(tx)? {
            return self.0.holder(id).await;
        }
        let _exclusive = tx.exclusive().await?;
        crate::store::leases::holder(tx.session(), id).await
    }
}

impl std::fmt::Debug for Leases {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Leases").finish_non_exhaustive()
    }
}

/// Every store can count from a millisecond to ten years.
pub(super) fn check_term(what: &'static str, term: Duration) -> Result<Duration> {
    let millis = |span: Duration| usize::try_from(span.as_millis()).unwrap_or(usize::MAX);
    let longest = Duration::from_hours(10 * 366 * 24);
    Error::check_limit(what, millis(term), 1, millis(longest))?;
    Ok(term)
}
