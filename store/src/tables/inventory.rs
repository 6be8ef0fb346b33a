//! The rows that say which cards there are, and when each node was last heard from.

use std::collections::BTreeMap;

use gpuacct_analysis::findings::Offer;
use gpuacct_protocol::upkeep::Repair;
use gpuacct_record::{Device, Heartbeat, NodeReport};
use gpuacct_units::millis::WallMs;
use gpuacct_units::period::Window;
use rusqlite::{Result, named_params};

use super::labels::LabelId;
use crate::db::Db;

/// A node that a collector has not heard from for this long has been taken away.
const RETIRED_MS: i64 = 7 * 86_400_000;

pub fn save(db: &Db, report: &NodeReport) -> Result<()> {
    for item in &report.gpus {
        db.run(
            "INSERT INTO inventory (cluster, node, uuid, first_seen_ms, last_seen_ms, number, gpu_type, device)
             VALUES (:cluster, :node, :uuid, :seen_ms, :seen_ms, :number, :gpu_type, :device)
             ON CONFLICT DO UPDATE SET
                first_seen_ms = min(first_seen_ms, :seen_ms),
                last_seen_ms = max(last_seen_ms, :seen_ms),
                number = iif(:seen_ms > last_seen_ms, :number, number),
                gpu_type = iif(:seen_ms > last_seen_ms, :gpu_type, gpu_type),
                device = iif(:seen_ms > last_seen_ms, :device, device)",
            named_params! {
                ":cluster": db.label(&report.cluster)?,
                ":node": db.label(&report.node)?,
                ":uuid": item.device.uuid,
                ":seen_ms": report.observed_ms,
                ":number": item.number,
                ":gpu_type": db.maybe_label(&item.gpu_type)?,
                ":device": db.device_id(&item.device)?,
            },
        )?;
    }
    Ok(())
}

/// A card or MIG instance that a node has listed.
pub struct Listing {
    pub cluster: LabelId,
    pub node: LabelId,
    /// Slurm's number for it, if Slurm hands it out.
    pub number: Option<u32>,
    pub gpu_type: Option<LabelId>,
    pub device: Device,
    /// From when its node first listed it, until the node first listed others without it.
    pub span: Window,
}

/// Everything that nodes have ever listed, the most recently listed last.
pub fn listings(db: &Db, now: WallMs) -> Result<Vec<Listing>> {
    let sql = "SELECT i.cluster AS cluster, i.node AS node, number, gpu_type, device, first_seen_ms, coalesce(
            (SELECT min(iif(o.first_seen_ms > i.last_seen_ms, o.first_seen_ms, o.last_seen_ms)) FROM inventory AS o
             WHERE (o.cluster, o.node) = (i.cluster, i.node) AND o.last_seen_ms > i.last_seen_ms),
            (SELECT at_ms FROM pulse WHERE (cluster, node) = (i.cluster, i.node) AND at_ms < :now - :retired_ms),
            :now) AS until_ms
        FROM inventory AS i ORDER BY last_seen_ms";
    db.all(sql, named_params! { ":now": now.0, ":retired_ms": RETIRED_MS }, |row| {
        Ok(Listing {
            cluster: row.get("cluster")?,
            node: row.get("node")?,
            number: row.get("number")?,
            gpu_type: row.get("gpu_type")?,
            device: db.device(row.get("device")?)?,
            span: Window { start_ms: row.get("first_seen_ms")?, end_ms: row.get("until_ms")? },
        })
    })
}

pub fn save_heartbeat(db: &Db, heartbeat: &Heartbeat) -> Result<()> {
    db.run(
        "INSERT OR REPLACE INTO pulse (cluster, node, at_ms, spooled, rejected, version)
         VALUES (:cluster, :node, :at_ms, :spooled, :rejected, :version)",
        named_params! {
            ":cluster": db.label(&heartbeat.cluster)?,
            ":node": db.label(&heartbeat.node)?,
            ":at_ms": heartbeat.at_ms,
            ":spooled": heartbeat.spooled,
            ":rejected": heartbeat.rejected,
            ":version": heartbeat.version,
        },
    )?;
    Ok(())
}

/// The latest heartbeat of each node.
pub fn heartbeats(db: &Db) -> Result<Vec<Heartbeat>> {
    db.all("SELECT cluster, node, at_ms, spooled, rejected, version FROM pulse", [], |row| {
        Ok(Heartbeat {
            cluster: db.text(row.get("cluster")?)?,
            node: db.text(row.get("node")?)?,
            at_ms: row.get("at_ms")?,
            spooled: row.get("spooled")?,
            rejected: row.get("rejected")?,
            version: row.get("version")?,
        })
    })
}

/// Notes that a card has been repaired.
pub fn save_repair(db: &Db, Repair { uuid, at_ms }: &Repair) -> Result<()> {
    let sql = "INSERT OR IGNORE INTO repair (uuid, at_ms) VALUES (:uuid, :at_ms)";
    db.run(sql, named_params! { ":uuid": uuid, ":at_ms": at_ms }).map(drop)
}

/// When each card that has been repaired last was, by its UUID.
pub fn repairs(db: &Db) -> Result<BTreeMap<String, i64>> {
    let sql = "SELECT uuid, max(at_ms) FROM repair GROUP BY uuid";
    Ok(db.all(sql, [], |row| row.try_into())?.into_iter().collect())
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
        let gpu_type = db.text(row.get("gpu_type")?)?;
        let device = db.device(row.get("device")?)?;
        let fraction = device.card_fraction.map(|fraction| fraction.as_f64());
        Ok(device.memory_bytes.map(|memory_bytes| Offer { gpu_type, memory_bytes, fraction }))
    })?;
    Ok(offers.into_iter().flatten().collect())
}
