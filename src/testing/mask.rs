//! Takes clocks and generated ids out of text, so that two runs can be compared.

use std::collections::HashSet;

use uuid::Uuid;

use super::keys::is_stem;
use crate::store::scratch::GENERATED_IDS;

#[derive(Default)]
pub(crate) struct Mask {
    /// Each `name`, `table.name` or `table.*`, in lower case.
    ignored: Vec<String>,
    /// The UUIDs of the starting rows, which are the same in every run.
    known: HashSet<Uuid>,
    keeps_everything: bool,
}

impl Mask {
    /// A mask for rows that are only printed, and not compared.
    pub fn nothing() -> Self {
        Self {
            keeps_everything: true,
            ..Self::default()
        }
    }

    pub fn ignore(&mut self, name: &str) {
        let parts: Vec<_> = name.split('.').map(str::trim).collect();
        self.ignored.push(parts.join(".").to_lowercase());
    }

    pub fn ignores(&self, table: &str, column: &str) -> bool {
        self.ignored.iter().any(|name| match name.split_once('.') {
            Some((of, name)) => {
                of.eq_ignore_ascii_case(table) && (name == "*" || name.eq_ignore_ascii_case(column))
            }
            None => name.eq_ignore_ascii_case(column),
        })
    }

    /// Notes the UUIDs in a cell of a starting row, so that they are compared.
    pub fn learn(&mut self, text: &str) {
        let words = text.split(|c| !is_in_word(c) && c != '-');
        self.known
            .extend(words.filter_map(|word| Uuid::try_parse(word).ok()));
    }

    /// Replaces clocks, generated ids and keys in a cell, in JSON or in `Debug` output.
    pub fn apply(&self, text: &str) -> String {
        let mut masked = String::new();
        let mut rest = text;
        while let Some(first) = rest.chars().next() {
            let (len, replacement) = match is_in_word(first) {
                true => self.word(rest),
                false => (first.len_utf8(), None),
            };
            masked.push_str(replacement.unwrap_or(&rest[..len]));
            rest = &rest[len..];
        }
        masked
    }

    /// The length of the first word of `text`, and its replacement if it needs one.
    fn word(&self, text: &str) -> (usize, Option<&'static str>) {
        let word = &text[..text.find(|c| !is_in_word(c)).unwrap_or(text.len())];
        // Most words are short, and only the year that begins a date is masked among those.
        if self.keeps_everything || word.len() < 8 && !text[word.len()..].starts_with('-') {
            return (word.len(), None);
        }
        let uuid = text.get(..36).and_then(|text| Uuid::try_parse(text).ok());
        let uuid = uuid.map(|uuid| (36, uuid));
        if let Some((len, uuid)) = uuid.or_else(|| Some((32, Uuid::try_parse(word).ok()?))) {
            return (len, (!self.known.contains(&uuid)).then_some("<id>"));
        }
        if word.parse().is_ok_and(|id| GENERATED_IDS.contains(&id)) {
            return (word.len(), Some("<id>"));
        }
        if is_stem(word) {
            return (word.len(), Some("<key>"));
        }
        if let Some(len) = time_len(text) {
            return (len, Some("<time>"));
        }
        (word.len(), None)
    }

    /// As `apply`, and without the values of fields that have an ignored name.
    pub fn apply_to_fields(&self, text: &str) -> String {
        if self.ignored.is_empty() {
            return self.apply(text);
        }
        let mut kept = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once(':') {
            let name = before.trim_end_matches(['"', '\\']);
            let name = name.rsplit(|c: char| !is_in_word(c) && c != '_').next();
            kept.extend([before, ":"]);
            rest = match self.ignores("", name.unwrap_or_default()) {
                true => &after[value_len(after)..],
                false => after,
            };
        }
        self.apply(&(kept + rest))
    }
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric()
}

/// The length of a leading `2027-01-02 18:30:00`, with `T` or a space, and with any fraction.
fn time_len(text: &str) -> Option<usize> {
    const SHAPE: &[u8] = b"0000-00-00T0";
    let fits = |(&shape, byte): (&u8, u8)| match shape {
        b'0' => byte.is_ascii_digit(),
        b'T' => matches!(byte, b'T' | b' '),
        _ => byte == shape,
    };
    let rest = text.get(SHAPE.len()..)?;
    let len = rest.find(|c| !matches!(c, '0'..='9' | ':' | '.'));
    let len = SHAPE.len() + len.unwrap_or(rest.len());
    SHAPE.iter().zip(text.bytes()).all(fits).then_some(len)
}

/// The length of a field's value, up to the comma or bracket that ends it.
fn value_len(text: &str) -> usize {
    let mut depth = 0;
    let mut is_quoted = false;
    let mut is_escaped = false;
    for (at, c) in text.char_indices() {
        match c {
            _ if is_escaped => is_escaped = false,
            '\\' => is_escaped = true,
            '"' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            ',' | ')' | ']' | '}' if depth == 0 => return at,
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' => depth -= 1,
            _ => {}
        }
    }
    text.len()
}
