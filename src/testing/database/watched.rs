//! A workflow whose documents the kit follows, without its types.

use std::any::Any;
use std::collections::BTreeMap;
use std::marker::PhantomData;

use sea_orm::{DatabaseConnection, EntityName, EntityTrait, IdenStatic, ModelTrait};

use crate::engine::Engine;
use crate::machine::{Graph, StateMachine};
use crate::store::scratch::{StoredRow, check_is_inside};
use crate::store::{DocumentId, Lock, value_text};
use crate::testing::fallible::Fallible;
use crate::testing::observation::{ObservedMove, Path};
use crate::testing::search::reply::TaskReply;
use crate::{Cause, Flow, OutcomeOf, Workflow};

/// Each document's state, by its encoded id.
pub(super) type StatesById = BTreeMap<String, String>;

#[async_trait::async_trait(?Send)]
pub(super) trait Watched {
    fn machine(&self) -> (&'static str, &'static Graph);

    fn initial(&self) -> &'static str;

    fn is_version(&self, table: &str, column: &str) -> bool;

    fn check_is_inside(&self, db: &DatabaseConnection) -> crate::Result<()>;

    /// The reply, if a handler has returned one of this workflow's outcomes.
    fn reply(&self, value: &dyn Any) -> Option<TaskReply>;

    /// The machine's name for a stored state.
    fn state_name(&self, flow: &Flow, stored: &str) -> String;

    async fn version(&self, flow: &Flow, id: &DocumentId) -> Fallible<Option<i64>>;

    async fn states(&self, flow: &Flow) -> Fallible<StatesById>;
}

pub(super) struct WatchedWorkflow<W>(pub PhantomData<W>);

#[async_trait::async_trait(?Send)]
impl<W: Workflow> Watched for WatchedWorkflow<W> {
    fn machine(&self) -> (&'static str, &'static Graph) {
        (W::NAME, W::State::graph())
    }

    fn initial(&self) -> &'static str {
        W::State::INITIAL.state_name()
    }

    fn is_version(&self, table: &str, column: &str) -> bool {
        W::Entity::default().table_name() == table
            && W::VERSION.is_some_and(|version| version.as_str() == column)
    }

    fn check_is_inside(&self, db: &DatabaseConnection) -> crate::Result<()> {
        check_is_inside::<W::Entity>(db)
    }

    fn reply(&self, value: &dyn Any) -> Option<TaskReply> {
        let outcome = value.downcast_ref::<OutcomeOf<W>>()?;
        Some(TaskReply::of_outcome(outcome))
    }

    fn state_name(&self, flow: &Flow, stored: &str) -> String {
        let engine = Engine::<W>::of(&flow.context.registry).ok();
        let state = engine.and_then(|engine| engine.binding.state(stored));
        state.map_or(stored, |state| state.state_name()).to_owned()
    }

    async fn version(&self, flow: &Flow, id: &DocumentId) -> Fallible<Option<i64>> {
        let engine = Engine::<W>::of(&flow.context.registry)?;
        let reader = flow.context.reader().await?;
        let found = engine.table.read(&reader, &[id], Lock::None).await?.pop();
        let document = found.as_ref().map(|found| engine.open(found)).transpose()?;
        Ok(document.and_then(|(row, _)| engine.binding.version(row)))
    }

    async fn states(&self, flow: &Flow) -> Fallible<StatesById> {
        let engine = Engine::<W>::of(&flow.context.registry)?;
        let mut states = StatesById::new();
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
    starts: &StatesById,
    history: &[&StoredRow<'_>],
) -> Fallible<Vec<Path>> {
    let (workflow, graph) = watched.machine();
    let transition = |row: &&StoredRow| ObservedMove {
        event: (row.get("cause").parse() != Ok(Cause::Force)).then(|| row.get("event").into()),
        from: watched.state_name(flow, row.get("from_state")),
        to: watched.state_name(flow, row.get("to_state")),
        data: row.get("data").into(),
        has_occurrence: !row.get("occurrence").is_empty(),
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
            transitions: rows.map(transition).collect(),
            document,
            end,
        }
    };
    Ok(watched.states(flow).await?.into_iter().map(path).collect())
}
