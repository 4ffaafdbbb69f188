//! One document in memory, as something for the search to run its cases on.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use sea_orm::{IdenStatic, ModelTrait};

use super::simulation::{Rules, Simulation};
use super::tables::{Address, MemoryRow, Records};
use crate::engine::Engine;
use crate::engine::command::{Operation, Options};
use crate::machine::{Graph, StateMachine};
use crate::store::probe::SqlPoint;
use crate::store::value_text;
use crate::testing::fallible::Fallible;
use crate::testing::law::Breach;
use crate::testing::mask::Mask;
use crate::testing::observation::{FactId, Observation, ObservedRow, Path, RowKind};
use crate::testing::search::command::{DrawnCommand, Identity, Source};
use crate::testing::search::fault::{Fault, Point, RacePace};
use crate::testing::search::reply::{ReplyKind, TaskReply};
use crate::testing::search::script::WaitFor;
use crate::testing::search::subject::{Attempt, DueRow, ProcessTask, Subject};
use crate::{Error, EventOf, Result, RowOf, Workflow, json};

const TIMERS: &str = "timers";
const PARKED: &str = "parked";

type Holds<W> = dyn Fn(&RowOf<W>, &[<W as Workflow>::Effect], &[EventOf<W>]) -> bool;

/// An invariant, after its name.
pub(super) type RowInvariant<W> = (String, Box<Holds<W>>);

pub(super) struct OneDocument<W: Workflow> {
    engine: Arc<Engine<W>>,
    source: [Source; 1],
    invariants: Vec<RowInvariant<W>>,
    mask: Mask,
    id: Arc<str>,
    start: Simulation,
    current: RefCell<Simulation>,
}

impl<W: Workflow> OneDocument<W>
where
    EventOf<W>: Clone,
{
    pub fn new(
        workflow: W,
        row: RowOf<W>,
        mut source: Source,
        invariants: Vec<RowInvariant<W>>,
        mask: Mask,
    ) -> Fallible<Self> {
        let mut rules = Rules::new();
        let engine = rules.register(workflow)?;
        let id = engine.table.id_of(&row)?.text;
        let mut start = Simulation::starting_now(rules);
        start.insert(engine.table.clone(), Arc::new(row))?;
        // This arms the timeouts of the row's state.
        _ = start.fire::<W>(&id, Operation::Adopt, Options::default())?;
        source.document = id.to_string();
        Ok(Self {
            engine,
            source: [source],
            invariants,
            mask,
            id,
            current: start.clone().into(),
            start,
        })
    }

    fn row<'a>(&self, simulation: &'a Simulation) -> &'a MemoryRow {
        let mut rows = simulation.tables.rows();
        rows.next().expect("the document is never deleted")
    }

    fn state_in(&self, simulation: &Simulation) -> Result<String> {
        let row = self.row(simulation).row.model::<RowOf<W>>();
        let stored = value_text(&row.get(W::STATE)).unwrap_or_default();
        Ok(self
            .engine
            .binding
            .known_state(&stored)?
            .state_name()
            .into())
    }

    fn records(&self) -> Records {
        let current = self.current.borrow();
        current
            .records(W::NAME, &self.id)
            .cloned()
            .unwrap_or_default()
    }

    /// Gives what a worker did, and the reply unless there was nothing to do.
    fn run(&self, task: &ProcessTask, simulation: &mut Simulation) -> (String, Option<TaskReply>) {
        let done = match task {
            ProcessTask::Send { command, key } => {
                let options = Options {
                    key: Some(("onceflow::testing", key).into()),
                    version: command.version,
                    ..Options::default()
                };
                let fired =
                    simulation.fire::<W>(&self.id, Operation::Event(command.value()), options);
                return (String::new(), Some(TaskReply::of_fired(&fired)));
            }
            ProcessTask::Work(row) | ProcessTask::Redo(row) if row.queue == TIMERS => {
                (simulation.fire_timer(W::NAME, &self.id)).map(|fired| {
                    fired.map(|(name, outcome)| (format!("timer {name}"), format!("{outcome:?}")))
                })
            }
            _ => (simulation.judge_parked(W::NAME, &self.id)).map(|ends| {
                (!ends.is_empty()).then(|| ("parked commands".into(), ends.join(", ")))
            }),
        };
        match done {
            Ok(Some((work, result))) => (work, Some(TaskReply::new(ReplyKind::Final, result))),
            Ok(None) => (String::new(), None),
            Err(error) => (
                "a timer or a parked command".into(),
                Some(TaskReply::of_error(&error)),
            ),
        }
    }
}

