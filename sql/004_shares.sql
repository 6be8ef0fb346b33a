-- The busy time of a share is no longer scaled by its fraction. The program derives the ledger of
-- such runs again, in the same transaction as this file.
DELETE FROM rollup;

-- These two cover the stay up to the end of the segment.
ALTER TABLE gpu_segment ADD COLUMN spot_util_ms INTEGER;
ALTER TABLE gpu_segment ADD COLUMN video_busy_ms INTEGER;

-- A share can use more of its card than it holds, and is then 100% efficient.
DROP VIEW jobs;
CREATE VIEW jobs AS
SELECT
    r.*,
    sum(l.allocated_ms) / 1e3 AS gpu_seconds,
    sum(CASE WHEN l.util_ms > 0 THEN l.idle_ms END) / 1e3 AS idle_gpu_seconds,
    sum(l.energy_mj) / 1e3 AS energy_joules,
    min(100.0, 100.0 * sum(l.busy_ms) / sum(l.util_ms)) AS gpu_util_percent,
    max(l.peak_memory_bytes) AS peak_memory_bytes,
    100.0 * sum(l.measured_ms) / sum(l.expected_ms) AS coverage_percent
FROM runs AS r LEFT JOIN ledger AS l ON l.run = r.run_id
GROUP BY r.run_id;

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
    100.0 * sum(g.sm_active_ms) / sum(g.gpm_ms) AS sm_activity_percent,
    max(g.peak_memory_bytes) AS peak_memory_bytes,
    max(g.peak_power_mw) / 1e3 AS peak_power_watts,
    max(g.peak_temperature_c) AS peak_temperature_celsius,
    sum(g.throttled_power_cap_ms) / 1e3 AS throttled_power_cap_seconds,
    sum(g.throttled_sw_thermal_ms) / 1e3 AS throttled_sw_thermal_seconds,
    sum(g.throttled_hw_thermal_ms) / 1e3 AS throttled_hw_thermal_seconds,
    sum(g.ecc_uncorrected_errors) AS ecc_uncorrected_errors
FROM runs AS r
JOIN stay AS s ON s.job_id = r.job_id_raw AND s.run = r.run_id
JOIN gpu_segment AS g ON g.stay = s.id
LEFT JOIN device AS d ON d.id = g.device
GROUP BY r.run_id, s.node, g.number;
