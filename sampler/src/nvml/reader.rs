//! Reads one card. Each call stands alone, so a missing one costs only its own metric.

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, PcieUtilCounter, Sampling, TemperatureSensor};
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::counters::{self, Links};
use super::gpm::{self, GpmReader};
use super::processes::{self, ProcessReader};
use super::{describe, raw};
use crate::clock::Moment;
use crate::gpus::ReadOptions;
use crate::measure::{
    Card, GaugeSample, Gpm, InstanceReading, Reading, RingSample, Throttle, Traffic,
};

/// A reading that took longer carries its own time and not the time that it was asked for.
const PROMPT_MS: i64 = 250;
const MAX_GLANCES: usize = 64;
/// How long a card without persistence mode may take to clear its memory.
const WAKING_MS: i64 = 60_000;
/// Less than any CUDA context.
const BARE_CARD_BYTES: u64 = 128 << 20;

/// One card, and what is known of how to read it.
pub struct Reader<'nvml> {
    device: Device<'nvml>,
    card: Card,
    /// None if the driver does not say.
    is_persistent: Option<bool>,
    /// On the boot clock. It is in the past once a process has been seen.
    waking_until_ms: i64,
    /// As on GH200, where the kernel keeps its page cache in the card's memory too.
    is_numa_node: bool,
    default_power_limit_mw: Option<u32>,
    has_encoder: bool,
    has_decoder: bool,
    /// These two are found out at the first reading that can ask.
    has_gpm: Option<bool>,
    links: Option<Links>,
    gpm: GpmReader<'nvml>,
    instances: Vec<(Device<'nvml>, GpmReader<'nvml>)>,
    glances: Vec<GaugeSample>,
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
        old.filter(|old| old.card == card).or_else(|| {
            let is_persistent = device.is_in_persistent_mode().ok();
            let waking_ms = if is_persistent == Some(false) { WAKING_MS } else { 0 };
            Some(Self {
                is_persistent,
                waking_until_ms: Moment::now().boot_ms + waking_ms,
                is_numa_node: device.numa_node_id().is_ok(),
                default_power_limit_mw: device.power_management_limit_default().ok(),
                has_encoder: device.encoder_utilization().is_ok(),
                has_decoder: device.decoder_utilization().is_ok(),
                device,
                card,
                has_gpm: None,
                links: None,
                gpm: GpmReader::default(),
                instances: handles
                    .into_iter()
                    .map(|handle| (handle, GpmReader::default()))
                    .collect(),
                glances: Vec::new(),
                processes: None,
            })
        })
    }

    pub fn device(&self) -> &Device<'nvml> {
        &self.device
    }

    pub fn card(&self) -> &Card {
        &self.card
    }

    pub fn is_persistent(&self) -> Option<bool> {
        self.is_persistent
    }

    pub fn rest(&mut self) {
        self.glances.clear();
        self.processes = None;
    }

    fn memory_bytes(&self, device: &Device) -> Option<u64> {
        if self.is_numa_node {
            processes::memory_by_pid(device, self.card.device.driver.as_deref())?
                .into_values()
                .sum()
        } else {
            raw::memory(device).map(|memory| memory.used_bytes)
        }
    }

    fn video_busy_percent(&self) -> Option<u32> {
        let encoder = self.has_encoder.then(|| self.device.encoder_utilization());
        let decoder = self.has_decoder.then(|| self.device.decoder_utilization());
        [encoder, decoder].into_iter().flatten().flatten().map(|engine| engine.utilization).max()
    }

    pub fn glance(&mut self) {
        let at = Moment::now();
        let rates = self.device.utilization_rates().ok();
        let mut glance = GaugeSample {
            boot_ms: at.boot_ms,
            power_mw: self.device.power_usage().ok().map(u64::from),
            busy_percent: rates.as_ref().map(|rates| rates.gpu),
            memory_busy_percent: rates.map(|rates| rates.memory),
            video_busy_percent: self.video_busy_percent(),
            memory_bytes: self.memory_bytes(&self.device),
            instance_memory_bytes: self
                .instances
                .iter()
                .map(|(handle, _)| self.memory_bytes(handle))
                .collect(),
            ..GaugeSample::default()
        };
        let driver = self.card.device.driver.as_deref();
        if at.boot_ms < self.waking_until_ms {
            glance.is_waking = glance.memory_bytes.is_some_and(|bytes| bytes < BARE_CARD_BYTES)
                && processes::memory_by_pid(&self.device, driver)
                    .is_some_and(|found| found.is_empty());
            if !glance.is_waking {
                self.waking_until_ms = at.boot_ms;
            }
        }
        if let Some(processes) = &mut self.processes {
            glance.process_memory_bytes = processes.memory_bytes(&self.device, driver);
            glance.process_busy_percent = processes.busy_percent(&self.device, at);
        }
        if self.glances.len() == MAX_GLANCES {
            self.glances.remove(0);
        }
        self.glances.push(glance);
    }

    /// Calls `has_progressed` every few calls, so that a slow driver can be told from a hung one.
    pub fn read(
        &mut self,
        asked_at: Moment,
        options: ReadOptions,
        has_progressed: &dyn Fn(),
    ) -> Reading {
        if options.per_process != self.processes.is_some() {
            self.processes = options.per_process.then(ProcessReader::default);
        }
        // First, since it is the one value whose timing is billed.
        let energy_mj = self.device.total_energy_consumption();
        let now = Moment::now();
        let at = if now.boot_ms - asked_at.boot_ms <= PROMPT_MS { asked_at } else { now };
        has_progressed();
        let ring = ring(&self.device);
        self.glance();
        has_progressed();

        let mut reading = Reading {
            at,
            ring,
            glances: std::mem::take(&mut self.glances),
            default_power_limit_mw: self.default_power_limit_mw,
            ..Reading::default()
        };
        self.add_gpm(&mut reading, has_progressed);
        let device = &self.device;
        let temperature_c = device.temperature(TemperatureSensor::Gpu);
        reading.lost = matches!(energy_mj, Err(NvmlError::GpuLost))
            || matches!(temperature_c, Err(NvmlError::GpuLost));
        reading.temperature_c = temperature_c.ok().map(u64::from);
        reading.sm_clock_mhz = device.clock_info(Clock::SM).ok().map(u64::from);
        reading.throttle_bits = raw::clock_event_reasons(device).and_then(throttle_bits);
        has_progressed();

        self.links = self.links.take().or_else(|| Links::find(device));
        (reading.counters, reading.memory_temperature_c) =
            counters::read(device, self.links.as_ref(), has_progressed);
        reading.counters.energy_mj = energy_mj.ok();
        if options.unhurried && reading.gpm.pcie.is_none() && self.instances.is_empty() {
            has_progressed();
            reading.pcie = pcie_spot_rate(device);
        }
        reading
    }

    fn add_gpm(&mut self, reading: &mut Reading, has_progressed: &dyn Fn()) {
        let device = &self.device;
        let at = reading.at;
        self.has_gpm = self.has_gpm.or_else(|| gpm::is_supported(device));
        let has_gpm = self.has_gpm == Some(true);
        reading.lacks_gpm = self.has_gpm == Some(false);
        if has_gpm && self.instances.is_empty() {
            reading.gpm = self.gpm.read(at, || device.gpm_sample());
            has_progressed();
        }
        for (instance, (_, gpm)) in self.card.instances.iter().zip(&mut self.instances) {
            let sample = || device.gpm_mig_sample(instance.gpu_instance_id);
            let gpm = if has_gpm { gpm.read(at, sample) } else { Gpm::default() };
            reading.instances.push(InstanceReading { uuid: instance.device.uuid.clone(), gpm });
            has_progressed();
        }
    }
}

/// Translates NVML's reasons for a low clock. None for a value that no driver would give.
fn throttle_bits(reasons: u64) -> Option<u64> {
    let known = [
        (ThrottleReasons::SW_POWER_CAP, Throttle::PowerCap),
        (ThrottleReasons::SW_THERMAL_SLOWDOWN, Throttle::SoftwareThermal),
        (ThrottleReasons::HW_THERMAL_SLOWDOWN, Throttle::HardwareThermal),
        (ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN, Throttle::PowerBrake),
    ];
    let active = known.into_iter().filter(|(theirs, _)| reasons & theirs.bits() != 0);
    (reasons < 1 << 16).then(|| active.map(|(_, ours)| ours as u64).sum())
}

/// The driver's history of utilisation. Always all of it: after the clock steps back, "newer than" would return nothing.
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

/// PCIe traffic just now. It blocks for 20 ms in each direction.
fn pcie_spot_rate(device: &Device) -> Option<Traffic> {
    let rate = |direction| device.pcie_throughput(direction).ok().map(|kb| f64::from(kb) * 1024.0);
    Some(Traffic {
        tx_bytes_per_s: rate(PcieUtilCounter::Send)?,
        rx_bytes_per_s: rate(PcieUtilCounter::Receive)?,
    })
}
