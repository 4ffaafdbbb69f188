//! Senders that retry until they get a 2xx.

use axum::http::{HeaderName, Method};
use axum::{Json, Router, routing::post};
use onceflow::http::{IdempotencyLayer, RequestKey, Webhook};
use onceflow::{OutcomeOf, Result, Tx};
use serde_json::{Value, json};

use super::app::*;
use crate::engine::world::*;
use crate::support::Db;

on_each_database!(
    a_retry_with_another_body_runs_nothing,
    every_reply_that_spends_the_key_is_a_success,
    a_key_field_is_a_string_or_an_exact_integer,
    settled_and_parked_events_are_acknowledged_by_the_layer,
    settled_and_parked_events_are_acknowledged_when_keys_are_passed,
    the_wrapper_commits_a_parked_event_under_a_plain_layer,
    settled_and_parked_events_are_acknowledged_with_no_layer,
    a_receipt_from_another_mode_replays_as_a_success,
);

fn webhooks(db: &Db) -> IdempotencyLayer {
    layer(&db.flow).webhooks().key_field("/id")
}

fn deliver(client: &Client, body: impl ToString) -> Call {
    let call = client.request(Method::POST, "/hook").with("user", "ada");
    call.body("application/json", body.to_string())
}

fn command(body: &Value) -> (i64, OrderEvent) {
    let event = body["payment"].as_i64().map_or(OrderEvent::Ship, pay);
    (body["order"].as_i64().unwrap(), event)
}

async fn fire(tx: Tx, Json(body): Json<Value>) -> Result<OutcomeOf<Orders>> {
    let (id, event) = command(&body);
    tx.fire::<Orders>(id, event).for_anyone().await
}

fn passing(world: &World) -> Router {
    let orders = world.orders.0.clone();
    let fire = async move |key: RequestKey, Json(body): Json<Value>| {
        let (id, event) = command(&body);
        orders.fire(id, event).with_key(key).for_anyone().await
    };
    Router::new().route("/hook", post(fire))
}

async fn a_retry_with_another_body_runs_nothing(db: &Db) {
    db.execute(CREATE_WRITES).await;
    let by_header = webhooks(db).key_header(HeaderName::from_static("webhook-id"));
    let probe = Probe::new();
    let services = [
        probe.writing(webhooks(db)),
        probe.writing(by_header),
        probe.calling(webhooks(db).calling_out(&db.flow.leases())),
    ];
    for (index, routes) in services.into_iter().enumerate() {
        let client = serve(routes).await;
        for attempt in 1..=3 {
            let call = deliver(
                &client,
                json!({"id": format!("evt_{index}"), "attempt": attempt}),
            );
            let answer = call.with("webhook-id", "msg_1").send().await;
            assert_eq!(answer.gist(), (201, attempt > 1));
        }
    }
    assert_eq!((probe.runs(), db.count("writes").await), (3, 2));
}

async fn every_reply_that_spends_the_key_is_a_success(db: &Db) {
    db.execute(CREATE_WRITES).await;
    let client = serve(Probe::new().writing(webhooks(db))).await;
    for (words, first, second) in [
        ("409 final", (200, false), (200, true)),
        ("303", (200, false), (200, true)),
        ("204", (204, false), (204, true)),
        ("422", (422, false), (201, false)),
        ("500", (500, false), (201, false)),
    ] {
        let call = || deliver(&client, json!({"id": words}));
        assert_eq!(call().with("do", words).send().await.gist(), first);
        assert_eq!(call().send().await.gist(), second);
    }
    assert_eq!(db.count("writes").await, 5);
}

