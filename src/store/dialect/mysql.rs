//! MariaDB and MySQL.

use std::time::Duration;

use sea_orm::{DbBackend, QueryResult, Statement};

use super::{Dialect, Keys, Lock, Patience, Sql, sql};
use crate::store::link::Link;
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum MySql {
    /// MySQL itself cannot wait less than a second for a lock, nor prepare several statements as one.
    Oracle,
    MariaDb,
    /// MariaDB in a cluster, where a write from another node aborts any transaction in its way.
    Galera,
}

/// Asks a server that speaks MySQL which one it is. Any other keeps its `assumed` dialect.
pub(in crate::store) async fn identify(
    assumed: &'static dyn Dialect,
    link: &mut Link,
) -> Result<&'static dyn Dialect> {
    const TRAITS: &str = "SHOW VARIABLES WHERE (Variable_name = 'wsrep_on' AND Value = 'ON') \
                          OR (Variable_name = 'version' AND Value LIKE '%MariaDB%')";
    if assumed.backend() != DbBackend::MySql {
        return Ok(assumed);
    }
    let traits = link.fetch(Statement::from_string(DbBackend::MySql, TRAITS));
    let traits = traits.await?;
    let name = |row: &QueryResult| row.try_get_by_index::<String>(0);
    let traits = traits.iter().map(name).collect::<Result<Vec<_>, _>>()?;
    let has = |name: &str| traits.iter().any(|found| found == name);
    match (has("version"), has("wsrep_on")) {
        (false, false) => Ok(&MySql::Oracle),
        (true, false) => Ok(&MySql::MariaDb),
        (true, true) => Ok(&MySql::Galera),
        (false, true) => Err(Error::Misuse(
            "Galera can abort a transaction silently, which onceflow can detect only on \
             MariaDB; use MariaDB's Galera Cluster"
                .into(),
        )),
    }
}

/// A prefix that fails its statement outside a transaction, by giving a setting a bad value.
///
/// Galera can abort a transaction and tell nobody. Its later statements would each commit by
/// themselves, and COMMIT would succeed.
macro_rules! if_not_aborted {
    ($($setting:literal)?) => {
        concat!(
            "SET STATEMENT ",
            $($setting, ", ",)?
            "wsrep_dirty_reads = IF(@@in_transaction, 0, 2) FOR "
        )
    };
}

impl Dialect for MySql {
    fn backend(&self) -> DbBackend {
        DbBackend::MySql
    }

    fn now(&self) -> &'static str {
        "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))"
    }

    fn begin(&self, _: Patience, _: Duration) -> String {
        let caught_up = match self {
            Self::Galera => "SET STATEMENT wsrep_sync_wait = 1 FOR ",
            _ => "",
        };
        format!("SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {caught_up}START TRANSACTION")
    }

    /// A Galera transaction has to begin after its command arrives, to see what other nodes have done.
    fn commit_and_begin(&self, _: Patience, _: Duration) -> Option<String> {
        (*self != Self::Galera).then(|| "COMMIT AND CHAIN".into())
    }

    fn prefix(&self, patience: Patience) -> &'static str {
        match (self, patience) {
            (Self::Oracle, _) | (Self::MariaDb, Patience::Full) => "",
            (Self::MariaDb, Patience::None) => "SET STATEMENT innodb_lock_wait_timeout = 0 FOR ",
            (Self::MariaDb, Patience::Brief) => "SET STATEMENT max_statement_time = 0.04 FOR ",
            (Self::Galera, Patience::None) => if_not_aborted!("innodb_lock_wait_timeout = 0"),
            (Self::Galera, Patience::Brief) => if_not_aborted!("max_statement_time = 0.04"),
            (Self::Galera, Patience::Full) => if_not_aborted!(),
        }
    }

    fn can_wait_briefly(&self) -> bool {
        *self != Self::Oracle
    }

    fn is_cluster(&self) -> bool {
        *self == Self::Galera
    }

    fn catch_up(&self) -> Option<&'static str> {
        self.is_cluster()
            .then_some("SET STATEMENT wsrep_sync_wait = 1 FOR SELECT 1")
    }

    fn lock(&self, lock: Lock) -> &'static str {
        match lock {
            Lock::None => "",
            Lock::Wait => " FOR UPDATE",
            Lock::SkipHeld => " FOR UPDATE SKIP LOCKED",
        }
    }

    fn as_text(&self, expression: &str) -> String {
        format!("CAST({expression} AS CHAR)")
    }

    fn as_int(&self, expression: &str) -> String {
        format!("CAST({expression} AS SIGNED)")
    }

    /// On a small table the planner prefers a scan, which waits for every locked row.
    fn through(&self, table: &str, index: &str) -> String {
        format!("{table} FORCE INDEX ({index})")
    }

    fn on_conflict(&self, _key: &str, assignments: &str) -> String {
        format!(
            " ON DUPLICATE KEY UPDATE {}",
            assignments.replace("new(", "VALUES(")
        )
    }

    fn one_of(&self, sql: &mut Sql, keys: &Keys) {
        keys.write_names(sql.push("("));
        keys.write_rows(sql.push(") IN ("));
        sql.push(")");
    }

    fn delete_from(&self, table: &str) -> String {
        format!("DELETE {table} FROM {}", self.through(table, "PRIMARY"))
    }

    fn delete_oldest(&self, table: &str, _key: &str, micros: i64, limit: i64) -> Sql {
        let text = format!("DELETE FROM {table} WHERE at_micros < ? ORDER BY at_micros LIMIT ?");
        sql!(text, micros, limit)
    }

    fn merge(&self, writes: Vec<Sql>) -> Vec<Sql> {
        match self {
            Self::MariaDb => super::merge_in_sequence(writes, "BEGIN NOT ATOMIC ", "; END"),
            _ => writes,
        }
    }
}
