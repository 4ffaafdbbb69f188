//! Stores that are full, gone or forgetful.

use std::time::Duration;

use onceflow::guard::{Leases, Locks, SeenSet, Tokens};
use onceflow::{Error, Flow, Limits, Tx};
use sea_orm::{ConnectionTrait, DbBackend};

use super::locks::{PATIENTLY, fenced_write};
use crate::engine::world::{assert_fails, eventually};
use crate::support::servers::Server;
use crate::support::stores::own_redis;
use crate::support::{Db, run};

on_each_database!(
    a_closed_database_fails_closed,
    another_flows_leases_are_refused,
    a_store_refuses_to_renew_for_a_displaced_owner,
);

async fn assert_fails_closed(leases: &Leases) {
    let (tokens, locks) = (Tokens::new(leases), Locks::new(leases, "jobs"));
    assert_fails!(tokens.issue("ada").await, Error::Unavailable(_));
    assert_fails!(
        tokens.spend("ada", &"0".repeat(64)).await,
        Error::Unavailable(_)
    );
    assert_fails!(locks.acquire("b", PATIENTLY).await, Error::Unavailable(_));
    let set = SeenSet::new(leases, "mail");
    let seen = set.process::<(), _>("1", async || panic!("it ran")).await;
    assert_fails!(seen, Error::Unavailable(_));
}

async fn a_closed_database_fails_closed(db: &Db) {
    db.flow.db().close_by_ref().await.unwrap();
    assert_fails_closed(&db.flow.leases()).await;
}

async fn another_flows_leases_are_refused(db: &Db) {
    let tokens = Tokens::new(&db.process().await.leases());
    let token = tokens.issue("ada").await.unwrap();
    let spend = async |tx: &Tx| tokens.spend_in(tx, "ada", &token).await;
    assert_fails!(
        db.flow.transaction(spend).await,
        Error::Misuse(_),
        "different"
    );
}

