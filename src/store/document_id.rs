//! The one reversible encoding of a primary key, as onceflow's tables hold it.

use std::sync::Arc;

use sea_orm::Value;
use sea_orm::sea_query::{ArrayType, OptionEnum};

use crate::{Error, Result};

const MAX_BYTES: usize = 1024;

#[derive(Clone, Debug)]
pub(crate) struct DocumentId {
    /// The key's parts, each with `%`, `/` and NUL escaped, joined by `/`.
    pub text: Arc<str>,
    pub values: Vec<Value>,
}

impl DocumentId {
    pub fn new(values: impl IntoIterator<Item = Value>) -> Result<Self> {
        let values: Vec<_> = values.into_iter().collect();
        let mut text = String::new();
        for (index, value) in values.iter().enumerate() {
            let part = value_text(value).ok_or_else(|| {
                Error::Misuse("a document id is made of integers, UUIDs, text or bytes".into())
            })?;
            text.extend((index > 0).then_some('/'));
            for character in part.chars() {
                match character {
                    '%' => text.push_str("%25"),
                    '/' => text.push_str("%2F"),
                    '\0' => text.push_str("%00"),
                    plain => text.push(plain),
                }
            }
        }
        Error::check_limit("the bytes of a document id", text.len(), 0, MAX_BYTES)?;
        Ok(Self {
            text: text.into(),
            values,
        })
    }

    pub fn decode(text: &str, types: &[ArrayType]) -> Result<Self> {
        let unescape = |part: &str| {
            part.replace("%2F", "/")
                .replace("%00", "\0")
                .replace("%25", "%")
        };
        let parts: Vec<_> = text.split('/').map(unescape).collect();
        let values: Option<Vec<_>> = parts
            .iter()
            .zip(types)
            .map(|(part, ty)| parse(part, ty))
            .collect();
        let values = values.filter(|_| parts.len() == types.len());
        let misfit = || {
            Error::Encoding(format!(
                "the stored document id {text:?} does not fit the primary key"
            ))
        };
        Ok(Self {
            text: text.into(),
            values: values.ok_or_else(misfit)?,
        })
    }

    /// Whether a key's part can have this type.
    pub fn supports(ty: &ArrayType) -> bool {
        // As a UUID, as hex and as a number, this is valid.
        parse(&"0".repeat(32), ty).is_some()
    }
}

/// The text of an id's part, an owner or a state. `None` for NULL and for other types.
pub(crate) fn value_text(value: &Value) -> Option<String> {
    Some(match value {
        Value::String(Some(text)) => text.clone(),
        Value::Enum(OptionEnum::Some(variant)) => variant.value.to_string(),
        Value::Uuid(Some(uuid)) => uuid.to_string(),
        Value::Bytes(Some(bytes)) => hex::encode(bytes),
        _ => whole_number(value)?.to_string(),
    })
}

/// `None` for NULL, and for a value that is not an integer.
pub(crate) fn whole_number(value: &Value) -> Option<i128> {
    Some(match *value {
        Value::TinyInt(number) => number?.into(),
        Value::SmallInt(number) => number?.into(),
        Value::Int(number) => number?.into(),
        Value::BigInt(number) => number?.into(),
        Value::TinyUnsigned(number) => number?.into(),
        Value::SmallUnsigned(number) => number?.into(),
        Value::Unsigned(number) => number?.into(),
        Value::BigUnsigned(number) => number?.into(),
        _ => return None,
    })
}

pub(super) fn parse(text: &str, ty: &ArrayType) -> Option<Value> {
    Some(match ty {
        ArrayType::TinyInt => text.parse::<i8>().ok()?.into(),
        ArrayType::SmallInt => text.parse::<i16>().ok()?.into(),
        ArrayType::Int => text.parse::<i32>().ok()?.into(),
        ArrayType::BigInt => text.parse::<i64>().ok()?.into(),
        ArrayType::TinyUnsigned => text.parse::<u8>().ok()?.into(),
        ArrayType::SmallUnsigned => text.parse::<u16>().ok()?.into(),
        ArrayType::Unsigned => text.parse::<u32>().ok()?.into(),
        ArrayType::BigUnsigned => text.parse::<u64>().ok()?.into(),
        ArrayType::String => text.into(),
        ArrayType::Uuid => text.parse::<uuid::Uuid>().ok()?.into(),
        ArrayType::Bytes => hex::decode(text).ok()?.into(),
        _ => return None,
    })
}
