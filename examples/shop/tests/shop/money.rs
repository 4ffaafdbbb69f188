//! Money and stock, when the provider's news is late, repeated or missing.

use onceflow::OutcomeKind;
use sea_orm::{ConnectionTrait, Set};
use shop::domain::order::OrderEvent;
use shop::domain::payment::{self, PaymentEvent};
use shop::domain::refund::{RefundEvent, Refunds};
use shop::provider::{News, Provider, Remote};
use uuid::Uuid;

use crate::support::{PRICE, Process, STAFF, STOCK, Site, eventually};

#[tokio::test]
async fn cancelling_a_paid_order_returns_its_stock_and_the_rest_of_its_money_once() {
    let site = Site::new().await;
    let (order, payment) = site.paid_order().await;
    site.refund(&order, 300).await.is(202);
    for _ in 0..2 {
        site.act(&site.ada, &order, "cancel").await.is(200);
        site.tell("captured", &payment).await.is(200);
    }
    assert_eq!(site.returned(&payment).await, PRICE);
    assert_eq!(site.stock().await, STOCK);
    let order = site.read(&order).await;
    assert_eq!(order["refunded_cents"], PRICE);
    assert_eq!(order["payments"][0]["state"], "refunded");
}

#[tokio::test]
async fn money_that_an_order_cannot_take_goes_back_once() {
    let site = Site::new().await;
    let (cancelled, paid, unpaid) = (site.order().await, site.order().await, site.order().await);
    let (late, failed) = (site.attempt(&cancelled).await, site.attempt(&unpaid).await);
    let (first, second) = (site.attempt(&paid).await, site.attempt(&paid).await);
    site.act(&site.ada, &cancelled, "cancel").await.is(200);
    site.tell("failed", &failed).await.is(200);
    for _ in 0..3 {
        for payment in [&late, &first, &second, &failed] {
            site.tell("captured", payment).await.is(200);
        }
    }
    for (payment, cents) in [(late, PRICE), (first, 0), (second, PRICE), (failed, PRICE)] {
        assert_eq!(site.returned(&payment).await, cents);
    }
    for (order, state) in [
        (cancelled, "cancelled"),
        (paid, "paid"),
        (unpaid, "created"),
    ] {
        assert_eq!(site.read(&order).await["state"], state);
    }
}

#[tokio::test]
async fn late_news_cannot_undo_a_capture() {
    let site = Site::new().await;
    let order = site.order().await;
    let (first, second) = (site.attempt(&order).await, site.attempt(&order).await);
    for (news, payment) in [
        ("captured", &second),
        ("failed", &first),
        ("failed", &second),
        ("authorized", &second),
    ] {
        site.tell(news, payment).await.is(200);
    }
    let order = site.read(&order).await;
    assert_eq!(order["state"], "paid");
    assert_eq!(
        [
            &order["payments"][0]["state"],
            &order["payments"][1]["state"]
        ],
        ["failed", "captured"]
    );
}

#[tokio::test]
async fn refunds_never_add_up_to_more_than_was_captured() {
    let site = Site::with(None, "", "--drop-replies 0.3").await;
    site.refund(&site.order().await, 1).await.is(422);
    let (order, payment) = site.paid_order().await;
    let (one, other) = tokio::join!(site.refund(&order, 600), site.refund(&order, 600));
    assert_eq!(
        [one.status.min(other.status), one.status.max(other.status)],
        [202, 422]
    );
    assert_eq!(site.returned(&payment).await, 600);
    assert_eq!(
        site.read(&order).await["payments"][0]["state"],
        "partly_refunded"
    );
    site.refund(&order, 400).await.is(202);
    assert_eq!(site.returned(&payment).await, PRICE);
    site.refund(&order, 1).await.is(422);
}

#[tokio::test]
async fn a_declined_refund_frees_its_amount() {
    let site = Site::with(None, "", "--decline-refunds 1").await;
    let (order, payment) = site.paid_order().await;
    for _ in 0..2 {
        site.refund(&order, PRICE).await.is(202);
        assert_eq!(site.returned(&payment).await, 0);
    }
    assert_eq!(site.read(&order).await["refunded_cents"], 0);
}

