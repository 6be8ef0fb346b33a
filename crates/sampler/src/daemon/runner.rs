//! Feeds the engine with inputs and the time, and carries out its actions.

use std::collections::HashMap;
use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use gpuacct_node_config::NodeConfig;

use super::looker;
use super::message::{Caller, Message};
use super::power;
use super::storage::Storage;
use super::wear::Wear;
use crate::checkup_lock::CheckupLock;
use crate::clock::Moment;
use crate::deliver::{self, Nudge};
use crate::engine::{Action, CallerId, Engine, Errand, Input, LoadedTable, Settings, Tidings};
use crate::event::{Event, Kind};
use crate::gpus::Gpus;
use crate::host::{self, Process, ThisHost};
use crate::nvml::{KernelLog, LogFollower, Session};
use crate::slurm::round::Round;
use crate::slurm::{Slurm, gres_query};
use crate::spool::Spool;
use crate::state_dir::{RUN, SPOOL, STUCK_LOCK, StateDir};
use crate::status::{Request, Status};
use crate::{dcgm, logger, repairs, site_settings, trust};

/// How long the last delivery may take. systemd waits 15 s for the sampler to stop.
const LAST_DELIVERY: Duration = Duration::from_secs(5);
const BETWEEN_LAST_TRIES: Duration = Duration::from_millis(500);

/// A hook that waits for the engine's reply.
struct WaitingHook {
    caller: Caller,
    /// What it prints goes to slurmd's log, so it can take the sampler's warnings there.
    reaches_log: bool,
}

pub struct Runner {
    engine: Engine,
    node: String,
    config: NodeConfig,
    config_path: Option<PathBuf>,
    state: Arc<StateDir>,
    storage: Storage,
    messages: Sender<Message>,
    delivery: Sender<Nudge>,
    /// The Slurm that the delivering thread was last told of.
    delivery_slurm: Slurm,
    hooks: HashMap<CallerId, WaitingHook>,
    hooks_seen: u64,
    wear: Wear,
    /// It is open while NVML is let go of under running jobs.
    kernel_log: Option<KernelLog>,
    /// The same log, for the watch on all cards. None until it has been opened.
    followed_log: Option<LogFollower>,
}

impl Runner {
    pub fn start(
        node: String,
        config: NodeConfig,
        config_path: Option<PathBuf>,
        state: Arc<StateDir>,
        messages: Sender<Message>,
    ) -> Self {
        let spool = Arc::new(Spool::new(state.clone()));
        let storage = Storage::new(spool.clone());
        let mut saved = storage.load();
        if saved.slurm.conf.is_none() {
            saved.slurm = Slurm::of_this_host();
        }
        let settings = settings(&state, &config);
        let to_self = messages.clone();
        let on_settings = Box::new(move || drop(to_self.send(Message::SiteSettings)));
        let slurm = saved.slurm.clone();
        let now_ms = Moment::now().boot();
        let mut engine = Engine::resume(
            node.clone(),
            Box::new(ThisHost),
            settings,
            saved,
            host::boot_id(),
            now_ms,
        );
        engine.adopt_caps(power::load(&state));
        Self {
            engine,
            delivery: deliver::start(
                spool,
                config_path.clone(),
                node.clone(),
                slurm.clone(),
                on_settings,
            ),
            delivery_slurm: slurm,
            node,
            config,
            config_path,
            state,
            storage,
            messages,
            hooks: HashMap::new(),
            hooks_seen: 0,
            wear: Wear::default(),
            kernel_log: None,
            followed_log: None,
        }
    }

    pub fn slurm(&mut self) -> Slurm {
        self.engine.checkpoint().slurm.clone()
    }

    /// Whether slurmd has started. It is looked for at each tick until it has.
    pub fn has_slurmd(&mut self) -> bool {
        let now = Moment::now();
        if self.engine.awaits_slurmd() && self.engine.is_tick_due(now.boot()) {
            let slurm = Slurm::of_this_host();
            if slurm.has_started(now.boot_ms) {
                self.feed(Input::SlurmdStarted(slurm));
            }
        }
        !self.engine.awaits_slurmd()
    }

