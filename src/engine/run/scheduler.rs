//! Queues the requests that are sent on the pool, and decides which of them share a transaction.
//!
//! Each document's jobs wait in the order in which they came, and only one task at a time runs any
//! of them. That task is either a *batcher*, which takes the jobs of many documents and runs them
//! in one transaction, or a task that runs one document's jobs alone. There is no timer: a batch is
//! whatever has arrived while the earlier batches were running.
//!
//! The tasks are spawned, so a caller that stops waiting cannot drop a transaction half-way.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use futures_util::FutureExt;
use tokio::runtime::{self, Handle};
use tokio::sync::{Semaphore, oneshot};

use super::job::{AloneJobs, DocumentAddress, GroupId, Job};
use super::{alone, shared};
use crate::engine::request::{Answer, Request};
use crate::store::Settings;
use crate::tx::{Context, refuse_inside_tx};
use crate::{Error, Result, locked};

const MAX_BATCH_REQUESTS: usize = 512;
const MAX_BATCH_BYTES: usize = 4 << 20;
/// With two batchers, one batch is judged while the other waits for the database. More would only
/// make the batches smaller.
const USUAL_BATCHERS: usize = 2;
/// A further batcher starts once this many documents are waiting for each one that is running.
const BACKLOG_PER_BATCHER: usize = 64;
/// The batchers divide the waiting documents among them, but not into parts smaller than this.
const MIN_DOCUMENTS_PER_BATCH: usize = 32;

pub(crate) struct Scheduler {
    /// Each tokio runtime has its own queue. A queue's tasks die with their runtime, and would
    /// strand the callers on any other.
    queues: Mutex<HashMap<runtime::Id, JobQueue>>,
    max_batchers: usize,
    /// Limits how many requests run alone at once. The others wait here, with no time limit,
    /// because in a burst they would time out if they waited for a connection instead.
    alone_permits: Semaphore,
}

/// The jobs of one runtime.
#[derive(Default)]
struct JobQueue {
    /// The waiting jobs of each document. A document keeps its entry while any of its jobs is
    /// running, which is how a new job knows that it must not start yet.
    documents: HashMap<DocumentAddress, VecDeque<Job>>,
    /// Batchers serve these round-robin.
    groups: VecDeque<Group>,
    /// Jobs that need a task of their own. `change_queue` spawns it once the mutex is released.
    going_alone: Vec<AloneJobs>,
    batchers: usize,
    /// How many batchers have finished a batch and are about to take the next. No new batcher
    /// starts meanwhile, or its batch would be just the first request to arrive.
    resting_batchers: usize,
}

/// The documents that are waiting with one workflow's commands, or with its creates. A batch is
/// taken from one group, because requests that are alike need the fewest statements.
struct Group {
    id: GroupId,
    /// The documents that have jobs waiting and none running.
    ready: VecDeque<DocumentAddress>,
    /// How many of this group's batches are running.
    batches: usize,
    /// The group runs one batch at a time, because its requests use `take` or `give` on rows such
    /// as stock. A second batch would only wait for the first one's locks.
    is_serial: bool,
}

impl Group {
    fn can_start(&self) -> bool {
        let must_wait = self.is_serial && self.batches > 0;
        !must_wait && !self.ready.is_empty()
    }
}

impl JobQueue {
    /// Lets a document's next jobs start, or forgets the document if it has none. None of its jobs
    /// may be running.
    fn make_ready(&mut self, document: DocumentAddress) {
        let Entry::Occupied(mut entry) = self.documents.entry(document.clone()) else {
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
            return self.going_alone.push(AloneJobs {
                document,
                jobs,
                is_held: false,
            });
        }
        let id = first.group();
        let is_serial = first.request.take_or_give_hint().load(Relaxed);
        match self.groups.iter_mut().find(|group| group.id == id) {
            Some(group) => {
                group.ready.push_back(document);
                group.is_serial = is_serial;
            }
            None => self.groups.push_back(Group {
                id,
                ready: [document].into(),
                batches: 0,
                is_serial,
            }),
        }
    }

    /// Takes the next batch, and lists the documents in it. Where only one batcher can run, as on
    /// SQLite, the batch takes jobs from every group, so that they all share one commit.
    fn take_batch(&mut self, max_batchers: usize) -> (Vec<Job>, Vec<DocumentAddress>) {
        let share = self
            .documents
            .len()
            .div_ceil(max_batchers.min(USUAL_BATCHERS))
            .max(MIN_DOCUMENTS_PER_BATCH);
        let (mut jobs, mut taken, mut bytes) = (Vec::new(), Vec::new(), 0);
        let has_room =
            |jobs: &[Job], bytes| jobs.len() < MAX_BATCH_REQUESTS && bytes < MAX_BATCH_BYTES;
        while let Some(mut group) = self
            .groups
            .iter()
            .position(Group::can_start)
            .and_then(|at| self.groups.remove(at))
        {
            let most_documents = if group.is_serial { usize::MAX } else { share };
            group.batches += usize::from(jobs.is_empty());
            while let Some(document) = group
                .ready
                .pop_front_if(|_| taken.len() < most_documents && has_room(&jobs, bytes))
            {
                let waiting = self.documents.entry(document.clone()).or_default();
                while let Some(job) =
                    waiting.pop_front_if(|job| job.settings.is_empty() && has_room(&jobs, bytes))
                {
                    bytes += job.request.bytes();
                    jobs.push(job);
                }
                taken.push(document);
            }
            let is_full = !group.ready.is_empty();
            self.groups.push_back(group);
            if is_full || max_batchers > 1 {
                break;
            }
        }
        (jobs, taken)
    }