#[tokio::test]
async fn a_full_memory_store_refuses_until_a_lease_expires() {
    let tokens = Tokens::new(&Leases::memory(2));
    let kept = tokens.issue("a").await.unwrap();
    let brief = tokens.clone().lifetime(Duration::from_secs(1));
    brief.issue("b").await.unwrap();
    assert_fails!(tokens.issue("c").await, Error::Unavailable(_), "capacity");
    eventually(async || tokens.issue("c").await.is_ok()).await;
    tokens.spend("a", &kept).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_dead_redis_fails_closed_and_is_used_again_when_it_returns() {
    let (server, leases) = own_redis().await;
    let (port, url) = (server.port, server.redis_url());
    let locks = Locks::new(&leases, "jobs").lease(Duration::from_secs(1));
    let lock = locks.acquire("a", PATIENTLY).await.unwrap();
    drop(server);

    assert_fails_closed(&leases).await;
    lock.lost().await;
    let error = Leases::redis(&url.replace("//", "//:hunter2@"), "test").await;
    assert!(!error.unwrap_err().to_string().contains("hunter2"));

    let _server = Server::redis(port, &[]);
    eventually(async || Tokens::new(&leases).issue("ada").await.is_ok()).await;
}

#[test]
#[ignore = "needs redis-server and ONCEFLOW_POSTGRES_URL"]
fn postgres_fences_whatever_redis_forgets() {
    run(DbBackend::Postgres, |db| {
        Box::pin(fences_whatever_redis_forgets(db))
    });
}

#[test]
#[ignore = "needs redis-server and ONCEFLOW_MYSQL_URL"]
fn mysql_fences_whatever_redis_forgets() {
    run(DbBackend::MySql, |db| {
        Box::pin(fences_whatever_redis_forgets(db))
    });
}

#[test]
#[ignore = "needs redis-server"]
fn sqlite_fences_whatever_redis_forgets() {
    run(DbBackend::Sqlite, |db| {
        Box::pin(fences_whatever_redis_forgets(db))
    });
}

async fn fences_whatever_redis_forgets(db: &Db) {
    db.execute("CREATE TABLE writes (n INT)").await;
    let (server, leases) = own_redis().await;
    let locks = Locks::new(&leases, "jobs").lease(Duration::from_hours(1));
    let take_after_a_flush = async || {
        server.ask::<()>("FLUSHALL");
        locks.acquire("a", Duration::ZERO).await.unwrap()
    };

    // The first owner's own clock says that it has an hour left.
    let (first, second) = (take_after_a_flush().await, take_after_a_flush().await);
    assert_fails!(fenced_write(&db.flow, &first).await, Error::LockLost);
    fenced_write(&db.flow, &second).await.unwrap();
    let third = take_after_a_flush().await;
    fenced_write(&db.flow, &third).await.unwrap();

    // A stale replica takes over, on which the second owner still has the lock.
    let keys: Vec<String> = server.ask(("KEYS", "*"));
    server.ask::<()>(("SET", &keys[0], second.owner()));
    second.renew().await.unwrap();
    assert_fails!(fenced_write(&db.flow, &second).await, Error::LockLost);
    assert_fails!(third.renew().await, Error::LockLost);
    assert_eq!(db.count("writes").await, 2);

    // The same, for an owner that had not yet come to the fence.
    let idle = take_after_a_flush().await;
    let clock_skew = if db.is_galera().await { 1500 } else { 500 };
    tokio::time::sleep(Duration::from_millis(clock_skew)).await;
    let (later, revived) = (take_after_a_flush().await, tokio::sync::Notify::new());
    // Its wait for the later owner's transaction must not count in its favour.
    let slow_write = async |tx: &Tx| {
        later.fence(tx).await?;
        server.ask::<()>(("SET", &keys[0], idle.owner()));
        revived.notify_one();
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok::<_, Error>(
            tx.execute_unprepared("INSERT INTO writes VALUES (1)")
                .await?,
        )
    };
    let (written, refused) = tokio::join!(db.flow.transaction(slow_write), async {
        revived.notified().await;
        fenced_write(&db.flow, &idle).await
    });
    written.unwrap();
    assert_fails!(refused, Error::LockLost);
    assert_eq!(db.count("writes").await, 3);
}

async fn a_store_refuses_to_renew_for_a_displaced_owner(db: &Db) {
    let locks = Locks::new(&db.flow.leases(), "jobs").lease(Duration::from_hours(1));
    let first = locks.acquire("a", Duration::ZERO).await.unwrap();
    db.execute("UPDATE onceflow_leases SET expires_micros = 1")
        .await;
    let second = locks.acquire("a", Duration::ZERO).await.unwrap();
    assert_fails!(first.renew().await, Error::LockLost);
    second.release().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_dead_redis_cluster_fails_closed() {
    let nodes = Server::redis_cluster();
    let leases = Leases::redis_cluster(nodes.iter().map(Server::redis_url), "test").await;
    drop(nodes);
    assert_fails_closed(&leases.unwrap()).await;
}

#[test]
fn a_busy_sqlite_leaves_a_token_in_another_store_unspent() {
    async fn test(db: &Db) {
        let mut limits = Limits::default();
        limits.lock_wait = Duration::from_millis(50);
        let flow = Flow::with_limits(db.flow.db().clone(), limits).unwrap();
        let tokens = Tokens::new(&Leases::memory(1));
        let token = tokens.issue("ada").await.unwrap();
        let submit = || {
            let (flow, tokens, token) = (flow.clone(), tokens.clone(), token.clone());
            let spend = async move |tx: &Tx| tokens.spend_in(tx, "ada", &token).await;
            tokio::spawn(async move { flow.transaction(spend).await })
        };
        let busy = async |_: &Tx| Ok::<_, Error>(submit().await.unwrap());
        assert_fails!(flow.transaction(busy).await.unwrap(), Error::Conflict(_));
        submit().await.unwrap().unwrap();
    }
    run(DbBackend::Sqlite, |db| Box::pin(test(db)));
}

#[test]
#[ignore = "needs redis-server"]
fn a_token_that_redis_revives_submits_nothing_new() {
    run(DbBackend::Sqlite, |db| {
        Box::pin(async {
            let (server, leases) = own_redis().await;
            let tokens = Tokens::new(&leases);
            let token = tokens.issue("ada").await.unwrap();
            let key = server.ask::<Vec<String>>(("KEYS", "*")).remove(0);
            server.ask::<()>(("COPY", &key, "backup"));
            for (order, is_replay) in [(1, false), (2, true)] {
                let work = async move |_: &Tx| Ok::<_, Error>(order);
                let once = db
                    .flow
                    .submit(&tokens, "ada", &token, &(), work)
                    .await
                    .unwrap();
                assert_eq!((once.value, once.is_replay), (1, is_replay));
                server.ask::<()>(("COPY", "backup", &key, "REPLACE"));
            }
        })
    });
}
