//! Usage added up by whatever a question needs to tell apart.

use gpuacct_analysis::findings::Ids;
use gpuacct_units::period::Window;
use gpuacct_units::usage::Usage;
use serde::{Deserialize, Serialize};

use super::scan::ScannedRun;
use super::spread::Spread;
use crate::ledger::LedgerRow;
use crate::names::LabelId;

pub use gpuacct_protocol::query::Attribute as Dim;

const DIM_COUNT: usize = Dim::Causes as usize + 1;

/// A value for each [`Dim`], or zero where it is unknown or of no interest.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct Dims([u32; DIM_COUNT]);

impl Dims {
    pub fn of(run: &ScannedRun, row: &LedgerRow, is_reported: bool) -> Self {
        let label = |id: Option<LabelId>| id.unwrap_or(0) as u32;
        Self([
            run.cluster as u32,
            run.uid.map_or(0, |uid| uid.wrapping_add(1)),
            label(run.user),
            label(run.account),
            label(run.partition),
            label(run.qos),
            label(run.wckey),
            label(run.state),
            label(row.gpu_type),
            row.is_mig.into(),
            label(row.node),
            is_reported.into(),
            run.verdict.causes().0,
        ])
    }

    /// Keeps these dimensions, and no others, of what it is given to [`Self::keep`].
    pub fn mask(dims: impl IntoIterator<Item = Dim>) -> Self {
        let mut mask = Self::default();
        dims.into_iter().for_each(|dim| mask.0[dim as usize] = u32::MAX);
        mask
    }

    pub fn keep(self, mask: Self) -> Self {
        Self(std::array::from_fn(|at| self.0[at] & mask.0[at]))
    }

    pub fn get(&self, dim: Dim) -> u32 {
        self.0[dim as usize]
    }

    pub fn label(&self, dim: Dim) -> Option<LabelId> {
        Some(self.get(dim).into()).filter(|&id| id != 0)
    }

    pub fn uid(&self) -> Option<u32> {
        self.get(Dim::Uid).checked_sub(1)
    }

    pub fn causes(&self) -> Ids {
        Ids(self.get(Dim::Causes))
    }
}

impl gpuacct_protocol::query::Subject for Dims {
    type Name = u32;

    fn uid(&self) -> Option<u32> {
        self.uid()
    }

    fn name(&self, attribute: Dim) -> Option<&u32> {
        Some(&self.0[attribute as usize])
    }
}

/// How finely runs are counted. A run on two nodes is one run, but one on each node too.
#[derive(Clone, Copy, Debug, Default)]
pub struct Grain {
    pub by_type: bool,
    pub by_node: bool,
}

impl Grain {
    const ALL: [Self; 4] = [
        Self { by_type: false, by_node: false },
        Self { by_type: true, by_node: false },
        Self { by_type: false, by_node: true },
        Self { by_type: true, by_node: true },
    ];

    fn position(self) -> usize {
        usize::from(self.by_type) + 2 * usize::from(self.by_node)
    }

    fn key(self, row: &LedgerRow) -> [Option<LabelId>; 2] {
        [row.node.filter(|_| self.by_node), row.gpu_type.filter(|_| self.by_type)]
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    /// For each [`Grain`], the runs that began in this stretch of time.
    begun: [u32; 4],
    /// And those that were under way when it began.
    carried: [u32; 4],
    pub usage: Usage,
    /// Of the runs that began.
    pub wait_s: u64,
    pub waits: u64,
    /// For each of the cell's causes of waste: GPU time, and its share of the energy, which prices it.
    pub stakes: Vec<(u64, u64)>,
}

impl Tally {
    /// `is_first` is for a stretch with which the window begins.
    pub fn runs(&self, grain: Grain, is_first: bool) -> u64 {
        let at = grain.position();
        u64::from(self.begun[at]) + u64::from(self.carried[at]) * u64::from(is_first)
    }

    /// `other` is of the same cell, and of the same stretch or a later one.
    pub fn absorb(&mut self, other: Self, begins_together: bool) {
        for at in 0..self.begun.len() {
            self.begun[at] += other.begun[at];
            self.carried[at] += other.carried[at] * u32::from(begins_together);
        }
        self.usage += other.usage;
        self.wait_s += other.wait_s;
        self.waits += other.waits;
        if self.stakes.is_empty() {
            self.stakes = other.stakes;
        } else {
            for (own, other) in self.stakes.iter_mut().zip(other.stakes) {
                *own = (own.0 + other.0, own.1 + other.1);
            }
        }
    }
}

/// Gives `sink` what a run adds to each cell during `window`.
pub fn contribute(
    run: &ScannedRun,
    window: Window,
    with_waste: bool,
    mut sink: impl FnMut(Dims, Tally),
) {
    let spreads = if with_waste { Spread::all_of(run) } else { Vec::new() };
    let hulls = (run.rows.len() > 1).then(|| hulls(run));
    for (at, (row, is_reported)) in run.rows.iter().enumerate() {
        let usage = row.usage.clip(row.span, window);
        let mut tally = Tally { usage: usage.unwrap_or_default(), ..Tally::default() };
        for (grain, hull) in
            hulls.as_ref().map_or([Some(row.span); 4], |hulls| hulls[at]).into_iter().enumerate()
        {
            if let Some(hull) = hull.filter(|hull| hull.touches(window)) {
                let counts = if hull.start_ms < window.start_ms {
                    &mut tally.carried
                } else {
                    &mut tally.begun
                };
                counts[grain] = 1;
            }
        }
        if usage.is_none() && tally.begun == [0; 4] && tally.carried == [0; 4] {
            continue;
        }
        if let Some(wait_s) = run.wait_s.filter(|_| tally.begun[0] == 1) {
            (tally.wait_s, tally.waits) = (wait_s, 1);
        }
        if usage.is_some() {
            tally.stakes = spreads.iter().map(|spread| spread.stake(row, window)).collect();
        }
        sink(Dims::of(run, row, *is_reported), tally);
    }
}

/// For each row and grain: all the time of the rows that count as one, if this is their first.
fn hulls(run: &ScannedRun) -> Vec<[Option<Window>; 4]> {
    let mut hulls = vec![[None::<Window>; 4]; run.rows.len()];
    let mut order: Vec<usize> = (0..run.rows.len()).collect();
    for grain in Grain::ALL {
        let key = |&at: &usize| grain.key(&run.rows[at].0);
        order.sort_unstable_by_key(|at| (key(at), run.rows[*at].0.span.start_ms, *at));
        for group in order.chunk_by(|a, b| key(a) == key(b)) {
            hulls[group[0]][grain.position()] =
                group.iter().map(|&at| run.rows[at].0.span).reduce(Window::hull);
        }
    }
    hulls
}
