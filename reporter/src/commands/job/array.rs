//! A summary of a job array: how its tasks differ, and which of them did worst.

use std::collections::BTreeMap;

use gpuacct_analysis::findings::Id;
use gpuacct_analysis::run::{RunDetail, RunSummary};
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::usage::Usage;
use serde_json::{Value, json};

use crate::output::{Cell, Unit};

const WORST_TASKS: usize = 5;

/// One task of an array.
pub struct Task<'a> {
    /// The task's last attempt.
    pub run: &'a RunSummary,
    /// The usage of all the task's attempts.
    pub usage: Usage,
}

/// The range of one figure, over the tasks for which it is known.
pub struct Spread {
    pub title: &'static str,
    /// The figure's name in JSON.
    name: &'static str,
    pub min: Cell,
    pub median: Cell,
    pub max: Cell,
}

fn median(sorted: &[f64]) -> Option<f64> {
    let upper = sorted.get(sorted.len() / 2)?;
    Some(upper.midpoint(sorted[(sorted.len() - 1) / 2]))
}

pub struct Array<'a> {
    pub id: JobId,
    pub tasks: Vec<Task<'a>>,
    /// The number of runs that have each finding.
    pub findings: BTreeMap<Id, usize>,
}

impl<'a> Array<'a> {
    /// Summarises `runs`. None unless they are several tasks of one array.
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
        for finding in runs.iter().flat_map(|run| &run.findings) {
            *findings.entry(finding.id).or_default() += 1;
        }
        (tasks.len() > 1).then(|| Self { id, tasks: tasks.into_values().collect(), findings })
    }

    /// The range of each of the main figures over the tasks.
    pub fn spreads(&self) -> [Spread; 4] {
        let spread = |title, name, unit: Unit, value: fn(&Task) -> Option<f64>| {
            let mut values: Vec<f64> = self.tasks.iter().filter_map(value).collect();
            values.sort_by(f64::total_cmp);
            Spread {
                title,
                name,
                min: unit.of(values.first().copied()),
                median: unit.of(median(&values)),
                max: unit.of(values.last().copied()),
            }
        };
        [
            spread("Efficiency", "gpu_util_percent", Unit::Score, |task| {
                task.usage.efficiency_percent()
            }),
            spread("Peak memory", "peak_memory_bytes", Unit::Bytes, |task| {
                Some(task.usage.peak_memory_bytes? as f64)
            }),
            spread("Run time", "elapsed_seconds", Unit::Seconds, |task| {
                Some(task.run.elapsed_seconds())
            }),
            spread("Energy", "energy_joules", Unit::Joules, |task| task.usage.energy_joules()),
        ]
    }

    /// The tasks with the lowest efficiency, worst first. Unmeasured tasks are left out.
    pub fn worst(&self) -> Vec<&Task<'a>> {
        let mut rated: Vec<_> =
            self.tasks.iter().filter_map(|t| Some((t.usage.efficiency_percent()?, t))).collect();
        rated.sort_by(|a, b| a.0.total_cmp(&b.0));
        rated.into_iter().take(WORST_TASKS).map(|(_, task)| task).collect()
    }

    /// The number of tasks in each state.
    pub fn states(&self) -> BTreeMap<&str, usize> {
        let mut counts = BTreeMap::new();
        for task in &self.tasks {
            *counts.entry(task.run.state().unwrap_or("unknown")).or_default() += 1;
        }
        counts
    }

    pub fn json(&self) -> Value {
        let worst: Vec<String> =
            self.worst().iter().map(|task| task.run.id().to_string()).collect();
        let mut array =
            json!({"job_id": self.id.to_string(), "tasks": self.tasks.len(), "worst_tasks": worst});
        for Spread { name, min, median, max, .. } in self.spreads() {
            array[name] = json!({"min": min.into_json(), "median": median.into_json(), "max": max.into_json()});
        }
        array
    }
}
