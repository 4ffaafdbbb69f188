//! A file for each page, and the routes to them.

mod act;
mod attention;
mod document;
mod documents;
mod log;
mod overview;
mod search;
mod timeline;
mod workflow;

use std::sync::Arc;

use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use axum::{Router, middleware};
use tower_http::csrf::CsrfLayer;

use crate::{Console, visit};

const STYLE: &str = include_str!("../../assets/console.css");
const SCRIPT: &str = include_str!("../../assets/console.js");

pub fn router<S: Clone + Send + Sync + 'static>(console: Arc<Console>) -> Router<S> {
    let asset =
        |kind: &'static str, text: &'static str| get(async move || ([(CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", get(overview::page))
        .route("/workflow", get(workflow::page))
        .route("/documents", get(documents::page))
        .route("/document", get(document::page))
        .route("/attention", get(attention::page))
        .route("/search", get(search::page))
        .route("/log", get(log::page))
        .route("/act", get(act::confirm).post(act::submit))
        .route_layer(middleware::from_fn_with_state(console, visit::admit))
        .route("/console.css", asset("text/css; charset=utf-8", STYLE))
        .route(
            "/console.js",
            asset("text/javascript; charset=utf-8", SCRIPT),
        )
        .route_layer(CsrfLayer::new())
        .route_layer(middleware::map_response(visit::protect))
}

/// A link, or a button that leads to a confirmation.
pub struct Link {
    pub label: String,
    pub url: String,
}

impl Link {
    fn new(label: impl Into<String>, url: String) -> Self {
        let label = label.into();
        Self { label, url }
    }
}

/// The colour of something, as its class in the style sheet.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Tone {
    #[default]
    Plain,
    Move,
    Good,
    Warn,
    Bad,
}

impl std::fmt::Display for Tone {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Plain => "plain",
            Self::Move => "move",
            Self::Good => "good",
            Self::Warn => "warn",
            Self::Bad => "bad",
        })
    }
}

/// Stands in for a figure that is still being worked out.
const WAITING: &str = "…";
