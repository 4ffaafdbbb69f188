//! What callers were told, and what the database holds.

use onceflow::{Outcome, OutcomeKind};
use sea_orm::{ConnectionTrait, DbBackend, QueryResult, Statement};

use crate::support::Db;

/// An outcome's kind, or an error's name.
pub type Told = Result<OutcomeKind, &'static str>;

pub const APPLIED: Told = Ok(OutcomeKind::Applied);

/// The database refused a write, and is known to have stored nothing.
pub const REJECTED: Told = Err("database");

pub fn told<S: Copy, R>(result: onceflow::Result<Outcome<S, R>>) -> Told {
    result
        .map(|outcome| outcome.kind())
        .map_err(|error| error.name())
}

pub fn all_told<S: Copy, R>(
    results: impl IntoIterator<Item = onceflow::Result<Outcome<S, R>>>,
) -> Vec<Told> {
    results.into_iter().map(told).collect()
}

/// A query's rows, each as its cells joined by spaces.
pub async fn rows(db: &Db, query: &str) -> Vec<String> {
    let query = Statement::from_string(db.backend, query);
    let found = db.flow.db().query_all_raw(query).await.unwrap();
    let line = |row: &QueryResult| {
        let cells = (0..row.column_names().len()).map(|index| cell(row, index));
        cells.collect::<Vec<_>>().join(" ")
    };
    found.iter().map(line).collect()
}

fn cell(row: &QueryResult, index: usize) -> String {
    fn read<T: sea_orm::TryGetable + ToString>(row: &QueryResult, index: usize) -> Option<String> {
        let value: Option<T> = row.try_get_by_index(index).ok()?;
        Some(value.map_or("NULL".into(), |value| value.to_string()))
    }
    read::<String>(row, index)
        .or_else(|| read::<i64>(row, index))
        .or_else(|| read::<i32>(row, index))
        .or_else(|| read::<u64>(row, index))
        .unwrap_or_else(|| String::from_utf8(row.try_get_by_index(index).unwrap()).unwrap())
}

/// How many transactions wrote the history rows that match `filter`.
///
/// PostgreSQL stamps each row with its transaction. Elsewhere this counts times, because a
/// transaction reads the clock once. SQLite's ticks each millisecond, so bounds must be far below
/// the number of commands.
pub async fn transactions(db: &Db, filter: &str) -> i64 {
    let stamp = match db.backend {
        DbBackend::Postgres => "xmin::text",
        _ => "at_micros",
    };
    let stamps = format!("(SELECT DISTINCT {stamp} FROM onceflow_history WHERE {filter}) stamps");
    db.count(&stamps).await
}
