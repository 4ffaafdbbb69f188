//! MariaDB and MySQL.

use std::time::Duration;

use sea_orm::{DbBackend, Value};
use sqlx::error::DatabaseError;

use super::portable::{self, MAX_STATEMENT_BYTES};
use super::{BRIEF_WAIT, Bundle, DbFailure, Dialect, Keys, Lock, LockWait, Shape, TableName};
use super::{Setup, Traits, WaitLimit, galera, versions};
use crate::store::{Row, Sql, sql, value_text};
use crate::{Error, Result};

pub(super) struct MySql {
    pub traits: Traits,
    pub start: &'static str,
    pub can_begin_ahead: bool,
    /// MariaDB has `SET STATEMENT`, and shows a table's triggers to whoever may write to it.
    pub is_mariadb: bool,
    /// A setting that goes with every statement.
    pub check: Option<&'static str>,
}

pub(super) const MYSQL: MySql = MySql {
    traits: Traits {
        which_server: "SHOW VARIABLES WHERE Variable_name = 'version' OR (Variable_name = 'wsrep_on' AND Value = 'ON')",
        running_statements: Some(
            "SELECT CAST(id AS SIGNED), CAST((time + 1) * 1000 AS SIGNED) \
             FROM information_schema.processlist WHERE command <> 'Sleep' AND id <> CONNECTION_ID()",
        ),
        current_schema: Some("SELECT DATABASE()"),
        keeps_schema_on_connection: true,
        reads_names_as_bytes: true,
        has_unsigned_integers: true,
        matches_text_loosely: true,
        needs_index_hints: true,
        // It depends on an option of the pool's.
        counts_unchanged_rows: false,
        returns_inserted_rows: false,
        has_on_conflict: false,
        implicit_commits: &["alter", "create", "drop", "lock", "rename", "truncate"],
        share_lock: " LOCK IN SHARE MODE",
        locks_to_read_latest: true,
        ..Traits::USUAL
    },
    start: "START TRANSACTION",
    can_begin_ahead: true,
    is_mariadb: false,
    check: None,
};

pub(super) const MARIADB: MySql = MySql {
    traits: Traits {
        returns_inserted_rows: true,
        ..MYSQL.traits
    },
    is_mariadb: true,
    ..MYSQL
};

pub(super) fn identify(version: &str, is_galera: bool) -> Result<&'static dyn Dialect> {
    let is_mariadb = version.contains("MariaDB");
    (if is_mariadb {
        versions::MARIADB
    } else {
        versions::MYSQL
    })
    .admit(version)?;
    match (is_mariadb, is_galera) {
        (false, false) => Ok(&MYSQL),
        (true, false) => Ok(&MARIADB),
        (true, true) => Ok(&galera::GALERA),
        (false, true) => Err(Error::Misuse(
            "Galera can abort a transaction silently, which onceflow can detect only on \
             MariaDB; use MariaDB's Galera Cluster"
                .into(),
        )),
    }
}

/// `None` for another database's error.
pub(super) fn classify(_error: &dyn DatabaseError) -> Option<DbFailure> {
    #[cfg(feature = "mysql")]
    if let Some(error) = _error.try_downcast_ref::<sqlx::mysql::MySqlDatabaseError>() {
        return Some(match error.number() {
            1205 | 1969 | 3024 | 3572 => DbFailure::LockWait,
            // 1317 is how Galera and `KILL QUERY` interrupt a statement.
            1020 | 1213 | 1317 => DbFailure::Conflict,
            // A table's definition has changed under the statement.
            1412 | 1615 => DbFailure::Conflict,
            1290 | 1792 | 1836 => DbFailure::ReadOnly,
            _ if galera::was_aborted(error) => DbFailure::Conflict,
            1047 | 1053 | 1927 | 4031 => DbFailure::Disconnected,
            1146 => DbFailure::MissingTable,
            _ => DbFailure::Refused,
        });
    }
    None
}

impl Dialect for MySql {
    fn backend(&self) -> DbBackend {
        DbBackend::MySql
    }

    fn traits(&self) -> &Traits {
        &self.traits
    }

