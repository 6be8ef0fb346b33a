//! Everything that a new sampler needs to carry on. One file for the node, so that the jobs on a
//! shared card resume from the same reading.

use std::io;

use gpuacct_record::envelope::Format;
use serde::{Deserialize, Serialize};

use super::job::Job;
use crate::measure::Baselines;
use crate::slurm::Slurm;
use crate::spool::Outbox;
use crate::state_dir::{CHECKPOINT, Draft, StateDir, UNFINISHED};

const FORMAT: Format = Format { name: "gpuacct-checkpoint", version: 1 };

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    pub boot_id: String,
    pub slurm: Slurm,
    pub jobs: Vec<Job>,
    pub baselines: Baselines,
    pub outbox: Outbox,
    /// When a sampler last gave way to a new one because NVML hung, on the boot clock.
    pub replaced_ms: Option<i64>,
}

impl Checkpoint {
    pub fn load(state: &StateDir) -> Self {
        // Hooks are answered before the draft is synced and renamed, so a whole draft is newer.
        let draft = format!("{CHECKPOINT}{UNFINISHED}");
        if state.read(&draft).is_ok_and(|bytes| FORMAT.open::<Self>(&bytes).is_ok()) {
            let _ = std::fs::rename(state.path(&draft), state.path(CHECKPOINT));
        }
        let reason = match state.read(CHECKPOINT).map(|bytes| FORMAT.open(&bytes)) {
            Ok(Ok(checkpoint)) => return checkpoint,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Self::default(),
            Ok(Err(error)) => error.to_string(),
            Err(error) => error.to_string(),
        };
        state.set_aside(CHECKPOINT, &reason);
        Self::default()
    }

    pub fn draft(&self, state: &StateDir) -> io::Result<Draft> {
        state.draft(CHECKPOINT, &FORMAT.seal(self))
    }
}
