//! Neither late commands nor pruning read a long history over and over.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use onceflow::{OutcomeKind, Retention};
use sea_orm::EntityTrait;

use crate::engine::world::*;
use crate::support::{Db, own_sql};

on_each_database!(
    a_long_history_is_counted_once,
    a_counted_history_can_be_pruned_and_forgotten,
    pruning_passes_over_long_live_histories_once,
);

/// An order with 600 notes in its history.
async fn much_noted_order(db: &Db) -> World {
    let world = World::new(db).await;
    world.create_orders([1]).await;
    let notes = (0..600).map(|seq| world.orders.fire(1, note("")).key("notes", seq));
    assert_eq!(race(notes).await, [OutcomeKind::Applied; 600]);
    world
}

async fn a_long_history_is_counted_once(db: &Db) {
    let world = much_noted_order(db).await;
    let send = async |event| kind(world.orders.fire(1, event)).await;
    assert_eq!(send(OrderEvent::Ship).await, OutcomeKind::TooEarly);
    if !db.is_galera().await {
        // Any command that read these rows again would fail.
        db.execute("UPDATE onceflow_history SET cause = 'unreadable'")
            .await;
    }
    assert_eq!(send(pay(1)).await, OutcomeKind::Applied);
    assert_eq!(send(OrderEvent::Cancel).await, OutcomeKind::Applied);

    // Only the counted rows and the newer ones together show that the past is certain.
    assert_eq!(send(pay(2)).await, OutcomeKind::TooLate);
    assert_eq!(
        world.effects(1).await,
        [Effect::Confirm, Effect::Refund(Some(2))]
    );
    assert_eq!(db.count("onceflow_unsettled").await, 0);
}

async fn a_counted_history_can_be_pruned_and_forgotten(db: &Db) {
    let world = much_noted_order(db).await;
    let send = async |event| kind(world.orders.fire(1, event)).await;
    let deliver = async || {
        world
            .flow
            .workers()
            .relay(&world.orders, async |_| Ok(()))
            .drain()
            .await
            .unwrap()
    };
    assert_eq!(send(OrderEvent::Cancel).await, OutcomeKind::Applied);
    assert_eq!(send(pay(1)).await, OutcomeKind::TooLate);
    deliver().await;
    world
        .flow
        .fast_forward(Duration::from_hours(2))
        .await
        .unwrap();
    let retention = Retention {
        history: Some(Duration::from_hours(1)),
        ..Retention::default()
    };
    assert_eq!(world.flow.prune(retention).await.unwrap().history, 602);

    // An edge that was counted twice would leave a gap, and the payment would be listed.
    assert_eq!(send(pay(2)).await, OutcomeKind::TooLate);
    assert_eq!(
        world.effects(1).await.last(),
        Some(&Effect::Refund(Some(2)))
    );
    deliver().await;
    order::Entity::delete_by_id(1)
        .exec(&own_sql(&world.flow))
        .await
        .unwrap();
    assert!(world.orders.forget(1).await.unwrap());
    assert_eq!(db.count("onceflow_summaries WHERE edges <> '[]'").await, 0);
}

async fn pruning_passes_over_long_live_histories_once(db: &Db) {
    let world = World::new(db).await;
    world.create_orders(1..=3).await;
    // Each history doubles until it is longer than one transaction of a prune would take.
    let columns = "workflow, document, cause, event, occurrence, from_state, to_state, data, \
                   metadata, at_micros";
    let double =
        format!("INSERT INTO onceflow_history ({columns}) SELECT {columns} FROM onceflow_history");
    for _ in 0..14 {
        db.execute(&double).await;
    }
    let scans = Arc::new(AtomicUsize::new(0));
    let counter = scans.clone();
    db.flow.set_metric_callback(move |info| {
        let is_scan = info.statement.sql.contains("onceflow_history");
        counter.fetch_add(usize::from(is_scan), SeqCst);
    });
    let retention = Retention {
        history: Some(Duration::ZERO),
        ..Retention::default()
    };
    assert_eq!(db.flow.prune(retention).await.unwrap().history, 0);
    // One finds the three orders, one that there are no more, and one that there are no payments.
    assert_eq!(scans.load(SeqCst), 3);
}
