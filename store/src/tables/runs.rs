//! The rows of runs: Slurm's word, with its blanks filled from the stays.

use std::sync::LazyLock;

use gpuacct_analysis::gather::slurm_span;
use gpuacct_analysis::run::RunSummary;
use gpuacct_billing::price::Cost;
use gpuacct_record::{JobFacts, Member, Status};
use gpuacct_units::period::Window;
use gpuacct_units::usage::Usage;
use rusqlite::{Result, Row, params};

use crate::columns::{Code, Columns, from_json, placeholders, to_json};
use crate::names::{Db, LabelId};
use crate::stays::StayRow;
use crate::verdicts::Stored;

pub const COLUMNS: &str = "id, start_ms, end_ms, status, source, borrowed, job_id, cluster,
    observed_ms, slurm_end_s, suspended_s, submit_s, eligible_s, time_limit_s, restart_count,
    array_job_id, array_task_id, het_job_id, het_offset, uid, user, account, partition, qos, wckey,
    state, node_list, gpus, exit_code, cpus, host_memory_bytes, name, summary, is_open, findings, wasted, rank_ms";

/// Applies `$action` to each field that a stay can supply, with its bit in `borrowed`.
macro_rules! borrowable {
    ($action:ident) => {
        $action!(restart_count, 1);
        $action!(uid, 2);
        $action!(user, 4);
        $action!(account, 8);
        $action!(partition, 16);
        $action!(node_list, 32);
        $action!(exit_code, 64);
    };
}

#[derive(Clone, Debug)]
pub struct RunRow {
    /// None until it is saved.
    pub id: Option<i64>,
    pub span: Window,
    pub status: Status,
    pub is_open: bool,
    described_by_slurm: bool,
    borrowed: u8,
    job: JobFacts,
}

impl RunRow {
    /// None if there is nothing to build a run from. `stays` are oldest first.
    pub fn new(id: Option<i64>, facts: Option<&JobFacts>, stays: &[&StayRow]) -> Option<Self> {
        let seen = stays.iter().map(|row| row.sighting.span).reduce(Window::hull);
        let span = match (facts, seen) {
            (Some(facts), Some(seen)) if facts.end_s.is_none() => {
                let slurm = slurm_span(facts);
                Window { end_ms: slurm.end_ms.max(seen.end_ms), ..slurm }
            }
            _ => facts.map(slurm_span).or(seen)?,
        };
        let mut job = facts.cloned().or_else(|| Some(nodes_word(stays.first()?)))?;
        let mut borrowed = 0;
        for row in stays {
            let node = nodes_word(row);
            macro_rules! fill {
                ($field:ident, $bit:literal) => {
                    if job.$field.is_none() && node.$field.is_some() {
                        job.$field = node.$field;
                        borrowed |= $bit;
                    }
                };
            }
            borrowable!(fill);
        }
        let status = status(&job, stays);
        let is_open = !status.is_over() || stays.iter().any(|row| !row.sighting.status.is_over());
        Some(Self { id, span, status, is_open, described_by_slurm: facts.is_some(), borrowed, job })
    }

    /// A later run has this id, so this one is over even if its node is dead and cannot say so.
    pub fn supersede(&mut self) {
        if !self.status.is_over() {
            (self.status, self.is_open) = (Status::Lost, false);
        }
    }

    /// What Slurm itself said, and no more.
    pub fn facts(&self) -> Option<JobFacts> {
        let mut facts = self.described_by_slurm.then(|| self.job.clone())?;
        macro_rules! forget {
            ($field:ident, $bit:literal) => {
                if self.borrowed & $bit != 0 {
                    facts.$field = None;
                }
            };
        }
        borrowable!(forget);
        Some(facts)
    }

    pub fn has_summary(&self) -> bool {
        self.job.summary.is_some()
    }

    pub fn cluster_and_job_id(&self) -> (&str, u32) {
        (&self.job.cluster, self.job.job_id)
    }

    pub fn into_summary(self, usage: Option<Usage>, cost: Option<Cost>) -> RunSummary {
        RunSummary { job: self.job, span: self.span, status: self.status, usage, cost }
    }

