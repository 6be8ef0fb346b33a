//! Decides how long each hook waits, and what it is told.

use gpuacct_record::OwnPart;
use gpuacct_slurm::gres::Table;
use gpuacct_units::millis::BootMs;

use super::io::{Action, CallerId, JobKey};
use super::state::{Engine, Waiter};
use crate::event::{Event, Kind, Reply};

/// A hook is answered this long before it would give up.
const REPLY_MARGIN_MS: i64 = 100;

impl Engine {
    pub(super) fn add_waiter(&mut self, caller: CallerId, event: Event, job: Option<JobKey>) {
        let mut margin_ms = REPLY_MARGIN_MS;
        if let (Kind::StepStart { .. }, Some(job)) = (&event.kind, self.job(job)) {
            // However many hooks a job has, together they hold it back for one timeout.
            margin_ms += (event.at.boot() - job.start_ms()).max(0);
        }
        self.waiters.push(Waiter {
            caller,
            job,
            kind: event.kind,
            until_ms: event.deadline_ms + -margin_ms,
        });
    }

    pub(super) fn answer_hooks(&mut self, now_ms: BootMs) {
        for waiter in std::mem::take(&mut self.waiters) {
            if now_ms < waiter.until_ms && self.must_wait(&waiter, now_ms) {
                self.waiters.push(waiter);
            } else {
                let reply = self.reply_to(&waiter, now_ms);
                self.actions.push(Action::Reply(waiter.caller, Box::new(reply)));
            }
        }
    }

    fn must_wait(&mut self, waiter: &Waiter, now_ms: BootMs) -> bool {
        let is_waking = self.hardware.is_waking();
        let is_preparing = self.hardware.is_preparing(now_ms);
        let is_letting_go =
            self.hardware.is_detaching() || self.is_paused() && self.hardware.may_hold_nvml();
        if self.awaits_limits(waiter) {
            return true;
        }
        let Some(job) = self.job(waiter.job) else {
            return matches!(waiter.kind, Kind::Epilog { .. } | Kind::ExternEnd) && is_letting_go;
        };
        match waiter.kind {
            // So that the site's Prolog, which comes next, can reset the cards.
            Kind::Prolog { .. } | Kind::StepStart { .. } if job.is_in_prolog() => {
                !self.wants_nvml() && self.hardware.may_hold_nvml()
            }
            // The driver wakes while slurmd launches the first step, and that step waits for it.
            Kind::Prolog { .. } => false,
            Kind::StepStart { .. } => is_preparing || is_waking && job.has_unresolved_gpus(),
            Kind::DeviceFiles => {
                job.is_open() && self.hardware.table().is_none() && !self.hardware.has_tried()
            }
            Kind::Epilog { .. } | Kind::ExternEnd => {
                job.needs_last_reading() && (is_preparing || job.awaits_last_reading)
                    || is_letting_go
            }
            Kind::StepEnd { .. } | Kind::DeviceAccess { .. } => false,
        }
    }

    fn reply_to(&mut self, waiter: &Waiter, now_ms: BootMs) -> Reply {
        let mut reply = Reply { is_letting_go: self.is_in_scripts_way(), ..Reply::default() };
        reply.awaits_old_limit =
            self.job(waiter.job).is_some_and(|job| self.awaits_old_limit(job, now_ms));
        let job = self.saved.jobs.iter_mut().find(|job| Some(job.key()) == waiter.job);
        match (&waiter.kind, job) {
            (Kind::StepStart { .. }, Some(job)) => reply.for_owner = job.power_notices(),
            (Kind::StepEnd { wants_summary: true, .. }, Some(job)) => {
                job.causes.note_unresolved(&job.meter, || self.hardware.trouble());
                job.explain(false);
                reply.own_part =
                    Some(OwnPart { whole: job.meter.whole(), facts: job.facts.clone() });
            }
            (Kind::DeviceFiles, Some(_)) => {
                reply.device_files =
                    self.hardware.table().map(Table::own_files).unwrap_or_default();
            }
            _ => {}
        }
        reply
    }
}
