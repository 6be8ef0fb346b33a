//! An array as a whole: its spread, and its worst tasks.

use std::collections::BTreeMap;

use gpuacct_analysis::findings::Id;
use gpuacct_analysis::run::{RunDetail, RunSummary};
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::usage::Usage;
use serde_json::{Value, json};

use crate::output::{Cell, Unit};

const WORST_TASKS: usize = 5;

pub struct Task<'a> {
    /// Its last attempt.
    pub run: &'a RunSummary,
    /// Of all its attempts.
    pub usage: Usage,
}

pub struct Array<'a> {
    pub id: JobId,
    pub tasks: Vec<Task<'a>>,
    /// How many of the runs have each.
    pub findings: BTreeMap<Id, usize>,
}

impl<'a> Array<'a> {
    /// None unless `runs` are several tasks of one array.
    pub fn of(runs: &'a [RunDetail]) -> Option<Self> {
        let first = &runs.first()?.summary.job;
        let identity = |job: &'a gpuacct_record::JobFacts| {
            Some((job.array?.leader_id, &job.cluster, &job.user))
        };
        let mut tasks: BTreeMap<u32, Task> = BTreeMap::new();
        for run in runs.iter().map(|run| &run.summary) {
            let member = run.job.array.filter(|_| identity(&run.job) == identity(first))?;
            let task = tasks.entry(member.index).or_insert(Task { run, usage: Usage::default() });
            task.run = run;
            task.usage += run.usage.unwrap_or_default();
        }
        let id = JobId::Plain(first.array?.leader_id);
        let mut findings = BTreeMap::new();
        runs.iter()
            .flat_map(|run| &run.findings)
            .for_each(|found| *findings.entry(found.id).or_default() += 1);
        (tasks.len() > 1).then(|| Self { id, tasks: tasks.into_values().collect(), findings })
    }

    /// The least, median and greatest value over the tasks that have one.
    pub fn spread(&self, unit: Unit, value: fn(&Task) -> Option<f64>) -> [Cell; 3] {
        let mut values: Vec<f64> = self.tasks.iter().filter_map(value).collect();
        values.sort_by(f64::total_cmp);
        let middle =
            values.get(values.len() / 2).zip(values.get(values.len().saturating_sub(1) / 2));
        [values.first().copied(), middle.map(|(a, b)| a.midpoint(*b)), values.last().copied()]
            .map(|v| unit.of(v))
    }

    /// Each with its title and its name in JSON.
    pub fn spreads(&self) -> [(&'static str, &'static str, [Cell; 3]); 4] {
        let memory = |task: &Task| task.usage.peak_memory_bytes.map(|bytes| bytes as f64);
        [
            (
                "Efficiency",
                "gpu_util_percent",
                self.spread(Unit::Score, |t| t.usage.efficiency_percent()),
            ),
            ("Peak memory", "peak_memory_bytes", self.spread(Unit::Bytes, memory)),
            (
                "Run time",
                "elapsed_seconds",
                self.spread(Unit::Seconds, |t| Some(t.run.elapsed_seconds())),
            ),
            ("Energy", "energy_joules", self.spread(Unit::Joules, |t| t.usage.energy_joules())),
        ]
    }

    /// Lowest efficiency first. An unmeasured task is not a bad one.
    pub fn worst(&self) -> Vec<&Task<'a>> {
        let mut rated: Vec<_> =
            self.tasks.iter().filter_map(|t| Some((t.usage.efficiency_percent()?, t))).collect();
        rated.sort_by(|a, b| a.0.total_cmp(&b.0));
        rated.into_iter().take(WORST_TASKS).map(|(_, task)| task).collect()
    }

    pub fn states(&self) -> BTreeMap<&str, usize> {
        let mut counts = BTreeMap::new();
        self.tasks.iter().for_each(|task| {
            *counts.entry(task.run.state().unwrap_or("unknown")).or_default() += 1
        });
        counts
    }

    pub fn json(&self) -> Value {
        let worst: Vec<String> =
            self.worst().iter().map(|task| task.run.id().to_string()).collect();
        let mut array =
            json!({"job_id": self.id.to_string(), "tasks": self.tasks.len(), "worst_tasks": worst});
        for (_, name, cells) in self.spreads() {
            array[name] =
                ["min", "median", "max"].into_iter().zip(cells.map(Cell::into_json)).collect();
        }
        array
    }
}
