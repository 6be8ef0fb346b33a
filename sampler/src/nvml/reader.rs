//! Reads one card. Each call stands alone, so a missing one costs only its own metric.

use std::collections::BTreeMap;

use nvml_wrapper::enum_wrappers::device::{
    Clock, EccCounter, MemoryError, PcieUtilCounter, PerformancePolicy, Sampling, TemperatureSensor,
};
use nvml_wrapper::enums::device::{SampleValue, UsedGpuMemory};
use nvml_wrapper::enums::gpm::GpmMetricId;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::gpm::{GpmSample, gpm_metrics_get};
use nvml_wrapper::{Device, FieldIdScheme, Nvml};

use super::{describe, raw};
use crate::clock::Moment;
use crate::host::Owners;
use crate::measure::{
    Card, Counters, Glance, Gpm, InstanceReading, Owner, Reading, RingSample, Traffic,
};

/// A reading that took longer carries its own time and not the time that it was asked for.
const PROMPT_MS: i64 = 250;
/// GPM needs its two samples more than 100 ms apart.
const MIN_GPM_MS: i64 = 110;
/// Per-process utilisation is empty unless the driver has sampled since it was last asked.
const MIN_PROCESS_MS: i64 = 900;
const MAX_GLANCES: usize = 64;
const MIB: f64 = 1024.0 * 1024.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// The card is shared, so processes must be told apart.
    pub per_process: bool,
    pub job_starts: bool,
    /// No job is waiting for this reading, so there is time for slow calls.
    pub unhurried: bool,
}

pub struct Reader<'nvml> {
    device: Device<'nvml>,
    card: Card,
    gpm: Option<GpmReader<'nvml>>,
    instances: Vec<(Device<'nvml>, GpmReader<'nvml>)>,
    glances: Vec<Glance>,
    processes: Option<ProcessReader>,
}

impl<'nvml> Reader<'nvml> {
    /// Carries on from `old` if the card and its instances are unchanged.
    pub fn new(nvml: &'nvml Nvml, index: u32, old: Option<Self>) -> Option<Self> {
        let described =
            nvml.device_by_index(index).ok().and_then(|d| Some((describe::card(&d)?, d)));
        let Some((description, device)) = described else { return old };
        let (instances, handles): (Vec<_>, Vec<_>) =
            describe::instances(&device, &description).into_iter().unzip();
        let card = Card { device: description, instances };
        // Dropping a GPM sample panics if the library cannot free it.
        let has_gpm = device.gpm_support().unwrap_or(false) && nvml.lib().nvmlGpmSampleFree.is_ok();
        old.filter(|old| old.card == card).or(Some(Self {
            device,
            card,
            gpm: has_gpm.then(GpmReader::default),
            instances: handles.into_iter().map(|handle| (handle, GpmReader::default())).collect(),
            glances: Vec::new(),
            processes: None,
        }))
    }

