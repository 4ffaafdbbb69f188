//! The two ways to run a request.
//!
//! - `shared`: many requests in one transaction. It runs none of the application's SQL, never
//!   waits long for a lock, and is split when it fails.
//! - `alone`: one request in an ordinary transaction with a deadline, because it runs the
//!   application's SQL or has met a held row.
//!
//! `scheduler` picks between them. Both go through `read`, which judges the requests, and `write`.

mod alone;
mod read;
mod scheduler;
mod shared;
mod write;

pub(crate) use alone::nested;
pub(crate) use scheduler::Scheduler;
