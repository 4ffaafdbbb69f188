//! Reads a request's key.

use axum::http::request::Parts;
use axum::http::{HeaderName, StatusCode};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::problem::Problem;
use super::request_id::{self, MadeHere};
use crate::Key;

/// Where a request carries its key.
#[derive(Clone, Debug)]
pub(super) enum KeyLocation {
    Header(HeaderName),
    /// A JSON pointer into the body.
    Field(String),
}

/// The scope is stored as a digest, so it may be long, or a secret.
pub(super) fn scoped(scope: &str, seq: String) -> Key {
    let source = format!("http:{}", hex::encode(Sha256::digest(scope)));
    Key { source, seq }
}

pub(super) fn in_header(request: &Parts, header: &HeaderName) -> Result<String, Problem> {
    // A request id that this server generated differs on every retry, so it is useless as a key.
    let is_ours = header == request_id::HEADER && request.extensions.get::<MadeHere>().is_some();
    let mut keys = (request.headers.get_all(header).iter())
        .filter(|_| !is_ours)
        .map(|value| parse(value.as_bytes().trim_ascii()));
    let Some(first) = keys.next() else {
        let detail = format!("send a `{header}` header, with the same value on every retry");
        return Err(bad("key_missing", detail));
    };
    let agreed = first.filter(|first| keys.all(|other| other.as_ref() == Some(first)));
    agreed.ok_or_else(|| {
        let detail = format!("`{header}` must be one key of 1 to 255 printable ASCII characters");
        bad("key_malformed", detail)
    })
}

pub(super) fn in_field(body: &[u8], pointer: &str) -> Result<String, Problem> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let body: Value = serde_json::from_slice(body).unwrap_or_default();
    let key = match body.pointer(pointer) {
        None | Some(Value::Null) => {
            let detail = format!("send JSON with `{pointer}`, with the same value on every retry");
            return Err(bad("key_missing", detail));
        }
        Some(Value::String(text)) => Some(text.clone()),
        // Any other number may have been rounded to equal its neighbours.
        Some(Value::Number(id)) if id.is_u64() || id.is_i64() => Some(id.to_string()),
        Some(_) => None,
    };
    let is_printable = |key: &str| key.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    let key = key.filter(|key| (1..=255).contains(&key.len()) && is_printable(key));
    key.ok_or_else(|| {
        let detail =
            format!("`{pointer}` must be a 64-bit integer, or 1 to 255 printable ASCII characters");
        bad("key_malformed", detail)
    })
}

fn bad(code: &str, detail: String) -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, code, detail)
}

/// A structured field's string, as the draft has it, or the bare text that most clients send.
fn parse(value: &[u8]) -> Option<String> {
    let key = if value.starts_with(b"\"") {
        let item: sfv::Item = sfv::Parser::new(value).parse().ok()?;
        item.bare_item.as_string()?.as_str().to_owned()
    } else {
        // A comma is how a proxy joins two headers.
        let is_plain = |byte: &u8| matches!(byte, b' '..=b'~') && !b"\",".contains(byte);
        let text = str::from_utf8(value).ok();
        text.filter(|_| value.iter().all(is_plain))?.to_owned()
    };
    (1..=255).contains(&key.len()).then_some(key)
}
