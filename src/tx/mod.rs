//! Transactions, retry and `once`.

mod connection;
mod context;
pub(crate) mod fingerprint;
mod metadata;
pub(crate) mod once;
mod retry;

use std::sync::{Arc, Mutex};

use sea_orm::DatabaseTransaction;

pub(crate) use context::Context;
pub(crate) use metadata::ambient_metadata;
#[cfg(feature = "http")]
pub(crate) use metadata::carry_metadata;
pub use metadata::{Metadata, with_metadata};
pub use once::{Once, Receipt};
pub(crate) use retry::{Retry, backoff};

use crate::store::{Patience, Session};
use crate::{Error, Result, locked};

tokio::task_local! {
    /// The innermost `Tx` whose work this task is running.
    static CURRENT: Arc<Level>;
}

/// A transaction in progress: what `apply`, `once` and HTTP handlers are given.
///
/// It is a sea-orm connection, and it can [`fire`](Self::fire) commands and [`emit`](Self::emit)
/// effects. It cannot commit. After an SQL error or a dropped call it refuses every statement and
/// nothing commits, on every database alike; to survive an error, use [`attempt`](Self::attempt).
pub struct Tx(Arc<Level>);

/// One level of nested work in a transaction.
struct Level {
    context: Arc<Context>,
    session: Arc<Session>,
    parent: Option<Arc<Level>>,
    depth: usize,
    nest: Nest,
    /// Held by each statement and nested call, so that joined futures cannot interleave.
    turn: tokio::sync::Mutex<()>,
    /// A rejected token, or a nested outcome that was not final and was not accepted.
    unspent: Mutex<Option<Error>>,
    /// The depth of a savepoint that is done with. It is released with the next one, which saves a
    /// round trip.
    finished_savepoint: Arc<Mutex<Option<usize>>>,
}

/// What a nested level is for.
#[derive(Default)]
pub(crate) struct Nest {
    pub undo: Undo,
    /// The workflow and document whose rules are running.
    pub document: Option<(&'static str, Arc<str>)>,
    /// Replaces the enclosing level's.
    pub metadata: Option<Metadata>,
}

/// How a nested level's writes are taken back when it fails.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Undo {
    #[default]
    Savepoint,
    /// The level is all that the transaction holds.
    StartOver,
    /// The whole transaction fails, and its commands run again one by one. While none fails, this
    /// saves a savepoint each.
    GiveUp,
    /// It cannot fail after a write, except in a way that breaks the enclosing work.
    Never,
}

/// Ends the work that a transaction ran. The outer error is onceflow's, and the inner is the work's.
type Ending<T, E> = Result<Result<T, E>>;

impl Tx {
    fn new(context: &Arc<Context>, session: Session) -> Self {
        Self(Arc::new(Level {
            context: context.clone(),
            session: Arc::new(session),
            parent: None,
            depth: 0,
            nest: Nest {
                metadata: Some(ambient_metadata()),
                ..Nest::default()
            },
            turn: Default::default(),
            unspent: Mutex::default(),
            finished_savepoint: Arc::default(),
        }))
    }

    pub(crate) async fn begin(context: &Arc<Context>, patience: Patience) -> Result<Self> {
        refuse_inside_tx(context)?;
        Ok(Self::new(context, context.store.begin(patience).await?))
    }

    /// Runs `work` in a transaction of its own, and again after a conflict.
    pub(crate) async fn run<T, E: From<Error>>(
        context: &Arc<Context>,
        work: impl AsyncFnOnce(&Tx) -> Result<T, E> + Clone,
    ) -> Result<T, E> {
        let mut retry = Retry::new(context);
        loop {
            match Self::run_once(context, Patience::Full, work.clone()).await {
                Ok(result) => return result,
                Err(error) => retry.after(error).await?,
            }
        }
    }

    pub(crate) async fn run_once<T, E>(
        context: &Arc<Context>,
        patience: Patience,
        work: impl AsyncFnOnce(&Tx) -> Result<T, E>,
    ) -> Ending<T, E> {
        let tx = Self::begin(context, patience).await?;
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
        locked(&tx.0.unspent).take_if(|error| is_outcome(error));
        let value = tx.verdict(result)??;
        Ok((tx.0.session.give_back().await?, value))
    }

    /// Marks `work` as running inside this transaction.
    pub(crate) async fn scope<F: Future>(&self, work: F) -> F::Output {
        CURRENT.scope(self.0.clone(), work).await
    }

    /// Commits if the work succeeded and nothing in it went wrong, and rolls back otherwise.
    pub(crate) async fn end<T, E>(&self, result: Result<T, E>) -> Ending<T, E> {
        let verdict = self.verdict(result);
        match verdict {
            Ok(Ok(_)) => self.0.session.commit(&self.0.context.store).await?,
            _ => self.0.session.rollback().await,
        }
        verdict
    }

