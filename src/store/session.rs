//! A connection in use, which remembers whether its transaction can still be trusted.

use std::sync::{Arc, Mutex};

use sea_orm::{DatabaseTransaction, DbBackend, DbErr, ExecResult, QueryResult, Statement};
use tokio::sync::watch;

use super::failure::{self, Failure};
use super::link::Link;
use super::spares::Spares;
use super::{Dialect, Patience, Row, Sql, Store, sql};
use crate::{Error, Result, locked};

/// Rung after COMMIT, so that a worker in this process need not wait for its next poll.
pub(crate) type Bell = Arc<watch::Sender<()>>;

pub(crate) struct Session {
    pub dialect: &'static dyn Dialect,
    pub patience: Patience,
    /// The transaction is the caller's, at an isolation level of their choice.
    pub is_callers: bool,
    /// Where the connection goes afterwards, if it is outside any transaction.
    pub(super) spares: Option<Arc<Spares>>,
    link: tokio::sync::Mutex<Option<Link>>,
    broken: Mutex<Option<Error>>,
    bells: Mutex<Vec<Bell>>,
    #[cfg(feature = "testing")]
    pub(super) probe: Option<super::probe::Probe>,
}

/// Breaks the session unless it is defused, which a dropped future never does.
pub(crate) struct Fuse<'a>(Option<&'a Session>);

impl Fuse<'_> {
    pub fn defuse(mut self) {
        self.0 = None;
    }
}

impl Drop for Fuse<'_> {
    fn drop(&mut self) {
        if let Some(session) = self.0 {
            session.break_with(Error::Interrupted);
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(spares) = &self.spares
            && let Some(Link::Pooled(connection)) = self.link.get_mut().take()
        {
            let keep = self.broken().is_none() && spares.wants(&connection);
            spares.after_use(connection, keep, self.patience);
        }
    }
}

impl Session {
    pub(super) fn new(dialect: &'static dyn Dialect, patience: Patience, link: Link) -> Self {
        Self {
            dialect,
            patience,
            is_callers: matches!(link, Link::Caller(_)),
            spares: None,
            link: Some(link).into(),
            broken: Mutex::default(),
            bells: Mutex::default(),
            #[cfg(feature = "testing")]
            probe: None,
        }
    }

    pub fn backend(&self) -> DbBackend {
        self.dialect.backend()
    }

    /// Why no further statement may run. After an error some databases have ended the
    /// transaction, and would commit the next statement by itself.
    pub fn broken(&self) -> Option<Error> {
        locked(&self.broken).clone()
    }

    pub fn break_with(&self, error: Error) -> Error {
        let mut broken = locked(&self.broken);
        if broken.as_ref().is_none_or(can_be_undone) {
            *broken = Some(error.clone());
        }
        error
    }

