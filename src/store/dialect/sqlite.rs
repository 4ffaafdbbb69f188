//! SQLite: one writer at a time, so there are no row locks.

use std::time::Duration;

use sea_orm::DbBackend;
use sqlx::error::DatabaseError;

use super::{Bundle, DbFailure, Dialect, Keys, Lock, LockWait, Shape, TableName};
use super::{Setup, Traits, portable};
use crate::Result;
use crate::store::{Row, Sql, sql};

pub(super) struct Sqlite;

const TRAITS: Traits = Traits {
    has_one_writer: true,
    which_server: "SELECT 'version', sqlite_version()",
    clock_tick_micros: 1000,
    // A spare holds no transaction here, and another connection's page cache would be cold.
    spare_lifetime: Duration::from_millis(20),
    stores_decimals_as_floats: true,
    serial_is_key: true,
    share_lock: "",
    ..Traits::USUAL
};

/// `None` for another database's error.
pub(super) fn classify(_error: &dyn DatabaseError) -> Option<DbFailure> {
    #[cfg(feature = "sqlite")]
    if let Some(error) = _error.try_downcast_ref::<sqlx::sqlite::SqliteError>() {
        // The low byte of an extended code is the primary one: 5 is BUSY and 6 is LOCKED.
        let code = error.code().and_then(|code| code.parse::<u32>().ok());
        return Some(match code.map(|code| code & 0xff) {
            Some(5 | 6) => DbFailure::LockWait,
            // SQLite has no code for this.
            _ if error.message().starts_with("no such table") => DbFailure::MissingTable,
            _ => DbFailure::Refused,
        });
    }
    None
}

#[cfg(feature = "sqlite")]
pub(super) fn configure(url: &str, options: &mut sea_orm::ConnectOptions, statement_cache: usize) {
    use sqlx::sqlite::{SqliteJournalMode, SqliteSynchronous};

    if url.contains(":memory:") || url.contains("mode=memory") {
        // The database lives as long as its connection does.
        options
            .max_connections(1)
            .idle_timeout(None)
            .max_lifetime(None);
        return;
    }
    // An application's own `map_sqlx_sqlite_opts` replaces the one below, and must not cost it WAL.
    if url.contains("mode=rw") {
        options.map_sqlx_sqlite_pool_opts(|pool| {
            pool.after_connect(|connection, _| {
                let switch = sqlx::Executor::execute(connection, "PRAGMA journal_mode = WAL");
                Box::pin(async { switch.await.map(drop) })
            })
        });
    }
    options
        .max_connections(8)
        .map_sqlx_sqlite_opts(move |options| {
            options
                .journal_mode(SqliteJournalMode::Wal)
                .synchronous(SqliteSynchronous::Full)
                .statement_cache_capacity(statement_cache)
                .row_buffer_size(1024)
                // In KiB, for each connection. More costs memory and gains little speed.
                .pragma("cache_size", "-4096")
                .pragma("wal_autocheckpoint", "8000")
        });
}

impl Dialect for Sqlite {
    fn backend(&self) -> DbBackend {
        DbBackend::Sqlite
    }

    fn traits(&self) -> &Traits {
        &TRAITS
    }

    fn now(&self) -> &'static str {
        "(CAST(round(unixepoch('subsec') * 1000) AS INTEGER) * 1000)"
    }

    fn begin(&self, _: LockWait, _: &Setup) -> String {
        "BEGIN IMMEDIATE".into()
    }

    fn commit_and_begin(&self, _: LockWait, _: &Setup) -> Option<String> {
        None
    }

    fn lock(&self, _: Lock) -> &'static str {
        ""
    }

    fn one_of(&self, sql: &mut Sql, keys: &Keys) {
        keys.write_names(sql.push("("));
        // Without the SELECT, a list of row values is matched by scanning the table.
        keys.write_rows(sql.push(") IN (SELECT * FROM (VALUES "));
        sql.push("))");
    }

    /// Each statement that is sent costs a round trip to the connection's thread. Only those of a
    /// single command are joined, so that few different texts reach the statement cache.
    fn bundle(&self, statements: Vec<Sql>) -> Vec<Bundle> {
        let is_small = statements.iter().map(Sql::value_count).sum::<usize>() <= 96;
        portable::scripts(statements, |_, _| is_small)
    }

    fn triggers(&self, table: TableName) -> Sql {
        in_catalog("1", table, "'trigger', 'view'")
    }

    fn shows_every_row(&self, table: TableName) -> Sql {
        in_catalog("1", table, "'table'")
    }

    fn describe(&self, table: TableName) -> Sql {
        in_catalog("lower(COALESCE(sql, ''))", table, "'table', 'index'")
    }

    /// The catalog holds the definitions as they were typed, so this searches their text. A false
    /// match only makes writes slower.
    fn shape(&self, description: Vec<Row>, columns: &[&'static str]) -> Result<Shape> {
        let mut shape = Shape::default();
        for mut row in description {
            let definition = row.text()?;
            for word in definition.split(|c: char| !c.is_alphanumeric() && c != '_') {
                match word {
                    "as" | "deferred" => shape.settles_later = true,
                    "check" | "unique" | "references" => shape.checked = columns.to_vec(),
                    _ => {}
                }
            }
        }
        Ok(shape)
    }
}

fn in_catalog(list: &str, table: TableName, types: &str) -> Sql {
    let schema = table.schema.unwrap_or("main").replace('"', "\"\"");
    let mut select = sql!(format!("SELECT {list} FROM "));
    select
        .push(&format!("\"{schema}\".sqlite_master"))
        .append(sql!(
            format!(" WHERE tbl_name = ? COLLATE NOCASE AND type IN ({types})"),
            table.name
        ));
    select
}
