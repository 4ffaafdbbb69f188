//! What differs between the databases. The defaults here are the forms that most of them share.

mod mysql;
mod postgres;
mod sqlite;

use std::time::Duration;

use sea_orm::{DbBackend, Value};

pub(super) use mysql::identify;

use super::sets::{Keys, Update};
use super::{Sql, sql};

/// How a transaction treats locks that others hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Patience {
    /// Works on sets for many callers: skips held rows, and gives up on other locks at once.
    None,
    /// Works for one caller while others may be queued: skips held rows, and waits a moment.
    Brief,
    /// Waits, up to `Limits::lock_wait`.
    Full,
}

/// A lock on the rows that a SELECT finds.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lock {
    None,
    Wait,
    SkipHeld,
}

pub(crate) fn dialect(backend: DbBackend) -> &'static dyn Dialect {
    match backend {
        DbBackend::Postgres => &postgres::Postgres,
        DbBackend::MySql => &mysql::MySql::Oracle,
        _ => &sqlite::Sqlite,
    }
}

pub(crate) trait Dialect: Sync {
    fn backend(&self) -> DbBackend;

    /// The store's clock, in microseconds since 1970.
    fn now(&self) -> &'static str;

    /// Begins a READ COMMITTED write transaction.
    fn begin(&self, patience: Patience, lock_wait: Duration) -> String;

    /// Commits, and begins a transaction like the last in the same round trip, if that holds no lock.
    fn commit_and_begin(&self, patience: Patience, lock_wait: Duration) -> Option<String>;

    /// Goes before each write, where patience cannot be set for the transaction. That for
    /// `Patience::Full` goes before every other statement, COMMIT included.
    fn prefix(&self, _patience: Patience) -> &'static str {
        ""
    }

    /// Whether a wait for a lock can be cut short as `Patience::Brief` asks.
    fn can_wait_briefly(&self) -> bool {
        true
    }

    /// Whether other nodes take writes. They know nothing of this one's row locks, and two
    /// transactions conflict only if both change one row.
    fn is_cluster(&self) -> bool {
        false
    }

    /// Waits until this node has what the others have committed. `begin` does that by itself.
    fn catch_up(&self) -> Option<&'static str> {
        None
    }

    fn lock(&self, lock: Lock) -> &'static str;

    /// Text from outside, for a column that keeps and compares every byte.
    fn exact(&self, text: &str) -> Value {
        text.into()
    }

    fn as_text(&self, expression: &str) -> String {
        format!("CAST({expression} AS TEXT)")
    }

    fn as_int(&self, expression: &str) -> String {
        format!("CAST({expression} AS BIGINT)")
    }

    /// One of onceflow's tables, to be read through `index` (`PRIMARY` for its primary key).
    fn through(&self, table: &str, _index: &str) -> String {
        table.to_owned()
    }

    /// Turns an INSERT into an update of the row that has the same `key`. In `assignments`,
    /// `new(column)` is the value that was to be inserted.
    fn on_conflict(&self, key: &str, assignments: &str) -> String {
        let assignments = assignments.replace("new(", "(excluded.");
        format!(" ON CONFLICT ({key}) DO UPDATE SET {assignments}")
    }

    /// A condition for two or more keys.
    fn one_of(&self, sql: &mut Sql, keys: &Keys);

    /// A condition for any number of keys.
    fn matching(&self, sql: &mut Sql, keys: &Keys) {
        match keys.rows().len() {
            1 => keys.write_equal(sql, &keys.values),
            _ => self.one_of(sql, keys),
        }
    }

    /// `SELECT list FROM table WHERE keys`, and then `rest`.
    fn select(&self, list: &str, table: &str, keys: Keys, rest: Sql) -> Sql {
        select_matching(self, list, table, &keys, rest)
    }

    /// Deletes from one of onceflow's tables by a prefix of its primary key, and `rest`.
    fn delete(&self, table: &str, keys: Keys, rest: Sql) -> Sql {
        let mut sql = sql!(self.delete_from(table));
        self.matching(sql.push(" WHERE "), &keys);
        sql.append(rest);
        sql
    }

    fn delete_from(&self, table: &str) -> String {
        format!("DELETE FROM {table}")
    }

    /// Deletes the oldest `limit` rows from before `micros`. `key` lists the primary key.
    fn delete_oldest(&self, table: &str, key: &str, micros: i64, limit: i64) -> Sql {
        let oldest =
            format!("SELECT {key} FROM {table} WHERE at_micros < ? ORDER BY at_micros LIMIT ?");
        sql!(
            format!("DELETE FROM {table} WHERE ({key}) IN ({oldest})"),
            micros,
            limit
        )
    }

    /// Inserts rows in order, in as few statements as the database takes. No value is NULL.
    fn insert(&self, table: &str, columns: &[&str], values: Vec<Value>) -> Vec<Sql> {
        insert_values(table, columns, values)
    }

    /// Whether rows that write different values of this type can share an UPDATE.
    fn updates_in_sets(&self, _value: &Value) -> bool {
        true
    }

    fn update(&self, update: Update) -> Sql {
        update_by_cases(self, &update)
    }

    /// Joins writes to different rows into fewer statements. The last one's row count is what is left
    /// after `Sql::known_rows`.
    fn merge(&self, writes: Vec<Sql>) -> Vec<Sql> {
        writes
    }
}

