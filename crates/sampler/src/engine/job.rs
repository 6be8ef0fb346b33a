//! One job on this node, from its first hook until Slurm has said how it ended.

use gpuacct_record::{ExitCode, JobFacts, Record, Status, Stay};
use gpuacct_slurm::gres::Claim;
use gpuacct_units::millis::{BootMs, WallMs};
use gpuacct_units::period::Zone;
use serde::{Deserialize, Serialize};

use super::causes::Causes;
use super::inquiry::Inquiry;
use super::io::JobKey;
use super::power::Wish;
use super::script::ScriptWatch;
use crate::clock::Moment;
use crate::host::{Host, HostMeter, Process};
use crate::measure::{GpuMeter, PROMPT_MS, StayMeter};
use crate::spool::Outbox;

const SNAPSHOT_MS: i64 = 30_000;
/// The end of a shorter pause in the GPUs' work waits for the next snapshot.
const MIN_IDLE_MS: u64 = 10_000;
/// How long a job that seems over waits for its epilog, for a last reading, or for Slurm to say
/// what it held.
const GRACE_MS: i64 = 10_000;
/// How long it waits for a last reading while scripts keep NVML from being started.
const PAUSED_GRACE_MS: i64 = 60_000;

/// One run of a job on this node.
#[derive(Debug, Serialize, Deserialize)]
pub struct Job {
    pub meter: StayMeter,
    pub stage: Stage,
    /// What it is known to hold here.
    pub claims: Vec<Claim>,
    pub had_prolog: bool,
    /// Slurm has nothing to add to `claims`.
    pub claims_are_final: bool,
    /// The claims have changed since the meters were made.
    pub needs_binding: bool,
    pub inquiry: Inquiry,
    /// The latest that Slurm has said.
    pub facts: Option<JobFacts>,
    /// The GPUs that the kernel lets it use, where that has been seen to be not all.
    #[serde(default)]
    pub allowed_gpus: Option<Vec<u32>>,
    /// Its GPUs are those that CUDA means by their numbers, unless the kernel confines it.
    #[serde(default)]
    pub follows_cuda: bool,
    /// Its Prolog while it is running, and later its Epilog.
    #[serde(default)]
    pub script: Option<ScriptWatch>,
    #[serde(default)]
    pub causes: Causes,
    #[serde(default)]
    pub wish: Wish,
    /// Its last reading has been asked for.
    #[serde(skip)]
    pub awaits_last_reading: bool,
    steps: Vec<WatchedStep>,
    host: HostMeter,
    pub looked_suspended: bool,
    snapshot_due_ms: BootMs,
    /// Its last snapshot showed it as idle. It could be cancelled for that, so work is told at once.
    #[serde(skip)]
    was_shown_idle: bool,
}

/// How far a job has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Running,
    /// It seems over, but an epilog may still come.
    #[serde(rename = "fading")]
    AwaitingEpilog {
        status: Status,
        until_ms: BootMs,
    },
    /// Slurm has ended it.
    Ending {
        needs_reading: bool,
        until_ms: BootMs,
    },
    /// Its last segment has gone out.
    Closed,
}

/// The slurmstepd of one of the job's steps.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct WatchedStep {
    process: Process,
    /// It is the batch or extern step, which lasts as long as the job.
    is_anchor: bool,
    tasks_ended: bool,
}

impl Job {
    /// A job that has just been heard of. `claims` are the prolog's, if there was one.
    pub fn new(stay: Stay, claims: Option<Vec<Claim>>, at: Moment, zone: &Zone) -> Self {
        Self {
            meter: StayMeter::new(stay, at, zone),
            stage: Stage::Running,
            had_prolog: claims.is_some(),
            claims: claims.unwrap_or_default(),
            claims_are_final: false,
            needs_binding: true,
            inquiry: Inquiry::default(),
            facts: None,
            allowed_gpus: None,
            follows_cuda: false,
            script: None,
            causes: Causes::default(),
            wish: Wish::default(),
            awaits_last_reading: false,
            steps: Vec::new(),
            host: HostMeter::default(),
            looked_suspended: false,
            snapshot_due_ms: at.boot(),
            was_shown_idle: false,
        }
    }

    pub fn key(&self) -> JobKey {
        JobKey { job_id: self.meter.stay.job_id, seen_ms: WallMs(self.meter.stay.seen_ms) }
    }

