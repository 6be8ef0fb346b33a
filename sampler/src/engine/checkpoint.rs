//! Everything that a new sampler needs to carry on. One file for the node, so that the jobs on a
//! shared card resume from the same reading.

use gpuacct_units::millis::BootMs;
use serde::{Deserialize, Serialize};

use super::job::Job;
use crate::measure::Baselines;
use crate::slurm::Slurm;
use crate::spool::Outbox;

/// The engine's lasting state. It is a stored format: fields may be added, with defaults.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    pub boot_id: String,
    pub slurm: Slurm,
    pub(super) jobs: Vec<Job>,
    pub(super) baselines: Baselines,
    pub outbox: Outbox,
    /// When a sampler last gave way to a new one because NVML hung.
    pub(super) replaced_ms: Option<BootMs>,
}

impl Checkpoint {
    /// Whether it holds no job.
    pub fn is_idle(&self) -> bool {
        self.jobs.is_empty()
    }
}
