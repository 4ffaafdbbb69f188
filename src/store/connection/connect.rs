//! Safe settings for a pool that onceflow opens.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use sea_orm::{ConnectOptions, Database, DatabaseConnection};

use super::failure::DbFailure;
use crate::store::dialect;
use crate::{Error, Result};

pub(crate) async fn connect(url: &str) -> Result<DatabaseConnection> {
    // When two processes switch a new SQLite file to WAL together, one fails without waiting.
    let pauses = ConstantBuilder::new().with_delay(Duration::from_millis(50));
    let connected = (|| Database::connect(connect_options(url)))
        .retry(pauses.with_jitter().with_max_times(10))
        .when(|error| DbFailure::of(error) == DbFailure::LockWait);
    // sea-orm quotes a URL that it cannot use, password and all.
    connected.await.map_err(|error| match error.to_string() {
        message if message.contains(url.trim()) => {
            Error::Unavailable(message.replace(url.trim(), "…").into())
        }
        _ => Error::Unavailable(error.into()),
    })
}

/// The options that [`Flow::connect`](crate::Flow::connect) opens a pool with, to adjust or to
/// open one yourself.
///
/// A server gets 16 connections. A SQLite file gets 8, is created if the URL names no `mode`, and
/// uses WAL with `synchronous = FULL`. Statements are not logged. A `statement-cache-capacity` in
/// the URL is respected.
pub fn connect_options(url: &str) -> ConnectOptions {
    let mut options = ConnectOptions::new(dialect::complete_url(url.trim()));
    options
        .max_connections(16)
        .acquire_timeout(Duration::from_secs(10))
        .test_before_acquire_if_idle_for(Duration::from_secs(1))
        .sqlx_logging(false);
    dialect::configure(&mut options);
    options
}
