//! PostgreSQL: sets travel as arrays, so one prepared statement serves every size.

use std::collections::BTreeMap;
use std::time::Duration;

use sea_orm::sea_query::ArrayType;
use sea_orm::{DbBackend, Value};
use sqlx::error::DatabaseError;

use super::{BRIEF_WAIT, Bundle, Counts, DbFailure, Dialect, Lock, LockWait, Shape, TableName};
use super::{Setup, Traits, WaitLimit, portable};
use crate::Result;
use crate::store::sets::{Field, Insert, Keys, Update};
use crate::store::{Row, Sql, sql};

pub(super) struct Postgres;

const TRAITS: Traits = Traits {
    which_server: "SELECT CAST('version' AS text), current_setting('server_version')",
    numbers_parameters: true,
    // A process id would mean nothing behind a pooler, so statements go by their age alone. Only
    // the role that logged in may see that.
    running_statements: Some(
        "SET LOCAL ROLE NONE; \
         SELECT CAST(0 AS BIGINT), CAST(date_part('epoch', clock_timestamp() - query_start) * 1000 AS BIGINT) \
         FROM pg_stat_activity WHERE usename = session_user AND datname = current_database() \
         AND COALESCE(state, '') NOT LIKE 'idle%'",
    ),
    current_schema: Some("SELECT CAST(current_schema() AS text)"),
    indexes_serials: false,
    is_blind_to_new_rows: Some(
        "SELECT 1 WHERE current_setting('transaction_isolation') NOT LIKE 'read %'",
    ),
    ..Traits::USUAL
};

/// The triggers of the table `c`, and of its partitions.
const TRIGGERS: &str = "SELECT 1 FROM pg_trigger t WHERE t.tgrelid = ANY(c.oid || \
    CASE WHEN c.relkind = 'p' THEN ARRAY(SELECT CAST(relid AS oid) FROM pg_partition_tree(c.oid)) END)";

/// The trigger `t` is the application's, or checks a deferrable unique constraint.
const IS_USERS: &str = "(NOT t.tgisinternal OR t.tgfoid = CAST('unique_key_recheck' AS regproc))";

pub(super) fn classify(error: &dyn DatabaseError) -> DbFailure {
    match &*error.code().unwrap_or_default() {
        // The second is a cancellation. It comes from a role's `statement_timeout`, and from a lock
        // timeout that fires just as the lock is won.
        "55P03" | "57014" => DbFailure::LockWait,
        "40001" | "40P01" => DbFailure::Conflict,
        "0A000" if is_stale_statement(error) => DbFailure::Conflict,
        "25006" => DbFailure::ReadOnly,
        "57P01" | "57P02" | "57P03" | "57P05" | "25P03" | "25P04" => DbFailure::Disconnected,
        "42P01" => DbFailure::MissingTable,
        code if code.starts_with("08") => DbFailure::Disconnected,
        _ => DbFailure::Refused,
    }
}

/// A column's type has changed since the statement was prepared. The driver will prepare it again.
fn is_stale_statement(_error: &dyn DatabaseError) -> bool {
    #[cfg(feature = "postgres")]
    if let Some(error) = _error.try_downcast_ref::<sqlx::postgres::PgDatabaseError>() {
        return error.routine() == Some("RevalidateCachedQuery");
    }
    false
}

/// A deferred trigger can raise any code, and the server then rolls back. Only a failure of the
/// session or the server, or a proxy's report of one, leaves the outcome open.
pub(super) fn refuses_commit(_error: &dyn DatabaseError) -> bool {
    #[cfg(feature = "postgres")]
    if let Some(error) = _error.try_downcast_ref::<sqlx::postgres::PgDatabaseError>() {
        let is_open = ["08", "57", "58", "XX", "40003"].map(|open| error.code().starts_with(open));
        return error.severity() == sqlx::postgres::PgSeverity::Error && !is_open.contains(&true);
    }
    false
}

impl Dialect for Postgres {
    fn backend(&self) -> DbBackend {
        DbBackend::Postgres
    }

    fn traits(&self) -> &Traits {
        &TRAITS
    }

