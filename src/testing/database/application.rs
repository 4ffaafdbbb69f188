//! The application under test: three processes on a scratch database.

use std::cell::RefCell;
use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use sea_orm::DatabaseConnection;

use super::gate::{Gate, PROCESSES};
use super::outside::Outside;
use super::recipient::Envelope;
use super::setup::CheckSetup;
use super::stored::RowReader;
use super::watched::{StatesById, paths};
use super::world::World;
use crate::machine::Graph;
use crate::queue::{ClaimEnd, OneClaim, Queue};
use crate::store::scratch::{Contents, Scratch, StoredRow, queue};
use crate::testing::fallible::Fallible;
use crate::testing::law::Breach;
use crate::testing::observation::{Observation, ObservedRow, RowKind};
use crate::testing::search::command::{DrawnCommand, Identity, Source};
use crate::testing::search::fault::{Fault, Point, RacePace};
use crate::testing::search::reply::{ReplyKind, TaskReply};
use crate::testing::search::script::WaitFor;
use crate::testing::search::subject::{Attempt, DueRow, ProcessTask, Subject};
use crate::{Error, Flow};

/// Longer than `Limits::lock_wait`, so that a wait for a lock ends in its own, clearer error.
const HANG: Duration = Duration::from_secs(60);

/// The clock goes this far past a deadline. Timers that were set a moment apart then fall due
/// together in every run, however long the run took to set them.
const PAST_THE_DEADLINE: Duration = Duration::from_secs(45);

pub(super) struct Application<A> {
    setup: CheckSetup<A>,
    /// One for each process.
    worlds: Vec<World<A>>,
    /// For each process, the queues that its workers serve.
    queues: Vec<Vec<Arc<Queue>>>,
    gate: Gate,
    contents: Contents,
    /// For each watched workflow, the states that its documents start in.
    starting_states: Vec<StatesById>,
    /// The ids of the history rows that every case starts with.
    starting_history: HashSet<String>,
    starting_clock_offset_micros: i64,
    keys_sent: RefCell<HashSet<String>>,
}

/// A task that is ready to run.
enum Ready<'a> {
    Send(&'a DrawnCommand, &'a str),
    Work(Box<OneClaim>),
    NothingToDo,
}