    pub fn fuse(&self) -> Fuse<'_> {
        Fuse(Some(self))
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
            " LOCK IN SHARE MODE"
        } else {
            ""
        }
    }

    /// Whether PostgreSQL runs this transaction above READ COMMITTED.
    pub async fn keeps_its_snapshot(&self) -> Result<bool> {
        let above =
            sql!("SELECT 1 WHERE current_setting('transaction_isolation') NOT LIKE 'read %'");
        Ok(!self.fetch(above).await?.is_empty())
    }

    pub fn may_read_stale(&self) -> bool {
        self.is_callers && self.backend() == DbBackend::MySql
    }

    /// The outer error is a refusal to run; the inner one is the database's.
    async fn call<T>(
        &self,
        call: impl AsyncFnOnce(&mut Link) -> Result<T, DbErr>,
    ) -> Result<Result<T, DbErr>> {
        #[cfg(feature = "testing")]
        self.pass_probe().await;
        let mut link = self.link.lock().await;
        if let Some(error) = self.broken() {
            return Err(error);
        }
        let link = link.as_mut().ok_or_else(ended)?;
        let fuse = self.fuse();
        let result = match link.open().await {
            Ok(()) => Ok(call(link).await),
            Err(error) => Err(self.break_with(error)),
        };
        fuse.defuse();
        result
    }

    /// Takes SQLite's write lock, which otherwise waits for the first statement.
    pub async fn begin_now(&self) -> Result<()> {
        let begun = self.attempt_begin().await?;
        begun.map_err(|error| self.break_with(error.into()))
    }

    /// As `begin_now`, and can be called again after a failure.
    pub(super) async fn attempt_begin(&self) -> Result<Result<(), DbErr>> {
        self.call(async |link| link.begin_now().await).await
    }

    fn with_prefix(&self, mut statement: Statement, patience: Patience) -> Statement {
        statement.sql.insert_str(0, self.dialect.prefix(patience));
        statement
    }

    /// Runs a statement, and leaves it to the caller to judge a failure.
    pub(super) async fn attempt(&self, sql: Sql) -> Result<Result<u64, DbErr>> {
        let patience = match self.patience {
            Patience::Full => Patience::Full,
            _ if sql.contended => Patience::Brief,
            // Only a rare holder is in the way of these, and no wait is cheaper to ask for than a brief one.
            _ => Patience::None,
        };
        let one_off = sql.one_off;
        let statement = self.with_prefix(sql.into_statement(self.backend()), patience);
        let done = self
            .call(async |link| link.execute(statement, one_off).await)
            .await?;
        Ok(done.map(|done| done.rows_affected()))
    }

    /// As `attempt`, for a statement that sea-orm built.
    pub(super) async fn attempt_built(
        &self,
        statement: Statement,
    ) -> Result<Result<Vec<QueryResult>, DbErr>> {
        let statement = self.with_prefix(statement, self.patience);
        self.call(async |link| link.fetch(statement).await).await
    }

    /// Inserts one row unless its key is taken, and says whether it did.
    pub(super) async fn insert_if_absent(&self, mut insert: Sql) -> Result<bool> {
        if self.backend() != DbBackend::MySql {
            insert.push(" ON CONFLICT DO NOTHING");
        }
        match self.attempt(insert).await? {
            Ok(rows) => Ok(rows == 1),
            Err(error) if Failure::of(&error) == Failure::Duplicate => Ok(false),
            Err(error) => Err(self.break_with(error.into())),
        }
    }

    pub async fn execute(&self, sql: Sql) -> Result<u64> {
        self.attempt(sql)
            .await?
            .map_err(|error| self.break_with(error.into()))
    }

    /// Runs a write to onceflow's tables, where a duplicate means that a race was lost.
    pub(super) async fn execute_racing(&self, sql: Sql) -> Result<u64> {
        self.attempt(sql).await?.map_err(|error| {
            let lost =
                Failure::of(&error) == Failure::Duplicate && !failure::names_foreign_index(&error);
            self.break_with(if lost { lost_race() } else { error.into() })
        })
    }

    /// Takes the patient prefix: an impatient read skips held rows, and MariaDB fails a statement
    /// that does so with a zero lock wait.
    pub async fn fetch(&self, sql: Sql) -> Result<Vec<Row>> {
        let statement = self.with_prefix(sql.into_statement(self.backend()), Patience::Full);
        let rows = self.call(async |link| link.fetch(statement).await).await?;
        let rows = rows.map_err(|error| self.break_with(error.into()))?;
        Ok(rows
            .into_iter()
            .map(|row| Row::new(row, self.backend()))
            .collect())
    }

    /// Fetches rows, and reads each with `read`.
    pub async fn read<T, C: FromIterator<T>>(
        &self,
        sql: Sql,
        read: impl Fn(&mut Row) -> Result<T>,
    ) -> Result<C> {
        self.fetch(sql).await?.iter_mut().map(read).collect()
    }

    /// The store's clock, in microseconds since 1970.
    pub async fn now(&self) -> Result<i64> {
        let clock = sql!(format!("SELECT {}", self.dialect.now()));
        let now: Vec<i64> = self.read(clock, Row::get).await?;
        now.first()
            .copied()
            .ok_or_else(|| Error::Encoding("the store gave no time".into()))
    }

    pub async fn script(&self, script: &str) -> Result<()> {
        let script = &format!("{}{script}", self.dialect.prefix(Patience::Full));
        let done = self.call(async |link| link.script(script).await).await?;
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

    /// Runs something for the application, which expects sea-orm's own errors.
    async fn call_for_user<T>(
        &self,
        call: impl AsyncFnOnce(&mut Link) -> Result<T, DbErr>,
    ) -> Result<T, DbErr> {
        let refused = |cause| {
            DbErr::Custom(format!(
                "this transaction takes no more statements: {cause}"
            ))
        };
        let result = self.call(call).await.map_err(refused)?;
        result.inspect_err(|error| _ = self.break_with(error.clone().into()))
    }

    pub async fn user_execute(&self, statement: Statement) -> Result<ExecResult, DbErr> {
        let statement = self.with_prefix(statement, self.patience);
        self.call_for_user(async |link| link.execute(statement, false).await)
            .await
    }

    pub async fn user_fetch(&self, statement: Statement) -> Result<Vec<QueryResult>, DbErr> {
        let statement = self.with_prefix(statement, self.patience);
        self.call_for_user(async |link| link.fetch(statement).await)
            .await
    }

    pub async fn user_script(&self, script: &str) -> Result<ExecResult, DbErr> {
        let script = &format!("{}{script}", self.dialect.prefix(self.patience));
        self.call_for_user(async |link| link.script(script).await)
            .await
    }

    /// Takes the connection out of a sound session. A broken one is rolled back.
    async fn close(&self) -> Result<Link> {
        let link = self.link.lock().await.take().ok_or_else(ended)?;
        self.broken().map_or(Ok(link), Err)
    }

    fn ring(&self) {
        for bell in locked(&self.bells).drain(..) {
            bell.send_replace(());
        }
    }

    pub async fn commit(&self, store: &Store) -> Result<()> {
        #[cfg(feature = "testing")]
        self.pass_probe().await;
        match self.close().await? {
            Link::Pooled(connection) => store.commit(connection, self).await?,
            Link::Queued(_) => {}
            Link::Caller(_) => return Err(ended()),
        }
        self.ring();
        Ok(())
    }

    /// Waits for the rollback, so that the locks are free when the caller hears of the failure.
    pub async fn rollback(&self) {
        let link = self.link.lock().await.take();
        if let Some(Link::Pooled(mut connection)) = link {
            connection.rollback().await;
        }
    }

    /// Hands the caller's transaction back.
    pub async fn give_back(&self) -> Result<DatabaseTransaction> {
        if self.dialect.is_cluster() {
            // For its prefix, which fails if the transaction has been aborted.
            self.script("DO 0").await?;
        }
        let Link::Caller(txn) = self.close().await? else {
            return Err(ended());
        };
        self.ring();
        Ok(txn)
    }
}

fn can_be_undone(error: &Error) -> bool {
    matches!(error, Error::Database(_) | Error::NotMigrated(_))
}

fn ended() -> Error {
    Error::Misuse(
        "this transaction has ended; use a `Tx` only in the work that it was given to".into(),
    )
}

pub(crate) fn lost_race() -> Error {
    Error::Conflict("it reached the same key or occurrence first".into())
}
