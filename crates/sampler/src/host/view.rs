//! What the engine may see of the node's processes. It can look, and change nothing.

use std::path::Path;

use gpuacct_record::HostUsage;
use gpuacct_units::millis::BootMs;

use super::cgroup::{CGROUP_ROOT, HostMeter};
use super::lookout::{self, Sightings};
use super::process::Process;
use super::step_tree::Watch;
use crate::clock::Moment;

const MIG_MINORS: &str = "/proc/driver/nvidia-caps/mig-minors";
/// A process that is this much older than a hook has nothing to do with the script after that hook.
const HOOK_START_MS: i64 = 2_000;

pub trait Host {
    fn is_alive(&self, process: Process) -> bool;

    /// The slurmd daemons that are running.
    fn slurmds(&self) -> Vec<Process>;

    /// Whether the first task of a slurmstepd is stopped or frozen. Users can cause that too.
    fn looks_suspended(&self, step: Process) -> bool;

    /// What the job that these steps belong to has used. While it `is_starved`, that includes its input.
    fn usage(&self, meter: &mut HostMeter, steps: &[Process], is_starved: bool) -> HostUsage;

    /// Whether one of `parents` is running the job's Prolog or Epilog, whose hook ran at `since_ms`.
    /// The parents are slurmd, and under `PrologFlags=RunInJob` the job's extern step.
    fn runs_script(&self, parents: &[Process], job_id: u32, since_ms: BootMs) -> bool;

    /// Has these steps watched from now on, and returns what has been seen since the last call.
    fn watch_steps(&self, watches: Vec<Watch>) -> Sightings;

    /// The driver's list of the device files of MIG instances. Empty if it cannot be read.
    fn mig_minors(&self) -> String;
}

/// This machine, as /proc and /sys show it.
pub struct ThisHost;

impl Host for ThisHost {
    fn is_alive(&self, process: Process) -> bool {
        process.is_alive()
    }

    fn slurmds(&self) -> Vec<Process> {
        Process::slurmds()
    }

    fn looks_suspended(&self, step: Process) -> bool {
        step.tasks_look_suspended()
    }

    fn usage(&self, meter: &mut HostMeter, steps: &[Process], is_starved: bool) -> HostUsage {
        let now_ms = Moment::now().boot();
        meter.find_among(steps);
        meter.input.watch(now_ms, if is_starved { steps } else { &[] });
        meter.read(Path::new(CGROUP_ROOT), now_ms, is_starved)
    }

    /// A script is known by the variables that Slurm gives it. A recent child of slurmd that shows
    /// none may be one all the same: it has cleared them, is yet to start, or has just ended and
    /// the next script will follow.
    fn runs_script(&self, parents: &[Process], job_id: u32, since_ms: BootMs) -> bool {
        parents.iter().any(|parent| {
            let is_slurmd = parent.name().as_deref() == Some("slurmd");
            let is_script = |child: Process| match child.variable("SLURM_JOB_ID") {
                Some(id) => {
                    id.parse() == Ok(job_id) && child.variable("SLURM_SCRIPT_CONTEXT").is_some()
                }
                None => is_slurmd && child.age_ms(since_ms.0) < HOOK_START_MS,
            };
            parent.all_children().into_iter().filter(|child| child.is_roots()).any(is_script)
        })
    }

    fn watch_steps(&self, watches: Vec<Watch>) -> Sightings {
        lookout::exchange(watches)
    }

    fn mig_minors(&self) -> String {
        std::fs::read_to_string(MIG_MINORS).unwrap_or_default()
    }
}
