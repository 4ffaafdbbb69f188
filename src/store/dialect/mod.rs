//! What differs between the databases. The defaults here are the forms that most of them share.

mod galera;
pub(crate) mod inspection;
mod mysql;
mod portable;
mod postgres;
#[cfg(feature = "testing")]
pub(crate) mod scratch;
mod sqlite;
mod traits;
mod versions;

use std::collections::BTreeMap;
use std::time::Duration;

use sea_orm::{ConnectOptions, DbBackend, Value};
use sqlx::error::DatabaseError;

pub(crate) use traits::Traits;

use super::connection::failure::DbFailure;
use super::sets::{Insert, Keys, Update};
use super::{Row, Sql, sql};
use crate::Result;

/// How long a transaction waits for a lock that another holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LockWait {
    /// For a shared transaction: it gives up at once.
    Never,
    /// For a shared transaction: it waits about as long as another batch takes to commit.
    Briefly,
    /// For a transaction that serves one caller, and so holds up nobody else by waiting.
    UpTo(Duration),
}

impl LockWait {
    pub fn is_long(self) -> bool {
        matches!(self, Self::UpTo(_))
    }
}

/// The length of [`LockWait::Briefly`].
const BRIEF_WAIT: Duration = Duration::from_millis(50);

/// What all of one store's transactions begin with.
#[derive(Clone)]
pub(crate) struct Setup {
    /// The server ends a transaction whose client has sent nothing for this long.
    pub idle_limit: Duration,
    /// Where names are looked up, if that is not the pool's choice.
    pub schema: Option<String>,
    /// The pool's choice, where `Traits::keeps_schema_on_connection`.
    pub default_schema: Option<String>,
}

/// A lock on the rows that a SELECT finds.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lock {
    None,
    Wait,
    SkipHeld,
}

/// One of the application's tables, as the catalog is asked about it.
#[derive(Clone, Copy)]
pub(crate) struct TableName<'a> {
    pub schema: Option<&'a str>,
    pub name: &'a str,
    /// Both, quoted for a FROM clause.
    pub quoted: &'a str,
}

/// What the database does when a row of a table is written.
#[derive(Default)]
pub(crate) struct Shape {
    /// It computes a column, or puts a check off until COMMIT. Only a later transaction knows what
    /// became of a written row.
    pub settles_later: bool,
    /// The columns whose values it checks.
    pub checked: Vec<&'static str>,
    /// Its primary key, where `Traits::needs_index_hints`.
    pub primary_key: Vec<&'static str>,
}

/// Statements that take one round trip together.
pub(crate) struct Bundle {
    pub sql: Sql,
    /// For each statement, whether it is a query.
    pub queries: Vec<bool>,
    pub counts: Counts,
}

/// Where the reply to a bundle says how many rows each statement wrote or found.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Counts {
    /// Each statement reports for itself.
    FromEach,
    /// The reply is one row, with a column for each statement.
    InRow,
    /// Only the last statement is counted.
    OfLast,
}

impl From<Sql> for Bundle {
    fn from(sql: Sql) -> Self {
        let (queries, counts) = (vec![sql.is_query], Counts::FromEach);
        Self {
            sql,
            queries,
            counts,
        }
    }
}

/// How the wait of one locking SELECT is limited.
pub(crate) enum WaitLimit {
    /// The SELECT, rewritten to carry its limit.
    InStatement(String),
    /// A query that gives the transaction's limit and sets it to its one parameter.
    BySetting(&'static str),
}

pub(crate) fn dialect(backend: DbBackend) -> &'static dyn Dialect {
    match backend {
        DbBackend::Postgres => &postgres::Postgres,
        DbBackend::MySql => &mysql::MYSQL,
        _ => &sqlite::Sqlite,
    }
}

/// Reads the answer to `Traits::which_server`, and refuses a server that is too old.
pub(super) fn identify(
    backend: DbBackend,
    answer: &[sea_orm::QueryResult],
) -> Result<&'static dyn Dialect> {
    let variable =
        |row: &sea_orm::QueryResult| Ok((row.try_get_by_index(0)?, row.try_get_by_index(1)?));
    let variables: BTreeMap<String, String> = answer.iter().map(variable).collect::<Result<_>>()?;
    let version = variables.get("version").map_or("", String::as_str);
    match backend {
        DbBackend::MySql => return mysql::identify(version, variables.contains_key("wsrep_on")),
        DbBackend::Postgres => versions::POSTGRES.admit(version)?,
        _ => versions::SQLITE.admit(version)?,
    }
    Ok(dialect(backend))
}

/// For planning commands that no database will see.
#[cfg(any(test, feature = "testing"))]
pub(crate) fn offline_dialect() -> &'static dyn Dialect {
    &sqlite::Sqlite
}

/// Sorts an error by its database's own codes.
pub(super) fn classify(error: &dyn DatabaseError) -> DbFailure {
    let known = mysql::classify(error).or_else(|| sqlite::classify(error));
    known.unwrap_or_else(|| postgres::classify(error))
}

/// Whether an error from COMMIT proves that nothing was committed.
pub(super) fn refuses_commit(error: &dyn DatabaseError) -> bool {
    error.kind() != sqlx::error::ErrorKind::Other || postgres::refuses_commit(error)
}

