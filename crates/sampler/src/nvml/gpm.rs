//! SM, tensor, memory, link and video activity from GPM, which Hopper and later cards have.

use std::time::Instant;

use nvml_wrapper::Device;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::gpm::GpmSample;

use super::{gate, raw};
use crate::clock::Moment;
use crate::measure::{Gpm, Traffic};

/// GPM needs its two samples more than 100 ms apart.
const MIN_INTERVAL_MS: i64 = 110;
const MIB: f64 = 1024.0 * 1024.0;
/// NVML's numbers for busy time, SM activity, occupancy, tensor activity, memory bandwidth, and for
/// PCIe and then NVLink what was sent and what was received.
const MAIN_METRICS: [u32; 9] = [1, 2, 3, 5, 10, 20, 21, 61, 60];
const DECODERS: [u32; 8] = [30, 31, 32, 33, 34, 35, 36, 37];
/// Older drivers do not know these. The cards with GPM that they support have no encoder.
const ENCODERS: [u32; 4] = [166, 167, 168, 169];

/// Means since the previous sample.
#[derive(Clone, Copy, Debug, Default)]
pub struct Means {
    pub gpm: Gpm,
    /// Of the decoders or of the encoders, whichever were busier.
    pub video_busy_percent: Option<f64>,
}

/// None if it could not be asked just now.
pub fn is_supported(device: &Device) -> Option<bool> {
    // Dropping a sample panics if the library cannot free it.
    let can_free = device.nvml().lib().nvmlGpmSampleFree.is_ok();
    gate::GPM.pass(|| can_free && device.gpm_support().unwrap_or(false))
}

/// Keeps the last sample of a card or a MIG instance.
#[derive(Default)]
pub struct GpmReader<'nvml> {
    /// With the time at which it was taken.
    sample: Option<(GpmSample<'nvml>, Instant)>,
    /// The time of its reading. None if it does not mark the start of the present interval.
    sampled_ms: Option<i64>,
    latest: Means,
}

impl<'nvml> GpmReader<'nvml> {
    /// Since the previous call. An interval too short to measure repeats the one before it.
    pub fn read(
        &mut self,
        at: Moment,
        sample: impl FnOnce() -> Result<GpmSample<'nvml>, NvmlError>,
    ) -> Means {
        if self.sampled_ms.is_none_or(|boot_ms| at.boot_ms - boot_ms >= MIN_INTERVAL_MS) {
            let before_ms = self.sampled_ms.take();
            let latest = gate::GPM.pass(|| {
                let sample = sample().ok().map(|sample| (sample, Instant::now()));
                let before = std::mem::replace(&mut self.sample, sample);
                self.sampled_ms = Some(at.boot_ms);
                let ((first, began), (second, ended)) =
                    before.as_ref().zip(self.sample.as_ref())?;
                // Samples come a varying time after their readings. Scaled, the bytes add up all the same.
                let length_s = (at.boot_ms - before_ms?) as f64 / 1e3;
                between(first, second, ended.duration_since(*began).as_secs_f64() / length_s)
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

fn between(first: &GpmSample, second: &GpmSample, traffic_scale: f64) -> Option<Means> {
    let ids = [&MAIN_METRICS[..], &DECODERS, &ENCODERS].concat();
    let get = |count: usize| raw::gpm_metrics(first, second, &ids[..count]);
    let values = get(ids.len())
        .or_else(|| get(ids.len() - ENCODERS.len()))
        .or_else(|| get(MAIN_METRICS.len()))?;
    let mut values = values.into_iter();
    let mut next = || values.next().flatten();
    let traffic = |tx_mib: Option<f64>, rx_mib: Option<f64>| {
        let scale = MIB * traffic_scale;
        Some(Traffic { tx_bytes_per_s: tx_mib? * scale, rx_bytes_per_s: rx_mib? * scale })
    };
    let gpm = Gpm {
        busy_percent: next(),
        sm_active_percent: next(),
        sm_occupied_percent: next(),
        tensor_active_percent: next(),
        dram_active_percent: next(),
        pcie: traffic(next(), next()),
        nvlink: traffic(next(), next()),
    };
    let [decoders, encoders] = [DECODERS.len(), ENCODERS.len()].map(|count| {
        let known: Vec<f64> = (0..count).filter_map(|_| next()).collect();
        Some(known.iter().sum::<f64>() / known.len() as f64).filter(|mean| mean.is_finite())
    });
    let video_busy_percent = decoders.map(|percent| percent.max(encoders.unwrap_or(0.0)));
    Some(Means { gpm, video_busy_percent })
}
