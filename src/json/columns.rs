//! A row's columns as JSON, for comparing one create with another.

use sea_orm::Value;
use sea_orm::sea_query::OptionEnum;

use super::tree::{Form, Node, Text};
use super::{number, to_tree};
use crate::Result;

/// The compared spelling of columns by name, without NULLs and without date-times, which a retry
/// generates afresh. Dates and times of day stay.
pub(crate) fn columns<'a>(columns: impl IntoIterator<Item = (&'a str, Value)>) -> Result<String> {
    let fields = columns
        .into_iter()
        .map(|(name, value)| Ok((Text::new(name.to_owned()), column(value)?)));
    Ok(Node::Object(fields.collect::<Result<_>>()?).spell(Form::Compared))
}

/// What is left out is `Null`.
fn column(value: Value) -> Result<Node> {
    Ok(match value {
        Value::Bool(Some(value)) => Node::Bool(value),
        Value::TinyInt(Some(value)) => Node::Integer(value.into()),
        Value::SmallInt(Some(value)) => Node::Integer(value.into()),
        Value::Int(Some(value)) => Node::Integer(value.into()),
        Value::BigInt(Some(value)) => Node::Integer(value.into()),
        Value::TinyUnsigned(Some(value)) => Node::Integer(value.into()),
        Value::SmallUnsigned(Some(value)) => Node::Integer(value.into()),
        Value::Unsigned(Some(value)) => Node::Integer(value.into()),
        Value::BigUnsigned(Some(value)) => Node::Integer(value.into()),
        Value::Float(Some(value)) => float(value.into()),
        Value::Double(Some(value)) => float(value),
        Value::Decimal(Some(value)) => decimal(&value.to_string()),
        Value::String(Some(value)) => Node::text(value),
        Value::Char(Some(value)) => Node::text(value.to_string()),
        Value::Enum(OptionEnum::Some(value)) => Node::text(value.value),
        Value::Bytes(Some(value)) => Node::text(hex::encode(value)),
        Value::Uuid(Some(value)) => Node::text(value.to_string()),
        Value::Json(Some(value)) => to_tree("a JSON column", &value)?,
        Value::ChronoDate(Some(value)) => Node::text(value.to_string()),
        Value::TimeDate(Some(value)) => Node::text(value.to_string()),
        Value::ChronoTime(Some(value)) => {
            use chrono::Timelike;
            let clock = [value.hour(), value.minute(), value.second()];
            time_of_day(clock, value.nanosecond())
        }
        Value::TimeTime(Some(value)) => {
            let clock = [value.hour(), value.minute(), value.second()];
            time_of_day(clock.map(u32::from), value.nanosecond())
        }
        Value::ChronoDateTime(_)
        | Value::ChronoDateTimeUtc(_)
        | Value::ChronoDateTimeLocal(_)
        | Value::ChronoDateTimeWithTimeZone(_)
        | Value::TimeDateTime(_)
        | Value::TimeDateTimeWithTimeZone(_) => Node::Null,
        #[cfg(feature = "postgres")]
        Value::Array(_, Some(items)) => {
            Node::List(items.into_iter().map(column).collect::<Result<_>>()?)
        }
        other if other.is_some() => behind_a_feature(&other),
        _ => Node::Null,
    })
}

/// A variant that only the application's sea-orm features bring in cannot be named here. Its SQL
/// literal is its own type's `Display`, perhaps in quotes.
fn behind_a_feature(value: &Value) -> Node {
    match format!("{:?}", value.as_null()).split('(').next() {
        Some("JiffDateTime" | "JiffTimestamp" | "JiffZoned") => Node::Null,
        Some("BigDecimal") => decimal(&value.to_string()),
        _ => Node::text(value.to_string().trim_matches('\'').to_owned()),
    }
}

/// A column, unlike JSON, can hold NaN and the infinities.
fn float(value: f64) -> Node {
    if value.is_finite() {
        Node::Number(number::of_f64(value).into())
    } else {
        Node::text(value.to_string())
    }
}

fn decimal(digits: &str) -> Node {
    Node::Number(number::of_literal(digits).into())
}

fn time_of_day([hour, minute, second]: [u32; 3], nanos: u32) -> Node {
    Node::text(format!("{hour:02}:{minute:02}:{second:02}.{nanos:09}"))
}
