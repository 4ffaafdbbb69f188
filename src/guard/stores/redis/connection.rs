//! A connection to Redis that is replaced after any failure.
//!
//! The `redis` crate reconnects only when a socket closes. A failover often leaves the socket open,
//! to a host that is silent or has become a read-only replica.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::{
    AsyncConnectionConfig, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisError,
    RedisResult,
};

use crate::{Error, Result, locked};

/// The longest wait for a connection, and for an answer.
pub(super) const TIMEOUT: Duration = Duration::from_secs(2);

/// Opens connections to one server, or to a cluster.
pub(super) trait Client: Send + Sync + 'static {
    type Connection: ConnectionLike + Clone + Send + Sync + 'static;

    fn connect(&self) -> impl Future<Output = RedisResult<Self::Connection>> + Send;
}

impl Client for redis::Client {
    type Connection = MultiplexedConnection;

    async fn connect(&self) -> RedisResult<Self::Connection> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(TIMEOUT))
            .set_response_timeout(Some(TIMEOUT));
        self.get_multiplexed_async_connection_with_config(&config)
            .await
    }
}

impl Client for ClusterClient {
    type Connection = ClusterConnection;

    async fn connect(&self) -> RedisResult<Self::Connection> {
        self.get_async_connection().await
    }
}

pub(super) struct Connection<C: Client> {
    client: C,
    current: Mutex<C::Connection>,
    /// Locked by the one task that is opening a replacement.
    reconnecting: Arc<tokio::sync::Mutex<()>>,
}

impl<C: Client> Connection<C> {
    pub async fn open(client: C) -> Result<Arc<Self>> {
        let current = client.connect().await.map_err(unavailable)?.into();
        Ok(Arc::new(Self {
            client,
            current,
            reconnecting: Arc::default(),
        }))
    }

    pub fn current(&self) -> C::Connection {
        locked(&self.current).clone()
    }

    /// Starts to open a replacement, and gives the error for the call that failed.
    ///
    /// The old connection stays in use until the new one is open. If that cannot be opened, the
    /// next failure tries again.
    pub fn failed(self: &Arc<Self>, error: RedisError) -> Error {
        if let Ok(reconnecting) = self.reconnecting.clone().try_lock_owned() {
            let this = self.clone();
            tokio::spawn(async move {
                match this.client.connect().await {
                    Ok(replacement) => *locked(&this.current) = replacement,
                    Err(error) => tracing::warn!(kind = ?error.kind(), "cannot reconnect to Redis"),
                }
                drop(reconnecting);
            });
        }
        unavailable(error)
    }
}

/// Reads a URL. For TLS it also gives the process a cryptography provider, unless the application
/// has chosen one: rustls panics if it has to choose between two that are compiled in.
pub(super) fn parse(url: &str) -> Result<ConnectionInfo> {
    let info = url.trim().into_connection_info().map_err(unavailable)?;
    if matches!(info.addr(), ConnectionAddr::TcpTls { .. }) {
        _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    }
    Ok(info)
}

pub(super) fn unavailable(error: RedisError) -> Error {
    Error::Unavailable(error.into())
}
