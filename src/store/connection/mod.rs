//! Connections and transactions.

mod bundles;
mod connect;
mod driver;
pub(super) mod failure;
mod heartbeat;
mod permits;
mod pool;
mod pooled;
#[cfg(feature = "testing")]
pub(crate) mod probe;
mod schemas;
mod session;
mod settings;
mod silence;
mod spares;

use std::sync::Arc;
use std::time::{Duration, Instant};

use sea_orm::{ConnectionTrait, DatabaseConnection, DatabaseTransaction, QueryResult, Statement};
use tokio::sync::{OnceCell, OwnedSemaphorePermit};

pub(crate) use connect::connect;
pub use connect::connect_options;
pub(crate) use session::{Bell, Session, lost_race};
pub(crate) use settings::Settings;
pub use settings::with_setting;

use super::clock::ClockOffset;
use super::dialect::{self, Dialect, LockWait, Setup};
use crate::{Error, Limits, Result};
use driver::Connection;
use permits::Connections;
use pool::{MetricCallback, Pool};
use pooled::{Brackets, Pooled};

/// BEGIN waits for another process as long as the pool's busy timeout says, usually 5 seconds. A
/// wait that is shorter than this has to time it separately.
const SHORT_WAIT: Duration = Duration::from_secs(10);

/// Enough for a BEGIN that need not wait, on a busy machine.
const LEAST_WAIT: Duration = Duration::from_millis(50);

/// A database, and the way to begin and end transactions on it.
pub(crate) struct Store {
    pub db: DatabaseConnection,
    /// Enough to write SQL with. A session's dialect also knows which server it is on.
    pub dialect: &'static dyn Dialect,
    pub clock_offset: ClockOffset,
    /// Which of the servers that speak MySQL this is, once a connection has shown it.
    server: OnceCell<&'static dyn Dialect>,
    connections: Arc<Connections>,
    setup: Arc<Setup>,
    lock_wait: Duration,
    #[cfg(feature = "testing")]
    probe: std::sync::OnceLock<probe::Probe>,
}

impl Store {
    pub fn new(db: DatabaseConnection, limits: &Limits) -> Result<Self> {
        let dialect = dialect::dialect(db.get_database_backend());
        let silence = limits.bounded_silence();
        let pool = Pool::of(&db, dialect, limits)?;
        let setup = Setup {
            idle_limit: silence,
            schema: None,
            default_schema: pool.default_schema(),
        };
        let connections = Arc::new(Connections::new(pool, limits.lock_wait));
        Ok(Self::with(db, connections, setup, limits.lock_wait))
    }

    fn with(
        db: DatabaseConnection,
        connections: Arc<Connections>,
        setup: Setup,
        lock_wait: Duration,
    ) -> Self {
        Self {
            dialect: connections.pool.dialect,
            clock_offset: ClockOffset::of(connections.pool.database()),
            server: OnceCell::new(),
            connections,
            setup: Arc::new(setup),
            db,
            lock_wait,
            #[cfg(feature = "testing")]
            probe: Default::default(),
        }
    }

    pub fn set_metric_callback(&self, callback: MetricCallback) {
        self.connections.pool.set_metric_callback(callback);
    }

    /// The most connections that one kind of work may take.
    pub fn share(&self) -> usize {
        self.connections.pool.share()
    }

    pub fn has_one_writer(&self) -> bool {
        self.dialect.traits().has_one_writer
    }

    #[cfg(feature = "http")]
    pub fn has_free_permit(&self) -> bool {
        self.connections.has_free_permit()
    }

    /// A connection outside any transaction.
    pub async fn reader(&self) -> Result<Session> {
        self.outside_transaction(false).await
    }

    /// A connection on which each write commits by itself. On a server an urgent one needs no permit.
    pub async fn writer(&self, is_urgent: bool) -> Result<Session> {
        #[cfg(feature = "testing")]
        self.pass_probe().await?;
        self.outside_transaction(self.has_one_writer() || !is_urgent)
            .await
    }

    async fn outside_transaction(&self, needs_permit: bool) -> Result<Session> {
        let settings = Settings::ambient().statement(self.dialect)?;
        let permit = self.connections.permit_if(needs_permit).await?;
        let (mut pooled, dialect) = Box::pin(self.take(permit, None)).await?;
        // A schema and settings last only for a transaction. So does a pooler's server connection,
        // and the driver takes two round trips to prepare a statement and run it.
        let is_behind_pooler = self.connections.pool.is_behind_pooler;
        if self.setup.schema.is_some() || settings.is_some() || is_behind_pooler {
            let begin = dialect.begin(LockWait::UpTo(self.lock_wait), &self.setup);
            pooled.brackets = Some(Brackets {
                begin: script([Some(begin), settings]),
                commit: format!("{}COMMIT", dialect.prefix(None)),
            });
        } else if let Some(catch_up) = dialect.traits().catch_up {
            Box::pin(pooled.script(catch_up)).await?;
        }
        let connection = Connection::Pooled(pooled);
        let mut session = Session::new(self, self.dialect, None, connection);
        session.spares = Some(self.connections.spares.clone());
        Ok(session)
    }

    pub fn lock_wait(&self) -> Duration {
        self.lock_wait
    }

