//! SM, tensor, memory and link activity from GPM, which Hopper and later cards have.

use nvml_wrapper::Device;
use nvml_wrapper::enums::gpm::GpmMetricId;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::gpm::{GpmSample, gpm_metrics_get};

use super::gate;
use crate::clock::Moment;
use crate::measure::{Gpm, Traffic};

/// GPM needs its two samples more than 100 ms apart.
const MIN_INTERVAL_MS: i64 = 110;
const MIB: f64 = 1024.0 * 1024.0;

/// None if it could not be asked just now.
pub fn is_supported(device: &Device) -> Option<bool> {
    // Dropping a sample panics if the library cannot free it.
    let can_free = device.nvml().lib().nvmlGpmSampleFree.is_ok();
    gate::GPM.pass(|| can_free && device.gpm_support().unwrap_or(false))
}

/// Keeps the last sample of a card or a MIG instance.
#[derive(Default)]
pub struct GpmReader<'nvml> {
    sample: Option<GpmSample<'nvml>>,
    /// When that was taken. None if it does not mark the start of the present interval.
    sampled_ms: Option<i64>,
    latest: Gpm,
}

impl<'nvml> GpmReader<'nvml> {
    /// Since the previous call. An interval too short to measure repeats the one before it.
    pub fn read(
        &mut self,
        at: Moment,
        sample: impl FnOnce() -> Result<GpmSample<'nvml>, NvmlError>,
    ) -> Gpm {
        if self.sampled_ms.is_none_or(|boot_ms| at.boot_ms - boot_ms >= MIN_INTERVAL_MS) {
            let is_continuous = self.sampled_ms.take().is_some();
            let latest = gate::GPM.pass(|| {
                let before = std::mem::replace(&mut self.sample, sample().ok());
                self.sampled_ms = Some(at.boot_ms);
                between(before.as_ref().filter(|_| is_continuous)?, self.sample.as_ref()?)
            });
            self.latest = latest.flatten().unwrap_or_default();
        }
        self.latest
    }
}

impl Drop for GpmReader<'_> {
    /// Freeing a sample is a GPM call too. Behind a hung card, the sample is leaked.
    fn drop(&mut self) {
        if self.sample.is_some() {
            gate::GPM.pass(|| self.sample = None);
            std::mem::forget(self.sample.take());
        }
    }
}

fn between<'nvml>(first: &GpmSample<'nvml>, second: &GpmSample<'nvml>) -> Option<Gpm> {
    use GpmMetricId::*;
    let ids = [
        GraphicsUtil,
        SmUtil,
        SmOccupancy,
        AnyTensorUtil,
        DramBwUtil,
        PcieTxPerSec,
        PcieRxPerSec,
        NvlinkTotalTxPerSec,
        NvlinkTotalRxPerSec,
    ];
    let results = gpm_metrics_get(first.nvml(), first, second, &ids).ok()?;
    let mut values = results.into_iter().map(|result| result.ok().map(|metric| metric.value));
    let mut next = || values.next().flatten();
    let traffic = |tx_mib: Option<f64>, rx_mib: Option<f64>| {
        Some(Traffic { tx_bytes_per_s: tx_mib? * MIB, rx_bytes_per_s: rx_mib? * MIB })
    };
    Some(Gpm {
        busy_percent: next(),
        sm_active_percent: next(),
        sm_occupied_percent: next(),
        tensor_active_percent: next(),
        dram_active_percent: next(),
        pcie: traffic(next(), next()),
        nvlink: traffic(next(), next()),
    })
}
