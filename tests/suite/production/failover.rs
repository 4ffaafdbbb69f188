//! Connections that go silent, hosts that vanish, and nodes that turn read-only.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use onceflow::{Error, Flow, Limits, OutcomeKind, Tx};
use sea_orm::{ConnectionTrait, TransactionTrait};
use tokio::sync::Notify;

use super::network::Network;
use super::{database_name, either, execute, flow_with, value};
use crate::engine::world::*;
use crate::support::Db;

on_each_server!(
    commands_and_workers_recover_when_connections_go_silent,
    a_pool_of_idle_connections_that_went_silent_is_replaced,
    work_runs_again_when_its_own_statement_gets_no_reply,
    a_connection_that_goes_silent_on_its_way_back_does_not_shrink_the_pool,
    a_vanished_host_frees_its_rows_and_keys,
    a_vanished_hosts_waiters_do_not_hold_a_row_in_turn,
    slow_work_and_those_who_wait_for_it_are_not_cut_off,
    the_idle_limit_stays_off_the_applications_own_sql,
    connections_to_a_read_only_node_leave_the_pool,
    work_that_blocks_its_thread_is_not_cut_off,
);
on_postgres!(
    a_silent_connection_is_given_up_when_the_server_cannot_tell,
    a_host_that_vanishes_during_a_large_reply_frees_its_rows,
);

const SILENCE: Duration = Duration::from_secs(2);

fn impatient() -> Limits {
    let mut limits = Limits::default();
    limits.silence = SILENCE;
    limits
}

/// A flow whose pool is full of open connections that lead through a network.
async fn remote(db: &Db, connections: u32) -> (Network, Flow) {
    let (network, url) = Network::to(&db.url).await;
    let flow = flow_with(&url, connections, impatient()).await;
    on_every_connection(&flow, connections, "SELECT 1").await;
    (network, flow)
}

async fn on_every_connection(flow: &Flow, connections: u32, sql: &str) {
    for txn in join_all((0..connections).map(|_| flow.db().begin())).await {
        let txn = txn.unwrap();
        txn.execute_unprepared(sql).await.unwrap();
        txn.commit().await.unwrap();
    }
}

async fn commands_and_workers_recover_when_connections_go_silent(db: &Db) {
    let local = World::new(db).await;
    local.insert_orders(1..=20, OrderState::Created).await;
    let (network, flow) = remote(db, 8).await;
    let world = World::on(flow);
    let workers = world.flow.workers().poll_every(Duration::from_millis(20));
    let workers = workers
        .relay(&world.orders, async |_| Ok(()))
        .lease(SILENCE);
    let pay_all = async {
        assert_eq!(kind(world.orders.fire(1, PAY)).await, OutcomeKind::Applied);
        network.silence();
        let pay = |id| world.orders.fire(id, PAY).key("test", id);
        assert_eq!(race((2..=20).map(pay)).await, [OutcomeKind::Applied; 19]);
        eventually(async || db.count("onceflow_delivered").await == 20).await;
    };
    workers.run_until(pay_all).await.unwrap();
}

async fn a_pool_of_idle_connections_that_went_silent_is_replaced(db: &Db) {
    let (network, flow) = remote(db, 8).await;
    // Long enough for the pool to ping each one before it hands that out.
    tokio::time::sleep(Duration::from_millis(1200)).await;
    network.silence();
    for _ in 0..8 {
        execute(&flow, "SELECT 1").await.unwrap();
    }
}

async fn work_runs_again_when_its_own_statement_gets_no_reply(db: &Db) {
    db.execute("CREATE TABLE writes (n INT)").await;
    let (network, flow) = remote(db, 4).await;
    let runs = AtomicUsize::new(0);
    let work = async |tx: &Tx| {
        tx.execute_unprepared("INSERT INTO writes VALUES (1)")
            .await?;
        if runs.fetch_add(1, SeqCst) == 0 {
            network.silence();
        }
        tx.execute_unprepared("INSERT INTO writes VALUES (2)")
            .await?;
        Ok::<_, Error>(())
    };
    flow.once(("test", 1), &(), work).await.unwrap();
    assert_eq!((runs.load(SeqCst), db.count("writes").await), (2, 2));
}

