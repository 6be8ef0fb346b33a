//! The site's kinds of GPU, as packs go by them when they settle whether a run's card was too large.
//!
//! A reader that finds other kinds in the inventory judges those runs itself.

use std::collections::BTreeMap;

use gpuacct_analysis::findings::Offer;
use gpuacct_units::millis::{DAY_MS, WallMs};
use gpuacct_units::period::Window;
use rusqlite::Result;
use serde::{Deserialize, Serialize};

use crate::db::Db;
use crate::rollup_kind::RollupKind;
use crate::tables::columns::{from_json, to_json};
use crate::tables::labels::LabelId;
use crate::tables::{inventory, rollups, settings};

const SETTING: &str = "offers";

/// For each cluster, each offer's type, memory and the bits of its fraction.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Offers(BTreeMap<LabelId, Vec<(String, u64, Option<u64>)>>);

impl Offers {
    fn of_today(db: &Db) -> Result<Self> {
        let plain = |it: Offer| (it.gpu_type, it.memory_bytes, it.fraction.map(f64::to_bits));
        let of_cluster = |cluster| {
            Ok((cluster, inventory::offers(db, cluster)?.into_iter().map(plain).collect()))
        };
        inventory::clusters(db)?.into_iter().map(of_cluster).collect::<Result<_>>().map(Self)
    }

    pub fn of_packs(db: &Db) -> Result<Self> {
        Ok(stored(db)?.0)
    }

    pub fn in_cluster(&self, cluster: LabelId) -> Vec<Offer> {
        let offer = |(gpu_type, memory_bytes, bits): (_, _, Option<u64>)| Offer {
            gpu_type,
            memory_bytes,
            fraction: bits.map(f64::from_bits),
        };
        self.0.get(&cluster).into_iter().flatten().cloned().map(offer).collect()
    }
}

/// Those of the packs, and when they were adopted.
fn stored(db: &Db) -> Result<(Offers, i64)> {
    let json = settings::get::<String>(db, SETTING)?;
    Ok(json.and_then(|json| from_json(&json).ok()).unwrap_or_default())
}

pub fn are_current(db: &Db) -> Result<bool> {
    Ok(Offers::of_packs(db)? == Offers::of_today(db)?)
}

/// Has the packs made again if the offers have changed. That is done at most once a day, since cards
/// of one type that differ in memory take turns in standing for it.
pub fn adopt(db: &Db, now: WallMs) -> Result<()> {
    let ((known, since_ms), today) = (stored(db)?, Offers::of_today(db)?);
    if known == today {
        return Ok(());
    }
    if now.0.abs_diff(since_ms) >= DAY_MS as u64
        || rollups::starting_in(db, RollupKind::RunWaste, Window::ALL_TIME)?.is_empty()
    {
        settings::set(db, SETTING, to_json(&(today, now.0))?)?;
        rollups::clear(db, &RollupKind::OF_FINDINGS)?;
    }
    Ok(())
}
