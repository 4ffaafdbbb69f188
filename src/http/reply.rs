//! A response, as a receipt holds it.

use axum::body::{Body, Bytes};
use axum::http::response::Parts;
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};

use super::content::{self, Unread};
use crate::store::receipts::Stored;
use crate::{Error, Result};

/// Cookies are credentials. The rest describe one connection or one request.
const NEVER_STORED: &[&str] = &[
    "set-cookie",
    "set-cookie2",
    "connection",
    "keep-alive",
    "transfer-encoding",
    "trailer",
    "upgrade",
    "content-length",
    "date",
    "x-request-id",
];

/// Marks a 4xx or 5xx response as the request's result: the handler's writes commit, the key is
/// spent, and a retry gets the same response.
///
/// ```
/// # use axum::http::StatusCode;
/// # use onceflow::http::Final;
/// async fn charge() -> Final<(StatusCode, &'static str)> {
///     Final((StatusCode::PAYMENT_REQUIRED, "the card was declined"))
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Final<T>(pub T);

impl<T: IntoResponse> IntoResponse for Final<T> {
    fn into_response(self) -> Response {
        let mut response = self.0.into_response();
        response.extensions_mut().insert(Final(()));
        response
    }
}

pub(super) fn is_failure(response: &Response) -> bool {
    response.status().is_client_error() || response.status().is_server_error()
}

pub(super) fn spends_key(response: &Response) -> bool {
    !is_failure(response) || response.extensions().get::<Final<()>>().is_some()
}

/// A receipt's `result`. Each byte of a header's value is one character, as in Latin-1.
#[derive(Serialize, Deserialize)]
struct Head {
    status: u16,
    headers: Vec<(String, String)>,
}

/// A response that has been read to its end.
pub(super) struct Reply {
    parts: Parts,
    pub head: String,
    pub body: Bytes,
}

impl Reply {
    pub async fn read(response: Response, limit: usize) -> Result<Self> {
        let (parts, body) = response.into_parts();
        let body = content::read(body, limit).await.map_err(|why| match why {
            Unread::TooLarge => Error::Misuse(format!(
                "a reply is over {limit} bytes, which is the limit `payload_bytes`"
            )),
            Unread::Broken => Error::Encoding("a reply's body failed part-way".into()),
        })?;
        let latin1 =
            |value: &HeaderValue| value.as_bytes().iter().map(|&b| char::from(b)).collect();
        let head = Head {
            status: parts.status.as_u16(),
            headers: (parts.headers.iter())
                .filter(|(name, _)| !NEVER_STORED.contains(&name.as_str()))
                .map(|(name, value)| (name.to_string(), latin1(value)))
                .collect(),
        };
        let head = crate::json::to_string("the bytes of a reply's headers", &head, limit)?;
        Ok(Self { parts, head, body })
    }

    pub fn into_response(self) -> Response {
        Response::from_parts(self.parts, self.body.into())
    }
}

pub(super) fn replay(receipt: Stored) -> Result<Response> {
    let head: Head = crate::json::from_str("the reply stored for this key", &receipt.result)?;
    let mut response = rebuild(head, receipt.body)
        .ok_or_else(|| Error::Encoding("the reply stored for this key is not HTTP".into()))?;
    let headers = response.headers_mut();
    headers.insert("idempotent-replayed", HeaderValue::from_static("true"));
    Ok(response)
}

fn rebuild(head: Head, body: Vec<u8>) -> Option<Response> {
    let mut response = Response::new(Body::from(body));
    *response.status_mut() = StatusCode::from_u16(head.status).ok()?;
    for (name, value) in head.headers {
        let bytes: Option<Vec<_>> = value.chars().map(|c| u8::try_from(c).ok()).collect();
        let (name, value) = (HeaderName::try_from(name), HeaderValue::try_from(bytes?));
        let headers = response.headers_mut();
        headers.try_append(name.ok()?, value.ok()?).ok()?;
    }
    Some(response)
}
