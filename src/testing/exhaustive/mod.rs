//! Tries every interleaving of a small scenario, in memory.
//!
//! `check` builds the scenario. `moves` says what can happen next in a state, using `message` and
//! `handling`. `states` numbers the states and remembers each move's result, and `explore` visits
//! them breadth first, so that the first breach that it meets is a shortest one.

mod check;
mod explore;
mod handling;
mod message;
mod moves;
mod snapshot;
mod states;

pub use check::Exhaustive;
pub use explore::Explored;
pub use handling::Handling;
pub use snapshot::Snapshot;
