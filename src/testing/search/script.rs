//! What happens in one run, step by step.

use std::time::Duration;

use super::command::DrawnCommand;
use super::fault::{Fault, RacePace};
use crate::testing::keys::KeyStyle;

#[derive(Clone)]
pub(crate) struct Script {
    /// In the order of the walk that they were drawn along. The steps may leave some out.
    pub commands: Vec<DrawnCommand>,
    pub steps: Vec<ScriptStep>,
    pub keys: KeyStyle,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ScriptStep {
    Do(Act),
    /// The fault strikes at the `nth` point where it can, from 0. The act is then tried again.
    Disturb {
        act: Act,
        fault: Fault,
        nth: usize,
    },
    Race {
        racers: Vec<Act>,
        timing: RaceTiming,
    },
    /// The clock moves on. What falls due is left for the workers.
    Wait(WaitFor),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Act {
    Send(Sending),
    /// A worker handles one effect, timer or parked command, if the job has any that is due.
    Work(JobName),
    /// In a race: the lease of the first racer runs out, and a second worker takes its job too.
    TakeOver,
}

/// A command under one of its two keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Sending {
    pub command: usize,
    pub has_second_key: bool,
}

/// A row of the due queue, named in a way that holds from one run to the next.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct JobName {
    pub queue: String,
    /// A generated id is masked. The oldest document that matches is meant.
    pub document: String,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum RaceTiming {
    Together(RacePace),
    /// The first racer is a worker that is stopped before its mark. The others run before its job
    /// is delivered again.
    BeforeRedelivery,
    /// One after another, in this order of their places. This is how a calm run plays a race.
    InTurn(Vec<usize>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum WaitFor {
    NextDeadline,
    LastDeadline,
}

impl WaitFor {
    /// A deadline further off than this stands for "never".
    pub const LONGEST: Duration = Duration::from_hours(100 * 365 * 24);
}

impl Script {
    pub fn deliveries(&self) -> impl Iterator<Item = Sending> {
        let acts = self.steps.iter().flat_map(ScriptStep::acts);
        acts.filter_map(|act| match act {
            Act::Send(delivery) => Some(*delivery),
            _ => None,
        })
    }

    pub fn with_steps(&self, steps: Vec<ScriptStep>) -> Self {
        Self {
            commands: self.commands.clone(),
            steps,
            keys: self.keys,
        }
    }
}

impl ScriptStep {
    pub fn acts(&self) -> &[Act] {
        match self {
            Self::Do(act) | Self::Disturb { act, .. } => std::slice::from_ref(act),
            Self::Race { racers, .. } => racers,
            Self::Wait(_) => &[],
        }
    }
}

impl Sending {
    pub fn under_second_key(self) -> Self {
        Self {
            has_second_key: true,
            ..self
        }
    }
}
