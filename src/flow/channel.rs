//! A channel's name, and how its effects are delivered.

use std::time::Duration;

use crate::queue::{Pace, Rate};

/// A named queue of effects, with the settings for its handler. Give each outside service its own,
/// so that one that is down does not hold up the others.
///
/// Wherever one is wanted, its name will do. `Channel::default()` is the channel of the effects
/// that name none. What is not set here is taken from the [`Workers`](crate::Workers).
///
/// ```
/// # use onceflow::Channel; use std::time::Duration;
/// let mail = Channel::named("mail")
///     .concurrency(4)
///     .rate_limit(10, Duration::from_secs(1))
///     .retry_window(Duration::from_hours(72));
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Channel {
    pub(super) name: Option<&'static str>,
    concurrency: Option<usize>,
    backoff: Option<(Duration, Duration)>,
    retry_window: Option<Duration>,
    rate: Option<Rate>,
    pub(super) handler_timeout: Option<Duration>,
}

impl Channel {
    /// One of the workflow's [`CHANNELS`](crate::Workflow::CHANNELS) or
    /// [`SUBSCRIBERS`](crate::Workflow::SUBSCRIBERS).
    pub fn named(name: &'static str) -> Self {
        Self {
            name: Some(name),
            ..Self::default()
        }
    }

    /// As [`Workers::concurrency`](crate::Workers::concurrency), for this channel.
    pub fn concurrency(mut self, documents: usize) -> Self {
        self.concurrency = Some(documents);
        self
    }

    /// As [`Workers::backoff`](crate::Workers::backoff), for this channel.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.backoff = Some((first, longest));
        self
    }

    /// As [`Workers::handler_timeout`](crate::Workers::handler_timeout), for this channel.
    pub fn handler_timeout(mut self, timeout: Duration) -> Self {
        self.handler_timeout = Some(timeout);
        self
    }

    /// Sets for how long after its first try an effect is tried again: 23 hours by default. Then
    /// it is a dead letter. Keep this below the time for which the receiver remembers an idempotency
    /// key, or a late try could act twice. With `Duration::MAX` it is tried for ever.
    pub fn retry_window(mut self, window: Duration) -> Self {
        self.retry_window = Some(window);
        self
    }

    /// Keeps within a service's quota, by starting at most `calls` handlers in any span of `per`,
    /// in all processes together. There is no limit by default.
    pub fn rate_limit(mut self, calls: u32, per: Duration) -> Self {
        self.rate = Some(Rate { calls, per });
        self
    }

    pub(super) fn pace(&self, defaults: Pace) -> Pace {
        let (first_retry, longest_retry) = self
            .backoff
            .unwrap_or((defaults.first_retry, defaults.longest_retry));
        Pace {
            concurrency: self.concurrency.unwrap_or(defaults.concurrency),
            first_retry,
            longest_retry,
            retry_window: self.retry_window.unwrap_or(Duration::from_hours(23)),
            rate: self.rate,
            ..defaults
        }
    }
}

impl From<&'static str> for Channel {
    fn from(name: &'static str) -> Self {
        Self::named(name)
    }
}
