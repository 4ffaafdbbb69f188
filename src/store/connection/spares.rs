//! Keeps a connection for a moment after its use, while calls come back to back. Such a connection
//! is a *spare*.
//!
//! That saves the ping which the pool sends before it hands a connection out, and on a server the
//! round trip for BEGIN. On SQLite it keeps the page cache warm. An idle application keeps no
//! spares, nor does one whose pool is running short.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::pool::Pool;
use super::pooled::Pooled;
use crate::locked;
use crate::store::LockWait;

/// A connection goes back to the pool after this long, however busy it is, so that the pool can
/// apply its own maximum lifetime.
const MAX_HELD: Duration = Duration::from_secs(5);

pub(super) struct Spares {
    pool: Arc<Pool>,
    keep: Duration,
    state: Mutex<SparesState>,
}

#[derive(Default)]
struct SparesState {
    kept: Vec<Spare>,
    last_use: Option<Instant>,
    reaping: bool,
    is_off: bool,
}

struct Spare {
    connection: Pooled,
    /// The lock timeout of its transaction, if one has already begun.
    begun: Option<LockWait>,
    since: Instant,
}

impl Spares {
    pub fn new(pool: Arc<Pool>) -> Self {
        let (keep, state) = (pool.dialect.traits().spare_lifetime, Mutex::default());
        Self { pool, keep, state }
    }

    /// One that is in no transaction, or in one with this `wait`.
    pub fn take(&self, wait: Option<LockWait>) -> Option<Pooled> {
        let kept = &mut locked(&self.state).kept;
        let fits = |spare: &Spare| {
            (spare.begun.is_none() || spare.begun == wait) && spare.since.elapsed() < 5 * self.keep
        };
        Some(kept.remove(kept.iter().rposition(fits)?).connection)
    }

    /// Whether a call that begins now follows another closely.
    pub fn is_busy(&self) -> bool {
        let state = locked(&self.state);
        !state.is_off && state.last_use.is_some_and(|at| at.elapsed() < self.keep)
    }

    #[cfg(feature = "testing")]
    pub fn turn_off(&self) {
        locked(&self.state).is_off = true;
    }

    /// Whether to keep this connection as a spare. It is kept if the pool has room for others, or
    /// if every permit is taken, because then the next holder of this one needs a connection at
    /// once.
    pub fn wants(&self, connection: &Pooled) -> bool {
        let is_awaited = connection
            .permit
            .as_ref()
            .is_some_and(|permit| permit.semaphore().available_permits() == 0);
        connection.back_to_back
            && connection.acquired.elapsed() < MAX_HELD
            && (is_awaited || self.pool.has_room())
    }

    pub fn after_use(self: &Arc<Self>, mut connection: Pooled, keep: bool, wait: Option<LockWait>) {
        let since = Instant::now();
        if !(keep && connection.can_be_reused()) {
            locked(&self.state).last_use = Some(since);
            return;
        }
        // Freed last, so that whoever gets the permit next finds this spare.
        let _permit = connection.permit.take();
        let mut state = locked(&self.state);
        state.last_use = Some(since);
        state.kept.push(Spare {
            begun: wait.filter(|_| connection.in_transaction),
            connection,
            since,
        });
        if !std::mem::replace(&mut state.reaping, true) {
            drop(state);
            tokio::spawn(Reaper(self.clone()).run());
        }
    }
}

/// Returns unused spares to the pool, also when its runtime shuts down.
struct Reaper(Arc<Spares>);

impl Reaper {
    async fn run(self) {
        loop {
            tokio::time::sleep(self.0.keep).await;
            let mut state = locked(&self.0.state);
            state
                .kept
                .retain(|spare| spare.since.elapsed() < self.0.keep);
            if state.last_use.is_none_or(|at| at.elapsed() >= self.0.keep) {
                return;
            }
        }
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        let mut state = locked(&self.0.state);
        state.reaping = false;
        state.kept.clear();
    }
}
