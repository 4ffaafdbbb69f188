//! Nobody is charged what they did not agree to.

use serde_json::json;

use super::{Visit, visit};
use crate::support::{STOCK, Site};

async fn open_checkout(page: &Visit<'_>, quantity: &str) {
    page.go("/checkout?sku=tea").await;
    page.fill("[name=quantity]", quantity).await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_changed_price_is_confirmed_first() {
    let site = Site::new().await;
    visit(&site, async |page| {
        open_checkout(page, "2").await;
        page.says("#buy", "Order and pay $20.00").await;
        page.looks_right("checkout").await;
        site.offer("tea", 9900, STOCK).await;
        page.click("#buy").await;
        page.says(".notice", "price has changed from $10.00 to $99.00")
            .await;
        page.says("#buy", "Order and pay $198.00").await;
        page.looks_right("checkout-new-price").await;
        assert_eq!(site.stock().await, STOCK);
        assert_eq!(site.charges().await, [0; 0]);

        page.click("#buy").await;
        page.reaches("#state").await;
        assert_eq!(site.charges().await, [19_800]);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn back_brings_a_tabs_own_form_and_not_another_tabs() {
    let site = Site::new().await;
    visit(&site, async |page| {
        // A page that is kept in memory would hide what the cache, which tabs share, holds.
        let not_in_memory = json!({ "source": "navigator.locks.request('held', { mode: 'shared' }, () => new Promise(() => {}))" });
        page.devtools("Page.addScriptToEvaluateOnNewDocument", not_in_memory)
            .await;
        open_checkout(page, "1").await;
        page.eval("void (window.second = open('/checkout?sku=tea'))")
            .await;
        page.until("!!second.document.querySelector('#buy')").await;
        page.eval("second.close()").await;
        page.click("#buy").await;
        let order = page.reaches("#state").await;

        page.back().await;
        page.click("#buy").await;
        assert_eq!(page.reaches("#order-more").await, order);
        assert_eq!(site.charges().await, [1000]);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_form_that_is_sent_again_says_so_and_offers_more() {
    let site = Site::with(None, "--poll-after 100ms", "").await;
    visit(&site, async |page| {
        page.devtools("Network.clearBrowserCookies", json!({}))
            .await;
        open_checkout(page, "2").await;
        page.double_click("#buy").await;
        let first = page.reaches("#state.paid").await;

        page.back().await;
        page.says("#buy", "$20.00").await;
        page.fill("[name=quantity]", "5").await;
        page.click("#buy").await;
        page.says(".notice", "You already placed this order, for 2 × tea")
            .await;
        page.looks_right("already-placed").await;
        assert_eq!(page.reaches("#state").await, first);
        assert_eq!(site.charges().await, [2000]);

        page.click("#order-more").await;
        page.fill("[name=quantity]", "3").await;
        page.click("#buy").await;
        assert_ne!(page.reaches("#state").await, first);
        assert_eq!(site.charges().await, [2000, 3000]);
    })
    .await;
}

async fn tap(page: &Visit<'_>, selector: &str) {
    let middle = format!(
        "(box => ({{ x: box.x + box.width / 2, y: box.y + box.height / 2 }}))
            (document.querySelector({selector:?}).getBoundingClientRect())"
    );
    for (kind, points) in [
        ("touchStart", vec![page.eval(&middle).await]),
        ("touchEnd", vec![]),
    ] {
        let touch = json!({ "type": kind, "touchPoints": points });
        page.devtools("Input.dispatchTouchEvent", touch).await;
    }
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn the_second_half_of_a_double_tap_does_not_pay() {
    let site = Site::new().await;
    visit(&site, async |page| {
        page.resize(390, 844).await;
        let touch = json!({ "enabled": true });
        page.devtools("Emulation.setTouchEmulationEnabled", touch)
            .await;
        // Holds each new page at 200 ms, so that the second tap comes then however slow the machine is.
        let source = "const held = new CSSStyleSheet();
            held.replaceSync('* { animation-play-state: paused !important; animation-delay: -200ms !important }');
            document.adoptedStyleSheets = [held];
            addEventListener('click', ({ target }) => sessionStorage.tapped = target.id)";
        let script = json!({ "source": source });
        page.devtools("Page.addScriptToEvaluateOnNewDocument", script)
            .await;
        page.go("/").await;
        tap(page, ".button").await;
        page.until("document.forms.checkout && document.readyState === 'complete' || null").await;
        page.eval("sessionStorage.clear()").await;
        tap(page, "#buy").await;
        let tapped = page.until("sessionStorage.tapped || null").await;
        assert_eq!(tapped, "checkout");
        assert_eq!(site.stock().await, STOCK);

        page.eval("document.getAnimations().forEach((it) => it.finish())")
            .await;
        tap(page, "#buy").await;
        page.reaches("#state").await;
        assert_eq!(site.charges().await, [1000]);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_double_click_in_money_owed_asks_for_one_refund() {
    let site = Site::with(None, "", "--decline-refunds 1").await;
    for _ in 0..2 {
        let (order, _) = site.paid_order().await;
        site.act(&site.ada, &order, "cancel").await.is(200);
    }
    let asked = async || site.settle().await.faults["refunds declined"];
    assert_eq!(asked().await, 2);
    visit(&site, async |page| {
        page.sign_in("Grace").await;
        page.go("/staff/owed").await;
        page.looks_right("owed").await;
        assert_eq!(page.all("main button", "id").await, [""; 0]);
        page.click(".rows .button").await;
        page.fill("[name=why]", "second try").await;
        assert_eq!(page.all("[name=amount]", "value").await, ["$10.00"]);
        assert_eq!(asked().await, 2);

        page.double_click("#refund").await;
        page.says(
            "#outcome",
            "declined this refund, so $10.00 has not gone back",
        )
        .await;
        page.looks_right("refund-declined").await;
        assert_eq!(asked().await, 3);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn cancelling_is_confirmed_first() {
    let site = Site::new().await;
    let (order, payment) = site.paid_order().await;
    visit(&site, async |page| {
        page.sign_in("Grace").await;
        page.click(".rows a").await;
        page.reaches("#ship").await;
        page.click("#cancel").await;
        page.says("main", "$10.00 will be refunded. This cannot be undone.")
            .await;
        page.looks_right("cancel").await;
        page.click("#keep").await;
        page.reaches("#state.paid").await;
        assert_eq!(site.read(&order).await["state"], "paid");

        page.click("#cancel").await;
        page.click("#confirm").await;
        page.says("#money", "We have returned the $10.00 that you paid.")
            .await;
        page.says(".timeline", "Order cancelled by Grace").await;
        assert_eq!(site.returned(&payment).await, 1000);
    })
    .await;
}