    pub fn device(&self) -> &Device<'nvml> {
        &self.device
    }

    pub fn card(&self) -> &Card {
        &self.card
    }

    pub fn rest(&mut self) {
        self.glances.clear();
        self.processes = None;
    }

    pub fn glance(&mut self) {
        let at = Moment::now();
        let used = |device| raw::memory(device).map(|memory| memory.used_bytes);
        let rates = self.device.utilization_rates().ok();
        let mut glance = Glance {
            boot_ms: at.boot_ms,
            power_mw: self.device.power_usage().ok().map(u64::from),
            busy_percent: rates.as_ref().map(|rates| rates.gpu),
            memory_busy_percent: rates.map(|rates| rates.memory),
            memory_bytes: used(&self.device),
            instance_memory_bytes: self.instances.iter().map(|(handle, _)| used(handle)).collect(),
            ..Glance::default()
        };
        if let Some(processes) = &mut self.processes {
            let driver = self.card.device.driver.as_deref();
            glance.process_memory_bytes = processes.memory_bytes(&self.device, driver);
            glance.process_busy_percent = processes.busy_percent(&self.device, at);
        }
        if self.glances.len() == MAX_GLANCES {
            self.glances.remove(0);
        }
        self.glances.push(glance);
    }

    pub fn read(&mut self, asked_at: Moment, options: Options) -> Reading {
        if options.per_process != self.processes.is_some() {
            self.processes = options.per_process.then(ProcessReader::default);
        }
        // First, since it is the one value whose timing is billed.
        let energy_mj = self.device.total_energy_consumption();
        let now = Moment::now();
        let at = if now.boot_ms - asked_at.boot_ms <= PROMPT_MS { asked_at } else { now };
        self.glance();

        let device = &self.device;
        let temperature_c = device.temperature(TemperatureSensor::Gpu);
        let mut reading = Reading {
            at,
            lost: matches!(energy_mj, Err(NvmlError::GpuLost))
                || matches!(temperature_c, Err(NvmlError::GpuLost)),
            glances: std::mem::take(&mut self.glances),
            ring: ring(device),
            temperature_c: temperature_c.ok().map(u64::from),
            sm_clock_mhz: device.clock_info(Clock::SM).ok().map(u64::from),
            throttle_bits: raw::clock_event_reasons(device),
            ..Reading::default()
        };
        (reading.counters, reading.memory_temperature_c) = counters(device, energy_mj.ok());
        if let Some(gpm) = self.gpm.as_mut().filter(|_| self.instances.is_empty()) {
            reading.gpm = gpm.read(at, || device.gpm_sample());
        }
        for (instance, (_, gpm)) in self.card.instances.iter().zip(&mut self.instances) {
            let sample = || device.gpm_mig_sample(instance.gpu_instance_id);
            let gpm = if self.gpm.is_some() { gpm.read(at, sample) } else { Gpm::default() };
            reading.instances.push(InstanceReading { uuid: instance.device.uuid.clone(), gpm });
        }
        if options.unhurried && reading.gpm.pcie.is_none() && self.instances.is_empty() {
            reading.pcie = pcie_spot_rate(device);
        }
        reading
    }
}

/// Always the whole ring: after the clock steps back, "newer than" would return nothing.
fn ring(device: &Device) -> Vec<RingSample> {
    let samples = device.samples(Sampling::GpuUtilization, 0).unwrap_or_default();
    let percent = |value| match value {
        SampleValue::U32(percent) => percent,
        SampleValue::U64(percent) => percent.try_into().unwrap_or(u32::MAX),
        SampleValue::I64(percent) => percent.try_into().unwrap_or(u32::MAX),
        SampleValue::F64(percent) if percent >= 0.0 => percent.round() as u32,
        SampleValue::F64(_) => u32::MAX,
    };
    samples
        .into_iter()
        .map(|s| RingSample { wall_us: s.timestamp, percent: percent(s.value) })
        .collect()
}

/// Blocks for 20 ms in each direction.
fn pcie_spot_rate(device: &Device) -> Option<Traffic> {
    let rate = |direction| device.pcie_throughput(direction).ok().map(|kb| f64::from(kb) * 1024.0);
    Some(Traffic {
        tx_bytes_per_s: rate(PcieUtilCounter::Send)?,
        rx_bytes_per_s: rate(PcieUtilCounter::Receive)?,
    })
}

