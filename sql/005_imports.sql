-- Imports are recorded, so that they can be listed and undone.
CREATE TABLE import (
    id INTEGER PRIMARY KEY,
    description TEXT NOT NULL, -- JSON: who imported what, and when
    added INTEGER NOT NULL DEFAULT 0,
    updated INTEGER NOT NULL DEFAULT 0,
    unchanged INTEGER NOT NULL DEFAULT 0,
    undone_to_run INTEGER NOT NULL DEFAULT 0, -- how far an undo has come
    undone_ms INTEGER
);

-- Each run that an import had a row for, until `reconcile` confirms the run.
CREATE TABLE import_run (
    run INTEGER NOT NULL REFERENCES run ON DELETE CASCADE,
    import INTEGER NOT NULL,
    replaced TEXT, -- JSON: the facts that an undo puts back; NULL if the import changed nothing
    PRIMARY KEY (run, import)
) WITHOUT ROWID;

ALTER TABLE run ADD COLUMN earlier TEXT; -- JSON: what it held before each resize
-- Bits: 1 reconciled, 2 exact times, 4 may be an array task, 8 cluster guessed.
ALTER TABLE run ADD COLUMN provenance INTEGER NOT NULL DEFAULT 0;
-- Only `reconcile` noted a later time than the run's end.
UPDATE run SET provenance = 3 WHERE source = 1 AND observed_ms > slurm_end_s * 1000;

-- One job id can have thousands of runs, and one run thousands of stays.
DROP INDEX run_by_job;
CREATE INDEX run_by_job ON run (job_id, start_ms);
CREATE INDEX stay_by_run ON stay (run, status, end_ms);

-- An array task can be known by its index, by its raw id, or by both.
CREATE INDEX run_by_task ON run (array_job_id, array_task_id, start_ms) WHERE array_job_id IS NOT NULL;
CREATE INDEX run_without_index ON run (start_ms, user, end_ms) WHERE provenance & 4;
CREATE INDEX run_without_raw_id ON run (start_ms, user, end_ms) WHERE job_id >= 0xf0000000;
