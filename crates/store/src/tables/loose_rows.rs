//! The rows that belong to no run and to no bill, as a merge reads and adds them.

use gpuacct_protocol::change::Repair;
use gpuacct_protocol::merge::Row;
use gpuacct_record::{InventoryItem, NodeReport, Record, SharesPerCard};
use gpuacct_units::millis::WallMs;
use gpuacct_units::period::Window;
use rusqlite::{Result, named_params, params};

use super::columns::{Code, from_json};
use super::{card_faults, inventory, node_states, notices, outside_jobs, reclaims};
use crate::db::Db;

/// Turns a row of a query into a [`Row`].
type Read = fn(&Db, &rusqlite::Row) -> Result<Row>;

const QUERIES: [(&str, Read); 10] = [
    // A card's row is two reports: the last that listed it, and the first.
    ("SELECT *, last_seen_ms AS seen_ms FROM inventory", listing),
    ("SELECT *, first_seen_ms AS seen_ms FROM inventory", listing),
    ("SELECT key, sent_ms FROM notice", |_, row| {
        Ok(Row::Notice { key: row.get(0)?, sent: WallMs(row.get(1)?) })
    }),
    ("SELECT event FROM reclaim ORDER BY rowid", |_, row| {
        from_json(&row.get::<_, String>(0)?).map(Row::Reclaim)
    }),
    ("SELECT cluster, node, start_ms, end_ms, state FROM outage", |db, row| {
        let (cluster, node, start_ms, end_ms, state) = row.try_into()?;
        let state = Option::map(state, |Code(state)| state);
        let span = Window { start_ms, end_ms };
        Ok(Row::Outage { cluster: db.text(cluster)?, node: db.maybe_text(node)?, span, state })
    }),
    ("SELECT node, state, start_ms, end_ms, gpus, cluster FROM node_state", |db, row| {
        let (node, span) = node_states::read(db, row)?;
        Ok(Row::NodeState { cluster: db.text(row.get("cluster")?)?, node, span })
    }),
    (card_faults::SELECT, |db, row| {
        Ok(Row::Record(Record::Fault(card_faults::read(db, row)?).into()))
    }),
    (outside_jobs::SELECT_PROCESSES, |_, row| {
        Ok(Row::Record(Record::OutsideProcess(outside_jobs::read_process(row)?).into()))
    }),
    (outside_jobs::SELECT_ENERGY, |db, row| {
        Ok(Row::Record(Record::OutsideEnergy(outside_jobs::read_energy(db, row)?).into()))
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
        Row::Outage { cluster, node, span, state } => {
            db.run(
                "INSERT INTO outage (cluster, node, start_ms, end_ms, state) SELECT :cluster, :node, :from, :to, :state
                 WHERE NOT EXISTS (SELECT 1 FROM outage
                    WHERE end_ms = :to AND start_ms = :from AND cluster = :cluster AND node IS :node AND state IS :state)",
                named_params! {
                    ":cluster": db.label(cluster)?,
                    ":node": db.maybe_label(node)?,
                    ":from": span.start_ms,
                    ":to": span.end_ms,
                    ":state": state.map(Code),
                },
            )?;
        }
        Row::NodeState { cluster, node, span } => node_states::add(db, cluster, node, span)?,
        Row::Record(record) if record.check().is_err() => {}
        Row::Record(record) => match &**record {
            Record::Fault(fault) => card_faults::save(db, fault)?,
            Record::OutsideProcess(process) => outside_jobs::save_process(db, process)?,
            Record::OutsideEnergy(energy) => outside_jobs::save_energy(db, energy)?,
            _ => {}
        },
        Row::Repair(repair) => inventory::save_repair(db, repair)?,
    }
    Ok(())
}