    pub fn handle(&mut self, message: Message) {
        match message {
            Message::Hook(event, caller) => self.handle_hook(event, caller),
            Message::Progress { update, uid, caller } => {
                caller.reply(&self.engine.note_progress(update, uid, Moment::now().boot()));
            }
            Message::SiteSettings => self.perform_one(Action::ReloadConfig),
            Message::Inbox => self.read_inbox(),
            Message::Status(request, caller) => self.answer(request, caller),
            Message::Outcome(input) => {
                match &input {
                    Input::Attached(outcome) => self.wear.note_attach(outcome.is_ok()),
                    Input::Detached(_) => self.wear.note_detach(),
                    _ => {}
                }
                self.feed(input);
            }
            Message::Stop => {}
        }
    }

    /// Does what is due, and returns how long to wait for the next message.
    pub fn advance(&mut self) -> Duration {
        if self.engine.is_tick_due(Moment::now().boot()) {
            self.read_inbox();
            self.read_kernel_log();
        }
        let mut actions = self.engine.advance(Moment::now());
        actions.extend(self.storage.is_behind().then_some(Action::Save));
        self.perform(actions);
        let now_ms = Moment::now().boot();
        Duration::from_millis((self.engine.wake_ms(now_ms) - now_ms).try_into().unwrap_or(0))
    }

    pub fn must_be_replaced(&mut self) -> bool {
        let now_ms = Moment::now().boot();
        if self.storage.is_failing() {
            return false;
        }
        if self.engine.is_stuck_in_scripts_way(now_ms)
            && let Some(lock) = self.stuck_lock()
        {
            log::warn!("NVML hangs and a Prolog or Epilog is due, so a new sampler takes over");
            std::mem::forget(lock);
            return true;
        }
        self.engine.must_be_replaced(now_ms)
    }

    /// None while an earlier sampler is still stuck in the driver. Another would only join it.
    fn stuck_lock(&self) -> Option<File> {
        self.state.lock_file(STUCK_LOCK).ok().filter(|file| file.try_lock().is_ok())
    }

