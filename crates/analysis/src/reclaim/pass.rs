//! One pass over the running jobs, as a state machine: wait for fresh data, look again, and act.
//!
//! The caller asks for the [`Pass::step`], runs it, and tells the pass what came of it. All the jobs
//! are watched at once. Each is mailed about as soon as its data is fresh. Jobs are cancelled one at
//! a time, those that have been idle longest first, and each on data that came after the last act.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::mem::discriminant;

use gpuacct_record::CLOCK_SLACK_S;
use gpuacct_slurm::job_id::JobId;

use super::act::{Act, Deed, Outcome};
use super::decide::{Decision, Judged, Queue, Terms};
use super::fresh::{FRESH_MS, Reading, Watch};
use super::spared::Spared;
use crate::run::RunDetail;

/// A pass that can do nothing for this long gives up, as when the store is too slow to watch.
const PATIENCE_MS: u64 = 2 * FRESH_MS;

/// This host's two clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub wall_ms: i64,
    /// The time since just before the jobs were first read, on a clock that never steps.
    pub steady_ms: u64,
}

/// What the caller is to do next.
#[derive(Debug)]
pub enum Step<'a> {
    /// Pause, read these running jobs from the store, and call [`Pass::after_reading`].
    Read(Vec<JobId>),
    /// Ask Slurm for its running jobs, and call [`Pass::after_asking`].
    AskSlurm,
    /// Do this about a job, and call [`Pass::after_deed`].
    Do(&'a Deed, &'a Judged),
    End,
}

#[derive(Debug)]
enum Stage {
    Reading,
    Asking,
    /// At the job with this index.
    Acting(usize, Act),
}

#[derive(Debug)]
pub struct Pass<'a> {
    terms: Terms<'a>,
    /// Those that have been idle longest come first.
    jobs: Vec<Judged>,
    /// By index, the jobs that have something due, and wait for fresh data.
    waiting: BTreeMap<usize, Watch>,
    /// What Slurm has said since the latest reading.
    queue: Option<Queue>,
    stage: Stage,
    cancels_left: usize,
    last_act_ms: u64,
}

fn sort(jobs: &mut [Judged]) {
    jobs.sort_by_key(|job| Reverse(job.decision.evidence().map(|it| it.idle_ms())));
}

/// Whether fresh data may show that the job is to be cancelled.
fn is_cancel(job: &Judged) -> bool {
    matches!(job.decision, Decision::AwaitData(_) | Decision::Cancel(_))
}

fn is_due(job: &Judged) -> bool {
    Act::new(job, 0).deed().is_some()
}

/// Corrects the decisions to what a pass would do, as far as that can be told without waiting.
pub fn preview(jobs: &mut [Judged], max_cancels: usize, now_ms: i64) {
    // Slurm itself stops working before two hosts' clocks are this far apart.
    let oldest_ms = now_ms.saturating_sub_unsigned(FRESH_MS) - CLOCK_SLACK_S * 1000;
    for job in jobs.iter_mut() {
        if job.decision.evidence().is_some_and(|it| it.measured_ms < oldest_ms) {
            job.decision = Decision::Spare(Spared::Stale);
        }
    }
    sort(jobs);
    let cancels = jobs.iter_mut().filter(|job| matches!(job.decision, Decision::Cancel(_)));
    for job in cancels.skip(max_cancels) {
        job.decision = Decision::Spare(Spared::PassIsFull);
    }
}

impl<'a> Pass<'a> {
    /// Begins a pass over jobs that `terms` have judged.
    pub fn new(mut jobs: Vec<Judged>, terms: Terms<'a>, now: Now) -> Self {
        sort(&mut jobs);
        let mut waiting = BTreeMap::<usize, Watch>::new();
        for (index, job) in jobs.iter().enumerate().filter(|(_, job)| is_due(job) || is_cancel(job))
        {
            let survey = Reading { began_ms: 0, ended_ms: now.steady_ms };
            waiting.entry(index).or_default().see(&job.run, survey);
        }
        let cancels_left = terms.policy.table().max_cancels;
        let mut pass = Self {
            terms,
            jobs,
            waiting,
            queue: None,
            stage: Stage::Reading,
            cancels_left,
            last_act_ms: 0,
        };
        pass.choose_stage(now);
        pass
    }

