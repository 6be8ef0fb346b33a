//! The processes on a card: which they are, their jobs, and for cards that are shared, their memory and utilisation.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use nvml_wrapper::Device;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use rustix::process::Pid;

use crate::clock::Moment;
use crate::host::{self, Occupant, Owners};
use crate::measure::{GaugeSample, GpuProcess, TICK_MS};

/// Per-process utilisation is empty unless the driver has sampled since it was last asked.
const MIN_PROCESS_MS: i64 = 900;
/// Whether a card's processes are of different steps is known once a record has been made.
const UNTIL_KNOWN_MS: i64 = 40_000;
/// The processes are listed at least this often.
const MAX_LIST_AGE_MS: i64 = 60_000;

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

/// The processes on a card, as they were last listed.
///
/// Listing takes a call, so it waits for a sign of change: the card's memory moves, it works without
/// a known process, or a process has ended.
#[derive(Default)]
pub struct ProcessList {
    latest: Option<Arc<[GpuProcess]>>,
    /// Those that existed here then. The driver's ids may be of another PID namespace.
    live_pids: Vec<u32>,
    /// These two are from then too.
    listed_ms: Option<i64>,
    memory_bytes: Option<u64>,
    /// They were the same as before, so the memory moves by itself.
    was_in_vain: bool,
    /// When a process last joined another.
    joined_ms: Option<i64>,
}

impl ProcessList {
    pub fn is_due(&self, glance: &GaugeSample) -> bool {
        let age_ms = self.listed_ms.map_or(i64::MAX, |listed_ms| glance.boot_ms - listed_ms);
        let may_have_moved =
            glance.memory_bytes != self.memory_bytes || self.memory_bytes.is_none();
        age_ms >= MAX_LIST_AGE_MS
            || (may_have_moved || self.is_unexplained(glance))
                && (!self.was_in_vain || age_ms >= TICK_MS)
            || !self.live_pids.iter().copied().all(exists)
    }

    fn is_unexplained(&self, glance: &GaugeSample) -> bool {
        glance.busy_percent > Some(0) && self.latest.as_deref().is_some_and(<[_]>::is_empty)
    }

    /// Whether its processes may be of different steps, and so must be told apart.
    pub fn is_newly_shared(&self, now_ms: i64) -> bool {
        self.latest.as_ref().is_some_and(|list| list.len() > 1)
            && self.joined_ms.is_some_and(|joined_ms| now_ms - joined_ms < UNTIL_KNOWN_MS)
    }

    /// Takes a new list, and has the processes that are new in it named.
    pub fn renew(&mut self, processes: Option<Arc<[GpuProcess]>>, glance: &GaugeSample) {
        let pids = |list: &Option<Arc<[GpuProcess]>>| -> Vec<u32> {
            list.iter().flat_map(|list| list.iter()).map(|process| process.pid).collect()
        };
        let (old, mut new) = (pids(&self.latest), pids(&processes));
        let has_moved = self.listed_ms.is_some() && glance.memory_bytes != self.memory_bytes;
        let is_blind = glance.memory_bytes.is_none() || self.is_unexplained(glance);
        self.was_in_vain = old == new && (has_moved && !new.is_empty() || is_blind);
        for &pid in new.iter().filter(|pid| !old.contains(pid)) {
            host::note_gpu_process(pid);
            self.joined_ms = Some(glance.boot_ms);
        }
        new.retain(|&pid| exists(pid));
        (self.latest, self.live_pids) = (processes, new);
        (self.listed_ms, self.memory_bytes) = (Some(glance.boot_ms), glance.memory_bytes);
    }

    pub fn latest(&self) -> Option<Arc<[GpuProcess]>> {
        self.latest.clone()
    }
}

/// It reads nothing of the process, and so cannot block.
fn exists(pid: u32) -> bool {
    let pid = pid.try_into().ok().and_then(Pid::from_raw);
    pid.is_some_and(|pid| rustix::process::getpgid(Some(pid)).is_ok())
}

/// Every process on the card, without its utilisation.
pub fn list(device: &Device, driver: Option<&str>) -> Option<Arc<[GpuProcess]>> {
    let process = |(pid, memory_bytes)| GpuProcess { pid, memory_bytes, busy_percent: None };
    Some(memory_by_pid(device, driver)?.into_iter().map(process).collect())
}

#[derive(Default)]
pub struct ProcessReader {
    owners: Owners,
    asked_at: Option<Moment>,
    /// Each pid with its utilisation.
    latest: Option<Vec<(u32, u32)>>,
}

impl ProcessReader {
    /// Gives a glance each job's memory and utilisation, and returns the processes with theirs.
    pub fn read(
        &mut self,
        device: &Device,
        driver: Option<&str>,
        at: Moment,
        glance: &mut GaugeSample,
    ) -> Option<Arc<[GpuProcess]>> {
        let processes = list(device, driver);
        self.refresh_busy_percents(device, at);
        let owners = &mut self.owners;
        glance.process_memory_bytes = (processes.as_ref())
            .map(|all| all.iter().map(|it| (owners.of(it.pid), it.memory_bytes)).collect());
        glance.process_busy_percent = (self.latest.as_ref())
            .map(|all| all.iter().map(|&(pid, percent)| (owners.of(pid), percent)).collect());
        let with_percent = |process: &GpuProcess| {
            let found = self.latest.iter().flatten().find(|(pid, _)| *pid == process.pid);
            GpuProcess { busy_percent: found.map(|&(_, percent)| percent), ..*process }
        };
        Some(processes?.iter().map(with_percent).collect())
    }

    fn refresh_busy_percents(&mut self, device: &Device, at: Moment) {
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
                sums.into_iter().map(|(pid, (sum, count))| (pid, sum / count)).collect()
            });
        }
    }
}

/// Drivers 535 before 535.104 write larger entries than `_v3` has room for.
fn overruns_process_lists(driver: &str) -> bool {
    let mut numbers = driver.split('.').map(|number| number.parse::<u32>().unwrap_or(0));
    numbers.next() == Some(535) && numbers.next() < Some(104)
}
