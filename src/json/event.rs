//! Events as JSON, such that renaming a variant in Rust changes nothing that is stored.
//!
//! `names` is always the variant's name in Rust and the event's stored name.

use std::ops::Range;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::tree::Node;
use super::{Canonical, from_str, to_tree};
use crate::{Error, Result};

/// An event's data without its variant's name. With no data, or only null fields, that is `{}`.
pub(crate) fn event_data(names: [&str; 2], event: &impl Serialize) -> Result<Canonical> {
    let is_name = |text: &str| names.iter().any(|name| letters(name).eq(letters(text)));
    let data = match to_tree("the event", event)? {
        Node::Text(name) if is_name(&name.written) => Node::Null,
        Node::Object(mut fields) => match fields.as_slice() {
            // serde's default: `{"Pay": {…}}`.
            [(name, _)] if is_name(&name.written) => fields.remove(0).1,
            // `#[serde(tag = "…")]` writes its tag first.
            [(_, Node::Text(tag)), ..] if is_name(&tag.written) => {
                fields.remove(0);
                Node::Object(fields)
            }
            _ => Node::Object(fields),
        },
        other => other,
    };
    Ok(match data {
        Node::Null => Node::Object(Vec::new()).canonical(),
        data => data.canonical(),
    })
}

/// Reads serde's JSON of an event, whose tag may be a name that its variant no longer has.
pub(crate) fn event_from_str<E: DeserializeOwned>(
    json: &str,
    names: [&str; 2],
    is_expected: impl Fn(&E) -> bool,
) -> Result<E> {
    let what = format!("a stored `{}` event", names[1]);
    // The old tag may by now belong to another variant.
    let error = match from_str(&what, json) {
        Ok(event) if is_expected(&event) => return Ok(event),
        Ok(_) => Error::Encoding(format!("{what} is decoded as another event")),
        Err(error) => error,
    };
    for place in tag_places(json) {
        for tag in names.into_iter().flat_map(spellings) {
            let mut renamed = json.to_owned();
            renamed.replace_range(place.clone(), &Value::from(tag).to_string());
            if let Some(event) = from_str(&what, &renamed).ok().filter(&is_expected) {
                return Ok(event);
            }
        }
    }
    Err(error)
}

/// The reverse of [`event_data`], for data that a person has typed. `null` counts as no data.
pub(crate) fn event_from_data<E: Serialize + DeserializeOwned>(
    data: &Value,
    names: [&str; 2],
    is_expected: impl Fn(&E) -> bool,
) -> Result<E> {
    let no_fields = Value::Object(Default::default());
    let data = if data.is_null() { &no_fields } else { data };
    let unfit = |why: &str| Error::Misuse(format!("the data does not fit `{}`: {why}", names[1]));
    let tag_field = tag_field::<E>();
    let tags = names.into_iter().flat_map(spellings);
    let mut first_complaint = None;
    for tagged in tags.flat_map(|tag| with_tag(data, tag, tag_field.as_deref())) {
        match E::deserialize(&tagged).map_err(|error| error.to_string()) {
            Ok(event) if is_expected(&event) => {
                return match unused_field(data, &event_data(names, &event)?) {
                    Some(name) => Err(unfit(&format!("it makes no use of `{name}`"))),
                    None => Ok(event),
                };
            }
            // A wrong spelling of the tag says nothing about the data.
            Err(complaint) if !complaint.starts_with("unknown variant") => {
                first_complaint.get_or_insert(complaint);
            }
            _ => {}
        }
    }
    Err(unfit(first_complaint.as_deref().unwrap_or(
        "serde has no variant of this name, or not with these values",
    )))
}

/// The field that `#[serde(tag = …)]` names. serde shows it only by missing it in an empty object.
fn tag_field<E: DeserializeOwned>() -> Option<String> {
    let complaint = E::deserialize(serde_json::json!({})).err()?.to_string();
    let field = complaint.strip_prefix("missing field `")?;
    Some(field.strip_suffix('`')?.to_owned())
}

/// The forms in which serde may expect a variant that has this tag and this data.
fn with_tag(data: &Value, tag: String, tag_field: Option<&str>) -> Vec<Value> {
    match (tag_field, data.as_object()) {
        (Some(tag_field), Some(fields)) => {
            let mut fields = fields.clone();
            fields.insert(tag_field.to_owned(), tag.into());
            vec![fields.into()]
        }
        (None, Some(fields)) if fields.is_empty() => {
            vec![serde_json::json!({ &tag: data }), tag.into()]
        }
        _ => vec![serde_json::json!({ tag: data })],
    }
}

/// serde skips a field that it does not know, so a misspelt optional one would go unnoticed.
fn unused_field<'a>(given: &'a Value, kept: &Canonical) -> Option<&'a String> {
    let kept = super::for_listing(&kept.written);
    let mut fields = given.as_object()?.iter();
    let unused = fields.find(|(name, value)| !value.is_null() && kept.get(name).is_none());
    unused.map(|(name, _)| name)
}

/// Where serde puts a tag: the whole text, an object's first key, or that key's value.
///
/// The tag is replaced in the text, since a trip through `Value` could round the event's numbers.
fn tag_places(json: &str) -> impl Iterator<Item = Range<usize>> {
    let string_after = |from: usize, mark: &str| {
        let rest = json[from..].trim_start().strip_prefix(mark)?;
        let start = json.len() - rest.len();
        let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<String>();
        strings.next()?.ok()?;
        Some(start..start + strings.byte_offset())
    };
    let key = string_after(0, "{");
    let value = key.as_ref().and_then(|key| string_after(key.end, ":"));
    [string_after(0, ""), key, value].into_iter().flatten()
}

/// A name under each of serde's `rename_all` rules, which start a word at every capital.
fn spellings(name: &str) -> [String; 9] {
    let (mut snake, mut pascal) = (String::new(), String::new());
    let mut starts_word = true;
    for (index, letter) in name.char_indices() {
        snake.extend((index > 0 && letter.is_uppercase()).then_some('_'));
        snake.push(letter.to_ascii_lowercase());
        match letter {
            '_' => {}
            _ if starts_word => pascal.push(letter.to_ascii_uppercase()),
            _ => pascal.push(letter),
        }
        starts_word = letter == '_';
    }
    let mut camel = pascal.clone();
    if let Some(first) = camel.get_mut(..1) {
        first.make_ascii_lowercase();
    }
    let kebab = snake.replace('_', "-");
    [
        name.to_owned(),
        pascal.to_ascii_lowercase(),
        pascal.to_ascii_uppercase(),
        snake.to_ascii_uppercase(),
        kebab.to_ascii_uppercase(),
        pascal,
        camel,
        snake,
        kebab,
    ]
}

/// What stays of a name under each of serde's `rename_all` rules.
fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars()
        .filter(|c| !matches!(c, '_' | '-'))
        .flat_map(char::to_lowercase)
}
