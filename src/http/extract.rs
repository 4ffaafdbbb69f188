//! What handlers can take as arguments.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};

use super::content;
use super::problem::Problem;
use crate::tx::fingerprint;
use crate::{Error, Key, Result, Tx};

/// The transaction of the [`IdempotencyLayer`](super::IdempotencyLayer) around the handler.
impl<S: Sync> FromRequestParts<S> for Tx {
    type Rejection = Error;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self> {
        let remedy = "a handler gets a `Tx` only for a method that writes, inside an \
                      `IdempotencyLayer` that is neither `calling_out` nor `passing_keys`";
        let tx = request.extensions.get::<Arc<Tx>>().map(|tx| tx.share());
        tx.ok_or_else(|| Error::Misuse(remedy.into()))
    }
}

/// The request's key within its caller's scope, for a handler to give to one command or create.
/// See [`passing_keys`](super::IdempotencyLayer::passing_keys).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestKey(pub(super) Key);

impl From<RequestKey> for Key {
    fn from(key: RequestKey) -> Self {
        key.0
    }
}

impl<S: Sync> FromRequestParts<S> for RequestKey {
    type Rejection = Error;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self> {
        let remedy = "a handler gets a `RequestKey` only for a method that writes, inside an \
                      `IdempotencyLayer` that is `passing_keys`";
        let key = request.extensions.get().cloned();
        key.ok_or_else(|| Error::Misuse(remedy.into()))
    }
}

/// The key for a handler to pass to the service that it calls: a UUID that is the same on every
/// run for one scope and key. See [`calling_out`](super::IdempotencyLayer::calling_out).
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::exhaustive_structs, reason = "callers destructure it")]
pub struct DownstreamKey(pub String);

impl DownstreamKey {
    /// Depends on the key alone and not on the request's content, so that a changed retry after a
    /// crash cannot become a second charge.
    pub(super) fn of(key: &Key) -> Self {
        let digest = fingerprint::of(["downstream", &key.source, &key.seq]);
        let id = uuid::Builder::from_custom_bytes(std::array::from_fn(|index| digest[index]));
        Self(id.into_uuid().to_string())
    }
}

impl<S: Sync> FromRequestParts<S> for DownstreamKey {
    type Rejection = Error;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self> {
        let remedy = "a handler gets a `DownstreamKey` only for a method that writes, inside an \
                      `IdempotencyLayer` that is `calling_out`";
        let key = request.extensions.get().cloned();
        key.ok_or_else(|| Error::Misuse(remedy.into()))
    }
}

/// A request's submit token, and its body as the extractor `T` reads it.
///
/// The token is the `Submit-Token` header, or else the `submit_token` field of a URL-encoded form.
/// With neither, the answer is 400. This does not spend it: pass it to
/// [`Flow::submit`](crate::Flow::submit).
///
/// ```
/// # use axum::Form;
/// # use onceflow::http::Submitted;
/// # #[derive(serde::Deserialize)] struct Basket { sku: String }
/// async fn checkout(Submitted(token, Form(basket)): Submitted<Form<Basket>>) {}
/// # let _: axum::routing::MethodRouter = axum::routing::post(checkout);
/// ```
#[derive(Clone)]
#[expect(clippy::exhaustive_structs, reason = "callers destructure it")]
pub struct Submitted<T>(pub String, pub T);

/// Leaves out the token, which is a secret.
impl<T: std::fmt::Debug> std::fmt::Debug for Submitted<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Submitted")
            .field("body", &self.1)
            .finish_non_exhaustive()
    }
}

impl<S: Send + Sync, T: FromRequest<S>> FromRequest<S> for Submitted<T> {
    type Rejection = Response;

    async fn from_request(mut request: Request, state: &S) -> Result<Self, Response> {
        let header = request.headers().get("submit-token");
        let mut token = header.map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
        if token.is_none() && content::media_type(request.headers()).0 == content::FORM {
            let (parts, body) = request.into_parts();
            // Through axum, so that its limit on bodies applies.
            let body = Bytes::from_request(Request::from_parts(parts.clone(), body), state).await;
            let body = body.map_err(IntoResponse::into_response)?;
            let field = form_urlencoded::parse(&body).find(|(name, _)| name == "submit_token");
            token = field.map(|(_, value)| value.into_owned());
            request = Request::from_parts(parts, body.into());
        }
        let Some(token) = token else {
            let detail = "send a `Submit-Token` header or a `submit_token` form field";
            let problem = Problem::new(StatusCode::BAD_REQUEST, "token_missing", detail);
            return Err(problem.into_response());
        };
        let body = T::from_request(request, state).await;
        Ok(Self(token, body.map_err(IntoResponse::into_response)?))
    }
}
