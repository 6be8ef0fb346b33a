//! The quantities that every report adds up, and the figures derived from them.

use gpuacct_record::{Fraction, Metrics, portion};
use serde::{Deserialize, Serialize};

use crate::coverage::Coverage;
pub use crate::coverage::percent;
use crate::period::Window;

/// Times are GPU-milliseconds: a quarter of a card for 4 ms counts 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Usage {
    /// By Slurm's clock once that is known.
    pub allocated_ms: u64,
    /// Allocated time by the node's clock: the denominator of coverage.
    pub expected_ms: u64,
    pub measured_ms: u64,
    /// Time with known utilisation: the denominator of efficiency.
    pub util_ms: u64,
    /// It can exceed `util_ms` for a share, which may use more of its card than it holds.
    pub busy_ms: u64,
    /// What was held and not used. A share that uses more than it holds has none.
    pub idle_ms: u64,
    /// Time with known energy.
    pub energy_ms: u64,
    pub energy_mj: Option<u64>,
    pub energy_estimated_mj: u64,
    pub peak_memory_bytes: Option<u64>,
    /// Slurm's `billing` TRES times the time for which it was held.
    #[serde(default)]
    pub billing_ms: u64,
    /// Allocated time whose `billing` TRES is unknown.
    #[serde(default)]
    pub without_billing_ms: u64,
    /// The time for which runs held their allocations, however many GPUs those had.
    #[serde(default)]
    pub held_ms: u64,
    /// Micrograms of CO2e. Like a cost, they are worked out for each answer, and never stored.
    #[serde(default)]
    pub co2e_ug: u64,
    /// The energy that those are of.
    #[serde(default)]
    pub co2e_energy_mj: u64,
}

impl Usage {
    /// A GPU, or a `share` of one, that was held for `held_ms` by the node's clock.
    ///
    /// Busy time is not scaled, since the node measures only the job's own. One of eight shards that
    /// has the card for 1 s in 8 has used all of the one GPU-second that it held.
    pub fn of_gpu(metrics: &Metrics, share: Fraction, held_ms: u64) -> Self {
        let time = |ms: Option<u64>| share.scale(ms.unwrap_or(0));
        let expected_ms = share.scale(held_ms);
        let util_ms = time(metrics.util_ms);
        let busy_ms = metrics.busy_ms.min(metrics.util_ms).unwrap_or(0);
        Self {
            allocated_ms: expected_ms,
            expected_ms,
            measured_ms: time(metrics.measured_ms).min(expected_ms),
            util_ms,
            busy_ms,
            idle_ms: util_ms.saturating_sub(busy_ms),
            energy_ms: time(metrics.energy_ms).min(expected_ms),
            energy_mj: metrics.energy_mj,
            energy_estimated_mj: metrics.energy_estimated_mj.unwrap_or(0),
            peak_memory_bytes: metrics.peak_memory_bytes,
            ..Self::default()
        }
    }

    pub fn unmeasured(allocated_ms: u64) -> Self {
        Self { allocated_ms, expected_ms: allocated_ms, ..Self::default() }
    }

    /// The part of this usage, spread evenly over `span`, that falls in `window`.
    /// A span without length belongs to the window that holds its instant.
    #[inline]
    pub fn clip(self, span: Window, window: Window) -> Option<Self> {
        if !span.touches(window) {
            return None;
        }
        if window.start_ms <= span.start_ms && span.end_ms <= window.end_ms {
            return Some(self);
        }
        let offset =
            |time_ms: i64| time_ms.clamp(span.start_ms, span.end_ms).abs_diff(span.start_ms);
        let from = offset(window.start_ms);
        let to = offset(window.end_ms);
        let whole = span.length_ms();
        let cut = |sum: u64, _| portion(sum, to, whole) - portion(sum, from, whole);
        Some(self.combine(self, cut))
    }

    /// For a MIG instance as a part of its card. Its energy is its own already.
    pub fn with_times_scaled(self, fraction: Fraction) -> Self {
        let Self { energy_mj, energy_estimated_mj, .. } = self;
        Self { energy_mj, energy_estimated_mj, ..self.combine(self, |sum, _| fraction.scale(sum)) }
    }

