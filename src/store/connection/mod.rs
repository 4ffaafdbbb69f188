//! Connections and transactions.

mod bundles;
mod connect;
mod driver;
pub(super) mod failure;
mod permits;
#[cfg(feature = "testing")]
pub(crate) mod probe;
mod session;
mod spares;

use std::sync::Arc;
use std::time::{Duration, Instant};

use sea_orm::{ConnectionTrait, DatabaseConnection, DatabaseTransaction, Statement};
use tokio::sync::OnceCell;

pub(crate) use connect::connect;
pub use connect::connect_options;
pub(crate) use session::{Bell, Session, lost_race};

use super::clock::ClockOffset;
use super::dialect::{self, Dialect, LockWait};
use crate::{Error, Limits, Result};
use driver::{Connection, Pooled};
use permits::Connections;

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
    lock_wait: Duration,
    #[cfg(feature = "testing")]
    probe: std::sync::OnceLock<probe::Probe>,
}

impl Store {
    pub fn new(db: DatabaseConnection, limits: &Limits) -> Result<Self> {
        let dialect = dialect::dialect(db.get_database_backend());
        let connections = Arc::new(Connections::new(&db, dialect, limits.lock_wait)?);
        Ok(Self {
            dialect,
            clock_offset: ClockOffset::of(connections.pool.database()),
            server: OnceCell::new(),
            connections,
            db,
            lock_wait: limits.lock_wait,
            #[cfg(feature = "testing")]
            probe: Default::default(),
        })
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
        let permit = self.connections.permit_if(needs_permit).await?;
        let mut connection = Connection::Pooled(self.connections.take(permit, None).await?);
        let dialect = self.identify(&mut connection).await?;
        if let Some(catch_up) = dialect.traits().catch_up {
            connection.script(catch_up).await?;
        }
        let mut session = Session::new(self, self.dialect, None, connection);
        session.spares = Some(self.connections.spares.clone());
        Ok(session)
    }

    pub async fn begin(&self, wait: LockWait) -> Result<Session> {
        #[cfg(feature = "testing")]
        self.pass_probe().await?;
        let session = match self.has_one_writer() {
            true => self.begin_lazily(wait).await?,
            false => self.begin_now(wait).await?,
        };
        #[cfg(feature = "testing")]
        let session = session.probed_by(self);
        Ok(session)
    }

    async fn begin_now(&self, wait: LockWait) -> Result<Session> {
        let permit = self.connections.permit_if(wait.is_long()).await?;
        let mut pooled = self.connections.take(permit, Some(wait)).await?;
        let has_begun = std::mem::replace(&mut pooled.in_transaction, true);
        let mut connection = Connection::Pooled(pooled);
        let dialect = self.identify(&mut connection).await?;
        if !has_begun {
            connection.script(&dialect.begin(wait)).await?;
        }
        Ok(Session::new(self, dialect, Some(wait), connection))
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
        let (is_short, begin) = (most < SHORT_WAIT, self.dialect.begin(wait));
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

    async fn identify(&self, connection: &mut Connection) -> Result<&'static dyn Dialect> {
        let ask = async {
            let Some(question) = self.dialect.traits().which_server else {
                return Ok(self.dialect);
            };
            let question = Statement::from_string(self.dialect.backend(), question);
            dialect::identify(&connection.fetch(question).await?)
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
        let mut connection = Connection::Caller(txn);
        let session = Session::new(
            self,
            self.identify(&mut connection).await?,
            None,
            connection,
        );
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
        let committed = match next.and_then(|wait| dialect.commit_and_begin(wait)) {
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
