//! The rows that belong to no run and to no bill, as a merge reads and adds them.

use gpuacct_protocol::change::Repair;
use gpuacct_protocol::merge::Row;
use gpuacct_record::{InventoryItem, NodeReport, Record, SharesPerCard};
use gpuacct_units::millis::WallMs;
use gpuacct_units::period::Window;
use rusqlite::{Result, named_params, params};

use super::columns::from_json;
use super::{inventory, notices, reclaims};
use crate::db::Db;

/// Turns a row of a query into a [`Row`].
type Read = fn(&Db, &rusqlite::Row) -> Result<Row>;

const QUERIES: [(&str, Read); 6] = [
    // A card's row is two reports: the last that listed it, and the first.
    ("SELECT *, last_seen_ms AS seen_ms FROM inventory", listing),
    ("SELECT *, first_seen_ms AS seen_ms FROM inventory", listing),
    ("SELECT key, sent_ms FROM notice", |_, row| {
        Ok(Row::Notice { key: row.get(0)?, sent: WallMs(row.get(1)?) })
    }),
    ("SELECT event FROM reclaim ORDER BY rowid", |_, row| {
        from_json(&row.get::<_, String>(0)?).map(Row::Reclaim)
    }),
    ("SELECT cluster, node, start_ms, end_ms FROM outage", |db, row| {
        let (cluster, node, start_ms, end_ms) = row.try_into()?;
        let span = Window { start_ms, end_ms };
        Ok(Row::Outage { cluster: db.text(cluster)?, node: db.maybe_text(node)?, span })
    }),
    ("SELECT uuid, at_ms FROM repair", |_, row| {
        Ok(Row::Repair(Repair { uuid: row.get(0)?, at: WallMs(row.get(1)?) }))
    }),
];

fn listing(db: &Db, row: &rusqlite::Row) -> Result<Row> {
    Ok(Row::Inventory(NodeReport {
        cluster: db.text(row.get("cluster")?)?,
        node: db.text(row.get("node")?)?,
        observed_ms: row.get("seen_ms")?,
        gpus: vec![InventoryItem {
            number: row.get("number")?,
            gpu_type: db.maybe_text(row.get("gpu_type")?)?,
            device: db.device(row.get("device")?)?,
            shares: SharesPerCard { shards: row.get("shards")?, mps: row.get("mps")? },
        }],
    }))
}

/// Gives `sink` every row, one at a time.
pub fn each<E: From<rusqlite::Error>>(
    db: &Db,
    mut sink: impl FnMut(Row) -> Result<(), E>,
) -> Result<(), E> {
    for (sql, read) in QUERIES {
        for row in db.prepare(sql)?.query_map([], |row| read(db, row))? {
            sink(row?)?;
        }
    }
    inventory::heartbeats(db)?.into_iter().map(Row::Heartbeat).try_for_each(sink)
}

/// Adds a row, unless the database has it or a later one. One that no node could have sent is
/// left out.
pub fn add(db: &Db, row: &Row) -> Result<()> {
    match row {
        Row::Inventory(report) if Record::Node(report.clone()).check().is_err() => {}
        Row::Inventory(report) => inventory::save(db, report)?,
        Row::Heartbeat(it) if Record::Heartbeat(it.clone()).check().is_err() => {}
        Row::Heartbeat(it) => {
            let sql = "SELECT 1 FROM pulse WHERE cluster = ? AND node = ? AND at_ms >= ?";
            let values = [db.label(&it.cluster)?, db.label(&it.node)?, it.at_ms];
            if db.first(sql, values, |_| Ok(()))?.is_none() {
                inventory::save_heartbeat(db, it)?;
            }
        }
        Row::Notice { key, sent } => drop(notices::claim(db, key, *sent)?),
        Row::Reclaim(event) => {
            let sql = "SELECT 1 FROM reclaim WHERE job_id = ? AND at_ms = ?
                AND event ->> 'cluster' = ? AND replace(event ->> 'action', '_', '-') = ?";
            let values = params![event.job_id_raw, event.at_ms, event.cluster, event.action.name()];
            if db.first(sql, values, |_| Ok(()))?.is_none() {
                reclaims::add(db, event)?;
            }
        }
        Row::Outage { cluster, node, span } => {
            db.run(
                "INSERT INTO outage (cluster, node, start_ms, end_ms) SELECT :cluster, :node, :from, :to
                 WHERE NOT EXISTS (SELECT 1 FROM outage
                    WHERE end_ms = :to AND start_ms = :from AND cluster = :cluster AND node IS :node)",
                named_params! {
                    ":cluster": db.label(cluster)?,
                    ":node": db.maybe_label(node)?,
                    ":from": span.start_ms,
                    ":to": span.end_ms,
                },
            )?;
        }
        Row::Repair(repair) => inventory::save_repair(db, repair)?,
    }
    Ok(())
}
