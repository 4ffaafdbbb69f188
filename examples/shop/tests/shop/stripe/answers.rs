//! What localstripe never does: errors, slow refunds and doubtful webhooks, from a scripted server.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Response};
use hmac::{Hmac, KeyInit, Mac};
use onceflow::Failing;
use serde_json::{Value, json};
use shop::Shop;
use uuid::Uuid;

use super::{SECRET_KEY, WEBHOOK_SECRET, serve, start};
use crate::support::{Reply, STAFF, Scratch, Site, eventually, send};

/// Gives each POST the next reply. A GET lists no refunds.
#[derive(Default)]
struct Script {
    replies: VecDeque<Response>,
    posts: Vec<(HeaderMap, String)>,
}

struct Scripted {
    site: Site,
    shop: Shop,
    script: Arc<Mutex<Script>>,
}

fn reply(status: u16, headers: &[(&'static str, &str)], body: Value) -> Response {
    let headers = AppendHeaders(headers.iter().map(|&(name, text)| (name, text.to_owned())));
    let status = StatusCode::from_u16(status).unwrap();
    (status, headers, axum::Json(body)).into_response()
}

fn error(status: u16, headers: &[(&'static str, &str)], kind: &str) -> Response {
    let message = format!("Invalid API Key provided: {SECRET_KEY}");
    let body = json!({ "error": { "type": kind, "message": message } });
    reply(status, headers, body)
}

fn object(kind: &str, status: &str, id: &str) -> Value {
    let metadata = json!({ "shop_payment_id": id, "shop_refund_id": id });
    json!({ "id": "x_1", "object": kind, "status": status, "metadata": metadata })
}

impl Scripted {
    async fn start() -> Self {
        let script = Arc::new(Mutex::new(Script::default()));
        let played = script.clone();
        let answer = async move |method: Method, headers: HeaderMap, body: String| {
            if method == Method::GET {
                return reply(200, &[], json!({ "data": [], "has_more": false }));
            }
            let mut script = played.lock().unwrap();
            script.posts.push((headers, body));
            let next = script.replies.pop_front();
            next.unwrap_or_else(|| error(503, &[("retry-after", "3600")], "off_script"))
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        let database = Scratch::new(None);
        let site = start(serve(&database, &url), database).await;
        let shop = site.open().await;
        Self { site, shop, script }
    }

    fn will_answer(&self, reply: Response) {
        self.script.lock().unwrap().replies.push_back(reply);
    }

    /// The ids of a new order and of its attempt, to which Stripe gives this answer.
    async fn attempt(&self, reply: Response) -> (String, String) {
        self.will_answer(reply);
        let order = self.site.order().await;
        let started = self.site.act(&self.site.ada, &order, "payments").await;
        (order, started.is(202).field("id"))
    }

    async fn paid_order(&self) -> String {
        let intent = object("payment_intent", "requires_payment_method", "");
        let (order, payment) = self.attempt(reply(200, &[], intent)).await;
        self.site.wait_for_the_outbox().await;
        let news = object("payment_intent", "succeeded", &payment);
        self.tell(news, WEBHOOK_SECRET).await.is(200);
        order
    }

    async fn tell(&self, object: Value, secret: &str) -> Reply {
        let body = json!({ "id": Uuid::new_v4(), "data": { "object": object } }).to_string();
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        let mut mac = Hmac::<sha2::Sha256>::new_from_slice(secret.as_bytes()).unwrap();
        mac.update(format!("{now}.{body}").as_bytes());
        let signature = format!("t={now},v1={}", hex::encode(mac.finalize().into_bytes()));
        let request = self.site.request(Method::POST, "/webhooks/stripe");
        send(request.header("stripe-signature", signature).body(body)).await
    }

    /// The payment's failing effect, once its error has these words.
    async fn trouble(&self, payment: &str, words: &str) -> Failing<Uuid> {
        let find = async || {
            let failing = self.shop.payments.failing(10).await.unwrap();
            let mut all = failing.into_iter();
            all.find(|it| it.document.to_string() == payment && it.error.contains(words))
        };
        eventually(words, find).await
    }

    /// The idempotency key of each POST so far.
    fn take_keys(&self) -> Vec<Uuid> {
        let posts = std::mem::take(&mut self.script.lock().unwrap().posts);
        for (headers, body) in &posts {
            assert_eq!(headers["authorization"], format!("Bearer {SECRET_KEY}"));
            assert_eq!(headers["stripe-version"], "2025-08-27.basil");
            assert_eq!(body, &posts[0].1);
        }
        let key = |(headers, _): &(HeaderMap, _)| {
            Uuid::try_parse_ascii(headers["idempotency-key"].as_bytes()).unwrap()
        };
        posts.iter().map(key).collect()
    }
}

#[tokio::test]
async fn a_passing_error_is_tried_again_under_one_key_and_not_before_retry_after() {
    let stripe = Scripted::start().await;
    let in_an_hour = httpdate::fmt_http_date(SystemTime::now() + Duration::from_hours(1));
    let wait = ("retry-after", "3600");
    let (_, payment) = stripe
        .attempt(error(429, &[wait], "invalid_request_error"))
        .await;
    let mut words = "429";
    for (next_words, next) in [
        (
            "503",
            error(503, &[("retry-after", &in_an_hour)], "api_error"),
        ),
        ("401", error(401, &[wait], "invalid_request_error")),
        ("409", error(409, &[wait], "idempotency_error")),
        (
            "400",
            error(
                400,
                &[wait, ("stripe-should-retry", "true")],
                "invalid_request_error",
            ),
        ),
        (
            "",
            reply(200, &[], object("payment_intent", "processing", &payment)),
        ),
    ] {
        let failing = stripe.trouble(&payment, words).await;
        let soonest = stripe.shop.flow.now().await.unwrap() + Duration::from_mins(45);
        assert!(failing.next_try > Some(soonest), "{failing:?}");
        assert!(!failing.error.contains(SECRET_KEY));
        stripe.will_answer(next);
        assert!(stripe.shop.payments.retry(&failing.id).await.unwrap());
        words = next_words;
    }
    stripe.site.wait_for_the_outbox().await;
    let effects = stripe
        .shop
        .payments
        .effects(payment.parse::<Uuid>().unwrap());
    assert_eq!(stripe.take_keys(), [effects.await.unwrap()[0].id; 6]);
}

#[tokio::test]
async fn a_refusal_fails_the_attempt_and_a_refund_with_an_unknown_result_waits_for_a_person() {
    let stripe = Scripted::start().await;
    for (status, kind) in [(400, "invalid_request_error"), (402, "card_error")] {
        let (order, _) = stripe.attempt(error(status, &[], kind)).await;
        stripe
            .site
            .reaches(&order, "/payments/0/state", "failed")
            .await;
    }
    for (status, kind) in [(500, "api_error"), (400, "idempotency_error")] {
        // A shop of its own, because a dead letter keeps the outbox from emptying.
        let stripe = Scripted::start().await;
        let answer = || error(status, &[("stripe-should-retry", "false")], kind);
        let (order, _) = stripe.attempt(answer()).await;
        let site = &stripe.site;
        site.reaches(&order, "/payments/0/state", "failed").await;

        let order = stripe.paid_order().await;
        stripe.will_answer(answer());
        site.refund(&order, 300).await.is(202);
        let is_dead = async || {
            let dead = stripe.shop.refunds.dead_letters(10).await.unwrap();
            dead.into_iter().find(|it| it.error.contains(kind))
        };
        eventually("a dead letter", is_dead).await;
    }
}

#[tokio::test]
async fn a_refund_counts_once_it_has_succeeded_and_is_listed_if_it_then_fails() {
    let stripe = Scripted::start().await;
    let (site, refunds) = (&stripe.site, &stripe.shop.refunds);
    let order = stripe.paid_order().await;
    stripe.take_keys();
    stripe.will_answer(error(400, &[], "invalid_request_error"));
    let declined = site.refund(&order, 300).await.is(202).field("id");
    site.wait_for_the_outbox().await;
    let effects = refunds.effects(declined.parse::<Uuid>().unwrap()).await;
    assert_eq!(stripe.take_keys(), [effects.unwrap()[0].id]);
    assert!(site.get(STAFF, "/staff/owed").await.text.contains("$3.00"));

    stripe.will_answer(reply(200, &[], object("refund", "pending", "")));
    let slow = site.refund(&order, 300).await.is(202).field("id");
    assert!(!site.get(STAFF, "/staff/owed").await.text.contains("$3.00"));
    eventually("it is pending", async || {
        refunds.failing(1).await.unwrap().pop()
    })
    .await;
    assert_eq!(site.read(&order).await["refunded_cents"], 0);
    for (status, listed) in [
        ("succeeded", 0),
        ("succeeded", 0),
        ("failed", 1),
        ("failed", 1),
    ] {
        let news = object("refund", status, &slow);
        stripe.tell(news, WEBHOOK_SECRET).await.is(200);
        assert_eq!(site.read(&order).await["refunded_cents"], 300);
        assert_eq!(refunds.unsettled(10).await.unwrap().len(), listed);
        let page = async |path: &str| site.get(STAFF, path).await.is(200).text;
        assert_eq!(page("/staff/owed").await.contains(&slow), listed == 1);
        let story = page(&format!("/orders/{order}")).await;
        assert_eq!(story.contains("still owe you $3.00"), listed == 1);
        assert_eq!(story.contains("have returned $3.00"), listed == 0);
    }
}

#[tokio::test]
async fn only_a_signed_webhook_about_a_payment_of_this_shop_counts() {
    let stripe = Scripted::start().await;
    let intent = object("payment_intent", "requires_payment_method", "");
    let (order, payment) = stripe.attempt(reply(200, &[], intent)).await;
    let paid = || object("payment_intent", "succeeded", &payment);
    stripe.tell(paid(), "whsec_another").await.is(401);
    stripe.site.wait_for_the_outbox().await;
    let mut stray = paid();
    stray["id"] = "x_2".into();
    for other in [
        stray,
        object("payment_intent", "requires_payment_method", &payment),
        object("payment_intent", "succeeded", "another shop's"),
        object("charge", "succeeded", &payment),
        Value::Null,
    ] {
        let reply = stripe.tell(other, WEBHOOK_SECRET).await.is(200);
        assert_eq!(reply.field("outcome"), "ignored");
    }
    assert_eq!(stripe.site.read(&order).await["state"], "created");

    let unknown = object("payment_intent", "succeeded", &Uuid::new_v4().to_string());
    stripe.tell(unknown, WEBHOOK_SECRET).await.is(202);
    stripe.tell(paid(), WEBHOOK_SECRET).await.is(200);
    assert_eq!(stripe.site.read(&order).await["state"], "paid");
}
