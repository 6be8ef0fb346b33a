//! The page of a job: its findings, and then each GPU over time.

use std::path::Path;

use anyhow::Result;
use askama::Template;
use gpuacct_analysis::run::{GpuDetail, RunDetail};
use gpuacct_units::millis::GpuMs;
use gpuacct_units::period::Zone;
use gpuacct_units::text;

use super::wording::{self, Labelled};
use super::{charts, fields, notes, over_time};
use crate::clock::{self, Clock};
use crate::output::html::axis::Axis;
use crate::output::html::chart::Chart;
use crate::output::html::parts::{Callout, Figure};
use crate::output::html::table::HtmlTable;
use crate::output::html::{self, numbers};
use crate::output::pricing::Pricing;

const MAX_RUNS: usize = 4;
/// The most GPUs that get charts. A job with more also gets a heat map of them all.
const MAX_CHARTED_GPUS: usize = 8;
const MAX_TABLE_ROWS: usize = 1024;

const GPU_TABLE: [&str; 12] = [
    "node",
    "number",
    "gpu_type",
    "gpu_util_percent",
    "sm_activity_percent",
    "tensor_activity_percent",
    "memory_bandwidth_percent",
    "peak_memory_bytes",
    "energy_joules",
    "mean_power_watts",
    "peak_temperature_celsius",
    "coverage_percent",
];

#[derive(Template)]
#[template(path = "job.html")]
struct JobPage {
    title: String,
    made: String,
    /// A table of all the runs, if there are too many to give each a section.
    all_runs: Option<HtmlTable>,
    runs: Vec<RunSection>,
}

struct RunSection {
    title: String,
    about: String,
    findings: Vec<Callout>,
    figures: Vec<Figure>,
    progress: Vec<Labelled>,
    notes: Vec<String>,
    heat_map: Option<Chart>,
    gpus: Vec<GpuSection>,
    table: HtmlTable,
}

struct GpuSection {
    title: String,
    detail: String,
    charts: Vec<Chart>,
}

/// Writes the page of these runs to `path`. It keeps only those that the page has room for.
pub fn write(
    all: impl Iterator<Item = Result<RunDetail>>,
    path: &Path,
    clock: &Clock,
    pricing: &Pricing,
) -> Result<()> {
    let most_idle_first =
        |run: &RunDetail| std::cmp::Reverse(run.summary.usage.map(|usage| usage.idle_ms));
    let mut runs = Vec::new();
    let mut count = 0;
    for run in all {
        runs.push(run?);
        count += 1;
        if runs.len() == 2 * MAX_TABLE_ROWS {
            runs.sort_by_key(most_idle_first);
            runs.truncate(MAX_TABLE_ROWS);
        }
    }
    let title = match &runs[..] {
        [only] => text::printable(&wording::title(&only.summary)).into(),
        _ => text::count(count, "run"),
    };
    let all_runs = (count > MAX_RUNS).then(|| {
        runs.sort_by_key(most_idle_first);
        HtmlTable::new(&fields::run(pricing), &fields::IN_TABLE, &runs, MAX_TABLE_ROWS, &clock.zone)
            .out_of(count)
    });
    let runs = runs.iter().take(MAX_RUNS).map(|run| section(run, &clock.zone, pricing)).collect();
    html::write(&JobPage { title, made: html::made(clock), all_runs, runs }, path)
}

fn section(run: &RunDetail, zone: &Zone, pricing: &Pricing) -> RunSection {
    let summary = &run.summary;
    let job = &summary.job;
    let named = [
        ("", &job.user),
        ("account ", &job.account),
        ("on ", &job.node_list),
        ("cluster ", &Some(job.cluster.clone())),
        ("partition ", &job.partition),
    ]
    .map(|(noun, name)| Some(format!("{noun}{}", text::fit(name.as_ref()?, 60))));
    let started = format!("started {}", clock::to_the_second(summary.span.start_ms, zone));
    let about: Vec<_> = [wording::status(summary)]
        .into_iter()
        .chain(named.into_iter().flatten())
        .chain([started])
        .collect();

    let axis = Axis::since_start(summary.span, 5.0);
    let gpu = |gpu: &GpuDetail| GpuSection {
        title: gpu.place(),
        detail: gpu.whole.device.iter().flat_map(|device| device.model.clone()).collect(),
        charts: charts::of(run, gpu, &axis),
    };
    let gpus: Vec<GpuDetail> = run.gpus().cloned().collect();
    RunSection {
        title: text::fit(&wording::title(summary), 120),
        about: about.join(" · "),
        findings: run.findings.iter().map(|finding| Callout::of(finding, pricing)).collect(),
        figures: figures(run, pricing),
        progress: wording::progress(run, pricing),
        notes: notes::of(run),
        heat_map: (gpus.len() > MAX_CHARTED_GPUS).then(|| charts::heat_map(run)),
        gpus: over_time::outliers(run, MAX_CHARTED_GPUS).into_iter().map(gpu).collect(),
        table: HtmlTable::new(&fields::gpu(), &GPU_TABLE, &gpus, MAX_TABLE_ROWS, zone),
    }
}

/// The headline figures of a run.
fn figures(run: &RunDetail, pricing: &Pricing) -> Vec<Figure> {
    let summary = &run.summary;
    let usage = summary.usage.unwrap_or_default();
    let limit =
        summary.job.time_limit_s.map(|limit_s| format!("of {}", text::duration(limit_s as f64)));
    let sm = run
        .metrics()
        .sm_activity_percent()
        .map(|percent| format!("SM activity {}", text::percent(percent)));
    let bytes = |bytes: u64| text::bytes(bytes as f64);
    let fullest = run.gpus().max_by_key(|gpu| gpu.peak_memory_bytes());
    let size = fullest
        .and_then(|gpu| Some(format!("of {}", bytes(gpu.whole.device.as_ref()?.memory_bytes?))));
    let held = (!run.nodes.is_empty())
        .then(|| text::gpus(run.gpus().map(|gpu| gpu.whole.share.as_f64()).sum()));
    let partial = usage.coverage_percent().filter(|&percent| percent < text::FULL_COVERAGE_PERCENT);
    let always = [
        Figure::new("Efficiency", usage.efficiency_percent().map(text::percent), sm),
        Figure::new("Run time", Some(text::duration(summary.elapsed_seconds())), limit),
        Figure::new(
            "GPU-hours",
            summary.usage.map(|usage| numbers::hours(GpuMs(usage.allocated_ms))),
            held,
        ),
        Figure::new("Peak GPU memory", usage.peak_memory_bytes.map(bytes), size),
        Figure::new(
            "Energy",
            usage.energy_joules().map(text::energy),
            (usage.energy_estimated_mj > 0).then(|| "an estimate".into()),
        ),
    ];
    let maybe = [
        summary.cost.map(|cost| Figure::new("Cost", Some(numbers::money(cost, pricing)), None)),
        run.cpu_percent().map(|percent| Figure::new("CPU", Some(text::percent(percent)), None)),
        partial.map(|percent| {
            Figure::new("Coverage", Some(text::percent(percent)), "was measured".to_owned())
        }),
    ];
    always.into_iter().chain(maybe.into_iter().flatten()).collect()
}
