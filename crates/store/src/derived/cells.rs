//! The sums in a cell, and what one run adds to them.

use gpuacct_protocol::query::Attribute;
use gpuacct_units::period::Window;
use gpuacct_units::usage::Usage;

use super::cell_key::{CellKey, Mask};
use super::scan::ScannedRun;
use super::spread::{Spread, WasteShare};
use crate::tables::labels::LabelId;
use crate::tables::ledger::LedgerRow;

/// How runs are counted. A run on two nodes is one run, but it is also one run on each node.
#[derive(Clone, Copy, Debug)]
pub struct Counting {
    pub per_type: bool,
    pub per_node: bool,
}

impl Counting {
    pub const ONCE: Self = Self { per_type: false, per_node: false };
    const ALL: [Self; 4] = [
        Self::ONCE,
        Self { per_type: true, per_node: false },
        Self { per_type: false, per_node: true },
        Self { per_type: true, per_node: true },
    ];

    /// The rows of a run that have the same key count as one run.
    fn key(self, row: &LedgerRow) -> [Option<LabelId>; 2] {
        [row.node.filter(|_| self.per_node), row.gpu_type.filter(|_| self.per_type)]
    }
}

/// A value for each way of [`Counting`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct ByCounting<T> {
    once: T,
    per_type: T,
    per_node: T,
    per_type_and_node: T,
}

impl<T: Copy> ByCounting<T> {
    fn all(value: T) -> Self {
        Self { once: value, per_type: value, per_node: value, per_type_and_node: value }
    }

    fn get(mut self, counting: Counting) -> T {
        *self.get_mut(counting)
    }

    fn get_mut(&mut self, counting: Counting) -> &mut T {
        match (counting.per_type, counting.per_node) {
            (false, false) => &mut self.once,
            (true, false) => &mut self.per_type,
            (false, true) => &mut self.per_node,
            (true, true) => &mut self.per_type_and_node,
        }
    }
}

impl ByCounting<u32> {
    fn add(&mut self, other: Self) {
        self.once += other.once;
        self.per_type += other.per_type;
        self.per_node += other.per_node;
        self.per_type_and_node += other.per_type_and_node;
    }
}

/// The sums of one cell over one stretch of time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CellSums {
    /// The runs that began in the stretch.
    begun: ByCounting<u32>,
    /// The runs that were already under way when it began.
    carried: ByCounting<u32>,
    pub usage: Usage,
    /// How long the runs that began had waited in the queue, and for how many that is known.
    pub wait_s: u64,
    pub waits: u64,
    /// What each of the key's causes wasted.
    pub waste: Vec<WasteShare>,
}

impl CellSums {
    /// The number of runs. Those that were already under way count only in a period's first stretch.
    pub fn runs(&self, counting: Counting, is_first_stretch: bool) -> u64 {
        let carried = if is_first_stretch { self.carried.get(counting) } else { 0 };
        u64::from(self.begun.get(counting)) + u64::from(carried)
    }

    /// Adds sums of the same cell, from a stretch that begins together with this one or later.
    pub fn absorb(&mut self, other: Self, begins_together: bool) {
        self.begun.add(other.begun);
        if begins_together {
            self.carried.add(other.carried);
        }
        self.usage += other.usage;
        self.wait_s += other.wait_s;
        self.waits += other.waits;
        if self.waste.is_empty() {
            self.waste = other.waste;
        } else {
            self.waste.iter_mut().zip(other.waste).for_each(|(own, other)| *own += other);
        }
    }
}

/// How two cells' values of one of [`CellSums::values`] are joined, as [`CellSums::absorb`] does it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Merge {
    Sum,
    SumIfTogether,
    Greatest,
}

/// The sums as a row of numbers, which is how they are stored.
impl CellSums {
    pub const COUNT: usize = 24;

    /// All but the waste.
    pub fn values(&self) -> [u64; Self::COUNT] {
        let Self { begun, carried, usage: it, .. } = self;
        let [a, b, c, d] = Counting::ALL.map(|counting| begun.get(counting).into());
        let [e, f, g, h] = Counting::ALL.map(|counting| carried.get(counting).into());
        [
            a,
            b,
            c,
            d,
            e,
            f,
            g,
            h,
            it.energy_mj.is_some().into(),
            it.peak_memory_bytes.map_or(0, |bytes| bytes.saturating_add(1)),
            it.allocated_ms,
            it.expected_ms,
            it.measured_ms,
            it.util_ms,
            it.busy_ms,
            it.idle_ms,
            it.energy_ms,
            it.energy_mj.unwrap_or(0),
            it.energy_estimated_mj,
            it.billing_ms,
            it.without_billing_ms,
            it.held_ms,
            self.wait_s,
            self.waits,
        ]
    }

