//! A command or a create, without its workflow's types, so that any can share a transaction.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::Relaxed};

use super::plan::{Plan, Stop};
use crate::store::documents::AnyRow;
use crate::store::receipts::Stored;
use crate::tx::once::Keyed;
use crate::{Error, Result};

pub(crate) trait Request: Send + Sync {
    fn workflow(&self) -> &'static str;

    /// Requests that have the same workflow and document run in the order in which they came.
    fn document(&self) -> &Arc<str>;

    fn is_create(&self) -> bool;

    fn keyed(&self) -> Option<&Keyed>;

    /// About what it adds to a statement.
    fn bytes(&self) -> usize;

    fn hints(&self) -> &Hints;

    /// What the last request of this kind turned out to need.
    fn user_sql(&self) -> &UserSqlHint;

    /// Asks for what it is certain to need, so that one wave of reads serves every request.
    fn ask(&self, plan: &mut Plan);

    /// Adds what it does to the plan. It is called again whenever it has had to stop for a read.
    fn judge(self: Arc<Self>, plan: &mut Plan) -> Result<Answer, Stop>;

    /// The first answer, from a receipt that matches.
    fn replay(&self, receipt: &Stored) -> Result<Answer>;
}

pub(crate) enum Answer {
    /// A command's `Judged`.
    Judged(Box<dyn Any + Send + Sync>),
    /// A create's place among the plan's new documents, until it has been inserted.
    Inserting(usize),
    Inserted(Arc<dyn AnyRow>),
    /// A create's key was spent at this time, on the document with this id.
    InsertedBefore(String, i64),
    /// A create was refused. Unlike other errors this spends its key.
    Refused(Error),
}

/// What a workflow's recent requests suggest about its next ones. None of it decides an outcome.
pub(crate) struct Hints {
    /// The last look at receipts found one.
    pub expects_replays: AtomicBool,
    /// The entity's `after_save` has been seen to use its connection.
    pub after_save_runs_sql: AtomicBool,
    /// Requests that have not been answered yet.
    pub waiting: AtomicUsize,
    /// Its commands, and its creates, last used `take` or `give`.
    pub counts: [AtomicBool; 2],
    pub by_event: Box<[UserSqlHint]>,
    pub creates: UserSqlHint,
    /// Forced moves and changes to timers.
    pub others: UserSqlHint,
}

impl Hints {
    pub fn new(events: usize) -> Self {
        Self {
            expects_replays: AtomicBool::default(),
            after_save_runs_sql: AtomicBool::default(),
            waiting: AtomicUsize::default(),
            counts: Default::default(),
            by_event: (0..events).map(|_| UserSqlHint::default()).collect(),
            creates: UserSqlHint::default(),
            others: UserSqlHint::default(),
        }
    }
}

/// How a request comes to run the application's SQL, which keeps it out of shared transactions.
#[derive(Clone, Copy, PartialEq, strum::FromRepr)]
#[repr(u8)]
pub(crate) enum UserSql {
    /// A table that it writes has triggers.
    Triggers = 1,
    /// `apply`, `before_save` or `after_save` uses its connection, or waits for anything else.
    Hooks,
}

#[derive(Default)]
pub(crate) struct UserSqlHint(AtomicU8);

impl UserSqlHint {
    pub fn get(&self) -> Option<UserSql> {
        UserSql::from_repr(self.0.load(Relaxed))
    }

    pub fn set(&self, user_sql: Option<UserSql>) {
        self.0.store(user_sql.map_or(0, |how| how as u8), Relaxed);
    }
}
