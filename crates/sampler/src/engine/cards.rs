//! Binds the engine's jobs to their cards, and reads those.

use std::collections::BTreeMap;

use gpuacct_slurm::gres::Table;
use gpuacct_units::millis::BootMs;

use super::io::{Action, JobKey};
use super::job::{Job, Stage};
use super::state::Engine;
use crate::bind;
use crate::clock::Moment;
use crate::event::Kind;
use crate::gpus::{Depth, Patience, ReadOptions};
use crate::measure::{Card, PROMPT_MS, Reading, StayMeter};

impl Engine {
    /// Starts loading the table and the driver, if they are wanted and not there.
    pub(super) fn load_hardware(&mut self, now_ms: BootMs) {
        if self.awaits_slurmd {
            return;
        }
        if self.wants_table() {
            self.actions.extend(self.hardware.want_table(now_ms));
        }
        if self.wants_nvml() {
            self.actions.extend(self.hardware.want_gpus(now_ms));
        }
    }

    /// Finds cards for the jobs that are new, or still lack some.
    pub(super) fn bind(&mut self, now_ms: BootMs) {
        // A table that has been put off for a script would look like one that has failed.
        if self.hardware.awaits_table(now_ms) || self.is_paused() && self.hardware.table().is_none()
        {
            return;
        }
        let may_yet_resolve = self.hardware.is_preparing(now_ms)
            || self.hardware.is_waking()
            || self.is_paused()
            || !self.hardware.has_been_asked();
        for position in 0..self.saved.jobs.len() {
            let job = &mut self.saved.jobs[position];
            if job.stage == Stage::Closed || job.is_in_prolog() {
                continue;
            }
            if job.needs_detail(self.hardware.table()) {
                job.inquiry.hurry(now_ms);
            }
            job.meter.node_size =
                self.hardware.table().and_then(|it| it.node_size).or(job.meter.node_size);
            let is_new = job.needs_binding;
            if is_new || (job.is_open() || job.needs_last_reading()) && job.has_unresolved_gpus() {
                let is_complete = self.hardware.knows_every_card();
                self.hardware.with_node_gpus(&*self.host, |node| {
                    job.bind(node, bind::cuda_order(node.cards).filter(|_| is_complete));
                });
            }
            if !(job.is_open() || job.needs_last_reading()) || !may_yet_resolve {
                job.causes.note_unresolved(&job.meter, || self.hardware.trouble());
            }
            if job.has_unresolved_gpus() && now_ms - job.start_ms() >= PROMPT_MS {
                job.causes.note_gap(self.hardware.trouble());
            }
            if is_new {
                self.recheck_conflicting_jobs(position, now_ms);
            }
        }
    }

    /// Asks Slurm about earlier jobs on a new job's GPUs. It gives a GPU to one job at a time, so
    /// they have probably gone.
    fn recheck_conflicting_jobs(&mut self, position: usize, now_ms: BootMs) {
        let (earlier, rest) = self.saved.jobs.split_at_mut(position);
        for job in earlier {
            if job.stage == Stage::Running && job.meter.collides_with(&rest[0].meter) {
                job.inquiry.hurry(now_ms);
            }
        }
    }

    /// Reads the cards of the jobs that are due, and credits every job on those cards.
    pub(super) fn read_cards(&mut self, now: Moment, is_tick: bool) {
        let due: Vec<JobKey> = self
            .saved
            .jobs
            .iter()
            .filter(|job| self.is_reading_due(job, is_tick))
            .map(Job::key)
            .collect();
        for job in self.saved.jobs.iter_mut().filter(|job| due.contains(&job.key())) {
            job.check_suspension(&*self.host, now.boot());
        }
        let wanted = self.cards_to_read(&due, is_tick, now.boot());
        self.has_just_attached = false;
        let readings = self
            .hardware
            .gpus()
            .map(|gpus| gpus.read(now, Patience::SHORT, &|uuid| wanted.get(uuid).copied()));
        if let Some(mut readings) = readings {
            self.add_exported(&mut readings, now, is_tick);
            self.mark_edges(&due, now.boot());
            self.watch_readings(&readings);
            self.credit(readings, now);
        }
        self.settle_closing_jobs(now.boot());
        let jobs = &self.saved.jobs;
        self.saved.baselines.retain(|uuid| jobs.iter().any(|job| job.holds(uuid)));

        for job in self
            .saved
            .jobs
            .iter_mut()
            .filter(|job| job.stage == Stage::Running && due.contains(&job.key()))
        {
            job.meter.advance(now.boot_ms, &self.settings.zone);
        }
    }