    pub fn start_ms(&self) -> BootMs {
        BootMs(self.meter.start_ms)
    }

    /// Whether hooks with its id are still about this run.
    pub fn is_open(&self) -> bool {
        matches!(self.stage, Stage::Running | Stage::AwaitingEpilog { .. })
    }

    pub fn needs_last_reading(&self) -> bool {
        matches!(self.stage, Stage::Ending { needs_reading: true, .. })
    }

    pub fn needs_first_reading(&self) -> bool {
        let is_new = |gpu: &GpuMeter| gpu.since_ms.is_none() && gpu.binding.device.is_some();
        self.stage == Stage::Running && self.meter.gpus.iter().any(is_new)
    }

    pub fn has_been_read(&self) -> bool {
        self.meter.gpus.iter().any(|gpu| gpu.since_ms.is_some())
    }

    pub fn needs_nvml(&self) -> bool {
        let may_hold_gpus = !self.claims.is_empty() || !self.meter.gpus.is_empty();
        may_hold_gpus && !self.is_in_prolog() && (self.is_open() || self.needs_last_reading())
    }

    pub fn holds(&self, card_uuid: &str) -> bool {
        self.needs_nvml() && self.meter.gpus.iter().any(|gpu| gpu.is_on(card_uuid))
    }

    /// Whether the site's Prolog may be running. It may reset GPUs, so they are left alone.
    pub fn is_in_prolog(&self) -> bool {
        self.script.is_some() && self.stage == Stage::Running
    }

    /// Notes that its script has finished. The stay begins after a Prolog, whose work is not the job's.
    pub fn end_script(&mut self, now_ms: BootMs, zone: &Zone) {
        if self.is_in_prolog() {
            self.meter.begin_at(now_ms.0, zone);
        }
        self.script = None;
    }

    /// Whether a light reading will not do at this tick: a record is due, or may be at the next sign of work.
    pub fn wants_full_reading(&self, now_ms: BootMs) -> bool {
        now_ms >= self.snapshot_due_ms || self.was_shown_idle || self.looked_suspended
    }

    /// Whether it is about to be closed with what has been read so far.
    pub fn is_closing(&self, now_ms: BootMs) -> bool {
        match self.stage {
            Stage::AwaitingEpilog { until_ms, .. } => now_ms >= until_ms,
            Stage::Ending { needs_reading, until_ms } => !needs_reading || now_ms >= until_ms,
            Stage::Running | Stage::Closed => false,
        }
    }

    /// Lets a job that has ended wait on for its last reading, which scripts are holding up.
    pub fn outwait_scripts(&mut self, now_ms: BootMs) {
        if let (Stage::Ending { needs_reading: true, until_ms }, Some(end_ms)) =
            (&mut self.stage, self.meter.end_ms)
        {
            *until_ms = (*until_ms).max((now_ms + GRACE_MS).min(BootMs(end_ms) + PAUSED_GRACE_MS));
        }
    }

    pub fn report_soon(&mut self) {
        self.snapshot_due_ms = self.start_ms();
    }

    /// Whether a reading would be its first, and the job has waited for that or it comes promptly.
    pub fn starts_with_reading(&self, at_ms: BootMs, is_held_back: bool) -> bool {
        !self.has_been_read() && (is_held_back || at_ms - self.start_ms() < PROMPT_MS)
    }

    /// Moves the start of the stay to such a reading.
    pub fn before_first_reading(&mut self, at_ms: BootMs, is_held_back: bool, zone: &Zone) {
        if self.starts_with_reading(at_ms, is_held_back) {
            self.meter.begin_at(at_ms.0, zone);
        }
    }

    pub fn step_started(&mut self, process: Process, is_anchor: bool) {
        if self.steps.iter().all(|step| step.process != process) {
            self.steps.push(WatchedStep { process, is_anchor, tasks_ended: false });
        }
    }

    pub fn step_ended(&mut self, process: Process, host: &dyn Host) {
        self.step_started(process, false);
        self.read_host(host);
        for step in self.steps.iter_mut().filter(|step| step.process == process) {
            step.tasks_ended = true;
        }
    }

    pub fn has_anchor(&self) -> bool {
        self.steps.iter().any(|step| step.is_anchor)
    }

    pub fn anchors(&self) -> impl Iterator<Item = Process> {
        self.steps.iter().filter(|step| step.is_anchor).map(|step| step.process)
    }

