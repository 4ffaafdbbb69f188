//! Idempotency keys that are easy to confuse, as real ones are.
//!
//! Such a key is a random stem and a number. A run in which all keys share one stem must end as a
//! run does in which each has its own. The keys of both have the same length and characters, so a
//! handler that rejects them does so in both.

use uuid::Uuid;

/// Stems are written in these sixteen letters, so that comparisons can recognise them.
const ALPHABET: std::ops::RangeInclusive<u8> = b'g'..=b'v';

/// A shorter word in those letters may well be English.
const SHORTEST_RECOGNISED: usize = 12;

/// How the keys of one run are made.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum KeyStyle {
    #[default]
    Uuid,
    Alike(Likeness),
    /// Keys of the same form as `Alike`'s that have nothing else in common.
    Unrelated(Likeness),
}

/// The only way in which alike keys differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::VariantArray, strum::Display)]
pub(crate) enum Likeness {
    #[strum(to_string = "are about 200 characters long and differ only at the end")]
    End,
    #[strum(to_string = "are about 200 characters long and differ only at the start")]
    Start,
    #[strum(to_string = "differ only in the middle")]
    Middle,
    #[strum(to_string = "differ only in letter case")]
    LetterCase,
    #[strum(to_string = "differ only in punctuation")]
    Punctuation,
}

/// Makes one run's keys. They are new, since a reset does not reach Redis or a process's memory.
pub(crate) struct KeyMaker {
    style: KeyStyle,
    shared_stem: String,
}

impl KeyMaker {
    pub fn new(style: KeyStyle) -> Self {
        let shared_stem = new_stem();
        Self { style, shared_stem }
    }

    /// `number` is below 4,096, and differs for each key of the run.
    pub fn make(&self, number: usize) -> String {
        let (likeness, stem) = match self.style {
            KeyStyle::Uuid => return Uuid::new_v4().to_string(),
            KeyStyle::Alike(likeness) => (likeness, self.shared_stem.clone()),
            KeyStyle::Unrelated(likeness) => (likeness, new_stem()),
        };
        match likeness {
            Likeness::End => format!("{}-{number}", stem.repeat(6)),
            Likeness::Start => format!("{number}-{}", stem.repeat(6)),
            Likeness::Middle => format!("{}-{number}-{}", &stem[..16], &stem[16..]),
            Likeness::LetterCase => {
                let spell = |(at, letter): (usize, char)| match number >> at & 1 {
                    0 => letter,
                    _ => letter.to_ascii_uppercase(),
                };
                stem.char_indices().map(spell).collect()
            }
            Likeness::Punctuation => {
                let marks = (0..6).map(|digit| ['-', '_', '.', ':'][number >> (2 * digit) & 3]);
                format!("{}{}{}", &stem[..16], String::from_iter(marks), &stem[16..])
            }
        }
    }
}

fn new_stem() -> String {
    let halves = |byte: u8| [byte >> 4, byte & 15];
    let digits = Uuid::new_v4().into_bytes().into_iter().flat_map(halves);
    (digits.map(|digit| char::from(ALPHABET.start() + digit))).collect()
}

/// Whether a word is a stem, or a part of one that a handler has cut off.
pub(crate) fn is_stem(word: &str) -> bool {
    word.len() >= SHORTEST_RECOGNISED
        && word
            .bytes()
            .all(|byte| ALPHABET.contains(&byte.to_ascii_lowercase()))
}
