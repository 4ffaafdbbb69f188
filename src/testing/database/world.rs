//! What the user's closures are given.

use std::cell::RefCell;
use std::rc::Rc;

use sea_orm::{DatabaseConnection, EntityTrait};

use super::outside::Outside;
use crate::engine::{Engine, EventOf, Runner, document_id};
use crate::store::DocumentId;
use crate::testing::fallible::Fallible;
use crate::testing::search::command::DrawnCommand;
use crate::{Documents, Flow, IdOf, RowOf, Workflow};

/// A command that has had a final reply, after its workflow and document if it is an event.
pub(super) type Answered = (Option<(&'static str, DocumentId)>, DrawnCommand);

/// One process of your application, on the kit's database. `A` is what [`Check::app`] starts.
///
/// [`Check::app`]: crate::testing::Check::app
pub struct World<A = ()> {
    pub(super) flow: Flow,
    pub(super) app: A,
    pub(super) outside: Outside,
    pub(super) answered: Rc<RefCell<Vec<Answered>>>,
}

impl<A> World<A> {
    /// This process's flow.
    pub fn flow(&self) -> &Flow {
        &self.flow
    }

    /// This process's pool.
    pub fn db(&self) -> &DatabaseConnection {
        self.flow.db()
    }

    /// What [`Check::app`](crate::testing::Check::app) started in this process.
    pub fn app(&self) -> &A {
        &self.app
    }

    /// Whatever lies outside the database.
    pub fn outside(&self) -> &Outside {
        &self.outside
    }

    /// A registered workflow's documents.
    pub fn documents<W: Workflow>(&self) -> crate::Result<Documents<W>> {
        documents(&self.flow)
    }

    /// A document's row. It is an error if there is none.
    pub async fn row<W: Workflow>(&self, id: impl Into<IdOf<W>>) -> Fallible<RowOf<W>> {
        let row = W::Entity::find_by_id(id).one(self.db()).await?;
        row.ok_or_else(|| format!("there is no such `{}`", W::NAME).into())
    }

    /// Every effect that a document has emitted, delivered or not, in order.
    pub async fn effects<W: Workflow>(&self, id: impl Into<IdOf<W>>) -> Fallible<Vec<W::Effect>> {
        let emitted = self.documents::<W>()?.effects(id).await?;
        Ok(emitted.into_iter().map(|emitted| emitted.effect).collect())
    }

    /// For invariants: the events that the kit sent to a document and that have had a final reply,
    /// whether applied or not. There is one for each key.
    pub fn events<W: Workflow>(&self, id: impl Into<IdOf<W>>) -> Vec<EventOf<W>>
    where
        EventOf<W>: Clone,
    {
        let id = document_id::<W>(id).ok().map(|id| (W::NAME, id.text));
        self.answered_to(|to| {
            to.is_some_and(|(workflow, to)| Some((*workflow, to.text.clone())) == id)
        })
    }

    /// For invariants: the requests of this type that have had an `Ok` reply, one for each key.
    pub fn requests<T: Clone + 'static>(&self) -> Vec<T> {
        self.answered_to(|to| to.is_none())
    }

    fn answered_to<T: Clone + 'static>(
        &self,
        is_wanted: impl Fn(Option<&(&'static str, DocumentId)>) -> bool,
    ) -> Vec<T> {
        let answered = self.answered.borrow();
        let wanted = answered.iter().filter(|(to, _)| is_wanted(to.as_ref()));
        wanted
            .filter_map(|(_, command)| command.value_if_of_type())
            .collect()
    }
}

pub(super) fn documents<W: Workflow>(flow: &Flow) -> crate::Result<Documents<W>> {
    Ok(Documents::new(Runner {
        engine: Engine::of(&flow.context.registry)?,
        scheduler: flow.scheduler.clone(),
        context: flow.context.clone(),
    }))
}

impl<A> std::fmt::Debug for World<A> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("World")
            .field("flow", &self.flow)
            .finish_non_exhaustive()
    }
}
