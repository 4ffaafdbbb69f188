//! Figures that may take long to work out, such as counts over a million rows.
//!
//! A page never waits for one past its deadline. The query goes on in the background, and the page
//! shows the last result with its age, or says that there is none yet. A quick query runs for every
//! page, so on small tables nothing is ever out of date.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use onceflow::Error;
use onceflow::admin::{
    Activity, Count, Incident, IncidentKind, Located, Page, Paging, SpentKey, Totals, Waiting,
};
use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;

/// The result of a query that takes longer than this is kept.
const SLOW: Duration = Duration::from_millis(100);
/// It is kept for this many times as long as it took, so that the database mostly rests.
const REST_FACTOR: u32 = 10;
const LONGEST_REST_AFTER_ERROR: Duration = Duration::from_secs(5);
/// The rest of the pool stays free for the application.
const QUERIES_AT_ONCE: usize = 3;
const RESULTS_KEPT: usize = 256;

pub struct Figures {
    pub counts: FigureCache<&'static str, Vec<Count>>,
    pub activity: FigureCache<Duration, Activity>,
    pub totals: FigureCache<(), BTreeMap<&'static str, Totals>>,
    /// By workflow, state and least age. With no age they are in the order of their ids.
    pub documents: FigureCache<(&'static str, String, Option<Duration>, Paging), Page<Waiting>>,
    pub incidents: FigureCache<(Option<IncidentKind>, Paging), Page<Incident>>,
    pub related: FigureCache<(&'static str, String), Vec<Located>>,
    pub keys: FigureCache<(String, Paging), Page<SpentKey>>,
}

impl Figures {
    pub fn new() -> Self {
        let permits = Arc::new(Semaphore::new(QUERIES_AT_ONCE));
        Self {
            counts: FigureCache::new(&permits),
            activity: FigureCache::new(&permits),
            totals: FigureCache::new(&permits),
            documents: FigureCache::new(&permits),
            incidents: FigureCache::new(&permits),
            related: FigureCache::new(&permits),
            keys: FigureCache::new(&permits),
        }
    }

    /// For after an action, so that its operator is not shown the incident that they have just mended.
    pub fn forget_incidents(&self) {
        self.incidents.slots.clear();
        self.totals.slots.clear();
    }
}

/// What a page gets.
pub struct Figure<V> {
    /// `None` until the first query has ended.
    pub value: Option<Arc<V>>,
    /// How long ago the query began, if that was before the page was asked for.
    pub age: Option<Duration>,
}

pub struct FigureCache<K, V> {
    slots: quick_cache::sync::Cache<K, watch::Sender<FigureSlot<V>>>,
    permits: Arc<Semaphore>,
}

struct FigureSlot<V> {
    last: Option<Finished<V>>,
    is_running: bool,
}

struct Finished<V> {
    result: Result<Arc<V>, Error>,
    began: Instant,
    took: Duration,
}

impl<V> Finished<V> {
    fn is_fresh(&self) -> bool {
        let rest = match self.result {
            _ if self.took < SLOW => return false,
            Ok(_) => self.took * REST_FACTOR,
            Err(_) => LONGEST_REST_AFTER_ERROR,
        };
        self.began.elapsed() < self.took + rest
    }
}

impl<K: Eq + Hash + Clone, V: Send + Sync + 'static> FigureCache<K, V> {
    fn new(permits: &Arc<Semaphore>) -> Self {
        Self {
            slots: quick_cache::sync::Cache::new(RESULTS_KEPT),
            permits: permits.clone(),
        }
    }

    /// Starts `query` unless its result is fresh or on its way, and waits for it until `deadline`.
    pub async fn get(
        &self,
        key: K,
        deadline: Instant,
        query: impl Future<Output = Result<V, Error>> + Send + 'static,
    ) -> Result<Figure<V>, Error> {
        let empty = || {
            let (last, is_running) = (None, false);
            Ok::<_, Error>(watch::Sender::new(FigureSlot { last, is_running }))
        };
        let (slot, asked) = (self.slots.get_or_insert_with(&key, empty)?, Instant::now());
        let is_due = slot.send_if_modified(|slot| {
            let is_due = !slot.is_running && !slot.last.as_ref().is_some_and(Finished::is_fresh);
            slot.is_running |= is_due;
            is_due
        });
        if is_due {
            tokio::spawn(run(slot.clone(), self.permits.clone(), query));
        }
        let mut watcher = slot.subscribe();
        let ended = async { _ = watcher.wait_for(|slot| !slot.is_running).await };
        _ = tokio::time::timeout_at(deadline, ended).await;

        let slot = slot.borrow();
        let last = slot.last.as_ref();
        let earlier = last.filter(|last| last.began + last.took < asked);
        Ok(Figure {
            value: last.map(|last| last.result.clone()).transpose()?,
            age: earlier.map(|last| last.began.elapsed()),
        })
    }
}

async fn run<V: Send + Sync + 'static>(
    slot: watch::Sender<FigureSlot<V>>,
    permits: Arc<Semaphore>,
    query: impl Future<Output = Result<V, Error>> + Send + 'static,
) {
    let _permit = permits.acquire().await;
    let began = Instant::now();
    // In a task of its own, so that a panic ends as an error and the slot is not left running.
    let result = tokio::spawn(query).await;
    let outcome = Finished {
        result: (result.unwrap_or_else(|panic| Err(Error::other(panic)))).map(Arc::new),
        began,
        took: began.elapsed(),
    };
    slot.send_replace(FigureSlot {
        last: Some(outcome),
        is_running: false,
    });
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    async fn must_not_run() -> Result<u32, Error> {
        panic!("the cache started a query that it did not need")
    }

    #[tokio::test]
    async fn a_page_does_not_wait_for_a_slow_figure_and_later_gets_it_with_its_age() {
        let cache = FigureCache::new(&Arc::new(Semaphore::new(1)));
        let (finish, finished) = oneshot::channel();
        let slow = async { finished.await.map_err(Error::other) };
        let first = cache.get((), Instant::now(), slow).await.unwrap();
        assert_eq!(first.value, None);

        let soon = Instant::now() + 5 * SLOW;
        let second = cache.get((), soon, must_not_run()).await.unwrap();
        assert_eq!(second.value, None);

        finish.send(7).unwrap();
        let much_later = Instant::now() + Duration::from_mins(1);
        let awaited = cache.get((), much_later, must_not_run()).await.unwrap();
        assert_eq!((awaited.value, awaited.age), (Some(7.into()), None));

        let kept = cache.get((), much_later, must_not_run()).await.unwrap();
        assert_eq!(kept.value, Some(7.into()));
        assert!(kept.age >= Some(SLOW));
    }
}
