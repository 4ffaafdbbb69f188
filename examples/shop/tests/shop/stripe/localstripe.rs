//! Whole payments against localstripe, an independent imitation of Stripe that keeps state.

use std::process::Command;

use reqwest::{Method, RequestBuilder};
use serde_json::Value;
use shop::domain::refund::RefundEffect;
use uuid::Uuid;

use super::{SECRET_KEY, WEBHOOK_SECRET, serve, start};
use crate::browser::visit;
use crate::support::{PRICE, Process, Reply, Scratch, Site, client, env, eventually, send, shop};

const GOOD_CARD: &str = "4242424242424242";
const DECLINED_CARD: &str = "4000000000000341";
const CARD_WITH_3D_SECURE: &str = "4000000000003220";

struct LocalStripe {
    process: Process,
    folder: tempfile::TempDir,
}

impl LocalStripe {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localstripe \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -out cert.pem -keyout key.pem";
        let mut openssl = Command::new("openssl");
        openssl
            .args(request.split_whitespace())
            .current_dir(&folder);
        assert!(openssl.output().unwrap().status.success());
        let mut python = Command::new(env("LOCALSTRIPE_PYTHON"));
        let script = include_str!("serve_localstripe.py");
        python.args(["-c", script, "cert.pem", "key.pem"]);
        let process = Process::start(python.current_dir(&folder), "http at ");
        Self { process, folder }
    }

    fn url(&self, scheme: &str) -> &str {
        self.process.after(&format!("{scheme} at "))
    }

    /// A shop that reaches it over TLS, and gets its webhooks.
    async fn shop(&self, database: Option<&str>) -> Site {
        let database = Scratch::new(database);
        let mut command = serve(&database, self.url("https"));
        command.env("SSL_CERT_FILE", self.folder.path().join("cert.pem"));
        let site = start(command, database).await;
        let url = format!("{}/webhooks/stripe", site.server.url());
        let endpoint = [("url", &*url), ("secret", WEBHOOK_SECRET)];
        self.post("/_config/webhooks/shop", &endpoint).await.is(200);
        site
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let url = format!("{}{path}", self.url("http"));
        client().request(method, url).bearer_auth(SECRET_KEY)
    }

    async fn get(&self, path: &str) -> Value {
        send(self.request(Method::GET, path)).await.is(200).json
    }

    async fn post(&self, path: &str, form: &[(&str, &str)]) -> Reply {
        send(self.request(Method::POST, path).form(form)).await
    }

    /// Does what Stripe.js does with a card that is typed into it.
    async fn confirm(&self, intent: &str, number: &str) -> Reply {
        let card = [
            ("type", "card"),
            ("card[number]", number),
            ("card[exp_month]", "12"),
            ("card[exp_year]", "2099"),
            ("card[cvc]", "123"),
        ];
        let card = self.post("/v1/payment_methods", &card).await.field("id");
        let path = format!("/v1/payment_intents/{intent}");
        self.post(&path, &[("payment_method", &card)]).await.is(200);
        self.post(&format!("{path}/confirm"), &[]).await
    }

    async fn refunds(&self, intent: &str) -> Vec<i64> {
        let path = format!("/v1/refunds?payment_intent={intent}");
        let refunds = self.get(&path).await["data"].take();
        let amount = |refund: &Value| refund["amount"].as_i64().unwrap();
        let mut amounts = Vec::from_iter(refunds.as_array().unwrap().iter().map(amount));
        amounts.sort_unstable();
        amounts
    }
}

async fn card_form(site: &Site, order: &str) -> Reply {
    let path = format!("/api/orders/{order}/card-form");
    let ask = async || Some(site.get(&site.ada, &path).await).filter(|it| it.status != 409);
    eventually("a card form", ask).await.is(200)
}

fn intent_in(client_secret: &str) -> String {
    client_secret.split_once("_secret_").unwrap().0.to_owned()
}

/// The ids of a new order and of the intent that waits for its card.
async fn order_with_intent(site: &Site) -> (String, String) {
    let order = site.order().await;
    site.act(&site.ada, &order, "payments").await.is(202);
    let client_secret = card_form(site, &order).await.field("client_secret");
    (order, intent_in(&client_secret))
}

async fn is_paid_and_refunded(database: Option<&str>) {
    let stripe = LocalStripe::start();
    let site = stripe.shop(database).await;
    let (order, intent) = order_with_intent(&site).await;
    let form = format!("/api/orders/{order}/card-form");
    site.get(&site.customer().await, &form).await.is(404);
    stripe.confirm(&intent, GOOD_CARD).await.is(200);
    site.reaches(&order, "/state", "paid").await;
    let charged = stripe.get(&format!("/v1/payment_intents/{intent}")).await;
    assert_eq!(
        (&charged["amount"], &charged["currency"]),
        (&PRICE.into(), &"usd".into())
    );
    site.get(&site.ada, &form).await.is(422);

    let refund = site.refund(&order, 300).await.is(202).field("id");
    site.act(&site.ada, &order, "cancel").await.is(200);
    site.reaches(&order, "/payments/0/state", "refunded").await;

    // Sent again under a new key, as if Stripe had forgotten the first, it is still one refund.
    let shop = site.open().await;
    let payment_id = charged["metadata"]["shop_payment_id"].as_str().unwrap();
    let (payment_id, cents) = (payment_id.parse().unwrap(), 300);
    let again = async |tx: &onceflow::Tx| {
        let effect = RefundEffect::Send { payment_id, cents };
        tx.emit::<shop::domain::refund::Refunds>(refund.parse::<Uuid>().unwrap(), effect)
            .await
    };
    shop.flow.transaction(again).await.unwrap();
    site.wait_for_the_outbox().await;
    assert_eq!(stripe.refunds(&intent).await, [300, 700]);
    let report = shop::audit::check(&shop, None).await.unwrap();
    assert!(report.faults.is_empty(), "{report}");
}

