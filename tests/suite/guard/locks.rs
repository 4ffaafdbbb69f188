//! Distributed locks.

use std::time::Duration;

use onceflow::guard::{Lock, Locks};
use onceflow::{Error, Flow, Result, Tx};
use sea_orm::ConnectionTrait;

use super::{LOOKALIKES, Paused, at_once};
use crate::engine::world::assert_fails;
use crate::support::Db;
use crate::support::stores::Store;

on_each_store!(
    two_hundred_tries_have_one_winner,
    names_that_look_alike_are_different_locks,
    an_owner_that_pauses_past_its_lease_can_do_nothing,
    a_lease_renews_itself_and_runs_from_the_win,
    a_fence_can_be_passed_again_after_a_rollback,
    a_wait_ends_during_the_holders_transaction,
);

const NOW: Duration = Duration::ZERO;
pub const PATIENTLY: Duration = Duration::from_secs(60);

/// Ignores the fence's verdict, as careless code would.
pub async fn fenced_write(flow: &Flow, lock: &Lock) -> Result<()> {
    flow.transaction(async |tx: &Tx| {
        _ = lock.fence(tx).await;
        _ = tx.execute_unprepared("INSERT INTO writes VALUES (1)").await;
        Ok(())
    })
    .await
}

async fn two_hundred_tries_have_one_winner(_: &Db, store: &Store) {
    let locks = Locks::new(&store.leases, "jobs");
    let mut results = at_once(200, |_| {
        let locks = locks.clone();
        async move { locks.acquire("a", NOW).await }
    })
    .await;
    results.retain(|result| !matches!(result, Err(Error::LockHeld)));
    assert!(matches!(results[..], [Ok(_)]), "{results:?}");

    results.remove(0).unwrap().release().await.unwrap();
    // A try that gave up on a slow store may still take the lock, and then lets go of it.
    let lasting = locks.clone().lease(Duration::from_hours(1));
    drop(lasting.acquire("a", PATIENTLY).await.unwrap());
    drop(locks.acquire("a", PATIENTLY).await.unwrap());
}

async fn names_that_look_alike_are_different_locks(_: &Db, store: &Store) {
    let mut held = Vec::new();
    for (scope, name) in LOOKALIKES {
        let locks = Locks::new(&store.leases, scope);
        held.push(locks.acquire(name, NOW).await.unwrap());
        assert_fails!(locks.acquire(name, NOW).await, Error::LockHeld);
    }
    let locks = Locks::new(&store.leases, "jobs");
    assert_fails!(locks.acquire("", NOW).await, Error::Limit { .. }, "name");
    assert_fails!(
        locks.lease(NOW).acquire("a", NOW).await,
        Error::Limit { .. },
        "lease"
    );
}

async fn an_owner_that_pauses_past_its_lease_can_do_nothing(db: &Db, store: &Store) {
    db.execute("CREATE TABLE writes (n INT)").await;
    let theirs = store.clone();
    let first = Paused::run(db, async move |flow, pause| {
        let locks = Locks::new(&theirs.for_process(&flow), "jobs").lease(Duration::from_secs(1));
        let lock = locks.acquire("a", PATIENTLY).await.unwrap();
        pause.now();
        assert_fails!(fenced_write(&flow, &lock).await, Error::LockLost);
        assert_fails!(lock.renew().await, Error::LockLost);
        lock.lost().await;
        assert_fails!(lock.release().await, Error::LockLost);
    });
    let (first, locks) = (first.await, Locks::new(&store.leases, "jobs"));
    let second = locks.acquire("a", PATIENTLY).await.unwrap();
    first.wake().await;

    fenced_write(&db.flow, &second).await.unwrap();
    assert_eq!(db.count("writes").await, 1);
    second.release().await.unwrap();
}

async fn a_lease_renews_itself_and_runs_from_the_win(_: &Db, store: &Store) {
    let term = Duration::from_millis(1500);
    let locks = Locks::new(&store.leases, "jobs").lease(term);
    let first = locks.acquire("a", PATIENTLY).await.unwrap();
    let (second, ()) = tokio::join!(locks.acquire("a", PATIENTLY), async {
        assert_fails!(locks.acquire("a", term * 3 / 2).await, Error::LockHeld);
        assert!(!first.is_lost());
        first.release().await.unwrap();
    });
    let second = second.unwrap();
    assert!(!second.is_lost());
    assert_fails!(locks.acquire("a", NOW).await, Error::LockHeld);
    second.release().await.unwrap();
}

async fn a_fence_can_be_passed_again_after_a_rollback(db: &Db, store: &Store) {
    db.execute("CREATE TABLE writes (n INT)").await;
    for _owner in 0..2 {
        let locks = Locks::new(&store.leases, "jobs");
        let lock = locks.acquire("a", NOW).await.unwrap();
        let fail = async |tx: &Tx| lock.fence(tx).await.and(Err::<(), _>(Error::other("no")));
        assert_fails!(db.flow.transaction(fail).await, Error::Other(_));
        fenced_write(&db.flow, &lock).await.unwrap();
        fenced_write(&db.flow, &lock).await.unwrap();
        lock.release().await.unwrap();
    }
    assert_eq!(db.count("writes").await, 4);
}

async fn a_wait_ends_during_the_holders_transaction(db: &Db, store: &Store) {
    let new = |leases| Locks::new(leases, "jobs").lease(Duration::from_hours(1));
    let theirs = store.for_process(&db.process().await);
    let lock = new(&store.leases).acquire("a", NOW).await.unwrap();
    let hold = async |tx: &Tx| {
        lock.fence(tx).await?;
        for locks in [new(&store.leases), new(&theirs)] {
            let wait = Duration::from_millis(100);
            let waiter = tokio::spawn(async move { locks.acquire("a", wait).await });
            assert_fails!(waiter.await.unwrap(), Error::LockHeld);
        }
        Ok::<_, Error>(())
    };
    db.flow.transaction(hold).await.unwrap();
    lock.release().await.unwrap();
    // A try that was left behind must not keep the lock for its hour.
    drop(new(&theirs).acquire("a", PATIENTLY).await.unwrap());
}
