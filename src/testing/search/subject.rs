//! What the search needs from the code under test, in a database or in memory.

use super::command::{DrawnCommand, Identity, Source};
use super::fault::{Fault, Point, RacePace};
use super::reply::TaskReply;
use super::script::WaitFor;
use crate::machine::Graph;
use crate::testing::fallible::Fallible;
use crate::testing::law::Breach;
use crate::testing::observation::Observation;

/// Something for one process to do.
#[derive(Clone)]
pub(crate) enum ProcessTask {
    Send {
        command: DrawnCommand,
        key: String,
    },
    Work(DueRow),
    /// Work on the item that an earlier try has claimed or failed at, unless that has been finished.
    Redo(DueRow),
}

impl ProcessTask {
    pub fn again(&self) -> Self {
        match self {
            Self::Work(row) => Self::Redo(row.clone()),
            _ => self.clone(),
        }
    }
}

/// A row of the due queue that a worker may have something to do for.
#[derive(Clone, PartialEq)]
pub(crate) struct DueRow {
    pub queue: String,
    pub document: String,
}

/// One try of a task.
#[derive(Clone, Default)]
pub(crate) struct Attempt {
    /// `None` if the process was stopped, or the worker found nothing to do.
    pub reply: Option<TaskReply>,
    /// Says what the worker did, such as which effect it delivered.
    pub work: String,
    /// The points that the process reached, in order.
    pub points: Vec<Point>,
    /// At how many of them it could be made to wait for another process.
    pub pause_points: usize,
    /// If a fault struck, how many of `points` had been reached by then.
    pub struck_at: Option<usize>,
    /// If it was made to wait in a race, how many of `points` had been reached by then.
    pub paused_at: Option<usize>,
    /// The outside calls that were acted on, masked.
    pub calls: Vec<String>,
}

/// An `Err` from any of these methods is trouble with the kit or the set-up, and not a finding.
///
/// The futures are boxed, because in a debug build they would overflow a test thread's stack.
#[async_trait::async_trait(?Send)]
pub(crate) trait Subject {
    fn sources(&self) -> &[Source];

    /// The workflows whose history is checked.
    fn machines(&self) -> Vec<(&'static str, &'static Graph)>;

    fn identity(&self, command: &DrawnCommand) -> Option<Identity>;

    /// Goes back to the starting rows and the starting time.
    async fn reset(&self) -> Fallible;

    /// The rows that are due or failing, in an order that does not depend on timing.
    async fn due_rows(&self) -> Fallible<Vec<DueRow>>;

    /// Moves the clock, and returns false if nothing is waiting for it.
    async fn wait(&self, until: WaitFor) -> Fallible<bool>;

    /// `process` may be any number. A job does not wait for its back-off or for an earlier claim.
    async fn attempt(
        &self,
        task: &ProcessTask,
        process: usize,
        fault: Option<(Fault, usize)>,
    ) -> Fallible<Attempt>;

    /// Runs up to three tasks at once. A `Redo` takes a job from an earlier racer, who goes on.
    async fn race(&self, tasks: &[ProcessTask], pace: RacePace) -> Fallible<Vec<Attempt>>;

    /// The version of a source's document, if it has one.
    async fn version(&self, source: usize) -> Fallible<Option<i64>>;

    async fn observe(&self) -> Fallible<Observation>;

    /// Takes clocks and generated ids out of a text.
    fn mask(&self, text: &str) -> String;

    /// The first invariant that does not hold, given the commands that have had a final reply.
    /// `is_end` asks for those that must hold only at the end, and not for the others.
    async fn broken_invariant(&self, answered: &[DrawnCommand], is_end: bool) -> Option<Breach>;
}