    pub fn merge_of(position: usize) -> Merge {
        match position {
            4..8 => Merge::SumIfTogether,
            8 | 9 => Merge::Greatest,
            _ => Merge::Sum,
        }
    }

    /// Whether one of [`Self::values`] means anything in a cell that keeps these attributes apart.
    pub fn is_of_use(position: usize, mask: Mask) -> bool {
        let Counting { per_type, per_node } = Counting::ALL[position % 4];
        position >= 8
            || (!per_type || mask.has(Attribute::GpuType))
                && (!per_node || mask.has(Attribute::Node))
    }

    /// Where the figures are that are not zero in `usage`.
    pub fn positions_of(usage: Usage) -> impl Iterator<Item = usize> {
        let values = Self { usage, ..Self::default() }.values();
        (0..Self::COUNT).filter(move |&position| values[position] != 0)
    }

    pub fn is_of_waits(position: usize) -> bool {
        position >= 22
    }

    /// `value` gives each of [`Self::values`] by its position.
    #[inline]
    pub fn usage_from(value: impl Fn(usize) -> u64) -> Usage {
        Usage {
            energy_mj: (value(8) != 0).then(|| value(17)),
            peak_memory_bytes: value(9).checked_sub(1),
            allocated_ms: value(10),
            expected_ms: value(11),
            measured_ms: value(12),
            util_ms: value(13),
            busy_ms: value(14),
            idle_ms: value(15),
            energy_ms: value(16),
            energy_estimated_mj: value(18),
            billing_ms: value(19),
            without_billing_ms: value(20),
            held_ms: value(21),
            ..Usage::default()
        }
    }

    /// Likewise, the wait of a cell that counts one run.
    pub fn wait_from(value: impl Fn(usize) -> u64) -> Option<u64> {
        (value(23) == 1).then(|| value(22))
    }
}

impl From<[u64; Self::COUNT]> for CellSums {
    fn from(values: [u64; Self::COUNT]) -> Self {
        let counts = |first: usize| {
            let [once, per_type, per_node, per_type_and_node] =
                [0, 1, 2, 3].map(|at| values[first + at] as u32);
            ByCounting { once, per_type, per_node, per_type_and_node }
        };
        Self {
            begun: counts(0),
            carried: counts(4),
            usage: Self::usage_from(|position| values[position]),
            wait_s: values[22],
            waits: values[23],
            waste: Vec::new(),
        }
    }
}

/// Gives `sink` what a run adds to each cell during `window`.
pub fn contribute(
    run: &ScannedRun,
    window: Window,
    with_waste: bool,
    mut sink: impl FnMut(CellKey, CellSums),
) {
    let spreads = if with_waste { Spread::all_of(run) } else { Vec::new() };
    let counted_spans = (run.rows.len() > 1).then(|| counted_spans(run));
    for (at, scanned) in run.rows.iter().enumerate() {
        let row = &scanned.ledger;
        let usage = row.usage.clip(row.span, window);
        let mut sums = CellSums { usage: usage.unwrap_or_default(), ..CellSums::default() };
        let spans = counted_spans.as_ref().map_or(ByCounting::all(Some(row.span)), |all| all[at]);
        let mut is_counted = false;
        for counting in Counting::ALL {
            if let Some(span) = spans.get(counting).filter(|span| span.touches(window)) {
                let was_under_way = span.start_ms < window.start_ms;
                let counts = if was_under_way { &mut sums.carried } else { &mut sums.begun };
                *counts.get_mut(counting) = 1;
                is_counted = true;
            }
        }
        if usage.is_none() && !is_counted {
            continue;
        }
        if let Some(wait_s) = run.wait_s.filter(|_| sums.begun.once == 1) {
            sums.wait_s = wait_s;
            sums.waits = 1;
        }
        if usage.is_some() {
            sums.waste = spreads.iter().map(|spread| spread.share(row, window)).collect();
        }
        sink(CellKey::of(run, scanned), sums);
    }
}

/// Says, for each row of a run, whether the run is counted at that row.
///
/// Several rows can count as one run, which is then counted at the earliest of them. That row gets
/// the span of them all, and the others get none.
fn counted_spans(run: &ScannedRun) -> Vec<ByCounting<Option<Window>>> {
    let row = |at: &usize| &run.rows[*at].ledger;
    let mut spans = vec![ByCounting::all(None); run.rows.len()];
    let mut order: Vec<usize> = (0..run.rows.len()).collect();
    for counting in Counting::ALL {
        order.sort_unstable_by_key(|at| (counting.key(row(at)), row(at).span.start_ms, *at));
        for group in order.chunk_by(|a, b| counting.key(row(a)) == counting.key(row(b))) {
            *spans[group[0]].get_mut(counting) =
                group.iter().map(|at| row(at).span).reduce(Window::hull);
        }
    }
    spans
}
