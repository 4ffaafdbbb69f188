//! Looking around, in Chromium.

use browser::{Browser, ENTER, TAB};
use onceflow::Failure;
use onceflow::admin::{Action, Signature};
use serde_json::json;

use crate::site::{Site, says, settled, texts};
use crate::world::*;

/// An hour of trade, and then one incident of each kind.
async fn busy_site() -> Site {
    let site = Site::new().await;
    let world = &site.world;
    site.execute("UPDATE stock SET boxes = 100").await;
    world.make_trouble().await;
    for number in 1001..1071_i64 {
        let id = &format!("R-{number}");
        world.place(id).await;
        world.start_payment(number, id).await;
        world
            .wait_minutes(u64::from(number % 3 == 0 || number % 7 < 2))
            .await;
        _ = world
            .payments
            .fire(number, PaymentEvent::Capture)
            .await
            .unwrap();
        let events = [OrderEvent::Ship, OrderEvent::Deliver];
        let steps = [5, 10].into_iter().zip(events);
        for (_, event) in steps.filter(|(every, _)| number % every == 0) {
            _ = world.fire(id, event).await;
        }
    }
    site
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs chromium and chromedriver"]
async fn an_operator_gets_from_the_first_page_to_any_story() {
    let site = busy_site().await;
    Browser::run(async |browser| {
        site.sign_in(browser, "ada").await;
        browser.open(&site.url("")).await;
        for kind in ["unsettled_fact", "dead_letter", "failing", "overdue_timer"] {
            says(browser, &format!("#total-{kind}"), "1").await;
        }
        says(browser, "#count-0-1", "59").await;

        browser.click(".cards h2 a").await;
        browser.click("[href$='span=day']").await;
        says(browser, "[data-state=paid]", "paid 59").await;
        says(browser, "[data-from=created][data-to=paid]", "pay 73").await;
        says(browser, "#throughput", "168 transitions").await;
        says(browser, "#lag", "1 effect delivered").await;
        says(browser, "#outbox", "Waiting now: 72 effects").await;

        browser.click("[data-state=paid]").await;
        browser.reaches("#documents tbody").await;
        let listed = texts(browser, "#documents .id").await;
        assert_eq!(listed.len(), 50);
        assert_eq!(listed[..4], ["unsettled", "dead", "failing", "R-1001"]);
        says(browser, "#documents tbody tr", "ship → shipped").await;
        browser.click("#next").await;
        says(browser, "#documents tbody tr:last-child", "R-1069").await;
        assert_eq!(texts(browser, "#documents .id").await.len(), 9);
        browser
            .fill("[name=longer_than]", &format!("1 H{ENTER}"))
            .await;
        says(browser, "#documents tbody tr:last-child", "failing").await;

        browser.fill("#search", &format!(" R-101{ENTER}")).await;
        browser.reaches("#found").await;
        assert_eq!(texts(browser, "#found .id").await.len(), 10);
        browser.fill("#search", &format!("bank:1010{ENTER}")).await;
        browser.click("#keys a").await;
        says(browser, "#state", "captured").await;
        browser.click("#linked a").await;
        says(browser, "#state", "delivered").await;
        assert_eq!(
            texts(browser, ".timeline strong").await,
            ["Created", "pay", "Effect SendReceipt", "ship", "deliver"]
        );
        says(browser, ".diagram [aria-current]", "delivered").await;
        browser.fill("#search", &format!("dead{ENTER}")).await;
        says(browser, "#incidents", "550 no such mailbox").await;
        browser.open(&site.url("search?q=R-")).await;
        browser.click("#next").await;
        says(browser, "#found", "R-1070").await;
        browser
            .open(&site.url("search?q=unsettled&any_source=yes"))
            .await;
        says(browser, "#keys", "web unsettled").await;

        browser.click("nav [href$=attention]").await;
        browser.reaches("#incidents li").await;
        let tags = ["unsettled fact", "dead letter", "failing", "overdue timer"];
        assert_eq!(texts(browser, "#incidents .tag").await, tags);
        browser.click(".tile[href$=failing]").await;
        browser.reaches(".tile[aria-current]").await;
        settled(browser).await;
        assert_eq!(texts(browser, "#incidents .error").await, ["429 slow down"]);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs chromium and chromedriver"]
async fn every_page_fits_a_desk_and_a_phone_and_loads_nothing_from_elsewhere() {
    let site = busy_site().await;
    let id = "0190a3c2-7b1e-7c55-9d04-5f6e1a2b3c4d";
    site.world.place(id).await;
    site.world.start_payment(1, id).await;
    _ = site
        .world
        .fire(id, readdress("1 Coral Street, Atlantis"))
        .await;
    _ = site
        .world
        .payments
        .fire(1, PaymentEvent::Capture)
        .await
        .unwrap();
    _ = site.world.fire(id, pay(2)).await;
    let (event, from) = ("ship".into(), "paid".into());
    let ship = Action::Fire {
        event,
        data: json!({}),
        from,
    };
    let signature = Signature {
        id: "1",
        who: "ada",
        why: "It left by courier.",
    };
    _ = site
        .world
        .admin
        .act("order", id, &ship, signature)
        .await
        .unwrap();
    site.world
        .deliver(|id| match id.len() {
            36 => Err(Failure::retry("connection refused (smtp:587)")),
            _ => Ok(()),
        })
        .await;
    site.world.place("R-2000").await;
    let act = format!("act?workflow=order&id={id}&request=2&from=shipped");
    let pages = [
        ("overview", String::new()),
        ("workflow", "workflow?workflow=order".into()),
        ("documents", "documents?workflow=order&state=shipped".into()),
        ("story", format!("document?workflow=order&id={id}&done=1")),
        ("timer", "document?workflow=order&id=R-2000".into()),
        ("attention", "attention".into()),
        ("search", "search?q=R-101".into()),
        ("log", "log".into()),
        ("force", format!("{act}&kind=force")),
        ("fire", format!("{act}&kind=fire&event=pay")),
        ("sorry", "document?workflow=order&id=7".into()),
    ];
    Browser::run(async |browser| {
        site.sign_in(browser, "ada").await;
        for (size, width, scheme) in [("wide", 1280, "light"), ("narrow", 360, "dark")] {
            browser.resize(width, 700).await;
            let scheme =
                json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
            browser.devtools("Emulation.setEmulatedMedia", scheme).await;
            for (name, page) in &pages {
                browser.open(&site.url(page)).await;
                settled(browser).await;
                browser.picture(&format!("console-{name}-{size}")).await;
                let fits = "document.documentElement.scrollWidth <= innerWidth";
                assert_eq!(browser.eval(fits).await, true, "{name} {size}");
                let origins = "[...new Set(performance.getEntriesByType('resource') \
                    .map(it => new URL(it.name).origin))]";
                assert_eq!(browser.eval(origins).await, json!([site.origin]));
            }
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs chromium and chromedriver"]
async fn a_reader_has_no_buttons_and_markup_stays_text() {
    const MARKUP: &str = r#""'><img src=x onerror=alert(1)>&amp;"#;
    let site = Site::new().await;
    let world = &site.world;
    world.place(MARKUP).await;
    _ = world
        .fire(MARKUP, readdress(&format!("{MARKUP} Atlantis")))
        .await;
    let command = world.orders.fire(MARKUP, pay(1)).key(MARKUP, "seq");
    _ = command.metadata(MARKUP, MARKUP).for_anyone().await.unwrap();
    world.deliver(|_| Err(Failure::permanent(MARKUP))).await;
    let (from, to) = ("paid".into(), "created".into());
    let signature = Signature {
        id: "1",
        who: MARKUP,
        why: MARKUP,
    };
    let force = Action::Force { from, to };
    _ = world
        .admin
        .act("order", MARKUP, &force, signature)
        .await
        .unwrap();
    site.execute("INSERT INTO orders VALUES ('odd', '<img src=x>', 7, '', 1)")
        .await;

    Browser::run(async |browser| {
        let is_plain = async |least: usize| {
            settled(browser).await;
            let text = browser.text("main").await;
            assert!(text.matches(MARKUP).count() >= least, "{text}");
            assert_eq!(browser.eval("document.images.length").await, 0);
        };
        site.sign_in(browser, "bo").await;
        for (url, least) in [
            (site.url("attention"), 2),
            (site.url("log"), 3),
            (site.url("documents?workflow=order&state=created"), 1),
            (site.url("search?q=seq&any_source=yes"), 2),
            (site.url("search?q=%22"), 1),
            (site.story_url(MARKUP), 10),
        ] {
            browser.open(&url).await;
            is_plain(least).await;
            assert_eq!(texts(browser, "[href*='/act?']").await, [""; 0]);
        }
        says(browser, "#operator", "bo (read-only)").await;
        says(browser, "#actions", "cancel → cancelled").await;
        browser.open(&site.url("workflow?workflow=order")).await;
        says(
            browser,
            "#off-the-graph",
            "no state “<img src=x>”: 1 document",
        )
        .await;
        is_plain(0).await;

        site.sign_in(browser, "ada").await;
        browser.open(&site.url("attention")).await;
        browser.click("#incidents .id").await;
        browser.click("[href*=discard]").await;
        browser.reaches("#confirmation").await;
        is_plain(2).await;
        let confirmation = browser.eval("location.href").await;
        site.sign_in(browser, "bo").await;
        browser.open(confirmation.as_str().unwrap()).await;
        says(browser, "#sorry", "You may look, but not change anything.").await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs chromium and chromedriver"]
async fn refreshing_moves_neither_the_focus_nor_any_button() {
    const PLACES: &str = "JSON.stringify([...document.querySelectorAll('main a:not(#status a)')] \
        .map(it => (it.querySelector('rect') ?? it).getBoundingClientRect()))";
    let site = Site::new().await;
    site.world.place_and_pay("first").await;
    Browser::run(async |browser| {
        site.sign_in(browser, "ada").await;
        let stays_still = async |page, focused: &str, change: [&str; 2], order| {
            browser.open(&site.url(page)).await;
            settled(browser).await;
            let focus = format!("(window.held = document.querySelector({focused:?})).focus()");
            browser.eval(&focus).await;
            let places = browser.eval(PLACES).await;
            site.world.place_and_pay(order).await;
            _ = site.world.fire(order, pay(2)).await;
            says(browser, change[0], change[1]).await;
            assert_eq!(browser.eval(PLACES).await, places);
            assert_eq!(browser.eval("document.activeElement === held").await, true);
        };
        let count = ["[data-state=paid]", "paid 2"];
        stays_still("workflow?workflow=order", ".diagram a", count, "a").await;
        let notice = ["#status[data-state=changed]", "Reload"];
        stays_still("attention", "#incidents li .button", notice, "b").await;
        says(browser, "#total-unsettled_fact", "2").await;
        assert_eq!(texts(browser, "#incidents li").await.len(), 1);
        browser.click("#status a").await;
        browser.reaches("#incidents li:nth-child(2)").await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs chromium and chromedriver"]
async fn an_order_can_be_found_and_cancelled_by_keyboard_alone() {
    let site = Site::new().await;
    site.world.place("a").await;
    Browser::run(async |browser| {
        let tab_to = async |selector: &str| {
            browser.reaches(selector).await;
            let has_focus = format!("document.activeElement.matches({selector:?})");
            for _ in 0..30 {
                browser.press(&TAB.to_string()).await;
                if browser.eval(&has_focus).await == true {
                    return;
                }
            }
            panic!("Tab never reaches {selector}");
        };
        site.sign_in(browser, "ada").await;
        browser.open(&site.url("workflow?workflow=order")).await;
        tab_to(".diagram a[href$=created]").await;
        browser.press(&ENTER.to_string()).await;
        says(browser, "#documents tbody", "a").await;
        browser.press(&format!("/a{ENTER}")).await;
        browser.reaches("#story").await;
        tab_to("[href*='event=cancel']").await;
        browser.press(&ENTER.to_string()).await;
        tab_to("[name=why]").await;
        browser.press(&format!("asked by phone{ENTER}")).await;
        says(browser, "#outcome", "The document moved to cancelled.").await;
    })
    .await;
}
