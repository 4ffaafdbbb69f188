//! Asks each database about its settings, its grants and the application's tables, for `check`.
//! Nothing here writes.

use std::time::Duration;

use sea_orm::{DbBackend, Value};

use super::{LockWait, WaitLimit, mysql};
use crate::migrations::sql::TableNeeds;
use crate::store::documents::Table;
use crate::store::{Row, Session, Sql, Store, sql};
use crate::{Error, Result};

/// SQLite cannot limit a statement's time, and reads about this many rows in the time given.
const SQLITE_ROWS_PER_SECOND: u64 = 2_000_000;

/// Something that is wrong, and what to do about it.
pub(crate) struct Flaw {
    pub what: String,
    pub remedy: String,
}

impl Flaw {
    fn new(what: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            what: what.into(),
            remedy: remedy.into(),
        }
    }
}

/// A query that finds a row if a setting can lose commits or keeps onceflow from writing, with what
/// is wrong and the remedy.
type Setting = (&'static str, &'static str, &'static str);

const POSTGRES_SETTINGS: &[Setting] = &[
    (
        "SELECT 1 WHERE current_setting('synchronous_commit') = 'off'",
        "`synchronous_commit` is off, so a crash loses commands that were acknowledged",
        "set it to `on` for this role and database",
    ),
    (
        "SELECT 1 WHERE current_setting('synchronous_commit') = 'local' \
         AND current_setting('synchronous_standby_names') <> ''",
        "`synchronous_commit` is local, so a failover loses commands that were acknowledged",
        "set it to `on` for this role and database",
    ),
    (
        "SELECT 1 WHERE current_setting('fsync') = 'off'",
        "`fsync` is off, so a power cut loses commands that were acknowledged",
        "set `fsync = on`",
    ),
    (
        "SELECT 1 WHERE pg_is_in_recovery() OR current_setting('default_transaction_read_only') = 'on'",
        "the server is read-only",
        "point the pool at the primary",
    ),
];

/// MariaDB and MySQL name the session's setting differently, and only SHOW lets one be missing.
const MYSQL_IS_READ_ONLY: &str = "SHOW VARIABLES WHERE Value <> 'OFF' \
    AND Variable_name IN ('read_only', 'tx_read_only', 'transaction_read_only')";

const MYSQL_SETTINGS: &[Setting] = &[
    (
        "SELECT 1 FROM DUAL WHERE @@innodb_flush_log_at_trx_commit IN (0, 2)",
        "`innodb_flush_log_at_trx_commit` is not 1, so a power cut loses commands that were acknowledged",
        "set it to 1",
    ),
    (
        "SELECT 1 FROM DUAL WHERE @@log_bin AND @@sync_binlog <> 1",
        "`sync_binlog` is not 1, so a power cut can lose commands, here or on the replicas",
        "set it to 1",
    ),
    (
        "SELECT 1 FROM DUAL WHERE @@log_bin AND @@binlog_format = 'STATEMENT'",
        "`binlog_format` is STATEMENT, which refuses writes at READ COMMITTED",
        "set it to ROW or MIXED",
    ),
    (
        MYSQL_IS_READ_ONLY,
        "the server is read-only",
        "point the pool at the primary",
    ),
];

const SQLITE_SETTINGS: &[Setting] = &[(
    "SELECT 1 FROM pragma_database_list, pragma_synchronous, pragma_journal_mode \
     WHERE name = 'main' AND file <> '' AND (synchronous < 2 OR journal_mode = 'memory')",
    "`synchronous` is below FULL or the journal is in memory, so a power cut can lose commands",
    "open the pool with `onceflow::connect_options`",
)];

/// The settings that lose commits, or keep onceflow from writing.
pub(crate) async fn settings(session: &Session) -> Result<Vec<Flaw>> {
    let settings = match session.backend() {
        DbBackend::Postgres => POSTGRES_SETTINGS,
        DbBackend::MySql => MYSQL_SETTINGS,
        _ => SQLITE_SETTINGS,
    };
    let mut flaws = Vec::new();
    for &(query, what, remedy) in settings {
        if session.finds(sql!(query)).await? {
            flaws.push(Flaw::new(what, remedy));
        }
    }
    Ok(flaws)
}

/// A flaw if a crash empties the table, which is named as a FROM clause has it.
pub(crate) async fn unlogged(session: &Session, table: &str) -> Result<Option<Flaw>> {
    let query = "SELECT 1 FROM pg_class WHERE oid = to_regclass(?) AND relpersistence = 'u'";
    let is_unlogged =
        session.backend() == DbBackend::Postgres && session.finds(sql!(query, table)).await?;
    Ok(is_unlogged.then(|| {
        Flaw::new(
            format!("{table} is UNLOGGED, so a crash empties it"),
            format!("run `ALTER TABLE {table} SET LOGGED`"),
        )
    }))
}

/// Those of onceflow's tables, and `table`, whose writes cannot be rolled back.
pub(crate) async fn without_transactions(
    session: &Session,
    table: Option<&Table>,
) -> Result<Vec<Flaw>> {
    match session.backend() {
        DbBackend::Postgres => Ok(Vec::new()),
        DbBackend::MySql => {
            let start = "SELECT CAST(table_name AS CHAR), CAST(engine AS CHAR) FROM information_schema.tables \
                WHERE engine IN (SELECT engine FROM information_schema.engines WHERE transactions = 'NO') AND ";
            let mut select = sql!(format!(
                "{start} table_schema = DATABASE() AND table_name LIKE 'onceflow!_%' ESCAPE '!'"
            ));
            if let Some(table) = table {
                select.push(" UNION ALL ").push(start);
                select.append(mysql::named(
                    "table_schema",
                    "table_name",
                    table.catalog_name(),
                ));
            }
            let flaw = |row: &mut Row| {
                let (name, engine): (String, String) = (row.get()?, row.get()?);
                Ok(Flaw::new(
                    format!("the table `{name}` uses {engine}, which has no transactions"),
                    format!("run `ALTER TABLE {name} ENGINE = InnoDB`"),
                ))
            };
            session.read(select, flaw).await
        }
        _ => {
            let flaw = |_: &mut Row| {
                Ok(Flaw::new(
                    "`journal_mode` is OFF, so nothing can be rolled back",
                    "open the pool with `onceflow::connect_options`",
                ))
            };
            session
                .read(
                    sql!("SELECT 1 FROM pragma_journal_mode WHERE journal_mode = 'off'"),
                    flaw,
                )
                .await
        }
    }
}

/// Runs a query on a connection of its own, and gives the database's refusal, if it refuses.
async fn refusal(store: &Store, query: Sql) -> Result<Option<Error>> {
    let reader = store.reader().await?;
    // These queries are the first to touch each table, and read no rows: only a lock makes one slow.
    let answer = tokio::time::timeout(store.lock_wait(), reader.fetch(query)).await;
    match answer.map_err(|_| Error::Conflict("a table is locked, as by a migration".into()))? {
        Err(error) if error.is_transient() => Err(error),
        result => Ok(result.err()),
    }
}

/// Why the table cannot be read with these quoted columns, if it cannot.
pub(crate) async fn cannot_select(
    store: &Store,
    table: &str,
    columns: &[&str],
) -> Result<Option<Error>> {
    // Without its table, SQLite would take a quoted name that is no column for a string.
    let columns: Vec<_> = columns
        .iter()
        .map(|column| format!(", t.{column}"))
        .collect();
    let mut select = Sql::default();
    select.push(&format!(
        "SELECT 1{} FROM {table} t WHERE 1 = 0",
        columns.concat()
    ));
    refusal(store, select).await
}

/// Whether the role may send this kind of statement to a table that it can read. The database
/// checks the rights for a statement that it only explains, those from roles included.
pub(crate) async fn is_granted(
    store: &Store,
    privilege: &str,
    table: &str,
    columns: &[&str],
) -> Result<bool> {
    // A read-only MySQL refuses to explain a write, whatever the rights.
    if store.dialect.backend() == DbBackend::MySql
        && store
            .reader()
            .await?
            .finds(sql!(MYSQL_IS_READ_ONLY))
            .await?
    {
        return Ok(true);
    }
    let (all, column) = (columns.join(", "), columns.last().unwrap_or(&"1"));
    let statement = match privilege {
        "INSERT" => format!("INSERT INTO {table} ({all}) SELECT {all} FROM {table}"),
        "UPDATE" => format!("UPDATE {table} SET {column} = {column}"),
        "DELETE" => format!("DELETE FROM {table}"),
        _ => format!("SELECT {column} FROM {table}"),
    };
    let mut explain = Sql::default();
    explain.push(&format!("EXPLAIN {statement} WHERE 1 = 0"));
    Ok(store.has_one_writer() || refusal(store, explain).await?.is_none())
}

/// The table's sequence, if the role may not use it.
pub(crate) async fn forbidden_sequence<'a>(
    store: &Store,
    table: &'a TableNeeds,
) -> Result<Option<&'a str>> {
    let Some(sequence) = table
        .sequence
        .as_deref()
        .filter(|_| store.dialect.backend() == DbBackend::Postgres)
    else {
        return Ok(None);
    };
    let query = sql!(
        "SELECT 1 WHERE NOT has_sequence_privilege(to_regclass(?), 'USAGE, UPDATE')",
        sequence
    );
    Ok(store
        .reader()
        .await?
        .finds(query)
        .await?
        .then_some(sequence))
}

