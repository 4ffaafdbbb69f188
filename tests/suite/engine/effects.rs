//! The relay.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use onceflow::{Delivery, Error, Failure, Fate, Tx, Workers};
use sea_orm::{DbBackend, TransactionTrait};
use tokio::sync::{Notify, mpsc};
use tokio_util::sync::CancellationToken;

use super::world::*;
use crate::support::Db;

on_each_database!(
    an_effect_that_commits_late_is_delivered,
    a_relay_that_dies_is_followed_by_one_with_the_same_id,
    a_dead_letter_holds_up_its_own_document_only,
    a_dead_letter_with_an_unreadable_id_spoils_no_listing,
    failures_back_off_and_repeated_panics_die,
    an_at_most_once_effect_is_never_repeated_unasked,
    an_unknown_effect_is_left_for_a_newer_process,
    a_slow_handler_keeps_its_claim_and_finishes_before_the_stop,
    three_relays_with_failing_handlers_lose_nothing_and_keep_order,
);

const HOUR: Duration = Duration::from_secs(3600);

type Calls = Arc<Mutex<Vec<(i64, Effect)>>>;

/// Workers whose handler notes each call, and answers with `answer`.
fn recording(
    world: &World,
    answer: impl Fn(&Effect) -> Result<(), Failure> + Send + Sync + 'static,
) -> (Workers, Calls) {
    let calls = Calls::default();
    let (noted, answer) = (calls.clone(), Arc::new(answer));
    let workers = world.flow.workers().relay(&world.orders, move |delivery| {
        noted
            .lock()
            .unwrap()
            .push((delivery.document, delivery.effect.clone()));
        std::future::ready(answer(&delivery.effect))
    });
    (workers, calls)
}

async fn drain((workers, calls): &(Workers, Calls)) -> Vec<(i64, Effect)> {
    workers.drain().await.unwrap();
    let mut calls = std::mem::take(&mut *calls.lock().unwrap());
    calls.sort_by_key(|call| call.0);
    calls
}

/// Starts a relay, and kills it while its handler has the next effect. Returns that effect's id.
async fn die_while_delivering(world: &World) -> uuid::Uuid {
    let (called, mut calls) = mpsc::unbounded_channel();
    let workers = world.flow.workers().relay(&world.orders, move |delivery| {
        called.send(delivery.id).unwrap();
        std::future::pending()
    });
    let relay = tokio::spawn(workers.run_until(std::future::pending::<()>()));
    let id = calls.recv().await.unwrap();
    relay.abort();
    assert_eq!(calls.recv().await, None, "every task of the relay is gone");
    id
}

async fn an_effect_that_commits_late_is_delivered(db: &Db) {
    let world = World::new(db).await;
    let relay = recording(&world, |_| Ok(()));
    let emit = async |tx: &Tx| tx.emit::<Orders>(1, Effect::Numbered(1)).await;
    let (txn, ()) = db
        .flow
        .within(db.flow.db().begin().await.unwrap(), emit)
        .await
        .unwrap();
    // With SQLite's one writer, ids cannot commit out of order.
    if db.backend != DbBackend::Sqlite {
        world.emit(2, [Effect::Numbered(2)]).await;
        assert_eq!(drain(&relay).await, [(2, Effect::Numbered(2))]);
    }
    txn.commit().await.unwrap();
    assert_eq!(drain(&relay).await, [(1, Effect::Numbered(1))]);
    assert_eq!(
        world.orders.effects(1).await.unwrap()[0].fate,
        Fate::Delivered
    );
    assert_eq!(
        db.count("onceflow_outbox").await + db.count("onceflow_due").await,
        0
    );
}

async fn a_relay_that_dies_is_followed_by_one_with_the_same_id(db: &Db) {
    let world = World::new(db).await;
    world.emit(1, [Effect::Confirm]).await;
    let first = die_while_delivering(&world).await;
    assert_eq!(
        drain(&recording(&world, |_| Ok(()))).await,
        [],
        "the claim has not run out"
    );
    db.flow.fast_forward(Duration::from_secs(15)).await.unwrap();
    assert_eq!(die_while_delivering(&world).await, first);
    assert_eq!(world.orders.effects(1).await.unwrap()[0].id, first);
}

