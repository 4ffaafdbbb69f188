//! The first half of format 2: parked commands, unsettled facts, summaries, and the reason for a refusal.

use crate::step::Step;
use crate::tables::Type::{Document, Exact, Int, Name, Serial, Text};
use crate::tables::{AddedColumn, Index, Table};

pub(crate) const STEP: Step = Step {
    name: "onceflow_0003_settle_facts",
    format: 2,
    tables: TABLES,
    fills: &[LIST_OPEN_RECORDS],
    columns: COLUMNS,
};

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

const COLUMNS: &[AddedColumn] = &[AddedColumn::with_default(
    "onceflow_untimely",
    "reason",
    Text,
)];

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
