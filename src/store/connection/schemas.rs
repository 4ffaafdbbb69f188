//! A store that works in one schema, on a pool that it shares with others.

use std::sync::Arc;

use super::{Session, Store};
use crate::migrations::{MigratorTrait, run_exclusively, run_exclusively_after};
use crate::store::dialect::Setup;
use crate::store::{Row, sql};
use crate::{Error, Result};

/// PostgreSQL would cut a longer name short, and so could give two tenants one schema.
const MAX_NAME_BYTES: usize = 63;

impl Store {
    pub fn in_schema(&self, name: &str) -> Result<Self> {
        let (traits, default_schema) = (self.dialect.traits(), &self.setup.default_schema);
        Error::check_limit(
            "the bytes of a schema's name",
            name.len(),
            1,
            MAX_NAME_BYTES,
        )?;
        let problem = if traits.current_schema.is_none() {
            "SQLite has no schemas; give each tenant a file and a `Flow` of its own"
        } else if name.contains('\0') || name.starts_with("pg_") || name == "$user" {
            "a schema's name cannot hold NUL, begin with `pg_` or be `$user`"
        } else if traits.keeps_schema_on_connection && default_schema.is_none() {
            "the pool's URL must name a database, for its connections to go back to"
        } else {
            return Ok(self.sibling(Some(name)));
        };
        Err(Error::Misuse(problem.into()))
    }

    fn sibling(&self, schema: Option<&str>) -> Self {
        let setup = Setup {
            schema: schema.map(str::to_owned),
            ..(*self.setup).clone()
        };
        let connections = Arc::new(self.connections.sibling());
        Self::with(self.db.clone(), connections, setup, self.lock_wait)
    }

    pub fn shares_pool_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.connections.pool, &other.connections.pool)
    }

    pub fn schema(&self) -> Option<&str> {
        self.setup.schema.as_deref()
    }

    /// Applies a migrator's pending migrations in this store's schema, which it creates if need be.
    pub async fn migrate<M: MigratorTrait + 'static>(&self) -> Result<()> {
        // Connecting refuses a server that is too old, before any DDL can fail less clearly.
        drop(self.sibling(None).reader().await?);
        let Some(schema) = self.schema() else {
            return Ok(run_exclusively::<M>(&self.db).await?);
        };
        self.sibling(None).create_schema(schema).await?;
        let apart = self.connections.pool.apart();
        let migrated =
            run_exclusively_after::<M>(&apart, Some(self.dialect.enter_schema(schema))).await;
        apart.close().await?;
        Ok(migrated?)
    }

    /// It looks first, because even `IF NOT EXISTS` needs the right to create a schema.
    async fn create_schema(&self, name: &str) -> Result<()> {
        let exists = async || {
            let find = "SELECT 1 FROM information_schema.schemata WHERE schema_name = ?";
            self.reader().await?.finds(sql!(find, name)).await
        };
        if exists().await? {
            return Ok(());
        }
        let create = format!("CREATE SCHEMA IF NOT EXISTS {}", self.dialect.quote(name));
        let created = self.writer(false).await?.script(&create).await;
        match created {
            // Another process has created it in the same moment.
            Err(_) if exists().await? => Ok(()),
            created => created,
        }
    }

    /// A caller's transaction is never moved to another schema, since that could outlast the call.
    pub(super) async fn check_schema_of(&self, session: &Session) -> Result<()> {
        let (Some(schema), Some(query)) = (self.schema(), self.dialect.traits().current_schema)
        else {
            return Ok(());
        };
        if self.dialect.traits().keeps_schema_on_connection {
            return Err(Error::Misuse(
                "on this database a transaction of yours cannot enter a schema without leaving its \
                 connection there; use this flow's `transaction` in place of `within`"
                    .into(),
            ));
        }
        let current: Vec<Option<String>> = session.read(sql!(query), Row::get).await?;
        if current.first().and_then(Option::as_deref) == Some(schema) {
            return Ok(());
        }
        Err(Error::Misuse(format!(
            "the transaction is not in this flow's schema; run `{}` on it first",
            self.dialect.enter_schema(schema)
        )))
    }
}
