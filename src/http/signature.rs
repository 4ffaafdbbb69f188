//! Checks that a webhook comes from its sender.

use std::time::{Duration, SystemTime};

use axum::http::{HeaderMap, StatusCode};
use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, general_purpose::PAD};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::Problem;
use crate::{Error, Result};

/// How far a signature's time may be from ours. It bounds how long a captured request can be replayed.
const TOLERANCE: Duration = Duration::from_mins(5);

/// The shortest key that the Standard Webhooks specification allows.
const MIN_KEY_BYTES: usize = 24;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    PAD.with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// The secret that a sender signs its webhooks with. Its `Debug` output does not show the key.
///
/// ```
/// use axum::{body::Bytes, extract::State, http::HeaderMap};
/// use onceflow::http::{Problem, WebhookSecret};
///
/// async fn webhook(State(secret): State<WebhookSecret>, headers: HeaderMap, body: Bytes) -> Result<(), Problem> {
///     let event_id = secret.verify(&headers, &body)?;
///     // Parse `body`, and fire a command with `.key("stripe", event_id)`.
///     Ok(())
/// }
///
/// # fn main() -> onceflow::Result<()> {
/// let secret = WebhookSecret::stripe("whsec_from_the_endpoints_settings")?;
/// let route: axum::routing::MethodRouter = axum::routing::post(webhook).with_state(secret);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct WebhookSecret {
    scheme: Scheme,
    mac: Hmac<Sha256>,
}

#[derive(Clone, Copy, Debug)]
enum Scheme {
    Standard,
    Stripe,
}

/// What a request's headers say of its signature. None of it has been verified yet.
struct SignatureHeaders<'a> {
    /// Stripe has its event's id in the body instead.
    id: Option<&'a str>,
    timestamp: &'a str,
    /// A sender that is changing its secret signs with both the old one and the new one.
    signatures: Vec<Vec<u8>>,
}

impl WebhookSecret {
    /// For a sender that follows Standard Webhooks, with the headers `webhook-id`,
    /// `webhook-timestamp` and `webhook-signature`.
    ///
    /// The secret is a key of at least 24 bytes in base64, with or without `whsec_` before it.
    pub fn standard(secret: &str) -> Result<Self> {
        let secret = secret.trim();
        let key = BASE64.decode(secret.strip_prefix("whsec_").unwrap_or(secret));
        let advice = "a webhook secret must be `whsec_` and then a key in base64";
        Self::new(
            Scheme::Standard,
            &key.map_err(|_| Error::Misuse(advice.into()))?,
        )
    }

    /// For Stripe's `Stripe-Signature` header. The secret is the endpoint's signing secret.
    pub fn stripe(secret: &str) -> Result<Self> {
        let secret = secret.trim();
        if !secret.starts_with("whsec_") {
            let advice = "a Stripe endpoint's signing secret begins with `whsec_`";
            return Err(Error::Misuse(advice.into()));
        }
        Self::new(Scheme::Stripe, secret.as_bytes())
    }

    fn new(scheme: Scheme, key: &[u8]) -> Result<Self> {
        if key.len() < MIN_KEY_BYTES {
            return Err(Error::Misuse(format!(
                "a webhook secret needs a key of at least {MIN_KEY_BYTES} bytes, and this one has {}",
                key.len()
            )));
        }
        let mac = Hmac::new_from_slice(key).map_err(Error::other)?;
        Ok(Self { scheme, mac })
    }

    /// Checks that the request was signed with this secret within five minutes of now, and returns
    /// the sender's id for the event. That id is the same on every retry, so use it as the key.
    ///
    /// `body` must be the bytes as they arrived. The error is a 401 with the code `bad_signature`.
    pub fn verify(&self, headers: &HeaderMap, body: &[u8]) -> Result<String, Problem> {
        self.verify_at(SystemTime::now(), headers, body)
            .map_err(|why| {
                let detail = format!("the webhook is refused: {why}");
                Problem::new(StatusCode::UNAUTHORIZED, "bad_signature", detail)
            })
    }

    fn verify_at(
        &self,
        now: SystemTime,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Result<String, &'static str> {
        let claim = match self.scheme {
            Scheme::Standard => SignatureHeaders::standard(headers)
                .ok_or("it needs `webhook-id`, `webhook-timestamp` and `webhook-signature`")?,
            Scheme::Stripe => {
                SignatureHeaders::stripe(headers).ok_or("it needs `Stripe-Signature`")?
            }
        };
        let mut mac = self.mac.clone();
        for part in claim.id.into_iter().chain([claim.timestamp]) {
            mac.update(part.as_bytes());
            mac.update(b".");
        }
        mac.update(body);
        let is_ours = |signature: &Vec<u8>| mac.clone().verify_slice(signature).is_ok();
        if !claim.signatures.iter().any(is_ours) {
            return Err("no signature matches this body and secret");
        }
        let now = now.duration_since(SystemTime::UNIX_EPOCH);
        let is_recent = (claim.timestamp.parse().ok().zip(now.ok()))
            .is_some_and(|(seconds, now)| Duration::from_secs(seconds).abs_diff(now) <= TOLERANCE);
        if !is_recent {
            return Err("it was not signed within five minutes of now");
        }
        match claim.id {
            Some(id) => Ok(id.to_owned()),
            None => id_in(body).ok_or("its body is not a JSON object with an `id`"),
        }
    }
}

