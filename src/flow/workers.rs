//! Runs the relays, the timers and the parked commands.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::handlers::{Parts, Receiver, Typed, Unfit};
use super::relay::{CallSettings, Relay};
use super::{Channel, Delivery, Documents, Flow, Notification, backlog};
use crate::queue::{self, Handler, Pace, Queue, Until, Worker};
use crate::store::{due, outbox, timers};
use crate::{Error, Failure, Result, Workflow, locked};

/// Enough to fill the engine's batches.
const TIMER_CONCURRENCY: usize = 1024;

/// The background work of a [`Flow`]. It fires the timers and judges the parked commands of every
/// registered workflow, and delivers [effects](crate::manual::effects) to the handlers that you
/// give it. At least one process has to run it, and any number may.
///
/// ```
/// use my_app::Orders;
/// use onceflow::{Delivery, Documents, Failure, Flow};
///
/// async fn deliver(delivery: Delivery<Orders>) -> Result<(), Failure> {
///     println!("order {}: {:?}", delivery.document, delivery.effect);
///     Ok(())
/// }
///
/// async fn work(flow: &Flow, orders: &Documents<Orders>) -> onceflow::Result<()> {
///     flow.workers().relay(orders, deliver).run_until(tokio::signal::ctrl_c()).await
/// }
/// ```
#[must_use = "workers do nothing until `run_until` or `drain` is awaited"]
#[derive(Clone)]
pub struct Workers {
    flow: Flow,
    /// A channel that its workflow does not declare is an error, which is reported when they start.
    handlers: Vec<Result<ChannelHandler>>,
    pace: Pace,
    handler_timeout: Duration,
}

#[derive(Clone)]
struct ChannelHandler {
    channel: Arc<outbox::ChannelQueue>,
    settings: Channel,
    receiver: Arc<dyn Receiver>,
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
            retry_window: Duration::MAX,
            rate: None,
        };
        Workers {
            flow: self.clone(),
            handlers: Vec::new(),
            pace,
            handler_timeout: Duration::from_secs(60),
        }
    }
}

impl Workers {
    /// Delivers the effects on a workflow's default channel to `handler`: each at least once, and one
    /// document's in order. No transaction is open while it runs.
    ///
    /// Each call gets a clone of the handler, so an `async move` closure can use what it has captured.
    pub fn relay<W, F>(
        self,
        documents: &Documents<W>,
        handler: impl FnOnce(Delivery<W>) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        W: Workflow,
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.channel(documents, Channel::default(), handler)
    }

    /// As [`relay`](Self::relay), for one of the workflow's [`CHANNELS`](Workflow::CHANNELS), or for
    /// its default channel with settings of its own.
    pub fn channel<W, F>(
        self,
        documents: &Documents<W>,
        channel: impl Into<Channel>,
        handler: impl FnOnce(Delivery<W>) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        W: Workflow,
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.add(
            documents,
            (channel.into(), false),
            |parts| parts.into_delivery(),
            handler,
        )
    }

    /// Tells `handler` of every transition, for one of the workflow's
    /// [`SUBSCRIBERS`](Workflow::SUBSCRIBERS): each at least once, and one document's in order.
    pub fn subscribe<W, F>(
        self,
        documents: &Documents<W>,
        subscriber: impl Into<Channel>,
        handler: impl FnOnce(Notification<W>) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        W: Workflow,
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.add(
            documents,
            (subscriber.into(), true),
            |parts| parts.into_notification(),
            handler,
        )
    }

    fn add<W, Item, F>(
        mut self,
        documents: &Documents<W>,
        (settings, is_subscriber): (Channel, bool),
        decode: fn(Parts<W>) -> Result<Item, Unfit>,
        handler: impl FnOnce(Item) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        W: Workflow,
        Item: Send + 'static,
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let channel = documents
            .0
            .engine
            .binding
            .channel(settings.name, is_subscriber);
        self.handlers.push(channel.map(|channel| ChannelHandler {
            channel: channel.clone(),
            settings,
            receiver: Arc::new(Typed {
                documents: documents.clone(),
                channel: settings.name,
                decode,
                handler,
            }),
        }));
        self
    }

    /// Sets how many calls each channel's handler may have running at once in this process: 1 to
    /// 1,024, and 32 by default. Raise it for a slow service, or lower it to spare one.
    pub fn concurrency(mut self, documents: usize) -> Self {
        self.pace.concurrency = documents;
        self
    }

