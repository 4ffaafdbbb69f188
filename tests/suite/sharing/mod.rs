//! Links, and the promise that sharing a transaction changes nothing.

/// As `on_each_database!`, for behaviour that only the named databases have.
macro_rules! only_on {
    (sqlite: $($test:ident),+ $(,)?) => {
        mod only_sqlite {
            use super::*;
            on_each_database!(@ sqlite, Sqlite, cfg(test), $($test),+);
        }
    };
    (postgres: $($test:ident),+ $(,)?) => {
        mod only_postgres {
            use super::*;
            on_each_database!(@ postgres, Postgres, ignore = "needs ONCEFLOW_POSTGRES_URL", $($test),+);
        }
    };
    (mysql: $($test:ident),+ $(,)?) => {
        mod only_mysql {
            use super::*;
            on_each_database!(@ mysql, MySql, ignore = "needs ONCEFLOW_MYSQL_URL", $($test),+);
        }
    };
}

mod bank;
mod callers;
mod columns;
mod constraints;
mod creates;
mod failing_links;
mod hooks;
mod jobs;
mod links;
mod observe;
mod one_row;
mod races;
mod schema;
mod serial;
mod settings;
mod shop;
mod triggers;
