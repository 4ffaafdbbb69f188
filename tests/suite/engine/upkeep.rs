//! Adopting a table, and pruning.

use std::time::Duration;

use onceflow::OutcomeKind::*;
use onceflow::{Outcome, Retention};
use sea_orm::ColumnTrait;

use super::timers::pass;
use super::world::*;
use crate::support::Db;

on_each_database!(
    old_rows_are_surveyed_and_armed_only_on_request,
    pruning_spares_what_is_young_live_or_pending
);

async fn old_rows_are_surveyed_and_armed_only_on_request(db: &Db) {
    let world = World::new(db).await;
    world.insert_orders(0..50, OrderState::Created).await;
    world.insert_orders(50..53, OrderState::Paid).await;
    db.execute("UPDATE orders SET state = 'PAID' WHERE id = 52")
        .await;
    pass(&world, 60).await;
    let survey = async || {
        let states = world.orders.survey().await.unwrap().states.into_iter();
        let mut states: Vec<_> = states
            .map(|count| {
                (
                    count.stored.unwrap(),
                    count.state,
                    count.rows,
                    count.unarmed,
                )
            })
            .collect();
        states.sort_by(|a, b| a.0.cmp(&b.0));
        states
    };
    let (created, paid) = (Some(OrderState::Created), Some(OrderState::Paid));
    assert_eq!(
        survey().await,
        [
            ("PAID".into(), None, 1, 0),
            ("created".into(), created, 50, 50),
            ("paid".into(), paid, 2, 0)
        ]
    );

    let arm = || world.orders.arm_timers(order::Column::Id.gte(20)).chunk(10);
    assert_eq!(arm().next().await.unwrap().unwrap().applied, 10);
    pass(&world, 20).await;
    assert_eq!(
        arm().run().await.unwrap().applied,
        20,
        "it resumes, and leaves the first deadlines alone"
    );
    assert_eq!(survey().await[1].3, 20);
    for expired in [10, 30] {
        pass(&world, 16).await;
        assert_eq!(db.count("orders WHERE state = 'cancelled'").await, expired);
    }
}

async fn pruning_spares_what_is_young_live_or_pending(db: &Db) {
    let world = World::new(db).await;
    world.insert_orders(0..1300, OrderState::Created).await;
    let send = async |ids: std::ops::Range<i64>, event: fn(i64) -> OrderEvent| {
        let commands = ids.map(|id| {
            world
                .orders
                .fire(id, event(id))
                .key(format!("{:?}", event(0)), id)
        });
        assert!(
            world
                .orders
                .fire_all(commands)
                .await
                .into_iter()
                .all(|outcome| outcome.is_ok())
        );
    };
    send(0..1300, pay).await;
    send(100..1300, |_| OrderEvent::Ship).await;
    world
        .flow
        .workers()
        .relay(&world.orders, async |_| Ok(()))
        .drain()
        .await
        .unwrap();
    send(100..101, |_| pay(-1)).await;

    let keep = |age| Retention {
        receipts: Some(age),
        effects: Some(age),
        history: Some(age),
    };
    assert_eq!(
        db.flow
            .prune(keep(Duration::from_secs(3600)))
            .await
            .unwrap(),
        Default::default()
    );
    assert_eq!(
        db.flow.prune(Retention::default()).await.unwrap(),
        Default::default()
    );
    tokio::time::sleep(Duration::from_millis(2)).await;
    let pruned = tokio::spawn({
        let flow = db.flow.clone();
        async move { flow.prune(keep(Duration::ZERO)).await }
    });
    let pruned = pruned.await.unwrap().unwrap();
    assert_eq!(
        (pruned.receipts, pruned.effects, pruned.history),
        (2501, 1300, 2 * 1199)
    );
    assert_eq!(
        (world.events(5).await.len(), world.events(100).await.len()),
        (1, 2)
    );
    assert_eq!(world.effects(100).await, [Effect::Refund(Some(-1))]);

    assert_eq!(kind(world.orders.fire(5, pay(5))).await, AlreadyDone);
    assert_eq!(kind(world.orders.fire(200, pay(200))).await, AlreadyDone);
    let second = world.orders.fire(200, pay(-2)).await.unwrap();
    assert!(matches!(
        second,
        Outcome::TooLate {
            uncertain: false,
            ..
        }
    ));
    assert_eq!(world.effects(200).await, [Effect::Refund(Some(-2))]);
}
