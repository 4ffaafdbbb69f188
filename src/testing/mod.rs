//! Property tests for your workflows, handlers and workers.
//!
//! [`Check`] repeats, reorders, races and interrupts their work on a real database, and [`InMemory`]
//! does the same to one document's rules. [`Exhaustive`] tries every interleaving of a small
//! scenario. The manual's [page on testing](crate::manual::testing) shows each.

// `search` draws cases and judges them, without knowing what it runs them on. `database` runs them
// on a real database, for `Check`. `memory` runs them on the engine's planning code, for `InMemory`,
// and `exhaustive` builds on that. The files here are what those four share.
mod coverage;
mod database;
mod dice;
mod exhaustive;
mod fallible;
mod finding;
mod keys;
mod law;
mod mask;
mod memory;
mod money;
mod observation;
mod search;
mod strategies;

pub use proptest;

pub use coverage::Coverage;
pub use database::{Check, Outside, OutsideError, World};
pub use exhaustive::{Exhaustive, Explored, Handling, Snapshot};
pub use fallible::Fallible;
pub use finding::Finding;
pub use law::Law;
pub use memory::InMemory;
pub use strategies::{unit_events, walks};
