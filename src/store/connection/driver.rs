//! One connection, taken from sea-orm's pool or lent by the caller.
//!
//! onceflow begins and ends its transactions on the driver's connection. sea-orm's own take more
//! round trips, and can return an open transaction to the pool when a future is dropped.

use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use sea_orm::{
    ConnectionTrait, DatabaseConnection, DatabaseTransaction, DbErr, ExecResult, QueryResult,
    RuntimeErr, Statement, Values,
};
use sea_query_sqlx::SqlxValues;
use sqlx::pool::PoolConnection;
use sqlx::{AssertSqlSafe, Either, Executor};
use tokio::sync::OwnedSemaphorePermit;

use crate::{Error, Result};

/// Runs the same code on whichever driver is behind a `Pool` or a `Driver`.
macro_rules! each {
    ($enum:ident, $value:expr, $inner:ident => $body:expr) => {
        match $value {
            #[cfg(feature = "postgres")]
            $enum::Postgres($inner) => $body,
            #[cfg(feature = "mysql")]
            $enum::MySql($inner) => $body,
            #[cfg(feature = "sqlite")]
            $enum::Sqlite($inner) => $body,
            #[cfg(not(any(feature = "sqlite", feature = "postgres", feature = "mysql")))]
            _ => no_driver(),
        }
    };
}

#[cfg(not(any(feature = "sqlite", feature = "postgres", feature = "mysql")))]
fn no_driver<T>() -> T {
    unreachable!("`Pool::of` makes no pool without a database's feature")
}

#[derive(Clone)]
pub(super) enum Pool {
    #[cfg(feature = "postgres")]
    Postgres(sqlx::PgPool),
    #[cfg(feature = "mysql")]
    MySql(sqlx::MySqlPool),
    #[cfg(feature = "sqlite")]
    Sqlite(sqlx::SqlitePool),
}

enum Driver {
    #[cfg(feature = "postgres")]
    Postgres(PoolConnection<sqlx::Postgres>),
    #[cfg(feature = "mysql")]
    MySql(PoolConnection<sqlx::MySql>),
    #[cfg(feature = "sqlite")]
    Sqlite(PoolConnection<sqlx::Sqlite>),
}

impl Pool {
    pub fn of(db: &DatabaseConnection) -> Result<Self> {
        use sea_orm::DatabaseConnectionType as Type;
        match db.inner {
            #[cfg(feature = "postgres")]
            Type::SqlxPostgresPoolConnection(_) => {
                Ok(Self::Postgres(db.get_postgres_connection_pool().clone()))
            }
            #[cfg(feature = "mysql")]
            Type::SqlxMySqlPoolConnection(_) => {
                Ok(Self::MySql(db.get_mysql_connection_pool().clone()))
            }
            #[cfg(feature = "sqlite")]
            Type::SqlxSqlitePoolConnection(_) => {
                Ok(Self::Sqlite(db.get_sqlite_connection_pool().clone()))
            }
            _ => Err(Error::Misuse(
                "onceflow needs a connected pool, and its `sqlite`, `postgres` or `mysql` feature \
                 for that database"
                    .into(),
            )),
        }
    }

    /// All but about an eighth of the connections, which stays free for other work.
    pub fn share(&self) -> usize {
        self.capacity() - (self.capacity() + 4) / 8
    }

    /// Tells the pool's database from any other. It holds no password.
    pub fn database(&self) -> String {
        match *self {
            #[cfg(feature = "postgres")]
            Self::Postgres(ref pool) => {
                let to = pool.connect_options();
                format!("{:?}", (to.get_host(), to.get_port(), to.get_database()))
            }
            #[cfg(feature = "mysql")]
            Self::MySql(ref pool) => {
                let to = pool.connect_options();
                format!("{:?}", (to.get_host(), to.get_port(), to.get_database()))
            }
            #[cfg(feature = "sqlite")]
            Self::Sqlite(ref pool) => format!("{:?}", pool.connect_options().get_filename()),
        }
    }

    pub fn acquire_timeout(&self) -> Duration {
        each!(Self, self, pool => pool.options().get_acquire_timeout())
    }

    fn capacity(&self) -> usize {
        each!(Self, self, pool => pool.options().get_max_connections() as usize)
    }

    /// Whether the next user of the pool would get a connection without waiting.
    pub fn has_room(&self) -> bool {
        let in_use: usize =
            each!(Self, self, pool => (pool.size() as usize).saturating_sub(pool.num_idle()));
        in_use < self.capacity()
    }

