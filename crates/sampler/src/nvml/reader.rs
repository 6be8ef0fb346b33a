//! Reads one card. Each call stands alone, so a missing one costs only its own metric.
//!
//! Calls cost CPU time, so each is made only as often as its figure needs: gauges that have peaks
//! every second, the ring just before it would overflow, and running totals when a record is made.

use std::collections::BTreeSet;

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, PcieUtilCounter, Sampling, TemperatureSensor};
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::gpm::{self, GpmReader};
use super::kernel_log::PciAddress;
use super::nvlink::LinkReader;
use super::processes::{self, ProcessList, ProcessReader};
use super::{counters, describe, raw};
use crate::clock::Moment;
use crate::gpus::{Depth, ReadOptions};
use crate::host::Occupant;
use crate::measure::{
    Card, GaugeSample, Gpm, InstanceReading, Reading, RingSample, TICK_MS, Throttle, Traffic,
};

/// A reading that took longer carries its own time and not the time that it was asked for.
const PROMPT_MS: i64 = 250;
const MAX_GLANCES: usize = 64;
/// A tick may come this late, and the ring must still reach back to where it was last read.
const RING_MARGIN_MS: i64 = 1_000;
/// The shortest ring that a driver is known to have.
const RING_MS: i64 = 11_750;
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
    default_power_limit_mw: Option<u32>,
    address: Option<PciAddress>,
    /// These are asked for until the driver says that the card has none.
    has_encoder: bool,
    has_decoder: bool,
    /// GPM has said that the video engines did nothing in the last interval, so glances leave them out.
    is_video_idle: bool,
    /// It is found out at the first reading that can ask.
    has_gpm: Option<bool>,
    has_been_read: bool,
    links: LinkReader,
    /// Until when the ring will still hold its last sample that has been read.
    ring_lasts_until_ms: i64,
    gpm: GpmReader<'nvml>,
    instances: Vec<(Device<'nvml>, GpmReader<'nvml>)>,
    glances: Vec<GaugeSample>,
    process_list: ProcessList,
    /// The engine has said that its processes must be told apart.
    is_shared: bool,
    processes: Option<ProcessReader>,
}

impl<'nvml> Reader<'nvml> {
    /// Carries on from `old` if the card and its instances are unchanged.
    pub fn new(nvml: &'nvml Nvml, index: u32, old: Option<Self>) -> Option<Self> {
        let described =
            nvml.device_by_index(index).ok().and_then(|d| Some((describe::card(&d)?, d)));
        let Some(((description, traits), device)) = described else { return old };
        let (instances, handles): (Vec<_>, Vec<_>) =
            describe::instances(&device, &description).into_iter().unzip();
        let card = Card { device: description, instances };
        old.filter(|old| old.card == card).or_else(|| {
            let is_persistent = device.is_in_persistent_mode().ok();
            let waking_ms = if is_persistent == Some(false) { WAKING_MS } else { 0 };
            Some(Self {
                is_persistent,
                waking_until_ms: Moment::now().boot_ms + waking_ms,
                default_power_limit_mw: traits.default_power_limit_mw,
                address: traits.address,
                has_encoder: true,
                has_decoder: true,
                is_video_idle: false,
                device,
                card,
                has_gpm: None,
                has_been_read: false,
                links: LinkReader::default(),
                ring_lasts_until_ms: 0,
                gpm: GpmReader::default(),
                instances: handles
                    .into_iter()
                    .map(|handle| (handle, GpmReader::default()))
                    .collect(),
                glances: Vec::new(),
                process_list: ProcessList::default(),
                is_shared: false,
                processes: None,
            })
        })
    }

