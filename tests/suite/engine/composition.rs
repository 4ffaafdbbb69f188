//! Occurrences, owners, and one document moving another.

use onceflow::OutcomeKind::*;
use onceflow::{Error, Outcome};

use super::world::PaymentEvent::Capture;
use super::world::*;
use crate::support::Db;

on_each_database!(
    a_late_payment_is_refunded_once_however_it_is_reported,
    a_second_payment_is_refunded_and_a_refund_applies_once,
    without_history_a_late_payment_is_uncertain,
    a_refunded_payment_stays_late_after_a_force,
    a_forced_document_still_has_its_past,
    a_nested_outcome_that_is_not_final_frees_the_key,
    apply_is_undone_when_it_refuses_fails_or_panics,
    the_wrong_tenant_learns_nothing,
);

async fn a_late_payment_is_refunded_once_however_it_is_reported(db: &Db) {
    let (world, others) = (World::new(db).await, World::processes(db, 4).await);
    world.create_orders([1]).await;
    assert_eq!(
        kind(world.orders.fire(1, OrderEvent::Cancel)).await,
        Applied
    );
    let report = |n: usize| match others[n % 4].orders.fire(1, pay(7)) {
        command if n.is_multiple_of(3) => command,
        command => command.key("bank", n),
    };
    assert_eq!(race((0..100).map(report)).await, [TooLate; 100]);
    assert_eq!(world.effects(1).await, [Effect::Refund(Some(7))]);
    assert_eq!(kind(world.orders.fire(1, pay(8))).await, TooLate);
    assert_eq!(
        world.effects(1).await,
        [Effect::Refund(Some(7)), Effect::Refund(Some(8))]
    );
    assert_eq!(world.orders.untimely_of(1).await.unwrap().len(), 2);
}

async fn a_second_payment_is_refunded_and_a_refund_applies_once(db: &Db) {
    let world = World::new(db).await;
    world.create_orders([1]).await;
    for (payment, expected) in [(1, Applied), (2, TooLate), (1, AlreadyDone)] {
        assert_eq!(kind(world.orders.fire(1, pay(payment))).await, expected);
    }
    assert_eq!(
        world.effects(1).await,
        [Effect::Confirm, Effect::Refund(Some(2))]
    );

    world.insert_payments([1], PaymentState::Captured).await;
    let refund = PaymentEvent::Refund {
        cents: 10,
        id: Some("r1".into()),
    };
    let reports = [
        refund.clone(),
        refund,
        PaymentEvent::Chargeback {
            cents: 10,
            id: "r1".into(),
        },
    ];
    let reports = reports
        .into_iter()
        .enumerate()
        .map(|(seq, event)| world.payments.fire(1, event).key("bank", seq));
    assert_eq!(race(reports).await, [Applied, AlreadyDone, AlreadyDone]);
    assert_eq!(world.payment(1).await.cents, 90);
}

async fn without_history_a_late_payment_is_uncertain(db: &Db) {
    let world = World::new(db).await;
    world.insert_orders([1, 2], OrderState::Cancelled).await;
    // Its history begins after the payment.
    world.insert_orders([3], OrderState::Paid).await;
    assert_eq!(
        kind(world.orders.fire(3, OrderEvent::Cancel)).await,
        Applied
    );
    // Its payment is in the history, but nothing says which one that was.
    world.create_orders([4]).await;
    assert_eq!(kind(world.orders.fire(4, PAY)).await, Applied);

    for (id, event) in [(1, PAY), (2, pay(5)), (3, pay(5)), (4, pay(5)), (2, pay(5))] {
        let outcome = world.orders.fire(id, event).await.unwrap();
        assert!(
            matches!(
                outcome,
                Outcome::TooLate {
                    uncertain: true,
                    ..
                }
            ),
            "{id}: {outcome:?}"
        );
    }
    assert_eq!(
        db.count("onceflow_outbox WHERE effect LIKE '%Refund%'")
            .await,
        0
    );
    let listed = world.orders.untimely(10).await.unwrap();
    assert!(listed.len() == 4 && listed.iter().all(|record| record.uncertain));
}

async fn a_refunded_payment_stays_late_after_a_force(db: &Db) {
    let world = World::new(db).await;
    world.create_orders([1]).await;
    assert_eq!(
        race([OrderEvent::Cancel, pay(1)].map(|event| world.orders.fire(1, event))).await,
        [Applied, TooLate]
    );
    assert_eq!(
        kind(world.orders.force(
            1,
            OrderState::Cancelled,
            OrderState::Created,
            "ops",
            "reopened"
        ))
        .await,
        Applied
    );
    assert_eq!(kind(world.orders.fire(1, pay(1))).await, TooLate);
    assert_eq!(kind(world.orders.fire(1, pay(2))).await, Applied);
    assert_eq!(
        world.effects(1).await,
        [Effect::Refund(Some(1)), Effect::Confirm]
    );
}

