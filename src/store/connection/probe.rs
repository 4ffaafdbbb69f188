//! The points at which the testing kit can hold a process back, or stop it.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::{Session, Store};
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Point {
    /// Anyone takes a connection from the pool.
    Acquire,
    /// onceflow is about to begin a transaction.
    Begin,
    /// A statement in such a transaction, or its COMMIT, is about to be sent.
    Statement,
}

/// Resolves when the process may go on, and to `false` if it has been stopped.
pub(crate) type Probe = Arc<dyn Fn(Point) -> BoxFuture<'static, bool> + Send + Sync>;

tokio::task_local! {
    static UNSEEN: ();
}

/// Runs statements that are sent only now and then, so that a command always has the same points.
pub(in crate::store) async fn unseen<F: Future>(statements: F) -> F::Output {
    UNSEEN.scope((), statements).await
}

impl Store {
    pub fn set_probe(&self, probe: Probe) {
        // The kit has to see each connection leave the pool.
        self.connections.spares.turn_off();
        _ = self.probe.set(probe);
    }

    pub(super) async fn pass_probe(&self) -> Result<()> {
        match self.probe.get() {
            Some(probe) if !probe(Point::Begin).await => Err(Error::Interrupted),
            _ => Ok(()),
        }
    }
}

impl Session {
    pub(super) fn probed_by(mut self, store: &Store) -> Self {
        self.probe = store.probe.get().cloned();
        self
    }

    pub(super) async fn pass_probe(&self) {
        if let Some(probe) = &self.probe
            && UNSEEN.try_get().is_err()
            && !probe(Point::Statement).await
        {
            self.break_with(Error::Interrupted);
        }
    }
}
