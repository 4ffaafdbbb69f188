//! Numbers, times and stored values, as a person reads them. The templates escape all of it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use onceflow::Time;
use serde_json::Value;

use crate::{Field, Operator};

const REDACTED: &str = "[redacted]";
/// A payload may be a megabyte, and a page has many.
const MOST_CHARACTERS: usize = 2000;
const MOST_FIELDS: usize = 200;

/// `1,234,567`
pub fn number(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", self::number(number / 1000), number % 1000),
    }
}

/// `1.2M`: at most five characters, for where there is little room. It rounds down.
pub fn compact(number: u64) -> String {
    let (unit, suffix) = match number {
        0..10_000 => return self::number(number),
        10_000..1_000_000 => (1000, 'k'),
        1_000_000..1_000_000_000 => (1_000_000, 'M'),
        _ => (1_000_000_000, 'G'),
    };
    match number / unit {
        whole @ 100.. => format!("{whole}{suffix}"),
        whole => format!("{whole}.{}{suffix}", number % unit / (unit / 10)),
    }
}

/// `3 documents`
pub fn counted(count: u64, noun: &str) -> String {
    let ending = if count == 1 { "" } else { "s" };
    format!("{} {noun}{ending}", number(count))
}

/// `2 h 5 min`
pub fn duration(duration: Duration) -> String {
    let pair = |first: u64, unit: &str, second: u64, smaller: &str| match second {
        0 => format!("{first} {unit}"),
        _ => format!("{first} {unit} {second} {smaller}"),
    };
    match duration.as_secs() {
        0 => format!("{} ms", duration.as_millis()),
        seconds @ 1..60 => format!("{seconds} s"),
        seconds @ 60..3600 => format!("{} min", seconds / 60),
        seconds @ 3600..86_400 => pair(seconds / 3600, "h", seconds / 60 % 60, "min"),
        seconds => pair(seconds / 86_400, "d", seconds / 3600 % 24, "h"),
    }
}

/// Reads `2h`, `1 d 12 h` or `90 Minutes`. A capital `M` means minutes too, and never months.
pub fn parse_duration(text: &str) -> Option<Duration> {
    humantime::parse_duration(&text.trim().to_lowercase()).ok()
}

/// `5 min ago`, or `in 5 min`
pub fn relative(time: Time, now: Time) -> String {
    let distance = (time - now).abs().to_std().unwrap_or_default();
    match time < now {
        _ if distance.as_secs() == 0 => "just now".into(),
        true => format!("{} ago", duration(distance)),
        false => format!("in {}", duration(distance)),
    }
}

pub fn timestamp(time: Time) -> String {
    time.format("%Y-%m-%d %H:%M:%S UTC").to_string()
}

/// Says that a figure comes from an earlier query. It is empty for a live one.
pub fn cached(age: Option<Duration>) -> String {
    let label =
        |age: Duration| format!("cached, {} old", duration(age.max(Duration::from_secs(1))));
    age.map(label).unwrap_or_default()
}

/// Changes when `content` does, so that the script can tell that a page is out of date.
pub fn version(content: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    content.hash(&mut hasher);
    hasher.finish()
}

/// Names and values, to be shown as a list. A value that has no name has an empty one.
pub type Fields = Vec<(String, String)>;

/// The one way by which a stored value gets onto a page.
#[derive(Clone, Copy)]
pub struct Redactor<'a> {
    pub is_hidden: &'a crate::Redact,
    pub operator: &'a Operator,
    pub workflow: &'a str,
}

impl Redactor<'_> {
    fn redacted(&self, name: &str, value: &Value) -> Value {
        let field = Field {
            operator: self.operator,
            workflow: self.workflow,
            name,
        };
        match value {
            _ if (self.is_hidden)(&field) => REDACTED.into(),
            Value::Array(items) => items.iter().map(|item| self.redacted(name, item)).collect(),
            Value::Object(fields) => (fields.iter())
                .map(|(name, value)| (name.clone(), self.redacted(name, value)))
                .collect(),
            plain => plain.clone(),
        }
    }

    pub fn hides_any(&self, name: &str, value: &Value) -> bool {
        self.redacted(name, value) != *value
    }

    pub fn row(&self, columns: &[(&str, Value)]) -> Fields {
        match self.hides_any("row", &Value::Null) {
            true => fields(&REDACTED.into()),
            false => (columns.iter())
                .map(|(name, value)| ((*name).to_owned(), self.line(name, value)))
                .collect(),
        }
    }

    pub fn text(&self, name: &str, text: &str) -> String {
        self.line(name, &text.into())
    }

    /// A value on one line.
    pub fn line(&self, name: &str, value: &Value) -> String {
        line(&self.redacted(name, value))
    }

    pub fn fields(&self, name: &str, value: &Value) -> Fields {
        fields(&self.redacted(name, value))
    }

    /// An enum as serde writes it by default: its variant's name, if that can be told, and its fields.
    fn variant(&self, name: &str, value: &Value) -> (String, Fields) {
        let value = self.redacted(name, value);
        let only_field = value.as_object().filter(|fields| fields.len() == 1);
        match (&value, only_field.and_then(|fields| fields.iter().next())) {
            (Value::String(_), _) => (line(&value), Vec::new()),
            (_, Some((variant, content))) => (shortened(variant), fields(content)),
            _ => (String::new(), fields(&value)),
        }
    }

    /// As `variant`. What a subscriber is sent has an event's stored name, and the event as `json`.
    pub fn effect(&self, effect: &Value) -> (String, Fields) {
        let mut effect = effect.clone();
        if let (Some(event), Some(data)) = (effect["event"].as_str(), effect.get("json")) {
            effect["json"] = self.redacted(event, data);
        }
        self.variant("effect", &effect)
    }

    /// `TooLarge (left_cents: 500)`
    pub fn refusal(&self, reason: &Value) -> String {
        let (variant, fields) = self.variant("refusal", reason);
        let field = |(name, value): (String, String)| match name.is_empty() {
            true => value,
            false => format!("{name}: {value}"),
        };
        let fields = Vec::from_iter(fields.into_iter().map(field)).join(", ");
        match variant.is_empty() || fields.is_empty() {
            true => variant + &fields,
            false => format!("{variant} ({fields})"),
        }
    }
}

fn fields(value: &Value) -> Fields {
    match value {
        Value::Null => Vec::new(),
        Value::Object(fields) if fields.len() <= MOST_FIELDS => (fields.iter())
            .map(|(name, value)| (shortened(name), line(value)))
            .collect(),
        other => vec![(String::new(), line(other))],
    }
}

fn line(value: &Value) -> String {
    match value {
        Value::String(text) => shortened(text),
        other => shortened(&other.to_string()),
    }
}

fn shortened(text: &str) -> String {
    match text.char_indices().nth(MOST_CHARACTERS) {
        Some((end, _)) => {
            let rest = counted((text.len() - end) as u64, "more byte");
            format!("{}… ({rest})", &text[..end])
        }
        None => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_subscriber_is_sent_is_hidden_by_its_events_name() {
        let redactor = Redactor {
            is_hidden: &|field| field.name == "set_email",
            operator: &Operator::reader("bo"),
            workflow: "account",
        };
        let sent = serde_json::json!({ "event": "set_email", "json": { "SetEmail": "a@b.c" } });
        let (_, fields) = redactor.effect(&sent);
        assert_eq!(fields[1], ("json".into(), REDACTED.into()));
    }
}
