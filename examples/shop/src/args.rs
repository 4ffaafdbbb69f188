//! Values that several commands take.

use std::time::Duration;

use anyhow::{Result, ensure};
use reqwest::Url;

pub const DEFAULT_DATABASE: &str = "sqlite://shop.db";
pub const DEFAULT_SHOP: &str = "http://127.0.0.1:3000";

pub fn duration(text: &str) -> Result<Duration> {
    let duration = humantime::parse_duration(text.trim())?;
    let allowed = Duration::from_millis(1)..=Duration::from_hours(365 * 24);
    ensure!(allowed.contains(&duration), "must be from 1ms to 365d");
    Ok(duration)
}

pub fn chance(text: &str) -> Result<f64> {
    let chance = text.trim().parse()?;
    ensure!((0.0..=1.0).contains(&chance), "must be from 0 to 1");
    Ok(chance)
}

pub fn token(text: &str) -> Result<String> {
    let text = text.trim();
    let is_plain = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(is_plain, "must be printable ASCII, with no spaces");
    Ok(text.to_owned())
}

/// A URL with no slash at its end, so that a path can follow.
pub fn url(text: &str) -> Result<String> {
    let url = Url::parse(text).ok().filter(Url::has_host);
    let url = url.ok_or_else(|| anyhow::anyhow!("must be a URL, such as http://127.0.0.1:4000"))?;
    let is_web = ["http", "https"].contains(&url.scheme());
    ensure!(is_web, "must start with http:// or https://");
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

/// As `url`, for traffic that nobody on the way may read or change.
pub fn private_url(text: &str) -> Result<String> {
    let text = url(text)?;
    let url = Url::parse(&text)?;
    let is_local = matches!(url.host_str(), Some("127.0.0.1" | "[::1]" | "localhost"));
    ensure!(
        url.scheme() == "https" || is_local,
        "must start with https://, unless it is on this machine"
    );
    Ok(text)
}

/// A client that goes only where its URL says, and gives up after a while.
pub fn client() -> reqwest::Result<reqwest::Client> {
    reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .timeout(Duration::from_secs(20))
        .build()
}
