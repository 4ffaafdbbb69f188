//! How long commands stay parked, and how many.

use std::time::Duration;

use futures_util::future::join_all;
use onceflow::OutcomeKind::*;
use onceflow::{Error, Flow, Limits, Outcome, Why};

use super::bills::*;
use super::desk::*;
use super::orders::*;
use crate::support::Db;

on_each_database!(
    a_fact_that_is_still_early_at_its_deadline_is_compensated,
    a_retry_does_not_move_the_deadline,
    a_workflow_sets_each_events_deadline_or_opts_out,
    a_document_holds_a_bounded_number_of_parked_commands,
    a_workflow_holds_a_bounded_number_of_parked_commands,
);

async fn a_fact_that_is_still_early_at_its_deadline_is_compensated(db: &Db) {
    let desk = billing(db).await;
    desk.draft(1).await;
    let send = async || {
        desk.documents
            .fire(1, part(7, 100))
            .key("bank", 1)
            .await
            .unwrap()
    };
    assert!(send().await.is_parked());
    desk.pass(3 * DAY - HOUR).await;
    assert_eq!(
        (desk.count_parked().await, desk.effects(1).await),
        (1, vec![])
    );
    desk.pass(2 * HOUR).await;
    assert_eq!(
        (desk.count_parked().await, desk.effects(1).await),
        (0, vec![Money::Returned(7)])
    );

    desk.tell(1, BillEvent::Issue).await.applied().unwrap();
    assert_is!(
        send().await,
        Outcome::TooLate {
            is_replay: true,
            ..
        }
    );
    assert_eq!(desk.tell(1, part(7, 100)).await.kind(), TooLate);
    assert_eq!(desk.effects(1).await, [Money::Returned(7)]);
}

async fn a_retry_does_not_move_the_deadline(db: &Db) {
    let shop = shop(db, Orders).await;
    for _ in 0..2 {
        assert!(shop.send(1, pay(7), "hook").await.is_parked());
        shop.pass(2 * DAY).await;
    }
    assert_eq!(shop.listed().await, [("p7".into(), Why::NoDocument)]);
}

struct Impatient;

order_workflow!(Impatient {
    fn park_for(&self, event: &OrderEvent) -> Option<Duration> {
        match event {
            OrderEvent::Pay { .. } => None,
            OrderEvent::Refund { .. } => Some(2 * HOUR),
            _ => Some(Duration::MAX),
        }
    }
});

async fn a_workflow_sets_each_events_deadline_or_opts_out(db: &Db) {
    let shop = shop(db, Impatient).await;
    insert_order(db, 2, "open", CUSTOMER).await;
    assert_is!(
        shop.send(1, pay(7), "hook").await,
        Outcome::NotFound { is_parked: false }
    );
    assert!(shop.report(2, refund(3, 30)).await.is_parked());
    assert!(shop.report(2, chargeback(4, 40)).await.is_parked());

    shop.pass(HOUR).await;
    assert_eq!(shop.count_parked().await, 2);
    shop.pass(2 * HOUR).await;
    assert_eq!(shop.effects(2).await, [Effect::Reclaim(3)]);
    shop.pass(3650 * DAY).await;
    let parked = shop.documents.parked(10).await.unwrap();
    assert_eq!(
        parked
            .iter()
            .map(|parked| parked.deadline)
            .collect::<Vec<_>>(),
        [None]
    );

    shop.place(1, []).await;
    shop.report(2, pay(8)).await.applied().unwrap();
    shop.work().await;
    assert_eq!(shop.row(2).await.cents, 60);
    assert_eq!(shop.row(1).await.state, OrderState::Open);
    assert_is!(
        shop.send(1, pay(7), "hook").await,
        Outcome::Applied {
            is_replay: false,
            ..
        }
    );
    assert_eq!(shop.listed().await, []);
}

/// Sends them at once, and returns how many were parked. The rest must have met the bound.
async fn park_all(shop: &Desk<Orders>, facts: impl Iterator<Item = (i64, OrderEvent)>) -> usize {
    let send = |(id, event)| shop.documents.fire(id, event).owner(CUSTOMER).into_future();
    let is_parked = |result: &onceflow::Result<Outcome<_, _>>| match result {
        Ok(outcome) if outcome.is_parked() => true,
        Err(error @ Error::ParkingFull { .. }) if error.is_retryable() => false,
        other => panic!("{other:?}"),
    };
    join_all(facts.map(send))
        .await
        .into_iter()
        .filter(is_parked)
        .count()
}

async fn a_document_holds_a_bounded_number_of_parked_commands(db: &Db) {
    let shop = shop(db, Orders).await;
    shop.place(1, []).await;
    // One order is there, and one is not.
    for id in [1, 2] {
        assert!(
            shop.send(id, refund(0, 1), &format!("hook {id}"))
                .await
                .is_parked()
        );
        assert_eq!(
            park_all(&shop, (1..80).map(|n| (id, refund(n, 1)))).await,
            63
        );
        assert!(
            shop.send(id, refund(0, 1), &format!("hook {id}"))
                .await
                .is_parked(),
            "a retry takes no room"
        );
    }
    assert_eq!(shop.count_parked().await, 128);
    assert_eq!(shop.documents.parked(5).await.unwrap().len(), 5);

    let turned_away = || {
        shop.documents
            .fire(1, refund(99, 1))
            .key("bank", 99)
            .owner(CUSTOMER)
    };
    assert_is!(turned_away().await, Err(Error::ParkingFull { .. }));
    shop.report(1, pay(7)).await.applied().unwrap();
    shop.work().await;
    assert_is!(
        turned_away().await,
        Ok(Outcome::Applied {
            is_replay: false,
            ..
        })
    );
    assert_eq!(shop.row(1).await.cents, 100 - 65);
}

fn with_room_for_ten(db: &Db) -> Desk<Orders> {
    let mut limits = Limits::default();
    limits.parked_commands = 10;
    Desk::on(
        Flow::with_limits(db.flow.db().clone(), limits).unwrap(),
        Orders,
    )
}

async fn a_workflow_holds_a_bounded_number_of_parked_commands(db: &Db) {
    let (other, shop) = (shop(db, Orders).await, with_room_for_ten(db));
    let park = async |shop, id| park_all(shop, [(id, pay(id))].into_iter()).await == 1;
    for id in 0..12 {
        assert_eq!(park(if id < 4 { &other } else { &shop }, id).await, id < 10);
    }

    db.create_table(bill::Entity).await;
    let bills = Desk::on(shop.flow.clone(), Bills);
    assert!(
        bills.tell(1, part(7, 1)).await.is_parked(),
        "each workflow has its own room"
    );

    shop.place(0, []).await;
    shop.work().await;
    assert_eq!(
        (park(&shop, 10).await, park(&shop, 11).await),
        (true, false)
    );
}
