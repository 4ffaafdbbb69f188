//! Reads one `timeout(…)` of a state.

use std::time::Duration;

use syn::ext::IdentExt;
use syn::meta::ParseNestedMeta;
use syn::{Error, Ident, LitStr, Result, Token, token};

use crate::options::{set_once, value};

const SHAPE: &str = "write a timeout as `timeout(after = \"30m\", event = Expire)`";

pub struct Timeout {
    pub event: Ident,
    pub timing: Timing,
    /// The timing in words, with durations as they were written. Diagrams show it.
    pub label: String,
}

#[derive(PartialEq)]
pub enum Timing {
    After(Duration),
    Every(Duration),
    At { column: String, offset_micros: i64 },
}

impl Timeout {
    pub fn parse(meta: &ParseNestedMeta) -> Result<Self> {
        let mistake = |message| Err(Error::new_spanned(&meta.path, message));
        if !meta.input.peek(token::Paren) {
            return mistake(SHAPE);
        }
        let (mut after, mut before, mut every) = (None::<LitStr>, None::<LitStr>, None::<LitStr>);
        let (mut at, mut event) = (None::<Ident>, None);
        meta.parse_nested_meta(|meta| {
            if meta.path.is_ident("after") {
                set_once(&mut after, value(&meta, "`after = \"30m\"`")?, &meta)
            } else if meta.path.is_ident("before") {
                set_once(&mut before, value(&meta, "`before = \"3d\"`")?, &meta)
            } else if meta.path.is_ident("every") {
                set_once(&mut every, value(&meta, "`every = \"1d\"`")?, &meta)
            } else if meta.path.is_ident("at") {
                set_once(&mut at, value(&meta, "`at = period_end`")?, &meta)
            } else if meta.path.is_ident("event") {
                let variant = value(&meta, "`event = Expire`")?;
                if meta.input.peek(Token![::]) {
                    return Err(meta.error("name the variant without its enum: `event = Expire`"));
                }
                set_once(&mut event, variant, &meta)
            } else {
                Err(meta.error(
                    "unknown option; `timeout` takes `after`, `every`, `at`, `before` and `event`",
                ))
            }
        })?;
        let Some(event) = event else {
            return mistake(SHAPE);
        };
        let from_column = |column: String, offset_micros| Timing::At {
            column,
            offset_micros,
        };
        let (label, timing) = match (at.map(|at| at.unraw().to_string()), after, before, every) {
            (None, None, None, None) => return mistake(SHAPE),
            (None, Some(after), None, None) => (
                format!("after {}", after.value()),
                Timing::After(duration(&after)?),
            ),
            (None, None, None, Some(every)) => (
                format!("every {}", every.value()),
                Timing::Every(duration(&every)?),
            ),
            (Some(at), None, None, None) => (format!("at {at}"), from_column(at, 0)),
            (Some(at), Some(after), None, None) => (
                format!("{} after {at}", after.value()),
                from_column(at, micros(&after)?),
            ),
            (Some(at), None, Some(before), None) => (
                format!("{} before {at}", before.value()),
                from_column(at, -micros(&before)?),
            ),
            _ => {
                return mistake(
                    "a timeout has one timing: `after`, `every`, `at`, or `at` with `before` or `after`",
                );
            }
        };
        Ok(Self {
            event,
            timing,
            label,
        })
    }
}

fn duration(text: &LitStr) -> Result<Duration> {
    let problem = match humantime::parse_duration(&text.value()) {
        Ok(Duration::ZERO) => "it is zero".to_owned(),
        Ok(duration) => return Ok(duration),
        Err(error) => error.to_string(),
    };
    let message =
        format!("bad duration: {problem}; write one such as \"45s\", \"1h 30m\" or \"7d\"");
    Err(Error::new_spanned(text, message))
}

fn micros(text: &LitStr) -> Result<i64> {
    Ok(duration(text)?.as_micros().try_into().unwrap_or(i64::MAX))
}
