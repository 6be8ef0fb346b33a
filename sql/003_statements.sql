-- A month that has been closed.
CREATE TABLE statement (
    period TEXT PRIMARY KEY, -- YYYY-MM
    start_ms INTEGER NOT NULL,
    end_ms INTEGER NOT NULL,
    currency TEXT,
    provider TEXT NOT NULL,
    tariff TEXT NOT NULL, -- the rates at which it has been billed, corrections included
    -- Some of its jobs have been pruned, so it can no longer be corrected.
    is_final INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;
CREATE INDEX statement_by_end ON statement (end_ms);

-- What a closed month billed. It is never changed or pruned.
CREATE TABLE statement_item (
    period TEXT NOT NULL REFERENCES statement,
    usage_period TEXT NOT NULL, -- an earlier one for a correction
    grain INTEGER NOT NULL, -- 0 for each run; 1 and 2 for the same, added up by owner and by payer
    first_start_s INTEGER NOT NULL,
    last_start_s INTEGER NOT NULL,
    items BLOB NOT NULL -- gzipped JSON: a list of gpuacct_analysis::bill::Item
);
CREATE INDEX item_by_period ON statement_item (period, grain);
CREATE INDEX item_by_usage ON statement_item (usage_period, grain, first_start_s, last_start_s);

-- The starts of the runs that have changed since a month was last billed in full.
CREATE TABLE restated (
    period TEXT NOT NULL REFERENCES statement,
    start_s INTEGER NOT NULL,
    PRIMARY KEY (period, start_s)
) WITHOUT ROWID;