impl<A: 'static> Application<A> {
    /// Puts each pool that it opens into `pools`, for the caller to close whatever happens.
    pub async fn start(
        mut setup: CheckSetup<A>,
        scratch: &Scratch,
        pools: &mut Vec<DatabaseConnection>,
    ) -> Fallible<Self> {
        let gate = Gate::new();
        let mut worlds = Vec::new();
        let answered = Rc::default();
        let outside = Outside::new(gate.clone());
        for process in 0..PROCESSES {
            let db = scratch.connect(Some(gate.probe(process))).await?;
            pools.push(db.clone());
            let flow = Flow::new(db)?;
            let outside = outside.for_process(process);
            flow.context.store.set_probe(gate.probe(process));
            if process == 0 {
                create_tables(&setup, &flow).await?;
            }
            for register in &setup.registrations {
                register(&flow).await?;
            }
            worlds.push(World {
                app: (setup.start)(&(flow.clone(), outside.clone())).await?,
                flow,
                outside,
                answered: Rc::clone(&answered),
            });
        }
        for write in &setup.givens {
            write(&worlds[0]).await?;
        }
        let flow = &worlds[0].flow;
        let mut starting_states = Vec::new();
        for watched in &setup.watched {
            starting_states.push(watched.states(flow).await?);
        }
        name_documents(&mut setup, flow).await?;
        let queues = worlds.iter().map(|world| match &setup.workers {
            Some(make) => Ok(make(world)?.queues()?),
            None => Ok(world.flow.workers().queues()?),
        });
        let queues = queues.collect::<Fallible<_>>()?;

        let own = scratch.connect(None).await?;
        pools.push(own.clone());
        if !flow.context.store.has_one_writer() {
            gate.set_server(own.clone());
        }
        let contents = Contents::save(own).await?;
        let rows = contents.read().await?;
        let cells = rows.iter().flat_map(|row| row.cells.iter().flatten());
        cells.for_each(|cell| setup.mask.learn(cell));
        Ok(Self {
            starting_history: history(&rows).map(|row| row.get("id").into()).collect(),
            starting_clock_offset_micros: flow.context.store.clock_offset.micros(),
            starting_states,
            setup,
            worlds,
            queues,
            gate,
            contents,
            keys_sent: RefCell::default(),
        })
    }

    fn flow(&self) -> &Flow {
        &self.worlds[0].flow
    }

    /// Claims a job. This comes before the gate follows the task, since it runs no user code.
    async fn prepare<'a>(&self, task: &'a ProcessTask, process: usize) -> Fallible<Ready<'a>> {
        let DueRow { queue, document } = match task {
            ProcessTask::Work(row) | ProcessTask::Redo(row) => row,
            ProcessTask::Send { command, key } => {
                self.keys_sent.borrow_mut().insert(key.clone());
                return Ok(Ready::Send(command, key));
            }
        };
        let context = &self.worlds[process].flow.context;
        let mut queues = self.queues[process].iter();
        let Some(served) = queues.find(|served| served.name == *queue) else {
            return Ok(Ready::NothingToDo);
        };
        let mut claim = None;
        if let ProcessTask::Work(_) = task {
            claim = OneClaim::take(context, served, document).await?;
        }
        if claim.is_none() && queue::release(&context.reader().await?, queue, document).await? {
            claim = OneClaim::take(context, served, document).await?;
        }
        Ok(claim.map_or(Ready::NothingToDo, |claim| Ready::Work(Box::new(claim))))
    }

    async fn run(&self, ready: Ready<'_>, process: usize) -> Fallible<Option<TaskReply>> {
        let reply = guarded(async {
            match ready {
                Ready::NothingToDo => Ok(None),
                Ready::Work(claim) => Box::pin(self.work(*claim, process)).await,
                Ready::Send(command, key) => {
                    let envelope = Envelope {
                        world: &self.worlds[process],
                        command,
                        key,
                        watched: &self.setup.watched,
                    };
                    Ok(Some(
                        (self.setup.recipients[command.source].send)(envelope).await,
                    ))
                }
            }
        });
        let reply = reply.await;
        reply.unwrap_or_else(|why| Ok(Some(TaskReply::new(ReplyKind::Broken, why))))
    }

    async fn work(&self, claim: OneClaim, process: usize) -> Fallible<Option<TaskReply>> {
        let handled = claim.handle().await;
        if self.gate.pass(process, Point::BeforeMark).await.is_some() {
            return Ok(None);
        }
        self.gate.finish(process);
        let reply = match (handled.end(), handled.end().reason()) {
            (_, Some(error)) => TaskReply::new(ReplyKind::Failed, format!("error: {error}")),
            (ClaimEnd::HeldUp, _) => TaskReply::new(ReplyKind::Unspent, "held up".into()),
            _ => TaskReply::new(ReplyKind::Final, "done".into()),
        };
        handled.store(&self.worlds[process].flow.context).await?;
        Ok(Some(reply))
    }

    /// A command runs in a task of its own, which must end before its process comes back.
    async fn wait_until_idle(&self, process: usize) -> Result<(), String> {
        guarded(async {
            while !self.worlds[process].flow.context.tasks.is_empty() {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        })
        .await
    }

    fn complete(&self, mut attempt: Attempt, work: String, reply: Option<TaskReply>) -> Attempt {
        attempt
            .calls
            .iter_mut()
            .for_each(|call| *call = self.mask(call));
        Attempt {
            reply,
            work,
            ..attempt
        }
    }
}

impl Ready<'_> {
    fn work(&self) -> String {
        match self {
            Self::Work(claim) => claim.description.clone(),
            _ => String::new(),
        }
    }
}

async fn create_tables<A>(setup: &CheckSetup<A>, flow: &Flow) -> Fallible {
    for watched in &setup.watched {
        watched.check_is_inside(flow.db())?;
    }
    for create in setup.schemas.iter().chain(&setup.tables) {
        create(flow.db()).await?;
    }
    Ok(flow.migrate().await?)
}

