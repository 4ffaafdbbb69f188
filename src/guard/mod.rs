//! Submit tokens, seen-sets, locks and row helpers.
//!
//! The manual's [page on techniques](crate::manual::techniques) says which fits which problem.

mod held;
mod locks;
pub mod rows;
mod seen;
mod stores;
mod tokens;

#[cfg(feature = "http")]
pub(crate) use held::{DEFAULT_TERM, Held, TakeResult};
pub use locks::{Lock, Locks};
pub use seen::{Seen, SeenSet};
pub use stores::Leases;
pub use tokens::{Submission, Tokens};