#[tokio::test]
#[ignore = "needs LOCALSTRIPE_PYTHON"]
async fn an_order_is_paid_and_refunded_on_sqlite() {
    is_paid_and_refunded(None).await;
}

#[tokio::test]
#[ignore = "needs LOCALSTRIPE_PYTHON and ONCEFLOW_POSTGRES_URL"]
async fn an_order_is_paid_and_refunded_on_postgres() {
    is_paid_and_refunded(Some("ONCEFLOW_POSTGRES_URL")).await;
}

#[tokio::test]
#[ignore = "needs LOCALSTRIPE_PYTHON and ONCEFLOW_MYSQL_URL"]
async fn an_order_is_paid_and_refunded_on_mysql() {
    is_paid_and_refunded(Some("ONCEFLOW_MYSQL_URL")).await;
}

#[tokio::test]
#[ignore = "needs LOCALSTRIPE_PYTHON"]
async fn a_declined_card_leaves_the_form_open_and_a_cancel_closes_it() {
    let stripe = LocalStripe::start();
    let site = stripe.shop(None).await;
    let (order, intent) = order_with_intent(&site).await;
    stripe.confirm(&intent, DECLINED_CARD).await.is(402);
    let form = card_form(&site, &order).await;
    assert_eq!(form.field("last_error"), "Your card was declined.");
    assert_eq!(intent_in(&form.field("client_secret")), intent);

    site.act(&site.ada, &order, "cancel").await.is(200);
    site.reaches(&order, "/payments/0/state", "failed").await;
    let path = format!("/v1/payment_intents/{intent}");
    assert_eq!(stripe.get(&path).await["status"], "canceled");

    // Without its Stripe keys, this database must not be served by the sandbox.
    let mut forgetful = shop("serve --listen 127.0.0.1:0 --database");
    let said = forgetful.arg(&site.database.url).output().unwrap().stderr;
    let said = String::from_utf8(said).unwrap();
    assert!(said.contains("--stripe-secret-key"), "{said}");
}

#[tokio::test]
#[ignore = "needs LOCALSTRIPE_PYTHON"]
async fn a_payment_that_beats_the_cancel_goes_back_even_with_no_webhook() {
    let (stripe, database) = (LocalStripe::start(), Scratch::new(None));
    let site = start(serve(&database, stripe.url("http")), database).await;
    let (order, intent) = order_with_intent(&site).await;
    stripe.confirm(&intent, GOOD_CARD).await.is(200);
    site.act(&site.ada, &order, "cancel").await.is(200);
    site.reaches(&order, "/payments/0/state", "refunded").await;
    assert_eq!(stripe.refunds(&intent).await, [PRICE]);
}

#[tokio::test]
#[ignore = "needs LOCALSTRIPE_PYTHON"]
async fn a_server_whose_certificate_is_not_trusted_is_told_nothing() {
    let (stripe, database) = (LocalStripe::start(), Scratch::new(None));
    let site = start(serve(&database, stripe.url("https")), database).await;
    let order = site.order().await;
    site.act(&site.ada, &order, "payments").await.is(202);
    site.wait_for_a_failing_charge().await;
    assert_eq!(stripe.get("/v1/payment_intents").await["total_count"], 0);
}

#[tokio::test]
#[ignore = "needs LOCALSTRIPE_PYTHON, chromium and chromedriver"]
async fn a_customer_pays_in_stripes_form_with_3d_secure() {
    let (stripe, database) = (LocalStripe::start(), Scratch::new(None));
    let site = start(serve(&database, stripe.url("http")), database).await;
    visit(&site, async |page| {
        page.go("/checkout?sku=tea").await;
        page.click("#buy").await;
        page.reaches("#card input").await;
        page.click("#card-form .plain").await;
        page.click("#enter-card").await;
        page.reaches("#card input").await;
        page.looks_right("card").await;
        let client_secret = page.eval("document.forms[0].dataset.clientSecret").await;
        let intent = intent_in(client_secret.as_str().unwrap());
        let sent_to_the_shop = page.eval("[...new FormData(document.forms[0])].length");
        assert_eq!(sent_to_the_shop.await, 0);

        // localstripe's script sends no card, and only plays the bank's question.
        page.click("#charge").await;
        page.click("body > div button").await;
        page.says("#problem", "Bad request").await;
        stripe.confirm(&intent, CARD_WITH_3D_SECURE).await.is(200);
        page.click("#charge").await;
        page.click("body > div button").await;
        page.says("#money", "You paid $10.00.").await;
    })
    .await;
}
