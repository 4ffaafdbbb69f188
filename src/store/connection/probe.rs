//! The points at which the testing kit can hold a process back, stop it, or make a statement fail.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use sea_orm::DbErr;

use super::{Session, Store};
use crate::{Error, Result};

const MADE_TO_FAIL: &str = "the testing kit made this statement fail";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum SqlPoint {
    /// Anyone takes a connection from the pool.
    Acquire,
    /// onceflow is about to begin a transaction.
    Begin,
    /// The application has asked for a statement in such a transaction.
    UserStatement,
    /// Any statement in such a transaction is about to be sent.
    Statement,
    /// Its COMMIT is about to be sent.
    Commit,
    /// Its COMMIT has gone through.
    Committed,
}

/// What the kit tells a process to do at a point.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ProbeOrder {
    GoOn,
    Stop,
    Fail,
    /// At `Acquire`: the connection refuses to write, until it goes back to the pool.
    FailWrites,
}

/// Resolves when the process may pass the point.
pub(crate) type Probe = Arc<dyn Fn(SqlPoint) -> BoxFuture<'static, ProbeOrder> + Send + Sync>;

async fn pass(probe: Option<&Probe>, point: SqlPoint) -> Result<()> {
    let Some(probe) = probe else {
        return Ok(());
    };
    let failure = || DbErr::Custom(MADE_TO_FAIL.into());
    Err(match (probe(point).await, point) {
        (ProbeOrder::GoOn, _) => return Ok(()),
        (ProbeOrder::Stop, _) => Error::Interrupted,
        (ProbeOrder::Fail, SqlPoint::UserStatement) => Error::Database(failure()),
        (ProbeOrder::Fail, SqlPoint::Committed) => Error::CommitUnknown(failure()),
        // onceflow does not retry this error, so it reaches the application's code.
        (ProbeOrder::Fail | ProbeOrder::FailWrites, _) => Error::Unavailable(MADE_TO_FAIL.into()),
    })
}

impl Store {
    pub fn set_probe(&self, probe: Probe) {
        // The kit has to see each connection leave the pool.
        self.connections.spares.turn_off();
        _ = self.probe.set(probe);
    }

    pub(super) async fn pass_probe(&self) -> Result<()> {
        pass(self.probe.get(), SqlPoint::Begin).await
    }
}

impl Session {
    pub(super) fn probed_by(mut self, store: &Store) -> Self {
        self.probe = store.probe.get().cloned();
        self
    }

    /// After a fault here the session is broken, as it is after a real one.
    pub(super) async fn pass_probe(&self, point: SqlPoint) {
        if let Err(error) = pass(self.probe.as_ref(), point).await {
            self.break_with(error);
        }
    }

    pub(super) async fn pass_probe_after_commit(&self) -> Result<()> {
        pass(self.probe.as_ref(), SqlPoint::Committed).await
    }
}
