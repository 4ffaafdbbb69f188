//! The pages, as a plain HTTP client sees them.

use reqwest::{Method, RequestBuilder};
use uuid::Uuid;

use crate::support::{Process, Reply, STAFF, STOCK, Site, env, send, shop};

fn page(site: &Site, method: Method, token: &str, path: &str) -> RequestBuilder {
    let request = site.request(method, path);
    match token {
        STAFF => request.bearer_auth(STAFF),
        _ => request.header("cookie", format!("customer={token}")),
    }
}

async fn visit(site: &Site, token: &str, path: &str) -> Reply {
    send(page(site, Method::GET, token, path)).await
}

async fn follow(site: &Site, redirect: Reply) -> Reply {
    visit(site, &site.ada, redirect.is(303).header("location")).await
}

async fn checkout(site: &Site, sku: &str) -> Reply {
    let path = format!("/checkout?sku={sku}");
    let form = follow(site, visit(site, &site.ada, &path).await).await;
    form.is(200)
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
    let form = checkout(&site, "tea").await;
    let token = hidden(&form, "submit_token");
    let buy = async |customer: &str, token: &str, quantity: &str, total_cents: &str| {
        let form = [
            ("submit_token", token),
            ("sku", "tea"),
            ("quantity", quantity),
            ("total_cents", total_cents),
        ];
        submit(&site, customer, "/orders", &form).await.is(303)
    };
    for quantity in ["0", "-1", "two", "21", "", "9223372036854775807"] {
        let again = follow(&site, buy(&site.ada, token, quantity, "21000").await).await;
        assert_eq!(hidden(&again, "quantity"), quantity);
        assert!(again.is(200).text.contains("whole number from 1 to 20"));
    }
    // With no script, the button still has the total for one.
    for stale in ["1000", ""] {
        let again = follow(&site, buy(&site.ada, token, "2", stale).await).await;
        assert_eq!(hidden(&again, "total_cents"), "2000");
    }
    for (customer, token) in [(&site.customer().await, token), (&site.ada, "0")] {
        let refused = buy(customer, token, "1", "1000").await;
        assert!(refused.header("location").contains("refused=expired"));
    }
    assert_eq!(site.stock().await, STOCK);

    let (first, second) = tokio::join!(
        buy(&site.ada, token, " 2", "2000"),
        buy(&site.ada, token, "2", "2000")
    );
    let edited = buy(&site.ada, token, "5", "5000").await;
    let reloaded = visit(
        &site,
        &site.ada,
        &format!("/checkout?sku=tea&token={token}"),
    )
    .await;
    let mut places = [first, second, edited, reloaded].map(|it| it.header("location").to_owned());
    places.sort();
    let again = format!("{}?notice=already_placed", places[0]);
    assert_eq!(places[1..], [again.as_str(); 3]);
    assert_eq!(site.stock().await, STOCK - 2);
    assert_eq!(site.charges().await, [2000]);

    two_tabs_make_one_payment(&site).await;
    two_forms_make_one_refund(&site).await;
}

async fn two_tabs_make_one_payment(site: &Site) {
    let order = site.order().await;
    let path = format!("/orders/{order}");
    let pay = async |tab: Reply| {
        let form = [("submit_token", hidden(&tab, "submit_token"))];
        submit(site, &site.ada, &format!("{path}/pay"), &form)
            .await
            .is(303)
    };
    let tab = || visit(site, &site.ada, &path);
    let (one, other) = (tab().await, tab().await);
    tokio::join!(pay(one), pay(other));
    let payments = site.read(&order).await["payments"].take();
    assert_eq!(payments.as_array().unwrap().len(), 1);
}

async fn two_forms_make_one_refund(site: &Site) {
    let (_, payment) = site.paid_order().await;
    let path = format!("/staff/payments/{payment}/refund");
    let (one, other) = tokio::join!(
        refund(site, &path, "1000", "3"),
        refund(site, &path, "1000", "3")
    );
    assert_eq!([one.min(other), one.max(other)], [303, 422]);
    assert_eq!(site.returned(&payment).await, 300);
    for list in ["", "/console", "/owed", "/late", "/refunds"] {
        visit(site, STAFF, &format!("/staff{list}")).await.is(200);
    }
}

/// Sends a new refund form that said that `left_cents` were left.
async fn refund(site: &Site, path: &str, left_cents: &str, amount: &str) -> u16 {
    let form = [
        ("refund_id", &*Uuid::now_v7().to_string()),
        ("left_cents", left_cents),
        ("amount", amount),
        ("why", "a test"),
    ];
    submit(site, STAFF, path, &form).await.status
}

