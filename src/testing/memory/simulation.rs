//! Has the engine plan a request against tables in memory, and stores what the plan would write.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use uuid::Uuid;

use super::tables::{Address, EffectQueue, MemoryRow, QueuedEffect, Records, Tables};
use super::workflow::{AnyWorkflow, MakeRow, command};
use crate::engine::Engine;
use crate::engine::command::{Operation, Options};
use crate::engine::plan::cache::{Cache, Lazy, LockedRow, Slot};
use crate::engine::plan::{Hooks, Judged, Plan, Stop};
use crate::engine::request::{Answer, Request};
use crate::machine::OutcomeKind;
use crate::store::documents::{AnyRow, Found, Table};
use crate::store::history::{self, Cause, Tally};
use crate::store::outbox::{self, Guarantee};
use crate::store::receipts::{FORMAT_2, Stored};
use crate::store::timers::StoredTimer;
use crate::store::{Writes, offline_dialect};
use crate::testing::observation::ObservedMove;
use crate::tx::{Registry, fingerprint};
use crate::{Error, Limits, OutcomeOf, Result, Workflow};

/// A plan that still asks for rows after this many reads links to other rows each time it runs.
const MAX_READS: usize = 256;

/// Keys from this source are used once and then forgotten, so no receipt is kept for them.
pub(crate) const ONE_OFF_KEYS: &str = "onceflow::testing::one-off";

/// The registered workflows.
pub(crate) struct Rules {
    pub registry: Registry,
    pub workflows: Vec<Box<dyn AnyWorkflow>>,
    /// For each workflow whose documents can be created, how. If there is none, no link is followed.
    pub inserts: Vec<(&'static str, MakeRow)>,
    /// The workflows whose effects wait in a queue for a handler.
    pub relayed: Vec<&'static str>,
}

impl Rules {
    pub fn new() -> Self {
        Self {
            registry: Registry::new(offline_dialect()),
            workflows: Vec::new(),
            inserts: Vec::new(),
            relayed: Vec::new(),
        }
    }

    pub fn register<W: Workflow>(&mut self, workflow: W) -> Result<Arc<Engine<W>>> {
        if self.workflow(W::NAME).is_ok() {
            return Err(Error::Misuse(format!(
                "two workflows are named `{}`",
                W::NAME
            )));
        }
        let engine = Engine::register(&self.registry, workflow)?;
        self.workflows.push(Box::new(engine.clone()));
        Ok(engine)
    }

    pub fn workflow(&self, name: &str) -> Result<&dyn AnyWorkflow> {
        let mut workflows = self.workflows.iter().map(|workflow| &**workflow);
        let unknown = || Error::Misuse(format!("pass the workflow `{name}` to `workflow` first"));
        workflows
            .find(|workflow| workflow.machine().0 == name)
            .ok_or_else(unknown)
    }
}

#[derive(Clone)]
pub(crate) struct Simulation {
    pub rules: Rc<Rules>,
    pub tables: Tables,
    /// The workflow, document and transition of each move since this simulation was made.
    pub moves: Vec<(&'static str, Arc<str>, ObservedMove)>,
    /// The JSON of each effect that has been emitted since then.
    pub emitted: Vec<String>,
}

impl Simulation {
    pub fn new(rules: Rc<Rules>, tables: Tables) -> Self {
        Self {
            rules,
            tables,
            moves: Vec::new(),
            emitted: Vec::new(),
        }
    }

    /// Empty tables, and a clock at the present time.
    pub fn starting_now(rules: Rules) -> Self {
        let mut tables = Tables::default();
        let now = crate::Time::from(std::time::SystemTime::now());
        tables.set(Address::Clock, now.timestamp_micros());
        Self::new(Rc::new(rules), tables)
    }

