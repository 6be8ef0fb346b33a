//! What to ask slurmctld about a job, and what to make of the answer.

use gpuacct_record::{CLOCK_SLACK_S, Fraction, GpuCount, JobFacts, Record, Status};

use gpuacct_units::millis::BootMs;

use super::inquiry::REPORTING_NODES;
use super::job::{Job, Stage};
use crate::slurm::round::{Answer, Question};
use crate::spool::Outbox;
use gpuacct_slurm::gres::Table;
use gpuacct_slurm::gres::{Claim, Resource};
use gpuacct_slurm::squeue::{JobRow, Phase};

impl Job {
    pub fn question(&self, table: Option<&Table>) -> Question {
        let known_gpus = self.needs_detail(table).then_some(self.claims.len());
        let is_plain = self.had_prolog && self.stage == Stage::Running && !self.looked_suspended;
        let wants_row = self.inquiry.reports || !is_plain || known_gpus.is_none();
        Question { job_id: self.key().job_id, wants_row, known_gpus }
    }

    pub fn apply_answer(
        &mut self,
        answer: Result<Answer, String>,
        table: Option<&Table>,
        now_ms: BootMs,
        outbox: &mut Outbox,
    ) {
        self.inquiry.returned();
        let (row, detail) = match answer {
            Ok(Answer::Row(row, detail)) => (Some(*row), detail),
            Ok(Answer::Forgotten) => (None, Ok(None)),
            Ok(Answer::Claims(claims)) => {
                self.inquiry.detail_failures = 0;
                self.inquiry.succeeded();
                return self.adopt_claims(claims);
            }
            Err(error) => {
                if !self.inquiry.is_retrying() {
                    log::warn!(
                        "cannot ask Slurm about job {}, and will try again: {error}",
                        self.key().job_id
                    );
                }
                return self.inquiry.retry(now_ms);
            }
        };
        match row {
            Some(row) if self.is_described_by(&row) => {
                self.apply_row(row, detail, table, now_ms, outbox)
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
                self.inquiry.stop_hurrying();
                self.await_epilog(Status::Lost, now_ms);
            }
        }
    }

    fn is_described_by(&self, JobRow { phase, facts, nodes, .. }: &JobRow) -> bool {
        let stay = &self.meter.stay;
        let agree =
            |known: Option<u32>, told: Option<u32>| known.zip(told).is_none_or(|(a, b)| a == b);
        // A job with this id that started much later is another job.
        let started_in_time = stay.slurm_start_s.is_none_or(|s| facts.start_s <= s + CLOCK_SLACK_S);
        // While a job completes, squeue lists only the nodes that are still at it.
        let ran_here = *phase == Phase::Completing || nodes.contains(&stay.node);
        *phase != Phase::Waiting
            && agree(stay.restart_count, facts.restart_count)
            && agree(stay.uid, facts.uid)
            && started_in_time
            && ran_here
    }

