//! Keeps a transaction open while the application's work is busy with something else.
//!
//! The server ends a transaction that has been idle for `Limits::silence`, which frees the rows and
//! keys of a host that has vanished. A ping now and then shows it that this host has not.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

use super::driver::Connection;
use super::{Session, Store};

impl Session {
    /// In a task of its own, so that the work need not yield for it. It ends with the session.
    pub fn start_heartbeat(self: &Arc<Self>, store: &Store) {
        if let Some(watch) = &store.connections.pool.watch {
            watch.keep_runtime_awake();
            let task = tokio::spawn(beat(Arc::downgrade(self), watch.heartbeat()));
            _ = self.heartbeat.set(AbortOnDropHandle::new(task));
            // Tokio keeps a thread's newest task from the other threads, so if the work blocked
            // before it first yields, the heartbeat would never start. This one takes that place.
            tokio::spawn(async {});
        }
    }
}

async fn beat(session: Weak<Session>, interval: Duration) {
    loop {
        tokio::time::sleep(interval).await;
        let Some(session) = session.upgrade() else {
            return;
        };
        // A connection that is locked is running a statement, and so is not idle.
        if let Ok(mut connection) = session.connection.try_lock()
            && let Some(Connection::Pooled(pooled)) = &mut *connection
            && let Err(error) = Box::pin(pooled.ping()).await
        {
            session.break_with(error.into());
            return;
        }
    }
}
