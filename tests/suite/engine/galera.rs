//! Writes on several nodes of one cluster. `scripts/engines galera` runs these.

use std::time::Duration;

use onceflow::OutcomeKind::Applied;
use onceflow::guard::Tokens;
use onceflow::guard::rows::{self, LockFor};
use onceflow::{Error, Flow, Tx};
use sea_orm::{ConnectionTrait, DbBackend, TransactionTrait};

use super::world::*;
use crate::support::{Db, run};

macro_rules! on_galera {
    ($($test:ident),+ $(,)?) => {
        mod on_galera {$(
            #[test]
            #[ignore = "needs ONCEFLOW_GALERA_URLS"]
            fn $test() {
                super::run(super::DbBackend::MySql, |db| Box::pin(super::$test(db)));
            }
        )+}
    };
}

on_galera!(
    every_acknowledged_command_is_stored_once,
    a_self_loop_that_changes_no_column_still_conflicts,
    a_row_locked_on_two_nodes_lets_one_transaction_commit,
    two_spellings_of_a_composite_key_conflict,
    an_aborted_transaction_takes_no_more_writes,
    a_node_sees_what_another_has_acknowledged,
);

/// A process on each node.
async fn nodes(db: &Db) -> Vec<World> {
    World::new(db).await;
    let urls = std::env::var("ONCEFLOW_GALERA_URLS").expect("ONCEFLOW_GALERA_URLS is not set");
    let (name, mut nodes) = (db.url.rsplit_once('/').unwrap().1, Vec::new());
    for url in urls.split_whitespace() {
        let url = format!("{}/{name}", url.rsplit_once('/').unwrap().0);
        // The node may not have made the database yet.
        eventually(async || Flow::connect(&url).await.is_ok()).await;
        nodes.push(World::on(Flow::connect(&url).await.unwrap()));
    }
    nodes
}

async fn every_acknowledged_command_is_stored_once(db: &Db) {
    let nodes = &nodes(db).await;
    nodes[0].insert_orders(0..20, OrderState::Created).await;
    // Each command goes to two nodes.
    let send = |seq: usize, node: usize| {
        let orders = &nodes[(seq + node) % nodes.len()].orders;
        orders.fire(seq as i64 % 20, note("+")).key("a", seq)
    };
    let caller = async |first: usize| {
        for seq in (first..3000).step_by(30) {
            assert_eq!(
                race([send(seq, first), send(seq, first + 1)]).await,
                [Applied; 2]
            );
        }
    };
    futures_util::future::join_all((0..30).map(caller)).await;

    for id in 0..20 {
        // onceflow's read comes first, and catches the node up.
        let (events, row) = (nodes[0].events(id).await, nodes[0].order(id).await);
        assert_eq!(
            (row.version, row.notes.len(), events.len()),
            (150, 150, 150)
        );
    }
}

async fn a_self_loop_that_changes_no_column_still_conflicts(db: &Db) {
    let nodes = nodes(db).await;
    nodes[0]
        .insert_payments([1], PaymentState::PartlyRefunded)
        .await;
    let finish = async |tx: &Tx| tx.fire::<Payments>(1, refund(100)).key("a", 1).await;
    let txn = nodes[0].flow.db().begin().await.unwrap();
    let (txn, _) = nodes[0].flow.within(txn, finish).await.unwrap();
    assert_eq!(
        kind(nodes[1].payments.fire(1, refund(0)).key("a", 2)).await,
        Applied
    );
    assert_fails!(txn.commit().await.map_err(Error::from), Error::Conflict(_));
}

async fn a_row_locked_on_two_nodes_lets_one_transaction_commit(db: &Db) {
    let nodes = nodes(db).await;
    nodes[0].insert_orders([1], OrderState::Created).await;
    let lock = async |tx: &Tx| {
        rows::lock::<order::Entity>(tx, [1], LockFor::Update, Duration::from_secs(5)).await
    };
    let txn = nodes[0].flow.db().begin().await.unwrap();
    let (txn, _) = nodes[0].flow.within(txn, lock).await.unwrap();
    assert_eq!(nodes[1].flow.transaction(lock).await.unwrap().len(), 1);
    assert_fails!(txn.commit().await.map_err(Error::from), Error::Conflict(_));
}

entity!(seat, #[sea_orm(table_name = "seats")] {
    #[sea_orm(primary_key, auto_increment = false)]
    pub hall: String,
    #[sea_orm(primary_key, auto_increment = false)]
    pub number: i32,
});

async fn two_spellings_of_a_composite_key_conflict(db: &Db) {
    let nodes = nodes(db).await;
    db.create_table(seat::Entity).await;
    db.execute("INSERT INTO seats VALUES ('east', 1), ('east', 2)")
        .await;
    let lock = |hall: &'static str, number: i32| {
        async move |tx: &Tx| {
            let (id, wait) = ((hall.to_owned(), number), Duration::from_secs(5));
            rows::lock::<seat::Entity>(tx, [id], LockFor::Update, wait).await
        }
    };
    for (number, conflicts) in [(1, true), (2, false)] {
        let txn = nodes[0].flow.db().begin().await.unwrap();
        let (txn, _) = nodes[0].flow.within(txn, lock("east", 1)).await.unwrap();
        let locked = nodes[1].flow.transaction(lock("EAST", number)).await;
        assert_eq!(
            (locked.unwrap().len(), txn.commit().await.is_err()),
            (1, conflicts)
        );
    }
}

/// Galera's silent abort cannot be had on demand, so this ends the transaction by hand.
async fn an_aborted_transaction_takes_no_more_writes(db: &Db) {
    let world = &nodes(db).await[0];
    world.insert_orders([1], OrderState::Created).await;
    let aborted = async || {
        let txn = world.flow.db().begin().await.unwrap();
        txn.execute_unprepared("ROLLBACK").await.unwrap();
        txn
    };
    let pay = async |tx: &Tx| tx.fire::<Orders>(1, PAY).for_anyone().await;
    assert_fails!(
        world.flow.within(aborted().await, pay).await,
        Error::Conflict(_)
    );
    let script = async |tx: &Tx| Ok::<_, Error>(tx.execute_unprepared("DELETE FROM orders").await?);
    assert_fails!(
        world.flow.within(aborted().await, script).await,
        Error::Conflict(_)
    );
    let two = async |tx: &Tx| Ok::<_, Error>(tx.execute_unprepared("DO 1; DO 2").await?);
    assert_fails!(
        world.flow.transaction(two).await,
        Error::Database(_),
        "by itself"
    );
    let nothing = async |_: &Tx| Ok::<_, Error>(());
    assert_fails!(
        world.flow.within(aborted().await, nothing).await,
        Error::Conflict(_)
    );
    assert_eq!(
        (db.count("orders").await, db.count("onceflow_history").await),
        (1, 0)
    );
}

async fn a_node_sees_what_another_has_acknowledged(db: &Db) {
    let nodes = nodes(db).await;
    let [here, there] = [0, 1].map(|node| Tokens::new(&nodes[node].flow.leases()));
    nodes[0].insert_orders(0..300, OrderState::Created).await;
    for id in 0..300 {
        let token = here.issue("form").await.unwrap();
        there.spend("form", &token).await.unwrap();
        assert_eq!(kind(nodes[0].orders.fire(id, PAY)).await, Applied);
        assert_eq!(
            kind(nodes[1].orders.fire(id, OrderEvent::Ship)).await,
            Applied
        );
        assert_eq!(nodes[2].events(id).await, ["pay", "ship"]);
    }
}
