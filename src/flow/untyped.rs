//! A workflow without its Rust types, for `admin`: ids and states are text, and events are JSON.

use sea_orm::{
    ColumnTrait, Condition, EntityTrait, IdenStatic, Iterable, RelationDef, RelationTrait, Value,
};

use super::{Documents, DryRun};
use crate::engine::command::Operation;
use crate::engine::{ColumnOf, EventOf, Prediction, Via};
use crate::machine::{Graph, StateMachine};
use crate::store::documents::{Found, Table, position};
use crate::store::{DocumentId, Lock, Session, value_text};
use crate::{Error, Fire, Key, Metadata, OutcomeKind, Result, Time, Tx, Workflow, json};

/// A workflow's machine and table. States go by their place in `graph.states()`.
pub(crate) struct WorkflowInfo<'a> {
    pub name: &'static str,
    pub graph: &'static Graph,
    pub table: &'a Table,
    /// The positions of the state column and of the owner's.
    pub state: usize,
    pub owner: Option<usize>,
    /// What the state column holds for each state.
    pub stored_states: Vec<&'a str>,
}

/// What an operator can have the engine do to a document.
#[derive(Clone, Copy)]
pub(crate) enum Intervention<'a> {
    Fire(&'a str, &'a serde_json::Value),
    Force { from: usize, to: usize },
    MoveTimer { name: &'a str, at: Time },
}

/// An `Outcome` without its types.
pub(crate) struct UntypedOutcome {
    pub kind: OutcomeKind,
    pub is_parked: bool,
    pub state: Option<&'static str>,
    pub refusal: Option<serde_json::Value>,
}

pub(crate) type UntypedPrediction = Prediction<&'static str, serde_json::Value>;

#[async_trait::async_trait]
pub(crate) trait Untyped: Send + Sync {
    fn info(&self) -> WorkflowInfo<'_>;

    /// The entity's sea-orm relations.
    fn relations(&self) -> Vec<RelationDef>;

    fn is_visible(&self, found: &Found) -> bool;

    /// Fails, and says what is wrong, unless the event of this name can be made from `data`.
    fn check_event(&self, name: &str, data: &serde_json::Value) -> Result<()>;

    /// The next ids, in the order of the primary key, of the rows in a state.
    async fn ids_in_state(
        &self,
        session: &Session,
        state: usize,
        after: Option<&DocumentId>,
        limit: usize,
    ) -> Result<Vec<DocumentId>>;

    /// The first ids of the rows whose columns, given by name, hold these values.
    async fn ids_where(
        &self,
        session: &Session,
        cells: Vec<(String, Value)>,
        limit: usize,
    ) -> Result<Vec<DocumentId>>;

    /// A dry run of events that have no data, each given as a document and an event's name.
    async fn predict(
        &self,
        commands: &[(&str, &str)],
        metadata: &Metadata,
    ) -> Result<Vec<UntypedPrediction>>;

    async fn intervene(
        &self,
        tx: &Tx,
        document: &str,
        intervention: Intervention<'_>,
        key: Key,
        metadata: Metadata,
    ) -> Result<UntypedOutcome>;
}

impl WorkflowInfo<'_> {
    pub fn state_stored_as(&self, stored: &str) -> Option<usize> {
        self.stored_states.iter().position(|known| *known == stored)
    }

    /// The name of a stored state. A history outlives states, so an unknown one stays as it is.
    pub fn state_name(&self, stored: &str) -> String {
        let index = self.state_stored_as(stored);
        index
            .map_or(stored, |index| self.graph.states()[index])
            .to_owned()
    }

    pub fn state_named(&self, name: &str) -> Result<usize> {
        place_of(self.name, "state", self.graph.states(), name)
    }

    /// The name of a row's state, even if the rest of the row cannot be read.
    pub fn state_of(&self, found: &Found) -> String {
        cell_text(found, self.state).map_or("NULL".into(), |stored| self.state_name(&stored))
    }

    pub fn owner_of(&self, found: &Found) -> Option<String> {
        cell_text(found, self.owner?)
    }

    /// The row that `text` names, and its id as onceflow's tables spell it. Text that does not fit
    /// the primary key has no row, but may have records from before the key changed.
    pub async fn read(
        &self,
        session: &Session,
        text: &str,
        lock: Lock,
    ) -> Result<(String, Option<Found>)> {
        let decoded = self.table.decode_id(text);
        let decoded = decoded.or_else(|_| self.table.decode_id(text.trim()));
        let Ok(id) = decoded.and_then(|id| DocumentId::new(id.values)) else {
            return Ok((text.replace('\0', "%00"), None));
        };
        let found = self.table.read(session, &[&id], lock).await?.pop();
        let id = found.as_ref().map_or(&id, |found| &found.id);
        Ok((id.text.to_string(), found))
    }
}

fn cell_text(found: &Found, column: usize) -> Option<String> {
    match &found.row {
        Ok(row) => value_text(&row.value(column)),
        Err(unreadable) => unreadable.texts[column].clone(),
    }
}

