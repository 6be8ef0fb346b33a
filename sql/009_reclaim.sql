-- A cell's key has gained the wait in the queue, so the rollups of runs are made again.
DELETE FROM rollup WHERE sheet != 4;

ALTER TABLE gauge ADD COLUMN quiet_ms INTEGER;
ALTER TABLE stay ADD COLUMN node_size INTEGER; -- label: JSON of gpuacct_record::NodeSize
ALTER TABLE pulse ADD COLUMN version TEXT;

-- The runs that had a hardware fault, or stranded GPUs.
CREATE INDEX notable_run ON run (end_ms) WHERE findings & 1073807360;

-- What `gpuacct reclaim` has done.
CREATE TABLE reclaim (
    at_ms INTEGER NOT NULL,
    job_id INTEGER NOT NULL,
    event TEXT NOT NULL -- JSON of gpuacct_analysis::reclaim::Event
);
CREATE INDEX reclaim_by_job ON reclaim (job_id);
CREATE INDEX reclaim_by_time ON reclaim (at_ms);

-- When a node was drained or down. A row without a node is a window for which that is known.
CREATE TABLE outage (
    cluster INTEGER NOT NULL, -- label
    node INTEGER, -- label
    start_ms INTEGER NOT NULL,
    end_ms INTEGER NOT NULL
);
CREATE INDEX outage_by_end ON outage (end_ms);

-- When an admin said that a card had been repaired.
CREATE TABLE repair (
    uuid TEXT NOT NULL,
    at_ms INTEGER NOT NULL,
    PRIMARY KEY (uuid, at_ms)
) WITHOUT ROWID;
