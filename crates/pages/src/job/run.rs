//! One run on the job page: its findings, its figures, and then each GPU over time.

use gpuacct_analysis::findings::{Unjudged, efficiency_caveat};
use gpuacct_analysis::run::{GpuDetail, RunDetail, RunSummary};
use gpuacct_record::JobFacts;
use gpuacct_units::clock::{self, Clock};
use gpuacct_units::millis::GpuMs;
use gpuacct_units::text;
use gpuacct_view::job::over_time::{self, Oddness};
use gpuacct_view::job::wording::{self, Labelled};
use gpuacct_view::job::{fields, notes};
use gpuacct_view::numbers;
use gpuacct_view::pricing::Pricing;
use gpuacct_view::throughput::Lookup;

use super::charts;
use super::most_idle::MAX_TABLE_ROWS;
use crate::context::Context;
use crate::html::axis::Axis;
use crate::html::chart::Chart;
use crate::html::parts::{Callout, Figure};
use crate::html::table::{HtmlTable, LEADING_ROWS};

/// The most GPUs that get charts. A job with more also gets a heat map of them all.
const MAX_CHARTED_GPUS: usize = 8;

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

pub struct RunSection {
    pub title: String,
    pub about: String,
    pub data_age: Option<String>,
    pub unjudged: Option<Unjudged>,
    pub findings: Vec<Callout>,
    pub figures: Vec<Figure>,
    pub progress: Vec<Labelled>,
    pub notes: Vec<String>,
    /// Throughput and GPU activity, if event files were read.
    pub throughput: Vec<Chart>,
    pub heat_map: Option<Chart>,
    pub gpus: Vec<GpuSection>,
    pub table: HtmlTable,
}

pub struct GpuSection {
    pub title: String,
    pub detail: String,
    pub has_activity: bool,
    pub charts: Vec<Chart>,
}

/// Whose job it is and where it ran, as phrases.
pub fn who_and_where(job: &JobFacts) -> impl Iterator<Item = String> {
    [
        ("", &job.user),
        ("account ", &job.account),
        ("on ", &job.node_list),
        ("cluster ", &Some(job.cluster.clone())),
        ("partition ", &job.partition),
    ]
    .map(|(noun, name)| Some(format!("{noun}{}", text::fit(name.as_ref()?, 60))))
    .into_iter()
    .flatten()
}

pub fn section(run: &RunDetail, logged: Option<&Lookup>, context: &Context) -> RunSection {
    let Context { clock, pricing, rules, .. } = context;
    let summary = &run.summary;
    let started = format!("started {}", clock::to_the_second(summary.span.start_ms, &clock.zone));
    let about: Vec<_> = [wording::status(summary)]
        .into_iter()
        .chain(who_and_where(&summary.job))
        .chain([started])
        .chain(notes::is_only_imported(run).then(|| "imported".into()))
        .collect();

    let axis = Axis::since_start(summary.span, 5.0);
    let gpu = |gpu: &GpuDetail| GpuSection {
        title: gpu.place(),
        detail: gpu.whole.device.iter().flat_map(|device| device.model.clone()).collect(),
        has_activity: gpu.usage.util_ms > 0,
        charts: charts::of(run, gpu, &axis),
    };
    let gpus: Vec<GpuDetail> = run.gpus().cloned().collect();
    let oddness = Oddness::among(&Vec::from_iter(&gpus));
    let mut progress = wording::progress(run, pricing);
    let mut notes = notes::of(run);
    let mut throughput = Vec::new();
    if let Some(outcome) = logged.map(|outcome_of| outcome_of(run)) {
        progress.extend(outcome.lines(pricing));
        notes.extend(
            outcome.messages().iter().map(|it| format!("TensorBoard: {}", text::printable(it))),
        );
        throughput = charts::throughput(&outcome, run);
    }
    RunSection {
        title: text::fit(&wording::title(summary), 120),
        about: about.join(" · "),
        data_age: data_age(summary, clock),
        unjudged: Unjudged::of(run, rules),
        findings: run.findings.iter().map(|finding| Callout::of(finding, pricing)).collect(),
        figures: figures(run, pricing),
        progress,
        notes,
        throughput,
        heat_map: (gpus.len() > MAX_CHARTED_GPUS).then(|| charts::heat_map(run)),
        gpus: over_time::outliers(run, MAX_CHARTED_GPUS).into_iter().map(gpu).collect(),
        table: HtmlTable::new(&fields::gpu(), &GPU_TABLE, &gpus, MAX_TABLE_ROWS, context)
            .leading_with(|at| at < LEADING_ROWS || oddness.is_outlier(&gpus[at])),
    }
}

/// Says how old the figures are, if the run has not ended.
fn data_age(run: &RunSummary, clock: &Clock) -> Option<String> {
    let age_s = (clock.now_ms - run.span.end_ms).max(0) as f64 / 1e3;
    run.end_ms().is_none().then(|| {
        format!(
            "The job has not ended. Its data goes up to {}, which was {} before this page was made.",
            clock::to_the_second(run.span.end_ms, &clock.zone),
            text::duration(age_s)
        )
    })
}

/// The number of GPUs that a run held. Slurm's count comes first, since it includes silent nodes.
fn gpu_count(run: &RunDetail) -> Option<f64> {
    let allocated: f64 = run.summary.job.gpus.iter().map(|it| it.amount.as_f64()).sum();
    let reported: f64 = run.gpus().map(|gpu| gpu.whole.share.as_f64()).sum();
    [allocated, reported].into_iter().find(|&count| count > 0.0)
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
    let mut efficiency = Figure::efficiency(&usage);
    if usage.activity_coverage().is_full() {
        efficiency.detail.clear();
    }
    let always = [
        efficiency.and(efficiency_caveat(&run.findings).map(Into::into).or(sm)),
        Figure::new("Run time", Some(text::duration(summary.elapsed_seconds())), limit),
        Figure::new(
            "GPU-hours",
            summary.usage.map(|usage| numbers::hours(GpuMs(usage.allocated_ms))),
            gpu_count(run).map(text::gpus),
        )
        .and(numbers::idle_hours(&usage)),
        Figure::new("Peak GPU memory", usage.peak_memory_bytes.map(bytes), size),
        Figure::energy(&usage, pricing)
            .and((usage.energy_estimated_mj > 0).then(|| "an estimate".into())),
    ];
    let maybe = [
        Figure::cost(summary.cost, &usage, pricing),
        run.cpu_percent().map(|percent| Figure::new("CPU", Some(text::percent(percent)), None)),
        Figure::coverage(&usage),
    ];
    always.into_iter().chain(maybe.into_iter().flatten()).collect()
}
