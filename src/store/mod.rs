//! All SQL: a file for each table, and in `dialect/` a file for each database.

pub(crate) mod clock;
mod connect;
mod connections;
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
use tokio::sync::OnceCell;

pub(crate) use connect::connect;
pub use connect::connect_options;
pub(crate) use dialect::{Dialect, Lock, Patience};
pub(crate) use document_id::{DocumentId, value_text};
pub(crate) use session::{Bell, Session, lost_race};
pub(crate) use sql::{Row, Sql, sql};
pub(crate) use writes::Writes;

use crate::{Error, Limits, Result};
use connections::Connections;
use link::{Link, Pooled};

/// A database, and the way to begin and end transactions on it.
pub(crate) struct Store {
    pub db: DatabaseConnection,
    pub dialect: &'static dyn Dialect,
    /// Which of the servers that speak MySQL this is, once a connection has shown it.
    server: OnceCell<&'static dyn Dialect>,
    connections: Arc<Connections>,
    lock_wait: Duration,
    #[cfg(feature = "testing")]
    probe: std::sync::OnceLock<probe::Probe>,
}

impl Store {
    pub fn new(db: DatabaseConnection, limits: &Limits) -> Result<Self> {
        Ok(Self {
            dialect: dialect::dialect(db.get_database_backend()),
            server: OnceCell::new(),
            connections: Arc::new(Connections::new(&db, limits.lock_wait)?),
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
        self.connections.has_free_turn()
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
        let turn = self.connections.turn_if(takes_turn).await?;
        let mut link = Link::Pooled(self.connections.take(turn, None).await?);
        if let Some(catch_up) = self.identify(&mut link).await?.catch_up() {
            link.script(catch_up).await?;
        }
        let mut session = Session::new(self.dialect, Patience::Full, link);
        session.spares = Some(self.connections.spares.clone());
        Ok(session)
    }

    pub async fn begin(&self, patience: Patience) -> Result<Session> {
        #[cfg(feature = "testing")]
        self.pass_probe().await?;
        let session = match self.has_one_writer() {
            true => self.begin_on_sqlite().await?,
            false => self.begin_on_server(patience).await?,
        };
        #[cfg(feature = "testing")]
        let session = session.probed_by(self);
        Ok(session)
    }

    async fn begin_on_server(&self, patience: Patience) -> Result<Session> {
        let turn = self.connections.turn_if(patience == Patience::Full).await?;
        let mut connection = self.connections.take(turn, Some(patience)).await?;
        let has_begun = std::mem::replace(&mut connection.in_transaction, true);
        let mut link = Link::Pooled(connection);
        let dialect = self.identify(&mut link).await?;
        if !has_begun {
            link.script(&dialect.begin(patience, self.lock_wait))
                .await?;
        }
        Ok(Session::new(dialect, patience, link))
    }

    /// The first statement carries BEGIN, which saves a round trip. It also does any waiting for
    /// the turn to write, so that `rows::lock` can set a limit on that.
    async fn begin_on_sqlite(&self) -> Result<Session> {
        let (connections, turn) = (self.connections.clone(), self.connections.free_turn());
        let (is_free, begin) = (
            turn.is_some(),
            self.dialect.begin(Patience::Full, self.lock_wait),
        );
        let open = async move {
            let turn = match turn {
                Some(free) => free,
                None => connections.turn().await?,
            };
            let connection = connections.take(Some(turn), None).await?;
            Ok(connection.beginning_with(begin))
        };
        let link = match is_free {
            true => Link::Pooled(open.await?),
            false => Link::Queued(Box::pin(open)),
        };
        Ok(Session::new(self.dialect, Patience::Full, link))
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
        let spares = &self.connections.spares;
        let keep = spares.wants(&connection);
        let chained = keep.then(|| dialect.commit_and_begin(patience, self.lock_wait));
        let committed = match chained.flatten() {
            Some(script) => connection.commit(script, true).await,
            None => {
                let script = format!("{}COMMIT", dialect.prefix(Patience::Full));
                connection.commit(script, false).await
            }
        };
        committed.map_err(failure::at_commit)?;
        spares.after_use(connection, keep, patience);
        Ok(())
    }
}
