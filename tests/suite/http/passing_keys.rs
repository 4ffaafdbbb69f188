//! Handlers that give the request's key to a command or a create.

use axum::extract::{Path, State};
use axum::http::{HeaderValue, StatusCode};
use axum::{Router, routing::post};
use futures_util::future::join_all;
use onceflow::http::{IdempotencyLayer, RequestKey};
use onceflow::{Documents, Flow, Limits, Never, Result, Step, Time, Tx, Workflow};
use sea_orm::Set;

use super::app::*;
use crate::engine::world::*;
use crate::support::Db;

on_each_database!(
    a_raced_key_runs_its_command_once_for_each_scope,
    a_create_replays_and_so_does_its_refusal,
    a_reply_that_the_default_mode_stored_still_replays,
    a_parked_fact_is_answered_like_any_other_that_is_not_found,
    each_mode_gives_only_its_own_extractor,
);

fn noting(world: &World, layer: IdempotencyLayer) -> Router {
    type Shop = State<Documents<Orders>>;
    let fire =
        async |State(orders): Shop, Path((id, text)): Path<(i64, String)>, key: RequestKey| {
            let event = text.parse().map_or_else(|_| note(&text), pay);
            orders.fire(id, event).with_key(key).owner(1).await
        };
    let routes = Router::new().route("/{id}/{text}", post(fire));
    routes
        .layer(layer.passing_keys())
        .with_state(world.orders.0.clone())
}

async fn a_raced_key_runs_its_command_once_for_each_scope(db: &Db) {
    let world = World::new(db).await;
    world.create_orders([1]).await;
    let client = serve(noting(&world, layer(&db.flow))).await;
    let answers = join_all((0..20).map(|_| client.post("/1/a", "k").send())).await;
    let mut gists: Vec<_> = answers.iter().map(Answer::gist).collect();
    gists.sort();
    assert_eq!(gists, [vec![(200, false)], vec![(200, true); 19]].concat());
    assert!(answers.iter().all(|answer| answer.body == answers[0].body));

    client
        .post("/1/b", "k")
        .send()
        .await
        .assert_problem(422, "key_reused");
    let other = client.post("/1/b", "k").with("user", "bob").send().await;
    assert_eq!(other.gist(), (200, false));
    assert_eq!(world.order(1).await.notes, "ab");
    assert_eq!(db.count("onceflow_receipts").await, 2);
}

/// Refuses a payment of more than 100 cents.
struct SmallPayments;

impl Workflow for SmallPayments {
    const NAME: &str = "small_payment";
    type Entity = payment::Entity;
    type State = PaymentState;
    type Refusal = String;
    type Effect = Never;
    const STATE: payment::Column = payment::Column::State;

    fn decide_create(&self, row: &mut payment::ActiveModel, _: Time) -> Result<Step<Self>, String> {
        match row.cents.as_ref() {
            ..=100 => Ok(Step::new()),
            _ => Err("too much".into()),
        }
    }
}

async fn a_create_replays_and_so_does_its_refusal(db: &Db) {
    db.create_table(payment::Entity).await;
    let payments = db.flow.register(SmallPayments).unwrap();
    let create = async move |Path((id, cents)): Path<(i64, i64)>, key: RequestKey| {
        let row = payment::ActiveModel {
            id: Set(id),
            cents: Set(cents),
            ..Default::default()
        };
        let created = payments.create(key, row).await?;
        let replayed = created
            .is_replay
            .then_some([("idempotent-replayed", "true")]);
        Ok::<_, onceflow::Error>((StatusCode::CREATED, replayed, created.value.id.to_string()))
    };
    let routes = Router::new().route("/{id}/{cents}", post(create));
    let client = serve(routes.layer(layer(&db.flow).passing_keys())).await;

    // A retry draws a new id.
    for (path, is_replay) in [("/1/80", false), ("/2/80", true)] {
        let answer = client.post(path, "small").send().await;
        assert_eq!(
            (answer.gist(), &*answer.body),
            ((201, is_replay), &b"1"[..])
        );
        let refused = client.post("/3/101", "large").send().await;
        refused.assert_problem(422, "refused");
        assert_eq!(refused.json()["reason"], "too much");
    }
    for key in ["small", "large"] {
        client
            .post("/4/90", key)
            .send()
            .await
            .assert_problem(422, "key_reused");
    }
    assert_eq!(db.count("payments").await, 1);
}

async fn a_reply_that_the_default_mode_stored_still_replays(db: &Db) {
    let world = World::new(db).await;
    world.create_orders([1]).await;
    let (before, _) = writing_service(db).await;
    let first = before.post("/1/a", "k").send().await;

    // This application has its own idea of what an error looks like.
    let as_500 = axum::middleware::map_response(async |response: axum::response::Response| {
        response
            .status()
            .is_success()
            .then_some(response)
            .ok_or(StatusCode::INTERNAL_SERVER_ERROR)
    });
    let orders = world.orders.0.clone();
    let fire = async move |key: RequestKey| orders.fire(1, note("a")).with_key(key).owner(1).await;
    let own_errors = Router::new().route("/1/a", post(fire)).layer(as_500);
    let own_errors = serve(own_errors.layer(layer(&db.flow).passing_keys())).await;
    let after = serve(noting(&world, layer(&db.flow))).await;
    for client in [&after, &own_errors] {
        let retry = client.post("/1/a", "k").send().await;
        assert_eq!((retry.gist(), &retry.body), ((201, true), &first.body));
    }
    after
        .post("/1/b", "k")
        .send()
        .await
        .assert_problem(422, "key_reused");
    assert_eq!(world.order(1).await.notes, "");
}

async fn a_parked_fact_is_answered_like_any_other_that_is_not_found(db: &Db) {
    World::new(db).await.create_orders([1]).await;
    db.execute("UPDATE orders SET tenant = 2").await;
    let mut limits = Limits::default();
    limits.parked_per_document = 1;
    let flow = Flow::with_limits(db.process().await.db().clone(), limits).unwrap();
    let client = serve(noting(&World::on(flow.clone()), layer(&flow))).await;

    let parked = client.post("/9/7", "missing").send().await;
    parked.assert_problem(404, "not_found");
    assert_eq!(client.post("/1/7", "theirs").send().await.body, parked.body);
    client
        .post("/9/8", "more")
        .send()
        .await
        .assert_problem(503, "parking_full");
    assert_eq!(db.count("onceflow_parked").await, 1);
}

async fn each_mode_gives_only_its_own_extractor(db: &Db) {
    let challenge = HeaderValue::from_static(r#"Basic realm="shop""#);
    let passing = layer(&db.flow)
        .passing_keys()
        .www_authenticate(challenge.clone());
    let routes = Router::new()
        .route("/tx", post(async |_: Tx| ()).layer(passing))
        .route(
            "/key",
            post(async |_: RequestKey| ()).layer(layer(&db.flow)),
        );
    let client = serve(routes).await;
    for path in ["/tx", "/key"] {
        client
            .post(path, "k")
            .send()
            .await
            .assert_problem(500, "internal");
    }
    let nobody = client.post("/tx", "k").with("user", "").send().await;
    assert_eq!(nobody.headers["www-authenticate"], challenge);
}
