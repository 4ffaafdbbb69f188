//! Why a request is not served, in words for both the API and the pages.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use onceflow::Abort;
use onceflow::http::Problem;
use sea_orm::DbErr;

use crate::domain::Refusal;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("send a valid token, as `Authorization: Bearer TOKEN`")]
    Unauthenticated,
    #[error("only {0} can do this")]
    Forbidden(&'static str),
    /// Also for another customer's order, so that its id reveals nothing.
    #[error("there is no such {0}")]
    NotFound(&'static str),
    #[error("the body is not a JSON object: {0}")]
    Malformed(String),
    /// Begins with the field's name.
    #[error("{0}")]
    Invalid(String),
    #[error("the payment is not waiting for a card; if it has just been started, try again")]
    NoCardForm,
    #[error("the payment provider cannot be reached; try again")]
    ProviderDown,
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Flow(#[from] onceflow::Error),
}

impl Error {
    /// The cause is for the log, and not for the customer.
    pub fn provider_down(error: anyhow::Error) -> Self {
        tracing::warn!(%error, "cannot reach the payment provider");
        Self::ProviderDown
    }

    pub fn problem(&self) -> Problem {
        let (status, code) = match self {
            Self::Unauthenticated => (StatusCode::UNAUTHORIZED, "unauthenticated"),
            Self::Forbidden(_) => (StatusCode::FORBIDDEN, "forbidden"),
            Self::NotFound(_) => (StatusCode::NOT_FOUND, "not_found"),
            Self::Malformed(_) => (StatusCode::BAD_REQUEST, "malformed"),
            Self::Invalid(_) => (StatusCode::UNPROCESSABLE_ENTITY, "invalid"),
            Self::Refused(_) => (StatusCode::UNPROCESSABLE_ENTITY, "refused"),
            Self::NoCardForm => (StatusCode::CONFLICT, "no_card_form"),
            Self::ProviderDown => (StatusCode::SERVICE_UNAVAILABLE, "provider_down"),
            Self::Flow(error) => return error.clone().into(),
        };
        Problem::new(status, code, self.to_string())
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        match self {
            Self::Unauthenticated => {
                ([(header::WWW_AUTHENTICATE, "Bearer")], self.problem()).into_response()
            }
            _ => self.problem().into_response(),
        }
    }
}

impl From<DbErr> for Error {
    fn from(error: DbErr) -> Self {
        Self::Flow(error.into())
    }
}

impl From<Abort<Refusal>> for Error {
    fn from(abort: Abort<Refusal>) -> Self {
        match abort {
            Abort::Refuse(refusal) => refusal.into(),
            Abort::Fail(error) => error.into(),
        }
    }
}

/// Gives axum's own plain-text rejections the same form as every other error.
pub async fn as_problem(response: Response) -> Response {
    let (status, kind) = (
        response.status(),
        response.headers().get(header::CONTENT_TYPE),
    );
    if !status.is_client_error() || kind.is_some_and(|kind| kind == "application/problem+json") {
        return response;
    }
    let body = axum::body::to_bytes(response.into_body(), 4096).await;
    let detail = match body {
        Ok(text) if !text.is_empty() => String::from_utf8_lossy(&text).into_owned(),
        _ => status.to_string(),
    };
    Problem::new(status, "rejected", detail).into_response()
}
