//! `gpuacct compare`: runs side by side.

use std::collections::BTreeSet;
use std::io::Write;

use anstyle::Style;
use anyhow::{Result, bail, ensure};
use gpuacct_analysis::findings::efficiency_caveat;
use gpuacct_analysis::run::RunDetail;
use gpuacct_analysis::{best_limit, progress};
use gpuacct_units::text;
use gpuacct_view::job::fields;

use super::job::missing;
use super::job::named::{Named, distinct_runs};
use crate::app::App;
use crate::args::filters::ClusterArgs;
use crate::args::job_ids::{self, IdList};
use crate::args::output::{OutputArgs, TableSpec};
use crate::messages::{UsageError, note};
use crate::output::pricing::Pricing;
use crate::output::table::TextTable;
use crate::output::{self, Cell, Field, Footer, Format, field};

const MAX_RUNS: usize = 12;
const MAX_NAME_COLUMNS: usize = 24;

/// The fields that say what a run was. The work that it did is shown after them.
const SETTING: [&str; 5] = ["name", "state", "gpu_count", "gpu_type", "power_limit_watts"];
const WORK: [&str; 3] = ["work_unit", "work_per_second", "work_per_kwh"];
/// What can explain a difference in speed. CSV has these only on request.
const SPEED: [&str; 3] = ["mean_sm_clock_mhz", "power_capped_percent", "too_hot_percent"];
const OUTCOME: [&str; 9] = [
    "elapsed_seconds",
    "gpu_hours",
    "gpu_util_percent",
    "sm_activity_percent",
    "peak_memory_bytes",
    "mean_power_watts",
    "energy_joules",
    "cost",
    "findings",
];

#[derive(clap::Args)]
#[command(after_help = "Changes are from the first run. CSV and JSON have a row for each run.")]
pub struct Options {
    /// Jobs, tasks such as 123_[1-3], or output files. An array stands for all its tasks
    #[arg(required = true, value_name = "ID", value_parser = job_ids::parse)]
    ids: Vec<IdList>,
    #[command(flatten)]
    clusters: ClusterArgs,
    #[command(flatten)]
    output: OutputArgs,
}

/// One figure of all the runs.
struct Line {
    title: String,
    cells: Vec<Cell>,
}

pub fn run(options: &Options, app: &App) -> Result<()> {
    let fields = fields::run(&app.pricing);
    let in_rows = [&["job_id"][..], &SETTING, &WORK, &OUTCOME].concat();
    let spec =
        TableSpec { in_csv: Some(&in_rows), ..TableSpec::new(&fields, &in_rows, &app.clock.zone) };
    let writer = options.output.open(spec)?;
    let runs = look_up(options, app)?;
    if options.output.asked_format().is_some_and(|format| format != Format::Table) {
        let notes = Vec::from_iter(runs.iter().flat_map(doubts));
        let best = serde_json::json!(best_limit::find(&runs).best);
        let footer = Footer { notes, ..Footer::default() }.with_json("best_power_limit", best);
        return Ok(writer.write_all(&runs, footer)?);
    }

    let mut lines = Vec::new();
    if options.output.keeps_defaults() {
        let usual = |names: &[&str]| -> Result<Vec<Line>> {
            names.iter().map(|name| Ok(line(field::find(&fields, name)?, &runs))).collect()
        };
        lines.extend(usual(&SETTING)?);
        lines.extend(work_lines(&runs, &app.pricing));
        let (findings, figures) = OUTCOME.split_last().expect("it is not empty");
        lines.extend(usual(&[figures, &SPEED, &[findings]].concat())?);
        let is_blank = |cell: &Cell| *cell == Cell::Unknown || *cell == "".into();
        lines.retain(|line| !line.cells.iter().all(is_blank));
    }
    lines.extend(options.output.named(&fields)?.into_iter().map(|field| line(field, &runs)));
    write(&lines, &runs, options.output.has_header(), app)
}

fn look_up(options: &Options, app: &App) -> Result<Vec<RunDetail>> {
    let ids = job_ids::distinct(&options.ids);
    let clusters = options.clusters.names(app)?;
    let named = Named::look_up(&ids, &clusters, &app.backend)?;
    let missing: Vec<_> =
        ids.iter().zip(&named).filter_map(|(id, named)| named.is_none().then_some(*id)).collect();
    if !missing.is_empty() {
        missing::explain(&missing, &clusters, app)?;
        bail!("nothing is compared; leave out the jobs that were not found");
    }
    let runs = distinct_runs(named.into_iter().flatten().collect()).take(MAX_RUNS + 1);
    let runs = runs.collect::<Result<Vec<_>>>()?;
    ensure!(runs.len() > 1, UsageError("that is only one run; name two or more".into()));
    ensure!(
        runs.len() <= MAX_RUNS,
        UsageError(format!(
            "at most {MAX_RUNS} runs fit side by side; for more, use: gpuacct jobs ID... -o +throughput,work_per_kwh"
        ))
    );
    Ok(runs)
}

