//! How a claim ended, and what that does to its row.

use std::time::Duration;

use super::Pace;
use crate::store::clock;
use crate::store::due::{self, Entry, NEVER};
use crate::store::outbox::Settled;
use crate::tx::backoff;

/// An item whose handler has panicked this often is a dead letter.
pub(crate) const MAX_PANICS: i64 = 3;
const MAX_ERROR_CHARS: usize = 1000;

/// How the work on a claim ended.
#[derive(Clone, Debug, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum ClaimEnd {
    /// Nothing went wrong. If the row has more items, it is due again at once.
    Done,
    /// The work never began, and the row goes back to this due time.
    NotStarted(i64),
    /// The work's own transaction has released, replaced or deleted the row.
    AlreadyStored,
    /// The row is to become this one, or to be deleted.
    Replace(Option<Entry>),
    /// There is nothing more to do before this time.
    WaitUntil(i64),
    /// It is held up by something that is no fault of its own, such as a document that this worker
    /// cannot see.
    HeldUp,
    /// It is tried again after a back-off, and no sooner than the duration.
    Failed(String, Duration),
    Panicked(String),
    Dead(String),
    /// This version of the application cannot read it, and leaves it for one that can.
    #[strum(serialize = "passed")]
    NotUnderstood(String),
}

impl ClaimEnd {
    pub fn failed(reason: impl std::fmt::Display) -> Self {
        Self::Failed(reason.to_string(), Duration::ZERO)
    }

    /// Why it went wrong, if it did.
    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Failed(why, _)
            | Self::Panicked(why)
            | Self::Dead(why)
            | Self::NotUnderstood(why) => Some(why),
            _ => None,
        }
    }
}

/// What a handler did with a claim.
#[derive(Clone)]
pub(crate) struct WorkResult {
    /// The effects that it finished with.
    pub settled: Vec<Settled>,
    /// How many effects the row counts that someone has deleted from the outbox.
    pub missing: i64,
    /// What became of the item after the settled ones.
    pub end: ClaimEnd,
    /// When that item was first tried, or 0 if it has not been. `None` keeps what the claim noted.
    pub first_try_micros: Option<i64>,
    /// The reason is the application's own. Any other may quote stored data, and is not logged.
    pub has_handlers_reason: bool,
}

impl From<ClaimEnd> for WorkResult {
    fn from(end: ClaimEnd) -> Self {
        Self {
            settled: Vec::new(),
            missing: 0,
            end,
            first_try_micros: None,
            has_handlers_reason: false,
        }
    }
}

/// A reason as the `error` column holds it. It is never empty, because that means no error.
pub(crate) fn storable(reason: &str) -> String {
    let kept = reason.chars().filter(|&c| c != '\0').take(MAX_ERROR_CHARS);
    let kept: String = kept.collect();
    if kept.trim().is_empty() {
        "no reason was given".into()
    } else {
        kept
    }
}

impl WorkResult {
    /// Hands back a row that was claimed as `entry`.
    pub fn not_started(entry: &Entry) -> Self {
        Self {
            first_try_micros: Some(entry.first_try_micros),
            ..ClaimEnd::NotStarted(entry.due_micros).into()
        }
    }

    /// Logs and counts a failure.
    pub fn log(&self, queue: &str, document: &str) {
        let Some(reason) = self.end.reason() else {
            return;
        };
        let (ending, reason) = (
            <&str>::from(&self.end),
            self.has_handlers_reason.then(|| storable(reason)),
        );
        let labels = [("queue", queue.to_owned()), ("ending", ending.to_owned())];
        metrics::counter!("onceflow_queue_failures_total", &labels).increment(1);
        let reason = reason.as_deref().map(tracing::field::debug);
        tracing::warn!(queue, ?document, ending, reason, "due work did not succeed");
    }

    /// The same result with its text in ASCII, which a database of any encoding can store.
    pub(super) fn in_ascii(mut self) -> Self {
        use ClaimEnd::{Dead, Failed, NotUnderstood, Panicked};
        let escape = |text: &mut String| {
            let escaped = |c: char| match c.is_ascii() {
                true => c.to_string(),
                false => c.escape_unicode().to_string(),
            };
            *text = text.chars().map(escaped).collect();
        };
        self.settled
            .iter_mut()
            .for_each(|effect| escape(&mut effect.error));
        if let Failed(why, _) | Panicked(why) | Dead(why) | NotUnderstood(why) = &mut self.end {
            escape(why);
        }
        self
    }

    /// The row as it is to be stored, or `None` if nothing is left.
    pub(super) fn apply(&self, mut entry: Entry, pace: &Pace, now: i64) -> Option<Entry> {
        entry.pending -= self.settled.len() as i64 + self.missing;
        if entry.pending <= 0 {
            return None;
        }
        if !self.settled.is_empty() || matches!(self.end, ClaimEnd::WaitUntil(_)) {
            entry.clear_failures();
        }
        entry.claim = 0;
        entry.first_try_micros = self.first_try_micros.unwrap_or(entry.first_try_micros);
        let back_off = |tries: i64, first: Duration, longest: Duration| {
            let delay = backoff(first, longest / 2).nth(tries.clamp(0, 64) as usize);
            now + clock::micros(delay.unwrap_or(longest))
        };
        // The back-off never goes past the end of the retry window, so that the item becomes a dead
        // letter on time.
        let retry = |failures, least: Duration| {
            let due = back_off(failures, pace.first_retry, pace.longest_retry);
            let window_end = match entry.first_try_micros {
                0 => NEVER,
                first_try => first_try + clock::micros(pace.retry_window),
            };
            due.max(now + clock::micros(least)).min(window_end)
        };
        entry.due_micros = match &self.end {
            ClaimEnd::Replace(row) => return row.clone(),
            ClaimEnd::Done | ClaimEnd::AlreadyStored => due::at_once(now),
            ClaimEnd::NotStarted(micros) | ClaimEnd::WaitUntil(micros) => *micros,
            ClaimEnd::HeldUp => back_off(entry.passes, pace.first_retry, pace.longest_retry),
            ClaimEnd::NotUnderstood(_) => back_off(
                entry.passes,
                Duration::from_millis(500),
                Duration::from_secs(60),
            ),
            ClaimEnd::Failed(_, least) => retry(entry.failures, *least),
            ClaimEnd::Panicked(_) if entry.panics + 1 < MAX_PANICS => {
                retry(entry.failures, Duration::ZERO)
            }
            ClaimEnd::Panicked(_) | ClaimEnd::Dead(_) => NEVER,
        };
        match self.end {
            ClaimEnd::HeldUp | ClaimEnd::NotUnderstood(_) => entry.passes += 1,
            ClaimEnd::Failed(..) | ClaimEnd::Panicked(_) | ClaimEnd::Dead(_) => entry.failures += 1,
            _ => {}
        }
        entry.panics += i64::from(matches!(self.end, ClaimEnd::Panicked(_)));
        if let Some(reason) = self.end.reason() {
            entry.error = storable(reason);
        }
        Some(entry)
    }
}
