BEGIN;

CREATE TABLE IF NOT EXISTS onceflow_migrations (
    version VARCHAR NOT NULL PRIMARY KEY,
    applied_at BIGINT NOT NULL
);

CREATE TABLE IF NOT EXISTS onceflow_receipts (
    source TEXT NOT NULL,
    seq TEXT NOT NULL,
    fingerprint BLOB NOT NULL,
    result TEXT NOT NULL,
    body BLOB NOT NULL,
    at_micros INTEGER NOT NULL,
    PRIMARY KEY (source, seq)
);

CREATE INDEX IF NOT EXISTS onceflow_receipts_at ON onceflow_receipts (at_micros);

CREATE TABLE IF NOT EXISTS onceflow_history (
    id INTEGER PRIMARY KEY NOT NULL,
    workflow TEXT NOT NULL,
    document TEXT NOT NULL,
    cause TEXT NOT NULL,
    event TEXT NOT NULL,
    occurrence TEXT NOT NULL,
    from_state TEXT NOT NULL,
    to_state TEXT NOT NULL,
    data TEXT NOT NULL,
    metadata TEXT NOT NULL,
    at_micros INTEGER NOT NULL
);

CREATE INDEX IF NOT EXISTS onceflow_history_key ON onceflow_history (workflow, document);

CREATE TABLE IF NOT EXISTS onceflow_occurrences (
    workflow TEXT NOT NULL,
    document TEXT NOT NULL,
    occurrence TEXT NOT NULL,
    outcome TEXT NOT NULL,
    PRIMARY KEY (workflow, document, occurrence)
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS onceflow_untimely (
    workflow TEXT NOT NULL,
    document TEXT NOT NULL,
    event TEXT NOT NULL,
    occurrence TEXT NOT NULL,
    outcome TEXT NOT NULL,
    uncertain INTEGER NOT NULL,
    state TEXT NOT NULL,
    data TEXT NOT NULL,
    metadata TEXT NOT NULL,
    at_micros INTEGER NOT NULL,
    PRIMARY KEY (document, workflow, event, occurrence, outcome)
);

CREATE INDEX IF NOT EXISTS onceflow_untimely_at ON onceflow_untimely (workflow, at_micros);

CREATE TABLE IF NOT EXISTS onceflow_outbox (
    id INTEGER PRIMARY KEY NOT NULL,
    workflow TEXT NOT NULL,
    document TEXT NOT NULL,
    effect_id BLOB NOT NULL,
    effect TEXT NOT NULL,
    delivery TEXT NOT NULL,
    at_micros INTEGER NOT NULL
);

CREATE INDEX IF NOT EXISTS onceflow_outbox_key ON onceflow_outbox (workflow, document);

CREATE TABLE IF NOT EXISTS onceflow_delivered (
    workflow TEXT NOT NULL,
    document TEXT NOT NULL,
    effect_id BLOB NOT NULL,
    outbox_id INTEGER NOT NULL,
    effect TEXT NOT NULL,
    fate TEXT NOT NULL,
    emitted_micros INTEGER NOT NULL,
    at_micros INTEGER NOT NULL,
    PRIMARY KEY (workflow, document, effect_id)
);

CREATE INDEX IF NOT EXISTS onceflow_delivered_at ON onceflow_delivered (at_micros);

CREATE TABLE IF NOT EXISTS onceflow_due (
    queue TEXT NOT NULL,
    document TEXT NOT NULL,
    due_micros INTEGER NOT NULL,
    pending INTEGER NOT NULL,
    payload TEXT NOT NULL,
    claim INTEGER NOT NULL,
    failures INTEGER NOT NULL,
    panics INTEGER NOT NULL,
    passes INTEGER NOT NULL,
    error TEXT NOT NULL,
    at_micros INTEGER NOT NULL,
    PRIMARY KEY (document, queue)
);

CREATE INDEX IF NOT EXISTS onceflow_due_time ON onceflow_due (queue, due_micros) WHERE due_micros >= 0;

INSERT INTO onceflow_migrations (version, applied_at) VALUES ('onceflow_0001_create_tables', unixepoch());

CREATE TABLE IF NOT EXISTS onceflow_leases (
    kind TEXT NOT NULL,
    scope TEXT NOT NULL,
    name TEXT NOT NULL,
    owner TEXT NOT NULL,
    expires_micros INTEGER NOT NULL,
    PRIMARY KEY (scope, kind, name)
) WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS onceflow_leases_expiry ON onceflow_leases (expires_micros) WHERE owner <> '';

INSERT INTO onceflow_migrations (version, applied_at) VALUES ('onceflow_0002_create_leases', unixepoch());

COMMIT;