    fn now(&self) -> &'static str {
        "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))"
    }

    /// SYSDATE is in the session's time zone, so only its distance from NOW is used.
    fn now_at_row(&self) -> &'static str {
        "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) \
         + MOD(TIMESTAMPDIFF(MICROSECOND, NOW(6), SYSDATE(6)) + 3600000000, 1800000000)"
    }

    /// MySQL has no idle timeout that ends with the transaction, so the connection's own is changed
    /// here, and `restore` puts it back.
    fn begin(&self, wait: LockWait, setup: &Setup) -> String {
        let mut begin = format!(
            "SET @onceflow_wait_timeout = @@SESSION.wait_timeout, SESSION wait_timeout = {}; ",
            setup.idle_limit.as_secs_f64().ceil()
        );
        if let Some(schema) = &setup.schema {
            begin.extend([&self.enter_schema(schema), "; "]);
        }
        // An application's statement may be a procedure, whose age starts again with each step.
        if wait.is_long() {
            begin.push_str("SELECT CAST(CONNECTION_ID() AS SIGNED); ");
        }
        begin + "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; " + self.start
    }

    /// The chain carries only the isolation level and access mode, which no statement inside a
    /// transaction can change.
    fn commit_and_begin(&self, _: LockWait, _: &Setup) -> Option<String> {
        self.can_begin_ahead.then(|| "COMMIT AND CHAIN".into())
    }

    fn restore(&self, setup: &Setup) -> String {
        let mut restore = "; SET SESSION wait_timeout = @onceflow_wait_timeout".to_owned();
        if let (Some(_), Some(default)) = (&setup.schema, &setup.default_schema) {
            restore.extend(["; ", &self.enter_schema(default)]);
        }
        restore
    }

    fn quote(&self, name: &str) -> String {
        format!("`{}`", name.replace('`', "``"))
    }

    fn enter_schema(&self, name: &str) -> String {
        format!("USE {}", self.quote(name))
    }

    /// A lock wait is counted in whole seconds. What is left of a longer one is spent in retries.
    fn prefix(&self, wait: Option<LockWait>) -> String {
        let limit = wait.filter(|_| self.is_mariadb).map(|wait| match wait {
            LockWait::Never => "innodb_lock_wait_timeout = 0".into(),
            LockWait::Briefly => format!("max_statement_time = {}", BRIEF_WAIT.as_secs_f64()),
            LockWait::UpTo(most) => {
                format!(
                    "innodb_lock_wait_timeout = {}",
                    most.as_secs().min(100_000_000)
                )
            }
        });
        match (limit.as_deref(), self.check) {
            (Some(limit), Some(check)) => format!("SET STATEMENT {limit}, {check} FOR "),
            (Some(only), None) | (None, Some(only)) => format!("SET STATEMENT {only} FOR "),
            (None, None) => String::new(),
        }
    }

    fn lock(&self, lock: Lock) -> &'static str {
        match lock {
            Lock::None => "",
            Lock::Wait => " FOR UPDATE",
            Lock::SkipHeld => " FOR UPDATE SKIP LOCKED",
        }
    }

    /// The first comment is for MariaDB, and the second for MySQL. Both time the whole statement.
    fn limit_wait(&self, select: &str, wait: Duration) -> WaitLimit {
        let wait_ms = wait.as_millis().min(i32::MAX as u128);
        let seconds = wait_ms as f64 / 1000.0;
        let timed = format!(
            "/*M! SET STATEMENT max_statement_time = {seconds} FOR */ \
             SELECT /*+ MAX_EXECUTION_TIME({wait_ms}) */"
        );
        WaitLimit::InStatement(select.replacen("SELECT", &timed, 1))
    }

    fn as_text(&self, expression: &str) -> String {
        format!("CAST({expression} AS CHAR)")
    }

    fn as_int(&self, expression: &str) -> String {
        format!("CAST({expression} AS SIGNED)")
    }

    fn concat(&self, first: &str, second: &str) -> String {
        format!("CONCAT({first}, {second})")
    }

    fn through(&self, table: &str, index: &str) -> String {
        format!("{table} FORCE INDEX ({index})")
    }

    fn on_conflict(&self, _key: &str, assignments: &str) -> String {
        let assignments = assignments.replace("new(", "VALUES(");
        format!(" ON DUPLICATE KEY UPDATE {assignments}")
    }

    fn one_of(&self, sql: &mut Sql, keys: &Keys) {
        keys.write_names(sql.push("("));
        keys.write_rows(sql.push(") IN ("));
        sql.push(")");
    }

    fn delete_from(&self, table: &str) -> String {
        format!("DELETE {table} FROM {}", self.through(table, "PRIMARY"))
    }

    fn delete_oldest(&self, [table, _, time, _]: [&str; 4], micros: i64, limit: i64) -> Sql {
        let delete = format!("DELETE FROM {table} WHERE {time} < ? ORDER BY {time} LIMIT ?");
        sql!(delete, micros, limit)
    }

    /// Only statements that are not prepared can be sent together, so their values are written out.
    /// MariaDB can prepare a `BEGIN NOT ATOMIC` block, but that fails once its table gains a trigger.
    fn bundle(&self, statements: Vec<Sql>) -> Vec<Bundle> {
        if statements.len() < 2 {
            return statements.into_iter().map(Bundle::from).collect();
        }
        let written_out = statements.into_iter().map(|sql| sql.write_out(literal));
        portable::scripts(written_out.collect(), |script, next| {
            script.is_unprepared
                && next.is_unprepared
                && script.text_bytes() + next.text_bytes() < MAX_STATEMENT_BYTES
        })
    }

    /// MySQL hides triggers from a user without the TRIGGER privilege, who must then assume some.
    fn triggers(&self, table: TableName) -> Sql {
        let mut found = self.new_triggers(table);
        found
            .push(" UNION ALL ")
            .append(with_type(table, "= 'VIEW'"));
        if !self.is_mariadb {
            let granted = |view: &str| {
                format!("SELECT 1 FROM information_schema.{view} WHERE privilege_type = 'TRIGGER'")
            };
            found.append(sql!(
                format!(
                    " UNION ALL SELECT 1 FROM DUAL WHERE NOT EXISTS ({} UNION ALL {} \
                     AND COALESCE(NULLIF(?, ''), DATABASE()) LIKE table_schema UNION ALL {} AND ",
                    granted("user_privileges"),
                    granted("schema_privileges"),
                    granted("table_privileges"),
                ),
                table.schema.unwrap_or_default()
            ));
            found
                .append(named("table_schema", "table_name", table))
                .push(")");
        }
        found
    }

    fn new_triggers(&self, table: TableName) -> Sql {
        let mut found = sql!("SELECT 1 FROM information_schema.triggers WHERE ");
        found.append(named("event_object_schema", "event_object_table", table));
        found
    }

    fn shows_every_row(&self, table: TableName) -> Sql {
        with_type(table, "<> 'VIEW'")
    }

    fn describe(&self, table: TableName) -> Sql {
        let mut show = sql!("SHOW CREATE TABLE ");
        show.push(table.quoted);
        show
    }

    /// Searches the table's definition, which has a line for each column, index and constraint. A
    /// false match only makes writes slower.
    fn shape(&self, description: Vec<Row>, columns: &[&'static str]) -> Result<Shape> {
        let mut shape = Shape::default();
        for mut row in description {
            let (_name, definition): (String, String) = (row.get()?, row.get()?);
            for line in definition.to_lowercase().lines() {
                let has = |words: &[&str]| words.iter().any(|word| line.contains(word));
                shape.settles_later |= has(&["generated always", "system versioning"])
                    || has(&["on update"]) && !has(&["foreign key"]);
                if let Some(key) = line.trim_start().strip_prefix("primary key (") {
                    let known = |name: &str| {
                        columns
                            .iter()
                            .find(|column| column.eq_ignore_ascii_case(name))
                    };
                    let names = key.split('`').skip(1).step_by(2);
                    shape.primary_key = names
                        .map(|name| known(name).copied().unwrap_or_default())
                        .collect();
                }
                if has(&["check", "unique", "foreign key"]) {
                    let is_named = |column: &&&str| line.contains(&column.to_lowercase());
                    shape.checked.extend(columns.iter().filter(is_named));
                }
            }
        }
        Ok(shape)
    }
}

