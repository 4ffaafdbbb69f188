//! PostgreSQL: sets travel as arrays, so one prepared statement serves every size.

use std::time::Duration;

use sea_orm::sea_query::ArrayType;
use sea_orm::{DbBackend, Value};

use super::{Dialect, Keys, Lock, Patience, Sql, Update};
use crate::store::sets::Field;

pub(super) struct Postgres;

/// Every set statement is a series of index look-ups. A plan made while a table was new or
/// empty would scan it instead, and would be kept while the table grew.
const BY_INDEX: &str = "SET LOCAL plan_cache_mode = force_generic_plan; \
    SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; \
    SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off; \
    SET LOCAL enable_sort = off; SET LOCAL jit = off";

impl Dialect for Postgres {
    fn backend(&self) -> DbBackend {
        DbBackend::Postgres
    }

    fn now(&self) -> &'static str {
        "CAST(date_part('epoch', statement_timestamp()) * 1000000 AS BIGINT)"
    }

    fn begin(&self, patience: Patience, lock_wait: Duration) -> String {
        format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; {}",
            settings(patience, lock_wait)
        )
    }

    fn commit_and_begin(&self, patience: Patience, lock_wait: Duration) -> Option<String> {
        Some(format!(
            "COMMIT AND CHAIN; {}",
            settings(patience, lock_wait)
        ))
    }

    /// NO KEY, so that inserting a row that refers to a document does not wait for it.
    fn lock(&self, lock: Lock) -> &'static str {
        match lock {
            Lock::None => "",
            Lock::Wait => " FOR NO KEY UPDATE",
            Lock::SkipHeld => " FOR NO KEY UPDATE SKIP LOCKED",
        }
    }

    fn exact(&self, text: &str) -> Value {
        text.as_bytes().into()
    }

    fn one_of(&self, sql: &mut Sql, keys: &Keys) {
        let mut columns = transpose(keys.values.clone(), keys.fields.len());
        if let [
            Field {
                name,
                cast: ("", ""),
            },
        ] = keys.fields
        {
            sql.push(name)
                .push(" = ANY(")
                .bind(array(columns.remove(0)))
                .push(")");
        } else {
            keys.write_names(sql.push("("));
            sql.push(") IN (SELECT ")
                .list(", ", keys.fields.iter().enumerate(), write_cell);
            unnest(sql.push(" FROM "), columns);
            sql.push(")");
        }
    }

    fn select(&self, list: &str, table: &str, keys: Keys, rest: Sql) -> Sql {
        if keys.rows().len() == 1 {
            return super::select_matching(self, list, table, &keys, rest);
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

    fn insert(&self, table: &str, columns: &[&str], values: Vec<Value>) -> Vec<Sql> {
        if values.len() <= columns.len() {
            return super::insert_values(table, columns, values);
        }
        let mut sql = super::insert_into(table, columns);
        unnest(sql.push("SELECT * FROM "), transpose(values, columns.len()));
        vec![sql]
    }

    fn updates_in_sets(&self, value: &Value) -> bool {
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
            return super::update_by_cases(self, &update);
        }
        let mut arrays = transpose(update.keys.values.clone(), update.keys.fields.len());
        // sea-query's arrays cannot hold NULL, so such a column is written as a constant.
        let mut position = |values: &Vec<Value>| {
            values[0].is_some().then(|| {
                arrays.push(values.clone());
                arrays.len() - 1
            })
        };
        let positions: Vec<_> = update
            .columns
            .iter()
            .map(|column| position(&column.2))
            .collect();
        let value = |sql: &mut Sql, column: usize| match positions[column] {
            Some(position) => _ = sql.push(&cell(position)),
            None => _ = sql.push("NULL"),
        };
        let mut sql = Sql::default();
        update.write_columns(
            sql.push("UPDATE ").push(update.table).push(" SET "),
            false,
            value,
        );
        unnest(sql.push(" FROM "), arrays);
        write_join(sql.push(" WHERE "), update.keys.fields);
        update.write_columns(sql.push(" AND "), true, value);
        sql
    }

    fn merge(&self, mut writes: Vec<Sql>) -> Vec<Sql> {
        let Some(last) = writes.pop() else {
            return writes;
        };
        let mut sql = Sql::default();
        for (index, write) in writes.into_iter().enumerate() {
            let before = if index == 0 { "WITH" } else { "," };
            sql.push(&format!("{before} onceflow_{index} AS ("))
                .append(write)
                .push(") ");
        }
        sql.append(last);
        vec![sql]
    }
}

fn settings(patience: Patience, lock_wait: Duration) -> String {
    let (wait_ms, plans) = match patience {
        Patience::None => (8, BY_INDEX),
        Patience::Brief => (40, ""),
        Patience::Full => (lock_wait.as_millis().clamp(1, i32::MAX as u128), ""),
    };
    format!("SET LOCAL lock_timeout = {wait_ms}; {plans}")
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

/// In a select list `unnest` streams its rows. In FROM it would store each array's first.
fn unnest(sql: &mut Sql, columns: Vec<Vec<Value>>) {
    let columns = columns.into_iter().enumerate();
    sql.push("(SELECT ")
        .list(", ", columns, |sql, (at, column)| {
            sql.push("unnest(")
                .bind(array(column))
                .push(") AS ")
                .push(&cell(at));
        });
    sql.push(") AS onceflow_set");
}
