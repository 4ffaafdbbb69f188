//! What became of a command.

use serde::{Deserialize, Serialize};

use super::Workflow;
use crate::machine::OutcomeKind;
use crate::{Error, Result};

/// The outcome of a command for workflow `W`.
pub type OutcomeOf<W> = Outcome<<W as Workflow>::State, <W as Workflow>::Refusal>;

/// What became of a command. The first four are final, and spend its key.
///
/// | field | means |
/// |---|---|
/// | `state`, `version` | The document's, just after the command was first judged. `version` is `None` without a version column. |
/// | `is_replay` | The key was already spent. Nothing ran, and this is the first outcome again. |
/// | `is_parked` | The command is stored and will be judged again, so its sender need not retry. |
///
/// ```
/// use my_app::Orders;
/// use onceflow::{Outcome, OutcomeOf};
///
/// fn reply_to_cancel(outcome: OutcomeOf<Orders>) -> String {
///     match outcome {
///         Outcome::Applied { .. } | Outcome::AlreadyDone { .. } => "It is cancelled.".into(),
///         Outcome::TooLate { state, .. } => format!("It is already {state:?}."),
///         Outcome::Refused { reason, .. } => format!("That is not possible: {reason:?}."),
///         Outcome::TooEarly { .. } | Outcome::VersionChanged { .. } => "Try again.".into(),
///         Outcome::NotFound { .. } => "There is no such order.".into(),
///     }
/// }
/// ```
#[must_use = "the transition may not have happened: match on the outcome, or call `.applied()?`"]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
#[expect(missing_docs, reason = "the shared fields are described once, above")]
#[expect(clippy::exhaustive_enums, reason = "callers must handle every case")]
pub enum Outcome<S, R> {
    /// The transition happened.
    Applied {
        from: S,
        state: S,
        version: Option<i64>,
        is_replay: bool,
    },
    /// The document has had this event, or is in a state that it leads to.
    AlreadyDone {
        state: S,
        version: Option<i64>,
        is_replay: bool,
    },
    /// It did not happen and now cannot. If `uncertain`, it may have happened before the history
    /// begins, so it is listed for a person and not compensated.
    TooLate {
        state: S,
        version: Option<i64>,
        uncertain: bool,
        is_replay: bool,
    },
    /// A rule said no.
    Refused {
        reason: R,
        state: S,
        version: Option<i64>,
        is_replay: bool,
    },
    /// It is not legal now, and may become so.
    TooEarly {
        state: S,
        version: Option<i64>,
        is_parked: bool,
    },
    /// The expected version is not the stored one.
    VersionChanged { state: S, version: Option<i64> },
    /// There is no such document, perhaps not yet, or not for this owner.
    NotFound { is_parked: bool },
}

impl<S: Copy, R> Outcome<S, R> {
    /// Which of the seven it is.
    pub fn kind(&self) -> OutcomeKind {
        match self {
            Self::Applied { .. } => OutcomeKind::Applied,
            Self::AlreadyDone { .. } => OutcomeKind::AlreadyDone,
            Self::TooLate { .. } => OutcomeKind::TooLate,
            Self::Refused { .. } => OutcomeKind::Refused,
            Self::TooEarly { .. } => OutcomeKind::TooEarly,
            Self::VersionChanged { .. } => OutcomeKind::VersionChanged,
            Self::NotFound { .. } => OutcomeKind::NotFound,
        }
    }

    fn stored(&self) -> Option<(S, Option<i64>)> {
        match *self {
            Self::Applied { state, version, .. }
            | Self::AlreadyDone { state, version, .. }
            | Self::TooLate { state, version, .. }
            | Self::Refused { state, version, .. }
            | Self::TooEarly { state, version, .. }
            | Self::VersionChanged { state, version } => Some((state, version)),
            Self::NotFound { .. } => None,
        }
    }

    /// The document's state, unless it was not found.
    pub fn state(&self) -> Option<S> {
        Some(self.stored()?.0)
    }

    /// The document's version, if it was found and has one.
    pub fn version(&self) -> Option<i64> {
        self.stored()?.1
    }

    /// Whether this is the first result of a key that was already spent.
    pub fn is_replay(&self) -> bool {
        matches!(
            self,
            Self::Applied {
                is_replay: true,
                ..
            } | Self::AlreadyDone {
                is_replay: true,
                ..
            } | Self::TooLate {
                is_replay: true,
                ..
            } | Self::Refused {
                is_replay: true,
                ..
            }
        )
    }

    /// Whether the command is stored, to be judged again when its document moves or appears.
    pub fn is_parked(&self) -> bool {
        matches!(
            self,
            Self::TooEarly {
                is_parked: true,
                ..
            } | Self::NotFound { is_parked: true }
        )
    }

    /// Whether the sender can stop retrying: the outcome is final, or the command is parked.
    pub fn is_settled_or_parked(&self) -> bool {
        self.kind().spends_key() || self.is_parked()
    }

    /// The new state, or [`Error::NotApplied`] for any outcome but `Applied`.
    pub fn applied(self) -> Result<S> {
        match self {
            Self::Applied { state, .. } => Ok(state),
            other => Err(Error::NotApplied(other.kind())),
        }
    }
}
