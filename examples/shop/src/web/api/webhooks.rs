//! The providers' webhooks. Each is one command, keyed by the sender's id for the event.

use axum::Json;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response, Result};
use onceflow::http::Webhook;
use serde::Deserialize;
use serde::de::value::{Error as ValueError, StrDeserializer};

use crate::provider::stripe::{Event, Report, intent};
use crate::provider::{News, Notice};
use crate::web::error::Error;
use crate::web::{App, input};

#[derive(Deserialize)]
struct Typed {
    r#type: String,
}

/// Report on a charge (the provider, signed as Standard Webhooks specifies)
#[utoipa::path(post, path = "/webhooks/provider", request_body = Notice,
    params(("webhook-id" = String, Header), ("webhook-timestamp" = i64, Header), ("webhook-signature" = String, Header)),
    responses((status = 200, description = "Settled, even if it changed nothing or its type is unknown"),
        (status = 202, description = "Parked until the shop has this payment")))]
pub async fn provider(State(app): State<App>, headers: HeaderMap, body: Bytes) -> Result<Response> {
    let id = app.webhook_secret.verify(&headers, &body)?;
    let Typed { r#type } = input::json(&body)?;
    if News::deserialize(StrDeserializer::<ValueError>::new(&r#type)).is_err() {
        return Ok(ignored());
    }
    let Notice { r#type, payment_id } = input::json(&body)?;
    let command = app.shop.payments.fire(payment_id, r#type.into());
    Ok(Webhook(command.key("provider", id).park().await?).into_response())
}

/// Report on a PaymentIntent or a refund (Stripe)
#[utoipa::path(post, path = "/webhooks/stripe", request_body = Object,
    params(("Stripe-Signature" = String, Header)),
    responses((status = 200, description = "Settled, even if it changed nothing or is not about this shop"),
        (status = 202, description = "Parked until the shop has this payment or refund")))]
pub async fn stripe(State(app): State<App>, headers: HeaderMap, body: Bytes) -> Result<Response> {
    let stripe = app.stripe.as_ref().ok_or(Error::NotFound("path"))?;
    let id = stripe.account.webhook_secret.verify(&headers, &body)?;
    Ok(match input::json::<Event>(&body)?.report() {
        Some(Report::Payment(payment, event, intent_id)) => {
            // A try whose answer was lost can leave a second intent that names this payment.
            let recorded = intent::id_of(app.db(), payment)
                .await
                .map_err(Error::from)?;
            if recorded.is_some_and(|recorded| recorded != intent_id) {
                return Ok(ignored());
            }
            let command = app.shop.payments.fire(payment, event);
            Webhook(command.key("stripe", id).park().await?).into_response()
        }
        Some(Report::Refund(refund, event)) => {
            let command = app.shop.refunds.fire(refund, event);
            Webhook(command.key("stripe", id).park().await?).into_response()
        }
        None => ignored(),
    })
}

/// A sender retries anything but a 2xx, and in the end turns the endpoint off.
fn ignored() -> Response {
    Json(serde_json::json!({ "outcome": "ignored" })).into_response()
}
