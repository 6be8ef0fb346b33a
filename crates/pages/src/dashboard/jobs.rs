//! The dashboard's tables of single jobs.

use gpuacct_analysis::run::RunSummary;
use gpuacct_units::period::Window;
use gpuacct_view::scope::Clipped;
use gpuacct_view::{common_fields, findings};

use super::contents::Contents;
use crate::context::Context;
use crate::html::parts::TitledTable;
use crate::html::table::HtmlTable;
use crate::links::Links;

/// The waste follows the job's id, so that a phone shows both at once.
const WORST_COLUMNS: [&str; 9] = [
    "job_id",
    "wasted_gpu_hours",
    "wasted_cost",
    "gpu_hours",
    "gpu_util_percent",
    "user",
    "account",
    "name",
    "cause",
];
const LIST_COLUMNS: [&str; 9] = [
    "job_id",
    "gpu_hours",
    "gpu_util_percent",
    "cost",
    "name",
    "account",
    "state",
    "start",
    "elapsed_seconds",
];

/// The table of the jobs that wasted most, and the table of all jobs, for those that have rows.
pub fn tables(window: Window, contents: &Contents, context: &Context) -> Vec<TitledTable> {
    let mut tables = Vec::new();
    let worst = &contents.waste.worst;
    if !worst.is_empty() {
        let fields = findings::wasteful_fields(context.pricing);
        let table = HtmlTable::new(&fields, &WORST_COLUMNS, worst, worst.len(), context);
        let table = linked(table, worst.iter().map(|it| &it.run), window, &context.links);
        let hint = if context.pricing.has_rates { "by cost" } else { "" };
        tables.push(TitledTable { heading: "The jobs that wasted most", hint, table });
    }
    let jobs = &contents.jobs;
    if !jobs.is_empty() {
        let fields = common_fields::run(context.pricing);
        let table = HtmlTable::new(&fields, &LIST_COLUMNS, jobs, jobs.len(), context);
        let table = linked(table, jobs.iter(), window, &context.links);
        tables.push(TitledTable { heading: "All jobs", hint: "the latest first", table });
    }
    tables
}

/// Links each row's job, account and user to their pages, and notes the jobs that `window` cuts.
fn linked<'a>(
    table: HtmlTable,
    runs: impl Iterator<Item = &'a RunSummary> + Clone,
    window: Window,
    links: &Links,
) -> HtmlTable {
    let of_jobs = runs.clone().map(|run| links.job(run.id()));
    let of_account = |run: &RunSummary| links.dashboard(Some(run.job.account.as_ref()?), None);
    let of_user = |run: &RunSummary| {
        links.dashboard(run.job.account.as_deref(), Some(run.job.user.as_ref()?))
    };
    table
        .with_note(Clipped::note_for(runs.clone(), window))
        .with_links("job_id", of_jobs.clone())
        .with_links("name", of_jobs)
        .with_links("account", runs.clone().map(of_account))
        .with_links("user", runs.map(of_user))
}
