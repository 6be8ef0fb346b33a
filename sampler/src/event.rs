//! What a hook tells the daemon: one line of JSON each way. Events can safely arrive twice.
//!
//! A hook may be one release newer than the running daemon, so fields are only ever added.

use std::path::PathBuf;

use gpuacct_record::{ExitCode, Stay};
use serde::{Deserialize, Serialize};

use crate::bind::Claim;
use crate::clock::Moment;
use crate::host::Process;
use crate::slurm::Slurm;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    pub at: Moment,
    pub boot_id: String,
    /// When the hook stops waiting, on the boot clock.
    pub deadline_ms: i64,
    pub config: Option<PathBuf>,
    pub slurm: Slurm,
    /// Outside the prolog and epilog, only the job id and node are known.
    pub stay: Stay,
    pub kind: Kind,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Prolog {
        claims: Vec<Claim>,
    },
    StepStart {
        step: Option<Process>,
        /// The batch and extern steps last as long as the job.
        is_anchor: bool,
        /// There may have been no prolog, so an unknown job is worth asking Slurm about.
        may_be_new: bool,
    },
    StepEnd {
        step: Option<Process>,
        wants_summary: bool,
    },
    Epilog {
        exit_code: Option<ExitCode>,
    },
    /// The end of a job that has no epilog.
    ExternEnd,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reply {
    /// For slurmd's log.
    pub notices: Vec<String>,
    /// For the job's output.
    pub summary: Vec<String>,
}
