//! One bad row, one hanging provider or one sick process must not stop the relay.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use onceflow::{Failure, Flow};
use sea_orm::DbBackend;
use tokio::sync::mpsc;

use super::plans::*;
use crate::engine::world::eventually;
use crate::support::Db;

on_each_database!(
    a_damaged_row_holds_up_only_its_document,
    a_report_that_the_database_refuses_holds_up_only_its_effect,
    a_relay_whose_handlers_hang_hands_back_what_has_not_started,
    fresh_effects_go_before_retries_that_hang,
    large_effects_are_read_one_at_a_time,
);

async fn a_damaged_row_holds_up_only_its_document(db: &Db) {
    let (billing, calls) = (Billing::new(db).await, Calls::default());
    billing.create(1, "").await;
    billing.emit((1..=4).map(|id| (id, refund(id)))).await;
    let deep = format!("{}{}", "[".repeat(200), "]".repeat(200));
    db.execute(&format!(
        "UPDATE onceflow_outbox SET effect = '{deep}' WHERE document = '1'"
    ))
    .await;
    db.execute(&format!(
        "UPDATE onceflow_history SET data = '{deep}', metadata = 'no'"
    ))
    .await;
    db.execute("UPDATE onceflow_outbox SET delivery = 'twice' WHERE document = '2'")
        .await;
    db.execute("DELETE FROM onceflow_outbox WHERE document = '3'")
        .await;
    db.flow
        .workers()
        .relay(&billing.plans, calls.answering(Ok(())))
        .drain()
        .await
        .unwrap();
    assert_eq!(calls.take(), [refund(4)]);
    let failing = billing.plans.failing(10).await.unwrap();
    assert_eq!(
        Vec::from_iter(failing.iter().map(|effect| effect.document)),
        [1, 2]
    );
    assert_eq!(billing.plans.history(1).await.unwrap()[0].data, deep);
    assert_eq!(billing.effects(1).await, []);
    assert_eq!(billing.plans.discard_all(|_| true).await.unwrap(), 2);
    assert_eq!(billing.plans.effect_backlog().await.unwrap().pending, 0);
}

async fn a_report_that_the_database_refuses_holds_up_only_its_effect(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    billing.emit((1..=20).map(|id| (id, refund(id)))).await;
    // One row cannot be marked as delivered, and no error can have a euro sign, as in LATIN1.
    for (table, event, bad) in [
        ("delivered", "INSERT", "document = '7'"),
        ("due", "UPDATE", "error LIKE '%€%'"),
    ] {
        let table = format!("onceflow_{table}");
        db.execute(&match db.backend {
            DbBackend::Sqlite => format!(
                "CREATE TRIGGER {table}_no BEFORE {event} ON {table} WHEN new.{bad} BEGIN SELECT RAISE(ABORT, 'no'); END"
            ),
            _ => format!("ALTER TABLE {table} ADD CHECK (NOT ({bad}))"),
        })
        .await;
    }
    let workers =
        db.flow
            .workers()
            .relay(&billing.plans, async |delivery| match delivery.document {
                9 => Err(Failure::retry("5 € short")),
                _ => Ok(()),
            });
    workers.backoff(HOUR, DAY).drain().await.unwrap();
    assert_eq!(db.count("onceflow_delivered").await, 18);
    let failing = billing.plans.failing(10).await.unwrap();
    assert!(
        failing[0].document == 7 && failing[0].error.contains("cannot be stored"),
        "{failing:?}"
    );
    assert_eq!(
        (failing[1].document, &*failing[1].error),
        (9, r"5 \u{20ac} short")
    );
}

#[test]
#[ignore = "needs ONCEFLOW_POSTGRES_URL"]
fn a_latin1_database_stores_every_reason() {
    crate::support::run(DbBackend::Postgres, |db| Box::pin(fail_in_latin1(db)));
}

