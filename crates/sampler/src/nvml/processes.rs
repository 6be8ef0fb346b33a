//! The processes on a card: their jobs, and for cards that jobs share, their memory and utilisation.

use std::collections::{BTreeMap, BTreeSet};

use nvml_wrapper::Device;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;

use crate::clock::Moment;
use crate::host::{Occupant, Owners};
use crate::measure::Owner;

/// Per-process utilisation is empty unless the driver has sampled since it was last asked.
const MIN_PROCESS_MS: i64 = 900;

/// Every process on the card, with its memory where the driver tells it.
pub fn memory_by_pid(device: &Device, driver: Option<&str>) -> Option<BTreeMap<u32, Option<u64>>> {
    let lists = if driver.is_some_and(overruns_process_lists) {
        vec![device.running_compute_processes_v2()]
    } else {
        vec![
            device.running_compute_processes().or_else(|_| device.running_compute_processes_v2()),
            device.running_graphics_processes(),
            device.mps_running_compute_processes(),
        ]
    };
    lists[0].as_ref().ok()?;
    // A process can be in several lists.
    let usage =
        lists.into_iter().flatten().flatten().map(|process| match process.used_gpu_memory {
            UsedGpuMemory::Used(bytes) => (process.pid, Some(bytes)),
            UsedGpuMemory::Unavailable => (process.pid, None),
        });
    Some(usage.collect())
}

/// The jobs that have a process on the card.
pub fn jobs(device: &Device, driver: Option<&str>) -> Option<BTreeSet<Occupant>> {
    Some(memory_by_pid(device, driver)?.into_keys().filter_map(Occupant::of).collect())
}

#[derive(Default)]
pub struct ProcessReader {
    owners: Owners,
    asked_at: Option<Moment>,
    latest: Option<Vec<(Owner, u32)>>,
}

impl ProcessReader {
    pub fn memory_bytes(
        &mut self,
        device: &Device,
        driver: Option<&str>,
    ) -> Option<Vec<(Owner, Option<u64>)>> {
        let usage = memory_by_pid(device, driver)?.into_iter();
        Some(usage.map(|(pid, bytes)| (self.owners.of(pid), bytes)).collect())
    }

    pub fn busy_percent(&mut self, device: &Device, at: Moment) -> Option<Vec<(Owner, u32)>> {
        let age_ms = self.asked_at.map_or(1000, |asked| at.boot_ms - asked.boot_ms);
        if age_ms >= MIN_PROCESS_MS || self.latest.as_ref().is_some_and(Vec::is_empty) {
            let since_us = (at.wall_ms - age_ms.max(MIN_PROCESS_MS)).unsigned_abs() * 1000;
            let samples = match device.process_utilization_stats(since_us) {
                Err(NvmlError::NotFound) => Some(Vec::new()),
                result => result.ok(),
            };
            self.asked_at = Some(at);
            self.latest = samples.map(|samples| {
                let mut sums: BTreeMap<u32, (u32, u32)> = BTreeMap::new();
                for sample in samples.iter().filter(|s| s.pid != 0 && s.sm_util <= 100) {
                    let (sum, count) = sums.entry(sample.pid).or_default();
                    let video =
                        [sample.enc_util, sample.dec_util].into_iter().filter(|&p| p <= 100);
                    (*sum, *count) = (*sum + video.fold(sample.sm_util, u32::max), *count + 1);
                }
                sums.into_iter()
                    .map(|(pid, (sum, count))| (self.owners.of(pid), sum / count))
                    .collect()
            });
        }
        self.latest.clone()
    }
}

/// Drivers 535 before 535.104 write larger entries than `_v3` has room for.
fn overruns_process_lists(driver: &str) -> bool {
    let mut numbers = driver.split('.').map(|number| number.parse::<u32>().unwrap_or(0));
    numbers.next() == Some(535) && numbers.next() < Some(104)
}
