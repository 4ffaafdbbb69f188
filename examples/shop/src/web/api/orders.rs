//! `/api/orders`. The idempotency layer gives each POST a `Tx`, and commits it with the reply.

use axum::Json;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use onceflow::{Outcome, Tx, with_metadata};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use crate::domain::Refusal;
use crate::domain::order::{self, OrderEvent, Orders};
use crate::domain::payment;
use crate::provider::stripe::CardForm;
use crate::web::App;
use crate::web::auth::Caller;
use crate::web::error::{Error, Result};
use crate::web::input::{self, OrderId};
use crate::web::view::Order;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewOrder {
    #[schema(min_length = 1, max_length = 64)]
    sku: String,
    #[schema(minimum = 1, maximum = 10_000)]
    quantity: i64,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewRefund {
    #[schema(minimum = 1)]
    amount_cents: i64,
}

#[derive(Serialize, ToSchema)]
struct Started {
    id: Uuid,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
#[expect(dead_code, reason = "the layer reads it, and this documents it")]
struct Key {
    /// New for each request, and the same for each retry of it.
    #[param(rename = "Idempotency-Key", min_length = 1, max_length = 255)]
    key: String,
}

/// Place an order, and reserve its stock (customer)
#[utoipa::path(post, path = "/api/orders", params(Key), security(("token" = [])),
    request_body = NewOrder, responses((status = 201, description = "The order", body = Order)))]
pub async fn place(caller: Caller, tx: Tx, body: Bytes) -> Result<Response> {
    let customer = caller.customer()?;
    let NewOrder { sku, quantity } = input::json(&body)?;
    let order = order::place(&tx, customer, input::sku(&sku)?, input::quantity(quantity)?).await?;
    let order = Order::new(&order, &[], tx.history::<Orders>(order.id).await?);
    Ok((StatusCode::CREATED, Json(order)).into_response())
}

/// Read an order (owner, staff)
#[utoipa::path(get, path = "/api/orders/{id}", params(("id" = Uuid, Path)), security(("token" = [])),
    responses((status = 200, description = "The order", body = Order)))]
pub async fn show(
    State(app): State<App>,
    caller: Caller,
    OrderId(id): OrderId,
) -> Result<Json<Order>> {
    let (order, payments) = caller.order_with_payments(app.db(), id).await?;
    let history = app.shop.orders.history(id).await?;
    Ok(Json(Order::new(&order, &payments, history)))
}

/// Start an attempt to pay (owner)
#[utoipa::path(post, path = "/api/orders/{id}/payments", params(("id" = Uuid, Path), Key), security(("token" = [])),
    responses((status = 202, description = "The attempt", body = Started)))]
pub async fn pay(caller: Caller, OrderId(id): OrderId, tx: Tx) -> Result<Response> {
    caller.customer()?;
    let payment = payment::start(&tx, &caller.order(&tx, id).await?).await?;
    Ok(started(payment.id))
}

/// Read what Stripe's card form needs to pay an order's latest attempt (owner)
#[utoipa::path(get, path = "/api/orders/{id}/card-form", params(("id" = Uuid, Path)), security(("token" = [])),
    responses((status = 200, description = "For Stripe.js, or Stripe's mobile libraries", body = CardForm)))]
pub async fn card_form(
    State(app): State<App>,
    caller: Caller,
    OrderId(id): OrderId,
) -> Result<Response> {
    caller.customer()?;
    let order = caller.order(app.db(), id).await?;
    let form = app.card_form(&order).await?.ok_or(Error::NoCardForm)?;
    Ok(([(header::CACHE_CONTROL, "no-store")], Json(form)).into_response())
}

/// Cancel an order, return its stock and refund it (owner, staff)
#[utoipa::path(post, path = "/api/orders/{id}/cancel", params(("id" = Uuid, Path), Key), security(("token" = [])),
    responses((status = 200, description = "The order", body = Order)))]
pub async fn cancel(caller: Caller, OrderId(id): OrderId, tx: Tx) -> Result<Response> {
    fire(caller, &tx, id, OrderEvent::Cancel).await
}

/// Ship a paid order (staff)
#[utoipa::path(post, path = "/api/orders/{id}/ship", params(("id" = Uuid, Path), Key), security(("token" = [])),
    responses((status = 200, description = "The order", body = Order)))]
pub async fn ship(caller: Caller, OrderId(id): OrderId, tx: Tx) -> Result<Response> {
    caller.staff()?;
    fire(caller, &tx, id, OrderEvent::Ship).await
}

/// Mark a shipped order as delivered (staff)
#[utoipa::path(post, path = "/api/orders/{id}/deliver", params(("id" = Uuid, Path), Key), security(("token" = [])),
    responses((status = 200, description = "The order", body = Order)))]
pub async fn deliver(caller: Caller, OrderId(id): OrderId, tx: Tx) -> Result<Response> {
    caller.staff()?;
    fire(caller, &tx, id, OrderEvent::Deliver).await
}

/// Refund some of the payment that paid an order (staff)
#[utoipa::path(post, path = "/api/orders/{id}/refunds", params(("id" = Uuid, Path), Key), security(("token" = [])),
    request_body = NewRefund, responses((status = 202, description = "The refund", body = Started)))]
pub async fn refund(caller: Caller, OrderId(id): OrderId, tx: Tx, body: Bytes) -> Result<Response> {
    caller.staff()?;
    let NewRefund { amount_cents } = input::json(&body)?;
    let (refund_id, cents) = (Uuid::now_v7(), input::amount_cents(amount_cents)?);
    let payment_id = caller.order(&tx, id).await?.payment_id;
    let payment_id = payment_id.ok_or(Refusal::RefundTooLarge { left_cents: 0 })?;
    let refund = payment::refund(&tx, payment_id, refund_id, cents);
    with_metadata("who", caller.name(), refund).await?;
    Ok(started(refund_id))
}

async fn fire(caller: Caller, tx: &Tx, id: Uuid, event: OrderEvent) -> Result<Response> {
    let command = caller.command(tx, id, event).metadata("who", caller.name());
    match command.await? {
        Outcome::Applied { .. } | Outcome::AlreadyDone { .. } => {
            let (order, payments) = caller.order_with_payments(tx, id).await?;
            Ok(Json(Order::new(
                &order,
                &payments,
                tx.history::<Orders>(id).await?,
            ))
            .into_response())
        }
        other => Ok(other.into_response()),
    }
}

fn started(id: Uuid) -> Response {
    (StatusCode::ACCEPTED, Json(Started { id })).into_response()
}
