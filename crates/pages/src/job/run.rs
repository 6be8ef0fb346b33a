//! One run on the job page. Its story comes first: its figures, its timeline and its findings.

use gpuacct_analysis::findings::{Unjudged, efficiency_caveat};
use gpuacct_analysis::run::RunDetail;
use gpuacct_analysis::steps::RunSteps;
use gpuacct_units::millis::GpuMs;
use gpuacct_units::{clock, text};
use gpuacct_view::job::wording::{self, Labelled};
use gpuacct_view::job::{notes, steps};
use gpuacct_view::numbers;
use gpuacct_view::pricing::Pricing;
use gpuacct_view::throughput::Lookup;

use super::about::{self, Phrase};
use super::anchors::{Anchors, Link};
use super::charts;
use super::findings::{Callout, Targets};
use super::gpus::{self, Gpus};
use super::timeline::Timeline;
use crate::context::Context;
use crate::html::age::Age;
use crate::html::chart::Chart;
use crate::html::parts::Figure;
use crate::html::table::HtmlTable;
use crate::links::Key;

const STEP_TABLE: [&str; 9] = [
    "step",
    "name",
    "program",
    "gpu_util_percent",
    "elapsed_seconds",
    "gpu_count",
    "peak_memory_bytes",
    "energy_joules",
    "estimated",
];

pub struct RunSection {
    pub anchors: Anchors,
    pub title: String,
    pub about: Vec<Phrase>,
    pub other_attempts: Vec<Link>,
    /// The time of the latest data, for a file of a run that has not ended. A live page has its own line.
    pub data_up_to: Option<(String, Age)>,
    pub figures: Vec<Figure>,
    pub timeline: Option<Timeline>,
    pub findings: Vec<Callout>,
    pub unjudged: Option<Unjudged>,
    pub progress: Vec<Labelled>,
    pub notes: Vec<String>,
    pub steps: Option<HtmlTable>,
    /// Throughput and GPU activity, if event files were read.
    pub throughput: Vec<Chart>,
    pub gpus: Gpus,
}

pub fn section(run: &RunDetail, logged: Option<&Lookup>, context: &Context) -> RunSection {
    let Context { clock, pricing, rules, links, .. } = context;
    let summary = &run.summary;
    let time = |time_ms| clock::to_the_second(time_ms, &clock.zone);
    let mut about = about::run(summary, links);
    about.push(Phrase::plain(&format!("started {}", time(summary.span.start_ms))));
    about.extend(notes::is_only_imported(run).then(|| Phrase::plain("imported")));

    let anchors = Anchors::new(summary);
    let all_steps = run.steps();
    let steps = &all_steps.steps;
    let timeline = Timeline::of(run, steps, &anchors);
    let gpus = gpus::of(run, &anchors, context);
    let targets =
        Targets { run, anchors: &anchors, steps, timeline: timeline.as_ref(), gpus: &gpus.charted };
    let findings = run.findings.iter().map(|it| targets.callout(it, pricing)).collect();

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
    let latest_ms =
        Some(summary.span.end_ms).filter(|_| summary.end_ms().is_none() && !links.is_served());
    RunSection {
        anchors,
        title: text::printable(&wording::title(summary)).into(),
        about,
        other_attempts: vec![],
        data_up_to: latest_ms.map(|ms| (time(ms), Age::of(ms, context))),
        figures: figures(run, pricing),
        timeline,
        findings,
        unjudged: Unjudged::of(run, rules),
        progress,
        notes,
        steps: (!steps.is_empty()).then(|| step_table(&all_steps, context)),
        throughput,
        gpus,
    }
}

fn step_table(all: &RunSteps, context: &Context) -> HtmlTable {
    let rows = steps::rows(all);
    let has_estimates = rows.iter().any(steps::Row::is_estimate);
    let columns = &STEP_TABLE[..STEP_TABLE.len() - usize::from(!has_estimates)];
    let jobs = |row: &steps::Row| {
        context.links.jobs_with(Key::Program, row.step.as_ref()?.program.as_deref())
    };
    HtmlTable::new(&steps::fields(), columns, &rows, rows.len(), context)
        .leading_with(|_| true)
        .with_links("program", rows.iter().map(jobs))
        .with_note(Some(steps::notes(all).join(" ")))
        .with_note(has_estimates.then(|| steps::ESTIMATE_NOTE.into()))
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
