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
pub fn html(id: JobId, links: Links, app: &App) -> Result<Option<String>> {
    let named = Named::look_up(&[id], &[], &app.backend)?.pop().flatten();
    named.map(|named| render(vec![named], None, links, app)).transpose()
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
    Ok(job::render(&arrays, runs, logged, &app.page_context(links))?)
}

fn array(summary: Box<ArraySummary>, backend: &Backend) -> Result<Array> {
    let filter = Filter {
        job_ids: vec![summary.id],
        clusters: vec![summary.first.job.cluster.clone()],
        ..Filter::default()
    };
    let tasks = MostIdle::of(backend.runs(&filter), |run: &RunSummary| run)?;
    let worst = tasks.worst().map_or(Ok(None), |run| in_full(run, backend))?;
    Ok(Array { summary, tasks, worst })
}

/// Fetches the rest of what is known about one run.
fn in_full(wanted: &RunSummary, backend: &Backend) -> Result<Option<RunDetail>> {
    let clusters = [wanted.job.cluster.clone()];
    let found = Named::look_up(&[wanted.id()], &clusters, backend)?;
    for run in found.into_iter().flatten().flat_map(|named| named.runs) {
        let run = run?;
        if run.summary.span.start_ms == wanted.span.start_ms {
            return Ok(Some(run));
        }
    }
    Ok(None)
}
