//! JSON for storing and for comparing. Stored receipts depend on every byte of the canonical forms.

mod columns;
mod event;
mod kinds;
mod number;
mod serializer;
#[cfg(test)]
mod tests;
mod tree;
mod unknown_fields;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) use self::columns::columns;
pub(crate) use self::event::{event_data, event_from_data, event_from_str};
use self::serializer::{MAX_DEPTH, Unwritable};
use self::tree::Node;
pub(crate) use self::unknown_fields::decode_whole;
use crate::{Error, Result};

/// Three spellings of one value. Each is compact JSON with keys in byte order and no null fields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Canonical {
    /// For storing. Every number is exact, and a decimal keeps its scale.
    pub written: String,
    /// For fingerprints. Equal values are spelled one way, whichever serde_json features are on.
    pub compared: String,
    /// What version 0.1 put in its fingerprints, so that its keys still replay.
    pub format_1: String,
}

pub(crate) fn canonical(what: &str, value: &(impl Serialize + ?Sized)) -> Result<Canonical> {
    Ok(to_tree(what, value)?.canonical())
}

/// JSON for storing, within `limit`, that can be read back. `what` reads "the bytes of …".
pub(crate) fn to_string(
    what: &'static str,
    value: &(impl Serialize + ?Sized),
    limit: usize,
) -> Result<String> {
    let json = serde_json::to_string(value).map_err(|error| unencodable(what, error))?;
    Error::check_limit(what, json.len(), 0, limit)?;
    // serde_json writes NaN and the infinities as `null`, and writes deeper than it can read.
    let brackets = json.bytes().filter(|byte| matches!(byte, b'[' | b'{'));
    if json.contains("null") || brackets.count() > MAX_DEPTH {
        to_tree(what, value)?;
    }
    Ok(json)
}

pub(crate) fn to_value(what: &str, value: &(impl Serialize + ?Sized)) -> Result<Value> {
    serde_json::to_value(value).map_err(|error| unencodable(what, error))
}

pub(crate) fn from_str<T: DeserializeOwned>(what: &str, json: &str) -> Result<T> {
    // With `arbitrary_precision`, a float in a tagged enum or a flattened struct can be read only
    // by way of a `Value`.
    let by_value = || serde_json::from_str::<Value>(json).and_then(serde_json::from_value);
    serde_json::from_str(json)
        .or_else(|error| by_value().map_err(|_| error))
        .map_err(|error| Error::Encoding(format!("{what} cannot be decoded: {error}")))
}

/// Stored JSON for a listing, which one damaged row must not spoil. What cannot be read is given as text.
pub(crate) fn for_listing(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_else(|_| json.into())
}

/// As [`for_listing`], for metadata.
pub(crate) fn object_for_listing(json: &str) -> serde_json::Map<String, Value> {
    match for_listing(json) {
        Value::Object(entries) => entries,
        other => [("unreadable".to_owned(), other)].into_iter().collect(),
    }
}

fn to_tree(what: &str, value: &(impl Serialize + ?Sized)) -> Result<Node> {
    serializer::to_node(value, 0).map_err(|fault| match fault {
        Unwritable::TooDeep => Error::Limit {
            what: "the levels of nesting in JSON",
            min: 0,
            max: MAX_DEPTH,
            actual: MAX_DEPTH + 1,
        },
        fault => unencodable(what, fault),
    })
}

fn unencodable(what: &str, error: impl std::fmt::Display) -> Error {
    Error::Encoding(format!(
        "{} cannot be written as JSON: {error}",
        what.trim_start_matches("the bytes of ")
    ))
}
