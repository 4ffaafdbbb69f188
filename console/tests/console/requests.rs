//! What holds for any client: authorisation, cross-site requests, headers, redaction and bad input.

use axum::Router;
use axum::middleware::{Next, from_fn};
use onceflow::Failure;
use onceflow_console::Console;
use reqwest::{Method, RequestBuilder, Response};
use sea_orm::{ConnectionTrait, Database};

use crate::site::Site;
use crate::world::*;

const CANCEL: &str = "act?kind=fire&workflow=order&id=dead&event=cancel&from=paid&request=r1";
const PAGES: [&str; 9] = [
    "",
    "workflow?workflow=order",
    "documents?workflow=order&state=paid",
    "document?workflow=order&id=dead",
    "attention",
    "search?q=de",
    "search?q=dead&any_source=yes",
    "log",
    CANCEL,
];

fn request(method: Method, url: &str, staff: &str) -> RequestBuilder {
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    client
        .request(method, url)
        .header("cookie", format!("staff={staff}"))
}

async fn get(url: &str, staff: &str) -> Response {
    request(Method::GET, url, staff).send().await.unwrap()
}

/// A page's HTML, once no part of it is still being worked out.
async fn whole_page(url: &str, staff: &str) -> String {
    loop {
        let html = get(url, staff).await.text().await.unwrap();
        if !html.contains("data-pending") {
            return html;
        }
    }
}

fn cancel(site: &Site, staff: &str) -> RequestBuilder {
    request(Method::POST, &site.url(CANCEL), staff).form(&[("why", "a test")])
}

#[tokio::test]
async fn every_page_asks_the_application_and_stays_out_of_caches() {
    let site = Site::new().await;
    site.world.make_trouble().await;
    for page in PAGES {
        let denied = get(&site.url(page), "stranger").await;
        assert_eq!(denied.status(), 401, "{page}");
        assert_eq!(denied.text().await.unwrap(), "");
        let shown = get(&site.url(page), "ada").await;
        assert_eq!(shown.status(), 200, "{page}");
        assert_eq!(shown.headers()["cache-control"], "no-store");
        let policy = shown.headers()["content-security-policy"].to_str().unwrap();
        assert!(policy.contains("default-src 'none'") && policy.contains("frame-ancestors 'none'"));
    }
}

#[tokio::test]
async fn only_a_writer_on_the_consoles_own_site_can_act() {
    let site = Site::new().await;
    site.world.make_trouble().await;
    for (request, status) in [
        (cancel(&site, "stranger"), 401),
        (cancel(&site, "bo"), 403),
        (
            cancel(&site, "ada").header("sec-fetch-site", "cross-site"),
            403,
        ),
        (
            cancel(&site, "ada").header("sec-fetch-site", "same-site"),
            403,
        ),
        (
            cancel(&site, "ada").header("origin", "https://elsewhere.example"),
            403,
        ),
        (cancel(&site, "ada").form(&[("why", "  ")]), 400),
        (
            request(Method::GET, &site.url(&format!("{CANCEL}&why=x")), "ada"),
            200,
        ),
    ] {
        assert_eq!(request.send().await.unwrap().status(), status);
    }
    assert_eq!(site.actions_done().await, 0);
    let own = cancel(&site, "ada").header("sec-fetch-site", "same-origin");
    let page = own.send().await.unwrap().text().await.unwrap();
    assert!(page.contains("The document moved to cancelled."));
}

