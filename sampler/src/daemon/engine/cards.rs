//! Binds the engine's jobs to their cards, and reads those.

use super::Engine;
use crate::clock::Moment;
use crate::daemon::checkpoint::Checkpoint;
use crate::daemon::job::{Job, PROMPT_MS, Stage};
use crate::event::Kind;
use crate::nvml::{Options, Patience};
use crate::slurm::gres::Table;
use crate::state_dir::RUN;

impl Engine {
    pub(super) fn prepare(&mut self, now_ms: i64) {
        if self.awaits_slurmd {
            return;
        }
        if self.wants_table() {
            let scratch = self.spool.state.shown(RUN);
            self.hardware.want_table(&self.saved.slurm, &self.node, scratch, now_ms);
        }
        if self.wants_nvml() {
            self.hardware.want_session(&self.config.sampler.nvml_library, now_ms);
        }
    }

    pub(super) fn bind(&mut self, now_ms: i64) {
        // A table that has been put off for a script would look like one that has failed.
        if self.hardware.awaits_table(now_ms) || self.is_paused() && self.hardware.table().is_none()
        {
            return;
        }
        let may_resolve =
            self.hardware.is_preparing(now_ms) || self.hardware.is_waking() || self.is_paused();
        for at in 0..self.saved.jobs.len() {
            let job = &mut self.saved.jobs[at];
            if job.stage == Stage::Closed || job.is_in_prolog() {
                continue;
            }
            if job.needs_detail(self.hardware.table()) {
                job.inquiry.hurry(now_ms);
            }
            let is_new = job.needs_binding;
            if is_new || job.is_open() && job.has_unresolved_gpus() {
                self.hardware.with_layout(|layout| job.bind(layout));
            }
            if !job.is_open() || !may_resolve && self.hardware.has_been_asked() {
                job.note_unresolved(|| self.hardware.trouble());
            }
            if job.has_unresolved_gpus() && now_ms - job.meter.start_ms >= PROMPT_MS {
                job.note_gap(self.hardware.trouble());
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

    /// Reads the cards of the jobs that start or end, and with `reads_all` those of every job.
    pub(super) fn read_cards(&mut self, is_tick: bool, reads_all: bool) {
        let at = Moment::now();
        let Checkpoint { jobs, baselines, .. } = &mut self.saved;
        let waits_for = |job: &Job, is_kind: fn(&Kind) -> bool| {
            self.waiters.iter().any(|waiter| waiter.job == Some(job.key()) && is_kind(&waiter.kind))
        };
        let wants_summary = |kind: &Kind| matches!(kind, Kind::StepEnd { wants_summary: true, .. });
        let is_due = |job: &Job| {
            job.needs_first_reading()
                || job.needs_last_reading() && !job.awaits_last_reading
                || job.stage == Stage::Running
                    && !job.is_in_prolog()
                    && (reads_all || waits_for(job, wants_summary))
        };
        let has_shares = self.hardware.table().is_none_or(Table::has_shares);
        let due: Vec<bool> = jobs.iter().map(is_due).collect();

        if let Some(session) = self.hardware.session() {
            let readings = session.read(at, Patience::SHORT, |uuid| {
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
                    let is_held_back = waits_for(job, |kind| {
                        matches!(kind, Kind::Prolog { .. } | Kind::StepStart { .. })
                    });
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
            for job in jobs.iter_mut() {
                let mut cards = job
                    .meter
                    .gpus
                    .iter()
                    .filter(|gpu| !gpu.provisional)
                    .filter_map(|gpu| gpu.binding.card_uuid());
                if job.needs_nvml() && cards.any(|uuid| session.awaits(uuid)) {
                    job.note_gap("a card did not answer in time");
                } else if job.awaits_last_reading {
                    job.after_last_reading();
                }
            }
            session.rest(|uuid| jobs.iter().any(|job| job.holds(uuid)));
        }
        baselines.retain(|uuid| jobs.iter().any(|job| job.holds(uuid)));
        for (job, _) in
            jobs.iter_mut().zip(due).filter(|(job, is_due)| *is_due && job.stage == Stage::Running)
        {
            job.meter.advance(at.boot_ms, &self.zone);
            if waits_for(job, wants_summary) {
                job.note_unresolved(|| self.hardware.trouble());
                job.explain(false);
            }
        }
    }
}
