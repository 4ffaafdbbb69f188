//! A database that the testing kit creates for itself, and drops. It touches no other.

mod catalog;
mod contents;
mod probed;
pub(crate) mod queue;

use sea_orm::{
    ConnectOptions, ConnectionTrait, Database, DatabaseConnection, DbBackend, EntityTrait, Schema,
    Statement,
};
use sqlx::sqlite::{SqliteJournalMode, SqliteSynchronous};
use tempfile::TempDir;

pub(crate) use contents::{Contents, GENERATED_IDS, StoredRow};

use crate::store::probe::Probe;
use crate::{Error, Result};

pub(crate) enum Scratch {
    File(TempDir),
    Server {
        url: String,
        name: String,
        /// Connected to the database that the URL names, only to create and drop the other.
        admin: DatabaseConnection,
    },
}

impl Scratch {
    /// A SQLite URL stands for a temporary file: the file that it names is never opened.
    pub async fn create(url: &str) -> Result<Self> {
        let url = url.trim();
        let (scheme, rest) = url.split_once(':').unwrap_or_default();
        let url = match scheme.to_ascii_lowercase().as_str() {
            "sqlite" => return Ok(Self::File(tempfile::tempdir().map_err(Error::other)?)),
            "postgres" | "postgresql" if cfg!(feature = "postgres") => format!("postgres:{rest}"),
            "mysql" | "mariadb" if cfg!(feature = "mysql") => format!("mysql:{rest}"),
            _ => {
                return Err(Error::Misuse(
                    "the URL must start with `sqlite:`, `postgres:` or `mysql:`, and onceflow's \
                     feature for that database must be on"
                        .into(),
                ));
            }
        };
        let admin = open(crate::store::connect_options(&url)).await?;
        let name = format!("onceflow_kit_{}", uuid::Uuid::new_v4().simple());
        let create = format!("CREATE DATABASE {name}");
        admin.execute_unprepared(&create).await.map_err(|error| {
            Error::Misuse(format!(
                "the kit works in a database of its own, and could not create one: {error}"
            ))
        })?;
        Ok(Self::Server { url, name, admin })
    }

    /// A pool on the scratch database. Nothing in it needs to survive a power cut.
    pub async fn connect(&self, probe: Option<Probe>) -> Result<DatabaseConnection> {
        let mut options = crate::store::connect_options(match self {
            Self::File(_) => "sqlite://scratch",
            Self::Server { url, .. } => url,
        });
        match self {
            Self::File(folder) => {
                let (file, is_application) = (folder.path().join("scratch.db"), probe.is_some());
                options.map_sqlx_sqlite_opts(move |options| {
                    options
                        .filename(&file)
                        .create_if_missing(true)
                        .journal_mode(SqliteJournalMode::Wal)
                        .synchronous(SqliteSynchronous::Off)
                        .foreign_keys(is_application)
                });
            }
            #[cfg_attr(not(any(feature = "postgres", feature = "mysql")), expect(unused))]
            Self::Server { name, .. } => {
                #[cfg(feature = "postgres")]
                options.map_sqlx_postgres_opts({
                    let name = name.clone();
                    move |options| {
                        let options = options.database(&name);
                        options.options([("synchronous_commit", "off")])
                    }
                });
                #[cfg(feature = "mysql")]
                options.map_sqlx_mysql_opts({
                    let name = name.clone();
                    move |options| options.database(&name)
                });
            }
        }
        match probe {
            Some(probe) => {
                #[cfg(feature = "postgres")]
                options.map_sqlx_postgres_pool_opts(probed::postgres(probe.clone()));
                #[cfg(feature = "mysql")]
                options.map_sqlx_mysql_pool_opts(probed::mysql(probe.clone()));
                options.map_sqlx_sqlite_pool_opts(probed::sqlite(probe))
            }
            None => options.max_connections(1),
        };
        let db = open(options).await?;
        self.check_is_scratch(&db).await?;
        Ok(db)
    }

    /// A proxy can send every connection to one database, whatever name it asks for.
    async fn check_is_scratch(&self, db: &DatabaseConnection) -> Result<()> {
        let Self::Server { name, .. } = self else {
            return Ok(());
        };
        let current = match db.get_database_backend() {
            DbBackend::Postgres => "SELECT current_database()::text",
            _ => "SELECT CAST(DATABASE() AS CHAR)",
        };
        match texts(db, current).await?.first() == Some(name) {
            true => Ok(()),
            false => Err(Error::Misuse(
                "the server gave the kit another database than its own; connect without a proxy"
                    .into(),
            )),
        }
    }

