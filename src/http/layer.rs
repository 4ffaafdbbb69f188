//! The `Idempotency-Key` layer: its options, and what its modes share.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use tower::{Layer, Service};
use tracing::Instrument;

use super::admitted::Admitted;
use super::content::{self, BodyError};
use super::key::{self, KeyLocation};
use super::problem::Problem;
use super::service::{Inner, ResponseFuture, call};
use super::{call_out, pass_key, transact};
use crate::guard::{DEFAULT_TERM, Leases};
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
/// A handler that only fires a command or creates a document is faster with
/// [`passing_keys`](Self::passing_keys). For a provider's events, see [`webhooks`](Self::webhooks).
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
    challenge: HeaderValue,
    key: KeyLocation,
    max_body_bytes: usize,
    mode: Mode,
    is_webhook: bool,
    term: Duration,
    /// This layer's keys in flight. On SQLite a duplicate would otherwise queue behind the first.
    running: Arc<Mutex<HashSet<Key>>>,
}

/// What keeps a request from taking effect twice.
#[derive(Clone)]
enum Mode {
    Transaction,
    CallingOut(Leases),
    PassingKeys,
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
            challenge: HeaderValue::from_static("Bearer"),
            key: KeyLocation::Header(HeaderName::from_static("idempotency-key")),
            max_body_bytes: flow.context.limits.payload_bytes,
            mode: Mode::Transaction,
            is_webhook: false,
            term: DEFAULT_TERM,
            running: Arc::default(),
        }
    }

    /// Takes the key from another header, such as `webhook-id` or `x-request-id`. The default is
    /// `Idempotency-Key`.
    #[must_use]
    pub fn key_header(mut self, header: HeaderName) -> Self {
        self.key = KeyLocation::Header(header);
        self
    }

    /// Takes the key from a JSON body in place of a header. `pointer` is a JSON pointer to a string
    /// or an integer, such as `/id`.
    ///
    /// # Panics
    ///
    /// If `pointer` does not start with `/`.
    #[must_use]
    #[track_caller]
    pub fn key_field(mut self, pointer: impl Into<String>) -> Self {
        let pointer = pointer.into();
        assert!(
            pointer.starts_with('/'),
            "write the JSON pointer as `/{pointer}`"
        );
        self.key = KeyLocation::Field(pointer);
        self
    }

    /// Sets the `WWW-Authenticate` header of the 401 for a request with no scope, to match how your
    /// callers sign in. The default is `Bearer`.
    #[must_use]
    pub fn www_authenticate(mut self, challenge: HeaderValue) -> Self {
        self.challenge = challenge;
        self
    }

    /// For a sender that retries until it gets a 2xx, and may change the body when it does.
    ///
    /// The key alone identifies a request, and every response that spends it is a 2xx. An outcome
    /// is answered as [`Webhook`](super::Webhook) answers it, and a parked command commits. Say
    /// where the sender's id is with [`key_header`](Self::key_header) or
    /// [`key_field`](Self::key_field), and check its signature outside this layer.
    #[must_use]
    pub fn webhooks(mut self) -> Self {
        self.is_webhook = true;
        self
    }

    /// For handlers that fire one command or create one document. They take a
    /// [`RequestKey`](super::RequestKey) in place of a `Tx` and pass it on, so that requests share
    /// transactions as commands do. This replaces [`calling_out`](Self::calling_out).
    ///
    /// No response is stored: a retry runs the handler again, and its command replays. Anything
    /// else that the handler does must be safe to repeat.
    #[must_use]
    pub fn passing_keys(mut self) -> Self {
        self.mode = Mode::PassingKeys;
        self
    }

    /// Sets the largest request body, which the layer has to buffer. A larger request gets 413. The
    /// default is [`Limits::payload_bytes`](crate::Limits::payload_bytes), which also bounds a
    /// response.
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
        self.mode = Mode::CallingOut(leases.clone());
        self
    }

    /// When [calling out](Self::calling_out), sets how long retries get 409 after the process that
    /// was handling their key dies: 10 seconds by default.
    #[must_use]
    pub fn lease(mut self, term: Duration) -> Self {
        self.term = term;
        self
    }

    async fn admit(&self, parts: Parts, body: Body, scope: &str) -> Result<Admitted, Problem> {
        let (seq, body) = match &self.key {
            KeyLocation::Header(header) => {
                (key::in_header(&parts, header)?, self.read(body).await?)
            }
            KeyLocation::Field(pointer) => {
                let body = self.read(body).await?;
                (key::in_field(&body, pointer)?, body)
            }
        };
        Ok(Admitted {
            context: self.context.clone(),
            key: key::scoped(scope, seq),
            is_webhook: self.is_webhook,
            parts,
            body,
        })
    }

    async fn read(&self, body: Body) -> Result<Bytes, Problem> {
        let limit = self.max_body_bytes;
        content::read(body, limit).await.map_err(|why| match why {
            BodyError::TooLarge => {
                let detail = format!("the body is over the limit of {limit} bytes");
                Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", detail)
            }
            BodyError::Broken => {
                let detail = "the body could not be read to its end";
                Problem::new(StatusCode::BAD_REQUEST, "body_unreadable", detail)
            }
        })
    }

    fn unauthorized(&self) -> Response {
        let detail = "the caller is not known, so a key cannot be kept for them";
        let problem = Problem::new(StatusCode::UNAUTHORIZED, "no_scope", detail);
        (
            [(header::WWW_AUTHENTICATE, self.challenge.clone())],
            problem,
        )
            .into_response()
    }

    async fn serve(self: Arc<Self>, inner: impl Inner, request: Request) -> Response {
        let (parts, body) = request.into_parts();
        let Some(scope) = (self.scope)(&parts).filter(|scope| !scope.is_empty()) else {
            return self.unauthorized();
        };
        let request = match self.admit(parts, body, &scope).await {
            Ok(request) => request,
            Err(problem) => return problem.into_response(),
        };
        // This mode stores nothing, so it has nothing to finish after a disconnect.
        if let Mode::PassingKeys = self.mode {
            return pass_key::run(inner, &request).await;
        }
        let tasks = self.context.tasks.clone();
        if tasks.is_closed() {
            return Error::ShutDown.into_response();
        }
        // In a task of its own, because the server drops this future when the client goes away.
        let work = carry_metadata(Box::pin(self.settle(inner, request)));
        let work = crate::store::Settings::ambient().scope(work);
        match tasks.spawn(work.in_current_span()).await {
            Ok(response) => response.into_response(),
            Err(failed) => (failed.try_into_panic())
                .map_or(Error::ShutDown, Error::from_panic)
                .into_response(),
        }
    }

    async fn settle(self: Arc<Self>, inner: impl Inner, request: Admitted) -> Result<Response> {
        let key = &request.key;
        if !locked(&self.running).insert(key.clone()) {
            return request.find_replay().await?.ok_or(Error::InFlight);
        }
        let _running = InFlightGuard(&self.running, key);
        match &self.mode {
            Mode::CallingOut(leases) => call_out::run(inner, &request, leases, self.term).await,
            _ => transact::run(inner, &request).await,
        }
    }
}

struct InFlightGuard<'a>(&'a Mutex<HashSet<Key>>, &'a Key);

impl Drop for InFlightGuard<'_> {
    fn drop(&mut self) {
        locked(self.0).remove(self.1);
    }
}

impl std::fmt::Debug for IdempotencyLayer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("IdempotencyLayer")
            .field("key", &self.key)
            .field("is_webhook", &self.is_webhook)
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
