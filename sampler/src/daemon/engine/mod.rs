//! The daemon's state. [`Engine::handle`] only takes note of a message; [`Engine::advance`] then
//! does, in a fixed order, whatever has become due.

mod cards;
mod events;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::{fs, thread};

use anyhow::Result;
use gpuacct_analysis::period::Zone;
use gpuacct_config::Config;
use gpuacct_record::{NodeReport, Record};

use super::Message;
use super::checkpoint::Checkpoint;
use super::hardware::Hardware;
use super::inquiry::{self, Inquiry};
use super::job::{Job, Key, Stage};
use super::server::Caller;
use crate::clock::Moment;
use crate::deliver::Nudge;
use crate::event::{Kind, Reply};
use crate::logger::{self, Complaint};
use crate::measure::TICK_MS;
use crate::slurm::Slurm;
use crate::spool::Spool;
use crate::state_dir::StateDir;
use crate::{deliver, host, summary};

/// A thread that is stuck in the kernel can outlive its process, so this is not done often.
const REPLACE_EVERY_MS: i64 = 3_600_000;

/// A hook, and what it is waiting for.
struct Waiter {
    caller: Caller,
    job: Option<Key>,
    kind: Kind,
    until_ms: i64,
}

pub struct Engine {
    node: String,
    config: Config,
    config_path: Option<PathBuf>,
    zone: Zone,
    saved: Checkpoint,
    hardware: Hardware,
    spool: Arc<Spool>,
    messages: Sender<Message>,
    delivery: Sender<Nudge>,
    waiters: Vec<Waiter>,
    /// Inbox files that can go once their events are checkpointed.
    handled_files: Vec<String>,
    tick_ms: i64,
    unsaved: bool,
    /// Until slurmd has started, `slurmd -G` must not be run.
    awaits_slurmd: bool,
    inventory_due: bool,
    /// Nothing needs NVML, but it cannot be let go of.
    nvml_is_stuck: bool,
    has_closed_a_job: bool,
    disk: Complaint,
}

impl Engine {
    pub fn resume(
        node: String,
        config: Config,
        config_path: Option<PathBuf>,
        state: Arc<StateDir>,
        messages: Sender<Message>,
    ) -> Self {
        let now_ms = Moment::now().boot_ms;
        let mut saved = Checkpoint::load(&state);
        let boot_id = host::boot_id();
        let awaits_slurmd = saved.boot_id != boot_id || saved.jobs.is_empty();
        if saved.boot_id != boot_id {
            for job in &mut saved.jobs {
                job.abandon(now_ms);
                job.inquiry.node_rebooted(now_ms);
            }
            (saved.boot_id, saved.baselines, saved.replaced_ms) =
                (boot_id, Default::default(), None);
        }
        if saved.slurm.conf.is_none() {
            saved.slurm = Slurm::around(None);
        }
        let spool = Arc::new(Spool::new(state));
        let mut engine = Self {
            zone: config.zone(),
            config,
            delivery: deliver::start(spool.clone(), config_path.clone(), node.clone()),
            node,
            config_path,
            saved,
            hardware: Hardware::new(messages.clone()),
            spool,
            messages,
            waiters: Vec::new(),
            handled_files: Vec::new(),
            tick_ms: now_ms,
            unsaved: true,
            awaits_slurmd,
            inventory_due: true,
            nvml_is_stuck: false,
            has_closed_a_job: false,
            disk: Complaint::default(),
        };
        engine.doubt_unanchored_jobs(now_ms);
        engine
    }

    pub fn slurm(&self) -> &Slurm {
        &self.saved.slurm
    }

