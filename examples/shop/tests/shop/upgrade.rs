//! A database that the shop wrote under onceflow 0.1 goes on working.

use std::time::SystemTime;

use sea_orm::{ConnectionTrait, Database};
use serde_json::json;

use crate::support::{PRICE, Process, SECRET, STAFF, STOCK, Scratch, Site, send, sign};

/// One customer with two orders of one tea. One is paid and partly refunded, and one is being paid.
const DUMP: &str = include_str!("written_by_0_1.sql");
const ADA: &str = "65a556c869692179ec48a961cd43987e9010760b80ebbe10";
const PAID: &str = "01a2e202-c931-72d3-913b-ed8ed3471ae1";
const CAPTURED: &str = "01a2e202-c933-72a7-bad2-398991eb6901";
const REFUND: &str = "01a2e202-c941-710f-b64f-c20d5cefb8d5";
const UNPAID: &str = "01a2e202-c937-776b-85cd-e478b470e487";
const PENDING: &str = "01a2e202-c93a-75e9-8134-59cc7e22b7d7";

async fn upgraded() -> Site {
    let database = Scratch::new(None);
    let db = Database::connect(format!("{}?mode=rwc", database.url))
        .await
        .unwrap();
    db.execute_unprepared(DUMP).await.unwrap();
    // Its timers would have fallen due long ago.
    let postpone = "UPDATE onceflow_due SET due_micros = 2 * due_micros";
    db.execute_unprepared(postpone).await.unwrap();
    db.close().await.unwrap();
    let provider = Process::sandbox("127.0.0.1:0", "");
    let server = Process::serve(&database.url, provider.url(), "");
    Site {
        ada: ADA.into(),
        ..Site::of(server, Some(provider), database)
    }
}

#[tokio::test]
async fn old_keys_replay() {
    let site = upgraded().await;
    let before = site.read(PAID).await;
    let place = site.keyed(ADA, "/api/orders", "place-paid");
    let place = place.json(&json!({ "sku": "tea", "quantity": 1 }));
    assert_eq!(send(place).await.is(201).field("id"), PAID);
    let pay = site.keyed(ADA, &format!("/api/orders/{PAID}/payments"), "pay-paid");
    assert_eq!(send(pay).await.is(202).field("id"), CAPTURED);
    let refund = site.keyed(STAFF, &format!("/api/orders/{PAID}/refunds"), "refund");
    let refund = refund.json(&json!({ "amount_cents": 300 }));
    assert_eq!(send(refund).await.is(202).field("id"), REFUND);
    let body = json!({ "type": "payment.captured", "payment_id": CAPTURED }).to_string();
    let webhook = site.webhook(sign(SECRET, "msg_1", SystemTime::now(), &body), &body);
    assert_eq!(webhook.await.is(200).field("outcome"), "applied");

    assert_eq!(site.read(PAID).await, before);
    assert_eq!(site.stock().await, STOCK - 2);
}

#[tokio::test]
async fn old_orders_are_paid_and_cancelled() {
    let site = upgraded().await;
    site.tell("captured", PENDING).await.is(200);
    assert_eq!(site.read(UNPAID).await["state"], "paid");
    site.act(ADA, PAID, "cancel").await.is(200);
    assert_eq!(site.returned(CAPTURED).await, PRICE - 300);
    assert_eq!(site.stock().await, STOCK - 1);
    let report = shop::audit::check(&site.open().await, None).await.unwrap();
    assert!(report.faults.is_empty(), "{report}");
}

#[tokio::test]
async fn old_orders_have_their_pages() {
    let site = upgraded().await;
    let paid = site.get(ADA, &format!("/orders/{PAID}")).await.is(200).text;
    for words in [
        "You paid $10.00.",
        "We have returned $3.00 to you.",
        "Refund of $3.00 sent",
        "Thank you. We have your payment.",
    ] {
        assert!(paid.contains(words), "no {words:?} in {paid}");
    }
    let unpaid = site.get(ADA, &format!("/orders/{UNPAID}")).await;
    assert!(unpaid.is(200).text.contains("Pay by"));
    for (path, id) in [("/staff", PAID), ("/staff/refunds", REFUND)] {
        assert!(site.get(STAFF, path).await.is(200).text.contains(id));
    }
}
