//! `X-Request-Id` in traces and history.

use std::convert::Infallible;
use std::task::{Context, Poll};

use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use tower::{Layer, Service, ServiceBuilder};
use tower_http::request_id::{MakeRequestUuid, PropagateRequestIdLayer, SetRequestIdLayer};
use tracing::Instrument;

use super::problem::Problem;
use super::service::{Inner, ResponseFuture, call};
use crate::with_metadata;

pub(super) const HEADER: &str = "x-request-id";

/// On a request that arrived with no id.
#[derive(Clone)]
pub(super) struct MadeHere;

/// Gives each request an `X-Request-Id` unless it has one, and sends it back in the response.
///
/// The id is the `request_id` of a tracing span around the handler, and of the metadata in the
/// history of every command that the handler fires. An id that is not 1 to 255 printable ASCII
/// characters gets 400. Add this layer last, so that it is outside the others.
#[derive(Clone, Copy, Debug, Default)]
#[expect(clippy::exhaustive_structs, reason = "callers build it")]
pub struct RequestIdLayer;

impl<S> Layer<S> for RequestIdLayer {
    type Service = RequestIds<S>;

    fn layer(&self, inner: S) -> Self::Service {
        RequestIds(inner)
    }
}

/// The service that [`RequestIdLayer`] makes.
#[derive(Clone, Debug)]
pub struct RequestIds<S>(S);

impl<S: Inner> Service<Request> for RequestIds<S> {
    type Response = Response;
    type Error = Infallible;
    type Future = ResponseFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request) -> ResponseFuture {
        if (request.headers().get(HEADER)).is_none_or(HeaderValue::is_empty) {
            request.headers_mut().remove(HEADER);
            request.extensions_mut().insert(MadeHere);
        }
        let inner = self.0.clone();
        let service = ServiceBuilder::new()
            .layer(SetRequestIdLayer::x_request_id(MakeRequestUuid))
            .layer(PropagateRequestIdLayer::x_request_id())
            .service_fn(move |request| traced(inner.clone(), request));
        Box::pin(tower::ServiceExt::oneshot(service, request))
    }
}

async fn traced(inner: impl Inner, request: Request) -> Result<Response, Infallible> {
    let id = (request.headers().get(HEADER)).and_then(|id| id.to_str().ok());
    let Some(id) = id.filter(|id| id.len() <= 255).map(str::to_owned) else {
        let detail = "`x-request-id` must be 1 to 255 printable ASCII characters";
        let problem = Problem::new(StatusCode::BAD_REQUEST, "request_id_malformed", detail);
        return Ok(problem.into_response());
    };
    let span = tracing::info_span!("request", request_id = id);
    let response = with_metadata("request_id", id, call(inner, request));
    Ok(response.instrument(span).await)
}
