//! The parts of Stripe's objects and webhooks that the shop reads.

use serde::Deserialize;
use uuid::Uuid;

use crate::domain::payment::PaymentEvent;
use crate::domain::refund::RefundEvent;
use crate::provider::News;

#[derive(Deserialize)]
pub struct PaymentIntent {
    pub id: String,
    pub status: IntentStatus,
    pub client_secret: Option<String>,
    pub last_payment_error: Option<PaymentError>,
    #[serde(default)]
    pub metadata: Metadata,
}

#[derive(Deserialize)]
pub struct PaymentError {
    pub message: Option<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IntentStatus {
    RequiresPaymentMethod,
    RequiresConfirmation,
    RequiresAction,
    Succeeded,
    Canceled,
    #[serde(other)]
    Processing,
}

impl IntentStatus {
    pub fn awaits_the_customer(self) -> bool {
        matches!(
            self,
            Self::RequiresPaymentMethod | Self::RequiresConfirmation | Self::RequiresAction
        )
    }

    pub fn news(self) -> Option<News> {
        match self {
            Self::Succeeded => Some(News::Captured),
            Self::Canceled => Some(News::Failed),
            _ => None,
        }
    }
}

#[derive(Deserialize)]
pub struct Refund {
    pub id: String,
    status: Option<String>,
    #[serde(default)]
    pub metadata: Metadata,
}

impl Refund {
    /// `None` until it has ended.
    pub fn has_succeeded(&self) -> Option<bool> {
        match self.status.as_deref()? {
            "succeeded" => Some(true),
            "failed" | "canceled" => Some(false),
            _ => None,
        }
    }
}

#[derive(Deserialize)]
pub struct List<T> {
    pub data: Vec<T>,
    pub has_more: bool,
}

/// Other software may use the same Stripe account, and its objects can hold anything here.
#[derive(Default, Deserialize)]
pub struct Metadata(serde_json::Value);

impl Metadata {
    fn payment_id(&self) -> Option<Uuid> {
        self.0["shop_payment_id"].as_str()?.parse().ok()
    }

    pub fn refund_id(&self) -> Option<Uuid> {
        self.0["shop_refund_id"].as_str()?.parse().ok()
    }
}

/// The body of a webhook. Its object's status says all that its `type` does.
#[derive(Deserialize)]
pub struct Event {
    data: Option<Data>,
}

#[derive(Deserialize)]
struct Data {
    object: Option<Object>,
}

#[derive(Deserialize)]
#[serde(tag = "object", rename_all = "snake_case")]
enum Object {
    PaymentIntent(PaymentIntent),
    Refund(Refund),
    #[serde(other)]
    Other,
}

/// What a webhook says about one of the shop's documents.
pub enum Report {
    /// It ends with the id of the intent that it is about.
    Payment(Uuid, PaymentEvent, String),
    Refund(Uuid, RefundEvent),
}

impl Event {
    /// `None` if nothing has ended, or the object is not the shop's.
    pub fn report(self) -> Option<Report> {
        match self.data?.object? {
            Object::PaymentIntent(intent) => Some(Report::Payment(
                intent.metadata.payment_id()?,
                intent.status.news()?.into(),
                intent.id,
            )),
            Object::Refund(refund) => Some(Report::Refund(
                refund.metadata.refund_id()?,
                RefundEvent::ending(refund.has_succeeded()?),
            )),
            Object::Other => None,
        }
    }
}
