//! Cards and MIG instances, and the nodes that hold them.

use serde::{Deserialize, Serialize};

use crate::Fraction;

/// A card or a MIG instance, as NVML described it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Device {
    pub uuid: String,
    /// For a MIG instance, the card that it is part of.
    pub card_uuid: Option<String>,
    /// For a MIG instance, its share of the card's compute slices.
    pub card_fraction: Option<Fraction>,
    /// The N of the card's `/dev/nvidiaN`.
    pub minor: Option<u32>,
    pub model: Option<String>,
    pub driver: Option<String>,
    pub vbios: Option<String>,
    /// What processes can use: the total, less what the driver reserves.
    pub memory_bytes: Option<u64>,
    pub power_limit_mw: Option<u32>,
    pub slowdown_temperature_c: Option<u32>,
    pub shutdown_temperature_c: Option<u32>,
    pub max_memory_temperature_c: Option<u32>,
    pub max_sm_clock_mhz: Option<u32>,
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
}