    pub fn insert(&mut self, table: Arc<Table>, row: Arc<dyn AnyRow>) -> Result<()> {
        let name = table.name;
        let id = table.id_of(&*row)?.text;
        let add = |ids: &mut BTreeSet<Arc<str>>| ids.insert(id.clone());
        if !self.tables.edit(Address::Ids(name), add) {
            return Err(Error::Misuse(format!(
                "`{name}` already has a row with the id `{id}`"
            )));
        }
        self.tables
            .set(Address::Row(name, id), MemoryRow { table, row });
        Ok(())
    }

    pub fn fire<W: Workflow>(
        &mut self,
        document: &str,
        action: Operation<W>,
        options: Options,
    ) -> Result<OutcomeOf<W>> {
        self.rules.workflow(W::NAME)?;
        let request = command(
            &Engine::of(&self.rules.registry)?,
            document,
            action,
            options,
        )?;
        Ok(Judged::<W>::of(self.run(&request)?).outcome)
    }

    /// Runs one transaction. If it fails, the tables stay as they were.
    pub fn run(&mut self, request: &Arc<dyn Request>) -> Result<Answer> {
        let rules = self.rules.clone();
        let limits = Limits::default();
        let hooks = match rules.inserts.is_empty() {
            true => Hooks::not_run(),
            false => Hooks::in_memory(),
        };
        let mut plan = Plan::new(&rules.registry, &limits, hooks);
        plan.cache.now_micros = Lazy::Read(self.tables.now_micros());
        if let Some(key) = request.keyed().map(|keyed| &keyed.key)
            && key.source != ONE_OFF_KEYS
            && let Some(receipt) = self.tables.get::<Stored>(&Address::Receipt(key.clone()))
        {
            plan.cache.receipts.insert(key.clone(), receipt.clone());
        }
        request.ask(&mut plan);
        for _ in 0..MAX_READS {
            self.read(&mut plan.cache);
            match plan.judge(request) {
                Err(Stop::Failed(error)) => return Err(error),
                Err(_) => {}
                Ok(answer) => {
                    // Only an insert can fail, so only then is a copy needed to go back to.
                    let before = (!plan.new_documents.is_empty()).then(|| self.clone());
                    let written = self.write(plan);
                    if let (Err(_), Some(before)) = (&written, before) {
                        *self = before;
                    }
                    return written.map(|()| answer);
                }
            }
        }
        Err(Error::Misuse(format!(
            "the rules of `{}` link to other rows each time that they run; they must depend only \
             on their arguments",
            request.workflow()
        )))
    }

    /// Gives the plan everything that it has asked for.
    fn read(&self, cache: &mut Cache) {
        for cached in &mut cache.tables {
            for (text, id) in std::mem::take(&mut cached.wanted) {
                let stored = self
                    .tables
                    .get(&Address::Row(cached.table.name, text.clone()));
                let slot = stored.map_or(Slot::Missing, |MemoryRow { row, .. }| {
                    let row = Ok(row.clone());
                    Slot::Locked(LockedRow {
                        found: Found { id, row },
                        changes: 0,
                        is_inexact: false,
                    })
                });
                cached.rows.insert(text, slot);
            }
        }
        for workflow in &mut cache.workflows {
            // No scenario comes near the limit on all of a workflow's parked commands.
            workflow.parked_commands = Lazy::Read(0);
            for (document, need) in std::mem::take(&mut workflow.wanted) {
                let records = self.records(workflow.name, &document);
                let none = Records::default();
                let memory = workflow.documents.entry(document).or_default();
                records.unwrap_or(&none).supply(&need, memory);
            }
        }
    }

    pub fn records(&self, workflow: &'static str, document: &Arc<str>) -> Option<&Records> {
        self.tables
            .get(&Address::Records(workflow, document.clone()))
    }

    fn edit(
        &mut self,
        workflow: &'static str,
        document: &Arc<str>,
        edit: impl FnOnce(&mut Records),
    ) {
        self.tables
            .edit(Address::Records(workflow, document.clone()), edit);
    }

