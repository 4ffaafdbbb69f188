//! The `Idempotency-Key` protocol.

use axum::Router;
use axum::http::Method;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::app::*;
use crate::guard::at_once;
use crate::support::Db;

on_each_database!(
    a_replay_has_the_first_response_and_no_cookie,
    a_missing_or_malformed_key_is_400,
    quoted_and_bare_keys_are_one_key_and_lookalikes_are_not,
    a_key_belongs_to_one_caller_and_one_request,
    two_hundred_requests_with_one_key_run_once,
    an_oversized_body_is_413_before_it_is_sent,
    an_unreadable_receipt_is_an_error_and_no_rerun,
    a_receipt_in_format_1_replays,
);

async fn a_replay_has_the_first_response_and_no_cookie(db: &Db) {
    let (client, _) = writing_service(db).await;
    let mut first = client.post("/a", "k").with("do", "binary").send().await;
    let mut again = client.post("/a", "k").send().await;
    assert_eq!((first.gist(), again.gist()), ((201, false), (201, true)));
    assert_eq!(first.body.len(), 500_000);
    assert!(first.body == again.body);

    assert!(first.headers.remove("set-cookie").is_some());
    again.headers.remove("idempotent-replayed");
    again.headers.insert("date", first.headers["date"].clone());
    assert_eq!(first.headers, again.headers);
    assert_eq!(
        db.count("onceflow_receipts WHERE result LIKE '%secret%'")
            .await,
        0
    );
    assert_eq!(db.count("writes").await, 1);
}

async fn a_missing_or_malformed_key_is_400(db: &Db) {
    let (client, probe) = writing_service(db).await;
    let keyless = |method| client.request(method, "/a").with("user", "ada").send();
    keyless(Method::POST)
        .await
        .assert_problem(400, "key_missing");
    assert_eq!(keyless(Method::GET).await.body, "read");
    for key in [
        "",
        "\"\"",
        "\"open",
        "a\"b",
        "a, b",
        "\"a\", \"b\"",
        "é",
        &"k".repeat(256),
    ] {
        client
            .post("/a", key)
            .send()
            .await
            .assert_problem(400, "key_malformed");
    }
    let mut twice = client.post("/a", "one");
    twice.0 = twice.0.header("idempotency-key", "two");
    twice.send().await.assert_problem(400, "key_malformed");
    client
        .post("/a", "k")
        .with("user", "")
        .send()
        .await
        .assert_problem(401, "no_scope");
    assert_eq!(probe.runs(), 0);
}