async fn a_key_field_is_a_string_or_an_exact_integer(db: &Db) {
    db.execute(CREATE_WRITES).await;
    let probe = Probe::new();
    let client = serve(probe.writing(webhooks(db).key_field("/event/id"))).await;
    let send = async |id: &str| {
        deliver(&client, format!(r#"{{"event":{{"id":{id}}}}}"#))
            .send()
            .await
    };
    for missing in ["null", "not JSON"] {
        send(missing).await.assert_problem(400, "key_missing");
    }
    let long = json!("k".repeat(256)).to_string();
    for malformed in [
        r#""""#,
        r#""\n""#,
        &long,
        "1.5",
        "18446744073709551616",
        "[1]",
        "true",
    ] {
        send(malformed).await.assert_problem(400, "key_malformed");
    }
    assert_eq!(probe.runs(), 0);
    for (id, is_replay) in [
        ("9007199254740992", false),
        ("9007199254740993", false),
        (r#""9007199254740993""#, true),
    ] {
        assert_eq!(send(id).await.gist(), (201, is_replay));
    }
}

async fn check_outcomes(db: &Db, world: &World, routes: Router) {
    world.create_orders(1..=4).await;
    db.execute("UPDATE orders SET notes = 'frozen' WHERE id = 2")
        .await;
    let cancel = world.orders.fire(3, OrderEvent::Cancel);
    cancel.await.unwrap().applied().unwrap();
    let client = serve(routes).await;

    let events = [
        (1, Some(7), 200, "applied"),
        (1, Some(7), 200, "already_done"),
        (2, Some(8), 200, "refused"),
        (3, Some(9), 200, "too_late"),
        (3, None, 200, "too_late"),
        (5, Some(10), 202, "not_found"),
        // Shipping is no fact, so it is not parked and its sender must retry.
        (4, None, 409, "too_early"),
        (6, None, 404, "not_found"),
    ];
    for (id, (order, payment, status, outcome)) in events.into_iter().enumerate() {
        for attempt in 1..=2 {
            let body = json!({"id": id, "order": order, "payment": payment, "attempt": attempt});
            let answer = deliver(&client, body).send().await;
            assert_eq!(
                (answer.status, &answer.json()["outcome"]),
                (status, &json!(outcome))
            );
            if status < 300 {
                assert_eq!(answer.headers["content-type"], "application/json");
                assert_eq!(answer.json().get("status"), None);
            }
        }
    }
    assert_eq!(world.effects(1).await, [Effect::Confirm]);
    assert_eq!(world.effects(2).await, [Effect::Refund(Some(8))]);
    assert_eq!(world.effects(3).await, [Effect::Refund(Some(9))]);

    assert_eq!(world.orders.parked(10).await.unwrap().len(), 1);
    world.create_orders([5]).await;
    world.flow.workers().drain().await.unwrap();
    assert_eq!(world.events(5).await, ["pay"]);
}

async fn settled_and_parked_events_are_acknowledged_by_the_layer(db: &Db) {
    let routes = Router::new().route("/hook", post(fire));
    check_outcomes(db, &World::new(db).await, routes.layer(webhooks(db))).await;
}

async fn settled_and_parked_events_are_acknowledged_when_keys_are_passed(db: &Db) {
    let world = World::new(db).await;
    let routes = passing(&world).layer(webhooks(db).passing_keys());
    check_outcomes(db, &world, routes).await;
}

async fn the_wrapper_commits_a_parked_event_under_a_plain_layer(db: &Db) {
    let wrapped = async |tx, body| fire(tx, body).await.map(Webhook);
    let routes = Router::new().route("/hook", post(wrapped));
    let routes = routes.layer(layer(&db.flow).key_field("/id"));
    let (world, client) = (World::new(db).await, serve(routes).await);
    for id in ["first", "second"] {
        let answer = deliver(&client, json!({"id": id, "order": 1, "payment": 7}));
        assert_eq!(answer.send().await.gist(), (202, false));
    }
    world.create_orders([1]).await;
    world.flow.workers().drain().await.unwrap();
    assert_eq!(world.effects(1).await, [Effect::Confirm]);
}

async fn settled_and_parked_events_are_acknowledged_with_no_layer(db: &Db) {
    let world = World::new(db).await;
    let orders = world.orders.0.clone();
    let fire = async move |Json(body): Json<Value>| {
        let (id, event) = command(&body);
        let command = orders.fire(id, event).key("provider", &body["id"]);
        command.for_anyone().await.map(Webhook)
    };
    check_outcomes(db, &world, Router::new().route("/hook", post(fire))).await;
}

async fn a_receipt_from_another_mode_replays_as_a_success(db: &Db) {
    let world = World::new(db).await;
    world.create_orders([1]).await;
    db.execute("UPDATE orders SET notes = 'frozen'").await;
    let (plain, routes) = (
        layer(&db.flow).key_field("/id"),
        Router::new().route("/hook", post(fire)),
    );
    let earlier = [
        serve(routes.clone().layer(plain.clone())).await,
        serve(passing(&world).layer(plain.passing_keys())).await,
    ];
    let later = [
        serve(routes.layer(webhooks(db))).await,
        serve(passing(&world).layer(webhooks(db).passing_keys())).await,
    ];
    for (id, first) in earlier.iter().enumerate() {
        let answer = deliver(first, json!({"id": id, "order": 1, "payment": id}));
        answer.send().await.assert_problem(422, "refused");
        for retry in &later {
            let answer = deliver(retry, json!({"id": id, "order": 1, "payment": 99}));
            assert_eq!(answer.send().await.gist(), (200, true));
        }
    }
    assert_eq!(
        world.effects(1).await,
        [0, 1].map(|id| Effect::Refund(Some(id)))
    );
}