    /// Why this program should now start again in this process, if it should.
    pub fn reason_to_restart(&self) -> Option<&'static str> {
        let can_restart = self.engine.is_at_ease() && !self.storage.is_failing();
        self.wear.reason(self.engine.has_closed_a_job()).filter(|_| can_restart)
    }

    /// Puts the cards' old power limits back, since there may be no next sampler.
    pub fn restore_limits(&mut self) {
        let actions = self.engine.leave_cards(Moment::now().boot());
        self.perform(actions);
    }

    /// Takes a last reading and writes a last checkpoint.
    pub fn stop(&mut self) -> Result<()> {
        self.read_inbox();
        self.engine.stop(Moment::now());
        self.perform(vec![Action::Save]);
        log::info!("stopping");
        ensure!(!self.storage.is_failing(), "the last checkpoint could not be written");
        Ok(())
    }

    /// Tries for a few seconds to empty the spool, since a cloud node's disk goes with the node.
    pub fn deliver_last(&self) {
        let deadline = Instant::now() + LAST_DELIVERY;
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            let (sender, outcome) = mpsc::channel();
            let _ = self.delivery.send(Nudge::Flush(Box::new(move |it| drop(sender.send(it)))));
            if outcome.recv_timeout(left) == Ok(None) {
                return;
            }
            thread::sleep(BETWEEN_LAST_TRIES);
        }
        log::warn!("records stay in {} for the next sampler", self.state.shown(SPOOL).display());
    }

    fn answer(&mut self, request: Request, caller: Caller) {
        let mut repaired = None;
        match &request {
            Request::Repaired { card, at_ms } => {
                self.read_kernel_log();
                repaired = self.engine.checkpoint().watch.find_faulty(card, &self.node);
                let repairs = repaired.iter().map(|uuid| (uuid.clone(), *at_ms)).collect();
                self.feed(Input::Watched(Tidings::Repairs(repairs)));
            }
            Request::Checkup => self.feed(Input::Checkup),
            Request::Flush => self.read_inbox(),
            Request::RestorePower => self.feed(Input::RestorePower),
            Request::Persistent => self.feed(Input::Watched(Tidings::Persistent)),
            Request::Status => {}
        }
        self.advance();
        let status = Status {
            cannot_measure: self.engine.cannot_measure(Moment::now().boot()),
            cannot_store: self.storage.failure(),
            cannot_deliver: None,
            repaired,
            unfinished_jobs: self.engine.unfinished_jobs(),
            is_paused: self.engine.is_paused(),
            left_capped: self.engine.cards_left_capped(),
        };
        if matches!(request, Request::Flush) {
            let reply = move |cannot_deliver| caller.reply(&Status { cannot_deliver, ..status });
            let _ = self.delivery.send(Nudge::Flush(Box::new(reply)));
        } else {
            caller.reply(&status);
        }
    }

    fn handle_hook(&mut self, event: Box<Event>, caller: Caller) {
        // Events from before this one may be waiting.
        self.read_inbox();
        self.hooks_seen += 1;
        let id = CallerId(self.hooks_seen);
        let reaches_log =
            matches!(event.kind, Kind::Prolog { .. } | Kind::Epilog { .. } | Kind::ExternEnd);
        self.hooks.insert(id, WaitingHook { caller, reaches_log });
        self.feed(Input::Hook(event, Some(id)));
    }

    fn read_inbox(&mut self) {
        for event in self.storage.new_events(&self.engine.checkpoint().boot_id) {
            self.feed(Input::Hook(Box::new(event), None));
        }
    }

    fn read_kernel_log(&mut self) {
        if self.followed_log.is_none() {
            self.followed_log =
                LogFollower::open(self.engine.checkpoint().watch.log_position()).ok();
        }
        let xids = self.followed_log.as_mut().map(LogFollower::new_xids).unwrap_or_default();
        if !xids.is_empty() {
            self.feed(Input::Watched(Tidings::Logged(xids)));
        }
    }

    fn run_errand(&mut self, errand: Errand) {
        match errand {
            Errand::Look(order) => {
                let library = self.config.sampler.nvml_library.clone();
                // On this thread, so that any later hook finds it taken.
                let has_scripts = self.slurm().may_run_prolog() || self.slurm().may_run_epilog();
                let lock = has_scripts.then(|| CheckupLock::take(&self.state)).transpose();
                self.in_background(move |send| {
                    let look = || looker::look(&order, &library, lock?);
                    let failed = |error| Tidings::LookFailed(format!("{error:#}"));
                    send(Input::Watched(look().unwrap_or_else(failed)));
                });
            }
            Errand::AskForRepairs => {
                let (config_path, slurm) = (self.config_path.clone(), self.slurm());
                self.in_background(move |send| {
                    // It is asked again in a minute, and deliveries tell of an outage.
                    if let Ok(found) = repairs::ask_database(config_path.as_deref(), &slurm) {
                        send(Input::Watched(Tidings::Known(found)));
                    }
                });
            }
            Errand::Show { cards, is_urgent } => {
                let _ = self.delivery.send(Nudge::Cards { cards, is_urgent });
            }
        }
    }

    fn feed(&mut self, input: Input) {
        let actions = self.engine.handle(input, Moment::now().boot());
        if self.engine.checkpoint().slurm != self.delivery_slurm {
            self.delivery_slurm = self.slurm();
            let _ = self.delivery.send(Nudge::Slurm(self.delivery_slurm.clone()));
        }
        self.perform(actions);
    }

    /// Hooks are answered between writing the checkpoint and syncing it, so no job waits for the disk.
    fn perform(&mut self, actions: Vec<Action>) {
        let must_save = actions.iter().any(|action| matches!(action, Action::Save));
        let draft = must_save.then(|| self.storage.draft(self.engine.checkpoint()));
        for action in actions {
            self.perform_one(action);
        }
        if let Some(draft) = draft {
            let has_records = !self.engine.checkpoint().outbox.is_empty();
            self.storage.commit(draft, self.engine.checkpoint());
            if has_records {
                let snapshots = std::mem::take(&mut self.engine.checkpoint().outbox.snapshots);
                let _ = self.delivery.send(Nudge::Records(snapshots));
            }
        }
    }

    fn perform_one(&mut self, action: Action) {
        match action {
            Action::Save => {}
            Action::ReloadConfig => {
                if let Ok((config, _)) = trust::load_config(self.config_path.as_deref()) {
                    self.feed(Input::Configured(Box::new(settings(&self.state, &config))));
                    self.config = config;
                }
            }
            Action::Reply(id, mut reply) => {
                if let Some(WaitingHook { caller, reaches_log }) = self.hooks.remove(&id) {
                    reply.notices = if reaches_log { logger::take_notices() } else { Vec::new() };
                    reply.is_letting_go = reply.is_letting_go && self.stuck_lock().is_some();
                    caller.reply(&reply);
                }
            }
            Action::NameCluster(name) => drop(self.delivery.send(Nudge::Cluster(name))),
            Action::NoteLimits(notes) => {
                let _ = self.messages.send(Message::Outcome(power::save(&self.state, notes)));
            }
            Action::Watch(errand) => self.run_errand(errand),
            Action::Attach => {
                let library = self.config.sampler.nvml_library.clone();
                let log = self.kernel_log.take();
                self.in_background(move |send| {
                    send(Input::Attached(Session::attach(&library).map(|mut session| {
                        if let Some(log) = log {
                            session.add_xids_from(log);
                        }
                        Box::new(session) as Box<dyn Gpus>
                    })));
                });
            }
            Action::Detach(gpus, since_ms) => {
                self.kernel_log =
                    self.engine.has_running_jobs().then(KernelLog::from_now).flatten();
                self.in_background(move |send| {
                    gpus.detach();
                    send(Input::Detached(since_ms));
                });
            }
            Action::LoadTable => {
                let slurm = self.slurm();
                let node = self.node.clone();
                let scratch = self.state.shown(RUN);
                self.in_background(move |send| {
                    let table = gres_query::table(&slurm, &node, &scratch);
                    send(Input::TableLoaded(LoadedTable {
                        table,
                        slurmds: Process::slurmds(),
                        cluster: slurm.cluster_name(),
                    }));
                });
            }
            Action::Scrape(url) => self.in_background(move |send| {
                // A scrape that never ended would stop all later ones.
                let page = catch_unwind(|| dcgm::scrape(&url));
                send(Input::Scraped(page.unwrap_or_else(|_| Err(anyhow!("an internal error")))));
            }),
            Action::Ask(questions) => {
                let slurm = self.slurm();
                let node = self.node.clone();
                self.in_background(move |send| {
                    let mut round = Round::new(&slurm, &node);
                    for (key, question) in questions {
                        // A round that never ended would stop all later questions.
                        let answer = catch_unwind(AssertUnwindSafe(|| round.ask(question)));
                        send(Input::Answered(
                            key,
                            answer.unwrap_or_else(|_| Err("an internal error".into())),
                        ));
                    }
                    send(Input::RoundOver);
                });
            }
        }
    }

    /// Runs `work` on a thread of its own, with a function that sends its outcomes to the engine.
    fn in_background(&self, work: impl FnOnce(&dyn Fn(Input)) + Send + 'static) {
        let messages = self.messages.clone();
        thread::spawn(move || work(&|input| drop(messages.send(Message::Outcome(input)))));
    }
}

fn settings(state: &StateDir, config: &NodeConfig) -> Settings {
    let zone = site_settings::zone(state, config);
    Settings::of(config, zone, site_settings::name_programs(state, config))
}
