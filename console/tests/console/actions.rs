//! Each action, in Chromium.

use browser::Browser;
use onceflow::Failure;
use serde_json::json;

use crate::site::{Site, says, texts};
use crate::world::*;

async fn confirm(browser: &Browser, outcome: &str) {
    browser.fill("[name=why]", "ticket 1207").await;
    browser.click("#confirm").await;
    says(browser, "#outcome", outcome).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs chromium and chromedriver"]
async fn each_action_asks_for_a_reason_and_says_what_came_of_it() {
    let site = Site::new().await;
    let world = &site.world;
    world.make_trouble().await;
    Browser::run(async |browser| {
        site.sign_in(browser, "ada").await;
        browser.open(&site.url("attention")).await;
        browser.click("[href*='kind=resolve']").await;
        browser.click("#confirm").await;
        assert_eq!(texts(browser, "[name=why]:invalid").await.len(), 1);
        confirm(browser, "It was taken off the list.").await;
        browser.click("[href*='kind=discard'][href*='id=dead']").await;
        says(browser, "#confirmation", "550 no such mailbox").await;
        confirm(browser, "It was given up").await;
        browser.click("[href*='kind=retry&']").await;
        confirm(browser, "It was queued to be tried again").await;
        browser.click("[href*='kind=move_timer']").await;
        browser.fill("[name=when]", "tomorrowish").await;
        browser.fill("[name=why]", "more time to pay").await;
        browser.click("#confirm").await;
        says(browser, "#error", "Write the time as").await;
        browser.fill("[name=when]", "2099-01-31 17:00").await;
        confirm(browser, "It was set to 2099-01-31 17:00:00 UTC.").await;
        says(browser, "#incidents", "Nothing needs a person.").await;

        world.deliver(|_| Err(Failure::permanent("still down"))).await;
        browser.click("#status[data-state=changed] a").await;
        browser.click("[href*='kind=retry_all']").await;
        confirm(browser, "1 queued to be tried again").await;
        world.deliver(|_| Ok(())).await;

        browser.open(&site.story_url("overdue")).await;
        browser.click("#timers .button").await;
        browser.fill("[name=when]", "in 3 Days").await;
        confirm(browser, "It was set to").await;
        says(browser, "#timers", "expire is due in 2 d 23 h").await;
        browser.click("[href*='event=readdress']").await;
        says(browser, "#confirmation", "missing field `address`").await;
        browser.fill("[name=data]", r#"{"address": "Atlantis"}"#).await;
        confirm(browser, "A rule refused it. Undeliverable (address: Atlantis)").await;
        browser.click("[href*='kind=force']").await;
        browser.click("option[value=paid]").await;
        confirm(browser, "The document moved to paid.").await;
        // The order is shipped by someone else while the confirmation is open.
        browser.click("[href*='event=cancel']").await;
        browser.reaches("#confirmation").await;
        world.fire("overdue", OrderEvent::Ship).await.applied().unwrap();
        confirm(browser, "Nothing was done").await;
        browser.click("[href*='event=deliver']").await;
        confirm(browser, "The document moved to delivered.").await;
        says(browser, "#story", "Atlantis").await;
        browser.click("[href*='kind=erase']").await;
        confirm(browser, "Personal data was removed from").await;
        assert!(!browser.text("#story").await.contains("Atlantis"));

        browser.click("nav [href$=log]").await;
        says(browser, "#log li", "ada: “ticket 1207”").await;
        assert_eq!(
            texts(browser, "#log strong").await.join(", "),
            "Erase, Fire deliver, Fire cancel, Force from created to paid, Fire readdress, \
             Move the timer expire, Retry all, Move the timer expire, Retry, Discard, Resolve a fact"
        );

        site.sign_in(browser, "intern").await;
        browser.open(&site.story_url("dead")).await;
        says(browser, "#actions", "ship is refused: SoldOut cancel is refused: NotAllowed").await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs chromium and chromedriver"]
async fn a_double_click_and_then_back_make_one_action() {
    let site = Site::new().await;
    site.world.place("a").await;
    Browser::run(async |browser| {
        site.sign_in(browser, "ada").await;
        browser.open(&site.story_url("a")).await;
        // This event can happen any number of times, so only the console can tell a repeat.
        browser.click("[href*='event=readdress']").await;
        browser.fill("[name=data]", r#"{"address": "1 New Road"}"#).await;
        browser.fill("[name=why]", "they have moved").await;
        // With a slow reply, the first click's request is sent before the second click replaces it.
        browser.set_latency(1000).await;
        let twice = "(button => {
            button.form.onsubmit = () => { sessionStorage.submits = (sessionStorage.submits ?? '') + '|' };
            setTimeout(() => { button.click(); setTimeout(() => button.click(), 200) })
        })(document.querySelector('#confirm'))";
        browser.eval(twice).await;
        says(browser, "#outcome", "The document moved to created.").await;
        assert_eq!(browser.eval("sessionStorage.submits").await, "||");
        browser.set_latency(0).await;

        browser.call("/back", json!({})).await;
        browser.reaches("#confirmation").await;
        browser.call("/refresh", json!({})).await;
        says(browser, "#confirmation", "This has been done already.").await;
        browser.eval("document.querySelector('#confirmation').submit()").await;
        browser.reaches("#outcome").await;
    })
    .await;
    assert_eq!(site.world.orders.history("a").await.unwrap().len(), 2);
    assert_eq!(site.actions_done().await, 1);
}