    fn now(&self) -> &'static str {
        "CAST(date_part('epoch', statement_timestamp()) * 1000000 AS BIGINT)"
    }

    /// If the lock's holder has changed the row, the select list is worked out again.
    fn now_at_row(&self) -> &'static str {
        "CAST(date_part('epoch', clock_timestamp()) * 1000000 AS BIGINT)"
    }

    fn begin(&self, wait: LockWait, setup: &Setup) -> String {
        let wait_ms = match wait {
            LockWait::Never => 8,
            LockWait::Briefly => BRIEF_WAIT.as_millis(),
            LockWait::UpTo(most) => most.as_millis().clamp(1, i32::MAX as u128),
        };
        // A server that is sending a large reply is not idle, so that needs a limit of its own.
        let silence_ms = setup.idle_limit.as_millis();
        let mut begin = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = {wait_ms}; \
             SET LOCAL idle_in_transaction_session_timeout = {silence_ms}; \
             SET LOCAL tcp_user_timeout = {silence_ms}"
        );
        if let Some(schema) = &setup.schema {
            begin.extend(["; ", &self.enter_schema(schema)]);
        }
        begin
    }

    /// Not `AND CHAIN`, which would hand one caller's `SET TRANSACTION` to the next.
    fn commit_and_begin(&self, wait: LockWait, setup: &Setup) -> Option<String> {
        Some(format!("COMMIT; {}", self.begin(wait, setup)))
    }

    /// This travels with BEGIN and so cannot have parameters. In hexadecimal nothing needs escaping.
    fn set_locally(&self, settings: &BTreeMap<String, String>) -> Option<String> {
        let text = |text: &str| {
            format!(
                "convert_from(decode('{}', 'hex'), 'UTF8')",
                hex::encode(text)
            )
        };
        let set = |(name, value): (&String, &String)| {
            format!("set_config({}, {}, true)", text(name), text(value))
        };
        let calls: Vec<_> = settings.iter().map(set).collect();
        Some(format!("SELECT {}", calls.join(", ")))
    }

    /// NO KEY, so that inserting a row that refers to a document does not wait for it.
    fn lock(&self, lock: Lock) -> &'static str {
        match lock {
            Lock::None => "",
            Lock::Wait => " FOR NO KEY UPDATE",
            Lock::SkipHeld => " FOR NO KEY UPDATE SKIP LOCKED",
        }
    }

    fn limit_wait(&self, _: &str, _: Duration) -> WaitLimit {
        WaitLimit::BySetting(
            "SELECT current_setting('lock_timeout'), set_config('lock_timeout', ?, true)",
        )
    }

    fn unless_held(&self, number: i64) -> Sql {
        sql!(" WHERE pg_try_advisory_xact_lock(?)", number)
    }

    fn exact(&self, text: &str) -> Value {
        text.as_bytes().into()
    }

    fn one_of(&self, sql: &mut Sql, keys: &Keys) {
        let columns = transpose(keys.values.clone(), keys.fields.len());
        keys.write_names(sql.push("("));
        sql.push(") IN (SELECT ")
            .list(", ", keys.fields.iter().enumerate(), write_cell);
        unnest(sql.push(" FROM "), columns);
        sql.push(")");
    }

    fn select(&self, list: &str, table: &str, keys: Keys, rest: Sql) -> Sql {
        if keys.rows().len() == 1 {
            return portable::select(self, list, table, &keys, rest);
        }
        let mut sql = Sql::default();
        unnest(
            sql.push("SELECT found.* FROM "),
            transpose(keys.values, keys.fields.len()),
        );
        sql.push(", LATERAL (SELECT ")
            .push(list)
            .push(" FROM ")
            .push(table);
        write_join(sql.push(" WHERE "), keys.fields);
        // OFFSET keeps the subquery whole, so it runs once for each key.
        sql.append(rest).push(" OFFSET 0) AS found");
        sql
    }

    fn insert(&self, insert: Insert) -> Vec<Sql> {
        let width = insert.fields.len();
        if insert.values.len() <= width {
            return portable::insert(insert);
        }
        let mut sql = insert.opening();
        let (arrays, places) = without_nulls(Vec::new(), transpose(insert.values, width));
        let cells = insert.fields.iter().zip(places);
        sql.push("SELECT ")
            .list(", ", cells, |sql, (field, place)| match place {
                Some(place) => write_cell(sql, (place, field)),
                None => _ = sql.push("NULL"),
            });
        let arrays = arrays.into_iter().enumerate();
        sql.push(" FROM (SELECT ")
            .list(", ", arrays, |sql, (at, column)| {
                sql.push("unnest(")
                    .bind(array(column))
                    .push(") AS ")
                    .push(&cell(at));
            });
        sql.push(") AS onceflow_set");
        vec![sql]
    }

    fn writes_in_sets(&self, value: &Value) -> bool {
        use Value::*;
        matches!(
            value,
            Bool(_)
                | TinyInt(_)
                | SmallInt(_)
                | Int(_)
                | BigInt(_)
                | Float(_)
                | Double(_)
                | String(_)
                | Enum(_)
                | Bytes(_)
                | Json(_)
                | Uuid(_)
                | Decimal(_)
                | ChronoDate(_)
                | ChronoDateTime(_)
                | ChronoDateTimeUtc(_)
                | ChronoDateTimeLocal(_)
                | ChronoDateTimeWithTimeZone(_)
                | TimeDate(_)
                | TimeDateTime(_)
                | TimeDateTimeWithTimeZone(_)
        )
    }

    fn update(&self, update: Update) -> Sql {
        if update.keys.rows().len() == 1 {
            return portable::update(self, &update);
        }
        let keys = transpose(update.keys.values.clone(), update.keys.fields.len());
        let columns = update.columns.iter().map(|column| column.2.clone());
        let (arrays, places) = without_nulls(keys, columns);
        let value = |sql: &mut Sql, column: usize| match places[column] {
            Some(place) => _ = sql.push(&cell(place)),
            None => _ = sql.push("NULL"),
        };
        let mut sql = Sql::default();
        update.write_assignments(sql.push("UPDATE ").push(update.table).push(" SET "), value);
        unnest(sql.push(" FROM "), arrays);
        write_join(sql.push(" WHERE "), update.keys.fields);
        update.write_guards(&mut sql, value);
        sql
    }

    fn bundle(&self, statements: Vec<Sql>) -> Vec<Bundle> {
        let mut groups = Vec::<Vec<Sql>>::new();
        for statement in statements {
            match groups.last_mut().filter(|_| !statement.must_follow) {
                Some(group) => group.push(statement),
                None => groups.push(vec![statement]),
            }
        }
        groups.into_iter().map(as_one_statement).collect()
    }

    fn triggers(&self, table: TableName) -> Sql {
        let has = format!(
            "c.relkind NOT IN ('r', 'p') OR c.relhasrules OR EXISTS ({TRIGGERS} AND {IS_USERS})"
        );
        if_table(table, &has)
    }

    /// A new rule needs no check, because PostgreSQL refuses a rule inside a CTE.
    fn new_triggers(&self, table: TableName) -> Sql {
        let select = "SELECT 1 FROM pg_trigger t WHERE t.tgrelid = ANY((SELECT CAST(to_regclass(?) AS oid)) \
            || ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = (SELECT to_regclass(?))))";
        sql!(
            format!("{select} AND {IS_USERS}"),
            table.quoted,
            table.quoted
        )
    }

    fn shows_every_row(&self, table: TableName) -> Sql {
        if_table(
            table,
            "c.relkind IN ('r', 'p') AND NOT row_security_active(c.oid)",
        )
    }

    /// For each column: its name, whether it settles later, and whether its values are checked.
    fn describe(&self, table: TableName) -> Sql {
        let select = format!(
            "SELECT CAST(a.attname AS text), \
             a.attgenerated <> '' OR EXISTS ({TRIGGERS} AND t.tginitdeferred), \
             c.relrowsecurity OR c.relhassubclass \
             OR EXISTS (SELECT 1 FROM pg_type y WHERE y.oid = a.atttypid AND y.typtype = 'd') \
             OR EXISTS (SELECT 1 FROM pg_constraint k WHERE k.conrelid = c.oid AND k.contype <> 'n' \
                 AND (a.attnum = ANY(k.conkey) OR 0 = ANY(k.conkey))) \
             OR EXISTS (SELECT 1 FROM pg_index i WHERE i.indrelid = c.oid AND (i.indexprs IS NOT NULL \
                 OR (i.indisunique OR i.indisexclusion) AND (a.attnum = ANY(i.indkey) OR i.indpred IS NOT NULL))) \
             FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 \
             WHERE c.oid = to_regclass(?)"
        );
        sql!(select, table.quoted)
    }

    fn shape(&self, description: Vec<Row>, columns: &[&'static str]) -> Result<Shape> {
        let mut shape = Shape::default();
        for mut row in description {
            let name = row.text()?;
            shape.settles_later |= row.get::<bool>()?;
            if row.get()? {
                shape
                    .checked
                    .extend(columns.iter().find(|column| **column == name));
            }
        }
        Ok(shape)
    }
}