/// Adds its document's id to the name of each source that walks one, and checks that it exists.
async fn name_documents<A>(setup: &mut CheckSetup<A>, flow: &Flow) -> Fallible {
    for (source, recipient) in setup.sources.iter_mut().zip(&setup.recipients) {
        if source.machine.is_none() {
            continue;
        }
        let name = &mut source.name;
        let unusable = || format!("a `{name}` to walk has an id that cannot be stored");
        let (watched, id) = recipient.document().ok_or_else(unusable)?;
        *name = format!("{name} {}", id.text);
        source.document = id.text.to_string();
        if !watched.states(flow).await?.contains_key(&source.document) {
            return Err(format!("there is no {name} to walk; create it in `given`").into());
        }
    }
    Ok(())
}

fn history<'a>(rows: &'a [StoredRow<'a>]) -> impl Iterator<Item = &'a StoredRow<'a>> {
    rows.iter()
        .filter(|row| row.table.name == "onceflow_history")
}

/// Runs the user's code, and turns a panic or a hang into a message.
async fn guarded<T>(call: impl Future<Output = T>) -> Result<T, String> {
    match tokio::time::timeout(HANG, AssertUnwindSafe(call).catch_unwind()).await {
        Ok(result) => result.map_err(|panic| Error::from_panic(panic).to_string()),
        Err(_) => Err(format!("no answer in {HANG:?}")),
    }
}

