-- A summary of the finished runs in each block of 256 run ids, by which a search skips most blocks.
-- Any row can be deleted: a search then reads that block's runs.
CREATE TABLE run_block (
    block INTEGER PRIMARY KEY, -- the ids divided by 256
    first_start_ms INTEGER NOT NULL,
    last_start_ms INTEGER NOT NULL,
    last_end_ms INTEGER NOT NULL,
    findings INTEGER NOT NULL, -- the bits that any of the runs has
    -- Bloom filters.
    owners BLOB NOT NULL, -- users, accounts, states and the like
    places BLOB NOT NULL, -- nodes and devices
    letters BLOB NOT NULL -- each three letters that follow one another in a name
);
CREATE INDEX block_by_start ON run_block (last_start_ms, first_start_ms, last_end_ms);

-- A run's row is written whenever its ledger or its stays change.
CREATE TRIGGER changed_run_outdates_block AFTER UPDATE ON run WHEN NOT new.is_open
BEGIN DELETE FROM run_block WHERE block = new.id >> 8; END;
-- New runs go into the last block, which never has a summary. So they need no trigger, which would slow them down.
CREATE TRIGGER deleted_run_outdates_block AFTER DELETE ON run BEGIN
    DELETE FROM run_block WHERE block = old.id >> 8;
    DELETE FROM run_block WHERE block = (SELECT max(id) FROM run) >> 8;
END;
