//! Tells whether stored JSON has a field that this version's types would drop.

use serde::Serialize;
use serde_json::Value;

use crate::{Error, Result};

/// Each test of a field reads the whole value again, so their number is bounded.
const MAX_FIELDS_TESTED: usize = 256;

/// Reads stored JSON with `decode`, and refuses it if that drops a field. Another version of the
/// application wrote that field, and acting without it could be wrong.
pub(crate) fn decode_whole<T: Serialize>(
    what: &str,
    json: &str,
    decode: impl Fn(&str) -> Result<T>,
) -> Result<T> {
    let value = decode(json)?;
    let read_and_write = |text: &str| serde_json::to_string(&decode(text).ok()?).ok();
    match serde_json::to_string(&value) {
        Ok(again) if again != json && has_unknown_field(json, &again, read_and_write) => {
            Err(Error::Encoding(format!(
                "{what} has a field that this version does not know"
            )))
        }
        _ => Ok(value),
    }
}

/// A field that is missing from `again` may only have been renamed. It is unknown if reading and
/// writing gives the same result whatever the field holds.
fn has_unknown_field(
    json: &str,
    again: &str,
    read_and_write: impl Fn(&str) -> Option<String>,
) -> bool {
    let parse = |text: &str| serde_json::from_str::<Value>(text).ok();
    let (Some(stored), Some(kept)) = (parse(json), parse(again)) else {
        return false;
    };
    let mut missing = Vec::new();
    find_missing(&stored, &kept, "", &mut missing);
    missing.iter().any(|pointer| {
        let mut altered = stored.clone();
        if let Some(field) = altered.pointer_mut(pointer) {
            *field = serde_json::json!([[{ "no type": ["reads this"] }]]);
        }
        read_and_write(&altered.to_string())
            .and_then(|again| parse(&again))
            .as_ref()
            == Some(&kept)
    })
}

/// Lists, as JSON pointers, the fields that `stored` has and `kept` lacks. A null holds no data.
fn find_missing(stored: &Value, kept: &Value, pointer: &str, missing: &mut Vec<String>) {
    match stored {
        _ if stored == kept => {}
        Value::Object(fields) => {
            for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
                let pointer = format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1"));
                if kept.get(name).is_none() && missing.len() < MAX_FIELDS_TESTED {
                    missing.push(pointer.clone());
                }
                find_missing(value, &kept[name], &pointer, missing);
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                find_missing(item, &kept[index], &format!("{pointer}/{index}"), missing);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde::{Deserialize, Serialize};

    #[derive(Serialize, Deserialize)]
    enum Effect {
        #[serde(alias = "Repay")]
        Refund {
            #[serde(alias = "amount")]
            cents: i64,
            #[serde(default)]
            fee: i64,
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            tags: Vec<String>,
        },
    }

    #[test]
    fn an_added_field_is_unknown_and_a_renamed_or_omitted_one_is_not() {
        let decode = |json: &str| crate::json::from_str::<Effect>("it", json);
        for (stored, is_unknown) in [
            (r#"{"Refund":{"cents":1,"fee":0}}"#, false),
            (r#"{"Refund":{"cents":1,"currency":"EUR"}}"#, true),
            (r#"{"Refund":{"cents":1,"a/b~":0}}"#, true),
            (r#"{"Refund":{"cents":1,"currency":null}}"#, false),
            (r#"{"Refund":{"amount":1,"tags":[]}}"#, false),
            (r#"{"Repay":{"cents":1}}"#, false),
            (r#"{"Repay":{"cents":1,"currency":"EUR"}}"#, true),
        ] {
            assert_eq!(
                super::decode_whole("it", stored, decode).is_err(),
                is_unknown,
                "{stored}"
            );
        }
    }
}