async fn a_connection_that_goes_silent_on_its_way_back_does_not_shrink_the_pool(db: &Db) {
    let (network, flow) = remote(db, 1).await;
    let has_struck = Arc::new(AtomicBool::new(false));
    let strikes = has_struck.clone();
    flow.set_metric_callback(move |info| {
        if info.statement.sql.contains("COMMIT")
            && !info.statement.sql.contains("READ COMMITTED")
            && !strikes.swap(true, SeqCst)
        {
            network.silence();
        }
    });
    execute(&flow, "SELECT 1").await.unwrap();
    assert!(has_struck.load(SeqCst));
    execute(&flow, "SELECT 2").await.unwrap();
}

async fn a_vanished_host_frees_its_rows_and_keys(db: &Db) {
    let world = World::new(db).await;
    world.insert_orders([1], OrderState::Created).await;
    let (network, host) = remote(db, 2).await;
    let has_vanished = Notify::new();
    let hang = async |tx: &Tx| {
        tx.execute_unprepared("UPDATE orders SET notes = 'lost'")
            .await?;
        network.silence();
        has_vanished.notify_one();
        std::future::pending::<Result<u8, Error>>().await
    };
    let survive = async {
        has_vanished.notified().await;
        let work = async |_: &Tx| Ok::<u8, Error>(7);
        let (once, paid) = tokio::join!(
            world.flow.once(("test", 1), &(), work),
            kind(world.orders.fire(1, PAY))
        );
        assert_eq!((once.unwrap().value, paid), (7, OutcomeKind::Applied));
    };
    tokio::select! {
        ended = host.once(("test", 1), &(), hang) => panic!("{ended:?}"),
        () = survive => assert_eq!(world.order(1).await.notes, ""),
    }
}

async fn a_vanished_hosts_waiters_do_not_hold_a_row_in_turn(db: &Db) {
    let world = World::new(db).await;
    world.insert_orders([1], OrderState::Created).await;
    let (network, host) = remote(db, 16).await;
    let asked = AtomicUsize::new(0);
    let hang = async |tx: &Tx| {
        asked.fetch_add(1, SeqCst);
        tx.execute_unprepared("UPDATE orders SET notes = 'lost'")
            .await?;
        std::future::pending::<Result<(), Error>>().await
    };
    let mut vanishing = Box::pin(join_all((0..12).map(|_| host.transaction(hang))));
    let all_wait = async {
        eventually(async || asked.load(SeqCst) >= 12).await;
        tokio::time::sleep(Duration::from_millis(200)).await;
    };
    tokio::select! {
        _ = &mut vanishing => panic!("one of them holds the row"),
        () = all_wait => network.silence(),
    }
    // In turn they would hold the row for twelve silences.
    let mut limits = Limits::default();
    limits.lock_wait = SILENCE * 6;
    let survivor = World::on(flow_with(&db.url, 4, limits).await);
    let paid = kind(survivor.orders.fire(1, PAY)).await;
    assert_eq!(paid, OutcomeKind::Applied);
}

async fn slow_work_and_those_who_wait_for_it_are_not_cut_off(db: &Db) {
    World::new(db)
        .await
        .insert_orders([1], OrderState::Created)
        .await;
    let flow = flow_with(&db.url, 4, impatient()).await;
    let (runs, holds_row) = (AtomicUsize::new(0), Notify::new());
    let update = "UPDATE orders SET tenant = tenant + 1";
    let slow = async |tx: &Tx| {
        runs.fetch_add(1, SeqCst);
        tx.execute_unprepared(update).await?;
        holds_row.notify_one();
        tokio::time::sleep(SILENCE * 2).await;
        tx.execute_unprepared(either(db, "SELECT pg_sleep(4)", "DO SLEEP(4)"))
            .await?;
        Ok::<_, Error>(())
    };
    let waits = AtomicUsize::new(0);
    let wait = async |tx: &Tx| {
        waits.fetch_add(1, SeqCst);
        Ok::<_, Error>(tx.execute_unprepared(update).await?)
    };
    let (slow, waited) = tokio::join!(flow.transaction(slow), async {
        holds_row.notified().await;
        flow.transaction(wait).await
    });
    slow.and(waited).unwrap();
    // The one who waits may start again once, after its short first wait.
    assert_eq!(runs.load(SeqCst), 1);
    assert!(waits.load(SeqCst) <= 2);
    assert_eq!(db.count("orders WHERE tenant = 3").await, 1);
}

