//! How a claim ended, and what that does to its row. Pure.

use std::fmt::Display;
use std::time::Duration;

use super::Pace;
use crate::store::clock;
use crate::store::due::{Entry, NEVER};
use crate::store::outbox::Pending;
use crate::tx::backoff;

const MAX_PANICS: i64 = 3;
const MAX_ERROR_CHARS: usize = 1000;

/// Why a handler did not deliver an effect. Any error converts to one that is tried again.
#[derive(Clone, Debug)]
pub struct Failure {
    message: String,
    is_permanent: bool,
}

impl Failure {
    /// The effect is tried again after a back-off, for as long as it takes.
    pub fn retry(reason: impl Display) -> Self {
        Self {
            message: reason.to_string(),
            is_permanent: false,
        }
    }

    /// The effect becomes a dead letter.
    pub fn permanent(reason: impl Display) -> Self {
        Self {
            is_permanent: true,
            ..Self::retry(reason)
        }
    }
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::retry(error)
    }
}

#[derive(Clone, Debug, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Ending {
    Done,
    /// The work itself removed or replaced the row.
    Settled,
    /// There is nothing more to do before this time.
    Until(i64),
    /// Its document may exist, and this worker cannot see it.
    Hidden,
    Failed(String),
    Panicked(String),
    Dead(String),
    /// This version of the application does not understand it.
    Passed(String),
}

impl From<Failure> for Ending {
    fn from(
        Failure {
            message,
            is_permanent,
        }: Failure,
    ) -> Self {
        if is_permanent {
            Self::Dead(message)
        } else {
            Self::Failed(message)
        }
    }
}

pub(crate) struct Report {
    /// How many of the row's pending items are finished.
    pub finished: i64,
    pub delivered: Vec<Pending>,
    /// Of the item after those, if there was one.
    pub ending: Ending,
}

impl Report {
    pub fn new(finished: i64, ending: Ending) -> Self {
        Self {
            finished,
            delivered: Vec::new(),
            ending,
        }
    }

    /// The row as it is to be stored, or `None` if nothing is left.
    pub(super) fn apply(&self, mut entry: Entry, pace: &Pace, now: i64) -> Option<Entry> {
        entry.pending -= self.finished;
        if entry.pending <= 0 {
            return None;
        }
        if self.finished > 0 || matches!(self.ending, Ending::Until(_)) {
            (entry.failures, entry.panics, entry.passes) = (0, 0, 0);
            entry.error.clear();
        }
        let after = |tries: i64, first: Duration, longest: Duration| {
            let delay = backoff(first, longest / 2).nth(tries.clamp(0, 64) as usize);
            now + clock::micros(delay.unwrap_or(longest))
        };
        let retry = after(entry.failures, pace.first_retry, pace.longest_retry);
        let (due_micros, error) = match &self.ending {
            Ending::Done | Ending::Settled => (now, None),
            Ending::Until(micros) => (*micros, None),
            Ending::Hidden => (
                after(entry.passes, pace.first_retry, pace.longest_retry),
                None,
            ),
            Ending::Passed(why) => (
                after(
                    entry.passes,
                    Duration::from_millis(500),
                    Duration::from_secs(60),
                ),
                Some(why),
            ),
            Ending::Panicked(why) if entry.panics + 1 >= MAX_PANICS => (NEVER, Some(why)),
            Ending::Failed(why) | Ending::Panicked(why) => (retry, Some(why)),
            Ending::Dead(why) => (NEVER, Some(why)),
        };
        match self.ending {
            Ending::Done | Ending::Settled | Ending::Until(_) => {}
            Ending::Passed(_) | Ending::Hidden => entry.passes += 1,
            _ => entry.failures += 1,
        }
        entry.panics += i64::from(matches!(self.ending, Ending::Panicked(_)));
        if let Some(error) = error {
            entry.error = error
                .chars()
                .filter(|&c| c != '\0')
                .take(MAX_ERROR_CHARS)
                .collect();
        }
        Some(Entry {
            due_micros,
            claim: 0,
            ..entry
        })
    }
}
