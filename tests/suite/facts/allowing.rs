//! Facts from a sender that the workflow does not allow.

use onceflow::Error;

use crate::background::plans::*;
use crate::support::Db;

on_each_database!(a_fact_from_the_wrong_sender_is_neither_refunded_nor_used_up);

async fn a_fact_from_the_wrong_sender_is_neither_refunded_nor_used_up(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    billing.create(1, "").await;
    billing.create(2, "").await;
    billing.apply(2, Event::Cancel).await;
    for id in [1, 2] {
        let claimed = billing
            .plans
            .fire(id, Event::Pay { payment: 7 })
            .metadata("role", "guest");
        let error = claimed.await.unwrap_err();
        assert!(matches!(error, Error::NotAllowed(_)), "{error}");
        assert_eq!(error.refusal::<String>().unwrap(), "guests may not");
    }
    assert_eq!(db.count("onceflow_outbox").await, 0);
    billing.apply(1, Event::Pay { payment: 7 }).await;
}