#[tokio::test]
async fn an_unpaid_order_expires_and_returns_its_stock() {
    let site = Site::with(None, "--unpaid-after 100ms", "").await;
    let order = site.order().await;
    let has_expired =
        async || (site.read(&order).await["history"][1]["event"] == "expire").then_some(());
    eventually("the order expires", has_expired).await;
    site.act(&site.ada, &order, "cancel").await.is(200);
    assert_eq!(site.stock().await, STOCK);
}

#[tokio::test]
async fn an_attempt_that_hears_nothing_asks_the_provider() {
    for (faults, end) in [("", "captured"), ("--decline 1", "failed")] {
        let site = Site::with(None, "--poll-after 100ms", faults).await;
        let order = site.order().await;
        site.attempt(&order).await;
        let has_ended =
            async || (site.read(&order).await["payments"][0]["state"] == end).then_some(());
        eventually(end, has_ended).await;
    }
}

#[tokio::test]
async fn news_that_comes_before_its_payment_is_parked_and_then_applied() {
    let site = Site::new().await;
    let (order, id) = (site.order().await, Uuid::now_v7());
    site.tell("captured", &id.to_string()).await.is(202);
    let payment = payment::ActiveModel {
        id: Set(id),
        order_id: Set(order.parse().unwrap()),
        amount_cents: Set(PRICE),
        ..Default::default()
    };
    let payments = site.open().await.payments;
    payments.create(("test", id), payment).await.unwrap();
    let is_paid = async || (site.read(&order).await["state"] == "paid").then_some(());
    eventually("the order is paid", is_paid).await;
}

#[tokio::test]
async fn a_request_for_a_refund_that_is_turned_away_leaves_nothing_behind() {
    let site = Site::new().await;
    let (order, payments) = (site.order().await, site.open().await.payments);
    let payment = site.attempt(&order).await;
    let ask = async |cents| {
        let (refund_id, id) = (Uuid::now_v7(), payment.parse::<Uuid>().unwrap());
        let request = payments.fire(
            id,
            PaymentEvent::Refund {
                refund_id,
                cents: Some(cents),
            },
        );
        let outcome = request.await.unwrap().kind();
        assert!(payments.parked(1).await.unwrap().is_empty());
        outcome
    };
    assert_eq!(ask(1).await, OutcomeKind::TooEarly);
    site.tell("captured", &payment).await.is(200);
    assert_eq!(ask(PRICE + 1).await, OutcomeKind::Refused);
    assert_eq!(
        site.refund(&order, PRICE + 1).await.is(422).field("code"),
        "refused"
    );
    assert_eq!(site.returned(&payment).await, 0);

    site.refund(&order, PRICE).await.is(202);
    assert_eq!(site.returned(&payment).await, PRICE);
    assert_eq!(ask(1).await, OutcomeKind::TooLate);
    site.act(&site.ada, &order, "cancel").await.is(200);
    assert_eq!(site.returned(&payment).await, PRICE);
    assert!(payments.unsettled(1).await.unwrap().is_empty());
}

#[tokio::test]
async fn an_order_is_cancelled_while_all_of_its_money_is_on_its_way_back() {
    let site = Site::new().await;
    let (order, payment) = site.paid_order().await;
    // With the server's workers gone, the refund stays under way.
    let shop = site.open().await;
    let Site {
        server,
        database: _database,
        ..
    } = site;
    drop(server);
    let refund = PaymentEvent::refund_the_rest(Uuid::now_v7());
    let refund = shop.payments.fire(payment.parse::<Uuid>().unwrap(), refund);
    refund.await.unwrap().applied().unwrap();

    let cancel = shop
        .orders
        .fire(order.parse::<Uuid>().unwrap(), OrderEvent::Cancel);
    cancel.for_anyone().await.unwrap().applied().unwrap();
    let report = shop::audit::check(&shop, None).await.unwrap();
    assert_eq!((report.refunds, report.faults), (1, vec![]));
    assert!(shop.payments.unsettled(1).await.unwrap().is_empty());
}

/// Stops the provider, and gives the address at which to start it again.
fn stop_provider(site: &mut Site) -> String {
    let provider = site.provider.take().unwrap();
    provider.url().trim_start_matches("http://").to_owned()
}

