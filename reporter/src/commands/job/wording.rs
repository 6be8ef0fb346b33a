//! The phrases about a run that the terminal view and the HTML page share.

use gpuacct_analysis::progress;
use gpuacct_analysis::run::{RunDetail, RunSummary};
use gpuacct_record::ExitCode;
use gpuacct_units::text;

use crate::output::pricing::Pricing;

/// A line of text, with the label in front of it.
pub struct Labelled {
    pub label: &'static str,
    pub text: String,
}

/// Describes the work that a job reported with `gpuacct progress`.
pub fn progress(run: &RunDetail, pricing: &Pricing) -> Vec<Labelled> {
    let mut lines = Vec::new();
    for work in progress::outputs(run) {
        let progress::Output { unit, count, per_second, .. } = &work;
        let text = format!(
            "{} {unit}/s, {} in total (reported by the job)",
            rate(*per_second),
            text::quantity(*count)
        );
        lines.push(Labelled { label: "Throughput", text });

        let per_kwh = work.per_kwh.map(|count| format!("{} {unit} per kWh", text::quantity(count)));
        let cost = work.cost_per_unit.map(|each| unit_cost(each, unit, pricing));
        let yields: Vec<_> = per_kwh.into_iter().chain(cost).collect();
        if !yields.is_empty() {
            lines.push(Labelled { label: "Yield", text: yields.join(", ") });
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
