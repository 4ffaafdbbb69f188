//! Outcomes as responses.

use axum::Json;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::{Map, Value};

use super::problem::Problem;
use crate::{Outcome, OutcomeKind, StateMachine, json};

/// In the extensions of a response that reports an outcome. It is never sent.
#[derive(Clone)]
pub(super) struct Reported {
    pub kind: OutcomeKind,
    pub is_parked: bool,
    pub is_replay: bool,
    /// What the body says of the outcome.
    pub members: Map<String, Value>,
}

impl Reported {
    pub fn by(response: &Response) -> Option<&Self> {
        response.extensions().get()
    }
}

/// 200 for `Applied` and `AlreadyDone`, and otherwise a [`Problem`]: 422 for `TooLate` and
/// `Refused`, 409 for `TooEarly`, 412 for `VersionChanged` and 404 for `NotFound`.
///
/// An outcome that spends a key commits the handler's transaction, as [`Final`](super::Final) does.
/// The response does not say whether a command was parked, which would tell a missing document from
/// another owner's. For a sender that should know, see [`Webhook`](super::Webhook).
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
            match json::to_value("a refusal", reason) {
                Ok(reason) => members.insert("reason".into(), reason),
                Err(error) => return error.into_response(),
            };
        }
        let mut response = match kind {
            OutcomeKind::Applied | OutcomeKind::AlreadyDone => Json(&members).into_response(),
            _ => (members.iter())
                .fold(Problem::of_outcome(kind), |problem, (name, value)| {
                    problem.with(name, value.clone())
                })
                .into_response(),
        };
        response.extensions_mut().insert(Reported {
            kind,
            is_parked: self.is_parked(),
            is_replay: self.is_replay(),
            members,
        });
        response
    }
}