fn if_table(table: TableName, condition: &str) -> Sql {
    let select = format!("SELECT 1 FROM pg_class c WHERE c.oid = to_regclass(?) AND ({condition})");
    sql!(select, table.quoted)
}

/// Makes each statement a CTE, and selects the counts that are wanted.
fn as_one_statement(mut statements: Vec<Sql>) -> Bundle {
    let queries: Vec<_> = statements.iter().map(|sql| sql.is_query).collect();
    let earlier = &statements[..statements.len() - 1];
    let last_is_enough = earlier.iter().all(|sql| !sql.is_counted);
    let last = statements.pop_if(|last| queries.len() == 1 || last_is_enough && !last.is_query);
    let (mut sql, mut counts) = (Sql::default(), Vec::new());
    for (index, statement) in statements.into_iter().enumerate() {
        let name = format!("onceflow_part_{index}");
        let needs_rows = statement.is_counted && !statement.is_query;
        counts.push(match statement.is_counted {
            true => format!("(SELECT COUNT(*) FROM {name})"),
            false => "CAST(0 AS BIGINT)".into(),
        });
        sql.push(if index == 0 { "WITH " } else { ", " })
            .push(&name)
            .push(" AS (")
            .append(statement)
            .push(if needs_rows { " RETURNING 1) " } else { ") " });
    }
    let counts = match last {
        Some(last) => {
            sql.append(last);
            Counts::OfLast
        }
        None => {
            sql.push("SELECT ").push(&counts.join(", "));
            Counts::InRow
        }
    };
    Bundle {
        sql,
        queries,
        counts,
    }
}

