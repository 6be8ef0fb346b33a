//! Lowers the power limits of jobs' cards, and puts the old ones back.
//!
//! No event sets or restores a limit. At each turn, `wish` works out which limit each job wants for
//! each of its cards, and this module moves each card one step towards that. A card goes through the
//! [`Phase`]s, and gets its old limit back as soon as its holders want anything else. So an end, a
//! missed epilog, a suspension and a new sampler all take the same path.

mod wish;

use std::collections::BTreeMap;

use gpuacct_record::CapTrouble;
use gpuacct_units::millis::BootMs;

pub use wish::Wish;

use super::io::Action;
use super::job::{Job, Stage};
use super::state::{Engine, Waiter};
use crate::event::Kind;
use crate::gpus::Patience;
use crate::measure::Cap;
use crate::power::notes::Note;
use crate::power::{Limit, Orders};

/// How often a capped card is asked whether it still is.
const CHECK_EVERY_MS: i64 = 30_000;
/// A card that does not answer is tried less and less often, since NVML is held for each try.
const FIRST_RETRY_MS: i64 = 500;
const LAST_RETRY_MS: i64 = 60_000;
/// How long a job's first step waits for an earlier job's cap to go. Its hook cannot wait much longer.
const MAX_HOLD_MS: i64 = 15_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// The note is on its way to the disk. The card has not been touched.
    Noted,
    /// The note is on the disk, and the card may have either limit.
    Written,
    /// The card has the cap, and cannot have been reset since, because NVML has been held.
    InForce { enforced_mw: u32, checked_ms: BootMs },
}

struct Capped {
    note: Note,
    phase: Phase,
    /// Why the old limit could not be put back, if that has been tried.
    failure: Option<String>,
}

#[derive(Clone, Copy)]
struct Retry {
    at_ms: BootMs,
    pause_ms: i64,
}

/// What is to be done to a card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Task {
    /// Read its limit, to write it down.
    Look {
        number: u32,
    },
    Lower,
    Check,
    Restore,
}

#[derive(Default)]
pub struct Limits {
    /// These are by UUID.
    capped: BTreeMap<String, Capped>,
    retries: BTreeMap<String, Retry>,
    /// The tasks that are due, and wait only for NVML.
    tasks: BTreeMap<String, Task>,
    /// `capped` differs from the file.
    has_changed: bool,
    /// The sampler is stopping, and no other may follow.
    is_leaving: bool,
}

impl Limits {
    pub fn wants_nvml(&self) -> bool {
        !self.tasks.is_empty()
    }

    /// Allows a new try at once, as a new job deserves.
    pub fn forget_failures(&mut self) {
        self.retries.clear();
    }

    fn forget(&mut self, uuid: &str) {
        self.capped.remove(uuid);
        self.has_changed = true;
    }

    fn retry_later(&mut self, uuid: &str, now_ms: BootMs) {
        let doubled_ms = self.retries.get(uuid).map_or(0, |retry| 2 * retry.pause_ms);
        let pause_ms = doubled_ms.clamp(FIRST_RETRY_MS, LAST_RETRY_MS);
        self.retries.insert(uuid.into(), Retry { at_ms: now_ms + pause_ms, pause_ms });
    }
}

impl Engine {
    /// Takes over the cards that an earlier sampler has capped.
    pub fn adopt_caps(&mut self, notes: Vec<Note>) {
        // The node has had a job since it booted, so its driver is up.
        self.awaits_slurmd &= notes.is_empty();
        for note in notes {
            let capped = Capped { note, phase: Phase::Written, failure: None };
            self.limits.capped.insert(capped.note.uuid.clone(), capped);
        }
    }

    /// Puts every old limit back, as far as NVML is at hand. The next sampler sets the caps again.
    pub fn leave_cards(&mut self, now_ms: BootMs) -> Vec<Action> {
        self.update_records(now_ms);
        self.limits.is_leaving = true;
        self.limits.forget_failures();
        self.set_limits(now_ms);
        std::mem::take(&mut self.actions)
    }

    /// Ends the caps of the jobs that run now, at an admin's word.
    pub(super) fn lift_caps(&mut self) {
        self.limits.forget_failures();
        for gpu in self.saved.jobs.iter_mut().flat_map(|job| &mut job.meter.gpus) {
            if gpu.cap.record.asked_mw().is_some() {
                gpu.cap.set(CapTrouble::Overridden, true);
                self.has_changed = true;
            }
        }
    }

