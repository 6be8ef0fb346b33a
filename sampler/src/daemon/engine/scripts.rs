//! Keeps out of the way of the site's Prolog and Epilog. They may reset a GPU or change its MIG
//! mode, which fails, and drains the node, while any process holds NVML.

use super::Engine;
use crate::daemon::job::{Job, Stage};
use crate::host::Process;
use crate::slurm::slurmd;

/// Longer than slurmd takes from one script to the next.
const QUIET_MS: i64 = 250;
/// Under `PrologFlags=RunInJob`, the extern step sets the job up before it runs the Prolog.
const QUIET_IN_JOB_MS: i64 = 1_000;
/// For a sampler that cannot see slurmd's processes.
const QUIET_UNSEEN_MS: i64 = 60_000;
/// A process that is this much older than the hook has nothing to do with it.
const HOOK_START_MS: i64 = 2_000;
/// Without persistence mode, a job that follows within this time finds the driver awake.
const LINGER_MS: i64 = 120_000;

impl Engine {
    /// Notices the end of each script. A job's first step shows it sooner, but not every node has one.
    pub(super) fn watch_scripts(&mut self, now_ms: i64) {
        for job in &mut self.saved.jobs {
            let Some(mut script) = job.script.filter(|script| now_ms >= script.wake_ms()) else {
                continue;
            };
            if self.slurmds.is_empty() || !self.slurmds.iter().all(|slurmd| slurmd.is_alive()) {
                self.slurmds = Process::slurmds();
            }
            let parents: Vec<_> = self.slurmds.iter().copied().chain(job.anchors()).collect();
            let is_recent = |child: Process| child.age_ms(script.since_ms) < HOOK_START_MS;
            let is_seen = slurmd::runs_script(&parents, job.key().0, is_recent);
            let quiet_ms = match (self.slurmds.is_empty(), job.had_prolog) {
                (true, _) => QUIET_UNSEEN_MS,
                (false, true) => QUIET_MS,
                (false, false) => QUIET_IN_JOB_MS,
            };
            let is_over = script.is_over(is_seen, quiet_ms, now_ms);
            job.script = Some(script);
            if is_over {
                job.end_script(now_ms, &self.zone);
                job.inquiry.start_over_if_closed(now_ms);
            }
        }
    }

    fn runs_script(&self) -> bool {
        self.saved.jobs.iter().any(|job| job.script.is_some())
    }

    /// Whether even running jobs go without readings for now, as the site has asked.
    pub(super) fn is_paused(&self) -> bool {
        self.config.sampler.release_for_scripts && self.runs_script()
    }

    pub(super) fn wants_nvml(&self) -> bool {
        let jobs = &self.saved.jobs;
        if self.is_paused() {
            return jobs.iter().any(|job| job.awaits_last_reading);
        }
        jobs.iter().any(Job::needs_nvml)
            || self.inventory_due && !self.awaits_slurmd && !self.runs_script()
    }

    /// `slurmd -G` can load NVML too.
    pub(super) fn wants_table(&self) -> bool {
        let is_ready = |job: &Job| job.stage != Stage::Closed && !job.is_in_prolog();
        self.wants_nvml() || !self.is_paused() && self.saved.jobs.iter().any(is_ready)
    }

    /// Before the epilog hook is answered, so that the site's Epilog can reset the cards.
    pub(super) fn release(&mut self, is_preparing: bool, now_ms: i64) {
        if self.saved.jobs.iter().any(Job::needs_nvml) {
            self.linger_until_ms = now_ms + LINGER_MS;
        }
        if self.is_paused() {
            let running = self.saved.jobs.iter_mut().filter(|job| job.needs_nvml());
            running.for_each(|job| job.note_gap("NVML was let go of for a Prolog or Epilog"));
        }
        if self.wants_nvml() || is_preparing && !self.runs_script() {
            return;
        }
        let slurm = &self.saved.slurm;
        let lingers = now_ms < self.linger_until_ms
            && self.hardware.session().is_some_and(|session| session.lacks_persistence())
            && !slurm.may_run_prolog()
            && !slurm.may_run_epilog();
        if !lingers {
            self.hardware.release(now_ms);
        }
    }
}
