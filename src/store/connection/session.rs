//! A connection in use, which remembers whether its transaction can still be trusted.
//!
//! After an SQL error, or a call that was dropped half-way, the session is *broken*: it refuses
//! every further statement, and cannot commit. Only a rollback to a savepoint mends it.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use sea_orm::{DatabaseTransaction, DbBackend, DbErr, ExecResult, QueryResult, Statement, Value};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::driver::Connection;
use super::failure::DbFailure;
#[cfg(feature = "testing")]
use super::probe::SqlPoint;
use super::spares::Spares;
use super::{Settings, Store};
use crate::store::dialect::Setup;
use crate::store::{Dialect, LockWait, Row, Sql, clock, sql};
use crate::{Error, Result, locked};

/// For this long after the store has told a session the time, the session counts on from there.
const TIME_REMEMBERED: Duration = Duration::from_millis(50);

/// The protocols count a statement's parameters in 16 bits.
const MAX_PARAMETERS: usize = u16::MAX as usize;

/// Rung after COMMIT, so that a worker in this process need not wait for its next poll.
pub(crate) type Bell = Arc<watch::Sender<()>>;

pub(crate) struct Session {
    pub dialect: &'static dyn Dialect,
    /// `None` where onceflow has not begun a transaction, and so sets no limit.
    pub wait: Option<LockWait>,
    /// The transaction is the caller's, at an isolation level of their choice.
    pub is_callers: bool,
    /// Where the connection goes afterwards, if it is outside any transaction.
    pub(super) spares: Option<Arc<Spares>>,
    /// What `with_setting` gave it as it began.
    pub settings: Settings,
    setup: Arc<Setup>,
    pub(super) connection: tokio::sync::Mutex<Option<Connection>>,
    pub(super) heartbeat: OnceLock<AbortOnDropHandle<()>>,
    broken: Mutex<Option<Error>>,
    /// Rollbacks to savepoints, which have to be sent before anything else.
    unsent_rollbacks: Mutex<Vec<String>>,
    bells: Mutex<Vec<Bell>>,
    /// The store's time as a statement last gave it, and when that reply came.
    last_time: Mutex<Option<(i64, Instant)>>,
    /// How far tests had moved the clock when this session began.
    pub(in crate::store) clock_offset_micros: i64,
    #[cfg(feature = "testing")]
    pub(super) probe: Option<super::probe::Probe>,
}

/// Breaks the session when it is dropped, unless `disarm` was called. It is held across an `await`,
/// because a future that is dropped there leaves it unknown what the database has done.
pub(crate) struct BreakOnDrop<'a>(Option<&'a Session>);

impl BreakOnDrop<'_> {
    pub fn disarm(mut self) {
        self.0 = None;
    }
}

impl Drop for BreakOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(session) = self.0 {
            session.break_with(Error::Interrupted);
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(spares) = &self.spares
            && let Some(Connection::Pooled(connection)) = self.connection.get_mut().take()
        {
            let keep = self.broken().is_none() && spares.wants(&connection);
            spares.after_use(connection, keep, None);
        }
    }
}

impl Session {
    pub(super) fn new(
        store: &Store,
        dialect: &'static dyn Dialect,
        wait: Option<LockWait>,
        connection: Connection,
    ) -> Self {
        Self {
            dialect,
            wait,
            is_callers: matches!(connection, Connection::Caller(_)),
            spares: None,
            connection: Some(connection).into(),
            settings: Settings::ambient(),
            setup: store.setup.clone(),
            heartbeat: OnceLock::new(),
            broken: Mutex::default(),
            unsent_rollbacks: Mutex::default(),
            bells: Mutex::default(),
            last_time: Mutex::default(),
            clock_offset_micros: store.clock_offset.micros(),
            #[cfg(feature = "testing")]
            probe: None,
        }
    }

    /// The schema of its store, unless that leaves the choice to the pool.
    pub fn schema(&self) -> Option<&str> {
        self.setup.schema.as_deref()
    }

