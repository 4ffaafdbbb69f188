//! A workflow whose documents the kit follows, without its types.

use std::any::Any;
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::time::Duration;

use sea_orm::{DatabaseConnection, EntityName, EntityTrait, IdenStatic, ModelTrait};

use super::Fallible;
use super::subject::{Hop, Path, Position, Reply};
use crate::engine::Engine;
use crate::machine::{Graph, StateMachine};
use crate::store::scratch::{StoredRow, check_is_inside};
use crate::store::{DocumentId, Lock, value_text};
use crate::{Cause, Flow, OutcomeOf, Workflow};

/// Each document's state, by its encoded id.
pub(super) type States = BTreeMap<String, String>;

#[async_trait::async_trait(?Send)]
pub(super) trait Watched {
    fn machine(&self) -> (&'static str, &'static Graph);

    fn initial(&self) -> &'static str;

    fn longest_timeout(&self) -> Option<Duration>;

    fn is_version(&self, table: &str, column: &str) -> bool;

    fn check_is_inside(&self, db: &DatabaseConnection) -> crate::Result<()>;

    /// The reply, if a handler has returned one of this workflow's outcomes.
    fn reply(&self, value: &dyn Any) -> Option<Reply>;

    /// The machine's name for a stored state.
    fn state_name(&self, flow: &Flow, stored: &str) -> String;

    async fn position(&self, flow: &Flow, id: &DocumentId) -> Fallible<Option<Position>>;

    async fn states(&self, flow: &Flow) -> Fallible<States>;
}

pub(super) struct Watch<W>(pub PhantomData<W>);

#[async_trait::async_trait(?Send)]
impl<W: Workflow> Watched for Watch<W> {
    fn machine(&self) -> (&'static str, &'static Graph) {
        (W::NAME, W::State::graph())
    }

    fn initial(&self) -> &'static str {
        W::State::INITIAL.state_name()
    }

    fn longest_timeout(&self) -> Option<Duration> {
        let timeouts = W::State::STATES.iter().flat_map(|state| state.timeouts());
        let duration = |timing| match timing {
            crate::machine::Timing::After(duration) => duration,
            _ => Duration::from_hours(366 * 24),
        };
        timeouts.map(|timeout| duration(timeout.timing)).max()
    }

    fn is_version(&self, table: &str, column: &str) -> bool {
        W::Entity::default().table_name() == table
            && W::VERSION.is_some_and(|version| version.as_str() == column)
    }

    fn check_is_inside(&self, db: &DatabaseConnection) -> crate::Result<()> {
        check_is_inside::<W::Entity>(db)
    }

    fn reply(&self, value: &dyn Any) -> Option<Reply> {
        let outcome = value.downcast_ref::<OutcomeOf<W>>()?;
        Some(Reply::of_outcome(outcome, false))
    }

    fn state_name(&self, flow: &Flow, stored: &str) -> String {
        let engine = Engine::<W>::of(&flow.context.registry).ok();
        let state = engine.and_then(|engine| engine.binding.state(stored));
        state.map_or(stored, |state| state.state_name()).to_owned()
    }

    async fn position(&self, flow: &Flow, id: &DocumentId) -> Fallible<Option<Position>> {
        let (engine, reader) = (
            Engine::<W>::of(&flow.context.registry)?,
            flow.context.reader().await?,
        );
        let found = engine.table.read(&reader, &[id], Lock::None).await?.pop();
        let document = found.as_ref().map(|found| engine.open(found)).transpose()?;
        Ok(document.map(|(row, state)| Position {
            state: state.state_name(),
            version: engine.binding.version(row),
        }))
    }

    async fn states(&self, flow: &Flow) -> Fallible<States> {
        let (engine, mut states) = (Engine::<W>::of(&flow.context.registry)?, States::new());
        for row in W::Entity::find().all(flow.db()).await? {
            let stored = value_text(&row.get(W::STATE)).unwrap_or_default();
            let id = engine.table.id_of(&row)?.text.to_string();
            states.insert(id, self.state_name(flow, &stored));
        }
        Ok(states)
    }
}

/// What each document has done since it was in `starts`. `history` holds the rows since, in order.
pub(super) async fn paths(
    watched: &dyn Watched,
    flow: &Flow,
    starts: &States,
    history: &[&StoredRow<'_>],
) -> Fallible<Vec<Path>> {
    let (workflow, graph) = watched.machine();
    let hop = |row: &&StoredRow| Hop {
        event: (row.get("cause").parse() != Ok(Cause::Force)).then(|| row.get("event").into()),
        from: watched.state_name(flow, row.get("from_state")),
        to: watched.state_name(flow, row.get("to_state")),
    };
    let path = |(document, end): (String, String)| {
        let rows = history.iter().filter(|row| {
            (row.get("workflow"), row.get("document")) == (workflow, &*document)
                && row.get("cause").parse() != Ok(Cause::Create)
        });
        let initial = watched.initial();
        Path {
            workflow,
            graph,
            start: starts.get(&document).map_or(initial, |start| start).into(),
            hops: rows.map(hop).collect(),
            document,
            end,
        }
    };
    Ok(watched.states(flow).await?.into_iter().map(path).collect())
}
