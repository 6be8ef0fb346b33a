//! Keeps out of the way of the site's Prolog and Epilog. They may reset a GPU or change its MIG
//! mode, which fails, and drains the node, while any process holds NVML.

use gpuacct_units::millis::BootMs;

use super::job::{Job, Stage};
use super::state::Engine;

/// How long no script must be seen. It is longer than slurmd takes from one script to the next.
const QUIET_MS: i64 = 250;
/// Under `PrologFlags=RunInJob`, the extern step sets the job up before it runs the Prolog.
const QUIET_IN_JOB_MS: i64 = 1_000;
/// The same for a sampler that cannot see slurmd's processes.
const QUIET_UNSEEN_MS: i64 = 60_000;
/// Without persistence mode, a job that follows within this time finds the driver awake.
const LINGER_MS: i64 = 120_000;

impl Engine {
    /// Notices the end of each script. A job's first step shows it sooner, but not every node has one.
    pub(super) fn watch_scripts(&mut self, now_ms: BootMs) {
        if self.saved.jobs.iter().filter_map(|job| job.script).any(|it| now_ms >= it.wake_ms()) {
            self.find_slurmds();
        }
        for job in &mut self.saved.jobs {
            let Some(mut script) = job.script.filter(|script| now_ms >= script.wake_ms()) else {
                continue;
            };
            let parents: Vec<_> = self.slurmds.iter().copied().chain(job.anchors()).collect();
            // Under RunInJob the Epilog is the extern step's last act, and may follow a long wait.
            let is_yet_to_end = !job.had_prolog
                && job.stage != Stage::Running
                && job.anchors().any(|step| self.host.is_alive(step));
            let is_held_back = self.waiters.iter().any(|waiter| waiter.job == Some(job.key()));
            let is_seen = is_yet_to_end
                || is_held_back
                || self.host.runs_script(&parents, job.key().job_id, script.since_ms);
            let quiet_ms = match (self.slurmds.is_empty(), job.had_prolog) {
                (true, _) => QUIET_UNSEEN_MS,
                (false, true) => QUIET_MS,
                (false, false) => QUIET_IN_JOB_MS,
            };
            let is_over = script.is_over(is_seen, quiet_ms, now_ms);
            job.script = Some(script);
            if is_over {
                job.end_script(now_ms, &self.settings.zone);
                job.inquiry.start_over_if_closed(now_ms);
            }
        }
    }

    /// Looks for slurmd again, unless as many still run as ever did. A host can have several.
    pub(super) fn find_slurmds(&mut self) {
        let running = self.slurmds.iter().filter(|&&slurmd| self.host.is_alive(slurmd)).count();
        if running < self.most_slurmds.max(1) {
            self.slurmds = self.host.slurmds();
            self.most_slurmds = self.most_slurmds.max(self.slurmds.len());
        }
    }

    pub(super) fn runs_script(&self) -> bool {
        self.saved.jobs.iter().any(|job| job.script.is_some())
    }

    /// Whether even running jobs go without readings for now. The next reading makes up for most of that.
    pub fn is_paused(&self) -> bool {
        self.settings.release_for_scripts && self.runs_script()
    }

    /// Whether NVML is still held, though a script needs it gone.
    pub(super) fn is_in_scripts_way(&self) -> bool {
        self.runs_script()
            && self.hardware.may_hold_nvml()
            && (self.is_paused() || !self.wants_nvml())
    }

    /// Whether only the end of this process can let go of NVML in time for a script.
    pub fn is_stuck_in_scripts_way(&mut self, now_ms: BootMs) -> bool {
        self.is_in_scripts_way() && self.hardware.is_too_slow_for_scripts(now_ms)
    }

    pub(super) fn wants_nvml(&self) -> bool {
        let jobs = &self.saved.jobs;
        if self.is_paused() {
            return jobs.iter().any(|job| job.awaits_last_reading);
        }
        jobs.iter().any(Job::needs_nvml)
            || (self.inventory_due && !self.awaits_slurmd || self.limits.wants_nvml())
                && !self.runs_script()
    }

    /// Whether the table is wanted. It is put off like NVML, which `slurmd -G` can load.
    pub(super) fn wants_table(&self) -> bool {
        let is_ready = |job: &Job| job.stage != Stage::Closed && !job.is_in_prolog();
        self.wants_nvml() || !self.is_paused() && self.saved.jobs.iter().any(is_ready)
    }

    /// Lets go of NVML if nothing wants it. That comes before the epilog hook is answered, so that
    /// the site's Epilog can reset the cards.
    pub(super) fn release(&mut self, now_ms: BootMs) {
        let is_paused = self.is_paused();
        for job in self.saved.jobs.iter_mut().filter(|job| job.needs_nvml()) {
            self.linger_until_ms = now_ms + LINGER_MS;
            if is_paused {
                job.causes.note_gap("NVML was let go of for a Prolog or Epilog");
                job.outwait_scripts(now_ms);
            }
        }
        let is_wanted =
            self.wants_nvml() || self.hardware.is_preparing(now_ms) && !self.runs_script();
        let lingers = now_ms < self.linger_until_ms
            && !self.site_has_scripts
            && self.hardware.condition().lacks_persistence;
        // Without persistence mode, a look would have to wake the driver again.
        let serves_look = self.looks.is_under_way
            && !self.runs_script()
            && self.hardware.condition().lacks_persistence;
        if !is_wanted && !lingers && !serves_look {
            self.actions.extend(self.hardware.release(now_ms));
        }
    }
}
