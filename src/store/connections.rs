//! Hands out the pool's connections, in turn where their work may wait for locks.

use std::sync::Arc;
use std::time::Duration;

use sea_orm::{DatabaseConnection, DbBackend};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Patience;
use super::link::{Pool, Pooled};
use super::spares::Spares;
use crate::{Error, Result};

pub(super) struct Connections {
    pub pool: Pool,
    pub spares: Arc<Spares>,
    /// One for each transaction that may wait for locks, so that such waits cannot fill the pool.
    /// SQLite has one in all, because its own busy handler polls, which is slow and unfair.
    turns: Arc<Semaphore>,
    turn_wait: Duration,
    late: Error,
}

impl Connections {
    pub fn new(db: &DatabaseConnection, lock_wait: Duration) -> Result<Self> {
        let (pool, backend) = (Pool::of(db)?, db.get_database_backend());
        let (turns, turn_wait, late) = match backend {
            DbBackend::Sqlite => {
                let late = "it has been writing for longer than `lock_wait`";
                (1, lock_wait, Error::Conflict(late.into()))
            }
            _ => {
                let late = "no connection came free within the pool's timeout";
                (
                    pool.share(),
                    pool.acquire_timeout(),
                    Error::Unavailable(late.into()),
                )
            }
        };
        Ok(Self {
            spares: Arc::new(Spares::new(pool.clone(), backend)),
            pool,
            turns: Arc::new(Semaphore::new(turns)),
            turn_wait,
            late,
        })
    }

    pub fn has_free_turn(&self) -> bool {
        self.turns.available_permits() > 0
    }

    pub fn free_turn(&self) -> Option<OwnedSemaphorePermit> {
        self.turns.clone().try_acquire_owned().ok()
    }

    pub async fn turn(&self) -> Result<OwnedSemaphorePermit> {
        let waited = tokio::time::timeout(self.turn_wait, self.turns.clone().acquire_owned()).await;
        waited
            .ok()
            .and_then(Result::ok)
            .ok_or_else(|| self.late.clone())
    }

    pub async fn turn_if(&self, is_needed: bool) -> Result<Option<OwnedSemaphorePermit>> {
        match is_needed {
            true => self.turn().await.map(Some),
            false => Ok(None),
        }
    }

    /// A spare, which may already be in a transaction with this `patience`, or one of the pool's.
    pub async fn take(
        &self,
        turn: Option<OwnedSemaphorePermit>,
        patience: Option<Patience>,
    ) -> Result<Pooled> {
        let back_to_back = self.spares.is_busy();
        let mut connection = match self.spares.take(patience) {
            Some(spare) => spare,
            None => self.pool.acquire().await?,
        };
        (connection.turn, connection.back_to_back) = (turn, back_to_back);
        Ok(connection)
    }
}
