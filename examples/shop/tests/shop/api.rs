//! Who may call the API, and what it does with bad input.

use std::time::{Duration, SystemTime};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;
use shop::provider::Secret;
use uuid::Uuid;

use crate::support::{PRICE, SECRET, STAFF, STOCK, Site, send, sign};

#[tokio::test]
async fn an_order_goes_from_placed_to_delivered() {
    let site = Site::new().await;
    let order = site.order().await;
    site.act(STAFF, &order, "ship").await.is(409);
    let payment = site.attempt(&order).await;
    site.tell("authorized", &payment).await.is(200);
    site.tell("captured", &payment).await.is(200);
    site.act(&site.ada, &order, "payments").await.is(422);
    site.act(STAFF, &order, "ship").await.is(200);
    site.act(&site.ada, &order, "cancel").await.is(422);

    let expected = json!({
        "id": order, "state": "delivered", "total_cents": PRICE, "refunded_cents": 0,
        "payments": [{ "id": payment, "state": "captured" }],
        "history": [
            { "event": "create", "from": null, "to": "created" },
            { "event": "pay", "from": "created", "to": "paid" },
            { "event": "ship", "from": "paid", "to": "shipped" },
            { "event": "deliver", "from": "shipped", "to": "delivered" },
        ],
    });
    assert_eq!(
        site.act(STAFF, &order, "deliver").await.is(200).json,
        expected
    );
    assert_eq!(site.read(&order).await, expected);
    assert_eq!(site.stock().await, STOCK - 1);
}