fn place_of(workflow: &str, what: &str, names: &[&str], name: &str) -> Result<usize> {
    let exact = names.iter().position(|known| *known == name);
    let is_alike = |known: &&str| known.eq_ignore_ascii_case(name.trim());
    let place = exact.or_else(|| names.iter().position(is_alike));
    place.ok_or_else(|| {
        let names = names.join(", ");
        Error::Misuse(format!(
            "`{workflow}` has no {what} {name:?}; it has {names}"
        ))
    })
}

fn event<W: Workflow>(name: &str, data: &serde_json::Value) -> Result<EventOf<W>> {
    let graph = W::State::graph();
    let index = place_of(W::NAME, "event", graph.events(), name)?;
    let names = [graph.variant_name(index), graph.events()[index]];
    json::event_from_data(data, names, |event| W::State::event_index(event) == index)
}

#[async_trait::async_trait]
impl<W: Workflow> Untyped for Documents<W> {
    fn info(&self) -> WorkflowInfo<'_> {
        let (engine, states) = (&self.0.engine, W::State::STATES.iter());
        WorkflowInfo {
            name: W::NAME,
            graph: W::State::graph(),
            table: &engine.table,
            state: position(W::STATE),
            owner: W::OWNER.map(position),
            stored_states: states.map(|&state| engine.binding.stored(state)).collect(),
        }
    }

    fn relations(&self) -> Vec<RelationDef> {
        let relations = <W::Entity as EntityTrait>::Relation::iter();
        relations.map(|relation| relation.def()).collect()
    }

    fn is_visible(&self, found: &Found) -> bool {
        let opened = self.0.engine.open(found);
        opened.is_ok_and(|(row, _)| self.workflow().visible(row))
    }

    fn check_event(&self, name: &str, data: &serde_json::Value) -> Result<()> {
        event::<W>(name, data).map(drop)
    }

    async fn ids_in_state(
        &self,
        session: &Session,
        state: usize,
        after: Option<&DocumentId>,
        limit: usize,
    ) -> Result<Vec<DocumentId>> {
        let filter = self.in_states([W::State::STATES[state]]);
        Table::page::<W::Entity>(session, &filter, after, limit).await
    }

    async fn ids_where(
        &self,
        session: &Session,
        cells: Vec<(String, Value)>,
        limit: usize,
    ) -> Result<Vec<DocumentId>> {
        let mut filter = Condition::all();
        for (name, value) in cells {
            match ColumnOf::<W>::iter().find(|column| column.as_str() == name) {
                Some(column) => filter = filter.add(column.eq(value)),
                None => return Ok(Vec::new()),
            }
        }
        Table::page::<W::Entity>(session, &filter, None, limit).await
    }

    async fn predict(
        &self,
        commands: &[(&str, &str)],
        metadata: &Metadata,
    ) -> Result<Vec<UntypedPrediction>> {
        let typed = commands.iter().map(|(document, name)| {
            let event = event::<W>(name, &serde_json::Value::Null)?;
            Ok((self.0.engine.table.decode_id(document), event))
        });
        let mut dry_run = DryRun::new(self, typed.collect::<Result<_>>()?).for_anyone();
        for (name, value) in metadata {
            dry_run = dry_run.metadata(name, value.clone());
        }
        let predictions = dry_run.await?.into_iter().map(|prediction| {
            Ok(match prediction {
                Prediction::Target(state) => Prediction::Target(state.state_name()),
                Prediction::Refused(reason) => {
                    Prediction::Refused(json::to_value("a refusal", &reason)?)
                }
                Prediction::NotLegal => Prediction::NotLegal,
                Prediction::NotFound => Prediction::NotFound,
                Prediction::Fails(message) => Prediction::Fails(message),
            })
        });
        predictions.collect()
    }

    async fn intervene(
        &self,
        tx: &Tx,
        document: &str,
        intervention: Intervention<'_>,
        key: Key,
        metadata: Metadata,
    ) -> Result<UntypedOutcome> {
        let action = match intervention {
            Intervention::Fire(name, data) => Operation::Event(event::<W>(name, data)?),
            Intervention::Force { from, to } => Operation::Force {
                from: W::State::STATES[from],
                to: W::State::STATES[to],
            },
            Intervention::MoveTimer { name, at } => Operation::MoveTimer {
                name: name.to_owned(),
                to: crate::Deadline::At(at),
                only_in: None,
            },
        };
        let is_event = action.event().is_some();
        let document = self.0.engine.table.decode_id(document);
        let mut command = Fire::<W>::new(Via::Tx(tx), document, action).for_anyone();
        // An event that can happen twice needs a key of its own, even inside keyed work.
        command.options.key = is_event.then_some(key);
        command.options.metadata.extend(metadata);
        let outcome = command.accept_unspent().accept_refusal().await?;
        Ok(UntypedOutcome {
            kind: outcome.kind(),
            is_parked: outcome.is_parked(),
            state: outcome.state().map(StateMachine::state_name),
            refusal: match &outcome {
                crate::Outcome::Refused { reason, .. } => {
                    Some(json::to_value("a refusal", reason)?)
                }
                _ => None,
            },
        })
    }
}
