//! The page of a job, of an array, or of several of them.

mod array;
mod run;

use std::cmp::Reverse;
use std::path::Path;

use anyhow::Result;
use askama::Template;
use gpuacct_analysis::run::{RunDetail, RunSummary};
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::text;

use self::array::ArraySection;
use self::run::RunSection;
use super::named::Named;
use super::show::distinct_runs;
use super::tensorboard::Board;
use crate::app::App;
use crate::output::common_fields;
use crate::output::html;
use crate::output::html::links::Links;
use crate::output::html::table::HtmlTable;

/// The most runs that are shown in full.
const MAX_RUNS: usize = 4;
const MAX_TABLE_ROWS: usize = 1024;

const RUN_TABLE: [&str; 10] = [
    "job_id",
    "idle_gpu_hours",
    "gpu_util_percent",
    "state",
    "attempt",
    "name",
    "elapsed_seconds",
    "peak_memory_bytes",
    "energy_joules",
    "coverage_percent",
];

#[derive(Template)]
#[template(path = "job.html")]
struct JobPage {
    title: String,
    made: String,
    links: Links,
    arrays: Vec<ArraySection>,
    /// A table of the runs that are in no array, if there are too many to show each in full.
    all_runs: Option<HtmlTable>,
    runs: Vec<RunSection>,
}

/// The page of one job or array, in any cluster. None if the caller may see no such job.
pub fn html(id: JobId, app: &App, links: &Links) -> Result<Option<String>> {
    let named = Named::look_up(&[id], &[], &app.backend)?.pop().flatten();
    named.map(|named| render(vec![named], None, app, links)).transpose()
}

/// Writes the page of all that was found to `path`.
pub(super) fn write(
    found: Vec<Named>,
    board: Option<&Board>,
    path: &Path,
    app: &App,
) -> Result<()> {
    html::save(&render(found, board, app, &Links::default())?, path)
}

fn render(found: Vec<Named>, board: Option<&Board>, app: &App, links: &Links) -> Result<String> {
    let mut arrays = Vec::new();
    let mut others = Vec::new();
    for named in found {
        match named.array {
            Some(summary) => arrays.push(array::section(&summary, board, app, links)?),
            None => others.push(named),
        }
    }
    let mut kept = MostIdle::of(distinct_runs(others), |run: &RunDetail| &run.summary)?;
    let all_runs = (kept.count > MAX_RUNS).then(|| kept.table(app, links));
    if all_runs.is_none() {
        kept.runs.sort_by_key(|run| run.summary.span.start_ms);
    }
    let runs: Vec<_> =
        kept.runs.iter().take(MAX_RUNS).map(|it| run::section(it, board, app)).collect();
    let title = match (&arrays[..], &runs[..]) {
        ([only], []) => only.title.clone(),
        ([], [only]) => only.title.clone(),
        ([], _) => text::count(kept.count, "run"),
        _ => text::count(arrays.len() + kept.count, "job"),
    };
    let made = html::made(&app.clock);
    Ok(JobPage { title, made, links: links.clone(), arrays, all_runs, runs }.render()?)
}

/// As many runs as a table has room for. Those with the most idle GPU time come first.
struct MostIdle<T> {
    runs: Vec<T>,
    /// The number of runs that they were chosen from.
    count: usize,
    summary_of: fn(&T) -> &RunSummary,
}

impl<T: 'static> MostIdle<T> {
    fn of(all: impl Iterator<Item = Result<T>>, summary_of: fn(&T) -> &RunSummary) -> Result<Self> {
        let mut kept = Self { runs: Vec::new(), count: 0, summary_of };
        for run in all {
            kept.runs.push(run?);
            kept.count += 1;
            if kept.runs.len() == 2 * MAX_TABLE_ROWS {
                kept.trim();
            }
        }
        kept.trim();
        Ok(kept)
    }

    fn trim(&mut self) {
        self.runs.sort_by_key(|run| Reverse((self.summary_of)(run).usage.map(|it| it.idle_ms)));
        self.runs.truncate(MAX_TABLE_ROWS);
    }

    fn table(&self, app: &App, links: &Links) -> HtmlTable {
        let summary_of = self.summary_of;
        let fields: Vec<_> = common_fields::run(&app.pricing)
            .into_iter()
            .map(|field| field.within(move |run| Some(summary_of(run))))
            .collect();
        HtmlTable::new(&fields, &RUN_TABLE, &self.runs, MAX_TABLE_ROWS, app)
            .with_links("job_id", self.runs.iter().map(|run| links.job(summary_of(run).id())))
            .out_of(self.count)
    }
}
