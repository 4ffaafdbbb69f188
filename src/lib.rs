// The README's blocks are one program, which docs/my_app tests, so doctests do not get it.
#![cfg_attr(all(doc, not(doctest)), doc = onceflow_derive::manual_page!("README.md"))]
#![cfg_attr(
    any(not(doc), doctest),
    doc = "State machines for orders and payments that take effect once."
)]
// With no database, machines and the memory and Redis guards work, and no `Flow` can be made.
#![cfg_attr(
    not(any(feature = "sqlite", feature = "postgres", feature = "mysql")),
    allow(unused)
)]
// These guard the public API. In Cargo.toml they would also apply to the tests and the examples.
#![warn(
    missing_debug_implementations,
    unnameable_types,
    clippy::exhaustive_enums,
    clippy::exhaustive_structs,
    clippy::return_self_not_must_use
)]

// The derive writes `::onceflow::…`, which must also resolve inside this crate.
extern crate self as onceflow;

pub mod admin;
mod engine;
mod error;
mod flow;
pub mod guard;
#[cfg(feature = "http")]
pub mod http;
mod json;
mod limits;
pub mod machine;
#[cfg(any(doc, doctest))]
pub mod manual;
mod queue;
mod store;
#[cfg(feature = "testing")]
pub mod testing;
mod tx;

pub use onceflow_derive::StateMachine;
pub use onceflow_migrations as migrations;
pub use sea_orm;

pub use engine::{
    Abort, ActiveOf, Change, ColumnOf, Compensation, Deadline, EventOf, Fire, IdOf, Never, Outcome,
    OutcomeOf, Prediction, RowOf, Step, Workflow,
};
pub use error::{Error, ErrorSource, Refusal, Result};
pub use flow::{
    Adoption, Backlog, Channel, Checkup, DeadLetter, Delivery, Documents, DryRun, Emitted, Failing,
    Flow, NextCommand, Notification, Outcomes, Parked, Problem, ProblemKind, Progress, Pruned,
    Retention, StateCount, Sweep, Timer, Transition, Unsettled, Untimely, Workers,
};
pub use limits::Limits;
pub use machine::{OutcomeKind, StateMachine};
pub use queue::Failure;
pub use store::history::Cause;
pub use store::outbox::Fate;
pub use store::receipts::Key;
pub use store::unsettled::Why;
pub use store::{connect_options, with_setting};
pub use tx::{Metadata, Once, Receipt, Savepoint, Tx, with_metadata};

/// A moment on the store's clock.
pub type Time = chrono::DateTime<chrono::Utc>;

/// No lock in this crate is held across code that can leave its data half changed.
pub(crate) fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
