//! The rows that say which cards there are, and when each node was last heard from.

use gpuacct_analysis::findings::Offer;
use gpuacct_record::{Heartbeat, NodeReport};
use rusqlite::{Result, params};

use crate::names::{Db, LabelId};

pub fn save(db: &Db, report: &NodeReport) -> Result<()> {
    for item in &report.gpus {
        db.run(
            "INSERT INTO inventory (cluster, node, uuid, first_seen_ms, last_seen_ms, number, gpu_type, device)
             VALUES (?1, ?2, ?3, ?4, ?4, ?5, ?6, ?7)
             ON CONFLICT DO UPDATE SET
                first_seen_ms = min(first_seen_ms, ?4),
                last_seen_ms = max(last_seen_ms, ?4),
                number = iif(?4 > last_seen_ms, ?5, number),
                gpu_type = iif(?4 > last_seen_ms, ?6, gpu_type),
                device = iif(?4 > last_seen_ms, ?7, device)",
            params![
                db.label(&report.cluster)?,
                db.label(&report.node)?,
                item.device.uuid,
                report.observed_ms,
                item.number,
                db.maybe_label(&item.gpu_type)?,
                db.device_id(&item.device)?,
            ],
        )?;
    }
    Ok(())
}

pub fn save_pulse(db: &Db, pulse: &Heartbeat) -> Result<()> {
    let Heartbeat { cluster, node, at_ms, spooled, rejected } = pulse;
    let values = params![db.label(cluster)?, db.label(node)?, at_ms, spooled, rejected];
    db.run("INSERT OR REPLACE INTO pulse VALUES (?, ?, ?, ?, ?)", values).map(drop)
}

pub fn pulses(db: &Db) -> Result<Vec<Heartbeat>> {
    db.all("SELECT cluster, node, at_ms, spooled, rejected FROM pulse", [], |row| {
        let (cluster, node, at_ms, spooled, rejected) = row.try_into()?;
        Ok(Heartbeat { cluster: db.text(cluster)?, node: db.text(node)?, at_ms, spooled, rejected })
    })
}

/// Each type that a node of the cluster still lists. It steps from type to type through the
/// index, so the number of cards does not matter.
pub fn offers(db: &Db, cluster: LabelId) -> Result<Vec<Offer>> {
    let sql = "WITH RECURSIVE kind (id) AS (
            SELECT 0 UNION ALL
            SELECT (SELECT min(gpu_type) FROM inventory WHERE cluster = ?1 AND gpu_type > id AND number IS NOT NULL)
            FROM kind WHERE id IS NOT NULL
        )
        SELECT gpu_type, device FROM kind JOIN inventory AS i ON (i.cluster, i.node, i.uuid) = (
            SELECT cluster, node, uuid FROM inventory
            WHERE cluster = ?1 AND gpu_type = kind.id AND number IS NOT NULL
            ORDER BY last_seen_ms DESC LIMIT 1
        )
        WHERE last_seen_ms = (SELECT max(last_seen_ms) FROM inventory WHERE cluster = ?1 AND node = i.node)";
    let offers = db.all(sql, [cluster], |row| {
        let (gpu_type, device) = (db.text(row.get(0)?)?, db.device(row.get(1)?)?);
        let fraction = device.card_fraction.map(|fraction| fraction.as_f64());
        Ok(device.memory_bytes.map(|memory_bytes| Offer { gpu_type, memory_bytes, fraction }))
    })?;
    Ok(offers.into_iter().flatten().collect())
}
