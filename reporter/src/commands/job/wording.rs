//! The phrases about a run that the terminal view and the HTML page share.

use gpuacct_analysis::progress;
use gpuacct_analysis::run::RunSummary;
use gpuacct_record::ExitCode;
use gpuacct_units::text;

use crate::source::Source;

/// Labelled lines on one unit of a job's progress.
pub fn work_done(output: &progress::Output, source: &Source) -> Vec<(&'static str, String)> {
    let progress::Output { unit, count, .. } = output;
    let rate = |per_second: Option<f64>| text::or_unknown(per_second, text::quantity);
    let mut lines = vec![(
        "Throughput",
        format!(
            "{} {unit}/s, {} in all, by the job's own word",
            rate(output.per_second),
            text::quantity(*count)
        ),
    )];
    let per_kwh = output.per_kwh.map(|count| format!("{} {unit} per kWh", text::quantity(count)));
    let cost = output.cost_per_unit.map(|each| {
        let sizes = [(1.0, "1"), (1e3, "1,000"), (1e6, "million"), (1e9, "billion")];
        let (size, name) =
            sizes.into_iter().find(|(size, _)| each * size >= 0.01).unwrap_or(sizes[3]);
        let price = format!("{} {}", text::amount(each * size), source.currency());
        if size == 1.0 {
            format!("{} each", price.trim())
        } else {
            format!("{} per {name} {unit}", price.trim())
        }
    });
    let yields: Vec<_> = per_kwh.into_iter().chain(cost).collect();
    lines.extend((!yields.is_empty()).then(|| ("Yield", yields.join(", "))));
    lines.extend(output.spread().map(|[slowest, median, fastest]| {
        let named = |rank: &progress::Rank| {
            format!("{} (rank {} on {})", rate(rank.per_second), rank.rank, rank.node)
        };
        let (ranks, median) = (output.ranks.len(), rate(median.per_second));
        (
            "Ranks",
            format!(
                "{ranks}, in {unit}/s: slowest {}, median {median}, fastest {}",
                named(slowest),
                named(fastest)
            ),
        )
    }));
    lines
}

/// Job 0 is the command of `gpuacct run`.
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

pub fn status(run: &RunSummary) -> String {
    let state = run.state().unwrap_or("state unknown");
    match run.job.exit_code {
        Some(ExitCode { status, signal: 0 }) => format!("{state} (exit code {status})"),
        Some(ExitCode { signal, .. }) => format!("{state} (signal {signal})"),
        None => state.to_owned(),
    }
}
