//! The handles that users hold.

mod adopt;
pub(crate) mod backlog;
mod bulk;
mod channel;
mod check;
mod clock;
pub(crate) mod documents;
mod dry_run;
mod facts;
pub(crate) mod failing;
mod handlers;
mod leases;
mod parked;
mod prune;
mod queries;
mod relay;
mod tenants;
pub(crate) mod timer_queue;
pub(crate) mod timers;
mod untyped;
mod waiting;
mod workers;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use sea_orm::{DatabaseConnection, DatabaseTransaction};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use adopt::{Adoption, StateCount};
pub use backlog::Backlog;
pub use bulk::{Outcomes, Progress, Sweep};
pub use channel::Channel;
pub use check::{Checkup, Problem, ProblemKind};
pub use documents::Documents;
pub use dry_run::DryRun;
pub(crate) use facts::resolve_fact;
pub use facts::{Parked, Unsettled};
pub use failing::{DeadLetter, Failing};
pub use handlers::{Delivery, NextCommand, Notification};
pub use prune::{Pruned, Retention};
pub use queries::{Emitted, Transition, Untimely};
pub use timers::Timer;
pub(crate) use untyped::{Intervention, Untyped, WorkflowInfo};
pub use workers::Workers;

use crate::engine::{Engine, Runner, Scheduler};
use crate::store::{connect, receipts};
use crate::tx::Context;
use crate::tx::once::Keyed;
use crate::{Error, Key, Limits, Once, Receipt, Result, Tx, Workflow, locked};

/// onceflow's handle on one database. Make one when your application starts, register each workflow
/// with it, and run its [`Workers`]. Clones share everything.
///
/// ```
/// use my_app::Orders;
/// use onceflow::{Documents, Flow};
///
/// async fn start(database_url: &str) -> onceflow::Result<(Flow, Documents<Orders>)> {
///     let flow = Flow::connect(database_url).await?;
///     flow.migrate().await?;
///     let orders = flow.register(Orders)?;
///     Ok((flow, orders))
/// }
/// ```
#[derive(Clone)]
pub struct Flow {
    pub(crate) context: Arc<Context>,
    pub(crate) scheduler: Arc<Scheduler>,
    /// A handle for each workflow, by name. See `tx::Registry` for why they are not kept there.
    workflows: Arc<Mutex<BTreeMap<&'static str, Arc<dyn Registered>>>>,
}

/// A workflow without its types, for what is done to all of them.
#[async_trait::async_trait]
trait Registered: Untyped {
    fn channels(&self) -> &[Arc<crate::store::outbox::ChannelQueue>];

    fn timer_queue(&self, kind: crate::store::timers::TimerKind) -> Arc<dyn crate::queue::Handler>;

    fn parked(&self) -> Arc<dyn crate::queue::Handler>;

    async fn check(&self, checkup: &mut Checkup) -> Result<()>;

    async fn prune_history(&self, before_micros: i64) -> Result<u64>;
}

impl Flow {
    /// Opens a pool with [`connect_options`](crate::connect_options).
    pub async fn connect(url: &str) -> Result<Self> {
        Self::new(connect(url).await?)
    }

    /// Uses the application's pool, whatever its default isolation level, and changes none of
    /// its settings.
    pub fn new(db: DatabaseConnection) -> Result<Self> {
        Self::with_limits(db, Limits::default())
    }

    /// As [`new`](Self::new), with other limits.
    pub fn with_limits(db: DatabaseConnection, limits: Limits) -> Result<Self> {
        Ok(Self::of(Context::new(db, limits)?))
    }

    fn of(context: Arc<Context>) -> Self {
        Self {
            scheduler: Scheduler::new(&context),
            context,
            workflows: Arc::default(),
        }
    }