#[tokio::test]
async fn an_order_that_is_cancelled_while_the_provider_is_down_is_never_charged() {
    let mut site = Site::new().await;
    let (order, address) = (site.order().await, stop_provider(&mut site));
    site.act(&site.ada, &order, "payments").await.is(202);
    site.wait_for_a_failing_charge().await;
    site.act(&site.ada, &order, "cancel").await.is(200);
    site.provider = Some(Process::sandbox(&address, ""));
    assert_eq!(site.charges().await, [0; 0]);
    assert_eq!(site.read(&order).await["payments"][0]["state"], "failed");
}

#[tokio::test]
async fn a_charge_whose_reply_was_lost_before_the_cancel_goes_back() {
    let site = Site::with(None, "--poll-after 100ms", "--drop-replies 1").await;
    let order = site.order().await;
    let payment = site.attempt(&order).await.parse().unwrap();
    site.act(&site.ada, &order, "cancel").await.is(200);
    let is_returned = async || {
        let ledger = shop::sandbox::Ledger::fetch(site.provider_url()).await;
        (ledger.unwrap().accounts[&payment].refunded_cents == PRICE).then_some(())
    };
    eventually("the charge goes back", is_returned).await;
}

#[tokio::test]
async fn an_attempt_that_the_provider_has_forgotten_fails() {
    let mut site = Site::new().await;
    let order = site.order().await;
    site.attempt(&order).await;
    site.settle().await;
    let address = stop_provider(&mut site);
    site.provider = Some(Process::sandbox(&address, ""));
    let shop = site.open().await;
    shop.poll(Uuid::now_v7(), payment::open()).await.unwrap();
    site.reaches(&order, "/payments/0/state", "failed").await;
}

#[tokio::test]
async fn a_smaller_refund_does_not_take_a_declined_ones_place() {
    let site = Site::with(None, "", "--decline-refunds 1").await;
    let (order, _) = site.paid_order().await;
    for (cents, owed) in [(300, "$3.00"), (50, "$3.50"), (350, "$3.50")] {
        site.refund(&order, cents).await.is(202);
        site.settle().await;
        let page = site.get(STAFF, "/staff/owed").await.text;
        assert!(page.contains(owed), "no {owed} in {page}");
    }
}

#[tokio::test]
async fn an_upgrade_closes_the_declined_refunds_that_were_asked_for_again() {
    let site = Site::with(None, "", "--decline-refunds 1").await;
    let (order, payment) = site.paid_order().await;
    let (shop, payment) = (site.open().await, payment.parse::<Uuid>().unwrap());
    // As version 0.1 asked, closing nothing.
    for _ in 0..2 {
        let (refund_id, cents) = (Uuid::now_v7(), Some(300));
        let ask = shop
            .payments
            .fire(payment, PaymentEvent::Refund { refund_id, cents });
        ask.await.unwrap().applied().unwrap();
        site.settle().await;
    }
    let story = async || site.get(STAFF, &format!("/orders/{order}")).await.text;
    assert!(story().await.contains("still owe you $6.00"));
    let not_yet_run = "DELETE FROM onceflow_receipts WHERE source = 'shop'";
    shop.flow
        .db()
        .execute_unprepared(not_yet_run)
        .await
        .unwrap();
    shop.migrate().await.unwrap();
    assert!(story().await.contains("still owe you $3.00"));
}

#[tokio::test]
async fn a_refund_that_was_given_up_while_the_provider_was_down_is_not_sent() {
    let mut site = Site::new().await;
    let (order, _) = site.paid_order().await;
    site.settle().await;
    let (address, shop) = (stop_provider(&mut site), site.open().await);
    let refund = site.refund(&order, 300).await.is(202).field("id");
    let give_up = async |tx: &onceflow::Tx| {
        let id = refund.parse::<Uuid>().unwrap();
        tx.fire::<Refunds>(id, RefundEvent::Fail).await.map(drop)
    };
    shop.flow.transaction(give_up).await.unwrap();
    site.wait_for_the_outbox().await;
    site.provider = Some(Process::sandbox(&address, ""));
    assert!(site.settle().await.accounts.is_empty());
}

#[tokio::test]
async fn a_bare_404_from_the_provider_is_no_news() {
    let site = Site::new().await;
    let news = async |url: String| Remote::new(url).unwrap().news_of(Uuid::nil()).await;
    let url = site.provider_url();
    assert_eq!(news(url.into()).await.unwrap(), Some(News::Failed));
    assert_eq!(news(format!("{url}/nowhere")).await.unwrap(), None);
}
