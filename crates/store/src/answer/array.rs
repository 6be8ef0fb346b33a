//! Summarises a job array, with only a few numbers of each task in memory.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use gpuacct_analysis::advice::{self, Asked, Needs};
use gpuacct_analysis::run::elapsed_ms;
use gpuacct_billing::credit::Refunded;
use gpuacct_protocol::query::{ArraySummary, Filter, Group, Spread, TaskFinding, WorstTask};
use gpuacct_record::Member;
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::period::Window;
use gpuacct_units::usage::{Usage, percent};

use super::full_run::in_full;
use super::history;
use crate::db::Db;
use crate::derived::context::Context;
use crate::derived::pricer::Pricer;
use crate::derived::scan::{ScannedRun, Scope, scan};
use crate::error::Result;
use crate::tables::credits;
use crate::tables::labels::LabelId;
use crate::tables::{run_search, runs};

const WORST_TASKS: usize = 5;
/// So many of the runs that have a finding are named.
const NAMED_RUNS: usize = 10;
/// In a larger array the findings that need a run's timelines, or the site's cards, are not counted.
const MAX_JUDGED_RUNS: u64 = 2_000;

/// One attempt of a task, or all its attempts together.
struct Task {
    index: u32,
    /// Counts the array's runs, in the order that they started.
    position: u32,
    state: Option<u32>,
    elapsed_ms: u64,
    busy_ms: u64,
    util_ms: u64,
    energy_mj: Option<u64>,
    peak_memory_bytes: Option<u64>,
}

impl Task {
    fn add_attempt(&mut self, later: &Self) {
        self.state = later.state;
        self.elapsed_ms = later.elapsed_ms;
        self.busy_ms += later.busy_ms;
        self.util_ms += later.util_ms;
        self.energy_mj = self.energy_mj.into_iter().chain(later.energy_mj).reduce(|a, b| a + b);
        self.peak_memory_bytes = self.peak_memory_bytes.max(later.peak_memory_bytes);
    }

    fn efficiency_percent(&self) -> Option<f64> {
        percent(self.busy_ms, self.util_ms)
    }

    fn elapsed_seconds(&self) -> f64 {
        self.elapsed_ms as f64 / 1e3
    }
}

/// The runs of one array.
struct Attempts {
    leader_id: u32,
    /// The last attempt of the task with the lowest index so far, and that index.
    first: (ScannedRun, u32),
    all: Vec<Task>,
    total: Group,
    runs_without_usage: usize,
    /// What is known of their needs without their measurements.
    needs_of_time: Needs,
}

/// Reads the runs that `filter` selects. None unless all are of one array, of one user and cluster.
fn attempts(context: &Context, filter: &Filter) -> Result<Option<Attempts>> {
    let mut pricer = Pricer::new(context)?;
    let mut found: Option<Attempts> = None;
    scan(
        context,
        filter,
        Scope { with_identity: true, with_row: true, ..Scope::default() },
        |run| {
            let Some(Member { leader_id, index }) = run.identity.array else {
                found = None;
                return Ok(ControlFlow::Break(()));
            };
            let array = found.get_or_insert_with(|| Attempts {
                leader_id,
                first: (run.clone(), index),
                all: Vec::new(),
                total: Group::default(),
                runs_without_usage: 0,
                needs_of_time: Needs::default(),
            });
            let (first, first_index) = &array.first;
            if (leader_id, run.cluster, run.user) != (array.leader_id, first.cluster, first.user) {
                found = None;
                return Ok(ControlFlow::Break(()));
            }
            if index <= *first_index {
                array.first = (run.clone(), index);
            }
            array.needs_of_time.add_unmeasured(&run.row(context.db)?.into_summary(None, None));
            array.runs_without_usage += usize::from(run.rows.is_empty());
            let usage = pricer.run_usage(run, Window::ALL_TIME)?.unwrap_or_default();
            array.total.add(usage, pricer.run_cost(run, Window::ALL_TIME)?);
            let Usage { busy_ms, util_ms, energy_mj, peak_memory_bytes, .. } = usage;
            array.all.push(Task {
                index,
                position: array.all.len() as u32,
                state: run.state.map(|id| id as u32),
                elapsed_ms: elapsed_ms(run.span(), run.suspended_s),
                busy_ms,
                util_ms,
                energy_mj,
                peak_memory_bytes,
            });
            Ok(ControlFlow::Continue(()))
        },
    )?;
    Ok(found)
}

