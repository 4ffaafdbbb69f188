//! Notes the points that each process passes, makes one of them go wrong, and paces races.
//!
//! It acts at fixed points in the code under test, and not after a fixed time, so a busy machine
//! finds the same bugs as an idle one.

use std::sync::Arc;
use std::time::Duration;

use sea_orm::DatabaseConnection;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use crate::store::probe::{Probe, ProbeOrder, SqlPoint};
use crate::store::scratch::has_lock_wait;
use crate::testing::search::fault::{Fault, Point, RacePace};
use crate::testing::search::subject::Attempt;

pub(super) const PROCESSES: usize = 3;

/// If no racer reaches a point for this long, those that are awaited are taken to be blocked.
const SILENCE: Duration = Duration::from_millis(250);

/// A server is asked this often whether a racer is waiting for a lock, which ends the wait early.
/// On SQLite no racer is held back while it has the lock.
const ASK_EVERY: Duration = Duration::from_millis(8);

/// A racer that polls for a lock is never silent, so no wait lasts longer than this.
const LONGEST_WAIT: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(super) struct Gate(Arc<watch::Sender<GateState>>);

#[derive(Default)]
struct GateState {
    /// The kit's own connection, unless the database has one writer and so no row locks.
    server: Option<DatabaseConnection>,
    mode: GateMode,
    /// One for each task that is under way. In a race, each racer has the process of its place.
    tasks: Vec<FollowedTask>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum GateMode {
    #[default]
    Open,
    /// The fault strikes once this many of its points have been passed.
    Armed(Fault, usize),
    Stopped,
    Racing(RacePace),
}

#[derive(Default)]
struct FollowedTask {
    attempt: Attempt,
    is_finished: bool,
    /// It has passed `Begin`, and has yet to take that transaction's connection.
    awaits_connection: bool,
    is_in_transaction: bool,
    /// In a race, it waits until every rival's progress is as high as its own.
    progress: usize,
    /// It seems to be waiting for a lock, so no rival waits for it.
    is_blocked: bool,
}

impl Gate {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn set_server(&self, server: DatabaseConnection) {
        self.0.send_modify(|state| state.server = Some(server));
    }

    pub fn probe(&self, process: usize) -> Probe {
        let gate = self.clone();
        Arc::new(move |point| {
            let gate = gate.clone();
            Box::pin(async move {
                match gate.pass(process, Point::Database(point)).await {
                    None => ProbeOrder::GoOn,
                    Some(Fault::Statement) => ProbeOrder::Fail,
                    Some(Fault::Write) => ProbeOrder::FailWrites,
                    Some(_) => ProbeOrder::Stop,
                }
            })
        })
    }

    /// Starts to follow one task, in whichever process it runs.
    pub fn start_alone(&self, fault: Option<(Fault, usize)>) {
        let mode = fault.map_or(GateMode::Open, |(fault, nth)| GateMode::Armed(fault, nth));
        self.start(mode, 1);
    }

    pub fn start_race(&self, racers: usize, pace: RacePace) {
        self.start(GateMode::Racing(pace), racers);
    }

    fn start(&self, mode: GateMode, tasks: usize) {
        self.0.send_modify(|state| {
            state.mode = mode;
            state.tasks = (0..tasks).map(|_| FollowedTask::default()).collect();
        });
    }

    /// Stops following a task, whose process then passes freely.
    pub fn finish(&self, process: usize) {
        self.with_task(process, |task| task.is_finished = true);
    }

    /// Lets every process pass freely, and gives what each task has passed.
    pub fn end(&self) -> Vec<Attempt> {
        let mut tasks = Vec::new();
        self.0.send_modify(|state| {
            state.mode = GateMode::Open;
            tasks = std::mem::take(&mut state.tasks);
        });
        tasks.into_iter().map(|task| task.attempt).collect()
    }

    pub fn is_stopped(&self) -> bool {
        self.0.borrow().mode == GateMode::Stopped
    }

    pub async fn stopped(&self) {
        let is_stopped = |state: &GateState| state.mode == GateMode::Stopped;
        _ = self.0.subscribe().wait_for(is_stopped).await;
    }

    pub fn note_call(&self, process: usize, call: String) {
        self.with_task(process, |task| task.attempt.calls.push(call));
    }

    fn with_task(&self, process: usize, change: impl FnOnce(&mut FollowedTask)) {
        self.0
            .send_modify(|state| state.task(process).map_or((), change));
    }

    /// Waits until the process may pass the point, and gives the fault that strikes it there.
    pub async fn pass(&self, process: usize, point: Point) -> Option<Fault> {
        let mut fault = None;
        let mut must_wait = false;
        self.0
            .send_modify(|state| (fault, must_wait) = state.reach(process, point));
        if must_wait {
            self.wait_for_rivals(process).await;
        }
        if fault.is_some_and(Fault::stops_the_process) {
            // The handler is dropped here. Only a task that it has spawned gets any further.
            tokio::task::yield_now().await;
        }
        fault
    }

