//! Why a call has no outcome.

use std::any::Any;
use std::sync::Arc;

use sea_orm::DbErr;

use crate::machine::OutcomeKind;

/// The result of a call to onceflow.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A call failed. Unless this is [`CommitUnknown`](Self::CommitUnknown) or a create's
/// [`Refused`](Self::Refused), it stored nothing and its key is as it was.
///
/// ```
/// use onceflow::Error;
///
/// fn status(error: &Error) -> u16 {
///     // A database's message can quote data, so log only the error's name.
///     eprintln!("failed: {}", error.name());
///     match error {
///         Error::KeyReused => 422,
///         error if error.is_retryable() => 503,
///         _ => 500,
///     }
/// }
/// ```
#[derive(Clone, Debug, thiserror::Error, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Error {
    /// The key is spent, by a request with other content.
    #[error("this key was already used for a different request; send a new key")]
    KeyReused,

    /// The key is spent by this same request, whose result has since been
    /// [erased](crate::admin::Action::Erase). Nothing ran.
    #[error("this request was already handled, and its result has since been erased")]
    Erased,

    /// Another request with this key is still running.
    #[error("a request with this key is still in flight; try again")]
    InFlight,

    /// A submit token cannot be spent.
    #[error("this token is spent, has expired, or was not issued for this scope")]
    TokenRejected,

    /// A lock or a row was still held by another when the time to wait for it ran out.
    #[error("another owner held the lock for as long as this call could wait; try again")]
    LockHeld,

    /// A lock's lease ran out, or its store forgot it. Another owner may have it now.
    #[error("the lock was lost, and another owner may have it now")]
    LockLost,

    /// An amount is negative, or too large for its column.
    #[error("{0}")]
    Amount(String),

    /// Nothing would tell a replay of this event from a new one.
    #[error(
        "`{event}` can happen to one `{workflow}` more than once, so it needs a key, \
         an occurrence or an expected version"
    )]
    NeedsKey {
        /// The workflow's name.
        workflow: &'static str,
        /// The event's stored name.
        event: &'static str,
    },

    /// A command that was fired through a `Tx` did not say whose document it is for.
    #[error(
        "workflow `{workflow}` has an OWNER, so the command needs `.owner(…)` or `.for_anyone()`"
    )]
    NeedsOwner {
        /// The workflow's name.
        workflow: &'static str,
    },

    /// A rule refused to create a document. [`Error::refusal`] gives the reason. If the create had
    /// a key, that is spent, and a retry gets this again.
    #[error("the new `{}` was refused: {}", .0.workflow, .0.reason)]
    Refused(Refusal),

    /// [`Workflow::allow`](crate::Workflow::allow) does not let this sender report a fact.
    /// [`Error::refusal`] gives the reason.
    #[error("this sender may not report that to `{}`: {}", .0.workflow, .0.reason)]
    NotAllowed(Refusal),

    /// The row that a `take` or a `give` names does not exist.
    #[error("there is no such row in `{table}`")]
    RowMissing {
        /// The table's name.
        table: &'static str,
    },

    /// A new document has the id of one that was deleted, and would inherit its history.
    #[error(
        "an earlier `{workflow}` had this id, and its history is still stored; use another id (on \
         SQLite, declare the key AUTOINCREMENT), or `forget` the earlier document"
    )]
    IdReused {
        /// The workflow's name.
        workflow: &'static str,
    },

    /// The command is early or has no document, and there is no room to park it.
    #[error(
        "{most} commands are already parked, which is the limit `{limit}`; send it again later"
    )]
    ParkingFull {
        /// The field of [`Limits`](crate::Limits).
        limit: &'static str,
        /// Its value.
        most: usize,
    },

    /// Work failed after one of its commands had been compensated. The compensation was rolled back
    /// with it, so the event has to be sent again.
    #[error(
        "the compensation for `{event}` of `{workflow}` was rolled back with the work around it; \
         let that work succeed when its command is late or refused, and send the event again"
    )]
    CompensationUndone {
        /// The compensated command's workflow.
        workflow: &'static str,
        /// Its event's stored name.
        event: &'static str,
        /// Why the work failed, unless it returned an error of its own.
        #[source]
        cause: Option<Box<Error>>,
    },

    /// Something is empty, too long or too deep.
    #[error("{what} must be from {min} to {max}, and is {actual}")]
    Limit {
        /// What was measured, with its unit.
        what: &'static str,
        /// The least allowed.
        min: usize,
        /// The most allowed.
        max: usize,
        /// What it came to.
        actual: usize,
    },

    /// The workflow's queue is full.
    #[error("{0} commands are already waiting, which is the limit `queued_commands`")]
    Overloaded(usize),

    /// The flow takes no more commands.
    #[error("onceflow is shutting down")]
    ShutDown,

    /// A deadlock, a serialization failure, a lost race, too long a wait for a lock, or a statement
    /// that the server cancelled.
    #[error("restart the transaction: it conflicts with another one ({0})")]
    Conflict(#[source] ErrorSource),

    /// No connection could be had, or the server takes no writes.
    #[error("the store is unavailable: {0}")]
    Unavailable(#[source] ErrorSource),

    /// The connection broke or went silent before COMMIT.
    #[error("the connection was lost, and nothing was committed: {0}")]
    Disconnected(#[source] DbErr),

    /// COMMIT was sent and not answered. A retry with the same key settles what happened.
    #[error("COMMIT may or may not have happened; retry with the same key to find out: {0}")]
    CommitUnknown(#[source] DbErr),

    /// One of onceflow's tables does not exist.
    #[error(
        "onceflow's tables are missing: run `flow.migrate().await`, or add \
         `onceflow::migrations::migrations()` to your migrator ({0})"
    )]
    NotMigrated(#[source] DbErr),

    /// The state column holds something that the machine does not know.
    #[error("row `{document}` of table `{table}` has the state {}, which its machine does not know",
        .value.as_ref().map_or("NULL".into(), |value| format!("{value:?}")))]
    UnknownState {
        /// The table's name.
        table: &'static str,
        /// The encoded document id.
        document: String,
        /// The stored value, unless it is NULL.
        value: Option<String>,
    },

    /// Something could not be turned into JSON, or something stored could not be read.
    #[error("{0}")]
    Encoding(String),

    /// `outcome.applied()?` met another outcome.
    #[error("the command was not applied: {0}")]
    NotApplied(OutcomeKind),

    /// A linked or nested command did not take effect, so the enclosing work was rolled back.
    #[error("a nested `{workflow}` command was {outcome}, so the enclosing work was rolled back")]
    Unspent {
        /// The nested command's workflow.
        workflow: &'static str,
        /// Its outcome.
        outcome: OutcomeKind,
    },

    /// The calling code breaks one of onceflow's rules. The message names the remedy.
    #[error("{0}")]
    Misuse(String),

    /// A call on a `Tx` was dropped part-way.
    #[error("a call in this transaction was dropped part-way, so nothing in it can commit")]
    Interrupted,

    /// A rule panicked.
    #[error("panicked: {0}")]
    Panicked(String),

    /// Any other database error, such as a violated constraint.
    #[error(transparent)]
    Database(DbErr),

    /// The application's own error, from [`Error::other`].
    #[error(transparent)]
    Other(Arc<dyn std::error::Error + Send + Sync>),
}

