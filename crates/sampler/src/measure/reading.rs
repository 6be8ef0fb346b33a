//! What the driver said, unchecked. `None` is a call that is unsupported, missing or failed.

use std::sync::Arc;

use gpuacct_record::Device;
use serde::{Deserialize, Serialize};

use crate::clock::Moment;

/// How often the cards in use are read. The driver's utilisation ring can be as short as 11.75 s.
pub const TICK_MS: i64 = 5_000;

/// A card, with its MIG instances.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Card {
    pub device: Device,
    pub instances: Vec<Instance>,
}

impl Card {
    /// Whether several compute instances share this GPU instance, and so its memory and its counters.
    pub fn is_shared_instance(&self, gpu_instance_id: u32) -> bool {
        self.instances.iter().filter(|it| it.gpu_instance_id == gpu_instance_id).count() > 1
    }
}

/// A MIG instance.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Instance {
    pub device: Device,
    pub gpu_instance_id: u32,
    pub compute_instance_id: u32,
}

/// Everything about one card. One is taken every tick, and at the edges of jobs.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    pub at: Moment,
    pub lost: bool,
    /// The slow calls were left out, and the next full reading makes up for them.
    pub is_light: bool,
    /// Its energy counter was worked out, and not read.
    pub is_estimated: bool,
    pub counters: Counters,
    /// NVLink's counters from just after the previous reading, which had no time for them.
    pub late_counters: Counters,
    /// Since the previous reading. The last one was taken at `at`.
    pub glances: Vec<GaugeSample>,
    /// The driver's whole utilisation history.
    pub ring: Vec<RingSample>,
    /// Since the previous reading.
    pub gpm: Gpm,
    pub temperature_c: Option<u64>,
    pub memory_temperature_c: Option<u64>,
    pub sm_clock_mhz: Option<u64>,
    /// Why the card is slowing itself down just now, as bits of [`Throttle`].
    pub throttle_bits: Option<u64>,
    /// A spot rate, for cards without GPM.
    pub pcie: Option<Traffic>,
    pub instances: Vec<InstanceReading>,
    /// The limit that the card has when nobody has lowered it.
    pub default_power_limit_mw: Option<u32>,
    /// The driver has said that the card has no GPM.
    pub lacks_gpm: bool,
    /// The latest from dcgm-exporter, for a card that lacks GPM.
    pub exported: Vec<Exported>,
}

/// What dcgm-exporter says of a card or of one of its MIG instances.
#[derive(Clone, Copy, Debug)]
pub struct Exported {
    /// None for the whole card.
    pub gpu_instance_id: Option<u32>,
    /// The figures describe no time before this, on the boot clock.
    pub since_ms: i64,
    pub figures: Gpm,
}

/// A reason for which a card slows down. The values are bits of [`Reading::throttle_bits`].
#[derive(Clone, Copy, Debug)]
pub enum Throttle {
    PowerCap = 0x4,
    SoftwareThermal = 0x20,
    HardwareThermal = 0x40,
    PowerBrake = 0x80,
}

/// The part of a reading that is about one MIG instance.
#[derive(Clone, Debug, Default)]
pub struct InstanceReading {
    pub uuid: String,
    pub gpm: Gpm,
}

/// A card's running totals. They only rise, until the driver resets them.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counters {
    pub energy_mj: Option<u64>,
    pub power_cap_ns: Option<u64>,
    pub sw_thermal_ns: Option<u64>,
    pub hw_thermal_ns: Option<u64>,
    pub power_brake_ns: Option<u64>,
    pub ecc_corrected: Option<u64>,
    pub ecc_uncorrected: Option<u64>,
    pub pcie_replays: Option<u64>,
    pub nvlink_errors: Option<u64>,
    pub nvlink_tx_bytes: Option<u64>,
    pub nvlink_rx_bytes: Option<u64>,
}

