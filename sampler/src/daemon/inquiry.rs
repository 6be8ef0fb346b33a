//! When to ask slurmctld about a job, and what to make of the answer.
//!
//! Questions stay off the job's start path and do not multiply with its nodes: only the first two
//! nodes ask as a matter of course. Others ask when they cannot tell what the job holds, or have
//! reason to think that it is suspended or gone.

use anyhow::Result;
use gpuacct_analysis::hostlist;
use gpuacct_record::{Fraction, GpuCount, JobFacts, Record, Status, Stay};
use serde::{Deserialize, Serialize};

use super::job::{Job, Stage};
use crate::bind::{Claim, Resource};
use crate::slurm::Slurm;
use crate::slurm::gres::Table;
use crate::slurm::queue::{Phase, Row};
use crate::spool::Outbox;

/// Two, so that one dead node does not cost the job its name and state.
const REPORTING_NODES: usize = 2;
const FIRST_RETRY_MS: i64 = 100;
const LAST_RETRY_MS: i64 = 60_000;
const MAX_DETAIL_FAILURES: u32 = 10;
const REFRESH_MS: i64 = 3_600_000;
/// slurmctld forgets a job five minutes after its end, by default.
const GIVE_UP_MS: i64 = 900_000;
/// A job with this id that started this much later is another job.
const CLOCK_SLACK_S: i64 = 300;

/// Times are on the boot clock.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Inquiry {
    /// This node passes Slurm's word on.
    reports: bool,
    /// Stays set until the answer comes, so that a new sampler asks again.
    due_ms: Option<i64>,
    asked_ms: i64,
    retry_ms: i64,
    give_up_ms: Option<i64>,
    /// How many times in a row the question for the GPUs' detail has failed.
    detail_failures: u32,
    #[serde(skip)]
    in_flight: bool,
    /// Something happened that the answer on its way may not know of.
    #[serde(skip)]
    ask_again: bool,
}

pub struct Answer {
    row: Option<Row>,
    detail: Result<Option<Vec<Claim>>>,
}

fn is_reporting_node(node: &str, nodes: &[String]) -> bool {
    nodes.iter().position(|name| name == node).is_none_or(|position| position < REPORTING_NODES)
}

impl Inquiry {
    pub fn open(stay: &Stay, now_ms: i64) -> Self {
        let nodes = hostlist::expand(stay.node_list.as_deref().unwrap_or("")).unwrap_or_default();
        let reports = is_reporting_node(&stay.node, &nodes);
        Self { reports, due_ms: reports.then_some(now_ms), asked_ms: now_ms, ..Self::default() }
    }

    /// Now and then: to pass on a changed time limit, or to make sure of a job that has no step
    /// whose end would show.
    pub fn keep_up(&mut self, has_anchor: bool, now_ms: i64) {
        if (self.reports || !has_anchor) && now_ms - self.asked_ms >= REFRESH_MS {
            self.hurry(now_ms);
        }
    }

    pub fn ask_by(&mut self, time_ms: i64) {
        self.ask_again |= self.in_flight;
        self.due_ms = Some(self.due_ms.map_or(time_ms, |due_ms| due_ms.min(time_ms)));
    }

    /// Asks now, unless a question is on its way or waiting for a retry.
    pub fn hurry(&mut self, now_ms: i64) {
        if !self.in_flight && self.retry_ms == 0 {
            self.ask_by(now_ms);
        }
    }

    pub fn refresh(&mut self, now_ms: i64) {
        if self.reports {
            self.ask_by(now_ms);
        }
    }

    /// Slurm shows the final state only once every epilog has returned.
    pub fn job_closed(&mut self, now_ms: i64) {
        (self.due_ms, self.retry_ms, self.give_up_ms) = (None, 0, Some(now_ms + GIVE_UP_MS));
        self.refresh(now_ms + FIRST_RETRY_MS);
    }

    pub fn node_rebooted(&mut self, now_ms: i64) {
        if self.give_up_ms.is_some() {
            self.job_closed(now_ms);
        }
    }

    pub fn wake_ms(&self) -> i64 {
        self.due_ms.filter(|_| !self.in_flight).unwrap_or(i64::MAX)
    }

