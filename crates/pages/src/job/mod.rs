//! The page of a job, of an array, or of several of them.
//!
//! `array` makes the section of an array, and `run` that of one run in full: what it is `about`, its
//! `timeline`, its `findings`, and its `gpus` with their `charts`. `anchors` link these to each other.
//! Where there are too many runs to list, [`MostIdle`] keeps those with the most idle GPU time, and
//! `attempts` chooses the few that are shown in full.

mod about;
mod anchors;
mod array;
mod attempts;
mod charts;
mod findings;
mod gpus;
mod most_idle;
mod run;
mod timeline;

use askama::{Result, Template};
use gpuacct_analysis::run::RunDetail;
use gpuacct_units::text;
use gpuacct_view::throughput::Lookup;

pub use self::array::Array;
use self::array::ArraySection;
pub use self::most_idle::MostIdle;
use self::run::RunSection;
use crate::context::{Context, Frame};
use crate::html::table::HtmlTable;
use crate::links::Links;

#[derive(Template)]
#[template(path = "job.html")]
struct JobPage {
    title: String,
    frame: Frame,
    links: Links,
    arrays: Vec<ArraySection>,
    /// A table of the runs that are in no array, if there are too many to show each in full.
    all_runs: Option<HtmlTable>,
    /// Whether those are all attempts of one job.
    is_one_job: bool,
    /// Whether that job, or another task of its array, waits in the queue.
    is_queued_again: bool,
    is_array_task: bool,
    runs: Vec<RunSection>,
}

/// The page of some arrays, and of the `kept` runs that are in none of them.
pub fn render(
    arrays: &[Array],
    kept: MostIdle<RunDetail>,
    is_queued_again: bool,
    logged: Option<&Lookup>,
    context: &Context,
) -> Result<String> {
    let links = &context.links;
    let listed = arrays.iter().flat_map(|array| &array.tasks.runs);
    let all = listed.chain(kept.runs.iter().map(|run| &run.summary));
    let newest_data_ms = all.filter(|run| run.end_ms().is_none()).map(|run| run.span.end_ms).max();
    let goes_on = newest_data_ms.is_some()
        || is_queued_again
        || arrays.iter().any(|it| it.queued_tasks > Some(0));
    let frame = Frame::new(context);
    let frame = if goes_on { frame.live(newest_data_ms) } else { frame };

    let arrays: Vec<_> = arrays.iter().map(|it| array::section(it, logged, context)).collect();
    let is_one_job = attempts::are_of_one_job(&kept.runs);
    let shown = attempts::in_full(&kept.runs, links);
    let section = |run: &&RunDetail| RunSection {
        other_attempts: attempts::others(run, &kept.runs, &shown, context),
        ..run::section(run, logged, context)
    };
    let runs = Vec::from_iter(shown.iter().map(section));
    let all_runs = (kept.count > runs.len()).then(|| kept.table(context));
    let title = match (&arrays[..], &runs[..]) {
        ([only], []) => only.title.clone(),
        ([], [first, ..]) if is_one_job => first.title.clone(),
        ([], _) => text::count(kept.count, "run"),
        _ => text::count(arrays.len() + kept.count, "job"),
    };
    JobPage {
        title,
        frame,
        links: links.clone(),
        arrays,
        all_runs,
        is_one_job,
        is_queued_again,
        is_array_task: kept.is_of_array(),
        runs,
    }
    .render()
}
