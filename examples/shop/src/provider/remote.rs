//! The sandbox's protocol, and the shop's client for any provider that speaks it.

use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use onceflow::Failure;
use onceflow::http::{WebhookSecret, retry_after};
use reqwest::{StatusCode, header::HeaderMap};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::{News, Provider, Transfer};

/// Where a charge stands. A webhook's `type` is the same word after `payment.`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChargeState {
    Authorized,
    Captured,
    Failed,
    #[serde(other)]
    Pending,
}

impl ChargeState {
    pub fn news(self) -> Option<News> {
        match self {
            Self::Authorized => Some(News::Authorized),
            Self::Captured => Some(News::Captured),
            Self::Failed => Some(News::Failed),
            Self::Pending => None,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Charge {
    pub state: ChargeState,
}

/// The body of a webhook.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Notice {
    pub r#type: News,
    pub payment_id: Uuid,
}

pub struct Remote {
    url: String,
    client: reqwest::Client,
}

#[async_trait::async_trait]
impl Provider for Remote {
    async fn charge(&self, key: Uuid, transfer: Transfer) -> Result<bool, Failure> {
        self.post("charges", key, transfer).await
    }

    async fn refund(&self, key: Uuid, _: Uuid, transfer: Transfer) -> Result<bool, Failure> {
        self.post("refunds", key, transfer).await
    }

    async fn news_of(&self, payment_id: Uuid) -> anyhow::Result<Option<News>> {
        let url = format!("{}/charges/{payment_id}", self.url);
        let ask = async {
            let reply = self.client.get(url).send().await?;
            if reply.status() == StatusCode::NOT_FOUND {
                // A bare 404 proves nothing, since it may come from a proxy.
                let said: serde_json::Value = reply.json().await.unwrap_or_default();
                return Ok((said["state"] == "unknown").then_some(News::Failed));
            }
            let charge: Charge = reply.error_for_status()?.json().await?;
            Ok(charge.state.news())
        };
        Ok(ask.await.map_err(reqwest::Error::without_url)?)
    }
}

impl Remote {
    pub fn new(url: String) -> reqwest::Result<Self> {
        let client = crate::args::client()?;
        Ok(Self { url, client })
    }

    async fn post(&self, path: &str, key: Uuid, transfer: Transfer) -> Result<bool, Failure> {
        let request = self.client.post(format!("{}/{path}", self.url));
        let request = request.header("idempotency-key", key.to_string());
        let reply = request.json(&transfer).send().await;
        let reply = reply.map_err(reqwest::Error::without_url)?;
        match reply.status() {
            status if status.is_success() => Ok(true),
            StatusCode::PAYMENT_REQUIRED => Ok(false),
            status => Err(Failure::retry_after(
                retry_after(reply.headers()),
                format!("the provider answered {status}"),
            )),
        }
    }
}

/// The secret that the provider signs webhooks with, as Standard Webhooks specifies.
#[derive(Clone)]
pub struct Secret {
    signer: Arc<standardwebhooks::Webhook>,
    pub verifier: WebhookSecret,
}

impl Secret {
    pub fn generate() -> String {
        let key = rand::random::<[u8; 32]>();
        format!("whsec_{}", BASE64_STANDARD.encode(key))
    }

    pub fn new(text: &str) -> anyhow::Result<Self> {
        let verifier = WebhookSecret::standard(text)?;
        let signer = standardwebhooks::Webhook::new(text.trim());
        let signer = Arc::new(signer.ok().context("its base64 is cut short")?);
        Ok(Self { signer, verifier })
    }

    /// The three headers of a webhook that is sent at `time`.
    pub fn sign(&self, id: &str, time: SystemTime, body: &str) -> anyhow::Result<HeaderMap> {
        let seconds = time.duration_since(SystemTime::UNIX_EPOCH)?.as_secs() as i64;
        let signature = self.signer.sign(id, seconds, body.as_bytes())?;
        let mut headers = HeaderMap::new();
        headers.insert("webhook-id", id.parse()?);
        headers.insert("webhook-timestamp", seconds.into());
        headers.insert("webhook-signature", signature.parse()?);
        Ok(headers)
    }
}
