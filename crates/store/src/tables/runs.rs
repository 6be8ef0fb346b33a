//! The rows of runs: what Slurm said, with its blanks filled from the stays.

use std::ops::RangeInclusive;
use std::sync::{LazyLock, OnceLock};

use gpuacct_analysis::gather::slurm_span;
use gpuacct_analysis::run::RunSummary;
use gpuacct_billing::price::Cost;
use gpuacct_record::{
    ExitCode, FactsSource, JobFacts, Member, Provenance, Shares, Status, Summary,
};
use gpuacct_units::known::Kind;
use gpuacct_units::period::Window;
use gpuacct_units::usage::Usage;
use rusqlite::{Params, Result, Row, named_params, params_from_iter};

use super::columns::{Code, Columns, Json, columns, from_json, insert_sql, to_json};
use super::known_names;
use super::labels::LabelId;
use super::stays::{Extent, StayRow};
use crate::db::Db;

columns! {
    /// The columns that every scan reads, in some form.
    pub struct RunColumns {
        id: Option<i64>,
        start_ms: i64,
        end_ms: i64,
        job_id: u32,
        cluster: LabelId,
        suspended_s: Option<u64>,
        array_job_id: Option<u32>,
        array_task_id: Option<u32>,
        het_job_id: Option<u32>,
        het_offset: Option<u32>,
        uid: Option<u32>,
        user: Option<LabelId>,
        account: Option<LabelId>,
        partition: Option<LabelId>,
        qos: Option<LabelId>,
        wckey: Option<LabelId>,
        state: Option<LabelId>,
        cpus: Option<u32>,
        host_memory_bytes: Option<u64>,
        name: Option<String>,
        is_open: bool,
        earlier: Option<String>,
        other_tres: Option<LabelId>,
    }
}

columns! {
    /// The others, which only a list of runs needs.
    #[derive(Clone)]
    pub struct FurtherColumns {
        status: Code<Status>,
        source: Option<Code<FactsSource>>,
        borrowed: u8,
        observed_ms: i64,
        slurm_end_s: Option<i64>,
        submit_s: Option<i64>,
        eligible_s: Option<i64>,
        time_limit_s: Option<u64>,
        restart_count: Option<u32>,
        node_list: Option<LabelId>,
        gpus: Option<LabelId>,
        exit_code: Option<Code<ExitCode>>,
        summary: Option<Json<Summary>>,
        provenance: Code<Provenance>,
        billing: Option<u32>,
        shares: Option<Json<Shares>>,
    }
}

/// What to select for [`RunRow::read`].
fn names() -> Vec<&'static str> {
    [RunColumns::NAMES, FurtherColumns::NAMES].concat()
}

columns! {
    struct FindingColumns {
        findings: u32,
        wasted: Option<Vec<u8>>,
        rank_ms: Option<u64>,
        margins: Option<Vec<u8>>,
    }
}

/// The findings that are stored with a run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PackedFindings {
    /// A bit for each finding.
    pub ids: u32,
    /// The GPU time that each cause of waste took, packed.
    pub wasted: Option<Vec<u8>>,
    /// The GPU time by which it ranks among the wasteful runs.
    pub rank_ms: Option<u64>,
    /// How near it came to each threshold, packed.
    pub margins: Option<Vec<u8>>,
}

impl PackedFindings {
    fn read(columns: &mut Columns) -> Result<Self> {
        let FindingColumns { findings, wasted, rank_ms, margins } = FindingColumns::read(columns)?;
        Ok(Self { ids: findings, wasted, rank_ms, margins })
    }

    fn columns(self) -> FindingColumns {
        let Self { ids, wasted, rank_ms, margins } = self;
        FindingColumns { findings: ids, wasted, rank_ms, margins }
    }
}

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

/// One attempt of a job.
#[derive(Clone, Debug)]
pub struct RunRow {
    /// None until it is saved.
    pub id: Option<i64>,
    pub span: Window,
    pub status: Status,
    /// It can still change: it is not over, or one of its nodes has not said so.
    pub is_open: bool,
    described_by_slurm: bool,
    /// A bit for each field of `job` that came from a stay and not from Slurm.
    borrowed: u8,
    job: JobFacts,
}

