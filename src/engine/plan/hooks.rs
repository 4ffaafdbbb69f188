//! The application's async code: `apply`, `before_save` and `after_save`.
//!
//! Most of it runs no SQL, and only running it can show that. So it is first given a `Tx` on which
//! nothing ever completes, and polled once. If it finishes, it was as pure as any rule.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tracing::Instrument;

use super::{Checkpoint, Plan, Stop};
use crate::engine::command::{Command, Operation, Options};
use crate::engine::deadlines::declared;
use crate::engine::request::{Request, UserSql};
use crate::engine::{Abort, Change, Deadline, Workflow};
use crate::store::documents::AnyRow;
use crate::tx::{Context, EncodedMetadata};
use crate::{Error, Limits, Result, Time, Tx, json};

/// How a plan treats hooks.
pub(crate) struct Hooks<'a> {
    /// `None` where there is no database, and `apply` is not run.
    context: Option<&'a Arc<Context>>,
    /// The request has its transaction to itself, so its hooks may run SQL after the writes.
    is_alone: bool,
    /// `apply` ran SQL last time, so trying it without would only run its first lines twice.
    expects_sql: bool,
    /// What `apply` refused on an earlier run of this request, whose writes were undone.
    refusals: &'a [ApplyRefusal],
    detached: Option<Tx>,
}

/// Tells one of a request's calls to `apply` from the others, from one run to the next.
#[derive(Clone, PartialEq)]
pub(crate) struct ApplyCall {
    /// The workflow and the document.
    pub step: (&'static str, Arc<str>),
    event: &'static str,
    data: String,
}

pub(crate) struct ApplyRefusal {
    pub call: ApplyCall,
    pub reason_json: String,
}

/// A call to `apply` that waits for its transition to be written.
pub(crate) struct PendingApply {
    pub call: ApplyCall,
    pub metadata: Arc<EncodedMetadata>,
    pub transition: Box<dyn Apply>,
}

pub(crate) trait Apply: Send + Sync {
    /// A refusal is given as JSON.
    fn apply<'a>(&'a self, tx: &'a Tx) -> BoxFuture<'a, Result<(), Abort<String>>>;

    /// The command that makes the timeouts follow what `apply` wrote, if any may be at a moment.
    fn follow_up(&self, limits: &Limits) -> Result<Option<Arc<dyn Request>>>;
}

pub(super) struct PlannedTransition<W: Workflow> {
    pub command: Arc<Command<W>>,
    pub before: (Arc<dyn AnyRow>, W::State),
    pub after: (Arc<dyn AnyRow>, W::State),
    pub now: Time,
}

impl<'a> Hooks<'a> {
    pub fn shared(context: &'a Arc<Context>) -> Self {
        Self {
            context: Some(context),
            ..Self::not_run()
        }
    }

    pub fn alone(
        context: &'a Arc<Context>,
        expects_sql: bool,
        refusals: &'a [ApplyRefusal],
    ) -> Self {
        Self {
            is_alone: true,
            expects_sql,
            refusals,
            ..Self::shared(context)
        }
    }

    pub fn not_run() -> Self {
        Self {
            context: None,
            is_alone: false,
            expects_sql: false,
            refusals: &[],
            detached: None,
        }
    }

    /// For a check with no database that has every linked row at hand. No hook is run.
    #[cfg(feature = "testing")]
    pub fn in_memory() -> Self {
        Self {
            is_alone: true,
            ..Self::not_run()
        }
    }

    /// Whether the transaction is one in which no hook may run SQL.
    pub fn must_not_run_sql(&self) -> bool {
        !self.is_alone
    }

    pub fn follows_links(&self) -> bool {
        self.context.is_some() || self.is_alone
    }

