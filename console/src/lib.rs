//! Pages on which an operator finds any [onceflow] document, sees its whole story and mends it.
//!
//! They are rendered on the server and load nothing from elsewhere. Start at [`Console`].

// These guard the public API. In Cargo.toml they would also apply to the tests and the examples.
#![warn(
    missing_debug_implementations,
    unnameable_types,
    clippy::exhaustive_enums,
    clippy::exhaustive_structs,
    clippy::return_self_not_must_use
)]

mod chart;
mod figures;
mod operator;
mod pages;
mod show;
mod urls;
mod visit;

use std::sync::Arc;

use axum::Router;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use onceflow::Flow;
use onceflow::admin::Admin;

pub use operator::{Field, Operator};

type Authorize = dyn Fn(Parts) -> BoxFuture<'static, Result<Operator, Response>> + Send + Sync;
type Redact = dyn Fn(&Field) -> bool + Send + Sync;
type DocumentLink = dyn Fn(&str, &str) -> Option<String> + Send + Sync;

/// The console for one [`Flow`], and for every workflow that is registered with it.
///
/// ```
/// use axum::Router;
/// use axum::http::request::Parts;
/// use axum::response::Redirect;
/// use onceflow_console::{Console, Operator};
///
/// # async fn signed_in_staff(_: &Parts) -> Option<String> { None }
/// fn with_console(app: Router, flow: &onceflow::Flow) -> Router {
///     let authorize = async |request: Parts| match signed_in_staff(&request).await {
///         Some(name) => Ok(Operator::writer(name)),
///         None => Err(Redirect::to("/sign-in")),
///     };
///     app.merge(Console::new(flow, authorize).mount("/console"))
/// }
/// ```
#[must_use = "a console serves nothing until it is mounted"]
pub struct Console {
    admin: Admin,
    authorize: Box<Authorize>,
    redact: Box<Redact>,
    document_link: Box<DocumentLink>,
    home: Option<(String, String)>,
    settings: Vec<(String, String)>,
    figures: figures::Figures,
}

impl Console {
    /// `authorize` is called with the head of every request for a page. It says who is asking and
    /// whether they may act, or gives the response for someone who may not look, such as a redirect
    /// to your sign-in page. An operator sees the documents of every owner.
    pub fn new<Answer, Denial>(
        flow: &Flow,
        authorize: impl Fn(Parts) -> Answer + Send + Sync + 'static,
    ) -> Self
    where
        Answer: Future<Output = Result<Operator, Denial>> + Send + 'static,
        Denial: IntoResponse + 'static,
    {
        Self {
            admin: Admin::new(flow),
            authorize: Box::new(move |request| {
                authorize(request).map_err(Denial::into_response).boxed()
            }),
            redact: Box::new(|_| false),
            document_link: Box::new(|_, _| None),
            home: None,
            settings: Vec::new(),
            figures: figures::Figures::new(),
        }
    }

    /// Hides the value of each [`Field`] for which `is_hidden` returns true, so that it never leaves
    /// the server. By default everything is shown.
    pub fn redact(mut self, is_hidden: impl Fn(&Field) -> bool + Send + Sync + 'static) -> Self {
        self.redact = Box::new(is_hidden);
        self
    }

    /// Puts a link back to your application in the header. By default there is none.
    pub fn home(mut self, name: impl Into<String>, url: impl Into<String>) -> Self {
        self.home = Some((name.into(), url.into()));
        self
    }

    /// Links a document's story to your own page for it. `url` is given the workflow's name and the
    /// document's id. By default there is no such link.
    pub fn document_link(
        mut self,
        url: impl Fn(&str, &str) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.document_link = Box::new(url);
        self
    }

    /// Gives a PostgreSQL setting to all that the console reads and does, as
    /// [`onceflow::with_setting`] would. Use it to get past a row-level security policy, as the
    /// workers do. By default there are no settings.
    pub fn setting(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.settings.push((name.into(), value.to_string()));
        self
    }

    /// A task does not inherit settings, so each one that the console spawns needs this too.
    fn with_settings<T: 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> BoxFuture<'static, T> {
        let mut work = work.boxed();
        for (name, value) in self.settings.clone() {
            work = async move { onceflow::with_setting(&name, value, work).await }.boxed();
        }
        work
    }

    /// The console's routes under `path`, such as `/console`, to merge into your router.
    pub fn mount<S: Clone + Send + Sync + 'static>(self, path: &str) -> Router<S> {
        let console = Arc::new(self);
        match path.trim().trim_matches('/') {
            "" => pages::router(console),
            path => Router::new().nest_service(&format!("/{path}"), pages::router::<()>(console)),
        }
    }
}

/// Compiles the manual's Rust blocks.
#[cfg(doctest)]
#[doc = include_str!("../../docs/console.md")]
mod manual {}

impl std::fmt::Debug for Console {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Console")
            .field("admin", &self.admin)
            .finish_non_exhaustive()
    }
}