    /// The cards that should have their old limits by now, each with the reason why it has not.
    pub fn cards_left_capped(&self) -> BTreeMap<String, Option<String>> {
        let left = self.limits.capped.iter().filter(|(_, it)| self.is_unwanted(&it.note));
        left.map(|(uuid, it)| (uuid.clone(), it.failure.clone())).collect()
    }

    /// Takes the outcome of [`Action::NoteLimits`].
    pub(super) fn limits_noted(&mut self, notes: &[Note], outcome: Result<(), String>) {
        for note in notes {
            let Some(capped) = self.limits.capped.get_mut(&note.uuid) else { continue };
            match &outcome {
                _ if capped.phase != Phase::Noted || capped.note != *note => {}
                Ok(()) => capped.phase = Phase::Written,
                Err(why) => {
                    log::warn!("job {} is not capped: {why}", note.job_id);
                    self.limits.capped.remove(&note.uuid);
                    self.give_up(&note.uuid, CapTrouble::NotWritten);
                }
            }
        }
    }

    /// Works out what is due, so that NVML is started for it.
    pub(super) fn plan_limits(&mut self, now_ms: BootMs) {
        if self.hardware.gpus().is_none() {
            let in_force = self.limits.capped.values_mut().filter(|it| it.phase != Phase::Noted);
            in_force.for_each(|it| it.phase = Phase::Written);
        }
        // A short job can end before its cards are known, and its record must still say what was asked.
        for job in self.saved.jobs.iter_mut().filter(|job| job.stage != Stage::Closed) {
            job.decide_caps(&self.settings.power, now_ms);
        }
        let mut tasks = BTreeMap::new();
        for (uuid, number) in self.saved.jobs.iter().flat_map(Job::cards_to_cap) {
            if self.agreed_mw(uuid, number).is_some() && !self.limits.capped.contains_key(uuid) {
                tasks.insert(uuid.to_owned(), Task::Look { number });
            }
        }
        for (uuid, capped) in &self.limits.capped {
            let task = match capped.phase {
                _ if self.is_unwanted(&capped.note) => Task::Restore,
                Phase::Written => Task::Lower,
                Phase::InForce { checked_ms, .. } if now_ms - checked_ms >= CHECK_EVERY_MS => {
                    Task::Check
                }
                Phase::Noted | Phase::InForce { .. } => continue,
            };
            tasks.insert(uuid.clone(), task);
        }
        let retries = &mut self.limits.retries;
        retries.retain(|uuid, _| tasks.contains_key(uuid));
        tasks.retain(|uuid, _| retries.get(uuid).is_none_or(|retry| now_ms >= retry.at_ms));
        self.limits.tasks = tasks;
    }

    /// Does what is due, as far as NVML is at hand.
    pub(super) fn set_limits(&mut self, now_ms: BootMs) {
        // A card whose old limit is back may be wanted at another.
        for _ in 0..2 {
            self.plan_limits(now_ms);
            self.do_tasks(now_ms);
        }
        self.plan_limits(now_ms);
        self.update_records(now_ms);
        if std::mem::take(&mut self.limits.has_changed) {
            let notes = self.limits.capped.values().map(|it| it.note.clone());
            self.actions.push(Action::NoteLimits(notes.collect()));
            self.has_changed = true;
        }
    }

    fn do_tasks(&mut self, now_ms: BootMs) {
        let Limits { capped, tasks, .. } = &self.limits;
        let order = |(uuid, task): (&String, &Task)| match task {
            Task::Look { .. } | Task::Check => (uuid.clone(), None),
            Task::Lower => (uuid.clone(), Some(capped[uuid].note.lowering())),
            Task::Restore => (uuid.clone(), Some(capped[uuid].note.restoring())),
        };
        let orders: Orders = tasks.iter().map(order).collect();
        let Some(gpus) = self.hardware.gpus().filter(|_| !orders.is_empty()) else { return };
        let mut answers = gpus.power_limits(&orders, Patience::SHORT);
        let is_waking = self.hardware.is_waking();
        for (uuid, task) in std::mem::take(&mut self.limits.tasks) {
            match (answers.remove(&uuid), task) {
                (Some(Ok(limit)), _) => {
                    self.limits.retries.remove(&uuid);
                    self.take_limit(&uuid, task, limit, now_ms);
                }
                (None, _) if is_waking => {}
                (Some(Err(why)), Task::Look { .. } | Task::Lower) => {
                    log::warn!("the power limit of {uuid} cannot be lowered: {why}");
                    self.give_up(&uuid, CapTrouble::Refused);
                }
                (answer, _) => {
                    self.limits.retry_later(&uuid, now_ms);
                    let capped = self.limits.capped.get_mut(&uuid);
                    if let Some(capped) = capped.filter(|_| task == Task::Restore) {
                        let why =
                            answer.and_then(Result::err).unwrap_or("it does not answer".into());
                        if capped.failure.replace(why.clone()).is_none() {
                            log::warn!("{}, and stays so for now: {why}", capped.note.describe());
                        }
                    }
                }
            }
        }
    }