async fn a_nested_outcome_that_is_not_final_frees_the_key(db: &Db) {
    let world = World::new(db).await;
    world
        .insert_payments([1, 2], PaymentState::Authorized)
        .await;
    let capture = || {
        world
            .payments
            .fire(1, Capture(Then::PayOrder))
            .key("bank", 1)
            .metadata("who", "bank")
    };
    let error = capture().await.unwrap_err();
    assert!(
        matches!(
            error,
            Error::Unspent {
                workflow: "order",
                outcome: NotFound
            }
        ) && error.is_retryable()
    );
    assert_eq!(
        db.count("onceflow_history").await + db.count("onceflow_receipts").await,
        0
    );

    world.create_orders([1]).await;
    assert_eq!(kind(capture()).await, Applied);
    assert_eq!(
        (world.order(1).await.state, world.payment(1).await.state),
        (OrderState::Paid, PaymentState::Captured)
    );
    assert_eq!(
        world.orders.history(1).await.unwrap()[1].metadata["who"],
        "bank"
    );
    assert_eq!(
        kind(world.payments.fire(2, Capture(Then::PayOrderIfThere))).await,
        Applied
    );
}

async fn apply_is_undone_when_it_refuses_fails_or_panics(db: &Db) {
    let world = World::new(db).await;
    world.insert_payments(1..=6, PaymentState::Authorized).await;
    world.insert_orders(1..=5, OrderState::Created).await;
    world.insert_orders([6], OrderState::Cancelled).await;
    let capture = |id: i64, then| world.payments.fire(id, Capture(then)).key("bank", id);
    // Alone, and then all at once.
    for together in [false, true] {
        let bad_sql = || "SELECT nonsense".to_owned();
        let thens = [
            Then::PayThenRefuse,
            Then::PayThenPanic,
            Then::Reenter,
            Then::Sql(bad_sql()),
            Then::SwallowSql(bad_sql()),
            Then::InsistOnPaying,
        ];
        let mut results = Vec::new();
        for chunk in (1..)
            .zip(thens)
            .collect::<Vec<_>>()
            .chunks(if together { 6 } else { 1 })
        {
            results.extend(
                world
                    .payments
                    .fire_all(chunk.iter().map(|(id, then)| capture(*id, then.clone())))
                    .await,
            );
        }
        let [refused, panicked, reentered, failed, swallowed, late] = results.try_into().unwrap();
        let state = PaymentState::Authorized;
        assert_eq!(
            refused.unwrap(),
            Outcome::Refused {
                reason: -1,
                state,
                version: None,
                is_replay: together
            }
        );
        assert_fails!(panicked, Error::Panicked(_), "Applied");
        assert_fails!(reentered, Error::Misuse(_), "same document");
        assert_fails!(failed, Error::Database(_), "nonsense");
        assert_fails!(swallowed, Error::Database(_), "nonsense");
        assert_fails!(late, Error::NotApplied(TooLate));
    }
    assert_eq!(
        (
            db.count("payments WHERE state = 'authorized'").await,
            db.count("onceflow_receipts").await
        ),
        (6, 1)
    );
    assert_eq!(
        db.count("onceflow_history").await
            + db.count("onceflow_outbox").await
            + db.count("onceflow_untimely").await,
        0
    );
}

async fn the_wrong_tenant_learns_nothing(db: &Db) {
    let world = World::new(db).await;
    world.create_orders([1]).await;
    let send = |tenant: i64, seq: i32| world.orders.fire(1, PAY).owner(tenant).key("api", seq);
    assert_eq!(kind(send(1, 1)).await, Applied);
    assert_eq!(
        send(2, 2).await.unwrap(),
        Outcome::NotFound { is_parked: false }
    );
    assert_eq!(
        send(2, 2).expect_version(9).await.unwrap(),
        Outcome::NotFound { is_parked: false }
    );
    assert_fails!(send(2, 1).await, Error::KeyReused);
    assert_fails!(
        world.orders.fire(1, PAY).owner(None::<i32>).await,
        Error::Misuse(_)
    );
    assert_fails!(
        world.payments.fire(1, PaymentEvent::Fail).owner(1).await,
        Error::Misuse(_),
        "OWNER"
    );
}

async fn a_forced_document_still_has_its_past(db: &Db) {
    use PaymentState::{Authorized, Captured, Failed};
    let world = World::new(db).await;
    // No path to `Failed` takes a capture. The first has one in its history, and the second may have.
    world.insert_payments([1], Authorized).await;
    world.insert_payments([2], Captured).await;
    let capture = |id| world.payments.fire(id, Capture(Then::PayOrderIfThere));
    assert_eq!(kind(capture(1)).await, Applied);
    assert_eq!(
        race([1, 2].map(|id| world.payments.force(id, Captured, Failed, "ops", "fraud"))).await,
        [Applied; 2]
    );
    assert_eq!(kind(capture(1)).await, AlreadyDone);
    assert!(matches!(
        capture(2).await.unwrap(),
        Outcome::TooLate {
            uncertain: true,
            ..
        }
    ));
}
