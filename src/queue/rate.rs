//! A channel's rate limit. All processes share it, through a row in the lease table.

use std::time::Duration;

use crate::Result;
use crate::store::{Session, clock, leases};

/// At most `calls` in any span of `per`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rate {
    pub calls: u32,
    pub per: Duration,
}

impl Rate {
    /// Takes up to `wanted` calls. Gives how many it got, and when the next may be made.
    pub async fn take(
        self,
        session: &Session,
        queue: &str,
        wanted: usize,
        now: i64,
    ) -> Result<(usize, i64)> {
        let used_until = leases::lock_rate(session, queue).await?.max(now);
        let (granted, used_until, next) = self.grant(used_until, wanted, now);
        leases::use_rate_until(session, queue, used_until).await?;
        Ok((granted, next))
    }

    /// Each call moves `used_until` on by one interval. A burst of up to a tenth of the calls is
    /// allowed, so that a worker need not wake for each call. The interval is made longer to match,
    /// so that no span of `per` has more than `calls`.
    fn grant(self, used_until: i64, wanted: usize, now: i64) -> (usize, i64, i64) {
        let calls = i64::from(self.calls);
        let burst = (calls / 10).max(1);
        let interval = (clock::micros(self.per) + calls - burst) / (calls - burst + 1);
        let free = (now + burst * interval - used_until) / interval;
        let granted = free.clamp(0, wanted as i64);
        let used_until = used_until + granted * interval;
        (
            granted as usize,
            used_until,
            used_until - (burst - 1) * interval,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_second_has_more_calls_than_the_limit_and_most_are_used() {
        for calls in [1, 2, 9, 10, 25, 1000] {
            let rate = Rate {
                calls,
                per: Duration::from_secs(1),
            };
            let (mut made, mut used_until, mut now) = (Vec::new(), 0, 0);
            while now < 10_000_000 {
                let (granted, until, next) = rate.grant(used_until.max(now), 10_000, now);
                made.extend(std::iter::repeat_n(now, granted));
                (used_until, now) = (until, next);
            }
            let mut spans = made.windows(calls as usize + 1);
            assert!(
                spans.all(|span| span[calls as usize] - span[0] >= 1_000_000),
                "{calls}"
            );
            assert!(made.len() as u32 >= 9 * calls, "{calls}: {}", made.len());
        }
    }
}
