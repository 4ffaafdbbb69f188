//! Runs the relays, the timers and the parked commands.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::dead_letters::backlog;
use super::relay::{Deliver, Relay};
use super::{Delivery, Documents, Flow};
use crate::queue::{Handler, Pace, Until, Worker};
use crate::store::{Bell, due};
use crate::{Error, Failure, Result, Workflow, locked};

/// Enough to fill the engine's batches.
const TIMER_CONCURRENCY: usize = 1024;

type MakeRelay = Arc<dyn Fn(Duration) -> Arc<dyn Handler> + Send + Sync>;

/// The background work of a [`Flow`]: the timers and parked commands of every registered workflow, and a relay for each
/// workflow that is given a handler. Any number of processes may run them.
#[must_use = "workers do nothing until `run_until` or `drain` is awaited"]
#[derive(Clone)]
pub struct Workers {
    flow: Flow,
    relays: Vec<(&'static str, MakeRelay, Bell)>,
    pace: Pace,
    handler_timeout: Duration,
}

impl Flow {
    /// The background work, to be given handlers and then run.
    pub fn workers(&self) -> Workers {
        let pace = Pace {
            concurrency: 32,
            lease: Duration::from_secs(15),
            poll: Duration::from_millis(250),
            first_retry: Duration::from_secs(1),
            longest_retry: Duration::from_secs(600),
        };
        Workers {
            flow: self.clone(),
            relays: Vec::new(),
            pace,
            handler_timeout: Duration::from_secs(60),
        }
    }
}

impl Workers {
    /// Delivers a workflow's effects to `handler`: each at least once, and one document's in order.
    /// No transaction is open while it runs.
    pub fn relay<W, F>(
        mut self,
        documents: &Documents<W>,
        handler: impl Fn(Delivery<W>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        W: Workflow,
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let (documents, bell) = (documents.clone(), documents.0.engine.effects_bell.clone());
        let deliver: Deliver<W> = Arc::new(move |delivery| Box::pin(handler(delivery)));
        let relay = move |timeout| {
            Arc::new(Relay {
                documents: documents.clone(),
                deliver: Arc::clone(&deliver),
                timeout,
            }) as _
        };
        self.relays.retain(|(workflow, ..)| *workflow != W::NAME);
        self.relays.push((W::NAME, Arc::new(relay), bell));
        self
    }

    /// Sets how many documents each relay has in its handler at once: 1 to 1,024, and 32 by default.
    pub fn concurrency(mut self, documents: usize) -> Self {
        self.pace.concurrency = documents;
        self
    }

    /// Sets how long the work of a dead process stays claimed: at least 100 ms, and 15 s by default.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.pace.lease = lease;
        self
    }

    /// Sets how often an idle worker looks for timers and for other processes' effects: 250 ms by default.
    pub fn poll_every(mut self, interval: Duration) -> Self {
        self.pace.poll = interval;
        self
    }

    /// Sets the delay after a first failure, and the most it doubles to: 1 s and 10 min by default.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        (self.pace.first_retry, self.pace.longest_retry) = (first, longest);
        self
    }

    /// Sets how long a handler may run before it is dropped and has failed: 60 s by default.
    pub fn handler_timeout(mut self, timeout: Duration) -> Self {
        self.handler_timeout = timeout;
        self
    }

    /// Works until `stop` completes. Then it lets running handlers finish, stores their results
    /// and hands back what it had claimed. Until then it outlasts database errors, and logs them.
    pub async fn run_until(self, stop: impl Future) -> Result<()> {
        let stopping = CancellationToken::new();
        let workers = self.start(&Until::Stopped(stopping.clone()))?;
        tokio::select! {
            _ = stop => stopping.cancel(),
            () = self.publish_backlogs() => {}
        }
        join_all(workers)
            .await
            .into_iter()
            .try_for_each(|handled| handled.map(drop))
    }

