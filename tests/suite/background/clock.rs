//! The clock that tests move.

use std::time::Duration;

use onceflow::Retention;
use onceflow::guard::Locks;

use super::plans::*;
use crate::support::Db;

on_each_database!(rules_history_leases_and_retention_see_one_clock);

async fn rules_history_leases_and_retention_see_one_clock(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    let start = db.flow.now().await.unwrap();
    billing.create(1, "").await;
    let other = db.process().await;
    let locks = Locks::new(&db.flow.leases(), "jobs").lease(HOUR);
    let _held = locks.acquire("report", Duration::ZERO).await.unwrap();
    assert!(locks.acquire("report", Duration::ZERO).await.is_err());

    other.fast_forward(100 * DAY).await.unwrap();
    let days = |time: onceflow::Time| (time + MINUTE - start).num_days();
    assert!(locks.acquire("report", Duration::ZERO).await.is_ok());
    billing.activate(2, "quiet").await;
    assert_eq!(days(billing.plans.history(2).await.unwrap()[1].at), 100);
    assert_eq!(days(billing.plans.timers(2).await.unwrap()[0].at), 131);
    let retention = Retention {
        receipts: Some(99 * DAY),
        ..Retention::default()
    };
    assert_eq!(db.flow.prune(retention).await.unwrap().receipts, 1);
    assert_eq!(days(db.flow.now().await.unwrap()), 100);
}