    /// Takes a card's answer to a task.
    fn take_limit(&mut self, uuid: &str, task: Task, limit: Limit, now_ms: BootMs) {
        if let Task::Look { number } = task {
            return self.write_down(uuid, number, limit);
        }
        let Some(Capped { note, phase, .. }) = self.limits.capped.get_mut(uuid) else { return };
        // A reset leaves the default, and so does a driver that unloads without persistence mode.
        let may_be_reset = !matches!(phase, Phase::InForce { .. })
            && (limit.set_mw == note.old_mw || Some(limit.set_mw) == limit.default_mw);
        if task != Task::Restore && limit.set_mw == note.cap_mw {
            *phase = Phase::InForce { enforced_mw: limit.enforced_mw, checked_ms: now_ms };
            let note = note.clone();
            return self.note_in_force(&note, limit.enforced_mw, limit.has_changed, now_ms);
        }
        if !limit.has_changed && !may_be_reset {
            let (job_id, watts) = (note.job_id, limit.set_mw / 1000);
            log::info!("{uuid} was set to {watts} W during job {job_id}, and is left so");
            let own = self.saved.jobs.iter_mut().flat_map(|job| &mut job.meter.gpus);
            for gpu in own.filter(|gpu| gpu.is_on(uuid) && gpu.cap.record.usual_mw.is_some()) {
                gpu.cap.set(CapTrouble::Overridden, true);
            }
        }
        self.limits.forget(uuid);
    }

    /// Notes a card's own limit, if its holders still want a lower one once they know its range.
    fn write_down(&mut self, uuid: &str, number: u32, limit: Limit) {
        for cap in self.caps_on(uuid) {
            cap.range_mw = Some((limit.min_mw, limit.enforced_mw));
            wish::hold_against_range(cap);
        }
        let job_id = self.holders(uuid, number).last().map(|job| job.key().job_id);
        let Some((cap_mw, job_id)) = self.agreed_mw(uuid, number).zip(job_id) else { return };
        let note = Note {
            uuid: uuid.into(),
            number,
            job_id,
            old_mw: limit.set_mw,
            old_enforced_mw: limit.enforced_mw,
            cap_mw,
        };
        self.limits.capped.insert(uuid.into(), Capped { note, phase: Phase::Noted, failure: None });
        self.limits.has_changed = true;
    }

    /// The jobs that have the card. One whose batch or extern step has gone is over, epilog or not.
    fn holders(&self, uuid: &str, number: u32) -> impl Iterator<Item = &Job> {
        self.saved.jobs.iter().filter(move |job| {
            job.stage == Stage::Running
                && job.was_given(uuid, number)
                && job.anchors().all(|step| self.host.is_alive(step))
        })
    }

    /// The cap that every holder of the card wants. A suspended job counts, since nothing tells in
    /// time when it goes on.
    fn agreed_mw(&self, uuid: &str, number: u32) -> Option<u32> {
        let mut wanted = self.holders(uuid, number).map(|job| job.wanted_mw(uuid));
        let first = wanted.next()?.filter(|_| !self.limits.is_leaving);
        first.filter(|_| wanted.all(|other| other == first))
    }

    fn is_unwanted(&self, note: &Note) -> bool {
        self.agreed_mw(&note.uuid, note.number) != Some(note.cap_mw)
    }

    /// What the running jobs ask of a card.
    fn caps_on(&mut self, uuid: &str) -> impl Iterator<Item = &mut Cap> {
        let running = self.saved.jobs.iter_mut().filter(|job| job.stage == Stage::Running);
        let own = running.flat_map(|job| &mut job.meter.gpus).filter(move |gpu| gpu.is_on(uuid));
        own.map(|gpu| &mut gpu.cap).filter(|cap| cap.record.asked_mw().is_some())
    }

