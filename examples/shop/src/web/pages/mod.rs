//! The pages, and what they share. Templates escape all text but the machine's drawing.

mod checkout;
mod list;
mod order;
mod sorry;
mod staff;
mod store;
mod visitor;
mod words;

use askama::Template;
use axum::Router;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::map_response;
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{MethodRouter, get};
use serde::Serialize;
use tower_http::csrf::CsrfLayer;

use super::App;
use sorry::Sorry;

const POLICY: &str = "default-src 'none'; style-src 'self'; img-src data:; form-action 'self'; \
                      base-uri 'none'; frame-ancestors 'none'";

macro_rules! asset {
    ($name:literal) => {
        asset($name, include_str!(concat!("../../../assets/", $name)))
    };
}

pub fn router(app: &App) -> Router<App> {
    Router::new()
        .route("/", get(store::front))
        .route("/checkout", get(checkout::show))
        .route("/orders", get(store::orders).post(checkout::buy))
        .merge(order::router())
        .merge(staff::router())
        .route("/style.css", asset!("style.css"))
        .route("/shop.js", asset!("shop.js"))
        .route("/card.js", asset!("card.js"))
        .route_layer(CsrfLayer::new())
        .merge(staff::console::router(app))
        .fallback(StatusCode::NOT_FOUND)
        .layer(map_response(sorry::as_page))
        .layer(map_response(with_policies))
}

fn asset(name: &str, text: &'static str) -> MethodRouter<App> {
    let kind = match name.ends_with(".css") {
        true => "text/css; charset=utf-8",
        false => "text/javascript; charset=utf-8",
    };
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    get((headers, text))
}

/// The defaults, for a page that has not chosen otherwise.
async fn with_policies(mut response: Response) -> Response {
    let sources = format!("{POLICY}; script-src 'self'; connect-src 'self'");
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, &*sources),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // Back must not show a page to someone who has signed out.
        (header::CACHE_CONTROL, "no-store"),
    ] {
        let value = HeaderValue::from_str(value).expect("these are plain ASCII");
        response.headers_mut().entry(name).or_insert(value);
    }
    response
}

type Page = Result<Response, Sorry>;

fn render(page: impl Template) -> Page {
    Ok(Html(page.render().map_err(onceflow::Error::other)?).into_response())
}

fn see(path: &str) -> Page {
    Ok(Redirect::to(path).into_response())
}

fn link(path: &str, query: impl Serialize) -> String {
    let query = serde_urlencoded::to_string(query).expect("every query here is a list of fields");
    format!("{path}?{query}")
}
