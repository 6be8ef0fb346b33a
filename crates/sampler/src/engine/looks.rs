//! Keeps the watch on the cards informed: says when to look at them, and passes on what jobs'
//! readings show.

use std::collections::BTreeMap;

use gpuacct_record::{CardFault, CardState, KnownFaults, Record};
use gpuacct_units::millis::BootMs;
use gpuacct_units::period::Zone;

use super::checkpoint::Checkpoint;
use super::io::Action;
use super::job::{Job, Stage};
use super::state::Engine;
use crate::clock::Moment;
use crate::host::Process;
use crate::measure::{Card, Reading};
use crate::nvml::LoggedXid;
use crate::watch::Look;

/// That makes it every 22nd tick, so a fault is known and confirmed within two minutes. Most of an
/// idle node's CPU time goes into these looks.
const LOOK_EVERY_MS: i64 = 108_000;
/// Every seventh look. Its record is how a site without a collector hears from an idle node.
const THOROUGH_EVERY_MS: i64 = 750_000;
/// The least time between two looks, which is nearly a tick.
const LOOK_AGAIN_MS: i64 = 4_000;
const ASK_FOR_REPAIRS_EVERY_MS: i64 = 60_000;
/// Without a fault, the database is asked only until it has answered once, and ever more rarely.
const MAX_ASKING_PAUSE_MS: i64 = 900_000;

/// What the daemon does for the watch.
pub enum Errand {
    /// Look at the cards, unless that is in somebody's way.
    Look(LookOrder),
    /// Ask the database for the repairs and the open faults.
    AskForRepairs,
    /// Put these in the heartbeat. If they are urgent, send one now.
    Show { cards: Vec<CardState>, is_urgent: bool },
}

pub struct LookOrder {
    pub is_thorough: bool,
    /// The look may confirm that a card has gone, which a reset would also look like.
    pub is_confirming: bool,
    /// The parents of Prolog and Epilog scripts. No hook tells of those of a job without GPUs.
    pub slurmds: Vec<Process>,
}

/// What the daemon tells the watch.
pub enum Tidings {
    Looked(Box<Look>),
    /// The look was given up, since a script or a reset needs the cards.
    GaveWay,
    LookFailed(String),
    /// `doctor` has found that the driver has persistence mode.
    Persistent,
    Logged(Vec<LoggedXid>),
    /// The database's answer.
    Known(KnownFaults),
    /// When root has marked cards as repaired on this node, by UUID.
    Repairs(BTreeMap<String, i64>),
}

/// When looks are due.
#[derive(Default)]
pub struct Looks {
    /// The driver has persistence mode, so a look wakes nothing.
    is_driver_awake: bool,
    pub is_under_way: bool,
    began_ms: Option<BootMs>,
    /// When the last look that had an outcome began, and the last thorough one.
    done_ms: Option<BootMs>,
    thorough_ms: Option<BootMs>,
    asked_for_repairs_ms: Option<BootMs>,
    times_asked: i64,
    /// Why the last look failed, which is logged once.
    failure: Option<String>,
}

impl Looks {
    /// An admin who has just marked a card as repaired is likely to check the node.
    pub fn note_checkup(&mut self) {
        self.asked_for_repairs_ms = None;
    }

    /// Has the next look made soon and thoroughly, since the node's cards may have changed.
    pub fn start_over(&mut self) {
        (self.done_ms, self.thorough_ms) = (None, None);
    }
}

fn is_past(since_ms: Option<BootMs>, length_ms: i64, now_ms: BootMs) -> bool {
    since_ms.is_none_or(|since_ms| now_ms - since_ms >= length_ms)
}

impl Checkpoint {
    pub fn note_look(&mut self, look: &Look, zone: &Zone) {
        let owners = |uuid: &str| {
            self.jobs.iter().filter(|job| job.holds(uuid)).map(|job| job.meter.stay.uid).collect()
        };
        self.watch.note_look(look, &owners, zone);
    }
}

impl Engine {
    pub(super) fn note_tidings(&mut self, tidings: Tidings) {
        match tidings {
            Tidings::Looked(look) => {
                self.looks.failure = None;
                self.looks.is_under_way = false;
                self.looks.done_ms = self.looks.began_ms;
                if look.is_thorough {
                    self.looks.thorough_ms = self.looks.began_ms;
                }
                if !look.cards.is_empty() {
                    self.looks.is_driver_awake = look.has_persistence();
                }
                self.saved.note_look(&look, &self.settings.zone);
            }
            Tidings::GaveWay => self.looks.is_under_way = false,
            Tidings::LookFailed(why) => {
                if self.looks.failure.as_ref() != Some(&why) {
                    log::info!("cannot look at the cards: {why}");
                }
                self.looks.failure = Some(why);
                self.looks.is_under_way = false;
                self.looks.done_ms = self.looks.began_ms;
                self.saved.watch.drop_suspicion();
            }
            Tidings::Persistent => self.looks.is_driver_awake = true,
            Tidings::Logged(xids) => self.saved.watch.note_log(xids),
            Tidings::Known(known) => self.saved.watch.note_known(known, &self.node),
            Tidings::Repairs(repairs) => self.saved.watch.note_repairs(&repairs),
        }
    }