    pub async fn begin(&self, wait: LockWait) -> Result<Session> {
        #[cfg(feature = "testing")]
        self.pass_probe().await?;
        let settings = Settings::ambient().statement(self.dialect)?;
        let session = match self.has_one_writer() {
            true => Box::pin(self.begin_lazily(wait)).await?,
            false => Box::pin(self.begin_now(wait, settings)).await?,
        };
        #[cfg(feature = "testing")]
        let session = session.probed_by(self);
        Ok(session)
    }

    async fn begin_now(&self, wait: LockWait, settings: Option<String>) -> Result<Session> {
        let permit = self.connections.permit_if(wait.is_long()).await?;
        let (mut pooled, dialect) = self.take(permit, Some(wait)).await?;
        let begin = (!pooled.in_transaction).then(|| dialect.begin(wait, &self.setup));
        if begin.is_some() || settings.is_some() {
            pooled.begin(script([begin, settings])).await?;
        }
        Ok(Session::new(
            self,
            dialect,
            Some(wait),
            Connection::Pooled(pooled),
        ))
    }

    /// A connection, and the dialect of the server that it leads to.
    async fn take(
        &self,
        permit: Option<OwnedSemaphorePermit>,
        wait: Option<LockWait>,
    ) -> Result<(Pooled, &'static dyn Dialect)> {
        let mut pooled = self.connections.take(permit, wait).await?;
        // It is not prepared, because outside a transaction a pooler could lose the statement.
        let ask =
            async |question: Statement| Ok(pooled.send(question.sql, None, false).await?.rows);
        let dialect = self.identify(ask).await?;
        Ok((pooled.restoring_with(dialect.restore(&self.setup)), dialect))
    }

    /// The first statement carries BEGIN, which saves a round trip. It also does any waiting for
    /// the one writer's permit, so that `rows::lock` can set a limit on that.
    async fn begin_lazily(&self, wait: LockWait) -> Result<Session> {
        let (connections, permit) = (self.connections.clone(), self.connections.free_permit());
        let most = if let LockWait::UpTo(most) = wait {
            most
        } else {
            self.lock_wait
        };
        let (is_short, begin) = (most < SHORT_WAIT, self.dialect.begin(wait, &self.setup));
        let is_ready = permit.is_some() && !is_short;
        let open = async move {
            let started = Instant::now();
            let permit = match permit {
                Some(free) => free,
                None => connections.permit_within(most).await?,
            };
            let mut pooled = connections
                .take(Some(permit), None)
                .await?
                .beginning_with(begin);
            if is_short {
                // If BEGIN fails it stays unsent, and the first statement reports why.
                let left = most.saturating_sub(started.elapsed()).max(LEAST_WAIT);
                let begun = tokio::time::timeout(left, pooled.begin_now()).await;
                begun.map(drop).map_err(|_| connections.timed_out())?;
            }
            Ok(pooled)
        };
        let connection = match is_ready {
            true => Connection::Pooled(open.await?),
            false => Connection::Awaited(Box::pin(open)),
        };
        Ok(Session::new(self, self.dialect, Some(wait), connection))
    }

    /// A session whose statements never run, for finding out whether some work sends any.
    pub fn detached(&self) -> Session {
        let never = Connection::Awaited(Box::pin(std::future::pending()));
        Session::new(
            self,
            self.dialect,
            Some(LockWait::UpTo(Duration::ZERO)),
            never,
        )
    }

    async fn identify(
        &self,
        fetch: impl AsyncFnOnce(Statement) -> Result<Vec<QueryResult>>,
    ) -> Result<&'static dyn Dialect> {
        let ask = async {
            let backend = self.dialect.backend();
            let question = Statement::from_string(backend, self.dialect.traits().which_server);
            dialect::identify(backend, &fetch(question).await?)
        };
        self.server.get_or_try_init(|| ask).await.copied()
    }

    /// Works inside the caller's transaction.
    pub async fn join(&self, txn: DatabaseTransaction) -> Result<Session> {
        if txn.get_database_backend() != self.dialect.backend() {
            return Err(Error::Misuse(
                "the transaction is on another database than this flow".into(),
            ));
        }
        // They would outlast the call, and reach the rest of the caller's transaction.
        Settings::default().refuse_others()?;
        let ask = async |question| Ok(txn.query_all_raw(question).await?);
        let dialect = self.identify(ask).await?;
        let session = Session::new(self, dialect, None, Connection::Caller(txn));
        self.check_schema_of(&session).await?;
        if self.has_one_writer() {
            // Takes the write lock, or fails if the caller has read from a snapshot that is now old.
            session.script("DELETE FROM onceflow_due WHERE 0").await?;
        }
        Ok(session)
    }

    async fn commit(&self, mut pooled: Pooled, session: &Session) -> Result<()> {
        let (dialect, spares) = (session.dialect, &self.connections.spares);
        let keep = spares.wants(&pooled);
        let next = session.wait.filter(|_| keep);
        let committed = match next.and_then(|wait| dialect.commit_and_begin(wait, &self.setup)) {
            Some(script) => pooled.commit(script, true).await,
            None => {
                let script = format!("{}COMMIT", dialect.prefix(None));
                pooled.commit(script, false).await
            }
        };
        committed.map_err(failure::at_commit)?;
        spares.after_use(pooled, keep, next);
        Ok(())
    }
}

/// Joins the statements that there are, to be sent together.
fn script(statements: [Option<String>; 2]) -> String {
    let statements: Vec<_> = statements.into_iter().flatten().collect();
    statements.join("; ")
}
