//! A row that cannot be seen is not a deleted one.
//!
//! Each test hides one order from `visible`, and one by the database's own means: a row policy on
//! PostgreSQL, and a view elsewhere.

use onceflow::OutcomeKind::*;
use onceflow::{Error, Outcome, Why};

use super::desk::*;
use super::orders::*;
use crate::support::Db;

on_each_database!(
    a_hidden_order_keeps_its_history_and_occurrences,
    a_hidden_orders_timer_waits_and_fires_when_it_is_back,
    a_payment_for_a_hidden_order_applies_when_it_is_back_and_beats_its_expiry,
    a_payment_whose_order_stays_hidden_is_returned_or_listed,
    an_applied_payment_is_not_returned_while_its_order_is_hidden,
    a_hidden_order_cannot_be_forgotten,
);

const SOFT_DELETED: i64 = 1;
const FILTERED: i64 = 2;
const BOTH: [i64; 2] = [SOFT_DELETED, FILTERED];

/// Places both orders, and returns a process that the database's filter applies to.
async fn set_up<'a>(db: &'a Db, events: &[OrderEvent]) -> (Desk<Orders>, Filter<'a>) {
    let owner = shop(db, Orders).await;
    for id in BOTH {
        owner.place(id, events.to_vec()).await;
    }
    owner.deliver().await;
    let filter = Filter::install(db, "orders").await;
    (filter.process(Orders).await, filter)
}

async fn hide(filter: &Filter<'_>, is_hidden: bool) {
    // In this order, because SQLite's view is read-only.
    if is_hidden {
        filter.soft_delete(SOFT_DELETED, true).await;
        filter.hide(FILTERED, true).await;
    } else {
        filter.hide(FILTERED, false).await;
        filter.soft_delete(SOFT_DELETED, false).await;
    }
}

async fn a_hidden_order_keeps_its_history_and_occurrences(db: &Db) {
    let (shop, filter) = set_up(db, &[pay(7), refund(3, 30)]).await;
    hide(&filter, true).await;
    assert_eq!(
        shop.documents.legal_events(FILTERED).await.unwrap(),
        None,
        "the filter works"
    );
    assert_eq!(shop.prune().await, 0);
    hide(&filter, false).await;
    for id in BOTH {
        assert_eq!(shop.documents.history(id).await.unwrap().len(), 3);
        assert_eq!(shop.report(id, refund(3, 30)).await.kind(), AlreadyDone);
        assert_eq!(shop.report(id, pay(7)).await.kind(), AlreadyDone);
        assert_eq!(
            (shop.row(id).await.cents, shop.effects(id).await),
            (70, vec![])
        );
    }
}

async fn a_hidden_orders_timer_waits_and_fires_when_it_is_back(db: &Db) {
    let (shop, filter) = set_up(db, &[]).await;
    hide(&filter, true).await;
    // Often enough to use up any allowance for failures.
    for _ in 0..30 {
        shop.pass(DAY).await;
    }
    assert_eq!(shop.prune().await, 0);
    hide(&filter, false).await;
    assert_eq!(db.count("orders WHERE state = 'open'").await, 2);
    shop.pass(HOUR).await;
    for id in BOTH {
        assert_eq!(
            shop.row(id).await.state,
            OrderState::Cancelled,
            "order {id}"
        );
    }
}

async fn a_payment_for_a_hidden_order_applies_when_it_is_back_and_beats_its_expiry(db: &Db) {
    let (shop, filter) = set_up(db, &[]).await;
    hide(&filter, true).await;
    for id in BOTH {
        assert_is!(
            shop.report(id, pay(7)).await,
            Outcome::NotFound { is_parked: true }
        );
    }
    shop.pass(HOUR).await;
    assert_eq!(shop.count_parked().await, 2);
    hide(&filter, false).await;
    shop.pass(HOUR).await;
    for id in BOTH {
        assert_eq!(shop.effects(id).await, [Effect::Confirm(7)], "order {id}");
    }
}

async fn a_payment_whose_order_stays_hidden_is_returned_or_listed(db: &Db) {
    let (shop, filter) = set_up(db, &[]).await;
    for id in BOTH {
        assert!(
            shop.documents
                .set_timeout(id, OrderState::Open, 365 * DAY)
                .await
                .unwrap()
        );
    }
    hide(&filter, true).await;
    for id in BOTH {
        assert!(shop.report(id, pay(id)).await.is_parked());
    }
    shop.pass(PAST_THE_DEADLINE).await;
    hide(&filter, false).await;
    for id in BOTH {
        assert_is!(
            shop.report(id, pay(id)).await,
            Outcome::TooLate {
                state: OrderState::Open,
                ..
            }
        );
    }
    // A compensation is made from the row, so one that cannot be read is left to a person.
    assert_eq!(
        shop.effects(SOFT_DELETED).await,
        [Effect::Return(SOFT_DELETED)]
    );
    assert_eq!(shop.effects(FILTERED).await, []);
    assert_eq!(
        shop.listed().await,
        [(format!("p{FILTERED}"), Why::NoDocument)]
    );
}

async fn an_applied_payment_is_not_returned_while_its_order_is_hidden(db: &Db) {
    let (shop, filter) = set_up(db, &[pay(7)]).await;
    hide(&filter, true).await;
    shop.prune().await;
    for id in BOTH {
        assert!(shop.report(id, pay(7)).await.is_settled_or_parked());
    }
    shop.pass(PAST_THE_DEADLINE).await;
    assert_eq!(db.count("onceflow_outbox").await, 0);
    assert_eq!(
        (shop.count_parked().await, shop.listed().await),
        (0, vec![])
    );
}

async fn a_hidden_order_cannot_be_forgotten(db: &Db) {
    let (shop, filter) = set_up(db, &[pay(7)]).await;
    hide(&filter, true).await;
    for id in BOTH {
        assert_is!(shop.documents.forget(id).await, Err(Error::Misuse(_)));
    }
    hide(&filter, false).await;
    for id in BOTH {
        assert_eq!(shop.report(id, pay(7)).await.kind(), AlreadyDone);
    }
}
