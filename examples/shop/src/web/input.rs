//! Reads what callers send, and names the field that is wrong.

use std::ops::RangeInclusive;

use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::error::{Error, Result};

pub const MAX_BODY_BYTES: usize = 64 * 1024;
const MAX_PRICE_CENTS: i64 = 100_000_000;
pub const MAX_QUANTITY: i64 = 10_000;
const MAX_STOCK: i64 = 1_000_000_000;
pub const MAX_AMOUNT_CENTS: i64 = MAX_PRICE_CENTS * MAX_QUANTITY;

pub fn json<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    // serde would also take an array, and fill the fields by position.
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(Error::Malformed(
            "it must be UTF-8, and begin with `{`".into(),
        ));
    }
    let mut reader = serde_json::Deserializer::from_slice(body);
    let value = serde_path_to_error::deserialize(&mut reader).map_err(|error| {
        let detail = error
            .to_string()
            .replace("expected i64", "expected a whole number");
        match error.inner().is_data() {
            true => Error::Invalid(detail),
            false => Error::Malformed(detail),
        }
    })?;
    reader
        .end()
        .map_err(|error| Error::Malformed(error.to_string()))?;
    Ok(value)
}

/// One line of text without its outer spaces, if it is neither empty nor too long.
pub fn line(text: &str, max_chars: usize) -> Option<&str> {
    let text = text.trim();
    let fits = (1..=max_chars).contains(&text.chars().count());
    (fits && !text.contains(char::is_control)).then_some(text)
}

pub fn sku(text: &str) -> Result<&str> {
    let rule = "sku: must be 1 to 64 characters, with no control characters";
    line(text, 64).ok_or_else(|| Error::Invalid(rule.into()))
}

pub fn quantity(value: i64) -> Result<i64> {
    within("quantity", value, 1..=MAX_QUANTITY)
}

pub fn price_cents(value: i64) -> Result<i64> {
    within("price_cents", value, 1..=MAX_PRICE_CENTS)
}

pub fn stock(value: i64) -> Result<i64> {
    within("stock", value, 0..=MAX_STOCK)
}

pub fn amount_cents(value: i64) -> Result<i64> {
    within("amount_cents", value, 1..=MAX_AMOUNT_CENTS)
}

fn within(field: &str, value: i64, allowed: RangeInclusive<i64>) -> Result<i64> {
    let (min, max) = (allowed.start(), allowed.end());
    match allowed.contains(&value) {
        true => Ok(value),
        false => Err(Error::Invalid(format!(
            "{field}: must be a whole number from {min} to {max}"
        ))),
    }
}

/// The `{id}` of an order's path. One that is not a UUID names no order.
pub struct OrderId(pub Uuid);

impl<S: Send + Sync> FromRequestParts<S> for OrderId {
    type Rejection = Error;

    async fn from_request_parts(request: &mut Parts, state: &S) -> Result<Self> {
        let id = Path::from_request_parts(request, state).await;
        id.map(|Path(id)| Self(id))
            .or(Err(Error::NotFound("order")))
    }
}
