//! Binds the engine's jobs to their cards, and reads those.

use std::collections::BTreeMap;

use gpuacct_slurm::gres::Table;
use gpuacct_units::millis::BootMs;

use super::io::{Action, JobKey};
use super::job::{Job, Stage};
use super::state::Engine;
use crate::clock::Moment;
use crate::event::Kind;
use crate::gpus::{Patience, ReadOptions};
use crate::measure::{Card, PROMPT_MS, Reading};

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
            if is_new || job.is_open() && job.has_unresolved_gpus() {
                self.hardware.with_node_gpus(&*self.host, |node| job.bind(node));
            }
            if !job.is_open() || !may_yet_resolve {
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
        let wanted = self.cards_to_read(&due, is_tick);
        let readings = self
            .hardware
            .gpus()
            .map(|gpus| gpus.read(now, Patience::SHORT, &|uuid| wanted.get(uuid).copied()));
        if let Some(mut readings) = readings {
            self.add_exported(&mut readings, now, is_tick);
            self.mark_edges(&due, now.boot());
            self.credit(&readings);
        }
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

    /// A job is read as it starts and ends, at each tick, for its summary, and before the driver is
    /// let go of for a script.
    fn is_reading_due(&self, job: &Job, is_tick: bool) -> bool {
        match job.stage {
            Stage::Running if job.is_in_prolog() => false,
            Stage::Running => {
                is_tick
                    || job.needs_first_reading()
                    || self.is_paused()
                    || self.has_waiter(job.key(), |kind| {
                        matches!(kind, Kind::StepEnd { wants_summary: true, .. })
                    })
            }
            _ => job.needs_last_reading() && !job.awaits_last_reading,
        }
    }

    /// The cards of the `due` jobs by UUID, and how to read each.
    fn cards_to_read(&self, due: &[JobKey], is_tick: bool) -> BTreeMap<String, ReadOptions> {
        let jobs = &self.saved.jobs;
        let has_shares = self.hardware.table().is_none_or(Table::has_shares);
        let options = |uuid: &str| {
            let holders = || jobs.iter().filter(|job| job.holds(uuid));
            let meters = || holders().flat_map(|job| &job.meter.gpus).filter(|gpu| gpu.is_on(uuid));
            let has_several_jobs = meters().filter(|gpu| !gpu.provisional).count() > 1;
            let may_be_shared =
                meters().any(|gpu| gpu.provisional && has_shares || !gpu.binding.is_whole_card());
            ReadOptions {
                per_process: has_several_jobs || may_be_shared,
                job_starts: holders().any(Job::needs_first_reading),
                unhurried: is_tick && self.waiters.is_empty(),
            }
        };
        let due_jobs = jobs.iter().filter(|job| job.needs_nvml() && due.contains(&job.key()));
        let uuids =
            due_jobs.flat_map(|job| &job.meter.gpus).filter_map(|gpu| gpu.binding.card_uuid());
        uuids.map(|uuid| (uuid.to_owned(), options(uuid))).collect()
    }

    /// Lines the start, the end or a suspension of the `due` jobs up with the reading taken at `at_ms`.
    fn mark_edges(&mut self, due: &[JobKey], at_ms: BootMs) {
        for &key in due {
            let is_held_back = self.has_waiter(key, |kind| {
                matches!(kind, Kind::Prolog { .. } | Kind::StepStart { .. })
            });
            let Some(job) = self.saved.jobs.iter_mut().find(|job| job.key() == key) else {
                continue;
            };
            if job.needs_first_reading() {
                job.before_first_reading(at_ms, is_held_back, &self.settings.zone);
            }
            job.check_suspension(&*self.host, at_ms);
            job.before_last_reading(at_ms);
        }
    }

    /// Hands readings and Xids to the jobs on their cards, and notes which cards are late.
    fn credit(&mut self, readings: &[(Card, Reading)]) {
        let Some(gpus) = self.hardware.gpus() else { return };
        let jobs = &mut self.saved.jobs;
        let mut meters: Vec<_> =
            jobs.iter_mut().filter(|job| job.needs_nvml()).map(|job| &mut job.meter).collect();
        for (card, reading) in readings {
            self.saved.baselines.credit(card, reading, &mut meters, &self.settings.zone);
        }
        for (uuid, xid) in gpus.take_xids() {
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