#[async_trait::async_trait(?Send)]
impl<A: 'static> Subject for Application<A> {
    fn sources(&self) -> &[Source] {
        &self.setup.sources
    }

    fn machines(&self) -> Vec<(&'static str, &'static Graph)> {
        let watched = self.setup.watched.iter();
        watched.map(|watched| watched.machine()).collect()
    }

    fn identity(&self, command: &DrawnCommand) -> Option<Identity> {
        (self.setup.recipients[command.source].identify)(&self.worlds[0], command)
    }

    async fn reset(&self) -> Fallible {
        self.worlds[0].outside.clear();
        self.keys_sent.borrow_mut().clear();
        let clock_offset = &self.flow().context.store.clock_offset;
        clock_offset.set(self.starting_clock_offset_micros);
        let failed = |error| format!("the starting rows could not be put back: {error}").into();
        self.contents.restore().await.map_err(failed)
    }

    async fn due_rows(&self) -> Fallible<Vec<DueRow>> {
        let rows = queue::rows(&self.flow().context.reader().await?).await?;
        // Only a worker finds out whether a parked command's document has moved.
        let is_for_workers = |row: &queue::QueueRow| {
            let served = self.queues[0]
                .iter()
                .find(|served| served.name == row.queue);
            served.is_some_and(|served| row.is_ready() || served.handler.watches_documents())
        };
        let due = rows.into_iter().filter(is_for_workers).map(|row| DueRow {
            queue: row.queue,
            document: row.document,
        });
        Ok(due.collect())
    }

    async fn wait(&self, until: WaitFor) -> Fallible<bool> {
        let rows = queue::rows(&self.flow().context.reader().await?).await?;
        let waits = rows.iter().filter(|row| !row.is_ready());
        let waits = waits
            .map(|row| row.due_in)
            .filter(|&wait| wait < WaitFor::LONGEST);
        let wait = match until {
            WaitFor::NextDeadline => waits.min(),
            WaitFor::LastDeadline => waits.max(),
        };
        let clock_offset = &self.flow().context.store.clock_offset;
        wait.inspect(|&wait| clock_offset.advance(wait + PAST_THE_DEADLINE));
        Ok(wait.is_some())
    }

    async fn attempt(
        &self,
        task: &ProcessTask,
        process: usize,
        fault: Option<(Fault, usize)>,
    ) -> Fallible<Attempt> {
        let process = process % PROCESSES;
        let ready = Box::pin(self.prepare(task, process)).await?;
        let work = ready.work();
        self.gate.start_alone(fault);
        let mut reply = tokio::select! {
            biased;
            () = self.gate.stopped() => None,
            reply = self.run(ready, process) => reply?,
        };
        // On another thread, a stopped task's error can overtake the news that it was stopped.
        let is_stopped = self.gate.is_stopped();
        if is_stopped {
            let hang = self.wait_until_idle(process).await.err();
            reply = hang.map(|why| TaskReply::new(ReplyKind::Broken, why));
        }
        let attempt = self.gate.end().remove(0);
        // A call that cannot return an error can still hang, until the handler's time is up. That
        // differs from a crash only in that it counts as a failure.
        if let (true, ProcessTask::Work(row), Some(Point::AfterCall(_))) =
            (is_stopped, task, attempt.points.last())
        {
            let session = self.flow().context.reader().await?;
            queue::count_failure(&session, &row.queue, &row.document).await?;
        }
        Ok(self.complete(attempt, work, reply))
    }

    async fn race(&self, tasks: &[ProcessTask], pace: RacePace) -> Fallible<Vec<Attempt>> {
        let mut racers = Vec::new();
        for (process, task) in tasks.iter().enumerate() {
            racers.push(Box::pin(self.prepare(task, process)).await?);
        }
        self.gate.start_race(racers.len(), pace);
        let racers = racers
            .into_iter()
            .enumerate()
            .map(async |(process, ready)| {
                let work = ready.work();
                let reply = self.run(ready, process).await;
                self.gate.finish(process);
                (work, reply)
            });
        let results = join_all(racers).await;
        let complete = |(attempt, (work, reply)): (Attempt, (String, Fallible<_>))| {
            Ok(self.complete(attempt, work, reply?))
        };
        (self.gate.end().into_iter().zip(results).map(complete)).collect()
    }

    async fn version(&self, source: usize) -> Fallible<Option<i64>> {
        match self.setup.recipients[source].document() {
            Some((watched, id)) => watched.version(self.flow(), id).await,
            None => Ok(None),
        }
    }

    async fn observe(&self) -> Fallible<Observation> {
        let CheckSetup { mask, watched, .. } = &self.setup;
        let outside = &self.worlds[0].outside;
        let stored = self.contents.read().await?;
        let mut seen = Observation::default();
        let keys = &self.keys_sent.borrow().clone();
        let reader = RowReader {
            mask,
            watched,
            keys,
        };
        stored.iter().for_each(|row| reader.add(row, &mut seen));
        let calls = outside.received().into_iter();
        seen.rows
            .extend(calls.map(|call| ObservedRow::new(RowKind::Call, self.mask(&call))));
        seen.reused_outside_key = outside.reused_key(|call| self.mask(call));

        let is_new = |row: &&StoredRow| !self.starting_history.contains(row.get("id"));
        let mut history: Vec<_> = history(&stored).filter(is_new).collect();
        history.sort_by_key(|row| row.get("id").parse::<i64>().ok());
        for (watched, starts) in watched.iter().zip(&self.starting_states) {
            seen.paths
                .extend(paths(&**watched, self.flow(), starts, &history).await?);
        }
        Ok(seen)
    }

    fn mask(&self, text: &str) -> String {
        self.setup.mask.apply_to_fields(text)
    }

    async fn broken_invariant(&self, answered: &[DrawnCommand], is_end: bool) -> Option<Breach> {
        let with_document = |command: &DrawnCommand| {
            let document = self.setup.recipients[command.source].document();
            let document = document.map(|(watched, id)| (watched.machine().0, id.clone()));
            (document, command.clone())
        };
        let world = &self.worlds[0];
        world
            .answered
            .replace(answered.iter().map(with_document).collect());
        let invariants = self.setup.invariants.iter();
        for invariant in invariants.filter(|invariant| invariant.only_at_end == is_end) {
            let result = guarded((invariant.holds)(world)).await;
            let result = result.and_then(|holds| holds.map_err(|error| error.to_string()));
            if let breach @ Some(_) = Breach::of_invariant(&invariant.name, result) {
                return breach;
            }
        }
        None
    }
}
