//! The rows of the processes that held cards outside jobs, and of the energy that cards drew then.

use foldhash::HashMap;
use gpuacct_record::{CardEnergy, OutsideEnergy, OutsideProcess};
use gpuacct_units::millis::DAY_MS;
use gpuacct_units::period::Window;
use gpuacct_units::usage::Usage;
use rusqlite::{Result, Row, named_params};

use super::columns::{from_json, to_json};
use super::labels::LabelId;
use crate::db::Db;

pub fn save_process(db: &Db, process: &OutsideProcess) -> Result<()> {
    db.run(
        "INSERT INTO outside_process (cluster, node, uuid, pid, first_ms, last_ms, has_ended, description)
         VALUES (:cluster, :node, :uuid, :pid, :first_ms, :last_ms, :has_ended, :description)
         ON CONFLICT DO UPDATE SET
            description = iif((:last_ms, :description) > (last_ms, description), :description, description),
            last_ms = max(last_ms, :last_ms),
            has_ended = has_ended OR :has_ended",
        named_params! {
            ":cluster": db.label(&process.cluster)?,
            ":node": db.label(&process.node)?,
            ":uuid": process.uuid,
            ":pid": process.pid,
            ":first_ms": process.first_ms,
            ":last_ms": process.last_ms,
            ":has_ended": process.has_ended,
            ":description": to_json(&OutsideProcess { has_ended: false, ..process.clone() })?,
        },
    )
    .map(drop)
}

pub const SELECT_PROCESSES: &str = "SELECT description, has_ended FROM outside_process";

pub fn read_process(row: &Row) -> Result<OutsideProcess> {
    Ok(OutsideProcess { has_ended: row.get(1)?, ..from_json(row.get_ref(0)?.as_str()?)? })
}

/// The processes that have not ended, and have been seen since then.
pub fn processes_since(db: &Db, since_ms: i64) -> Result<Vec<OutsideProcess>> {
    db.all(
        &format!("{SELECT_PROCESSES} WHERE last_ms >= ? AND NOT has_ended"),
        [since_ms],
        read_process,
    )
}

/// When any process was last seen.
pub fn last_seen_ms(db: &Db) -> Result<Option<i64>> {
    db.one("SELECT max(last_ms) FROM outside_process", [], |row| row.get(0))
}

pub fn save_energy(db: &Db, energy: &OutsideEnergy) -> Result<()> {
    for card in &energy.cards {
        db.run(
            "INSERT INTO outside_energy (start_ms, cluster, node, card, end_ms, measured_ms, energy_mj)
             VALUES (:from, :cluster, :node, :card, :to, :measured_ms, :energy_mj)
             ON CONFLICT DO UPDATE SET end_ms = :to, measured_ms = :measured_ms, energy_mj = :energy_mj
             WHERE (:to, :measured_ms, :energy_mj) > (end_ms, measured_ms, energy_mj)",
            named_params! {
                ":from": card.start_ms,
                ":cluster": db.label(&energy.cluster)?,
                ":node": db.label(&energy.node)?,
                ":card": db.label(&card.uuid)?,
                ":to": card.end_ms,
                ":measured_ms": card.measured_ms,
                ":energy_mj": card.energy_mj,
            },
        )?;
    }
    Ok(())
}

pub const SELECT_ENERGY: &str =
    "SELECT cluster, node, card, start_ms, end_ms, measured_ms, energy_mj FROM outside_energy";

pub fn read_energy(db: &Db, row: &Row) -> Result<OutsideEnergy> {
    let (cluster, node, card, start_ms, end_ms, measured_ms, energy_mj) = row.try_into()?;
    let card = CardEnergy { uuid: db.text(card)?, start_ms, end_ms, measured_ms, energy_mj };
    Ok(OutsideEnergy { cluster: db.text(cluster)?, node: db.text(node)?, cards: vec![card] })
}

/// The energy of each card during `window`, by its cluster, node and UUID. A row that the window cuts
/// is taken to be spread evenly.
pub fn energy_during(db: &Db, window: Window) -> Result<HashMap<[String; 3], Usage>> {
    let mut sums = HashMap::<[LabelId; 3], Usage>::default();
    let sql = format!("{SELECT_ENERGY} WHERE start_ms >= ? AND start_ms < ?");
    db.all(&sql, [window.start_ms - 2 * DAY_MS, window.end_ms], |row| {
        let (cluster, node, card, start_ms, end_ms, energy_ms, energy_mj) = row.try_into()?;
        let usage = Usage { energy_ms, energy_mj, ..Usage::default() };
        if let Some(part) = usage.clip(Window { start_ms, end_ms }, window) {
            *sums.entry([cluster, node, card]).or_default() += part;
        }
        Ok(())
    })?;
    let named = |([cluster, node, card], usage): ([LabelId; 3], Usage)| {
        Ok(([db.text(cluster)?, db.text(node)?, db.text(card)?], usage))
    };
    sums.into_iter().map(named).collect()
}

pub fn prune(db: &Db, before_ms: i64) -> Result<()> {
    db.run("DELETE FROM outside_process WHERE last_ms < ?", [before_ms])?;
    db.run("DELETE FROM outside_energy WHERE start_ms < ?1 AND end_ms <= ?1", [before_ms]).map(drop)
}