/// Adds to a URL what should hold even if the application replaces the driver's other settings.
pub(super) fn complete_url(url: &str) -> String {
    let is_file = url.starts_with("sqlite:") && !url.contains(":memory:");
    match (is_file && !url.contains("mode="), url.contains('?')) {
        (true, true) => format!("{url}&mode=rwc"),
        (true, false) => format!("{url}?mode=rwc"),
        (false, _) => url.to_owned(),
    }
}

/// Adds each driver's own settings to those of a pool that onceflow opens.
pub(super) fn configure(options: &mut ConnectOptions) {
    const STATEMENT_CACHE: usize = 256;
    let url = &options.get_url().to_owned();
    let query = url.split_once('?').unwrap_or_default().1;
    if !query.contains("statement-cache-capacity=") {
        #[cfg(feature = "postgres")]
        options.map_sqlx_postgres_opts(|options| options.statement_cache_capacity(STATEMENT_CACHE));
        #[cfg(feature = "mysql")]
        options.map_sqlx_mysql_opts(|options| options.statement_cache_capacity(STATEMENT_CACHE));
    }
    if url.starts_with("sqlite:") {
        #[cfg(feature = "sqlite")]
        sqlite::configure(url, options, STATEMENT_CACHE);
    }
}

pub(crate) trait Dialect: Sync {
    fn backend(&self) -> DbBackend;

    fn traits(&self) -> &Traits;

    /// The store's clock as the statement began, in microseconds since 1970.
    fn now(&self) -> &'static str;

    /// The clock as a SELECT reaches a row, which is after any wait for the row's lock.
    fn now_at_row(&self) -> &'static str {
        self.now()
    }

    /// Begins a READ COMMITTED write transaction. If it returns a row, that is the connection's id
    /// in `Traits::running_statements`.
    fn begin(&self, wait: LockWait, setup: &Setup) -> String;

    /// Commits, and begins a new transaction in the same round trip, if that holds no lock.
    fn commit_and_begin(&self, wait: LockWait, setup: &Setup) -> Option<String>;

    /// Follows COMMIT or ROLLBACK, and undoes whatever `begin` has set on the connection itself.
    fn restore(&self, _setup: &Setup) -> String {
        String::new()
    }

    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    /// Makes an open transaction look for tables in this schema, and in no other.
    fn enter_schema(&self, name: &str) -> String {
        format!("SET LOCAL search_path = {}", self.quote(name))
    }

    /// Gives settings to the open transaction, if the database has any that end with it.
    fn set_locally(&self, _settings: &BTreeMap<String, String>) -> Option<String> {
        None
    }

    /// Goes before every statement, where a wait cannot be set for the whole transaction. With
    /// `None` the wait is the server's.
    fn prefix(&self, _wait: Option<LockWait>) -> String {
        String::new()
    }

    fn lock(&self, lock: Lock) -> &'static str;

    /// For `rows::lock`, which has a limit of its own.
    fn limit_wait(&self, select: &str, _wait: Duration) -> WaitLimit {
        WaitLimit::InStatement(select.to_owned())
    }

    /// Ends an `INSERT … SELECT` so that it inserts nothing while another transaction that did the
    /// same with this number is open.
    fn unless_held(&self, _number: i64) -> Sql {
        sql!(" WHERE true")
    }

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

    fn concat(&self, first: &str, second: &str) -> String {
        format!("{first} || {second}")
    }

    /// A table, to be read through `index` (`PRIMARY` for its primary key).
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
        portable::select(self, list, table, &keys, rest)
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

    /// Deletes the `limit` rows with the lowest `time` before `micros`. `key` lists the primary key,
    /// and `indexed` is the condition of a partial index on `time`.
    fn delete_oldest(
        &self,
        [table, key, time, indexed]: [&str; 4],
        micros: i64,
        limit: i64,
    ) -> Sql {
        let oldest = format!(
            "SELECT {key} FROM {table} WHERE {indexed} AND {time} < ? ORDER BY {time} LIMIT ?"
        );
        // The outer condition spares a row whose time is moved on while this waits for it.
        let delete = format!("DELETE FROM {table} WHERE {time} < ? AND ({key}) IN ({oldest})");
        sql!(delete, micros, micros, limit)
    }

    /// Inserts rows in order, in as few statements as the database takes.
    fn insert(&self, insert: Insert) -> Vec<Sql> {
        portable::insert(insert)
    }

    /// Whether rows that write different values of this type can share a statement.
    fn writes_in_sets(&self, _value: &Value) -> bool {
        true
    }

    fn update(&self, update: Update) -> Sql {
        portable::update(self, &update)
    }

    /// Joins statements so that they take fewer round trips. They may come to run at once, except
    /// where one is marked to follow those before it.
    fn bundle(&self, statements: Vec<Sql>) -> Vec<Bundle>;

    /// A query that finds a row if writing to the table may run the application's SQL, through a
    /// trigger, a rule or a view, or if rows that are written together could hide a duplicate.
    fn triggers(&self, table: TableName) -> Sql;

    /// As `triggers`, for a table that had none a moment ago. It goes with every shared write.
    fn new_triggers(&self, table: TableName) -> Sql {
        self.triggers(table)
    }

    /// A query that finds a row if no policy or view can hide rows of the table from this session.
    fn shows_every_row(&self, table: TableName) -> Sql;

    /// The query whose rows `shape` reads.
    fn describe(&self, table: TableName) -> Sql;

    fn shape(&self, description: Vec<Row>, columns: &[&'static str]) -> Result<Shape>;
}
