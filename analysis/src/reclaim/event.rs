//! What was done about an idle job, and on what evidence.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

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
}

impl Evidence {
    pub fn idle_ms(&self) -> u64 {
        (self.measured_ms - self.idle_since_ms).try_into().unwrap_or(0)
    }

    /// The most GPU time that the job could still have held. None without a time limit.
    pub fn remaining_gpu_ms(&self) -> Option<u64> {
        Some((self.gpus * 1e3 * self.time_limit_s?.saturating_sub(self.used_s) as f64) as u64)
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
