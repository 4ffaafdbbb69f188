//! One command at a time, and races between them.

use onceflow::OutcomeKind::*;
use onceflow::{Cause, Error, Outcome};
use sea_orm::{EntityTrait, PaginatorTrait, QueryFilter, Set};

use super::world::*;
use crate::support::{Db, own_sql};

on_each_database!(
    a_webhook_and_a_redirect_pay_once,
    a_slow_failure_changes_nothing,
    an_early_capture_applies_when_sent_again,
    a_payment_after_a_cancel_depends_on_the_history,
    racing_refunds_never_exceed_the_capture,
    partial_refunds_apply_once_each,
    a_result_from_an_earlier_visit_is_stale,
    a_transition_writes_version_time_and_metadata,
    an_unknown_state_fails_only_its_own_command,
    a_rule_cannot_set_the_state_itself,
    force_is_guarded_and_marked,
    a_second_create_returns_the_first,
    queries_follow_the_graph,
);

async fn a_webhook_and_a_redirect_pay_once(db: &Db) {
    let (world, others) = (World::new(db).await, World::processes(db, 2).await);
    world.create_orders(0..30).await;
    for id in 0..30 {
        let event = if id % 2 == 0 { PAY } else { pay(id) };
        let sources = others.iter().zip(["webhook", "redirect"]);
        let kinds = race(
            sources.map(|(process, source)| process.orders.fire(id, event.clone()).key(source, id)),
        )
        .await;
        assert_eq!(kinds, [Applied, AlreadyDone]);
        assert_eq!(world.events(id).await, ["pay"]);
        assert_eq!(world.effects(id).await, [Effect::Confirm]);
    }
}

async fn a_slow_failure_changes_nothing(db: &Db) {
    let world = World::new(db).await;
    world.create_orders([1]).await;
    assert_eq!(kind(world.orders.fire(1, PAY)).await, Applied);
    let before = world.order(1).await;
    let late = world.orders.fire(1, OrderEvent::Expire).await.unwrap();
    assert_eq!(
        late,
        Outcome::TooLate {
            state: OrderState::Paid,
            version: Some(1),
            uncertain: false,
            is_replay: false
        }
    );
    assert_eq!(world.order(1).await, before);
}

async fn an_early_capture_applies_when_sent_again(db: &Db) {
    let world = World::new(db).await;
    world.insert_payments([1], PaymentState::Pending).await;
    let capture = || {
        world
            .payments
            .fire(1, PaymentEvent::Capture(Then::PayOrderIfThere))
            .key("bank", 1)
    };
    assert_eq!(
        [kind(capture()).await, kind(capture()).await],
        [TooEarly, TooEarly]
    );
    let recorded = world.payments.untimely_of(1).await.unwrap();
    assert_eq!(
        recorded
            .iter()
            .map(|r| (&*r.event, r.outcome, &*r.state))
            .collect::<Vec<_>>(),
        [("capture", TooEarly, "pending")]
    );
    assert_eq!(
        kind(world.payments.fire(1, PaymentEvent::Authorize)).await,
        Applied
    );
    assert_eq!(kind(capture()).await, Applied);
}

async fn a_payment_after_a_cancel_depends_on_the_history(db: &Db) {
    let world = World::new(db).await;
    world.create_orders([1, 2]).await;
    assert_eq!(kind(world.orders.fire(2, PAY)).await, Applied);
    assert_eq!(
        race([1, 2].map(|id| world.orders.fire(id, OrderEvent::Cancel))).await,
        [Applied, Applied]
    );
    assert_eq!(kind(world.orders.fire(1, PAY)).await, TooLate);
    assert_eq!(kind(world.orders.fire(2, PAY)).await, AlreadyDone);
    let recorded = world.orders.untimely(10).await.unwrap();
    assert_eq!(
        recorded
            .iter()
            .map(|r| (r.document, r.outcome, r.uncertain))
            .collect::<Vec<_>>(),
        [(1, TooLate, false)]
    );
    assert_eq!(world.effects(1).await, [Effect::Refund(None)]);
}