    /// Has `callback` told of each statement that onceflow or a [`Tx`] sends, as sea-orm's method
    /// of this name does for your other queries. sea-orm does not let anyone else call the pool's
    /// callback, so give the same function to both. It replaces any earlier one, also for the flows
    /// that share this one's pool through [`in_schema`](Self::in_schema).
    pub fn set_metric_callback(
        &self,
        callback: impl Fn(&sea_orm::metric::Info<'_>) + Send + Sync + 'static,
    ) {
        self.context.store.set_metric_callback(Arc::new(callback));
    }

    /// The pool, for the application's own queries. It knows nothing of this flow's schema, nor of
    /// [`with_setting`](crate::with_setting); a [`transaction`](Self::transaction) does.
    pub fn db(&self) -> &DatabaseConnection {
        &self.context.store.db
    }

    /// Creates or updates onceflow's tables. Any number of processes may call it at once.
    pub async fn migrate(&self) -> Result<()> {
        self.migrate_with::<crate::migrations::Migrator>().await
    }

    /// Checks a workflow against its entity, and returns the handle for its documents.
    pub fn register<W: Workflow>(&self, workflow: W) -> Result<Documents<W>> {
        let mut workflows = locked(&self.workflows);
        if workflows.contains_key(W::NAME) {
            return Err(Error::Misuse(format!(
                "a workflow named `{}` is already registered",
                W::NAME
            )));
        }
        // A channel's queue is named `workflow#channel`.
        let is_channel_of =
            |a: &str, b: &str| a.strip_prefix(b).is_some_and(|rest| rest.starts_with('#'));
        if let Some(other) = workflows
            .keys()
            .find(|other| is_channel_of(other, W::NAME) || is_channel_of(W::NAME, other))
        {
            return Err(Error::Misuse(format!(
                "the workflows `{other}` and `{}` would share queues; no name may be another's followed by `#`",
                W::NAME
            )));
        }
        let runner = Runner {
            engine: Engine::register(&self.context.registry, workflow)?,
            context: self.context.clone(),
            scheduler: self.scheduler.clone(),
        };
        let documents = Documents::new(runner);
        workflows.insert(W::NAME, Arc::new(documents.clone()));
        Ok(documents)
    }

    /// The registered workflows, in the order of their names.
    pub(crate) fn untyped(&self) -> Vec<Arc<dyn Untyped>> {
        let workflows = locked(&self.workflows);
        workflows.values().map(|it| it.clone() as _).collect()
    }

    /// Runs `work` at most once for `key`, in one transaction with its receipt.
    ///
    /// An `Ok` result is stored, and returned again for the same key and `request`. An `Err` rolls
    /// back and leaves the key free. A duplicate that arrives meanwhile waits for the first. After
    /// a conflict `work` runs again, so it must touch nothing but its `Tx`.
    ///
    /// ```
    /// use onceflow::{Error, Flow};
    /// use sea_orm::ConnectionTrait;
    ///
    /// async fn count_visit(flow: &Flow, visit_id: &str) -> onceflow::Result<bool> {
    ///     let counted = flow.once(("visits", visit_id), &(), async |tx| {
    ///         tx.execute_unprepared("UPDATE totals SET visits = visits + 1").await?;
    ///         Ok::<_, Error>(())
    ///     });
    ///     Ok(!counted.await?.is_replay)
    /// }
    /// ```
    pub async fn once<T: Serialize + DeserializeOwned, E: From<Error>>(
        &self,
        key: impl Into<Key>,
        request: &(impl Serialize + ?Sized),
        work: impl AsyncFnOnce(&Tx) -> Result<T, E> + Clone,
    ) -> Result<Once<T>, E> {
        Keyed::for_request(key.into(), request)?
            .run(&self.context, work)
            .await
    }

    /// Runs `work` in one transaction with no key. As for [`once`](Self::once), it commits on `Ok`
    /// and runs again after a conflict.
    pub async fn transaction<T, E: From<Error>>(
        &self,
        work: impl AsyncFnOnce(&Tx) -> Result<T, E> + Clone,
    ) -> Result<T, E> {
        Tx::run(&self.context, work).await
    }

    /// Runs `work` inside a transaction of yours, and hands it back for you to commit.
    ///
    /// Nothing is retried: [`Error::Conflict`] means "restart the transaction". On any error, or
    /// if this call is dropped, the transaction is rolled back, so half a command cannot commit.
    /// If you only have a `&DatabaseTransaction`, pass `txn.begin().await?`.
    pub async fn within<T, E: From<Error>>(
        &self,
        txn: DatabaseTransaction,
        work: impl AsyncFnOnce(&Tx) -> Result<T, E>,
    ) -> Result<(DatabaseTransaction, T), E> {
        Tx::run_within(&self.context, txn, work).await
    }

    /// The receipt for a key, if it is spent.
    pub async fn receipt(&self, key: impl Into<Key>) -> Result<Option<Receipt>> {
        let key = key.into();
        key.check()?;
        let mut found = receipts::find(&self.context.reader().await?, &[&key], "").await?;
        found.remove(&key).map(Receipt::decode).transpose()
    }

    /// Refuses further commands, and waits for the queued ones. Stop the [`Workers`] first.
    pub async fn shutdown(&self) {
        self.context.tasks.close();
        self.context.tasks.wait().await;
    }
}

impl std::fmt::Debug for Flow {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Flow")
            .field("workflows", &locked(&self.workflows).keys())
            .finish_non_exhaustive()
    }
}
