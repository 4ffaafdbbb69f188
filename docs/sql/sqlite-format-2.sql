BEGIN;

CREATE TABLE IF NOT EXISTS onceflow_parked (
    workflow TEXT NOT NULL,
    document TEXT NOT NULL,
    id TEXT NOT NULL,
    place INTEGER NOT NULL,
    event TEXT NOT NULL,
    occurrence TEXT NOT NULL,
    request TEXT NOT NULL,
    data TEXT NOT NULL,
    metadata TEXT NOT NULL,
    judged_in TEXT NOT NULL,
    deadline_micros INTEGER NOT NULL,
    at_micros INTEGER NOT NULL,
    PRIMARY KEY (workflow, document, id)
);

CREATE TABLE IF NOT EXISTS onceflow_unsettled (
    id INTEGER PRIMARY KEY NOT NULL,
    workflow TEXT NOT NULL,
    document TEXT NOT NULL,
    event TEXT NOT NULL,
    occurrence TEXT NOT NULL,
    why TEXT NOT NULL,
    data TEXT NOT NULL,
    metadata TEXT NOT NULL,
    at_micros INTEGER NOT NULL,
    resolved_micros INTEGER NOT NULL,
    resolution TEXT NOT NULL
);

CREATE INDEX IF NOT EXISTS onceflow_unsettled_key ON onceflow_unsettled (workflow, document);

CREATE INDEX IF NOT EXISTS onceflow_unsettled_open ON onceflow_unsettled (workflow, resolved_micros, id);

CREATE TABLE IF NOT EXISTS onceflow_summaries (
    workflow TEXT NOT NULL,
    document TEXT NOT NULL,
    highest_sequence INTEGER NOT NULL,
    edges TEXT NOT NULL,
    forgotten_micros INTEGER NOT NULL,
    PRIMARY KEY (workflow, document)
);

INSERT INTO onceflow_unsettled (workflow, document, event, occurrence, why, data, metadata, at_micros, resolved_micros, resolution) SELECT workflow, document, event, occurrence, CASE WHEN uncertain <> 0 THEN 'uncertain' WHEN EXISTS (SELECT 1 FROM onceflow_history h WHERE h.workflow = u.workflow AND h.document = u.document AND h.cause <> 'force' AND h.at_micros <= u.at_micros) THEN 'never_retried' ELSE 'maybe_retried' END, data, metadata, at_micros, 0, '' FROM onceflow_untimely u WHERE NOT EXISTS (SELECT 1 FROM onceflow_unsettled) AND occurrence <> '' AND (uncertain <> 0 OR outcome = 'too_early' AND NOT EXISTS (SELECT 1 FROM onceflow_occurrences o WHERE o.workflow = u.workflow AND o.document = u.document AND o.occurrence = u.occurrence)) ORDER BY at_micros;

ALTER TABLE onceflow_untimely ADD COLUMN reason TEXT NOT NULL DEFAULT '';

INSERT INTO onceflow_migrations (version, applied_at) VALUES ('onceflow_0003_settle_facts', unixepoch());

CREATE TABLE IF NOT EXISTS onceflow_refusals (
    workflow TEXT NOT NULL,
    document TEXT NOT NULL,
    event TEXT NOT NULL,
    reason TEXT NOT NULL,
    state TEXT NOT NULL,
    data TEXT NOT NULL,
    metadata TEXT NOT NULL,
    at_micros INTEGER NOT NULL,
    PRIMARY KEY (workflow, document, event)
);

CREATE TABLE IF NOT EXISTS onceflow_actions (
    workflow TEXT NOT NULL,
    document TEXT NOT NULL,
    id TEXT NOT NULL,
    kind TEXT NOT NULL,
    detail TEXT NOT NULL,
    who TEXT NOT NULL,
    why TEXT NOT NULL,
    result TEXT NOT NULL,
    at_micros INTEGER NOT NULL,
    PRIMARY KEY (workflow, document, id)
);

CREATE INDEX IF NOT EXISTS onceflow_actions_at ON onceflow_actions (at_micros);

ALTER TABLE onceflow_receipts ADD COLUMN documents TEXT;

ALTER TABLE onceflow_history ADD COLUMN links TEXT;

ALTER TABLE onceflow_due ADD COLUMN first_try_micros INTEGER NOT NULL DEFAULT 0;

ALTER TABLE onceflow_delivered ADD COLUMN failures INTEGER NOT NULL DEFAULT 0;

ALTER TABLE onceflow_delivered ADD COLUMN error TEXT;

INSERT INTO onceflow_migrations (version, applied_at) VALUES ('onceflow_0004_operate', unixepoch());

COMMIT;
