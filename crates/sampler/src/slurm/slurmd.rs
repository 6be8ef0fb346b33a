//! The running slurmd, and how it was started.

use std::path::PathBuf;

use gpuacct_slurm::slurmd_options::SlurmdOptions;

use crate::host::Process;

/// A slurmd process.
#[derive(Clone, Debug)]
pub struct Slurmd {
    pub process: Process,
    pub options: SlurmdOptions,
}

impl Slurmd {
    pub fn all() -> Vec<Self> {
        let describe = |process: Process| Self {
            process,
            options: SlurmdOptions::parse(&process.arguments()),
        };
        Process::slurmds().into_iter().map(describe).collect()
    }

    /// The one that serves `node`. A host can run several, and each is then given its name.
    pub fn of(node: &str) -> Option<Self> {
        let is_own = |slurmd: &Self| slurmd.options.node.as_ref().is_none_or(|name| name == node);
        Self::all().into_iter().find(is_own)
    }

    /// The slurm.conf that it was told to read, if it was told.
    pub fn conf_file(&self) -> Option<PathBuf> {
        let named = self
            .options
            .conf_file
            .clone()
            .or_else(|| Some(self.process.variable("SLURM_CONF")?.into()));
        named.filter(|path| path.is_absolute())
    }
}
