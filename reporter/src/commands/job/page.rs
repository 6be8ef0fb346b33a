//! Asks for all that a job's page shows.

use anyhow::Result;
use gpuacct_analysis::run::{RunDetail, RunSummary};
use gpuacct_pages::Links;
use gpuacct_pages::job::{self, Array, MostIdle};
use gpuacct_protocol::query::{ArraySummary, Filter};
use gpuacct_slurm::job_id::JobId;
use gpuacct_view::throughput::Lookup;

use super::named::{Named, distinct_runs};
use crate::app::App;
use crate::backend::Backend;

/// The page of one job or array, in any cluster. None if the caller may see no such job.
/// `count_queued` is called only for an array, or a job that is not running.
pub fn html(
    id: JobId,
    count_queued: impl FnOnce() -> Option<usize>,
    links: Links,
    app: &App,
) -> Result<Option<String>> {
    let named = Named::look_up(&[id], &[], &app.backend)?.pop().flatten();
    let Some(named) = named else { return Ok(None) };
    let Some(summary) = named.array else {
        let runs = MostIdle::of(distinct_runs(vec![named]), |run: &RunDetail| &run.summary)?;
        let names_array = matches!(id, JobId::Plain(_)) && runs.is_of_array();
        let is_queued_again = (names_array || runs.are_all_over()) && count_queued() > Some(0);
        return Ok(Some(job::render(&[], runs, is_queued_again, None, &app.page_context(links))?));
    };
    let array = Array { queued_tasks: count_queued(), ..array(summary, &app.backend)? };
    let no_runs = MostIdle::of(distinct_runs(vec![]), |run: &RunDetail| &run.summary)?;
    Ok(Some(job::render(&[array], no_runs, false, None, &app.page_context(links))?))
}

/// The page of all that was found.
pub fn render(
    found: Vec<Named>,
    logged: Option<&Lookup>,
    links: Links,
    app: &App,
) -> Result<String> {
    let mut arrays = Vec::new();
    let mut others = Vec::new();
    for named in found {
        match named.array {
            Some(summary) => arrays.push(array(summary, &app.backend)?),
            None => others.push(named),
        }
    }
    let runs = MostIdle::of(distinct_runs(others), |run: &RunDetail| &run.summary)?;
    Ok(job::render(&arrays, runs, false, logged, &app.page_context(links))?)
}

fn array(summary: Box<ArraySummary>, backend: &Backend) -> Result<Array> {
    let filter = Filter {
        job_ids: vec![summary.id],
        clusters: vec![summary.first.job.cluster.clone()],
        ..Filter::default()
    };
    let tasks = MostIdle::of(backend.runs(&filter), |run: &RunSummary| run)?;
    let most_idle = tasks.worst().map(|run| (run.id(), run.span.start_ms));
    let worst = match summary.first_with_fault().or(most_idle) {
        Some((id, start_ms)) => in_full(id, start_ms, &filter.clusters, backend)?,
        None => None,
    };
    Ok(Array { summary, tasks, worst, queued_tasks: None })
}

/// Fetches the rest of what is known about one run.
fn in_full(
    id: JobId,
    start_ms: i64,
    clusters: &[String],
    backend: &Backend,
) -> Result<Option<RunDetail>> {
    let found = Named::look_up(&[id], clusters, backend)?;
    for run in found.into_iter().flatten().flat_map(|named| named.runs) {
        let run = run?;
        if run.summary.span.start_ms == start_ms {
            return Ok(Some(run));
        }
    }
    Ok(None)
}
