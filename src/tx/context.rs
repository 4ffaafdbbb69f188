//! What everything in one flow shares.

use std::sync::Arc;

use sea_orm::DatabaseConnection;
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

use super::{Registry, Retry};
use crate::store::{Session, Store};
use crate::{Error, Limits, Result};

pub(crate) struct Context {
    pub store: Store,
    pub limits: Limits,
    pub registry: Registry,
    /// The tasks that run commands. Closed by `shutdown`.
    pub tasks: TaskTracker,
    /// Limits how many connections may be waiting for rows that are known to be locked, so that the
    /// rest stay free for other commands.
    pub held_row_permits: Arc<Semaphore>,
}

impl Context {
    pub fn new(db: DatabaseConnection, limits: Limits) -> Result<Arc<Self>> {
        let store = Store::new(db, &limits)?;
        let held_row_permits = Semaphore::new(store.share().div_ceil(2));
        Ok(Self::with(store, limits, held_row_permits.into()))
    }

    /// For a flow in this schema, which shares the pool and its permits with this one.
    pub fn in_schema(&self, name: &str) -> Result<Arc<Self>> {
        let store = self.store.in_schema(name)?;
        Ok(Self::with(
            store,
            self.limits,
            self.held_row_permits.clone(),
        ))
    }

    fn with(store: Store, limits: Limits, held_row_permits: Arc<Semaphore>) -> Arc<Self> {
        Arc::new(Self {
            held_row_permits,
            registry: Registry::new(store.dialect),
            store,
            limits,
            tasks: TaskTracker::new(),
        })
    }

    /// A connection for a query outside any transaction.
    pub async fn reader(self: &Arc<Self>) -> Result<Session> {
        super::refuse_inside_tx(self)?;
        self.store.reader().await
    }

    /// Runs writes that need not commit together, and again after a conflict. Each commits by
    /// itself, which saves two round trips.
    pub async fn autocommit<T>(
        self: &Arc<Self>,
        writes: impl AsyncFnOnce(&Session) -> Result<T> + Clone,
    ) -> Result<T> {
        self.write(false, writes).await
    }

    /// As `autocommit`, ahead of the transactions that wait for a connection.
    pub async fn autocommit_urgently<T>(
        self: &Arc<Self>,
        writes: impl AsyncFnOnce(&Session) -> Result<T> + Clone,
    ) -> Result<T> {
        self.write(true, writes).await
    }

    async fn write<T>(
        self: &Arc<Self>,
        is_urgent: bool,
        writes: impl AsyncFnOnce(&Session) -> Result<T> + Clone,
    ) -> Result<T> {
        super::refuse_inside_tx(self)?;
        let mut retry = Retry::new(&self.limits);
        loop {
            let result = writes.clone()(&self.store.writer(is_urgent).await?).await;
            match result {
                // The statement may have committed before the connection was lost, so it is not
                // repeated.
                Err(Error::Disconnected(error)) => return Err(Error::CommitUnknown(error)),
                Err(error) => retry.after(error).await?,
                done => return done,
            }
        }
    }
}
