-- The parts of gpm_ms in which each of the four activities was unknown. dcgm-exporter may give only some.
ALTER TABLE gpu_segment ADD COLUMN sm_unknown_ms INTEGER;
ALTER TABLE gpu_segment ADD COLUMN occupancy_unknown_ms INTEGER;
ALTER TABLE gpu_segment ADD COLUMN tensor_unknown_ms INTEGER;
ALTER TABLE gpu_segment ADD COLUMN dram_unknown_ms INTEGER;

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
    sum(g.ecc_uncorrected_errors) AS ecc_uncorrected_errors
FROM runs AS r
JOIN stay AS s ON s.job_id = r.job_id_raw AND s.run = r.run_id
JOIN gpu_segment AS g ON g.stay = s.id
LEFT JOIN device AS d ON d.id = g.device
GROUP BY r.run_id, s.node, g.number;
