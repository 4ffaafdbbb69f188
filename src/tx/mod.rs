//! Transactions, retry and `once`.

mod connection;
mod context;
pub(crate) mod fingerprint;
mod metadata;
pub(crate) mod once;
mod registry;
mod retry;
mod savepoint;
mod trace;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sea_orm::DatabaseTransaction;
use tokio::sync::OwnedMutexGuard;

pub(crate) use context::Context;
#[cfg(feature = "http")]
pub(crate) use metadata::carry_metadata;
pub(crate) use metadata::{EncodedMetadata, ambient_metadata};
pub use metadata::{Metadata, with_metadata};
pub use once::{Once, Receipt};
pub(crate) use registry::Registry;
pub(crate) use retry::{Retry, backoff};
pub use savepoint::Savepoint;
pub(crate) use trace::Trace;

use crate::store::{LockWait, Session};
use crate::{Error, OutcomeKind, Result, locked};

tokio::task_local! {
    /// The innermost `Tx` whose work this task is running.
    static CURRENT: Arc<Level>;
}

/// A transaction in progress: what `apply`, `once` and HTTP handlers are given.
///
/// It is a sea-orm connection, also for nested saves and streams, and it can [`fire`](Self::fire)
/// commands and [`emit`](Self::emit) effects. It cannot commit. After an SQL error or a dropped
/// call it refuses every statement and nothing commits, on every database alike; to survive an
/// error, use [`attempt`](Self::attempt).
///
/// The manual has a [page on transactions](crate::manual::transactions).
///
/// ```
/// use my_app::{OrderEvent, Orders};
/// use onceflow::{Flow, OutcomeOf, Result};
/// use sea_orm::ConnectionTrait;
///
/// async fn cancel_and_count(flow: &Flow, id: i64) -> Result<OutcomeOf<Orders>> {
///     flow.transaction(async move |tx| {
///         let outcome = tx.fire::<Orders>(id, OrderEvent::Cancel).await?;
///         tx.execute_unprepared("UPDATE totals SET cancel_requests = cancel_requests + 1").await?;
///         Ok(outcome)
///     })
///     .await
/// }
/// ```
pub struct Tx(Arc<Level>);

/// One level of nested work in a transaction.
struct Level {
    context: Arc<Context>,
    session: Arc<Session>,
    trace: Trace,
    parent: Option<Arc<Level>>,
    depth: usize,
    nest: Nest,
    /// Held by each statement and nested call, so that joined futures cannot interleave.
    mutex: Arc<tokio::sync::Mutex<()>>,
    /// `mutex` is held by a `Savepoint`, which the application has to end.
    has_open_savepoint: AtomicBool,
    /// The reasons why this level's work must not commit even if it returns `Ok`, such as a nested
    /// command that was refused.
    objections: Mutex<Vec<Objection>>,
    /// The first compensation that this level's work has written.
    compensated: Mutex<Option<Compensated>>,
    /// The depth of a savepoint whose work has ended. Its RELEASE is sent with the next SAVEPOINT,
    /// which saves a round trip.
    finished_savepoint: Arc<Mutex<Option<usize>>>,
}

/// The options of a nested level.
pub(crate) struct Nest {
    /// The level's writes are rolled back if it fails. Without a savepoint, the caller must make
    /// sure that a failure has either written nothing or fails the enclosing level too.
    pub has_savepoint: bool,
    /// It runs the application's code, and so counts towards `Limits::nesting`.
    pub is_counted: bool,
    /// The workflow and document whose `apply` it runs.
    pub document: Option<(&'static str, Arc<str>)>,
    /// Replaces the enclosing level's.
    pub metadata: Option<Metadata>,
}

impl Default for Nest {
    fn default() -> Self {
        Self {
            has_savepoint: true,
            is_counted: true,
            document: None,
            metadata: None,
        }
    }
}

struct Objection {
    error: Error,
    /// A nested command's outcome and whether it was parked, if that is what this is about.
    outcome: Option<(OutcomeKind, bool)>,
}

/// A late or refused event for which effects have been emitted.
#[derive(Clone, Copy)]
pub(crate) struct Compensated {
    pub workflow: &'static str,
    pub event: &'static str,
}

impl Compensated {
    /// The error for work that takes this compensation with it as it fails.
    pub fn undone(&self, cause: Option<Error>) -> Error {
        match cause {
            Some(already @ Error::CompensationUndone { .. }) => already,
            cause => Error::CompensationUndone {
                workflow: self.workflow,
                event: self.event,
                cause: cause.map(Box::new),
            },
        }
    }
}

/// The result of work in a transaction. The outer error is onceflow's, and the inner one is the
/// work's own.
type Ended<T, E> = Result<Result<T, E>>;

impl Tx {
    fn new(context: &Arc<Context>, session: Session) -> Self {
        Self::applying(context, session, None)
    }

