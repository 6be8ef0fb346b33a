//! The questions of `gpuacct job`. Their answers stay small, however many runs an id names.

use std::collections::BTreeMap;

use gpuacct_analysis::findings::{Id, known_only};
use gpuacct_analysis::run::{RunDetail, RunSummary};
use gpuacct_slurm::job_id::JobId;
use serde::{Deserialize, Serialize};

use super::group::Group;
use super::questions::Cursor;

/// Asks what each of these ids names.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobLookup {
    pub ids: Vec<JobId>,
    pub clusters: Vec<String>,
}

/// What one id of a [`JobLookup`] names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Found {
    /// A summary, if the runs are several tasks of one array. The first page is then empty.
    pub array: Option<Box<ArraySummary>>,
    pub first_page: RunPage,
}

/// Asks for a further page of the runs that one id names.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobRuns {
    pub id: JobId,
    pub clusters: Vec<String>,
    pub after: Cursor,
}

/// Asks whether the runs that one id names are final.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobStanding {
    pub id: JobId,
    pub clusters: Vec<String>,
}

/// The answer to [`JobStanding`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    pub runs: u64,
    /// The runs that lack their end, their final state or a node's last record.
    pub unfinished_runs: u64,
    pub last_start_ms: Option<i64>,
}

/// Runs in full, oldest first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunPage {
    pub runs: Vec<RunDetail>,
    /// Where the next page starts. None if there are no more runs.
    pub next: Option<Cursor>,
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
    /// The number of tasks in each state.
    pub states: BTreeMap<String, usize>,
    /// The number of runs that have each finding.
    #[serde(deserialize_with = "known_only")]
    pub findings: Vec<(Id, usize)>,
    /// If false, `findings` has only waste and hardware faults.
    pub has_every_finding: bool,
    pub efficiency_percent: Option<Spread>,
    pub peak_memory_bytes: Option<Spread>,
    pub elapsed_seconds: Option<Spread>,
    pub energy_joules: Option<Spread>,
    /// The tasks with the lowest efficiency, worst first. Unmeasured tasks are left out.
    pub worst: Vec<WorstTask>,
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
