//! Fills cells for a stretch of time: from rollups where there are some, and else from the runs.

use std::ops::ControlFlow;

use foldhash::HashMap;
use gpuacct_analysis::findings::Ids;
use gpuacct_protocol::query::{Attribute, Filter, Selection};
use gpuacct_units::millis::DAY_MS;
use gpuacct_units::period::Window;

use super::cell_key::{CellKey, Mask};
use super::cells::{CellSums, contribute};
use super::context::{Context, within_limit};
use super::packed::{Adder, CellSource, DayPack, Rollup, Sieve};
use super::scan::{Among, ScannedRun, Scanner, Scope, months_with_runs};
use crate::error::Result;
use crate::rollup_kind::RollupKind;
use crate::tables::rollups;

/// Twelve times as many are still well within an answer's limit.
const FEW_CELLS: usize = 25_000;

pub type Cells = HashMap<CellKey, CellSums>;

/// Cells, each once and in no order.
pub trait EachCell: Iterator<Item = (CellKey, CellSums)> {}
impl<I: Iterator<Item = (CellKey, CellSums)>> EachCell for I {}

/// The cells of both. Only the few need a map.
fn joined(mut many: impl EachCell, mut few: Cells) -> impl EachCell {
    let mut rest = None;
    std::iter::from_fn(move || {
        let Some((key, mut sums)) = many.next() else {
            return rest.get_or_insert_with(|| std::mem::take(&mut few).into_iter()).next();
        };
        if let Some(more) = (!few.is_empty()).then(|| few.remove(&key)).flatten() {
            sums.absorb(more, true);
        }
        Some((key, sums))
    })
}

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
        // These have cells of other types, or are sheets of a pack.
        _ => &[],
    };
    Mask::of([Cluster, GpuType, IsMig].into_iter().chain(own.iter().copied()))
}

/// A kind of rollup that can answer a question, with the question's filter for its cells.
struct RollupFilter {
    kind: RollupKind,
    sieve: Sieve,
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
        Ok(Sieve::of(context.db, &predicate)?.map(|sieve| Self { kind, sieve }))
    }
}

/// What [`Totals`] has taken a stretch of time from.
pub enum Source<'a> {
    /// It has all the finished runs.
    Rollup,
    Run(&'a ScannedRun),
}

