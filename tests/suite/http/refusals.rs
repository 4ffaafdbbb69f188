//! A handler that meets a command which was turned away.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Router, routing::post};
use onceflow::guard::rows;
use onceflow::http::Final;
use onceflow::{Result, Tx};
use sea_orm::ConnectionTrait;

use super::app::*;
use crate::engine::world::*;
use crate::support::Db;

on_each_database!(
    a_final_422_commits_the_record_the_refund_and_the_receipt,
    a_plain_failure_after_a_compensation_is_a_500,
    a_success_that_passes_over_a_refusal_commits_nothing,
    a_reply_does_not_tell_a_missing_document_from_another_owners,
    mistakes_with_rows_and_owners_have_their_own_problems,
);

const CANCELLED: i64 = 1;
const FROZEN: i64 = 2;
const OPEN: i64 = 3;

async fn handle(
    Path((id, event, answer)): Path<(i64, String, String)>,
    tx: Tx,
) -> Result<Response> {
    tx.execute_unprepared("INSERT INTO writes VALUES (1)")
        .await?;
    let event = match &*event {
        "pay" => pay(7),
        "ship" => OrderEvent::Ship,
        _ => OrderEvent::Cancel,
    };
    let outcome = tx.fire::<Orders>(id, event).owner(1).await?;
    Ok(match &*answer {
        "outcome" => outcome.into_response(),
        "final" => Final(StatusCode::UNPROCESSABLE_ENTITY).into_response(),
        "plain" => StatusCode::UNPROCESSABLE_ENTITY.into_response(),
        "applied" => outcome.applied().map(drop).into_response(),
        "another" => {
            let cancel = tx.fire::<Orders>(OPEN, OrderEvent::Cancel);
            cancel.owner(1).await.into_response()
        }
        _ => StatusCode::OK.into_response(),
    })
}

async fn shop(db: &Db) -> (World, Client) {
    let world = World::new(db).await;
    db.execute(CREATE_WRITES).await;
    world.create_orders([CANCELLED, FROZEN, OPEN]).await;
    let cancel = world.orders.fire(CANCELLED, OrderEvent::Cancel);
    cancel.await.unwrap().applied().unwrap();
    db.execute("UPDATE orders SET notes = 'frozen' WHERE id = 2")
        .await;
    let routes = Router::new().route("/{id}/{event}/{answer}", post(handle));
    (world, serve(routes.layer(layer(&db.flow))).await)
}

async fn rows_stored(db: &Db) -> i64 {
    let mut rows = 0;
    for table in [
        "writes",
        "onceflow_receipts",
        "onceflow_untimely",
        "onceflow_parked",
    ] {
        rows += db.count(table).await;
    }
    rows
}

async fn a_final_422_commits_the_record_the_refund_and_the_receipt(db: &Db) {
    let (world, client) = shop(db).await;
    for (id, uncompensated) in [(CANCELLED, "ship"), (FROZEN, "cancel")] {
        for event in ["pay", uncompensated] {
            let path = format!("/{id}/{event}/final");
            for is_replay in [false, true] {
                assert_eq!(
                    client.post(&path, &path).send().await.gist(),
                    (422, is_replay)
                );
            }
        }
        assert_eq!(world.effects(id).await, [Effect::Refund(Some(7))]);
        let records = world.orders.untimely_of(id).await.unwrap();
        assert_eq!(
            records
                .iter()
                .filter(|record| record.event == "pay")
                .count(),
            1
        );
    }
    assert_eq!(db.count("writes").await, 4);
}

async fn a_plain_failure_after_a_compensation_is_a_500(db: &Db) {
    let (world, client) = shop(db).await;
    for id in [CANCELLED, FROZEN] {
        for answer in ["plain", "applied"] {
            let answer = client
                .post(&format!("/{id}/pay/{answer}"), "k")
                .send()
                .await;
            answer.assert_problem(500, "compensation_undone");
        }
        assert_eq!(world.effects(id).await, []);
    }
    // With nothing to compensate, the handler's own answer stands.
    assert_eq!(client.post("/2/cancel/plain", "k").send().await.status, 422);
    assert_eq!(rows_stored(db).await, 0);

    let mended = client.post("/1/pay/outcome", "k").send().await;
    mended.assert_problem(422, "too_late");
    assert_eq!(world.effects(CANCELLED).await, [Effect::Refund(Some(7))]);
}

async fn a_success_that_passes_over_a_refusal_commits_nothing(db: &Db) {
    let (world, client) = shop(db).await;
    for (path, code) in [
        ("/2/cancel/ok", "refused"),
        ("/2/cancel/another", "refused"),
        ("/1/ship/ok", "too_late"),
    ] {
        client
            .post(path, "k")
            .send()
            .await
            .assert_problem(422, code);
    }
    assert_eq!(rows_stored(db).await, 0);
    assert_eq!(world.order(OPEN).await.state, OrderState::Created);
}

async fn a_reply_does_not_tell_a_missing_document_from_another_owners(db: &Db) {
    let (_, client) = shop(db).await;
    db.execute("UPDATE orders SET tenant = 2 WHERE id = 3")
        .await;
    let missing = client.post("/9/pay/outcome", "k").send().await;
    missing.assert_problem(404, "not_found");
    assert_eq!(
        client.post("/3/pay/outcome", "k").send().await.body,
        missing.body
    );
    assert_eq!(rows_stored(db).await, 0);
}

async fn mistakes_with_rows_and_owners_have_their_own_problems(db: &Db) {
    let world = World::new(db).await;
    world.create_orders([1, 2]).await;
    db.execute("DELETE FROM orders WHERE id = 2").await;
    let give =
        async |tx: Tx| rows::give::<payment::Entity>(&tx, 9, payment::Column::Cents, 1).await;
    let reuse = async |tx: Tx| tx.create::<Orders>(new_order(2)).await.map(drop);
    let routes = Router::new()
        .route("/give", post(give))
        .route("/reuse", post(reuse))
        .route(
            "/nobody",
            post(async |tx: Tx| tx.fire::<Orders>(1, PAY).await),
        );
    let client = serve(routes.layer(layer(&db.flow))).await;
    for (path, status, code) in [
        ("/give", 404, "row_missing"),
        ("/reuse", 422, "id_reused"),
        ("/nobody", 500, "internal"),
    ] {
        client
            .post(path, "k")
            .send()
            .await
            .assert_problem(status, code);
    }
}
