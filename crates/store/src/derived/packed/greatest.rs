//! The greatest figures among a pack's runs. They let a search for the top few skip most days.

use gpuacct_protocol::query::{Figure, Ranked};
use gpuacct_units::period::Window;
use gpuacct_units::usage::Usage;

use super::day_writer::plus_one;
use crate::derived::scan::ScannedRun;

/// Each is as [`plus_one`] gives it.
#[derive(Clone, Copy, Default)]
pub struct Greatest(pub [u64; Self::COUNT]);

impl Greatest {
    pub const COUNT: usize = 6;

    pub fn add(&mut self, run: &ScannedRun) {
        let usage: Usage = run.ledger().map(|row| row.usage).sum();
        let own = [
            Some(usage.allocated_ms),
            (usage.util_ms > 0).then_some(usage.idle_ms),
            usage.energy_mj,
            usage.peak_memory_bytes,
            run.wait_s,
            Some(run.span().length_ms()),
        ];
        self.0.iter_mut().zip(own).for_each(|(most, own)| *most = plus_one(own).max(*most));
    }

    /// A made-up run that no run exceeds in `figure`. None if that cannot be told.
    pub fn ceiling(self, figure: Figure) -> Option<Ranked> {
        use Figure::*;
        let [allocated_ms, idle_ms, energy_mj, peak_memory_bytes, wait_s, length_ms] =
            self.0.map(|value| value.checked_sub(1));
        let usage = Usage {
            allocated_ms: allocated_ms?,
            idle_ms: idle_ms.unwrap_or(0),
            util_ms: idle_ms.is_some().into(),
            energy_mj,
            energy_ms: 1,
            expected_ms: 1,
            peak_memory_bytes,
            ..Usage::default()
        };
        let span = Window { start_ms: 0, end_ms: length_ms? as i64 };
        matches!(figure, GpuTime | IdleTime | Energy | PeakMemory | Cost | Wait | Elapsed)
            .then(|| Ranked { usage: Some(usage), wait_s, span: Some(span), ..Ranked::default() })
    }
}
