//! The property-testing kit, and the engine under it.

mod alarms;
mod comparing;
mod exhaustive;
mod laws;
mod orders;
mod planted;
mod real_graphs;
mod scratch;
