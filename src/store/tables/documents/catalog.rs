//! What the database's catalog says of an application's table: its triggers, constraints and policies.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Table;
use crate::store::dialect::TableName;
use crate::store::{Session, Shape, Sql};
use crate::{Error, Result, locked};

/// How long the catalog's answer about triggers is used before it is asked again.
const TRIGGERS_REMEMBERED: Duration = Duration::from_secs(1);

impl Table {
    pub(in crate::store) fn catalog_name(&self) -> TableName<'_> {
        TableName {
            schema: self.schema.as_deref(),
            name: self.name,
            quoted: &self.quoted,
        }
    }

    /// Whether writing to the table runs the application's SQL, if that was found out lately.
    pub fn has_triggers(&self) -> Option<bool> {
        let (has_triggers, at) = (*locked(&self.has_triggers))?;
        (at.elapsed() < TRIGGERS_REMEMBERED).then_some(has_triggers)
    }

    pub(in crate::store::tables) fn note_triggers(&self, has_triggers: bool) {
        *locked(&self.has_triggers) = Some((has_triggers, Instant::now()));
    }

    pub(in crate::store::tables) fn new_triggers_query(&self, session: &Session) -> Sql {
        session.dialect.new_triggers(self.catalog_name())
    }

    pub async fn read_triggers(&self, session: &Session) -> Result<bool> {
        let has_triggers = session
            .finds(session.dialect.triggers(self.catalog_name()))
            .await?;
        self.note_triggers(has_triggers);
        if self.dialect.traits().needs_index_hints {
            let key = self.key.iter().map(|&column| self.column_names[column]);
            let is_primary = !has_triggers
                && self
                    .read_shape(session)
                    .await?
                    .primary_key
                    .into_iter()
                    .eq(key);
            self.has_primary_index.store(is_primary, Relaxed);
        }
        Ok(has_triggers)
    }

    /// Fails if a write to this table, or to one of onceflow's own, could not be rolled back. Half of
    /// a command could then stay. The catalog is asked only until it has once shown otherwise.
    pub async fn require_transactions(&self, session: &Session) -> Result<()> {
        if self.has_transactions.load(Relaxed) {
            return Ok(());
        }
        let ask = crate::store::inspection::without_transactions(session, Some(self));
        if let Some(flaw) = ask.await?.pop() {
            return Err(Error::Misuse(format!("{}; {}", flaw.what, flaw.remedy)));
        }
        self.has_transactions.store(true, Relaxed);
        Ok(())
    }

    pub async fn read_shape(&self, session: &Session) -> Result<Shape> {
        let description = session
            .fetch(self.dialect.describe(self.catalog_name()))
            .await?;
        self.dialect.shape(description, &self.column_names)
    }

    /// Whether a row that is not found is certainly not there. A row policy or a view may hide one.
    pub async fn shows_every_row(&self, session: &Session) -> Result<bool> {
        session
            .finds(self.dialect.shows_every_row(self.catalog_name()))
            .await
    }
}
