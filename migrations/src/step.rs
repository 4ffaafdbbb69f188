//! A migration as data, so that it can be run, or written out as SQL.

use sea_orm_migration::async_trait::async_trait;
use sea_orm_migration::sea_orm::{ConnectionTrait, DbBackend};
use sea_orm_migration::{DbErr, MigrationName, MigrationTrait, SchemaManager};

use crate::tables::{AddedColumn, Table};

/// Each part is safe to repeat, because MySQL cannot roll back a migration that stopped half-way.
#[derive(Clone, Copy)]
pub(crate) struct Step {
    pub name: &'static str,
    /// The stored format that it is a part of.
    pub format: u8,
    pub tables: &'static [Table],
    /// Statements that fill the new tables from the old ones.
    pub fills: &'static [&'static str],
    /// These come last, because each locks its table until the migration commits.
    pub columns: &'static [AddedColumn],
}

impl Step {
    /// All but the new columns.
    pub fn statements(&self, backend: DbBackend) -> Vec<String> {
        let tables = self
            .tables
            .iter()
            .flat_map(|table| table.statements(backend));
        tables
            .chain(self.fills.iter().map(|&fill| fill.to_owned()))
            .collect()
    }
}

impl MigrationName for Step {
    fn name(&self) -> &str {
        self.name
    }
}

#[async_trait]
impl MigrationTrait for Step {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        for statement in self.statements(manager.get_database_backend()) {
            manager
                .get_connection()
                .execute_unprepared(&statement)
                .await?;
        }
        for column in self.columns {
            column.add(manager).await?;
        }
        Ok(())
    }

    async fn down(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        for table in self.tables {
            let drop = format!("DROP TABLE IF EXISTS {}", table.name);
            manager.get_connection().execute_unprepared(&drop).await?;
        }
        for column in self.columns {
            column.remove(manager).await?;
        }
        Ok(())
    }
}
