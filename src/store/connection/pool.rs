//! The driver's pool behind a sea-orm connection, and the replacing of connections that have gone bad.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sea_orm::metric::Info;
use sea_orm::{DatabaseConnection, QueryResult};
use sqlx::pool::PoolConnection;
use sqlx::{ConnectOptions, Connection, Executor};

use super::silence::{ServerActivity, SilenceWatch};
use crate::store::Dialect;
use crate::{Error, Limits, Result, locked};

/// Runs the same code on whichever driver is behind a `DriverPool` or a `Driver`.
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
            _ => $crate::store::connection::pool::no_driver(),
        }
    };
}
pub(super) use each;

#[cfg(not(any(feature = "sqlite", feature = "postgres", feature = "mysql")))]
pub(super) fn no_driver<T>() -> T {
    unreachable!("`Pool::of` makes no pool without a database's feature")
}

/// How long each step of asking a server about its activity may take.
const ACTIVITY_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) type MetricCallback = Arc<dyn Fn(&Info<'_>) + Send + Sync>;

enum DriverPool {
    #[cfg(feature = "postgres")]
    Postgres(sqlx::PgPool),
    #[cfg(feature = "mysql")]
    MySql(sqlx::MySqlPool),
    #[cfg(feature = "sqlite")]
    Sqlite(sqlx::SqlitePool),
}

pub(super) enum Driver {
    #[cfg(feature = "postgres")]
    Postgres(PoolConnection<sqlx::Postgres>),
    #[cfg(feature = "mysql")]
    MySql(PoolConnection<sqlx::MySql>),
    #[cfg(feature = "sqlite")]
    Sqlite(PoolConnection<sqlx::Sqlite>),
}

pub(super) struct Pool {
    drivers: DriverPool,
    pub dialect: &'static dyn Dialect,
    /// `None` on SQLite, which has no network to go silent.
    pub watch: Option<SilenceWatch>,
    /// The URL turns PostgreSQL's named statements off, as it must behind a pooler such as PgBouncer.
    pub is_behind_pooler: bool,
    /// Counts the times that the open connections have been retired.
    generation: AtomicU64,
    metric_callback: Mutex<Option<MetricCallback>>,
}

impl DriverPool {
    fn of(db: &DatabaseConnection) -> Result<Self> {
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

    fn is_behind_pooler(&self) -> bool {
        match *self {
            #[cfg(feature = "postgres")]
            Self::Postgres(ref pool) => {
                // The driver shows this option only in a URL, which it can build only for a plain host.
                let options = (*pool.connect_options()).clone();
                let url = options.host("localhost").username("any").to_url_lossy();
                (url.query_pairs())
                    .any(|(name, value)| name == "statement-cache-capacity" && value == "0")
            }
            #[allow(unreachable_patterns)]
            _ => false,
        }
    }

    async fn acquire(&self) -> sqlx::Result<Driver> {
        match *self {
            #[cfg(feature = "postgres")]
            Self::Postgres(ref pool) => pool.acquire().await.map(Driver::Postgres),
            #[cfg(feature = "mysql")]
            Self::MySql(ref pool) => pool.acquire().await.map(Driver::MySql),
            #[cfg(feature = "sqlite")]
            Self::Sqlite(ref pool) => pool.acquire().await.map(Driver::Sqlite),
        }
    }
}

impl Pool {
    pub fn of(
        db: &DatabaseConnection,
        dialect: &'static dyn Dialect,
        limits: &Limits,
    ) -> Result<Self> {
        let drivers = DriverPool::of(db)?;
        let running_statements = dialect.traits().running_statements;
        Ok(Self {
            is_behind_pooler: drivers.is_behind_pooler(),
            drivers,
            dialect,
            watch: running_statements.map(|query| SilenceWatch::new(limits, query)),
            generation: AtomicU64::default(),
            metric_callback: Mutex::default(),
        })
    }

    /// All but about an eighth of the connections, which stays free for other work.
    pub fn share(&self) -> usize {
        self.capacity() - (self.capacity() + 4) / 8
    }

    /// Tells the pool's database from any other. It holds no password.
    pub fn database(&self) -> String {
        match self.drivers {
            #[cfg(feature = "postgres")]
            DriverPool::Postgres(ref pool) => {
                let to = pool.connect_options();
                format!("{:?}", (to.get_host(), to.get_port(), to.get_database()))
            }
            #[cfg(feature = "mysql")]
            DriverPool::MySql(ref pool) => {
                let to = pool.connect_options();
                format!("{:?}", (to.get_host(), to.get_port(), to.get_database()))
            }
            #[cfg(feature = "sqlite")]
            DriverPool::Sqlite(ref pool) => format!("{:?}", pool.connect_options().get_filename()),
        }
    }

    /// On MySQL, the database that each connection starts in.
    pub fn default_schema(&self) -> Option<String> {
        match self.drivers {
            #[cfg(feature = "mysql")]
            DriverPool::MySql(ref pool) => pool.connect_options().get_database().map(str::to_owned),
            #[allow(unreachable_patterns)]
            _ => None,
        }
    }

    pub fn acquire_timeout(&self) -> Duration {
        each!(DriverPool, &self.drivers, pool => pool.options().get_acquire_timeout())
    }

    fn capacity(&self) -> usize {
        each!(DriverPool, &self.drivers, pool => pool.options().get_max_connections() as usize)
    }

    fn idle(&self) -> usize {
        each!(DriverPool, &self.drivers, pool => pool.num_idle())
    }

    /// Whether the next user of the pool would get a connection without waiting.
    pub fn has_room(&self) -> bool {
        let open: u32 = each!(DriverPool, &self.drivers, pool => pool.size());
        (open as usize).saturating_sub(self.idle()) < self.capacity()
    }

    pub fn metric_callback(&self) -> Option<MetricCallback> {
        locked(&self.metric_callback).clone()
    }

    pub fn set_metric_callback(&self, callback: MetricCallback) {
        *locked(&self.metric_callback) = Some(callback);
    }

    pub async fn acquire(&self) -> Result<Driver> {
        let unavailable = |error: sqlx::Error| Error::Unavailable(error.into());
        // The driver pings an idle connection before it hands that out. If they have all gone
        // silent, each of them would use up the whole timeout of one call.
        if let Some(watch) = self.watch.as_ref().filter(|_| self.idle() > 0) {
            let (generation, most) = (self.generation(), self.acquire_timeout() / 2);
            match tokio::time::timeout(most.min(watch.heartbeat()), self.drivers.acquire()).await {
                Ok(acquired) => return acquired.map_err(unavailable),
                Err(_) if self.idle() > 0 => self.retire(generation),
                Err(_) => {}
            }
        }
        self.drivers.acquire().await.map_err(unavailable)
    }

    pub fn generation(&self) -> u64 {
        self.generation.load(Relaxed)
    }

    /// Closes the idle connections now, and the others as onceflow finishes with them, because one
    /// of this `generation` has shown that they lead to a server that is silent or read-only.
    pub fn retire(&self, generation: u64) {
        let counted =
            (self.generation).compare_exchange(generation, generation + 1, Relaxed, Relaxed);
        if counted.is_ok() {
            let (): () = each!(DriverPool, &self.drivers, pool => {
                for mut idle in std::iter::from_fn(|| pool.try_acquire()).take(self.capacity()) {
                    idle.close_on_drop();
                }
            });
        }
    }

    /// Runs `query` on a new connection, since those of the pool may all be taken or silent.
    pub async fn ask_activity(&self, query: &'static str) -> ServerActivity {
        each!(DriverPool, &self.drivers, pool => {
            let options = pool.connect_options();
            let mut connection = match tokio::time::timeout(ACTIVITY_TIMEOUT, options.connect()).await {
                Ok(Ok(connection)) => connection,
                // A server that turns a connection away is still there.
                Ok(Err(sqlx::Error::Database(_))) => return ServerActivity::Unknown,
                _ => return ServerActivity::Unreachable,
            };
            let rows = tokio::time::timeout(ACTIVITY_TIMEOUT, connection.fetch_all(query)).await;
            _ = tokio::time::timeout(ACTIVITY_TIMEOUT, connection.close()).await;
            match rows {
                Ok(Ok(rows)) => ServerActivity::read(rows.into_iter().map(QueryResult::from)),
                _ => ServerActivity::Unknown,
            }
        })
    }

    /// A pool of one connection to the same database, for work that leaves state on its connection.
    pub fn apart(&self) -> DatabaseConnection {
        each!(DriverPool, &self.drivers, pool => {
            let options = pool.options().clone().min_connections(0).max_connections(1);
            options.connect_lazy_with((*pool.connect_options()).clone()).into()
        })
    }
}
