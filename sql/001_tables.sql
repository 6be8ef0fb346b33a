-- Quantities are integers, times are UTC, and NULL is unknown.
-- No table is STRICT: the sqlite3 of RHEL 8 and 9 could not open the file.

-- Every name that repeats: clusters, nodes, users, accounts, GPU types and the like.
-- Labels and devices are never deleted, so what refers to them needs no foreign key.
CREATE TABLE label (
    id INTEGER PRIMARY KEY,
    text TEXT NOT NULL UNIQUE
);

-- A card or MIG instance as it was described. A new driver or power limit makes a new row.
CREATE TABLE device (
    id INTEGER PRIMARY KEY,
    uuid TEXT NOT NULL,
    description TEXT NOT NULL, -- JSON, which the program reads; the rest is for the views
    card_uuid TEXT,
    model TEXT,
    driver TEXT,
    memory_bytes INTEGER,
    power_limit_mw INTEGER
);
CREATE INDEX device_by_uuid ON device (uuid);

-- Each GPU that a node has ever listed in its inventory.
CREATE TABLE inventory (
    cluster INTEGER NOT NULL, -- label
    node INTEGER NOT NULL, -- label
    uuid TEXT NOT NULL,
    first_seen_ms INTEGER NOT NULL,
    last_seen_ms INTEGER NOT NULL,
    number INTEGER,
    gpu_type INTEGER, -- label
    device INTEGER NOT NULL, -- device
    PRIMARY KEY (cluster, node, uuid)
) WITHOUT ROWID;

CREATE INDEX inventory_by_type ON inventory (cluster, gpu_type, last_seen_ms) WHERE number IS NOT NULL;

-- The last that a collector heard from each node.
CREATE TABLE pulse (
    cluster INTEGER NOT NULL, -- label
    node INTEGER NOT NULL, -- label
    at_ms INTEGER NOT NULL,
    spooled INTEGER NOT NULL,
    rejected INTEGER NOT NULL,
    PRIMARY KEY (cluster, node)
) WITHOUT ROWID;

-- One run of a job on one node, as of the latest record from there.
CREATE TABLE stay (
    id INTEGER PRIMARY KEY,
    job_id INTEGER NOT NULL,
    cluster INTEGER NOT NULL, -- label
    node INTEGER NOT NULL, -- label
    seen_ms INTEGER NOT NULL,
    run INTEGER,
    revision INTEGER NOT NULL,
    last_segment INTEGER NOT NULL,
    end_ms INTEGER NOT NULL,
    status INTEGER NOT NULL, -- 0 ended, 1 running, 2 suspended, 3 lost
    restart_count INTEGER,
    slurm_start_s INTEGER,
    uid INTEGER,
    user INTEGER, -- label
    account INTEGER, -- label
    partition INTEGER, -- label
    node_list INTEGER, -- label
    exit_code INTEGER, -- status * 256 + signal
    cpu_ms INTEGER,
    peak_host_memory_bytes INTEGER,
    problem INTEGER, -- label
    UNIQUE (job_id, cluster, node, seen_ms)
);

-- A stay's part of one day.
CREATE TABLE segment (
    stay INTEGER NOT NULL REFERENCES stay ON DELETE CASCADE,
    position INTEGER NOT NULL,
    revision INTEGER NOT NULL,
    start_ms INTEGER NOT NULL,
    length_ms INTEGER NOT NULL,
    suspended_ms INTEGER NOT NULL,
    PRIMARY KEY (stay, position)
) WITHOUT ROWID;

