//! The page of a job, of an array, or of several of them.
//!
//! `array` makes the section of an array, and `run` that of one run in full, with its `charts`.
//! Where there are too many runs to show, [`MostIdle`] keeps those with the most idle GPU time.

mod array;
mod charts;
mod most_idle;
mod run;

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

/// The most runs that are shown in full.
const MAX_RUNS: usize = 4;

#[derive(Template)]
#[template(path = "job.html")]
struct JobPage {
    title: String,
    frame: Frame,
    links: Links,
    arrays: Vec<ArraySection>,
    /// A table of the runs that are in no array, if there are too many to show each in full.
    all_runs: Option<HtmlTable>,
    runs: Vec<RunSection>,
}

/// The page of some arrays, and of the `kept` runs that are in none of them.
pub fn render(
    arrays: &[Array],
    mut kept: MostIdle<RunDetail>,
    logged: Option<&Lookup>,
    context: &Context,
) -> Result<String> {
    let arrays: Vec<_> = arrays.iter().map(|it| array::section(it, logged, context)).collect();
    let all_runs = (kept.count > MAX_RUNS).then(|| kept.table(context));
    if all_runs.is_none() {
        kept.runs.sort_by_key(|run| run.summary.span.start_ms);
    }
    let runs: Vec<_> =
        kept.runs.iter().take(MAX_RUNS).map(|it| run::section(it, logged, context)).collect();
    let title = match (&arrays[..], &runs[..]) {
        ([only], []) => only.title.clone(),
        ([], [only]) => only.title.clone(),
        ([], _) => text::count(kept.count, "run"),
        _ => text::count(arrays.len() + kept.count, "job"),
    };
    let frame = Frame::new(context);
    JobPage { title, frame, links: context.links.clone(), arrays, all_runs, runs }.render()
}