    fn give_up(&mut self, uuid: &str, trouble: CapTrouble) {
        self.caps_on(uuid).for_each(|cap| cap.set(trouble, true));
        self.has_changed = true;
    }

    fn note_in_force(&mut self, note: &Note, enforced_mw: u32, is_new: bool, now_ms: BootMs) {
        for job in self.saved.jobs.iter_mut().filter(|job| job.has_begun()) {
            if job.wanted_mw(&note.uuid) == Some(note.cap_mw) {
                let start_ms = job.meter.start_ms;
                for gpu in job.meter.gpus.iter_mut().filter(|gpu| gpu.is_on(&note.uuid)) {
                    gpu.cap.holds(enforced_mw, note.old_enforced_mw, is_new, start_ms..now_ms.0);
                }
                if is_new {
                    job.report_soon();
                }
            }
        }
        self.has_changed |= is_new;
    }

    /// Puts the state of each card into the records of its jobs.
    fn update_records(&mut self, now_ms: BootMs) {
        let in_force = self.limits.capped.values().filter_map(|it| match it.phase {
            Phase::InForce { enforced_mw, .. } => Some((it.note.clone(), enforced_mw)),
            _ => None,
        });
        for (note, enforced_mw) in Vec::from_iter(in_force) {
            self.note_in_force(&note, enforced_mw, false, now_ms);
        }
        for position in 0..self.saved.jobs.len() {
            let job = &self.saved.jobs[position];
            if !job.has_begun() || self.limits.is_leaving {
                continue;
            }
            let is_late = now_ms - job.start_ms() >= MAX_HOLD_MS;
            let is_left_capped = is_late && self.has_earlier_cap(job);
            let is_shared = |&(uuid, number): &(&str, u32)| {
                self.holders(uuid, number).any(|other| other.wanted_mw(uuid) != job.wanted_mw(uuid))
            };
            let shared = Vec::from_iter(job.cards_to_cap().filter(is_shared).map(|it| it.1));
            let job = &mut self.saved.jobs[position];
            job.wish.was_left_capped |= is_left_capped;
            for gpu in &mut job.meter.gpus {
                let is_shared = shared.contains(&gpu.binding.number);
                gpu.cap.set(CapTrouble::SharedCard, is_shared);
                gpu.cap.set(CapTrouble::LeftCapped, job.wish.was_left_capped);
            }
        }
    }

    /// Whether one of the job's cards may still have another job's cap.
    fn has_earlier_cap(&self, job: &Job) -> bool {
        self.limits.capped.values().any(|Capped { note, .. }| {
            job.was_given(&note.uuid, note.number)
                && note.job_id != job.key().job_id
                && job.wanted_mw(&note.uuid) != Some(note.cap_mw)
        })
    }

    /// Whether the job's step should wait beyond its hook's usual time, for an old limit to be back.
    pub(super) fn awaits_old_limit(&self, job: &Job, now_ms: BootMs) -> bool {
        job.has_begun() && now_ms - job.start_ms() < MAX_HOLD_MS && self.has_earlier_cap(job)
    }

    /// Whether some card's limit is about to change.
    pub(super) fn is_setting_limits(&self) -> bool {
        self.limits.capped.values().any(|it| it.phase == Phase::Noted)
            || self.limits.wants_nvml() && !self.runs_script()
    }

    /// Whether a hook should wait, so that its job starts with its cap, or leaves none behind.
    pub(super) fn awaits_limits(&self, waiter: &Waiter) -> bool {
        match (&waiter.kind, self.job(waiter.job)) {
            (Kind::Epilog { .. } | Kind::ExternEnd, _) => self.is_setting_limits(),
            (Kind::StepStart { .. }, Some(job)) if job.has_begun() => {
                let is_on = self.settings.power.is_on()
                    || job.wish.typed().is_some()
                    || !self.limits.capped.is_empty();
                let needs_slurm =
                    job.awaits_facts() || is_on && job.needs_detail(self.hardware.table());
                // Other nodes than the first take turns to ask, which no job should wait for.
                let will_hear = job.inquiry.turn_ms == 0 && job.inquiry.is_hopeful();
                self.is_setting_limits() || needs_slurm && will_hear
            }
            _ => false,
        }
    }
}
