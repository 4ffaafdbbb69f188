//! A fact that a rule refuses is recorded with the reason, and compensated once.

use futures_util::future::join_all;
use onceflow::OutcomeKind::*;
use onceflow::{Abort, Change, Compensation, Outcome, Tx, Why};
use sea_orm::ConnectionTrait;
use serde_json::json;

use super::desk::*;
use super::orders::*;
use crate::support::Db;

on_each_database!(
    a_payment_that_decide_refuses_is_recorded_and_returned_once,
    a_returned_payment_is_not_applied_when_the_rule_would_now_allow_it,
    racing_reports_of_a_refused_payment_return_it_once,
    a_payment_that_finds_no_stock_is_returned,
    a_payment_that_apply_refuses_is_returned_and_its_writes_are_undone,
    a_parked_fact_that_is_then_refused_is_compensated,
    a_refused_command_that_is_no_fact_is_not_compensated,
    compensate_emits_waives_or_asks_a_person,
);

async fn a_payment_that_decide_refuses_is_recorded_and_returned_once(db: &Db) {
    let shop = shop(db, Orders).await;
    shop.place(1, []).await;
    assert_is!(
        shop.send(1, underpay(7, 80), "hook").await,
        Outcome::Refused {
            reason: Refusal::WrongAmount { due: 100 },
            is_replay: false,
            ..
        }
    );
    assert_is!(
        shop.send(1, underpay(7, 80), "hook").await,
        Outcome::Refused {
            is_replay: true,
            ..
        }
    );
    assert_is!(
        shop.report(1, underpay(7, 80)).await,
        Outcome::Refused {
            reason: Refusal::WrongAmount { due: 100 },
            is_replay: false,
            ..
        }
    );
    let unkeyed = shop.documents.fire(1, underpay(7, 80)).owner(CUSTOMER);
    assert_eq!(unkeyed.await.unwrap().kind(), Refused);

    let [record] = &shop.documents.untimely_of(1).await.unwrap()[..] else {
        panic!("it is recorded once");
    };
    assert_eq!(
        (record.outcome, record.occurrence.as_deref()),
        (Refused, Some("p7"))
    );
    assert_eq!(record.reason, Some(json!({"WrongAmount": {"due": 100}})));
    assert_eq!(record.data, json!({"payment": 7, "cents": 80}));

    assert_eq!(shop.report(1, pay(8)).await.kind(), Applied);
    assert_eq!(
        shop.effects(1).await,
        [Effect::Return(7), Effect::Confirm(8)]
    );
    assert_eq!(shop.listed().await, []);
}

async fn a_returned_payment_is_not_applied_when_the_rule_would_now_allow_it(db: &Db) {
    let shop = shop(db, Orders).await;
    shop.place(1, []).await;
    assert_eq!(shop.report(1, underpay(7, 80)).await.kind(), Refused);
    db.execute("UPDATE orders SET cents = 80").await;
    assert_eq!(shop.report(1, underpay(7, 80)).await.kind(), Refused);

    // Nor is it returned again once it would be late.
    shop.report(1, OrderEvent::Cancel).await.applied().unwrap();
    assert_eq!(shop.report(1, underpay(7, 80)).await.kind(), Refused);
    assert_eq!(shop.effects(1).await, [Effect::Return(7)]);
}

async fn racing_reports_of_a_refused_payment_return_it_once(db: &Db) {
    let shops = [shop(db, Orders).await, Desk::on(db.process().await, Orders)];
    shops[0].place(1, []).await;
    let reports = shops.iter().cycle().take(40);
    for outcome in join_all(reports.map(|shop| shop.report(1, underpay(7, 80)))).await {
        assert_eq!(outcome.kind(), Refused);
    }
    assert_eq!(shops[0].effects(1).await, [Effect::Return(7)]);
    assert_eq!(shops[0].documents.untimely(10).await.unwrap().len(), 1);
}

async fn a_payment_that_finds_no_stock_is_returned(db: &Db) {
    let shop = shop(db, Orders).await;
    join_all((0..8).map(|id| shop.place(id, []))).await;
    db.execute("INSERT INTO products (id, stock) VALUES (1, 3); UPDATE orders SET product = 1")
        .await;
    let outcomes = join_all((0..8).map(|id| shop.report(id, pay(id)))).await;
    assert_eq!(
        outcomes
            .iter()
            .filter(|outcome| outcome.kind() == Applied)
            .count(),
        3
    );
    assert_eq!(db.count("products WHERE stock = 0").await, 1);

    db.execute("UPDATE products SET stock = 10").await;
    for (id, first) in (0..).zip(outcomes) {
        let again = shop.report(id, pay(id)).await;
        if first.kind() == Applied {
            assert_eq!(again.kind(), AlreadyDone);
            assert_eq!(shop.effects(id).await, [Effect::Confirm(id)]);
            continue;
        }
        for outcome in [first, again] {
            assert_is!(
                outcome,
                Outcome::Refused {
                    reason: Refusal::SoldOut,
                    state: OrderState::Open,
                    ..
                }
            );
        }
        assert_eq!(shop.effects(id).await, [Effect::Return(id)]);
        assert_eq!(
            shop.documents.untimely_of(id).await.unwrap()[0].reason,
            Some(json!("SoldOut"))
        );
    }
    assert_eq!(db.count("products WHERE stock = 10").await, 1);
}

