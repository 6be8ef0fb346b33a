//! How a card is just now. It travels with its node's heartbeat, and names no user or job.

use serde::{Deserialize, Serialize};

use crate::FaultCause;

/// A whole card that its node has, or has lost.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CardState {
    pub uuid: String,
    /// Slurm's number for the card, or for its first MIG instance. None if Slurm does not hand it out.
    pub number: Option<u32>,
    pub gpu_type: Option<String>,
    /// A job holds the card, or a part of it.
    pub is_in_job: bool,
    /// How many processes hold it that belong to no job.
    pub outside_processes: u32,
    /// Its faults that have not been cleared.
    pub faults: Vec<FaultCause>,
    /// The latest figures, however old. Show [`Self::figures_at`].
    pub figures: Option<CardFigures>,
}

impl CardState {
    /// A node looks at an idle card every 110 s, and its heartbeat may take another minute.
    pub const FRESH_MS: i64 = 300_000;

    /// Its figures, unless they are too old to be called the present ones.
    pub fn figures_at(&self, now_ms: i64) -> Option<&CardFigures> {
        self.figures.as_ref().filter(|figures| now_ms - figures.at_ms <= Self::FRESH_MS)
    }
}

/// What the driver said of a card. None is unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CardFigures {
    pub at_ms: i64,
    pub busy_percent: Option<u32>,
    pub memory_used_bytes: Option<u64>,
    /// What processes can use.
    pub memory_bytes: Option<u64>,
    pub power_mw: Option<u32>,
    pub power_limit_mw: Option<u32>,
    pub temperature_c: Option<u32>,
    pub memory_temperature_c: Option<u32>,
    pub slowdown_temperature_c: Option<u32>,
    pub sm_clock_mhz: Option<u32>,
    pub memory_clock_mhz: Option<u32>,
    pub throttling: Option<Throttling>,
    /// These three count from when the driver was loaded or the card was reset.
    pub ecc_corrected: Option<u64>,
    pub ecc_uncorrected: Option<u64>,
    pub pcie_replays: Option<u64>,
}

/// Why a card is slowing itself down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Throttling {
    pub power_cap: bool,
    pub thermal: bool,
    pub power_brake: bool,
}
