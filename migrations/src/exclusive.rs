//! Keeps processes that start together from migrating together.

use std::time::{Duration, Instant};

use sea_orm_migration::sea_orm::{
    ConnectionTrait, DatabaseConnection, DatabaseTransaction, DbBackend, IsolationLevel,
    SqliteTransactionMode, Statement, TransactionOptions, TransactionTrait,
};
use sea_orm_migration::sea_query::Query;
use sea_orm_migration::{DbErr, MigratorTrait, SchemaManager};

use crate::tables::has_column;

const WAIT: Duration = Duration::from_secs(600);

/// MySQL's lock names are server-wide and at most 64 characters.
const MYSQL_LOCK: &str = "CONCAT('onceflow:', CRC32(DATABASE()))";

/// Applies the pending migrations of `M`, while other processes that do the same wait.
///
/// On PostgreSQL and SQLite they all run in one transaction, so a migration that cannot
/// (`CREATE INDEX CONCURRENTLY`) needs a migrator of its own.
pub async fn run_exclusively<M>(db: &DatabaseConnection) -> Result<(), DbErr>
where
    M: MigratorTrait + 'static,
{
    run_exclusively_after::<M>(db, None).await
}

/// As [`run_exclusively`], on a server after a `first` statement that chooses the schema.
#[doc(hidden)]
pub async fn run_exclusively_after<M>(
    db: &DatabaseConnection,
    first: Option<String>,
) -> Result<(), DbErr>
where
    M: MigratorTrait + 'static,
{
    let db = db.clone();
    // In a task, so that a dropped call cannot return a locked connection to the pool.
    let task = tokio::spawn(async move {
        let started = Instant::now();
        loop {
            match run_once::<M>(&db, first.clone()).await {
                // Adding columns can deadlock with the commands of processes that are still running.
                // PostgreSQL has then undone the whole attempt.
                Err(error)
                    if is_lock_conflict(&error)
                        && started.elapsed() < WAIT
                        && db.get_database_backend() == DbBackend::Postgres => {}
                result => return result,
            }
        }
    });
    task.await
        .map_err(|error| DbErr::Migration(error.to_string()))?
}

async fn run_once<M: MigratorTrait>(
    db: &DatabaseConnection,
    first: Option<String>,
) -> Result<(), DbErr> {
    let txn = lock(db, first).await?;
    let migrated = apply_pending::<M>(&txn).await;
    if db.get_database_backend() == DbBackend::MySql {
        // DDL has committed already, so its version rows must stay too.
        let unlock = format!("COMMIT; DO RELEASE_LOCK({MYSQL_LOCK})");
        txn.execute_unprepared(&unlock).await?;
    }
    migrated?;
    txn.commit().await
}

/// Whether this is PostgreSQL's deadlock, or SQLite's BUSY or LOCKED.
fn is_lock_conflict(_error: &DbErr) -> bool {
    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    if let DbErr::Conn(cause) | DbErr::Exec(cause) | DbErr::Query(cause) = _error
        && let sea_orm::RuntimeErr::SqlxError(cause) = cause
        && let Some(code) = cause.as_database_error().and_then(|cause| cause.code())
    {
        // SQLite's extended codes have the primary one in their low byte, and fewer than five digits.
        let primary = code
            .parse::<u32>()
            .ok()
            .filter(|_| code.len() < 5)
            .map(|code| code & 0xff);
        return code == "40P01" || matches!(primary, Some(5 | 6));
    }
    false
}

/// sea-orm refuses a database that a newer version has migrated, which would stop an older process
/// from restarting during a deploy.
async fn apply_pending<M: MigratorTrait>(txn: &DatabaseTransaction) -> Result<(), DbErr> {
    // sea-orm's own look at the version table first creates it, which needs the right to run DDL.
    let (table, mut applied) = (M::migration_table_name(), Vec::<String>::new());
    if has_column(&SchemaManager::new(txn), &table.to_string(), "version").await? {
        for row in txn
            .query_all(Query::select().column("version").from(table))
            .await?
        {
            applied.push(row.try_get_by_index(0)?);
        }
    }
    let is_applied = |name: &str| applied.iter().any(|version| version == name);
    match M::migrations().iter().all(|own| is_applied(own.name())) {
        true => Ok(()),
        false => M::up(txn, None).await,
    }
}

async fn lock(
    db: &DatabaseConnection,
    first: Option<String>,
) -> Result<DatabaseTransaction, DbErr> {
    let backend = db.get_database_backend();
    if backend == DbBackend::Sqlite {
        return lock_sqlite(db).await;
    }
    let isolation = Some(IsolationLevel::ReadCommitted);
    let txn = db.begin_with_config(isolation, None).await?;
    if let Some(first) = first {
        txn.execute_unprepared(&first).await?;
    }
    let sql = if backend == DbBackend::MySql {
        let seconds = WAIT.as_secs();
        format!("SELECT 1 FROM DUAL WHERE GET_LOCK({MYSQL_LOCK}, {seconds})")
    } else {
        let key = i64::from_be_bytes(*b"onceflow");
        format!("SELECT 1 FROM pg_advisory_xact_lock({key})")
    };
    let statement = Statement::from_string(backend, sql);
    match txn.query_one_raw(statement).await? {
        Some(_) => Ok(txn),
        None => Err(DbErr::Migration(format!(
            "another process has been migrating for over {WAIT:?}"
        ))),
    }
}

async fn lock_sqlite(db: &DatabaseConnection) -> Result<DatabaseTransaction, DbErr> {
    let options = TransactionOptions {
        sqlite_transaction_mode: Some(SqliteTransactionMode::Immediate),
        ..TransactionOptions::default()
    };
    let started = Instant::now();
    loop {
        match db.begin_with_options(options).await {
            // Each try has waited for the connection's busy timeout.
            Err(error) if is_lock_conflict(&error) && started.elapsed() < WAIT => {}
            begun => return begun,
        }
    }
}
