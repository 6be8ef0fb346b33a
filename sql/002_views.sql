-- The views are the interface for admins, described in docs/sql.md. Their columns stay.

CREATE VIEW runs AS
SELECT
    r.id AS run_id,
    (SELECT text FROM label WHERE id = r.cluster) AS cluster,
    coalesce(
        r.array_job_id || '_' || r.array_task_id,
        r.het_job_id || '+' || r.het_offset,
        CAST(r.job_id AS TEXT)
    ) AS job_id,
    r.job_id AS job_id_raw,
    r.restart_count + 1 AS attempt,
    r.name,
    (SELECT text FROM label WHERE id = r.user) AS user,
    (SELECT text FROM label WHERE id = r.account) AS account,
    (SELECT text FROM label WHERE id = r.partition) AS partition,
    (SELECT text FROM label WHERE id = r.qos) AS qos,
    coalesce(
        (SELECT text FROM label WHERE id = r.state),
        CASE r.status WHEN 1 THEN 'RUNNING' WHEN 2 THEN 'SUSPENDED' END
    ) AS state,
    (SELECT text FROM label WHERE id = r.node_list) AS nodes,
    r.start_ms / 1000 AS start_time,
    CASE WHEN r.status IN (0, 3) THEN r.end_ms / 1000 END AS end_time
FROM run AS r;

CREATE VIEW jobs AS
SELECT
    r.*,
    sum(l.allocated_ms) / 1e3 AS gpu_seconds,
    sum(CASE WHEN l.util_ms > 0 THEN l.idle_ms END) / 1e3 AS idle_gpu_seconds,
    sum(l.energy_mj) / 1e3 AS energy_joules,
    100.0 * sum(l.busy_ms) / sum(l.util_ms) AS gpu_util_percent,
    max(l.peak_memory_bytes) AS peak_memory_bytes,
    100.0 * sum(l.measured_ms) / sum(l.expected_ms) AS coverage_percent
FROM runs AS r LEFT JOIN ledger AS l ON l.run = r.run_id
GROUP BY r.run_id;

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
    l.peak_memory_bytes
FROM runs AS r JOIN ledger AS l ON l.run = r.run_id;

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
    100.0 * sum(g.busy_ms) / sum(g.util_ms) AS gpu_util_percent,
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

CREATE VIEW xids AS
SELECT
    r.run_id, r.cluster, r.job_id, r.user,
    (SELECT text FROM label WHERE id = s.node) AS node,
    (SELECT uuid FROM device WHERE id = g.device) AS uuid,
    x.at_ms / 1000 AS time,
    x.code
FROM xid AS x
JOIN gpu_segment AS g USING (stay, position, number)
JOIN stay AS s ON s.id = x.stay
JOIN runs AS r ON r.run_id = s.run;

CREATE VIEW gpus AS
SELECT
    (SELECT text FROM label WHERE id = i.cluster) AS cluster,
    (SELECT text FROM label WHERE id = i.node) AS node,
    i.number,
    i.uuid,
    d.card_uuid,
    d.model,
    (SELECT text FROM label WHERE id = i.gpu_type) AS gpu_type,
    d.driver,
    d.memory_bytes,
    d.power_limit_mw / 1e3 AS power_limit_watts,
    i.first_seen_ms / 1000 AS first_seen,
    i.last_seen_ms / 1000 AS last_seen
FROM inventory AS i JOIN device AS d ON d.id = i.device;
