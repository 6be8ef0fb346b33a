//! The rows that tell of cards' hardware faults: those that nodes saw, and those that jobs met.

use std::collections::BTreeMap;

use gpuacct_analysis::fleet::FaultEvent;
use gpuacct_protocol::change::Repair;
use gpuacct_record::{
    CardFault, Cleared, FaultCause, Fraction, GpuSegment, KnownFaults, Remedy, Xid, XidClass,
};
use gpuacct_units::millis::WallMs;
use rusqlite::{Result, Row, named_params};

use super::columns::{from_json, to_json};
use super::inventory;
use super::labels::LabelId;
use crate::db::Db;

/// No Xid has a higher code.
const MAX_XID: u32 = 1024;

pub fn save(db: &Db, fault: &CardFault) -> Result<()> {
    db.run(
        "INSERT INTO card_fault (cluster, node, uuid, cause, first_ms, last_ms, number, cleared_ms)
         VALUES (:cluster, :node, :uuid, :cause, :first_ms, :last_ms, :number, :cleared_ms)
         ON CONFLICT DO UPDATE SET
            last_ms = max(last_ms, :last_ms),
            number = coalesce(min(number, :number), number, :number),
            cleared_ms = coalesce(min(cleared_ms, :cleared_ms), cleared_ms, :cleared_ms)",
        named_params! {
            ":cluster": db.label(&fault.cluster)?,
            ":node": db.label(&fault.node)?,
            ":uuid": fault.uuid,
            ":cause": to_json(&fault.cause)?,
            ":first_ms": fault.first_ms,
            ":last_ms": fault.last_ms,
            ":number": fault.number,
            ":cleared_ms": fault.cleared.map(|cleared| cleared.at_ms),
        },
    )?;
    match fault.cleared {
        Some(Cleared { at_ms, by: Remedy::Repaired | Remedy::Replaced }) => {
            inventory::save_repair(db, &Repair { uuid: fault.uuid.clone(), at: WallMs(at_ms) })
        }
        _ => Ok(()),
    }
}

pub const SELECT: &str = "SELECT * FROM card_fault";

/// A fault that has been cleared comes back as recovered. What a repair covers besides is in `repair`.
pub fn read(db: &Db, row: &Row) -> Result<CardFault> {
    let cleared_ms: Option<i64> = row.get("cleared_ms")?;
    Ok(CardFault {
        cluster: db.text(row.get("cluster")?)?,
        node: db.text(row.get("node")?)?,
        uuid: row.get("uuid")?,
        number: row.get("number")?,
        cause: from_json(row.get_ref("cause")?.as_str()?)?,
        first_ms: row.get("first_ms")?,
        last_ms: row.get("last_ms")?,
        cleared: cleared_ms.map(|at_ms| Cleared { at_ms, by: Remedy::Recovered }),
    })
}

/// The repairs, and the nodes' own faults that nothing has cleared.
pub fn known(db: &Db) -> Result<KnownFaults> {
    let repairs_ms = inventory::repairs(db)?;
    let mut open =
        db.all(&format!("{SELECT} WHERE cleared_ms IS NULL"), [], |row| read(db, row))?;
    open.retain(|fault| fault.is_open(repairs_ms.get(&fault.uuid).copied()));
    Ok(KnownFaults { repairs_ms, open })
}

/// A GPU of a job. MIG instances of one card are apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct HeldGpu {
    pub cluster: LabelId,
    pub node: LabelId,
    pub device: i64,
    pub number: u32,
    job_id: u32,
}

/// Every fault that a job has met on a known card, by [`GpuSegment::has_fault`]. It reads only
/// the rows that have one.
pub fn met_by_jobs(db: &Db) -> Result<Vec<(HeldGpu, FaultEvent)>> {
    const HELD: &str = "stay.cluster, stay.node, g.device, g.number, stay.job_id";
    let held = |row: &Row| -> Result<HeldGpu> {
        Ok(HeldGpu {
            cluster: row.get(0)?,
            node: row.get(1)?,
            device: row.get(2)?,
            number: row.get(3)?,
            job_id: row.get(4)?,
        })
    };
    let mut found = Vec::new();
    let mut add = |gpu: HeldGpu, at_ms, cause| {
        found.push((gpu, FaultEvent { at_ms, job_id: Some(gpu.job_id), cause }));
    };

    // These have no time of their own, so they go to their segment's end.
    let sql = format!(
        "SELECT {HELD}, segment.start_ms + segment.length_ms, lost, ecc_uncorrected_errors > 0
         FROM gpu_segment AS g INDEXED BY faulty_gpu
         CROSS JOIN segment ON (segment.stay, segment.position) = (g.stay, g.position)
         CROSS JOIN stay ON stay.id = g.stay
         WHERE (lost OR ecc_uncorrected_errors > 0) AND g.device NOT NULL"
    );
    db.all(&sql, [], |row| {
        for (column, cause) in [(6, FaultCause::Lost), (7, FaultCause::UncorrectedEcc)] {
            if row.get::<_, Option<bool>>(column)? == Some(true) {
                add(held(row)?, row.get(5)?, cause);
            }
        }
        Ok(())
    })?;

    // Some notices are faults if they come together.
    let may_be_fault = |&code: &u32| {
        matches!(Xid { at_ms: 0, code }.class(), XidClass::Hardware | XidClass::Notice)
    };
    let codes = to_json(&Vec::from_iter((0..=MAX_XID).filter(may_be_fault)))?;
    let sql = format!(
        "SELECT {HELD}, xid.at_ms, xid.code
         FROM json_each(?) CROSS JOIN xid INDEXED BY xid_by_code ON xid.code = value
         CROSS JOIN gpu_segment AS g ON (g.stay, g.position, g.number) = (xid.stay, xid.position, xid.number)
         CROSS JOIN stay ON stay.id = g.stay
         WHERE g.device NOT NULL"
    );
    let mut xids = BTreeMap::<_, Vec<_>>::new();
    db.all(&sql, [codes], |row| {
        xids.entry(held(row)?).or_default().push(Xid { at_ms: row.get(5)?, code: row.get(6)? });
        Ok(())
    })?;
    for (gpu, xids) in xids {
        let segment =
            GpuSegment { xids, ..GpuSegment::unmeasured(gpu.number, None, Fraction::ONE) };
        for xid in segment.hardware_xids() {
            add(gpu, xid.at_ms, FaultCause::Xid(xid.code));
        }
    }
    Ok(found)
}
