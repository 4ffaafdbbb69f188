//! Channels, retry windows, and what an operator sees of a failing effect.

use std::time::Duration;

use anyhow::Context;
use onceflow::{Channel, Error, Failure, Fate};

use super::plans::*;
use crate::engine::world::assert_fails;
use crate::support::Db;

on_each_database!(
    two_handlers_for_one_channel_are_refused_before_any_delivery,
    failing_mail_holds_up_no_refund,
    an_effect_is_not_tried_after_its_receiver_may_have_forgotten_it,
    the_retry_window_runs_from_a_try_that_crashed,
    retry_after_is_obeyed,
    a_failing_effect_is_listed_with_its_reason_and_lag_grows,
    failing_effects_are_retried_and_discarded_in_bulk,
    a_handler_can_drop_an_effect,
    an_effect_with_an_unknown_field_is_never_delivered_without_it,
    an_effect_from_before_its_channel_reaches_that_channels_handler,
    a_rate_limit_holds_across_processes,
    a_retry_gets_its_turn_under_a_rate_limit,
);

async fn two_handlers_for_one_channel_are_refused_before_any_delivery(db: &Db) {
    let (billing, calls) = (Billing::new(db).await, Calls::default());
    billing.emit([(1, refund(1))]).await;
    let (plans, ok) = (&billing.plans, calls.answering(Ok(())));
    let workers = db.flow.workers().relay(plans, ok.clone());
    assert_fails!(
        workers.clone().relay(plans, ok.clone()).drain().await,
        Error::Misuse(_),
        "two handlers"
    );
    assert_fails!(
        workers.channel(plans, "mial", ok).run_until(async {}).await,
        Error::Misuse(_),
        "mial"
    );
    assert_eq!(calls.take(), []);
}

async fn failing_mail_holds_up_no_refund(db: &Db) {
    let (billing, calls) = (Billing::new(db).await, Calls::default());
    billing
        .emit([
            (1, mail("receipt")),
            (1, refund(1)),
            (1, mail("sorry")),
            (1, refund(2)),
        ])
        .await;
    let refunds = db
        .flow
        .workers()
        .relay(&billing.plans, calls.answering(Ok(())));
    let broken = Calls::default().answering(Err(Failure::retry("no server")));
    refunds
        .clone()
        .channel(&billing.plans, "mail", broken)
        .drain()
        .await
        .unwrap();
    assert_eq!(calls.take(), [refund(1), refund(2)]);
    assert_eq!(
        billing.effects(1).await,
        [refund(1), refund(2), mail("receipt"), mail("sorry")]
    );
    assert_eq!(
        billing.plans.failing(10).await.unwrap()[0]
            .channel
            .as_deref(),
        Some("mail")
    );

    db.flow.fast_forward(HOUR).await.unwrap();
    refunds
        .channel(&billing.plans, "mail", calls.answering(Ok(())))
        .drain()
        .await
        .unwrap();
    assert_eq!(calls.take(), [mail("receipt"), mail("sorry")]);
    let receipt = billing.plans.effects(1).await.unwrap().remove(2);
    assert_eq!(
        (receipt.failures, receipt.error.as_deref()),
        (1, Some("no server"))
    );
}

async fn an_effect_is_not_tried_after_its_receiver_may_have_forgotten_it(db: &Db) {
    let (billing, calls) = (Billing::new(db).await, Calls::default());
    billing
        .emit([(1, refund(1)), (1, refund(2)), (1, mail("patient"))])
        .await;
    // The window runs from the first try, and not from when the effect was emitted.
    db.flow.fast_forward(3 * DAY).await.unwrap();
    let workers = |answer: Result<(), Failure>| {
        let mail = Channel::named("mail").retry_window(Duration::MAX);
        let relay = db
            .flow
            .workers()
            .relay(&billing.plans, calls.answering(answer.clone()));
        relay.channel(&billing.plans, mail, calls.answering(answer))
    };
    let (down, up) = (workers(Err(Failure::retry("no reply"))), workers(Ok(())));
    for _ in 0..2 {
        down.drain().await.unwrap();
        assert_eq!(calls.take().len(), 2);
        // Hurrying it must not start its window again.
        assert_eq!(billing.plans.retry_all(|_| true).await.unwrap(), 2);
        db.flow.fast_forward(13 * HOUR).await.unwrap();
    }
    up.drain().await.unwrap();
    assert_eq!(calls.take(), [mail("patient")]);
    let dead = billing.plans.dead_letters(10).await.unwrap().remove(0);
    assert!(
        dead.error.starts_with("not delivered within 23h"),
        "{}",
        dead.error
    );

    assert!(billing.plans.retry(&dead.id).await.unwrap());
    up.drain().await.unwrap();
    assert_eq!(calls.take(), [refund(1), refund(2)]);
}