/// What lies behind an [`Error::Conflict`] or an [`Error::Unavailable`]: the error of the database,
/// the pool or Redis, or else a message.
///
/// ```
/// # use onceflow::{Error, sea_orm::DbErr};
/// fn from_database(error: &Error) -> Option<&DbErr> {
///     match error {
///         Error::Conflict(source) | Error::Unavailable(source) => source.downcast_ref(),
///         _ => None,
///     }
/// }
/// ```
#[derive(Clone, Debug)]
pub struct ErrorSource(Arc<dyn std::error::Error + Send + Sync>);

impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> From<E> for ErrorSource {
    fn from(error: E) -> Self {
        Self(error.into().into())
    }
}

impl std::ops::Deref for ErrorSource {
    type Target = dyn std::error::Error + Send + Sync;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl std::fmt::Display for ErrorSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// A rule's reason for refusing to create a document.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    workflow: &'static str,
    reason: Arc<serde_json::Value>,
}

impl Refusal {
    pub(crate) fn new(workflow: &'static str, reason: serde_json::Value) -> Self {
        let reason = reason.into();
        Self { workflow, reason }
    }

    /// The workflow's `Refusal`, as JSON.
    pub fn reason(&self) -> &serde_json::Value {
        &self.reason
    }
}

impl Error {
    /// Carries an error of the application's out of `apply` or `once`.
    pub fn other(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Other(error.into().into())
    }

    /// Whether sending the same request again, with the same key, is worthwhile.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::ParkingFull { .. } | Self::CompensationUndone { .. } => true,
            Self::NotApplied(outcome) | Self::Unspent { outcome, .. } => {
                matches!(outcome, OutcomeKind::TooEarly | OutcomeKind::NotFound)
            }
            _ => self.is_transient(),
        }
    }

    /// The reason why a create was [refused](Self::Refused) or a fact [not allowed](Self::NotAllowed),
    /// as the workflow's `Refusal`.
    pub fn refusal<R: serde::de::DeserializeOwned>(&self) -> Option<R> {
        match self {
            Self::Refused(refusal) | Self::NotAllowed(refusal) => {
                R::deserialize(refusal.reason()).ok()
            }
            _ => None,
        }
    }

    /// It comes from the database's load or health, and says nothing of the request.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::InFlight
                | Self::LockHeld
                | Self::LockLost
                | Self::Overloaded(_)
                | Self::ShutDown
                | Self::Conflict(_)
                | Self::Unavailable(_)
                | Self::Disconnected(_)
                | Self::CommitUnknown(_)
                | Self::Interrupted
        )
    }

    /// The variant's name in snake_case. Unlike the message, it never quotes data, so it is safe
    /// in logs and labels.
    pub fn name(&self) -> &'static str {
        self.into()
    }

    /// The whole transaction is lost, and a new one may succeed.
    pub(crate) fn restarts(&self) -> bool {
        matches!(self, Self::Conflict(_) | Self::Disconnected(_))
    }

    pub(crate) fn from_panic(panic: Box<dyn Any + Send>) -> Self {
        let literal = panic.downcast_ref::<&str>().copied();
        let message = literal.or(panic.downcast_ref::<String>().map(String::as_str));
        Self::Panicked(message.unwrap_or("no message").to_owned())
    }

    pub(crate) fn check_limit(
        what: &'static str,
        actual: usize,
        min: usize,
        max: usize,
    ) -> Result<()> {
        if (min..=max).contains(&actual) {
            return Ok(());
        }
        Err(Self::Limit {
            what,
            min,
            max,
            actual,
        })
    }
}
