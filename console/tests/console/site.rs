//! An application that mounts the console, and knows its staff by a cookie.

use axum::Router;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::routing::get;
use browser::Browser;
use onceflow::Flow;
use onceflow_console::{Console, Operator};
use sea_orm::ConnectionTrait;
use tempfile::TempDir;

use crate::world::World;

pub struct Site {
    pub world: World,
    pub origin: String,
    _folder: Option<TempDir>,
}

/// `ada` and `intern` may act, and `bo` may look.
pub async fn authorize(request: Parts) -> Result<Operator, StatusCode> {
    let cookie = request.headers.get(header::COOKIE);
    match cookie.and_then(|cookie| cookie.to_str().ok()?.strip_prefix("staff=")) {
        Some(name @ ("ada" | "intern")) => Ok(Operator::writer(name)),
        Some("bo") => Ok(Operator::reader("bo")),
        _ => Err(StatusCode::UNAUTHORIZED),
    }
}

impl Site {
    pub async fn new() -> Self {
        Self::with(|console| console.home("Shop", "/").mount("/staff/console")).await
    }

    pub async fn with(mount: impl FnOnce(Console) -> Router) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let url = format!("sqlite://{}/test.db?mode=rwc", folder.path().display());
        Self {
            _folder: Some(folder),
            ..Self::on(&url, mount).await
        }
    }

    /// `url` is that of an empty database.
    pub async fn on(url: &str, mount: impl FnOnce(Console) -> Router) -> Self {
        let flow = Flow::connect(url).await.unwrap();
        flow.migrate().await.unwrap();
        let app = mount(Console::new(&flow, authorize)).route("/hello", get("hello"));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, app).into_future());
        Self {
            world: World::new(&flow).await,
            origin,
            _folder: None,
        }
    }

    pub fn url(&self, page: &str) -> String {
        format!("{}/staff/console/{page}", self.origin)
    }

    pub fn story_url(&self, order: &str) -> String {
        let id = form_urlencoded::byte_serialize(order.as_bytes());
        self.url(&format!(
            "document?workflow=order&id={}",
            String::from_iter(id)
        ))
    }

    pub async fn sign_in(&self, browser: &Browser, name: &str) {
        browser.open(&format!("{}/hello", self.origin)).await;
        browser
            .eval(&format!("document.cookie = 'staff={name}'"))
            .await;
    }

    pub async fn execute(&self, sql: &str) {
        self.world.flow.db().execute_unprepared(sql).await.unwrap();
    }

    pub async fn actions_done(&self) -> usize {
        let log = self.world.admin.actions(&Default::default()).await;
        log.unwrap().items.len()
    }
}

/// Waits until no part of the page is still being worked out.
pub async fn settled(browser: &Browser) {
    browser
        .until("!document.querySelector('[data-pending], .waiting')")
        .await;
}

/// Waits until an element's text has `part` in it.
pub async fn says(browser: &Browser, selector: &str, part: &str) {
    let text = format!("document.querySelector({selector:?}).textContent.replace(/\\s+/g, ' ')");
    browser.until(&format!("{text}.includes({part:?})")).await;
}

/// The text of every element that matches.
pub async fn texts(browser: &Browser, selector: &str) -> Vec<String> {
    let all =
        format!("[...document.querySelectorAll({selector:?})].map(it => it.textContent.trim())");
    serde_json::from_value(browser.eval(&all).await).unwrap()
}