async fn the_retry_window_runs_from_a_try_that_crashed(db: &Db) {
    let (billing, calls): (Billing, _) = (Billing::new(db).await, Calls::default());
    billing.emit([(1, refund(1)), (1, refund(2))]).await;
    let (called, mut call) = tokio::sync::mpsc::unbounded_channel();
    let doomed = db
        .flow
        .workers()
        .relay(&billing.plans, async move |delivery| {
            if delivery.effect == refund(2) {
                called.send(())?;
                std::future::pending::<()>().await;
            }
            Ok(())
        });
    tokio::select! {
        _ = doomed.drain() => unreachable!(),
        _ = call.recv() => {}
    }
    db.flow.fast_forward(25 * HOUR).await.unwrap();
    billing.emit([(1, refund(3))]).await;
    // The provider has acted on both, and has forgotten their keys.
    let workers = db
        .flow
        .workers()
        .relay(&billing.plans, calls.answering(Ok(())));
    for _ in 0..3 {
        workers.drain().await.unwrap();
        billing
            .plans
            .discard_all(|letter| letter.next_try.is_none())
            .await
            .unwrap();
    }
    assert_eq!(calls.take(), [refund(3)]);
}

async fn retry_after_is_obeyed(db: &Db) {
    let (billing, calls) = (Billing::new(db).await, Calls::default());
    billing.emit([(1, refund(1))]).await;
    let busy = calls.answering(Err(Failure::retry_after(2 * HOUR, "429")));
    let workers = db.flow.workers().relay(&billing.plans, busy);
    for (minutes, expected) in [(0, 1), (20, 0), (90, 0), (11, 1)] {
        db.flow.fast_forward(minutes * MINUTE).await.unwrap();
        workers.drain().await.unwrap();
        assert_eq!(calls.take().len(), expected);
    }
}

async fn a_failing_effect_is_listed_with_its_reason_and_lag_grows(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    billing.emit([(1, refund(1))]).await;
    let api_key = String::from("expired");
    let workers = db.flow.workers().relay(&billing.plans, async move |_| {
        tokio::task::yield_now().await;
        let refused = (api_key == "valid")
            .then_some(())
            .context("invalid api key");
        refused.context("the refund failed")?;
        Ok(())
    });
    for hours in 1..=3 {
        workers.drain().await.unwrap();
        let failing = billing.plans.failing(10).await.unwrap().remove(0);
        assert_eq!(
            (&*failing.error, failing.failures),
            ("the refund failed: invalid api key", hours)
        );
        assert!(failing.next_try.is_some());
        db.flow.fast_forward(HOUR).await.unwrap();
        assert_eq!(
            billing.plans.effect_backlog().await.unwrap().lag.as_secs() / 3600,
            u64::from(hours)
        );
    }
    assert_eq!(billing.plans.dead_letters(10).await.unwrap(), []);
}

async fn failing_effects_are_retried_and_discarded_in_bulk(db: &Db) {
    let (billing, calls) = (Billing::new(db).await, Calls::default());
    billing
        .emit((0..150).flat_map(|id| [(id, refund(id)), (id, mail("hello"))]))
        .await;
    let workers = |refund: Result<(), Failure>, mail| {
        let workers = db.flow.workers().backoff(HOUR, DAY);
        let workers = workers.relay(&billing.plans, calls.answering(refund));
        workers.channel(&billing.plans, "mail", calls.answering(mail))
    };
    workers(Err(Failure::retry("")), Err(Failure::permanent("bounced")))
        .drain()
        .await
        .unwrap();
    assert_eq!(calls.take().len(), 300);
    assert_eq!(billing.plans.failing(120).await.unwrap().len(), 120);
    assert_eq!(
        billing
            .plans
            .discard_all(|effect| effect.error == "bounced")
            .await
            .unwrap(),
        150
    );
    assert_eq!(
        billing
            .plans
            .retry_all(|effect| effect.document < 140)
            .await
            .unwrap(),
        140
    );
    workers(Ok(()), Ok(())).drain().await.unwrap();
    assert_eq!(calls.take().len(), 140);
    let backlog = billing.plans.effect_backlog().await.unwrap();
    assert_eq!(
        (backlog.pending, backlog.failing, backlog.dead),
        (10, 10, 0)
    );
}

