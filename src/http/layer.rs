//! The `Idempotency-Key` layer: what both of its modes share.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{HeaderName, StatusCode};
use axum::response::{IntoResponse, Response};
use tower::{Layer, Service};
use tracing::Instrument;

use super::content::{self, Unread};
use super::{Inner, Problem, ResponseFuture, call, call_out, key, reply, transact};
use crate::guard::{DEFAULT_TERM, Leases};
use crate::store::receipts;
use crate::tx::once::Keyed;
use crate::tx::{Context, carry_metadata};
use crate::{Error, Flow, Key, Result, locked};

type Scope = dyn Fn(&Parts) -> Option<String> + Send + Sync;

/// Runs a handler once for each `Idempotency-Key`, and replays its response to retries.
///
/// The handler takes a [`Tx`](crate::Tx), and its writes commit with the stored response. After a
/// deadlock it runs again, so it must touch nothing else; if it has to, see
/// [`calling_out`](Self::calling_out). A 4xx or 5xx response rolls back and frees the key, unless
/// it is [`Final`](super::Final). GET, HEAD, OPTIONS and TRACE pass through.
///
/// ```
/// # use axum::{Router, http::{StatusCode, request::Parts}, routing::post};
/// # use onceflow::{Flow, Tx, http::IdempotencyLayer};
/// /// Put there by the authentication middleware, which runs first.
/// #[derive(Clone)]
/// struct Customer(i64);
///
/// async fn place_order(tx: Tx) -> onceflow::Result<StatusCode> {
///     // Write through `&tx`.
///     Ok(StatusCode::CREATED)
/// }
///
/// fn routes(flow: &Flow) -> Router {
///     let customer = |request: &Parts| Some(request.extensions.get::<Customer>()?.0.to_string());
///     Router::new()
///         .route("/orders", post(place_order))
///         .route_layer(IdempotencyLayer::new(flow, customer))
/// }
/// ```
#[derive(Clone)]
pub struct IdempotencyLayer {
    context: Arc<Context>,
    scope: Arc<Scope>,
    header: HeaderName,
    max_body_bytes: usize,
    leases: Option<Leases>,
    term: Duration,
    /// This layer's keys in flight. On SQLite a duplicate would otherwise queue behind the first.
    running: Arc<Mutex<HashSet<Key>>>,
}

impl IdempotencyLayer {
    /// `scope` says who is calling, and must come from authentication: callers with one scope can
    /// read each other's responses. If it gives `None` or nothing, the answer is 401.
    pub fn new(
        flow: &Flow,
        scope: impl Fn(&Parts) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        Self {
            context: flow.context.clone(),
            scope: Arc::new(scope),
            header: HeaderName::from_static("idempotency-key"),
            max_body_bytes: flow.context.limits.payload_bytes,
            leases: None,
            term: DEFAULT_TERM,
            running: Arc::default(),
        }
    }

    /// Takes the key from another header, such as `webhook-id` or `x-request-id`.
    #[must_use]
    pub fn key_header(mut self, header: HeaderName) -> Self {
        self.header = header;
        self
    }

    /// The largest request body: [`Limits::payload_bytes`](crate::Limits::payload_bytes), which
    /// also bounds a response. A larger request gets 413.
    #[must_use]
    pub fn max_body_bytes(mut self, bytes: usize) -> Self {
        self.max_body_bytes = bytes;
        self
    }

    /// For handlers that call other services. They hold a lease in `leases` in place of a
    /// transaction, and take a [`DownstreamKey`](super::DownstreamKey) in place of a `Tx`.
    ///
    /// The response is stored in the flow's database afterwards, so after a crash the handler runs
    /// again, with the same downstream key.
    #[must_use]
    pub fn calling_out(mut self, leases: &Leases) -> Self {
        self.leases = Some(leases.clone());
        self
    }

    /// When calling out, how long a key stays in flight after its process dies: 10 seconds.
    #[must_use]
    pub fn lease(mut self, term: Duration) -> Self {
        self.term = term;
        self
    }

