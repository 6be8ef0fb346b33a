//! What cards do while no job accounts for it.

use serde::{Deserialize, Serialize};

/// A process that holds a card, and belongs to no job. It is sent when it is found, every hour, and
/// when it has gone.
///
/// `cluster`, `node`, `uuid`, `pid` and `first_ms` identify it. Of two copies, the later `last_ms`
/// counts, and so does `has_ended` if either has it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutsideProcess {
    pub cluster: String,
    pub node: String,
    pub uuid: String,
    /// Slurm's number for the card, or for its first MIG instance.
    pub number: Option<u32>,
    pub pid: u32,
    pub uid: u32,
    pub user: Option<String>,
    /// The kernel's name for it, which the process can choose.
    pub program: String,
    /// The most that it was seen to hold.
    pub memory_bytes: Option<u64>,
    /// When it was first and last seen on the card.
    pub first_ms: i64,
    pub last_ms: i64,
    pub has_ended: bool,
}

impl OutsideProcess {
    /// A node sends it again at least this often, for as long as it is there.
    pub const REPEAT_MS: i64 = 3_600_000;
}

/// The energy that a node's cards drew while no job held any part of them, within one of the site's
/// days. It is sent again as it grows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutsideEnergy {
    pub cluster: String,
    pub node: String,
    pub cards: Vec<CardEnergy>,
}

/// One card's sum. With its node, `uuid` and `start_ms` identify it, and the later `end_ms` counts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CardEnergy {
    /// Of the whole card.
    pub uuid: String,
    pub start_ms: i64,
    pub end_ms: i64,
    /// The time between those that the sum covers. The rest was in jobs, or is unknown.
    pub measured_ms: u64,
    pub energy_mj: u64,
}
