//! Works out the cells of rollups.

use std::ops::ControlFlow;

use gpuacct_protocol::query::{Filter, Viewer};
use gpuacct_units::period::Window;

use super::card_loads;
use super::cell_key::{CellKey, Mask};
use super::cells::{CellSums, contribute};
use super::context::Context;
use super::hours::{self, HourCells};
use super::scan::{Among, Scope, scan};
use super::totals::{Cells, mask_of};
use crate::db::Db;
use crate::error::{Error, Result};
use crate::rollup_kind::{Basis, RollupKind};
use crate::site::Site;
use crate::tables::rollups;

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
pub fn from_days(db: &Db, site: &Site, basis: Basis, month: Window) -> Result<Vec<PackedRollup>> {
    match basis {
        Basis::Runs => basis.kinds().iter().map(|&kind| merge_days(db, kind, month)).collect(),
        Basis::Segments => {
            let context = Context::new(db, site, &Viewer::Everything);
            pack_cards(card_loads::loads(&context, &Filter { window: month, ..Filter::default() })?)
        }
    }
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

    fn add(&mut self, key: CellKey, sums: CellSums, begins_together: bool) {
        self.cells.entry(key.keep(self.mask)).or_default().absorb(sums, begins_together);
    }

    fn pack(self) -> Result<PackedRollup> {
        Ok(PackedRollup { kind: self.kind, cells: rollups::pack(self.cells)? })
    }
}

/// Makes every kind of rollup of runs in one scan.
fn scan_runs(context: &Context, filter: &Filter) -> Result<Vec<PackedRollup>> {
    let mut payers = Draft::new(RollupKind::Payers);
    let mut owners = Draft::new(RollupKind::Owners);
    let mut nodes = Draft::new(RollupKind::Nodes);
    let mut waits = Draft::new(RollupKind::Waits);
    let mut waste = Draft::new(RollupKind::Waste);
    let mut by_hour = HourCells::default();
    scan(context, filter, Scope { among: Among::Finished, ..Scope::default() }, |run| {
        contribute(run, filter.window, false, |key, sums| {
            payers.add(key, sums.clone(), true);
            owners.add(key, sums.clone(), true);
            waits.add(key, sums.clone(), true);
            nodes.add(key, sums, true);
        });
        hours::add_run(&mut by_hour, run, filter.window);
        if !run.findings.wasted_ms.is_empty() {
            contribute(run, filter.window, true, |key, sums| waste.add(key, sums, true));
        }
        Ok(ControlFlow::Continue(()))
    })?;
    let mut node_totals = Draft::new(RollupKind::NodeTotals);
    for (&key, sums) in &nodes.cells {
        node_totals.add(key, sums.clone(), true);
    }
    let drafts = [payers, owners, nodes, node_totals, waste, waits];
    drafts.into_iter().map(Draft::pack).chain([pack_hours(by_hour)]).collect()
}

fn pack_hours(cells: HourCells) -> Result<PackedRollup> {
    Ok(PackedRollup { kind: RollupKind::Hours, cells: rollups::pack(cells)? })
}

fn merge_days(db: &Db, kind: RollupKind, month: Window) -> Result<PackedRollup> {
    if kind == RollupKind::Hours {
        let mut cells = HourCells::default();
        hours::add_rollups(&mut cells, db, month)?;
        return pack_hours(cells);
    }
    let mut draft = Draft::new(kind);
    for part in rollups::cover(db, Some(kind), month)? {
        let row = part
            .row
            .ok_or_else(|| Error::Request("a month was rolled up before its days".into()))?;
        let is_first = part.window.start_ms == month.start_ms;
        rollups::read(db, row, |(key, sums)| draft.add(key, sums, is_first))?;
    }
    // A cell that only marked a run as under way on a later day has added nothing to the month.
    draft.cells.retain(|_, sums| *sums != CellSums::default());
    draft.pack()
}
