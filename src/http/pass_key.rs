//! The mode with no transaction: the handler's own command or create spends the key.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

use super::admitted::Admitted;
use super::extract::RequestKey;
use super::outcome::Reported;
use super::reply;
use super::service::Inner;

pub(super) async fn run(inner: impl Inner, request: &Admitted) -> Response {
    let mut response = request.handle(inner, RequestKey(request.key.clone())).await;
    let status = response.status();
    if let Some(reported) = Reported::by(&response) {
        if reported.is_replay {
            reply::mark_replayed(&mut response);
        }
        return response;
    }
    // The key may hold a reply from before the route was in this mode. The handler then met
    // `KeyReused`, and could have made any failure of that. Looking only now keeps the read off
    // the usual path, and away from a store that is already overloaded.
    if !reply::is_failure(&response) || status == StatusCode::SERVICE_UNAVAILABLE {
        return response;
    }
    match request.receipt().await {
        // A command's receipt must not hide a later failure of the handler that sent it.
        Ok(Some(receipt))
            if reply::is_reply(&receipt) || status == StatusCode::UNPROCESSABLE_ENTITY =>
        {
            request.replay(receipt).unwrap_or(response)
        }
        Err(error) if error.is_retryable() => error.into_response(),
        _ => response,
    }
}
