//! One document in memory. The engine's `Plan` decides, and this keeps what it would write.

use std::cell::RefCell;
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use sea_orm::{EntityName, IdenStatic, Iterable, ModelTrait};

use super::mask::Mask;
use super::subject::{
    self, Background, Hop, Letter, Observation, Path, Position, Reply, Row, RowKind, Source,
    Standing, Subject, is_fact,
};
use super::{Fallible, rows};
use crate::engine::command::{Action, Command, Options, Origin};
use crate::engine::plan::cache::{Cache, Lazy, LockedRow, Memory, Slot};
use crate::engine::plan::{Hooks, Judged, ParkedRequest, Plan, Stop};
use crate::engine::request::Request;
use crate::engine::{Engine, EventOf};
use crate::machine::{Graph, StateMachine};
use crate::store::documents::Found;
use crate::store::receipts::Stored;
use crate::store::{DocumentId, history, offline_dialect, parked, value_text};
use crate::tx::Registry;
use crate::{ColumnOf, Error, Key, Limits, OutcomeOf, Result, RowOf, Workflow, json};

type Holds<W> = dyn Fn(&RowOf<W>, &[<W as Workflow>::Effect], &[EventOf<W>]) -> bool;

/// With its name.
pub(super) type Invariant<W> = (String, Box<Holds<W>>);

pub(super) struct Simulated<W: Workflow> {
    registry: Registry,
    engine: Arc<Engine<W>>,
    source: [Source; 1],
    invariants: Vec<Invariant<W>>,
    mask: Mask,
    id: DocumentId,
    start: (RowOf<W>, W::State),
    start_micros: i64,
    kept: RefCell<Kept<W>>,
}

/// What the tables would hold.
struct Kept<W: Workflow> {
    row: RowOf<W>,
    state: W::State,
    memory: Memory,
    history: Vec<history::Entry>,
    receipts: HashMap<Key, Stored>,
    effects: Vec<String>,
    parked: Vec<parked::Entry>,
    now_micros: i64,
}

impl<W: Workflow> Kept<W> {
    fn new((row, state): &(RowOf<W>, W::State), now_micros: i64) -> Self {
        Self {
            row: row.clone(),
            state: *state,
            memory: Memory::default(),
            history: Vec::new(),
            receipts: HashMap::new(),
            effects: Vec::new(),
            parked: Vec::new(),
            now_micros,
        }
    }
}

impl<W: Workflow> Simulated<W> {
    pub fn new(
        workflow: W,
        row: RowOf<W>,
        source: Source,
        invariants: Vec<Invariant<W>>,
        mask: Mask,
    ) -> Fallible<Self> {
        let registry = Registry::new(offline_dialect());
        let engine = Engine::register(&registry, workflow)?;
        let id = engine.table.id_of(&row)?;
        let state = engine
            .binding
            .known_state(&value_text(&row.get(W::STATE)).unwrap_or_default())?;
        let (start, start_micros) = (
            (row, state),
            std::time::UNIX_EPOCH.elapsed()?.as_micros() as i64,
        );
        Ok(Self {
            registry,
            engine,
            source: [source],
            invariants,
            mask,
            kept: Kept::new(&start, start_micros).into(),
            id,
            start,
            start_micros,
        })
    }

    fn commit(
        &self,
        kept: &mut Kept<W>,
        action: Action<W>,
        options: Options,
    ) -> Result<OutcomeOf<W>> {
        let limits = Limits::default();
        let command = Command::new(
            self.engine.clone(),
            &limits,
            self.id.clone(),
            action,
            options,
        )?;
        let (command, id): (Arc<dyn Request>, _) = (Arc::new(command), &self.id.text);
        let mut plan = Plan::new(&self.registry, &limits, Hooks::not_run());
        plan.cache = self.cache_of(kept);
        let answer = loop {
            match plan.judge(&command) {
                Ok(answer) => break Ok(Judged::<W>::of(answer).outcome),
                Err(Stop::Failed(error)) => break Err(error),
                // Whatever is stored is in the cache already.
                Err(_) => {
                    let workflow = &mut plan.cache.workflows[0];
                    let memory = workflow.documents.entry(id.clone()).or_default();
                    workflow
                        .wanted
                        .drain(..)
                        .for_each(|(_, need)| memory.start_empty(&need));
                }
            }
        };
        if let Some(Slot::Locked(LockedRow { found, .. })) = plan.cache.tables[0].slot(id) {
            let (row, state) = self.engine.open(found)?;
            (kept.row, kept.state) = (row.clone(), state);
        }
        kept.memory = plan.cache.workflows[0]
            .documents
            .remove(id)
            .unwrap_or_default();
        kept.receipts = plan.cache.receipts;
        kept.history.extend(plan.writes.history);
        kept.parked.extend(plan.writes.parked);
        (kept.effects).extend(plan.writes.effects.into_iter().map(|effect| effect.json));
        answer
    }