    /// Returns the row's id.
    pub fn save(&self, db: &Db, verdict: &Stored) -> Result<i64> {
        static INSERT: LazyLock<String> = LazyLock::new(|| {
            format!("INSERT INTO run ({COLUMNS}) VALUES ({})", placeholders(COLUMNS))
        });
        static UPDATE: LazyLock<String> = LazyLock::new(|| {
            let rest = COLUMNS.trim_start_matches("id,");
            let numbered: Vec<_> =
                (0..rest.split(',').count()).map(|i| format!("?{}", i + 2)).collect();
            format!("UPDATE run SET ({rest}) = ({}) WHERE id = ?1", numbered.join(", "))
        });
        let job = &self.job;
        let gpus = (!job.gpus.is_empty()).then(|| to_json(&job.gpus)).transpose()?;
        let values = params![
            self.id,
            self.span.start_ms,
            self.span.end_ms,
            Code(self.status),
            self.described_by_slurm.then_some(Code(job.source)),
            self.borrowed,
            job.job_id,
            db.label(&job.cluster)?,
            job.observed_ms,
            job.end_s,
            job.suspended_s,
            job.submit_s,
            job.eligible_s,
            job.time_limit_s,
            job.restart_count,
            job.array.map(|task| task.leader_id),
            job.array.map(|task| task.index),
            job.het.map(|component| component.leader_id),
            job.het.map(|component| component.index),
            job.uid,
            db.maybe_label(&job.user)?,
            db.maybe_label(&job.account)?,
            db.maybe_label(&job.partition)?,
            db.maybe_label(&job.qos)?,
            db.maybe_label(&job.wckey)?,
            db.maybe_label(&job.state)?,
            db.maybe_label(&job.node_list)?,
            db.maybe_label(&gpus)?,
            job.exit_code.map(Code),
            job.cpus,
            job.host_memory_bytes,
            job.name,
            job.summary.as_ref().map(to_json).transpose()?,
            self.is_open,
            verdict.findings,
            verdict.wasted,
            verdict.rank_ms,
        ];
        db.run(if self.id.is_some() { &UPDATE } else { &INSERT }, values)?;
        Ok(self.id.unwrap_or_else(|| db.last_insert_rowid()))
    }

    /// Reads [`COLUMNS`].
    pub fn read(db: &Db, row: &Row) -> Result<Self> {
        let mut row = Columns::new(row);
        let id = row.take()?;
        let span = Window { start_ms: row.take()?, end_ms: row.take()? };
        let (status, source, borrowed) = (row.take_code()?, row.take_maybe_code()?, row.take()?);
        let member = |leader_id: Option<u32>, index: Option<u32>| {
            Some(Member { leader_id: leader_id?, index: index? })
        };
        let job = JobFacts {
            start_s: span.start_ms / 1000,
            source: source.unwrap_or_default(),
            job_id: row.take()?,
            cluster: db.text(row.take()?)?,
            observed_ms: row.take()?,
            end_s: row.take()?,
            suspended_s: row.take()?,
            submit_s: row.take()?,
            eligible_s: row.take()?,
            time_limit_s: row.take()?,
            restart_count: row.take()?,
            array: member(row.take()?, row.take()?),
            het: member(row.take()?, row.take()?),
            uid: row.take()?,
            user: db.maybe_text(row.take()?)?,
            account: db.maybe_text(row.take()?)?,
            partition: db.maybe_text(row.take()?)?,
            qos: db.maybe_text(row.take()?)?,
            wckey: db.maybe_text(row.take()?)?,
            state: db.maybe_text(row.take()?)?,
            node_list: db.maybe_text(row.take()?)?,
            gpus: db.maybe_text(row.take()?)?.map_or(Ok(vec![]), |json| from_json(&json))?,
            exit_code: row.take_maybe_code()?,
            cpus: row.take()?,
            host_memory_bytes: row.take()?,
            name: row.take()?,
            summary: row.take::<Option<String>>()?.map(|json| from_json(&json)).transpose()?,
        };
        Ok(Self {
            id,
            span,
            status,
            is_open: row.take()?,
            described_by_slurm: source.is_some(),
            borrowed,
            job,
        })
    }
}

fn nodes_word(row: &StayRow) -> JobFacts {
    let stay = row.sighting.stay.clone();
    JobFacts {
        cluster: stay.cluster,
        job_id: stay.job_id,
        restart_count: stay.restart_count,
        uid: stay.uid,
        user: stay.user,
        account: stay.account,
        partition: stay.partition,
        node_list: stay.node_list,
        exit_code: row.exit_code,
        ..JobFacts::default()
    }
}

/// One node that saw the end is enough: another may be dead and never say so.
fn status(job: &JobFacts, stays: &[&StayRow]) -> Status {
    if job.end_s.is_some() || job.state.is_some() {
        return Status::Ended;
    }
    [Status::Ended, Status::Suspended, Status::Running, Status::Lost]
        .into_iter()
        .find(|&status| stays.iter().any(|row| row.sighting.status == status))
        .unwrap_or(Status::Running)
}

pub fn of_job(db: &Db, cluster: LabelId, job_id: u32) -> Result<Vec<RunRow>> {
    static SELECT: LazyLock<String> =
        LazyLock::new(|| format!("SELECT {COLUMNS} FROM run WHERE job_id = ? AND cluster = ?"));
    db.all(&SELECT, params![job_id, cluster], |row| RunRow::read(db, row))
}

pub fn by_id(db: &Db, id: i64) -> Result<RunRow> {
    static SELECT: LazyLock<String> =
        LazyLock::new(|| format!("SELECT {COLUMNS} FROM run WHERE id = ?"));
    db.prepare_cached(&SELECT)?.query_row([id], |row| RunRow::read(db, row))
}
