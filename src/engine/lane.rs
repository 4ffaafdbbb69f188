//! Runs batches, in tasks that no caller can drop, and keeps one command's trouble from the rest.
//!
//! A lane never waits long for a lock. A batch that fails is split until the culprit is alone, and
//! a document that is held elsewhere goes aside, to wait in a task of its own.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;

use super::batch::{Gathering, Group, Job};
use super::command::Command;
use super::pipeline::Answer;
use super::report::Report;
use super::{Engine, OutcomeOf, Workflow};
use crate::store::Patience;
use crate::tx::{Context, Retry, Undo, refuse_inside_tx};
use crate::{Error, Result, Tx};

const SLOW_BATCH: Duration = Duration::from_millis(30);

/// An engine with its flow.
pub(crate) struct Runner<W: Workflow> {
    pub engine: Arc<Engine<W>>,
    pub context: Arc<Context>,
}

impl<W: Workflow> Clone for Runner<W> {
    fn clone(&self) -> Self {
        Self {
            engine: self.engine.clone(),
            context: self.context.clone(),
        }
    }
}

/// Documents taken from the queue. They go back however the task that has them ends.
struct Taken<W: Workflow> {
    engine: Arc<Engine<W>>,
    documents: Vec<Arc<str>>,
    /// Their commands that count as waiting again.
    set_aside: usize,
}

impl<W: Workflow> Drop for Taken<W> {
    fn drop(&mut self) {
        self.engine
            .queue
            .release(self.documents.drain(..), self.set_aside);
    }
}

/// Tells the queue if the runtime drops a lane before it has run out of work.
struct Lane<W: Workflow> {
    runner: Runner<W>,
    is_counted: bool,
}

impl<W: Workflow> Drop for Lane<W> {
    fn drop(&mut self) {
        if self.is_counted {
            self.runner.engine.queue.lose_lane();
        }
    }
}

impl<W: Workflow> Runner<W> {
    /// Queues the command now. It runs whether or not the returned future is awaited.
    pub(super) fn submit(
        &self,
        command: Command<W>,
        report: Report,
    ) -> Result<impl Future<Output = Result<OutcomeOf<W>>> + use<W>> {
        refuse_inside_tx(&self.context)?;
        if self.context.tasks.is_closed() {
            return Err(Error::ShutDown);
        }
        let (reply, outcome) = oneshot::channel();
        if self.engine.queue.push(Job {
            command,
            report,
            reply,
        })? {
            self.start_lane();
        }
        let lost = || Error::CommitUnknown(sea_orm::DbErr::Custom("the runtime shut down".into()));
        Ok(outcome.map(move |outcome| outcome.unwrap_or_else(|_| Err(lost()))))
    }

    fn start_lane(&self) {
        let mut lane = Lane {
            runner: self.clone(),
            is_counted: true,
        };
        self.context.tasks.spawn(async move {
            let lane = &mut lane;
            while let Some(batch) = lane.runner.engine.queue.take(&lane.runner.context.store) {
                lane.runner.start_lane_if_needed();
                let commands = batch.iter().map(|group| group.jobs.len()).sum();
                let started = Instant::now();
                if let Some(gathering) = lane.runner.run_batch(batch).await {
                    gathering.wait(commands, started.elapsed()).await;
                }
            }
            lane.is_counted = false;
        });
    }

    fn start_lane_if_needed(&self) {
        if self.engine.queue.needs_lane() {
            self.start_lane();
        }
    }

    fn taken(&self, documents: Vec<Arc<str>>, set_aside: usize) -> Taken<W> {
        Taken {
            engine: self.engine.clone(),
            documents,
            set_aside,
        }
    }