    /// Sets how long work stays claimed after its process dies, before another process takes it: at
    /// least 100 ms, and 15 s by default. A running process renews its claims. If it stalls for
    /// longer than this, an effect can be delivered twice at once.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.pace.lease = lease;
        self
    }

    /// Sets how often to look for due timers and for other processes' effects: 250 ms by default. A
    /// longer interval makes them later, and queries an idle database less. One statement looks at
    /// all queues.
    pub fn poll_every(mut self, interval: Duration) -> Self {
        self.pace.poll = interval;
        self
    }

    /// Sets how long to wait before trying failed work again. The delay starts at `first` and
    /// doubles up to `longest`, with jitter: 1 s and 10 min by default.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        (self.pace.first_retry, self.pace.longest_retry) = (first, longest);
        self
    }

    /// Sets how long a handler may run, so that a call that hangs does not hold up its document: 60
    /// s by default. After that its future is dropped, and the try has failed.
    pub fn handler_timeout(mut self, timeout: Duration) -> Self {
        self.handler_timeout = timeout;
        self
    }

    /// Works until `stop` completes. Then it lets running handlers finish, stores their results
    /// and hands back what it had claimed. Until then it outlasts database errors, and logs them.
    pub async fn run_until(self, stop: impl Future) -> Result<()> {
        let (context, queues, stopping) =
            (&self.flow.context, self.queues()?, CancellationToken::new());
        let workers = self.start(&queues, &Until::Stopped(stopping.clone()));
        let mut watched: Vec<_> = queues.iter().map(|queue| queue.name.clone()).collect();
        watched.extend(self.channels_without_handler());
        tokio::select! {
            _ = stop => stopping.cancel(),
            () = queue::poll(context, &queues, self.pace.poll) => {}
            () = backlog::publish(context, &watched) => {}
        }
        join_all(workers)
            .await
            .into_iter()
            .try_for_each(|handled| handled.map(drop))
    }

    /// Fires due timers and delivers due effects, and what those lead to, until nothing is due.
    /// What fails is left to its back-off. So is what another transaction, or a rate limit, holds
    /// for over a second. It suits tests and scheduled jobs.
    pub async fn drain(&self) -> Result<()> {
        let queues = self.queues()?;
        loop {
            // If the question fails, each worker meets the error itself, and retries or reports it.
            let with_work = queue::with_work(&self.flow.context, &queues).await;
            let workers = self.start(with_work.as_ref().unwrap_or(&queues), &Until::NothingIsDue);
            let handled = try_join_all(workers).await?;
            if handled.iter().all(|&claims| claims == 0) {
                return Ok(());
            }
        }
    }

    fn start(
        &self,
        queues: &[Arc<Queue>],
        until: &Until,
    ) -> Vec<impl Future<Output = Result<usize>> + use<>> {
        let spawn = |queue: &Arc<Queue>| {
            let worker = Worker::new(self.flow.context.clone(), queue.clone());
            let work = crate::store::Settings::ambient().scope(worker.run(until.clone()));
            let task = AbortOnDropHandle::new(tokio::spawn(work));
            async {
                task.await
                    .unwrap_or_else(|error| Err(Error::Panicked(error.to_string())))
            }
        };
        queues.iter().map(spawn).collect()
    }

    /// Every queue that these workers serve.
    pub(crate) fn queues(&self) -> Result<Vec<Arc<Queue>>> {
        crate::tx::refuse_inside_tx(&self.flow.context)?;
        let handlers: Vec<_> = self.handlers.iter().cloned().collect::<Result<_>>()?;
        let mut receivers = HashMap::new();
        for ChannelHandler {
            channel,
            receiver,
            settings,
        } in &handlers
        {
            let settings = CallSettings {
                timeout: settings.handler_timeout.unwrap_or(self.handler_timeout),
                retry_window: settings.pace(self.pace).retry_window,
            };
            if receivers
                .insert(channel.queue.clone(), (receiver.clone(), settings))
                .is_some()
            {
                return Err(Error::Misuse(format!(
                    "`{}` has two handlers, and each effect would reach only one; put the effects \
                     on separate channels, or do both jobs in one handler",
                    channel.queue
                )));
            }
        }
        let (receivers, mut queues) = (Arc::new(receivers), Vec::new());
        for ChannelHandler {
            channel, settings, ..
        } in handlers
        {
            let relay = Relay {
                context: self.flow.context.clone(),
                channel: channel.clone(),
                receivers: receivers.clone(),
            };
            queues.push(Queue {
                name: channel.queue.clone(),
                pace: settings.pace(self.pace),
                bell: channel.bell.clone(),
                channel: Some(channel),
                handler: Arc::new(relay),
            });
        }
        let plain = |name, concurrency, handler: Arc<dyn Handler>| Queue {
            name,
            pace: Pace {
                concurrency,
                ..self.pace
            },
            channel: None,
            bell: Default::default(),
            handler,
        };
        for (workflow, registered) in locked(&self.flow.workflows).iter() {
            queues.push(plain(
                due::parked_queue(workflow),
                self.pace.concurrency,
                registered.parked(),
            ));
            for kind in timers::TimerKind::BOTH {
                queues.push(plain(
                    kind.queue(workflow),
                    TIMER_CONCURRENCY,
                    registered.timer_queue(kind),
                ));
            }
        }
        self.pace.check()?;
        queues.iter().try_for_each(|queue| queue.pace.check())?;
        Ok(queues.into_iter().map(Arc::new).collect())
    }

    /// Their queues. Another process may well serve them, so a named one is only logged.
    fn channels_without_handler(&self) -> Vec<String> {
        let workflows = locked(&self.flow.workflows);
        let served = self
            .handlers
            .iter()
            .flatten()
            .map(|handler| &handler.channel.queue);
        let channels = workflows.values().flat_map(|workflow| workflow.channels());
        let unserved =
            channels.filter(|channel| !served.clone().any(|queue| *queue == channel.queue));
        let log = |channel: &&Arc<outbox::ChannelQueue>| {
            if channel.name.is_some() {
                tracing::warn!(
                    queue = channel.queue,
                    "these workers have no handler for a channel"
                );
            }
        };
        unserved
            .inspect(log)
            .map(|channel| channel.queue.clone())
            .collect()
    }
}

impl std::fmt::Debug for Workers {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Workers")
            .field("flow", &self.flow)
            .finish_non_exhaustive()
    }
}