CREATE TABLE gpu_segment (
    stay INTEGER NOT NULL,
    position INTEGER NOT NULL,
    number INTEGER NOT NULL,
    gpu_type INTEGER, -- label
    share_parts INTEGER NOT NULL,
    share_of INTEGER NOT NULL,
    device INTEGER, -- device
    -- These five cover the stay up to the end of this segment.
    energy_method INTEGER, -- 0 counter, 1 power, 2 mixed
    lost INTEGER NOT NULL,
    leading_idle_ms INTEGER,
    trailing_idle_ms INTEGER,
    longest_idle_ms INTEGER,
    -- The fields of gpuacct_record::Metrics.
    measured_ms INTEGER,
    util_ms INTEGER,
    busy_ms INTEGER,
    idle_with_memory_ms INTEGER,
    stalled_ms INTEGER,
    busy_drops INTEGER,
    energy_ms INTEGER,
    energy_mj INTEGER,
    energy_estimated_mj INTEGER,
    power_ms INTEGER,
    power_integral_mj INTEGER,
    memory_util_ms INTEGER,
    memory_busy_ms INTEGER,
    gpm_ms INTEGER,
    sm_active_ms INTEGER,
    sm_occupied_ms INTEGER,
    tensor_active_ms INTEGER,
    dram_active_ms INTEGER,
    pcie_ms INTEGER,
    pcie_tx_bytes INTEGER,
    pcie_rx_bytes INTEGER,
    nvlink_ms INTEGER,
    nvlink_tx_bytes INTEGER,
    nvlink_rx_bytes INTEGER,
    sm_clock_ms INTEGER,
    sm_clock_kilocycles INTEGER,
    temperature_ms INTEGER,
    temperature_sum_c_ms INTEGER,
    throttled_power_cap_ms INTEGER,
    throttled_sw_thermal_ms INTEGER,
    throttled_hw_thermal_ms INTEGER,
    throttled_power_brake_ms INTEGER,
    ecc_corrected_errors INTEGER,
    ecc_uncorrected_errors INTEGER,
    pcie_replays INTEGER,
    nvlink_errors INTEGER,
    peak_memory_bytes INTEGER,
    peak_power_mw INTEGER,
    peak_temperature_c INTEGER,
    peak_memory_temperature_c INTEGER,
    longest_stall_ms INTEGER,
    PRIMARY KEY (stay, position, number),
    FOREIGN KEY (stay, position) REFERENCES segment ON DELETE CASCADE
) WITHOUT ROWID;

CREATE TABLE xid (
    stay INTEGER NOT NULL,
    position INTEGER NOT NULL,
    number INTEGER NOT NULL,
    at_ms INTEGER NOT NULL,
    code INTEGER NOT NULL,
    PRIMARY KEY (stay, position, number, at_ms, code),
    FOREIGN KEY (stay, position) REFERENCES segment ON DELETE CASCADE
) WITHOUT ROWID;

-- Apart from the rest, so that it can be pruned sooner. No figure depends on it.
CREATE TABLE timeline (
    stay INTEGER NOT NULL REFERENCES stay ON DELETE CASCADE,
    number INTEGER NOT NULL,
    points BLOB NOT NULL,
    UNIQUE (stay, number)
);

-- The latest readings of the GPUs of running jobs.
CREATE TABLE gauge (
    stay INTEGER NOT NULL REFERENCES stay ON DELETE CASCADE,
    number INTEGER NOT NULL,
    busy_percent INTEGER,
    memory_bytes INTEGER,
    power_mw INTEGER,
    temperature_c INTEGER,
    PRIMARY KEY (stay, number)
) WITHOUT ROWID;

-- Work done, by the job's own word.
CREATE TABLE progress (
    stay INTEGER NOT NULL REFERENCES stay ON DELETE CASCADE,
    unit TEXT NOT NULL,
    rank INTEGER NOT NULL,
    count INTEGER NOT NULL,
    at_ms INTEGER NOT NULL,
    PRIMARY KEY (stay, unit, rank)
) WITHOUT ROWID;