    async fn run_batch(&self, batch: Vec<Group<W>>) -> Option<Gathering<'_, W>> {
        let mut taken = self.taken(
            batch.iter().map(|group| group.document.clone()).collect(),
            0,
        );
        let (mut parts, mut gathering, mut is_split) = (vec![batch], None, false);
        let is_wary = self.engine.queue.is_wary();
        while let Some(mut groups) = parts.pop() {
            let commands: Vec<_> = groups
                .iter()
                .flat_map(|group| &group.jobs)
                .map(|job| &job.command)
                .collect();
            let is_lone = commands.len() == 1;
            // The parts of a failed batch are waiting for one another, so none of them may wait for a lock.
            let patience = if is_wary || is_lone && !is_split {
                Patience::Brief
            } else {
                Patience::None
            };
            let started = Instant::now();
            let result = match self.context.store.has_one_writer() {
                true => self.transact_patiently(&commands).await,
                false => self.transact(&commands, patience, Undo::GiveUp).await,
            };
            if result.is_err() || started.elapsed() > SLOW_BATCH {
                self.engine.queue.note_trouble();
            }
            gathering = (result.is_ok() && parts.is_empty()).then(|| self.engine.queue.gathering());
            match result {
                Ok(answers) => reply(groups.iter_mut().map(|group| &mut group.jobs), answers),
                Err(error) if self.is_final(&error, is_lone) => {
                    groups
                        .iter_mut()
                        .for_each(|group| fail(&mut group.jobs, &error));
                }
                Err(_) if is_wary && !is_lone => {
                    taken.documents.clear();
                    self.engine.queue.put_back(groups);
                    return None;
                }
                Err(_) if groups.len() > 1 => {
                    // Each level of splitting meets the held lock again, so there are few.
                    let size = groups.len().div_ceil(8);
                    while !groups.is_empty() {
                        parts.push(groups.split_off(groups.len().saturating_sub(size)));
                    }
                    is_split = true;
                    continue;
                }
                Err(_) => {}
            }
            for group in groups.into_iter().filter(|group| !group.jobs.is_empty()) {
                taken
                    .documents
                    .retain(|document| *document != group.document);
                self.set_aside(group);
            }
        }
        gathering
    }

    /// Whether another try, or a smaller batch, could not help.
    fn is_final(&self, error: &Error, is_lone: bool) -> bool {
        match error {
            Error::Unavailable(_) | Error::CommitUnknown(_) | Error::NotMigrated(_) => true,
            // SQLite's lanes have already waited their whole time.
            _ if error.restarts() => self.context.store.has_one_writer(),
            _ => is_lone,
        }
    }

    fn set_aside(&self, group: Group<W>) {
        self.engine.queue.set_aside(group.jobs.len());
        let (runner, taken) = (
            self.clone(),
            self.taken(vec![group.document], group.jobs.len()),
        );
        self.context.tasks.spawn(async move {
            runner.run_aside(group.jobs).await;
            drop(taken);
            runner.start_lane_if_needed();
        });
    }

    async fn run_aside(&self, jobs: Vec<Job<W>>) {
        let mut parts = vec![jobs];
        while let Some(mut jobs) = parts.pop() {
            let commands: Vec<_> = jobs.iter().map(|job| &job.command).collect();
            match self.transact_patiently(&commands).await {
                Ok(answers) => reply([&mut jobs], answers),
                Err(error) if error.restarts() || self.is_final(&error, jobs.len() == 1) => {
                    fail(&mut jobs, &error)
                }
                Err(_) => {
                    let later = jobs.split_off(jobs.len() / 2);
                    parts.extend([later, jobs]);
                }
            }
        }
    }

    /// Waits for locks, and tries again after conflicts.
    async fn transact_patiently(&self, commands: &[&Command<W>]) -> Result<Vec<Answer<W>>> {
        if self.context.store.has_one_writer() {
            return self
                .retry(|| self.transact(commands, Patience::Full, Undo::Savepoint))
                .await;
        }
        self.retry(|| async {
            if self.context.store.has_free_turn()
                && let Ok(_connection) = self.context.waiting_connections.try_acquire()
            {
                return self
                    .transact(commands, Patience::Full, Undo::Savepoint)
                    .await;
            }
            // Every connection that may wait is waiting, perhaps for long, so poll instead.
            let _turn = self.context.polling.lock().await;
            let answers = self
                .transact(commands, Patience::Brief, Undo::Savepoint)
                .await?;
            match answers.iter().any(Option::is_none) {
                true => Err(Error::Conflict("it holds the document".into())),
                false => Ok(answers),
            }
        })
        .await
    }

    async fn retry<F: Future<Output = Result<Vec<Answer<W>>>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<Vec<Answer<W>>> {
        let mut retry = Retry::new(&self.context);
        loop {
            match attempt().await {
                Ok(answers) => return Ok(answers),
                Err(error) => retry.after(error).await?,
            }
        }
    }

    async fn transact(
        &self,
        commands: &[&Command<W>],
        patience: Patience,
        undo: Undo,
    ) -> Result<Vec<Answer<W>>> {
        let tx = Tx::begin(&self.context, patience).await?;
        // Boxed, or a workflow whose `apply` fires others is too deep for the compiler to lay out.
        let run: BoxFuture<_> = Box::pin(self.engine.run(&tx, commands, undo));
        let run = AssertUnwindSafe(run).catch_unwind().await;
        let answers = tx
            .end(run.unwrap_or_else(|panic| Err(Error::from_panic(panic))))
            .await??;
        metrics::histogram!("onceflow_batch_commands", "workflow" => W::NAME)
            .record(commands.len() as f64);
        Ok(answers)
    }
}

/// Answers the jobs that have an answer, and leaves the others.
fn reply<'a, W: Workflow>(
    groups: impl IntoIterator<Item = &'a mut Vec<Job<W>>>,
    answers: Vec<Answer<W>>,
) {
    let mut answers = answers.into_iter();
    for jobs in groups {
        for (job, answer) in std::mem::take(jobs).into_iter().zip(&mut answers) {
            match answer {
                Some(result) => job.answer(result),
                None => jobs.push(job),
            }
        }
    }
}

fn fail<W: Workflow>(jobs: &mut Vec<Job<W>>, error: &Error) {
    for job in jobs.drain(..) {
        job.answer(Err(error.clone()));
    }
}