impl Counters {
    /// Takes the counts of errors that are unknown here from `other`.
    pub fn fill_errors(&mut self, other: &Self) {
        self.ecc_corrected = self.ecc_corrected.or(other.ecc_corrected);
        self.ecc_uncorrected = self.ecc_uncorrected.or(other.ecc_uncorrected);
        self.pcie_replays = self.pcie_replays.or(other.pcie_replays);
        self.nvlink_errors = self.nvlink_errors.or(other.nvlink_errors);
    }
}

/// The job that a process belongs to, if any.
pub type Owner = Option<u32>;

/// The few gauges that are read every second.
#[derive(Clone, Debug, Default)]
pub struct GaugeSample {
    pub boot_ms: i64,
    pub power_mw: Option<u64>,
    pub busy_percent: Option<u32>,
    pub memory_busy_percent: Option<u32>,
    /// The busier of the video encoder and decoder.
    pub video_busy_percent: Option<u32>,
    /// The card has just woken and no process is on it. What it reports as work is then the
    /// driver's own, such as clearing ECC memory.
    pub is_waking: bool,
    pub memory_bytes: Option<u64>,
    /// In the order of [`Reading::instances`].
    pub instance_memory_bytes: Vec<Option<u64>>,
    /// As they were last listed, which is whenever they may have changed.
    pub processes: Option<Arc<[GpuProcess]>>,
    /// These two are read only on a shared card.
    pub process_memory_bytes: Option<Vec<(Owner, Option<u64>)>>,
    pub process_busy_percent: Option<Vec<(Owner, u32)>>,
}

/// A process on a card.
#[derive(Clone, Copy, Debug, Default)]
pub struct GpuProcess {
    pub pid: u32,
    pub memory_bytes: Option<u64>,
    /// It is read only on a card that jobs or steps share.
    pub busy_percent: Option<u32>,
}

/// One of the driver's own samples of utilisation. It covers the time since the sample before it.
#[derive(Clone, Copy, Debug)]
pub struct RingSample {
    pub wall_us: u64,
    pub percent: u32,
}

/// Means from the performance monitor (GPM) of Hopper and later cards, or from dcgm-exporter.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Gpm {
    pub busy_percent: Option<f64>,
    pub sm_active_percent: Option<f64>,
    pub sm_occupied_percent: Option<f64>,
    pub tensor_active_percent: Option<f64>,
    pub dram_active_percent: Option<f64>,
    pub pcie: Option<Traffic>,
    pub nvlink: Option<Traffic>,
}

impl Gpm {
    /// Whether it shows no work at all. Links carry some traffic even then.
    pub fn is_zero(&self) -> bool {
        // With none of the kernels' counters, the memory's is all that can show work.
        let mut percents = self.kernel_percents().into_iter().flatten().peekable();
        match percents.peek() {
            Some(_) => percents.all(|percent| percent == 0.0),
            None => self.dram_active_percent.is_none_or(|percent| percent == 0.0),
        }
    }

    /// Whether its figures cannot all be true, as when one of DCGM's counters has died. SMs work
    /// only while the GPU is busy, and warps and tensor cores only in an SM that is active.
    pub fn contradicts_itself(&self) -> bool {
        // The counters take turns, so they do not describe quite the same time.
        const SLACK_PERCENT: f64 = 10.0;
        let exceeds = |part: Option<f64>, whole: Option<f64>| {
            part.zip(whole).is_some_and(|(part, whole)| {
                part > whole + SLACK_PERCENT || whole == 0.0 && part >= 1.0
            })
        };
        let [busy, sm, occupied, tensor] = self.kernel_percents();
        [sm, occupied, tensor].into_iter().any(|part| exceeds(part, busy) || exceeds(part, sm))
            || sm == Some(0.0) && exceeds(busy, sm)
    }

    /// The figures that only running kernels raise.
    fn kernel_percents(&self) -> [Option<f64>; 4] {
        [
            self.busy_percent,
            self.sm_active_percent,
            self.sm_occupied_percent,
            self.tensor_active_percent,
        ]
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Traffic {
    pub tx_bytes_per_s: f64,
    pub rx_bytes_per_s: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct XidEvent {
    pub boot_ms: i64,
    pub code: u32,
    /// None if it concerns the whole card.
    pub gpu_instance_id: Option<u32>,
}
