//! What jobs did to a card, in a form that adds up.

use gpuacct_record::{Fraction, GpuSegment, Metrics};
use serde::{Deserialize, Serialize};

use gpuacct_units::period::Window;
use gpuacct_units::usage::{Usage, percent};

use super::peers::Trials;

/// Times are card-milliseconds: a MIG instance counts as its fraction.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CardLoad {
    pub usage: Usage,
    /// Of the card, or of the instance.
    pub peak_memory_ppm: Option<u64>,
    temperature_ms: u64,
    temperature_sum_c_ms: u64,
    pub peak_temperature_c: Option<u64>,
    pub throttled_thermal_ms: Option<u64>,
    pub throttled_power_ms: Option<u64>,
    /// Summed over the jobs that had the card to themselves.
    own_errors: Errors,
    /// Every job on a shared card sees the same errors, so of these the most is kept.
    shared_errors: Errors,
    pub(super) trials: Trials,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Errors {
    pub ecc_corrected: Option<u64>,
    pub ecc_uncorrected: Option<u64>,
    /// PCIe replays and NVLink errors.
    pub link: Option<u64>,
    pub hardware_xids: Option<u64>,
    /// How many times a job lost the card.
    pub lost: Option<u64>,
}

pub(super) fn plus(a: Option<u64>, b: Option<u64>) -> Option<u64> {
    a.or(b).map(|_| a.unwrap_or(0).saturating_add(b.unwrap_or(0)))
}

impl Errors {
    fn join(self, other: Self, f: fn(Option<u64>, Option<u64>) -> Option<u64>) -> Self {
        Self {
            ecc_corrected: f(self.ecc_corrected, other.ecc_corrected),
            ecc_uncorrected: f(self.ecc_uncorrected, other.ecc_uncorrected),
            link: f(self.link, other.link),
            hardware_xids: f(self.hardware_xids, other.hardware_xids),
            lost: f(self.lost, other.lost),
        }
    }

    /// Those that can spoil a job.
    pub fn faults(self) -> Option<u64> {
        plus(plus(self.ecc_uncorrected, self.hardware_xids), self.lost)
    }
}

impl CardLoad {
    /// The part of a GPU's segment over `span` that lies in `window`. `is_last` is for the last
    /// segment of a stay.
    pub fn of(
        gpu: &GpuSegment,
        span: Window,
        held_ms: u64,
        is_last: bool,
        window: Window,
    ) -> Option<Self> {
        let fraction =
            gpu.device.as_ref().and_then(|device| device.card_fraction).unwrap_or(Fraction::ONE);
        let share = Fraction {
            parts: gpu.share.parts.saturating_mul(fraction.parts),
            of: gpu.share.of.saturating_mul(fraction.of),
        };
        let usage = Usage::of_gpu(&gpu.metrics, gpu.share, held_ms).with_times_scaled(fraction);
        let usage = usage.clip(span, window)?;
        let scale = |value: Option<u64>| value.map(|value| share.scale(value));
        let m = Metrics {
            temperature_ms: scale(gpu.metrics.temperature_ms),
            temperature_sum_c_ms: scale(gpu.metrics.temperature_sum_c_ms),
            throttled_sw_thermal_ms: scale(gpu.metrics.throttled_thermal_ms()),
            throttled_power_cap_ms: scale(gpu.metrics.throttled_power_ms()),
            ..Metrics::default()
        };
        let offset =
            |time_ms: i64| time_ms.clamp(span.start_ms, span.end_ms).abs_diff(span.start_ms);
        let m = m.slice(offset(window.start_ms), offset(window.end_ms), span.length_ms());

        // Errors have no time of their own, so they go to the segment's end.
        let last_ms = (span.end_ms - 1).max(span.start_ms);
        let is_in = |time_ms: i64| {
            (window.start_ms..window.end_ms).contains(&time_ms.clamp(span.start_ms, last_ms))
        };
        let count = |count: Option<u64>| count.map(|count| if is_in(last_ms) { count } else { 0 });
        let xids = gpu.hardware_xids().filter(|xid| is_in(xid.at_ms));
        let errors = Errors {
            ecc_corrected: count(gpu.metrics.ecc_corrected_errors),
            ecc_uncorrected: count(gpu.metrics.ecc_uncorrected_errors),
            link: count(plus(gpu.metrics.pcie_replays, gpu.metrics.nvlink_errors)),
            hardware_xids: Some(xids.count() as u64),
            lost: count(Some((gpu.lost && is_last).into())),
        };
        let is_shared = share.parts < share.of;
        let capacity_bytes = gpu.device.as_ref().and_then(|device| device.memory_bytes);
        let memory = usage.peak_memory_bytes.zip(capacity_bytes);
        Some(Self {
            usage,
            peak_memory_ppm: memory
                .map(|(used, of)| gpuacct_record::portion(1_000_000, used.min(of), of)),
            temperature_ms: m.temperature_ms.unwrap_or(0),
            temperature_sum_c_ms: m.temperature_sum_c_ms.unwrap_or(0),
            peak_temperature_c: gpu.metrics.peak_temperature_c,
            throttled_thermal_ms: m.throttled_sw_thermal_ms,
            throttled_power_ms: m.throttled_power_cap_ms,
            own_errors: if is_shared { Errors::default() } else { errors },
            shared_errors: if is_shared { errors } else { Errors::default() },
            trials: if is_in(last_ms) { Trials::of(gpu) } else { Trials::default() },
        })
    }

    pub fn unreported(usage: Usage) -> Self {
        Self { usage, ..Self::default() }
    }

    /// More of the same card.
    pub fn absorb(&mut self, other: &Self) {
        self.usage += other.usage;
        self.peak_memory_ppm = self.peak_memory_ppm.max(other.peak_memory_ppm);
        self.temperature_ms = self.temperature_ms.saturating_add(other.temperature_ms);
        self.temperature_sum_c_ms =
            self.temperature_sum_c_ms.saturating_add(other.temperature_sum_c_ms);
        self.peak_temperature_c = self.peak_temperature_c.max(other.peak_temperature_c);
        self.throttled_thermal_ms = plus(self.throttled_thermal_ms, other.throttled_thermal_ms);
        self.throttled_power_ms = plus(self.throttled_power_ms, other.throttled_power_ms);
        self.own_errors = self.own_errors.join(other.own_errors, plus);
        self.shared_errors = self.shared_errors.join(other.shared_errors, Option::max);
        self.trials.absorb(&other.trials);
    }

    /// Another card.
    pub(super) fn absorb_other(&mut self, other: &Self) {
        self.absorb(&Self {
            own_errors: other.errors(),
            shared_errors: Errors::default(),
            ..other.clone()
        });
    }

    pub fn errors(&self) -> Errors {
        self.own_errors.join(self.shared_errors, plus)
    }

    pub fn mean_temperature_c(&self) -> Option<f64> {
        (self.temperature_ms > 0)
            .then(|| self.temperature_sum_c_ms as f64 / self.temperature_ms as f64)
    }

    pub fn peak_memory_percent(&self) -> Option<f64> {
        self.peak_memory_ppm.map(|ppm| ppm as f64 / 1e4)
    }

    pub fn thermal_percent(&self) -> Option<f64> {
        percent(self.throttled_thermal_ms?, self.usage.measured_ms)
    }

    pub fn power_capped_percent(&self) -> Option<f64> {
        percent(self.throttled_power_ms?, self.usage.measured_ms)
    }
}
