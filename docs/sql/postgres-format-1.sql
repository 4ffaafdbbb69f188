BEGIN;

CREATE TABLE IF NOT EXISTS onceflow_migrations (
    version VARCHAR NOT NULL PRIMARY KEY,
    applied_at BIGINT NOT NULL
);

CREATE TABLE IF NOT EXISTS onceflow_receipts (
    source BYTEA NOT NULL,
    seq BYTEA NOT NULL,
    fingerprint BYTEA NOT NULL,
    result TEXT NOT NULL,
    body BYTEA NOT NULL,
    at_micros BIGINT NOT NULL,
    PRIMARY KEY (source, seq)
);

CREATE INDEX IF NOT EXISTS onceflow_receipts_at ON onceflow_receipts (at_micros);

CREATE TABLE IF NOT EXISTS onceflow_history (
    id BIGSERIAL NOT NULL,
    workflow TEXT COLLATE "C" NOT NULL,
    document TEXT COLLATE "C" NOT NULL,
    cause TEXT COLLATE "C" NOT NULL,
    event TEXT COLLATE "C" NOT NULL,
    occurrence BYTEA NOT NULL,
    from_state TEXT COLLATE "C" NOT NULL,
    to_state TEXT COLLATE "C" NOT NULL,
    data TEXT NOT NULL,
    metadata TEXT NOT NULL,
    at_micros BIGINT NOT NULL,
    PRIMARY KEY (workflow, document, id)
);

CREATE TABLE IF NOT EXISTS onceflow_occurrences (
    workflow TEXT COLLATE "C" NOT NULL,
    document TEXT COLLATE "C" NOT NULL,
    occurrence BYTEA NOT NULL,
    outcome TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (workflow, document, occurrence)
);

CREATE TABLE IF NOT EXISTS onceflow_untimely (
    workflow TEXT COLLATE "C" NOT NULL,
    document TEXT COLLATE "C" NOT NULL,
    event TEXT COLLATE "C" NOT NULL,
    occurrence BYTEA NOT NULL,
    outcome TEXT COLLATE "C" NOT NULL,
    uncertain BIGINT NOT NULL,
    state TEXT COLLATE "C" NOT NULL,
    data TEXT NOT NULL,
    metadata TEXT NOT NULL,
    at_micros BIGINT NOT NULL,
    PRIMARY KEY (document, workflow, event, occurrence, outcome)
);

CREATE INDEX IF NOT EXISTS onceflow_untimely_at ON onceflow_untimely (workflow, at_micros);

CREATE TABLE IF NOT EXISTS onceflow_outbox (
    id BIGSERIAL NOT NULL,
    workflow TEXT COLLATE "C" NOT NULL,
    document TEXT COLLATE "C" NOT NULL,
    effect_id UUID NOT NULL,
    effect TEXT NOT NULL,
    delivery TEXT COLLATE "C" NOT NULL,
    at_micros BIGINT NOT NULL,
    PRIMARY KEY (workflow, document, id)
);

CREATE TABLE IF NOT EXISTS onceflow_delivered (
    workflow TEXT COLLATE "C" NOT NULL,
    document TEXT COLLATE "C" NOT NULL,
    effect_id UUID NOT NULL,
    outbox_id BIGINT NOT NULL,
    effect TEXT NOT NULL,
    fate TEXT COLLATE "C" NOT NULL,
    emitted_micros BIGINT NOT NULL,
    at_micros BIGINT NOT NULL,
    PRIMARY KEY (workflow, document, effect_id)
);

CREATE INDEX IF NOT EXISTS onceflow_delivered_at ON onceflow_delivered (at_micros);

CREATE TABLE IF NOT EXISTS onceflow_due (
    queue TEXT COLLATE "C" NOT NULL,
    document TEXT COLLATE "C" NOT NULL,
    due_micros BIGINT NOT NULL,
    pending BIGINT NOT NULL,
    payload TEXT NOT NULL,
    claim BIGINT NOT NULL,
    failures BIGINT NOT NULL,
    panics BIGINT NOT NULL,
    passes BIGINT NOT NULL,
    error TEXT NOT NULL,
    at_micros BIGINT NOT NULL,
    PRIMARY KEY (document, queue)
);

CREATE INDEX IF NOT EXISTS onceflow_due_time ON onceflow_due (queue, due_micros) WHERE due_micros >= 0;

INSERT INTO onceflow_migrations (version, applied_at) VALUES ('onceflow_0001_create_tables', CAST(date_part('epoch', now()) AS BIGINT));

CREATE TABLE IF NOT EXISTS onceflow_leases (
    kind TEXT COLLATE "C" NOT NULL,
    scope BYTEA NOT NULL,
    name BYTEA NOT NULL,
    owner TEXT COLLATE "C" NOT NULL,
    expires_micros BIGINT NOT NULL,
    PRIMARY KEY (scope, kind, name)
);

CREATE INDEX IF NOT EXISTS onceflow_leases_expiry ON onceflow_leases (expires_micros) WHERE owner <> '';

INSERT INTO onceflow_migrations (version, applied_at) VALUES ('onceflow_0002_create_leases', CAST(date_part('epoch', now()) AS BIGINT));

COMMIT;
