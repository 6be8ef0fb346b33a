//! Slurm's trackable resources (TRES): how much of each a run held, and for how long.
//!
//! A run's time and its `billing` TRES are shared among its ledger rows, so that they are split at
//! midnight and by GPU type as the GPU time is.

use gpuacct_record::{Allocation, Tres, portion};
use gpuacct_units::name::Name;
use gpuacct_units::period::Window;
use gpuacct_units::usage::Usage;
use rust_decimal::Decimal;

/// How much an allocation has of the TRES with this name, with `mem` in GiB. None if that is unknown.
pub fn amount(held: &Tres, name: &Name) -> Option<Decimal> {
    match &**name {
        "cpu" => held.cpus.map(Into::into),
        // Slurm leaves memory out where it allocates none.
        "mem" => {
            let bytes = held.host_memory_bytes.or(held.cpus.map(|_| 0))?;
            Some((Decimal::from(bytes) / Decimal::from(1 << 30)).round_dp(10).normalize())
        }
        _ => {
            let mut items =
                held.other_tres.as_ref()?.split(',').filter_map(|it| it.split_once('='));
            items.find(|(own, _)| name.is(own)).map_or(Some(Decimal::ZERO), |it| it.1.parse().ok())
        }
    }
}

/// A row of a run's ledger.
pub trait Row {
    fn span(&self) -> Window;
    fn usage(&self) -> &Usage;
    fn usage_mut(&mut self) -> &mut Usage;
}

/// What Slurm says that a run held.
#[derive(Clone, Default)]
pub struct BillingTres {
    pub start_ms: i64,
    /// The TRES of its last allocation.
    pub units: Option<u32>,
    pub earlier: Vec<Allocation>,
    /// Its elapsed time without suspension, once Slurm has said.
    pub elapsed_ms: Option<u64>,
}

impl BillingTres {
    /// Sets `held_ms`, `billing_ms` and `without_billing_ms` in the usage of each row.
    pub fn share<R: Row>(&self, rows: &mut [R]) {
        let mut during = Window::ALL_TIME;
        let mut last_ms = self.elapsed_ms;
        for held in &self.earlier {
            let span = Window {
                start_ms: during.start_ms.max(self.start_ms),
                end_ms: held.until_s * 1000,
            };
            let held_ms = span.length_ms().saturating_sub(held.suspended_s * 1000);
            share_one(rows, Window { end_ms: span.end_ms, ..during }, held.billing, held_ms);
            during.start_ms = span.end_ms;
            last_ms = last_ms.map(|ms| ms.saturating_sub(held_ms));
        }
        let held_ms = last_ms.unwrap_or_else(|| time_with_gpus_ms(rows, during));
        share_one(rows, during, self.units, held_ms);
    }
}

/// Shares one allocation among the rows, in proportion to their GPU time while it was held.
fn share_one<R: Row>(rows: &mut [R], during: Window, units: Option<u32>, held_ms: u64) {
    let gpu_ms = |row: &R| row.usage().clip(row.span(), during).map_or(0, |it| it.allocated_ms);
    let all_gpu_ms = rows.iter().map(gpu_ms).sum();
    let mut before_ms = 0;
    for row in rows {
        let own_ms = gpu_ms(row);
        let share_of = |total| {
            portion(total, before_ms + own_ms, all_gpu_ms) - portion(total, before_ms, all_gpu_ms)
        };
        row.usage_mut().held_ms += share_of(held_ms);
        match units {
            Some(units) => {
                row.usage_mut().billing_ms += share_of(held_ms.saturating_mul(units.into()))
            }
            None => row.usage_mut().without_billing_ms += own_ms,
        }
        before_ms += own_ms;
    }
}

/// For how long any row had GPU time.
fn time_with_gpus_ms<R: Row>(rows: &[R], during: Window) -> u64 {
    let held = rows.iter().filter(|row| row.usage().allocated_ms > 0);
    during.covered_ms(held.map(R::span))
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Row for (Window, Usage) {
        fn span(&self) -> Window {
            self.0
        }
        fn usage(&self) -> &Usage {
            &self.1
        }
        fn usage_mut(&mut self) -> &mut Usage {
            &mut self.1
        }
    }

    /// The billing time, and the GPU time without any, of rows of (from, to, GPUs), in seconds.
    fn shared(tres: BillingTres, rows: &[(i64, i64, u64)]) -> Vec<(u64, u64)> {
        let row = |&(from_s, to_s, gpus): &(i64, i64, u64)| {
            let span = Window { start_ms: from_s * 1000, end_ms: to_s * 1000 };
            let usage = Usage::unmeasured(span.length_ms() * gpus);
            (span, usage)
        };
        let mut rows: Vec<_> = rows.iter().map(row).collect();
        tres.share(&mut rows);
        rows.iter()
            .map(|(_, usage)| (usage.billing_ms / 1000, usage.without_billing_ms / 1000))
            .collect()
    }

    #[test]
    fn a_job_pays_once_however_many_nodes_it_has_and_not_while_it_is_suspended() {
        let rows = [(0, 10, 1), (0, 10, 3), (10, 50, 0), (50, 60, 4)];
        for elapsed_ms in [None, Some(20_000)] {
            let tres = BillingTres { units: Some(8), elapsed_ms, ..BillingTres::default() };
            assert_eq!(shared(tres, &rows), [(20, 0), (60, 0), (0, 0), (80, 0)]);
        }
        assert_eq!(shared(BillingTres::default(), &rows[..2]), [(0, 10), (0, 30)]);
    }

    #[test]
    fn each_allocation_of_a_resized_job_has_its_own_tres() {
        let resized = |billing| BillingTres {
            start_ms: 100_000,
            units: Some(5),
            earlier: vec![Allocation { until_s: 110, billing, ..Allocation::default() }],
            elapsed_ms: Some(40_000),
        };
        let rows = [(100, 140, 1), (100, 110, 1)];
        assert_eq!(shared(resized(Some(100)), &rows), [(500 + 150, 0), (500, 0)]);
        assert_eq!(shared(resized(None), &rows), [(150, 10), (0, 10)]);
    }
}
