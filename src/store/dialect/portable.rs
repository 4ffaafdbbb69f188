//! Statements on sets of rows, in forms that every database takes.

use sea_orm::Value;

use super::{Bundle, Dialect};
use crate::store::Sql;
use crate::store::sets::{Insert, Keys, Update};

/// Well below MySQL's 16 MiB packet, also when it is written in hexadecimal.
pub(super) const MAX_STATEMENT_BYTES: usize = 4 << 20;

pub(super) fn select(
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

pub(super) fn insert(mut insert: Insert) -> Vec<Sql> {
    let (mut statements, width) = (Vec::new(), insert.fields.len());
    let mut values = std::mem::take(&mut insert.values).into_iter();
    while values.len() > 0 {
        let (mut sql, mut bytes, mut separator) = (insert.opening(), 0, "VALUES (");
        // Preparing a long statement costs as much as running it, so only a few sizes are used,
        // which the statement cache can hold. The largest keeps a wide table within SQLite's 32,766
        // parameters.
        let rows = match values.len() / width {
            few @ ..16 => few,
            many => many.min(128) / 16 * 16,
        };
        let most_values = rows.min(32_000 / width) * width;
        while sql.value_count() < most_values && bytes < MAX_STATEMENT_BYTES {
            let row = insert.fields.iter().zip(values.by_ref().take(width));
            sql.push(separator).list(", ", row, |sql, (field, value)| {
                bytes += approximate_bytes(&value);
                field.bind(sql, value);
            });
            sql.push(")");
            separator = ", (";
        }
        statements.push(sql);
    }
    statements
}

pub(super) fn approximate_bytes(value: &Value) -> usize {
    match value {
        Value::String(Some(text)) => text.len(),
        Value::Bytes(Some(bytes)) => bytes.len(),
        Value::Json(Some(json)) => json.to_string().len(),
        _ => 16,
    }
}

/// A column's value is the first row's, with a CASE for the rows that differ.
pub(super) fn update(dialect: &(impl Dialect + ?Sized), update: &Update) -> Sql {
    let value = |sql: &mut Sql, column: usize| {
        let values = &update.columns[column].2;
        let (mut rows, first) = (update.keys.rows().zip(values).skip(1), &values[0]);
        let mut cases = 0;
        while let Some((key, value)) = rows.find(|(_, value)| *value != first) {
            let when = if cases == 0 { "CASE WHEN " } else { " WHEN " };
            update.keys.write_equal(sql.push(when), key);
            sql.push(" THEN ").bind(value.clone());
            cases += 1;
        }
        sql.is_one_off |= cases > 1;
        match cases {
            0 => sql.bind(first.clone()),
            _ => sql.push(" ELSE ").bind(first.clone()).push(" END"),
        };
    };
    let mut sql = Sql::default();
    update.write_assignments(sql.push("UPDATE ").push(update.table).push(" SET "), value);
    dialect.matching(sql.push(" WHERE "), &update.keys);
    update.write_guards(&mut sql, value);
    sql
}

/// Joins neighbours with semicolons, where `fits` lets the next one join those before it.
pub(super) fn scripts(statements: Vec<Sql>, fits: impl Fn(&Sql, &Sql) -> bool) -> Vec<Bundle> {
    let mut bundles = Vec::<Bundle>::new();
    for statement in statements {
        match bundles
            .last_mut()
            .filter(|last| fits(&last.sql, &statement))
        {
            Some(last) => {
                last.queries.push(statement.is_query);
                last.sql.push("; ").append(statement);
            }
            None => bundles.push(statement.into()),
        }
    }
    bundles
}