/// Why the column cannot hold a state, for each of `states` that it cannot.
pub(crate) async fn unfit_states(
    store: &Store,
    table: &Table,
    column: usize,
    states: &[&str],
) -> Result<Vec<Flaw>> {
    let (name, reader) = (table.column_names[column], store.reader().await?);
    let flaw = |state: &str, ty: &str| {
        Flaw::new(
            format!(
                "the column `{}.{name}` is {ty}, and cannot hold the state {state:?}",
                table.name
            ),
            "add the value to the column's type or constraint, or widen the column, before this version runs",
        )
    };
    let mut flaws = Vec::new();
    match reader.backend() {
        DbBackend::Postgres => {
            let describe = "SELECT format_type(atttypid, atttypmod), COALESCE((SELECT \
                string_agg(pg_get_expr(conbin, conrelid), ' AND ') FROM pg_constraint \
                WHERE conrelid = attrelid AND contype = 'c' AND conkey = ARRAY[attnum]), 'true') \
                FROM pg_attribute WHERE attrelid = to_regclass(?) AND attname = ?";
            let read = |row: &mut Row| Ok((row.text()?, row.text()?));
            let mut described: Vec<_> = reader
                .read(sql!(describe, &table.quoted, name), read)
                .await?;
            drop(reader);
            let Some((ty, checks)) = &described.pop() else {
                return Ok(flaws);
            };
            for state in states {
                // The server itself converts the value, and tests it against the column's constraints.
                let quoted = table.field(column).name;
                let mut query = Sql::default();
                query
                    .push("SELECT 1 FROM (SELECT CAST(CAST(")
                    .bind((*state).into());
                query.push(&format!(
                    " AS text) AS {ty}) AS {quoted}) t WHERE ({checks}) IS NOT FALSE"
                ));
                query
                    .push(&format!(" AND CAST({quoted} AS text) = "))
                    .bind((*state).into());
                match store.reader().await?.finds(query).await {
                    Ok(true) => {}
                    Err(error) if error.is_transient() => return Err(error),
                    _ if checks == "true" => flaws.push(flaw(state, ty)),
                    _ => flaws.push(flaw(state, &format!("{ty} with a CHECK"))),
                }
            }
        }
        DbBackend::MySql => {
            let mut describe = sql!(
                "SELECT CAST(column_type AS CHAR), CAST(character_maximum_length AS SIGNED) \
                 FROM information_schema.columns WHERE column_name = ? AND ",
                name
            );
            describe.append(mysql::named(
                "table_schema",
                "table_name",
                table.catalog_name(),
            ));
            let read = |row: &mut Row| Ok((row.get::<String>()?, row.get::<Option<i64>>()?));
            for (ty, longest) in reader.read::<_, Vec<_>>(describe, read).await? {
                let fits = |state: &str| match ty.starts_with("enum(") {
                    true => ty.contains(&format!("'{}'", state.replace('\'', "''"))),
                    false => longest.is_none_or(|longest| state.chars().count() as i64 <= longest),
                };
                flaws.extend(
                    states
                        .iter()
                        .filter(|state| !fits(state))
                        .map(|state| flaw(state, &ty)),
                );
            }
        }
        // SQLite has no enums, and ignores a column's length.
        _ => {}
    }
    Ok(flaws)
}