    /// Credits the light readings of the jobs that are about to be closed without a full one.
    fn settle_closing_jobs(&mut self, now_ms: BootMs) {
        let closing = self.saved.jobs.iter().filter(|job| job.is_closing(now_ms));
        let gpus = closing.flat_map(|job| &job.meter.gpus);
        let uuids: Vec<String> =
            gpus.filter_map(|gpu| gpu.binding.card_uuid().map(Into::into)).collect();
        let open = self.saved.jobs.iter_mut().filter(|job| job.stage != Stage::Closed);
        let mut meters: Vec<&mut StayMeter> = open.map(|job| &mut job.meter).collect();
        for uuid in uuids {
            self.saved.baselines.settle(&uuid, &mut meters, &self.settings.zone);
        }
    }

    /// Adds dcgm-exporter's latest figures to the cards that lack GPM. At a tick it also asks for
    /// new ones, for the next reading, so nothing ever waits for the exporter.
    fn add_exported(&mut self, readings: &mut [(Card, Reading)], now: Moment, is_tick: bool) {
        let Some(url) = &self.settings.dcgm_exporter else { return };
        for (card, reading) in readings.iter_mut().filter(|(_, reading)| reading.lacks_gpm) {
            reading.exported = self.exporter.latest(&card.device.uuid, reading.at.boot_ms);
            if is_tick && self.exporter.begin_scrape(now.boot_ms) {
                self.actions.push(Action::Scrape(url.clone()));
            }
        }
    }

    fn has_waiter(&self, job: JobKey, is_kind: impl Fn(&Kind) -> bool) -> bool {
        self.waiters.iter().any(|waiter| waiter.job == Some(job) && is_kind(&waiter.kind))
    }

    /// Whether the job's start waits for this process.
    pub(super) fn is_held_back(&self, job: JobKey) -> bool {
        self.has_waiter(job, |kind| matches!(kind, Kind::Prolog { .. } | Kind::StepStart { .. }))
    }

    /// A job is read as it starts and ends, at each tick, for its summary, and just before and after
    /// the driver is let go of for a script.
    fn is_reading_due(&self, job: &Job, is_tick: bool) -> bool {
        match job.stage {
            Stage::Running if job.is_in_prolog() => false,
            Stage::Running => {
                is_tick
                    || job.needs_first_reading()
                    || self.is_paused()
                    || self.has_just_attached
                    || self.has_waiter(job.key(), |kind| {
                        matches!(kind, Kind::StepEnd { wants_summary: true, .. })
                    })
            }
            _ => job.needs_last_reading() && !job.awaits_last_reading,
        }
    }

