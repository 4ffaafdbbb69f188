//! Answers for senders that retry until they get a 2xx.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use super::outcome::Reported;
use super::reply;
use crate::store::receipts::Stored;
use crate::{Outcome, StateMachine};

/// An outcome as the answer to a webhook: 200 if it is settled, even as `TooLate` or `Refused`, and
/// 202 if it is parked. Any other outcome gets its usual problem, so that the sender retries.
///
/// It needs no layer. Under [`webhooks`](super::IdempotencyLayer::webhooks), a bare outcome is
/// answered in the same way.
///
/// ```
/// use axum::{Json, extract::State};
/// use my_app::{OrderEvent, Orders};
/// use onceflow::{Documents, OutcomeOf, Result, http::Webhook};
///
/// #[derive(serde::Deserialize)]
/// struct Captured { id: String, order_id: i64, payment_id: i64 }
///
/// async fn captured(
///     State(orders): State<Documents<Orders>>,
///     Json(event): Json<Captured>,
/// ) -> Result<Webhook<OutcomeOf<Orders>>> {
///     let pay = orders.fire(event.order_id, OrderEvent::Pay { payment_id: event.payment_id });
///     Ok(Webhook(pay.key("stripe", event.id).await?))
/// }
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
#[expect(clippy::exhaustive_structs, reason = "callers build it")]
pub struct Webhook<T>(pub T);

impl<S: StateMachine, R: Serialize> IntoResponse for Webhook<Outcome<S, R>> {
    fn into_response(self) -> Response {
        acknowledge(self.0.into_response())
    }
}

/// In the extensions of a response that tells its sender to stop retrying.
#[derive(Clone)]
struct Acknowledged;

pub(super) fn is_acknowledged(response: &Response) -> bool {
    response.extensions().get::<Acknowledged>().is_some()
}

/// Makes a 2xx of a response that spends its key or reports a parked command.
pub(super) fn acknowledge(mut response: Response) -> Response {
    let reported = Reported::by(&response);
    let is_parked = reported.is_some_and(|reported| reported.is_parked);
    if !is_parked && !reply::spends_key(&response) {
        return response;
    }
    if !response.status().is_success() {
        if let Some(reported) = reported {
            // The problem's body would name another status.
            let (plain, body) = Json(&reported.members).into_response().into_parts();
            *response.body_mut() = body;
            response.headers_mut().remove(header::CONTENT_LENGTH);
            response.headers_mut().extend(plain.headers);
        }
        succeed(&mut response, is_parked);
    }
    response.extensions_mut().insert(Acknowledged);
    response
}

/// Any receipt shows that the event was dealt with, whichever version or mode stored it.
pub(super) fn replay(receipt: Stored) -> Response {
    let mut response = reply::replay(receipt).unwrap_or_default();
    if !response.status().is_success() {
        succeed(&mut response, false);
    }
    reply::mark_replayed(&mut response);
    response
}

fn succeed(response: &mut Response, is_parked: bool) {
    response.headers_mut().remove(header::RETRY_AFTER);
    *response.status_mut() = if is_parked {
        StatusCode::ACCEPTED
    } else {
        StatusCode::OK
    };
}
