//! Requests to Stripe, and what its errors mean.

use onceflow::Failure;
use onceflow::http::retry_after;
use reqwest::header::HeaderMap;
use reqwest::{RequestBuilder, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

/// Pinned, so that a change of the account's default version changes nothing here.
const VERSION: &str = "2025-08-27.basil";

type Fields<'a> = &'a [(&'a str, &'a str)];

#[derive(Clone)]
pub struct Api {
    pub url: String,
    pub secret_key: String,
    pub client: reqwest::Client,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no usable answer from Stripe: {0:#}")]
    NoAnswer(anyhow::Error),
    #[error("Stripe answered {status} ({})", cause.code.as_ref().unwrap_or(&cause.r#type))]
    Answered {
        status: StatusCode,
        headers: Box<HeaderMap>,
        cause: Cause,
    },
}

/// Stripe's `message` is left out, because it can quote a part of the secret key.
#[derive(Debug, Default, Deserialize)]
pub struct Cause {
    r#type: String,
    code: Option<String>,
}

#[derive(Default, Deserialize)]
struct ErrorBody {
    error: Cause,
}

impl Api {
    pub async fn get<T: DeserializeOwned>(
        &self,
        path: &str,
        query: Fields<'_>,
    ) -> Result<T, Error> {
        self.send(self.client.get(self.url_of(path)).query(query))
            .await
    }

    /// For an action that is harmless to repeat, and so needs no key.
    pub async fn post<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        let nothing: Fields = &[];
        self.send(self.client.post(self.url_of(path)).form(nothing))
            .await
    }

    /// Creates an object once for `key`. It is `None` if Stripe refuses to.
    pub async fn create<T: DeserializeOwned>(
        &self,
        path: &str,
        key: Uuid,
        form: Fields<'_>,
    ) -> Result<Option<T>, Error> {
        let request = self.client.post(self.url_of(path)).form(form);
        let request = request.header("idempotency-key", key.to_string());
        match self.send(request).await {
            Err(error) if error.is_refusal() => {
                tracing::warn!(path, %key, %error, "Stripe refused a request");
                Ok(None)
            }
            answer => answer.map(Some),
        }
    }

    fn url_of(&self, path: &str) -> String {
        format!("{}/v1/{path}", self.url)
    }

    async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Error> {
        let request = request.bearer_auth(&self.secret_key);
        let reply = request.header("stripe-version", VERSION).send().await?;
        let status = reply.status();
        if status.is_success() {
            return Ok(reply.json().await?);
        }
        let headers = Box::new(reply.headers().clone());
        let body: ErrorBody = reply.json().await.unwrap_or_default();
        Err(Error::Answered {
            status,
            headers,
            cause: body.error,
        })
    }
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        Self::NoAnswer(error.without_url().into())
    }
}

impl Error {
    /// Whether Stripe has judged the request and said no, so that no money has moved.
    ///
    /// A wrong API key is no such answer: the request waits until someone mends the key.
    pub fn is_refusal(&self) -> bool {
        let Self::Answered {
            status,
            headers,
            cause,
        } = self
        else {
            return false;
        };
        [StatusCode::BAD_REQUEST, StatusCode::PAYMENT_REQUIRED].contains(status)
            && ["card_error", "invalid_request_error"].contains(&&*cause.r#type)
            && cause.code.as_deref() != Some("rate_limit")
            && should_retry(headers) != Some(true)
    }

    /// Whether Stripe would give this key the same answer for ever, although the request may or may
    /// not have had its effect.
    pub fn is_stuck(&self) -> bool {
        match self {
            Self::NoAnswer(_) => false,
            Self::Answered { status, cause, .. } if *status == StatusCode::BAD_REQUEST => {
                cause.r#type == "idempotency_error"
            }
            Self::Answered {
                status, headers, ..
            } => status.is_server_error() && should_retry(headers) == Some(false),
        }
    }

    pub fn into_failure(self) -> Failure {
        match &self {
            _ if self.is_stuck() => Failure::permanent(&self),
            Self::Answered { headers, .. } => Failure::retry_after(retry_after(headers), &self),
            Self::NoAnswer(_) => Failure::retry(&self),
        }
    }
}

fn should_retry(headers: &HeaderMap) -> Option<bool> {
    let value = headers.get("stripe-should-retry")?;
    value.to_str().ok()?.parse().ok()
}