-- One run of a job: Slurm's word on it, and the stays that were gathered under it.
CREATE TABLE run (
    id INTEGER PRIMARY KEY,
    job_id INTEGER NOT NULL,
    cluster INTEGER NOT NULL, -- label
    start_ms INTEGER NOT NULL,
    end_ms INTEGER NOT NULL, -- of the latest data, while it runs
    status INTEGER NOT NULL, -- as in stay
    source INTEGER, -- 0 squeue, 1 sacct; NULL until Slurm has described the run
    borrowed INTEGER NOT NULL, -- a bit for each field that came from a stay and not from Slurm
    observed_ms INTEGER,
    slurm_end_s INTEGER,
    suspended_s INTEGER,
    submit_s INTEGER,
    eligible_s INTEGER,
    time_limit_s INTEGER,
    restart_count INTEGER,
    array_job_id INTEGER,
    array_task_id INTEGER,
    het_job_id INTEGER,
    het_offset INTEGER,
    uid INTEGER,
    user INTEGER, -- label
    account INTEGER, -- label
    partition INTEGER, -- label
    qos INTEGER, -- label
    wckey INTEGER, -- label
    state INTEGER, -- label
    node_list INTEGER, -- label
    gpus INTEGER, -- label: JSON
    exit_code INTEGER,
    cpus INTEGER,
    host_memory_bytes INTEGER,
    name TEXT,
    summary TEXT, -- JSON: what another tool measured
    is_open INTEGER NOT NULL, -- it runs, or some node has more to say of it
    -- The verdict on a run that is not open, by the rules in `setting`.
    findings INTEGER NOT NULL, -- the bits of gpuacct_analysis::findings::Ids
    wasted BLOB, -- a varint of GPU-milliseconds for each cause of waste among them
    rank_ms INTEGER -- the greater of its idle and its wasted time, if it wasted any
);
CREATE INDEX run_by_job ON run (job_id);
CREATE INDEX run_by_leader ON run (coalesce(array_job_id, het_job_id), start_ms)
    WHERE coalesce(array_job_id, het_job_id) IS NOT NULL;
-- A window holds the runs that start in it or the day before, and the few longer ones.
CREATE INDEX run_by_start ON run (start_ms);
CREATE INDEX long_run_by_end ON run (end_ms, start_ms) WHERE end_ms - start_ms > 86400000;

CREATE INDEX open_run ON run (start_ms) WHERE is_open;
CREATE INDEX wasteful_run ON run (rank_ms, start_ms, end_ms) WHERE rank_ms >= 3600000;

-- What reports add up. Derived from segments and runs; times are GPU-milliseconds.
CREATE TABLE ledger (
    run INTEGER NOT NULL REFERENCES run ON DELETE CASCADE,
    reporter INTEGER NOT NULL, -- the label of the node that measured it, or 0 if none did
    position INTEGER NOT NULL,
    start_ms INTEGER NOT NULL,
    length_ms INTEGER NOT NULL,
    node INTEGER, -- label
    gpu_type INTEGER, -- label
    is_mig INTEGER NOT NULL,
    allocated_ms INTEGER NOT NULL,
    expected_ms INTEGER NOT NULL,
    measured_ms INTEGER NOT NULL,
    util_ms INTEGER NOT NULL,
    busy_ms INTEGER NOT NULL,
    idle_ms INTEGER NOT NULL,
    energy_ms INTEGER NOT NULL,
    energy_mj INTEGER,
    energy_estimated_mj INTEGER NOT NULL,
    peak_memory_bytes INTEGER,
    PRIMARY KEY (run, reporter, position)
) WITHOUT ROWID;

-- Sums over whole days and months. Any row can be deleted: a report then reads the ledger.
CREATE TABLE rollup (
    sheet INTEGER NOT NULL,
    end_ms INTEGER NOT NULL,
    start_ms INTEGER NOT NULL,
    cells BLOB NOT NULL,
    UNIQUE (sheet, end_ms, start_ms)
);

CREATE TABLE setting (
    name TEXT PRIMARY KEY,
    value NOT NULL
) WITHOUT ROWID;

-- The messages that `gpuacct notify` has sent.
CREATE TABLE notice (
    key TEXT PRIMARY KEY,
    sent_ms INTEGER NOT NULL
) WITHOUT ROWID;
