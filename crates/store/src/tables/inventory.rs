//! The rows that say which cards there are, and when each node was last heard from.

use std::collections::BTreeMap;

use foldhash::HashMap;
use gpuacct_analysis::findings::Offer;
use gpuacct_protocol::change::Repair;
use gpuacct_record::{Device, Heartbeat, NodeReport, SharesPerCard};
use gpuacct_units::millis::WallMs;
use gpuacct_units::period::Window;
use rusqlite::{Result, named_params};

use super::columns::{from_json, to_json};
use super::labels::LabelId;
use crate::db::Db;

pub fn save(db: &Db, report: &NodeReport) -> Result<()> {
    for item in &report.gpus {
        db.run(
            "INSERT INTO inventory (cluster, node, uuid, first_seen_ms, last_seen_ms, number, gpu_type, device, shards, mps)
             VALUES (:cluster, :node, :uuid, :seen_ms, :seen_ms, :number, :gpu_type, :device, :shards, :mps)
             ON CONFLICT DO UPDATE SET
                first_seen_ms = min(first_seen_ms, :seen_ms),
                last_seen_ms = max(last_seen_ms, :seen_ms),
                number = iif(:seen_ms > last_seen_ms, :number, number),
                gpu_type = iif(:seen_ms > last_seen_ms, :gpu_type, gpu_type),
                device = iif(:seen_ms > last_seen_ms, :device, device),
                shards = iif(:seen_ms >= last_seen_ms, coalesce(:shards, shards), coalesce(shards, :shards)),
                mps = iif(:seen_ms >= last_seen_ms, coalesce(:mps, mps), coalesce(mps, :mps))",
            named_params! {
                ":cluster": db.label(&report.cluster)?,
                ":node": db.label(&report.node)?,
                ":uuid": item.device.uuid,
                ":seen_ms": report.observed_ms,
                ":number": item.number,
                ":gpu_type": db.maybe_label(&item.gpu_type)?,
                ":device": db.device_id(&item.device)?,
                ":shards": item.shares.shards,
                ":mps": item.shares.mps,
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
    // By position, since finding columns by name is repeated for every row.
    let sql = "SELECT cluster, node, number, gpu_type, device, first_seen_ms, last_seen_ms
        FROM inventory ORDER BY last_seen_ms";
    let mut listings = db.all(sql, [], |row| {
        let (cluster, node, number, gpu_type, device, start_ms, end_ms) = row.try_into()?;
        let span = Window { start_ms, end_ms };
        Ok(Listing { cluster, node, number, gpu_type, device: db.device(device)?, span })
    })?;
    let mut seen = HashMap::<_, Vec<Window>>::default();
    for listing in &listings {
        seen.entry((listing.cluster, listing.node)).or_default().push(listing.span);
    }
    for Listing { cluster, node, span, .. } in &mut listings {
        span.end_ms = first_missed_ms(span.end_ms, &seen[&(*cluster, *node)]).unwrap_or(now.0);
    }
    Ok(listings)
}

/// When a node is first known to have listed its cards after `last_seen_ms`. `seen` has the first and
/// the last time that it listed each card.
fn first_missed_ms(last_seen_ms: i64, seen: &[Window]) -> Option<i64> {
    seen.iter().flat_map(|it| [it.start_ms, it.end_ms]).filter(|&ms| ms > last_seen_ms).min()
}

/// When a node last listed its cards, and when it last sent a heartbeat.
pub struct Contact {
    pub cluster: String,
    pub node: String,
    pub listed_ms: Option<i64>,
    pub heartbeat_ms: Option<i64>,
}

/// One for each node that has done either.
pub fn contacts(db: &Db) -> Result<Vec<Contact>> {
    let sql = "SELECT cluster, node, max(listed_ms), max(heartbeat_ms) FROM (
            SELECT cluster, node, last_seen_ms AS listed_ms, NULL AS heartbeat_ms FROM inventory
            UNION ALL SELECT cluster, node, NULL, at_ms FROM pulse
        ) GROUP BY cluster, node";
    db.all(sql, [], |row| {
        let (cluster, node, listed_ms, heartbeat_ms) = row.try_into()?;
        Ok(Contact { cluster: db.text(cluster)?, node: db.text(node)?, listed_ms, heartbeat_ms })
    })
}

/// The type of each card that a node has listed, and how Slurm last divided it.
pub fn shares_on(
    db: &Db,
    cluster: &str,
    node: &str,
) -> Result<Vec<(Option<String>, SharesPerCard)>> {
    let sql = "SELECT gpu_type, shards, mps FROM inventory WHERE cluster = ? AND node = ?";
    db.all(sql, [db.find_label(cluster)?, db.find_label(node)?], |row| {
        let (gpu_type, shards, mps) = row.try_into()?;
        Ok((db.maybe_text(gpu_type)?, SharesPerCard { shards, mps }))
    })
}

pub fn save_heartbeat(db: &Db, heartbeat: &Heartbeat) -> Result<()> {
    db.run(
        "INSERT OR REPLACE INTO pulse (cluster, node, at_ms, spooled, rejected, version, cards, power_checksum)
         VALUES (:cluster, :node, :at_ms, :spooled, :rejected, :version, :cards, :power_checksum)",
        named_params! {
            ":cluster": db.label(&heartbeat.cluster)?,
            ":node": db.label(&heartbeat.node)?,
            ":at_ms": heartbeat.at_ms,
            ":spooled": heartbeat.spooled,
            ":rejected": heartbeat.rejected,
            ":version": heartbeat.version,
            ":power_checksum": heartbeat.power_checksum,
            ":cards": to_json(&heartbeat.cards)?,
        },
    )?;
    Ok(())
}

/// The latest heartbeat of each node.
pub fn heartbeats(db: &Db) -> Result<Vec<Heartbeat>> {
    db.all(
        "SELECT cluster, node, at_ms, spooled, rejected, version, cards, power_checksum FROM pulse",
        [],
        |row| {
            Ok(Heartbeat {
                cluster: db.text(row.get("cluster")?)?,
                node: db.text(row.get("node")?)?,
                at_ms: row.get("at_ms")?,
                spooled: row.get("spooled")?,
                rejected: row.get("rejected")?,
                version: row.get("version")?,
                power_checksum: row.get("power_checksum")?,
                cards: from_json(row.get_ref("cards")?.as_str_or_null()?.unwrap_or("[]"))?,
            })
        },
    )
}

/// Notes that a card has been repaired.
pub fn save_repair(db: &Db, Repair { uuid, at }: &Repair) -> Result<()> {
    let sql = "INSERT OR IGNORE INTO repair (uuid, at_ms) VALUES (:uuid, :at_ms)";
    db.run(sql, named_params! { ":uuid": uuid, ":at_ms": at.0 }).map(drop)
}

/// When each card that has been repaired last was, by its UUID.
pub fn repairs(db: &Db) -> Result<BTreeMap<String, i64>> {
    let sql = "SELECT uuid, max(at_ms) FROM repair GROUP BY uuid";
    Ok(db.all(sql, [], |row| row.try_into())?.into_iter().collect())
}

/// The clusters that have cards. It steps from one to the next through the table's key.
pub fn clusters(db: &Db) -> Result<Vec<LabelId>> {
    let sql = "WITH RECURSIVE found (id) AS (
            SELECT min(cluster) FROM inventory UNION ALL
            SELECT (SELECT min(cluster) FROM inventory WHERE cluster > id) FROM found WHERE id IS NOT NULL
        )
        SELECT id FROM found WHERE id IS NOT NULL";
    db.all(sql, [], |row| row.get(0))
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
        let fraction = device.compute_fraction().map(|fraction| fraction.as_f64());
        Ok(device.memory_bytes.map(|memory_bytes| Offer { gpu_type, memory_bytes, fraction }))
    })?;
    Ok(offers.into_iter().flatten().collect())
}
