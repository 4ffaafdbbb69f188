//! The second half of format 2: retry windows, and what an operator reads, does and erases.

use crate::step::Step;
use crate::tables::Type::{Document, Int, Name, Text};
use crate::tables::{AddedColumn, Index, Table};

pub(crate) const STEP: Step = Step {
    name: "onceflow_0004_operate",
    format: 2,
    tables: TABLES,
    fills: &[],
    columns: COLUMNS,
};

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
