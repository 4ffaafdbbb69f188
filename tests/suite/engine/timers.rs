//! Timeouts.

use std::time::Duration;

use onceflow::OutcomeKind::*;
use onceflow::{Cause, Error};
use sea_orm::Set;

use super::world::*;
use crate::support::Db;

on_each_database!(
    a_timeout_that_fell_due_while_down_fires_once,
    leaving_disarms_and_only_the_timeouts_own_loop_rearms,
    an_earlier_visits_timer_never_fires,
    a_timeout_can_be_changed_for_a_row,
    a_refused_timeout_is_listed,
    an_unknown_timer_is_left_for_a_newer_process,
    a_payment_that_races_the_expiry_is_kept_or_refunded,
);

/// Lets time pass, and runs what falls due.
pub async fn pass(world: &World, minutes: u64) {
    world
        .flow
        .fast_forward(Duration::from_secs(minutes * 60))
        .await
        .unwrap();
    world.flow.workers().drain().await.unwrap();
}

async fn a_timeout_that_fell_due_while_down_fires_once(db: &Db) {
    let world = World::new(db).await;
    world.create_orders(0..200).await;
    world.flow.shutdown().await;
    db.flow
        .fast_forward(Duration::from_secs(3600))
        .await
        .unwrap();
    assert!(world.orders.timer_backlog().await.unwrap().lag >= Duration::from_secs(1800));

    let restarted = World::processes(db, 3).await;
    futures_util::future::join_all(restarted.iter().map(|process| pass(process, 0))).await;
    assert_eq!(
        db.count("onceflow_history WHERE event = 'expire'").await,
        200
    );
    assert_eq!(
        (
            db.count("orders WHERE state = 'cancelled' AND version = 1")
                .await,
            db.count("onceflow_due").await
        ),
        (200, 0)
    );
    assert_eq!(
        world.orders.history(7).await.unwrap()[1].cause,
        Cause::Timeout
    );
}

async fn leaving_disarms_and_only_the_timeouts_own_loop_rearms(db: &Db) {
    let world = World::new(db).await;
    world.create_orders(1..=3).await;
    pass(&world, 20).await;
    let commands = [(1, PAY), (2, note("x")), (3, OrderEvent::Hold)]
        .map(|(id, event)| world.orders.fire(id, event).key("a", id));
    assert_eq!(race(commands).await, [Applied; 3]);
    assert_eq!(world.orders.timer_backlog().await.unwrap().pending, 2);
    pass(&world, 11).await;
    assert_eq!(world.events(2).await, ["note", "expire"]);
    for _ in 0..2 {
        pass(&world, 24 * 60).await;
    }
    assert_eq!(world.events(1).await, ["pay"]);
    assert_eq!(world.events(3).await, ["hold", "remind", "remind"]);
}

async fn an_earlier_visits_timer_never_fires(db: &Db) {
    let (world, other) = (World::new(db).await, World::on(db.process().await));
    // The worker claims each timer while its order leaves and comes back.
    world.create_orders(0..100).await;
    db.flow
        .fast_forward(Duration::from_secs(1800))
        .await
        .unwrap();
    let leave_and_return = async {
        for id in 0..100 {
            race([OrderEvent::Hold, OrderEvent::Release].map(|event| {
                world
                    .orders
                    .fire(id, event.clone())
                    .key(format!("{event:?}"), id)
            }))
            .await;
        }
    };
    tokio::join!(pass(&other, 0), leave_and_return);
    for id in 0..100 {
        let events = world.events(id).await;
        assert!(
            events == ["expire"] || events == ["hold", "release"],
            "{events:?}"
        );
    }

    // A version of the application with no timeouts makes the same trip, and leaves the timer.
    world.create_orders([500]).await;
    db.execute("CREATE TABLE kept AS SELECT * FROM onceflow_due WHERE document = '500'")
        .await;
    db.execute("UPDATE kept SET at_micros = at_micros - 60000000")
        .await;
    for (version, event) in [(0, OrderEvent::Hold), (1, OrderEvent::Release)] {
        assert_eq!(
            kind(world.orders.fire(500, event).expect_version(version)).await,
            Applied
        );
    }
    db.execute("DELETE FROM onceflow_due").await;
    db.execute("INSERT INTO onceflow_due SELECT * FROM kept")
        .await;
    pass(&world, 31).await;
    assert_eq!(
        (world.order(500).await.state, db.count("onceflow_due").await),
        (OrderState::Created, 0)
    );
}