    /// Whether the caller should ask now.
    pub fn claim(&mut self, now_ms: i64) -> bool {
        let is_due = self.wake_ms() <= now_ms;
        if is_due {
            (self.in_flight, self.asked_ms) = (true, now_ms);
        }
        is_due
    }

    pub fn retries_detail(&self) -> bool {
        (1..MAX_DETAIL_FAILURES).contains(&self.detail_failures)
    }

    pub fn is_idle(&self) -> bool {
        self.due_ms.is_none() && !self.in_flight
    }

    fn retry(&mut self, now_ms: i64) {
        self.retry_ms = (self.retry_ms * 2).clamp(2 * FIRST_RETRY_MS, LAST_RETRY_MS);
        let is_hopeless = self.give_up_ms.is_some_and(|give_up_ms| now_ms >= give_up_ms);
        self.due_ms = (!is_hopeless).then_some(now_ms + self.retry_ms);
    }
}

/// Blocks. With `prolog_gpus`, it also finds out what the job holds on `node`.
pub fn ask(
    slurm: &Slurm,
    job_id: u32,
    node: &str,
    prolog_gpus: Option<usize>,
) -> Result<Box<Answer>> {
    let row = slurm.job(job_id)?;
    let is_wanted = |row: &Row| {
        matches!(row.phase, Phase::Running | Phase::Suspended)
            && prolog_gpus.is_some_and(|count| !row.holds_exactly(count))
    };
    let detail =
        if row.as_ref().is_some_and(is_wanted) { slurm.claims(job_id, node) } else { Ok(None) };
    Ok(Box::new(Answer { row, detail }))
}

impl Job {
    pub fn hear(
        &mut self,
        answer: Result<Box<Answer>>,
        table: Option<&Table>,
        now_ms: i64,
        outbox: &mut Outbox,
    ) {
        self.inquiry.in_flight = false;
        let ask_again = std::mem::take(&mut self.inquiry.ask_again);
        let Answer { row, detail } = match answer {
            Ok(answer) => *answer,
            Err(error) => {
                if self.inquiry.retry_ms == 0 {
                    log::warn!(
                        "cannot ask Slurm about job {}, and will try again: {error:#}",
                        self.key().0
                    );
                }
                return self.inquiry.retry(now_ms);
            }
        };
        self.inquiry.due_ms = ask_again.then_some(now_ms);
        match row {
            Some(row) if self.is_described_by(&row) => {
                self.hear_of_this_run(row, detail, table, now_ms, outbox)
            }
            // A requeue shows while this node's epilog is still to come.
            Some(row) if row.phase == Phase::Completing && self.stage != Stage::Closed => {
                self.inquiry.retry(now_ms);
            }
            other => {
                let restarts = other.and_then(|row| row.facts.restart_count);
                if restarts.zip(self.meter.stay.restart_count).is_some_and(|(now, then)| now > then)
                {
                    self.note_requeue(now_ms, outbox);
                }
                self.claims_are_final |= !self.had_prolog;
                // Asking again would not help.
                self.inquiry.retry_ms = LAST_RETRY_MS;
                self.fade(Status::Lost, now_ms);
            }
        }
    }

    fn is_described_by(&self, Row { phase, facts, nodes, .. }: &Row) -> bool {
        let stay = &self.meter.stay;
        let agree =
            |known: Option<u32>, told: Option<u32>| known.zip(told).is_none_or(|(a, b)| a == b);
        let started_in_time = stay.slurm_start_s.is_none_or(|s| facts.start_s <= s + CLOCK_SLACK_S);
        // While a job completes, squeue lists only the nodes that are still at it.
        let ran_here = *phase == Phase::Completing || nodes.contains(&stay.node);
        *phase != Phase::Waiting
            && agree(stay.restart_count, facts.restart_count)
            && agree(stay.uid, facts.uid)
            && started_in_time
            && ran_here
    }

