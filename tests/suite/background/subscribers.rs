//! Subscribers to every transition.

use std::sync::{Arc, Mutex};

use onceflow::{Cause, Failure, Notification};

use super::plans::*;
use crate::support::Db;

on_each_database!(
    a_subscriber_hears_of_every_transition_in_order,
    concurrent_transitions_all_arrive_in_each_documents_order,
    a_workflow_with_no_subscriber_writes_nothing_for_one,
);

async fn a_subscriber_hears_of_every_transition_in_order(db: &Db) {
    let billing: Billing<true> = Billing::new(db).await;
    billing.create(1, "").await;
    billing.pass(HOUR).await;
    let pay = || {
        billing
            .plans
            .fire(1, Event::Pay { payment: 7 })
            .metadata("who", "bank")
    };
    assert!(pay().await.unwrap().applied().is_ok() && pay().await.unwrap().applied().is_err());
    let force = billing
        .plans
        .force(1, State::Active, State::Cancelled, "ada", "fraud");
    force.await.unwrap().applied().unwrap();

    let heard = Arc::new(Mutex::new(Vec::new()));
    let noted = heard.clone();
    let audit = async move |Notification {
                                cause,
                                event,
                                from,
                                to,
                                metadata,
                                ..
                            }| {
        noted
            .lock()
            .unwrap()
            .push((cause, event, from, to, metadata.get("who").cloned()));
        Ok(())
    };
    let workers = db.flow.workers().subscribe(&billing.plans, "audit", audit);
    let search = async |_| Err(Failure::permanent("down"));
    workers
        .subscribe(&billing.plans, "search", search)
        .drain()
        .await
        .unwrap();
    use State::*;
    assert_eq!(
        *heard.lock().unwrap(),
        [
            (Cause::Create, None, None, Unpaid, None),
            (
                Cause::Timeout,
                Some(Event::Remind),
                Some(Unpaid),
                Unpaid,
                None
            ),
            (
                Cause::Command,
                Some(Event::Pay { payment: 7 }),
                Some(Unpaid),
                Active,
                Some("bank".into())
            ),
            (
                Cause::Force,
                None,
                Some(Active),
                Cancelled,
                Some("ada".into())
            ),
        ]
    );
    assert_eq!(
        billing.plans.dead_letters(10).await.unwrap()[0]
            .channel
            .as_deref(),
        Some("search")
    );
    assert_eq!(
        (
            billing.effects(1).await,
            db.count("onceflow_delivered").await
        ),
        (vec![], 0)
    );
}

async fn concurrent_transitions_all_arrive_in_each_documents_order(db: &Db) {
    let billing: Billing<true> = Billing::new(db).await;
    let other: Billing<true> = Billing::on(db.process().await);
    for id in 0..10 {
        billing.create(id, "").await;
    }
    let heard = Arc::new(Mutex::new(vec![Vec::new(); 10]));
    let edit_and_listen = async |process: &Billing<true>, source: &'static str| {
        let heard = heard.clone();
        let workers =
            process
                .flow
                .workers()
                .subscribe(&process.plans, "audit", async move |moved| {
                    heard.lock().unwrap()[moved.document as usize].push(moved.version.unwrap());
                    Ok(())
                });
        let edits = (0..200).map(|n| process.plans.fire(n % 10, mood("x")).key(source, n));
        workers
            .clone()
            .run_until(process.plans.fire_all(edits))
            .await
            .unwrap();
        workers.drain().await.unwrap();
    };
    tokio::join!(edit_and_listen(&billing, "a"), edit_and_listen(&other, "b"));
    assert_eq!(*heard.lock().unwrap(), vec![Vec::from_iter(0..=40); 10]);
}

async fn a_workflow_with_no_subscriber_writes_nothing_for_one(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    billing.activate(1, "").await;
    assert_eq!(db.count("onceflow_outbox").await, 0);
}