async fn quoted_and_bare_keys_are_one_key_and_lookalikes_are_not(db: &Db) {
    let (client, _) = writing_service(db).await;
    let longest = "k".repeat(255);
    for (user, key, is_replay) in [
        ("ada", "abc", false),
        ("ada", "\"abc\"", true),
        ("ada", "  abc ", true),
        ("ada", "\"abc\";v=1", true),
        ("ada", "ABC", false),
        ("ada", "\"abc \"", false),
        ("a:b", "c", false),
        ("a", "b:c", false),
        ("ada", r"a\b", false),
        ("ada", r#""a\\b""#, true),
        ("ada", &longest, false),
    ] {
        let answer = client.post("/a", key).with("user", user).send().await;
        assert_eq!(answer.gist(), (201, is_replay), "{user} {key}");
    }
}

async fn a_key_belongs_to_one_caller_and_one_request(db: &Db) {
    db.execute(CREATE_WRITES).await;
    let routes = Probe::new().writing(layer(&db.flow));
    let client = serve(
        Router::new()
            .nest("/v1", routes.clone())
            .nest("/v2", routes),
    )
    .await;
    let ada = client.post("/v1/a", "k").send().await;
    let bob = client.post("/v1/a", "k").with("user", "bob").send().await;
    assert_eq!((ada.gist(), bob.gist()), ((201, false), (201, false)));
    assert_ne!(ada.headers["location"], bob.headers["location"]);

    let put = client.request(Method::PUT, "/v1/a").with("user", "ada");
    for other in [
        client.post("/v1/b", "k"),
        client.post("/v2/a", "k"),
        client.post("/v1/a?x=1", "k"),
        client.post("/v1/a", "k").body("text/plain", "x"),
        put.with("idempotency-key", "k"),
    ] {
        other.send().await.assert_problem(422, "key_reused");
    }
    assert_eq!(db.count("writes").await, 2);
}

async fn two_hundred_requests_with_one_key_run_once(db: &Db) {
    let (client, probe) = writing_service(db).await;
    let clients = [
        client,
        serve(probe.writing(layer(&db.process().await))).await,
    ];
    let storm = || at_once(200, |n| clients[n % 2].post("/a", "k").send());

    let mut answers = storm().await;
    answers.retain(|answer| !matches!(answer.gist(), (409, false) | (201, true)));
    assert_eq!(
        answers.iter().map(Answer::gist).collect::<Vec<_>>(),
        [(201, false)]
    );
    assert!(
        storm()
            .await
            .iter()
            .all(|answer| answer.gist() == (201, true))
    );
    assert_eq!((probe.runs(), db.count("writes").await), (1, 1));
}

async fn an_oversized_body_is_413_before_it_is_sent(db: &Db) {
    db.execute(CREATE_WRITES).await;
    let client = serve(Probe::new().writing(layer(&db.flow).max_body_bytes(10))).await;
    // Neither body ever ends, so a server that buffered it would never answer.
    for rest in [
        "content-length: 9000000000\r\n\r\n",
        "transfer-encoding: chunked\r\n\r\nb\r\nhello world\r\n",
    ] {
        let mut stream = tokio::net::TcpStream::connect(client.address)
            .await
            .unwrap();
        let request =
            format!("POST /a HTTP/1.1\r\nhost: a\r\nuser: ada\r\nidempotency-key: k\r\n{rest}");
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut status = [0; 12];
        stream.read_exact(&mut status).await.unwrap();
        assert_eq!(&status, b"HTTP/1.1 413");
    }
    let largest = client.post("/a", "k").body("text/plain", "0123456789");
    assert_eq!(largest.send().await.gist(), (201, false));
}

async fn an_unreadable_receipt_is_an_error_and_no_rerun(db: &Db) {
    let (client, probe) = writing_service(db).await;
    client.post("/a", "k").send().await;
    for result in ["junk", r#"{"status":7,"headers":[]}"#] {
        db.execute(&format!("UPDATE onceflow_receipts SET result = '{result}'"))
            .await;
        client
            .post("/a", "k")
            .send()
            .await
            .assert_problem(500, "internal");
    }
    assert_eq!(probe.runs(), 1);
}

async fn a_receipt_in_format_1_replays(db: &Db) {
    let (client, probe) = writing_service(db).await;
    let bytes = |hex: &str| match db.backend {
        sea_orm::DbBackend::Postgres => format!("decode('{hex}', 'hex')"),
        _ => format!("x'{hex}'"),
    };
    let source = "http:fdee430d40bd57deeac186cd9790033d0f06f909a8806e7ce6e717ab7c7d5029";
    let fingerprint = bytes("b4a6362ddc28af31801873d4553e3427783b4b24c9c369e60b46bc430c04df3e");
    let (result, body) = (
        r#"{"status":201,"headers":[["location","/a/1"]]}"#,
        bytes("6f6b"),
    );
    let receipt = format!("'{source}', 'k', {fingerprint}, '{result}', {body}, 1");
    db.execute(&format!("INSERT INTO onceflow_receipts (source, seq, fingerprint, result, body, at_micros) VALUES ({receipt})"))
        .await;

    let retry = client
        .post("/a?x=1+2", "k")
        .body("application/json", r#"{"b": 1, "a": null}"#);
    let replay = retry.send().await;
    assert_eq!((replay.gist(), probe.runs()), ((201, true), 0));
    assert!(replay.headers["location"] == "/a/1" && replay.body == "ok");
}
