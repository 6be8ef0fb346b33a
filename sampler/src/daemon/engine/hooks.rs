//! The hooks that wait for an answer, and what each waits for.

use super::Engine;
use crate::daemon::job::{Job, Key};
use crate::daemon::server::Caller;
use crate::event::{Event, Kind, Reply};
use crate::slurm::gres::Table;
use crate::{logger, summary};

/// A hook is answered this long before it would give up.
const REPLY_MARGIN_MS: i64 = 100;

pub struct Waiter {
    caller: Caller,
    pub job: Option<Key>,
    pub kind: Kind,
    pub until_ms: i64,
}

impl Engine {
    pub(super) fn keep_waiting(&mut self, caller: Caller, event: Event, job: Option<Key>) {
        let mut until_ms = event.deadline_ms - REPLY_MARGIN_MS;
        if let (Kind::StepStart { .. }, Some(job)) = (&event.kind, self.job(job)) {
            // However many hooks a job has, together they hold it back for one timeout.
            until_ms -= (event.at.boot_ms - job.meter.start_ms).max(0);
        }
        self.waiters.push(Waiter { caller, job, kind: event.kind, until_ms });
    }

    fn job(&self, key: Option<Key>) -> Option<&Job> {
        self.saved.jobs.iter().find(|job| Some(job.key()) == key)
    }

    pub(super) fn answer_hooks(&mut self, is_preparing: bool, now_ms: i64) {
        let is_waking = self.hardware.is_waking();
        for waiter in std::mem::take(&mut self.waiters) {
            if now_ms < waiter.until_ms && self.must_wait(&waiter, is_preparing, is_waking) {
                self.waiters.push(waiter);
            } else {
                let reply = self.reply_to(&waiter);
                waiter.caller.reply(&reply);
            }
        }
    }

    fn must_wait(&self, waiter: &Waiter, is_preparing: bool, is_waking: bool) -> bool {
        let Some(job) = self.job(waiter.job) else {
            return matches!(waiter.kind, Kind::Epilog { .. }) && self.hardware.is_detaching();
        };
        // So that the site's script, which comes next, can reset the cards.
        let is_releasing = !self.wants_nvml() && self.hardware.may_hold_nvml();
        match waiter.kind {
            Kind::Prolog { .. } if job.is_in_prolog() => is_releasing,
            Kind::Prolog { .. } | Kind::StepStart { .. } => {
                !job.is_in_prolog() && (is_preparing || is_waking && job.has_unresolved_gpus())
            }
            Kind::DeviceFiles => {
                job.is_open() && self.hardware.table().is_none() && !self.hardware.has_tried()
            }
            Kind::Epilog { .. } | Kind::ExternEnd => {
                job.needs_last_reading() && (is_preparing || job.awaits_last_reading)
                    || self.hardware.is_detaching()
            }
            Kind::StepEnd { .. } | Kind::DeviceAccess { .. } => false,
        }
    }

    fn reply_to(&self, waiter: &Waiter) -> Reply {
        let mut reply = Reply::default();
        match (&waiter.kind, self.job(waiter.job)) {
            (Kind::StepEnd { wants_summary: true, .. }, Some(job)) => {
                let job_id = job.typed_id().to_string();
                reply.summary =
                    summary::lines(&job.meter, job.facts.as_ref(), &job_id, &self.config.findings);
            }
            (Kind::DeviceFiles, Some(_)) => {
                reply.device_files =
                    self.hardware.table().map(Table::own_files).unwrap_or_default();
            }
            (Kind::Prolog { .. } | Kind::Epilog { .. } | Kind::ExternEnd, _) => {
                reply.notices = logger::take_notices()
            }
            _ => {}
        }
        reply
    }
}