    pub async fn acquire(&self) -> Result<Pooled> {
        let driver: sqlx::Result<Driver> = match *self {
            #[cfg(feature = "postgres")]
            Self::Postgres(ref pool) => pool.acquire().await.map(Driver::Postgres),
            #[cfg(feature = "mysql")]
            Self::MySql(ref pool) => pool.acquire().await.map(Driver::MySql),
            #[cfg(feature = "sqlite")]
            Self::Sqlite(ref pool) => pool.acquire().await.map(Driver::Sqlite),
        };
        Ok(Pooled {
            driver: Some(driver.map_err(|error| Error::Unavailable(error.to_string()))?),
            acquired: Instant::now(),
            permit: None,
            back_to_back: false,
            in_transaction: false,
            unsent_begin: None,
            mid_statement: false,
        })
    }
}

/// The answer to one statement, or to several that were sent together.
pub(super) struct Reply {
    pub total: ExecResult,
    pub rows: Vec<QueryResult>,
    /// For each statement, how many rows it wrote and how many it returned.
    pub counts: Vec<(u64, u64)>,
}

/// A connection of the pool's. However it is dropped, it goes back with no open transaction.
pub(super) struct Pooled {
    driver: Option<Driver>,
    pub acquired: Instant,
    /// Held by work that may wait long for a lock.
    pub permit: Option<OwnedSemaphorePermit>,
    /// It was taken right after another was done with, so the next one will probably be too.
    pub back_to_back: bool,
    pub in_transaction: bool,
    /// Goes before each statement until it has succeeded, so none can run outside the transaction.
    unsent_begin: Option<String>,
    mid_statement: bool,
}

impl Pooled {
    pub fn beginning_with(mut self, begin: String) -> Self {
        (self.in_transaction, self.unsent_begin) = (true, Some(begin));
        self
    }

    async fn run<T>(
        &mut self,
        call: impl AsyncFnOnce(&mut Driver) -> sqlx::Result<T>,
    ) -> Result<T, DbErr> {
        let driver = self.driver.as_mut().expect("only `drop` takes the driver");
        self.mid_statement = true;
        let result = call(driver).await;
        self.mid_statement = false;
        #[cfg(any(feature = "sqlite", feature = "postgres", feature = "mysql"))]
        return result.map_err(|error| DbErr::Exec(RuntimeErr::SqlxError(error.into())));
        #[cfg(not(any(feature = "sqlite", feature = "postgres", feature = "mysql")))]
        no_driver()
    }

    /// Text with no `values` is not prepared, and may hold several statements on any database.
    async fn send(
        &mut self,
        mut text: String,
        values: Option<Values>,
        is_cached: bool,
    ) -> Result<Reply, DbErr> {
        let mut begin = self.unsent_begin.take();
        if let Some(begin) = &begin {
            text = format!("{begin}; {text}");
        }
        let text = AssertSqlSafe(text);
        let call = async |driver: &mut Driver| {
            each!(Driver, driver, conn => {
                let replies = match values {
                    Some(values) => conn.fetch_many(sqlx::query_with(text, SqlxValues(values)).persistent(is_cached)),
                    None => conn.fetch_many(text),
                };
                gather(replies, &mut begin, |count| count.rows_affected()).await
            })
        };
        let reply = self.run(call).await;
        self.unsent_begin = begin;
        reply
    }

    async fn prepared(&mut self, statement: Statement, is_cached: bool) -> Result<Reply, DbErr> {
        let values = statement.values.unwrap_or(Values(Vec::new()));
        self.send(statement.sql, Some(values), is_cached).await
    }

    async fn script(&mut self, script: &str) -> Result<ExecResult, DbErr> {
        Ok(self.send(script.to_owned(), None, false).await?.total)
    }

    /// Sends a BEGIN that is waiting for the first statement.
    pub async fn begin_now(&mut self) -> Result<(), DbErr> {
        match self.unsent_begin {
            Some(_) => self.script("").await.map(drop),
            None => Ok(()),
        }
    }

    pub async fn rollback(&mut self) {
        self.unsent_begin = None;
        if self.is_sound() && self.script("ROLLBACK").await.is_ok() {
            self.in_transaction = false;
        }
    }

