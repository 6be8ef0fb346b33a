//! The phrases about a run that the terminal view and the HTML page share.

use std::collections::BTreeMap;

use gpuacct_analysis::progress;
use gpuacct_analysis::run::{RunDetail, RunSummary};
use gpuacct_record::ExitCode;
use gpuacct_units::text;

use crate::pricing::Pricing;

pub const COST_OF_WORK: &str = "Cost of work";

/// A line of text, with the label in front of it.
pub struct Labelled {
    pub label: &'static str,
    pub text: String,
}

/// Describes the work that a job reported with `gpuacct progress`.
pub fn progress(run: &RunDetail, pricing: &Pricing) -> Vec<Labelled> {
    let outputs = progress::outputs(run);
    outputs.iter().flat_map(|output| work(output, "reported by the job", pricing)).collect()
}

/// Describes the work in one unit. `source` says where its count is from.
pub fn work(work: &progress::Output, source: &str, pricing: &Pricing) -> Vec<Labelled> {
    let mut lines = Vec::new();
    let progress::Output { unit, count, per_second, .. } = work;
    let text =
        format!("{} {unit}/s, {} in total ({source})", rate(*per_second), text::quantity(*count));
    lines.push(Labelled { label: "Throughput", text });

    if let Some(count) = work.per_kwh {
        let text = format!("{} {unit}", text::quantity(count));
        lines.push(Labelled { label: "Work per kWh", text });
    }
    if let Some(each) = work.cost_per_unit {
        lines.push(Labelled { label: COST_OF_WORK, text: unit_cost(each, unit, pricing) });
    }

    if let Some([slowest, median, fastest]) = work.spread() {
        let named = |rank: &progress::Rank| {
            format!("{} (rank {} on {})", rate(rank.per_second), rank.rank, rank.node)
        };
        let text = format!(
            "{}, in {unit}/s: slowest {}, median {}, fastest {}",
            work.ranks.len(),
            named(slowest),
            rate(median.per_second),
            named(fastest)
        );
        lines.push(Labelled { label: "Ranks", text });
    }
    lines
}

fn rate(per_second: Option<f64>) -> String {
    text::or_unknown(per_second, text::quantity)
}

/// Formats the cost of one unit, or of enough units for the cost to show in two decimals.
fn unit_cost(each: f64, unit: &str, pricing: &Pricing) -> String {
    let price = |count: f64| pricing.with_currency(text::amount(each * count));
    if each >= 0.01 {
        return format!("{} each", price(1.0));
    }
    let (count, name) = [(1e3, "1,000"), (1e6, "million")]
        .into_iter()
        .find(|(count, _)| each * count >= 0.01)
        .unwrap_or((1e9, "billion"));
    format!("{} per {name} {unit}", price(count))
}

/// The GPUs of a run, as in `2 x NVIDIA A100-SXM4-80GB`. If a node has not reported, the count is
/// Slurm's. It is empty if nothing is known.
pub fn hardware(run: &RunDetail) -> String {
    let reported = amounts(run.gpus().map(|gpu| {
        let model = gpu.whole.device.as_ref().and_then(|device| device.model.as_deref());
        (model.or(gpu.whole.gpu_type.as_deref()), gpu.whole.share.as_f64())
    }));
    let counts = run.summary.job.gpus.iter();
    let allocated = amounts(counts.map(|it| (it.gpu_type.as_deref(), it.amount.as_f64())));
    if reported.is_empty() {
        allocated
    } else if run.is_complete() {
        reported
    } else if allocated.is_empty() {
        format!("at least {reported}")
    } else {
        format!("{allocated} (reported: {reported})")
    }
}

/// Adds up GPUs by their model, and lists the sums.
fn amounts<'a>(gpus: impl Iterator<Item = (Option<&'a str>, f64)>) -> String {
    let mut sums = BTreeMap::<_, f64>::new();
    for (model, amount) in gpus {
        *sums.entry(model).or_default() += amount;
    }
    let describe = |(model, amount): (Option<&str>, f64)| match model {
        Some(model) => format!("{} x {model}", (amount * 1e3).round() / 1e3),
        None => text::gpus(amount),
    };
    Vec::from_iter(sums.into_iter().map(describe)).join(", ")
}

/// The heading of a run. Job 0 is the command of `gpuacct run`, and shows only its name.
pub fn title(run: &RunSummary) -> String {
    let name = run.job.name.as_deref().unwrap_or("");
    match (run.job.job_id, run.attempt()) {
        (0, _) => name.to_owned(),
        (_, Some(attempt)) if attempt > 1 || run.state() == Some("REQUEUED") => {
            format!("Job {}, attempt {attempt}  {name}", run.id())
        }
        _ => format!("Job {}  {name}", run.id()),
    }
}

/// The state of a run, with its exit code or signal.
pub fn status(run: &RunSummary) -> String {
    let state = run.state().unwrap_or("state unknown");
    match run.job.exit_code {
        Some(ExitCode { status, signal: 0 }) => format!("{state} (exit code {status})"),
        Some(ExitCode { signal, .. }) => format!("{state} (signal {signal})"),
        None => state.to_owned(),
    }
}
