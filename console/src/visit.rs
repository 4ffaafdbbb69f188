//! What surrounds every page: authorisation, the headers that keep it private, and errors.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use axum::extract::{NestedPath, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use onceflow::admin::{Activity, Admin, Count, Totals};
use onceflow::machine::Graph;
use onceflow::{Error, Metadata, Time};
use tokio::time::Instant;

use crate::figures::{Figure, FigureCache};
use crate::show::Redactor;
use crate::urls::Urls;
use crate::{Console, Operator};

/// How long a page waits for its slow figures, all together.
const PATIENCE: Duration = Duration::from_millis(150);

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; \
    connect-src 'self'; img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

/// One authorised request.
#[derive(Clone)]
pub struct Visit {
    pub console: Arc<Console>,
    pub operator: Operator,
    pub urls: Urls,
    pub workflows: BTreeMap<&'static str, &'static Graph>,
    /// The store's clock.
    pub now: Time,
    /// When the page stops waiting for slow figures.
    deadline: Instant,
    /// The workflow that the address names.
    subject: Option<String>,
}

/// Why a page cannot be shown.
#[derive(Clone)]
pub struct Sorry {
    pub status: StatusCode,
    pub message: String,
}

pub type Shown = Result<Response, Sorry>;

#[derive(Template)]
#[template(path = "sorry.html")]
struct SorryPage<'a> {
    visit: &'a Visit,
    sorry: Sorry,
}

/// Lets in only those whom the application names, and gives an error the console's frame.
pub async fn admit(State(console): State<Arc<Console>>, request: Request, next: Next) -> Response {
    let (head, body) = request.into_parts();
    let operator = match (console.authorize)(head.clone()).await {
        Ok(operator) => operator,
        Err(denial) => return denial,
    };
    let mut request = Request::from_parts(head, body);
    let base = request.extensions().get::<NestedPath>();
    let base = base.map_or("", |path| path.as_str().trim_end_matches('/'));
    let (deadline, now) = (Instant::now() + PATIENCE, console.admin.now().await);
    let mut query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let visit = Visit {
        operator,
        urls: Urls { base: base.into() },
        workflows: console.admin.workflows(),
        now: now.clone().unwrap_or_default(),
        deadline,
        subject: query.find_map(|(name, value)| (name == "workflow").then(|| value.into())),
        console,
    };
    request.extensions_mut().insert(visit.clone());
    let mut response = match now {
        Ok(_) => visit.console.with_settings(next.run(request)).await,
        Err(error) => Sorry::from(error).into_response(),
    };
    match response.extensions_mut().remove::<Sorry>() {
        Some(sorry) => {
            let visit = &visit;
            (sorry.status, render(&SorryPage { visit, sorry })).into_response()
        }
        None => response,
    }
}

/// Keeps a response out of caches and frames, and lets it run no script but the console's own.
pub async fn protect(mut response: Response) -> Response {
    for (name, value) in [
        (header::CACHE_CONTROL, "no-store"),
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
    ] {
        let value = HeaderValue::from_static(value);
        response.headers_mut().insert(name, value);
    }
    response
}

pub fn render(page: &impl Template) -> Shown {
    let html = page.render().map_err(Error::other)?;
    Ok(Html(html).into_response())
}

impl Visit {
    pub fn admin(&self) -> &Admin {
        &self.console.admin
    }

    /// The workflow's name as it is registered, and its machine.
    pub fn workflow(&self, name: &str) -> Result<(&'static str, &'static Graph), Sorry> {
        let found = self.workflows.get_key_value(name);
        let missing = || Sorry::not_found(format!("There is no workflow named “{name}”."));
        found
            .map(|(name, graph)| (*name, *graph))
            .ok_or_else(missing)
    }

    pub fn is_about(&self, workflow: &str) -> bool {
        self.subject.as_deref() == Some(workflow)
    }

    pub fn redactor<'a>(&'a self, workflow: &'a str) -> Redactor<'a> {
        Redactor {
            is_hidden: &*self.console.redact,
            operator: &self.operator,
            workflow,
        }
    }

    /// What the rules are told in a dry run. The real command will have a reason, so this has one.
    pub fn metadata(&self) -> Metadata {
        Metadata::from_iter([
            ("who".into(), self.operator.name().into()),
            ("why".into(), "a dry run".into()),
        ])
    }

    /// The result of a query that may be slow. If it is, the page gets an earlier result or none.
    pub async fn figure<K, V, Query>(
        &self,
        cache: &FigureCache<K, V>,
        key: K,
        query: impl FnOnce(Admin) -> Query,
    ) -> Result<Figure<V>, Error>
    where
        K: Eq + Hash + Clone,
        V: Send + Sync + 'static,
        Query: Future<Output = Result<V, Error>> + Send + 'static,
    {
        let query = query(self.admin().clone());
        let query = self.console.with_settings(query);
        cache.get(key, self.deadline, query).await
    }

    pub async fn counts(&self, workflow: &'static str) -> Result<Figure<Vec<Count>>, Error> {
        let query = move |admin: Admin| async move { admin.counts(workflow).await };
        let cache = &self.console.figures.counts;
        self.figure(cache, workflow, query).await
    }

    pub async fn activity(&self, span: Duration) -> Result<Figure<Activity>, Error> {
        let query = move |admin: Admin| async move { admin.activity(span).await };
        let cache = &self.console.figures.activity;
        self.figure(cache, span, query).await
    }

    pub async fn totals(&self) -> Result<Figure<BTreeMap<&'static str, Totals>>, Error> {
        let query = |admin: Admin| async move { admin.totals().await };
        self.figure(&self.console.figures.totals, (), query).await
    }
}

impl Sorry {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { status, message }
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }
}

impl From<Error> for Sorry {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::Misuse(_) | Error::Limit { .. } => StatusCode::BAD_REQUEST,
            error if error.is_retryable() => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        if status.is_server_error() {
            tracing::warn!(error = error.name(), "a request to the console failed");
        }
        Self::new(status, error.to_string())
    }
}

impl IntoResponse for Sorry {
    fn into_response(self) -> Response {
        (self.status, axum::Extension(self)).into_response()
    }
}
