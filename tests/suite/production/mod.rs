//! Production databases: failover, a DBA's rules, tenants, and getting along with sea-orm.

/// As `on_each_database!`, without SQLite.
macro_rules! on_each_server {
    ($($test:ident),+ $(,)?) => {
        mod servers {
            use super::*;
            on_each_database!(@ postgres, Postgres, ignore = "needs ONCEFLOW_POSTGRES_URL", $($test),+);
            on_each_database!(@ mysql, MySql, ignore = "needs ONCEFLOW_MYSQL_URL", $($test),+);
        }
    };
}

macro_rules! on_postgres {
    ($($test:ident),+ $(,)?) => {
        mod only {
            use super::*;
            on_each_database!(@ postgres, Postgres, ignore = "needs ONCEFLOW_POSTGRES_URL", $($test),+);
        }
    };
}

mod checking;
mod column_types;
mod errors;
mod failover;
mod installing;
mod long_histories;
mod network;
mod orm;
mod redis_failover;
mod row_security;
mod tenants;

use onceflow::{Error, Flow, Limits, Tx};
use sea_orm::{ConnectionTrait, Database, DbBackend, Statement};

use crate::support::{Db, own_sql};

async fn flow_with(url: &str, connections: u32, limits: Limits) -> Flow {
    let mut options = onceflow::connect_options(url);
    options.max_connections(connections);
    Flow::with_limits(Database::connect(options).await.unwrap(), limits).unwrap()
}

/// Runs a script in a transaction of the flow's.
async fn execute(flow: &Flow, sql: &str) -> Result<(), Error> {
    let work = async |tx: &Tx| Ok(tx.execute_unprepared(sql).await.map(drop)?);
    flow.transaction(work).await
}

/// The one value that a query gives.
async fn value<T: sea_orm::TryGetable>(db: &impl ConnectionTrait, query: &str) -> T {
    let query = Statement::from_string(db.get_database_backend(), query);
    let row = db.query_one_raw(query).await.unwrap().unwrap();
    row.try_get_by_index(0).unwrap()
}

/// Picks the SQL for the server that a test is on.
fn either<'a>(db: &Db, postgres: &'a str, mysql: &'a str) -> &'a str {
    match db.backend {
        DbBackend::Postgres => postgres,
        _ => mysql,
    }
}

/// The name of the test's database, which no other test has.
async fn database_name(db: &Db) -> String {
    let query = either(
        db,
        "SELECT CAST(current_database() AS text)",
        "SELECT DATABASE()",
    );
    value(&own_sql(&db.flow), query).await
}