    fn combine(self, other: Self, f: impl Fn(u64, u64) -> u64) -> Self {
        let energy_known = self.energy_mj.is_some() || other.energy_mj.is_some();
        Self {
            allocated_ms: f(self.allocated_ms, other.allocated_ms),
            expected_ms: f(self.expected_ms, other.expected_ms),
            measured_ms: f(self.measured_ms, other.measured_ms),
            util_ms: f(self.util_ms, other.util_ms),
            busy_ms: f(self.busy_ms, other.busy_ms),
            idle_ms: f(self.idle_ms, other.idle_ms),
            energy_ms: f(self.energy_ms, other.energy_ms),
            energy_mj: energy_known
                .then(|| f(self.energy_mj.unwrap_or(0), other.energy_mj.unwrap_or(0))),
            energy_estimated_mj: f(self.energy_estimated_mj, other.energy_estimated_mj),
            peak_memory_bytes: self.peak_memory_bytes.max(other.peak_memory_bytes),
            billing_ms: f(self.billing_ms, other.billing_ms),
            without_billing_ms: f(self.without_billing_ms, other.without_billing_ms),
            held_ms: f(self.held_ms, other.held_ms),
            co2e_ug: f(self.co2e_ug, other.co2e_ug),
            co2e_energy_mj: f(self.co2e_energy_mj, other.co2e_energy_mj),
        }
    }

    pub fn gpu_seconds(&self) -> f64 {
        self.allocated_ms as f64 / 1e3
    }

    pub fn idle_gpu_seconds(&self) -> Option<f64> {
        (self.util_ms > 0).then(|| self.idle_ms as f64 / 1e3)
    }

    pub fn energy_joules(&self) -> Option<f64> {
        self.energy_mj.map(|mj| mj as f64 / 1e3)
    }

    /// The emissions from the energy that was measured. None unless those of all of it are known.
    pub fn co2e_kg(&self) -> Option<f64> {
        (self.co2e_energy_mj >= self.energy_mj?).then(|| self.co2e_ug as f64 / 1e9)
    }

    pub fn efficiency_percent(&self) -> Option<f64> {
        percent(self.busy_ms, self.util_ms)
    }

    pub fn coverage_percent(&self) -> Option<f64> {
        percent(self.measured_ms, self.expected_ms)
    }

    /// Allocated time whose energy is unknown.
    pub fn energy_missing_ms(&self) -> u64 {
        self.expected_ms.saturating_sub(self.energy_ms)
    }

    /// How much of the time stands behind its efficiency, its idle time and its waste.
    pub fn activity_coverage(&self) -> Coverage {
        Coverage { known_ms: self.util_ms, all_ms: self.expected_ms }
    }

    /// How much of the time stands behind its energy, and all that follows from that.
    pub fn energy_coverage(&self) -> Coverage {
        Coverage { known_ms: self.energy_ms, all_ms: self.expected_ms }
    }

    /// The share of its time that `wasted_ms` is. Unmeasured time is left out, since nobody knows
    /// whether it was wasted.
    pub fn wasted_percent(&self, wasted_ms: u64) -> Option<f64> {
        percent(wasted_ms, self.util_ms)
    }

    /// The energy for people to read, with "at least" if it is partial.
    pub fn energy_text(&self) -> Option<String> {
        self.energy_joules().map(|joules| self.energy_coverage().bound(crate::text::energy(joules)))
    }

    /// Says how much of the time was measured. None if each figure is either whole or unknown, and
    /// at least one is whole.
    pub fn coverage_text(&self) -> Option<String> {
        let (activity, energy) = (self.activity_coverage(), self.energy_coverage());
        let has_whole_figure = activity.is_full() || energy.is_full() || self.is_measured_in_full();
        if has_whole_figure && !activity.is_partial() && !energy.is_partial() {
            return None;
        }
        Some(match (activity.text(), energy.text()) {
            (activity, energy) if activity == energy => {
                format!("{activity} of the GPU time was measured")
            }
            (activity, energy) => {
                format!(
                    "activity was measured for {activity} of the GPU time, and energy for {energy}"
                )
            }
        })
    }

