//! Sorts the databases' errors by what should happen next.

use sea_orm::{DbErr, RuntimeErr};
use sqlx::error::DatabaseError;

use crate::Error;
use crate::store::dialect;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::store) enum Failure {
    /// A lock could not be had in time.
    LockWait,
    /// A deadlock or a serialization failure.
    Conflict,
    Disconnected,
    MissingTable,
    Duplicate,
    /// The database refused the statement for some other reason.
    Refused,
    /// The error is not the database's.
    Local,
}

impl From<DbErr> for Error {
    fn from(error: DbErr) -> Self {
        match Failure::of(&error) {
            Failure::LockWait | Failure::Conflict => Self::Conflict(error.to_string()),
            Failure::Disconnected => Self::Disconnected(error),
            Failure::MissingTable if error.to_string().contains("onceflow_") => {
                Self::NotMigrated(error)
            }
            _ if matches!(error, DbErr::ConnectionAcquire(_)) => {
                Self::Unavailable(error.to_string())
            }
            _ => Self::Database(error),
        }
    }
}

impl Failure {
    pub fn of(error: &DbErr) -> Self {
        match driver_error(error) {
            Some(sqlx::Error::Database(error)) if error.is_unique_violation() => Self::Duplicate,
            Some(sqlx::Error::Database(error)) => dialect::classify(&**error),
            Some(
                sqlx::Error::Io(_)
                | sqlx::Error::Tls(_)
                | sqlx::Error::Protocol(_)
                | sqlx::Error::WorkerCrashed,
            ) => Self::Disconnected,
            _ => Self::Local,
        }
    }
}

/// Reads an error from COMMIT. Only an answer that says so proves that nothing was committed.
pub(super) fn at_commit(error: DbErr) -> Error {
    let refused = database_error(&error).is_some_and(dialect::refuses_commit);
    match Failure::of(&error) {
        Failure::LockWait | Failure::Conflict => error.into(),
        _ if refused => error.into(),
        _ => Error::CommitUnknown(error),
    }
}

/// Whether a duplicate is in an index of the application's. onceflow's only unique indexes are
/// primary keys, and it never changes the primary key of a document.
pub(super) fn names_foreign_index(error: &DbErr) -> bool {
    database_error(error).is_some_and(|error| match error.table() {
        Some(table) => !table.starts_with("onceflow_"),
        None => !error.message().contains("PRIMARY") && !error.message().contains("onceflow_"),
    })
}

fn database_error(error: &DbErr) -> Option<&dyn DatabaseError> {
    driver_error(error)?.as_database_error()
}

fn driver_error(error: &DbErr) -> Option<&sqlx::Error> {
    match error {
        #[cfg(any(feature = "sqlite", feature = "postgres", feature = "mysql"))]
        DbErr::Conn(RuntimeErr::SqlxError(error))
        | DbErr::Exec(RuntimeErr::SqlxError(error))
        | DbErr::Query(RuntimeErr::SqlxError(error)) => Some(error),
        _ => None,
    }
}