async fn a_dead_letter_holds_up_its_own_document_only(db: &Db) {
    let world = World::new(db).await;
    let declining = recording(&world, |effect| match effect {
        Effect::Confirm => Err(Failure::permanent("card\0 closed")),
        _ => Ok(()),
    });
    world.emit(1, [Effect::Confirm, Effect::Confirm]).await;
    assert_eq!(drain(&declining).await, [(1, Effect::Confirm)]);
    world.emit(1, [Effect::Refund(None)]).await;
    world.emit(2, [Effect::Refund(None)]).await;
    db.flow.fast_forward(HOUR).await.unwrap();
    assert_eq!(drain(&declining).await, [(2, Effect::Refund(None))]);
    let backlog = world.orders.effect_backlog().await.unwrap();
    assert_eq!((backlog.pending, backlog.dead), (3, 1));
    assert!(backlog.lag >= HOUR);

    let first = world.orders.dead_letters(10).await.unwrap().remove(0);
    assert_eq!(
        (first.document, &*first.error, first.failures),
        (1, "card closed", 1)
    );
    assert!(world.orders.discard(&first.id).await.unwrap());
    assert_eq!(drain(&declining).await, [(1, Effect::Confirm)]);
    assert!(
        !world.orders.discard(&first.id).await.unwrap(),
        "a second click spares the next dead letter"
    );
    assert_fails!(world.orders.retry("nonsense").await, Error::Misuse(_));

    assert!(
        world
            .orders
            .retry(&world.orders.dead_letters(10).await.unwrap()[0].id)
            .await
            .unwrap()
    );
    assert_eq!(
        drain(&recording(&world, |_| Ok(()))).await,
        [(1, Effect::Confirm), (1, Effect::Refund(None))]
    );
    let fates: Vec<_> = world
        .orders
        .effects(1)
        .await
        .unwrap()
        .iter()
        .map(|emitted| emitted.fate)
        .collect();
    assert_eq!(fates, [Fate::Discarded, Fate::Delivered, Fate::Delivered]);
}

async fn a_dead_letter_with_an_unreadable_id_spoils_no_listing(db: &Db) {
    let world = World::new(db).await;
    world.emit(1, [Effect::Confirm]).await;
    world.emit(2, [Effect::Confirm]).await;
    drain(&recording(&world, |_| Err(Failure::permanent("no")))).await;
    for table in ["onceflow_due", "onceflow_outbox"] {
        db.execute(&format!(
            "UPDATE {table} SET document = '0ne' WHERE document = '1'"
        ))
        .await;
    }
    let listed = world.orders.dead_letters(10).await.unwrap();
    assert_eq!((listed.len(), listed[0].document), (1, 2));
    assert_eq!(world.orders.effect_backlog().await.unwrap().dead, 2);
}

async fn failures_back_off_and_repeated_panics_die(db: &Db) {
    let world = World::new(db).await;
    let (workers, calls) = recording(&world, |effect| match effect {
        Effect::Confirm => Err(Failure::retry("busy")),
        _ => Ok(()),
    });
    let workers = workers.backoff(HOUR, 24 * HOUR);
    let failing = (workers, calls);
    world.emit(1, [Effect::Confirm]).await;
    // One to two hours, and then two to four.
    for (hours, calls) in [(0, 1), (0, 0), (2, 1), (1, 0), (3, 1)] {
        db.flow.fast_forward(hours * HOUR).await.unwrap();
        assert_eq!(drain(&failing).await.len(), calls);
    }
    assert_eq!(world.orders.effect_backlog().await.unwrap().failing, 1);

    let panicking = recording(&world, |_| panic!("a bug"));
    for (hours, calls) in [(8, 1), (1, 1), (1, 1), (1, 0)] {
        db.flow.fast_forward(hours * HOUR).await.unwrap();
        assert_eq!(drain(&panicking).await.len(), calls);
    }
    assert_eq!(
        world.orders.dead_letters(10).await.unwrap()[0].error,
        "panicked: a bug"
    );
}

async fn an_at_most_once_effect_is_never_repeated_unasked(db: &Db) {
    let world = World::new(db).await;
    world.emit(1, [Effect::Sms]).await;
    die_while_delivering(&world).await;
    world.emit(2, [Effect::Sms]).await;
    assert_eq!(
        drain(&recording(&world, |_| Err(Failure::retry("no reply")))).await,
        [(2, Effect::Sms)]
    );

    let working = recording(&world, |_| Ok(()));
    db.flow.fast_forward(HOUR).await.unwrap();
    assert_eq!(drain(&working).await, []);
    let listed = world.orders.dead_letters(10).await.unwrap();
    assert!(
        listed.len() == 2
            && listed
                .iter()
                .all(|letter| letter.error.contains("fate is unknown"))
    );
    assert!(world.orders.retry(&listed[0].id).await.unwrap());
    assert_eq!(drain(&working).await, [(listed[0].document, Effect::Sms)]);
}

