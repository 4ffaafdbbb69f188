//! What a document's history can prove. Its *trail* is a count of the edges that it has taken.

use std::collections::HashMap;

use crate::store::history::{Cause, Tally};

/// The edges that a document has taken. States and events are as stored.
pub(super) struct Trail<'a>(pub Vec<&'a Tally>);

impl Trail<'_> {
    pub fn shows(&self, event: &str) -> bool {
        self.0.iter().any(|edge| edge.event == event)
    }

    /// Whether the event was applied with no occurrence to tell which one it was.
    pub fn shows_unnamed(&self, event: &str) -> bool {
        self.0
            .iter()
            .any(|edge| edge.event == event && !edge.has_occurrence)
    }

    /// Whether a timeout has fired the event, and left the document in `state`.
    pub fn shows_timeout_in(&self, event: &str, state: &str) -> bool {
        let mut timeouts = self.0.iter().filter(|edge| edge.cause == Cause::Timeout);
        timeouts.any(|edge| edge.event == event && edge.from == state && edge.to == state)
    }

    pub fn shows_creation(&self) -> bool {
        self.0.iter().any(|edge| edge.cause == Cause::Create)
    }

    pub fn has_been_in(&self, state: &str) -> bool {
        let left = |edge: &Tally| edge.cause != Cause::Create && edge.from == state;
        self.0.iter().any(|edge| edge.to == state || left(edge))
    }

    pub fn was_forced_into(&self, mut states: impl FnMut(&str) -> bool) -> bool {
        self.0
            .iter()
            .any(|edge| edge.cause == Cause::Force && states(&edge.to))
    }

    /// Whether the edges form a path from `initial` to `current`. They do not if the row was
    /// adopted, or was moved by other code. The test is that, but for its two ends, a path leaves
    /// each state as often as it enters it.
    pub fn is_whole(&self, initial: &str, current: &str) -> bool {
        let mut entered = HashMap::from([(initial, 1)]);
        *entered.entry(current).or_default() -= 1;
        for edge in self.0.iter().filter(|edge| edge.cause != Cause::Create) {
            *entered.entry(&edge.to).or_default() += edge.times;
            *entered.entry(&edge.from).or_default() -= edge.times;
        }
        entered.values().all(|&surplus| surplus == 0)
    }
}