/// Writes, and then refuses odd payments.
struct Screened;

order_workflow!(Screened {
    async fn apply(&self, tx: &Tx, change: Change<'_, Self>) -> Result<(), Abort<Refusal>> {
        let OrderEvent::Pay { payment, .. } = *change.event else {
            return Ok(());
        };
        let insert = format!("INSERT INTO products (id, stock) VALUES ({payment}, 0)");
        tx.execute_unprepared(&insert).await?;
        match payment % 2 {
            0 => Ok(()),
            _ => Err(Abort::Refuse(Refusal::Fraud)),
        }
    }
});

async fn a_payment_that_apply_refuses_is_returned_and_its_writes_are_undone(db: &Db) {
    let shop = shop(db, Screened).await;
    // One payment is sent before its order, so the workers meet the refusal too.
    assert!(shop.report(5, pay(5)).await.is_parked());
    join_all((0..6).map(|id| shop.place(id, []))).await;
    shop.work().await;
    assert_eq!(shop.effects(5).await, [Effect::Return(5)]);
    for _ in 0..2 {
        let outcomes = join_all((0..6).map(|id| shop.report(id, pay(id)))).await;
        for outcome in outcomes.into_iter().skip(1).step_by(2) {
            assert_is!(
                outcome,
                Outcome::Refused {
                    reason: Refusal::Fraud,
                    state: OrderState::Open,
                    ..
                }
            );
        }
    }
    for id in [0, 2, 4] {
        assert_eq!(shop.effects(id).await, [Effect::Confirm(id)]);
    }
    for id in [1, 3, 5] {
        assert_eq!(shop.effects(id).await, [Effect::Return(id)]);
        assert_eq!(shop.row(id).await.state, OrderState::Open);
        assert_eq!(shop.documents.history(id).await.unwrap().len(), 1);
        assert_eq!(
            shop.documents.untimely_of(id).await.unwrap()[0].reason,
            Some(json!("Fraud"))
        );
    }
    assert_eq!(
        (
            db.count("products").await,
            db.count("products WHERE id IN (0, 2, 4)").await
        ),
        (3, 3)
    );
    shop.pass(HOUR).await;
    assert_eq!(
        db.count("orders WHERE state = 'cancelled'").await,
        3,
        "the refused ones kept their timers"
    );
}

async fn a_parked_fact_that_is_then_refused_is_compensated(db: &Db) {
    let shop = shop(db, Orders).await;
    assert!(shop.send(1, underpay(7, 80), "hook").await.is_parked());
    shop.place(1, []).await;
    shop.work().await;
    assert_eq!(shop.effects(1).await, [Effect::Return(7)]);
    assert_is!(
        shop.send(1, underpay(7, 80), "hook").await,
        Outcome::Refused {
            is_replay: true,
            ..
        }
    );
    shop.pass(PAST_THE_DEADLINE).await;
    assert_eq!(shop.effects(1).await, [Effect::Return(7)]);
}

async fn a_refused_command_that_is_no_fact_is_not_compensated(db: &Db) {
    let shop = shop(db, Generous).await;
    shop.place(1, [pay(7)]).await;
    assert_eq!(shop.report(1, ship("")).await.kind(), Refused);
    assert_eq!(shop.report(1, ship("1 High St")).await.kind(), Applied);
    assert_eq!(shop.effects(1).await, [Effect::Confirm(7)]);
    assert_eq!(shop.listed().await, []);
}

/// Answers by the amount, whatever `too_late` would do.
struct Generous;

order_workflow!(Generous {
    fn compensate(&self, _: &order::Model, event: &OrderEvent, refusal: Option<&Refusal>) -> Compensation<Effect> {
        match event {
            OrderEvent::Pay { cents: 0, .. } => Compensation::NothingOwed,
            OrderEvent::Pay { cents: 1000.., .. } => Compensation::AskAPerson,
            _ => Compensation::Emit(vec![Effect::Explain(refusal.cloned())]),
        }
    }
});

async fn compensate_emits_waives_or_asks_a_person(db: &Db) {
    let shop = shop(db, Generous).await;
    shop.place(1, []).await;
    shop.place(2, [OrderEvent::Cancel]).await;
    for _ in 0..2 {
        for (id, outcome) in [(1, Refused), (2, TooLate)] {
            for cents in [0, 80, 1000] {
                assert_eq!(
                    shop.report(id, underpay(cents + id, cents)).await.kind(),
                    outcome
                );
            }
        }
    }
    let refusal = Refusal::WrongAmount { due: 100 };
    assert_eq!(shop.effects(1).await, [Effect::Explain(Some(refusal))]);
    assert_eq!(shop.effects(2).await, [Effect::Explain(None)]);
    assert_eq!(
        shop.listed().await,
        [
            ("p1001".into(), Why::NoCompensation),
            ("p1002".into(), Why::NoCompensation)
        ]
    );
    assert_eq!(
        shop.documents.untimely(10).await.unwrap().len(),
        6,
        "each is recorded, whatever the answer"
    );
}
