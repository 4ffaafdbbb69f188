//! All SQL: a file for each table, and in `dialect/` a file for each database.

pub(crate) mod clock;
mod connect;
mod dialect;
mod document_id;
pub(crate) mod documents;
pub(crate) mod due;
mod failure;
pub(crate) mod history;
pub(crate) mod leases;
mod link;
pub(crate) mod occurrences;
pub(crate) mod outbox;
#[cfg(feature = "testing")]
pub(crate) mod probe;
pub(crate) mod receipts;
pub(crate) mod rows;
#[cfg(feature = "testing")]
pub(crate) mod scratch;
mod session;
mod sets;
mod spares;
mod sql;
pub(crate) mod untimely;
mod writes;

use std::sync::Arc;
use std::time::Duration;

use sea_orm::{ConnectionTrait, DatabaseConnection, DatabaseTransaction, DbBackend};
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};

pub(crate) use connect::connect;
pub use connect::connect_options;
pub(crate) use dialect::{Dialect, Lock, Patience};
pub(crate) use document_id::{DocumentId, value_text};
pub(crate) use session::{Bell, Session, lost_race};
pub(crate) use sql::{Row, Sql, sql};
pub(crate) use writes::Writes;

use crate::{Error, Limits, Result};
use link::{Link, Pool, Pooled};
use spares::Spares;

/// A database, and the way to begin and end transactions on it.
pub(crate) struct Store {
    pub db: DatabaseConnection,
    pub dialect: &'static dyn Dialect,
    /// Which of the servers that speak MySQL this is, once a connection has shown it.
    server: OnceCell<&'static dyn Dialect>,
    pool: Pool,
    spares: Arc<Spares>,
    lock_wait: Duration,
    /// One for each transaction that may wait for locks, so that such waits cannot fill the pool.
    /// SQLite has one in all, because its own busy handler polls, which is slow and unfair.
    turns: Arc<Semaphore>,
    #[cfg(feature = "testing")]
    pub probe: std::sync::OnceLock<probe::Probe>,
}

impl Store {
    pub fn new(db: DatabaseConnection, limits: &Limits) -> Result<Self> {
        let pool = Pool::of(&db)?;
        let backend = db.get_database_backend();
        let turns = match backend {
            DbBackend::Sqlite => 1,
            _ => pool.share(),
        };
        Ok(Self {
            db,
            dialect: dialect::dialect(backend),
            server: OnceCell::new(),
            spares: Arc::new(Spares::new(pool.clone(), backend)),
            pool,
            #[cfg(feature = "testing")]
            probe: Default::default(),
            lock_wait: limits.lock_wait,
            turns: Arc::new(Semaphore::new(turns)),
        })
    }

    /// The most connections that one kind of work may take.
    pub fn share(&self) -> usize {
        self.pool.share()
    }

    pub fn has_one_writer(&self) -> bool {
        self.dialect.backend() == DbBackend::Sqlite
    }

    /// Whether `Patience::Brief` is known to be honoured.
    pub fn can_wait_briefly(&self) -> bool {
        self.server
            .get()
            .unwrap_or(&self.dialect)
            .can_wait_briefly()
    }

    pub fn has_free_turn(&self) -> bool {
        self.turns.available_permits() > 0
    }

    async fn turn(&self) -> Result<OwnedSemaphorePermit> {
        let (limit, late): (_, fn() -> Error) = match self.has_one_writer() {
            true => (self.lock_wait, || {
                Error::Conflict("it has been writing for longer than `lock_wait`".into())
            }),
            false => (self.pool.acquire_timeout(), || {
                Error::Unavailable("no connection came free within the pool's timeout".into())
            }),
        };
        let waited = tokio::time::timeout(limit, self.turns.clone().acquire_owned()).await;
        waited.ok().and_then(Result::ok).ok_or_else(late)
    }