    pub async fn remove(self, pools: Vec<DatabaseConnection>) -> Result<()> {
        // Closing waits for every connection, and the code under test may have leaked one.
        let closing = futures_util::future::join_all(pools.into_iter().map(|pool| pool.close()));
        _ = tokio::time::timeout(std::time::Duration::from_secs(5), closing).await;
        let Self::Server { name, admin, .. } = self else {
            return Ok(());
        };
        let drop = match admin.get_database_backend() {
            DbBackend::Postgres => format!("DROP DATABASE {name} WITH (FORCE)"),
            _ => format!("DROP DATABASE {name}"),
        };
        admin.execute_unprepared(&drop).await?;
        Ok(admin.close().await?)
    }
}

async fn open(options: ConnectOptions) -> Result<DatabaseConnection> {
    let url = options.get_url().to_owned();
    // sea-orm quotes a URL that it cannot use, password and all.
    let unavailable =
        |error: sea_orm::DbErr| Error::Unavailable(error.to_string().replace(&url, "…").into());
    Database::connect(options).await.map_err(unavailable)
}

/// The first column of each row.
async fn texts(db: &DatabaseConnection, query: &str) -> Result<Vec<String>> {
    let statement = Statement::from_string(db.get_database_backend(), query);
    let rows = db.query_all_raw(statement).await?;
    let texts = rows.iter().map(|row| row.try_get_by_index(0));
    Ok(texts.collect::<Result<_, _>>()?)
}

/// Whether another connection to a server's scratch database is waiting for a lock. MySQL tells that
/// only to privileged users, so there any statement that is still running counts.
pub(crate) async fn has_lock_wait(db: &DatabaseConnection) -> Result<bool> {
    let waiting = match db.get_database_backend() {
        DbBackend::Postgres => {
            "SELECT 'waits' FROM pg_stat_activity \
             WHERE datname = current_database() AND wait_event_type = 'Lock'"
        }
        _ => {
            "SELECT 'waits' FROM information_schema.processlist \
             WHERE db = DATABASE() AND id <> CONNECTION_ID() AND command <> 'Sleep'"
        }
    };
    Ok(!texts(db, waiting).await?.is_empty())
}

/// Outside PostgreSQL a schema is another database, which the kit must leave alone.
pub(crate) fn check_is_inside<E: EntityTrait>(db: &DatabaseConnection) -> Result<()> {
    let entity = E::default();
    match entity.schema_name() {
        Some(schema) if db.get_database_backend() != DbBackend::Postgres => {
            Err(Error::Misuse(format!(
                "table `{}` is in the schema `{schema}`, which lies outside the kit's own database",
                entity.table_name()
            )))
        }
        _ => Ok(()),
    }
}

/// Creates an entity's table, with its schema, enums and indexes, unless it exists.
pub(crate) async fn create_table<E: EntityTrait>(db: &DatabaseConnection) -> Result<()> {
    check_is_inside::<E>(db)?;
    let (entity, backend) = (E::default(), db.get_database_backend());
    let tables = catalog::tables(db).await?;
    if tables.iter().any(|table| table.name == entity.table_name()) {
        return Ok(());
    }
    if let Some(name) = entity.schema_name() {
        let name = catalog::quote(backend, name);
        let create = format!("CREATE SCHEMA IF NOT EXISTS {name}");
        db.execute_unprepared(&create).await?;
    }
    let schema = Schema::new(backend);
    for create in schema.create_enum_from_entity(entity) {
        // Two tables may share an enum, and CREATE TYPE has no IF NOT EXISTS.
        let create = backend.build(&create);
        let create = format!(
            "DO $kit$ BEGIN {create}; EXCEPTION WHEN duplicate_object THEN NULL; END $kit$"
        );
        db.execute_unprepared(&create).await?;
    }
    db.execute(&schema.create_table_from_entity(entity)).await?;
    for index in schema.create_index_from_entity(entity) {
        db.execute(&index).await?;
    }
    Ok(())
}
