//! The pages, as a plain HTTP client sees them.

use std::time::Duration;

use onceflow::Tx;
use reqwest::{Method, RequestBuilder};
use shop::domain::order::{OrderEffect, Orders};
use uuid::Uuid;

use crate::support::{PRICE, Reply, STAFF, STOCK, Site, env, eventually, send};

fn page(site: &Site, method: Method, token: &str, path: &str) -> RequestBuilder {
    let name = if token == STAFF { "staff" } else { "customer" };
    site.request(method, path)
        .header("cookie", format!("{name}={token}"))
}

async fn visit(site: &Site, token: &str, path: &str) -> Reply {
    send(page(site, Method::GET, token, path)).await
}

async fn submit(site: &Site, token: &str, path: &str, form: &[(&str, &str)]) -> Reply {
    send(page(site, Method::POST, token, path).form(form)).await
}

fn hidden<'a>(page: &'a Reply, name: &str) -> &'a str {
    let (_, rest) = page
        .text
        .split_once(&format!(r#"name="{name}" value=""#))
        .unwrap();
    rest.split('"').next().unwrap()
}

async fn a_form_makes_one_order(site: Site) {
    let form = visit(&site, &site.ada, "/checkout?sku=tea").await.is(200);
    let token = hidden(&form, "submit_token");
    let buy = async |customer: &str, token: &str, quantity: &str| {
        let form = [
            ("submit_token", token),
            ("sku", "tea"),
            ("quantity", quantity),
        ];
        submit(&site, customer, "/orders", &form).await
    };
    for quantity in ["0", "-1", "two", "21"] {
        assert!(
            buy(&site.ada, token, quantity)
                .await
                .is(422)
                .text
                .contains("quantity")
        );
    }
    buy(&site.customer().await, token, "1").await.is(422);
    buy(&site.ada, &"0".repeat(64), "1").await.is(422);

    let (first, second) = tokio::join!(buy(&site.ada, token, " 2"), buy(&site.ada, token, "2"));
    let edited = buy(&site.ada, token, "5").await;
    let places = [first, second, edited].map(|reply| reply.is(303).header("location").to_owned());
    assert_eq!([&places[1], &places[2]], [&places[0]; 2]);
    assert_eq!(site.stock().await, STOCK - 2);
    assert_eq!(site.settle().await.accounts.len(), 1);
}

#[tokio::test]
async fn a_form_makes_one_order_on_sqlite() {
    a_form_makes_one_order(Site::new().await).await;
}

#[tokio::test]
#[ignore = "needs ONCEFLOW_POSTGRES_URL and ONCEFLOW_REDIS_URL"]
async fn a_form_makes_one_order_on_postgres_and_redis() {
    let redis = format!("--redis {}", env("ONCEFLOW_REDIS_URL"));
    a_form_makes_one_order(Site::with(Some("ONCEFLOW_POSTGRES_URL"), &redis, "").await).await;
}

#[tokio::test]
#[ignore = "needs ONCEFLOW_MYSQL_URL and ONCEFLOW_REDIS_URL"]
async fn a_form_makes_one_order_on_mysql_and_redis() {
    let redis = format!("--redis {}", env("ONCEFLOW_REDIS_URL"));
    a_form_makes_one_order(Site::with(Some("ONCEFLOW_MYSQL_URL"), &redis, "").await).await;
}

#[tokio::test]
async fn a_customer_cannot_read_or_change_anothers_order() {
    let site = Site::new().await;
    let (order, bob) = (site.order().await, site.customer().await);
    let (before, path) = (site.read(&order).await, format!("/orders/{order}"));
    let own = visit(&site, &site.ada, &path).await.is(200);
    let (pay, form) = (
        format!("{path}/pay"),
        [("submit_token", hidden(&own, "submit_token"))],
    );
    visit(&site, STAFF, &path).await.is(200);

    submit(&site, &bob, &pay, &form).await.is(404);
    for stranger in [&bob, ""] {
        visit(&site, stranger, &path).await.is(404);
        submit(&site, stranger, &format!("{path}/cancel"), &[])
            .await
            .is(404);
        assert!(
            !visit(&site, stranger, "/")
                .await
                .is(200)
                .text
                .contains(&order)
        );
    }
    assert!(visit(&site, &site.ada, "/").await.text.contains(&order));
    assert!(
        !visit(&site, &site.ada, "/staff")
            .await
            .is(403)
            .text
            .contains(&order)
    );
    let ids = [
        ("payment_id", &*order),
        ("refund_id", &order),
        ("workflow", "order"),
        ("id", "1"),
        ("why", "x"),
        ("token", &site.ada),
    ];
    for path in [
        &format!("{path}/ship"),
        &format!("{path}/deliver"),
        "/staff/retry",
        "/staff/refund",
        "/staff/resolve",
        "/staff/sign-in",
    ] {
        submit(&site, &site.ada, path, &ids).await.is(403);
    }
    assert_eq!(site.read(&order).await, before);

    for _ in 0..2 {
        submit(&site, &site.ada, &pay, &form).await.is(303);
    }
    assert_eq!(site.settle().await.accounts.len(), 1);
}

#[tokio::test]
async fn forms_cannot_be_posted_from_another_site() {
    let site = Site::new().await;
    let order = site.order().await;
    let checkout = visit(&site, &site.ada, "/checkout?sku=tea").await;
    let form = [
        ("submit_token", hidden(&checkout, "submit_token")),
        ("sku", "tea"),
        ("quantity", "1"),
        ("token", STAFF),
    ];
    let paths = [
        "/orders",
        &format!("/orders/{order}/cancel"),
        "/staff/sign-in",
    ];
    let post = |path, name, value| {
        send(
            page(&site, Method::POST, &site.ada, path)
                .header(name, value)
                .form(&form),
        )
    };
    for path in paths {
        post(path, "sec-fetch-site", "cross-site").await.is(403);
        post(path, "sec-fetch-site", "same-site").await.is(403);
        post(path, "origin", "http://elsewhere.example")
            .await
            .is(403);
    }
    assert_eq!(site.stock().await, STOCK - 1);
    assert_eq!(site.read(&order).await["state"], "created");
    for path in paths {
        post(path, "origin", site.server.url()).await.is(303);
    }
    let welcome = visit(&site, "", "/checkout?sku=tea").await;
    assert!(
        welcome
            .header("set-cookie")
            .contains("HttpOnly; SameSite=Lax")
    );
}

#[tokio::test]
async fn text_stays_text() {
    let site = Site::new().await;
    let (sku, encoded) = (r#""><mark>&'"#, "%22%3E%3Cmark%3E%26%27");
    site.stock_up(encoded, 1).await;
    let basket = serde_json::json!({ "sku": sku, "quantity": 1 });
    let order = site
        .post(&site.ada, "/api/orders", basket)
        .await
        .is(201)
        .field("id");
    for (token, path) in [
        (&*site.ada, "/"),
        (&site.ada, &format!("/checkout?sku={encoded}")),
        (&site.ada, &format!("/orders/{order}")),
        (STAFF, "/staff"),
    ] {
        let text = visit(&site, token, path).await.is(200).text;
        assert!(
            text.contains("&#34;&#62;&#60;mark&#62;&#38;&#39;") && !text.contains("<mark"),
            "{text}"
        );
    }
}

#[tokio::test]
async fn the_staff_retry_a_dead_letter() {
    let site = Site::new().await;
    let order = site.order().await;
    let payment = site.attempt(&order).await;
    // A refund of what is not captured yet cannot be delivered.
    let (id, payment_id): (Uuid, _) = (order.parse().unwrap(), payment.parse().unwrap());
    let emit = async |tx: &Tx| {
        tx.emit::<Orders>(id, OrderEffect::GiveBack { payment_id })
            .await
    };
    site.open().await.flow.transaction(emit).await.unwrap();
    let listed = async || {
        Some(visit(&site, STAFF, "/staff").await).filter(|page| page.text.contains("GiveBack"))
    };
    let staff = eventually("a dead letter", listed).await;

    site.tell("captured", &payment).await.is(200);
    submit(
        &site,
        STAFF,
        "/staff/retry",
        &[("workflow", "order"), ("id", "nonsense")],
    )
    .await
    .is(404);
    let form = ["workflow", "id"].map(|name| (name, hidden(&staff, name)));
    submit(&site, STAFF, "/staff/retry", &form).await.is(303);
    assert_eq!(site.returned(&payment).await, PRICE);
}

#[tokio::test]
async fn the_staff_see_late_commands_and_money_owed() {
    let site = Site::with(None, "", "--decline-refunds 1").await;
    let order = site.order().await;
    let payment = site.attempt(&order).await;
    site.act(&site.ada, &order, "cancel").await.is(200);
    site.tell("captured", &payment).await.is(200);
    site.settle().await;

    let staff = visit(&site, STAFF, "/staff").await.is(200);
    assert!(staff.text.contains("<b>pay</b> came when it was"));
    let form = ["payment_id", "refund_id"].map(|name| (name, hidden(&staff, name)));
    assert_eq!(form[0].1, payment);
    for _ in 0..2 {
        submit(&site, STAFF, "/staff/refund", &form).await.is(303);
        assert_eq!(site.settle().await.faults["refunds declined"], 2);
    }
}

#[tokio::test]
async fn the_staff_resolve_news_of_a_payment_that_never_appears() {
    let site = Site::new().await;
    let payment = Uuid::new_v4().to_string();
    site.tell("captured", &payment).await.is(202);
    let flow = site.open().await.flow;
    flow.fast_forward(Duration::from_hours(73)).await.unwrap();
    let listed = async || {
        Some(visit(&site, STAFF, "/staff").await).filter(|page| page.text.contains(&payment))
    };
    let staff = eventually("it is listed", listed).await;

    let form = [
        ("workflow", "payment"),
        ("id", hidden(&staff, "id")),
        ("why", "refunded by hand"),
    ];
    for _ in 0..2 {
        submit(&site, STAFF, "/staff/resolve", &form).await.is(303);
        assert!(listed().await.is_none());
    }
}