    fn is_measured_in_full(&self) -> bool {
        Coverage { known_ms: self.measured_ms, all_ms: self.expected_ms }.is_full()
    }
}

impl std::ops::AddAssign for Usage {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = self.combine(other, u64::saturating_add);
    }
}

impl std::iter::Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |total, part| total.combine(part, u64::saturating_add))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn measured(busy_ms: u64, ms: u64) -> Usage {
        let busy_ms = Some(busy_ms);
        let known = Some(ms);
        let metrics = Metrics { busy_ms, util_ms: known, measured_ms: known, ..Default::default() };
        Usage::of_gpu(&metrics, Fraction::ONE, ms)
    }

    #[test]
    fn efficiency_is_weighted_by_time_and_never_a_mean_of_means() {
        let total: Usage = [measured(100, 100), measured(0, 900)].into_iter().sum();
        assert_eq!(total.efficiency_percent(), Some(10.0));
    }

    #[test]
    fn four_busy_gpus_are_100_percent_not_400() {
        let total: Usage = [measured(990, 1000); 4].into_iter().sum();
        assert_eq!(total.efficiency_percent(), Some(99.0));
    }

    #[test]
    fn shards_add_up_to_their_card_and_each_is_judged_by_what_it_holds() {
        let shard = |busy_ms| {
            let metrics =
                Metrics { busy_ms: Some(busy_ms), util_ms: Some(8000), ..Default::default() };
            Usage::of_gpu(&metrics, Fraction { parts: 1, of: 8 }, 8000)
        };
        let card: Usage = [shard(1000); 8].into_iter().sum();
        assert_eq!((card.busy_ms, card.idle_ms, card.efficiency_percent()), (8000, 0, Some(100.0)));
        assert_eq!((shard(250).efficiency_percent(), shard(250).idle_ms), (Some(25.0), 750));
        let greedy = shard(8000);
        assert_eq!(
            (greedy.busy_ms, greedy.idle_ms, greedy.efficiency_percent()),
            (8000, 0, Some(100.0))
        );
    }

    #[test]
    fn unmeasured_time_lowers_coverage_and_is_not_idle() {
        let unknown = Usage::unmeasured(1000);
        assert_eq!((unknown.idle_gpu_seconds(), unknown.energy_joules()), (None, None));
        let total: Usage = [unknown, measured(1000, 1000)].into_iter().sum();
        assert_eq!(total.efficiency_percent(), Some(100.0));
        assert_eq!(total.coverage_percent(), Some(50.0));
        assert_eq!(total.idle_gpu_seconds(), Some(0.0));
    }

    #[test]
    fn activity_and_energy_each_have_their_own_coverage() {
        let imported = measured(500, 1000);
        let whole = Usage { energy_ms: 1000, energy_mj: Some(3_600_000), ..imported };
        let sum = |parts: [Usage; 2]| parts.into_iter().sum::<Usage>();
        assert_eq!([whole.coverage_text(), imported.coverage_text()], [None, None]);
        assert_eq!(
            sum([whole, imported]).coverage_text().unwrap(),
            "activity was measured for 100.0% of the GPU time, and energy for 50.0%"
        );
        let tenth = sum([whole, Usage::unmeasured(9000)]);
        assert_eq!(tenth.coverage_text().unwrap(), "10.0% of the GPU time was measured");
        assert_eq!(tenth.energy_text().unwrap(), "at least 1.00 Wh");
        assert_eq!(tenth.wasted_percent(500), Some(50.0));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_split_of_a_period_adds_up_to_the_whole(
            start_ms in 0..100i64,
            length_ms in 0..100i64,
            energy_mj in 0..1u64 << 40,
            mut edges in prop::collection::vec(0..200i64, 0..8),
        ) {
            let usage = Usage { energy_mj: Some(energy_mj), ..measured(333, 1001) };
            let span = Window { start_ms, end_ms: start_ms + length_ms };
            edges.extend([0, 201]);
            edges.sort();
            let parts = edges
                .windows(2)
                .filter_map(|pair| usage.clip(span, Window { start_ms: pair[0], end_ms: pair[1] }));
            prop_assert_eq!(parts.sum::<Usage>(), usage);
        }
    }
}
