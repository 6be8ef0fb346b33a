//! Does whatever has become due, in a fixed order.

use gpuacct_record::{NodeReport, Record};
use gpuacct_units::millis::BootMs;

use super::io::Action;
use super::job::{Job, Stage};
use super::state::Engine;
use crate::clock::Moment;
use crate::measure::{PROMPT_MS, TICK_MS};

/// How often to look for answers from cards that are slow.
const POLL_MS: i64 = 50;
/// How long something that is due, but must wait for the hardware, is put off.
const HARDWARE_WAIT_MS: i64 = 20;
/// A thread that is stuck in the kernel can outlive its process, so a sampler is not replaced often.
const REPLACE_EVERY_MS: i64 = 3_600_000;

impl Engine {
    /// Call it after each input, and at [`Self::wake_ms`].
    pub fn advance(&mut self, now: Moment) -> Vec<Action> {
        let now_ms = now.boot();
        let is_past_midnight = |job: &Job| {
            job.stage == Stage::Running
                && !job.is_in_prolog()
                && now.boot_ms > job.meter.midnight_ms()
        };
        let is_tick = self.is_tick_due(now_ms) || self.saved.jobs.iter().any(is_past_midnight);
        if is_tick {
            self.tick(now_ms);
        }
        self.watch_scripts(now_ms);
        self.load_hardware(now_ms);
        self.bind(now_ms);
        self.plan_limits(now_ms);
        // Binding can show that a job without a prolog needs the driver.
        self.load_hardware(now_ms);
        self.follow_steps();
        self.look_for_strays(is_tick, now_ms);
        self.guard_outside_energy(now_ms);
        self.read_cards(now, is_tick);
        self.set_limits(now_ms);
        self.report(is_tick, now_ms);
        self.send_inventory(now);
        self.keep_watch(now);
        self.release(now_ms);
        if std::mem::take(&mut self.has_changed) || !self.saved.outbox.is_empty() {
            self.actions.push(Action::Save);
        }
        self.answer_hooks(now_ms);
        self.ask_slurm(now_ms);
        std::mem::take(&mut self.actions)
    }

    /// When [`Self::advance`] is next due, unless an input comes first.
    pub fn wake_ms(&mut self, now_ms: BootMs) -> BootMs {
        let jobs = &self.saved.jobs;
        let is_slow = self.hardware.is_waking() || jobs.iter().any(|job| job.awaits_last_reading);
        let wake_ms = (jobs.iter().map(Job::wake_ms))
            .chain(jobs.iter().map(Job::question_ms).filter(|_| !self.is_asking))
            .chain(self.waiters.iter().map(|waiter| waiter.until_ms))
            .chain([self.early_look_ms()])
            .chain(is_slow.then_some(now_ms + POLL_MS))
            .fold(self.next_tick_ms, BootMs::min);
        if self.hardware.is_preparing(now_ms) {
            wake_ms.max(now_ms + HARDWARE_WAIT_MS)
        } else {
            wake_ms
        }
    }

    /// Takes a last reading and makes a last record of each job, since there may be no next sampler.
    pub fn stop(&mut self, now: Moment) {
        self.saved.jobs.iter_mut().for_each(Job::report_soon);
        self.read_cards(now, true);
        self.report(true, now.boot());
        self.saved.watch.before_stop();
        self.report_watch(now);
    }

    /// Whether a new process could take over now without keeping a job waiting.
    pub fn is_at_ease(&self) -> bool {
        self.waiters.is_empty()
            && !self.runs_script()
            && !self.hardware.is_detaching()
            && !self.looks.is_under_way
    }

    pub fn has_closed_a_job(&self) -> bool {
        self.has_closed_a_job
    }