/// Is shown each [`Source`] with its stretch.
type Watch<'a> = &'a mut dyn FnMut(Source, Window);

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
    /// The scanner of the finished runs, likewise.
    scanner: Option<Scanner<'a>>,
    /// The finished runs that were under way at that time, where the last scan stopped.
    under_way: Option<(i64, Vec<ScannedRun>)>,
    adder: Adder,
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
                RollupKind::Waits,
                RollupKind::Payers,
                RollupKind::NodeTotals,
                RollupKind::Nodes,
                RollupKind::Owners,
            ],
            Some(selection) if selection.is_by_cause_alone() && context.has_current_waste()? => {
                &[RollupKind::Waste]
            }
            Some(_) => &[],
        };
        let rollups = RollupFilter::choose(context, filter, kinds, &attributes)?;
        let mask = Mask::of(attributes);
        Ok(Self {
            context,
            filter,
            selection,
            mask,
            rollups,
            open_runs: None,
            scanner: None,
            under_way: None,
            adder: Adder::new(mask),
            cell_count: 0,
        })
    }

    /// Has the cells' waits in the queue added up too.
    pub fn with_waits(mut self) -> Self {
        self.adder.adds_waits = true;
        self
    }

    /// Lets the next window's cells with other keys than these be added up as one.
    pub fn keep_apart_only(&mut self, keys: impl Iterator<Item = CellKey>) {
        self.adder.keep_apart_only(keys);
    }

    /// The filter's window, without the months before the first run and after the last.
    pub fn window(&self) -> Result<Option<Window>> {
        let months = months_with_runs(self.context.db, &self.context.site.zone)?;
        Ok(months
            .filter(|&months| self.filter.window.overlap_ms(months) > 0)
            .map(|months| self.filter.window.clamp(months)))
    }

    /// About how many cells the last window had.
    pub fn cell_count(&self) -> usize {
        self.cell_count
    }

    /// The longest window to ask [`Self::of`] for next. Without rollups the cells can be many, and are
    /// then taken a month at a time.
    pub fn piece_ms(&self) -> i64 {
        match self.cell_count {
            _ if self.rollups.is_some() => Window::ALL_TIME.end_ms,
            1..FEW_CELLS => 372 * DAY_MS,
            _ => 31 * DAY_MS,
        }
    }

    /// The cells of a part of the filter's window. It is quickest if each part follows the one before.
    pub fn of(&mut self, window: Window) -> Result<impl EachCell + use<>> {
        self.add_up(window, None)
    }

    /// The same, and shows `watch` each source with its stretch, so that other sums need no scan.
    pub fn of_watched(&mut self, window: Window, watch: Watch) -> Result<impl EachCell + use<>> {
        self.add_up(window, Some(watch))
    }

    fn add_up(
        &mut self,
        window: Window,
        mut watch: Option<Watch>,
    ) -> Result<impl EachCell + use<>> {
        let mut cells = Cells::default();
        let kind = self.rollups.as_ref().map(|rollups| rollups.kind);
        for part in rollups::cover(self.context.db, kind, window)? {
            let is_first = part.window.start_ms == window.start_ms;
            let mut sink = Sink {
                cells: &mut cells,
                mask: self.mask,
                window: part.window,
                is_first,
                with_waste: self.selection.is_some(),
                watch: watch.as_mut().map(|it| &mut **it as _),
            };
            match part.row {
                Some(row) => {
                    self.add_rollup(row, is_first)?;
                    sink.show(Source::Rollup);
                }
                None => self.add_finished_runs(&mut sink)?,
            }
            self.open_runs()?.iter().for_each(|run| sink.add(run));
            within_limit(cells.len().max(self.adder.len()))?;
        }
        self.cell_count = cells.len().max(self.adder.len());
        Ok(joined(self.adder.drain(), cells))
    }

    fn add_rollup(&mut self, row: i64, is_first: bool) -> Result<()> {
        let Some(RollupFilter { sieve, .. }) = &self.rollups else { return Ok(()) };
        let rollup = Rollup::read(self.context.db, row)?;
        let mut rows = sieve.rows_of(&rollup)?;
        if let Some(selection) = self.selection {
            let is_wanted = |causes| Ids(causes as u32).meets(selection.causes);
            rollup.key(Attribute::Causes)?.column.retain(&mut rows, is_wanted);
        }
        self.adder.add(&rollup, &rows, is_first)
    }

    /// The packed runs that lie wholly in the window go to the adder. Each of the others is put together and cut.
    fn add_finished_runs(&mut self, sink: &mut Sink) -> Result<()> {
        let (Window { start_ms, end_ms }, selection) = (sink.window, self.selection);
        let scanner = match self.scanner.take() {
            Some(scanner) => scanner,
            None => self.scanner_of(Among::Finished)?,
        };
        let (first_ms, mut under_way) = match self.under_way.take() {
            Some(stop) if stop.0 == start_ms => stop,
            _ => (Window::ALL_TIME.start_ms, Vec::new()),
        };
        under_way.iter().for_each(|run| sink.add(run));
        under_way.retain(|run| run.end_ms >= end_ms);

        let (adder, window) = (&mut self.adder, sink.window);
        let mut add_inside = |pack: &DayPack, rows: &mut Vec<u32>| {
            let mut inside = pack.take_inside(rows, window)?;
            if let Some(selection) = selection {
                pack.retain_selected(&mut inside, rows, selection)?;
            }
            pack.retain_cells(&mut inside);
            adder.add(pack, &inside, true)?;
            within_limit(adder.len())
        };
        let is_packed = !self.mask.has(Attribute::Wait) && !self.mask.has(Attribute::Tres);
        let is_packed = is_packed && sink.watch.is_none();
        let shortcut = is_packed.then_some(&mut add_inside as _);
        let starts = Window { start_ms: first_ms, end_ms };
        scanner.scan(starts, Window { start_ms, ..Window::ALL_TIME }, shortcut, |run| {
            if selection.is_none_or(|selection| run.is_in(selection, self.filter.window)) {
                sink.add(run);
                under_way.extend((run.end_ms >= end_ms).then(|| run.clone()));
            }
            Ok(ControlFlow::Continue(()))
        })?;
        (self.scanner, self.under_way) = (Some(scanner), Some((end_ms, under_way)));
        Ok(())
    }

    fn scanner_of(&self, among: Among) -> Result<Scanner<'a>> {
        let scope = self
            .selection
            .map_or(Scope { among, ..Scope::default() }, |it| Scope::for_selection(among, it));
        let [with_program, with_job_name] =
            [Attribute::Program, Attribute::JobName].map(|it| self.mask.has(it));
        let scope = Scope { with_program, with_job_name, with_identity: with_job_name, ..scope };
        Scanner::new(self.context, self.filter, scope)
    }

    fn open_runs(&mut self) -> Result<&[ScannedRun]> {
        if self.open_runs.is_none() {
            let (mut runs, window) = (Vec::new(), self.filter.window);
            self.scanner_of(Among::Open)?.scan(Window::ALL_TIME, window, None, |run| {
                let is_wanted = self.selection.is_none_or(|selection| run.is_in(selection, window));
                runs.extend(is_wanted.then(|| run.clone()));
                Ok(ControlFlow::Continue(()))
            })?;
            self.open_runs = Some(runs);
        }
        Ok(self.open_runs.as_deref().unwrap_or_default())
    }
}

/// Takes what single runs add to the cells during one stretch of a window.
struct Sink<'a> {
    cells: &'a mut Cells,
    mask: Mask,
    window: Window,
    /// It is the window's first stretch.
    is_first: bool,
    with_waste: bool,
    watch: Option<Watch<'a>>,
}

impl Sink<'_> {
    fn show(&mut self, source: Source) {
        if let Some(watch) = &mut self.watch {
            watch(source, self.window);
        }
    }

    fn add(&mut self, run: &ScannedRun) {
        if run.is_seen_in(self.window) {
            self.show(Source::Run(run));
            contribute(run, self.window, self.with_waste, |key, sums| {
                self.cells.entry(key.keep(self.mask)).or_default().absorb(sums, self.is_first)
            });
        }
    }
}