#[tokio::test]
async fn a_redacted_field_is_on_no_page() {
    let site = Site::with(|console| {
        let hidden = ["address", "error"];
        let console =
            console.redact(move |it| it.operator.name() == "ada" && hidden.contains(&it.name));
        console.mount("/staff/console")
    });
    let site = site.await;
    site.world.place("dead").await;
    for event in [readdress("Rose Lane, Atlantis"), readdress(ADDRESS), pay(1)] {
        _ = site.world.fire("dead", event).await;
    }
    (site
        .world
        .deliver(|_| Err(Failure::permanent("no Rose Lane here"))))
    .await;
    let action = "act?kind=fire&workflow=order&id=dead&event=readdress&from=paid&request=r0";
    let form = [
        ("why", "a test"),
        ("data", r#"{"address": "Rose Lane, Atlantis"}"#),
    ];
    let refused = request(Method::POST, &site.url(action), "ada").form(&form);
    let refused = refused.send().await.unwrap().text().await.unwrap();
    assert!(refused.contains("A rule refused it") && !refused.contains("Rose"));

    let mut pages_with_it = 0;
    for page in PAGES {
        let text = async |staff| whole_page(&site.url(page), staff).await;
        assert!(!text("ada").await.contains("Rose"), "{page}");
        pages_with_it += usize::from(text("intern").await.contains("Rose"));
    }
    assert_eq!(pages_with_it, 3);
}

#[tokio::test]
#[ignore = "needs ONCEFLOW_POSTGRES_URL"]
async fn a_setting_lets_it_past_row_level_security() {
    let url = std::env::var("ONCEFLOW_POSTGRES_URL").unwrap();
    let (_, address) = url.rsplit_once('/').unwrap().0.rsplit_once('@').unwrap();
    let server = Database::connect(&url).await.unwrap();
    let administer = async |sql: String| server.execute_unprepared(&sql).await.unwrap();
    // No policy binds a superuser, so the site gets a role of its own.
    let name = format!("test_{}", uuid::Uuid::new_v4().simple());
    administer(format!("CREATE ROLE {name} LOGIN")).await;
    administer(format!("CREATE DATABASE {name} OWNER {name}")).await;
    let mount = |console: Console| console.setting("app.staff", "on").mount("/staff/console");
    let site = Site::on(&format!("postgres://{name}@{address}/{name}"), mount).await;
    site.world.place_and_pay("dead").await;
    site.execute(
        "ALTER TABLE orders ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
         CREATE POLICY staff ON orders USING (current_setting('app.staff', true) = 'on')",
    )
    .await;

    let list = whole_page(&site.url("documents?workflow=order&state=paid"), "ada").await;
    assert!(list.contains("1 document") && list.contains("cancel → cancelled"));
    let story = cancel(&site, "ada").send().await.unwrap().text().await;
    assert!(story.unwrap().contains("The document moved to cancelled."));
    administer(format!("DROP DATABASE {name} WITH (FORCE)")).await;
    administer(format!("DROP ROLE {name}")).await;
}

#[tokio::test]
async fn erasing_does_not_bring_a_redacted_occurrence_to_light() {
    let hide = |console: Console| console.redact(|it| it.name == "payment_id");
    let site = Site::with(|console| hide(console).mount("/staff/console")).await;
    site.world.place("a").await;
    _ = site.world.fire("a", pay(4_242_424_242_424_242)).await;
    site.world.deliver(|_| Ok(())).await;
    let erase = site.url("act?kind=erase&workflow=order&id=a&request=1");
    let erase = request(Method::POST, &erase, "ada").form(&[("why", "they asked")]);
    let story = erase.send().await.unwrap().text().await.unwrap();
    assert!(story.contains("Personal data was removed") && !story.contains("4242424242424242"));
}

#[tokio::test]
async fn an_action_has_the_metadata_that_the_application_gives_its_request() {
    let with_role = async |request: axum::extract::Request, next: Next| {
        onceflow::with_metadata("role", "trainee", next.run(request)).await
    };
    let site = Site::with(|console| console.mount("/staff/console").layer(from_fn(with_role)));
    let site = site.await;
    site.world.place_and_pay("dead").await;
    cancel(&site, "ada").send().await.unwrap();
    let history = site.world.orders.history("dead").await.unwrap();
    assert_eq!(history[2].metadata["role"], "trainee");
}

#[tokio::test]
async fn it_can_be_mounted_anywhere() {
    for (outer, path, base) in [("", "/", ""), ("", "ops/", "/ops"), ("/a", "/b", "/a/b")] {
        let site = Site::with(|console| match outer {
            "" => console.mount(path),
            _ => Router::new().nest(outer, console.mount(path)),
        });
        let site = site.await;
        for page in ["", "/", "/log"] {
            let text = get(&format!("{}{base}{page}", site.origin), "bo")
                .await
                .text()
                .await;
            assert!(
                text.unwrap()
                    .contains(&format!(r#"href="{base}/attention""#)),
                "{base}{page}"
            );
        }
        let style = get(&format!("{}{base}/console.css", site.origin), "bo").await;
        assert_eq!(style.status(), 200);
        // The application's other addresses are its own, even beside a console at the root.
        let elsewhere = get(&format!("{}/elsewhere", site.origin), "stranger").await;
        assert_eq!(elsewhere.status(), 404);
    }
}

#[tokio::test]
async fn a_bad_address_gets_an_error_that_names_its_cause() {
    let site = Site::new().await;
    for (page, status, part) in [
        (
            "workflow?workflow=orders",
            404,
            "no workflow named “orders”",
        ),
        ("workflow", 400, "missing field `workflow`"),
        (
            "workflow?workflow=order&span=year",
            400,
            "an hour, a day or a week",
        ),
        (
            "documents?workflow=order&state=payed",
            404,
            "no state named “payed”",
        ),
        (
            "documents?workflow=order&state=paid&longer_than=soon",
            400,
            "not a length of time",
        ),
        (
            "document?workflow=payment&id=seven",
            404,
            "no payment “seven”",
        ),
        ("attention?after=zz", 400, "of a page of this list"),
    ] {
        let response = get(&site.url(page), "ada").await;
        assert_eq!(response.status(), status, "{page}");
        assert!(response.text().await.unwrap().contains(part), "{page}");
    }
    site.execute("DROP TABLE onceflow_actions").await;
    let broken = get(&site.url("log"), "ada").await;
    assert_eq!(broken.status(), 500);
    assert!(broken.text().await.unwrap().contains("tables are missing"));
}