    pub fn read_host(&mut self, host: &dyn Host) {
        let steps: Vec<_> = self.steps.iter().map(|step| step.process).collect();
        let is_starved = self.meter.gpus.iter().any(|gpu| gpu.is_starved());
        self.meter.host = host.usage(&mut self.host, &steps, is_starved);
    }

    /// Notices an end that no hook announced.
    pub fn check_steps(&mut self, host: &dyn Host, now_ms: BootMs) {
        let gone: Vec<WatchedStep> =
            self.steps.extract_if(.., |step| !host.is_alive(step.process)).collect();
        gone.iter().for_each(|step| self.meter.steps.end_unseen(step.process, self.meter.alive_ms));
        if gone.iter().any(|step| step.is_anchor) {
            let ended = gone.iter().any(|step| step.is_anchor && step.tasks_ended);
            self.await_epilog(if ended { Status::Ended } else { Status::Lost }, now_ms);
        }
    }

    /// Looks whether the job's processes are stopped, and if so asks Slurm.
    ///
    /// No hook tells of a suspension, and users can stop their own processes, so only Slurm's
    /// answer starts one. An interval counts as suspended only if it was so at both ends.
    pub fn check_suspension(&mut self, host: &dyn Host, now_ms: BootMs) {
        let looks_suspended = self.steps.iter().any(|step| host.looks_suspended(step.process));
        if !looks_suspended {
            self.meter.set_suspended(false);
        } else if !self.looked_suspended {
            self.inquiry.ask_by(now_ms);
        }
        self.looked_suspended = looks_suspended;
    }

    pub fn confirm_suspension(&mut self) {
        self.meter.set_suspended(self.looked_suspended);
    }

    /// Stops the job at its last sign of life.
    pub fn await_epilog(&mut self, status: Status, now_ms: BootMs) {
        if self.stage == Stage::Running {
            self.meter.end_ms = Some(self.meter.alive_ms);
            self.stage = Stage::AwaitingEpilog { status, until_ms: now_ms + GRACE_MS };
        }
    }

    /// Closes a job that is certainly over, and whose end was missed.
    pub fn abandon(&mut self, now_ms: BootMs) {
        self.await_epilog(Status::Lost, now_ms);
        if let Stage::AwaitingEpilog { until_ms, .. } | Stage::Ending { until_ms, .. } =
            &mut self.stage
        {
            *until_ms = now_ms;
        }
    }

    /// Closes a job from before a reboot, whose times on the boot clock no longer mean anything.
    pub fn after_reboot(&mut self, now_ms: BootMs) {
        self.abandon(now_ms);
        self.inquiry.start_over_if_closed(now_ms);
        self.script = None;
    }

    /// Notes that Slurm ended the job at `at_ms`.
    pub fn end(
        &mut self,
        at_ms: BootMs,
        exit_code: Option<ExitCode>,
        is_paused: bool,
        now_ms: BootMs,
    ) {
        // If all its life fell into other jobs' scripts, the ring may still tell of it.
        let has_begun = self.has_been_read() || is_paused && self.needs_nvml();
        if self.is_in_prolog() {
            self.causes.unresolved = Some("the job ended during the site's Prolog".into());
        }
        self.meter.end_ms = Some(at_ms.0.max(self.meter.alive_ms));
        self.meter.exit_code = exit_code;
        // Much later, the cards' counters hold too much that is not this job's.
        let needs_reading = now_ms - at_ms < GRACE_MS && has_begun;
        self.stage = Stage::Ending { needs_reading, until_ms: now_ms + GRACE_MS };
        self.script = None;
    }

    pub fn before_last_reading(&mut self, at_ms: BootMs) {
        if self.needs_last_reading() {
            self.awaits_last_reading = true;
            self.meter.before_last_reading(at_ms.0);
        }
    }

    /// The last reading has come, or is given up on.
    pub fn after_last_reading(&mut self) {
        if let Stage::Ending { needs_reading, .. } = &mut self.stage {
            *needs_reading = false;
            self.awaits_last_reading = false;
        }
    }

    /// When an ended job is closed at the latest. One that waits for Slurm also waits its turn.
    fn closing_ms(&self, until_ms: BootMs) -> BootMs {
        if self.needs_last_reading() { until_ms } else { until_ms + self.inquiry.turn_ms }
    }

