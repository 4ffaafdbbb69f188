-- Replaces onceflow's tables on PostgreSQL with hash-partitioned ones, keeping their rows.
-- Run it after the migrations, with the application stopped.
DO $$
DECLARE
    part record;
    partitions constant int := 4;
BEGIN
    FOR part IN SELECT * FROM (VALUES
        ('onceflow_receipts', 'seq'),
        ('onceflow_history', 'document'),
        ('onceflow_occurrences', 'document'),
        ('onceflow_untimely', 'document'),
        ('onceflow_outbox', 'document'),
        ('onceflow_delivered', 'document'),
        ('onceflow_due', 'document'),
        ('onceflow_parked', 'document'),
        ('onceflow_unsettled', 'document'),
        ('onceflow_summaries', 'document'),
        ('onceflow_leases', 'scope')
    ) AS tables (name, key) LOOP
        EXECUTE format('ALTER TABLE %I RENAME TO onceflow_old', part.name);
        EXECUTE format('CREATE TABLE %I (LIKE onceflow_old INCLUDING ALL) PARTITION BY HASH (%I)', part.name, part.key);
        FOR n IN 0 .. partitions - 1 LOOP
            EXECUTE format('CREATE TABLE %I PARTITION OF %I FOR VALUES WITH (MODULUS %s, REMAINDER %s)',
                part.name || '_' || n, part.name, partitions, n);
        END LOOP;
        EXECUTE format('INSERT INTO %I SELECT * FROM onceflow_old', part.name);
        IF part.name IN ('onceflow_history', 'onceflow_outbox', 'onceflow_unsettled') THEN
            EXECUTE format('ALTER SEQUENCE %I OWNED BY %I.id', part.name || '_id_seq', part.name);
        END IF;
        DROP TABLE onceflow_old;
    END LOOP;
END $$;
