//! What admins ask and tell about idle jobs and about nodes.

use gpuacct_analysis::run::RunSummary;
use gpuacct_record::Heartbeat;
use gpuacct_slurm::sacctmgr::Outage;
use gpuacct_units::period::Window;
use serde::{Deserialize, Serialize};

use crate::query::Cursor;

/// Asks what `reclaim` has done during a window, the oldest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reclaims {
    pub window: Window,
}

/// Asks for the runs that began in a window and had all their GPUs idle for `min_ms`, a page at a time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QuietRuns {
    pub window: Window,
    pub min_ms: u64,
    pub after: Option<Cursor>,
}

/// A run, and the stretches in which all its GPUs were idle. None if a timeline is missing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QuietRun {
    pub run: RunSummary,
    pub stretches: Option<Vec<Window>>,
    pub last_work_ms: Option<i64>,
}

/// One page of [`QuietRuns`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QuietPage {
    pub runs: Vec<QuietRun>,
    pub next: Option<Cursor>,
}

/// Asks for every node that has ever reported.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Nodes {}

/// What is known of one node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeStatus {
    pub cluster: String,
    pub node: String,
    /// The GPUs and MIG instances that it last listed.
    pub gpus: Option<u32>,
    /// Its latest heartbeat or record.
    pub last_contact_ms: Option<i64>,
    /// Only a collector gets heartbeats.
    pub heartbeat: Option<Heartbeat>,
}

/// All the outages that some clusters' nodes had during a window.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outages {
    pub clusters: Vec<String>,
    pub window: Window,
    pub outages: Vec<Outage>,
}

/// Says that a card has been repaired, so that its faults so far are no longer remarked on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Repair {
    pub uuid: String,
    pub at_ms: i64,
}
