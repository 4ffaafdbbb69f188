//! Processes each message once.

use std::time::Duration;

use sha2::{Digest, Sha256};

use super::Leases;
use super::held::{DEFAULT_TERM, Held, TakeResult};
use super::stores::check_term;
use crate::store::leases::{self, DONE, Grant, LeaseId, LeaseKind};
use crate::{Error, Result, Tx};

/// The ids of the messages that a consumer has processed.
///
/// ```
/// # use onceflow::guard::{Leases, Seen, SeenSet};
/// # #[tokio::main] async fn main() -> onceflow::Result<()> {
/// let mails = SeenSet::new(&Leases::memory(10_000), "mails");
/// let send = async || Ok::<_, onceflow::Error>("sent");
/// assert_eq!(mails.process("message 1", send).await?, Seen::First("sent"));
/// assert_eq!(mails.process("message 1", send).await?, Seen::Duplicate);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct SeenSet {
    leases: Leases,
    name: String,
    term: Duration,
    retention: Duration,
}

/// What became of a message. Either way it can be acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::exhaustive_enums, reason = "callers must handle every case")]
pub enum Seen<T> {
    /// The work ran, and returned this.
    First(T),
    /// The work was done before, and did not run.
    Duplicate,
}

impl SeenSet {
    /// The set called `name`. A name and a message's id are 1 to 255 bytes each.
    pub fn new(leases: &Leases, name: impl Into<String>) -> Self {
        Self {
            leases: leases.clone(),
            name: name.into(),
            term: DEFAULT_TERM,
            retention: Duration::from_hours(7 * 24),
        }
    }

    /// Sets how long a processed message is remembered: 7 days by default. It must be longer than
    /// your queue goes on redelivering.
    #[must_use]
    pub fn retention(mut self, retention: Duration) -> Self {
        self.retention = retention;
        self
    }

    /// Sets how long others are kept from a message after the process that was working on it dies:
    /// 10 seconds by default.
    #[must_use]
    pub fn lease(mut self, term: Duration) -> Self {
        self.term = term;
        self
    }

    /// An id for a message that has none: the SHA-256 of its bytes.
    pub fn content_id(content: impl AsRef<[u8]>) -> String {
        hex::encode(Sha256::digest(content))
    }

    /// Runs `work` unless the message is done, and marks it done after an `Ok`.
    ///
    /// While another worker has the message this fails with [`Error::InFlight`]: have it delivered
    /// again, since that worker may yet fail. A crash between the work and the mark repeats the
    /// work. If the work is all in your database, [`process_in`](Self::process_in) has no such gap.
    pub async fn process<T, E: From<Error>>(
        &self,
        id: &str,
        work: impl AsyncFnOnce() -> Result<T, E>,
    ) -> Result<Seen<T>, E> {
        let held = match Held::take(&self.leases, self.id(id)?, self.term).await? {
            TakeResult::Won(held) => held,
            TakeResult::Held => return Err(Error::InFlight.into()),
            TakeResult::Done => return Ok(Seen::Duplicate),
        };
        let result = work().await;
        match result {
            Ok(_) => held.finish(self.retention).await?,
            // The work's error matters more, and an unreleased lease runs out.
            Err(_) => _ = held.release().await,
        }
        result.map(Seen::First)
    }

    /// Runs `work` unless the message is done, and commits the mark with `tx`. If `work` fails,
    /// its writes and the mark are undone. The set must be in [`Flow::leases`](crate::Flow::leases).
    pub async fn process_in<T, E: From<Error>>(
        &self,
        tx: &Tx,
        id: &str,
        work: impl AsyncFnOnce(&Tx) -> Result<T, E>,
    ) -> Result<Seen<T>, E> {
        let id = self.id(id)?;
        if !self.leases.are_in(tx)? {
            let remedy = "only a seen-set in `flow.leases()` can join a transaction; \
                          use that store, or call `process`";
            return Err(Error::Misuse(remedy.into()).into());
        }
        let retention = self.retention;
        tx.attempt(async move |tx: &Tx| {
            match leases::take(tx.session(), &id, DONE, retention).await? {
                Grant::Won => work(tx).await.map(Seen::First),
                Grant::Held => Err(Error::InFlight.into()),
                Grant::Done => Ok(Seen::Duplicate),
            }
        })
        .await
    }

    fn id(&self, id: &str) -> Result<LeaseId> {
        Error::check_limit("the bytes of a seen-set's name", self.name.len(), 1, 255)?;
        Error::check_limit("the bytes of a message's id", id.len(), 1, 255)?;
        check_term("the milliseconds of a seen-set's retention", self.retention)?;
        Ok(LeaseId {
            kind: LeaseKind::Seen,
            scope: self.name.clone(),
            name: id.to_owned(),
        })
    }
}
