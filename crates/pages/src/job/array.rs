//! An array on the job page: its totals, its findings, its spread and its tasks.

use std::cmp::Reverse;

use gpuacct_analysis::run::{RunDetail, RunSummary};
use gpuacct_protocol::query::{ArraySummary, TaskFinding};
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::millis::GpuMs;
use gpuacct_units::text;
use gpuacct_view::advice;
use gpuacct_view::job::array::{self, SpreadRow};
use gpuacct_view::numbers;
use gpuacct_view::pricing::Pricing;
use gpuacct_view::throughput::Lookup;

use super::about::{self, Phrase};
use super::anchors::Link;
use super::most_idle::MostIdle;
use super::run::{self, RunSection};
use crate::context::Context;
use crate::html::parts::Figure;
use crate::html::table::HtmlTable;
use crate::html::words;
use crate::links::Links;

/// What the page shows of an array.
pub struct Array {
    pub summary: Box<ArraySummary>,
    pub tasks: MostIdle<RunSummary>,
    /// The first run with a hardware fault, or else the [`MostIdle::worst`] of the tasks.
    pub worst: Option<RunDetail>,
    /// Those that are yet to start, if Slurm was asked.
    pub queued_tasks: Option<usize>,
}

pub struct ArraySection {
    pub title: String,
    pub about: Vec<Phrase>,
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
    pub all_tasks: Option<String>,
    pub worst: Option<RunSection>,
    pub why_worst: &'static str,
}

pub struct CountedFinding {
    pub id: &'static str,
    pub meaning: &'static str,
    /// How many runs have it.
    pub runs: Link,
    /// The first of them.
    pub tasks: Vec<Link>,
    /// What the first is told.
    pub advice: Option<String>,
}

pub fn section(array: &Array, logged: Option<&Lookup>, context: &Context) -> ArraySection {
    let Array { summary, tasks, worst, queued_tasks } = array;
    let (job, links) = (&summary.first.job, &context.links);
    let leader_id = job.array.map_or(job.job_id, |task| task.leader_id);
    let mut findings = Vec::from_iter(&summary.findings);
    findings.sort_by_key(|finding| Reverse(finding.runs));
    let spread = |SpreadRow { title, min, median, max, .. }| {
        [title.into(), min, median, max].map(|cell| cell.for_people(&context.clock.zone))
    };
    let name = job.name.as_deref().unwrap_or("");
    ArraySection {
        title: text::printable(&format!("Array {}  {name}", summary.id)).into(),
        about: about::owner(job, links),
        figures: figures(summary, *queued_tasks, context.pricing),
        findings: findings.into_iter().map(|it| counted(it, leader_id, links)).collect(),
        verdict: verdict(summary),
        spreads: array::spreads(summary).map(spread).into(),
        advice: advice::in_words(&summary.advice)
            .map(|words| (words, advice::lines(&summary.advice))),
        tasks: tasks.table(context),
        all_tasks: links.tasks(leader_id, None),
        why_worst: match summary.first_with_fault() {
            Some(_) => "the first run with a hardware fault",
            None => "the run with the most idle GPU time",
        },
        worst: worst.as_ref().map(|run| run::section(run, logged, context)),
    }
}

fn counted(found: &TaskFinding, leader_id: u32, links: &Links) -> CountedFinding {
    let TaskFinding { id, runs, first_runs, example } = found;
    let all = links.tasks(leader_id, Some(*id));
    let task = |&(task, start_ms): &(JobId, i64)| {
        Link::new(&task.to_string(), links.attempt(task, start_ms))
    };
    let more = Some(runs - first_runs.len()).filter(|&more| more > 0);
    let more = more.map(|more| Link::new(&format!("{more} more"), all.clone()));
    let advice = example.as_ref().zip(first_runs.first()).map(|(it, (task, _))| {
        let words = format!("In {task}: {} For {}: {}", it.message, it.actor.name(), it.advice);
        let line = it.sbatch.as_ref().map_or(String::new(), |it| format!(" #SBATCH {it}"));
        text::printable(&(words + &line)).into()
    });
    CountedFinding {
        id: id.name(),
        meaning: words::meaning(*id),
        runs: Link::new(&text::count(*runs, "run"), all),
        tasks: first_runs.iter().map(task).chain(more).collect(),
        advice,
    }
}

fn verdict(summary: &ArraySummary) -> Option<&'static str> {
    if summary.total.usage.util_ms == 0 {
        Some("Not judged, because the GPUs' activity was not measured.")
    } else if !summary.has_every_finding {
        Some("In an array of this size, a card that was too large or nearly full is not counted.")
    } else if summary.findings.is_empty() {
        Some("No task has a finding. Tasks that are short, exempt or unmeasured are not judged.")
    } else {
        None
    }
}

/// The headline figures of all tasks together.
fn figures(summary: &ArraySummary, queued_tasks: Option<usize>, pricing: &Pricing) -> Vec<Figure> {
    let usage = summary.total.usage;
    let states: Vec<_> =
        summary.states.iter().map(|(state, count)| format!("{count} {state}")).collect();
    let queued = queued_tasks.filter(|&count| count > 0);
    let idle = numbers::idle_hours(&usage);
    let always = [
        Figure::new("Tasks", Some(numbers::grouped(&summary.tasks.to_string())), states.join(", "))
            .and(queued.map(|count| format!("{count} more in the queue"))),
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
