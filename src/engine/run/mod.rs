//! The two ways to run a request.
//!
//! - `shared`: many requests in one transaction. It runs none of the application's SQL, never
//!   waits long for a lock, and is split when it fails.
//! - `alone`: one request in an ordinary transaction with a deadline, because it runs the
//!   application's SQL or has met a held row.
//!
//! `scheduler` queues each request as a `job`, and picks between the two. Both then call `waves`,
//! which judges the requests and uses `lock` and `read` to fetch what they need, and then `write`.
//! `dry` reads and judges without locking or writing, to say what a command would do.
//!
//! A row is *held* when another transaction has locked it.

mod alone;
mod dry;
mod job;
mod lock;
mod read;
mod scheduler;
mod shared;
mod waves;
mod write;

pub(crate) use alone::nested;
pub use dry::Prediction;
pub(crate) use dry::predict;
pub(crate) use scheduler::Scheduler;
