//! The spellings of numbers.

use serde_json::{Number, Value};

use super::Canonical;

/// Up to this many zeros are written out, as Rust does for a float. No f64 needs more.
const MAX_ZEROS: u128 = 400;

/// One spelling for all that equal `text`, if that is a decimal number. No digit is lost.
pub(super) fn normal(text: &str) -> Option<String> {
    let (sign, unsigned) = text
        .strip_prefix('-')
        .map_or(("", text), |rest| ("-", rest));
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    if whole.is_empty() || !is_digits(whole) || !is_digits(fraction) {
        return None;
    }
    let exponent = i128::from(exponent.parse::<i64>().ok()?);

    let padded = [whole, fraction].concat();
    let padded = padded.trim_start_matches('0');
    let digits = padded.trim_end_matches('0');
    if digits.is_empty() {
        return Some("0".into());
    }
    // The value is `digits` × 10^`power`, and `point` digits come before its decimal point.
    let power = exponent - fraction.len() as i128 + (padded.len() - digits.len()) as i128;
    let point = digits.len() as i128 + power;
    let zeros = |count: i128| {
        let count = count.unsigned_abs();
        (count <= MAX_ZEROS).then(|| "0".repeat(count as usize))
    };
    let plain = if power >= 0 {
        zeros(power).map(|zeros| format!("{sign}{digits}{zeros}"))
    } else if point > 0 {
        let (whole, fraction) = digits.split_at(point as usize);
        Some(format!("{sign}{whole}.{fraction}"))
    } else {
        zeros(point).map(|zeros| format!("{sign}0.{zeros}{digits}"))
    };
    Some(plain.unwrap_or_else(|| format!("{sign}{digits}e{power}")))
}

/// The spellings of a finite float.
pub(super) fn of_f64(float: f64) -> Canonical {
    let written = float.to_string();
    // Where two shortest spellings are equally near, Rust and serde_json can pick different ones,
    // and under `arbitrary_precision` a `Value` shows only serde_json's. That takes 16 digits.
    let compared = (float == 0.0 || written.len() >= 16)
        .then(|| normal(&Value::from(float).to_string()))
        .flatten();
    Canonical {
        compared: compared.unwrap_or_else(|| written.clone()),
        format_1: written.clone(),
        written,
    }
}

pub(super) fn of_f32(float: f32) -> Canonical {
    let mut spellings = of_f64(float.into());
    // Whether serde_json widens an f32 depends on its features.
    if let Value::Number(number) = Value::from(float) {
        spellings.format_1 = format_1(&number);
    }
    spellings
}

/// The spellings of a number that is given as JSON text.
pub(super) fn of_literal(literal: &str) -> Canonical {
    let compared = normal(literal).unwrap_or_else(|| literal.to_owned());
    let is_negative_zero = compared == "0" && literal.starts_with('-');
    let written = if is_negative_zero { "-0" } else { &compared }.to_owned();
    Canonical {
        format_1: literal
            .parse()
            .map_or_else(|_| written.clone(), |number| format_1(&number)),
        written,
        compared,
    }
}

/// Version 0.1 rounded to an f64 whatever had a point or an exponent.
fn format_1(number: &Number) -> String {
    match number.as_f64() {
        Some(float) if number.is_f64() => float.to_string(),
        _ => number.to_string(),
    }
}