    /// The session's own record outranks the work, which may have wrapped or swallowed an error.
    fn verdict<T, E>(&self, result: Result<T, E>) -> Ending<T, E> {
        match (result, self.0.session.broken()) {
            (_, Some(error)) if error.restarts() => Err(error),
            (Err(error), _) => Ok(Err(error)),
            (Ok(_), Some(error)) => Err(error),
            (Ok(value), None) => locked(&self.0.unspent).take().map_or(Ok(Ok(value)), Err),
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

    pub(crate) async fn nested<T, E>(
        &self,
        nest: Nest,
        work: impl AsyncFnOnce(&Tx) -> Result<T, E>,
    ) -> Ending<T, E> {
        let _turn = self.turn().await?;
        let (session, undo) = (self.session(), nest.undo);
        let inner = self.child(nest)?;
        let depth = inner.0.depth;
        let fuse = session.fuse();
        let ending = async {
            if undo == Undo::Savepoint {
                let finished = locked(&self.0.finished_savepoint).take();
                let release = finished.map(|depth| format!("RELEASE SAVEPOINT onceflow_{depth}; "));
                session
                    .script(&format!(
                        "{}SAVEPOINT onceflow_{depth}",
                        release.unwrap_or_default()
                    ))
                    .await?;
            }
            let ending = inner.verdict(inner.scope(work(&inner)).await);
            let finished = || locked(&self.0.finished_savepoint);
            match (&ending, undo) {
                (Ok(Ok(_)), _) | (_, Undo::Never) => {}
                (_, Undo::Savepoint) => {
                    session
                        .undo(&format!("ROLLBACK TO SAVEPOINT onceflow_{depth}"))
                        .await?
                }
                (_, Undo::GiveUp) => {
                    let shared = Error::Conflict("a command that shared it was undone".into());
                    return Err(session.break_with(shared));
                }
                (_, Undo::StartOver) => {
                    *finished() = None;
                    self.0.context.store.start_over(session).await?;
                }
            }
            if undo == Undo::Savepoint {
                *finished() = Some(depth);
            }
            ending
        };
        let ending = ending.await;
        fuse.defuse();
        ending
    }

    fn child(&self, nest: Nest) -> Result<Self> {
        let depth = self.0.depth + 1;
        Error::check_limit(
            "the depth of nested commands",
            depth,
            0,
            self.0.context.limits.nesting,
        )?;
        if let Some((workflow, document)) = &nest.document
            && self
                .levels()
                .any(|level| level.nest.document == nest.document)
        {
            return Err(Error::Misuse(format!(
                "the rules of `{workflow}` `{document}` led to another command for that same document; \
                 decide it in one transition, or emit an effect that sends the second"
            )));
        }
        Ok(Self(Arc::new(Level {
            context: self.0.context.clone(),
            session: self.0.session.clone(),
            parent: Some(self.0.clone()),
            depth,
            nest,
            turn: Default::default(),
            unspent: Mutex::default(),
            finished_savepoint: self.0.finished_savepoint.clone(),
        })))
    }

    fn levels(&self) -> impl Iterator<Item = &Level> {
        self.0.lineage()
    }

    /// Waits for other calls on this level, unless one of them is what is calling.
    pub(crate) async fn turn(&self) -> Result<tokio::sync::MutexGuard<'_, ()>> {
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
        Ok(self.0.turn.lock().await)
    }

    /// Another handle on this level, for code that cannot borrow one.
    #[cfg(feature = "http")]
    pub(crate) fn share(&self) -> Self {
        Self(self.0.clone())
    }

    pub(crate) fn session(&self) -> &Session {
        &self.0.session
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

    /// Keeps this level's work from committing.
    pub(crate) fn note_unspent(&self, error: Error) {
        let mut unspent = locked(&self.0.unspent);
        // `within` overlooks an outcome, so that must not hide a rejected token.
        unspent.take_if(|earlier| is_outcome(earlier) && !is_outcome(&error));
        unspent.get_or_insert(error);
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

fn is_outcome(error: &Error) -> bool {
    matches!(error, Error::Unspent { .. })
}

/// A call on the pool could wait for a lock or a connection that its own task holds.
pub(crate) fn refuse_inside_tx(context: &Arc<Context>) -> Result<()> {
    match CURRENT.try_with(|current| Arc::ptr_eq(&current.context, context)) {
        Ok(true) => Err(Error::Misuse(
            "onceflow was called on the pool from inside a transaction; call it through the `Tx`"
                .into(),
        )),
        _ => Ok(()),
    }
}
