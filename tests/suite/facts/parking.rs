//! A fact that comes early waits, and is judged again when its document moves or appears.

use futures_util::future::join_all;
use onceflow::OutcomeKind::*;
use onceflow::{Outcome, Why};
use serde_json::json;

use super::desk::*;
use super::orders::*;
use crate::support::Db;

on_each_database!(
    running_workers_apply_early_facts_that_are_never_sent_again,
    a_parked_payment_keeps_its_data_and_metadata_and_spends_its_key,
    a_sender_that_retries_a_parked_payment_pays_once,
    retries_that_race_the_workers_pay_once,
    of_two_parked_payments_the_first_applies_and_the_second_is_returned,
    a_parked_payment_survives_a_restart,
    a_parked_payment_beats_an_expiry_that_is_also_due,
    a_row_that_plain_sql_inserts_or_moves_gets_its_parked_facts,
    a_command_that_is_no_fact_is_parked_only_on_request,
    a_fact_for_the_wrong_owner_leaves_no_trace,
    a_parked_payment_never_reaches_a_row_that_appears_with_another_owner,
    another_owners_payment_can_be_reported_rightly_until_it_is_resolved,
    a_parked_command_that_keeps_failing_delays_no_other,
);

async fn running_workers_apply_early_facts_that_are_never_sent_again(db: &Db) {
    let shop = shop(db, Orders).await;
    let worker = Desk::on(db.process().await, Orders);
    let story = async {
        // The refund is before its payment, which is before its order.
        assert_is!(
            shop.report(1, refund(3, 30)).await,
            Outcome::NotFound { is_parked: true }
        );
        assert_is!(
            shop.report(1, pay(7)).await,
            Outcome::NotFound { is_parked: true }
        );
        shop.place(2, []).await;
        assert_is!(
            shop.report(2, refund(3, 30)).await,
            Outcome::TooEarly {
                is_parked: true,
                ..
            }
        );
        shop.place(1, []).await;
        shop.report(2, pay(7)).await.applied().unwrap();
        eventually(async || shop.count_parked().await == 0).await;
    };
    worker.flow.workers().run_until(story).await.unwrap();

    shop.pass(PAST_THE_DEADLINE).await;
    for id in [1, 2] {
        let order = shop.row(id).await;
        assert_eq!((order.state, order.cents), (OrderState::Paid, 70));
        assert_eq!(shop.effects(id).await, [Effect::Confirm(7)]);
    }
    assert_eq!(shop.listed().await, []);
}

async fn a_parked_payment_keeps_its_data_and_metadata_and_spends_its_key(db: &Db) {
    let shop = shop(db, Orders).await;
    let command = shop.documents.fire(1, pay(7)).key("test", "hook");
    let outcome = command
        .metadata("who", "bank")
        .owner(CUSTOMER)
        .await
        .unwrap();
    assert!(outcome.is_parked() && outcome.is_settled_or_parked());
    let parked = shop.documents.parked(10).await.unwrap().remove(0);
    assert_eq!(
        (
            parked.document,
            &*parked.event,
            parked.occurrence.as_deref()
        ),
        (1, "pay", Some("p7"))
    );
    assert_eq!(parked.data, json!({"payment": 7, "cents": 100}));
    assert_eq!(parked.metadata["who"], "bank");
    assert_eq!((parked.deadline.unwrap() - parked.at).to_std(), Ok(3 * DAY));
    assert_eq!(shop.flow.receipt(("test", "hook")).await.unwrap(), None);

    shop.place(1, []).await;
    shop.work().await;
    let paid = shop.documents.history(1).await.unwrap().remove(1);
    assert_eq!((paid.data, paid.metadata), (parked.data, parked.metadata));
    assert_is!(
        shop.send(1, pay(7), "hook").await,
        Outcome::Applied {
            is_replay: true,
            ..
        }
    );
    let other = shop.documents.fire(1, pay(8)).key("test", "hook");
    assert_is!(other.owner(CUSTOMER).await, Err(onceflow::Error::KeyReused));
}

async fn a_sender_that_retries_a_parked_payment_pays_once(db: &Db) {
    let shop = shop(db, Orders).await;
    for (id, last_key) in [(1, "first"), (2, "third")] {
        let send = async |key| shop.send(id, pay(7), &format!("{id} {key}")).await;
        for key in ["first", "first", "second"] {
            assert!(send(key).await.is_parked());
        }
        shop.place(id, []).await;
        // This one is there before the workers are.
        assert_is!(send(last_key).await.kind(), Applied | AlreadyDone);
        shop.pass(PAST_THE_DEADLINE).await;
        for key in ["first", "second", "third"] {
            assert_is!(
                send(key).await,
                Outcome::Applied {
                    is_replay: true,
                    ..
                } | Outcome::AlreadyDone { .. }
            );
        }
        assert_eq!(shop.effects(id).await, [Effect::Confirm(7)]);
    }
    assert_eq!(
        (shop.count_parked().await, shop.listed().await),
        (0, vec![])
    );
}

