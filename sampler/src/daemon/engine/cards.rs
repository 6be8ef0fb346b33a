//! Binds the engine's jobs to their cards, and reads those.

use super::Engine;
use crate::clock::Moment;
use crate::daemon::checkpoint::Checkpoint;
use crate::daemon::job::{Job, Stage};
use crate::event::Kind;
use crate::nvml::Options;
use crate::slurm::gres::Table;

impl Engine {
    pub(super) fn prepare(&mut self, now_ms: i64) {
        if self.awaits_slurmd {
            return;
        }
        if self.inventory_due || self.saved.jobs.iter().any(|job| job.stage != Stage::Closed) {
            self.hardware.want_table(&self.saved.slurm, &self.node, now_ms);
        }
        if self.inventory_due || self.saved.jobs.iter().any(Job::needs_nvml) {
            self.hardware.want_session(&self.config.sampler.nvml_library, now_ms);
        }
    }

    pub(super) fn bind(&mut self, is_preparing: bool, now_ms: i64) {
        if self.hardware.awaits_table(now_ms) {
            return;
        }
        for at in 0..self.saved.jobs.len() {
            let job = &mut self.saved.jobs[at];
            if job.stage == Stage::Closed {
                continue;
            }
            if job.needs_detail(self.hardware.table()) {
                job.inquiry.hurry(now_ms);
            }
            let is_new = job.needs_binding;
            if is_new || job.is_open() && job.has_unresolved_gpus() {
                self.hardware.with_layout(|layout| job.bind(layout));
            }
            if !is_preparing || !job.is_open() {
                job.note_problem(|| self.hardware.trouble());
            }
            if is_new {
                self.doubt_rivals(at, now_ms);
            }
        }
    }

    /// Slurm gives a GPU to one job at a time, so an earlier holder has probably gone.
    fn doubt_rivals(&mut self, at: usize, now_ms: i64) {
        let (earlier, rest) = self.saved.jobs.split_at_mut(at);
        let is_rival =
            |job: &&mut Job| job.stage == Stage::Running && job.meter.collides_with(&rest[0].meter);
        earlier.iter_mut().filter(is_rival).for_each(|job| job.inquiry.hurry(now_ms));
    }

    pub(super) fn read_cards(&mut self, is_tick: bool) {
        let at = Moment::now();
        let Checkpoint { jobs, baselines, .. } = &mut self.saved;
        let waits_for = |job: &Job, is_kind: fn(&Kind) -> bool| {
            self.waiters.iter().any(|waiter| waiter.job == Some(job.key()) && is_kind(&waiter.kind))
        };
        let wants_summary = |kind: &Kind| matches!(kind, Kind::StepEnd { wants_summary: true, .. });
        let is_due = |job: &Job| {
            job.needs_first_reading()
                || job.needs_last_reading()
                || job.stage == Stage::Running && (is_tick || waits_for(job, wants_summary))
        };
        let has_shares = self.hardware.table().is_none_or(Table::has_shares);
        let due: Vec<bool> = jobs.iter().map(is_due).collect();

        if let Some(session) = self.hardware.session() {
            let readings = session.read(at, |uuid| {
                let holders = || jobs.iter().zip(&due).filter(|(job, _)| job.holds(uuid));
                let gpus =
                    holders().flat_map(|(job, _)| &job.meter.gpus).filter(|gpu| gpu.is_on(uuid));
                holders().any(|(_, &is_due)| is_due).then(|| Options {
                    per_process: gpus.clone().filter(|gpu| !gpu.provisional).count() > 1
                        || gpus.clone().any(|gpu| {
                            gpu.provisional && has_shares || !gpu.binding.is_whole_card()
                        }),
                    job_starts: holders().any(|(job, _)| job.needs_first_reading()),
                    unhurried: is_tick && self.waiters.is_empty(),
                })
            });
            let were_holders: Vec<bool> = jobs.iter().map(Job::needs_nvml).collect();
            for (job, _) in jobs.iter_mut().zip(&due).filter(|(_, is_due)| **is_due) {
                if job.needs_first_reading() {
                    let is_held_back = waits_for(job, |kind| matches!(kind, Kind::Prolog { .. }));
                    job.before_first_reading(at.boot_ms, is_held_back, &self.zone);
                }
                job.check_suspension(at.boot_ms);
                job.before_last_reading(at.boot_ms);
            }
            let holders = jobs.iter_mut().zip(were_holders).filter(|(_, was_holder)| *was_holder);
            let mut meters: Vec<_> = holders.map(|(job, _)| &mut job.meter).collect();
            for (card, reading) in &readings {
                baselines.credit(card, reading, &mut meters, &self.zone);
            }
            for (uuid, xid) in session.take_xids() {
                meters.iter_mut().for_each(|meter| meter.note_xid(&uuid, xid));
            }
            session.rest(|uuid| jobs.iter().any(|job| job.holds(uuid)));
        }
        baselines.retain(|uuid| jobs.iter().any(|job| job.holds(uuid)));
        for (job, _) in
            jobs.iter_mut().zip(due).filter(|(job, is_due)| *is_due && job.stage == Stage::Running)
        {
            job.meter.advance(at.boot_ms, &self.zone);
        }
    }
}
