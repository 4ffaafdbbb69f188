//! Leases in Redis. Each call touches one key, so a cluster needs nothing special.
//!
//! A lease is a string that holds its owner. A scope's tokens are a sorted set, scored by expiry.

mod connection;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use redis::cluster::ClusterClient;
use redis::{Cmd, FromRedisValue, Script, ToRedisArgs};

use super::{LeaseStore, Leases};
use crate::Result;
use crate::store::leases::{Grant, LeaseId, LeaseKind, NOBODY};
use connection::{Client, Connection, TIMEOUT, parse, unavailable};

static RENEW: LazyLock<Script> = LazyLock::new(|| if_owner("'PEXPIRE', KEYS[1], ARGV[2]"));
static RELEASE: LazyLock<Script> = LazyLock::new(|| if_owner("'DEL', KEYS[1]"));

/// Lua that sets `now`, in milliseconds.
const NOW: &str = "local time = redis.call('TIME')
    local now = time[1] * 1000 + time[2] / 1000";

/// Lua that ends the script unless `ARGV[1]` is a live token.
const IF_LIVE: &str = "local expiry = redis.call('ZSCORE', KEYS[1], ARGV[1])
    if not expiry or expiry + 0 <= now then return 0 end";

/// Lua that adds the token `ARGV[2]` with the lifetime `ARGV[3]`, and ends the script if the set is
/// new. The set outlives its tokens.
const ADD: &str = "local expiry = string.format('%d', now + ARGV[3])
    redis.call('ZADD', KEYS[1], expiry, ARGV[2])
    if redis.call('PEXPIREAT', KEYS[1], expiry, 'NX') == 1 then return 1 end
    redis.call('PEXPIREAT', KEYS[1], expiry, 'GT')";

/// Lua that drops tokens up to the rank `ARGV[1]`. If the new one was among them, another goes instead.
const TRIM: &str = "if redis.call('ZREMRANGEBYRANK', KEYS[1], '0', ARGV[1]) > 0
        and redis.call('ZADD', KEYS[1], expiry, ARGV[2]) == 1 then
        redis.call('ZREMRANGEBYRANK', KEYS[1], '1', '1')
    end";

/// The arguments are the last rank beyond the cap, a token and its lifetime.
static ISSUE: LazyLock<Script> = LazyLock::new(|| on_tokens(&[ADD, TRIM]));

/// The arguments are a token, and perhaps the next one and its lifetime.
static SPEND: LazyLock<Script> = LazyLock::new(|| {
    let remove = "redis.call('ZREM', KEYS[1], ARGV[1])";
    on_tokens(&[IF_LIVE, remove, "if ARGV[2] then", ADD, "end"])
});

static IS_LIVE: LazyLock<Script> = LazyLock::new(|| on_tokens(&[IF_LIVE]));

fn if_owner(command: &str) -> Script {
    Script::new(&format!(
        "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call({command}) end return 0"
    ))
}

fn on_tokens(steps: &[&str]) -> Script {
    Script::new(&format!("{NOW}\n{}\nreturn 1", steps.join("\n")))
}

impl Leases {
    /// A store on a server that runs Redis 7 or later. Its keys begin with `prefix`.
    ///
    /// A `rediss://` URL uses TLS, and trusts the system's root certificates. A call that gets no
    /// answer in two seconds fails with [`Error::Unavailable`](crate::Error::Unavailable). After
    /// any failure the store connects again, so it follows its address to a new primary.
    pub async fn redis(url: &str, prefix: &str) -> Result<Self> {
        let client = redis::Client::open(parse(url)?).map_err(unavailable)?;
        Redis::leases(client, prefix).await
    }

