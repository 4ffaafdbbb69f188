//! Format 2: parked commands, unsettled facts, summaries, and the reason for a refusal.
//!
//! It adds three tables and one column, and writes to neither the history nor the receipts. Every
//! step is safe to repeat, because MySQL cannot roll back a migration that stopped half-way.

use sea_orm_migration::async_trait::async_trait;
use sea_orm_migration::sea_orm::{ConnectionTrait, DbBackend};
use sea_orm_migration::{DbErr, MigrationName, MigrationTrait, SchemaManager};

use crate::tables::Type::{Document, Exact, Int, Name, Serial, Text};
use crate::tables::{Index, Table, has_column};

pub(crate) struct SettleFacts;

impl MigrationName for SettleFacts {
    fn name(&self) -> &str {
        "onceflow_0003_settle_facts"
    }
}

/// Lists what format 1 left open: late commands with an uncertain past, and early facts that were
/// not reported again. Format 1 pruned an applied occurrence with its history, so that is certain
/// only where the history goes back to the record.
const LIST_OPEN_RECORDS: &str = "\
    INSERT INTO onceflow_unsettled \
    (workflow, document, event, occurrence, why, data, metadata, at_micros, resolved_micros, resolution) \
    SELECT workflow, document, event, occurrence, \
        CASE WHEN uncertain <> 0 THEN 'uncertain' WHEN EXISTS (SELECT 1 FROM onceflow_history h \
        WHERE h.workflow = u.workflow AND h.document = u.document AND h.cause <> 'force' \
        AND h.at_micros <= u.at_micros) THEN 'never_retried' ELSE 'maybe_retried' END, \
        data, metadata, at_micros, 0, '' \
    FROM onceflow_untimely u \
    WHERE NOT EXISTS (SELECT 1 FROM onceflow_unsettled) AND occurrence <> '' AND (uncertain <> 0 \
        OR outcome = 'too_early' AND NOT EXISTS (SELECT 1 FROM onceflow_occurrences o \
        WHERE o.workflow = u.workflow AND o.document = u.document AND o.occurrence = u.occurrence)) \
    ORDER BY at_micros";

#[async_trait]
impl MigrationTrait for SettleFacts {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        let db = manager.get_connection();
        for table in TABLES {
            table.create(manager).await?;
        }
        db.execute_unprepared(LIST_OPEN_RECORDS).await?;
        // Last, because it locks the table until the migration commits. The default lets a process
        // that still runs 0.1 go on writing its records.
        if !has_column(manager, "onceflow_untimely", "reason").await? {
            let backend = manager.get_database_backend();
            let default = if backend == DbBackend::MySql {
                "('')"
            } else {
                "''"
            };
            let column = format!("reason {} NOT NULL DEFAULT {default}", Text.sql(backend));
            let add = format!("ALTER TABLE onceflow_untimely ADD COLUMN {column}");
            db.execute_unprepared(&add).await?;
        }
        Ok(())
    }

    async fn down(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        let db = manager.get_connection();
        for table in TABLES {
            db.execute_unprepared(&format!("DROP TABLE IF EXISTS {}", table.name))
                .await?;
        }
        if has_column(manager, "onceflow_untimely", "reason").await? {
            db.execute_unprepared("ALTER TABLE onceflow_untimely DROP COLUMN reason")
                .await?;
        }
        Ok(())
    }
}

const TABLES: &[Table] = &[
    Table {
        name: "onceflow_parked",
        columns: &[
            ("workflow", Name),
            ("document", Document),
            ("id", Name),
            ("place", Int),
            ("event", Name),
            ("occurrence", Exact),
            ("request", Text),
            ("data", Text),
            ("metadata", Text),
            ("judged_in", Document),
            ("deadline_micros", Int),
            ("at_micros", Int),
        ],
        primary_key: "workflow, document, id",
        indexes: &[],
    },
    Table {
        name: "onceflow_unsettled",
        columns: &[
            ("id", Serial),
            ("workflow", Name),
            ("document", Document),
            ("event", Name),
            ("occurrence", Exact),
            ("why", Name),
            ("data", Text),
            ("metadata", Text),
            ("at_micros", Int),
            ("resolved_micros", Int),
            ("resolution", Text),
        ],
        primary_key: "workflow, document, id",
        indexes: &[Index {
            name: "onceflow_unsettled_open",
            columns: "workflow, resolved_micros, id",
            only: None,
        }],
    },
    Table {
        name: "onceflow_summaries",
        columns: &[
            ("workflow", Name),
            ("document", Document),
            ("highest_sequence", Int),
            ("edges", Text),
            ("forgotten_micros", Int),
        ],
        primary_key: "workflow, document",
        indexes: &[],
    },
];
