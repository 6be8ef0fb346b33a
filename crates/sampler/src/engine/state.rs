//! What the engine knows, and how it takes over from an earlier sampler.

use gpuacct_units::millis::BootMs;

use super::checkpoint::Checkpoint;
use super::hardware::Hardware;
use super::io::{Action, CallerId, JobKey, Settings};
use super::job::{Job, Stage};
use super::looks::Looks;
use super::power::Limits;
use crate::dcgm::Exporter;
use crate::event::Kind;
use crate::host::{Host, Process};

pub const SAMPLER_WAS_AWAY: &str = "the sampler was not running";

/// A hook that waits for its reply.
pub struct Waiter {
    pub caller: CallerId,
    pub job: Option<JobKey>,
    pub kind: Kind,
    pub until_ms: BootMs,
}

pub struct Engine {
    pub(super) node: String,
    pub(super) host: Box<dyn Host>,
    pub(super) settings: Settings,
    pub(super) saved: Checkpoint,
    /// `saved` has changed in a way that a crash must not lose.
    pub(super) has_changed: bool,
    pub(super) hardware: Hardware,
    pub(super) exporter: Exporter,
    pub(super) limits: Limits,
    pub(super) looks: Looks,
    /// What the present call will return.
    pub(super) actions: Vec<Action>,
    pub(super) waiters: Vec<Waiter>,
    pub(super) next_tick_ms: BootMs,
    /// Neither slurmd nor a hook has been seen yet, so the hardware is left alone.
    pub(super) awaits_slurmd: bool,
    pub(super) inventory_due: bool,
    /// The cluster's name in slurm.conf.
    pub(super) cluster: Option<String>,
    /// A round of questions to Slurm is under way. There is never more than one.
    pub(super) is_asking: bool,
    /// The parents of Prolog and Epilog scripts.
    pub(super) slurmds: Vec<Process>,
    /// The most that have been seen at once.
    pub(super) most_slurmds: usize,
    /// Some hook has said that the site has such a script.
    pub(super) site_has_scripts: bool,
    /// Until when the driver is kept after the last job, on a node where starting it is slow.
    pub(super) linger_until_ms: BootMs,
    pub(super) has_closed_a_job: bool,
    /// NVML has just been started, so no card is being sampled yet.
    pub(super) has_just_attached: bool,
    pub(super) looked_for_strays_ms: BootMs,
}

impl Engine {
    /// Carries on from a checkpoint. If that is from before a reboot, its jobs are over.
    pub fn resume(
        node: String,
        host: Box<dyn Host>,
        settings: Settings,
        mut saved: Checkpoint,
        boot_id: String,
        now_ms: BootMs,
    ) -> Self {
        let has_rebooted = saved.boot_id != boot_id;
        for job in &mut saved.jobs {
            job.causes.note_gap(SAMPLER_WAS_AWAY);
            job.meter.steps.wake(now_ms.0);
            if has_rebooted {
                job.after_reboot(now_ms);
            }
        }
        if has_rebooted {
            saved.watch.after_reboot();
            saved = Checkpoint {
                boot_id,
                baselines: Default::default(),
                replaced_ms: None,
                follows_cuda: false,
                ..saved
            };
        }
        let mut engine = Self {
            node,
            host,
            settings,
            awaits_slurmd: has_rebooted || saved.jobs.is_empty(),
            saved,
            has_changed: true,
            hardware: Hardware::default(),
            exporter: Exporter::default(),
            limits: Limits::default(),
            looks: Looks::default(),
            actions: Vec::new(),
            waiters: Vec::new(),
            next_tick_ms: now_ms,
            inventory_due: true,
            cluster: None,
            is_asking: false,
            slurmds: Vec::new(),
            most_slurmds: 0,
            site_has_scripts: false,
            linger_until_ms: BootMs(0),
            has_closed_a_job: false,
            has_just_attached: false,
            looked_for_strays_ms: BootMs(0),
        };
        engine.recheck_unanchored_jobs(now_ms);
        engine
    }

    pub fn checkpoint(&mut self) -> &mut Checkpoint {
        &mut self.saved
    }

    pub fn awaits_slurmd(&self) -> bool {
        self.awaits_slurmd
    }

    pub fn is_tick_due(&self, now_ms: BootMs) -> bool {
        now_ms >= self.next_tick_ms
    }

    /// Whether some job's cards are being measured, or would be but for a script.
    pub fn has_running_jobs(&self) -> bool {
        self.saved.jobs.iter().any(Job::needs_nvml)
    }

    /// How many jobs have ended, and still have a record to come.
    pub fn unfinished_jobs(&self) -> usize {
        self.saved.jobs.iter().filter(|job| job.stage != Stage::Running).count()
    }

    /// Why no job could be measured just now, if that is so.
    pub fn cannot_measure(&mut self, now_ms: BootMs) -> Option<String> {
        self.hardware.failure(now_ms)
    }

    pub(super) fn job(&self, key: Option<JobKey>) -> Option<&Job> {
        self.saved.jobs.iter().find(|job| Some(job.key()) == key)
    }

    /// Asks Slurm about the jobs that have no process whose end would show a missed epilog.
    pub(super) fn recheck_unanchored_jobs(&mut self, now_ms: BootMs) {
        for job in self.saved.jobs.iter_mut().filter(|job| job.is_open() && !job.has_anchor()) {
            job.inquiry.ask_by(now_ms);
        }
    }

    pub(super) fn watch_slurmd(&mut self, now_ms: BootMs) {
        if self.hardware.notice_slurmd_restart(&*self.host) {
            self.inventory_due = true;
            self.saved.follows_cuda = false;
            self.recheck_unanchored_jobs(now_ms);
        }
    }
}
