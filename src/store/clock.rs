//! The store's clock, and times as the tables hold them: microseconds since 1970.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::{Time, locked};

pub(crate) fn time(micros: i64) -> Time {
    Time::from_timestamp_micros(micros).unwrap_or(Time::MAX_UTC)
}

/// Stops at a span that no sum with a real time can overflow.
pub(crate) fn micros(span: Duration) -> i64 {
    span.as_micros().min(i64::MAX as u128 / 4) as i64
}

/// How far tests have moved a database's clock ahead. Every flow of this process on that database
/// shares one, as they share the database's own clock.
#[derive(Clone, Default)]
pub(crate) struct ClockOffset(Arc<AtomicI64>);

impl ClockOffset {
    /// `database` is any text that tells it from the others.
    pub fn of(database: String) -> Self {
        static OFFSETS: Mutex<BTreeMap<String, ClockOffset>> = Mutex::new(BTreeMap::new());
        match cfg!(feature = "testing") {
            true => locked(&OFFSETS).entry(database).or_default().clone(),
            false => Self::default(),
        }
    }

    pub fn micros(&self) -> i64 {
        self.0.load(SeqCst)
    }

    /// Lets the testing kit start each run at the same time.
    #[cfg(feature = "testing")]
    pub fn set(&self, offset_micros: i64) {
        self.0.store(offset_micros, SeqCst);
    }

    /// Stops at 5,000 years, so that the time still fits every database's date-time columns.
    #[cfg(feature = "testing")]
    pub fn advance(&self, by: Duration) {
        let most = micros(Duration::from_hours(5_000 * 365 * 24));
        _ = (self.0).fetch_update(SeqCst, SeqCst, |ahead| Some(most.min(ahead + micros(by))));
    }

    /// Follows a test in another process that has moved the clock further.
    #[cfg(feature = "testing")]
    pub fn catch_up(&self, offset_micros: i64) {
        self.0.fetch_max(offset_micros, SeqCst);
    }
}
