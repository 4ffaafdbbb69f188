//! Amounts, ids and times as people read and write them.

use std::borrow::Borrow;

use askama::filters::Safe;
use onceflow::Time;
use uuid::Uuid;

/// Such as `$1,250.00`.
pub fn money(cents: impl Borrow<i64>) -> String {
    let cents = cents.borrow();
    format!("${}.{:02}", grouped(cents / 100), cents % 100)
}

/// Such as `1,250`.
pub fn grouped(number: impl Borrow<i64>) -> String {
    match *number.borrow() {
        number @ ..1000 => number.to_string(),
        number => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// Reads `5`, `5.5`, `.50` or `$1,250.00`. It refuses `5,50` and `1.250`, which could mean two things.
pub fn cents_in(text: &str) -> Option<i64> {
    let text = text.trim().trim_start_matches('$').trim_start();
    let (dollars, cents) = text.split_once('.').unwrap_or((text, ""));
    let digits = format!("{}{cents:0<2}", dollars.replace(',', ""));
    let total: i64 = digits.parse().ok()?;
    let is_plain = digits.bytes().all(|byte| byte.is_ascii_digit()) && cents.len() <= 2;
    let commas_fit = !dollars.contains(',') || dollars == grouped(total / 100);
    (is_plain && commas_fit && total > 0).then_some(total)
}

/// The end of a UUIDv7, which is its random part.
pub fn short(id: impl Borrow<Uuid>) -> String {
    id.borrow().simple().to_string().split_off(24)
}

/// A `<time>` element in UTC, which the page's script rewrites in the reader's time zone.
pub fn time(at: impl Borrow<Time>) -> Safe<String> {
    let at = at.borrow();
    let (exact, shown) = (at.to_rfc3339(), at.format("%-d %b %H:%M:%S UTC"));
    Safe(format!(r#"<time datetime="{exact}">{shown}</time>"#))
}