    fn apply_row(
        &mut self,
        row: JobRow,
        detail: Result<Option<Vec<Claim>>, String>,
        table: Option<&Table>,
        now_ms: BootMs,
        outbox: &mut Outbox,
    ) {
        let phase = row.phase;
        if phase == Phase::Completing {
            // The list of nodes is shrinking, so only a job of one node has counts to go by.
            if self.needs_detail(table)
                && self.meter.stay.node_list.as_ref() == Some(&self.meter.stay.node)
            {
                let nodes = vec![self.meter.stay.node.clone()];
                self.settle_by_counts(&row.on(nodes), table);
            }
            return self.inquiry.retry(now_ms);
        }
        if let Some(error) = detail.as_ref().err().filter(|_| self.inquiry.detail_failures == 0) {
            log::warn!("job {} may be measured only in part: {error}", self.key().job_id);
        }
        if self.needs_detail(table) {
            self.inquiry.detail_failures =
                if detail.is_ok() { 0 } else { self.inquiry.detail_failures + 1 };
        }
        match detail {
            // Even where the kernel has answered first, so that the two are compared.
            Ok(Some(claims)) => {
                self.causes.unanswered = None;
                self.adopt_claims(claims);
            }
            // What the cards did is kept until the next try.
            Err(_) if self.inquiry.retries_detail() && self.inquiry.detail_failures < 3 => {}
            _ if self.needs_detail(table) => self.settle_by_counts(&row, table),
            _ => {}
        }
        let position = row.nodes.iter().position(|name| *name == self.meter.stay.node);
        let is_early_node = position.is_none_or(|position| position < REPORTING_NODES);
        let facts = self.facts_from(row, table);
        self.inquiry.reports = is_early_node && !(self.claims.is_empty() && facts.gpus.is_empty());
        self.adopt(&facts);
        if self.inquiry.reports {
            outbox.push(Record::Job(facts.clone()));
        }
        self.facts = Some(facts);

        match (phase, self.stage) {
            (Phase::Done, _) => {
                self.inquiry.finish();
                self.await_epilog(Status::Lost, now_ms);
            }
            (_, stage) if stage == Stage::Closed || self.inquiry.retries_detail() => {
                self.inquiry.retry(now_ms)
            }
            _ => {
                if phase == Phase::Suspended {
                    self.confirm_suspension();
                }
                self.inquiry.succeeded();
            }
        }
    }

    /// Settles the claims without Slurm's detail. The prolog shows a share as a whole GPU, so the
    /// row's counts decide.
    fn settle_by_counts(&mut self, row: &JobRow, table: Option<&Table>) {
        self.claims_are_final = true;
        self.needs_binding = true;
        let allocated: u32 = row.facts.gpus.iter().map(|count| count.amount.parts).sum();
        let may_hold_more = !self.had_prolog || table.is_some_and(Table::has_several_types);
        if may_hold_more && allocated as usize > self.claims.len() * row.nodes.len() {
            self.causes.unanswered =
                Some("Slurm did not say in time whether the job held further GPUs here".into());
        }
        let share =
            Resource::SHARES.into_iter().find_map(|(r, name)| Some((r, row.count_per_node(name)?)));
        if let Some((resource, total)) = share {
            let count = total / self.claims.len().max(1) as u32;
            for claim in &mut self.claims {
                claim.resource = resource;
                claim.count = count;
            }
        }
    }

    /// The facts to pass on. A share is a known amount of GPU only on this node, and only if its cards are cut alike.
    fn facts_from(&self, row: JobRow, table: Option<&Table>) -> JobFacts {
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
        // This node may be unable to look the user up, while the prolog was told by slurmctld.
        facts.user = self.meter.stay.user.clone().or(facts.user);
        if !self.meter.stay.cluster.is_empty() {
            facts.cluster.clone_from(&self.meter.stay.cluster);
        }
        facts
    }

    /// Fills in what no prolog told.
    fn adopt(&mut self, facts: &JobFacts) {
        let stay = &mut self.meter.stay;
        stay.slurm_start_s = Some(facts.start_s);
        if !self.had_prolog {
            stay.cluster.clone_from(&facts.cluster);
            stay.restart_count = facts.restart_count;
            stay.uid = facts.uid;
            stay.user.clone_from(&facts.user);
            stay.account.clone_from(&facts.account);
            stay.partition.clone_from(&facts.partition);
            stay.node_list.clone_from(&facts.node_list);
            self.report_soon();
        }
    }

    /// Records a requeue. slurmctld keeps nothing of such a run, so its end stays the node's.
    fn note_requeue(&mut self, now_ms: BootMs, outbox: &mut Outbox) {
        let known = self.facts.take().filter(|_| self.inquiry.reports && !self.claims.is_empty());
        if let Some(facts) = known {
            let observed_ms = self.meter.wall_ms(self.meter.end_ms.unwrap_or(now_ms.0));
            outbox.push(Record::Job(JobFacts {
                state: Some("REQUEUED".into()),
                observed_ms,
                ..facts
            }));
        }
    }
}