async fn a_handler_can_drop_an_effect(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    billing
        .emit([(1, mail("spam")), (1, mail("receipt"))])
        .await;
    let workers =
        db.flow
            .workers()
            .channel(&billing.plans, "mail", async |delivery| {
                match delivery.effect == mail("spam") {
                    true => Err(Failure::discard("unsubscribed")),
                    false => Ok(()),
                }
            });
    workers.drain().await.unwrap();
    let effects = billing.plans.effects(1).await.unwrap();
    let fates: Vec<_> = effects
        .iter()
        .map(|e| (e.fate, e.error.as_deref()))
        .collect();
    assert_eq!(
        fates,
        [
            (Fate::Discarded, Some("unsubscribed")),
            (Fate::Delivered, None)
        ]
    );
}

async fn an_effect_with_an_unknown_field_is_never_delivered_without_it(db: &Db) {
    let (billing, calls) = (Billing::new(db).await, Calls::default());
    billing.emit([(1, refund(1))]).await;
    db.execute(r#"UPDATE onceflow_outbox SET effect = '{"Refund":{"payment":1,"cents":5}}'"#)
        .await;
    let workers = db
        .flow
        .workers()
        .relay(&billing.plans, calls.answering(Ok(())));
    for _ in 0..30 {
        workers.drain().await.unwrap();
        db.flow.fast_forward(HOUR).await.unwrap();
    }
    assert_eq!(calls.take(), []);
    assert!(
        billing.plans.failing(1).await.unwrap()[0]
            .error
            .contains("field")
    );
    // Passing it over was no try, so a version that knows it still has the whole window.
    db.execute(r#"UPDATE onceflow_outbox SET effect = '{"Refund":{"payment":1}}'"#)
        .await;
    workers.drain().await.unwrap();
    assert_eq!(calls.take(), [refund(1)]);
}

async fn an_effect_from_before_its_channel_reaches_that_channels_handler(db: &Db) {
    let (billing, refunds, mails) = (Billing::new(db).await, Calls::default(), Calls::default());
    billing.emit([(1, refund(1))]).await;
    db.execute(r#"UPDATE onceflow_outbox SET effect = '{"Mail":"old"}'"#)
        .await;
    let workers = db
        .flow
        .workers()
        .relay(&billing.plans, refunds.answering(Ok(())));
    workers.drain().await.unwrap();
    db.flow.fast_forward(HOUR).await.unwrap();
    workers
        .channel(&billing.plans, "mail", mails.answering(Ok(())))
        .drain()
        .await
        .unwrap();
    assert_eq!((refunds.take(), mails.take()), (vec![], vec![mail("old")]));
}

async fn a_rate_limit_holds_across_processes(db: &Db) {
    let (billing, calls) = (Billing::new(db).await, Calls::default());
    let other = Billing::on(db.process().await);
    billing.emit((0..90).map(|n| (n % 30, mail("hello")))).await;
    let drain = async |process: &Billing| {
        let limited = Channel::named("mail").rate_limit(50, DAY);
        let workers =
            process
                .flow
                .workers()
                .channel(&process.plans, limited, calls.answering(Ok(())));
        workers.drain().await.unwrap();
    };
    for _ in 0..24 {
        tokio::join!(drain(&billing), drain(&other));
        db.flow.fast_forward(HOUR).await.unwrap();
    }
    let in_a_day = calls.take().len();
    assert!((45..=50).contains(&in_a_day), "{in_a_day}");
}

async fn a_retry_gets_its_turn_under_a_rate_limit(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    billing.emit((0..400).map(|id| (id, mail("hello")))).await;
    let (retried, mut retries) = tokio::sync::mpsc::unbounded_channel();
    let limited = Channel::named("mail").rate_limit(10, Duration::from_secs(1));
    let limited = limited.backoff(Duration::from_millis(10), Duration::from_millis(20));
    let workers =
        db.flow.workers().channel(
            &billing.plans,
            limited,
            async move |delivery| match delivery.failures {
                0 => Err(Failure::retry("500")),
                _ => Ok(retried.send(())?),
            },
        );
    workers.run_until(retries.recv()).await.unwrap();
    assert!(
        db.count("onceflow_due WHERE failures = 0").await > 0,
        "it waited for the whole backlog"
    );
}
