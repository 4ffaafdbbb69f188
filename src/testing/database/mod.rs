//! Runs checks against a real database.
//!
//! `check` and `sending` fill in a `setup`. `application` starts three processes from it, each a
//! `world`, and does what the search asks of them. Every process passes through the `gate`.

mod application;
mod check;
mod gate;
mod outside;
mod recipient;
mod sending;
mod setup;
mod stored;
mod watched;
mod world;

pub use check::Check;
pub use outside::{Outside, OutsideError};
pub use world::World;
