//! What a command or a worker's job came back with.

use std::fmt::Debug;
use std::time::Instant;

use crate::{Error, Outcome};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ReplyKind {
    /// The key is spent, or the job is done.
    Final,
    /// An outcome that leaves the key free, such as `TooEarly`.
    Unspent,
    /// An error after which a client or a worker would try again.
    Failed,
    /// A panic, a hang, or an error that no retry can mend.
    Broken,
}

#[derive(Clone, Debug)]
pub(crate) struct TaskReply {
    pub kind: ReplyKind,
    /// What is compared. A replay has the same text as the first reply.
    pub text: String,
    /// What is printed.
    pub brief: String,
    /// It failed because a lease is held, which may be that of a process that was stopped.
    pub met_a_lease: bool,
    pub arrival: Instant,
}

impl TaskReply {
    pub fn new(kind: ReplyKind, brief: String) -> Self {
        Self {
            kind,
            text: brief.replace("is_replay: true", "is_replay: false"),
            brief,
            met_a_lease: false,
            arrival: Instant::now(),
        }
    }

    pub fn of_outcome<S: Copy + Debug, R: Debug>(outcome: &Outcome<S, R>) -> Self {
        let kind = match outcome.kind().spends_key() {
            true => ReplyKind::Final,
            false => ReplyKind::Unspent,
        };
        let mut brief = match outcome {
            Outcome::Refused { reason, .. } => format!("Refused({reason:?})"),
            _ => format!("{:?}", outcome.kind()),
        };
        brief.extend(outcome.is_replay().then_some(", replayed"));
        brief.extend(outcome.is_parked().then_some(", parked"));
        Self {
            brief,
            ..Self::new(kind, format!("{outcome:?}"))
        }
    }

    /// The reply to a command that the kit fired itself.
    pub fn of_fired<S: Copy + Debug, R: Debug>(result: &crate::Result<Outcome<S, R>>) -> Self {
        result
            .as_ref()
            .map_or_else(Self::of_error, Self::of_outcome)
    }

    pub fn of_error(error: &Error) -> Self {
        let is_the_rules_choice = matches!(
            error,
            Error::NotApplied(_) | Error::Unspent { .. } | Error::Other(_) | Error::Refused(_)
        );
        let kind = match is_the_rules_choice || error.is_retryable() {
            true => ReplyKind::Failed,
            false => ReplyKind::Broken,
        };
        Self::new(kind, format!("error: {error}"))
    }

    pub fn of_handler_error(error: &(dyn std::error::Error + 'static)) -> Self {
        Self {
            met_a_lease: matches!(
                error.downcast_ref(),
                Some(Error::InFlight | Error::LockHeld)
            ),
            ..Self::new(ReplyKind::Failed, format!("error: {error}"))
        }
    }

    pub fn is_final(&self) -> bool {
        self.kind == ReplyKind::Final
    }

    /// Whether a sender would try again after a fault has led to this reply. A handler may report
    /// the fault inside `Ok`, as a 5xx status or a nested `Err`.
    pub fn invites_a_retry(&self) -> bool {
        let mut words = self.text.split(|c: char| !c.is_ascii_alphanumeric());
        matches!(self.kind, ReplyKind::Failed | ReplyKind::Broken)
            || words.any(|word| matches!(word, "Err" | "500" | "502" | "503" | "504"))
    }
}