pub(super) fn named(schema_column: &str, name_column: &str, table: TableName) -> Sql {
    let mut condition = match table.schema {
        Some(schema) => sql!(format!("{schema_column} = ?"), schema),
        None => sql!(format!("{schema_column} = DATABASE()")),
    };
    condition.append(sql!(format!(" AND {name_column} = ?"), table.name));
    condition
}

fn with_type(table: TableName, comparison: &str) -> Sql {
    let select = "SELECT 1 FROM information_schema.tables";
    let mut select = sql!(format!("{select} WHERE table_type {comparison} AND "));
    select.append(named("table_schema", "table_name", table));
    select
}

/// Writes a value into a statement, or returns false if it has to be bound.
///
/// Text is quoted only if it is printable ASCII with no quote or backslash, which reads the same in
/// every SQL mode and character set. Anything else is hexadecimal, so nothing is ever escaped.
fn literal(sql: &mut String, value: &Value) -> bool {
    let text = |sql: &mut String, text: &str| {
        let is_plain = |byte: u8| matches!(byte, b' '..=b'~') && byte != b'\'' && byte != b'\\';
        match text.bytes().all(is_plain) {
            true => sql.extend(["'", text, "'"]),
            false => sql.extend(["_utf8mb4 x'", &hex::encode(text), "'"]),
        }
    };
    match value {
        _ if !value.is_some() => sql.push_str("NULL"),
        Value::String(Some(string)) => text(sql, string),
        Value::Enum(_) => text(sql, &value_text(value).unwrap_or_default()),
        Value::Bytes(Some(bytes)) => sql.extend(["x'", &hex::encode(bytes), "'"]),
        Value::Uuid(Some(uuid)) => sql.extend(["x'", &hex::encode(uuid), "'"]),
        Value::Bool(Some(flag)) => sql.push(if *flag { '1' } else { '0' }),
        _ => match crate::store::document_id::whole_number(value) {
            Some(number) => sql.push_str(&number.to_string()),
            None => return false,
        },
    }
    true
}
