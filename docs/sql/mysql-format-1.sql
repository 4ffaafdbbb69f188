CREATE TABLE IF NOT EXISTS onceflow_migrations (
    version VARCHAR(255) NOT NULL PRIMARY KEY,
    applied_at BIGINT NOT NULL
);

CREATE TABLE IF NOT EXISTS onceflow_receipts (
    source VARBINARY(255) NOT NULL,
    seq VARBINARY(255) NOT NULL,
    fingerprint LONGBLOB NOT NULL,
    result LONGTEXT CHARACTER SET utf8mb4 NOT NULL,
    body LONGBLOB NOT NULL,
    at_micros BIGINT NOT NULL,
    PRIMARY KEY (source, seq),
    KEY onceflow_receipts_at (at_micros)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS onceflow_history (
    id BIGINT AUTO_INCREMENT NOT NULL,
    workflow VARBINARY(255) NOT NULL,
    document VARBINARY(1024) NOT NULL,
    cause VARBINARY(255) NOT NULL,
    event VARBINARY(255) NOT NULL,
    occurrence VARBINARY(255) NOT NULL,
    from_state VARBINARY(255) NOT NULL,
    to_state VARBINARY(255) NOT NULL,
    data LONGTEXT CHARACTER SET utf8mb4 NOT NULL,
    metadata LONGTEXT CHARACTER SET utf8mb4 NOT NULL,
    at_micros BIGINT NOT NULL,
    PRIMARY KEY (workflow, document, id), KEY (id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS onceflow_occurrences (
    workflow VARBINARY(255) NOT NULL,
    document VARBINARY(1024) NOT NULL,
    occurrence VARBINARY(255) NOT NULL,
    outcome VARBINARY(255) NOT NULL,
    PRIMARY KEY (workflow, document, occurrence)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS onceflow_untimely (
    workflow VARBINARY(255) NOT NULL,
    document VARBINARY(1024) NOT NULL,
    event VARBINARY(255) NOT NULL,
    occurrence VARBINARY(255) NOT NULL,
    outcome VARBINARY(255) NOT NULL,
    uncertain BIGINT NOT NULL,
    state VARBINARY(255) NOT NULL,
    data LONGTEXT CHARACTER SET utf8mb4 NOT NULL,
    metadata LONGTEXT CHARACTER SET utf8mb4 NOT NULL,
    at_micros BIGINT NOT NULL,
    PRIMARY KEY (document, workflow, event, occurrence, outcome),
    KEY onceflow_untimely_at (workflow, at_micros)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS onceflow_outbox (
    id BIGINT AUTO_INCREMENT NOT NULL,
    workflow VARBINARY(255) NOT NULL,
    document VARBINARY(1024) NOT NULL,
    effect_id BINARY(16) NOT NULL,
    effect LONGTEXT CHARACTER SET utf8mb4 NOT NULL,
    delivery VARBINARY(255) NOT NULL,
    at_micros BIGINT NOT NULL,
    PRIMARY KEY (workflow, document, id), KEY (id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS onceflow_delivered (
    workflow VARBINARY(255) NOT NULL,
    document VARBINARY(1024) NOT NULL,
    effect_id BINARY(16) NOT NULL,
    outbox_id BIGINT NOT NULL,
    effect LONGTEXT CHARACTER SET utf8mb4 NOT NULL,
    fate VARBINARY(255) NOT NULL,
    emitted_micros BIGINT NOT NULL,
    at_micros BIGINT NOT NULL,
    PRIMARY KEY (workflow, document, effect_id),
    KEY onceflow_delivered_at (at_micros)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS onceflow_due (
    queue VARBINARY(255) NOT NULL,
    document VARBINARY(1024) NOT NULL,
    due_micros BIGINT NOT NULL,
    pending BIGINT NOT NULL,
    payload LONGTEXT CHARACTER SET utf8mb4 NOT NULL,
    claim BIGINT NOT NULL,
    failures BIGINT NOT NULL,
    panics BIGINT NOT NULL,
    passes BIGINT NOT NULL,
    error LONGTEXT CHARACTER SET utf8mb4 NOT NULL,
    at_micros BIGINT NOT NULL,
    PRIMARY KEY (document, queue),
    KEY onceflow_due_time (queue, due_micros)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

INSERT INTO onceflow_migrations (version, applied_at) VALUES ('onceflow_0001_create_tables', UNIX_TIMESTAMP());

CREATE TABLE IF NOT EXISTS onceflow_leases (
    kind VARBINARY(255) NOT NULL,
    scope VARBINARY(255) NOT NULL,
    name VARBINARY(255) NOT NULL,
    owner VARBINARY(255) NOT NULL,
    expires_micros BIGINT NOT NULL,
    PRIMARY KEY (scope, kind, name),
    KEY onceflow_leases_expiry (expires_micros)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

INSERT INTO onceflow_migrations (version, applied_at) VALUES ('onceflow_0002_create_leases', UNIX_TIMESTAMP());
