//! The names of the seven outcomes.

use serde::{Deserialize, Serialize};

/// What became of a command, without the details that an `Outcome` carries.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[expect(clippy::exhaustive_enums, reason = "callers must handle every case")]
pub enum OutcomeKind {
    /// The transition happened.
    Applied,
    /// The document has had this event, or stands where it leads.
    AlreadyDone,
    /// It did not happen, and now cannot.
    TooLate,
    /// A rule said no.
    Refused,
    /// It is not legal now, and may become so.
    TooEarly,
    /// The expected version is not the stored one.
    VersionChanged,
    /// There is no such document, perhaps not yet.
    NotFound,
}

impl OutcomeKind {
    /// Whether this outcome is final: its key is spent, and a retry replays it.
    pub fn spends_key(self) -> bool {
        matches!(
            self,
            Self::Applied | Self::AlreadyDone | Self::TooLate | Self::Refused
        )
    }
}
