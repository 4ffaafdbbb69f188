//! What the kit checks.

use super::observation::RowDifference;

/// What the kit checks. It prints as a sentence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[non_exhaustive]
pub enum Law {
    /// A repeated or retried delivery leaves the database as a single one does.
    #[strum(to_string = "a repeated delivery leaves the database as a single one does")]
    Once,
    /// A key that has had a final reply gets that reply again.
    #[strum(to_string = "a replay returns the first result")]
    Replay,
    /// A document's history is a legal path that ends at its stored state.
    #[strum(to_string = "history is a legal path that ends at the stored state")]
    History,
    /// Raced commands and workers give the replies and the rows of some serial order.
    #[strum(to_string = "raced commands equal some serial order")]
    Serial,
    /// No effect is doubled or lost, in the outbox or `Outside`.
    #[strum(to_string = "each transition's effects exist once")]
    Effects,
    /// No request, fact or outside call is taken for a repeat of a different one.
    #[strum(to_string = "different requests are told apart")]
    Distinct,
    /// Every fact that was answered is applied, compensated, listed for a person, or parked.
    #[strum(to_string = "every fact is applied, compensated or listed")]
    Facts,
    /// Your own invariants hold.
    #[strum(to_string = "your invariants hold")]
    Invariant,
    /// When asked for: every order of delivery ends in the same place.
    #[strum(to_string = "every order of delivery ends in the same place")]
    AnyOrder,
    /// When asked for: the run takes every edge.
    #[strum(to_string = "the run takes every edge")]
    EveryEdge,
    /// No command panics, hangs, or meets an error that no retry can mend.
    #[strum(to_string = "every command gets an answer")]
    Answers,
    /// Two calm runs of the same commands agree. The other laws rest on this.
    #[strum(to_string = "two identical runs end alike")]
    Deterministic,
    /// The check itself can run: its settings, database and set-up are sound.
    #[strum(to_string = "the check can run")]
    Runs,
}

impl Law {
    /// The first line of a finding, which says what went wrong.
    pub(crate) fn headline(self) -> &'static str {
        match self {
            Self::Once => {
                "Work that was repeated or retried did not end as it does when done once."
            }
            Self::Replay => "A repeated request did not get its first reply again.",
            Self::History => "A document's history does not lead to its state.",
            Self::Serial => "A race ended in a way that no serial order does.",
            Self::Effects => "An effect was doubled or lost.",
            Self::Distinct => "One request was taken for a repeat of another.",
            Self::Facts => "A fact was neither applied, compensated nor listed for a person.",
            Self::Invariant => "One of your invariants does not hold.",
            Self::AnyOrder => "The result depends on the order of delivery.",
            Self::EveryEdge => "Some edges were never taken.",
            Self::Answers => "Some work panicked, hung, or failed in a way that no retry can mend.",
            Self::Deterministic => "Two runs of the same commands ended differently.",
            Self::Runs => "The check could not run.",
        }
    }
}

/// A law that one run has broken.
#[derive(Clone)]
pub(crate) struct Breach {
    pub law: Law,
    pub detail: String,
    /// How the run's rows differ from the expected ones, if that is what shows the breach.
    pub rows: Vec<RowDifference>,
}

impl Breach {
    pub fn new(law: Law, detail: impl Into<String>) -> Self {
        Self {
            law,
            detail: detail.into(),
            rows: Vec::new(),
        }
    }

    /// The breach of an invariant that gave `result`, unless it holds.
    pub fn of_invariant(name: &str, result: Result<bool, String>) -> Option<Self> {
        let detail = match result {
            Ok(true) => return None,
            Ok(false) => format!("It is not true that {name}."),
            Err(why) => format!("The check that {name} failed: {why}"),
        };
        Some(Self::new(Law::Invariant, detail))
    }
}
