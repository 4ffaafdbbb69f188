//! The one clock that rules, timers, leases, history and retention go by.

use super::Flow;
use crate::store::clock;
use crate::{Result, Time, Tx};

impl Flow {
    /// The time on the store's clock. Use it instead of this host's clock to work out a moment
    /// for a timer, so that the two agree, in tests as well.
    pub async fn now(&self) -> Result<Time> {
        Ok(clock::time(self.context.reader().await?.now().await?))
    }

    /// For tests: moves the store's clock forward, for every `Flow` on this database. Rules, timers,
    /// back-offs, leases, history and retention all see the new time. Another process that is built
    /// with the `testing` feature sees it when its workers next poll.
    ///
    /// It runs no work by itself. Follow it with [`Workers::drain`](crate::Workers::drain).
    #[cfg(feature = "testing")]
    pub async fn fast_forward(&self, by: std::time::Duration) -> Result<()> {
        crate::queue::follow_test_clock(&self.context).await?;
        let offset = &self.context.store.clock_offset;
        offset.advance(by);
        let share = async |session: &crate::store::Session| {
            crate::store::leases::share_clock_offset(session, offset.micros()).await
        };
        self.context.autocommit(share).await
    }
}

impl Tx {
    /// As [`Flow::now`].
    pub async fn now(&self) -> Result<Time> {
        let _exclusive = self.exclusive().await?;
        Ok(clock::time(self.session().now().await?))
    }
}
