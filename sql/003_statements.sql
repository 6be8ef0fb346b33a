-- A month that has been closed.
CREATE TABLE statement (
    period TEXT PRIMARY KEY, -- YYYY-MM
    start_ms INTEGER NOT NULL,
    end_ms INTEGER NOT NULL,
    currency TEXT,
    provider TEXT NOT NULL,
    -- The rates at which it has been billed in full, corrections included. NULL once its usage
    -- has changed since.
    tariff TEXT,
    -- Some of its jobs have been pruned, so it can no longer be corrected.
    is_final INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;
CREATE INDEX statement_by_end ON statement (end_ms);

-- What a closed month billed. It is never changed or pruned.
CREATE TABLE statement_item (
    period TEXT NOT NULL REFERENCES statement,
    usage_period TEXT NOT NULL, -- an earlier one for a correction
    batch INTEGER NOT NULL,
    items BLOB NOT NULL, -- gzipped JSON: a list of gpuacct_analysis::bill::Item
    UNIQUE (period, usage_period, batch)
);

CREATE TRIGGER usage_added AFTER INSERT ON ledger BEGIN
    UPDATE statement SET tariff = NULL
    WHERE end_ms > new.start_ms AND start_ms <= new.start_ms + new.length_ms AND tariff IS NOT NULL;
END;

CREATE TRIGGER usage_removed AFTER DELETE ON ledger BEGIN
    UPDATE statement SET tariff = NULL
    WHERE end_ms > old.start_ms AND start_ms <= old.start_ms + old.length_ms AND tariff IS NOT NULL;
END;
