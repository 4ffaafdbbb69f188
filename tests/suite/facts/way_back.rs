//! An edge that leads back must not delay a refund.

use onceflow::Outcome;
use onceflow::OutcomeKind::*;

use super::bills::BillEvent::*;
use super::bills::Money::*;
use super::bills::*;
use super::desk::*;
use crate::support::Db;

on_each_database!(
    a_second_payment_and_a_late_one_are_returned_at_once,
    a_returned_payment_stays_returned_when_the_bill_is_reopened,
    a_payment_is_early_until_the_bill_has_been_open,
);

async fn a_second_payment_and_a_late_one_are_returned_at_once(db: &Db) {
    let desk = billing(db).await;
    desk.issue(1, [part(7, 100)]).await;
    desk.issue(2, [Cancel]).await;
    desk.issue(3, [Cancel, Reopen, Cancel]).await;
    desk.issue(4, []).await;
    desk.pass(2 * DAY + HOUR).await;
    for id in 1..=4 {
        assert_is!(
            desk.tell(id, part(8, 100)).await,
            Outcome::TooLate {
                uncertain: false,
                ..
            }
        );
    }
    assert_eq!(desk.effects(1).await, [Booked(7), Returned(8)]);
    for id in 2..=4 {
        assert_eq!(desk.effects(id).await, [Returned(8)]);
    }
    assert_eq!(desk.count_parked().await, 0);
}

async fn a_returned_payment_stays_returned_when_the_bill_is_reopened(db: &Db) {
    let desk = billing(db).await;
    desk.issue(1, [Cancel]).await;
    assert_eq!(desk.tell(1, part(7, 100)).await.kind(), TooLate);
    desk.tell(1, Reopen).await.applied().unwrap();
    desk.work().await;
    assert_eq!(desk.tell(1, part(7, 100)).await.kind(), TooLate);
    assert_eq!(desk.tell(1, part(8, 100)).await.kind(), Applied);
    assert_eq!(desk.effects(1).await, [Returned(7), Booked(8)]);
}

async fn a_payment_is_early_until_the_bill_has_been_open(db: &Db) {
    let desk = billing(db).await;
    for id in 1..=3 {
        desk.draft(id).await;
        assert_is!(
            desk.tell(id, part(7, 100)).await,
            Outcome::TooEarly {
                is_parked: true,
                ..
            }
        );
    }
    for (id, event) in [(1, Issue), (2, Void), (3, Cancel)] {
        desk.tell(id, event).await.applied().unwrap();
    }
    desk.work().await;
    assert_eq!(desk.effects(1).await, [Booked(7)]);
    assert_eq!(
        desk.effects(2).await,
        [Returned(7)],
        "it need not wait for its deadline"
    );
    assert_eq!(desk.effects(3).await, []);

    desk.tell(3, Reopen).await.applied().unwrap();
    desk.work().await;
    assert_eq!(desk.effects(3).await, [Booked(7)]);
}
