//! The bounds that an application may change.

use std::time::Duration;

/// Bounds on what a [`Flow`](crate::Flow) accepts. Past one, the call fails and names it.
///
/// ```
/// let mut limits = onceflow::Limits::default();
/// limits.payload_bytes = 4 << 20;
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// The most JSON in an event's data, in metadata, in an effect or in a stored result: 1 MiB.
    pub payload_bytes: usize,
    /// The most commands that may wait for one workflow: 16,384.
    pub queued_commands: usize,
    /// The most levels of links, commands and `once` inside one another: 16.
    pub nesting: usize,
    /// The most links that one command may follow, with those of the commands it links to: 1,024.
    pub links: usize,
    /// The most commands that may be parked for one document: 64.
    pub parked_per_document: usize,
    /// The most commands that may be parked for one workflow: 10,000. Workers read each of their
    /// documents on every poll. Transactions that park at the same moment do not see each other's
    /// commands, so together they can pass either limit by that many.
    pub parked_commands: usize,
    /// How long a call waits for a held row or key, retries included: 30 seconds.
    pub lock_wait: Duration,
    /// How long either end puts up with a silent connection: 15 seconds, and at least one.
    ///
    /// After this long with no reply, onceflow closes the connection, unless the server says that
    /// it is still running the statement. And the server ends a transaction that it has heard
    /// nothing of for this long, which frees its rows and keys. Slow work is not cut off, because
    /// onceflow pings the server while it runs.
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
            silence: Duration::from_secs(15),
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
