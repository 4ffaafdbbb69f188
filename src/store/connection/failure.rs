//! Sorts the databases' errors by what should happen next.

use sea_orm::{DbErr, RuntimeErr};
use sqlx::error::DatabaseError;

use crate::Error;
use crate::store::dialect;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::store) enum DbFailure {
    /// A lock could not be had in time.
    LockWait,
    /// A deadlock, a serialization failure, or a table that changed under a prepared statement.
    Conflict,
    /// The server takes no writes, as after a failover that has made it a replica.
    ReadOnly,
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
        match DbFailure::of(&error) {
            DbFailure::LockWait | DbFailure::Conflict => Self::Conflict(error.into()),
            DbFailure::ReadOnly => Self::Unavailable(error.into()),
            DbFailure::Disconnected => Self::Disconnected(error),
            // The code says that a table is missing, and only the message says which.
            DbFailure::MissingTable if error.to_string().contains("onceflow_") => {
                Self::NotMigrated(error)
            }
            _ if matches!(error, DbErr::ConnectionAcquire(_)) => Self::Unavailable(error.into()),
            _ => Self::Database(error),
        }
    }
}

impl DbFailure {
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
    match DbFailure::of(&error) {
        DbFailure::LockWait | DbFailure::Conflict | DbFailure::ReadOnly => error.into(),
        _ if refused => error.into(),
        _ => Error::CommitUnknown(error),
    }
}

/// Whether an error is a duplicate in one of onceflow's own tables. PostgreSQL names the table. The
/// others run each statement by itself, so the one that failed tells.
pub(super) fn is_own_duplicate(error: &DbErr, is_own_statement: bool) -> bool {
    let table = database_error(error).and_then(DatabaseError::table);
    DbFailure::of(error) == DbFailure::Duplicate
        && table.map_or(is_own_statement, |table| table.starts_with("onceflow_"))
}

/// One of the driver's errors, as sea-orm would report it.
pub(super) fn from_driver(_error: sqlx::Error) -> DbErr {
    #[cfg(any(feature = "sqlite", feature = "postgres", feature = "mysql"))]
    return DbErr::Exec(RuntimeErr::SqlxError(_error.into()));
    #[cfg(not(any(feature = "sqlite", feature = "postgres", feature = "mysql")))]
    super::pool::no_driver()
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