    fn write(&mut self, mut plan: Plan) -> Result<()> {
        for mut new in std::mem::take(&mut plan.new_documents) {
            let table = new.table().clone();
            let mut inserts = self.rules.inserts.iter();
            let (_, insert) = (inserts.find(|(name, _)| *name == table.name))
                .expect("every workflow that links can reach has its insert");
            let ids = self
                .tables
                .get::<BTreeSet<Arc<str>>>(&Address::Ids(table.name));
            let row = insert(&table, new.cells(), ids.map_or(0, BTreeSet::len))?;
            new.record(&*row, &mut plan.writes)?;
            self.insert(table, row)?;
        }
        for cached in plan.cache.tables {
            for (id, slot) in cached.rows {
                if let Slot::Locked(LockedRow {
                    found: Found { row: Ok(row), .. },
                    changes: 1..,
                    ..
                }) = slot
                {
                    let table = cached.table.clone();
                    self.tables
                        .set(Address::Row(table.name, id), MemoryRow { table, row });
                }
            }
        }
        self.write_records(plan.writes)
    }

    fn write_records(&mut self, writes: Writes) -> Result<()> {
        for receipt in writes.receipts {
            let stored = Stored {
                fingerprint: receipt.fingerprint.to_vec(),
                result: receipt.result,
                body: FORMAT_2.to_vec(),
                at_micros: 0,
            };
            if receipt.key.source != ONE_OFF_KEYS {
                self.tables.set(Address::Receipt(receipt.key), stored);
            }
        }
        for entry in writes.history {
            self.write_history(entry)?;
        }
        for settled in writes.occurrences {
            self.edit(settled.workflow, &settled.document, |records| {
                records
                    .occurrences
                    .insert(settled.occurrence, settled.outcome);
            });
        }
        for record in writes.untimely {
            self.edit(record.workflow, &record.document, |records| {
                records.untimely.push((record.record_id, record.ruling));
            });
        }
        for entry in writes.unsettled {
            self.edit(entry.workflow, &entry.document, |records| {
                records.listed.push(entry.occurrence)
            });
        }
        for change in writes.summaries {
            self.edit(change.workflow, &change.document, |records| {
                records.summary = change.summary
            });
        }
        for change in writes.timers {
            self.edit(change.workflow, &change.document, |records| {
                records.timers.insert(change.timers.kind, change.timers);
                records.timers.retain(|_, timers| !timers.list.is_empty());
            });
        }
        for id in writes.unparked {
            self.edit(id.workflow, &id.document, |records| {
                records.parked.retain(|entry| entry.id.hash != id.hash);
            });
        }
        for entry in writes.parked {
            let id = entry.id.clone();
            self.edit(id.workflow, &id.document, |records| {
                records.parked.push(entry)
            });
        }
        let effects = writes.effects.into_iter();
        for effect in effects.filter(|effect| !effect.channel.is_subscriber) {
            self.write_effect(effect);
        }
        Ok(())
    }

    fn write_history(&mut self, entry: history::Entry) -> Result<()> {
        let has_occurrence = !entry.occurrence.is_empty();
        if entry.cause != Cause::Create {
            let workflow = self.rules.workflow(entry.workflow)?;
            let transition = ObservedMove {
                event: Some(entry.event.clone()),
                from: workflow.state_name(&entry.from),
                to: workflow.state_name(&entry.to),
                data: entry.data,
                has_occurrence,
            };
            self.moves
                .push((entry.workflow, entry.document.clone(), transition));
        }
        let edge = Tally {
            cause: entry.cause,
            event: entry.event,
            from: entry.from,
            to: entry.to,
            has_occurrence,
            times: 1,
        };
        self.edit(entry.workflow, &entry.document, |records| {
            edge.add_to(&mut records.edges)
        });
        Ok(())
    }

