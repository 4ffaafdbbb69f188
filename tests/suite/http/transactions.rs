//! What commits with a response, and what does not.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::{Router, routing::post};
use onceflow::guard::rows;
use onceflow::{Error, Tx};
use sea_orm::{ConnectionTrait, DbBackend};
use tokio::sync::Barrier;

use super::app::*;
use crate::engine::world::*;
use crate::support::Db;

on_each_database!(
    a_failure_rolls_back_and_frees_the_key_unless_it_is_final,
    of_three_callers_one_runs_when_the_first_rolls_back,
    a_client_that_disconnects_does_not_abort_the_work,
    a_retry_runs_after_the_database_was_down,
    outcomes_that_spend_a_key_are_final,
    a_success_that_ignores_a_failure_commits_nothing,
    opposed_requests_both_succeed,
);

async fn a_failure_rolls_back_and_frees_the_key_unless_it_is_final(db: &Db) {
    let (client, _) = writing_service(db).await;
    for (words, status) in [("400", 400), ("503", 503), ("panic", 500), ("flood", 500)] {
        let malformed = client.post("/a", "k").body("application/json", "{");
        assert_eq!(
            malformed.with("do", words).send().await.gist(),
            (status, false)
        );
        assert_eq!(
            db.count("writes").await + db.count("onceflow_receipts").await,
            0
        );
    }
    // After a panic the rollback runs in the background.
    eventually(async || client.post("/a", "k").send().await.gist() == (201, false)).await;

    for (key, words, status) in [("declined", "402 final", 402), ("moved", "303", 303)] {
        client.post("/a", key).with("do", words).send().await;
        assert_eq!(client.post("/a", key).send().await.gist(), (status, true));
    }
    assert_eq!(db.count("writes").await, 3);
}

async fn of_three_callers_one_runs_when_the_first_rolls_back(db: &Db) {
    let (client, probe) = writing_service(db).await;
    let elsewhere = serve(probe.writing(layer(&db.process().await))).await;
    let first = client.post("/a", "k").with("do", "wait 500").start();
    probe.until_one_waits().await;
    client
        .post("/a", "k")
        .send()
        .await
        .assert_problem(409, "in_flight");
    if db.backend != DbBackend::Sqlite {
        elsewhere
            .post("/a", "k")
            .send()
            .await
            .assert_problem(409, "in_flight");
    }

    let persist = async |client: &Client| loop {
        let answer = client.post("/a", "k").send().await;
        if answer.status != 409 {
            break answer.gist();
        }
        answer.assert_problem(409, "in_flight");
    };
    let (second, third, ()) = tokio::join!(persist(&client), persist(&elsewhere), async {
        probe.let_one_go();
        assert_eq!(first.await.unwrap().status, 500);
    });
    assert_eq!(
        (second.min(third), second.max(third)),
        ((201, false), (201, true))
    );
    assert_eq!(db.count("writes").await, 1);
}

async fn a_client_that_disconnects_does_not_abort_the_work(db: &Db) {
    db.execute(CREATE_WRITES).await;
    let (probe, alive) = (Probe::new(), Arc::new(()));
    let watched = Arc::downgrade(&alive);
    // Holds `alive` for as long as the server keeps the request's future.
    let watch = axum::middleware::from_fn(move |request, next: axum::middleware::Next| {
        let held = watched.upgrade();
        async move { (next.run(request).await, held).0 }
    });
    let client = serve(probe.writing(layer(&db.flow)).layer(watch)).await;
    let first = client.post("/a", "k").with("do", "wait").start();
    probe.until_one_waits().await;
    first.abort();
    eventually(async || Arc::strong_count(&alive) == 1).await;

    probe.let_one_go();
    db.flow.shutdown().await;
    assert_eq!(
        (
            db.count("writes").await,
            db.count("onceflow_receipts").await
        ),
        (1, 1)
    );
    client
        .post("/a", "new")
        .send()
        .await
        .assert_problem(503, "shut_down");
}

async fn a_retry_runs_after_the_database_was_down(db: &Db) {
    let (client, probe) = writing_service(db).await;
    let cut_off = db.process().await;
    cut_off.db().close_by_ref().await.unwrap();
    let down = serve(probe.writing(layer(&cut_off))).await;
    down.post("/a", "k")
        .send()
        .await
        .assert_problem(503, "unavailable");
    assert_eq!(client.post("/a", "k").send().await.gist(), (201, false));
    assert_eq!(probe.runs(), 1);
}