async fn fail_in_latin1(utf8: &Db) {
    let name = format!("test_{}", uuid::Uuid::new_v4().simple());
    let options = "ENCODING 'LATIN1' LC_COLLATE 'C' LC_CTYPE 'C' TEMPLATE template0";
    utf8.execute(&format!("CREATE DATABASE {name} {options}"))
        .await;
    let url = format!("{}/{name}", utf8.url.rsplit_once('/').unwrap().0);
    let (backend, flow) = (utf8.backend, Flow::connect(&url).await.unwrap());
    flow.migrate().await.unwrap();
    let db = Db { url, backend, flow };
    let billing: Billing = Billing::new(&db).await;
    billing.emit((1..=20).map(|id| (id, refund(id)))).await;
    let handler = async |delivery: onceflow::Delivery<Plans>| match delivery.document {
        9 => Err(Failure::retry("5 € short")),
        _ => Ok(()),
    };
    let workers = db.flow.workers().relay(&billing.plans, handler);
    workers.backoff(HOUR, DAY).drain().await.unwrap();
    assert_eq!(db.count("onceflow_delivered").await, 19);
    let failing = billing.plans.failing(10).await.unwrap();
    assert_eq!(failing[0].error, r"5 \u{20ac} short");
    db.flow.db().close_by_ref().await.unwrap();
    utf8.execute(&format!("DROP DATABASE {name}")).await;
}

async fn a_relay_whose_handlers_hang_hands_back_what_has_not_started(db: &Db) {
    let (billing, calls): (Billing, _) = (Billing::new(db).await, Calls::default());
    let healthy = Billing::on(db.process().await);
    billing.emit((0..600).map(|id| (id, refund(id)))).await;
    // It is quick at first, so it comes to claim far more than it has handlers.
    let started = Arc::new(AtomicUsize::new(0));
    let count = started.clone();
    let sick = db
        .flow
        .workers()
        .concurrency(8)
        .handler_timeout(HOUR)
        .relay(&billing.plans, async move |_| {
            if count.fetch_add(1, SeqCst) >= 200 {
                std::future::pending::<()>().await;
            }
            Ok(())
        });
    let sick = tokio::spawn(sick.run_until(std::future::pending::<()>()));
    eventually(async || started.load(SeqCst) == 208).await;
    let workers = healthy
        .flow
        .workers()
        .relay(&healthy.plans, calls.answering(Ok(())));
    let rest_is_done = eventually(async || db.count("onceflow_outbox").await == 8);
    workers.run_until(rest_is_done).await.unwrap();
    sick.abort();
    assert_eq!(calls.take().len(), 600 - 208);
}

async fn fresh_effects_go_before_retries_that_hang(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    billing.emit((0..300).map(|id| (id, refund(id)))).await;
    let timed_out = db
        .flow
        .workers()
        .relay(&billing.plans, async |_| Err(Failure::retry("timed out")));
    timed_out.backoff(HOUR, DAY).drain().await.unwrap();
    db.flow.fast_forward(3 * HOUR).await.unwrap();

    let (called, mut calls) = mpsc::unbounded_channel();
    let workers =
        db.flow
            .workers()
            .handler_timeout(HOUR)
            .relay(&billing.plans, async move |delivery| {
                called.send(delivery.document)?;
                match delivery.failures {
                    0 => Ok(()),
                    _ => std::future::pending().await,
                }
            });
    let relay = tokio::spawn(workers.run_until(std::future::pending::<()>()));
    for _ in 0..16 {
        assert!(calls.recv().await.unwrap() < 300);
    }
    billing.emit([(1000, refund(1))]).await;
    assert_eq!(calls.recv().await, Some(1000));
    relay.abort();
}

/// Each call changes the rows behind its own. A relay that had loaded them already would not see it.
async fn large_effects_are_read_one_at_a_time(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    billing
        .emit((0..3).map(|_| (1, Effect::Blob("a".repeat(128 << 10)))))
        .await;
    let (flow, (called, mut calls)): (Flow, _) = (db.flow.clone(), mpsc::unbounded_channel());
    let workers = db
        .flow
        .workers()
        .relay(&billing.plans, async move |delivery| {
            let Effect::Blob(blob) = delivery.effect else {
                unreachable!()
            };
            let letter = blob.as_bytes()[0];
            called.send((letter, blob.len()))?;
            let [old, new] =
                [letter, letter + 1].map(|letter| char::from(letter).to_string().repeat(4));
            let next =
                format!("UPDATE onceflow_outbox SET effect = replace(effect, '{old}', '{new}')");
            sea_orm::ConnectionTrait::execute_unprepared(flow.db(), &next).await?;
            Ok(())
        });
    workers
        .lease(Duration::from_secs(60))
        .drain()
        .await
        .unwrap();
    for letter in *b"abc" {
        assert_eq!(calls.recv().await, Some((letter, 128 << 10)));
    }
}