#[tokio::test]
async fn an_amount_is_read_as_people_write_it_and_never_guessed() {
    let site = Site::new().await;
    let mut left = 1_000_000;
    site.offer("tea", left, 1).await;
    let (_, payment) = site.paid_order().await;
    let path = format!("/staff/payments/{payment}/refund");
    let unclear = "|0|-1|+1|5,50|1.250|1,25.00|1e2|1.-5|1 2|٣|92233720368547758.08";
    for amount in unclear.split('|') {
        let status = refund(&site, &path, &left.to_string(), amount).await;
        assert_eq!(status, 422, "{amount}");
    }
    for (amount, cents) in [
        ("5", 500),
        (" $ 5.5 ", 550),
        (".07", 7),
        ("$1,250.00", 125_000),
    ] {
        assert_eq!(refund(&site, &path, &left.to_string(), amount).await, 303);
        left -= cents;
        assert_eq!(site.returned(&payment).await, 1_000_000 - left, "{amount}");
    }
}

#[tokio::test]
async fn a_wrong_address_gets_a_page_and_the_api_keeps_its_json() {
    let site = Site::new().await;
    for (path, status, kind) in [
        ("/nowhere", 404, "text/html"),
        ("/orders/7", 404, "text/html"),
        ("/checkout", 404, "text/html"),
        ("/orders?after=7", 400, "text/html"),
        ("/staff/sign-out", 405, "text/html"),
        ("/staff/console/nowhere", 404, "text/html"),
        ("/api/nowhere", 404, "application/problem+json"),
        ("/webhooks/provider", 405, "application/problem+json"),
    ] {
        let reply = visit(&site, &site.ada, path).await.is(status);
        assert!(reply.header("content-type").starts_with(kind), "{path}");
    }
}

#[tokio::test]
async fn signing_in_leads_only_to_this_shop_and_lasts_only_as_long_as_its_token() {
    let mut site = Site::new().await;
    let mut cookie = String::new();
    for (next, place) in [
        ("/staff/owed?after=1", "/staff/owed?after=1"),
        ("//elsewhere.invalid", "/staff"),
        ("https://elsewhere.invalid/staff", "/staff"),
        ("/staff\n", "/staff"),
    ] {
        let form = [("name", "Grace"), ("token", STAFF), ("next", next)];
        let reply = submit(&site, "", "/staff/sign-in", &form).await.is(303);
        assert_eq!(reply.header("location"), place);
        cookie = reply.header("set-cookie").split(';').next().unwrap().into();
    }
    for (token, status) in [(STAFF, 200), ("another", 303)] {
        let mut serve = shop(&format!("serve --listen 127.0.0.1:0 --staff-token {token}"));
        let serve = serve.args(["--database", &site.database.url]);
        site.server = Process::start(serve, "listening on");
        let request = site.request(Method::GET, "/staff");
        send(request.header("cookie", &cookie)).await.is(status);
    }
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
            !visit(&site, stranger, "/orders")
                .await
                .is(200)
                .text
                .contains(&order)
        );
    }
    assert!(
        visit(&site, &site.ada, "/orders")
            .await
            .text
            .contains(&order)
    );
    let of_payment = format!("/staff/payments/{order}");
    let of_refund = format!("/refunds/{order}");
    let of_form = format!("/payments/{order}/refund");
    for page in [
        "", "/console", "/owed", "/late", "/refunds", &of_refund, &of_form,
    ] {
        let reply = visit(&site, &site.ada, &format!("/staff{page}")).await;
        assert!(
            reply
                .is(303)
                .header("location")
                .starts_with("/staff/sign-in")
        );
    }
    let ids = [("name", "Ada"), ("token", &site.ada)];
    for path in [
        &format!("{path}/ship"),
        &format!("{path}/deliver"),
        &format!("{of_payment}/refund"),
        &format!("{of_payment}/dismiss"),
        "/staff/console/act",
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
    let checkout = checkout(&site, "tea").await;
    let form = [
        ("submit_token", hidden(&checkout, "submit_token")),
        ("sku", "tea"),
        ("quantity", "1"),
        ("total_cents", "1000"),
        ("name", "Grace"),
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
    let checkout = visit(&site, &site.ada, &format!("/checkout?sku={encoded}")).await;
    for (token, path) in [
        (&*site.ada, "/"),
        (&site.ada, "/orders"),
        (&site.ada, checkout.header("location")),
        (&site.ada, &format!("/orders/{order}/cancel")),
        (&site.ada, &format!("/orders/{order}")),
        (STAFF, &format!("/orders/{order}")),
        ("", &format!("/staff/sign-in?next={encoded}")),
    ] {
        let text = visit(&site, token, path).await.is(200).text;
        assert!(
            text.contains("&#34;&#62;&#60;mark&#62;&#38;&#39;") && !text.contains("<mark"),
            "{text}"
        );
    }
}
