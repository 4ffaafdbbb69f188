//! The bounds that an application may change.

use std::time::Duration;

/// Bounds on what a [`Flow`](crate::Flow) accepts, so that one bad request or an outage cannot use
/// up memory or the database. Past one, the call fails with an error that names it.
///
/// ```
/// use onceflow::{Flow, Limits};
///
/// fn with_larger_payloads(db: sea_orm::DatabaseConnection) -> onceflow::Result<Flow> {
///     let mut limits = Limits::default();
///     limits.payload_bytes = 4 << 20;
///     Flow::with_limits(db, limits)
/// }
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// The most JSON in an event's data, in metadata, in an effect or in a stored result: 1 MiB by
    /// default.
    pub payload_bytes: usize,
    /// The most commands that may wait in memory for one workflow: 16,384 by default. More fail
    /// with [`Error::Overloaded`](crate::Error::Overloaded), which sheds load when the database is
    /// slow.
    pub queued_commands: usize,
    /// The most levels of links, commands and `once` inside one another, which stops runaway
    /// recursion: 16 by default.
    pub nesting: usize,
    /// The most links that one command may follow, with those of the commands it links to, which
    /// bounds the rows that it locks: 1,024 by default.
    pub links: usize,
    /// The most commands that may be parked for one document: 64 by default. More fail with
    /// [`Error::ParkingFull`](crate::Error::ParkingFull), and their senders have to retry.
    pub parked_per_document: usize,
    /// The most commands that may be parked for one workflow: 10,000 by default. Workers read each
    /// of their documents on every poll. Transactions that park at the same moment do not see each
    /// other's commands, so together they can pass either limit by that many.
    pub parked_commands: usize,
    /// How long a call waits for a row or a key that another transaction has locked, retries
    /// included: 30 seconds by default. Lower it if callers would rather fail than wait.
    pub lock_wait: Duration,
    /// How long either end waits on a silent connection: 8 seconds by default, and at least one.
    ///
    /// After this long with no reply, onceflow closes the connection, unless the server says that
    /// it is still running the statement. And the server ends a transaction that it has heard
    /// nothing of for this long, which frees its rows and keys. Slow work is not cut off, because
    /// onceflow pings the server while it runs. That needs one thread of the runtime to be free.
    pub silence: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            payload_bytes: 1 << 20,
            queued_commands: 16_384,
            nesting: 16,
            links: 1024,
            parked_per_document: 64,
            parked_commands: 10_000,
            lock_wait: Duration::from_secs(30),
            silence: Duration::from_secs(8),
        }
    }
}

impl Limits {
    /// `silence`, within the range that every server takes.
    pub(crate) fn bounded_silence(&self) -> Duration {
        (self.silence).clamp(Duration::from_secs(1), Duration::from_hours(24))
    }

    /// `lock_wait`, cut to something that can be added to any `Instant`.
    pub(crate) fn bounded_lock_wait(&self) -> Duration {
        self.lock_wait.min(Duration::from_hours(24 * 365))
    }
}
