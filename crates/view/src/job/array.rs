//! The figures of an array's summary, for the terminal, the page and JSON.

use gpuacct_protocol::query::{ArraySummary, Spread};
use gpuacct_units::text;
use serde_json::{Value, json};

use crate::advice;
use crate::cell::{Cell, Unit};

/// The range of one figure over the tasks.
pub struct SpreadRow {
    pub title: &'static str,
    /// The figure's name in JSON.
    name: &'static str,
    pub min: Cell,
    pub median: Cell,
    pub max: Cell,
}

pub fn spreads(array: &ArraySummary) -> [SpreadRow; 4] {
    let row = |title, name, unit: Unit, spread: Option<Spread>| SpreadRow {
        title,
        name,
        min: unit.of(spread.map(|spread| spread.min)),
        median: unit.of(spread.map(|spread| spread.median)),
        max: unit.of(spread.map(|spread| spread.max)),
    };
    [
        row("Efficiency", "gpu_util_percent", Unit::Score, array.efficiency_percent),
        row("Peak memory", "peak_memory_bytes", Unit::Bytes, array.peak_memory_bytes),
        row("Run time", "elapsed_seconds", Unit::Seconds, array.elapsed_seconds),
        row("Energy", "energy_joules", Unit::Joules, array.energy_joules),
    ]
}

/// Says for how many runs the totals have nothing, if there are any.
pub fn left_out(array: &ArraySummary) -> Option<String> {
    (array.runs_without_usage > 0).then(|| {
        format!("without {} of unknown GPU time", text::count(array.runs_without_usage, "run"))
    })
}

pub fn json(array: &ArraySummary) -> Value {
    let worst: Vec<String> = array.worst.iter().map(|task| task.id.to_string()).collect();
    let mut object =
        json!({"job_id": array.id.to_string(), "tasks": array.tasks, "worst_tasks": worst});
    object["runs_without_gpu_time"] = array.runs_without_usage.into();
    object["runs_completed"] = array.advice.completed.into();
    object["advice"] = advice::in_words(&array.advice).into();
    object["sbatch"] = advice::lines(&array.advice).into();
    let usage = array.total.usage;
    for (name, coverage) in [
        ("activity_coverage_percent", usage.activity_coverage()),
        ("energy_coverage_percent", usage.energy_coverage()),
    ] {
        object[name] = Unit::Percent.of(coverage.percent()).into_json();
    }
    for SpreadRow { name, min, median, max, .. } in spreads(array) {
        object[name] =
            json!({"min": min.into_json(), "median": median.into_json(), "max": max.into_json()});
    }
    object
}
