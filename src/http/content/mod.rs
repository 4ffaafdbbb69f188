//! What makes two HTTP requests the same. Stored receipts depend on every byte of this.

mod json;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::OriginalUri;
use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use percent_encoding::percent_decode;

use crate::store::receipts::Fingerprint;
use crate::tx::fingerprint;

pub(super) const FORM: &str = "application/x-www-form-urlencoded";

pub(super) enum BodyError {
    TooLarge,
    Broken,
}

/// Reads nothing of a body that announces more than `limit`, and stops at `limit` otherwise.
pub(super) async fn read(body: Body, limit: usize) -> Result<Bytes, BodyError> {
    if body.size_hint().lower() > limit as u64 {
        return Err(BodyError::TooLarge);
    }
    match Limited::new(body, limit).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(BodyError::TooLarge),
        Err(_) => Err(BodyError::Broken),
    }
}

/// The media type in lower case, and its parameters.
pub(super) fn media_type(headers: &HeaderMap) -> (String, &str) {
    let value = headers.get(header::CONTENT_TYPE);
    let value = value.and_then(|value| value.to_str().ok()).unwrap_or("");
    let (essence, parameters) = value.split_once(';').unwrap_or((value, ""));
    (essence.trim().to_ascii_lowercase(), parameters)
}

pub(super) fn fingerprint(request: &Parts, body: &[u8]) -> Fingerprint {
    // A nested router sees its path without the prefix.
    let original = request.extensions.get::<OriginalUri>();
    let uri = original.map_or(&request.uri, |original| &original.0);
    let query = of_fields(uri.query().unwrap_or("").as_bytes());
    let (method, path) = (request.method.as_str(), uri.path());
    let whole = |format: &str, body: &[u8]| {
        let (method, path, format) = (method.as_bytes(), path.as_bytes(), format.as_bytes());
        fingerprint::of([b"http", method, path, &query, format, body])
    };

    let (essence, parameters) = media_type(&request.headers);
    let is_json = essence == "application/json" || essence.ends_with("+json");
    if body.is_empty() {
        whole("bytes", body)
    } else if is_json && let Some(json) = json::canonical(body) {
        whole("json", json.as_bytes())
    } else if essence == FORM {
        whole("form", &of_fields(body))
    } else if essence.starts_with("multipart/")
        && let Some(boundary) = boundary(parameters)
    {
        whole("multipart", &of_parts(body, boundary))
    } else {
        whole("bytes", body)
    }
}

/// Fields by name, with a repeated one in the order sent. They are decoded to bytes, because
/// decoding to text would make different values in a legacy charset equal.
fn of_fields(encoded: &[u8]) -> Fingerprint {
    let decode = |text: &[u8]| {
        let spaced = text.iter().map(|&b| if b == b'+' { b' ' } else { b });
        percent_decode(&spaced.collect::<Vec<_>>()).collect::<Vec<_>>()
    };
    let mut fields: Vec<_> = (encoded.split(|&byte| byte == b'&'))
        .filter(|field| !field.is_empty())
        .map(|field| {
            let mut halves = field.splitn(2, |&byte| byte == b'=');
            [(); 2].map(|()| decode(halves.next().unwrap_or_default()))
        })
        .collect();
    fields.sort_by(|a, b| a[0].cmp(&b[0]));
    fingerprint::of(fields.iter().flatten())
}

fn boundary(parameters: &str) -> Option<&str> {
    let mut parameters = parameters.split(';').filter_map(|one| one.split_once('='));
    let (_, value) = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("boundary"))?;
    Some(value.trim().trim_matches('"'))
}

/// Leaves out the boundary, which clients draw anew for each try.
fn of_parts(body: &[u8], boundary: &str) -> Fingerprint {
    let (delimiter, mut start) = (format!("--{boundary}"), 0);
    let ends = memchr::memmem::find_iter(body, &delimiter).chain([body.len()]);
    fingerprint::of(
        ends.map(|end| &body[std::mem::replace(&mut start, end + delimiter.len())..end]),
    )
}
