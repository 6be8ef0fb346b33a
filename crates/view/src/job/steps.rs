//! A run's steps as a table, whose last row is the remainder.

use gpuacct_analysis::steps::{RunStep, RunSteps};
use gpuacct_units::text;
use gpuacct_units::usage::Usage;
use serde_json::Value;

use crate::cell::{Cell, Unit};
use crate::coverage::Basis;
use crate::field::{self, Field};

/// What the remainder has in place of a step's id.
pub const REMAINDER: &str = "remainder";
/// The mark of a row whose figures are estimates, where there is no column for that.
pub const ESTIMATE_MARK: &str = "~";
pub const ESTIMATE_NOTE: &str = "The split between steps is an estimate where they had a card \
                                 together, or where Slurm's times corrected the node's.";

pub const NODES_NOTE: &str =
    "A step lacks its part on any node that is silent, or that kept only larger steps.";

/// A step, or the remainder.
#[derive(Clone)]
pub struct Row {
    /// None for the remainder.
    pub step: Option<RunStep>,
    pub usage: Usage,
    knows_busy_time: bool,
}

impl Row {
    pub fn of(step: RunStep) -> Self {
        let usage = step.usage;
        Self { step: Some(step), usage, knows_busy_time: knows_busy_time(&usage) }
    }

    pub fn is_estimate(&self) -> bool {
        self.step.as_ref().is_some_and(|step| step.is_estimate)
    }
}

fn knows_busy_time(usage: &Usage) -> bool {
    usage.util_ms > 0 || usage.busy_ms > 0
}

/// The steps and the remainder. It is empty if no step is known.
pub fn rows(all: &RunSteps) -> Vec<Row> {
    let mut rows = Vec::from_iter(all.steps.iter().cloned().map(Row::of));
    if !rows.is_empty() {
        let knows_busy_time =
            knows_busy_time(&all.remainder) || rows.iter().any(|row| row.knows_busy_time);
        rows.push(Row { step: None, usage: all.remainder, knows_busy_time });
    }
    rows
}

/// A sum with its coverage. It stays a number however little it covers, so that the rows add up.
fn sum(figure: Cell, basis: Basis, usage: &Usage) -> Cell {
    let gap = basis.gap_in(usage);
    if gap.coverage.is_nothing() && figure.is_quantity() {
        Cell::Partial(figure.into(), gap)
    } else {
        figure.covering(gap)
    }
}

pub fn fields() -> Vec<Field<Row>> {
    type F = Field<Row>;
    let of_step = |name, title, cell: fn(&RunStep) -> Cell| {
        Field::new(name, title, cell).within(|row: &Row| row.step.as_ref())
    };
    vec![
        F::new("step", "Step", |row| {
            row.step.as_ref().map_or(REMAINDER.into(), |step| step.id.to_string())
        }),
        of_step("name", "Name", |step| step.name.clone().into()),
        of_step("program", "Program", |step| step.program.clone().into()),
        of_step("start", "Start", |step| Cell::Time(step.span.start_ms)),
        of_step("end", "End", |step| {
            (!step.is_running).then_some(Cell::Time(step.span.end_ms)).into()
        }),
        of_step("elapsed_seconds", "Time", |step| Cell::seconds(Some(step.elapsed_ms))),
        of_step("gpu_count", "GPUs", |step| Unit::Integer.of(step.gpus.len() as f64)),
        F::new("gpu_seconds", "GPU time", |row| Unit::Seconds.of(row.usage.gpu_seconds())),
        F::new("busy_gpu_seconds", "Busy", |row| {
            let busy = Cell::seconds(row.knows_busy_time.then_some(row.usage.busy_ms));
            sum(busy, Basis::Activity, &row.usage)
        }),
        F::new("gpu_util_percent", "Efficiency", |row| {
            Unit::Score.of(row
                .step
                .as_ref()
                .map_or(row.usage.efficiency_percent(), RunStep::efficiency_percent))
        })
        .covering(|row| Some(Basis::Activity.gap_in(&row.usage))),
        F::new("peak_memory_bytes", "Memory", |row| {
            Unit::Bytes.of_integer(row.usage.peak_memory_bytes)
        }),
        F::new("energy_joules", "Energy", |row| {
            sum(Unit::Joules.of(row.usage.energy_joules()), Basis::Energy, &row.usage)
        }),
        F::new("estimated", "Estimate", |row| Cell::Flag(row.is_estimate())),
    ]
}

/// The field `steps` of a run, with the rows that `rows_of` gives.
pub fn field<T: 'static>(rows_of: impl Fn(&T) -> Vec<Row> + crate::field::Shared) -> Field<T> {
    let fields = fields();
    let ids = |rows: &[Value]| {
        let mut ids = Vec::new();
        for id in rows.iter().filter_map(|row| row["step"].as_str()) {
            if id != REMAINDER && !ids.contains(&id) {
                ids.push(id);
            }
        }
        ids.join(",")
    };
    Field::nested("steps", move |run| {
        rows_of(run).iter().map(|row| field::object(&fields, row)).collect()
    })
    .in_words(ids)
}

/// What the remainder holds, and what the steps may lack. It is empty if no step is known.
pub fn notes(all: &RunSteps) -> Vec<String> {
    if all.steps.is_empty() {
        return vec![];
    }
    let held = text::gpu_hours(all.remainder.allocated_ms);
    let smaller = match all.omitted as usize {
        0 => String::new(),
        count => {
            let bound = if all.may_lack_nodes { "at least " } else { "" };
            format!("{bound}{}, ", text::count(count, "smaller step"))
        }
    };
    let remainder =
        format!("The remainder is {held}: {smaller}time in no step, and unattributed work.");
    [remainder].into_iter().chain(all.may_lack_nodes.then(|| NODES_NOTE.into())).collect()
}