    async fn admit(&self, request: Request) -> Result<Admitted, Problem> {
        let (parts, body) = request.into_parts();
        let scope = (self.scope)(&parts).filter(|scope| !scope.is_empty());
        let unknown = "the caller is not known, so a key cannot be kept for them";
        let scope =
            scope.ok_or_else(|| Problem::new(StatusCode::UNAUTHORIZED, "no_scope", unknown))?;
        let key = key::read(&parts, &self.header, &scope)?;
        let limit = self.max_body_bytes;
        let body = content::read(body, limit).await.map_err(|why| match why {
            Unread::TooLarge => {
                let detail = format!("the body is over the limit of {limit} bytes");
                Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", detail)
            }
            Unread::Broken => {
                let detail = "the body could not be read to its end";
                Problem::new(StatusCode::BAD_REQUEST, "body_unreadable", detail)
            }
        })?;
        let fingerprint = content::fingerprint(&parts, &body);
        Ok(Admitted {
            context: self.context.clone(),
            keyed: Keyed::of(key, fingerprint),
            parts,
            body,
        })
    }

    async fn serve(self: Arc<Self>, inner: impl Inner, request: Request) -> Response {
        let request = match self.admit(request).await {
            Ok(request) => request,
            Err(problem) => return problem.into_response(),
        };
        let tasks = self.context.tasks.clone();
        if tasks.is_closed() {
            return Error::ShutDown.into_response();
        }
        // In a task of its own, because the server drops this future when the client goes away.
        let work = carry_metadata(Box::pin(self.settle(inner, request)));
        match tasks.spawn(work.in_current_span()).await {
            Ok(response) => response.into_response(),
            Err(failed) => (failed.try_into_panic())
                .map_or(Error::ShutDown, Error::from_panic)
                .into_response(),
        }
    }

    async fn settle(self: Arc<Self>, inner: impl Inner, request: Admitted) -> Result<Response> {
        let key = &request.keyed.key;
        if !locked(&self.running).insert(key.clone()) {
            return request.replay().await?.ok_or(Error::InFlight);
        }
        let _running = Running(&self.running, key);
        match &self.leases {
            None => transact::run(inner, &request).await,
            Some(leases) => call_out::run(inner, &request, leases, self.term).await,
        }
    }
}

struct Running<'a>(&'a Mutex<HashSet<Key>>, &'a Key);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        locked(self.0).remove(self.1);
    }
}

/// A request with its key and all of its body.
pub(super) struct Admitted {
    pub context: Arc<Context>,
    pub keyed: Keyed,
    parts: Parts,
    body: Bytes,
}

impl Admitted {
    /// A copy for the handler, with something for it to extract.
    pub fn with(&self, extension: impl Clone + Send + Sync + 'static) -> Request {
        let mut request = Request::from_parts(self.parts.clone(), self.body.clone().into());
        request.extensions_mut().insert(extension);
        request
    }

    /// The stored response, if the key is spent.
    pub async fn replay(&self) -> Result<Option<Response>> {
        let key = &self.keyed.key;
        let mut found = receipts::find(&self.context.reader().await?, &[key], "").await?;
        let Some(receipt) = found.remove(key) else {
            return Ok(None);
        };
        self.keyed.matches(&receipt)?;
        reply::replay(receipt).map(Some)
    }
}

impl std::fmt::Debug for IdempotencyLayer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("IdempotencyLayer")
            .field("header", &self.header)
            .finish_non_exhaustive()
    }
}

impl<S> Layer<S> for IdempotencyLayer {
    type Service = Idempotency<S>;

    fn layer(&self, inner: S) -> Self::Service {
        let layer = Arc::new(self.clone());
        Idempotency { layer, inner }
    }
}

/// The service that [`IdempotencyLayer`] makes.
#[derive(Clone, Debug)]
pub struct Idempotency<S> {
    layer: Arc<IdempotencyLayer>,
    inner: S,
}

impl<S: Inner> Service<Request> for Idempotency<S> {
    type Response = Response;
    type Error = Infallible;
    type Future = ResponseFuture;

    /// The inner service is made ready for each run, of which a request may have none or several.
    fn poll_ready(&mut self, _: &mut std::task::Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> ResponseFuture {
        let (layer, inner) = (self.layer.clone(), self.inner.clone());
        Box::pin(async move {
            Ok(match request.method().is_safe() {
                true => call(inner, request).await,
                false => layer.serve(inner, request).await,
            })
        })
    }
}
