//! A customer can always tell what happened, and what to do next.

use std::collections::HashSet;
use std::time::Duration;

use sea_orm::ConnectionTrait;
use serde_json::json;
use shop::domain::order::OrderState;
use uuid::Uuid;

use super::{Visit, visit};
use crate::support::{STAFF, STOCK, Site};

async fn expire_forms(site: &Site) {
    let expire = "UPDATE onceflow_leases SET expires_micros = 1";
    let flow = site.open().await.flow;
    flow.db().execute_unprepared(expire).await.unwrap();
}

async fn typed(page: &Visit<'_>) -> String {
    page.all("[name=quantity]", "value").await.concat()
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_refused_checkout_comes_back_with_what_was_typed_and_what_is_possible() {
    let site = Site::new().await;
    visit(&site, async |page| {
        page.go("/checkout?sku=tea").await;
        page.fill("[name=quantity]", "2.0").await;
        page.click("#buy").await;
        page.says("#problem", "Enter a whole number from 1 to 20.")
            .await;
        assert_eq!(typed(page).await, "2.0");

        page.fill("[name=quantity]", "5").await;
        site.stock_up("tea", 3).await;
        page.click("#buy").await;
        page.says(
            "#problem",
            "not have that many. Enter a whole number from 1 to 3.",
        )
        .await;
        page.looks_right("checkout-too-few").await;
        assert_eq!(typed(page).await, "5");

        page.fill("[name=quantity]", "3").await;
        site.stock_up("tea", 0).await;
        page.click("#buy").await;
        page.says("main", "This has sold out.").await;
        page.says(".notice", "Nothing was ordered or charged.")
            .await;

        site.stock_up("tea", STOCK).await;
        page.reload().await;
        expire_forms(&site).await;
        page.click("#buy").await;
        page.says(".notice", "The form had expired").await;
        assert_eq!(typed(page).await, "3");
        assert_eq!(site.charges().await, [0; 0]);

        expire_forms(&site).await;
        page.reload().await;
        page.click("#buy").await;
        page.reaches("#state").await;
        assert_eq!(site.charges().await, [3000]);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_declined_payment_shows_the_real_deadline_and_an_expiry_charges_nothing() {
    let site = Site::with(None, "--unpaid-after 2h", "--decline 1").await;
    let order = site.order().await;
    site.tell("failed", &site.attempt(&order).await).await;
    let (orders, id) = (site.open().await.orders, order.parse::<Uuid>().unwrap());
    let allow = async |time| {
        let is_moved = orders.set_timeout(id, OrderState::Created, time);
        assert!(is_moved.await.unwrap());
    };
    visit(&site, async |page| {
        let hours_left = "Math.round((new Date(document.querySelector('#deadline time').dateTime) - Date.now()) / 36e5)";
        page.go(&format!("/orders/{order}")).await;
        page.says("#money", "Your payment was declined. Nothing was charged. Pay by")
            .await;
        page.looks_right("order-declined").await;
        assert_eq!(page.eval(hours_left).await, 2);
        page.says("#diagram", "expire (after 2h)").await;
        allow(Duration::from_hours(50)).await;
        page.reload().await;
        assert_eq!(page.eval(hours_left).await, 50);

        expire_forms(&site).await;
        page.click("#pay").await;
        page.says(".notice", "expired, so no payment was started")
            .await;

        allow(Duration::from_millis(1)).await;
        site.reaches(&order, "/state", "cancelled").await;
        page.click("#pay").await;
        page.says(".notice", "no longer waiting for a payment").await;
        let words = "not paid in time, so it was cancelled. Nothing was charged.";
        page.says("#money", words).await;
        assert_eq!(site.charges().await, [0]);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn money_that_goes_back_is_explained_in_order() {
    let site = Site::new().await;
    let (twice, late) = (site.order().await, site.order().await);
    let (first, second) = (site.attempt(&twice).await, site.attempt(&twice).await);
    site.tell("captured", &first).await.is(200);
    site.tell("captured", &second).await.is(200);
    site.settle().await;
    site.act(&site.ada, &twice, "cancel").await.is(200);
    let payment = site.attempt(&late).await;
    site.act(&site.ada, &late, "cancel").await.is(200);
    site.tell("captured", &payment).await.is(200);
    site.settle().await;
    visit(&site, async |page| {
        page.go(&format!("/orders/{late}")).await;
        let words =
            "A payment of $10.00 went through after the order was cancelled. We have returned it.";
        page.says("#money", words).await;

        page.go(&format!("/orders/{twice}")).await;
        let words = "went through after the order was already paid. We have returned it.";
        page.says("#money", words).await;
        page.looks_right("order-returned").await;
        let steps = [
            "Order placed for $10.00",
            "Payment of $10.00 started",
            "Payment of $10.00 started",
            "Payment of $10.00 received",
            "Order paid",
            "Payment of $10.00 received after the order was already paid",
            "Refund of $10.00 requested",
            "Refund of $10.00 sent",
            "Order cancelled",
            "Refund of $10.00 requested",
            "Refund of $10.00 sent",
        ];
        assert_eq!(page.all(".step", "innerText").await, steps);

        // A linked command can be stored with an earlier time than its cause.
        let skew =
            "UPDATE onceflow_history SET at_micros = at_micros + 60000000 WHERE event = 'cancel'";
        let flow = site.open().await.flow;
        flow.db().execute_unprepared(skew).await.unwrap();
        page.reload().await;
        assert_eq!(page.all(".step", "innerText").await, steps);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn the_waiting_page_follows_the_money_and_keeps_the_focus() {
    let site = Site::with(None, "", "--decline-refunds 1").await;
    let order = site.order().await;
    let payment = site.attempt(&order).await;
    visit(&site, async |page| {
        page.sign_in("Grace").await;
        page.go(&format!("/orders/{order}")).await;
        page.says("#money", "waiting for your payment of $10.00")
            .await;
        page.eval("(window.isSamePage = true, document.querySelector('#cancel').focus())")
            .await;
        site.tell("captured", &payment).await.is(200);
        page.says("#money", "You paid $10.00.").await;
        page.reaches("#ship").await;
        let kept = page.eval("[window.isSamePage, document.activeElement.id]");
        assert_eq!(kept.await, json!([true, "cancel"]));

        site.act(&site.ada, &order, "cancel").await.is(200);
        page.reload().await;
        page.says("#money", "We still owe you $10.00.").await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn every_product_and_order_can_be_reached() {
    let site = Site::new().await;
    site.stock_up("tea", 100).await;
    for number in 0..101 {
        site.stock_up(&format!("Tea%20%26%20cake%20{number}"), 1)
            .await;
    }
    for _ in 0..48 {
        site.order().await;
    }
    let (shipped, _) = site.paid_order().await;
    site.act(STAFF, &shipped, "ship").await.is(200);
    visit(&site, async |page| {
        page.sign_in("Grace").await;
        for (path, links, count) in [
            ("/", ".tiles a", 102),
            ("/orders", ".rows a", 49),
            (
                "/staff/console/documents?workflow=order&state=created",
                "#documents a.id",
                48,
            ),
        ] {
            let found = page.follow_list(path, links).await;
            let distinct = HashSet::<_>::from_iter(&found).len();
            assert_eq!((found.len(), distinct), (count, count), "{path}");
        }
        page.go("/orders/nowhere/at/all").await;
        page.says("#sorry", "There is no such page.").await;
        page.go(&format!("/orders/{shipped}/ship")).await;
        page.says("#sorry", "cannot be opened in that way").await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn no_page_breaks_a_word_or_scrolls_sideways_on_a_phone() {
    let site = Site::new().await;
    let sku = "Extraordinarily comprehensive Darjeeling tasting collection";
    site.offer(sku, 100_000_000, 1_000_000_000).await;
    let basket = json!({ "sku": sku, "quantity": 10_000 });
    let order = site.post(&site.ada, "/api/orders", basket).await;
    let order = order.is(201).field("id");
    let (first, second) = (site.attempt(&order).await, site.attempt(&order).await);
    for payment in [&first, &second] {
        site.tell("captured", payment).await.is(200);
    }
    site.paid_order().await;
    site.refund(&order, 500).await.is(202);
    site.settle().await;
    visit(&site, async |page| {
        page.sign_in("Grace Brewster Hopper").await;
        for (name, path) in [
            ("store", "/"),
            ("your-orders", "/orders"),
            ("large-order", &format!("/orders/{order}")),
            (
                "large-checkout",
                &format!("/checkout?sku={sku}&quantity=10000"),
            ),
            ("to-ship", "/staff"),
            ("refunds", "/staff/refunds"),
            ("late", "/staff/late"),
            ("refund-form", &format!("/staff/payments/{first}/refund")),
            ("sign-in", "/staff/sign-in"),
            ("sorry", "/nowhere"),
        ] {
            page.go(path).await;
            let is_sorry = !page.all("#sorry", "id").await.is_empty();
            assert_eq!(is_sorry, name == "sorry", "{path}");
            page.looks_right(name).await;
        }
    })
    .await;
}
