//! The demand for each type of GPU, hour by hour.

use foldhash::HashMap;
use gpuacct_analysis::fleet::{Hours, is_long_wait};
use gpuacct_protocol::query::Attribute::{Cluster, GpuType, IsMig, Node};
use gpuacct_record::Fraction;
use gpuacct_units::period::Window;

use super::cell_key::{CellKey, Mask};
use super::scan::ScannedRun;
use crate::db::Db;
use crate::error::Result;
use crate::rollup_kind::RollupKind;
use crate::tables::rollups;

pub type HourCells = HashMap<CellKey, Hours>;

/// Adds what a run had of `window`. As in a card's allocation, only the time that nodes reported counts.
pub fn add_run(cells: &mut HourCells, run: &ScannedRun, window: Window) {
    // Only the node tells what part of which card a MIG instance is.
    let [of_cards, of_instances] =
        [Mask::of([Cluster, GpuType]), Mask::of([Cluster, GpuType, IsMig, Node])];
    let key_of = |row| {
        let key = CellKey::of(run, row);
        key.keep(if key.is_mig() { of_instances } else { of_cards })
    };
    let reported = || run.rows.iter().filter(|row| row.is_reported);
    for row in reported().filter(|row| row.ledger.span.overlap_ms(window) > 0) {
        let hours = cells.entry(key_of(row)).or_default();
        hours.add_allocated(row.ledger.usage.allocated_ms, row.ledger.span, window);
    }
    if run.wait_s.is_some_and(is_long_wait)
        && (window.start_ms..window.end_ms).contains(&run.at.start_ms)
    {
        let mut keys = Vec::from_iter(reported().map(|row| (row.ledger.gpu_type, key_of(row))));
        keys.sort_unstable();
        keys.dedup_by_key(|(gpu_type, _)| *gpu_type);
        for (_, key) in keys {
            cells.entry(key).or_default().add_long_wait(run.at.start_ms);
        }
    }
}

/// Adds the finished runs of a window that rollups cover.
pub fn add_rollups(cells: &mut HourCells, db: &Db, window: Window) -> Result<()> {
    for row in rollups::cover(db, Some(RollupKind::Hours), window)?.iter().filter_map(|it| it.row) {
        add_rollup(cells, db, row)?;
    }
    Ok(())
}

pub fn add_rollup(cells: &mut HourCells, db: &Db, row: i64) -> Result<()> {
    Ok(rollups::read(db, row, |(key, hours): (CellKey, Hours)| {
        cells.entry(key).or_default().absorb(&hours, Fraction::ONE);
    })?)
}
