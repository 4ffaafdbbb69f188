//! Everything that the user has told a check about their application.

use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use sea_orm::DatabaseConnection;

use super::outside::Outside;
use super::recipient::Recipient;
use super::watched::Watched;
use super::world::World;
use crate::testing::fallible::Fallible;
use crate::testing::mask::Mask;
use crate::testing::search::command::Source;
use crate::{Flow, Workers};

/// One of the user's async closures.
pub(super) type Hook<T, R = ()> = Box<dyn for<'a> Fn(&'a T) -> LocalBoxFuture<'a, Fallible<R>>>;

pub(super) fn hook<T, R>(call: impl AsyncFn(&T) -> Fallible<R> + 'static) -> Hook<T, R> {
    let call = Rc::new(call);
    Box::new(move |argument| {
        let call = call.clone();
        Box::pin(async move { call(argument).await })
    })
}

pub(super) struct DatabaseInvariant<A> {
    pub name: String,
    pub only_at_end: bool,
    pub holds: Hook<World<A>, bool>,
}

type MakeWorkers<A> = Box<dyn Fn(&World<A>) -> Fallible<Workers>>;

pub(super) struct CheckSetup<A> {
    pub mask: Mask,
    pub schemas: Vec<Hook<DatabaseConnection>>,
    pub tables: Vec<Hook<DatabaseConnection>>,
    pub registrations: Vec<Hook<Flow>>,
    pub start: Hook<(Flow, Outside), A>,
    pub givens: Vec<Hook<World<A>>>,
    pub watched: Vec<Rc<dyn Watched>>,
    pub sources: Vec<Source>,
    /// One for each source.
    pub recipients: Vec<Recipient<A>>,
    pub invariants: Vec<DatabaseInvariant<A>>,
    pub workers: Option<MakeWorkers<A>>,
}

impl<A> CheckSetup<A> {
    pub fn new(start: Hook<(Flow, Outside), A>) -> Self {
        Self {
            mask: Mask::default(),
            schemas: Vec::new(),
            tables: Vec::new(),
            registrations: Vec::new(),
            start,
            givens: Vec::new(),
            watched: Vec::new(),
            sources: Vec::new(),
            recipients: Vec::new(),
            invariants: Vec::new(),
            workers: None,
        }
    }
}