async fn an_unknown_effect_is_left_for_a_newer_process(db: &Db) {
    let world = World::new(db).await;
    world.emit(1, [Effect::Confirm, Effect::Numbered(2)]).await;
    db.execute(r#"UPDATE onceflow_outbox SET effect = '"Newer"' WHERE effect = '"Confirm"'"#)
        .await;
    let relay = recording(&world, |_| Ok(()));
    for _ in 0..20 {
        db.flow.fast_forward(HOUR).await.unwrap();
        assert_eq!(drain(&relay).await, []);
    }
    let backlog = world.orders.effect_backlog().await.unwrap();
    assert_eq!((backlog.pending, backlog.failing, backlog.dead), (2, 1, 0));
}

async fn a_slow_handler_keeps_its_claim_and_finishes_before_the_stop(db: &Db) {
    let world = World::new(db).await;
    let (entered, finish, stop) = (
        Arc::new(Notify::new()),
        Arc::new(Notify::new()),
        CancellationToken::new(),
    );
    let (signals, flow) = ((entered.clone(), finish.clone()), db.flow.clone());
    let slow = move |Delivery { id, .. }| {
        let ((entered, finish), flow) = (signals.clone(), flow.clone());
        async move {
            // This would be refused, or hang on SQLite, if a transaction were open.
            flow.once(("effect", id), &(), async |_| Ok::<_, Error>(()))
                .await?;
            entered.notify_one();
            finish.notified().await;
            Ok(())
        }
    };

    let workers = world
        .flow
        .workers()
        .relay(&world.orders, slow)
        .lease(Duration::from_secs(3));
    let relay = tokio::spawn(workers.run_until(stop.clone().cancelled_owned()));
    world.emit(1, [Effect::Confirm]).await;
    entered.notified().await;
    let emitted = world.orders.effects(1).await.unwrap()[0]
        .at
        .timestamp_micros();
    let renewed = format!(
        "onceflow_due WHERE claim <> 0 AND due_micros > {}",
        emitted + 4_500_000
    );
    eventually(async || db.count(&renewed).await == 1).await;

    stop.cancel();
    finish.notify_one();
    relay.await.unwrap().unwrap();
    assert_eq!(
        world.orders.effects(1).await.unwrap()[0].fate,
        Fate::Delivered
    );
}

async fn three_relays_with_failing_handlers_lose_nothing_and_keep_order(db: &Db) {
    const DOCUMENTS: i64 = 500;
    const EACH: i64 = 50;
    let (world, others) = (World::new(db).await, World::processes(db, 3).await);
    world.insert_orders(0..DOCUMENTS, OrderState::Created).await;
    let (next, calls) = (
        Arc::new(Mutex::new(HashMap::new())),
        Arc::new(AtomicUsize::new(0)),
    );
    let (busy, stop) = (Arc::new(AtomicUsize::new(0)), CancellationToken::new());
    let relays = others.iter().map(|process| {
        let (next, calls, busy) = (next.clone(), calls.clone(), busy.clone());
        let handler = move |Delivery {
                                document, effect, ..
                            }| {
            let (next, calls, busy) = (next.clone(), calls.clone(), busy.clone());
            async move {
                let in_handlers = busy.fetch_add(1, SeqCst) + 1;
                tokio::task::yield_now().await;
                busy.fetch_sub(1, SeqCst);
                let mut next = next.lock().unwrap();
                let next: &mut i64 = next.entry(document).or_default();
                match effect {
                    _ if in_handlers > 3 * 32 => {
                        return Err(Failure::permanent("too many at once"));
                    }
                    _ if calls.fetch_add(1, SeqCst) % 23 == 0 => {
                        return Err(Failure::retry("flaky"));
                    }
                    Effect::Numbered(n) if n <= *next => *next = (*next).max(n + 1),
                    _ => return Err(Failure::permanent("out of order")),
                }
                Ok(())
            }
        };
        let workers = process.flow.workers().relay(&process.orders, handler);
        let workers = workers.backoff(Duration::from_millis(1), Duration::from_millis(20));
        tokio::spawn(workers.run_until(stop.clone().cancelled_owned()))
    });
    let relays: Vec<_> = relays.collect();

    for first in (0..EACH).step_by(10) {
        let burst = |id| {
            world
                .orders
                .fire(id, note(&format!("emit {first}")))
                .key(first, id)
        };
        assert!(
            world
                .orders
                .fire_all((0..DOCUMENTS).map(burst))
                .await
                .iter()
                .all(Result::is_ok)
        );
    }
    eventually(async || {
        tokio::time::sleep(Duration::from_millis(80)).await;
        let backlog = world.orders.effect_backlog().await.unwrap();
        assert_eq!(backlog.dead, 0, "{:?}", world.orders.dead_letters(3).await);
        backlog.pending == 0
    })
    .await;
    stop.cancel();
    for relay in relays {
        relay.await.unwrap().unwrap();
    }
    assert_eq!(
        next.lock()
            .unwrap()
            .values()
            .filter(|&&next| next == EACH)
            .count(),
        DOCUMENTS as usize
    );
    assert_eq!(
        (
            db.count("onceflow_delivered").await,
            db.count("onceflow_outbox").await
        ),
        (DOCUMENTS * EACH, 0)
    );
}