fn line(field: &Field<RunDetail>, runs: &[RunDetail]) -> Line {
    let cell = |run| match field.flatten(field.of(run)) {
        Cell::Text(name) if field.name == "name" => text::fit(&name, MAX_NAME_COLUMNS).into(),
        cell => cell,
    };
    let title = if field.name == "findings" { "Findings" } else { field.title };
    Line { title: title.into(), cells: runs.iter().map(cell).collect() }
}

/// The lines for each unit of work, so that only like is compared with like.
fn work_lines(runs: &[RunDetail], pricing: &Pricing) -> Vec<Line> {
    let outputs = Vec::from_iter(runs.iter().map(progress::outputs));
    let units = BTreeSet::from_iter(outputs.iter().flatten().map(|output| &output.unit));
    let mut lines = Vec::new();
    for unit in units {
        let mut add = |title: &str, cell: &dyn Fn(&progress::Output) -> Option<Cell>| {
            let of_run = |all: &Vec<progress::Output>| {
                all.iter().find(|it| it.unit == *unit).and_then(cell).into()
            };
            lines.push(Line { title: title.into(), cells: outputs.iter().map(of_run).collect() });
        };
        add("Throughput", &|it| Some(Cell::Work(it.per_second?, format!("{unit}/s"))));
        add("Work per kWh", &|it| Some(Cell::Work(it.per_kwh?, unit.clone())));
        let money = pricing.currency.as_deref().unwrap_or("unit of cost");
        add(&format!("Work per {money}"), &|it| {
            Some(Cell::Work(it.cost_per_unit.filter(|&cost| cost > 0.0)?.recip(), unit.clone()))
        });
    }
    lines
}

/// The change from the first run. A percentage has none, since that would read as points.
fn change(cell: &Cell, first: &Cell) -> Option<Cell> {
    Some(cell.change_from(first))
        .filter(|it| *it != Cell::Unknown && cell.figure() != first.figure() && !cell.is_percent())
}

fn write(lines: &[Line], runs: &[RunDetail], has_header: bool, app: &App) -> Result<()> {
    let zone = &app.clock.zone;
    let mut table = TextTable::new(1 + runs.len(), None);
    let headings = Vec::from_iter(runs.iter().map(heading));
    if has_header {
        table.header(["JobID"].into_iter().chain(headings.iter().map(String::as_str)));
    }
    for Line { title, cells } in lines {
        let describe = |cell: &Cell| match change(cell, &cells[0]) {
            Some(change) => format!("{} ({})", cell.for_people(zone), change.for_people(zone)),
            None => cell.for_people(zone),
        };
        let texts = [title.clone()].into_iter().chain(cells.iter().map(describe));
        table.row(&Vec::from_iter(texts.map(Cell::from)), Style::new(), zone);
    }
    let mut out = output::stdout();
    table.write(&mut out, "")?;
    if has_header {
        for line in caption(runs, &app.pricing).iter().flat_map(|it| text::wrap(it, 80)) {
            writeln!(out, "{line}")?;
        }
    } else {
        runs.iter().flat_map(doubts).for_each(note);
    }
    Ok(out.flush()?)
}

fn heading(run: &RunDetail) -> String {
    match run.summary.attempt() {
        Some(attempt @ 2..) => format!("{}, attempt {attempt}", run.summary.id()),
        _ => run.summary.id().to_string(),
    }
}

/// What would make a run's figures mislead.
fn doubts(run: &RunDetail) -> Vec<String> {
    let coverage = run.summary.usage.and_then(|usage| usage.coverage_text());
    let busy =
        efficiency_caveat(&run.findings).map(|caveat| format!("its GPUs were busy, {caveat}"));
    coverage
        .into_iter()
        .chain(busy)
        .map(|doubt| format!("Job {}: {doubt}.", heading(run)))
        .collect()
}

fn caption(runs: &[RunDetail], pricing: &Pricing) -> Vec<String> {
    let mut caveats = best_limit::find(runs).sentences;
    caveats.extend(runs.iter().flat_map(doubts));
    caveats.extend(pricing.cost_note().map(Into::into));
    if runs.iter().all(|run| progress::outputs(run).is_empty()) {
        caveats
            .push("For throughput and work per kWh, call `gpuacct progress` in the jobs.".into());
    }
    caveats
}
