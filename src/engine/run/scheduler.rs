//! Requests wait here in a line for each document, until a lane takes them as a batch or they go
//! alone. Both run in tasks of their own, so that no caller can drop a transaction half-way.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use futures_util::FutureExt;
use tokio::runtime::{self, Handle};
use tokio::sync::{Semaphore, oneshot};

use super::{alone, shared};
use crate::engine::request::{Answer, Request};
use crate::store::Settings;
use crate::tx::{Context, refuse_inside_tx};
use crate::{Error, Result, locked};

const MAX_BATCH_REQUESTS: usize = 512;
const MAX_BATCH_BYTES: usize = 4 << 20;
/// One batch is decided while another is written. More lanes would only make the batches smaller.
const USUAL_LANES: usize = 2;
/// Another lane starts once this many documents are waiting for each that runs.
const BACKLOG_PER_LANE: usize = 64;
/// The usual lanes divide the documents among them, unless there are fewer than this.
const LEAST_SHARE: usize = 32;

pub(crate) struct Scheduler {
    /// A queue's tasks end with its runtime, so it must serve only callers that end with it too.
    queues: Mutex<HashMap<runtime::Id, Queue>>,
    max_lanes: usize,
    /// Requests that go alone wait for one of these, for as long as it takes. Waiting for a
    /// connection has a time limit.
    alone_permits: Semaphore,
}

