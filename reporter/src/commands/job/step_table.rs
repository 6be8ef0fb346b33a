//! The parts of the terminal view that list a run's steps, and the GPUs of one step.

use std::io::{Result, Write};

use anstyle::Style;
use gpuacct_analysis::steps::{RunStep, StepUse};
use gpuacct_units::period::Zone;
use gpuacct_units::text;
use gpuacct_view::common_fields;
use gpuacct_view::job::steps::{self, ESTIMATE_MARK, ESTIMATE_NOTE, Row};

use super::canvas::WIDTH;
use super::gpu_table::MAX_LISTED_GPUS;
use crate::output::table::TextTable;
use crate::output::{Cell, Field, Unit};

const FIGURES: [&str; 3] = ["gpu_util_percent", "peak_memory_bytes", "energy_joules"];
const ABOUT_STEP: [&str; 4] = ["step", "name", "program", "elapsed_seconds"];
/// Names are cut to fit the terminal, but never below this.
const MIN_NAME_COLUMNS: usize = 11;

/// The fields with these names that any of `rows` has a value for.
fn columns<T>(mut fields: Vec<Field<T>>, names: &[&str], rows: &[T]) -> Vec<Field<T>> {
    let position = |field: &Field<T>| names.iter().position(|&name| name == field.name);
    fields
        .retain(|it| position(it).is_some() && rows.iter().any(|row| it.of(row) != Cell::Unknown));
    fields.sort_by_key(position);
    fields
}

/// Writes a line for each row, and `notes` under them. It writes nothing if there are no rows.
pub fn write_steps(rows: &[Row], notes: &[String], zone: &Zone, out: &mut dyn Write) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let columns = columns(steps::fields(), &[&ABOUT_STEP[..], &FIGURES].concat(), rows);
    let has_estimates = rows.iter().any(Row::is_estimate);
    let with_names_of = |most| {
        let mut table = TextTable::new(columns.len(), Some(most));
        table.header(columns.iter().map(|field| field.title));
        for row in rows {
            table.row(&Vec::from_iter(columns.iter().map(|it| it.of(row))), Style::new(), zone);
        }
        if has_estimates {
            let mark = |row: &Row| if row.is_estimate() { ESTIMATE_MARK } else { "" }.into();
            table.add_column("", rows.iter().map(mark));
        }
        table
    };
    let mut tables = (MIN_NAME_COLUMNS..WIDTH / 2).rev().map(with_names_of);
    let table =
        tables.find(|it| it.width() <= WIDTH).unwrap_or_else(|| with_names_of(MIN_NAME_COLUMNS));
    writeln!(out)?;
    table.write(out, "  ")?;
    let legend = has_estimates.then(|| format!("{ESTIMATE_MARK} {ESTIMATE_NOTE}"));
    let mut lines = notes.iter().chain(&legend).flat_map(|note| text::wrap(note, WIDTH - 2));
    lines.try_for_each(|line| writeln!(out, "  {line}"))
}

/// Writes a line for each GPU of a step. Of very many, it lists the least busy, unless `verbose`.
pub fn write_gpus(step: &RunStep, verbose: bool, zone: &Zone, out: &mut dyn Write) -> Result<()> {
    let mut gpus = step.gpus.clone();
    if gpus.is_empty() {
        return Ok(());
    }
    if gpus.len() > MAX_LISTED_GPUS && !verbose {
        let percent = |gpu: &StepUse| gpu.usage.efficiency_percent().unwrap_or(f64::MAX);
        gpus.sort_by(|a, b| percent(a).total_cmp(&percent(b)));
        gpus.truncate(MAX_LISTED_GPUS);
    }
    let mut fields = vec![
        Field::new("node", "Node", |gpu: &StepUse| gpu.node.clone()),
        Field::new("number", "GPU", |gpu: &StepUse| Unit::Integer.of_integer(Some(gpu.number))),
    ];
    fields.extend(common_fields::usage_of(|gpu: &StepUse| Some(&gpu.usage)));
    let columns = columns(fields, &[&["node", "number"][..], &FIGURES].concat(), &gpus);
    let mut table = TextTable::new(columns.len(), Some(WIDTH / 3));
    table.header(columns.iter().map(|field| field.title));
    for gpu in &gpus {
        table.row(&Vec::from_iter(columns.iter().map(|it| it.of(gpu))), Style::new(), zone);
    }
    writeln!(out)?;
    table.write(out, "  ")?;
    if gpus.len() < step.gpus.len() {
        writeln!(out, "  Of {} GPUs, these were the least busy. -v lists all.", step.gpus.len())?;
    }
    Ok(())
}
