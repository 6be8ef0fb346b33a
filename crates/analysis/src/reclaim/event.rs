//! What was done about an idle job, and on what evidence.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Slurm's backfill scheduler gives this limit to a job that has none.
const NO_LIMIT_S: u64 = 365 * 86_400;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// It would have been warned, but for its comment.
    Excused,
    Warned,
    Cancelled,
    /// The cancellation before this did not take.
    CancelFailed,
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Excused => "excused",
            Self::Warned => "warned",
            Self::Cancelled => "cancelled",
            Self::CancelFailed => "cancel-failed",
        }
    }
}

/// How a job stood when something was decided.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    /// When all its GPUs had become idle, and when the oldest node's data was measured.
    pub idle_since_ms: i64,
    pub measured_ms: i64,
    pub gpus: f64,
    /// What the card that drew most drew.
    pub power_mw: Option<u32>,
    /// Slurm's run time, without suspension, and its limit.
    pub used_s: u64,
    pub time_limit_s: Option<u64>,
    pub excuse_ms: u64,
    pub grace_ms: Option<u64>,
    /// For a warning, the time from the arrival of this data until the mail had gone.
    #[serde(default)]
    pub delay_ms: u64,
}

impl Evidence {
    pub fn idle_ms(&self) -> u64 {
        (self.measured_ms - self.idle_since_ms).try_into().unwrap_or(0)
    }

    /// The most GPU time that the job could still have held. None without a time limit.
    pub fn remaining_gpu_ms(&self) -> Option<u64> {
        let limit_s = self.time_limit_s.filter(|&limit_s| limit_s < NO_LIMIT_S)?;
        Some((self.gpus * 1e3 * limit_s.saturating_sub(self.used_s) as f64) as u64)
    }
}

/// One warning, excuse or cancellation. It is stored as JSON, so fields may only be added.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub at_ms: i64,
    pub action: Action,
    pub cluster: String,
    pub job_id_raw: u32,
    pub job_id: String,
    /// Slurm's start of the run, which tells it from other runs under the same id.
    pub start_s: i64,
    pub user: Option<String>,
    pub account: Option<String>,
    pub evidence: Evidence,
    /// When each node's data was measured, by that node's own clock.
    #[serde(default)]
    pub measured_ms_by_node: BTreeMap<String, i64>,
}

impl Event {
    /// When a node had last measured the job, by its own clock.
    pub fn measured_ms_on(&self, node: &str) -> i64 {
        self.measured_ms_by_node.get(node).copied().unwrap_or(self.evidence.measured_ms)
    }
}

/// The cancellations that took effect, among events that are in order.
pub fn cancellations(events: &[Event]) -> impl Iterator<Item = &Event> {
    let mut last_of_run = BTreeMap::new();
    for event in
        events.iter().filter(|it| matches!(it.action, Action::Cancelled | Action::CancelFailed))
    {
        last_of_run.insert((&event.cluster, event.job_id_raw, event.start_s), event);
    }
    last_of_run.into_values().filter(|event| event.action == Action::Cancelled)
}