/// Adds the columns to `arrays`, and says where each went. sea-query's arrays cannot hold NULL, so
/// a column of NULLs is left out, to be written as a constant.
fn without_nulls(
    mut arrays: Vec<Vec<Value>>,
    columns: impl IntoIterator<Item = Vec<Value>>,
) -> (Vec<Vec<Value>>, Vec<Option<usize>>) {
    let place = |values: Vec<Value>| {
        values[0].is_some().then(|| {
            arrays.push(values);
            arrays.len() - 1
        })
    };
    let places = columns.into_iter().map(place).collect();
    (arrays, places)
}

fn transpose(values: Vec<Value>, width: usize) -> Vec<Vec<Value>> {
    let height = values.len() / width;
    let mut columns: Vec<_> = (0..width).map(|_| Vec::with_capacity(height)).collect();
    for (index, value) in values.into_iter().enumerate() {
        columns[index % width].push(value);
    }
    columns
}

fn array(values: Vec<Value>) -> Value {
    let element: ArrayType = values[0].array_type();
    #[cfg(feature = "postgres")]
    return Value::Array(element, Some(Box::new(values)));
    #[cfg(not(feature = "postgres"))]
    unreachable!("an array of {element:?} is only made for a connection to PostgreSQL")
}

fn cell(position: usize) -> String {
    format!("onceflow_{position}")
}

fn write_cell(sql: &mut Sql, (position, field): (usize, &Field)) {
    sql.push(field.cast.0)
        .push(&cell(position))
        .push(field.cast.1);
}

fn write_join(sql: &mut Sql, fields: &[Field]) {
    sql.list(
        " AND ",
        fields.iter().enumerate(),
        |sql, (position, field)| {
            write_cell(sql.push(field.name).push(" = "), (position, field));
        },
    );
}

/// The rows of some arrays, in a form that the planner takes for a single row.
///
/// Each statement on a set should be a series of index look-ups. A plan that was made while a table
/// was new would otherwise scan it, and be kept while the table grew. The subqueries hide the
/// arrays' lengths, so that one plan serves every size, and a LIMIT that the planner cannot read
/// lowers its guess from ten rows to one. In a select list `unnest` streams its rows, where in FROM
/// it would store them first.
fn unnest(sql: &mut Sql, columns: Vec<Vec<Value>>) {
    let columns = columns.into_iter().enumerate();
    sql.push("(SELECT ")
        .list(", ", columns, |sql, (at, column)| {
            sql.push("unnest((SELECT ")
                .bind(array(column))
                .push(")) AS ")
                .push(&cell(at));
        });
    sql.push(" LIMIT (SELECT CAST(NULL AS BIGINT))) AS onceflow_set");
}