impl<'a> SignatureHeaders<'a> {
    fn standard(headers: &'a HeaderMap) -> Option<Self> {
        let signatures = text(headers, "webhook-signature")?.split_whitespace();
        Some(Self {
            id: Some(text(headers, "webhook-id")?),
            timestamp: text(headers, "webhook-timestamp")?,
            signatures: signatures
                .filter_map(|signature| BASE64.decode(signature.strip_prefix("v1,")?).ok())
                .collect(),
        })
    }

    fn stripe(headers: &'a HeaderMap) -> Option<Self> {
        let fields = text(headers, "stripe-signature")?.split(',').map(str::trim);
        Some(Self {
            id: None,
            timestamp: fields.clone().find_map(|field| field.strip_prefix("t="))?,
            signatures: fields
                .filter_map(|field| hex::decode(field.strip_prefix("v1=")?).ok())
                .collect(),
        })
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let text = headers.get(name)?.to_str().ok()?.trim();
    (!text.is_empty()).then_some(text)
}

fn id_in(body: &[u8]) -> Option<String> {
    #[derive(serde::Deserialize)]
    struct BodyWithId {
        id: String,
    }
    Some(serde_json::from_slice::<BodyWithId>(body).ok()?.id)
}

impl std::fmt::Debug for WebhookSecret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("WebhookSecret")
            .field("scheme", &self.scheme)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    // The two signatures were made by the `standardwebhooks` and `stripe` packages for Python.
    const SECRET: &str = "whsec_dHdlbnR5LWZvdXIgYnl0ZXMgb2Yga2V5";
    const BODY: &str = r#"{"id":"evt_1","type":"paid"}"#;
    const SIGNED_AT: u64 = 1_800_000_000;
    const STANDARD: &str = "3QS6WVJRX1G4xi3RFmAw8B3kILwP8LDIOxsw4ILi2Tg=";
    const STRIPE: &str = "4d17bcdeeebe42cb8d263739490b5911726d216c72ab21a78fd5ef6f8842e7a2";

    type Request = (WebhookSecret, HeaderMap);

    fn standard(id: &str, timestamp: &str, signature: &str) -> Request {
        let mut headers = HeaderMap::new();
        headers.insert("webhook-id", id.parse().unwrap());
        headers.insert("webhook-timestamp", timestamp.parse().unwrap());
        headers.insert("webhook-signature", signature.parse().unwrap());
        (WebhookSecret::standard(SECRET).unwrap(), headers)
    }

    fn stripe(signature: &str) -> Request {
        let mut headers = HeaderMap::new();
        headers.insert("stripe-signature", signature.parse().unwrap());
        (WebhookSecret::stripe(SECRET).unwrap(), headers)
    }

    fn verify((secret, headers): &Request, now: u64, body: &str) -> Option<String> {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(now);
        secret.verify_at(now, headers, body.as_bytes()).ok()
    }

    #[test]
    fn one_good_signature_holds_for_its_body_for_five_minutes() {
        let of_standard = format!("v1,AAAA v1a,? v1,{STANDARD}");
        let of_stripe = format!("v1=00, t=1800000000, v1={STRIPE},v0=?");
        for (request, id) in [
            (standard("msg_1", "1800000000", &of_standard), "msg_1"),
            (stripe(&of_stripe), "evt_1"),
        ] {
            for now in [SIGNED_AT - 300, SIGNED_AT, SIGNED_AT + 300] {
                assert_eq!(verify(&request, now, BODY).as_deref(), Some(id));
            }
            for now in [SIGNED_AT - 301, SIGNED_AT + 301] {
                assert_eq!(verify(&request, now, BODY), None);
            }
            assert_eq!(verify(&request, SIGNED_AT, &format!("{BODY} ")), None);
            assert_eq!(
                verify(&(request.0, HeaderMap::new()), SIGNED_AT, BODY),
                None
            );
        }
    }

    #[test]
    fn a_changed_header_is_refused() {
        let good = format!("v1,{STANDARD}");
        for request in [
            standard("msg_2", "1800000000", &good),
            standard("msg_1", "1800000001", &good),
            standard("msg_1", "-9223372036854775808", &good),
            standard("msg_1", "1800000000", "v1,"),
            standard("msg_1", "1800000000", &good[..23]),
            standard("msg_1", "1800000000", &format!("v2,{STANDARD}")),
            stripe(&format!("t=1800000001,v1={STRIPE}")),
            stripe(&format!("t=1800000000,v0={STRIPE}")),
            stripe(&format!("t=1800000000,v1={}", &STRIPE[..32])),
            stripe(&format!("v1={STRIPE}")),
            stripe("t=1800000000,v1="),
        ] {
            assert_eq!(verify(&request, SIGNED_AT, BODY), None, "{request:?}");
        }
    }

    #[test]
    fn a_weak_or_mistaken_secret_is_refused_without_being_quoted() {
        let short = format!("whsec_{}", BASE64.encode([7; 23]));
        for (result, words) in [
            (WebhookSecret::standard(&short), "has 23"),
            (WebhookSecret::standard("whsec_"), "has 0"),
            (WebhookSecret::standard("hunter2!"), "base64"),
            (WebhookSecret::stripe("whsec_hunter2"), "at least 24"),
            (WebhookSecret::stripe("sk_test_hunter2"), "begins with"),
        ] {
            let said = result.unwrap_err().to_string();
            assert!(said.contains(words) && !said.contains("hunter2"), "{said}");
        }
        let unpadded = BASE64.encode([7; 32]).replace('=', "");
        WebhookSecret::standard(&format!(" {unpadded}\n")).unwrap();
    }
}