    fn applying(
        context: &Arc<Context>,
        session: Session,
        document: Option<(&'static str, Arc<str>)>,
    ) -> Self {
        Self(Arc::new(Level {
            context: context.clone(),
            session: Arc::new(session),
            trace: Trace::ambient().unwrap_or_default(),
            parent: None,
            depth: 0,
            nest: Nest {
                metadata: Some(ambient_metadata()),
                document,
                ..Nest::default()
            },
            mutex: Default::default(),
            has_open_savepoint: AtomicBool::default(),
            objections: Mutex::default(),
            compensated: Mutex::default(),
            finished_savepoint: Arc::default(),
        }))
    }

    /// Begins one of `retry`'s tries.
    pub(crate) async fn begin(context: &Arc<Context>, retry: &mut Retry) -> Result<Self> {
        Self::begin_waiting(context, LockWait::UpTo(retry.lock_wait(context))).await
    }

    pub(crate) async fn begin_waiting(context: &Arc<Context>, wait: LockWait) -> Result<Self> {
        refuse_inside_tx(context)?;
        let tx = Self::new(context, context.store.begin(wait).await?);
        // The application's code may leave the transaction idle, so a heartbeat keeps the server
        // from ending it. A shared transaction never waits for such code, and needs none.
        if wait.is_long() {
            tx.0.session.start_heartbeat(&context.store);
        }
        Ok(tx)
    }

    /// A `Tx` with no connection, on which no statement ever completes. Hooks are tried on it to
    /// find out whether they run SQL. It counts as being inside an `apply`.
    pub(crate) fn detached(context: &Arc<Context>) -> Self {
        Self::applying(context, context.store.detached(), Some(Default::default()))
    }

    /// A `Tx` on a connection that is in no transaction, for the engine's reads in a dry run.
    pub(crate) async fn reading(context: &Arc<Context>) -> Result<Self> {
        Ok(Self::new(context, context.reader().await?))
    }

    /// Whether nothing has been asked of a detached `Tx`.
    pub(crate) fn is_untouched(&self) -> bool {
        self.session().broken().is_none() && locked(&self.0.objections).is_empty()
    }

    /// Runs `work` in a transaction of its own, and again after a conflict.
    pub(crate) async fn run<T, E: From<Error>>(
        context: &Arc<Context>,
        work: impl AsyncFnOnce(&Tx) -> Result<T, E> + Clone,
    ) -> Result<T, E> {
        let mut retry = Retry::new(&context.limits);
        loop {
            match Self::run_once(context, &mut retry, work.clone()).await {
                Ok(result) => return result,
                Err(error) => retry.after(error).await?,
            }
        }
    }

    async fn run_once<T, E>(
        context: &Arc<Context>,
        retry: &mut Retry,
        work: impl AsyncFnOnce(&Tx) -> Result<T, E>,
    ) -> Ended<T, E> {
        let tx = Self::begin(context, retry).await?;
        let result = tx.scope(work(&tx)).await;
        tx.end(result).await
    }

    /// Runs `work` in the caller's transaction, and hands that back if all went well.
    pub(crate) async fn run_within<T, E: From<Error>>(
        context: &Arc<Context>,
        txn: DatabaseTransaction,
        work: impl AsyncFnOnce(&Tx) -> Result<T, E>,
    ) -> Result<(DatabaseTransaction, T), E> {
        let tx = Self::new(context, context.store.join(txn).await?);
        let result = tx.scope(work(&tx)).await;
        // The caller sees each outcome, and decides whether to commit.
        tx.overlook(|_, _| true);
        let value = tx.final_result(result)??;
        Ok((tx.0.session.give_back().await?, value))
    }

    /// Runs `work` with this as the task's current transaction, and with its settings. That is how
    /// a call on the pool, or on an outer `Tx`, is caught before it can deadlock.
    pub(crate) async fn scope<F: Future>(&self, work: F) -> F::Output {
        let settings = self.session().settings.clone();
        CURRENT.scope(self.0.clone(), settings.scope(work)).await
    }

    /// Commits if the work succeeded and nothing in it went wrong, and rolls back otherwise.
    pub(crate) async fn end<T, E>(&self, result: Result<T, E>) -> Ended<T, E> {
        let final_result = self.final_result(result);
        match final_result {
            Ok(Ok(_)) => self.0.session.commit(&self.0.context.store).await?,
            _ => self.0.session.rollback().await,
        }
        final_result
    }

    /// Decides what the work's result really is. An `Ok` becomes an error if a statement failed, a
    /// savepoint is still open or there is an objection. A conflict replaces even the work's own
    /// error, which may only be wrapping it, so that the transaction is retried.
    fn final_result<T, E>(&self, result: Result<T, E>) -> Ended<T, E> {
        let objection = || {
            locked(&self.0.objections)
                .first()
                .map(|first| first.error.clone())
        };
        let ended = match (result, self.0.session.broken()) {
            (_, Some(error)) if error.restarts() => return Err(error),
            (Err(error), _) => Ok(Err(error)),
            (Ok(_), Some(error)) => Err(error),
            (Ok(_), None) if self.0.has_open_savepoint.load(Relaxed) => {
                Err(savepoint::still_open())
            }
            (Ok(value), None) => objection().map_or(Ok(Ok(value)), Err),
        };
        // Rolling back discards any compensation, such as a refund, that the work has written. The
        // work's own error would not tell the caller that.
        match (ended, *locked(&self.0.compensated)) {
            (Ok(Err(_)), Some(compensated)) => Err(compensated.undone(self.0.session.broken())),
            (Err(cause), Some(compensated)) => Err(compensated.undone(Some(cause))),
            (ended, _) => ended,
        }
    }

    /// Runs `work` under a savepoint. If it fails, even with an SQL error such as a violated
    /// constraint, its writes are undone and this transaction can go on.
    pub async fn attempt<T, E: From<Error>>(
        &self,
        work: impl AsyncFnOnce(&Tx) -> Result<T, E>,
    ) -> Result<T, E> {
        self.nested(Nest::default(), work).await?
    }

    /// Runs `work` in a new level inside this one. If the future is dropped half-way, the whole
    /// transaction is broken.
    pub(crate) async fn nested<T, E>(
        &self,
        nest: Nest,
        work: impl AsyncFnOnce(&Tx) -> Result<T, E>,
    ) -> Ended<T, E> {
        let _exclusive = self.exclusive().await?;
        let (session, has_savepoint) = (self.session(), nest.has_savepoint);
        let inner = self.child(nest)?;
        let guard = session.break_on_drop();
        let ending = async {
            if has_savepoint {
                inner.set_savepoint().await?;
            }
            let ending = inner.final_result(inner.scope(work(&inner)).await);
            if matches!(ending, Ok(Ok(_))) {
                locked(&inner.0.compensated)
                    .inspect(|compensated| self.note_compensation(*compensated));
            } else if has_savepoint {
                session.undo(&inner.rollback_statement()).await?;
            }
            if has_savepoint {
                inner.finish_savepoint();
            }
            ending
        };
        let ending = ending.await;
        guard.disarm();
        ending
    }

    fn child(&self, nest: Nest) -> Result<Self> {
        let depth = self.0.depth + 1;
        let counted = self
            .levels()
            .filter(|level| level.depth > 0 && level.nest.is_counted)
            .count();
        Error::check_limit(
            "the depth of nested commands",
            counted + usize::from(nest.is_counted),
            0,
            self.0.context.limits.nesting,
        )?;
        Ok(Self(Arc::new(Level {
            context: self.0.context.clone(),
            session: self.0.session.clone(),
            trace: self.0.trace.clone(),
            parent: Some(self.0.clone()),
            depth,
            nest,
            mutex: Default::default(),
            has_open_savepoint: AtomicBool::default(),
            objections: Mutex::default(),
            compensated: Mutex::default(),
            finished_savepoint: self.0.finished_savepoint.clone(),
        })))
    }

    fn levels(&self) -> impl Iterator<Item = &Level> {
        self.0.lineage()
    }

    /// Takes this level for one statement or nested call, waiting for any other that is using it.
    /// It fails if the caller is nested inside this level, since it would be waiting for itself.
    pub(crate) async fn exclusive(&self) -> Result<OwnedMutexGuard<()>> {
        let is_outer = |current: &Arc<Level>| {
            current
                .lineage()
                .skip(1)
                .any(|outer| std::ptr::eq(outer, &*self.0))
        };
        if CURRENT.try_with(is_outer).unwrap_or(false) {
            return Err(Error::Misuse(
                "inside nested work, use the `Tx` that it was given, not an outer one".into(),
            ));
        }
        self.session().settings.refuse_others()?;
        if let Ok(free) = self.0.mutex.clone().try_lock_owned() {
            return Ok(free);
        }
        // An open savepoint holds the mutex, and the code that should end it may be the very code
        // that is waiting here. So a long wait for one is an error.
        let mut locking = std::pin::pin!(self.0.mutex.clone().lock_owned());
        let interval = self
            .0
            .context
            .limits
            .bounded_lock_wait()
            .max(Duration::from_secs(1));
        loop {
            match tokio::time::timeout(interval, &mut locking).await {
                Ok(guard) => return Ok(guard),
                Err(_) if self.0.has_open_savepoint.load(Relaxed) => {
                    return Err(savepoint::still_open());
                }
                Err(_) => {}
            }
        }
    }

    /// Another handle on this level, for code that cannot borrow one.
    #[cfg(feature = "http")]
    pub(crate) fn share(&self) -> Self {
        Self(self.0.clone())
    }

    pub(crate) fn session(&self) -> &Session {
        &self.0.session
    }

    pub(crate) fn trace(&self) -> &Trace {
        &self.0.trace
    }

    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.0.context
    }

