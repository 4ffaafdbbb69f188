//! Runs steps from the starting rows, and notes what happens.

use std::collections::BTreeMap;

use super::command::{DrawnCommand, Identity};
use super::fault::{Fault, Point, RacePace};
use super::reply::{ReplyKind, TaskReply};
use super::script::{Act, JobName, RaceTiming, Script, ScriptStep, Sending};
use super::subject::{Attempt, DueRow, ProcessTask, Subject};
use crate::store::probe::SqlPoint;
use crate::testing::fallible::Fallible;
use crate::testing::keys::{KeyMaker, KeyStyle};
use crate::testing::law::{Breach, Law};
use crate::testing::observation::{Observation, Path, differences};

/// A sender or a worker tries this often after errors. A calm run does too, so that a failure of
/// the application's own making costs both runs the same.
const TRIES: usize = 3;

/// Workers that still find work after this many jobs at the end of a run are in a loop.
const MAX_FINAL_JOBS: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum PlayMode {
    /// Checks each reply and the invariants on the way.
    Checked,
    /// As `Checked`, and also notes the documents' states after each step, for the report.
    Narrated,
    /// Sends no command that has already had its effect, and checks nothing.
    Calm,
}

/// What one act of a step did. It is a line of the printed table.
#[derive(Clone)]
pub(super) struct PlayedAct {
    pub step: usize,
    /// Its place among the step's racers.
    pub place: usize,
    /// `None` where time passed.
    pub act: Option<Act>,
    /// The last reply, with the first try's points and the calls of all tries.
    pub attempt: Attempt,
    /// The fault that struck the first try.
    pub fault: Option<Fault>,
    pub states: String,
}

#[derive(Default)]
pub(super) struct Played {
    pub lines: Vec<PlayedAct>,
    pub end: Observation,
    pub breach: Option<Breach>,
    /// An invariant that is broken only at the end. It does not count if a fault left work in doubt.
    pub final_breach: Option<Breach>,
    /// A command was left out because its fact had been reported under another key.
    pub has_skipped_a_report: bool,
    /// A worker that does several things, and so cannot be atomic, has raced with other work.
    pub has_interleaved_a_worker: bool,
}

impl Played {
    pub fn replies(&self) -> impl Iterator<Item = (&PlayedAct, Sending, &TaskReply)> {
        self.lines.iter().filter_map(|line| match line.act {
            Some(Act::Send(delivery)) => Some((line, delivery, line.attempt.reply.as_ref()?)),
            _ => None,
        })
    }

    /// This run's line for the same act as another run's.
    pub fn line_like(&self, other: &PlayedAct) -> Option<&PlayedAct> {
        self.lines
            .iter()
            .find(|line| (line.step, line.place) == (other.step, other.place))
    }
}

pub(super) struct Player<'a, S> {
    subject: &'a S,
    mode: PlayMode,
    pub commands: Vec<DrawnCommand>,
    new_keys: KeyMaker,
    keys: BTreeMap<Sending, String>,
    final_replies: BTreeMap<Sending, TaskReply>,
    /// The source and reply of each report of a declared fact that has changed something.
    effective_reports: Vec<(usize, String)>,
    steps_taken: usize,
    pub played: Played,
}

impl<'a, S: Subject> Player<'a, S> {
    pub async fn start(subject: &'a S, keys: KeyStyle, mode: PlayMode) -> Fallible<Self> {
        subject.reset().await?;
        Ok(Self {
            subject,
            mode,
            commands: Vec::new(),
            new_keys: KeyMaker::new(keys),
            keys: BTreeMap::new(),
            final_replies: BTreeMap::new(),
            effective_reports: Vec::new(),
            steps_taken: 0,
            played: Played::default(),
        })
    }

    /// Plays a whole script. See [`finish`](Self::finish) for `resends`.
    pub async fn play(
        subject: &'a S,
        script: &Script,
        mode: PlayMode,
        resends: bool,
    ) -> Fallible<Played> {
        let mut player = Self::start(subject, script.keys, mode).await?;
        player.commands.clone_from(&script.commands);
        for step in &script.steps {
            if player.played.breach.is_none() {
                player.take(step).await?;
            }
        }
        player.finish(resends).await
    }

    /// Takes one step, and gives its lines. It has none if there was nothing to do.
    pub async fn take(&mut self, step: &ScriptStep) -> Fallible<&[PlayedAct]> {
        let first_line = self.played.lines.len();
        let tasks = self.tasks(step.acts()).await?;
        match (step, &tasks[..]) {
            (ScriptStep::Wait(until), _) => {
                if self.subject.wait(*until).await? {
                    self.note(0, None, Attempt::default(), None);
                }
            }
            (ScriptStep::Do(act), [Some(task)]) => self.act(0, act, task).await?,
            (ScriptStep::Disturb { act, fault, nth }, [Some(task)]) => {
                let fault_at = Some((*fault, *nth));
                let first = self.subject.attempt(task, self.process(), fault_at).await?;
                let attempt = self.retry(task, first).await?;
                self.note(0, Some(act), attempt, Some(*fault));
            }
            (ScriptStep::Race { racers, timing }, _) => self.race(racers, &tasks, timing).await?,
            (ScriptStep::Do(_) | ScriptStep::Disturb { .. }, _) => {}
        }
        self.end_step(first_line).await?;
        Ok(&self.played.lines[first_line..])
    }