    /// Fires due timers and delivers due effects, and what those lead to, until nothing is due.
    /// What fails is left to its back-off, and what another transaction holds for over a second is
    /// left too. It suits tests and scheduled jobs.
    pub async fn drain(&self) -> Result<()> {
        while try_join_all(self.start(&Until::NothingIsDue)?)
            .await?
            .iter()
            .any(|&handled| handled > 0)
        {}
        Ok(())
    }

    /// As `drain`, one queue at a time, so that the same backlog always ends the same way.
    #[cfg(feature = "testing")]
    pub(crate) async fn drain_in_turn(&self) -> Result<()> {
        loop {
            let mut handled = 0;
            for worker in self.workers()? {
                handled += worker.run(Until::NothingIsDue).await?;
            }
            if handled == 0 {
                return Ok(());
            }
        }
    }

    fn start(&self, until: &Until) -> Result<Vec<impl Future<Output = Result<usize>> + use<>>> {
        let spawn = |worker: Worker| {
            let task = AbortOnDropHandle::new(tokio::spawn(worker.run(until.clone())));
            async {
                task.await
                    .unwrap_or_else(|error| Err(Error::Panicked(error.to_string())))
            }
        };
        Ok(self.workers()?.into_iter().map(spawn).collect())
    }

    fn workers(&self) -> Result<Vec<Worker>> {
        crate::tx::refuse_inside_tx(&self.flow.context)?;
        let millis = |span: Duration| span.as_millis().try_into().unwrap_or(usize::MAX);
        const DAY: usize = 86_400_000;
        Error::check_limit("a relay's concurrency", self.pace.concurrency, 1, 1024)?;
        Error::check_limit(
            "the milliseconds of a lease",
            millis(self.pace.lease),
            100,
            DAY,
        )?;
        Error::check_limit(
            "the milliseconds between polls",
            millis(self.pace.poll),
            1,
            DAY,
        )?;
        Error::check_limit(
            "the milliseconds of the longest back-off",
            millis(self.pace.longest_retry),
            1,
            DAY,
        )?;
        Error::check_limit(
            "the milliseconds of the first back-off",
            millis(self.pace.first_retry),
            1,
            millis(self.pace.longest_retry),
        )?;

        let worker = |queue, handler, pace, bell| {
            Worker::new(self.flow.context.clone(), queue, handler, pace, bell)
        };
        let mut workers = Vec::new();
        for (workflow, relay, bell) in &self.relays {
            workers.push(worker(
                due::effect_queue(workflow),
                relay(self.handler_timeout),
                self.pace,
                Some(bell.subscribe()),
            ));
        }
        for (workflow, registered) in locked(&self.flow.workflows).iter() {
            workers.push(worker(
                due::parked_queue(workflow),
                registered.parked(),
                self.pace,
                None,
            ));
            let pace = Pace {
                concurrency: TIMER_CONCURRENCY,
                ..self.pace
            };
            workers.extend(
                registered
                    .timers()
                    .map(|timers| worker(due::timer_queue(workflow), timers, pace, None)),
            );
        }
        Ok(workers)
    }

    /// Never returns.
    async fn publish_backlogs(&self) {
        loop {
            let workflows: Vec<_> = locked(&self.flow.workflows).keys().copied().collect();
            let started = std::time::Instant::now();
            for queue in workflows.into_iter().flat_map(|name| {
                [
                    due::effect_queue(name),
                    due::timer_queue(name),
                    due::parked_queue(name),
                ]
            }) {
                // A worker has logged whatever is wrong with the database.
                let Ok(backlog) = backlog(&self.flow.context, &queue).await else {
                    continue;
                };
                let labels = [("queue", queue)];
                metrics::gauge!("onceflow_queue_backlog", &labels).set(backlog.pending as f64);
                metrics::gauge!("onceflow_queue_dead_letters", &labels).set(backlog.dead as f64);
                metrics::gauge!("onceflow_queue_lag_seconds", &labels).set(backlog.lag);
            }
            // Counting a large backlog is work too, so it gets a small share of the time.
            tokio::time::sleep(
                (started.elapsed() * 50).clamp(Duration::from_secs(5), Duration::from_secs(120)),
            )
            .await;
        }
    }
}
