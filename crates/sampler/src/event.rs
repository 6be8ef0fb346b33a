//! What a hook tells the daemon: one line of JSON each way. Events can safely arrive twice.
//!
//! A hook may be one release newer than the running daemon, so fields are only ever added.

use std::path::PathBuf;

use gpuacct_record::{ExitCode, OwnPart, Stay};
use gpuacct_units::millis::BootMs;
use serde::{Deserialize, Serialize};

use crate::clock::Moment;
use crate::host::Process;
use crate::measure::Launch;
use crate::slurm::Slurm;
use gpuacct_slurm::gres::Claim;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    pub at: Moment,
    pub boot_id: String,
    /// When the hook stops waiting.
    pub deadline_ms: BootMs,
    pub config: Option<PathBuf>,
    pub slurm: Slurm,
    /// Outside the prolog and epilog, only the job id and node are known.
    pub stay: Stay,
    pub kind: Kind,
    /// The step in which the hook ran.
    #[serde(default)]
    pub launch: Option<Launch>,
    /// The PID namespace in which the hook saw its step. A job can have one of its own.
    #[serde(default)]
    pub pid_namespace: Option<u64>,
    /// This node's position among the job's nodes, for an event that has no node list.
    #[serde(default)]
    pub node_position: Option<u32>,
    /// The site's Prolog script, or its Epilog script, may run after this hook.
    #[serde(default)]
    pub precedes_script: bool,
    /// None from a hook that Slurm does not tell of `--gpu-power`.
    #[serde(default)]
    pub power: Option<PowerAsk>,
}

/// What decides a job's power limit, beside its partition.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PowerAsk {
    /// The value of `--gpu-power`, which is the user's text.
    pub typed: Option<String>,
    /// Slurm tells the prolog from 26.05 on.
    pub qos: Option<String>,
}

impl Event {
    /// The slurmstepd that the event names, for the daemon to correct.
    pub fn step_mut(&mut self) -> Option<&mut Option<Process>> {
        match &mut self.kind {
            Kind::StepStart { step, .. } | Kind::StepEnd { step, .. } => Some(step),
            _ => None,
        }
    }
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
    /// Asks for [`Reply::device_files`], from inside the job's device cgroup.
    DeviceFiles,
    /// Says, for each of those files, whether the kernel lets the job use it.
    DeviceAccess {
        allowed: Vec<(String, bool)>,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reply {
    /// For slurmd's log.
    pub notices: Vec<String>,
    /// What the summary in the job's output is made from.
    #[serde(default)]
    pub own_part: Option<OwnPart>,
    /// One file for each of the node's GPUs.
    #[serde(default)]
    pub device_files: Vec<String>,
    /// A script is about to run, and NVML is still held. The hook should send its event again.
    #[serde(default)]
    pub is_letting_go: bool,
    /// One of the job's cards still has an earlier job's cap. The hook should send its event again.
    #[serde(default)]
    pub awaits_old_limit: bool,
    /// For the job's own output.
    #[serde(default)]
    pub for_owner: Vec<String>,
}
