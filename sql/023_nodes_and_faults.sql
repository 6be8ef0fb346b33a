-- What surveys of Slurm found, as stretches in which a GPU node kept its state. The rows of a cluster
-- that end last are its latest survey.
CREATE TABLE node_state (
    cluster INTEGER NOT NULL, -- label
    node INTEGER NOT NULL, -- label
    start_ms INTEGER NOT NULL,
    end_ms INTEGER NOT NULL,
    state INTEGER NOT NULL, -- 0 up, 1 drained, 2 down, 3 powered down
    gpus INTEGER,
    PRIMARY KEY (cluster, node, start_ms)
) WITHOUT ROWID;
CREATE INDEX node_state_by_end ON node_state (cluster, end_ms, state, gpus);

-- As in node_state. It is NULL in earlier rows, where it means drained or down.
ALTER TABLE outage ADD COLUMN state INTEGER;

-- The hardware faults that nodes have seen, with or without a job.
CREATE TABLE card_fault (
    cluster INTEGER NOT NULL, -- label
    node INTEGER NOT NULL, -- label
    uuid TEXT NOT NULL,
    cause TEXT NOT NULL, -- JSON of gpuacct_record::FaultCause
    first_ms INTEGER NOT NULL,
    last_ms INTEGER NOT NULL,
    number INTEGER,
    cleared_ms INTEGER,
    PRIMARY KEY (cluster, node, uuid, cause, first_ms)
) WITHOUT ROWID;

-- These two find the faults that jobs have met.
CREATE INDEX faulty_gpu ON gpu_segment (device) WHERE lost OR ecc_uncorrected_errors > 0;
CREATE INDEX xid_by_code ON xid (code);

-- A process that held a card, and belonged to no job.
CREATE TABLE outside_process (
    cluster INTEGER NOT NULL, -- label
    node INTEGER NOT NULL, -- label
    uuid TEXT NOT NULL,
    pid INTEGER NOT NULL,
    first_ms INTEGER NOT NULL,
    last_ms INTEGER NOT NULL,
    has_ended INTEGER NOT NULL,
    description TEXT NOT NULL, -- JSON of the latest gpuacct_record::OutsideProcess
    PRIMARY KEY (cluster, node, uuid, pid, first_ms)
) WITHOUT ROWID;
CREATE INDEX outside_process_by_end ON outside_process (last_ms);

-- The energy that a card drew while no job held it, within one day.
CREATE TABLE outside_energy (
    start_ms INTEGER NOT NULL,
    cluster INTEGER NOT NULL, -- label
    node INTEGER NOT NULL, -- label
    card INTEGER NOT NULL, -- label of its UUID
    end_ms INTEGER NOT NULL,
    measured_ms INTEGER NOT NULL,
    energy_mj INTEGER NOT NULL,
    PRIMARY KEY (start_ms, cluster, node, card)
) WITHOUT ROWID;

-- The rollups of cards have more sums now, and there is a new kind by the hour.
DELETE FROM rollup;
