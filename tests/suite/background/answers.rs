//! Handlers that answer with the next command.

use onceflow::{Delivery, Failure, Fate, Workers};

use super::plans::*;
use crate::support::Db;

on_each_database!(
    an_answer_commits_with_the_mark_or_not_at_all,
    an_answer_whose_claim_was_lost_does_nothing,
    an_answer_that_is_late_early_or_refused_is_not_lost,
);

/// Answers a refund with `event`, for the plan whose id is the payment's.
fn answering(billing: &Billing, event: Event) -> Workers {
    let handler = async move |Delivery { effect, next, .. }| match effect {
        Effect::Refund { payment: id @ ..9 } => next.fire_at::<Plans>(id, event),
        _ => Ok(()),
    };
    billing.flow.workers().relay(&billing.plans, handler)
}

async fn an_answer_commits_with_the_mark_or_not_at_all(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    billing.activate(1, "").await;
    billing
        .emit([(1, refund(99)), (1, refund(1)), (1, refund(98))])
        .await;
    let changing_its_mind = db.flow.workers().relay(&billing.plans, async |delivery| {
        delivery.next.fire(Event::Cancel)?;
        Err(Failure::retry("no"))
    });
    changing_its_mind.drain().await.unwrap();

    db.flow.fast_forward(HOUR).await.unwrap();
    db.execute("ALTER TABLE onceflow_delivered RENAME TO hidden")
        .await;
    answering(&billing, Event::Renew).drain().await.unwrap();
    db.execute("ALTER TABLE hidden RENAME TO onceflow_delivered")
        .await;
    assert_eq!(billing.events(1).await, "pay");

    db.flow.fast_forward(HOUR).await.unwrap();
    answering(&billing, Event::Renew).drain().await.unwrap();
    assert_eq!(billing.events(1).await, "pay renew");
    let effects = billing.plans.effects(1).await.unwrap();
    assert!(effects.len() == 4 && effects.iter().all(|effect| effect.fate == Fate::Delivered));
    assert_eq!(
        db.count("onceflow_due WHERE queue = 'effects:plan'").await,
        0
    );
}

async fn an_answer_whose_claim_was_lost_does_nothing(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    billing.activate(1, "").await;
    billing.emit([(1, refund(1))]).await;
    let healthy = db.flow.workers().relay(&billing.plans, async |_| Ok(()));
    let flow = db.flow.clone();
    let paused = db
        .flow
        .workers()
        .relay(&billing.plans, async move |delivery| {
            flow.fast_forward(HOUR).await?;
            healthy.drain().await?;
            delivery.next.fire(Event::Cancel)
        });
    paused.concurrency(1).drain().await.unwrap();
    assert_eq!(billing.events(1).await, "pay");
    assert_eq!(db.count("onceflow_delivered").await, 1);
}

async fn an_answer_that_is_late_early_or_refused_is_not_lost(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    billing.create(1, "").await;
    billing.apply(1, Event::Cancel).await;
    billing.emit([(1, refund(1))]).await;
    answering(&billing, Event::Pay { payment: 77 })
        .drain()
        .await
        .unwrap();
    assert_eq!(billing.effects(1).await, [refund(1), refund(77)]);

    billing.create(2, "").await;
    billing.activate(3, "grumpy").await;
    billing.emit([(2, refund(2)), (3, refund(3))]).await;
    answering(&billing, Event::Decline).drain().await.unwrap();
    billing.apply(2, Event::Pay { payment: 1 }).await;
    billing.pass(MINUTE).await;
    assert_eq!(billing.events(2).await, "pay decline");
    let dead = billing.plans.dead_letters(10).await.unwrap();
    assert_eq!((dead.len(), dead[0].document), (1, 3));
    assert_eq!(
        dead[0].error,
        r#"its handler's command was refused: "not now""#
    );
}