#[async_trait::async_trait(?Send)]
impl<W: Workflow> Subject for OneDocument<W>
where
    EventOf<W>: Clone,
{
    fn sources(&self) -> &[Source] {
        &self.source
    }

    fn machines(&self) -> Vec<(&'static str, &'static Graph)> {
        vec![(W::NAME, W::State::graph())]
    }

    fn identity(&self, command: &DrawnCommand) -> Option<Identity> {
        Identity::of_event(&self.engine.binding.workflow, &self.id, &command.value())
    }

    async fn reset(&self) -> Fallible {
        let mut start = self.start.clone();
        start.tables.forget_reads();
        self.current.replace(start);
        Ok(())
    }

    async fn due_rows(&self) -> Fallible<Vec<DueRow>> {
        let records = self.records();
        let now = self.current.borrow().tables.now_micros();
        let has_due_timer = records
            .next_timer()
            .is_some_and(|(_, timer)| timer.due_micros <= now);
        let queues = [
            (PARKED, !records.parked.is_empty()),
            (TIMERS, has_due_timer),
        ];
        let due = queues
            .into_iter()
            .filter(|(_, is_due)| *is_due)
            .map(|(queue, _)| DueRow {
                queue: queue.into(),
                document: self.id.to_string(),
            });
        Ok(due.collect())
    }

    async fn wait(&self, until: WaitFor) -> Fallible<bool> {
        let records = self.records();
        let tables = &mut self.current.borrow_mut().tables;
        let deadlines = records.deadlines_after(tables.now_micros());
        let deadline = match until {
            WaitFor::NextDeadline => deadlines.min(),
            WaitFor::LastDeadline => deadlines.max(),
        };
        deadline.inspect(|&deadline| tables.set(Address::Clock, deadline));
        Ok(deadline.is_some())
    }

    /// A task's only point is its COMMIT. If a fault strikes there, the rules run on a copy that is
    /// then thrown away, as they do before a rollback.
    async fn attempt(
        &self,
        task: &ProcessTask,
        _: usize,
        fault: Option<(Fault, usize)>,
    ) -> Fallible<Attempt> {
        let commit = Point::Database(SqlPoint::Commit);
        let current = &mut *self.current.borrow_mut();
        let is_struck = fault.is_some_and(|(fault, _)| fault.can_strike(commit));
        let ran = catch_unwind(AssertUnwindSafe(|| match is_struck {
            true => self.run(task, &mut current.clone()),
            false => self.run(task, current),
        }));
        let (work, reply) = ran.unwrap_or_else(|panic| {
            (
                String::new(),
                Some(TaskReply::of_error(&Error::from_panic(panic))),
            )
        });
        Ok(Attempt {
            reply: reply.filter(|_| !is_struck),
            work,
            points: vec![commit],
            struck_at: is_struck.then_some(1),
            ..Attempt::default()
        })
    }

    /// The row's lock would put the racers into single file.
    async fn race(&self, tasks: &[ProcessTask], pace: RacePace) -> Fallible<Vec<Attempt>> {
        let mut order: Vec<_> = tasks.iter().collect();
        let is_reversed = pace != RacePace::Lockstep;
        is_reversed.then(|| order.reverse());
        let mut attempts = Vec::new();
        for task in order {
            attempts.push(self.attempt(task, 0, None).await?);
        }
        is_reversed.then(|| attempts.reverse());
        Ok(attempts)
    }

    async fn version(&self, _: usize) -> Fallible<Option<i64>> {
        let current = self.current.borrow();
        Ok(self.engine.binding.version(self.row(&current).row.model()))
    }

    async fn observe(&self) -> Fallible<Observation> {
        let current = self.current.borrow();
        let records = self.records();
        let transitions: Vec<_> = current
            .moves
            .iter()
            .map(|(.., moved)| moved.clone())
            .collect();
        let version_column = W::VERSION.map(|column| column.as_str());
        let mut rows = vec![self.row(&current).comparable(&self.mask, version_column)];
        rows.extend(transitions.iter().map(|moved| {
            let event = moved.event.as_deref().unwrap_or_default();
            ObservedRow::new(
                RowKind::History,
                format!("{event}: {} => {}", moved.from, moved.to),
            )
        }));
        rows.extend(
            current
                .emitted
                .iter()
                .map(|json| ObservedRow::new(RowKind::Effect, self.mask(json))),
        );
        let fact = |occurrence: &String| FactId {
            workflow: W::NAME.into(),
            document: self.id.to_string(),
            occurrence: occurrence.clone(),
        };
        let path = Path {
            workflow: W::NAME,
            graph: W::State::graph(),
            document: self.id.to_string(),
            start: self.state_in(&self.start)?,
            transitions,
            end: self.state_in(&current)?,
        };
        Ok(Observation {
            rows,
            paths: vec![path],
            settled_facts: records
                .occurrences
                .keys()
                .chain(&records.listed)
                .map(fact)
                .collect(),
            parked_facts: records
                .parked
                .iter()
                .map(|entry| fact(&entry.occurrence))
                .collect(),
            ..Observation::default()
        })
    }

    fn mask(&self, text: &str) -> String {
        self.mask.apply_to_fields(text)
    }

    async fn broken_invariant(&self, answered: &[DrawnCommand], is_end: bool) -> Option<Breach> {
        if is_end {
            return None;
        }
        let current = self.current.borrow();
        let effects = current
            .emitted
            .iter()
            .map(|json| json::from_str("an effect", json));
        let effects = match effects.collect::<Result<Vec<W::Effect>>>() {
            Ok(effects) => effects,
            Err(error) => {
                return Breach::of_invariant(
                    "every effect can be read back",
                    Err(error.to_string()),
                );
            }
        };
        let row = self.row(&current).row.model();
        let events = answered.iter().map(DrawnCommand::value);
        let events: Vec<_> = events.collect();
        self.invariants.iter().find_map(|(name, holds)| {
            let result = catch_unwind(AssertUnwindSafe(|| holds(row, &effects, &events)));
            Breach::of_invariant(
                name,
                result.map_err(|panic| Error::from_panic(panic).to_string()),
            )
        })
    }
}