async fn racing_refunds_never_exceed_the_capture(db: &Db) {
    let (world, others) = (World::new(db).await, World::processes(db, 2).await);
    world.insert_payments(0..20, PaymentState::Captured).await;
    for id in 0..20 {
        let (cents, loser) = if id % 2 == 0 {
            (60, Refused)
        } else {
            (100, TooLate)
        };
        let refunds = others
            .iter()
            .enumerate()
            .map(|(n, process)| process.payments.fire(id, refund(cents)).key(n, id));
        assert_eq!(race(refunds).await, [Applied, loser]);
        assert_eq!(world.payment(id).await.cents, 100 - cents);
    }
}

async fn partial_refunds_apply_once_each(db: &Db) {
    let world = World::new(db).await;
    world.insert_payments([1], PaymentState::Captured).await;
    for (seq, is_replay) in [(1, false), (2, false), (1, true), (2, true)] {
        let outcome = world
            .payments
            .fire(1, refund(10))
            .key("staff", seq)
            .await
            .unwrap();
        assert_eq!((outcome.kind(), outcome.is_replay()), (Applied, is_replay));
    }
    assert_fails!(
        world.payments.fire(1, refund(10)).await,
        Error::NeedsKey { .. },
        "refund"
    );
    assert_eq!(world.payment(1).await.cents, 80);
}

async fn a_result_from_an_earlier_visit_is_stale(db: &Db) {
    let world = World::new(db).await;
    world.create_orders([1]).await;
    for (version, event) in [(0, OrderEvent::Hold), (1, OrderEvent::Release)] {
        assert_eq!(
            kind(world.orders.fire(1, event).expect_version(version)).await,
            Applied
        );
    }
    let stale = world
        .orders
        .fire(1, PAY)
        .expect_version(0)
        .key("run", 1)
        .await
        .unwrap();
    assert_eq!(
        stale,
        Outcome::VersionChanged {
            state: OrderState::Created,
            version: Some(2)
        }
    );
    assert_eq!(world.flow.receipt(("run", 1)).await.unwrap(), None);
    assert_fails!(
        world
            .payments
            .fire(1, PaymentEvent::Fail)
            .expect_version(0)
            .await,
        Error::Misuse(_),
        "VERSION"
    );
}

async fn a_transition_writes_version_time_and_metadata(db: &Db) {
    let world = World::new(db).await;
    world.insert_orders([1], OrderState::Created).await;
    let text = "'); DROP TABLE orders; -- ? $1 \\ é🙂";
    let command = async {
        world
            .orders
            .fire(1, note(text))
            .key(text, text)
            .metadata("who", text)
            .await
    };
    assert_eq!(
        kind(onceflow::with_metadata("request", 7, command)).await,
        Applied
    );
    let (row, history) = (world.order(1).await, world.orders.history(1).await.unwrap());
    assert_eq!((row.version, &*row.notes), (1, text));
    assert!(
        (row.updated_at.unwrap() - history[0].at)
            .abs()
            .num_milliseconds()
            <= 1000
    );
    assert_eq!(history[0].data, text);
    assert_eq!(
        serde_json::json!(history[0].metadata),
        serde_json::json!({"who": text, "request": 7})
    );
}

async fn an_unknown_state_fails_only_its_own_command(db: &Db) {
    let world = World::new(db).await;
    world.insert_orders(1..=3, OrderState::Created).await;
    db.execute("UPDATE orders SET state = 'PAID' WHERE id = 2")
        .await;
    let outcomes = world
        .orders
        .fire_all((1..=3).map(|id| world.orders.fire(id, PAY)))
        .await;
    let [first, second, third] = outcomes.into_vec().try_into().unwrap();
    assert_eq!(
        [first.unwrap().kind(), third.unwrap().kind()],
        [Applied, Applied]
    );
    assert_fails!(
        second,
        Error::UnknownState { .. },
        r#"row `2` of table `orders` has the state "PAID""#
    );
}

