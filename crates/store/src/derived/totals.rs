//! Fills cells for a stretch of time: from rollups where there are some, and else from the ledger.

use std::ops::ControlFlow;

use foldhash::{HashMap, HashMapExt};
use gpuacct_protocol::query::{Attribute, Filter, Predicate, Selection};
use gpuacct_units::millis::DAY_MS;
use gpuacct_units::period::Window;

use super::cell_key::{CellKey, Mask};
use super::cells::{CellSums, contribute};
use super::context::{Context, within_limit};
use super::scan::{Among, ScannedRun, Scope, months_with_runs, scan};
use crate::error::Result;
use crate::rollup_kind::RollupKind;
use crate::tables::rollups;

pub type Cells = HashMap<CellKey, CellSums>;

/// The attributes that a kind of rollup keeps apart.
pub fn mask_of(kind: RollupKind) -> Mask {
    use Attribute::*;
    let own: &[Attribute] = match kind {
        RollupKind::Payers => &[Uid, User, Account, Wckey],
        RollupKind::Owners => &[Uid, User, Account, Wckey, Partition, Qos, State],
        RollupKind::Waste => &[Uid, User, Account, Wckey, Partition, Qos, State, Causes],
        RollupKind::Nodes => &[Node, IsReported, Partition, Qos, State],
        RollupKind::NodeTotals => &[Node, IsReported],
        RollupKind::Waits => &[Wait],
        // These have cells of other types.
        RollupKind::Cards | RollupKind::Hours => &[],
    };
    Mask::of([Cluster, GpuType, IsMig].into_iter().chain(own.iter().copied()))
}

/// A kind of rollup that can answer a question, with the question's filter for its cells.
struct RollupFilter {
    kind: RollupKind,
    predicate: Predicate<u32>,
}

impl RollupFilter {
    /// Takes the first of `kinds` that keeps `attributes` and all that the filter tests.
    fn choose(
        context: &Context,
        filter: &Filter,
        kinds: &[RollupKind],
        attributes: &[Attribute],
    ) -> Result<Option<Self>> {
        if context.project_test(filter)?.is_some_and(|test| !test.is_exact()) {
            return Ok(None);
        }
        let predicate = context.predicate(filter)?;
        let Some(tested) = predicate.attributes() else { return Ok(None) };
        let needed = Mask::of(attributes.iter().copied().chain(tested));
        let Some(&kind) = kinds.iter().find(|&&kind| mask_of(kind).includes(needed)) else {
            return Ok(None);
        };
        let find = |attribute, name: &String| context.db.find_spellings(attribute, name);
        Ok(Some(Self { kind, predicate: predicate.resolve(&find)? }))
    }
}

/// What [`Totals`] has taken a stretch of time from.
pub enum Source<'a> {
    /// It has all the finished runs.
    Rollup,
    Run(&'a ScannedRun),
}

/// Adds up the runs that a filter selects, by some attributes.
pub struct Totals<'a> {
    context: &'a Context<'a>,
    filter: &'a Filter,
    /// If there is one, only the runs that wasted time count, and their waste is added up too.
    selection: Option<&'a Selection>,
    mask: Mask,
    /// None if no kind of rollup keeps all that is asked for.
    rollups: Option<RollupFilter>,
    /// The open runs, which rollups leave out. They are loaded when first needed.
    open_runs: Option<Vec<ScannedRun>>,
    /// How many cells the window before had. The next will have about as many.
    cell_count: usize,
}

impl<'a> Totals<'a> {
    pub fn new(
        context: &'a Context<'a>,
        filter: &'a Filter,
        selection: Option<&'a Selection>,
        attributes: impl IntoIterator<Item = Attribute>,
    ) -> Result<Self> {
        let attributes: Vec<_> =
            attributes.into_iter().chain(selection.map(|_| Attribute::Causes)).collect();
        let kinds: &[RollupKind] = match selection {
            None => &[
                RollupKind::Payers,
                RollupKind::NodeTotals,
                RollupKind::Nodes,
                RollupKind::Owners,
                RollupKind::Waits,
            ],
            Some(selection)
                if selection.is_by_cause_alone() && context.has_current_findings()? =>
            {
                &[RollupKind::Waste]
            }
            Some(_) => &[],
        };
        let rollups = RollupFilter::choose(context, filter, kinds, &attributes)?;
        Ok(Self {
            context,
            filter,
            selection,
            mask: Mask::of(attributes),
            rollups,
            open_runs: None,
            cell_count: 0,
        })
    }

    /// The filter's window, without the months before the first run and after the last.
    pub fn window(&self) -> Result<Option<Window>> {
        let months = months_with_runs(self.context.db, &self.context.site.zone)?;
        Ok(months
            .filter(|&months| self.filter.window.overlap_ms(months) > 0)
            .map(|months| self.filter.window.clamp(months)))
    }

    /// The longest window to ask [`Self::of`] for. Without rollups the cells are many, and are best
    /// taken a few days at a time.
    pub fn piece_ms(&self) -> i64 {
        if self.rollups.is_some() { Window::ALL_TIME.end_ms } else { 7 * DAY_MS }
    }

    /// The cells of a part of the filter's window.
    pub fn of(&mut self, window: Window) -> Result<Cells> {
        self.of_watched(window, |_, _| {})
    }

    /// The same, and shows `watch` each source with its stretch, so that other sums need no scan.
    pub fn of_watched(
        &mut self,
        window: Window,
        mut watch: impl FnMut(Source, Window),
    ) -> Result<Cells> {
        let mut cells = Cells::with_capacity(self.cell_count);
        let mask = self.mask;
        let with_waste = self.selection.is_some();
        let kind = self.rollups.as_ref().map(|rollups| rollups.kind);
        for part in rollups::cover(self.context.db, kind, window)? {
            let is_first = part.window.start_ms == window.start_ms;
            let mut add = |key: CellKey, sums| {
                cells.entry(key.keep(mask)).or_default().absorb(sums, is_first)
            };
            if let Some(row) = part.row
                && let Some(RollupFilter { predicate, .. }) = &self.rollups
            {
                rollups::read(self.context.db, row, |(key, sums): (CellKey, CellSums)| {
                    if predicate.holds_for(&key)
                        && self
                            .selection
                            .is_none_or(|selection| key.causes().meets(selection.causes))
                    {
                        add(key, sums);
                    }
                })?;
                watch(Source::Rollup, part.window);
                for run in self.open_runs()? {
                    watch(Source::Run(run), part.window);
                    contribute(run, part.window, with_waste, &mut add);
                }
            } else {
                self.each_run(part.window, Among::All, |run| {
                    watch(Source::Run(run), part.window);
                    contribute(run, part.window, with_waste, &mut add)
                })?;
            }
            within_limit(cells.len())?;
        }
        self.cell_count = cells.len();
        Ok(cells)
    }

    fn each_run(
        &self,
        window: Window,
        among: Among,
        mut visit: impl FnMut(&ScannedRun),
    ) -> Result<()> {
        let scope = self
            .selection
            .map_or(Scope { among, ..Scope::default() }, |it| Scope::for_selection(among, it));
        let [with_program, with_job_name] =
            [Attribute::Program, Attribute::JobName].map(|it| self.mask.includes(Mask::of([it])));
        let scope = Scope { with_program, with_job_name, with_identity: with_job_name, ..scope };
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