/// Summarises the runs that `filter` selects. None unless they are several tasks of one array.
pub fn summary(context: &Context, filter: &Filter) -> Result<Option<ArraySummary>> {
    let Some(found) = attempts(context, filter)? else { return Ok(None) };
    let Attempts {
        leader_id, first: (first, _), all: mut tasks, total, runs_without_usage, ..
    } = found;
    tasks.sort_unstable_by_key(|task| (task.index, task.position));
    tasks.dedup_by(|later, task| {
        let is_same = later.index == task.index;
        if is_same {
            task.add_attempt(later);
        }
        is_same
    });
    let db = context.db;
    if tasks.len() < 2 || run_search::is_array_id_reused(db, first.cluster, first.user, leader_id)?
    {
        return Ok(None);
    }
    let spread = |value: fn(&Task) -> Option<f64>| Spread::of(tasks.iter().filter_map(value));
    let has_every_finding = total.runs <= MAX_JUDGED_RUNS;
    let (cluster, prefix) = (db.text(first.cluster)?, format!("{leader_id}_"));
    let wanted = Filter::default().predicate(context.viewer);
    let is_own = |Refunded { item, .. }: &Refunded| {
        item.job_id.starts_with(&prefix) && item.key.cluster == cluster && wanted.holds_for(item)
    };
    let first_run = runs::by_id(db, first.at.run)?.into_summary(None, None);
    let needs =
        if has_every_finding { history::needs(context, filter)? } else { found.needs_of_time };
    Ok(Some(ArraySummary {
        credits: credits::of_jobs(db)?.iter().filter_map(|it| it.for_runs(is_own)).collect(),
        id: JobId::Plain(leader_id),
        advice: advice::advise(&Asked::of_run(&first_run), &needs, &context.site.rules),
        first: first_run,
        tasks: tasks.len(),
        total,
        runs_without_usage,
        states: states(db, &tasks)?,
        findings: findings(context, filter, has_every_finding)?,
        has_every_finding,
        efficiency_percent: spread(Task::efficiency_percent),
        peak_memory_bytes: spread(|task| Some(task.peak_memory_bytes? as f64)),
        elapsed_seconds: spread(|task| Some(task.elapsed_seconds())),
        energy_joules: spread(|task| Some(task.energy_mj? as f64 / 1e3)),
        worst: worst(db, leader_id, &tasks)?,
    }))
}

fn states(db: &Db, tasks: &[Task]) -> Result<BTreeMap<String, usize>> {
    let mut by_label = BTreeMap::<_, usize>::new();
    for task in tasks {
        *by_label.entry(task.state).or_default() += 1;
    }
    let mut by_name = BTreeMap::new();
    for (state, count) in by_label {
        let name = db.maybe_text(state.map(LabelId::from))?.unwrap_or("unknown".into());
        *by_name.entry(name).or_default() += count;
    }
    Ok(by_name)
}

/// The runs that have each finding.
fn findings(context: &Context, filter: &Filter, wants_all: bool) -> Result<Vec<TaskFinding>> {
    let mut pricer = Pricer::new(context)?;
    let mut by_id = BTreeMap::new();
    scan(context, filter, Scope { is_judged: !wants_all, ..Scope::default() }, |run| {
        let stored = run.findings.ids;
        let is_example = stored.iter().any(|id| !by_id.contains_key(&id));
        let in_words = if wants_all || is_example {
            in_full(context, &mut pricer, run)?.findings
        } else {
            vec![]
        };
        let ids = if wants_all { in_words.iter().map(|it| it.id).collect() } else { stored };
        for id in ids.iter() {
            let found = by_id.entry(id).or_insert_with(|| {
                let example = in_words.iter().find(|it| it.id == id).cloned();
                TaskFinding { id, runs: 0, first_runs: vec![], example }
            });
            found.runs += 1;
            if found.first_runs.len() < NAMED_RUNS {
                let summary = runs::by_id(context.db, run.at.run)?.into_summary(None, None);
                found.first_runs.push((summary.id(), summary.span.start_ms));
            }
        }
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(by_id.into_values().collect())
}

fn worst(db: &Db, leader_id: u32, tasks: &[Task]) -> Result<Vec<WorstTask>> {
    let mut worst: Vec<(f64, &Task)> = Vec::new();
    for task in tasks {
        if let Some(percent) = task.efficiency_percent() {
            worst.insert(worst.partition_point(|&(other, _)| other <= percent), (percent, task));
            worst.truncate(WORST_TASKS);
        }
    }
    let describe = |(efficiency_percent, task): (f64, &Task)| {
        Ok(WorstTask {
            id: JobId::ArrayTask(Member { leader_id, index: task.index }),
            state: db.maybe_text(task.state.map(LabelId::from))?,
            efficiency_percent,
            peak_memory_bytes: task.peak_memory_bytes,
            elapsed_seconds: task.elapsed_seconds(),
        })
    };
    worst.into_iter().map(describe).collect()
}