async fn outcomes_that_spend_a_key_are_final(db: &Db) {
    let world = World::new(db).await;
    world.create_orders(1..=3).await;
    db.execute("UPDATE orders SET notes = 'frozen' WHERE id = 3")
        .await;
    let fire = async |Path((id, event)): Path<(i64, String)>, tx: Tx| match &*event {
        "pay" => tx.fire::<Orders>(id, pay(7)).for_anyone().await,
        "cancel" => tx.fire::<Orders>(id, OrderEvent::Cancel).for_anyone().await,
        "ship" => tx.fire::<Orders>(id, OrderEvent::Ship).for_anyone().await,
        _ => {
            tx.fire::<Orders>(id, OrderEvent::Hold)
                .for_anyone()
                .expect_version(99)
                .await
        }
    };
    let client = serve(
        Router::new()
            .route("/{id}/{event}", post(fire))
            .layer(layer(&db.flow)),
    )
    .await;

    for (path, status, outcome, is_final) in [
        ("/1/cancel", 200, "applied", true),
        ("/1/cancel?again", 200, "already_done", true),
        ("/1/pay", 422, "too_late", true),
        ("/3/pay", 422, "refused", true),
        ("/2/ship", 409, "too_early", false),
        ("/2/hold", 412, "version_changed", false),
        ("/9/pay", 404, "not_found", false),
    ] {
        for is_replay in [false, is_final] {
            let answer = client.post(path, path).send().await;
            assert_eq!(answer.gist(), (status, is_replay), "{path}");
            assert_eq!(answer.json()["outcome"], outcome);
        }
    }
    assert_eq!(world.effects(1).await, [Effect::Refund(Some(7))]);
    assert_eq!(world.orders.untimely_of(1).await.unwrap().len(), 1);
    assert_eq!(
        client.post("/3/pay", "/3/pay").send().await.json()["reason"],
        "frozen"
    );

    client.post("/2/pay", "pay").send().await;
    assert_eq!(
        client.post("/2/ship", "/2/ship").send().await.json()["state"],
        "shipped"
    );
}

async fn a_success_that_ignores_a_failure_commits_nothing(db: &Db) {
    World::new(db).await;
    db.execute(CREATE_WRITES).await;
    let careless = async |Path(mistake): Path<String>, tx: Tx| {
        tx.execute_unprepared("INSERT INTO writes VALUES (1)")
            .await
            .unwrap();
        match &*mistake {
            "sql" => _ = tx.execute_unprepared("SELECT * FROM card_4242").await,
            _ => _ = tx.fire::<Orders>(9, PAY).for_anyone().await,
        }
        match &*mistake {
            "noticed" => onceflow::http::Final(StatusCode::GONE).into_response(),
            _ => StatusCode::OK.into_response(),
        }
    };
    let client = serve(
        Router::new()
            .route("/{mistake}", post(careless))
            .layer(layer(&db.flow)),
    )
    .await;
    let answer = client.post("/sql", "k").send().await;
    answer.assert_problem(500, "internal");
    assert!(!answer.json().to_string().contains("4242"));
    client
        .post("/outcome", "k")
        .send()
        .await
        .assert_problem(404, "not_found");
    assert_eq!(client.post("/noticed", "k").send().await.status, 410);
    assert_eq!(
        db.count("writes").await + db.count("onceflow_receipts").await,
        0
    );
}

async fn opposed_requests_both_succeed(db: &Db) {
    let world = World::new(db).await;
    world.insert_payments([1, 2], PaymentState::Captured).await;
    // With one writer at a time, SQLite cannot deadlock.
    let deadlocks = usize::from(db.backend != DbBackend::Sqlite);
    let (runs, both) = (
        Arc::new(AtomicUsize::new(0)),
        Arc::new(Barrier::new(1 + deadlocks)),
    );
    let counted = runs.clone();
    let charge = async move |tx: Tx, first: String| {
        let (first, is_rerun) = (
            first.parse::<i64>().unwrap(),
            counted.fetch_add(1, SeqCst) > 1,
        );
        let take = |id| rows::take::<payment::Entity>(&tx, id, payment::Column::Cents, 10);
        _ = take(first).await?;
        if !is_rerun {
            both.wait().await;
        }
        _ = take(3 - first).await?;
        Ok::<_, Error>(())
    };
    let client = serve(
        Router::new()
            .route("/", post(charge))
            .layer(layer(&db.flow)),
    )
    .await;
    let send = |first| client.post("/", first).body("text/plain", first).send();
    let (one, two) = tokio::join!(send("1"), send("2"));
    assert_eq!((one.gist(), two.gist()), ((200, false), (200, false)));
    assert!(runs.load(SeqCst) >= 2 + deadlocks);
    assert_eq!(
        (world.payment(1).await.cents, world.payment(2).await.cents),
        (80, 80)
    );
}
