//! The dashboard's tables of single jobs.

use gpuacct_analysis::run::RunSummary;
use gpuacct_protocol::query::Wasteful;
use gpuacct_units::period::Window;
use gpuacct_view::scope::Clipped;
use gpuacct_view::{Field, common_fields, findings};

use super::contents::{Contents, WORST_JOBS};
use crate::context::Context;
use crate::html::parts::TitledTable;
use crate::html::table::HtmlTable;
use crate::links::{Key, Links};

/// The waste follows the job's id, so that a phone shows both at once.
const WORST_COLUMNS: [&str; 11] = [
    "job_id",
    "wasted_gpu_hours",
    "wasted_cost",
    "gpu_hours",
    "gpu_util_percent",
    "user",
    "account",
    "project",
    "name",
    "program",
    "cause",
];
const LIST_COLUMNS: [&str; 10] = [
    "job_id",
    "gpu_hours",
    "gpu_util_percent",
    "cost",
    "name",
    "program",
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
        let links = &context.links;
        let mut fields = findings::wasteful_fields(context.pricing);
        fields.push(Field::new("project", "Project", |row: &Wasteful| {
            own_project(row).map(str::to_owned)
        }));
        let of_cause =
            |row: &Wasteful| links.jobs_with(Key::Finding, row.part.main_cause()?.id.name());
        let table = HtmlTable::new(&fields, &WORST_COLUMNS, worst, worst.len(), context);
        let table = linked(table, worst.iter().map(|it| &it.run), window, links)
            .with_links(
                "project",
                worst.iter().map(|row| links.dashboard_with(Key::Project, own_project(row))),
            )
            .with_links("cause", worst.iter().map(of_cause));
        let hint = match (context.pricing.has_rates, worst.len() > WORST_JOBS) {
            (true, true) => "by cost, and then the worst of those who wasted most",
            (false, true) => "and then the worst of those who wasted most",
            (true, false) => "by cost",
            (false, false) => "",
        };
        tables.push(TitledTable { heading: "The jobs that wasted most", hint, table });
    }
    let jobs = &contents.jobs;
    if !jobs.is_empty() {
        let fields = common_fields::run(context.pricing);
        let table = HtmlTable::new(&fields, &LIST_COLUMNS, jobs, jobs.len(), context);
        let table = linked(table, jobs.iter(), window, &context.links);
        let runs = contents.used.total.runs as usize;
        let heading = if jobs.len() < runs { "The latest jobs" } else { "All jobs" };
        let table = table.out_of(runs.max(jobs.len()));
        tables.push(TitledTable { heading, hint: "the latest first", table });
    }
    tables
}

/// A job's project, unless that is only its account.
fn own_project(row: &Wasteful) -> Option<&str> {
    row.payer.project.as_deref().filter(|&name| Some(name) != row.run.job.account.as_deref())
}

/// Links each row's job, program, account and user to their pages, and notes the jobs that `window` cuts.
fn linked<'a>(
    table: HtmlTable,
    runs: impl Iterator<Item = &'a RunSummary> + Clone,
    window: Window,
    links: &Links,
) -> HtmlTable {
    let of_jobs = runs.clone().map(|run| links.attempt(run.id(), run.span.start_ms));
    let of_account = |run: &RunSummary| links.dashboard(Some(run.job.account.as_ref()?), None);
    let of_user = |run: &RunSummary| {
        links.dashboard(run.job.account.as_deref(), Some(run.job.user.as_ref()?))
    };
    table
        .with_note(Clipped::note_for(runs.clone(), window))
        .with_links("job_id", of_jobs.clone())
        .with_links("name", of_jobs)
        .with_links(
            "program",
            runs.clone().map(|run| links.jobs_with(Key::Program, run.program.as_deref())),
        )
        .with_links("account", runs.clone().map(of_account))
        .with_links("user", runs.map(of_user))
}