    async fn wait_for_rivals(&self, process: usize) {
        let mut changes = self.0.subscribe();
        let deadline = Instant::now() + LONGEST_WAIT;
        loop {
            if changes
                .borrow_and_update()
                .rivals_behind(process)
                .is_empty()
            {
                return;
            }
            let silent_since = Instant::now();
            let is_blocked = loop {
                if timeout(ASK_EVERY, changes.changed()).await.is_ok() {
                    break Instant::now() > deadline;
                } else if silent_since.elapsed() > SILENCE || self.sees_a_lock_wait().await {
                    break true;
                }
            };
            if is_blocked {
                break;
            }
        }
        self.0.send_modify(|state| {
            for rival in state.rivals_behind(process) {
                state.tasks[rival].is_blocked = true;
            }
        });
    }

    async fn sees_a_lock_wait(&self) -> bool {
        let server = self.0.borrow().server.clone();
        match server {
            Some(server) => has_lock_wait(&server).await.unwrap_or(false),
            None => false,
        }
    }
}

impl GateState {
    fn task(&mut self, process: usize) -> Option<&mut FollowedTask> {
        let place = match self.mode {
            GateMode::Racing(_) => process,
            _ => 0,
        };
        self.tasks.get_mut(place).filter(|task| !task.is_finished)
    }

    /// Gives the fault that strikes at this point, and whether the process has to wait there.
    fn reach(&mut self, process: usize, point: Point) -> (Option<Fault>, bool) {
        let mode = self.mode;
        let has_one_writer = self.server.is_none();
        if mode == GateMode::Stopped {
            return (Some(Fault::Stop), false);
        }
        let Some(task) = self.task(process) else {
            return (None, false);
        };
        // On SQLite a transaction may take its connection as late as its first statement. That is
        // no point of its own, so that a transaction has the same points whenever it takes it.
        if point == Point::Database(SqlPoint::Acquire)
            && std::mem::take(&mut task.awaits_connection)
        {
            return (None, false);
        }
        task.awaits_connection |= point == Point::Database(SqlPoint::Begin);
        let may_wait = !(has_one_writer && task.holds_the_write_lock_at(point));
        let is_pause_point = may_wait
            && matches!(
                point,
                Point::Database(SqlPoint::Acquire | SqlPoint::Begin | SqlPoint::Commit)
                    | Point::BeforeCall(_)
            );
        task.attempt.points.push(point);
        task.attempt.pause_points += usize::from(is_pause_point);
        let reached = task.attempt.points.len();
        let pause_points = task.attempt.pause_points;
        match mode {
            GateMode::Armed(fault, 0) if fault.can_strike(point) => {
                task.attempt.struck_at = Some(reached);
                self.mode = match fault.stops_the_process() {
                    true => GateMode::Stopped,
                    false => GateMode::Open,
                };
                return (Some(fault), false);
            }
            GateMode::Armed(fault, left) if fault.can_strike(point) => {
                self.mode = GateMode::Armed(fault, left - 1);
            }
            GateMode::Racing(RacePace::Lockstep)
                if is_pause_point || may_wait && point == Point::Database(SqlPoint::Statement) =>
            {
                (task.progress, task.is_blocked) = (task.progress + 1, false);
                return (None, true);
            }
            // The others wait until the first has got to its pause, and it then waits for them.
            GateMode::Racing(RacePace::PauseAfter(_)) if process > 0 && is_pause_point => {
                task.progress = 1;
                return (None, true);
            }
            GateMode::Racing(RacePace::PauseAfter(passed))
                if is_pause_point && pause_points == passed + 1 =>
            {
                (task.progress, task.attempt.paused_at) = (2, Some(reached));
                return (None, true);
            }
            _ => {}
        }
        (None, false)
    }

    fn rivals_behind(&self, process: usize) -> Vec<usize> {
        let own = self.tasks.get(process).map_or(0, |task| task.progress);
        let is_behind = |rival: &usize| {
            let rival = &self.tasks[*rival];
            !rival.is_finished && !rival.is_blocked && rival.progress < own
        };
        (0..self.tasks.len()).filter(is_behind).collect()
    }
}

impl FollowedTask {
    /// Follows the task's transactions. A rollback has no point, so the next query stands for one.
    fn holds_the_write_lock_at(&mut self, point: Point) -> bool {
        match point {
            Point::Database(SqlPoint::Acquire | SqlPoint::Begin | SqlPoint::Committed) => {
                self.is_in_transaction = point == Point::Database(SqlPoint::Begin);
                false
            }
            _ => self.is_in_transaction,
        }
    }
}