/// A workflow and a document.
type Line = (&'static str, Arc<str>);

pub(super) struct Job {
    pub request: Arc<dyn Request>,
    /// When it stops waiting for locks.
    deadline: Instant,
    /// What its caller gave to `with_setting`.
    settings: Settings,
    reply: Option<Box<dyn FnOnce(Result<Answer>) + Send + Sync>>,
}

/// Jobs from the head of one line, of which at least the first has to run alone.
pub(super) struct Aside {
    pub line: Line,
    pub jobs: VecDeque<Job>,
    /// It met a lock that another transaction holds.
    pub is_held: bool,
}

#[derive(Default)]
struct Queue {
    /// Every document that has jobs waiting or running.
    lines: HashMap<Line, VecDeque<Job>>,
    /// In the order in which they get a lane.
    kinds: VecDeque<Kind>,
    /// Lines to be given a task of their own.
    going_alone: Vec<Aside>,
    lanes: usize,
    /// Lanes that have answered their callers, and will take a batch in a moment.
    resting_lanes: usize,
}

/// One workflow's commands, or its creates. A batch of one kind takes the fewest statements.
struct Kind {
    name: (&'static str, bool),
    /// Its lines that have jobs waiting and none running.
    ready: VecDeque<Line>,
    /// How many batches of it are running.
    batches: usize,
    /// It takes from shared rows, such as stock. A second batch would only wait for the first one's
    /// locks, so it is better off growing meanwhile.
    is_serial: bool,
}

impl Kind {
    fn can_start(&self) -> bool {
        let is_its_turn = !self.is_serial || self.batches == 0;
        is_its_turn && !self.ready.is_empty()
    }
}

impl Job {
    pub fn line(&self) -> Line {
        (self.request.workflow(), self.request.document().clone())
    }

    pub fn is_overdue(&self) -> bool {
        Instant::now() >= self.deadline
    }

    pub fn answer(mut self, answer: Result<Answer>) {
        let reply = self.reply.take();
        // First, so that its caller finds room for the next request.
        drop(self);
        if let Some(reply) = reply {
            reply(answer);
        }
    }

    /// Settings last for a whole transaction, so a request that has any needs one of its own.
    fn goes_alone(&self) -> bool {
        self.request.user_sql().get().is_some() || !self.settings.is_empty()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.request.hints().waiting.fetch_sub(1, Relaxed);
    }
}

impl Queue {
    /// Lets the first jobs of a line start, when none of the line's are running.
    fn open(&mut self, line: Line) {
        let Entry::Occupied(mut entry) = self.lines.entry(line.clone()) else {
            return;
        };
        let Some(first) = entry.get().front() else {
            entry.remove();
            return;
        };
        if first.goes_alone() {
            let count = entry
                .get()
                .iter()
                .take_while(|job| job.goes_alone())
                .count();
            let jobs = entry.get_mut().drain(..count.max(1)).collect();
            return self.going_alone.push(Aside {
                line,
                jobs,
                is_held: false,
            });
        }
        let name = (line.0, first.request.is_create());
        let is_serial = first.request.hints().counts[usize::from(name.1)].load(Relaxed);
        match self.kinds.iter_mut().find(|kind| kind.name == name) {
            Some(kind) => {
                kind.ready.push_back(line);
                kind.is_serial = is_serial;
            }
            None => self.kinds.push_back(Kind {
                name,
                ready: [line].into(),
                batches: 0,
                is_serial,
            }),
        }
    }

    /// The next batch, and its lines. With one lane there is only one commit to share, so it takes
    /// jobs of every kind.
    fn take(&mut self, max_lanes: usize) -> (Vec<Job>, Vec<Line>) {
        let share = self
            .lines
            .len()
            .div_ceil(max_lanes.min(USUAL_LANES))
            .max(LEAST_SHARE);
        let (mut jobs, mut taken, mut bytes) = (Vec::new(), Vec::new(), 0);
        let has_room =
            |jobs: &[Job], bytes| jobs.len() < MAX_BATCH_REQUESTS && bytes < MAX_BATCH_BYTES;
        while let Some(mut kind) = self
            .kinds
            .iter()
            .position(Kind::can_start)
            .and_then(|at| self.kinds.remove(at))
        {
            let most_lines = if kind.is_serial { usize::MAX } else { share };
            kind.batches += usize::from(jobs.is_empty());
            while let Some(line) = kind
                .ready
                .pop_front_if(|_| taken.len() < most_lines && has_room(&jobs, bytes))
            {
                let waiting = self.lines.entry(line.clone()).or_default();
                while let Some(job) =
                    waiting.pop_front_if(|job| job.settings.is_empty() && has_room(&jobs, bytes))
                {
                    bytes += job.request.bytes();
                    jobs.push(job);
                }
                taken.push(line);
            }
            let is_full = !kind.ready.is_empty();
            self.kinds.push_back(kind);
            if is_full || max_lanes > 1 {
                break;
            }
        }
        (jobs, taken)
    }

    fn needs_lane(&self, max_lanes: usize) -> bool {
        let startable = self.kinds.iter().filter(|kind| kind.can_start());
        let ready: usize = startable.map(|kind| kind.ready.len()).sum();
        let is_backed_up = ready > BACKLOG_PER_LANE * self.lanes;
        let allowed = if is_backed_up {
            max_lanes
        } else {
            max_lanes.min(USUAL_LANES)
        };
        ready > 0 && self.resting_lanes == 0 && self.lanes < allowed
    }
}

impl Scheduler {
    pub fn new(context: &Context) -> Arc<Self> {
        let (store, connections) = (&context.store, context.store.share());
        // The one writer has a queue of its own, in which each request waits until its deadline.
        let (max_lanes, alone) = match store.has_one_writer() {
            true => (1, Semaphore::MAX_PERMITS),
            false => (connections, connections),
        };
        Arc::new(Self {
            queues: Mutex::default(),
            max_lanes,
            alone_permits: Semaphore::new(alone),
        })
    }

    /// Queues the request now. It runs, and `finish` sees its answer, whether or not the returned
    /// future is awaited.
    pub fn submit<T, F>(
        self: &Arc<Self>,
        context: &Arc<Context>,
        request: Arc<dyn Request>,
        finish: F,
    ) -> Result<impl Future<Output = Result<T>> + use<T, F>>
    where
        T: Send + 'static,
        F: FnOnce(Result<Answer>) -> Result<T> + Send + Sync + 'static,
    {
        refuse_inside_tx(context)?;
        if context.tasks.is_closed() {
            return Err(Error::ShutDown);
        }
        let (sender, receiver) = oneshot::channel();
        let (limits, waiting) = (
            &context.limits,
            request.hints().waiting.fetch_add(1, Relaxed),
        );
        let job = Job {
            request,
            deadline: Instant::now() + limits.bounded_lock_wait(),
            settings: Settings::ambient(),
            reply: Some(Box::new(move |answer| _ = sender.send(finish(answer)))),
        };
        if waiting >= limits.queued_commands {
            return Err(Error::Overloaded(limits.queued_commands));
        }
        self.change_queue(context, |queue| match queue.lines.entry(job.line()) {
            Entry::Occupied(line) => line.into_mut().push_back(job),
            Entry::Vacant(line) => {
                let line = line.insert_entry([job].into()).key().clone();
                queue.open(line);
            }
        });
        let lost = || Error::CommitUnknown(sea_orm::DbErr::Custom("the runtime shut down".into()));
        Ok(receiver.map(move |answer| answer.unwrap_or_else(|_| Err(lost()))))
    }

    /// Changes this runtime's queue, and then starts the tasks that it needs.
    fn change_queue<T>(
        self: &Arc<Self>,
        context: &Arc<Context>,
        change: impl FnOnce(&mut Queue) -> T,
    ) -> T {
        let runtime = Handle::current().id();
        let mut queues = locked(&self.queues);
        let queue = queues.entry(runtime).or_default();
        let result = change(queue);
        let (asides, needs_lane) = (
            std::mem::take(&mut queue.going_alone),
            queue.needs_lane(self.max_lanes),
        );
        queue.lanes += usize::from(needs_lane);
        if queue.lanes == 0 && queue.lines.is_empty() {
            queues.remove(&runtime);
        }
        drop(queues);

        let task = || Task {
            scheduler: self.clone(),
            context: context.clone(),
            runtime: Some(runtime),
        };
        for aside in asides {
            context.tasks.spawn(task().run_alone(aside));
        }
        if needs_lane {
            context.tasks.spawn(task().run_lane());
        }
        result
    }
}

/// Work that has been taken from a queue. If its runtime drops it, the queue goes too.
struct Task {
    scheduler: Arc<Scheduler>,
    context: Arc<Context>,
    /// `None` once it has finished.
    runtime: Option<runtime::Id>,
}

impl Task {
    fn change_queue<T>(&self, change: impl FnOnce(&mut Queue) -> T) -> T {
        self.scheduler.change_queue(&self.context, change)
    }

    /// Runs batch after batch, until nothing is ready.
    async fn run_lane(mut self) {
        let mut was_resting = false;
        loop {
            let (batch, lines) = self.change_queue(|queue| {
                queue.resting_lanes -= usize::from(was_resting && queue.resting_lanes > 0);
                let (batch, lines) = queue.take(self.scheduler.max_lanes);
                queue.lanes -= usize::from(batch.is_empty() && queue.lanes > 0);
                (batch, lines)
            });
            if batch.is_empty() {
                self.runtime = None;
                return;
            }
            let name = (batch[0].request.workflow(), batch[0].request.is_create());
            let asides = shared::run(&self.context, batch).await;
            self.change_queue(|queue| {
                // Both are in the order of the batch.
                let mut asides = asides.into_iter().peekable();
                for line in lines {
                    match asides.next_if(|aside| aside.line == line) {
                        Some(aside) => queue.going_alone.push(aside),
                        None => queue.open(line),
                    }
                }
                if let Some(kind) = queue.kinds.iter_mut().find(|kind| kind.name == name) {
                    kind.batches = kind.batches.saturating_sub(1);
                }
                queue.resting_lanes += 1;
            });
            was_resting = true;
            // The callers that were just answered get to send their next requests first.
            tokio::task::yield_now().await;
        }
    }

    async fn run_alone(
        mut self,
        Aside {
            line,
            mut jobs,
            is_held,
        }: Aside,
    ) {
        while let Some(job) = jobs.pop_front() {
            let permit = match is_held {
                true => None,
                false => self.scheduler.alone_permits.acquire().await.ok(),
            };
            let run = alone::run(&self.context, &job.request, job.deadline, is_held);
            let answer = job.settings.clone().scope(run).await;
            drop(permit);
            if let Err(error @ Error::Conflict(_)) = &answer {
                // They have waited for the same lock, for as long.
                while let Some(behind) = jobs.pop_front_if(|job| job.is_overdue()) {
                    behind.answer(Err(error.clone()));
                }
            }
            job.answer(answer);
            if is_held {
                // The row has come free, so the rest can share a transaction again.
                break;
            }
        }
        self.change_queue(|queue| {
            let waiting = queue.lines.entry(line.clone()).or_default();
            jobs.into_iter()
                .rev()
                .for_each(|job| waiting.push_front(job));
            queue.open(line);
        });
        self.runtime = None;
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        let queue = self
            .runtime
            .and_then(|runtime| locked(&self.scheduler.queues).remove(&runtime));
        drop(queue);
    }
}
