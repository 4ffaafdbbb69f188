//! Lets the kit see each connection leave a pool, and make statements on it fail.
//!
//! A pool answers an error from its hooks by trying another connection. So the connection is handed
//! out as usual, having been prepared to fail.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sqlx::pool::PoolOptions;
use sqlx::{Database, Executor, raw_sql};

use crate::store::probe::{Probe, ProbeOrder, SqlPoint};

/// How one kind of database's connections are made to fail.
struct Sabotage<DB: Database> {
    fail_next_statement: fn(&mut DB::Connection) -> BoxFuture<'_, ()>,
    refuse_writes: &'static str,
    /// A query that gives a row only after `refuse_writes`.
    is_refusing_writes: &'static str,
}

#[cfg(feature = "postgres")]
pub(super) fn postgres(
    probe: Probe,
) -> impl Fn(PoolOptions<sqlx::Postgres>) -> PoolOptions<sqlx::Postgres> {
    let sabotage = Sabotage::<sqlx::Postgres> {
        fail_next_statement: |connection| {
            let end_own_session = raw_sql("SELECT pg_terminate_backend(pg_backend_pid())");
            connection.execute(end_own_session).map(drop).boxed()
        },
        refuse_writes: "SET default_transaction_read_only = on",
        is_refusing_writes: "SELECT 1 WHERE current_setting('default_transaction_read_only') = 'on'",
    };
    with_hooks(probe, sabotage)
}

#[cfg(feature = "mysql")]
pub(super) fn mysql(probe: Probe) -> impl Fn(PoolOptions<sqlx::MySql>) -> PoolOptions<sqlx::MySql> {
    let sabotage = Sabotage::<sqlx::MySql> {
        fail_next_statement: |connection| {
            let end_own_session = raw_sql("KILL CONNECTION_ID()");
            connection.execute(end_own_session).map(drop).boxed()
        },
        refuse_writes: "SET SESSION TRANSACTION READ ONLY",
        is_refusing_writes: "SHOW SESSION VARIABLES WHERE value = 'ON' \
                             AND variable_name IN ('tx_read_only', 'transaction_read_only')",
    };
    with_hooks(probe, sabotage)
}

pub(super) fn sqlite(
    probe: Probe,
) -> impl Fn(PoolOptions<sqlx::Sqlite>) -> PoolOptions<sqlx::Sqlite> {
    let sabotage = Sabotage::<sqlx::Sqlite> {
        fail_next_statement: |connection| {
            Box::pin(async {
                // SQLite calls this as a statement starts, and interrupts it if the answer is false.
                let mut has_interrupted = false;
                let may_go_on = move || std::mem::replace(&mut has_interrupted, true);
                if let Ok(mut handle) = connection.lock_handle().await {
                    handle.set_progress_handler(1, may_go_on);
                }
            })
        },
        refuse_writes: "PRAGMA query_only = 1",
        is_refusing_writes: "SELECT 1 FROM pragma_query_only WHERE query_only",
    };
    with_hooks(probe, sabotage)
}

struct PoolHooks<DB: Database> {
    probe: Probe,
    sabotage: Sabotage<DB>,
    /// How many connections that refuse writes have yet to come back to the pool.
    refusing: AtomicUsize,
}

fn with_hooks<DB: Database>(
    probe: Probe,
    sabotage: Sabotage<DB>,
) -> impl Fn(PoolOptions<DB>) -> PoolOptions<DB>
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    let hooks = Arc::new(PoolHooks {
        probe,
        sabotage,
        refusing: AtomicUsize::new(0),
    });
    // The pool calls one hook for a connection that was idle, and another for a new one.
    move |options| {
        let (idle, new, used) = (hooks.clone(), hooks.clone(), hooks.clone());
        options
            .before_acquire(move |on, _| idle.clone().hand_out(on).map(|()| Ok(true)).boxed())
            .after_connect(move |on, _| new.clone().hand_out(on).map(Ok).boxed())
            .after_release(move |on, _| used.clone().may_keep(on).boxed())
    }
}

impl<DB: Database> PoolHooks<DB>
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    async fn hand_out(self: Arc<Self>, connection: &mut DB::Connection) {
        match (self.probe)(SqlPoint::Acquire).await {
            ProbeOrder::Fail => (self.sabotage.fail_next_statement)(connection).await,
            ProbeOrder::FailWrites => {
                self.refusing.fetch_add(1, SeqCst);
                let refuse_writes = raw_sql(self.sabotage.refuse_writes);
                _ = connection.execute(refuse_writes).await;
            }
            ProbeOrder::GoOn | ProbeOrder::Stop => {}
        }
    }

    /// A connection that refuses writes is closed after one use.
    async fn may_keep(self: Arc<Self>, connection: &mut DB::Connection) -> sqlx::Result<bool> {
        if self.refusing.load(SeqCst) == 0 {
            return Ok(true);
        }
        let question = raw_sql(self.sabotage.is_refusing_writes);
        let is_refusing = connection.fetch_optional(question).await?.is_some();
        self.refusing.fetch_sub(usize::from(is_refusing), SeqCst);
        Ok(!is_refusing)
    }
}
