//! `X-Request-Id`.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::{HeaderName, Method, StatusCode};
use axum::middleware::{Next, from_fn};
use axum::{Router, routing::post};
use onceflow::Tx;
use onceflow::http::RequestIdLayer;
use sea_orm::DbBackend;
use tower::ServiceExt;

use super::app::*;
use crate::engine::world::*;
use crate::support::servers::Server;
use crate::support::{Db, run};

on_each_database!(a_request_id_reaches_history_and_the_response);

const HEADER: &str = "x-request-id";

async fn a_request_id_reaches_history_and_the_response(db: &Db) {
    let world = World::new(db).await;
    world.create_orders(1..=2).await;
    let orders = world.orders.clone();
    let routes = Router::new()
        .route(
            "/1",
            post(async |tx: Tx| tx.fire::<Orders>(1, PAY).for_anyone().await)
                .layer(layer(&db.flow)),
        )
        .route("/2", post(async move || orders.fire(2, PAY).await));
    let client = serve(routes.layer(RequestIdLayer)).await;

    let given = client.post("/1", "k").with(HEADER, "first").send().await;
    let made = client.post("/2", "k").send().await;
    assert_eq!(given.headers[HEADER], "first");
    for (id, answer) in [(1, given), (2, made)] {
        let paid = world.orders.history(id).await.unwrap().pop().unwrap();
        assert_eq!(
            paid.metadata["request_id"],
            answer.headers[HEADER].to_str().unwrap()
        );
    }
    let replay = client.post("/1", "k").with(HEADER, "second").send().await;
    assert_eq!(
        (replay.gist(), replay.headers[HEADER].as_bytes()),
        ((200, true), &b"second"[..])
    );
    let long = client.post("/1", "k").with(HEADER, &"x".repeat(256));
    long.send()
        .await
        .assert_problem(400, "request_id_malformed");
}

#[tokio::test]
async fn a_request_id_reaches_the_handlers_traces() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_writer(Arc::new(log.reopen().unwrap()));
    // With a single subscriber, tracing caches what another test's thread thinks of a span.
    let _second = tracing::Dispatch::new(tracing_subscriber::fmt().finish());
    let _default = tracing::subscriber::set_default(subscriber.finish());
    let flow = onceflow::Flow::connect("sqlite::memory:").await.unwrap();
    flow.migrate().await.unwrap();
    let routes = Router::new().route("/", post(async || tracing::info!("handling")));
    let request = Request::post("/")
        .header(HEADER, "r-17")
        .header("user", "ada");
    let request = request
        .header("idempotency-key", "k")
        .body(axum::body::Body::empty());
    let routes = routes.layer(layer(&flow)).layer(RequestIdLayer);
    routes.oneshot(request.unwrap()).await.unwrap();

    let log = std::fs::read_to_string(log).unwrap();
    let line = log.lines().find(|line| line.contains("handling")).unwrap();
    assert!(line.contains("r-17"), "{line}");
}

#[test]
#[ignore = "needs nginx"]
fn a_post_that_nginx_sends_again_runs_once() {
    run(DbBackend::Sqlite, |db| Box::pin(behind_nginx(db)));
}

async fn behind_nginx(db: &Db) {
    db.execute(CREATE_WRITES).await;
    let keyed = layer(&db.flow).key_header(HeaderName::from_static(HEADER));
    let routes = Probe::new().writing(keyed).layer(RequestIdLayer);
    let lose_the_response = from_fn(async |request: Request, next: Next| {
        next.run(request).await;
        StatusCode::BAD_GATEWAY
    });
    let lossy = serve(routes.clone().layer(lose_the_response)).await;
    let sound = serve(routes).await;
    let nginx = Server::nginx(
        &format!(
            "server {} max_fails=0; server {} backup;",
            lossy.address, sound.address
        ),
        "proxy_pass http://app;
         proxy_set_header X-Request-Id $request_id;
         proxy_next_upstream error timeout http_502 non_idempotent;",
    );
    let click = |client: &Client| {
        let call = client.request(Method::POST, "/a").with("user", "ada");
        call.body("application/json", "{}").send()
    };

    // Each click has an id of its own, so only nginx's duplicates are stopped.
    for clicks in 1..=2 {
        let answer = click(&Client::of(([127, 0, 0, 1], nginx.port).into())).await;
        assert_eq!(
            (answer.gist(), answer.headers[HEADER].len()),
            ((201, true), 32)
        );
        assert_eq!(db.count("writes").await, clicks);
    }
    click(&sound).await.assert_problem(400, "key_missing");
}