    fn cache_of(&self, kept: &mut Kept<W>) -> Cache {
        let mut cache = Cache {
            now_micros: Lazy::Read(kept.now_micros),
            receipts: std::mem::take(&mut kept.receipts),
            ..Cache::default()
        };
        let (at, id) = (cache.workflow(W::NAME, &self.engine.table), self.id.clone());
        let memory = std::mem::take(&mut kept.memory);
        cache.workflows[at]
            .documents
            .insert(id.text.clone(), memory);
        cache.workflows[at].parked_commands = Lazy::Read(kept.parked.len());
        let found = Found {
            id: id.clone(),
            row: Ok(Arc::new(kept.row.clone())),
        };
        cache.tables[0].rows.insert(
            id.text,
            Slot::Locked(LockedRow {
                found,
                changes: 0,
                is_inexact: false,
            }),
        );
        cache
    }

    /// Judges the parked commands again, for as long as any of them comes to an end.
    fn judge_parked(&self, kept: &mut Kept<W>) -> Result<()> {
        let mut count = usize::MAX;
        while kept.parked.len() < std::mem::replace(&mut count, kept.parked.len()) {
            for entry in std::mem::take(&mut kept.parked) {
                let request: ParkedRequest = json::from_str("a parked command", &entry.request)?;
                let event = Action::Event(request.event::<W>(&entry.event)?);
                let options = Options {
                    key: request.key.map(Into::into),
                    version: request.version,
                    origin: Origin::Parked {
                        id: entry.id.clone(),
                        is_overdue: false,
                    },
                    ..Options::default()
                };
                if self.commit(kept, event, options)?.is_parked() {
                    kept.parked.push(entry);
                }
            }
        }
        Ok(())
    }

    fn fire(&self, kept: &mut Kept<W>, letter: &Letter) -> Reply
    where
        EventOf<W>: Clone,
    {
        let options = Options {
            key: Some(("onceflow::testing", &letter.key).into()),
            version: letter.command.version,
            ..Options::default()
        };
        let reply = catch_unwind(AssertUnwindSafe(|| {
            let event = letter.command.own();
            let is_fact = is_fact(&self.engine.binding.workflow, &event);
            Reply::of_fired(self.commit(kept, Action::Event(event), options), is_fact)
        }));
        reply.unwrap_or_else(|panic| {
            Reply::new(Standing::Broken, Error::from_panic(panic).to_string())
        })
    }

    fn name(&self, stored: &str) -> String {
        let state = self.engine.binding.state(stored);
        state.map_or(stored, |state| state.state_name()).to_owned()
    }

    fn own_row(&self, row: &RowOf<W>) -> Row {
        let text = |value: sea_orm::Value| {
            let is_null = value == value.as_null();
            (!is_null).then(|| value_text(&value).unwrap_or_else(|| value.to_string()))
        };
        let cells = ColumnOf::<W>::iter().map(|column| (column.as_str(), text(row.get(column))));
        let cells: Vec<_> = cells.collect();
        let cells = cells
            .iter()
            .map(|(column, cell)| (*column, cell.as_deref()));
        let is_version =
            |column: &str| W::VERSION.is_some_and(|version| version.as_str() == column);
        rows::own(
            W::Entity::default().table_name(),
            cells,
            &self.mask,
            is_version,
        )
    }
}