    /// Returns when it should be called again, on the boot clock.
    pub fn advance(&mut self) -> i64 {
        let now_ms = Moment::now().boot_ms;
        let is_midnight =
            |job: &Job| job.stage == Stage::Running && now_ms > job.meter.midnight_ms();
        let is_tick = now_ms >= self.tick_ms || self.saved.jobs.iter().any(is_midnight);
        if is_tick {
            self.tick_ms = now_ms + TICK_MS;
            self.read_inbox(now_ms);
            self.awaits_slurmd = self.awaits_slurmd && !self.saved.slurm.has_started(now_ms);
            self.watch_slurmd(now_ms);
            for job in self.saved.jobs.iter_mut().filter(|job| job.stage == Stage::Running) {
                job.check_steps(now_ms);
                job.read_host();
                let has_anchor = job.has_anchor();
                job.inquiry.keep_up(has_anchor, now_ms);
            }
        }
        self.prepare(now_ms);
        self.bind(self.hardware.is_preparing(now_ms), now_ms);
        // Binding can show that a job without a prolog needs NVML.
        self.prepare(now_ms);
        let is_preparing = self.hardware.is_preparing(now_ms);
        self.read_cards(is_tick);

        let now_ms = Moment::now().boot_ms;
        self.report(is_tick, is_preparing, now_ms);
        self.release(is_preparing);
        let draft = (self.unsaved || !self.saved.outbox.is_empty())
            .then(|| self.saved.draft(&self.spool.state));
        self.answer_hooks(is_preparing, now_ms);
        self.ask_slurm(now_ms);
        if let Some(draft) = draft {
            self.persist(draft.and_then(|draft| draft.commit()));
        }

        let jobs = self.saved.jobs.iter().map(Job::wake_ms);
        let wake_ms = jobs
            .chain(self.waiters.iter().map(|waiter| waiter.until_ms))
            .fold(self.tick_ms, i64::min);
        // What is due but must wait for the hardware is woken by its message.
        if is_preparing { wake_ms.max(now_ms + 20) } else { wake_ms }
    }

    fn report(&mut self, is_tick: bool, is_preparing: bool, now_ms: i64) {
        let Checkpoint { jobs, outbox, slurm, .. } = &mut self.saved;
        for job in jobs.iter_mut() {
            let is_held = self.waiters.iter().any(|waiter| waiter.job == Some(job.key()));
            let is_starting = job.needs_binding || is_preparing && is_held;
            if job.stage != Stage::Running || !is_starting && (is_tick || !job.meter.has_reported())
            {
                let awaits_detail = job.needs_binding || job.needs_detail(self.hardware.table());

                job.report(awaits_detail, now_ms, &self.zone, outbox);
                self.has_closed_a_job |= job.stage == Stage::Closed;
            }
        }
        let before = jobs.len();
        jobs.retain(|job| !job.is_finished());
        self.unsaved |= jobs.len() != before;

        if self.inventory_due && !is_preparing && !self.awaits_slurmd {
            self.inventory_due = false;
            let from_jobs =
                jobs.iter().map(|job| job.meter.stay.cluster.clone()).find(|c| !c.is_empty());
            let cluster = from_jobs.or_else(|| slurm.cluster_name());
            cluster.iter().for_each(|name| drop(self.delivery.send(Nudge::Cluster(name.clone()))));
            if let Some((cluster, gpus)) = cluster.zip(self.hardware.inventory()) {
                let (node, observed_ms) = (self.node.clone(), Moment::now().wall_ms);
                outbox.push(Record::Node(NodeReport { cluster, node, observed_ms, gpus }));
            }
        }
    }

    /// Before the epilog is answered, so that the site's own epilog can reset the cards.
    fn release(&mut self, is_preparing: bool) {
        let is_in_use = is_preparing || self.saved.jobs.iter().any(Job::needs_nvml);
        self.nvml_is_stuck = !is_in_use && !self.hardware.release();
    }

    /// Only a new process gets rid of a thread that is stuck in NVML. One that has served no job
    /// would just be followed by another like it.
    pub fn must_be_replaced(&mut self) -> bool {
        let now_ms = Moment::now().boot_ms;
        let is_allowed = self.saved.replaced_ms.is_none_or(|ms| now_ms - ms >= REPLACE_EVERY_MS);
        let is_due = self.nvml_is_stuck
            && self.has_closed_a_job
            && is_allowed
            && self.waiters.is_empty()
            && !self.disk.is_raised();
        if is_due {
            log::warn!("a call into NVML has not returned, so a new sampler takes over");
            self.saved.replaced_ms = Some(now_ms);
        }
        is_due
    }

