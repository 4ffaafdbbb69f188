//! State machines, with no database: their graphs, verdicts and diagrams.
//!
//! The manual's [page on machines](crate::manual::machines) has the grammar of the derive.

#[doc(hidden)]
#[path = "declaration.rs"]
pub mod __private;
mod diagram;
mod graph;
mod outcome_kind;
mod state_machine;
mod verdict;

#[cfg(feature = "svg")]
pub use diagram::Annotations;
pub use graph::{Edge, Graph};
pub use outcome_kind::OutcomeKind;
pub use state_machine::{StateMachine, Timeout, Timing};
pub use verdict::Verdict;
