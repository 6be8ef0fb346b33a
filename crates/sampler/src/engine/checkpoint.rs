//! Everything that a new sampler needs to carry on. One file for the node, so that the jobs on a
//! shared card resume from the same reading.

use gpuacct_units::millis::BootMs;
use serde::{Deserialize, Serialize};

use super::io::JobKey;
use super::job::Job;
use crate::measure::Baselines;
use crate::slurm::Slurm;
use crate::spool::Outbox;
use crate::watch::CardWatch;

const MAX_FINISHED_JOBS: usize = 32;

/// The engine's lasting state. It is a stored format: fields may be added, with defaults.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    pub boot_id: String,
    pub slurm: Slurm,
    pub(super) jobs: Vec<Job>,
    /// The latest jobs to be forgotten, so that a repeated hook does not bring one back.
    #[serde(default)]
    pub(super) finished: Vec<JobKey>,
    pub(super) baselines: Baselines,
    pub outbox: Outbox,
    /// When a sampler last gave way to a new one because NVML hung.
    pub(super) replaced_ms: Option<BootMs>,
    /// Since slurmd started, a job has been seen on the card that CUDA's number means, and not Slurm's.
    #[serde(default)]
    pub(super) follows_cuda: bool,
    #[serde(default)]
    pub watch: CardWatch,
}

impl Checkpoint {
    /// Forgets the jobs that need nothing more, and says whether there were any.
    pub(super) fn forget_finished_jobs(&mut self) -> bool {
        let before = self.jobs.len();
        self.finished
            .extend(self.jobs.extract_if(.., |job| job.is_finished()).map(|job| job.key()));
        self.finished.drain(..self.finished.len().saturating_sub(MAX_FINISHED_JOBS));
        self.jobs.len() != before
    }

    /// Whether it holds no job.
    pub fn is_idle(&self) -> bool {
        self.jobs.is_empty()
    }
}
