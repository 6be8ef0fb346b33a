//! What Slurm has lately allowed, as the latest runs show it.

use gpuacct_analysis::findings::Precedent;

use super::labels::LabelId;
use crate::db::Db;
use crate::error::Result;

/// Enough to meet every partition of a busy cluster, and few enough to read in milliseconds.
const LATEST_RUNS: u32 = 3_000;

pub fn of(db: &Db, cluster: LabelId) -> Result<Vec<Precedent>> {
    let sql = "SELECT
            (SELECT text FROM label WHERE id = partition), (SELECT text FROM label WHERE id = qos),
            (SELECT text FROM label WHERE id = gpu_type), max(time_limit_s), count(DISTINCT account)
        FROM (
            SELECT id, partition, qos, account, time_limit_s FROM run
            WHERE +cluster = ?1 ORDER BY start_ms DESC LIMIT ?2
        ) AS latest CROSS JOIN ledger ON ledger.run = latest.id
        GROUP BY partition, qos, gpu_type";
    Ok(db.all(sql, (cluster, LATEST_RUNS), |row| {
        let (partition, qos, gpu_type, longest_time_limit_s, accounts) = row.try_into()?;
        Ok(Precedent { partition, qos, gpu_type, longest_time_limit_s, accounts })
    })?)
}