#[tokio::test]
async fn a_key_places_one_order_for_each_customer() {
    let site = Site::new().await;
    let place = |token, body| {
        send(
            site.keyed(token, "/api/orders", "k")
                .header("content-type", "application/json")
                .body(body),
        )
    };
    let (basket, bob) = (r#"{"sku":"tea","quantity":2}"#, site.customer().await);
    let first = place(&site.ada, basket).await.is(201);
    let again = place(&site.ada, r#"{ "quantity": 2, "sku": "tea" }"#)
        .await
        .is(201);
    assert_eq!(first.json, again.json);
    place(&site.ada, r#"{"sku":"tea","quantity":3}"#)
        .await
        .is(422);
    let bobs = place(&bob, "\u{feff}{\"sku\":\" TEA \",\"quantity\":2}\r\n")
        .await
        .is(201);
    assert_ne!(bobs.field("id"), first.field("id"));
    send(
        site.request(Method::POST, "/api/orders")
            .bearer_auth(&bob)
            .body(basket),
    )
    .await
    .is(400);
    assert_eq!(site.stock().await, STOCK - 4);
}

#[tokio::test]
async fn a_product_is_found_however_its_accents_are_encoded() {
    let site = Site::new().await;
    site.stock_up("Caf\u{e9}", 1).await;
    let found = site.get("", "/api/products/cafe\u{301}").await.is(200);
    assert_eq!(found.field("sku"), "Caf\u{e9}");
    site.get("", "/api/products/cafe").await.is(404);
}

#[tokio::test]
async fn racing_buyers_cannot_oversell() {
    let site = Site::new().await;
    let buy = |_| {
        site.post(
            &site.ada,
            "/api/orders",
            json!({ "sku": "tea", "quantity": 3 }),
        )
    };
    let replies = join_all((0..20).map(buy)).await;
    let count = |status| {
        replies
            .iter()
            .filter(|reply| reply.status == status)
            .count()
    };
    assert_eq!((count(201), count(422)), (6, 14));
    assert_eq!(site.stock().await, 2);
}

#[tokio::test]
async fn a_customer_cannot_read_or_change_anothers_order() {
    let site = Site::new().await;
    let (order, bob) = (site.order().await, site.customer().await);
    let (before, path) = (site.read(&order).await, format!("/api/orders/{order}"));

    let unknown = site
        .get(&bob, &format!("/api/orders/{}", Uuid::new_v4()))
        .await;
    assert_eq!(site.get(&bob, &path).await.is(404).text, unknown.text);
    site.get(&bob, "/api/orders/7").await.is(404);
    site.get("a guess", &path).await.is(401);
    send(
        site.request(Method::GET, &path)
            .header("cookie", format!("customer={}", site.ada)),
    )
    .await
    .is(401);
    for action in ["payments", "cancel"] {
        site.act(&bob, &order, action).await.is(404);
    }
    for customer in [&bob, &site.ada] {
        for action in ["ship", "deliver", "refunds"] {
            site.act(customer, &order, action).await.is(403);
        }
        site.get(customer, "/metrics").await.is(403);
        let offer = json!({ "price_cents": 1, "stock": 1 });
        send(
            site.request(Method::PUT, "/api/products/tea")
                .bearer_auth(customer)
                .json(&offer),
        )
        .await
        .is(403);
    }
    assert_eq!(site.get(&site.ada, &path).await.is(200).json, before);
}

#[tokio::test]
async fn unsigned_wrongly_signed_and_stale_webhooks_are_refused() {
    let site = Site::new().await;
    let order = site.order().await;
    let payment = site.attempt(&order).await;
    let body = json!({ "type": "payment.captured", "payment_id": payment }).to_string();
    let (now, long) = (SystemTime::now(), Duration::from_mins(30));
    let changed = |name: &'static str, value: &str| {
        let mut headers = sign(SECRET, "msg", now, &body);
        headers.insert(name, value.parse().unwrap());
        headers
    };
    for headers in [
        Default::default(),
        sign(&Secret::generate(), "msg", now, &body),
        sign(SECRET, "msg", now, "{}"),
        sign(SECRET, "msg", now - long, &body),
        sign(SECRET, "msg", now + long, &body),
        changed("webhook-id", "other"),
        changed("webhook-signature", "v1,"),
        changed("webhook-timestamp", &i64::MIN.to_string()),
    ] {
        site.webhook(headers, &body).await.is(401);
    }
    assert_eq!(site.read(&order).await["state"], "created");

    assert!(
        site.tell("captured", "7")
            .await
            .is(422)
            .field("detail")
            .starts_with("payment_id")
    );
    site.webhook(sign(SECRET, "msg", now, &body), &body)
        .await
        .is(200);
    assert_eq!(site.read(&order).await["state"], "paid");
}

#[tokio::test]
async fn a_webhook_of_an_unknown_type_is_acknowledged() {
    let site = Site::new().await;
    let order = site.order().await;
    let (payment, now) = (site.attempt(&order).await, SystemTime::now());
    let before = site.read(&order).await;
    let reply = site.tell("mislaid", &payment).await.is(200);
    assert_eq!(reply.field("outcome"), "ignored");
    for (body, status) in [(r#"{"type":"payout.sent","data":{}}"#, 200), ("{}", 422)] {
        let headers = sign(SECRET, "msg", now, body);
        site.webhook(headers, body).await.is(status);
        site.webhook(Default::default(), body).await.is(401);
    }
    assert_eq!(site.read(&order).await, before);
}

#[tokio::test]
async fn bad_input_names_its_field_and_changes_nothing() {
    let site = Site::new().await;
    let (order, payment) = site.paid_order().await;
    let (before, refunds) = (
        site.read(&order).await,
        format!("/api/orders/{order}/refunds"),
    );
    let product = || {
        site.request(Method::PUT, "/api/products/tea")
            .bearer_auth(STAFF)
    };
    let request = |field| match field {
        "quantity" | "sku" => site.keyed(&site.ada, "/api/orders", "k"),
        "amount_cents" => site.keyed(STAFF, &refunds, "k"),
        _ => product(),
    };
    let refuses = async |field, body: String, named: &str| {
        let reply = send(
            request(field)
                .header("content-type", "application/json")
                .body(body.clone()),
        )
        .await;
        assert!([400, 413, 422].contains(&reply.status), "{body}: {reply:?}");
        assert_eq!(reply.header("content-type"), "application/problem+json");
        assert!(
            reply.field("detail").contains(named),
            "{body}: {}",
            reply.text
        );
    };

    for (field, rest) in [
        ("quantity", r#""sku":"tea","#),
        ("amount_cents", ""),
        ("price_cents", r#""stock":5,"#),
        ("stock", r#""price_cents":5,"#),
    ] {
        let values =
            "0 -1 9223372036854775807 9223372036854775808 1e400 1.5 \"5\" null true [1] 5x";
        for value in values.split(' ').skip(usize::from(field == "stock")) {
            let named = if value == "5x" { "column" } else { field };
            refuses(field, format!(r#"{{{rest}"{field}":{value}}}"#), named).await;
        }
        refuses(field, format!("{{{}}}", rest.trim_end_matches(',')), field).await;
        refuses(
            field,
            format!(r#"{{{rest}"{field}":1,"{field}":2}}"#),
            field,
        )
        .await;
        refuses(
            field,
            format!(r#"{{{rest}"{field}":1,"colour":2}}"#),
            "colour",
        )
        .await;
        for body in [
            "",
            "{",
            "[1, 1]",
            "null",
            &format!(r#"{{{rest}"{field}":1}} 1"#),
        ] {
            refuses(field, body.into(), "JSON").await;
        }
    }
    // Only announced: the shop hangs up on an oversized body, which could cut its sending short.
    let url = request("sku").build().unwrap().url().clone();
    let mut stream = tokio::net::TcpStream::connect(url.authority())
        .await
        .unwrap();
    let headers = format!(
        "authorization: Bearer {}\r\nidempotency-key: k\r\ncontent-length: 70000",
        site.ada
    );
    let oversized = format!(
        "POST /api/orders HTTP/1.1\r\nhost: shop\r\nconnection: close\r\n{headers}\r\n\r\n"
    );
    stream.write_all(oversized.as_bytes()).await.unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await.unwrap();
    let is_problem = reply.contains("application/problem+json") && reply.contains("limit");
    assert!(reply.starts_with("HTTP/1.1 413") && is_problem, "{reply}");
    for sku in [
        json!(""),
        json!("a\0b"),
        json!("x".repeat(65)),
        json!(5),
        json!("coffee"),
    ] {
        refuses(
            "sku",
            json!({ "sku": sku, "quantity": 1 }).to_string(),
            "sku",
        )
        .await;
    }

    assert_eq!(site.returned(&payment).await, 0);
    assert_eq!(site.read(&order).await, before);
    let tea = json!({ "sku": "tea", "price_cents": PRICE, "stock": STOCK - 1 });
    assert_eq!(site.get("", "/api/products/Tea").await.json, tea);
    // None of those has spent the key.
    send(request("sku").json(&json!({ "sku": "tea", "quantity": 1 })))
        .await
        .is(201);
}

#[tokio::test]
async fn it_describes_and_measures_itself() {
    let site = Site::new().await;
    site.paid_order().await;
    site.get("", "/health").await.is(200);
    let metrics = site.get(STAFF, "/metrics").await.is(200).text;
    assert!(
        metrics.contains(
            r#"onceflow_commands_total{workflow="order",event="pay",outcome="applied"} 1"#
        ),
        "{metrics}"
    );

    let document = site.get("", "/openapi.json").await.is(200);
    assert_eq!(document.json["paths"].as_object().unwrap().len(), 14);
    let place = &document.json["paths"]["/api/orders"]["post"];
    assert_eq!(place["parameters"][0]["name"], "Idempotency-Key");
    for reference in document.text.split(r##""$ref":"#"##).skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(document.json.pointer(pointer).is_some(), "{pointer}");
    }
    for (path, status) in [
        ("/api/nothing", 404),
        ("/api/customers", 405),
        ("/api/products/%FF", 400),
    ] {
        assert_eq!(
            site.get("", path).await.is(status).header("content-type"),
            "application/problem+json"
        );
    }
}
