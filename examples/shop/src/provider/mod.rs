//! What the shop needs of a payment provider, and the two that it comes with.

mod remote;
pub mod stripe;

use onceflow::Failure;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

pub use remote::{Charge, ChargeState, Notice, Remote, Secret};

use crate::domain::payment::PaymentEvent;

/// An amount to charge for a payment, or to return from it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transfer {
    pub payment_id: Uuid,
    pub amount_cents: i64,
}

/// What has become of a charge.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub enum News {
    #[serde(rename = "payment.authorized")]
    Authorized,
    #[serde(rename = "payment.captured")]
    Captured,
    #[serde(rename = "payment.failed")]
    Failed,
}

impl From<News> for PaymentEvent {
    fn from(news: News) -> Self {
        match news {
            News::Authorized => Self::Authorize,
            News::Captured => Self::Capture,
            News::Failed => Self::Fail,
        }
    }
}

/// Implement this for your own provider. It must act once for each `key`.
#[async_trait::async_trait]
pub trait Provider: Send + Sync + 'static {
    /// True if the charge is under way, and false if it is declined.
    async fn charge(&self, key: Uuid, transfer: Transfer) -> Result<bool, Failure>;

    /// True if the refund is made, and false if it is declined.
    async fn refund(&self, key: Uuid, refund_id: Uuid, transfer: Transfer)
    -> Result<bool, Failure>;

    /// What the charge's latest webhook would say. A charge that the provider has never heard of
    /// has failed.
    async fn news_of(&self, payment_id: Uuid) -> anyhow::Result<Option<News>>;

    /// Stops the charge if that is still possible, and then answers as `news_of` does.
    async fn stop(&self, payment_id: Uuid) -> Result<Option<News>, Failure> {
        Ok(self.news_of(payment_id).await?)
    }
}
