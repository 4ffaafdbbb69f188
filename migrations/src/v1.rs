//! The first stored format. `docs/stored-format.md` says what each column means.

use crate::step::Step;
use crate::tables::Type::{Bytes, Document, Exact, Int, Name, Serial, Text, Uuid};
use crate::tables::{Index, Table};

pub(crate) const STEP: Step = Step {
    name: "onceflow_0001_create_tables",
    format: 1,
    tables: TABLES,
    fills: &[],
    columns: &[],
};

const TABLES: &[Table] = &[
    Table {
        name: "onceflow_receipts",
        columns: &[
            ("source", Exact),
            ("seq", Exact),
            ("fingerprint", Bytes),
            ("result", Text),
            ("body", Bytes),
            ("at_micros", Int),
        ],
        primary_key: "source, seq",
        indexes: &[Index {
            name: "onceflow_receipts_at",
            columns: "at_micros",
            only: None,
        }],
    },
    Table {
        name: "onceflow_history",
        columns: &[
            ("id", Serial),
            ("workflow", Name),
            ("document", Document),
            ("cause", Name),
            ("event", Name),
            ("occurrence", Exact),
            ("from_state", Name),
            ("to_state", Name),
            ("data", Text),
            ("metadata", Text),
            ("at_micros", Int),
        ],
        primary_key: "workflow, document, id",
        indexes: &[],
    },
    Table {
        name: "onceflow_occurrences",
        columns: &[
            ("workflow", Name),
            ("document", Document),
            ("occurrence", Exact),
            ("outcome", Name),
        ],
        primary_key: "workflow, document, occurrence",
        indexes: &[],
    },
    Table {
        name: "onceflow_untimely",
        columns: &[
            ("workflow", Name),
            ("document", Document),
            ("event", Name),
            ("occurrence", Exact),
            ("outcome", Name),
            ("uncertain", Int),
            ("state", Name),
            ("data", Text),
            ("metadata", Text),
            ("at_micros", Int),
        ],
        primary_key: "document, workflow, event, occurrence, outcome",
        indexes: &[Index {
            name: "onceflow_untimely_at",
            columns: "workflow, at_micros",
            only: None,
        }],
    },
    Table {
        name: "onceflow_outbox",
        columns: &[
            ("id", Serial),
            ("workflow", Name),
            ("document", Document),
            ("effect_id", Uuid),
            ("effect", Text),
            ("delivery", Name),
            ("at_micros", Int),
        ],
        primary_key: "workflow, document, id",
        indexes: &[],
    },
    Table {
        name: "onceflow_delivered",
        columns: &[
            ("workflow", Name),
            ("document", Document),
            ("effect_id", Uuid),
            ("outbox_id", Int),
            ("effect", Text),
            ("fate", Name),
            ("emitted_micros", Int),
            ("at_micros", Int),
        ],
        primary_key: "workflow, document, effect_id",
        indexes: &[Index {
            name: "onceflow_delivered_at",
            columns: "at_micros",
            only: None,
        }],
    },
    Table {
        name: "onceflow_due",
        columns: &[
            ("queue", Name),
            ("document", Document),
            ("due_micros", Int),
            ("pending", Int),
            ("payload", Text),
            ("claim", Int),
            ("failures", Int),
            ("panics", Int),
            ("passes", Int),
            ("error", Text),
            ("at_micros", Int),
        ],
        primary_key: "document, queue",
        // The index is partial, so that the query planner cannot pick it for a look-up by primary
        // key.
        indexes: &[Index {
            name: "onceflow_due_time",
            columns: "queue, due_micros",
            only: Some("due_micros >= 0"),
        }],
    },
];
