//! The quantities measured on one GPU over a stretch of time.

use serde::{Deserialize, Serialize};

use crate::portion;

macro_rules! metrics {
    (
        sums { $($(#[$sum_doc:meta])* $sum:ident,)* }
        peaks { $($(#[$peak_doc:meta])* $peak:ident,)* }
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

            /// In the order of [`Self::NAMES`].
            pub fn values(&self) -> [Option<u64>; Self::NAMES.len()] {
                [$(self.$sum,)* $(self.$peak,)*]
            }

            /// Calls `next` once for each of [`Self::NAMES`], in order.
            pub fn try_from_fn<E>(
                mut next: impl FnMut() -> Result<Option<u64>, E>,
            ) -> Result<Self, E> {
                Ok(Self { $($sum: next()?,)* $($peak: next()?,)* })
            }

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
                Self { $($sum: self.$sum.map(cut),)* $($peak: self.$peak,)* }
            }
        }
    };
}

metrics! {
    sums {
        /// Time in which the GPU was watched: the numerator of coverage.
        measured_ms,
        util_ms,
        /// Time with a kernel or a video engine running, out of `util_ms`. For a job that holds
        /// a share, it is the time for which that job's own work had the card.
        busy_ms,
        idle_with_memory_ms,
        /// Time fully busy at near-idle power and with no traffic, as in a deadlock.
        stalled_ms,
        /// How many times the GPU went from busy to all but idle.
        busy_drops,
        energy_ms,
        energy_mj,
        /// The part of `energy_mj` that is a share of a card, or bridges a gap.
        energy_estimated_mj,
        power_ms,
        /// Sampled power integrated over `power_ms`: a cross-check on the energy counter.
        power_integral_mj,
        memory_util_ms,
        /// Time with memory being read or written, out of `memory_util_ms`.
        memory_busy_ms,
        /// The denominator of the next four.
        gpm_ms,
        sm_active_ms,
        sm_occupied_ms,
        tensor_active_ms,
        dram_active_ms,
        pcie_ms,
        pcie_tx_bytes,
        pcie_rx_bytes,
        nvlink_ms,
        nvlink_tx_bytes,
        nvlink_rx_bytes,
        sm_clock_ms,
        /// MHz × ms.
        sm_clock_kilocycles,
        temperature_ms,
        /// °C × ms.
        temperature_sum_c_ms,
        throttled_power_cap_ms,
        throttled_sw_thermal_ms,
        throttled_hw_thermal_ms,
        throttled_power_brake_ms,
        ecc_corrected_errors,
        ecc_uncorrected_errors,
        pcie_replays,
        nvlink_errors,
    }
    peaks {
        peak_memory_bytes,
        peak_power_mw,
        peak_temperature_c,
        peak_memory_temperature_c,
        /// The longest unbroken part of `stalled_ms`, which may have begun in an earlier segment.
        longest_stall_ms,
    }
}

fn mean(sum: Option<u64>, ms: Option<u64>) -> Option<f64> {
    Some(sum? as f64 / ms.filter(|&ms| ms > 0)? as f64)
}

fn per_second(sent: Option<u64>, received: Option<u64>, ms: Option<u64>) -> Option<f64> {
    Some(1e3 * (mean(sent, ms)? + mean(received, ms)?))
}

impl Metrics {
    pub fn sm_activity_percent(&self) -> Option<f64> {
        mean(self.sm_active_ms, self.gpm_ms).map(|share| (100.0 * share).min(100.0))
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

    /// Both directions together.
    pub fn pcie_bytes_per_s(&self) -> Option<f64> {
        per_second(self.pcie_tx_bytes, self.pcie_rx_bytes, self.pcie_ms)
    }

    pub fn nvlink_bytes_per_s(&self) -> Option<f64> {
        per_second(self.nvlink_tx_bytes, self.nvlink_rx_bytes, self.nvlink_ms)
    }

    /// The two reasons can hold at once, so the longer is taken and not their sum.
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
}