    /// Whether a new process should take over, which alone gets rid of a thread that is stuck in
    /// the driver. One that has served no job would just be followed by another like it.
    pub fn must_be_replaced(&mut self, now_ms: BootMs) -> bool {
        let is_due = self.has_closed_a_job
            && self.waiters.is_empty()
            && !self.saved.jobs.iter().any(Job::needs_nvml)
            && self.saved.replaced_ms.is_none_or(|ms| now_ms - ms >= REPLACE_EVERY_MS)
            && self.hardware.is_stuck(now_ms);
        if is_due {
            log::warn!("a call into NVML has not returned, so a new sampler takes over");
            self.saved.replaced_ms = Some(now_ms);
        }
        is_due
    }

    fn tick(&mut self, now_ms: BootMs) {
        self.next_tick_ms = now_ms + TICK_MS;
        self.watch_slurmd(now_ms);
        for job in self.saved.jobs.iter_mut().filter(|job| job.stage == Stage::Running) {
            job.check_steps(&*self.host, now_ms);
            job.read_host(&*self.host);
            let has_anchor = job.has_anchor();
            job.inquiry.keep_up(has_anchor, now_ms);
        }
    }

    /// Puts the segments that are due in the outbox, and forgets the jobs that are finished.
    fn report(&mut self, is_tick: bool, now_ms: BootMs) {
        let is_loading = self.hardware.is_preparing(now_ms)
            || self.hardware.is_waking()
            || self.is_setting_limits();
        for job in self.saved.jobs.iter_mut().filter(|job| !job.is_in_prolog()) {
            let is_held_back = self.waiters.iter().any(|waiter| waiter.job == Some(job.key()));
            // Once it is reported, its start can no longer move to its first reading.
            let is_young = now_ms - job.start_ms() < PROMPT_MS;
            let is_starting = job.needs_binding || is_loading && (is_held_back || is_young);
            let has_news = !is_starting && (is_tick || !job.meter.has_reported());
            if job.stage != Stage::Running || has_news {
                let awaits_detail = job.needs_binding || job.needs_detail(self.hardware.table());
                job.report(awaits_detail, now_ms, &self.settings.zone, &mut self.saved.outbox);
                self.has_closed_a_job |= job.stage == Stage::Closed;
            }
        }
        self.has_changed |= self.saved.forget_finished_jobs();
    }

    /// Reports the node's cards once every one has answered. One that was missing would count as removed.
    fn send_inventory(&mut self, now: Moment) {
        if !self.inventory_due
            || !self.hardware.has_tried()
            || self.hardware.condition().silent_cards > 0
        {
            return;
        }
        self.inventory_due = false;
        let mut from_jobs = self.saved.jobs.iter().map(|job| &job.meter.stay.cluster);
        let Some(cluster) =
            from_jobs.find(|name| !name.is_empty()).or(self.cluster.as_ref()).cloned()
        else {
            return;
        };
        self.actions.push(Action::NameCluster(cluster.clone()));
        self.saved.watch.cluster = Some(cluster.clone());
        if let Some(gpus) = self.hardware.inventory(&*self.host) {
            self.saved.watch.note_inventory(&gpus, self.hardware.table().map(|it| it.gpus.len()));
            self.looks.start_over();
            let report =
                NodeReport { cluster, node: self.node.clone(), observed_ms: now.wall_ms, gpus };
            self.saved.outbox.push(Record::Node(report));
        }
    }

    /// Starts a round with every question that is due, unless one is under way.
    fn ask_slurm(&mut self, now_ms: BootMs) {
        if self.is_asking || self.hardware.awaits_table(now_ms) {
            return;
        }
        let table = self.hardware.table();
        let mut questions = Vec::new();
        for job in &mut self.saved.jobs {
            if !job.had_prolog && table.is_some_and(|table| table.gpus.is_empty()) {
                // A node without GPUs has nothing to ask about.
                job.claims_are_final = true;
                job.inquiry.finish();
            }
            if job.question_ms() <= now_ms {
                job.inquiry.sent(now_ms);
                questions.push((job.key(), job.question(table)));
            }
        }
        if !questions.is_empty() {
            self.is_asking = true;
            self.actions.push(Action::Ask(questions));
        }
    }
}
