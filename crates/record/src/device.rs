//! Cards and MIG instances, and the nodes that hold them.

use serde::{Deserialize, Serialize};

use crate::{CardState, Fraction, PowerCap, SharesPerCard};

/// A card or a MIG instance, as NVML described it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Device {
    pub uuid: String,
    /// For a MIG instance, the card that it is part of.
    pub card_uuid: Option<String>,
    /// For a MIG instance, its compute slices out of those of all the card's instances. Slices that
    /// belong to no instance cannot be handed out, so a card's instances add up to the whole card.
    pub card_fraction: Option<Fraction>,
    /// For a MIG instance, how many compute slices its card has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub card_slices: Option<u32>,
    /// It is a MIG instance, and its card has a smaller one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_smaller_neighbour: bool,
    /// Its memory in use is the sum over its processes, which leaves out managed memory.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub counts_memory_by_process: bool,
    /// The N of the card's `/dev/nvidiaN`.
    pub minor: Option<u32>,
    pub model: Option<String>,
    pub driver: Option<String>,
    pub vbios: Option<String>,
    /// What processes can use: the total, less what the driver reserves.
    pub memory_bytes: Option<u64>,
    /// The limit that was enforced.
    pub power_limit_mw: Option<u32>,
    /// In a job's record, the lower limit that the job or the site asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub power_cap: Option<PowerCap>,
    pub slowdown_temperature_c: Option<u32>,
    pub shutdown_temperature_c: Option<u32>,
    pub max_memory_temperature_c: Option<u32>,
    pub max_sm_clock_mhz: Option<u32>,
}

impl Device {
    /// For a MIG instance, its part of the card's computing power.
    pub fn compute_fraction(&self) -> Option<Fraction> {
        let fraction = self.card_fraction?;
        Some(Fraction { of: self.card_slices.unwrap_or(fraction.of), ..fraction })
    }
}

/// A node's inventory, so that capacity is known for cards that no job used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeReport {
    pub cluster: String,
    pub node: String,
    pub observed_ms: i64,
    pub gpus: Vec<InventoryItem>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InventoryItem {
    /// Slurm's number for it; none if Slurm does not hand it out.
    pub number: Option<u32>,
    pub gpu_type: Option<String>,
    pub device: Device,
    #[serde(default, skip_serializing_if = "SharesPerCard::is_empty")]
    pub shares: SharesPerCard,
}

/// A node's sign that it is alive. It is sent straight to a collector, and never spooled.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub cluster: String,
    pub node: String,
    pub at_ms: i64,
    /// Records that wait in its spool.
    pub spooled: u32,
    /// Files that it has set aside.
    pub rejected: u32,
    /// The release of its sampler. The first release did not say.
    #[serde(default)]
    pub version: Option<String>,
    /// Of the `[power]` in its config. None if it sets no limits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub power_checksum: Option<u32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cards: Vec<CardState>,
}
