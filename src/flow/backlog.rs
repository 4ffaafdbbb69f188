//! How much waits in the due queues, for callers and for the metrics.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Documents;
use crate::store::timers::TimerKind;
use crate::store::{Session, backlog, due, outbox};
use crate::tx::Context;
use crate::{Result, Workflow};

/// The size of a workflow's outbox, or of its timers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Backlog {
    /// Effects in the outbox, or timers that have yet to fire, dead letters included.
    pub pending: u64,
    /// Documents whose last try failed, and will be repeated.
    pub failing: u64,
    /// Documents with a dead letter.
    pub dead: u64,
    /// The age of the oldest effect that is not delivered, or how long the most overdue timer has
    /// waited for a worker.
    pub lag: Duration,
}

/// The backlog of each queue that holds anything: of all, or of `queue` and the channels under it.
pub(crate) async fn by_queue(
    session: &Session,
    queue: Option<&str>,
) -> Result<HashMap<String, Backlog>> {
    let totals = backlog::totals(session, queue).await?;
    let oldest = match queue.map(|queue| queue.strip_prefix(&outbox::queue(""))) {
        Some(None) => HashMap::new(),
        workflow => backlog::oldest_effects(session, workflow.flatten()).await?,
    };
    let now = session.now().await?;
    let summarise = |totals: backlog::QueueTotals| {
        // An effect that is due has a time far in the past, which says nothing of its age.
        let is_effect = totals.queue.starts_with(&outbox::queue(""));
        let otherwise = if is_effect {
            now
        } else {
            totals.first_due_micros
        };
        let since = oldest.get(&totals.queue).copied().unwrap_or(otherwise);
        let backlog = Backlog {
            pending: totals.pending as u64,
            failing: totals.failing as u64,
            dead: totals.dead as u64,
            lag: Duration::from_micros(now.saturating_sub(since).max(0) as u64),
        };
        (totals.queue, backlog)
    };
    Ok(totals.into_iter().map(summarise).collect())
}

/// Keeps the gauges of these queues up to date. It never returns.
pub(super) async fn publish(context: &Arc<Context>, queues: &[String]) {
    loop {
        let started = Instant::now();
        // A worker logs whatever is wrong with the database.
        if let Ok(backlogs) = async { by_queue(&context.reader().await?, None).await }.await {
            for queue in queues {
                let backlog = backlogs.get(queue).copied().unwrap_or_default();
                let mut labels = vec![("queue", queue.clone())];
                labels.extend(
                    context
                        .store
                        .schema()
                        .map(|name| ("schema", name.to_owned())),
                );
                metrics::gauge!("onceflow_queue_backlog", &labels).set(backlog.pending as f64);
                metrics::gauge!("onceflow_queue_failing", &labels).set(backlog.failing as f64);
                metrics::gauge!("onceflow_queue_dead_letters", &labels).set(backlog.dead as f64);
                metrics::gauge!("onceflow_queue_lag_seconds", &labels).set(backlog.lag);
            }
        }
        // Counting a large backlog loads the database, so the pause grows with the time that it
        // took.
        let pause =
            (started.elapsed() * 50).clamp(Duration::from_secs(5), Duration::from_secs(120));
        tokio::time::sleep(pause).await;
    }
}

impl<W: Workflow> Documents<W> {
    /// The size of this workflow's outbox, on all of its channels and for all of its subscribers.
    pub async fn effect_backlog(&self) -> Result<Backlog> {
        self.backlog(&[outbox::queue(W::NAME)]).await
    }

    /// How many timeouts and scheduled commands this workflow's documents have.
    pub async fn timer_backlog(&self) -> Result<Backlog> {
        self.backlog(&TimerKind::BOTH.map(|kind| kind.queue(W::NAME)))
            .await
    }

    async fn backlog(&self, queues: &[String]) -> Result<Backlog> {
        let (reader, mut sum) = (self.0.context.reader().await?, Backlog::default());
        for queue in queues {
            for (queue, backlog) in by_queue(&reader, Some(queue)).await? {
                if due::is_of_workflow(&queue, W::NAME) {
                    sum.pending += backlog.pending;
                    sum.failing += backlog.failing;
                    sum.dead += backlog.dead;
                    sum.lag = sum.lag.max(backlog.lag);
                }
            }
        }
        Ok(sum)
    }
}
