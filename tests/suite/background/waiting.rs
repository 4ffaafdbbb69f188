//! `wait_for`.

use std::time::Duration;

use futures_util::future::join_all;

use super::plans::*;
use crate::support::Db;

on_each_database!(
    waiters_see_what_another_process_does,
    a_wait_ends_at_its_deadline
);

async fn waiters_see_what_another_process_does(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    let other: Billing = Billing::on(db.process().await);
    let wait = |n: i64| {
        let plans = billing.plans.clone();
        tokio::spawn(async move {
            plans
                .wait_for(n % 20, [State::Active, State::Cancelled], HOUR)
                .await
        })
    };
    let waiters: Vec<_> = (0..200).map(wait).collect();
    for id in 0..20 {
        other.activate(id, "").await;
    }
    for (n, row) in (0..).zip(join_all(waiters).await) {
        let row = row.unwrap().unwrap().unwrap();
        assert_eq!((row.id, row.state), (n % 20, State::Active));
    }
}

async fn a_wait_ends_at_its_deadline(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    billing.create(1, "").await;
    let wait = |id, state, millis| {
        billing
            .plans
            .wait_for(id, [state], Duration::from_millis(millis))
    };
    assert!(wait(1, State::Unpaid, 0).await.unwrap().is_some());
    let (unpaid, missing) = tokio::join!(wait(1, State::Active, 120), wait(2, State::Unpaid, 70));
    assert_eq!((unpaid.unwrap(), missing.unwrap()), (None, None));
}
