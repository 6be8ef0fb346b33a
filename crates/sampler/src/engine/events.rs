//! Takes note of what hooks, jobs and the daemon's threads tell the engine.

use gpuacct_record::{ProgressReply, ProgressUpdate};
use gpuacct_slurm::gres::Claim;
use gpuacct_slurm::hostlist;
use gpuacct_units::millis::BootMs;

use super::inquiry::Inquiry;
use super::io::{Action, Input, JobKey, LoadedTable};
use super::job::{Job, Stage};
use super::script::ScriptWatch;
use super::state::{Engine, SAMPLER_WAS_AWAY};
use crate::event::{Event, Kind};

impl Engine {
    /// Takes note of an input. Call [`Self::advance`] afterwards.
    pub fn handle(&mut self, input: Input, now_ms: BootMs) -> Vec<Action> {
        match input {
            Input::Hook(event, caller) => {
                let job = self.note_hook(&event, now_ms);
                // An event from the inbox is deleted once this is saved.
                self.has_changed |= caller.is_none();
                if let Some(caller) = caller {
                    self.add_waiter(caller, *event, job);
                }
            }
            Input::Configured(settings) => {
                self.settings = *settings;
                for job in &mut self.saved.jobs {
                    job.meter.follow_zone(&self.settings.zone);
                }
            }
            Input::SlurmdStarted(slurm) => {
                self.awaits_slurmd = false;
                self.saved.slurm = slurm;
            }
            Input::Checkup if self.hardware.failure(now_ms).is_some() => {
                self.actions.push(Action::ReloadConfig);
                self.hardware.forget_failures();
                self.inventory_due = true;
            }
            Input::Checkup => self.looks.note_checkup(),
            Input::Attached(gpus) => {
                self.has_just_attached = gpus.is_ok();
                self.hardware.attached(gpus, now_ms);
            }
            Input::Detached(since_ms) => self.hardware.detached(since_ms),
            Input::TableLoaded(LoadedTable { table, slurmds, cluster }) => {
                self.cluster = cluster;
                self.hardware.table_loaded(table, slurmds, now_ms);
            }
            Input::Answered(key, answer) => {
                if let Some(job) = self.saved.jobs.iter_mut().find(|job| job.key() == key) {
                    job.apply_answer(answer, self.hardware.table(), now_ms, &mut self.saved.outbox);
                }
            }
            Input::Watched(tidings) => self.note_tidings(tidings),
            Input::RoundOver => self.is_asking = false,
            Input::Scraped(page) => self.exporter.finish_scrape(page),
            Input::LimitsNoted(notes, outcome) => self.limits_noted(&notes, outcome),
            Input::RestorePower => self.lift_caps(),
        }
        std::mem::take(&mut self.actions)
    }

    /// Takes a job's report of its progress from the user `uid`.
    pub fn note_progress(
        &mut self,
        update: ProgressUpdate,
        uid: u32,
        now_ms: BootMs,
    ) -> ProgressReply {
        let job_id = update.job_id;
        let Some(job) =
            self.saved.jobs.iter_mut().find(|job| job.key().job_id == job_id && job.is_open())
        else {
            return ProgressReply::Ignored(format!(
                "job {job_id} is not being measured on this node"
            ));
        };
        let at_ms = job.meter.wall_ms(now_ms.0);
        match job.meter.stay.uid {
            None => ProgressReply::Busy,
            Some(owner) if owner != uid => {
                ProgressReply::Refused(format!("job {job_id} is not a GPU job of yours"))
            }
            Some(_) => match update.apply(&mut job.meter.progress, at_ms) {
                Ok(()) => ProgressReply::Taken,
                Err(why) => ProgressReply::Ignored(why.into()),
            },
        }
    }

    /// Applies a hook's event to its job, which it makes if need be, and returns that job.
    fn note_hook(&mut self, event: &Event, now_ms: BootMs) -> Option<JobKey> {
        self.awaits_slurmd = false;
        self.site_has_scripts |= event.precedes_script;
        self.saved.slurm.clone_from(&event.slurm);

        let mut position = self.open_job_of(event);
        if self.starts_a_run(event, position) {
            // The same id again is a new run, so the old one's epilog never came.
            if let Some(old) = position {
                self.saved.jobs[old].abandon(now_ms);
            }
            let claims =
                if let Kind::Prolog { claims } = &event.kind { Some(claims.clone()) } else { None };
            let mut job = self.admit(event, claims, now_ms);
            job.script = event.precedes_script.then(|| ScriptWatch::new(event.at.boot(), now_ms));
            position = Some(self.saved.jobs.len());
            self.saved.jobs.push(job);
        }
        let Some(position) = position else {
            let is_known = self.saved.jobs.iter().any(|job| job.key().job_id == event.stay.job_id);
            if matches!(event.kind, Kind::Epilog { .. }) && !is_known {
                self.note_unseen_job(event, now_ms);
            }
            // The Epilog of a job that was given up for lost may reset cards like any other.
            let is_end = matches!(event.kind, Kind::Epilog { .. } | Kind::ExternEnd);
            let job = self.saved.jobs.iter_mut().rfind(|job| job.key().job_id == event.stay.job_id);
            if let Some(job) = job.filter(|job| is_end && event.precedes_script && !job.is_open()) {
                job.script = Some(ScriptWatch::new(event.at.boot(), now_ms));
            }
            return None;
        };
        self.apply_event(position, event, now_ms);
        Some(self.saved.jobs[position].key())
    }