    /// A spare, which may already be in a transaction with this `patience`, or one of the pool's.
    async fn connection(&self, takes_turn: bool, patience: Option<Patience>) -> Result<Pooled> {
        let turn = match takes_turn {
            true => Some(self.turn().await?),
            false => None,
        };
        let back_to_back = self.spares.is_busy();
        // The testing kit has to see each connection leave the pool.
        #[cfg(feature = "testing")]
        let back_to_back = back_to_back && self.probe.get().is_none();
        let mut connection = match self.spares.take(patience) {
            Some(spare) => spare,
            None => self.pool.acquire().await?,
        };
        (connection.turn, connection.back_to_back) = (turn, back_to_back);
        Ok(connection)
    }

    /// A connection outside any transaction.
    pub async fn reader(&self) -> Result<Session> {
        self.outside_transaction(false).await
    }

    /// A connection on which each write commits by itself. On a server an urgent one waits for no turn.
    pub async fn writer(&self, is_urgent: bool) -> Result<Session> {
        #[cfg(feature = "testing")]
        self.pass_probe().await?;
        self.outside_transaction(self.has_one_writer() || !is_urgent)
            .await
    }

    async fn outside_transaction(&self, takes_turn: bool) -> Result<Session> {
        let mut link = Link::Pooled(self.connection(takes_turn, None).await?);
        if let Some(catch_up) = self.identify(&mut link).await?.catch_up() {
            link.script(catch_up).await?;
        }
        let mut session = Session::new(self.dialect, Patience::Full, link);
        session.spares = Some(self.spares.clone());
        Ok(session)
    }

    pub async fn begin(&self, mut patience: Patience) -> Result<Session> {
        #[cfg(feature = "testing")]
        self.pass_probe().await?;
        if self.has_one_writer() {
            patience = Patience::Full;
        }
        let may_wait = patience == Patience::Full;
        let connection = self.connection(may_wait, Some(patience)).await?;
        let mut link = Link::Pooled(connection);
        let dialect = self.identify(&mut link).await?;
        link.begin(dialect, patience, self.lock_wait).await?;
        let session = Session::new(dialect, patience, link);
        #[cfg(feature = "testing")]
        let session = session.probed_by(self);
        Ok(session)
    }

    async fn identify(&self, link: &mut Link) -> Result<&'static dyn Dialect> {
        let ask = dialect::identify(self.dialect, link);
        self.server.get_or_try_init(|| ask).await.copied()
    }

    /// Works inside the caller's transaction.
    pub async fn join(&self, txn: DatabaseTransaction) -> Result<Session> {
        if txn.get_database_backend() != self.dialect.backend() {
            return Err(Error::Misuse(
                "the transaction is on another database than this flow".into(),
            ));
        }
        let mut link = Link::Caller(txn);
        let session = Session::new(self.identify(&mut link).await?, Patience::Full, link);
        if self.has_one_writer() {
            // Takes the write lock, or fails if the caller has read from a snapshot that is now old.
            session.script("DELETE FROM onceflow_due WHERE 0").await?;
        }
        Ok(session)
    }

    /// Rolls everything back, and begins again on the same connection.
    pub async fn start_over(&self, session: &Session) -> Result<()> {
        let begin = session.dialect.begin(session.patience, self.lock_wait);
        session.undo(&format!("ROLLBACK; {begin}")).await
    }

    async fn commit(&self, mut connection: Pooled, session: &Session) -> Result<()> {
        let (dialect, patience) = (session.dialect, session.patience);
        let keep = self.spares.wants(&connection);
        let chained = keep.then(|| dialect.commit_and_begin(patience, self.lock_wait));
        let committed = match chained.flatten() {
            Some(script) => connection.commit(script, true).await,
            None => {
                let script = format!("{}COMMIT", dialect.prefix(Patience::Full));
                connection.commit(script, false).await
            }
        };
        committed.map_err(failure::at_commit)?;
        self.spares.after_use(connection, keep, patience);
        Ok(())
    }
}
