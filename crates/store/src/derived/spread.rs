//! When, within a run, each cause wasted its time.

use gpuacct_analysis::findings::Id;
use gpuacct_record::portion;
use gpuacct_units::millis::GpuMs;
use gpuacct_units::period::Window;
use gpuacct_units::usage::Usage;

use super::scan::ScannedRun;
use crate::tables::ledger::LedgerRow;

/// The GPU time that one cause wasted, and that time's share of all else that has a price.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct WasteShare {
    pub time: GpuMs,
    pub energy_mj: u64,
    pub billing_ms: u64,
    pub held_ms: u64,
}

impl std::ops::AddAssign for WasteShare {
    fn add_assign(&mut self, other: Self) {
        self.time = self.time + other.time;
        self.energy_mj += other.energy_mj;
        self.billing_ms += other.billing_ms;
        self.held_ms += other.held_ms;
    }
}

impl WasteShare {
    /// The part of a cell's usage that it is.
    pub fn of(self, cell: &Usage) -> Usage {
        Usage {
            energy_mj: Some(self.energy_mj),
            billing_ms: self.billing_ms,
            held_ms: self.held_ms,
            without_billing_ms: cell.without_billing_ms.min(self.time.0),
            ..Usage::unmeasured(self.time.0)
        }
    }
}

/// How the waste of one cause is shared among a run's ledger rows.
///
/// Each row gets a part in proportion to its basis. The basis is the time that the waste is part
/// of: the run's first or last stretch, its busy time, or its idle time.
pub struct Spread {
    id: Id,
    wasted_ms: u64,
    during: Window,
    total_basis_ms: u64,
    /// The usage of the whole run, whose mean power each wasted hour is given.
    of_run: Usage,
}

impl Spread {
    /// A spread for each of the run's causes, in their order.
    pub fn all_of(run: &ScannedRun) -> Vec<Self> {
        let Some(life) = run.whole_ledger().map(|row| row.span).reduce(Window::hull) else {
            return vec![];
        };
        let of_run: Usage = run.whole_ledger().map(|row| row.usage).sum();
        let allocated_ms = of_run.allocated_ms;
        let of_cause = |(id, &wasted_ms): (Id, &u64)| {
            let stretch_ms =
                portion(life.length_ms(), wasted_ms.min(allocated_ms), allocated_ms).max(1) as i64;
            let during = match id {
                Id::IdleStart => Window { end_ms: life.start_ms + stretch_ms, ..life },
                Id::IdleTail => Window { start_ms: life.end_ms - stretch_ms, ..life },
                _ => life,
            };
            let mut spread = Self { id, wasted_ms, during, total_basis_ms: 0, of_run };
            spread.total_basis_ms = run.whole_ledger().map(|row| spread.basis_ms(row)).sum();
            spread
        };
        run.findings.causes().iter().zip(&run.findings.wasted_ms).map(of_cause).collect()
    }

    fn basis_ms(&self, row: &LedgerRow) -> u64 {
        match self.id {
            Id::IdleStart | Id::IdleTail => {
                row.usage.clip(row.span, self.during).map_or(0, |usage| usage.allocated_ms)
            }
            id if id.wastes_busy_time() => row.usage.busy_ms,
            _ => row.usage.idle_ms,
        }
    }

    /// The GPU time wasted in a row during `window`, and its share of all else that has a price.
    pub fn share(&self, row: &LedgerRow, window: Window) -> WasteShare {
        let Usage { allocated_ms, billing_ms, held_ms, .. } = row.usage;
        let gpu_ms =
            portion(self.wasted_ms, self.basis_ms(row), self.total_basis_ms).min(allocated_ms);
        let energy_mj =
            self.of_run.energy_mj.map(|mj| portion(mj, gpu_ms, self.of_run.allocated_ms));
        let [billing_ms, held_ms] =
            [billing_ms, held_ms].map(|ms| portion(ms, gpu_ms, allocated_ms));
        Usage { allocated_ms: gpu_ms, energy_mj, billing_ms, held_ms, ..Usage::default() }
            .clip(row.span.clamp(self.during), window)
            .map(|part| WasteShare {
                time: GpuMs(part.allocated_ms),
                energy_mj: part.energy_mj.unwrap_or(0),
                billing_ms: part.billing_ms,
                held_ms: part.held_ms,
            })
            .unwrap_or_default()
    }
}