    /// What commands fired through this transaction inherit.
    pub(crate) fn metadata(&self) -> Metadata {
        self.levels()
            .find_map(|level| level.nest.metadata.clone())
            .unwrap_or_default()
    }

    /// The workflow and document of each `apply` that this is inside, outermost first.
    pub(crate) fn documents_being_applied(&self) -> Vec<(&'static str, Arc<str>)> {
        let mut documents: Vec<_> = self
            .levels()
            .filter_map(|level| level.nest.document.clone())
            .collect();
        documents.reverse();
        documents
    }

    /// Keeps this level's work from committing.
    pub(crate) fn object(&self, error: Error) {
        self.add_objection(Objection {
            error,
            outcome: None,
        });
    }

    /// As `object`, because of a nested command's outcome. `overlook` can withdraw such an
    /// objection.
    pub(crate) fn object_to_outcome(
        &self,
        workflow: &'static str,
        outcome: OutcomeKind,
        is_parked: bool,
    ) {
        let error = Error::Unspent { workflow, outcome };
        self.add_objection(Objection {
            error,
            outcome: Some((outcome, is_parked)),
        });
    }

    fn add_objection(&self, objection: Objection) {
        let mut objections = locked(&self.0.objections);
        if !objections
            .iter()
            .any(|known| known.outcome == objection.outcome)
        {
            objections.push(objection);
        }
    }