/// Joins writes with semicolons. The row count is then the sum of theirs, so only plain inserts,
/// whose counts are known, can come before the last.
fn merge_in_sequence(writes: Vec<Sql>, opening: &str, closing: &str) -> Vec<Sql> {
    // Small enough that few texts reach the statement cache.
    const MAX_VALUES: usize = 64;

    let leading = &writes[..writes.len().saturating_sub(1)];
    let counted: Option<u64> = leading.iter().map(|write| write.known_rows).sum();
    let is_small = writes.iter().map(Sql::value_count).sum::<usize>() <= MAX_VALUES;
    let Some(counted) = counted.filter(|&rows| is_small && rows > 0) else {
        return writes;
    };
    let mut sql = sql!(opening);
    sql.contended = writes.iter().any(|write| write.contended);
    sql.known_rows = Some(counted);
    sql.list("; ", writes, |sql, write| _ = sql.append(write))
        .push(closing);
    vec![sql]
}

fn select_matching(
    dialect: &(impl Dialect + ?Sized),
    list: &str,
    table: &str,
    keys: &Keys,
    rest: Sql,
) -> Sql {
    let mut sql = Sql::default();
    sql.push("SELECT ").push(list).push(" FROM ").push(table);
    dialect.matching(sql.push(" WHERE "), keys);
    sql.append(rest);
    sql
}

fn insert_into(table: &str, columns: &[&str]) -> Sql {
    let mut sql = Sql::default();
    sql.push("INSERT INTO ").push(table).push(" (");
    sql.list(", ", columns, |sql, column| _ = sql.push(column))
        .push(") ");
    sql
}

fn insert_values(table: &str, columns: &[&str], values: Vec<Value>) -> Vec<Sql> {
    // Well below MySQL's 16 MiB packet.
    const MAX_BYTES: usize = 4 << 20;

    let mut statements = Vec::new();
    let mut values = values.into_iter();
    while values.len() > 0 {
        let (mut sql, mut bytes, mut separator) = (insert_into(table, columns), 0, "VALUES (");
        // Preparing a long text costs as much as running it, so texts come in few sizes.
        let rows = match values.len() / columns.len() {
            few @ ..16 => few,
            many => many.min(128) / 16 * 16,
        };
        while sql.value_count() < rows * columns.len() && bytes < MAX_BYTES {
            let row = values.by_ref().take(columns.len());
            sql.push(separator).list(", ", row, |sql, value| {
                if let Value::String(Some(text)) = &value {
                    bytes += text.len();
                }
                sql.bind(value);
            });
            sql.push(")");
            separator = ", (";
            *sql.known_rows.get_or_insert(0) += 1;
        }
        statements.push(sql);
    }
    statements
}

/// A column's value is the first row's, with a CASE for the rows that differ.
fn update_by_cases(dialect: &(impl Dialect + ?Sized), update: &Update) -> Sql {
    let value = |sql: &mut Sql, column: usize| {
        let values = &update.columns[column].2;
        let (mut rows, first) = (update.keys.rows().zip(values).skip(1), &values[0]);
        let mut cases = 0;
        while let Some((key, value)) = rows.find(|(_, value)| *value != first) {
            update.keys.write_equal(
                sql.push(if cases == 0 { "CASE WHEN " } else { " WHEN " }),
                key,
            );
            sql.push(" THEN ").bind(value.clone());
            cases += 1;
        }
        sql.one_off |= cases > 1;
        match cases {
            0 => sql.bind(first.clone()),
            _ => sql.push(" ELSE ").bind(first.clone()).push(" END"),
        };
    };
    let mut sql = Sql::default();
    update.write_columns(
        sql.push("UPDATE ").push(update.table).push(" SET "),
        false,
        value,
    );
    dialect.matching(sql.push(" WHERE "), &update.keys);
    update.write_columns(sql.push(" AND "), true, value);
    sql
}
