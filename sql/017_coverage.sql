-- The shards or MPS share that sacct shows for a run, as JSON. With `gpus` NULL, their part of a
-- card is unknown, unless a node has reported the run.
ALTER TABLE run ADD COLUMN shares TEXT;
CREATE INDEX run_with_shares ON run (end_ms) WHERE shares IS NOT NULL AND gpus IS NULL;

-- Into how many shards, or units of MPS, Slurm divides the card.
ALTER TABLE inventory ADD COLUMN shards INTEGER;
ALTER TABLE inventory ADD COLUMN mps INTEGER;

-- The program fills this in, in the same transaction as this file.
ALTER TABLE statement_line ADD COLUMN unmeasured_ms INTEGER;

-- Each view with a sum of energy or activity now says how much of the time that sum covers.
DROP VIEW jobs;
CREATE VIEW jobs AS
SELECT
    r.*,
    sum(l.allocated_ms) / 1e3 AS gpu_seconds,
    sum(CASE WHEN l.util_ms > 0 THEN l.idle_ms END) / 1e3 AS idle_gpu_seconds,
    sum(l.energy_mj) / 1e3 AS energy_joules,
    min(100.0, 100.0 * sum(l.busy_ms) / sum(l.util_ms)) AS gpu_util_percent,
    max(l.peak_memory_bytes) AS peak_memory_bytes,
    100.0 * sum(l.measured_ms) / sum(l.expected_ms) AS coverage_percent,
    min(100.0, 100.0 * sum(l.util_ms) / sum(l.expected_ms)) AS activity_coverage_percent,
    min(100.0, 100.0 * sum(l.energy_ms) / sum(l.expected_ms)) AS energy_coverage_percent
FROM runs AS r LEFT JOIN ledger AS l ON l.run = r.run_id
GROUP BY r.run_id;

DROP VIEW usage;
CREATE VIEW usage AS
SELECT
    r.run_id, r.cluster, r.job_id, r.user, r.account, r.partition, r.qos,
    (SELECT text FROM label WHERE id = l.node) AS node,
    (SELECT text FROM label WHERE id = l.gpu_type) AS gpu_type,
    l.start_ms / 1e3 AS start_time,
    (l.start_ms + l.length_ms) / 1e3 AS end_time,
    l.allocated_ms / 1e3 AS gpu_seconds,
    CASE WHEN l.util_ms > 0 THEN l.util_ms / 1e3 END AS measured_gpu_seconds,
    CASE WHEN l.util_ms > 0 THEN l.busy_ms / 1e3 END AS busy_gpu_seconds,
    CASE WHEN l.util_ms > 0 THEN l.idle_ms / 1e3 END AS idle_gpu_seconds,
    l.energy_mj / 1e3 AS energy_joules,
    l.peak_memory_bytes,
    l.energy_ms / 1e3 AS energy_measured_gpu_seconds
FROM runs AS r JOIN ledger AS l ON l.run = r.run_id;

DROP VIEW job_gpus;
CREATE VIEW job_gpus AS
SELECT
    r.run_id, r.cluster, r.job_id, r.user, r.account,
    (SELECT text FROM label WHERE id = s.node) AS node,
    g.number,
    d.uuid,
    d.model,
    (SELECT text FROM label WHERE id = g.gpu_type) AS gpu_type,
    1.0 * g.share_parts / g.share_of AS share,
    sum(g.energy_mj) / 1e3 AS energy_joules,
    min(100.0, 100.0 * sum(g.busy_ms) / sum(1.0 * g.util_ms * g.share_parts / g.share_of))
        AS gpu_util_percent,
    100.0 * sum(g.sm_active_ms) / sum(g.gpm_ms - coalesce(g.sm_unknown_ms, 0)) AS sm_activity_percent,
    max(g.peak_memory_bytes) AS peak_memory_bytes,
    max(g.peak_power_mw) / 1e3 AS peak_power_watts,
    max(g.peak_temperature_c) AS peak_temperature_celsius,
    sum(g.throttled_power_cap_ms) / 1e3 AS throttled_power_cap_seconds,
    sum(g.throttled_sw_thermal_ms) / 1e3 AS throttled_sw_thermal_seconds,
    sum(g.throttled_hw_thermal_ms) / 1e3 AS throttled_hw_thermal_seconds,
    sum(g.ecc_uncorrected_errors) AS ecc_uncorrected_errors,
    total(g.util_ms) / 1e3 AS measured_seconds,
    total(g.energy_ms) / 1e3 AS energy_measured_seconds
FROM runs AS r
JOIN stay AS s ON s.job_id = r.job_id_raw AND s.run = r.run_id
JOIN gpu_segment AS g ON g.stay = s.id
LEFT JOIN device AS d ON d.id = g.device
GROUP BY r.run_id, s.node, g.number;

DROP VIEW billed;
CREATE VIEW billed AS
SELECT period, corrects, kind, account, user, project, department, cost_centre, class, gpu_type, reason,
    gpu_ms / 3.6e6 AS gpu_hours,
    energy_mj / 3.6e9 AS energy_kwh,
    CAST(amount AS REAL) AS amount,
    amount AS exact_amount,
    currency,
    unmeasured_ms / 3.6e6 AS unmeasured_gpu_hours
FROM statement_line JOIN statement USING (period);
