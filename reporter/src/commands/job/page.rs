//! The page of a job: its findings, and then each GPU over time.

use std::path::Path;

use anyhow::Result;
use askama::Template;
use gpuacct_analysis::progress;
use gpuacct_analysis::run::{GpuDetail, RunDetail};
use gpuacct_units::text;

use super::{charts, fields, notes, over_time, wording};
use crate::output::clock_time;
use crate::output::html::chart::{Axis, Chart};
use crate::output::html::table::Table;
use crate::output::html::{Callout, Figure};
use crate::source::Source;

const MAX_RUNS: usize = 4;
/// A job with more gets a heat map, and charts for this many.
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
struct Page {
    title: String,
    made: String,
    /// Where there are too many to show each.
    all_runs: Option<Table>,
    runs: Vec<Run>,
}

struct Run {
    title: String,
    about: String,
    findings: Vec<Callout>,
    figures: Vec<Figure>,
    progress: Vec<(&'static str, String)>,
    notes: Vec<String>,
    heat_map: Option<Chart>,
    gpus: Vec<Gpu>,
    table: Table,
}

struct Gpu {
    title: String,
    detail: String,
    charts: Vec<Chart>,
}

pub fn write(mut runs: Vec<RunDetail>, path: &Path, source: &Source) -> Result<()> {
    let title = match &runs[..] {
        [only] => text::printable(&wording::title(&only.summary)).into(),
        _ => text::count(runs.len(), "run"),
    };
    let all_runs = (runs.len() > MAX_RUNS).then(|| {
        runs.sort_by_key(|run| std::cmp::Reverse(run.summary.usage.map(|usage| usage.idle_ms)));
        Table::new(&fields::run(source), &fields::IN_TABLE, &runs, MAX_TABLE_ROWS, source.zone())
    });
    let runs = runs.iter().take(MAX_RUNS).map(|run| describe(run, source)).collect();
    crate::output::html::write(
        &Page { title, made: crate::output::html::made(source), all_runs, runs },
        path,
    )
}

fn describe(run: &RunDetail, source: &Source) -> Run {
    let (summary, job) = (&run.summary, &run.summary.job);
    let named = [
        ("", &job.user),
        ("account ", &job.account),
        ("on ", &job.node_list),
        ("cluster ", &Some(job.cluster.clone())),
        ("partition ", &job.partition),
    ]
    .map(|(noun, name)| Some(format!("{noun}{}", text::fit(name.as_ref()?, 60))));
    let started = format!("started {}", clock_time(summary.span.start_ms, source.zone()));
    let about: Vec<_> = [wording::status(summary)]
        .into_iter()
        .chain(named.into_iter().flatten())
        .chain([started])
        .collect();

    let axis = Axis::since_start(summary.span, 5.0);
    let gpu = |gpu: &GpuDetail| Gpu {
        title: gpu.place(),
        detail: gpu.whole.device.iter().flat_map(|device| device.model.clone()).collect(),
        charts: charts::of(run, gpu, &axis),
    };
    let gpus: Vec<GpuDetail> = run.gpus().cloned().collect();
    Run {
        title: text::fit(&wording::title(summary), 120),
        about: about.join(" · "),
        findings: run.findings.iter().map(|finding| Callout::of(finding, source)).collect(),
        figures: figures(run, source),
        progress: progress::outputs(run)
            .iter()
            .flat_map(|output| wording::work_done(output, source))
            .collect(),
        notes: notes::of(run),
        heat_map: (gpus.len() > MAX_CHARTED_GPUS).then(|| charts::heat_map(run)),
        gpus: over_time::outliers(run, MAX_CHARTED_GPUS).into_iter().map(gpu).collect(),
        table: Table::new(&fields::gpu(), &GPU_TABLE, &gpus, MAX_TABLE_ROWS, source.zone()),
    }
}

fn figures(run: &RunDetail, source: &Source) -> Vec<Figure> {
    let (summary, usage) = (&run.summary, run.summary.usage.unwrap_or_default());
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
            summary.usage.map(|usage| crate::output::html::hours(usage.allocated_ms)),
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
        summary
            .cost
            .map(|cost| Figure::new("Cost", Some(crate::output::html::money(cost, source)), None)),
        run.cpu_percent().map(|percent| Figure::new("CPU", Some(text::percent(percent)), None)),
        partial.map(|percent| {
            Figure::new("Coverage", Some(text::percent(percent)), "was measured".to_owned())
        }),
    ];
    always.into_iter().chain(maybe.into_iter().flatten()).collect()
}
