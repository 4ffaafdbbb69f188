//! What a handler returns when it has not delivered an effect.

use std::error::Error;
use std::fmt::Display;
use std::time::Duration;

/// Why a handler did not deliver an effect, and what is to happen next.
///
/// `?` turns any error into one that is tried again, an `anyhow::Error` too. The reason is stored
/// and logged, so keep secrets out of it.
///
/// ```
/// # use onceflow::Failure; use std::time::Duration;
/// fn judge(status: u16) -> Result<(), Failure> {
///     match status {
///         200 => Ok(()),
///         410 => Err(Failure::discard("the customer has unsubscribed")),
///         422 => Err(Failure::permanent("the address is not valid")),
///         429 => Err(Failure::retry_after(Duration::from_secs(120), "too many requests")),
///         _ => Err(Failure::retry(format!("status {status}"))),
///     }
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Failure {
    pub(crate) reason: String,
    pub(crate) disposition: Disposition,
}

/// What the handler wants done with the effect.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Disposition {
    /// Try again, no sooner than this.
    Retry(Duration),
    AskAPerson,
    Discard,
}

impl Failure {
    /// The effect is tried again after a back-off, until its channel's retry window ends.
    pub fn retry(reason: impl Display) -> Self {
        Self::retry_after(Duration::ZERO, reason)
    }

    /// As [`retry`](Self::retry), and not before `delay` has passed. Use it for a `Retry-After` header.
    pub fn retry_after(delay: Duration, reason: impl Display) -> Self {
        Self::new(Disposition::Retry(delay), reason)
    }

    /// The effect becomes a dead letter, and the document's later effects on its channel wait.
    pub fn permanent(reason: impl Display) -> Self {
        Self::new(Disposition::AskAPerson, reason)
    }

    /// The effect is dropped on purpose, and the later ones go on. Its fate is `Discarded`.
    pub fn discard(reason: impl Display) -> Self {
        Self::new(Disposition::Discard, reason)
    }

    fn new(disposition: Disposition, reason: impl Display) -> Self {
        let reason = format!("{reason:#}");
        Self {
            reason,
            disposition,
        }
    }
}

impl<E: Into<Box<dyn Error + Send + Sync>>> From<E> for Failure {
    /// The reason includes the error's causes, since the outermost message seldom says enough.
    fn from(error: E) -> Self {
        let error = error.into();
        let mut reason = error.to_string();
        for cause in std::iter::successors(error.source(), |&cause| cause.source()).take(16) {
            let cause = cause.to_string();
            if !reason.contains(&cause) {
                reason = format!("{reason}: {cause}");
            }
        }
        Self::retry(reason)
    }
}