/// Also the memory's temperature, which comes in the same call.
fn counters(device: &Device, energy_mj: Option<u64>) -> (Counters, Option<u64>) {
    use nvml_wrapper_sys::bindings::field_id::*;
    const ALL_LINKS: u32 = u32::MAX;
    // Driver 580.82 moved the three slowdown counters from 251 to 269.
    let moved = if device.nvml().field_id_scheme() == FieldIdScheme::V12 { 0 } else { 18 };
    let [
        power_cap,
        sw_thermal,
        hw_thermal,
        brake,
        memory_c,
        tx_kib,
        rx_kib,
        tx,
        rx,
        link_errors @ ..,
    ] = raw::fields(
        device,
        [
            (NVML_FI_DEV_PERF_POLICY_POWER, 0),
            (NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN + moved, 0),
            (NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN + moved, 0),
            (NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN + moved, 0),
            (NVML_FI_DEV_MEMORY_TEMP, 0),
            (NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX, ALL_LINKS),
            (NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, ALL_LINKS),
            (NVML_FI_DEV_NVLINK_COUNT_XMIT_BYTES, ALL_LINKS),
            (NVML_FI_DEV_NVLINK_COUNT_RCV_BYTES, ALL_LINKS),
            (NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL, 0),
            (NVML_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL, 0),
            (NVML_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL, 0),
            (NVML_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL, 0),
        ],
    );
    let bytes = |kib: Option<u64>| kib?.checked_mul(1024);
    let ecc = |kind| device.total_ecc_errors(kind, EccCounter::Volatile).ok();
    let violation = || device.violation_status(PerformancePolicy::Power).ok();
    let counters = Counters {
        energy_mj,
        power_cap_ns: power_cap.or_else(|| Some(violation()?.violation_time)),
        sw_thermal_ns: sw_thermal,
        hw_thermal_ns: hw_thermal,
        power_brake_ns: brake,
        ecc_corrected: ecc(MemoryError::Corrected),
        ecc_uncorrected: ecc(MemoryError::Uncorrected),
        pcie_replays: device.pcie_replay_counter().ok().map(u64::from),
        nvlink_errors: link_errors.into_iter().flatten().reduce(u64::saturating_add),
        nvlink_tx_bytes: bytes(tx_kib).or(tx),
        nvlink_rx_bytes: bytes(rx_kib).or(rx),
    };
    (counters, memory_c)
}

#[derive(Default)]
struct GpmReader<'nvml> {
    sample: Option<(GpmSample<'nvml>, i64)>,
    latest: Gpm,
}

impl<'nvml> GpmReader<'nvml> {
    /// Since the previous call. An interval too short to measure repeats the one before it.
    fn read(
        &mut self,
        at: Moment,
        sample: impl FnOnce() -> Result<GpmSample<'nvml>, NvmlError>,
    ) -> Gpm {
        if self.sample.as_ref().is_none_or(|(_, boot_ms)| at.boot_ms - boot_ms >= MIN_GPM_MS) {
            let before =
                std::mem::replace(&mut self.sample, sample().ok().map(|s| (s, at.boot_ms)));
            let pair = before.as_ref().zip(self.sample.as_ref());
            self.latest = pair.and_then(|(a, b)| gpm_between(&a.0, &b.0)).unwrap_or_default();
        }
        self.latest
    }
}

fn gpm_between<'nvml>(first: &GpmSample<'nvml>, second: &GpmSample<'nvml>) -> Option<Gpm> {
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

#[derive(Default)]
struct ProcessReader {
    owners: Owners,
    asked_at: Option<Moment>,
    latest: Option<Vec<(Owner, u32)>>,
}

impl ProcessReader {
    fn memory_bytes(
        &mut self,
        device: &Device,
        driver: Option<&str>,
    ) -> Option<Vec<(Owner, Option<u64>)>> {
        let lists = if driver.is_some_and(overruns_process_lists) {
            vec![device.running_compute_processes_v2()]
        } else {
            vec![
                device
                    .running_compute_processes()
                    .or_else(|_| device.running_compute_processes_v2()),
                device.running_graphics_processes(),
                device.mps_running_compute_processes(),
            ]
        };
        lists[0].as_ref().ok()?;
        // A process can be in several lists.
        let processes = lists.into_iter().flatten().flatten();
        let by_pid: BTreeMap<_, _> = processes.map(|p| (p.pid, p.used_gpu_memory)).collect();
        let usage = by_pid.into_iter().map(|(pid, memory)| match memory {
            UsedGpuMemory::Used(bytes) => (self.owners.of(pid), Some(bytes)),
            UsedGpuMemory::Unavailable => (self.owners.of(pid), None),
        });
        Some(usage.collect())
    }

    fn busy_percent(&mut self, device: &Device, at: Moment) -> Option<Vec<(Owner, u32)>> {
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
                    (*sum, *count) = (*sum + sample.sm_util, *count + 1);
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