    /// `script` commits with its first statement.
    pub async fn commit(&mut self, script: String, begins_again: bool) -> Result<(), DbErr> {
        if self.unsent_begin.take().is_some() {
            self.in_transaction = false;
            return Ok(());
        }
        let script = AssertSqlSafe(script);
        let mut committed = false;
        let result = self
            .run(async |driver| {
                let (): () = each!(Driver, driver, conn => {
                    let mut results = conn.execute_many(script);
                    while results.try_next().await?.is_some() {
                        committed = true;
                    }
                });
                Ok(())
            })
            .await;
        match result {
            Ok(()) => self.in_transaction = begins_again,
            // Only the next transaction failed to begin: the connection is not to be used again.
            Err(_) if committed && begins_again => self.mid_statement = true,
            Err(error) => return Err(error),
        }
        Ok(())
    }

    pub fn is_sound(&self) -> bool {
        !self.mid_statement
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        let Some(mut driver) = self.driver.take() else {
            return;
        };
        if !self.in_transaction && !self.mid_statement {
            return;
        }
        // A server's reply may be half read, or far off. SQLite's worker finishes each call by
        // itself, and closing its connection could delete a database that lives in memory.
        let is_server: bool = each!(Driver, &driver, conn => !is_sqlite(conn));
        if is_server && self.mid_statement {
            return each!(Driver, &mut driver, conn => conn.close_on_drop());
        }
        let permit = self.permit.take();
        tokio::spawn(async move {
            let (): () = each!(Driver, &mut driver, conn => {
                if conn.execute("ROLLBACK").await.is_err() && is_server {
                    conn.close_on_drop();
                }
            });
            drop(permit);
        });
    }
}

/// Sums the row counts and collects the rows. An unsent `begin` is cleared by its own reply.
async fn gather<Count, Row>(
    mut replies: BoxStream<'_, sqlx::Result<Either<Count, Row>>>,
    begin: &mut Option<String>,
    written: impl Fn(&Count) -> u64,
) -> sqlx::Result<Reply>
where
    Count: Default + Extend<Count> + Into<ExecResult>,
    Row: Into<QueryResult>,
{
    let (mut total, mut rows) = (Count::default(), Vec::new());
    let (mut counts, mut counted_rows) = (Vec::new(), 0);
    while let Some(reply) = replies.try_next().await? {
        match reply {
            _ if begin.take().is_some() => {}
            Either::Left(count) => {
                let returned = rows.len() - std::mem::replace(&mut counted_rows, rows.len());
                counts.push((written(&count), returned as u64));
                total.extend([count]);
            }
            Either::Right(row) => rows.push(row.into()),
        }
    }
    let total = total.into();
    Ok(Reply {
        total,
        rows,
        counts,
    })
}

fn is_sqlite<DB: sqlx::Database>(_: &PoolConnection<DB>) -> bool {
    DB::NAME == "SQLite"
}

pub(super) enum Connection {
    Pooled(Pooled),
    /// A connection for which the first statement has to wait.
    Awaited(BoxFuture<'static, Result<Pooled>>),
    Caller(DatabaseTransaction),
}

impl Connection {
    /// Comes before any statement.
    pub async fn open(&mut self) -> Result<()> {
        if let Self::Awaited(connection) = self {
            *self = Self::Pooled(connection.await?);
        }
        Ok(())
    }

    pub async fn begin_now(&mut self) -> Result<(), DbErr> {
        match self {
            Self::Pooled(pooled) => pooled.begin_now().await,
            _ => Ok(()),
        }
    }

    /// Sends statements that may have been bundled, which the caller's connection cannot do.
    pub async fn send(&mut self, statement: Statement, is_cached: bool) -> Result<Reply, DbErr> {
        (self
            .pooled()?
            .send(statement.sql, statement.values, is_cached))
        .await
    }

    pub async fn execute(
        &mut self,
        statement: Statement,
        is_cached: bool,
    ) -> Result<ExecResult, DbErr> {
        match self {
            Self::Caller(txn) => txn.execute_raw(statement).await,
            _ => Ok(self.pooled()?.prepared(statement, is_cached).await?.total),
        }
    }

    pub async fn fetch(&mut self, statement: Statement) -> Result<Vec<QueryResult>, DbErr> {
        match self {
            Self::Caller(txn) => txn.query_all_raw(statement).await,
            _ => Ok(self.pooled()?.prepared(statement, true).await?.rows),
        }
    }

    pub async fn script(&mut self, script: &str) -> Result<ExecResult, DbErr> {
        match self {
            Self::Caller(txn) => txn.execute_unprepared(script).await,
            _ => self.pooled()?.script(script).await,
        }
    }

    fn pooled(&mut self) -> Result<&mut Pooled, DbErr> {
        match self {
            Self::Pooled(pooled) => Ok(pooled),
            _ => Err(DbErr::Custom("the connection is not open".into())),
        }
    }
}