    pub fn device(&self) -> &Device<'nvml> {
        &self.device
    }

    pub fn device_mut(&mut self) -> &mut Device<'nvml> {
        &mut self.device
    }

    pub fn card(&self) -> &Card {
        &self.card
    }

    pub fn address(&self) -> Option<PciAddress> {
        self.address
    }

    pub fn is_persistent(&self) -> Option<bool> {
        self.is_persistent
    }

    pub fn rest(&mut self) {
        self.glances.clear();
        (self.process_list, self.is_shared) = (ProcessList::default(), false);
        self.processes = None;
        self.links.rest();
        (self.is_video_idle, self.ring_lasts_until_ms) = (false, 0);
    }

    pub fn jobs(&self) -> Option<BTreeSet<Occupant>> {
        processes::jobs(&self.device, self.card.device.driver.as_deref())
    }

    fn memory_bytes(&self, device: &Device) -> Option<u64> {
        if self.card.device.counts_memory_by_process {
            processes::memory_by_pid(device, self.card.device.driver.as_deref())?
                .into_values()
                .sum()
        } else {
            raw::memory(device).map(|memory| memory.used_bytes)
        }
    }

    fn video_busy_percent(&mut self) -> Option<u32> {
        if self.is_video_idle {
            return None;
        }
        let encoder = self.has_encoder.then(|| self.device.encoder_utilization());
        let decoder = self.has_decoder.then(|| self.device.decoder_utilization());
        self.has_encoder &= !matches!(encoder, Some(Err(NvmlError::NotSupported)));
        self.has_decoder &= !matches!(decoder, Some(Err(NvmlError::NotSupported)));
        [encoder, decoder].into_iter().flatten().flatten().map(|engine| engine.utilization).max()
    }

    /// Samples the card between two readings.
    pub fn watch(&mut self) {
        self.glance();
        self.links.catch_up(&self.device, self.has_gpm == Some(true), Moment::now().boot_ms);
    }

    fn glance(&mut self) {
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
        let per_process = self.is_shared || self.process_list.is_newly_shared(at.boot_ms);
        if per_process != self.processes.is_some() {
            self.processes = per_process.then(ProcessReader::default);
        }
        if let Some(reader) = &mut self.processes {
            let processes = reader.read(&self.device, driver, at, &mut glance);
            self.process_list.renew(processes, &glance);
        } else if self.process_list.is_due(&glance) {
            self.process_list.renew(processes::list(&self.device, driver), &glance);
        }
        glance.processes = self.process_list.latest();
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
        self.is_shared = options.per_process;
        let is_light = options.depth == Depth::Light;
        // First, since it is the one value whose timing is billed.
        let energy_mj = (!is_light).then(|| self.device.total_energy_consumption());
        let now = Moment::now();
        let at = if now.boot_ms - asked_at.boot_ms <= PROMPT_MS { asked_at } else { now };
        has_progressed();
        let can_ring_wait = at.boot_ms + TICK_MS + RING_MARGIN_MS <= self.ring_lasts_until_ms;
        let is_start = options.depth == Depth::Start;
        let ring = if is_start || is_light && can_ring_wait { vec![] } else { self.read_ring(at) };
        if is_start {
            let power_mw = self.device.power_usage().ok().map(u64::from);
            self.glances =
                vec![GaugeSample { boot_ms: at.boot_ms, power_mw, ..Default::default() }];
        } else {
            self.glance();
        }
        has_progressed();

        let mut reading = Reading {
            at,
            ring,
            glances: std::mem::take(&mut self.glances),
            default_power_limit_mw: self.default_power_limit_mw,
            ..Reading::default()
        };
        let is_first = !std::mem::replace(&mut self.has_been_read, true);
        self.add_gpm(&mut reading, has_progressed);
        let device = &self.device;
        let temperature_c = (!is_start).then(|| device.temperature(TemperatureSensor::Gpu));
        reading.lost = matches!(energy_mj, Some(Err(NvmlError::GpuLost)))
            || matches!(temperature_c, Some(Err(NvmlError::GpuLost)));
        reading.temperature_c = temperature_c.and_then(Result::ok).map(u64::from);
        reading.sm_clock_mhz =
            (!is_start).then(|| device.clock_info(Clock::SM).ok()).flatten().map(u64::from);
        reading.is_light = is_light && !reading.lost;
        has_progressed();

        (reading.counters, reading.memory_temperature_c) = counters::read(device, options.depth);
        let it = &reading.counters;
        let times_ns = [it.power_cap_ns, it.sw_thermal_ns, it.hw_thermal_ns, it.power_brake_ns];
        if options.depth >= Depth::Full || is_light && times_ns.contains(&None) {
            reading.throttle_bits = raw::clock_event_reasons(device).and_then(throttle_bits);
        }
        reading.counters.energy_mj = energy_mj.and_then(Result::ok);
        has_progressed();
        // GPM's first sample gives no figures, so whether it has the traffic shows only later.
        let awaits_gpm = self.has_gpm == Some(true) && is_first;
        let lacks_traffic = reading.gpm.nvlink.is_none() && !awaits_gpm;
        reading.late_counters = self.links.read(
            device,
            &mut reading.counters,
            lacks_traffic,
            options.depth,
            at.boot_ms,
        );
        if options.unhurried
            && reading.gpm.pcie.is_none()
            && !awaits_gpm
            && self.instances.is_empty()
        {
            has_progressed();
            reading.pcie = pcie_spot_rate(device);
        }
        reading
    }

    fn read_ring(&mut self, at: Moment) -> Vec<RingSample> {
        let ring = ring(&self.device);
        let times_us = || ring.iter().map(|sample| sample.wall_us);
        let span_us =
            times_us().max().zip(times_us().min()).map_or(0, |(last, first)| last - first);
        self.ring_lasts_until_ms = at.boot_ms + RING_MS.min((span_us / 1000) as i64);
        ring
    }

    fn add_gpm(&mut self, reading: &mut Reading, has_progressed: &dyn Fn()) {
        let device = &self.device;
        let at = reading.at;
        self.has_gpm = self.has_gpm.or_else(|| gpm::is_supported(device));
        let has_gpm = self.has_gpm == Some(true);
        reading.lacks_gpm = self.has_gpm == Some(false);
        if has_gpm && self.instances.is_empty() {
            let means = self.gpm.read(at, || device.gpm_sample());
            reading.gpm = means.gpm;
            if self.is_video_idle {
                for glance in &mut reading.glances {
                    glance.video_busy_percent =
                        means.video_busy_percent.map(|it| it.round() as u32);
                }
            }
            self.is_video_idle = means.video_busy_percent == Some(0.0);
            has_progressed();
        }
        for (instance, (handle, gpm)) in self.card.instances.iter().zip(&mut self.instances) {
            // The usual call samples a whole GPU instance. Only newer drivers take a compute instance.
            let sample = || match self.card.is_shared_instance(instance.gpu_instance_id) {
                true => handle.gpm_sample(),
                false => device.gpm_mig_sample(instance.gpu_instance_id),
            };
            let gpm = if has_gpm { gpm.read(at, sample).gpm } else { Gpm::default() };
            reading.instances.push(InstanceReading { uuid: instance.device.uuid.clone(), gpm });
            has_progressed();
        }
    }
}

/// Translates NVML's reasons for a low clock. None for a value that no driver would give.
pub fn throttle_bits(reasons: u64) -> Option<u64> {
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
