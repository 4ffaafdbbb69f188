//! SQLite: one writer at a time, so there are no row locks.

use std::time::Duration;

use sea_orm::DbBackend;

use super::{Dialect, Keys, Lock, Patience, Sql};

pub(super) struct Sqlite;

impl Dialect for Sqlite {
    fn backend(&self) -> DbBackend {
        DbBackend::Sqlite
    }

    fn now(&self) -> &'static str {
        "(CAST(round(unixepoch('subsec') * 1000) AS INTEGER) * 1000)"
    }

    fn begin(&self, _: Patience, _: Duration) -> String {
        "BEGIN IMMEDIATE".into()
    }

    fn commit_and_begin(&self, _: Patience, _: Duration) -> Option<String> {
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

    /// Each statement that is sent costs a round trip to the connection's thread.
    fn merge(&self, writes: Vec<Sql>) -> Vec<Sql> {
        super::merge_in_sequence(writes, "", "")
    }
}