    /// The hook's result if it needs no SQL, and `None` if it has to be run after the writes.
    pub fn try_without_sql<T>(
        &mut self,
        hook: impl AsyncFnOnce(&Tx) -> T,
    ) -> Result<Option<T>, Stop> {
        let Some(context) = self.context else {
            return Ok(None);
        };
        let tx = self
            .detached
            .take()
            .unwrap_or_else(|| Tx::detached(context));
        // A hook that gave up on a statement has broken the session, even if it then finished.
        let result = tx
            .scope(hook(&tx))
            .now_or_never()
            .filter(|_| tx.is_untouched());
        self.detached = result.is_some().then_some(tx);
        match result {
            None if self.must_not_run_sql() => Err(Stop::CannotShare(Some(UserSql::Hooks))),
            result => Ok(result),
        }
    }
}

impl<W: Workflow> PlannedTransition<W> {
    async fn call(&self, tx: &Tx) -> Result<(), Abort<W::Refusal>> {
        let Some(event) = self.command.action.event() else {
            return Ok(());
        };
        let change = Change {
            event,
            from: self.before.1,
            to: self.after.1,
            before: self.before.0.model(),
            row: self.after.0.model(),
            now: self.now,
        };
        self.command.engine.binding.workflow.apply(tx, change).await
    }
}

impl<W: Workflow> Apply for PlannedTransition<W> {
    fn follow_up(&self, limits: &Limits) -> Result<Option<Arc<dyn Request>>> {
        let ((row, state), engine) = (&self.after, &self.command.engine);
        let is_duration = |timeout| {
            matches!(
                engine.binding.deadline(row.model(), *state, timeout),
                Deadline::After(_)
            )
        };
        if declared(*state).iter().all(is_duration) {
            return Ok(None);
        }
        let (document, action) = (
            self.command.document.clone(),
            Operation::FollowApply(row.clone()),
        );
        let command = Command::new(engine.clone(), limits, document, action, Options::default())?;
        Ok(Some(Arc::new(command)))
    }

    fn apply<'a>(&'a self, tx: &'a Tx) -> BoxFuture<'a, Result<(), Abort<String>>> {
        Box::pin(async move {
            let call = AssertUnwindSafe(self.call(tx).instrument(self.command.span.clone()));
            match call.catch_unwind().await.map_err(Error::from_panic)? {
                Ok(()) => Ok(()),
                Err(Abort::Fail(error)) => Err(error.into()),
                Err(Abort::Refuse(reason)) => {
                    let limit = tx.context().limits.payload_bytes;
                    Err(Abort::Refuse(json::to_string(
                        "the bytes of a refusal",
                        &reason,
                        limit,
                    )?))
                }
            }
        })
    }
}

impl Plan<'_> {
    /// Runs a transition's `apply` now or plans it for later, and gives its refusal from an earlier
    /// run. `start` is from before its links, so that it runs before theirs.
    pub(super) fn apply<W: Workflow>(
        &mut self,
        document: &Arc<str>,
        transition: PlannedTransition<W>,
        start: &Checkpoint,
    ) -> Result<Option<W::Refusal>, Stop> {
        let command = &*transition.command;
        let call = || ApplyCall {
            step: (W::NAME, document.clone()),
            event: command.action.name(),
            data: command.data.clone(),
        };
        if let Some(refusal) = self
            .hooks
            .refusals
            .iter()
            .find(|refusal| refusal.call == call())
        {
            return Ok(Some(json::from_str("a refusal", &refusal.reason_json)?));
        }
        if self.is_looking_ahead || transition.command.action.event().is_none() {
            return Ok(None);
        }
        if !self.hooks.expects_sql {
            let tried = self
                .hooks
                .try_without_sql(async |tx| transition.call(tx).await)?;
            if matches!(tried, Some(Ok(()))) {
                return Ok(None);
            }
        }
        // A refusal or a failure comes after the writes, as it would if `apply` ran SQL. Otherwise
        // which of two errors a command gets would depend on how it was run.
        if self.hooks.must_not_run_sql() {
            return Err(Stop::CannotShare(None));
        }
        let (call, metadata) = (call(), command.metadata.clone());
        let transition = Box::new(transition);
        self.applies.insert(
            start.applies,
            PendingApply {
                call,
                metadata,
                transition,
            },
        );
        Ok(None)
    }
}
