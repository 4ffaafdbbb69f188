//! Handlers that hold a lease in place of a transaction.

use std::time::Duration;

use onceflow::guard::Leases;

use super::app::*;
use crate::engine::world::eventually;
use crate::guard::at_once;
use crate::support::Db;
use crate::support::stores::{Store, own_redis};

on_each_store!(
    two_hundred_requests_with_one_key_call_out_once,
    the_downstream_key_follows_the_caller_and_the_key,
    a_slow_handler_keeps_its_key,
);

on_each_database!(
    runs_that_overlap_give_one_response,
    a_full_store_fails_closed
);

async fn two_processes(
    db: &Db,
    store: &Store,
    term: Duration,
) -> ([Client; 2], std::sync::Arc<Probe>) {
    let probe = Probe::new();
    let process = async || {
        let flow = db.process().await;
        serve(
            probe.calling(
                layer(&flow)
                    .calling_out(&store.for_process(&flow))
                    .lease(term),
            ),
        )
        .await
    };
    ([process().await, process().await], probe)
}

const LONG: Duration = Duration::from_hours(1);

async fn two_hundred_requests_with_one_key_call_out_once(db: &Db, store: &Store) {
    let (clients, probe) = two_processes(db, store, LONG).await;
    let storm = || at_once(200, |n| clients[n % 2].post("/a", "k").send());
    let mut answers = storm().await;
    answers.retain(|answer| !matches!(answer.gist(), (409, false) | (201, true)));
    assert_eq!(
        answers.iter().map(Answer::gist).collect::<Vec<_>>(),
        [(201, false)]
    );
    assert!(
        storm()
            .await
            .iter()
            .all(|answer| answer.gist() == (201, true))
    );
    clients[0]
        .post("/b", "k")
        .send()
        .await
        .assert_problem(422, "key_reused");
    assert_eq!(probe.runs(), 1);
}

async fn the_downstream_key_follows_the_caller_and_the_key(db: &Db, store: &Store) {
    let ([one, two], _) = two_processes(db, store, LONG).await;
    let failed = one.post("/a", "abc").with("do", "502").send().await;
    one.post("/a", "abc")
        .with("do", "panic")
        .send()
        .await
        .assert_problem(500, "internal");
    eventually(async || {
        two.post("/a", "abc")
            .with("do", "402 final")
            .send()
            .await
            .status
            == 402
    })
    .await;
    let replay = one.post("/a", "abc").send().await;
    assert_eq!((replay.gist(), &replay.body), ((402, true), &failed.body));

    let mut keys = std::collections::BTreeSet::from([failed.body]);
    for (user, key) in [
        ("bob", "abc"),
        ("ada", "ABC"),
        ("ada", "\"abc \""),
        ("a:b", "c"),
        ("a", "b:c"),
    ] {
        assert!(keys.insert(one.post("/a", key).with("user", user).send().await.body));
    }
}

async fn a_slow_handler_keeps_its_key(db: &Db, store: &Store) {
    let term = Duration::from_millis(1500);
    let ([one, two], probe) = two_processes(db, store, term).await;
    let first = one.post("/a", "k").with("do", "wait").start();
    probe.until_one_waits().await;
    assert_eq!(two.post("/a", "another").send().await.status, 201);
    tokio::time::sleep(term * 5 / 4).await;
    two.post("/a", "k")
        .send()
        .await
        .assert_problem(409, "in_flight");
    probe.let_one_go();
    assert_eq!(first.await.unwrap().gist(), (201, false));
}

async fn runs_that_overlap_give_one_response(db: &Db) {
    let probe = Probe::new();
    // Two stores, as after a failover that lost the lease.
    let process = || serve(probe.calling(layer(&db.flow).calling_out(&Leases::memory(1))));
    let slow = process().await.post("/a", "k").with("do", "wait").start();
    probe.until_one_waits().await;
    let fast = process().await.post("/a", "k").send().await;
    probe.let_one_go();
    let slow = slow.await.unwrap();
    assert_eq!((fast.gist(), slow.gist()), ((201, false), (201, true)));
    assert_eq!(fast.headers["location"], slow.headers["location"]);
}

async fn a_full_store_fails_closed(db: &Db) {
    let probe = Probe::new();
    let client = serve(probe.calling(layer(&db.flow).calling_out(&Leases::memory(0)))).await;
    client
        .post("/a", "k")
        .send()
        .await
        .assert_problem(503, "unavailable");
    assert_eq!(probe.runs(), 0);
}

#[test]
#[ignore = "needs redis-server"]
fn a_dead_redis_fails_closed() {
    async fn test(db: &Db) {
        let (probe, (server, leases)) = (Probe::new(), own_redis().await);
        let client = serve(probe.calling(layer(&db.flow).calling_out(&leases))).await;
        drop(server);
        let answer = client.post("/a", "k").send().await;
        answer.assert_problem(503, "unavailable");
        assert_eq!(probe.runs(), 0);
    }
    crate::support::run(sea_orm::DbBackend::Sqlite, |db| Box::pin(test(db)));
}
