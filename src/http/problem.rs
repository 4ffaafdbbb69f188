//! Errors as responses.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use problem_details::ProblemDetails;
use serde_json::{Map, Value};

use crate::{Error, OutcomeKind};

/// An `application/problem+json` response (RFC 9457), with a `code` for programs to match on.
///
/// A 409 or a 503 means "try again", and carries `Retry-After`.
///
/// ```
/// # use axum::http::StatusCode;
/// # use onceflow::http::Problem;
/// Problem::new(StatusCode::UNPROCESSABLE_ENTITY, "sold_out", "Only 2 are left.").with("left", 2);
/// ```
#[derive(Clone, Debug)]
pub struct Problem {
    status: StatusCode,
    detail: String,
    members: Map<String, Value>,
}

impl Problem {
    /// `detail` is for people.
    pub fn new(status: StatusCode, code: &str, detail: impl Into<String>) -> Self {
        Self {
            status,
            detail: detail.into(),
            members: Map::from_iter([("code".into(), code.into())]),
        }
    }

    /// Adds a member to the body.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.members.insert(name.into(), value.into());
        self
    }

    /// The response's status.
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// For a mistake in the server, whose cause is no business of the client's.
    fn internal() -> Self {
        let detail = "the server failed to handle this request";
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", detail)
    }

    pub(super) fn of_outcome(kind: OutcomeKind) -> Self {
        use {OutcomeKind::*, StatusCode as Status};
        let (status, detail) = match kind {
            Applied | AlreadyDone => (Status::UNPROCESSABLE_ENTITY, "this was already done"),
            TooLate => (Status::UNPROCESSABLE_ENTITY, "this can no longer be done"),
            Refused => (Status::UNPROCESSABLE_ENTITY, "a rule refused this"),
            TooEarly => (Status::CONFLICT, "this cannot be done yet; try again"),
            VersionChanged => (Status::PRECONDITION_FAILED, "the document has changed"),
            NotFound => (Status::NOT_FOUND, "there is no such document"),
        };
        Self::new(status, kind.into(), detail)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let body = ProblemDetails::from_status_code(self.status)
            .with_detail(self.detail)
            .with_extensions(self.members);
        let content_type = [(header::CONTENT_TYPE, "application/problem+json")];
        let mut response = (self.status, content_type, Json(body)).into_response();
        if let StatusCode::CONFLICT | StatusCode::SERVICE_UNAVAILABLE = self.status {
            let headers = response.headers_mut();
            headers.insert(header::RETRY_AFTER, HeaderValue::from(1));
        }
        response
    }
}

/// A database's messages can quote data, so they reach neither the client nor the log.
impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let told = |status| Self::new(status, error.name(), error.to_string());
        match &error {
            Error::NotApplied(outcome) | Error::Unspent { outcome, .. } => {
                Self::of_outcome(*outcome)
            }
            Error::KeyReused | Error::TokenRejected | Error::Amount(_) | Error::Limit { .. } => {
                told(StatusCode::UNPROCESSABLE_ENTITY)
            }
            Error::NotAllowed(refusal) => {
                told(StatusCode::FORBIDDEN).with("reason", refusal.reason().clone())
            }
            Error::Erased => told(StatusCode::GONE),
            Error::Refused(refusal) => {
                Self::of_outcome(OutcomeKind::Refused).with("reason", refusal.reason().clone())
            }
            Error::IdReused { .. } => {
                let detail = "this id belonged to an earlier document; send a new one";
                Self::new(StatusCode::UNPROCESSABLE_ENTITY, error.name(), detail)
            }
            Error::RowMissing { .. } => {
                let detail = "a row that this request needs does not exist";
                Self::new(StatusCode::NOT_FOUND, error.name(), detail)
            }
            // Though it is retryable, it is the handler that has to change.
            Error::CompensationUndone { .. } => {
                tracing::error!(%error, "a request failed");
                Self::internal().with("code", error.name())
            }
            Error::InFlight | Error::LockHeld | Error::LockLost => told(StatusCode::CONFLICT),
            Error::Conflict(_) => {
                let detail = "this request conflicts with another one; try again";
                Self::new(StatusCode::CONFLICT, error.name(), detail)
            }
            _ if error.is_retryable() => {
                tracing::warn!(error = error.name(), "a request could not be served");
                let detail = "the service is unavailable; try again with the same key";
                Self::new(StatusCode::SERVICE_UNAVAILABLE, error.name(), detail)
            }
            Error::Misuse(_)
            | Error::NeedsKey { .. }
            | Error::NeedsOwner { .. }
            | Error::NotMigrated(_) => {
                tracing::error!(%error, "a request failed");
                Self::internal()
            }
            _ => {
                tracing::error!(error = error.name(), "a request failed");
                Self::internal()
            }
        }
    }
}

/// A [`Problem`]. It is never final, so the key stays free.
impl IntoResponse for Error {
    fn into_response(self) -> Response {
        Problem::from(self).into_response()
    }
}
