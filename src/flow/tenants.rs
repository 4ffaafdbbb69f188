//! A flow for each tenant's schema, all on one pool.

use super::Flow;
use crate::Result;
use crate::migrations::MigratorTrait;

impl Flow {
    /// A new flow whose tables are in a PostgreSQL schema, or a MariaDB or MySQL database, of this
    /// name. That goes for onceflow's tables, for entities that name no schema, and for SQL in a
    /// [`Tx`](crate::Tx).
    ///
    /// It shares this flow's pool and limits. It starts with no workflows, and needs its own
    /// workers. Make one for each tenant, and keep it.
    ///
    /// ```
    /// use my_app::Orders;
    /// use onceflow::{Documents, Flow};
    ///
    /// async fn open_tenant(flow: &Flow, name: &str) -> onceflow::Result<Documents<Orders>> {
    ///     let tenant = flow.in_schema(name)?;
    ///     tenant.migrate().await?;
    ///     tenant.register(Orders)
    /// }
    /// ```
    pub fn in_schema(&self, name: &str) -> Result<Self> {
        Ok(Self::of(self.context.in_schema(name)?))
    }

    /// The name that was given to [`in_schema`](Self::in_schema), if this flow came from there.
    pub fn schema(&self) -> Option<&str> {
        self.context.store.schema()
    }

    /// As [`migrate`](Self::migrate), for a migrator of your own. Both run in this flow's schema,
    /// and create that if it is missing.
    pub async fn migrate_with<M: MigratorTrait + 'static>(&self) -> Result<()> {
        crate::tx::refuse_inside_tx(&self.context)?;
        self.context.store.migrate::<M>().await
    }
}