    fn answer_hooks(&mut self, is_preparing: bool, now_ms: i64) {
        let jobs = &self.saved.jobs;
        let job_of = |waiter: &Waiter| jobs.iter().find(|job| Some(job.key()) == waiter.job);
        let must_wait = |waiter: &Waiter| match waiter.kind {
            Kind::Prolog { .. } => is_preparing,
            Kind::StepStart { may_be_new: true, .. } => {
                is_preparing && job_of(waiter).is_some_and(|job| !job.had_prolog)
            }
            _ => is_preparing && job_of(waiter).is_some_and(Job::needs_last_reading),
        };
        for waiter in
            self.waiters.extract_if(.., |waiter| now_ms >= waiter.until_ms || !must_wait(waiter))
        {
            let mut reply = Reply::default();
            match (&waiter.kind, job_of(&waiter)) {
                (Kind::StepEnd { wants_summary: true, .. }, Some(job))
                    if self.config.sampler.job_summary =>
                {
                    reply.summary = summary::lines(
                        &job.meter,
                        job.facts.as_ref(),
                        &job.typed_id().to_string(),
                        &self.config.findings,
                    );
                }
                (Kind::StepStart { .. } | Kind::StepEnd { .. }, _) => {}
                _ => reply.notices = logger::take_notices(),
            }
            waiter.caller.reply(&reply);
        }
    }

    fn ask_slurm(&mut self, now_ms: i64) {
        if self.hardware.awaits_table(now_ms) {
            return;
        }
        let table = self.hardware.table();
        for job in &mut self.saved.jobs {
            if !job.had_prolog && table.is_some_and(|table| table.gpus.is_empty()) {
                // A node without GPUs has nothing to ask about.
                (job.claims_are_final, job.inquiry) = (true, Inquiry::default());
            }
            if job.inquiry.claim(now_ms) {
                let (key, prolog_gpus) =
                    (job.key(), job.needs_detail(table).then_some(job.claims.len()));
                let (slurm, node, messages) =
                    (self.saved.slurm.clone(), self.node.clone(), self.messages.clone());
                thread::spawn(move || {
                    drop(messages.send(Message::Answer(
                        key,
                        inquiry::ask(&slurm, key.0, &node, prolog_gpus),
                    )));
                });
            }
        }
    }

    /// With a full disk, everything stays in memory and is tried again at each tick.
    fn persist(&mut self, checkpointed: std::io::Result<()>) {
        let state = &self.spool.state;
        self.unsaved = checkpointed.is_err();
        if checkpointed.is_ok() {
            self.handled_files.drain(..).for_each(|name| drop(fs::remove_file(state.path(&name))));
        }
        let mut result = checkpointed.and_then(|()| state.sync(""));
        if !self.saved.outbox.is_empty() {
            result = self.spool.take_in(&mut self.saved.outbox).and(result);
            let _ = self.delivery.send(Nudge::Spooled);
            // So that an idle node's checkpoint does not keep old records.
            self.unsaved |= self.saved.jobs.is_empty();
        }
        match result {
            Ok(()) => self.disk.clear(),
            Err(error) => self.disk.raise(format!(
                "records wait in memory, since {} cannot be written: {error}",
                state.shown("").display()
            )),
        }
    }

    /// Takes a last reading, so that the next sampler has little to bridge.
    pub fn stop(&mut self) -> Result<()> {
        self.read_cards(true);
        let checkpointed = self.saved.draft(&self.spool.state).and_then(|draft| draft.commit());
        self.persist(checkpointed);
        log::info!("stopping");
        anyhow::ensure!(!self.disk.is_raised(), "the last checkpoint could not be written");
        Ok(())
    }
}
