//! Runs the engine's planning code with no database.
//!
//! `tables` holds what a database would. `simulation` reads for a plan and stores its writes, and
//! `workflow` gives it back the types that it needs. `check` and `subject` are `InMemory`.

mod check;
pub(super) mod simulation;
mod subject;
pub(super) mod tables;
pub(super) mod workflow;

pub use check::InMemory;
