//! Takes note of what hooks, jobs and helper threads tell the engine.

use gpuacct_record::{ProgressReply, ProgressUpdate};
use gpuacct_slurm::hostlist;

use super::{Engine, SAMPLER_WAS_AWAY};
use crate::clock::Moment;
use crate::daemon::inquiry::Inquiry;
use crate::daemon::job::{Job, Key, Stage};
use crate::daemon::script::ScriptWatch;
use crate::daemon::{Message, server};
use crate::event::{Event, Kind};
use crate::trust;

impl Engine {
    pub fn handle(&mut self, message: Message) {
        let now_ms = Moment::now().boot_ms;
        match message {
            Message::Hook(event, caller) => {
                // Events from before this one may be waiting.
                self.read_inbox(now_ms);
                let job = self.note(&event, now_ms);
                if let Some(caller) = caller {
                    self.keep_waiting(caller, *event, job);
                }
            }
            Message::Progress(telling, teller) => {
                let receipt = self.note_progress(telling, teller.uid, now_ms);
                teller.reply(&receipt);
            }
            Message::Attached(session) => self.hardware.attached(session, now_ms),
            Message::Detached(since_ms) => self.hardware.detached(since_ms),
            Message::RoundOver => self.is_asking = false,
            Message::Table(table, slurmds) => self.hardware.table_loaded(table, slurmds, now_ms),
            Message::Answer(key, answer) => {
                if let Some(job) = self.saved.jobs.iter_mut().find(|job| job.key() == key) {
                    job.hear(answer, self.hardware.table(), now_ms, &mut self.saved.outbox);
                }
            }
            Message::Stop => {}
        }
    }

    /// Somebody else's job gets the same answer as one that is not here.
    fn note_progress(&mut self, telling: ProgressUpdate, uid: u32, now_ms: i64) -> ProgressReply {
        let job_id = telling.job_id;
        let job = self.saved.jobs.iter_mut().find(|job| job.key().0 == job_id && job.is_open());
        match job.map(|job| (job.meter.stay.uid, &mut job.meter)) {
            Some((None, _)) => ProgressReply::Busy,
            Some((Some(owner), meter)) if owner == uid => {
                let at_ms = meter.wall_ms(now_ms);
                telling.apply(&mut meter.progress, at_ms).map_or_else(
                    |why| ProgressReply::Ignored(why.into()),
                    |()| ProgressReply::Taken,
                )
            }
            Some(_) => ProgressReply::Refused(format!("job {job_id} is not a GPU job of yours")),
            None => {
                ProgressReply::Ignored(format!("job {job_id} is not being measured on this node"))
            }
        }
    }

    pub(super) fn read_inbox(&mut self, now_ms: i64) {
        for (name, event) in server::read_inbox(&self.spool.state) {
            if event.boot_id != self.saved.boot_id {
                let why = format!(
                    "the node rebooted before job {} was handled; `gpuacct reconcile` will add it",
                    event.stay.job_id
                );
                self.spool.state.set_aside(&name, &why);
            } else if !self.handled_files.contains(&name) {
                self.note(&event, now_ms);
                self.handled_files.push(name);
                self.unsaved = true;
            }
        }
    }

