//! Fills cells for a stretch of time: from rollups where there are some, and else from the ledger.

use std::ops::ControlFlow;

use foldhash::HashMap;
use gpuacct_units::period::Window;

use super::cells::{Dim, Dims, Tally, contribute};
use super::scan::{Among, ScannedRun, Scope, extent, scan};
use super::{Context, Filter, Selection, within_limit};
use crate::names::Db;
use crate::rollup::{self, Sheet};
use crate::{Error, Result};

pub type Cells = HashMap<Dims, Tally>;

fn mask_of(sheet: Sheet) -> Dims {
    use Dim::*;
    let own: &[Dim] = match sheet {
        Sheet::Payers => &[Uid, User, Account, Wckey],
        Sheet::Owners | Sheet::Cards => &[Uid, User, Account, Wckey, Partition, Qos, State],
        Sheet::Waste => &[Uid, User, Account, Wckey, Partition, Qos, State, Causes],
        Sheet::Nodes => &[Node, IsReported, Partition, Qos, State],
    };
    Dims::mask([Cluster, GpuType, IsMig].into_iter().chain(own.iter().copied()))
}

pub struct Totals<'a> {
    context: &'a Context<'a>,
    filter: &'a Filter,
    /// With it, only the runs that wasted time count, and their waste is added up too.
    selection: Option<&'a Selection>,
    mask: Dims,
    /// None if no sheet tells apart all that is asked for.
    rollups: Option<(Sheet, super::Predicate<u32>)>,
    /// Rollups leave them out. They are loaded when first needed.
    open_runs: Option<Vec<ScannedRun>>,
}

impl<'a> Totals<'a> {
    pub fn new(
        context: &'a Context<'a>,
        filter: &'a Filter,
        selection: Option<&'a Selection>,
        dims: impl IntoIterator<Item = Dim>,
    ) -> Result<Self> {
        let dims: Vec<Dim> = dims.into_iter().chain(selection.map(|_| Dim::Causes)).collect();
        let sheets: &[Sheet] = match selection {
            None => &[Sheet::Payers, Sheet::Nodes, Sheet::Owners],
            Some(selection)
                if selection.is_by_cause_alone() && context.has_current_verdicts()? =>
            {
                &[Sheet::Waste]
            }
            Some(_) => &[],
        };
        let find = |name: &String| context.db.find_label(name).map(|id| id.map(|id| id as u32));
        let predicate = filter.predicate(context.viewer).resolve(&find)?;
        let rollups = predicate.attributes().and_then(|tested| {
            let needed = Dims::mask(dims.iter().copied().chain(tested));
            Some((*sheets.iter().find(|&&sheet| needed.keep(mask_of(sheet)) == needed)?, predicate))
        });
        Ok(Self { context, filter, selection, mask: Dims::mask(dims), rollups, open_runs: None })
    }

    /// The filter's window, without the months before the first run and after the last.
    pub fn window(&self) -> Result<Option<Window>> {
        let extent = extent(self.context.db, &self.context.site.zone)?;
        Ok(extent
            .filter(|&extent| self.filter.window.overlap_ms(extent) > 0)
            .map(|extent| self.filter.window.clamp(extent)))
    }

    /// Without rollups the cells are many, and best taken a few days at a time.
    pub fn piece_ms(&self) -> i64 {
        if self.rollups.is_some() { Window::ALL_TIME.end_ms } else { 7 * 86_400_000 }
    }

    pub fn of(&mut self, window: Window) -> Result<Cells> {
        let mut cells = Cells::default();
        let sheet = self.rollups.as_ref().map(|(sheet, _)| *sheet);
        for part in rollup::cover(self.context.db, sheet, window)? {
            let (mask, is_first) = (self.mask, part.window.start_ms == window.start_ms);
            let with_waste = self.selection.is_some();
            let mut add = |dims: Dims, tally| {
                cells.entry(dims.keep(mask)).or_default().absorb(tally, is_first)
            };
            if let Some((row, (_, sieve))) = part.row.zip(self.rollups.as_ref()) {
                rollup::read(self.context.db, row, |(dims, tally): (Dims, Tally)| {
                    if sieve.holds_for(&dims)
                        && self.selection.is_none_or(|s| dims.causes().meets(s.causes))
                    {
                        add(dims, tally);
                    }
                })?;
                self.open_runs()?
                    .iter()
                    .for_each(|run| contribute(run, part.window, with_waste, &mut add));
            } else {
                self.each_run(part.window, Among::All, |run| {
                    contribute(run, part.window, with_waste, &mut add)
                })?;
            }
            within_limit(cells.len())?;
        }
        Ok(cells)
    }

    fn each_run(
        &self,
        window: Window,
        among: Among,
        mut visit: impl FnMut(&ScannedRun),
    ) -> Result<()> {
        let scope = Scope { among, is_judged: self.selection.is_some(), after: None };
        scan(self.context, &Filter { window, ..self.filter.clone() }, scope, |run| {
            if self.selection.is_none_or(|selection| run.is_in(selection, self.filter.window)) {
                visit(run);
            }
            Ok(ControlFlow::Continue(()))
        })
    }

    fn open_runs(&mut self) -> Result<&[ScannedRun]> {
        if self.open_runs.is_none() {
            let mut runs = Vec::new();
            self.each_run(self.filter.window, Among::Open, |run| runs.push(run.clone()))?;
            self.open_runs = Some(runs);
        }
        Ok(self.open_runs.as_deref().unwrap_or_default())
    }
}

/// The packed cells of each sheet of runs, from one scan of the ledger and the stored verdicts.
pub fn scan_sheets(context: &Context, window: Window) -> Result<Vec<(Sheet, Vec<u8>)>> {
    let mut sheets = [Sheet::Payers, Sheet::Owners, Sheet::Nodes, Sheet::Waste]
        .map(|sheet| (sheet, mask_of(sheet), Cells::default()));
    let add = |(_, mask, cells): &mut (Sheet, Dims, Cells), dims: Dims, tally| {
        cells.entry(dims.keep(*mask)).or_default().absorb(tally, true)
    };
    let scope = Scope { among: Among::Finished, ..Scope::default() };
    scan(context, &Filter { window, ..Filter::default() }, scope, |run| {
        let [payers, owners, nodes, waste] = &mut sheets;
        contribute(run, window, false, |dims, tally| {
            add(payers, dims, tally.clone());
            add(owners, dims, tally.clone());
            add(nodes, dims, tally);
        });
        if !run.verdict.wasted_ms.is_empty() {
            contribute(run, window, true, |dims, tally| add(waste, dims, tally));
        }
        Ok(ControlFlow::Continue(()))
    })?;
    sheets.into_iter().map(|(sheet, _, cells)| Ok((sheet, rollup::pack(cells)?))).collect()
}

/// The same for one sheet, from the rollups that fill `window`.
pub fn merge_sheet(db: &Db, sheet: Sheet, window: Window) -> Result<Vec<u8>> {
    let mut cells = Cells::default();
    for part in rollup::cover(db, Some(sheet), window)? {
        let row = part
            .row
            .ok_or_else(|| Error::Request("a month was rolled up before its days".into()))?;
        let is_first = part.window.start_ms == window.start_ms;
        rollup::read(db, row, |(dims, tally)| {
            cells.entry(dims).or_default().absorb(tally, is_first)
        })?;
    }
    // What only marks a run as under way in a later day says nothing of the whole.
    cells.retain(|_, tally| *tally != Tally::default());
    Ok(rollup::pack(cells)?)
}
