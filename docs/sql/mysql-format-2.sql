CREATE TABLE IF NOT EXISTS onceflow_parked (
    workflow VARBINARY(255) NOT NULL,
    document VARBINARY(1024) NOT NULL,
    id VARBINARY(255) NOT NULL,
    place BIGINT NOT NULL,
    event VARBINARY(255) NOT NULL,
    occurrence VARBINARY(255) NOT NULL,
    request LONGTEXT CHARACTER SET utf8mb4 NOT NULL,
    data LONGTEXT CHARACTER SET utf8mb4 NOT NULL,
    metadata LONGTEXT CHARACTER SET utf8mb4 NOT NULL,
    judged_in VARBINARY(1024) NOT NULL,
    deadline_micros BIGINT NOT NULL,
    at_micros BIGINT NOT NULL,
    PRIMARY KEY (workflow, document, id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS onceflow_unsettled (
    id BIGINT AUTO_INCREMENT NOT NULL,
    workflow VARBINARY(255) NOT NULL,
    document VARBINARY(1024) NOT NULL,
    event VARBINARY(255) NOT NULL,
    occurrence VARBINARY(255) NOT NULL,
    why VARBINARY(255) NOT NULL,
    data LONGTEXT CHARACTER SET utf8mb4 NOT NULL,
    metadata LONGTEXT CHARACTER SET utf8mb4 NOT NULL,
    at_micros BIGINT NOT NULL,
    resolved_micros BIGINT NOT NULL,
    resolution LONGTEXT CHARACTER SET utf8mb4 NOT NULL,
    PRIMARY KEY (workflow, document, id), KEY (id),
    KEY onceflow_unsettled_open (workflow, resolved_micros, id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS onceflow_summaries (
    workflow VARBINARY(255) NOT NULL,
    document VARBINARY(1024) NOT NULL,
    highest_sequence BIGINT NOT NULL,
    edges LONGTEXT CHARACTER SET utf8mb4 NOT NULL,
    forgotten_micros BIGINT NOT NULL,
    PRIMARY KEY (workflow, document)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

INSERT INTO onceflow_unsettled (workflow, document, event, occurrence, why, data, metadata, at_micros, resolved_micros, resolution) SELECT workflow, document, event, occurrence, CASE WHEN uncertain <> 0 THEN 'uncertain' WHEN EXISTS (SELECT 1 FROM onceflow_history h WHERE h.workflow = u.workflow AND h.document = u.document AND h.cause <> 'force' AND h.at_micros <= u.at_micros) THEN 'never_retried' ELSE 'maybe_retried' END, data, metadata, at_micros, 0, '' FROM onceflow_untimely u WHERE NOT EXISTS (SELECT 1 FROM onceflow_unsettled) AND occurrence <> '' AND (uncertain <> 0 OR outcome = 'too_early' AND NOT EXISTS (SELECT 1 FROM onceflow_occurrences o WHERE o.workflow = u.workflow AND o.document = u.document AND o.occurrence = u.occurrence)) ORDER BY at_micros;

ALTER TABLE onceflow_untimely ADD COLUMN reason LONGTEXT CHARACTER SET utf8mb4 NOT NULL DEFAULT ('');

INSERT INTO onceflow_migrations (version, applied_at) VALUES ('onceflow_0003_settle_facts', UNIX_TIMESTAMP());

CREATE TABLE IF NOT EXISTS onceflow_refusals (
    workflow VARBINARY(255) NOT NULL,
    document VARBINARY(1024) NOT NULL,
    event VARBINARY(255) NOT NULL,
    reason LONGTEXT CHARACTER SET utf8mb4 NOT NULL,
    state VARBINARY(255) NOT NULL,
    data LONGTEXT CHARACTER SET utf8mb4 NOT NULL,
    metadata LONGTEXT CHARACTER SET utf8mb4 NOT NULL,
    at_micros BIGINT NOT NULL,
    PRIMARY KEY (workflow, document, event)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS onceflow_actions (
    workflow VARBINARY(255) NOT NULL,
    document VARBINARY(1024) NOT NULL,
    id VARBINARY(255) NOT NULL,
    kind VARBINARY(255) NOT NULL,
    detail LONGTEXT CHARACTER SET utf8mb4 NOT NULL,
    who LONGTEXT CHARACTER SET utf8mb4 NOT NULL,
    why LONGTEXT CHARACTER SET utf8mb4 NOT NULL,
    result LONGTEXT CHARACTER SET utf8mb4 NOT NULL,
    at_micros BIGINT NOT NULL,
    PRIMARY KEY (workflow, document, id),
    KEY onceflow_actions_at (at_micros)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

ALTER TABLE onceflow_receipts ADD COLUMN documents LONGTEXT CHARACTER SET utf8mb4;

ALTER TABLE onceflow_history ADD COLUMN links LONGTEXT CHARACTER SET utf8mb4;

ALTER TABLE onceflow_due ADD COLUMN first_try_micros BIGINT NOT NULL DEFAULT 0;

ALTER TABLE onceflow_delivered ADD COLUMN failures BIGINT NOT NULL DEFAULT 0;

ALTER TABLE onceflow_delivered ADD COLUMN error LONGTEXT CHARACTER SET utf8mb4;

INSERT INTO onceflow_migrations (version, applied_at) VALUES ('onceflow_0004_operate', UNIX_TIMESTAMP());