impl<W: Workflow> Subject for Simulated<W>
where
    EventOf<W>: Clone,
{
    fn sources(&self) -> &[Source] {
        &self.source
    }

    fn machines(&self) -> Vec<(&'static str, &'static Graph)> {
        vec![(W::NAME, W::State::graph())]
    }

    fn background(&self) -> Background {
        Background {
            has_relays: false,
            has_timers: (W::State::STATES.iter()).any(|state| state.timeouts().next().is_some()),
        }
    }

    async fn reset(&self) -> Fallible {
        (self.kept).replace(Kept::new(&self.start, self.start_micros));
        Ok(())
    }

    async fn send(&self, letter: &Letter<'_>, _: usize) -> Reply {
        self.fire(&mut self.kept.borrow_mut(), letter)
    }

    /// The rules run, on a copy that is thrown away, as they do before a rollback.
    async fn send_and_drop(&self, letter: &Letter<'_>, _: usize) -> Option<Reply> {
        let kept = &mut *self.kept.borrow_mut();
        let mut copy = Kept::new(&(kept.row.clone(), kept.state), kept.now_micros);
        copy.memory = kept.memory.clone();
        self.fire(&mut copy, letter);
        Some(self.fire(kept, letter))
    }

    /// The row's lock puts racers into single file.
    async fn race(&self, letters: &[Letter<'_>], lead: usize) -> Vec<Reply> {
        let kept = &mut *self.kept.borrow_mut();
        let (later, first) = letters.split_at(lead % letters.len());
        let racers = first.iter().chain(later);
        let mut replies: Vec<_> = racers.map(|letter| self.fire(kept, letter)).collect();
        replies.rotate_right(later.len());
        replies
    }

    async fn work(&self, _: bool) -> Fallible {
        let kept = &mut *self.kept.borrow_mut();
        self.judge_parked(kept)?;
        let state = kept.state;
        let timers = self
            .engine
            .binding
            .timers_on_entering(&kept.row, state, kept.now_micros);
        if let Some(seen) = timers.next().cloned()
            && let Some(timeout) = state.timeouts().find(|timeout| timeout.name == seen.name)
        {
            kept.now_micros = kept.now_micros.max(seen.due_micros);
            let (event, kind) = (timeout.event, timers.kind);
            kept.memory.timeouts = Some(timers);
            let action = Action::Timer { event, kind, seen };
            _ = self.commit(kept, action, Options::default())?;
        }
        Ok(())
    }

    async fn position(&self, _: usize) -> Fallible<Option<Position>> {
        let document = self.kept.borrow();
        Ok(Some(Position {
            state: document.state.state_name(),
            version: self.engine.binding.version(&document.row),
        }))
    }

    async fn observe(&self) -> Fallible<Observation> {
        let document = self.kept.borrow();
        let effects = &document.effects;
        let (mut rows, mut hops) = (vec![self.own_row(&document.row)], Vec::new());
        for edge in &document.history {
            let (from, to) = (self.name(&edge.from), self.name(&edge.to));
            let cells = format!("{}: {from} => {to}", edge.event);
            rows.push(Row::new(RowKind::Record, "(history)", cells));
            let event = Some(edge.event.clone());
            hops.push(Hop { event, from, to });
        }
        rows.extend(
            (effects.iter()).map(|json| Row::new(RowKind::Effect, "(effect)", self.mask(json))),
        );
        let path = Path {
            workflow: W::NAME,
            graph: W::State::graph(),
            document: self.id.text.to_string(),
            start: self.start.1.state_name().into(),
            hops,
            end: self.name(&value_text(&document.row.get(W::STATE)).unwrap_or_default()),
        };
        Ok(Observation {
            rows,
            paths: vec![path],
        })
    }

    fn mask(&self, text: &str) -> String {
        self.mask.apply_to_fields(text)
    }

    async fn broken_invariant(&self, answered: &[subject::Command], _: bool) -> Option<String> {
        let document = self.kept.borrow();
        let effects = &document.effects;
        let effects = effects.iter().map(|json| json::from_str("an effect", json));
        let effects = match effects.collect::<Result<Vec<W::Effect>>>() {
            Ok(effects) => effects,
            Err(error) => return Some(format!("every effect can be read back ({error})")),
        };
        let events: Vec<_> = answered.iter().map(subject::Command::own).collect();
        self.invariants.iter().find_map(|(name, holds)| {
            match catch_unwind(AssertUnwindSafe(|| holds(&document.row, &effects, &events))) {
                Ok(holds) => (!holds).then(|| name.clone()),
                Err(panic) => Some(format!("{name} ({})", Error::from_panic(panic))),
            }
        })
    }
}