async fn retries_that_race_the_workers_pay_once(db: &Db) {
    let shop = shop(db, Orders).await;
    let other = Desk::on(db.process().await, Orders);
    let story = async |id: i64| {
        let key = format!("hook {id}");
        // The order is created while its payment is being parked. Only odd ones are sent again.
        _ = tokio::join!(other.send(id, pay(id), &key), shop.place(id, []));
        if id % 2 == 1 {
            _ = tokio::join!(other.send(id, pay(id), &key), shop.report(id, pay(id)));
        }
    };
    let stories = async {
        join_all((0..40).map(story)).await;
        eventually(async || shop.count_parked().await == 0).await;
    };
    shop.flow.workers().run_until(stories).await.unwrap();
    for id in 0..40 {
        assert_eq!(shop.effects(id).await, [Effect::Confirm(id)]);
    }
}

async fn of_two_parked_payments_the_first_applies_and_the_second_is_returned(db: &Db) {
    let shop = shop(db, Orders).await;
    for payment in [9, 7] {
        assert!(shop.report(1, pay(payment)).await.is_parked());
    }
    shop.place(1, []).await;
    shop.work().await;
    assert_eq!(
        shop.effects(1).await,
        [Effect::Confirm(9), Effect::Return(7)]
    );
}

async fn a_parked_payment_survives_a_restart(db: &Db) {
    let before = shop(db, Orders).await;
    assert!(before.report(1, pay(7)).await.is_parked());
    before.work().await;
    before.flow.shutdown().await;

    let after = Desk::on(db.process().await, Orders);
    assert_eq!(after.count_parked().await, 1);
    after.place(1, []).await;
    after.work().await;
    assert_eq!(after.effects(1).await, [Effect::Confirm(7)]);
}

async fn a_parked_payment_beats_an_expiry_that_is_also_due(db: &Db) {
    let shop = shop(db, Orders).await;
    // The workers are down meanwhile, the second time for longer than a payment may wait.
    for (ids, downtime) in [(0..30, HOUR), (30..60, PAST_THE_DEADLINE)] {
        join_all(ids.clone().map(|id| shop.report(id, pay(id)))).await;
        join_all(ids.clone().map(|id| shop.place(id, []))).await;
        shop.pass(downtime).await;
        for id in ids {
            assert_eq!(shop.row(id).await.state, OrderState::Paid, "order {id}");
            assert_eq!(shop.effects(id).await, [Effect::Confirm(id)]);
        }
    }
}

async fn a_row_that_plain_sql_inserts_or_moves_gets_its_parked_facts(db: &Db) {
    let shop = shop(db, Orders).await;
    shop.place(2, []).await;
    assert!(shop.report(1, pay(7)).await.is_parked());
    assert!(shop.report(2, refund(3, 30)).await.is_parked());
    shop.work().await;
    assert_eq!(shop.count_parked().await, 2);

    insert_order(db, 1, "open", CUSTOMER).await;
    shop.work().await;
    assert_eq!(shop.effects(1).await, [Effect::Confirm(7)]);

    let story = async {
        db.execute("UPDATE orders SET state = 'paid' WHERE id = 2")
            .await;
        eventually(async || shop.row(2).await.cents == 70).await;
    };
    shop.flow.workers().run_until(story).await.unwrap();
    assert_eq!(shop.count_parked().await, 0);
}

async fn a_command_that_is_no_fact_is_parked_only_on_request(db: &Db) {
    let shop = shop(db, Orders).await;
    let command = |id| shop.documents.fire(id, ship("1 High St")).owner(CUSTOMER);
    shop.place(1, []).await;
    shop.place(2, []).await;
    let early = command(1).await.unwrap();
    assert!(!early.is_settled_or_parked());
    assert_is!(
        early,
        Outcome::TooEarly {
            is_parked: false,
            ..
        }
    );
    assert_is!(command(3).await, Ok(Outcome::NotFound { is_parked: false }));
    assert_is!(
        command(2).park().await,
        Ok(Outcome::TooEarly {
            is_parked: true,
            ..
        })
    );
    assert_is!(
        command(4).park().await,
        Ok(Outcome::NotFound { is_parked: true })
    );

    shop.place(3, []).await;
    shop.place(4, []).await;
    join_all((1..=4).map(|id| shop.report(id, pay(7)))).await;
    shop.work().await;
    for (id, state) in (1..).zip([OrderState::Paid, OrderState::Shipped].repeat(2)) {
        assert_eq!(shop.row(id).await.state, state, "order {id}");
    }
}

