//! A value with all that its three spellings need, and how each is written.

use std::borrow::Cow;
use std::fmt::Write;

use super::Canonical;

pub(super) enum Node {
    Null,
    Bool(bool),
    Integer(i128),
    Text(Text),
    /// Any other number, already spelled.
    Number(Box<Canonical>),
    List(Vec<Node>),
    /// The items of a hash set, whose order means nothing.
    Set(Vec<Node>),
    /// Fields in the order that they were serialized.
    Object(Vec<(Text, Node)>),
}

pub(super) struct Text {
    pub written: Cow<'static, str>,
    /// A decimal's one spelling, where that is not how it was written.
    pub compared: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Written,
    Compared,
    Format1,
}

impl Text {
    pub fn new(text: impl Into<Cow<'static, str>>) -> Self {
        Self {
            written: text.into(),
            compared: None,
        }
    }

    fn get(&self, form: Form) -> &str {
        match &self.compared {
            Some(compared) if form == Form::Compared => compared,
            _ => &self.written,
        }
    }

    fn write(&self, json: &mut String, form: Form) -> std::fmt::Result {
        let text = self.get(form);
        let needs_escape = |byte| matches!(byte, 0..0x20 | b'"' | b'\\');
        if text.bytes().any(needs_escape) {
            return write!(json, "{}", serde_json::Value::from(text));
        }
        json.extend(["\"", text, "\""]);
        Ok(())
    }
}

impl Node {
    pub fn text(text: impl Into<Cow<'static, str>>) -> Self {
        Self::Text(Text::new(text))
    }

    pub fn canonical(&self) -> Canonical {
        let written = self.spell(Form::Written);
        let (compared, format_1) = if self.has_one_spelling() {
            (written.clone(), written.clone())
        } else {
            (self.spell(Form::Compared), self.spell(Form::Format1))
        };
        Canonical {
            written,
            compared,
            format_1,
        }
    }

    pub fn spell(&self, form: Form) -> String {
        let mut json = String::with_capacity(64);
        // Writing to a String cannot fail.
        let _ = self.write(&mut json, form);
        json
    }

    fn has_one_spelling(&self) -> bool {
        match self {
            Self::Null | Self::Bool(_) | Self::Integer(_) => true,
            Self::Text(text) => text.compared.is_none(),
            Self::Number(number) => {
                number.written == number.compared && number.written == number.format_1
            }
            Self::List(items) => items.iter().all(Self::has_one_spelling),
            Self::Set(_) => false,
            Self::Object(fields) => fields
                .iter()
                .all(|(name, value)| name.compared.is_none() && value.has_one_spelling()),
        }
    }

    fn write(&self, json: &mut String, form: Form) -> std::fmt::Result {
        match self {
            Self::Null => json.write_str("null"),
            Self::Bool(value) => write!(json, "{value}"),
            Self::Integer(value) => write!(json, "{value}"),
            Self::Text(text) => text.write(json, form),
            Self::Number(number) => json.write_str(match form {
                Form::Written => &number.written,
                Form::Compared => &number.compared,
                Form::Format1 => &number.format_1,
            }),
            Self::Set(items) if form == Form::Compared => {
                let mut items: Vec<_> = items.iter().map(|item| item.spell(form)).collect();
                items.sort_unstable();
                write!(json, "[{}]", items.join(","))
            }
            Self::List(items) | Self::Set(items) => {
                json.push('[');
                for (index, item) in items.iter().enumerate() {
                    json.extend((index > 0).then_some(','));
                    item.write(json, form)?;
                }
                json.write_char(']')
            }
            Self::Object(fields) => {
                // Of two fields with one name the last counts, as it does in serde_json.
                let mut fields: Vec<_> = fields.iter().rev().collect();
                fields.sort_by_key(|(name, _)| name.get(form));
                fields.dedup_by_key(|(name, _)| &name.written);
                fields.retain(|(_, value)| !matches!(value, Self::Null));
                json.push('{');
                for (index, (name, value)) in fields.into_iter().enumerate() {
                    json.extend((index > 0).then_some(','));
                    name.write(json, form)?;
                    json.push(':');
                    value.write(json, form)?;
                }
                json.write_char('}')
            }
        }
    }
}
