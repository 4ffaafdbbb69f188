//! The two ways to run a request.
//!
//! - `shared`: many requests in one transaction. It runs none of the application's SQL, never
//!   waits long for a lock, and is split when it fails.
//! - `alone`: one request in an ordinary transaction with a deadline, because it runs the
//!   application's SQL or has met a held row.
//!
//! `scheduler` picks between them. Both go through `read`, which judges the requests, and `write`.
//! `dry` goes through `read` alone, to say what a command would do.

mod alone;
mod dry;
mod read;
mod scheduler;
mod shared;
mod write;

pub(crate) use alone::nested;
pub use dry::Prediction;
pub(crate) use dry::predict;
pub(crate) use scheduler::Scheduler;
