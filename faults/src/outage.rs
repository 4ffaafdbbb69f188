//! Times how long the service takes to come back by itself, after connections have gone silent.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use crate::faults::Fault;
use crate::wire::Report;

/// An outage that lasts longer is a violation.
pub const LONGEST: Duration = Duration::from_secs(30);

/// It ends when every command that was waiting has an answer, every worker has answered a command
/// that was sent after the fault, and the effect of such a command has been delivered.
pub struct Outage {
    pub fault: Fault,
    pub started: Instant,
    /// The first command that was sent after the fault.
    first_new: u64,
    waiting_commands: HashSet<u64>,
    waiting_workers: HashSet<usize>,
    has_delivered: bool,
}

impl Outage {
    pub fn begin(
        fault: Fault,
        first_new: u64,
        unanswered: impl Iterator<Item = u64>,
        workers: usize,
    ) -> Self {
        Self {
            fault,
            started: Instant::now(),
            first_new,
            waiting_commands: unanswered.collect(),
            waiting_workers: (0..workers).collect(),
            has_delivered: false,
        }
    }

    pub fn note(&mut self, worker: usize, report: &Report) {
        match *report {
            Report::Answer { n, .. } if n < self.first_new => _ = self.waiting_commands.remove(&n),
            Report::Answer { .. } => _ = self.waiting_workers.remove(&worker),
            Report::Effect { n, .. } => self.has_delivered |= n >= self.first_new,
            _ => {}
        }
    }

    pub fn is_over(&self) -> bool {
        self.waiting_commands.is_empty() && self.waiting_workers.is_empty() && self.has_delivered
    }
}