    /// Withdraws the objections to those nested outcomes that the work's caller is told of anyway.
    /// `is_told` is given each outcome, and whether its command was parked.
    pub(crate) fn overlook(&self, is_told: impl Fn(OutcomeKind, bool) -> bool) {
        let is_told = |objection: &Objection| {
            objection
                .outcome
                .is_some_and(|(kind, is_parked)| is_told(kind, is_parked))
        };
        locked(&self.0.objections).retain(|objection| !is_told(objection));
    }

    pub(crate) fn note_compensation(&self, compensated: Compensated) {
        locked(&self.0.compensated).get_or_insert(compensated);
    }
}

impl Level {
    /// This level, and then those around it.
    fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |level| level.parent.as_deref())
    }
}

impl std::fmt::Debug for Tx {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Tx")
            .field("depth", &self.0.depth)
            .finish_non_exhaustive()
    }
}

/// Fails if this task is inside one of the flow's transactions. A call on the pool could then wait
/// for a lock or a connection that the same task holds.
pub(crate) fn refuse_inside_tx(context: &Arc<Context>) -> Result<()> {
    match CURRENT.try_with(|current| current.context.store.shares_pool_with(&context.store)) {
        Ok(true) => Err(Error::Misuse(
            "onceflow was called on the pool from inside a transaction; call it through the `Tx`"
                .into(),
        )),
        _ => Ok(()),
    }
}