    /// Returns the job that the event is about.
    fn note(&mut self, event: &Event, now_ms: i64) -> Option<Key> {
        self.awaits_slurmd = false;
        self.saved.slurm.clone_from(&event.slurm);
        let stay = &event.stay;
        let is_earlier = |job: &Job| job.key().0 == stay.job_id && job.meter.seen_by(event.at);
        let mut open = self.saved.jobs.iter().position(|job| is_earlier(job) && job.is_open());

        let new_claims = match &event.kind {
            Kind::Prolog { .. }
                if self.saved.jobs.iter().any(|job| job.key() == (stay.job_id, stay.seen_ms)) =>
            {
                None
            }
            Kind::Prolog { claims } => Some(Some(claims.clone())),
            Kind::StepStart { may_be_new: true, .. }
                if open.is_none_or(|at| self.saved.jobs[at].stage != Stage::Running) =>
            {
                Some(None)
            }
            _ => None,
        };
        if let Some(claims) = new_claims {
            // The same id again is a new run, so the old one's epilog never came.
            open.into_iter().for_each(|at| self.saved.jobs[at].abandon(now_ms));
            let mut job = Job::new(stay.clone(), claims, event.at, &self.zone);
            job.script = event.precedes_script.then(|| ScriptWatch::new(event.at.boot_ms, now_ms));
            self.admit(job, event, now_ms);
            open = Some(self.saved.jobs.len() - 1);
        }

        let Some(job) = open.map(|at| &mut self.saved.jobs[at]) else {
            if matches!(event.kind, Kind::Epilog { .. }) && !self.saved.jobs.iter().any(is_earlier)
            {
                self.note_unseen_job(event, now_ms);
            }
            return None;
        };
        if now_ms > event.deadline_ms {
            job.note_gap(SAMPLER_WAS_AWAY);
        }
        // A step shows that the Prolog has finished, unless the step is what runs it.
        if matches!(event.kind, Kind::StepStart { .. } | Kind::StepEnd { .. })
            && !event.precedes_script
            && job.is_in_prolog()
        {
            job.end_script(event.at.boot_ms, &self.zone);
        }
        match &event.kind {
            &Kind::StepStart { step: Some(step), is_anchor, .. } => {
                job.step_started(step, is_anchor);
                self.unsaved |= is_anchor;
            }
            &Kind::StepEnd { step: Some(step), .. } => job.step_ended(step),
            &Kind::Epilog { exit_code } => {
                job.end(event.at.boot_ms, exit_code, now_ms);
                job.script =
                    event.precedes_script.then(|| ScriptWatch::new(event.at.boot_ms, now_ms));
            }
            Kind::ExternEnd => job.end(event.at.boot_ms, None, now_ms),
            Kind::DeviceAccess { allowed } => {
                self.hardware.table().into_iter().for_each(|table| job.hear_kernel(allowed, table));
            }
            _ => {}
        }
        self.unsaved |= !job.is_open();
        Some(job.key())
    }

    fn admit(&mut self, mut job: Job, event: &Event, now_ms: i64) {
        if let Ok((config, _)) = trust::load_config(self.config_path.as_deref()) {
            (self.zone, self.config) = (config.zone(), config);
        }
        self.watch_slurmd(now_ms);
        self.hardware.forget_failures();
        if job.had_prolog {
            self.hardware.doubt_empty_table();
        }
        let nodes =
            hostlist::expand(event.stay.node_list.as_deref().unwrap_or("")).unwrap_or_default();
        let position = nodes.iter().position(|name| *name == event.stay.node);
        job.inquiry = Inquiry::open(
            position.or(event.node_position.map(|at| at as usize)).unwrap_or(0),
            now_ms,
        );
        self.saved.jobs.push(job);
        self.unsaved = true;
    }

    /// An epilog without a prolog: nothing was measured, but Slurm can still say what was held.
    fn note_unseen_job(&mut self, event: &Event, now_ms: i64) {
        let mut job = Job::new(event.stay.clone(), None, event.at, &self.zone);
        // The epilog of a requeued run has the next run's count.
        job.meter.stay.restart_count = None;
        job.claims_are_final = true;
        job.end(event.at.boot_ms, None, now_ms);
        log::warn!(
            "job {} was first heard of at its epilog, so it is unmeasured here; check that PrologFlags has Alloc",
            event.stay.job_id
        );
        self.admit(job, event, now_ms);
    }

    pub(super) fn watch_slurmd(&mut self, now_ms: i64) {
        if self.hardware.notice_slurmd_restart() {
            self.inventory_due = true;
            self.doubt_unanchored_jobs(now_ms);
        }
    }

    /// An epilog may have been missed, and these jobs have no process that would show it.
    pub(super) fn doubt_unanchored_jobs(&mut self, now_ms: i64) {
        let doubtful = self.saved.jobs.iter_mut().filter(|job| job.is_open() && !job.has_anchor());
        doubtful.for_each(|job| job.inquiry.ask_by(now_ms));
    }
}
