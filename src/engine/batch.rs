//! Commands wait here, in order for each document, until a lane takes them as a batch.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::command::Command;
use super::report::Report;
use super::{OutcomeOf, Workflow};
use crate::store::Store;
use crate::tx::Context;
use crate::{Error, Result, locked};

const MAX_BATCH_COMMANDS: usize = 512;
const MAX_BATCH_BYTES: usize = 4 << 20;
const WARY_FOR: Duration = Duration::from_secs(1);

pub(super) struct Job<W: Workflow> {
    pub command: Command<W>,
    pub report: Report,
    pub reply: oneshot::Sender<Result<OutcomeOf<W>>>,
}

impl<W: Workflow> Job<W> {
    /// It is reported here, since its caller may have stopped waiting.
    pub fn answer(self, result: Result<OutcomeOf<W>>) {
        _ = self
            .reply
            .send(self.report.finish::<W>(&self.command.span, result));
    }
}

/// Commands for one document, in arrival order. No other lane touches it until it is released.
pub(super) struct Group<W: Workflow> {
    pub document: Arc<str>,
    pub jobs: Vec<Job<W>>,
}

pub(super) struct Queue<W: Workflow> {
    state: Mutex<State<W>>,
    shape: Shape,
    max_waiting: usize,
}

/// How a workflow's commands are spread over transactions.
struct Shape {
    batch_commands: usize,
    /// Fewer documents than this are not worth dividing among lanes.
    least_documents: usize,
    /// Lanes that start as soon as there is work. More start only for a full batch.
    eager_lanes: usize,
    max_lanes: usize,
    /// After trouble, commands go alone for a while.
    is_wary: bool,
}

impl Shape {
    fn new(store: &Store, has_apply: bool) -> Self {
        let most = store.share();
        let (batch_commands, least_documents, eager_lanes, max_lanes) =
            match (store.has_one_writer(), has_apply) {
                (true, false) => (MAX_BATCH_COMMANDS, 1, 1, 1),
                (true, true) => (64, 1, 1, 1),
                // Some lanes work while others wait for their commits.
                (false, false) => (MAX_BATCH_COMMANDS, 16, most.min(4), most),
                // Only COMMIT can be shared, which pays once every lane is busy.
                (false, true) => (4, 1, most, most),
            };
        Self {
            batch_commands,
            least_documents,
            eager_lanes,
            max_lanes,
            is_wary: has_apply && !store.has_one_writer(),
        }
    }
}

struct State<W: Workflow> {
    /// Every document that has commands waiting or running.
    documents: HashMap<Arc<str>, VecDeque<Job<W>>>,
    /// Those with commands waiting and none running.
    ready: VecDeque<Arc<str>>,
    waiting: usize,
    lanes: usize,
    /// Lanes that are answering their callers, and will take a batch in a moment.
    gathering: usize,
    /// Commands ever pushed.
    arrivals: usize,
    last_trouble: Option<Instant>,
}

impl<W: Workflow> Queue<W> {
    pub fn new(context: &Context, has_apply: bool) -> Self {
        let state = State {
            documents: HashMap::new(),
            ready: VecDeque::new(),
            waiting: 0,
            lanes: 0,
            gathering: 0,
            arrivals: 0,
            last_trouble: None,
        };
        Self {
            state: state.into(),
            shape: Shape::new(&context.store, has_apply),
            max_waiting: context.limits.queued_commands,
        }
    }

    /// Returns whether the caller must start a lane.
    pub fn push(&self, job: Job<W>) -> Result<bool> {
        let state = &mut *locked(&self.state);
        if state.waiting >= self.max_waiting {
            return Err(Error::Overloaded(self.max_waiting));
        }
        state.waiting += 1;
        state.arrivals = state.arrivals.wrapping_add(1);
        match state.documents.entry(job.command.document.text.clone()) {
            Entry::Occupied(known) => known.into_mut().push_back(job),
            Entry::Vacant(new) => {
                state.ready.push_back(new.key().clone());
                new.insert(VecDeque::from([job]));
            }
        }
        Ok(self.add_lane(state))
    }

    fn add_lane(&self, state: &mut State<W>) -> bool {
        let is_backed_up = state.ready.len() > self.shape.batch_commands * state.lanes;
        let allowed = if is_backed_up {
            self.shape.max_lanes
        } else {
            self.shape.eager_lanes
        };
        let add = !state.ready.is_empty() && state.gathering == 0 && state.lanes < allowed;
        state.lanes += usize::from(add);
        add
    }

