//! Hands out the pool's connections. Work that may wait long for a lock needs a permit first.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::pool::Pool;
use super::pooled::Pooled;
use super::spares::Spares;
use crate::store::LockWait;
use crate::{Error, Result};

pub(super) struct Connections {
    pub pool: Arc<Pool>,
    pub spares: Arc<Spares>,
    /// One for each transaction that may wait for locks, so that such waits cannot fill the pool.
    /// SQLite has one in all, because its own busy handler polls, which is slow and unfair.
    permits: Arc<Semaphore>,
    permit_wait: Duration,
    late: Error,
}

impl Connections {
    pub fn new(pool: Pool, lock_wait: Duration) -> Self {
        let pool = Arc::new(pool);
        let (permits, permit_wait, late) = match pool.dialect.traits().has_one_writer {
            true => {
                let late = "it has been writing for longer than `lock_wait`";
                (1, lock_wait, Error::Conflict(late.into()))
            }
            false => {
                let late = "no connection came free within the pool's timeout";
                (
                    pool.share(),
                    pool.acquire_timeout(),
                    Error::Unavailable(late.into()),
                )
            }
        };
        Self {
            spares: Arc::new(Spares::new(pool.clone())),
            pool,
            permits: Arc::new(Semaphore::new(permits)),
            permit_wait,
            late,
        }
    }

    /// For another store on this pool. They share the permits. Each has its own spares, because a
    /// spare may have begun a transaction in its store's schema.
    pub fn sibling(&self) -> Self {
        Self {
            pool: self.pool.clone(),
            spares: Arc::new(Spares::new(self.pool.clone())),
            permits: self.permits.clone(),
            permit_wait: self.permit_wait,
            late: self.late.clone(),
        }
    }

    #[cfg(feature = "http")]
    pub fn has_free_permit(&self) -> bool {
        self.permits.available_permits() > 0
    }

    pub fn free_permit(&self) -> Option<OwnedSemaphorePermit> {
        self.permits.clone().try_acquire_owned().ok()
    }

    pub async fn permit(&self) -> Result<OwnedSemaphorePermit> {
        self.permit_within(self.permit_wait).await
    }

    pub async fn permit_within(&self, wait: Duration) -> Result<OwnedSemaphorePermit> {
        let waited = tokio::time::timeout(wait, self.permits.clone().acquire_owned()).await;
        waited
            .ok()
            .and_then(Result::ok)
            .ok_or_else(|| self.timed_out())
    }

    pub fn timed_out(&self) -> Error {
        self.late.clone()
    }

    pub async fn permit_if(&self, is_needed: bool) -> Result<Option<OwnedSemaphorePermit>> {
        match is_needed {
            true => self.permit().await.map(Some),
            false => Ok(None),
        }
    }

    /// A spare, which may already be in a transaction with this `wait`, or one of the pool's.
    pub async fn take(
        &self,
        permit: Option<OwnedSemaphorePermit>,
        wait: Option<LockWait>,
    ) -> Result<Pooled> {
        let back_to_back = self.spares.is_busy();
        let mut connection = match self.spares.take(wait) {
            Some(spare) => spare,
            None => Pooled::acquire(&self.pool).await?,
        };
        (connection.permit, connection.back_to_back) = (permit, back_to_back);
        connection.brackets = None;
        Ok(connection)
    }
}