    pub fn step(&self) -> Step<'_> {
        match &self.stage {
            Stage::Acting(index, act) => {
                act.deed().map_or(Step::End, |deed| Step::Do(deed, &self.jobs[*index]))
            }
            Stage::Asking => Step::AskSlurm,
            Stage::Reading if self.waiting.is_empty() => Step::End,
            Stage::Reading => {
                Step::Read(self.waiting.keys().map(|&at| self.jobs[at].run.summary.id()).collect())
            }
        }
    }

    /// The jobs, each with what was done about it.
    pub fn into_jobs(self) -> Vec<Judged> {
        self.jobs
    }

    /// Takes in the runs that a reading found, which began at `began_ms` on the steady clock.
    pub fn after_reading(&mut self, runs: Vec<RunDetail>, began_ms: u64, now: Now) {
        let key = |run: &RunDetail| {
            let job = &run.summary.job;
            (job.cluster.clone(), job.job_id, job.start_s)
        };
        let mut runs: HashMap<_, _> = runs.into_iter().map(|run| (key(&run), run)).collect();
        let has_lost_patience = began_ms > self.last_act_ms + PATIENCE_MS;
        self.waiting.retain(|&index, watch| {
            let job = &mut self.jobs[index];
            let Some(run) = runs.remove(&key(&job.run)) else {
                job.decision = Decision::Spare(Spared::HasChanged);
                return false;
            };
            watch.see(&run, Reading { began_ms, ended_ms: now.steady_ms });
            job.run = run;
            let is_hopeless = watch.has_silent_node() || has_lost_patience;
            if is_hopeless {
                job.decision = Decision::Spare(Spared::Stale);
            }
            !is_hopeless
        });
        self.queue = None;
        self.choose_stage(now);
    }

    pub fn after_asking(&mut self, queue: Queue, now: Now) {
        self.queue = Some(queue);
        self.choose_stage(now);
    }

    /// Ends the pass, because the store or Slurm could not be asked.
    pub fn after_failing(&mut self) {
        self.spare_waiting(Spared::ActionFailed, |_| true);
        self.stage = Stage::Reading;
    }

    pub fn after_deed(&mut self, outcome: Outcome, now: Now) {
        let Stage::Acting(index, act) = &mut self.stage else { return };
        act.after(outcome);
        let (job, watch) = (&mut self.jobs[*index], &self.waiting[index]);
        // The store may have kept the pass waiting since it looked.
        if matches!(act.deed(), Some(Deed::Mail | Deed::Cancel)) && !watch.is_fresh(now.steady_ms) {
            act.give_up(Spared::Stale);
        }
        if let Decision::Warn(evidence) = &mut job.decision {
            evidence.delay_ms = now.steady_ms - watch.arrived_after_ms().unwrap_or(0);
        }
        if act.deed().is_none() {
            job.decision = act.failure.map_or(job.decision, Decision::Spare);
            self.waiting.remove(index);
            self.last_act_ms = now.steady_ms;
            self.choose_stage(now);
        }
    }

    fn spare_waiting(&mut self, why: Spared, is_meant: fn(&Judged) -> bool) {
        self.waiting.retain(|&index, _| {
            let job = &mut self.jobs[index];
            let is_spared = is_meant(job);
            if is_spared {
                job.decision = Decision::Spare(why);
            }
            !is_spared
        });
    }

    /// The index of a job whose data is good enough to act on.
    fn ready(&self, now: Now) -> Option<usize> {
        let (cancels, others): (Vec<_>, Vec<_>) =
            self.waiting.iter().partition(|(index, _)| is_cancel(&self.jobs[**index]));
        let next_cancel =
            cancels.first().filter(|(_, watch)| watch.arrived_after_ms() >= Some(self.last_act_ms));
        let mut candidates = others.iter().chain(next_cancel);
        candidates.find(|(_, watch)| watch.is_fresh(now.steady_ms)).map(|(index, _)| **index)
    }

    /// Goes on to the next job that is ready, and still has the same thing due.
    fn choose_stage(&mut self, now: Now) {
        if self.cancels_left == 0 {
            self.spare_waiting(Spared::PassIsFull, is_cancel);
        }
        self.stage = loop {
            let Some(index) = self.ready(now) else { break Stage::Reading };
            let Some(queue) = &self.queue else { break Stage::Asking };
            let job = &mut self.jobs[index];
            let (before, was_cancel) = (discriminant(&job.decision), is_cancel(job));
            *job = self.terms.judge(job.run.clone(), queue, now.wall_ms);
            let is_as_before =
                discriminant(&job.decision) == before || was_cancel && is_cancel(job);
            if is_due(job) && is_as_before {
                self.cancels_left -= usize::from(is_cancel(job));
                break Stage::Acting(index, Act::new(job, now.wall_ms));
            } else if is_due(job) {
                // Whatever else has become due is left to the next pass.
                job.decision = Decision::Spare(Spared::HasChanged);
            }
            self.waiting.remove(&index);
        };
    }
}