    /// As [`redis`](Self::redis), on the Redis Cluster that has these nodes among others.
    pub async fn redis_cluster(
        urls: impl IntoIterator<Item = impl AsRef<str>>,
        prefix: &str,
    ) -> Result<Self> {
        let nodes = urls.into_iter().map(|url| parse(url.as_ref()));
        let client = ClusterClient::builder(nodes.collect::<Result<Vec<_>>>()?)
            .connection_timeout(TIMEOUT)
            .response_timeout(TIMEOUT)
            .overall_response_timeout(Some(TIMEOUT))
            .build()
            .map_err(unavailable)?;
        Redis::leases(client, prefix).await
    }
}

fn millis(term: Duration) -> u64 {
    term.as_millis() as u64
}

struct Redis<C: Client> {
    connection: Arc<Connection<C>>,
    prefix: String,
}

impl<C: Client> Redis<C> {
    async fn leases(client: C, prefix: &str) -> Result<Leases> {
        let (connection, prefix) = (Connection::open(client).await?, prefix.to_owned());
        Ok(Leases(Arc::new(Self { connection, prefix })))
    }

    /// In hexadecimal, a colon cannot join two names, nor a brace choose a cluster's slot.
    fn key(&self, id: &LeaseId) -> String {
        let (prefix, kind) = (&*self.prefix, <&str>::from(id.kind));
        match id.kind {
            // A token's scope is a digest already.
            LeaseKind::Token => [prefix, kind, &id.scope].join(":"),
            _ => [
                prefix,
                kind,
                &hex::encode(&id.scope),
                &hex::encode(&id.name),
            ]
            .join(":"),
        }
    }

    fn set(&self, id: &LeaseId, owner: &str, term: Duration) -> Cmd {
        let mut set = Cmd::with_capacity(7, 256);
        set.arg(("SET", self.key(id), owner, "PX", millis(term)));
        set
    }

    async fn send<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let reply = command.query_async(&mut self.connection.current()).await;
        reply.map_err(|error| self.connection.failed(error))
    }

    async fn run(&self, script: &Script, id: &LeaseId, args: impl ToRedisArgs) -> Result<bool> {
        let (mut call, mut connection) = (script.key(self.key(id)), self.connection.current());
        let reply = call.arg(args).invoke_async(&mut connection).await;
        reply.map_err(|error| self.connection.failed(error))
    }
}

#[async_trait::async_trait]
impl<C: Client> LeaseStore for Redis<C> {
    async fn take(&self, id: &LeaseId, owner: &str, term: Duration) -> Result<Grant> {
        let mut set = self.set(id, owner, term);
        let holder: Option<String> = self.send(set.arg(("NX", "GET"))).await?;
        // A cluster's client sends a command again when its reply is lost.
        let other = holder.filter(|holder| holder != owner);
        Ok(other.map_or(Grant::Won, |other| Grant::refused_by(&other)))
    }

    async fn renew(&self, id: &LeaseId, owner: &str, term: Duration) -> Result<bool> {
        self.run(&RENEW, id, (owner, millis(term))).await
    }

    async fn release(&self, id: &LeaseId, owner: &str) -> Result<bool> {
        self.run(&RELEASE, id, owner).await
    }

    async fn assign(&self, id: &LeaseId, owner: &str, term: Duration) -> Result<()> {
        self.send(&self.set(id, owner, term)).await
    }

    async fn holder(&self, id: &LeaseId) -> Result<Option<String>> {
        if id.kind == LeaseKind::Token {
            let is_live = self.run(&IS_LIVE, id, &id.name).await?;
            return Ok(is_live.then(|| NOBODY.into()));
        }
        self.send(redis::cmd("GET").arg(self.key(id))).await
    }

    async fn issue(&self, token: &LeaseId, lifetime: Duration, cap: u32) -> Result<()> {
        let args = (-1 - i64::from(cap), &token.name, millis(lifetime));
        self.run(&ISSUE, token, args).await.map(drop)
    }

    async fn spend(&self, token: &LeaseId, next: Option<(&str, Duration)>) -> Result<bool> {
        let next = next.map(|(next, lifetime)| (next, millis(lifetime)));
        self.run(&SPEND, token, (&token.name, next)).await
    }
}