    fn hear_of_this_run(
        &mut self,
        row: Row,
        detail: Result<Option<Vec<Claim>>>,
        table: Option<&Table>,
        now_ms: i64,
        outbox: &mut Outbox,
    ) {
        let phase = row.phase;
        if phase == Phase::Completing {
            return self.inquiry.retry(now_ms);
        }
        if self.needs_detail(table) {
            if let Some(error) = detail.as_ref().err().filter(|_| self.inquiry.detail_failures == 0)
            {
                log::warn!("job {} may be measured only in part: {error:#}", self.key().0);
            }
            self.inquiry.detail_failures =
                if detail.is_ok() { 0 } else { self.inquiry.detail_failures + 1 };
            self.settle_claims(&row, detail.ok().flatten());
        }
        let is_early_node = is_reporting_node(&self.meter.stay.node, &row.nodes);
        let facts = self.facts_from(row, table);
        self.inquiry.reports = is_early_node && !(self.claims.is_empty() && facts.gpus.is_empty());
        self.adopt(&facts);
        if self.inquiry.reports {
            outbox.push(Record::Job(facts.clone()));
        }
        self.facts = Some(facts);

        match (phase, self.stage) {
            (Phase::Done, _) => {
                // Nothing is left to learn, or to pass on.
                (self.inquiry.reports, self.inquiry.due_ms) = (false, None);
                self.fade(Status::Lost, now_ms);
            }
            (_, stage) if stage == Stage::Closed || self.inquiry.retries_detail() => {
                self.inquiry.retry(now_ms)
            }
            _ => {
                if phase == Phase::Suspended {
                    self.confirm_suspension();
                }
                self.inquiry.retry_ms = 0;
            }
        }
    }

    /// The prolog shows a share as a whole GPU, so without the detail the counts decide.
    fn settle_claims(&mut self, row: &Row, detail: Option<Vec<Claim>>) {
        (self.claims_are_final, self.needs_binding) = (true, true);
        if let Some(mut detail) = detail {
            for claim in &mut detail {
                let same = self.claims.iter().find(|known| known.number == claim.number);
                claim.uuid = same.and_then(|known| known.uuid.clone());
            }
            self.claims = detail;
            return;
        }
        let share =
            Resource::SHARES.into_iter().find_map(|(r, name)| Some((r, row.count_per_node(name)?)));
        if let Some((resource, total)) = share {
            let count = total / self.claims.len().max(1) as u32;
            self.claims
                .iter_mut()
                .for_each(|claim| (claim.resource, claim.count) = (resource, count));
        }
    }

    /// A share is a known amount of GPU only on this node, and only if its cards are cut alike.
    fn facts_from(&self, row: Row, table: Option<&Table>) -> JobFacts {
        let share = Resource::SHARES.into_iter().find_map(|(resource, name)| {
            let mut rows = resource.rows(table?).iter().filter(|row| row.count > 0);
            let first = rows.next()?;
            let is_uniform = rows.all(|r| (r.count, &r.gpu_type) == (first.count, &first.gpu_type));
            let amount = Fraction { parts: row.count_per_node(name)?, of: first.count };
            (is_uniform && row.nodes.len() == 1)
                .then(|| GpuCount { gpu_type: first.gpu_type.clone(), amount })
        });
        let mut facts = row.facts;
        if facts.gpus.is_empty() {
            facts.gpus.extend(share);
        }
        if !self.meter.stay.cluster.is_empty() {
            facts.cluster.clone_from(&self.meter.stay.cluster);
        }
        facts
    }

    /// Fills in what no prolog told.
    fn adopt(&mut self, facts: &JobFacts) {
        let (stay, facts) = (&mut self.meter.stay, facts.clone());
        stay.slurm_start_s = Some(facts.start_s);
        if !self.had_prolog {
            (stay.cluster, stay.restart_count, stay.uid) =
                (facts.cluster, facts.restart_count, facts.uid);
            (stay.user, stay.account) = (facts.user, facts.account);
            (stay.partition, stay.node_list) = (facts.partition, facts.node_list);
        }
    }

    /// slurmctld keeps nothing of a requeued run, so its end stays the node's.
    fn note_requeue(&mut self, now_ms: i64, outbox: &mut Outbox) {
        let known = self.facts.take().filter(|_| self.inquiry.reports && !self.claims.is_empty());
        if let Some(facts) = known {
            let observed_ms = self.meter.wall_ms(self.meter.end_ms.unwrap_or(now_ms));
            outbox.push(Record::Job(JobFacts {
                state: Some("REQUEUED".into()),
                observed_ms,
                ..facts
            }));
        }
    }
}