    /// The position of the open job that an event is about. Only the latest run can be meant.
    ///
    /// An event from before a job was first seen is about an earlier run, unless its step is still
    /// running: the hooks of two steps can overtake each other.
    fn open_job_of(&self, event: &Event) -> Option<usize> {
        let is_current = matches!(event.kind, Kind::StepStart { step: Some(step), .. } if self.host.is_alive(step));
        let is_own = |job: &Job| {
            job.key().job_id == event.stay.job_id && (is_current || job.meter.seen_by(event.at))
        };
        self.saved.jobs.iter().rposition(is_own).filter(|&latest| self.saved.jobs[latest].is_open())
    }

    /// Whether an event is the first of a run. Events can arrive twice.
    fn starts_a_run(&self, event: &Event, open_job: Option<usize>) -> bool {
        let key = JobKey { job_id: event.stay.job_id, seen_ms: event.at.wall() };
        let is_first = match event.kind {
            Kind::Prolog { .. } => true,
            Kind::StepStart { may_be_new, .. } => {
                may_be_new && open_job.is_none_or(|at| self.saved.jobs[at].stage != Stage::Running)
            }
            _ => false,
        };
        is_first && self.job(Some(key)).is_none() && !self.saved.finished.contains(&key)
    }

    fn apply_event(&mut self, position: usize, event: &Event, now_ms: BootMs) {
        let is_paused = self.is_paused();
        let job = &mut self.saved.jobs[position];
        let at_ms = event.at.boot();
        self.has_changed |= job.wish.hear(event);
        if now_ms > event.deadline_ms {
            job.causes.note_gap(SAMPLER_WAS_AWAY);
        }
        // A step shows that the Prolog has finished, unless the step is what runs it.
        let is_step = matches!(event.kind, Kind::StepStart { .. } | Kind::StepEnd { .. });
        if is_step && !event.precedes_script && job.is_in_prolog() {
            job.end_script(at_ms, &self.settings.zone);
        }
        match &event.kind {
            &Kind::StepStart { step: Some(step), is_anchor, .. } => {
                job.step_started(step, is_anchor);
                if let Some(launch) = event.launch.clone() {
                    job.meter.steps.start(step, launch, at_ms.0);
                }
                self.has_changed |= is_anchor;
            }
            &Kind::StepEnd { step: Some(step), .. } => {
                job.step_ended(step, &*self.host);
                job.meter.steps.end(step, at_ms.0);
            }
            kind @ (Kind::Epilog { .. } | Kind::ExternEnd) => {
                let exit_code =
                    if let &Kind::Epilog { exit_code } = kind { exit_code } else { None };
                job.end(at_ms, exit_code, is_paused, now_ms);
                job.script = event.precedes_script.then(|| ScriptWatch::new(at_ms, now_ms));
            }
            Kind::DeviceAccess { allowed } => {
                if let Some(table) = self.hardware.table() {
                    job.apply_device_access(allowed, table);
                }
            }
            _ => {}
        }
        self.has_changed |= !job.is_open();
    }

    /// Makes a job, for the caller to add. `claims` are the prolog's, if there was one.
    fn admit(&mut self, event: &Event, claims: Option<Vec<Claim>>, now_ms: BootMs) -> Job {
        self.actions.push(Action::ReloadConfig);
        self.watch_slurmd(now_ms);
        self.hardware.forget_failures();
        self.limits.forget_failures();
        if claims.is_some() {
            self.hardware.forget_empty_table();
        }
        let nodes =
            hostlist::expand(event.stay.node_list.as_deref().unwrap_or("")).unwrap_or_default();
        let node_position = nodes
            .iter()
            .position(|name| *name == event.stay.node)
            .or(event.node_position.map(|at| at as usize));
        let mut job = Job::new(event.stay.clone(), claims, event.at, &self.settings.zone);
        job.follows_cuda = self.saved.follows_cuda;
        job.inquiry = Inquiry::open(node_position.unwrap_or(0), now_ms);
        self.has_changed = true;
        job
    }

    /// Notes an epilog without a prolog. Nothing was measured, but Slurm can still say what was held.
    fn note_unseen_job(&mut self, event: &Event, now_ms: BootMs) {
        log::warn!(
            "job {} was first heard of at its epilog, so it is unmeasured here; check that PrologFlags has Alloc",
            event.stay.job_id
        );
        let mut job = self.admit(event, None, now_ms);
        // The epilog of a requeued run has the next run's count.
        job.meter.stay.restart_count = None;
        job.claims_are_final = true;
        job.end(event.at.boot(), None, false, now_ms);
        self.saved.jobs.push(job);
    }
}
