//! Holds racing processes in step, and stops a process part-way.
//!
//! It acts at fixed points in the code under test, never after a fixed time, so a busy machine
//! finds the same bugs as an idle one.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use crate::store::probe::{Point, Probe};

pub(super) const PROCESSES: usize = 3;

/// A racer that takes this long to reach its next point is taken to be waiting for a lock. On
/// SQLite nobody is held back with a lock, so it can be generous.
const PATIENCE: Duration = Duration::from_millis(15);
const PATIENCE_ON_SQLITE: Duration = Duration::from_millis(250);

#[derive(Clone, Default)]
pub(super) struct Gate(Arc<watch::Sender<State>>);

#[derive(Default)]
struct State {
    mode: Mode,
    /// By process: it has passed `Begin`, so the connection that it takes is no further point.
    has_begun: [bool; PROCESSES],
}

#[derive(Default)]
enum Mode {
    #[default]
    Open,
    Dropping {
        points_left: usize,
    },
    Stopped,
    Racing {
        racers: Vec<Racer>,
        has_one_writer: bool,
    },
}

#[derive(Default)]
struct Racer {
    points: isize,
    /// It is finished, or blocked: nobody waits for it.
    is_away: bool,
}

impl Gate {
    pub fn probe(&self, process: usize) -> Probe {
        let gate = self.clone();
        Arc::new(move |point| Box::pin(gate.clone().pass(process, point)))
    }

    fn set(&self, mode: Mode) {
        let has_begun = Default::default();
        self.0.send_replace(State { mode, has_begun });
    }

    pub fn open(&self) {
        self.set(Mode::Open);
    }

    pub fn stop_after(&self, points_left: usize) {
        self.set(Mode::Dropping { points_left });
    }

    pub async fn stopped(&self) {
        let is_stopped = |state: &State| matches!(state.mode, Mode::Stopped);
        _ = self.0.subscribe().wait_for(is_stopped).await;
    }

    pub fn race(&self, count: usize, lead: usize, has_one_writer: bool) {
        let mut racers: Vec<_> = (0..count).map(|_| Racer::default()).collect();
        racers[0].points = -(lead as isize);
        self.set(Mode::Racing {
            racers,
            has_one_writer,
        });
    }

    pub fn finish(&self, process: usize) {
        self.with_racers(|racers| racers[process].is_away = true);
    }

    fn with_racers(&self, change: impl FnOnce(&mut [Racer])) {
        self.0.send_modify(|state| {
            if let Mode::Racing { racers, .. } = &mut state.mode {
                change(racers);
            }
        });
    }

    async fn pass(self, process: usize, point: Point) -> bool {
        if matches!(self.0.borrow().mode, Mode::Open) {
            return true;
        }
        let mut is_same_point = false;
        self.0.send_modify(|state| {
            let has_begun = &mut state.has_begun[process];
            match point {
                Point::Begin => *has_begun = true,
                Point::Acquire => is_same_point = std::mem::take(has_begun),
                // On SQLite a transaction that had to wait gets its connection with its first
                // statement. It must have as many points as one that did not, or a try could skip one.
                Point::Statement => {}
            }
        });
        if is_same_point {
            return true;
        }
        self.keep_in_step(process, point).await;
        self.survive().await
    }

    /// A point at which the process may be stopped. Says whether it lives on.
    pub async fn survive(&self) -> bool {
        let mut is_stopped = false;
        self.0.send_modify(|state| {
            match &mut state.mode {
                Mode::Dropping { points_left: 0 } => state.mode = Mode::Stopped,
                Mode::Dropping { points_left } => *points_left -= 1,
                _ => {}
            }
            is_stopped = matches!(state.mode, Mode::Stopped);
        });
        if is_stopped {
            // The handler is dropped here. Only a task that it started gets any further.
            tokio::task::yield_now().await;
        }
        !is_stopped
    }

    /// Waits until every other racer has come as far.
    async fn keep_in_step(&self, process: usize, point: Point) {
        let patience = match self.0.borrow().mode {
            Mode::Racing { ref racers, .. } if process >= racers.len() => return,
            Mode::Racing {
                has_one_writer: false,
                ..
            } => PATIENCE,
            Mode::Racing { .. } if point != Point::Statement => PATIENCE_ON_SQLITE,
            _ => return,
        };
        let mut own = 0;
        self.with_racers(|racers| {
            if let Some(racer) = racers.get_mut(process) {
                own = racer.points + 1;
                (racer.points, racer.is_away) = (own, false);
            }
        });
        let is_level = |state: &State| match &state.mode {
            Mode::Racing { racers, .. } => {
                (racers.iter()).all(|racer| racer.is_away || racer.points >= own)
            }
            _ => true,
        };
        let mut changes = self.0.subscribe();
        let level = async { _ = changes.wait_for(is_level).await };
        if tokio::time::timeout(patience, level).await.is_err() {
            self.with_racers(|racers| {
                let behind = racers.iter_mut().filter(|racer| racer.points < own);
                behind.for_each(|racer| racer.is_away = true);
            });
        }
    }
}
