//! The questions about single runs: a list of them, or a job in full.
//!
//! Both come a [`Page`] at a time, in the order in which the runs started, so a reply stays small
//! however many runs there are. An array comes as a summary, and its runs only if they are asked for.

use std::collections::BTreeMap;

use gpuacct_analysis::advice::Advice;
use gpuacct_analysis::findings::{Finding, Id, Ids};
use gpuacct_analysis::progress;
use gpuacct_analysis::run::{GpuDetail, RunDetail, RunSummary};
use gpuacct_billing::credit::JobCredit;
use gpuacct_slurm::job_id::JobId;
use serde::{Deserialize, Serialize};

use super::filter::Filter;
use super::group::Group;

/// A place in the order of runs. Only the store knows what it means.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cursor {
    pub start_ms: i64,
    pub run: i64,
}

impl Cursor {
    /// The place before every run.
    pub const START: Self = Self { start_ms: -1, run: 0 };
}

/// Some runs, oldest first. It can be empty, and still have a next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Page<Run> {
    pub runs: Vec<Run>,
    /// Where the next page starts. None if there are no more runs.
    pub next: Option<Cursor>,
}

/// Asks for one page of a list of runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobList {
    pub filter: Filter,
    pub after: Cursor,
    pub depth: Depth,
    /// Keeps only the runs that have any of these findings.
    pub only: Option<Ids>,
}

impl JobList {
    /// Asks for the first page, with all the runs that `filter` selects.
    pub fn new(filter: Filter, depth: Depth) -> Self {
        Self { filter, after: Cursor::START, depth, only: None }
    }
}

/// How much a list has of each run. Each level includes the one before it, and is slower.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Depth {
    Summary,
    Findings,
    Figures,
}

/// A run in a list. What lies beyond the list's [`Depth`] is none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListedRun {
    #[serde(with = "super::encoding::WholeSummary")]
    pub run: RunSummary,
    pub findings: Option<Ids>,
    pub figures: Option<Box<RunFigures>>,
}

/// Figures of a whole run, whatever the window.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunFigures {
    pub sm_activity_percent: Option<f64>,
    /// The lowest among its GPUs.
    pub power_limit_mw: Option<u32>,
    /// The mean for one GPU.
    pub mean_power_watts: Option<f64>,
    /// If the job counts in several units, this is the one with the largest count.
    pub work: Option<Work>,
    /// The GPUs that nodes have reported.
    pub gpus: Vec<GpuPlace>,
}

/// Where a GPU is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuPlace {
    pub node: String,
    pub number: u32,
}

/// The work that a job has reported in one unit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Work {
    pub unit: String,
    pub per_second: Option<f64>,
    pub per_kwh: Option<f64>,
}

impl RunFigures {
    pub fn of(run: &RunDetail) -> Self {
        let metrics = run.metrics();
        let limits_mw = run.gpus().filter_map(|gpu| gpu.whole.device.as_ref()?.power_limit_mw);
        let largest = progress::outputs(run).into_iter().max_by(|a, b| a.count.total_cmp(&b.count));
        let place = |gpu: &GpuDetail| GpuPlace { node: gpu.node.clone(), number: gpu.whole.number };
        Self {
            gpus: run.gpus().map(place).collect(),
            sm_activity_percent: metrics.sm_activity_percent(),
            power_limit_mw: limits_mw.min(),
            mean_power_watts: metrics.mean_power_watts(),
            work: largest.map(|it| Work {
                unit: it.unit,
                per_second: it.per_second,
                per_kwh: it.per_kwh,
            }),
        }
    }
}

/// Asks for a place from which a list has at least the `count` runs that started last, or else all.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LastRuns {
    pub filter: Filter,
    pub count: u32,
}

/// Asks for the runs that are not over, without their timelines and steps.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Running {
    pub filter: Filter,
}

/// Asks for the runs that met a hardware fault.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Faulty {
    pub filter: Filter,
}

/// Asks for the runs that each of these ids names, in full.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobLookup {
    pub ids: Vec<JobId>,
    pub clusters: Vec<String>,
    /// Where the page of runs starts. Without it, an array gets its summary instead of a first page.
    pub after: Option<Cursor>,
}

/// What one id of a [`JobLookup`] names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Found {
    /// A summary, if the runs are several tasks of one array. The page is then empty.
    pub array: Option<Box<ArraySummary>>,
    pub page: Page<RunDetail>,
}

/// Asks whether more is to come for some runs. It is cheap enough to ask again and again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobStanding {
    pub filter: Filter,
}

/// The answer to [`JobStanding`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    pub runs: u64,
    /// The runs for which every node has sent its last record.
    pub measured_runs: u64,
    /// The runs that have Slurm's final state too, or that sacct has settled without a node.
    pub final_runs: u64,
    pub last_start_ms: Option<i64>,
}

impl Standing {
    pub fn is_measured(self) -> bool {
        self.runs > 0 && self.measured_runs == self.runs
    }

    pub fn is_final(self) -> bool {
        self.runs > 0 && self.final_runs == self.runs
    }
}

/// How the tasks of an array differ, and which of them did worst. A task has the usage of all its
/// attempts, and the state and run time of its last.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ArraySummary {
    pub id: JobId,
    /// The last attempt of the task with the lowest index.
    pub first: RunSummary,
    pub tasks: usize,
    pub total: Group,
    /// The runs that `total` has no GPU time of, because their GPUs or their share are unknown.
    pub runs_without_usage: usize,
    /// The number of tasks in each state.
    pub states: BTreeMap<String, usize>,
    pub findings: Vec<TaskFinding>,
    /// If false, `findings` lacks those of [`Ids::UNSETTLED`].
    pub has_every_finding: bool,
    pub efficiency_percent: Option<Spread>,
    pub peak_memory_bytes: Option<Spread>,
    pub elapsed_seconds: Option<Spread>,
    pub energy_joules: Option<Spread>,
    /// The tasks with the lowest efficiency, worst first. Unmeasured tasks are left out.
    pub worst: Vec<WorstTask>,
    /// What its tasks should ask for the next time.
    pub advice: Advice,
    /// The refunds and transfers of its tasks.
    pub credits: Vec<JobCredit>,
}

impl ArraySummary {
    /// The id and the start of the first run that had a hardware fault.
    pub fn first_with_fault(&self) -> Option<(JobId, i64)> {
        self.findings.iter().find(|it| it.id == Id::HardwareFault)?.first_runs.first().copied()
    }
}

/// The runs of an array that have one finding.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskFinding {
    pub id: Id,
    pub runs: usize,
    /// The id and the start of the first few.
    pub first_runs: Vec<(JobId, i64)>,
    /// The finding of the very first.
    pub example: Option<Finding>,
}

/// The range of one figure, over the tasks for which it is known.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    pub min: f64,
    pub median: f64,
    pub max: f64,
}

/// A task among the worst of an array.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorstTask {
    pub id: JobId,
    pub state: Option<String>,
    pub efficiency_percent: f64,
    pub peak_memory_bytes: Option<u64>,
    pub elapsed_seconds: f64,
}

impl Spread {
    /// None if there are no values.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values = Vec::from_iter(values);
        values.sort_unstable_by(f64::total_cmp);
        let (&min, &max) = values.first().zip(values.last())?;
        let median = values[values.len() / 2].midpoint(values[(values.len() - 1) / 2]);
        Some(Self { min, median, max })
    }
}