async fn a_rule_cannot_set_the_state_itself(db: &Db) {
    let world = World::new(db).await;
    world.insert_orders([1], OrderState::Created).await;
    assert_fails!(
        world.orders.fire(1, note("cheat")).key("a", 1).await,
        Error::Misuse(_),
        "changed `state`"
    );
    assert_eq!(world.order(1).await.state, OrderState::Created);
}

async fn force_is_guarded_and_marked(db: &Db) {
    use OrderState::*;
    let world = World::new(db).await;
    world.create_orders([1]).await;
    let force = |from, to| kind(world.orders.force(1, from, to, "ops", "paid in cash"));
    assert_eq!(force(Paid, Shipped).await, VersionChanged);
    assert_eq!(
        [force(Created, Paid).await, force(Created, Paid).await],
        [Applied, AlreadyDone]
    );
    let forced = world.orders.history(1).await.unwrap().pop().unwrap();
    assert_eq!(
        (forced.cause, forced.event, &forced.metadata["why"]),
        (Cause::Force, None, &"paid in cash".into())
    );
    assert_eq!(
        (world.order(1).await.version, db.count("onceflow_due").await),
        (1, 0)
    );

    let maybe_that_one = world.orders.fire(1, pay(5)).await.unwrap();
    assert!(matches!(
        maybe_that_one,
        Outcome::TooLate {
            uncertain: true,
            ..
        }
    ));
    assert_eq!(force(Paid, Created).await, Applied);
    assert_eq!(world.orders.timer_backlog().await.unwrap().pending, 1);
}

async fn a_second_create_returns_the_first(db: &Db) {
    let (world, others) = (World::new(db).await, World::processes(db, 4).await);
    let create = |(id, process): (i64, World)| {
        tokio::spawn(async move { process.orders.create(("web", "A-1"), new_order(id)).await })
    };
    let created = futures_util::future::join_all((1..).zip(others).map(create)).await;
    let created: Vec<_> = created
        .into_iter()
        .map(|created| created.unwrap().unwrap())
        .collect();
    assert_eq!(
        created.iter().filter(|created| !created.is_replay).count(),
        1
    );
    assert!(created.iter().all(
        |each| each.value.id == created[0].value.id && each.value.state == OrderState::Created
    ));
    assert_eq!(
        [
            db.count("orders").await,
            db.count("onceflow_history").await,
            db.count("onceflow_due").await
        ],
        [1, 1, 1]
    );

    let foreign = order::ActiveModel {
        tenant: Set(2),
        ..new_order(9)
    };
    assert_fails!(
        world.orders.create(("web", "A-1"), foreign).await,
        Error::KeyReused
    );
    let paid = order::ActiveModel {
        state: Set(OrderState::Paid),
        ..new_order(9)
    };
    assert_fails!(
        world.orders.create(("web", "A-2"), paid).await,
        Error::Misuse(_),
        "starts in Created"
    );
}

async fn queries_follow_the_graph(db: &Db) {
    let world = World::new(db).await;
    for (id, state) in [
        (1, OrderState::Created),
        (2, OrderState::Paid),
        (3, OrderState::Shipped),
    ] {
        world.insert_orders([id], state).await;
    }
    let count = async |filter| {
        order::Entity::find()
            .filter(filter)
            .count(&own_sql(&db.flow))
            .await
            .unwrap()
    };
    assert_eq!(count(world.orders.can_take(&OrderEvent::Cancel)).await, 2);
    assert_eq!(
        count(world.orders.in_states([OrderState::Shipped])).await,
        1
    );
    assert_eq!(count(world.orders.in_states([])).await, 0);
    assert_eq!(
        world.orders.legal_events(2).await.unwrap(),
        Some(vec!["ship", "cancel"])
    );
    db.execute("UPDATE orders SET deleted = true WHERE id = 2")
        .await;
    assert_eq!(world.orders.legal_events(2).await.unwrap(), None);
    assert_eq!(kind(world.orders.fire(2, OrderEvent::Ship)).await, NotFound);
}
