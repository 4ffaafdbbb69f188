//! The second half of format 2: retry windows, and what an operator reads, does and erases.
//!
//! It adds tables and columns, and rewrites no row. Every step is safe to repeat.

use sea_orm_migration::async_trait::async_trait;
use sea_orm_migration::sea_orm::ConnectionTrait;
use sea_orm_migration::{DbErr, MigrationName, MigrationTrait, SchemaManager};

use crate::tables::Type::{Document, Int, Name, Text};
use crate::tables::{AddedColumn, Index, Table};

pub(crate) struct Operate;

impl MigrationName for Operate {
    fn name(&self) -> &str {
        "onceflow_0004_operate"
    }
}

#[async_trait]
impl MigrationTrait for Operate {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        for table in TABLES {
            table.create(manager).await?;
        }
        // Last, because each locks its table until the migration commits.
        for column in COLUMNS {
            column.add(manager).await?;
        }
        Ok(())
    }

    async fn down(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        let db = manager.get_connection();
        for table in TABLES {
            db.execute_unprepared(&format!("DROP TABLE IF EXISTS {}", table.name))
                .await?;
        }
        for column in COLUMNS {
            column.remove(manager).await?;
        }
        Ok(())
    }
}

/// In the order in which commands use the tables, so that the two seldom deadlock.
const COLUMNS: &[AddedColumn] = &[
    AddedColumn::nullable("onceflow_receipts", "documents", Text),
    AddedColumn::nullable("onceflow_history", "links", Text),
    AddedColumn::with_default("onceflow_due", "first_try_micros", Int),
    AddedColumn::with_default("onceflow_delivered", "failures", Int),
    AddedColumn::nullable("onceflow_delivered", "error", Text),
];

const TABLES: &[Table] = &[
    Table {
        name: "onceflow_refusals",
        columns: &[
            ("workflow", Name),
            ("document", Document),
            ("event", Name),
            ("reason", Text),
            ("state", Name),
            ("data", Text),
            ("metadata", Text),
            ("at_micros", Int),
        ],
        primary_key: "workflow, document, event",
        indexes: &[],
    },
    Table {
        name: "onceflow_actions",
        columns: &[
            ("workflow", Name),
            ("document", Document),
            ("id", Name),
            ("kind", Name),
            ("detail", Text),
            ("who", Text),
            ("why", Text),
            ("result", Text),
            ("at_micros", Int),
        ],
        primary_key: "workflow, document, id",
        indexes: &[Index {
            name: "onceflow_actions_at",
            columns: "at_micros",
            only: None,
        }],
    },
];
