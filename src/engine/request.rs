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

    /// Its key and fingerprint, if the caller gave it a key.
    fn keyed(&self) -> Option<&Keyed>;

    /// Roughly how many bytes it adds to a statement, for limiting the size of a batch.
    fn bytes(&self) -> usize;

    fn hints(&self) -> &Hints;

    /// Whether the last request with the same event ran the application's SQL. If it did, this one
    /// goes alone at once, without first failing in a batch.
    fn user_sql(&self) -> &UserSqlHint;

    /// Whether the last batch of such requests used `take` or `give`.
    fn take_or_give_hint(&self) -> &AtomicBool {
        match self.is_create() {
            true => &self.hints().creates_take_or_give,
            false => &self.hints().commands_take_or_give,
        }
    }

    /// Tells the plan what this request is certain to need, so that the first wave of reads fetches
    /// it for all the requests together.
    fn ask(&self, plan: &mut Plan);

    /// Adds what it does to the plan. It is called again whenever it has had to stop for a read.
    fn judge(self: Arc<Self>, plan: &mut Plan) -> Result<Answer, Stop>;

    /// Rebuilds the answer that the first request with this key got, from its receipt.
    fn replay(&self, receipt: &Stored) -> Result<Answer>;
}

/// What a request gets, without its workflow's types. The code that sent the request turns this
/// back into an outcome or a row.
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
    /// The last read of receipts found one, so the next batch probably has a replay too.
    pub expects_replays: AtomicBool,
    /// The entity's `after_save` has been seen to use its connection.
    pub after_save_runs_sql: AtomicBool,
    /// How many requests are queued or running, for `Limits::queued_commands`.
    pub waiting: AtomicUsize,
    /// The last batch of commands used `take` or `give`.
    commands_take_or_give: AtomicBool,
    /// The last batch of creates did.
    creates_take_or_give: AtomicBool,
    pub by_event: Box<[UserSqlHint]>,
    pub creates: UserSqlHint,
    /// The hint for forced moves and for changes to timers.
    pub others: UserSqlHint,
}

impl Hints {
    pub fn new(events: usize) -> Self {
        Self {
            expects_replays: AtomicBool::default(),
            after_save_runs_sql: AtomicBool::default(),
            waiting: AtomicUsize::default(),
            commands_take_or_give: AtomicBool::default(),
            creates_take_or_give: AtomicBool::default(),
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

/// An atomic `Option<UserSql>`.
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
