//! The daemon's state. [`Engine::handle`] only takes note of a message; [`Engine::advance`] then
//! does, in a fixed order, whatever has become due.

mod cards;
mod events;
mod hooks;
mod scripts;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::{fs, thread};

use anyhow::Result;
use gpuacct_config::Config;
use gpuacct_record::{NodeReport, Record};
use gpuacct_units::period::Zone;

use super::Message;
use super::checkpoint::Checkpoint;
use super::hardware::Hardware;
use super::job::{Job, Stage};
use crate::clock::Moment;
use crate::deliver::Nudge;
use crate::host::Process;
use crate::logger::Complaint;
use crate::measure::TICK_MS;
use crate::slurm::Slurm;
use crate::slurm::round::Round;
use crate::spool::Spool;
use crate::state_dir::StateDir;
use crate::{deliver, host};
use hooks::Waiter;

/// How often to look for answers from cards that are slow.
const POLL_MS: i64 = 50;
const SAMPLER_WAS_AWAY: &str = "the sampler was not running";
/// A thread that is stuck in the kernel can outlive its process, so this is not done often.
const REPLACE_EVERY_MS: i64 = 3_600_000;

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
    /// A round of questions to Slurm is under way. There is never more than one.
    is_asking: bool,
    /// The parents of Prolog and Epilog scripts.
    slurmds: Vec<Process>,
    /// Until when NVML is kept after the last job, on a node where starting it is slow.
    linger_until_ms: i64,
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
                job.inquiry.start_over_if_closed(now_ms);
                job.script = None;
            }
            (saved.boot_id, saved.baselines, saved.replaced_ms) =
                (boot_id, Default::default(), None);
        }
        if saved.slurm.conf.is_none() {
            saved.slurm = Slurm::of_this_host();
        }
        saved.jobs.iter_mut().for_each(|job| job.note_gap(SAMPLER_WAS_AWAY));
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
            is_asking: false,
            slurmds: Vec::new(),
            linger_until_ms: 0,
            has_closed_a_job: false,
            disk: Complaint::default(),
        };
        engine.doubt_unanchored_jobs(now_ms);
        engine
    }

    pub fn slurm(&self) -> &Slurm {
        &self.saved.slurm
    }

    pub fn awaits_slurmd(&self) -> bool {
        self.awaits_slurmd
    }

    /// Notices, at a tick, that slurmd has started. It knows best where Slurm is.
    pub fn look_for_slurmd(&mut self) {
        let now_ms = Moment::now().boot_ms;
        if self.awaits_slurmd && now_ms >= self.tick_ms {
            let found = Slurm::of_this_host();
            self.awaits_slurmd = !found.has_started(now_ms);
            if !self.awaits_slurmd {
                self.saved.slurm = found;
            }
        }
    }

    /// Returns when it should be called again, on the boot clock.
    pub fn advance(&mut self) -> i64 {
        let now_ms = Moment::now().boot_ms;
        let is_midnight = |job: &Job| {
            job.stage == Stage::Running && !job.is_in_prolog() && now_ms > job.meter.midnight_ms()
        };
        let is_tick = now_ms >= self.tick_ms || self.saved.jobs.iter().any(is_midnight);
        if is_tick {
            self.tick(now_ms);
        }
        self.watch_scripts(now_ms);
        self.prepare(now_ms);
        self.bind(now_ms);
        // Binding can show that a job without a prolog needs NVML.
        self.prepare(now_ms);
        let is_preparing = self.hardware.is_preparing(now_ms);
        // Running jobs get a reading before NVML is let go of for a script.
        self.read_cards(is_tick, is_tick || self.is_paused());

        let now_ms = Moment::now().boot_ms;
        self.report(is_tick, is_preparing, now_ms);
        self.send_inventory(is_preparing);
        self.release(is_preparing, now_ms);
        let draft = (self.unsaved || !self.saved.outbox.is_empty())
            .then(|| self.saved.draft(&self.spool.state));
        self.answer_hooks(is_preparing, now_ms);
        self.ask_slurm(now_ms);
        if let Some(draft) = draft {
            self.persist(draft.and_then(|draft| draft.commit()));
        }
        self.wake_ms(is_preparing, now_ms)
    }

    fn tick(&mut self, now_ms: i64) {
        self.tick_ms = now_ms + TICK_MS;
        self.read_inbox(now_ms);
        self.watch_slurmd(now_ms);
        for job in self.saved.jobs.iter_mut().filter(|job| job.stage == Stage::Running) {
            job.check_steps(now_ms);
            job.read_host();
            let has_anchor = job.has_anchor();
            job.inquiry.keep_up(has_anchor, now_ms);
        }
    }

    fn wake_ms(&mut self, is_preparing: bool, now_ms: i64) -> i64 {
        let jobs = &self.saved.jobs;
        let is_slow = self.hardware.is_waking() || jobs.iter().any(|job| job.awaits_last_reading);
        let wake_ms = (jobs.iter().map(Job::wake_ms))
            .chain(jobs.iter().map(Job::question_ms).filter(|_| !self.is_asking))
            .chain(self.waiters.iter().map(|waiter| waiter.until_ms))
            .chain(is_slow.then_some(now_ms + POLL_MS))
            .fold(self.tick_ms, i64::min);
        // What is due but must wait for the hardware is woken by its message.
        if is_preparing { wake_ms.max(now_ms + 20) } else { wake_ms }
    }

    fn report(&mut self, is_tick: bool, is_preparing: bool, now_ms: i64) {
        let is_waking = self.hardware.is_waking();
        let Checkpoint { jobs, outbox, .. } = &mut self.saved;
        for job in jobs.iter_mut().filter(|job| !job.is_in_prolog()) {
            let is_held = self.waiters.iter().any(|waiter| waiter.job == Some(job.key()));
            let is_starting = job.needs_binding || (is_preparing || is_waking) && is_held;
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
    }

    /// Only once every card has answered, since one that is missing would count as removed.
    fn send_inventory(&mut self, is_preparing: bool) {
        let is_silent = self.hardware.session().is_some_and(|session| session.silent_cards() > 0);
        if !self.inventory_due
            || is_preparing
            || is_silent
            || self.awaits_slurmd
            || !self.hardware.has_tried()
        {
            return;
        }
        self.inventory_due = false;
        let Checkpoint { jobs, outbox, slurm, .. } = &mut self.saved;
        let from_jobs =
            jobs.iter().map(|job| job.meter.stay.cluster.clone()).find(|c| !c.is_empty());
        let cluster = from_jobs.or_else(|| slurm.cluster_name());
        cluster.iter().for_each(|name| drop(self.delivery.send(Nudge::Cluster(name.clone()))));
        if let Some((cluster, gpus)) = cluster.zip(self.hardware.inventory()) {
            let (node, observed_ms) = (self.node.clone(), Moment::now().wall_ms);
            outbox.push(Record::Node(NodeReport { cluster, node, observed_ms, gpus }));
        }
    }

    /// Only a new process gets rid of a thread that is stuck in NVML. One that has served no job
    /// would just be followed by another like it.
    pub fn must_be_replaced(&mut self) -> bool {
        let now_ms = Moment::now().boot_ms;
        let is_allowed = self.saved.replaced_ms.is_none_or(|ms| now_ms - ms >= REPLACE_EVERY_MS);
        let is_due = !self.saved.jobs.iter().any(Job::needs_nvml)
            && self.hardware.is_stuck(now_ms)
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

    /// Starts a round with every question that is due, unless one is under way.
    fn ask_slurm(&mut self, now_ms: i64) {
        if self.hardware.awaits_table(now_ms) {
            return;
        }
        let (table, mut questions) = (self.hardware.table(), Vec::new());
        for job in &mut self.saved.jobs {
            if !job.had_prolog && table.is_some_and(|table| table.gpus.is_empty()) {
                // A node without GPUs has nothing to ask about.
                job.claims_are_final = true;
                job.inquiry.finish();
            }
            if !self.is_asking && job.question_ms() <= now_ms {
                job.inquiry.sent(now_ms);
                questions.push((job.key(), job.question(table)));
            }
        }
        if questions.is_empty() {
            return;
        }
        self.is_asking = true;
        let (slurm, node, messages) =
            (self.saved.slurm.clone(), self.node.clone(), self.messages.clone());
        thread::spawn(move || {
            let mut round = Round::new(&slurm, &node);
            for (key, question) in questions {
                let answer = catch_unwind(AssertUnwindSafe(|| round.ask(question)));
                let answer = answer.unwrap_or_else(|_| Err("an internal error".into()));
                drop(messages.send(Message::Answer(key, answer)));
            }
            drop(messages.send(Message::RoundOver));
        });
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
        self.read_cards(true, true);
        let checkpointed = self.saved.draft(&self.spool.state).and_then(|draft| draft.commit());
        self.persist(checkpointed);
        log::info!("stopping");
        anyhow::ensure!(!self.disk.is_raised(), "the last checkpoint could not be written");
        Ok(())
    }
}