    /// Before the jobs' cards are read, this gives up each stretch outside jobs that has no reading
    /// at its end. Without persistence mode the counters can start again at any time.
    pub(super) fn guard_outside_energy(&mut self, now_ms: BootMs) {
        let has_begun_unread = |job: &&Job| match job.stage {
            Stage::Running => {
                !job.is_in_prolog()
                    && !job.starts_with_reading(now_ms, self.is_held_back(job.key()))
            }
            Stage::Closed => false,
            _ => !job.has_been_read(),
        };
        let jobs: Vec<_> = self.saved.jobs.iter().filter(has_begun_unread).collect();
        let is_meant =
            |uuid: &str| !self.looks.is_driver_awake || jobs.iter().any(|job| job.may_hold(uuid));
        self.saved.watch.forget_marks(is_meant);
    }

    pub(super) fn watch_readings(&mut self, readings: &[(Card, Reading)]) {
        for (card, reading) in readings {
            let uuid = &card.device.uuid;
            let has_ended = |job: &Job| job.meter.end_ms.is_some_and(|ms| ms <= reading.at.boot_ms);
            let holder = self.saved.jobs.iter().find(|job| job.holds(uuid) && !has_ended(job));
            // With the job's power limit, if it has one.
            let held = holder.and_then(|job| job.meter.gpus.iter().find(|gpu| gpu.is_on(uuid)));
            let capped = held.map(|gpu| gpu.cap.describe(card.device.clone()));
            let device = capped.as_ref().unwrap_or(&card.device);
            self.saved.watch.note_reading(device, reading, holder.is_none(), &self.settings.zone);
        }
    }

    /// Starts the watch's errands that are due, and reports what it has found.
    pub(super) fn keep_watch(&mut self, now: Moment) {
        self.look_if_due(now.boot());
        let pause_ms = match self.saved.watch.faulty_uuids().len() {
            0 => MAX_ASKING_PAUSE_MS.min(ASK_FOR_REPAIRS_EVERY_MS * self.looks.times_asked),
            _ => ASK_FOR_REPAIRS_EVERY_MS,
        };
        if self.saved.watch.needs_database()
            && is_past(self.looks.asked_for_repairs_ms, pause_ms, now.boot())
        {
            self.looks.asked_for_repairs_ms = Some(now.boot());
            self.looks.times_asked += 1;
            self.actions.push(Action::Watch(Errand::AskForRepairs));
        }
        self.report_watch(now);
    }

    pub(super) fn report_watch(&mut self, now: Moment) {
        for record in self.saved.watch.take_records(&self.node, now, &self.settings.zone) {
            if let Record::Fault(CardFault { uuid, cause, cleared, .. }) = &record {
                let tense = if cleared.is_some() { "no longer has" } else { "has" };
                log::info!("{uuid} {tense} the fault {}", cause.name());
            }
            self.saved.outbox.push(record);
        }
        self.has_changed |= self.saved.watch.take_change();
        let is_urgent = self.saved.watch.take_news();
        // Records wake the thread that sends heartbeats anyway.
        if is_urgent || !self.saved.outbox.is_empty() {
            let cards = self.saved.watch.states(|uuid| self.is_in_job(uuid));
            self.actions.push(Action::Watch(Errand::Show { cards, is_urgent }));
        }
    }

    fn is_in_job(&self, uuid: &str) -> bool {
        let holds = |job: &Job| job.meter.certain_gpus().any(|gpu| gpu.is_on(uuid));
        self.saved.jobs.iter().any(|job| job.is_open() && holds(job))
    }

    fn look_if_due(&mut self, now_ms: BootMs) {
        let is_attached = self.hardware.gpus().is_some();
        if is_attached {
            let condition = self.hardware.condition();
            if condition.silent_cards > 0 && self.hardware.is_waking() {
                return;
            }
            self.looks.is_driver_awake = !condition.lacks_persistence;
        }
        let Looks { is_driver_awake, began_ms, done_ms, thorough_ms, .. } = self.looks;
        let is_confirming = self.saved.watch.is_suspicious();
        let is_thorough = is_confirming || is_past(thorough_ms, THOROUGH_EVERY_MS, now_ms);
        // The jobs' readings show all that a quick look would, and an Xid tells of a remap.
        let is_needless = !is_thorough
            && is_attached
            && self.saved.watch.cards().all(|(uuid, _)| self.is_in_job(uuid));
        let is_due = is_confirming || is_past(done_ms, LOOK_EVERY_MS, now_ms);
        let is_in_the_way =
            self.runs_script() || !self.waiters.is_empty() || self.hardware.is_preparing(now_ms);
        if !is_due
            || is_needless
            || is_in_the_way
            || !(is_driver_awake || is_attached)
            || self.awaits_slurmd
            || self.looks.is_under_way
            || !is_past(began_ms, LOOK_AGAIN_MS, now_ms)
        {
            return;
        }
        self.looks.is_under_way = true;
        self.looks.began_ms = Some(now_ms);
        self.find_slurmds();
        let order = LookOrder { is_thorough, is_confirming, slurmds: self.slurmds.clone() };
        self.actions.push(Action::Watch(Errand::Look(order)));
    }
}
