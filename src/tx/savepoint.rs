//! Savepoints, which are also how a `Tx` gives sea-orm the nested transactions that it asks for.

use std::fmt::{Debug, Display};
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::BoxFuture;
use sea_orm::{
    AccessMode, ConnectionTrait, DbBackend, DbErr, ExecResult, IsolationLevel, QueryResult,
    Statement, StreamTrait, TransactionError, TransactionOptions, TransactionSession,
    TransactionTrait,
};
use tokio::sync::OwnedMutexGuard;

use super::{Nest, Tx};
use crate::{Error, Result, locked};

/// A nested transaction in a [`Tx`], from sea-orm's `begin`. sea-orm's nested saves use one.
///
/// Its writes are undone if it is rolled back or dropped, even after an SQL error, and the `Tx`
/// can then go on. While it is open, statements on the `Tx` itself wait for it. To fire commands
/// under a savepoint, use [`Tx::attempt`].
///
/// ```no_run
/// # use onceflow::{Result, Tx};
/// use sea_orm::{ConnectionTrait, TransactionSession, TransactionTrait};
/// # async fn example(tx: &Tx) -> Result<()> {
/// let nested = tx.begin().await?;
/// nested.execute_unprepared("UPDATE coupons SET uses = uses - 1").await?;
/// nested.commit().await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "it is rolled back unless it is committed"]
pub struct Savepoint {
    tx: Tx,
    is_committed: bool,
    /// Keeps other work on the enclosing level from being undone with this.
    _outer_guard: OwnedMutexGuard<()>,
}

pub(super) fn still_open() -> Error {
    Error::Misuse("a nested transaction is still open; commit it or drop it first".into())
}

impl Tx {
    /// Marks the start of this level's work.
    pub(super) async fn set_savepoint(&self) -> Result<()> {
        let finished = locked(&self.0.finished_savepoint).take();
        let release = finished.map(|depth| format!("RELEASE SAVEPOINT onceflow_{depth}; "));
        let (release, depth) = (release.unwrap_or_default(), self.0.depth);
        let script = format!("{release}SAVEPOINT onceflow_{depth}");
        self.session().script(&script).await
    }

    pub(super) fn rollback_statement(&self) -> String {
        format!("ROLLBACK TO SAVEPOINT onceflow_{}", self.0.depth)
    }

    pub(super) fn finish_savepoint(&self) {
        *locked(&self.0.finished_savepoint) = Some(self.0.depth);
    }

    async fn open_savepoint(&self, options: TransactionOptions) -> Result<Savepoint> {
        if options.isolation_level.is_some() || options.access_mode.is_some() {
            return Err(Error::Misuse(
                "a nested transaction cannot have its own isolation level or access mode".into(),
            ));
        }
        let outer_guard = self.exclusive().await?;
        let tx = self.child(Nest {
            is_counted: false,
            ..Nest::default()
        })?;
        tx.set_savepoint().await?;
        self.0.has_open_savepoint.store(true, Relaxed);
        Ok(Savepoint {
            tx,
            is_committed: false,
            _outer_guard: outer_guard,
        })
    }
}

impl Drop for Savepoint {
    fn drop(&mut self) {
        if !self.is_committed {
            self.tx.session().undo_later(self.tx.rollback_statement());
        }
        self.tx.finish_savepoint();
        if let Some(outer) = &self.tx.0.parent {
            outer.has_open_savepoint.store(false, Relaxed);
        }
    }
}

#[async_trait::async_trait]
impl TransactionSession for Savepoint {
    async fn commit(mut self) -> Result<(), DbErr> {
        let verdict = self.tx.final_result(Ok::<_, ()>(()));
        self.is_committed = verdict.is_ok();
        let refused =
            |cause| DbErr::Custom(format!("a nested transaction was rolled back: {cause}"));
        verdict.map(drop).map_err(refused)
    }

    async fn rollback(self) -> Result<(), DbErr> {
        Ok(())
    }
}

/// A `Savepoint` nests further ones just as a `Tx` does.
macro_rules! nests_transactions {
    ($type:ty, $this:ident => $tx:expr) => {
        #[async_trait::async_trait]
        impl TransactionTrait for $type {
            type Transaction = Savepoint;

            async fn begin(&self) -> Result<Savepoint, DbErr> {
                self.begin_with_config(None, None).await
            }

            async fn begin_with_config(
                &self,
                isolation_level: Option<IsolationLevel>,
                access_mode: Option<AccessMode>,
            ) -> Result<Savepoint, DbErr> {
                let options = TransactionOptions {
                    isolation_level,
                    access_mode,
                    ..TransactionOptions::default()
                };
                self.begin_with_options(options).await
            }

            async fn begin_with_options(
                &self,
                options: TransactionOptions,
            ) -> Result<Savepoint, DbErr> {
                let $this = self;
                let opened = $tx.open_savepoint(options).await;
                opened.map_err(|error| $tx.refuse(error))
            }

            async fn transaction<F, T, E>(&self, work: F) -> Result<T, TransactionError<E>>
            where
                F: for<'c> FnOnce(
                        &'c Savepoint,
                    )
                        -> Pin<Box<dyn Future<Output = Result<T, E>> + Send + 'c>>
                    + Send,
                T: Send,
                E: Display + Debug + Send,
            {
                self.transaction_with_config(work, None, None).await
            }

            async fn transaction_with_config<F, T, E>(
                &self,
                work: F,
                isolation_level: Option<IsolationLevel>,
                access_mode: Option<AccessMode>,
            ) -> Result<T, TransactionError<E>>
            where
                F: for<'c> FnOnce(
                        &'c Savepoint,
                    )
                        -> Pin<Box<dyn Future<Output = Result<T, E>> + Send + 'c>>
                    + Send,
                T: Send,
                E: Display + Debug + Send,
            {
                let nested = self.begin_with_config(isolation_level, access_mode).await?;
                let value = work(&nested).await.map_err(TransactionError::Transaction)?;
                nested.commit().await?;
                Ok(value)
            }
        }
    };
}

nests_transactions!(Tx, tx => tx);
nests_transactions!(Savepoint, savepoint => savepoint.tx);

#[async_trait::async_trait]
impl ConnectionTrait for Savepoint {
    fn get_database_backend(&self) -> DbBackend {
        self.tx.session().backend()
    }

    async fn execute_raw(&self, statement: Statement) -> Result<ExecResult, DbErr> {
        self.tx.execute_raw(statement).await
    }

    async fn execute_unprepared(&self, sql: &str) -> Result<ExecResult, DbErr> {
        self.tx.execute_unprepared(sql).await
    }

    async fn query_one_raw(&self, statement: Statement) -> Result<Option<QueryResult>, DbErr> {
        self.tx.query_one_raw(statement).await
    }

    async fn query_all_raw(&self, statement: Statement) -> Result<Vec<QueryResult>, DbErr> {
        self.tx.query_all_raw(statement).await
    }
}

impl StreamTrait for Savepoint {
    type Stream<'a> = <Tx as StreamTrait>::Stream<'a>;

    fn get_database_backend(&self) -> DbBackend {
        self.tx.session().backend()
    }

    fn stream_raw(&self, statement: Statement) -> BoxFuture<'_, Result<Self::Stream<'_>, DbErr>> {
        self.tx.stream_raw(statement)
    }
}