    /// Lets the workers run until they are idle. If it `resends`, it also sends again what has had
    /// no final reply, for as long as that helps.
    pub async fn finish(mut self, resends: bool) -> Fallible<Played> {
        while self.played.breach.is_none() {
            self.drain().await?;
            let answered = self.final_replies.len();
            let unanswered = |delivery: &&Sending| !self.final_replies.contains_key(delivery);
            let unanswered: Vec<_> = self.keys.keys().filter(unanswered).copied().collect();
            for delivery in unanswered.into_iter().filter(|_| resends) {
                if !self.is_second_report(delivery).await? {
                    let task = self.send_task(delivery);
                    let reply = self
                        .complete(&task)
                        .await?
                        .reply
                        .filter(TaskReply::is_final);
                    self.final_replies
                        .extend(reply.map(|reply| (delivery, reply)));
                }
            }
            if self.final_replies.len() == answered {
                break;
            }
        }
        if self.played.breach.is_none() {
            if resends {
                self.played.breach = self.broken_invariant(false).await;
            }
            self.played.final_breach = self.broken_invariant(true).await;
        }
        self.played.end = self.subject.observe().await?;
        Ok(self.played)
    }

    pub fn job_of(&self, row: &DueRow) -> JobName {
        JobName {
            queue: row.queue.clone(),
            document: self.subject.mask(&row.document),
        }
    }

    /// A calm run stays in one process, so that it shows up code that relies on a process's memory.
    fn process(&self) -> usize {
        match self.mode {
            PlayMode::Calm => 0,
            _ => self.steps_taken,
        }
    }

    fn send_task(&mut self, delivery: Sending) -> ProcessTask {
        let number = 2 * delivery.command + usize::from(delivery.has_second_key);
        let key = self.keys.entry(delivery);
        ProcessTask::Send {
            key: key.or_insert_with(|| self.new_keys.make(number)).clone(),
            command: self.commands[delivery.command].clone(),
        }
    }

    /// The task for each act, or `None` for a job that is not due.
    async fn tasks(&mut self, acts: &[Act]) -> Fallible<Vec<Option<ProcessTask>>> {
        let mut due = match acts.iter().any(|act| matches!(act, Act::Work(_))) {
            true => self.subject.due_rows().await?,
            false => Vec::new(),
        };
        let mut tasks = Vec::<Option<ProcessTask>>::new();
        for act in acts {
            tasks.push(match act {
                Act::Send(delivery) => Some(self.send_task(*delivery)),
                Act::Work(job) => (due.iter().position(|row| self.job_of(row) == *job))
                    .map(|at| ProcessTask::Work(due.remove(at))),
                Act::TakeOver if self.mode == PlayMode::Calm => None,
                Act::TakeOver => tasks
                    .first()
                    .and_then(|first| first.as_ref().map(ProcessTask::again)),
            });
        }
        Ok(tasks)
    }

    /// Does one act with no fault and no rival.
    async fn act(&mut self, place: usize, act: &Act, task: &ProcessTask) -> Fallible {
        let attempt = match *act {
            Act::Send(delivery) if self.mode == PlayMode::Calm => {
                if let Some(reply) = self.final_replies.get(&delivery) {
                    let reply = Some(reply.clone());
                    Attempt {
                        reply,
                        ..Attempt::default()
                    }
                } else if self.is_second_report(delivery).await? {
                    self.played.has_skipped_a_report = true;
                    return Ok(());
                } else {
                    self.complete(task).await?
                }
            }
            Act::Send(delivery) if self.is_first_report(delivery) => {
                self.report_new_fact(delivery, task).await?
            }
            _ => self.complete(task).await?,
        };
        self.note(place, Some(act), attempt, None);
        Ok(())
    }

    async fn complete(&self, task: &ProcessTask) -> Fallible<Attempt> {
        let first = self.subject.attempt(task, self.process(), None).await?;
        self.retry(task, first).await
    }

