//! Errors and outcomes as responses.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use problem_details::ProblemDetails;
use serde::Serialize;
use serde_json::{Map, Value};

use super::Final;
use crate::{Error, Outcome, OutcomeKind, StateMachine};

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
    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.members.insert(name.into(), value.into());
        self
    }

    /// The response's status.
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// For a mistake in the server, whose cause is no business of the client's.
    pub(super) fn internal() -> Self {
        let detail = "the server failed to handle this request";
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", detail)
    }

    fn of_outcome(kind: OutcomeKind) -> Self {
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
            Error::Misuse(_) | Error::NeedsKey { .. } | Error::NotMigrated(_) => {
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

/// 200 for `Applied` and `AlreadyDone`, and otherwise a [`Problem`]: 422 for `TooLate` and
/// `Refused`, 409 for `TooEarly`, 412 for `VersionChanged` and 404 for `NotFound`. An outcome that
/// spends a key is [`Final`].
impl<S: StateMachine, R: Serialize> IntoResponse for Outcome<S, R> {
    fn into_response(self) -> Response {
        let kind = self.kind();
        let mut members = Map::from_iter([("outcome".into(), <&str>::from(kind).into())]);
        members.extend(
            self.state()
                .map(|state| ("state".into(), state.state_name().into())),
        );
        members.extend(
            self.version()
                .map(|version| ("version".into(), version.into())),
        );
        if let Self::Refused { reason, .. } = &self {
            match crate::json::to_value("a refusal", reason) {
                Ok(reason) => members.insert("reason".into(), reason),
                Err(error) => return error.into_response(),
            };
        }
        if let OutcomeKind::Applied | OutcomeKind::AlreadyDone = kind {
            return Final(Json(members)).into_response();
        }
        let mut problem = Problem::of_outcome(kind);
        problem.members.extend(members);
        match kind.spends_key() {
            true => Final(problem).into_response(),
            false => problem.into_response(),
        }
    }
}