    fn needs_batcher(&self, max_batchers: usize) -> bool {
        let startable = self.groups.iter().filter(|group| group.can_start());
        let ready: usize = startable.map(|group| group.ready.len()).sum();
        let is_backed_up = ready > BACKLOG_PER_BATCHER * self.batchers;
        let allowed = if is_backed_up {
            max_batchers
        } else {
            max_batchers.min(USUAL_BATCHERS)
        };
        ready > 0 && self.resting_batchers == 0 && self.batchers < allowed
    }
}

impl Scheduler {
    pub fn new(context: &Context) -> Arc<Self> {
        let (store, connections) = (&context.store, context.store.share());
        // SQLite's single write permit already queues the requests that run alone, each until its
        // deadline, so they need no limit here.
        let (max_batchers, alone) = match store.has_one_writer() {
            true => (1, Semaphore::MAX_PERMITS),
            false => (connections, connections),
        };
        Arc::new(Self {
            queues: Mutex::default(),
            max_batchers,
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
        // The job is made first, because dropping it is what takes it off the count again.
        if waiting >= limits.queued_commands {
            return Err(Error::Overloaded(limits.queued_commands));
        }
        self.change_queue(context, |queue| {
            match queue.documents.entry(job.address()) {
                Entry::Occupied(document) => document.into_mut().push_back(job),
                Entry::Vacant(document) => {
                    let document = document.insert_entry([job].into()).key().clone();
                    queue.make_ready(document);
                }
            }
        });
        let lost = || Error::CommitUnknown(sea_orm::DbErr::Custom("the runtime shut down".into()));
        Ok(receiver.map(move |answer| answer.unwrap_or_else(|_| Err(lost()))))
    }

    /// Changes this runtime's queue, and then starts the tasks that it needs.
    fn change_queue<T>(
        self: &Arc<Self>,
        context: &Arc<Context>,
        change: impl FnOnce(&mut JobQueue) -> T,
    ) -> T {
        let runtime = Handle::current().id();
        let mut queues = locked(&self.queues);
        let queue = queues.entry(runtime).or_default();
        let result = change(queue);
        let (going_alone, needs_batcher) = (
            std::mem::take(&mut queue.going_alone),
            queue.needs_batcher(self.max_batchers),
        );
        queue.batchers += usize::from(needs_batcher);
        if queue.batchers == 0 && queue.documents.is_empty() {
            queues.remove(&runtime);
        }
        drop(queues);

        let task = || Task {
            scheduler: self.clone(),
            context: context.clone(),
            runtime: Some(runtime),
        };
        for jobs in going_alone {
            context.tasks.spawn(task().run_alone(jobs));
        }
        if needs_batcher {
            context.tasks.spawn(task().run_batches());
        }
        result
    }
}

/// A spawned task's handle on the scheduler. If the runtime shuts down and drops the task, this
/// drops the runtime's whole queue, so that its callers get an error and do not wait for ever.
struct Task {
    scheduler: Arc<Scheduler>,
    context: Arc<Context>,
    /// `None` once it has finished.
    runtime: Option<runtime::Id>,
}

impl Task {
    fn change_queue<T>(&self, change: impl FnOnce(&mut JobQueue) -> T) -> T {
        self.scheduler.change_queue(&self.context, change)
    }

    /// Runs batch after batch, until nothing is ready.
    async fn run_batches(mut self) {
        let mut was_resting = false;
        loop {
            let (batch, documents) = self.change_queue(|queue| {
                queue.resting_batchers -= usize::from(was_resting && queue.resting_batchers > 0);
                let (batch, documents) = queue.take_batch(self.scheduler.max_batchers);
                queue.batchers -= usize::from(batch.is_empty() && queue.batchers > 0);
                (batch, documents)
            });
            if batch.is_empty() {
                self.runtime = None;
                return;
            }
            let id = batch[0].group();
            let going_alone = shared::run(&self.context, batch).await;
            self.change_queue(|queue| {
                // `going_alone` and `documents` are both in the order of the batch.
                let mut going_alone = going_alone.into_iter().peekable();
                for document in documents {
                    match going_alone.next_if(|jobs| jobs.document == document) {
                        Some(jobs) => queue.going_alone.push(jobs),
                        None => queue.make_ready(document),
                    }
                }
                if let Some(group) = queue.groups.iter_mut().find(|group| group.id == id) {
                    group.batches = group.batches.saturating_sub(1);
                }
                queue.resting_batchers += 1;
            });
            was_resting = true;
            // Lets the callers that were just answered send their next requests, in time for the
            // next batch.
            tokio::task::yield_now().await;
        }
    }

    async fn run_alone(
        mut self,
        AloneJobs {
            document,
            mut jobs,
            is_held,
        }: AloneJobs,
    ) {
        while let Some(job) = jobs.pop_front() {
            // A job for a held row takes one of `Context::held_row_permits` instead.
            let permit = match is_held {
                true => None,
                false => self.scheduler.alone_permits.acquire().await.ok(),
            };
            let run = alone::run(&self.context, &job.request, job.deadline, is_held);
            let answer = job.settings.clone().scope(run).await;
            drop(permit);
            if let Err(error @ Error::Conflict(_)) = &answer {
                // The jobs behind this one need the same lock. Those whose deadline has passed fail
                // now, so that they do not each wait for it again.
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
            let waiting = queue.documents.entry(document.clone()).or_default();
            jobs.into_iter()
                .rev()
                .for_each(|job| waiting.push_front(job));
            queue.make_ready(document);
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