    /// Sends out what is due: a snapshot, a finished day, or the last segment.
    pub fn report(
        &mut self,
        awaits_detail: bool,
        now_ms: BootMs,
        zone: &Zone,
        outbox: &mut Outbox,
    ) {
        if matches!(self.stage, Stage::Ending { until_ms, .. } if now_ms >= until_ms) {
            self.after_last_reading();
        }
        let is_idle = self.meter.certain_gpus().all(|gpu| gpu.quiet_ms() >= MIN_IDLE_MS);
        if self.was_shown_idle && !is_idle {
            self.snapshot_due_ms = now_ms;
        }
        let status = match self.stage {
            Stage::Running if now_ms < self.snapshot_due_ms && !self.meter.has_complete_day() => {
                return;
            }
            Stage::Running if self.meter.is_suspended() => Status::Suspended,
            Stage::Running => Status::Running,
            Stage::AwaitingEpilog { status, until_ms } if now_ms >= until_ms => status,
            Stage::Ending { needs_reading, until_ms }
                if now_ms >= self.closing_ms(until_ms) || !(needs_reading || awaits_detail) =>
            {
                Status::Ended
            }
            _ => return,
        };
        if status.is_over() {
            self.meter.advance(now_ms.0, zone);
            self.stage = Stage::Closed;
            self.inquiry.job_closed(now_ms);
        } else if self.meter.has_complete_day() {
            // So that silent nodes, too, are counted up to midnight.
            self.inquiry.refresh(now_ms);
        }
        self.was_shown_idle = is_idle && self.meter.certain_gpus().next().is_some();
        self.snapshot_due_ms = next_snapshot_ms(now_ms, now_ms - self.start_ms());
        // Without a prolog, nothing says whose job it is until Slurm has.
        let is_known = !self.claims.is_empty() && !self.meter.stay.cluster.is_empty();
        if is_known {
            self.explain(status.is_over());
        }
        let mut segments = self.meter.take_segments(status);
        if is_known {
            if let Some(growing) = segments.pop_if(|_| !status.is_over()) {
                outbox.snapshots.push(growing);
            }
            for segment in segments {
                outbox.push(Record::Segment(segment));
            }
        }
    }

    /// Puts the cause of missing measurements in the record, and in the log when it is new.
    pub fn explain(&mut self, is_over: bool) {
        let problem = self.causes.gravest(&self.meter, self.claims.len(), is_over);
        if let Some(cause) = problem.as_ref().filter(|_| problem != self.meter.problem) {
            log::warn!("job {} is not measured in full: {cause}", self.meter.stay.job_id);
        }
        self.meter.problem = problem;
    }

    /// When it next needs attention, apart from ticks.
    pub fn wake_ms(&self) -> BootMs {
        let own_ms = match self.stage {
            Stage::Running if self.is_in_prolog() => BootMs::NEVER,
            Stage::Running => BootMs(self.meter.midnight_ms()) + 1,
            Stage::AwaitingEpilog { until_ms, .. } => until_ms,
            Stage::Ending { until_ms, .. } => self.closing_ms(until_ms),
            Stage::Closed => BootMs::NEVER,
        };
        own_ms.min(self.script.map_or(BootMs::NEVER, |script| script.wake_ms()))
    }

    /// When to ask Slurm about it. During the Epilog, Slurm would say only that it is completing.
    pub fn question_ms(&self) -> BootMs {
        let must_wait =
            self.script.is_some() && matches!(self.stage, Stage::Running | Stage::Closed);
        if must_wait { BootMs::NEVER } else { self.inquiry.wake_ms() }
    }

    pub fn is_finished(&self) -> bool {
        self.stage == Stage::Closed && self.inquiry.is_idle() && self.script.is_none()
    }
}

/// When to send the next snapshot. A young job changes quickly, and has the most to lose in a crash.
/// Older ones go out together,
/// which takes one checkpoint and one request for the whole node.
fn next_snapshot_ms(now_ms: BootMs, age_ms: i64) -> BootMs {
    let together_ms = BootMs((now_ms.0 / SNAPSHOT_MS + 1) * SNAPSHOT_MS);
    together_ms.min(now_ms + (age_ms / 4).max(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn older_jobs_share_a_snapshot_and_young_ones_come_sooner() {
        assert_eq!(
            next_snapshot_ms(BootMs(601_000), 200_000),
            next_snapshot_ms(BootMs(617_000), 500_000)
        );
        assert_eq!(next_snapshot_ms(BootMs(601_000), 8_000), BootMs(603_000));
    }
}
