//! Safe settings for a pool that onceflow opens.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use sea_orm::{ConnectOptions, Database, DatabaseConnection};

use super::failure::Failure;
use crate::{Error, Result};

const STATEMENT_CACHE: usize = 256;

pub(crate) async fn connect(url: &str) -> Result<DatabaseConnection> {
    // When two processes switch a new SQLite file to WAL together, one fails without waiting.
    let pauses = ConstantBuilder::new().with_delay(Duration::from_millis(50));
    let connected = (|| Database::connect(connect_options(url)))
        .retry(pauses.with_jitter().with_max_times(10))
        .when(|error| Failure::of(error) == Failure::LockWait);
    // sea-orm quotes a URL that it cannot use, password and all.
    let unavailable = |message: String| Error::Unavailable(message.replace(url.trim(), "…"));
    connected
        .await
        .map_err(|error| unavailable(error.to_string()))
}

/// The options that [`Flow::connect`](crate::Flow::connect) opens a pool with, to adjust or to
/// open one yourself.
///
/// A server gets 16 connections. A SQLite file gets 8, is created if the URL names no `mode`, and
/// uses WAL with `synchronous = FULL`. Statements are not logged.
pub fn connect_options(url: &str) -> ConnectOptions {
    let url = url.trim();
    let mut options = ConnectOptions::new(url);
    options
        .max_connections(16)
        .acquire_timeout(Duration::from_secs(10))
        .test_before_acquire_if_idle_for(Duration::from_secs(1))
        .sqlx_logging(false);
    #[cfg(feature = "postgres")]
    options.map_sqlx_postgres_opts(|options| options.statement_cache_capacity(STATEMENT_CACHE));
    #[cfg(feature = "mysql")]
    options.map_sqlx_mysql_opts(|options| options.statement_cache_capacity(STATEMENT_CACHE));
    #[cfg(feature = "sqlite")]
    if url.starts_with("sqlite:") {
        for_sqlite(url, &mut options);
    }
    options
}

#[cfg(feature = "sqlite")]
fn for_sqlite(url: &str, options: &mut ConnectOptions) {
    use sqlx::sqlite::{SqliteJournalMode, SqliteSynchronous};

    if url.contains(":memory:") || url.contains("mode=memory") {
        // The database lives as long as its connection does.
        options
            .max_connections(1)
            .idle_timeout(None)
            .max_lifetime(None);
        return;
    }
    let create = !url.contains("mode=") || url.contains("mode=rwc");
    options
        .max_connections(8)
        .map_sqlx_sqlite_opts(move |options| {
            options
                .create_if_missing(create)
                .journal_mode(SqliteJournalMode::Wal)
                .synchronous(SqliteSynchronous::Full)
                .statement_cache_capacity(STATEMENT_CACHE)
                .row_buffer_size(1024)
                // In KiB, for each connection. More costs memory and gains little speed.
                .pragma("cache_size", "-4096")
                .pragma("wal_autocheckpoint", "8000")
        });
}
