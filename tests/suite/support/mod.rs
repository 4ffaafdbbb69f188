//! A fresh database for each test.

mod own_sql;
pub mod servers;
#[macro_use]
pub mod stores;

use futures_util::future::LocalBoxFuture;
use onceflow::Flow;
use onceflow::migrations::{Migrator, MigratorTrait};
use sea_orm::{
    ConnectionTrait, Database, DbBackend, EntityTrait, Schema, Statement, TransactionTrait,
};

pub use own_sql::own_sql;

/// Makes a test for each database out of each `async fn name(db: &Db)`.
macro_rules! on_each_database {
    ($($test:ident),+ $(,)?) => {
        on_each_database!(@ sqlite, Sqlite, cfg(test), $($test),+);
        on_each_database!(@ postgres, Postgres, ignore = "needs ONCEFLOW_POSTGRES_URL", $($test),+);
        on_each_database!(@ mysql, MySql, ignore = "needs ONCEFLOW_MYSQL_URL", $($test),+);
    };
    (@ $module:ident, $backend:ident, $attribute:meta, $($test:ident),+) => {
        mod $module {
            $(
                #[test]
                #[$attribute]
                fn $test() {
                    $crate::support::run(sea_orm::DbBackend::$backend, |db| Box::pin(super::$test(db)));
                }
            )+
        }
    };
}

/// Declares an entity with no relations in a module of its own.
macro_rules! entity {
    ($module:ident, $(#[$attribute:meta])* { $($fields:tt)* }) => {
        pub mod $module {
            use sea_orm::entity::prelude::*;

            #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
            $(#[$attribute])*
            pub struct Model { $($fields)* }

            #[derive(Debug, EnumIter, DeriveRelation)]
            pub enum Relation {}

            impl ActiveModelBehavior for ActiveModel {}
        }
    };
}

pub struct Db {
    pub url: String,
    pub backend: DbBackend,
    /// Migrated, with no workflow registered.
    pub flow: Flow,
}

impl Db {
    /// Another pool and engine on the same database, as a second process would have.
    pub async fn process(&self) -> Flow {
        Flow::connect(&self.url).await.unwrap()
    }

    pub async fn create_table<E: EntityTrait>(&self, entity: E) {
        let create = Schema::new(self.backend).create_table_from_entity(entity);
        own_sql(&self.flow).execute(&create).await.unwrap();
    }

    pub async fn execute(&self, sql: &str) {
        self.flow.db().execute_unprepared(sql).await.unwrap();
    }

    /// Drops onceflow's tables, apart from its list of migrations.
    pub async fn undo_migrations(&self) {
        let txn = self.flow.db().begin().await.unwrap();
        Migrator::down(&txn, None).await.unwrap();
        txn.commit().await.unwrap();
    }

    pub async fn is_galera(&self) -> bool {
        let on = "SHOW VARIABLES WHERE Variable_name = 'wsrep_on' AND Value = 'ON'";
        let on = Statement::from_string(self.backend, on);
        self.backend == DbBackend::MySql
            && own_sql(&self.flow)
                .query_one_raw(on)
                .await
                .unwrap()
                .is_some()
    }

    /// `from` is a table's name, perhaps with a WHERE.
    pub async fn count(&self, from: &str) -> i64 {
        let count = Statement::from_string(self.backend, format!("SELECT COUNT(*) FROM {from}"));
        let row = own_sql(&self.flow)
            .query_one_raw(count)
            .await
            .unwrap()
            .unwrap();
        row.try_get_by_index(0).unwrap()
    }
}

pub fn run(backend: DbBackend, test: impl FnOnce(&Db) -> LocalBoxFuture<'_, ()>) {
    let server = match backend {
        DbBackend::Postgres => Some("ONCEFLOW_POSTGRES_URL"),
        DbBackend::MySql => Some("ONCEFLOW_MYSQL_URL"),
        _ => None,
    };
    let server =
        server.map(|name| std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set")));
    let (folder, name) = (
        tempfile::tempdir().unwrap(),
        format!("test_{}", uuid::Uuid::new_v4().simple()),
    );
    let url = match &server {
        Some(server) => {
            let (path, query) = server.split_at(server.find('?').unwrap_or(server.len()));
            format!("{}/{name}{query}", path.rsplit_once('/').unwrap().0)
        }
        None => format!("sqlite://{}/test.db?mode=rwc", folder.path().display()),
    };
    let administer = |sql: String| {
        let Some(server) = &server else { return };
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let admin = Database::connect(server).await.unwrap();
            admin.execute_unprepared(&sql).await.unwrap();
            admin.close().await.unwrap();
        });
    };

    administer(format!("CREATE DATABASE {name}"));
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let flow = Flow::connect(&url).await.unwrap();
        flow.migrate().await.unwrap();
        let db = Db { url, backend, flow };
        let hang = std::time::Duration::from_secs(600);
        tokio::time::timeout(hang, test(&db))
            .await
            .expect("the test hangs");
    });
    if backend == DbBackend::Postgres {
        // PostgreSQL 12 has no `DROP DATABASE … WITH (FORCE)`.
        administer(format!(
            "ALTER DATABASE {name} ALLOW_CONNECTIONS false; \
             SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'"
        ));
    }
    administer(format!("DROP DATABASE {name}"));
}