/// Up to 20 values of the column that are none of `known`, each with its number of rows. Gives
/// `None` if the table cannot be read through in about `time`.
pub(crate) async fn other_values(
    store: &Store,
    table: &Table,
    column: usize,
    known: &[&str],
    time: Duration,
) -> Result<Option<Vec<(Option<String>, i64)>>> {
    let dialect = store.dialect;
    let text = dialect.as_text(table.field(column).name);
    // The usual collations of MySQL would take `PAID` for `paid`.
    let exact = match dialect.traits().matches_text_loosely {
        true => format!("CAST({text} AS BINARY)"),
        false => text.clone(),
    };
    let mut start = format!(
        "SELECT MIN({text}), COUNT(*) FROM {} WHERE {text} IS NULL OR {exact} NOT IN (",
        table.quoted
    );
    let session = match dialect.backend() {
        DbBackend::Postgres => {
            let session = store.begin(LockWait::UpTo(time)).await?;
            session
                .script(&format!(
                    "SET LOCAL statement_timeout = {}",
                    time.as_millis()
                ))
                .await?;
            session
        }
        DbBackend::MySql => {
            if let WaitLimit::InStatement(limited) = dialect.limit_wait(&start, time) {
                start = limited;
            }
            store.reader().await?
        }
        _ => {
            let (session, mut beyond) = (store.reader().await?, Sql::default());
            let most = time.as_secs() * SQLITE_ROWS_PER_SECOND;
            beyond.push(&format!(
                "SELECT 1 FROM {} LIMIT 1 OFFSET {most}",
                table.quoted
            ));
            if session.finds(beyond).await? {
                return Ok(None);
            }
            session
        }
    };
    let mut select = Sql::default();
    select.push(&start).list(", ", known, |select, &state| {
        _ = select.bind(Value::from(state))
    });
    select.push(&format!(") GROUP BY {exact} ORDER BY 2 DESC LIMIT 20"));
    let values = session
        .read(select, |row| Ok((row.get()?, row.get()?)))
        .await;
    session.rollback().await;
    match values {
        Err(Error::Conflict(_)) => Ok(None),
        values => values.map(Some),
    }
}