    pub fn backend(&self) -> DbBackend {
        self.dialect.backend()
    }

    /// Why no further statement may run. After an error some databases have ended the
    /// transaction, and would commit the next statement by itself.
    pub fn broken(&self) -> Option<Error> {
        locked(&self.broken).clone()
    }

    /// Breaks the session, and gives the error back. It replaces an earlier cause only if a
    /// rollback to a savepoint could have mended that one.
    pub fn break_with(&self, error: Error) -> Error {
        let mut broken = locked(&self.broken);
        if broken.as_ref().is_none_or(can_be_undone) {
            *broken = Some(error.clone());
        }
        error
    }

    pub fn break_on_drop(&self) -> BreakOnDrop<'_> {
        BreakOnDrop(Some(self))
    }

    pub fn ring_on_commit(&self, bell: &Bell) {
        let mut bells = locked(&self.bells);
        if !bells.iter().any(|known| Arc::ptr_eq(known, bell)) {
            bells.push(bell.clone());
        }
    }

    /// Ends a SELECT that must see the latest rows. A plain one does, except on MySQL under the
    /// caller's REPEATABLE READ.
    pub fn latest(&self) -> &'static str {
        if self.may_read_stale() {
            self.dialect.traits().share_lock
        } else {
            ""
        }
    }

    /// Whether even a locking read misses the rows that are newer than the caller's snapshot.
    pub async fn is_blind_to_new_rows(&self) -> Result<bool> {
        match self.dialect.traits().is_blind_to_new_rows {
            Some(query) if self.is_callers => self.finds(sql!(query)).await,
            _ => Ok(false),
        }
    }

    /// Whether the transaction works for many callers, and so must not wait long for a lock.
    pub fn is_shared(&self) -> bool {
        self.wait.is_some_and(|wait| !wait.is_long())
    }

    pub fn may_read_stale(&self) -> bool {
        self.is_callers && self.dialect.traits().locks_to_read_latest
    }

    /// The outer error is a refusal to run; the inner one is the database's.
    pub(super) async fn call<T>(
        &self,
        call: impl AsyncFnOnce(&mut Connection) -> Result<T, DbErr>,
    ) -> Result<Result<T, DbErr>> {
        #[cfg(feature = "testing")]
        self.pass_probe(SqlPoint::Statement).await;
        let mut connection = self.connection.lock().await;
        if let Some(error) = self.broken() {
            return Err(error);
        }
        let connection = connection.as_mut().ok_or_else(ended)?;
        let guard = self.break_on_drop();
        let result = async {
            let caught_up = self.catch_up(connection).await;
            caught_up.map_err(|error| self.break_with(error))?;
            Ok(call(connection).await)
        };
        // Boxed, as is taking a connection. The driver's futures are nested so deeply that with an
        // application's own on top they would pass the compiler's recursion limit in a release build.
        let result = Box::pin(result).await;
        guard.disarm();
        result
    }

    /// Does what has been put off until the next statement.
    async fn catch_up(&self, connection: &mut Connection) -> Result<()> {
        connection.open().await?;
        self.send_rollbacks(connection).await
    }

    async fn send_rollbacks(&self, connection: &mut Connection) -> Result<()> {
        let rollbacks = std::mem::take(&mut *locked(&self.unsent_rollbacks));
        for rollback in rollbacks {
            Box::pin(connection.script(&rollback)).await?;
        }
        Ok(())
    }

    /// Takes SQLite's write lock, which otherwise waits for the first statement.
    pub async fn begin_now(&self) -> Result<()> {
        let begun = self.attempt_begin().await?;
        begun.map_err(|error| self.break_with(error.into()))
    }

    /// As `begin_now`, and can be called again after a failure.
    pub(in crate::store) async fn attempt_begin(&self) -> Result<Result<(), DbErr>> {
        self.call(async |connection| connection.begin_now().await)
            .await
    }

    /// As `ready_to_send`, and gives the statement its lock timeout.
    fn with_lock_timeout(
        &self,
        mut statement: Statement,
        wait: Option<LockWait>,
    ) -> Result<Statement, DbErr> {
        statement.sql.insert_str(0, &self.dialect.prefix(wait));
        self.ready_to_send(statement)
    }

    /// Refuses what the driver would panic on, or would report as a broken connection.
    pub(super) fn ready_to_send(&self, mut statement: Statement) -> Result<Statement, DbErr> {
        let count = statement.values.as_ref().map_or(0, |values| values.0.len());
        if count > MAX_PARAMETERS {
            return Err(DbErr::Custom(format!(
                "a statement can bind at most {MAX_PARAMETERS} values, and this one has {count}"
            )));
        }
        // The driver finds a prepared statement by its text, so each schema needs texts of its own.
        if let Some(schema) = self.schema()
            && self.dialect.traits().keeps_schema_on_connection
        {
            (statement.sql).insert_str(0, &format!("/* {} */ ", hex::encode(schema)));
        }
        let too_large =
            |value: &Value| matches!(value, Value::BigUnsigned(Some(n)) if *n > i64::MAX as u64);
        let is_too_large = statement
            .values
            .as_ref()
            .is_some_and(|values| values.iter().any(too_large));
        if is_too_large && !self.dialect.traits().has_unsigned_integers {
            return Err(DbErr::Type(
                "a u64 above i64::MAX does not fit this database's integers".into(),
            ));
        }
        Ok(statement)
    }

    /// The lock timeout for one statement. In a shared transaction, a contended statement waits
    /// briefly and other writes do not wait. Other queries get no timeout: they skip locked rows or
    /// take no lock, and MariaDB would fail them if the timeout were zero.
    pub(super) fn lock_wait_for(&self, sql: &Sql) -> Option<LockWait> {
        match self.wait {
            Some(LockWait::Never | LockWait::Briefly) if sql.is_contended => {
                Some(LockWait::Briefly)
            }
            Some(LockWait::Never | LockWait::Briefly) => (!sql.is_query).then_some(LockWait::Never),
            wait => wait,
        }
    }

    /// Runs a statement, and leaves it to the caller to judge a failure.
    pub(in crate::store) async fn attempt(&self, sql: Sql) -> Result<Result<u64, DbErr>> {
        let wait = self.lock_wait_for(&sql);
        self.attempt_waiting(sql, wait).await
    }

    /// As `attempt`, with its own wait where the database can give one statement that.
    pub(in crate::store) async fn attempt_waiting(
        &self,
        sql: Sql,
        wait: Option<LockWait>,
    ) -> Result<Result<u64, DbErr>> {
        let is_cached = !sql.is_one_off;
        let statement = self.with_lock_timeout(sql.into_statement(self.dialect), wait);
        let done = self.call(async |connection| connection.execute(statement?, is_cached).await);
        Ok(done.await?.map(|done| done.rows_affected()))
    }

    /// As `attempt`, for a query that sea-orm built.
    pub(in crate::store) async fn attempt_built(
        &self,
        statement: Statement,
        wait: Option<LockWait>,
    ) -> Result<Result<Vec<QueryResult>, DbErr>> {
        let statement = self.with_lock_timeout(statement, wait);
        self.call(async |connection| connection.fetch(statement?).await)
            .await
    }

    /// Inserts one row unless its key is taken, and says whether it did.
    pub(in crate::store) async fn insert_if_absent(&self, mut insert: Sql) -> Result<bool> {
        if self.dialect.traits().has_on_conflict {
            insert.push(" ON CONFLICT DO NOTHING");
        }
        match self.attempt(insert).await? {
            Ok(rows) => Ok(rows == 1),
            Err(error) if DbFailure::of(&error) == DbFailure::Duplicate => Ok(false),
            Err(error) => Err(self.break_with(error.into())),
        }
    }

    pub async fn execute(&self, sql: Sql) -> Result<u64> {
        self.attempt(sql)
            .await?
            .map_err(|error| self.break_with(error.into()))
    }

    pub async fn fetch(&self, mut sql: Sql) -> Result<Vec<Row>> {
        sql.is_query = true;
        let wait = self.lock_wait_for(&sql);
        let rows = self
            .attempt_built(sql.into_statement(self.dialect), wait)
            .await?;
        let rows = rows.map_err(|error| self.break_with(error.into()))?;
        Ok(rows
            .into_iter()
            .map(|row| Row::new(row, self.dialect))
            .collect())
    }

    /// Whether a query has any row.
    pub async fn finds(&self, sql: Sql) -> Result<bool> {
        Ok(!self.fetch(sql).await?.is_empty())
    }

    /// Fetches rows, and reads each with `read`.
    pub async fn read<T, C: FromIterator<T>>(
        &self,
        sql: Sql,
        read: impl Fn(&mut Row) -> Result<T>,
    ) -> Result<C> {
        self.fetch(sql).await?.iter_mut().map(read).collect()
    }

    /// The store's clock, in microseconds since 1970. It may be behind by a part of a round trip.
    pub async fn now(&self) -> Result<i64> {
        let last = locked(&self.last_time).map(|(micros, at)| (micros, at.elapsed()));
        if let Some((micros, age)) = last.filter(|(_, age)| *age < TIME_REMEMBERED) {
            let tick = self.dialect.traits().clock_tick_micros;
            return Ok(micros + clock::micros(age) / tick * tick);
        }
        let now: Vec<i64> = self
            .read(sql!(format!("SELECT {}", self.now_sql())), Row::get)
            .await?;
        self.note_time(now.first().copied());
        now.first()
            .copied()
            .ok_or_else(|| Error::Encoding("the store gave no time".into()))
    }

    /// An SQL expression for the store's clock as the statement began.
    pub(in crate::store) fn now_sql(&self) -> String {
        self.with_clock_offset(self.dialect.now())
    }

    /// As `now_sql`, for the moment at which a SELECT has locked a row.
    pub(in crate::store) fn now_at_row_sql(&self) -> String {
        self.with_clock_offset(self.dialect.now_at_row())
    }

    fn with_clock_offset(&self, now: &str) -> String {
        match self.clock_offset_micros {
            0 => now.to_owned(),
            offset => format!("({now} + {offset})"),
        }
    }

    /// Keeps a time that a statement has just returned, which saves `now` a round trip.
    pub(in crate::store) fn note_time(&self, micros: Option<i64>) {
        if let Some(micros) = micros {
            *locked(&self.last_time) = Some((micros, Instant::now()));
        }
    }

    pub async fn script(&self, script: &str) -> Result<()> {
        let script = &format!("{}{script}", self.dialect.prefix(None));
        let done = self
            .call(async |connection| connection.script(script).await)
            .await?;
        done.map(drop)
            .map_err(|error| self.break_with(error.into()))
    }

    /// Runs a script that rolls back past a failed statement, after which work can go on.
    pub async fn undo(&self, script: &str) -> Result<()> {
        let cause = locked(&self.broken).take_if(|error| can_be_undone(error));
        let undone = self.script(script).await;
        // The savepoint is gone if the failure ended the transaction, and the failure says why.
        undone.map_err(|error| cause.map_or(error, |cause| self.break_with(cause)))
    }

    /// As `undo`, for code that cannot wait. The script is sent before the next statement or COMMIT.
    pub fn undo_later(&self, script: String) {
        locked(&self.broken).take_if(|error| can_be_undone(error));
        locked(&self.unsent_rollbacks).push(format!("{}{script}", self.dialect.prefix(None)));
    }

    /// Runs something for the application, which expects sea-orm's own errors.
    async fn call_for_user<T>(
        &self,
        call: impl AsyncFnOnce(&mut Connection) -> Result<T, DbErr>,
    ) -> Result<T, DbErr> {
        #[cfg(feature = "testing")]
        self.pass_probe(SqlPoint::UserStatement).await;
        let refused = |cause| {
            DbErr::Custom(format!(
                "this transaction takes no more statements: {cause}"
            ))
        };
        let result = self.call(call).await.map_err(refused)?;
        result.inspect_err(|error| _ = self.break_with(error.clone().into()))
    }

    pub async fn user_execute(&self, statement: Statement) -> Result<ExecResult, DbErr> {
        let statement = self.with_lock_timeout(statement, self.user_wait());
        self.call_for_user(async |connection| connection.execute(statement?, true).await)
            .await
    }

    pub async fn user_fetch(&self, statement: Statement) -> Result<Vec<QueryResult>, DbErr> {
        let statement = self.with_lock_timeout(statement, self.user_wait());
        self.call_for_user(async |connection| connection.fetch(statement?).await)
            .await
    }

    /// The lock timeout for the application's statements. They never get the brief one, which would
    /// also limit how long they may run.
    fn user_wait(&self) -> Option<LockWait> {
        self.wait.map(|wait| {
            if wait.is_long() {
                wait
            } else {
                LockWait::Never
            }
        })
    }

    pub async fn user_script(&self, script: &str) -> Result<ExecResult, DbErr> {
        let script = &format!("{}{script}", self.dialect.prefix(self.user_wait()));
        self.call_for_user(async |connection| connection.script(script).await)
            .await
    }

    /// Takes the connection out of a sound session. A broken one is rolled back.
    async fn close(&self) -> Result<Connection> {
        let mut connection = self.connection.lock().await.take().ok_or_else(ended)?;
        self.broken().map_or(Ok(()), Err)?;
        self.send_rollbacks(&mut connection).await?;
        Ok(connection)
    }

    fn ring(&self) {
        for bell in locked(&self.bells).drain(..) {
            bell.send_replace(());
        }
    }

    pub async fn commit(&self, store: &Store) -> Result<()> {
        #[cfg(feature = "testing")]
        self.pass_probe(SqlPoint::Commit).await;
        match self.close().await? {
            Connection::Pooled(connection) => Box::pin(store.commit(connection, self)).await?,
            Connection::Awaited(_) => {}
            Connection::Caller(_) => return Err(ended()),
        }
        self.ring();
        #[cfg(feature = "testing")]
        self.pass_probe_after_commit().await?;
        Ok(())
    }

    /// Waits for the rollback, so that the locks are free when the caller hears of the failure.
    pub async fn rollback(&self) {
        let connection = self.connection.lock().await.take();
        if let Some(Connection::Pooled(mut connection)) = connection {
            connection.rollback().await;
        }
    }

    /// Hands the caller's transaction back.
    pub async fn give_back(&self) -> Result<DatabaseTransaction> {
        if self.dialect.traits().is_cluster {
            // This does nothing but carry the dialect's prefix, which fails if the cluster has
            // aborted the transaction.
            self.script("DO 0").await?;
        }
        let Connection::Caller(txn) = self.close().await? else {
            return Err(ended());
        };
        self.ring();
        Ok(txn)
    }
}

/// Whether the transaction can go on after this error, once it has rolled back to a savepoint.
fn can_be_undone(error: &Error) -> bool {
    matches!(error, Error::Database(_) | Error::NotMigrated(_))
}

fn ended() -> Error {
    Error::Misuse(
        "this transaction has ended; use a `Tx` only in the work that it was given to".into(),
    )
}

/// The conflict for a transaction that finds its key or occurrence taken by another. Its retry then
/// finds the other's receipt or record.
pub(crate) fn lost_race() -> Error {
    Error::Conflict("it reached the same key or occurrence first".into())
}