async fn the_idle_limit_stays_off_the_applications_own_sql(db: &Db) {
    let flow = flow_with(&db.url, 1, impatient()).await;
    let show = either(
        db,
        "SHOW idle_in_transaction_session_timeout",
        "SELECT CAST(@@wait_timeout AS CHAR)",
    );
    let limit = async || value::<String>(&flow.db().begin().await.unwrap(), show).await;
    let usual = limit().await;

    let inside = flow.transaction(async |tx| Ok::<String, Error>(value(tx, show).await));
    assert_eq!(inside.await.unwrap(), either(db, "2s", "2"));
    assert_eq!(limit().await, usual);

    for _ in 0..10 {
        execute(&flow, "SELECT 1").await.unwrap();
    }
    assert_eq!(limit().await, usual);

    execute(&flow, "SELECT nonsense").await.unwrap_err();
    assert_eq!(limit().await, usual);

    let has_begun = Notify::new();
    let hang = async |_: &Tx| {
        has_begun.notify_one();
        std::future::pending::<Result<(), Error>>().await
    };
    tokio::select! {
        ended = flow.transaction(hang) => panic!("{ended:?}"),
        () = has_begun.notified() => {}
    }
    assert_eq!(limit().await, usual);
}

async fn connections_to_a_read_only_node_leave_the_pool(db: &Db) {
    let world = World::new(db).await;
    world.insert_orders(1..=20, OrderState::Created).await;
    let world = World::on(flow_with(&db.url, 8, Limits::default()).await);
    let demote = either(
        db,
        "SET default_transaction_read_only = on",
        "SET SESSION TRANSACTION READ ONLY",
    );
    on_every_connection(&world.flow, 8, demote).await;
    eventually(async || idle_connections(&world.flow) == 8).await;

    let error = world.orders.fire(1, PAY).await.unwrap_err();
    assert!(
        matches!(error, Error::Unavailable(_)) && error.is_retryable(),
        "{error}"
    );
    for id in 1..=20 {
        assert_eq!(kind(world.orders.fire(id, PAY)).await, OutcomeKind::Applied);
    }
}

fn idle_connections(flow: &Flow) -> usize {
    match flow.db().get_database_backend() {
        sea_orm::DbBackend::Postgres => flow.db().get_postgres_connection_pool().num_idle(),
        _ => flow.db().get_mysql_connection_pool().num_idle(),
    }
}

async fn work_that_blocks_its_thread_is_not_cut_off(db: &Db) {
    let flow = flow_with(&db.url, 2, impatient()).await;
    let runs = Arc::new(AtomicUsize::new(0));
    let counter = runs.clone();
    let work = async move |tx: &Tx| {
        tx.execute_unprepared("SELECT 1").await?;
        if counter.fetch_add(1, SeqCst) == 0 {
            std::thread::sleep(SILENCE * 2);
        }
        Ok::<_, Error>(tx.execute_unprepared("SELECT 2").await.map(drop)?)
    };
    let task = tokio::spawn(async move { flow.transaction(work).await });
    task.await.unwrap().unwrap();
    assert_eq!(runs.load(SeqCst), 1);
}

async fn a_silent_connection_is_given_up_when_the_server_cannot_tell(db: &Db) {
    let name = database_name(db).await;
    db.execute(&format!("ALTER DATABASE {name} SET track_activities = off"))
        .await;
    let mut limits = impatient();
    limits.lock_wait = SILENCE;
    let (network, url) = Network::to(&db.url).await;
    let flow = flow_with(&url, 2, limits).await;
    let work = async |tx: &Tx| {
        network.silence();
        Ok::<_, Error>(tx.execute_unprepared("SELECT 1").await?)
    };
    assert_fails!(flow.transaction(work).await, Error::Disconnected(_));
}

async fn a_host_that_vanishes_during_a_large_reply_frees_its_rows(db: &Db) {
    let world = World::new(db).await;
    world.insert_orders([1], OrderState::Created).await;
    let (network, host) = remote(db, 2).await;
    let read_much = async |tx: &Tx| {
        tx.execute_unprepared(
            "UPDATE orders SET notes = 'lost'; SELECT pg_sleep(2); \
             SELECT repeat('x', 100000) FROM generate_series(1, 1000)",
        )
        .await?;
        std::future::pending::<Result<(), Error>>().await
    };
    let mut vanishing = Box::pin(host.transaction(read_much));
    let is_sleeping = async || {
        let sleepers =
            "pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
        db.count(sleepers).await == 1
    };
    tokio::select! {
        ended = &mut vanishing => panic!("{ended:?}"),
        () = eventually(is_sleeping) => network.silence(),
    }
    assert_eq!(kind(world.orders.fire(1, PAY)).await, OutcomeKind::Applied);
}