    /// Tries again after a fault or an error, as a client or a worker would.
    async fn retry(&self, task: &ProcessTask, mut so_far: Attempt) -> Fallible<Attempt> {
        let has_failed = |reply: &TaskReply| reply.kind == ReplyKind::Failed;
        // The try that a fault has struck does not count.
        let (tries_left, mut needs_another) = match so_far.struck_at {
            Some(_) => (TRIES, so_far.reply.iter().all(TaskReply::invites_a_retry)),
            None => (TRIES - 1, so_far.reply.iter().any(has_failed)),
        };
        for _ in 0..tries_left {
            if !needs_another {
                break;
            }
            let next = self
                .subject
                .attempt(&task.again(), self.process(), None)
                .await?;
            needs_another = next.reply.iter().any(has_failed);
            so_far.reply = next.reply.or(so_far.reply);
            so_far.calls.extend(next.calls);
        }
        Ok(so_far)
    }

    async fn race(
        &mut self,
        acts: &[Act],
        tasks: &[Option<ProcessTask>],
        timing: &RaceTiming,
    ) -> Fallible {
        let (places, racers): (Vec<_>, Vec<_>) = (tasks.iter().enumerate())
            .filter_map(|(place, task)| Some((place, task.clone()?)))
            .unzip();
        let attempts = match timing {
            RaceTiming::InTurn(order) => {
                for &place in order {
                    if let Some(task) = &tasks[place] {
                        self.act(place, &acts[place], task).await?;
                    }
                }
                return Ok(());
            }
            _ if racers.len() < 2 => self.subject.race(&racers, RacePace::Lockstep).await?,
            RaceTiming::Together(pace) => self.subject.race(&racers, *pace).await?,
            RaceTiming::BeforeRedelivery => {
                let lost_mark = Some((Fault::LostMark, 0));
                let mut attempts = vec![self.subject.attempt(&racers[0], 0, lost_mark).await?];
                for task in &racers[1..] {
                    attempts.push(self.complete(task).await?);
                }
                attempts
            }
        };
        let has_rival = places
            .iter()
            .filter(|&&at| acts[at] != Act::TakeOver)
            .count()
            > 1;
        for ((place, task), first) in places.into_iter().zip(&racers).zip(attempts) {
            self.played.has_interleaved_a_worker |=
                has_rival && !matches!(task, ProcessTask::Send { .. }) && !is_atomic(&first.points);
            // Losing a race with an error is fine, because the loser tries again.
            let attempt = self.retry(task, first).await?;
            self.note(place, Some(&acts[place]), attempt, Some(Fault::LostMark));
        }
        Ok(())
    }

    /// Works until no job gets any further.
    async fn drain(&mut self) -> Fallible {
        // A job that fails or has nothing to do is looked at again once another has succeeded.
        let mut set_aside = Vec::new();
        for _ in 0..MAX_FINAL_JOBS {
            let mut due = self.subject.due_rows().await?;
            due.retain(|row| !set_aside.contains(row));
            let Some(row) = due.into_iter().next() else {
                return Ok(());
            };
            let attempt = self.complete(&ProcessTask::Work(row.clone())).await?;
            let act = Act::Work(self.job_of(&row));
            let first_line = self.played.lines.len();
            match attempt.reply.iter().any(TaskReply::is_final) {
                true => set_aside.clear(),
                false => set_aside.push(row),
            }
            self.note(0, Some(&act), attempt, None);
            self.end_step(first_line).await?;
            if self.played.breach.is_some() {
                return Ok(());
            }
        }
        let detail = format!("The workers were still busy after {MAX_FINAL_JOBS} jobs.");
        self.played.lines.truncate(MAX_FINAL_JOBS / 50);
        self.played.breach = Some(Breach::new(Law::Answers, detail));
        Ok(())
    }

    fn identity(&self, delivery: Sending) -> Option<Identity> {
        self.subject.identity(&self.commands[delivery.command])
    }

    /// Whether the same thing has already taken effect under another key.
    async fn is_second_report(&self, delivery: Sending) -> Fallible<bool> {
        let Some(identity) = self.identity(delivery) else {
            return Ok(false);
        };
        let is_same = |other: &Sending| match identity {
            Identity::Declared(_) => self.identity(*other).as_ref() == Some(&identity),
            _ => other.command == delivery.command,
        };
        if !self.final_replies.keys().any(is_same) {
            return Ok(false);
        }
        // A handler may give a final reply to an event that is early, so the tables have to tell.
        Ok(match &identity {
            Identity::Declared(_) => true,
            Identity::Occurrence(fact) => {
                !(self.subject.observe().await?.parked_facts).contains(fact)
            }
            Identity::Unrepeatable => {
                let DrawnCommand { source, event, .. } = self.commands[delivery.command];
                let seen = self.subject.observe().await?;
                (self.subject.sources()[source].path_in(&seen).into_iter())
                    .flat_map(|path| &path.transitions)
                    .any(|transition| transition.event.as_deref() == event)
            }
        })
    }

