//! The service that a layer wraps.

use std::convert::Infallible;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use tower::{Service, ServiceExt};

pub(super) type ResponseFuture =
    futures_util::future::BoxFuture<'static, Result<Response, Infallible>>;

/// The service inside a layer: an axum router or route, or any other that cannot fail.
pub trait Inner:
    Service<Request, Response: IntoResponse, Error = Infallible, Future: Send> + Clone + Send + 'static
{
}

impl<S> Inner for S where
    S: Service<Request, Response: IntoResponse, Error = Infallible, Future: Send>
        + Clone
        + Send
        + 'static
{
}

pub(super) async fn call(inner: impl Inner, request: Request) -> Response {
    let Ok(response) = inner.oneshot(request).await;
    response.into_response()
}
