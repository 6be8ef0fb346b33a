//! Works out rollups, and the packs of days.

use std::ops::ControlFlow;

use gpuacct_protocol::query::{Filter, Viewer};
use gpuacct_units::period::Window;

use super::card_loads;
use super::cell_key::{CellKey, Mask};
use super::cells::{CellSums, contribute};
use super::context::Context;
use super::hours::{self, HourCells};
use super::offers::Offers;
use super::packed::{Adder, CellSource, DayWriter, Rollup, pack_cells};
use super::scan::{Among, Scope, scan};
use super::totals::{Cells, mask_of};
use crate::db::Db;
use crate::error::{Error, Result};
use crate::rollup_kind::{Basis, RollupKind};
use crate::site::Site;
use crate::tables::rollups;

const LONGER_THAN_ANY_DAY_MS: u64 = 3 * 86_400_000;

/// A rollup as it is stored.
pub struct PackedRollup {
    pub kind: RollupKind,
    pub cells: Vec<u8>,
}

/// The rollups of `basis` for `window`, from the ledger, the stored findings or the segments.
pub fn from_tables(
    db: &Db,
    site: &Site,
    basis: Basis,
    window: Window,
) -> Result<Vec<PackedRollup>> {
    let context = Context::new(db, site, &Viewer::Everything);
    let filter = Filter { window, ..Filter::default() };
    match basis {
        Basis::Runs => scan_runs(&context, &filter),
        Basis::Segments => pack_cards(card_loads::from_segments(&context, &filter)?),
    }
}

/// The rollups of `basis` for a month, added up from those of its days.
pub fn from_days(db: &Db, basis: Basis, month: Window) -> Result<Vec<PackedRollup>> {
    match basis {
        Basis::Runs => basis.kinds_of_months().map(|kind| merge_days(db, kind, month)).collect(),
        Basis::Segments => {
            let mut loads = card_loads::Loads::default();
            for (row, _) in days_of(db, RollupKind::Cards, month)? {
                card_loads::add_rollup(db, row, &mut loads)?;
            }
            pack_cards(loads)
        }
    }
}

/// Whether [`from_days`] has all that it needs.
pub fn has_days(db: &Db, basis: Basis, window: Window) -> Result<bool> {
    for kind in basis.kinds_of_months() {
        if rollups::cover_by_parts(db, kind, window)?.iter().any(|part| part.row.is_none()) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The row of each day's rollup, and whether that day is the month's first.
fn days_of(db: &Db, kind: RollupKind, month: Window) -> Result<Vec<(i64, bool)>> {
    let parts = rollups::cover_by_parts(db, kind, month)?.into_iter();
    let days = parts.map(|part| Some((part.row?, part.window.start_ms == month.start_ms)));
    days.collect::<Option<_>>()
        .ok_or_else(|| Error::Request("a month was rolled up before its days".into()))
}

fn pack_cards(loads: card_loads::Loads) -> Result<Vec<PackedRollup>> {
    Ok(vec![PackedRollup { kind: RollupKind::Cards, cells: rollups::pack(loads)? }])
}

/// A rollup that is being added up.
struct Draft {
    kind: RollupKind,
    mask: Mask,
    cells: Cells,
}

impl Draft {
    fn new(kind: RollupKind) -> Self {
        Self { kind, mask: mask_of(kind), cells: Cells::default() }
    }

    fn add(&mut self, key: CellKey, sums: CellSums) {
        self.cells.entry(key.keep(self.mask)).or_default().absorb(sums, true);
    }

    /// The same sums in a kind that keeps less apart.
    fn coarser(&self, kind: RollupKind) -> Self {
        let mut draft = Self::new(kind);
        self.cells.iter().for_each(|(&key, sums)| draft.add(key, sums.clone()));
        draft
    }

    fn pack(self) -> Result<PackedRollup> {
        Ok(PackedRollup { kind: self.kind, cells: pack_cells(self.cells)? })
    }
}

/// Makes every kind of rollup of runs in one scan, and a pack too if the window is a day.
fn scan_runs(context: &Context, filter: &Filter) -> Result<Vec<PackedRollup>> {
    let window = filter.window;
    let [mut owners, mut nodes, mut waits, mut waste] =
        [RollupKind::Owners, RollupKind::Nodes, RollupKind::Waits, RollupKind::Waste]
            .map(Draft::new);
    let is_day = window.length_ms() < LONGER_THAN_ANY_DAY_MS;
    let mut pack = is_day.then(|| Offers::of_packs(context.db)).transpose()?.map(DayWriter::new);
    let mut by_hour = HourCells::default();
    let scope = Scope {
        among: Among::Finished,
        is_from_tables: true,
        with_identity: is_day,
        with_row: is_day,
        with_job_name: is_day,
        with_program: is_day,
        with_margins: is_day,
        ..Scope::default()
    };
    scan(context, filter, scope, |run| {
        contribute(run, window, false, |key, sums| {
            owners.add(key, sums.clone());
            waits.add(key, sums.clone());
            nodes.add(key, sums);
        });
        hours::add_run(&mut by_hour, run, window);
        if !run.findings.wasted_ms.is_empty() {
            contribute(run, window, true, |key, sums| waste.add(key, sums));
        }
        if let Some(pack) = pack.as_mut().filter(|_| run.at.start_ms >= window.start_ms) {
            pack.add(context.db, run)?;
        }
        Ok(ControlFlow::Continue(()))
    })?;
    let payers = owners.coarser(RollupKind::Payers);
    let node_totals = nodes.coarser(RollupKind::NodeTotals);
    let sums = [payers, owners, nodes, node_totals, waste, waits].into_iter().map(Draft::pack);
    let sums = sums.chain([pack_hours(by_hour)]);
    let sheets = pack.map_or(Ok(vec![]), |pack| pack.finish(context.db))?;
    sums.chain(sheets.into_iter().map(|(kind, cells)| Ok(PackedRollup { kind, cells }))).collect()
}

fn pack_hours(cells: HourCells) -> Result<PackedRollup> {
    Ok(PackedRollup { kind: RollupKind::Hours, cells: rollups::pack(cells)? })
}

fn merge_days(db: &Db, kind: RollupKind, month: Window) -> Result<PackedRollup> {
    if kind == RollupKind::Hours {
        let mut cells = HourCells::default();
        for (row, _) in days_of(db, kind, month)? {
            hours::add_rollup(&mut cells, db, row)?;
        }
        return pack_hours(cells);
    }
    let mut adder = Adder::of_everything(mask_of(kind));
    for (row, is_first) in days_of(db, kind, month)? {
        let day = Rollup::read(db, row)?;
        adder.add(&day, &Vec::from_iter(0..day.rows()), is_first)?;
    }
    // A cell that only marked a run as under way on a later day has added nothing to the month.
    let cells = adder.drain().filter(|(_, sums)| *sums != CellSums::default());
    Ok(PackedRollup { kind, cells: pack_cells(cells)? })
}