    /// The cards of the `due` jobs by UUID, and how to read each.
    fn cards_to_read(
        &self,
        due: &[JobKey],
        is_tick: bool,
        now_ms: BootMs,
    ) -> BTreeMap<String, ReadOptions> {
        let jobs = &self.saved.jobs;
        let is_plain_tick =
            is_tick && self.waiters.is_empty() && !self.is_paused() && !self.has_just_attached;
        let has_shares = self.hardware.table().is_none_or(Table::has_shares);
        let options = |uuid: &str| {
            let holders = || jobs.iter().filter(|job| job.holds(uuid));
            let meters = || holders().flat_map(|job| &job.meter.gpus).filter(|gpu| gpu.is_on(uuid));
            let has_several_jobs = meters().filter(|gpu| !gpu.provisional).count() > 1;
            let may_be_shared =
                meters().any(|gpu| gpu.provisional && has_shares || !gpu.binding.is_whole_card());
            let has_intruder = meters().any(|gpu| gpu.presence.has_intruder);
            let has_several_steps = holders().any(|job| job.meter.has_several_steps_on(uuid));
            let per_process =
                has_several_jobs || may_be_shared || has_intruder || has_several_steps;
            let job_starts = holders().any(Job::needs_first_reading);
            let depth_for = |job: &Job| match job.stage {
                // Errors that have come since they were last read belong to those who were there.
                Stage::Running if job_starts && job.has_been_read() => Depth::Everything,
                Stage::Running
                    if !per_process
                        && job.starts_with_reading(now_ms, self.is_held_back(job.key())) =>
                {
                    Depth::Start
                }
                Stage::Running if now_ms.0 > job.meter.midnight_ms() => Depth::Everything,
                Stage::Running if job.wants_full_reading(now_ms) => Depth::Full,
                // A shared card's energy is split interval by interval.
                Stage::Running if is_plain_tick && !job_starts && !per_process => Depth::Light,
                Stage::Running => Depth::Full,
                _ => Depth::Everything,
            };
            ReadOptions {
                per_process,
                job_starts,
                depth: holders().map(depth_for).max().unwrap_or_default(),
                unhurried: is_tick && self.waiters.is_empty(),
            }
        };
        let due_jobs = jobs.iter().filter(|job| job.needs_nvml() && due.contains(&job.key()));
        let uuids =
            due_jobs.flat_map(|job| &job.meter.gpus).filter_map(|gpu| gpu.binding.card_uuid());
        uuids.map(|uuid| (uuid.to_owned(), options(uuid))).collect()
    }

    /// Lines the start or the end of the `due` jobs up with the reading taken at `at_ms`.
    fn mark_edges(&mut self, due: &[JobKey], at_ms: BootMs) {
        for &key in due {
            let is_held_back = self.is_held_back(key);
            let Some(job) = self.saved.jobs.iter_mut().find(|job| job.key() == key) else {
                continue;
            };
            if job.needs_first_reading() {
                job.before_first_reading(at_ms, is_held_back, &self.settings.zone);
            }
            job.before_last_reading(at_ms);
        }
    }

    /// Hands readings and Xids to the jobs on their cards, and notes which cards are late.
    fn credit(&mut self, readings: Vec<(Card, Reading)>, now: Moment) {
        let Some(gpus) = self.hardware.gpus() else { return };
        let jobs = &mut self.saved.jobs;
        let mut meters: Vec<_> =
            jobs.iter_mut().filter(|job| job.needs_nvml()).map(|job| &mut job.meter).collect();
        for (card, reading) in readings {
            self.saved.baselines.take(&card, reading, &mut meters, &self.settings.zone);
        }
        for (uuid, xid) in gpus.take_xids() {
            self.saved.watch.note_xid(&uuid, xid.code, now.boot_time_ms() + xid.boot_ms);
            for meter in &mut meters {
                meter.note_xid(&uuid, xid);
            }
        }
        for job in jobs.iter_mut().filter(|job| job.needs_nvml()) {
            let certain = job.meter.gpus.iter().filter(|gpu| !gpu.provisional);
            if certain.filter_map(|gpu| gpu.binding.card_uuid()).any(|uuid| gpus.awaits(uuid)) {
                job.causes.note_gap("a card did not answer in time");
            } else if job.awaits_last_reading {
                job.after_last_reading();
            }
        }
        gpus.rest(&|uuid| jobs.iter().any(|job| job.holds(uuid)));
    }
}