impl RunRow {
    /// A run from Slurm's facts and its stays, the oldest first. None if there are neither.
    pub fn new(id: Option<i64>, facts: Option<&JobFacts>, stays: &[&StayRow]) -> Option<Self> {
        let seen = stays.iter().map(|row| row.sighting.span).reduce(Window::hull);
        let span = match (facts, seen) {
            (Some(facts), Some(seen)) if facts.end_s.is_none() => {
                let slurm = slurm_span(facts);
                Window { end_ms: slurm.end_ms.max(seen.end_ms), ..slurm }
            }
            _ => facts.map(slurm_span).or(seen)?,
        };
        let mut job = facts.cloned().or_else(|| Some(facts_from_stay(stays.first()?)))?;
        let mut borrowed = 0;
        for row in stays {
            let node = facts_from_stay(row);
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
        let statuses: Vec<_> = stays.iter().map(|row| row.sighting.status).collect();
        let status = status(&job, &statuses);
        let is_open = is_open(&job, &statuses);
        Some(Self { id, span, status, is_open, described_by_slurm: facts.is_some(), borrowed, job })
    }

    /// The same run after more news from its nodes. None if that changes its status.
    pub fn gone_on(&self, extent: &Extent) -> Option<Self> {
        let is_alike = status(&self.job, &extent.statuses) == self.status;
        let end_ms = match self.job.end_s {
            Some(_) => self.span.end_ms,
            None if self.described_by_slurm => slurm_span(&self.job).end_ms.max(extent.end_ms),
            None => extent.end_ms,
        };
        let is_open = is_open(&self.job, &extent.statuses);
        is_alike.then(|| Self { span: Window { end_ms, ..self.span }, is_open, ..self.clone() })
    }

    /// Whether a stay agrees with all that the run has from its stays, and has nothing to add.
    pub fn learns_nothing_from(&self, stay: &StayRow) -> bool {
        let node = facts_from_stay(stay);
        macro_rules! check {
            ($field:ident, $bit:literal) => {
                let is_slurms = self.job.$field.is_some() && self.borrowed & $bit == 0;
                if node.$field.is_some() && node.$field != self.job.$field && !is_slurms {
                    return false;
                }
            };
        }
        borrowable!(check);
        true
    }

    /// Slurm's facts, with their blanks filled from the stays.
    pub fn job(&self) -> &JobFacts {
        &self.job
    }

    /// Ends the run because a later one has its job id. Its node may be dead and unable to say so.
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

    pub fn cluster(&self) -> &str {
        &self.job.cluster
    }

    pub fn job_id(&self) -> u32 {
        self.job.job_id
    }

    /// The summary lacks its program.
    pub fn into_summary(self, usage: Option<Usage>, cost: Option<Cost>) -> RunSummary {
        RunSummary {
            job: self.job,
            span: self.span,
            status: self.status,
            usage,
            cost,
            program: None,
        }
    }

    /// Inserts or updates the row, and returns its id.
    pub fn save(&self, db: &Db, findings: PackedFindings) -> Result<i64> {
        static INSERT: LazyLock<String> =
            LazyLock::new(|| insert_sql("run", &[&names(), FindingColumns::NAMES].concat()));
        static UPDATE: LazyLock<String> = LazyLock::new(|| {
            let numbered = [&names(), FindingColumns::NAMES].concat().into_iter().zip(1..);
            let after_id = numbered.skip(1).map(|(name, number)| format!("{name} = ?{number}"));
            format!("UPDATE run SET {} WHERE id = ?1", after_id.collect::<Vec<_>>().join(", "))
        });
        let (run, further) = self.columns(db)?;
        for (kind, label) in [
            (Kind::User, run.user),
            (Kind::Account, run.account),
            (Kind::Partition, run.partition),
            (Kind::Qos, run.qos),
            (Kind::Cluster, Some(run.cluster)),
            (Kind::Wckey, run.wckey),
            (Kind::Tres, run.other_tres),
        ] {
            known_names::note(db, kind, label)?;
        }
        known_names::note_uid(db, run.uid)?;
        let findings = findings.columns();
        let values = run.values().into_iter().chain(further.values()).chain(findings.values());
        db.run(if self.id.is_some() { &UPDATE } else { &INSERT }, params_from_iter(values))?;
        Ok(self.id.unwrap_or_else(|| db.last_row_id()))
    }

    fn columns(&self, db: &Db) -> Result<(RunColumns, FurtherColumns)> {
        let job = &self.job;
        let run = RunColumns {
            id: self.id,
            start_ms: self.span.start_ms,
            end_ms: self.span.end_ms,
            is_open: self.is_open,
            cluster: db.label(&job.cluster)?,
            suspended_s: job.suspended_s,
            uid: job.uid,
            cpus: job.cpus,
            host_memory_bytes: job.host_memory_bytes,
            job_id: job.job_id,
            array_job_id: job.array.map(|task| task.leader_id),
            array_task_id: job.array.map(|task| task.index),
            het_job_id: job.het.map(|component| component.leader_id),
            het_offset: job.het.map(|component| component.index),
            user: db.maybe_label(&job.user)?,
            account: db.maybe_label(&job.account)?,
            partition: db.maybe_label(&job.partition)?,
            qos: db.maybe_label(&job.qos)?,
            wckey: db.maybe_label(&job.wckey)?,
            state: db.maybe_label(&job.state)?,
            name: job.name.clone(),
            earlier: (!job.earlier.is_empty()).then(|| to_json(&job.earlier)).transpose()?,
            other_tres: db.maybe_label(&job.other_tres)?,
        };
        let gpus = (!job.gpus.is_empty()).then(|| to_json(&job.gpus)).transpose()?;
        let further = FurtherColumns {
            status: Code(self.status),
            source: self.described_by_slurm.then_some(Code(job.source)),
            borrowed: self.borrowed,
            observed_ms: job.observed_ms,
            slurm_end_s: job.end_s,
            submit_s: job.submit_s,
            eligible_s: job.eligible_s,
            time_limit_s: job.time_limit_s,
            restart_count: job.restart_count,
            node_list: db.maybe_label(&job.node_list)?,
            gpus: db.maybe_label(&gpus)?,
            exit_code: job.exit_code.map(Code),
            summary: job.summary.map(Json),
            provenance: Code(job.provenance),
            billing: job.billing,
            shares: job.shares.clone().map(Json),
        };
        Ok((run, further))
    }

    fn read(db: &Db, row: &Row) -> Result<Self> {
        let mut columns = Columns::new(row);
        Self::of(db, RunColumns::read(&mut columns)?, FurtherColumns::read(&mut columns)?)
    }

    /// The run that has these values in its row.
    pub fn of(db: &Db, row: RunColumns, further: FurtherColumns) -> Result<Self> {
        let member = |leader_id: Option<u32>, index: Option<u32>| {
            Some(Member { leader_id: leader_id?, index: index? })
        };
        let job = JobFacts {
            start_s: row.start_ms / 1000,
            source: further.source.map(|Code(source)| source).unwrap_or_default(),
            cluster: db.text(row.cluster)?,
            end_s: further.slurm_end_s,
            observed_ms: further.observed_ms,
            suspended_s: row.suspended_s,
            submit_s: further.submit_s,
            eligible_s: further.eligible_s,
            time_limit_s: further.time_limit_s,
            restart_count: further.restart_count,
            uid: row.uid,
            cpus: row.cpus,
            host_memory_bytes: row.host_memory_bytes,
            job_id: row.job_id,
            array: member(row.array_job_id, row.array_task_id),
            het: member(row.het_job_id, row.het_offset),
            user: db.maybe_text(row.user)?,
            account: db.maybe_text(row.account)?,
            partition: db.maybe_text(row.partition)?,
            qos: db.maybe_text(row.qos)?,
            wckey: db.maybe_text(row.wckey)?,
            state: db.maybe_text(row.state)?,
            node_list: db.maybe_text(further.node_list)?,
            gpus: further.gpus.map_or(Ok(vec![]), |id| db.gpus(id))?,
            exit_code: further.exit_code.map(|Code(code)| code),
            name: row.name,
            summary: further.summary.map(|Json(summary)| summary),
            earlier: row.earlier.map_or(Ok(vec![]), |json| from_json(&json))?,
            provenance: further.provenance.0,
            billing: further.billing,
            other_tres: db.maybe_text(row.other_tres)?,
            shares: further.shares.map(|Json(shares)| shares),
        };
        Ok(Self {
            id: row.id,
            span: Window { start_ms: row.start_ms, end_ms: row.end_ms },
            status: further.status.0,
            is_open: row.is_open,
            described_by_slurm: further.source.is_some(),
            borrowed: further.borrowed,
            job,
        })
    }
}

/// What a node knows about the job that it ran.
fn facts_from_stay(row: &StayRow) -> JobFacts {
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

/// A run's status. One node that saw the end is enough: another may be dead and never say so.
fn status(job: &JobFacts, of_stays: &[Status]) -> Status {
    if job.end_s.is_some() || job.state.is_some() {
        return Status::Ended;
    }
    [Status::Ended, Status::Suspended, Status::Running, Status::Lost]
        .into_iter()
        .find(|status| of_stays.contains(status))
        .unwrap_or(Status::Running)
}

/// Whether more is to come. Once sacct has the run's end, a node that is silent may well be dead.
fn is_open(job: &JobFacts, of_stays: &[Status]) -> bool {
    let is_final = job.source == FactsSource::Sacct && job.end_s.is_some();
    !status(job, of_stays).is_over() || !is_final && of_stays.iter().any(|it| !it.is_over())
}

fn select(condition: &str) -> String {
    format!("SELECT {} FROM run WHERE {condition}", names().join(", "))
}

/// A query for whole runs. Its SQL is put together once.
pub struct Query {
    condition: &'static str,
    sql: OnceLock<String>,
}

impl Query {
    pub const fn new(condition: &'static str) -> Self {
        Self { condition, sql: OnceLock::new() }
    }

    pub fn all(&self, db: &Db, values: impl Params) -> Result<Vec<RunRow>> {
        db.all(self.sql.get_or_init(|| select(self.condition)), values, |row| RunRow::read(db, row))
    }
}

pub fn by_id(db: &Db, id: i64) -> Result<RunRow> {
    static SELECT: LazyLock<String> = LazyLock::new(|| select("id = ?"));
    db.one(&SELECT, [id], |row| RunRow::read(db, row))
}

/// Adds to `runs` the runs of these stays that it lacks.
pub fn add_those_of(db: &Db, stays: &[StayRow], runs: &mut Vec<RunRow>) -> Result<()> {
    for id in stays.iter().filter_map(|row| row.run) {
        if runs.iter().all(|run| run.id != Some(id)) {
            runs.push(by_id(db, id)?);
        }
    }
    Ok(())
}

/// When the first of the open runs started, from `from_ms` on.
pub fn first_open_start_ms(db: &Db, from_ms: i64) -> Result<Option<i64>> {
    let sql = "SELECT min(start_ms) FROM run INDEXED BY open_run WHERE is_open AND start_ms >= ?";
    db.one(sql, [from_ms], |row| row.get(0))
}

/// The highest id of any run, or 0.
pub fn last_id(db: &Db) -> Result<i64> {
    db.one("SELECT coalesce(max(id), 0) FROM run", [], |row| row.get(0))
}

pub fn findings(db: &Db, id: Option<i64>) -> Result<PackedFindings> {
    static SELECT: LazyLock<String> = LazyLock::new(|| {
        format!("SELECT {} FROM run WHERE id = ?", FindingColumns::NAMES.join(", "))
    });
    db.one(&SELECT, [id], |row| PackedFindings::read(&mut Columns::new(row)))
}

/// A row of `run`, any part of which may be damaged.
pub struct UncheckedRun {
    pub id: i64,
    pub run: Result<RunRow>,
    pub findings: Result<PackedFindings>,
}

/// Cuts the ids from `last` downwards into short ranges, as many as a step of work could get through.
/// There are none once no run is left.
pub fn batches_down_from(db: &Db, last: i64) -> Result<Vec<RangeInclusive<i64>>> {
    const IDS: i64 = 100;
    const BATCHES: usize = 1_000;
    let sql = "SELECT coalesce(max(id), 0) FROM run WHERE id <= ?";
    let last: i64 = db.one(sql, [last], |row| row.get(0))?;
    let ends = (1..=last).rev().step_by(IDS as usize).take(BATCHES);
    Ok(ends.map(|end| (end - IDS + 1).max(1)..=end).collect())
}

/// The runs with these ids, the last first.
pub fn among(db: &Db, ids: &RangeInclusive<i64>) -> Result<Vec<UncheckedRun>> {
    static SELECT: LazyLock<String> = LazyLock::new(|| {
        let names = [&names(), FindingColumns::NAMES].concat().join(", ");
        format!("SELECT {names} FROM run WHERE id BETWEEN ? AND ? ORDER BY id DESC")
    });
    db.all(&SELECT, [ids.start(), ids.end()], |row| {
        let mut columns = Columns::new(row);
        columns.skip(RunColumns::NAMES.len() + FurtherColumns::NAMES.len());
        let findings = PackedFindings::read(&mut columns);
        Ok(UncheckedRun { id: row.get(0)?, run: RunRow::read(db, row), findings })
    })
}

/// Replaces a run's findings. It writes nothing if they are the same.
pub fn save_findings(db: &Db, id: i64, findings: &PackedFindings) -> Result<()> {
    let PackedFindings { ids, wasted, rank_ms, margins } = findings;
    db.run(
        "UPDATE run SET (findings, wasted, rank_ms, margins) = (:ids, :wasted, :rank_ms, :margins)
         WHERE id = :id AND (findings, wasted, rank_ms, margins) IS NOT (:ids, :wasted, :rank_ms, :margins)",
        named_params! { ":id": id, ":ids": ids, ":wasted": wasted, ":rank_ms": rank_ms, ":margins": margins },
    )?;
    Ok(())
}
