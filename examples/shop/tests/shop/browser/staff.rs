//! The staff can run the shop.

use serde_json::json;

use super::visit;
use crate::support::{STAFF, Site};

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn an_orders_link_leads_through_signing_in_and_signing_out_ends_it() {
    let site = Site::new().await;
    let path = format!("/orders/{}", site.paid_order().await.0);
    visit(&site, async |page| {
        page.devtools("Network.clearBrowserCookies", json!({}))
            .await;
        page.go(&path).await;
        page.click("#way-on").await;
        page.fill("[name=name]", "Grace").await;
        page.fill("[name=token]", "a guess").await;
        page.click("#sign-in").await;
        page.says(".notice", "That is not the staff token.").await;
        page.fill("[name=token]", STAFF).await;
        page.click("#sign-in").await;
        assert_eq!(page.reaches("#ship").await, path);

        let cookies = page.devtools("Network.getCookies", json!({})).await;
        let session = cookies["cookies"][0]["value"].as_str().unwrap();
        assert!(!session.contains(STAFF));
        let with_session = async || {
            let request = site.request(reqwest::Method::GET, &path);
            let request = request.header("cookie", format!("staff={session}"));
            crate::support::send(request).await
        };
        with_session().await.is(200);
        site.get(session, "/metrics").await.is(401);

        page.click("#sign-out").await;
        page.reaches("#sign-in").await;
        page.back().await;
        page.says("#sorry", "no such order").await;
        with_session().await.is(404);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn an_order_is_shipped_and_refunded_and_shows_who_did_what() {
    let site = Site::new().await;
    site.offer("Teapot", 4200, 10).await;
    let basket = json!({ "sku": "teapot", "quantity": 2 });
    let order = site
        .post(&site.ada, "/api/orders", basket)
        .await
        .field("id");
    let payment = site.attempt(&order).await;
    site.tell("captured", &payment).await.is(200);
    visit(&site, async |page| {
        page.sign_in("Grace").await;
        page.click(".rows a").await;
        page.click("#ship").await;
        page.says(".timeline", "Order shipped by Grace").await;

        page.click("#refund-1").await;
        page.fill("[name=why]", "a chipped lid").await;
        for (amount, problem) in [("5,50", "in dollars"), ("85", "more than is left")] {
            page.fill("[name=amount]", amount).await;
            page.click("#refund").await;
            page.says(".notice", problem).await;
            assert_eq!(page.all("[name=amount]", "value").await, [amount]);
        }
        page.fill("[name=amount]", "$5.5").await;
        page.click("#refund").await;
        page.says("#outcome", "sent $5.50 back to the customer")
            .await;
        assert_eq!(site.returned(&payment).await, 550);

        page.go(&format!("/orders/{order}")).await;
        let words = "Refund of $5.50 requested by Grace: a chipped lid";
        page.says(".timeline", words).await;
        page.looks_right("order-for-staff").await;

        page.click("#sign-out").await;
        page.reaches("#sign-in").await;
        page.go(&format!("/orders/{order}")).await;
        page.looks_right("order").await;
        let seen = page.text("main").await;
        assert!(
            !seen.contains("Grace") && !seen.contains("chipped"),
            "{seen}"
        );
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_declined_refund_and_late_money_stay_in_sight() {
    let site = Site::with(None, "", "--decline-refunds 1").await;
    let late = site.order().await;
    let payment = site.attempt(&late).await;
    site.act(&site.ada, &late, "cancel").await.is(200);
    site.tell("captured", &payment).await.is(200);
    let (kept, _) = site.paid_order().await;
    site.refund(&kept, 300).await.is(202);
    site.stock_up("tea", 100).await;
    for _ in 0..30 {
        let (_, payment) = site.paid_order().await;
        let harmless = site.tell("authorized", &payment).await;
        assert_eq!(harmless.field("outcome"), "too_late");
    }
    site.settle().await;
    visit(&site, async |page| {
        page.sign_in("Grace").await;
        page.says("nav.staff", "Money owed 2").await;
        assert_eq!(page.follow_list("/staff", ".rows a").await.len(), 31);
        page.go("/staff/late").await;
        let rows = page.text(".rows").await;
        assert_eq!(rows, format!("Order {} $10.00 owed", &late[28..]));

        page.go("/staff/owed").await;
        page.says(".rows", "The payment came too late $10.00").await;
        page.says(".rows", "The staff asked for it $3.00").await;
        page.click(".rows li:last-child .button").await;
        page.click("#dismiss").await;
        page.says("nav.staff", "Money owed 1").await;
        page.click(".rows .button").await;
        page.reaches("#refund").await;
        assert_eq!(page.all("#dismiss", "id").await, [""; 0]);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn the_console_is_behind_the_sign_in_and_acts_in_the_staffs_name() {
    let site = Site::new().await;
    let (order, payment) = site.paid_order().await;
    visit(&site, async |page| {
        page.go(&format!("/orders/{order}")).await;
        let reference = page.text("#reference").await;
        page.go(&format!("/staff/console/search?q={reference}"))
            .await;
        page.fill("[name=name]", "Grace").await;
        page.fill("[name=token]", STAFF).await;
        page.click("#sign-in").await;
        page.says("#id", &order).await;
        page.says("#linked", &payment).await;

        page.click("#actions a[href*=cancel]").await;
        page.fill("[name=why]", "the customer rang").await;
        page.click("#confirm").await;
        page.says("#state", "cancelled").await;
        assert_eq!(site.returned(&payment).await, 1000);
        page.click("#own-page").await;
        let words = "Order cancelled by Grace: the customer rang";
        page.says(".timeline", words).await;
        page.click("#in-console").await;
        page.says("#id", &order).await;
        page.picture("console").await;

        page.click("#home").await;
        page.reaches("#to-ship").await;
        page.click("nav.staff a[href*='workflow=order']").await;
        page.says("main h1", "order").await;
        page.click("#home").await;
        page.click("#sign-out").await;
        page.reaches("#sign-in").await;
        page.eval("history.go(-2)").await;
        page.until("location.search.includes('workflow') && !!document.querySelector('#sign-in')")
            .await;
    })
    .await;
}