    /// The next batch. When there is none, the calling lane has ended.
    pub fn take(&self, store: &Store) -> Option<Vec<Group<W>>> {
        let state = &mut *locked(&self.state);
        let is_troubled = state.last_trouble.is_some_and(|at| at.elapsed() < WARY_FOR);
        let most_commands = if is_troubled || self.shape.is_wary && !store.can_wait_briefly() {
            1
        } else {
            self.shape.batch_commands
        };
        let share = state.documents.len().div_ceil(self.shape.eager_lanes);
        let most_documents = share.max(self.shape.least_documents);
        let (mut batch, mut commands, mut bytes) = (Vec::new(), 0, 0);
        while batch.len() < most_documents && commands < most_commands && bytes < MAX_BATCH_BYTES {
            let Some(document) = state.ready.pop_front() else {
                break;
            };
            let waiting = state.documents.entry(document.clone()).or_default();
            let mut jobs = Vec::with_capacity(waiting.len().min(most_commands - commands));
            while commands < most_commands && bytes < MAX_BATCH_BYTES {
                // A filter is matched in SQL, so the commands before it must have been written.
                let Some(job) =
                    waiting.pop_front_if(|job| jobs.is_empty() || job.command.filter.is_none())
                else {
                    break;
                };
                commands += 1;
                bytes += job.command.bytes();
                jobs.push(job);
            }
            batch.push(Group { document, jobs });
        }
        state.waiting -= commands;
        state.lanes -= usize::from(batch.is_empty());
        Some(batch).filter(|batch| !batch.is_empty())
    }

    /// Returns a batch to the head of the queue. After `note_trouble` its commands leave one by one.
    pub fn put_back(&self, batch: Vec<Group<W>>) {
        let state = &mut *locked(&self.state);
        for Group { document, jobs } in batch.into_iter().rev() {
            state.waiting += jobs.len();
            state.ready.push_front(document.clone());
            let later = state.documents.entry(document).or_default();
            jobs.into_iter().rev().for_each(|job| later.push_front(job));
        }
    }

    /// Whether batches hold the locks that `apply` takes.
    pub fn is_wary(&self) -> bool {
        self.shape.is_wary
    }

    /// A batch failed or was slow.
    pub fn note_trouble(&self) {
        if self.shape.is_wary {
            locked(&self.state).last_trouble = Some(Instant::now());
        }
    }

    /// Commands that wait for a held row count towards the limit, until they are released.
    pub fn set_aside(&self, commands: usize) {
        locked(&self.state).waiting += commands;
    }

    /// Lets the documents' later commands run.
    pub fn release(&self, documents: impl IntoIterator<Item = Arc<str>>, set_aside: usize) {
        let state = &mut *locked(&self.state);
        state.waiting -= set_aside;
        for document in documents {
            match state.documents.entry(document) {
                Entry::Occupied(idle) if idle.get().is_empty() => _ = idle.remove(),
                Entry::Occupied(busy) => state.ready.push_back(busy.key().clone()),
                Entry::Vacant(_) => {}
            }
        }
    }

    /// Called just before a lane answers its callers.
    pub fn gathering(&self) -> Gathering<'_, W> {
        let mut state = locked(&self.state);
        state.gathering += 1;
        Gathering {
            queue: self,
            arrivals: state.arrivals,
        }
    }

    /// Returns whether the caller must start a lane.
    pub fn needs_lane(&self) -> bool {
        self.add_lane(&mut locked(&self.state))
    }

    /// For a lane whose runtime shut down under it.
    pub fn lose_lane(&self) {
        locked(&self.state).lanes -= 1;
    }
}

/// While this lives no lane starts, as it would take the first command to arrive by itself.
pub(super) struct Gathering<'a, W: Workflow> {
    queue: &'a Queue<W>,
    /// As they were before the callers were answered.
    arrivals: usize,
}

impl<W: Workflow> Gathering<'_, W> {
    /// Gives `answered` callers a moment to send their next commands, which makes a fuller batch.
    /// The moment is a small share of what the last batch `took`, and a lone caller gets none.
    pub async fn wait(self, answered: usize, took: Duration) {
        let started = Instant::now();
        let is_worthwhile = || {
            let state = locked(&self.queue.state);
            let is_short = state.arrivals.wrapping_sub(self.arrivals) < answered
                && state.waiting < self.queue.shape.batch_commands;
            answered > 1
                && is_short
                && started.elapsed() < (took / 10).min(Duration::from_micros(500))
        };
        tokio::task::yield_now().await;
        while is_worthwhile() {
            tokio::task::yield_now().await;
        }
    }
}

impl<W: Workflow> Drop for Gathering<'_, W> {
    fn drop(&mut self) {
        locked(&self.queue.state).gathering -= 1;
    }
}