    fn write_effect(&mut self, effect: outbox::New) {
        let workflow = &effect.channel.workflow;
        let document = effect.document;
        let json = effect.json;
        let address = Address::Emitted(workflow.clone(), document.clone());
        let copies = self.tables.edit(address, |emitted: &mut Vec<String>| {
            emitted.push(json.clone());
            emitted.sort();
            emitted.iter().filter(|other| **other == json).count()
        });
        self.emitted.push(json.clone());
        if !self.rules.relayed.contains(&workflow.as_str()) {
            return;
        }
        // The id must not depend on the way by which this state was reached.
        let hash = fingerprint::of([&**workflow, &*document, &*json, &*copies.to_string()]);
        let queued = QueuedEffect {
            id: Uuid::from_slice(&hash[..16]).unwrap_or_default(),
            json,
            is_at_most_once: effect.guarantee != Guarantee::AtLeastOnce,
        };
        let address = Address::Queue(effect.channel.queue.clone(), document);
        self.tables.edit(address, |queue: &mut EffectQueue| {
            queue.workflow.clone_from(workflow);
            queue.effects.push(queued);
        });
    }

    /// Judges a document's parked commands again, as a worker does, and says what became of those
    /// that came to an end.
    pub fn judge_parked(&mut self, name: &'static str, document: &Arc<str>) -> Result<Vec<String>> {
        let rules = self.rules.clone();
        let mut endings = Vec::new();
        let workflow = rules.workflow(name)?;
        // One command can make another legal, so none is called late while any of them moves.
        let mut applies_deadlines = false;
        loop {
            let records = self.records(name, document);
            let parked = records.map(|records| records.parked.clone());
            let ended = endings.len();
            for entry in parked.unwrap_or_default() {
                let is_late =
                    applies_deadlines && entry.deadline_micros <= self.tables.now_micros();
                let outcome = (workflow.parked_command(&entry, is_late))
                    .and_then(|command| self.run(&command))
                    .map(|answer| workflow.outcome(answer));
                let ending = match outcome {
                    Ok(outcome) if outcome.spends_key() => Some(outcome),
                    Ok(OutcomeKind::VersionChanged) => None,
                    Err(error)
                        if !error.is_retryable() && !matches!(error, Error::Unspent { .. }) =>
                    {
                        return Err(error);
                    }
                    _ if is_late => None,
                    _ => continue,
                };
                self.edit(name, document, |records| {
                    records
                        .parked
                        .retain(|other| other.id.hash != entry.id.hash);
                    records
                        .listed
                        .extend(ending.is_none().then(|| entry.occurrence.clone()));
                });
                let ending = ending.map_or("listed".into(), |outcome| format!("{outcome:?}"));
                endings.push(format!("{}: {ending}", entry.event));
            }
            match (endings.len() > ended, applies_deadlines) {
                (false, true) => return Ok(endings),
                (has_moved, _) => applies_deadlines = !has_moved,
            }
        }
    }

    /// Fires a document's next timer if it is due, as a worker does. Gives its name and outcome.
    pub fn fire_timer(
        &mut self,
        name: &'static str,
        document: &Arc<str>,
    ) -> Result<Option<(String, OutcomeKind)>> {
        let due_timer = |simulation: &Self| {
            let (timers, timer) = simulation.records(name, document)?.next_timer()?;
            let is_due = timer.due_micros <= simulation.tables.now_micros();
            is_due.then(|| (timers.clone(), timer.clone()))
        };
        let Some((timers, timer)) = due_timer(self) else {
            return Ok(None);
        };
        // A payment that came early goes before the timeout that would expire its order.
        self.judge_parked(name, document)?;
        let rules = self.rules.clone();
        let workflow = rules.workflow(name)?;
        let (command, is_fact) = workflow.timer_command(document, &timers, &timer)?;
        let outcome = workflow.outcome(self.run(&command)?);
        if outcome == OutcomeKind::TooEarly || outcome == OutcomeKind::Refused && !is_fact {
            let dead = StoredTimer {
                error: Some(outcome.to_string()),
                ..timer.clone()
            };
            self.edit(name, document, |records| {
                (records.timers.entry(timers.kind)).and_modify(|timers| timers.set(dead));
            });
        }
        Ok(Some((timer.name, outcome)))
    }
}
