//! The quantities measured on one GPU over a stretch of time.

use serde::{Deserialize, Serialize};

use crate::portion;

/// What becomes of a card's metric in the record of a job that holds only part of the card.
#[derive(Clone, Copy)]
enum Sharing {
    /// It is the card's condition, and holds for every job on it.
    Card,
    /// It is an amount of energy, of which each job gets its part.
    Split,
    /// It is about the job's own work, and is unknown unless the sampler measures it for the job.
    Own,
}

impl Sharing {
    fn apply(self, of_card: Option<u64>, split: impl Fn(u64) -> u64) -> Option<u64> {
        match self {
            Self::Card => of_card,
            Self::Split => of_card.map(split),
            Self::Own => None,
        }
    }
}

/// Defines [`Metrics`] from a list of its fields, each with its [`Sharing`].
macro_rules! metrics {
    (
        sums { $($(#[$sum_doc:meta])* $sum:ident: $sum_sharing:ident,)* }
        peaks { $($(#[$peak_doc:meta])* $peak:ident: $peak_sharing:ident,)* }
    ) => {
        /// Every field is a sum or a peak, so stretches of time add up, and `None` is unknown.
        ///
        /// A mean is a sum over the `_ms` field that says for how long it was known.
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        pub struct Metrics {
            $($(#[$sum_doc])*
            #[serde(skip_serializing_if = "Option::is_none")]
            pub $sum: Option<u64>,)*
            $($(#[$peak_doc])*
            #[serde(skip_serializing_if = "Option::is_none")]
            pub $peak: Option<u64>,)*
        }

        impl Metrics {
            pub const NAMES: &[&str] = &[$(stringify!($sum),)* $(stringify!($peak),)*];

            /// Every field, in the order of [`Self::NAMES`].
            pub fn values(&self) -> [Option<u64>; Self::NAMES.len()] {
                [$(self.$sum,)* $(self.$peak,)*]
            }

            /// Calls `next` once for each of [`Self::NAMES`], in order.
            pub fn try_from_fn<E>(
                mut next: impl FnMut() -> Result<Option<u64>, E>,
            ) -> Result<Self, E> {
                Ok(Self { $($sum: next()?,)* $($peak: next()?,)* })
            }

            /// What can be said of one job on a shared card, from the card's metrics alone.
            /// `split` gives the job's part of an amount of energy.
            pub fn for_sharer(&self, split: impl Fn(u64) -> u64) -> Self {
                Self {
                    $($sum: Sharing::$sum_sharing.apply(self.$sum, &split),)*
                    $($peak: Sharing::$peak_sharing.apply(self.$peak, &split),)*
                }
            }

            /// Adds another stretch of time.
            pub fn absorb(&mut self, other: &Self) {
                $(if let Some(value) = other.$sum {
                    self.$sum = Some(self.$sum.unwrap_or(0).saturating_add(value));
                })*
                $(self.$peak = self.$peak.max(other.$peak);)*
            }

            /// The part between `from` and `to` of a stretch of length `whole`.
            /// Adjoining parts add up to the whole exactly.
            pub fn slice(&self, from: u64, to: u64, whole: u64) -> Self {
                let cut = |sum| portion(sum, to, whole) - portion(sum, from, whole);
                let part = Self { $($sum: self.$sum.map(cut),)* $($peak: self.$peak,)* };
                // Rounded up, since a job's end must not cut off the one error that ended it.
                let after = |count, at: u64| portion(count, whole.saturating_sub(at), whole);
                let errors = self.ecc_uncorrected_errors.map(|count| after(count, from) - after(count, to));
                Self { ecc_uncorrected_errors: errors, ..part }
            }
        }
    };
}

metrics! {
    sums {
        /// Time in which the GPU was watched: the numerator of coverage.
        measured_ms: Card,
        util_ms: Own,
        /// Time with a kernel or a video engine running, out of `util_ms`. For a job that holds
        /// a share, it is the time for which that job's own work had the card.
        busy_ms: Own,
        idle_with_memory_ms: Own,
        /// Time fully busy at near-idle power and with no traffic, as in a deadlock.
        stalled_ms: Own,
        /// How many times the GPU went from busy to all but idle.
        busy_drops: Own,
        energy_ms: Card,
        energy_mj: Split,
        /// The part of `energy_mj` that is a share of a card, or bridges a gap.
        energy_estimated_mj: Own,
        power_ms: Card,
        /// Sampled power integrated over `power_ms`: a cross-check on the energy counter.
        power_integral_mj: Split,
        memory_util_ms: Own,
        /// Time with memory being read or written, out of `memory_util_ms`.
        memory_busy_ms: Own,
        /// Time in which any of the next four was known.
        gpm_ms: Own,
        sm_active_ms: Own,
        sm_occupied_ms: Own,
        tensor_active_ms: Own,
        dram_active_ms: Own,
        pcie_ms: Own,
        pcie_tx_bytes: Own,
        pcie_rx_bytes: Own,
        nvlink_ms: Own,
        nvlink_tx_bytes: Own,
        nvlink_rx_bytes: Own,
        sm_clock_ms: Card,
        /// MHz × ms.
        sm_clock_kilocycles: Card,
        temperature_ms: Card,
        /// °C × ms.
        temperature_sum_c_ms: Card,
        throttled_power_cap_ms: Card,
        throttled_sw_thermal_ms: Card,
        throttled_hw_thermal_ms: Card,
        throttled_power_brake_ms: Card,
        ecc_corrected_errors: Card,
        ecc_uncorrected_errors: Card,
        pcie_replays: Card,
        nvlink_errors: Card,
        /// The part of `util_ms` that is known from dcgm-exporter, and not from NVML.
        dcgm_util_ms: Own,
        /// Likewise of `gpm_ms`.
        dcgm_activity_ms: Own,
        /// Likewise of `pcie_ms`.
        dcgm_pcie_ms: Own,
        /// Likewise of `nvlink_ms`.
        dcgm_nvlink_ms: Own,
        /// The part of `gpm_ms` in which SM activity was unknown. None if there is no such part.
        sm_unknown_ms: Own,
        /// Likewise for the other three.
        occupancy_unknown_ms: Own,
        tensor_unknown_ms: Own,
        dram_unknown_ms: Own,
    }
    peaks {
        peak_memory_bytes: Own,
        peak_power_mw: Card,
        peak_temperature_c: Card,
        peak_memory_temperature_c: Card,
        /// The longest unbroken part of `stalled_ms`, which may have begun in an earlier segment.
        longest_stall_ms: Own,
    }
}

fn mean(sum: Option<u64>, ms: Option<u64>) -> Option<f64> {
    Some(sum? as f64 / ms.filter(|&ms| ms > 0)? as f64)
}

fn per_second(sent: Option<u64>, received: Option<u64>, ms: Option<u64>) -> Option<f64> {
    Some(1e3 * (mean(sent, ms)? + mean(received, ms)?))
}

/// A part of the GPU whose activity comes from GPM or dcgm-exporter.
#[derive(Clone, Copy, Debug)]
pub enum Part {
    Sm,
    Occupancy,
    Tensor,
    Dram,
}

/// For how long a [`Part`] was active, and for how long that was known.
#[derive(Clone, Copy, Debug)]
pub struct ActiveTime {
    pub active_ms: u64,
    pub known_ms: u64,
}

impl ActiveTime {
    pub fn percent(self) -> f64 {
        (100.0 * (self.active_ms as f64 / self.known_ms as f64)).min(100.0)
    }
}

impl Metrics {
    /// None if it was never known.
    pub fn active_time(&self, part: Part) -> Option<ActiveTime> {
        let (active_ms, unknown_ms) = match part {
            Part::Sm => (self.sm_active_ms, self.sm_unknown_ms),
            Part::Occupancy => (self.sm_occupied_ms, self.occupancy_unknown_ms),
            Part::Tensor => (self.tensor_active_ms, self.tensor_unknown_ms),
            Part::Dram => (self.dram_active_ms, self.dram_unknown_ms),
        };
        let known_ms = self.gpm_ms?.saturating_sub(unknown_ms.unwrap_or(0));
        (known_ms > 0).then_some(ActiveTime { active_ms: active_ms?, known_ms })
    }

    pub fn activity_percent(&self, part: Part) -> Option<f64> {
        self.active_time(part).map(ActiveTime::percent)
    }

    /// The same, if it is known for at least half as long as utilisation, so that the two can be compared.
    pub fn comparable_activity_percent(&self, part: Part) -> Option<f64> {
        let is_long_enough = |time: &ActiveTime| time.known_ms >= self.util_ms.unwrap_or(0) / 2;
        self.active_time(part).filter(is_long_enough).map(ActiveTime::percent)
    }

    pub fn sm_activity_percent(&self) -> Option<f64> {
        self.activity_percent(Part::Sm)
    }

    pub fn knows_sm_activity(&self) -> bool {
        self.comparable_activity_percent(Part::Sm).is_some()
    }

    pub fn mean_power_watts(&self) -> Option<f64> {
        mean(self.energy_mj, self.energy_ms)
    }

    pub fn mean_sm_clock_mhz(&self) -> Option<f64> {
        mean(self.sm_clock_kilocycles, self.sm_clock_ms)
    }

    pub fn mean_temperature_c(&self) -> Option<f64> {
        mean(self.temperature_sum_c_ms, self.temperature_ms)
    }

    /// PCIe traffic in both directions together.
    pub fn pcie_bytes_per_s(&self) -> Option<f64> {
        per_second(self.pcie_tx_bytes, self.pcie_rx_bytes, self.pcie_ms)
    }

    pub fn nvlink_bytes_per_s(&self) -> Option<f64> {
        per_second(self.nvlink_tx_bytes, self.nvlink_rx_bytes, self.nvlink_ms)
    }

    /// Time slowed by heat. The two reasons can hold at once, so it is the longer and not their sum.
    pub fn throttled_thermal_ms(&self) -> Option<u64> {
        self.throttled_sw_thermal_ms.max(self.throttled_hw_thermal_ms)
    }

    pub fn throttled_power_ms(&self) -> Option<u64> {
        self.throttled_power_cap_ms.max(self.throttled_power_brake_ms)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn unknown_plus_unknown_stays_unknown() {
        let mut total = Metrics::default();
        total.absorb(&Metrics { busy_ms: Some(0), ..Default::default() });
        assert_eq!((total.busy_ms, total.energy_mj), (Some(0), None));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..Default::default()
        })]

        #[test]
        fn slices_add_up(energy in 0..1u64 << 50, a in 0..1000u64, b in 1..1000u64) {
            let whole =
                Metrics { energy_mj: Some(energy), peak_power_mw: Some(5), ..Default::default() };
            let mut sum = whole.slice(0, a, a + b);
            sum.absorb(&whole.slice(a, a + b, a + b));
            prop_assert_eq!(sum, whole);
        }
    }

    #[test]
    fn a_single_uncorrected_error_goes_to_the_first_part() {
        let whole = Metrics { ecc_uncorrected_errors: Some(1), ..Metrics::default() };
        let errors = |from, to| whole.slice(from, to, 5000).ecc_uncorrected_errors;
        assert_eq!([errors(0, 4000), errors(4000, 5000)], [Some(1), Some(0)]);
    }
}