async fn a_timeout_can_be_changed_for_a_row(db: &Db) {
    let world = World::new(db).await;
    world.create_orders([1, 2]).await;
    world
        .orders
        .create(
            ("a", 3),
            order::ActiveModel {
                tenant: Set(PATIENT_TENANT),
                ..new_order(3)
            },
        )
        .await
        .unwrap();
    assert!(
        world
            .orders
            .set_timeout(2, OrderState::Created, Duration::MAX)
            .await
            .unwrap()
    );
    assert!(
        !world
            .orders
            .set_timeout(1, OrderState::Held, Duration::MAX)
            .await
            .unwrap()
    );
    assert_fails!(
        world
            .orders
            .set_timeout(1, OrderState::Paid, Duration::ZERO)
            .await,
        Error::Misuse(_)
    );
    for (minutes, cancelled) in [(29, 0), (2, 1), (260, 1), (10, 2), (1_000_000, 2)] {
        pass(&world, minutes).await;
        assert_eq!(
            db.count("orders WHERE state = 'cancelled'").await,
            cancelled
        );
    }
}

async fn a_refused_timeout_is_listed(db: &Db) {
    let world = World::new(db).await;
    world.create_orders([1, 2]).await;
    db.execute("UPDATE orders SET notes = 'frozen'").await;
    pass(&world, 31).await;
    db.execute("UPDATE orders SET notes = ''").await;
    let mut listed = world.orders.dead_letters(10).await.unwrap();
    listed.sort_by_key(|letter| letter.document);
    assert_eq!(
        (listed.len(), &*listed[0].error, &listed[0].effect),
        (2, r#"refused: "frozen""#, &None)
    );
    assert!(
        world.orders.retry(&listed[0].id).await.unwrap()
            && world.orders.discard(&listed[1].id).await.unwrap()
    );
    pass(&world, 31).await;
    assert_eq!(
        [world.order(1).await.state, world.order(2).await.state],
        [OrderState::Cancelled, OrderState::Created]
    );
}

async fn an_unknown_timer_is_left_for_a_newer_process(db: &Db) {
    let world = World::new(db).await;
    world.create_orders([1]).await;
    db.execute(r#"UPDATE onceflow_due SET payload = '["created","escalate"]'"#)
        .await;
    pass(&world, 31).await;
    let backlog = world.orders.timer_backlog().await.unwrap();
    assert_eq!(
        (backlog.pending, backlog.dead, world.order(1).await.state),
        (1, 0, OrderState::Created)
    );
}

async fn a_payment_that_races_the_expiry_is_kept_or_refunded(db: &Db) {
    let (world, other) = (World::new(db).await, World::on(db.process().await));
    world.create_orders(0..300).await;
    let (timers, mut paid, mut head_start) = (other.flow.workers(), 0, 0_u64);
    for id in 0..300 {
        assert!(
            world
                .orders
                .set_timeout(id, OrderState::Created, Duration::ZERO)
                .await
                .unwrap()
        );
        let payment = async {
            tokio::task::spawn_blocking(move || {
                std::thread::sleep(Duration::from_micros(head_start))
            })
            .await
            .unwrap();
            kind(world.orders.fire(id, pay(id))).await
        };
        let (outcome, expired) = tokio::join!(payment, timers.drain());
        expired.unwrap();
        let ending = (
            outcome,
            world.events(id).await.join(" "),
            world.effects(id).await,
        );
        let kept = ending == (Applied, "pay".into(), vec![Effect::Confirm]);
        assert!(
            kept || ending == (TooLate, "expire".into(), vec![Effect::Refund(Some(id))]),
            "{ending:?}"
        );
        // Whoever won is handicapped, so the two keep arriving together.
        head_start = if kept {
            head_start + 200
        } else {
            head_start.saturating_sub(200)
        };
        paid += i32::from(kept);
    }
    assert!((1..300).contains(&paid), "both endings were seen");
}
