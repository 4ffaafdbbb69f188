//! A response, as a receipt holds it.

use axum::body::{Body, Bytes};
use axum::http::response::Parts;
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};

use super::content::{self, BodyError};
use super::outcome::Reported;
use crate::store::receipts::Stored;
use crate::{Error, OutcomeKind, Result, json};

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
/// spent, and a retry gets the same response. It also says that the handler has dealt with any
/// command that was `Refused` or `TooLate`, which would otherwise roll the transaction back.
///
/// ```
/// # use axum::http::StatusCode;
/// # use onceflow::http::Final;
/// async fn charge() -> Final<(StatusCode, &'static str)> {
///     Final((StatusCode::PAYMENT_REQUIRED, "the card was declined"))
/// }
/// ```
#[derive(Clone, Copy, Debug)]
#[expect(clippy::exhaustive_structs, reason = "callers build it")]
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

fn is_final(response: &Response) -> bool {
    response.extensions().get::<Final<()>>().is_some()
}

pub(super) fn spends_key(response: &Response) -> bool {
    let is_settled = Reported::by(response).is_some_and(|reported| reported.kind.spends_key());
    !is_failure(response) || is_final(response) || is_settled
}

pub(super) fn is_refusal(kind: OutcomeKind) -> bool {
    matches!(kind, OutcomeKind::Refused | OutcomeKind::TooLate)
}

/// Whether the handler knows that a command was turned away. Reporting another command's success
/// does not show that.
pub(super) fn accepts_refusal(response: &Response) -> bool {
    is_final(response) || Reported::by(response).is_some_and(|reported| is_refusal(reported.kind))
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
            BodyError::TooLarge => Error::Misuse(format!(
                "a reply is over {limit} bytes, which is the limit `payload_bytes`"
            )),
            BodyError::Broken => Error::Encoding("a reply's body failed part-way".into()),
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
        let head = json::to_string("the bytes of a reply's headers", &head, limit)?;
        Ok(Self { parts, head, body })
    }

    pub fn into_response(self) -> Response {
        Response::from_parts(self.parts, self.body.into())
    }
}

pub(super) fn replay(receipt: Stored) -> Result<Response> {
    let head: Head = json::from_str("the reply stored for this key", &receipt.result)?;
    let mut response = rebuild(head, receipt.body)
        .ok_or_else(|| Error::Encoding("the reply stored for this key is not HTTP".into()))?;
    mark_replayed(&mut response);
    Ok(response)
}

/// Whether a layer stored this receipt, and not a command or a create.
pub(super) fn is_reply(receipt: &Stored) -> bool {
    serde_json::from_str::<Head>(&receipt.result).is_ok()
}

pub(super) fn mark_replayed(response: &mut Response) {
    let headers = response.headers_mut();
    headers.insert("idempotent-replayed", HeaderValue::from_static("true"));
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