    /// Whether it is a request that reports a declared fact which no earlier one has.
    fn is_first_report(&self, delivery: Sending) -> bool {
        let identity = self.identity(delivery);
        matches!(identity, Some(Identity::Declared(_)))
            && self
                .played
                .replies()
                .all(|(_, earlier, _)| self.identity(earlier) != identity)
    }

    /// A new fact must leave some trace, if it gets the same reply as an earlier one that did.
    async fn report_new_fact(
        &mut self,
        delivery: Sending,
        task: &ProcessTask,
    ) -> Fallible<Attempt> {
        let before = self.subject.observe().await?;
        let attempt = self.complete(task).await?;
        let after = self.subject.observe().await?;
        let Some(reply) = attempt.reply.as_ref().filter(|reply| reply.is_final()) else {
            return Ok(attempt);
        };
        let known_facts = |seen: &Observation| seen.settled_facts.len() + seen.parked_facts.len();
        let has_left_a_trace = known_facts(&before) != known_facts(&after)
            || (differences(&before.rows, &after.rows).iter())
                .any(|difference| !difference.row.is_request_log);
        let source = self.commands[delivery.command].source;
        let report = (source, self.subject.mask(&reply.text));
        if has_left_a_trace {
            self.effective_reports.push(report);
        } else if self.effective_reports.contains(&report) {
            let detail = "The last request reports a new fact. It got the same reply as an earlier \
                          one, and changed nothing.";
            self.played.breach = Some(Breach::new(Law::Distinct, detail));
        }
        Ok(attempt)
    }

    /// Adds a line, and checks its reply against the first final one for the same key.
    fn note(&mut self, place: usize, act: Option<&Act>, attempt: Attempt, fault: Option<Fault>) {
        if act.is_some() && attempt.reply.is_none() && attempt.struck_at.is_none() {
            return;
        }
        let breach = match (act, &attempt.reply) {
            (_, Some(reply)) if reply.kind == ReplyKind::Broken => {
                Some(Breach::new(Law::Answers, &reply.text))
            }
            (Some(&Act::Send(delivery)), Some(reply)) => self.note_reply(delivery, reply),
            _ => None,
        };
        if self.mode != PlayMode::Calm {
            self.played.breach = self.played.breach.take().or(breach);
        }
        self.played.lines.push(PlayedAct {
            step: self.steps_taken,
            place,
            act: act.cloned(),
            fault: fault.filter(|_| attempt.struck_at.is_some()),
            attempt,
            states: String::new(),
        });
    }

    fn note_reply(&mut self, delivery: Sending, reply: &TaskReply) -> Option<Breach> {
        let Some(first) = self.final_replies.get(&delivery) else {
            if reply.is_final() {
                self.final_replies.insert(delivery, reply.clone());
            }
            return None;
        };
        // In a race, a reply that is not final may have come before its twin's final one.
        let came_first = !reply.is_final()
            && !(self.played.replies()).any(|(line, earlier, reply)| {
                earlier == delivery && reply.is_final() && line.step < self.steps_taken
            });
        let detail = || format!("first: {}\nthen:  {}", first.text, reply.text);
        (first.text != reply.text && !came_first).then(|| Breach::new(Law::Replay, detail()))
    }

    async fn end_step(&mut self, first_line: usize) -> Fallible {
        self.steps_taken += 1;
        if first_line == self.played.lines.len() {
            return Ok(());
        }
        if self.mode == PlayMode::Narrated {
            let states = self.states().await?;
            for line in &mut self.played.lines[first_line..] {
                line.states.clone_from(&states);
            }
        }
        if let Some(breach) = self.broken_invariant(false).await {
            self.played.breach.get_or_insert(breach);
        }
        Ok(())
    }

    async fn states(&self) -> Fallible<String> {
        let seen = self.subject.observe().await?;
        let sources = self.subject.sources();
        let paths: Vec<_> = sources
            .iter()
            .filter_map(|source| source.path_in(&seen))
            .collect();
        let state = |path: &&Path| match paths.len() {
            1 => path.end.clone(),
            _ => format!("{} {}: {}", path.workflow, path.document, path.end),
        };
        let mut states: Vec<_> = paths.iter().map(state).collect();
        states.dedup();
        Ok(states.join(", "))
    }

    async fn broken_invariant(&self, is_end: bool) -> Option<Breach> {
        if self.mode == PlayMode::Calm {
            return None;
        }
        let command = |delivery: &Sending| self.commands[delivery.command].clone();
        let answered: Vec<_> = self.final_replies.keys().map(command).collect();
        self.subject.broken_invariant(&answered, is_end).await
    }
}

/// Whether a handler that passed these points made no outside call, and one transaction at most.
fn is_atomic(points: &[Point]) -> bool {
    let commits = points
        .iter()
        .filter(|point| **point == Point::Database(SqlPoint::Committed));
    commits.count() < 2 && !(points.iter()).any(|point| matches!(point, Point::BeforeCall(_)))
}
