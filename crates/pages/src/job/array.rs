//! An array on the job page: its totals, its findings, its spread and its tasks.

use std::cmp::Reverse;

use gpuacct_analysis::run::{RunDetail, RunSummary};
use gpuacct_protocol::query::ArraySummary;
use gpuacct_record::JobFacts;
use gpuacct_units::millis::GpuMs;
use gpuacct_units::text;
use gpuacct_view::advice;
use gpuacct_view::job::array::{self, SpreadRow};
use gpuacct_view::numbers;
use gpuacct_view::pricing::Pricing;
use gpuacct_view::throughput::Lookup;

use super::most_idle::MostIdle;
use super::run::{self, RunSection};
use crate::context::Context;
use crate::html::parts::Figure;
use crate::html::table::HtmlTable;
use crate::html::words;

/// What the page shows of an array.
pub struct Array {
    pub summary: Box<ArraySummary>,
    pub tasks: MostIdle<RunSummary>,
    /// The [`MostIdle::worst`] of the tasks, in full.
    pub worst: Option<RunDetail>,
}

pub struct ArraySection {
    pub title: String,
    pub about: String,
    pub figures: Vec<Figure>,
    /// The most common comes first.
    pub findings: Vec<CountedFinding>,
    /// What to say if there are no findings, or if they may not be all.
    pub verdict: Option<&'static str>,
    /// For each figure: its title, and its least, median and greatest value.
    pub spreads: Vec<[String; 4]>,
    /// What to ask for the next time: in words, and as lines to paste.
    pub advice: Option<(String, Vec<String>)>,
    pub tasks: HtmlTable,
    /// The run with the most idle GPU time, in full. None if no run was measured to have any.
    pub worst: Option<RunSection>,
}

pub struct CountedFinding {
    pub id: &'static str,
    pub meaning: &'static str,
    pub runs: usize,
}

pub fn section(array: &Array, logged: Option<&Lookup>, context: &Context) -> ArraySection {
    let Array { summary, tasks, worst } = array;
    let job = JobFacts { node_list: None, ..summary.first.job.clone() };
    let mut findings: Vec<_> = summary
        .findings
        .iter()
        .map(|&(id, runs)| CountedFinding { id: id.name(), meaning: words::meaning(id), runs })
        .collect();
    findings.sort_by_key(|finding| Reverse(finding.runs));
    let spread = |SpreadRow { title, min, median, max, .. }| {
        [title.into(), min, median, max].map(|cell| cell.for_people(&context.clock.zone))
    };
    let name = job.name.as_deref().unwrap_or("");
    ArraySection {
        title: text::fit(&format!("Array {}  {name}", summary.id), 120),
        about: Vec::from_iter(run::who_and_where(&job)).join(" · "),
        figures: figures(summary, context.pricing),
        findings,
        verdict: verdict(summary),
        spreads: array::spreads(summary).map(spread).into(),
        advice: advice::in_words(&summary.advice)
            .map(|words| (words, advice::lines(&summary.advice))),
        tasks: tasks.table(context),
        worst: worst.as_ref().map(|run| run::section(run, logged, context)),
    }
}

fn verdict(summary: &ArraySummary) -> Option<&'static str> {
    if summary.total.usage.util_ms == 0 {
        Some("Not judged, because the GPUs' activity was not measured.")
    } else if !summary.has_every_finding {
        Some("In an array of this size, only waste and hardware faults are counted.")
    } else if summary.findings.is_empty() {
        Some("No task has a finding. Tasks that are short, exempt or unmeasured are not judged.")
    } else {
        None
    }
}

/// The headline figures of all tasks together.
fn figures(summary: &ArraySummary, pricing: &Pricing) -> Vec<Figure> {
    let usage = summary.total.usage;
    let states: Vec<_> =
        summary.states.iter().map(|(state, count)| format!("{count} {state}")).collect();
    let idle = numbers::idle_hours(&usage);
    let always = [
        Figure::new("Tasks", Some(numbers::grouped(&summary.tasks.to_string())), states.join(", ")),
        Figure::efficiency(&usage),
        Figure::new("GPU-hours", Some(numbers::hours(GpuMs(usage.allocated_ms))), idle)
            .and(array::left_out(summary)),
        Figure::energy(&usage, pricing),
    ];
    let maybe = [Figure::cost(summary.total.cost, &usage, pricing), Figure::coverage(&usage)];
    let credits = summary.credits.iter().map(|credit| {
        Figure::new(
            "Credit",
            Some(credit.amount.to_string()),
            gpuacct_view::credits::describe(credit),
        )
    });
    always.into_iter().chain(maybe.into_iter().flatten()).chain(credits).collect()
}
