//! All SQL, in three parts: `connection` has connections and transactions, `tables` has a file for
//! each table, and `dialect` has a file for each database. Only the last asks which database it is
//! on.

pub(crate) mod clock;
mod connection;
mod dialect;
mod document_id;
mod sets;
mod sql;
mod tables;

#[cfg(feature = "testing")]
pub(crate) use connection::probe;
pub(crate) use connection::{Bell, Session, Settings, Store, connect, lost_race};
pub use connection::{connect_options, with_setting};
pub(crate) use dialect::inspection;
#[cfg(any(test, feature = "testing"))]
pub(crate) use dialect::offline_dialect;
#[cfg(feature = "testing")]
pub(crate) use dialect::scratch;
pub(crate) use dialect::{Dialect, Lock, LockWait, Shape};
pub(crate) use document_id::{DocumentId, value_text, whole_number};
pub(crate) use sql::{Row, Sql, sql};
pub(crate) use tables::writes::{Assumptions, WriteCounts, Writes};
pub(crate) use tables::{
    actions, activity, backlog, changes, checkpoints, delete_records, documents, due, erasure,
    history, leases, occurrences, outbox, overdue, parked, receipts, refusals, rows, search, story,
    summaries, timers, unsettled, untimely,
};