async fn a_fact_for_the_wrong_owner_leaves_no_trace(db: &Db) {
    let shop = shop(db, Orders).await;
    for id in 1..=2 {
        shop.place(id, []).await;
    }
    shop.place(3, [OrderEvent::Cancel]).await;
    db.execute("UPDATE orders SET is_deleted = TRUE WHERE id = 2")
        .await;
    // For the owner these would be applied, refused, early, hidden and late.
    for (id, event) in [
        (1, pay(7)),
        (1, underpay(8, 1)),
        (1, refund(3, 1)),
        (2, pay(7)),
        (3, pay(7)),
    ] {
        let command = shop
            .documents
            .fire(id, event)
            .key("stranger", fresh())
            .park();
        assert_is!(
            command.owner(STRANGER).await,
            Ok(Outcome::NotFound { is_parked: false })
        );
    }
    for table in [
        "parked",
        "untimely",
        "unsettled",
        "occurrences",
        "outbox",
        "receipts WHERE source = 'stranger'",
    ] {
        assert_eq!(db.count(&format!("onceflow_{table}")).await, 0, "{table}");
    }
}

async fn a_parked_payment_never_reaches_a_row_that_appears_with_another_owner(db: &Db) {
    let shop = shop(db, Orders).await;
    for id in [1, 2] {
        let command = shop.documents.fire(id, pay(id)).owner(STRANGER);
        assert!(command.await.unwrap().is_parked());
    }
    // The owner's own report of the same payment is not lost behind the stranger's.
    assert!(shop.report(2, pay(2)).await.is_parked());
    insert_order(db, 1, "open", CUSTOMER).await;
    insert_order(db, 2, "open", CUSTOMER).await;
    shop.work().await;
    shop.pass(PAST_THE_DEADLINE).await;

    assert_eq!(shop.row(1).await.state, OrderState::Open);
    assert_eq!(shop.effects(1).await, []);
    assert_eq!(shop.documents.untimely_of(1).await.unwrap(), []);
    assert_eq!(shop.effects(2).await, [Effect::Confirm(2)]);
    assert_eq!(shop.count_parked().await, 0);
    assert!(
        shop.listed()
            .await
            .contains(&("p1".into(), Why::OtherOwner)),
        "its sender was told that it was parked, so it may not vanish"
    );
}

async fn another_owners_payment_can_be_reported_rightly_until_it_is_resolved(db: &Db) {
    let shop = shop(db, Orders).await;
    for id in [1, 2] {
        let command = shop.documents.fire(id, pay(id)).owner(STRANGER);
        assert!(command.await.unwrap().is_parked());
        shop.place(id, []).await;
        shop.work().await;
    }
    let listed = shop.documents.unsettled(10).await.unwrap();
    let resolve = async |index: usize| {
        shop.documents
            .resolve(listed[index].id, "ann", "returned by hand")
            .await
            .unwrap()
    };

    assert_eq!(shop.report(1, pay(1)).await.kind(), Applied);
    assert_eq!(shop.listed().await, [("p2".into(), Why::OtherOwner)]);
    assert!(!resolve(0).await);

    assert!(resolve(1).await);
    assert_eq!(shop.report(2, pay(2)).await.kind(), TooLate);
    assert_eq!(
        (shop.effects(2).await, shop.listed().await),
        (vec![], vec![])
    );
}

async fn a_parked_command_that_keeps_failing_delays_no_other(db: &Db) {
    let shop = shop(db, Orders).await;
    for id in [1, 2] {
        assert!(shop.report(id, pay(7)).await.is_parked());
        assert!(shop.report(id, refund(3, 30)).await.is_parked());
        insert_order(db, id, "open", CUSTOMER).await;
    }
    // The payments fail, because they take from a product that is not there.
    db.execute("UPDATE orders SET product = 99").await;
    for _ in 0..12 {
        shop.pass(HOUR).await;
    }
    assert_eq!(shop.count_parked().await, 4);

    // No time passes, so the refund cannot have waited for the payment's back-off.
    db.execute("UPDATE orders SET state = 'paid' WHERE id = 1")
        .await;
    shop.work().await;
    assert_eq!(shop.row(1).await.cents, 70);

    shop.pass(PAST_THE_DEADLINE).await;
    assert_eq!(shop.effects(2).await, [Effect::Reclaim(3)]);
    let listed = shop.documents.unsettled(10).await.unwrap();
    assert!(
        listed
            .iter()
            .any(|fact| (fact.document, fact.why) == (2, Why::CouldNotBeJudged))
    );
    assert_eq!(shop.count_parked().await, 0);
}
