//! Reads the `Retry-After` header of another service's reply.

use std::time::{Duration, SystemTime};

use axum::http::{HeaderMap, header::RETRY_AFTER};

/// How long a reply's `Retry-After` header asks its caller to wait, for an effect's handler to give
/// to [`Failure::retry_after`](crate::Failure::retry_after).
///
/// The header holds a number of seconds or a date. The result is zero if the header is missing,
/// cannot be read or names a date in the past, and then the channel's back-off alone decides.
///
/// ```
/// use axum::http::{HeaderMap, StatusCode};
/// use onceflow::{Failure, http::retry_after};
///
/// fn judge(status: StatusCode, headers: &HeaderMap) -> Result<(), Failure> {
///     match status.is_success() {
///         true => Ok(()),
///         false => Err(Failure::retry_after(retry_after(headers), status)),
///     }
/// }
/// ```
#[must_use]
pub fn retry_after(headers: &HeaderMap) -> Duration {
    let text = headers.get(RETRY_AFTER).and_then(|it| it.to_str().ok());
    let delay = text.and_then(|text| delay_in(text.trim(), SystemTime::now()));
    delay.unwrap_or_default()
}

fn delay_in(text: &str, now: SystemTime) -> Option<Duration> {
    if let Ok(seconds) = text.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = httpdate::parse_http_date(text).ok()?;
    date.duration_since(now).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_seconds_and_each_form_of_date_and_guesses_nothing() {
        let now = httpdate::parse_http_date("Tue, 01 Jan 2030 12:00:00 GMT").unwrap();
        for (text, seconds) in [
            ("90", Some(90)),
            ("Tue, 01 Jan 2030 12:01:30 GMT", Some(90)),
            ("Tuesday, 01-Jan-30 12:01:30 GMT", Some(90)),
            ("Tue Jan  1 12:01:30 2030", Some(90)),
            ("Tue, 01 Jan 2030 11:00:00 GMT", None),
            ("-90", None),
            ("soon", None),
        ] {
            let expected = seconds.map(Duration::from_secs);
            assert_eq!(delay_in(text, now), expected, "{text}");
        }
        assert_eq!(retry_after(&HeaderMap::new()), Duration::ZERO);
    }
}
