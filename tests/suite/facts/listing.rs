//! What cannot be applied or compensated waits for a person.

use onceflow::OutcomeKind::*;
use onceflow::{Outcome, Why};
use serde_json::json;

use super::bills::billing;
use super::desk::*;
use super::orders::*;
use crate::support::Db;

on_each_database!(
    a_payment_whose_order_never_appears_is_listed_at_the_deadline,
    a_listed_payment_is_not_applied_when_its_order_appears_after_all,
    a_fact_with_no_compensation_or_an_uncertain_past_is_listed_once,
    a_fact_is_listed_until_it_is_resolved_and_never_again,
    a_settled_payment_is_not_listed_when_its_order_has_been_deleted,
);

async fn a_payment_whose_order_never_appears_is_listed_at_the_deadline(db: &Db) {
    let shop = shop(db, Orders).await;
    for key in [1, 1, 2] {
        let command = shop.documents.fire(1, pay(7)).key("bank", key);
        assert!(
            command
                .metadata("who", "bank")
                .owner(CUSTOMER)
                .await
                .unwrap()
                .is_parked()
        );
    }
    shop.pass(3 * DAY - HOUR).await;
    assert_eq!(shop.listed().await, []);
    shop.pass(2 * HOUR).await;

    let [fact] = &shop.documents.unsettled(10).await.unwrap()[..] else {
        panic!("it is listed once");
    };
    assert_eq!(
        (fact.document, &*fact.event, &fact.why),
        (1, "pay", &Why::NoDocument)
    );
    assert_eq!(fact.data, json!({"payment": 7, "cents": 100}));
    assert_eq!(fact.metadata["who"], "bank");
    assert_eq!(
        (shop.count_parked().await, db.count("onceflow_due").await),
        (0, 0)
    );

    _ = shop.report(1, pay(7)).await;
    shop.pass(PAST_THE_DEADLINE).await;
    assert_eq!(shop.listed().await, [("p7".into(), Why::NoDocument)]);
}

async fn a_listed_payment_is_not_applied_when_its_order_appears_after_all(db: &Db) {
    let shop = shop(db, Orders).await;
    for id in [1, 2] {
        assert!(shop.report(id, pay(7)).await.is_parked());
    }
    shop.pass(PAST_THE_DEADLINE).await;
    shop.place(1, []).await;
    insert_order(db, 2, "open", CUSTOMER).await;
    for id in [1, 2] {
        // A person may have returned it by hand.
        assert_eq!(shop.report(id, pay(7)).await.kind(), TooLate);
        assert_eq!(shop.report(id, pay(8)).await.kind(), Applied);
        assert_eq!(shop.effects(id).await, [Effect::Confirm(8)]);
    }
    assert_eq!(shop.listed().await.len(), 2);
}

async fn a_fact_with_no_compensation_or_an_uncertain_past_is_listed_once(db: &Db) {
    let shop = shop(db, Orders).await;
    shop.place(1, [OrderEvent::Cancel]).await;
    shop.place(2, [pay(7)]).await;
    insert_order(db, 3, "shipped", CUSTOMER).await;
    insert_order(db, 4, "open", CUSTOMER).await;
    for _ in 0..2 {
        assert_eq!(shop.report(1, chargeback(1, 10)).await.kind(), TooLate);
        assert_eq!(shop.report(2, chargeback(2, 500)).await.kind(), Refused);
        assert_is!(
            shop.report(3, pay(3)).await,
            Outcome::TooLate {
                uncertain: true,
                ..
            }
        );
        assert!(shop.report(4, chargeback(4, 10)).await.is_parked());
    }
    shop.pass(PAST_THE_DEADLINE).await;
    // Another event reports the first occurrence, and this one has a compensation.
    assert_eq!(shop.report(1, refund(1, 10)).await.kind(), TooLate);

    let expected = [
        ("r1".into(), Why::NoCompensation),
        ("r2".into(), Why::NoCompensation),
        ("p3".into(), Why::Uncertain),
        ("r4".into(), Why::NoCompensation),
    ];
    assert_eq!(shop.listed().await, expected);
    assert_eq!(
        db.count("onceflow_outbox").await,
        1,
        "only the second order's confirmation"
    );
}

async fn a_fact_is_listed_until_it_is_resolved_and_never_again(db: &Db) {
    let (shop, bills) = (shop(db, Orders).await, billing(db).await);
    shop.place(1, [OrderEvent::Cancel]).await;
    for id in [3, 2, 1] {
        assert_eq!(shop.report(1, chargeback(id, 10)).await.kind(), TooLate);
    }
    shop.prune().await;
    shop.pass(365 * DAY).await;
    let [oldest] = &shop.documents.unsettled(1).await.unwrap()[..] else {
        panic!("the limit holds");
    };
    assert_eq!(oldest.occurrence.as_deref(), Some("r3"));

    assert_eq!(bills.listed().await, []);
    assert!(
        !bills
            .documents
            .resolve(oldest.id, "ann", "another workflow's")
            .await
            .unwrap()
    );
    assert!(
        !shop
            .documents
            .resolve(-1, "ann", "no such fact")
            .await
            .unwrap()
    );
    assert!(
        shop.documents
            .resolve(oldest.id, "ann", "paid by hand")
            .await
            .unwrap()
    );
    assert!(
        !shop
            .documents
            .resolve(oldest.id, "bob", "paid by hand")
            .await
            .unwrap()
    );

    shop.prune().await;
    assert_eq!(shop.report(1, chargeback(3, 10)).await.kind(), TooLate);
    assert_eq!(
        shop.listed().await,
        [
            ("r2".into(), Why::NoCompensation),
            ("r1".into(), Why::NoCompensation)
        ]
    );
}

async fn a_settled_payment_is_not_listed_when_its_order_has_been_deleted(db: &Db) {
    let shop = shop(db, Orders).await;
    shop.place(1, [pay(7)]).await;
    assert_eq!(shop.report(1, pay(8)).await.kind(), TooLate);
    shop.deliver().await;
    db.execute("DELETE FROM orders").await;
    shop.prune().await;
    for payment in [7, 8, 9] {
        _ = shop.report(1, pay(payment)).await;
    }
    shop.pass(PAST_THE_DEADLINE).await;
    assert_eq!(shop.listed().await, [("p9".into(), Why::NoDocument)]);
    assert_eq!(shop.effects(1).await, []);
}
