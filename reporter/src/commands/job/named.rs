//! What a job id names. The runs are fetched a page at a time, and only if they are shown.

use std::collections::HashSet;

use anyhow::{Context, Result};
use gpuacct_analysis::run::RunDetail;
use gpuacct_protocol::query::{ArraySummary, Found, JobLookup, Page};
use gpuacct_slurm::job_id::JobId;

use crate::backend::{Backend, in_pages};

/// So many ordinary jobs fit in one reply.
const IDS_PER_LOOKUP: usize = 100;

/// The runs that one id names.
pub struct Named<'a> {
    pub array: Option<Box<ArraySummary>>,
    /// The oldest comes first.
    pub runs: Box<dyn Iterator<Item = Result<RunDetail>> + 'a>,
}

impl<'a> Named<'a> {
    pub fn one(run: RunDetail) -> Self {
        Self { array: None, runs: Box::new(std::iter::once(Ok(run))) }
    }

    /// What each of `ids` names, or none for an id that names nothing.
    pub fn look_up(
        ids: &[JobId],
        clusters: &'a [String],
        backend: &'a Backend,
    ) -> Result<Vec<Option<Self>>> {
        let mut named = Vec::new();
        for ids in ids.chunks(IDS_PER_LOOKUP) {
            let found = backend.ask(JobLookup {
                ids: ids.to_vec(),
                clusters: clusters.to_vec(),
                after: None,
            })?;
            for (&id, found) in ids.iter().zip(found) {
                named.push(Self::new(id, found, clusters, backend));
            }
        }
        Ok(named)
    }

    fn new(id: JobId, found: Found, clusters: &'a [String], backend: &'a Backend) -> Option<Self> {
        let Page { runs, next } = found.page;
        if runs.is_empty() && next.is_none() {
            return None;
        }
        let fetch = move |after| {
            let question =
                JobLookup { ids: vec![id], clusters: clusters.to_vec(), after: Some(after) };
            Ok(backend.ask(question)?.pop().context("the reply has no page")?.page)
        };
        let later = next.map(|start| in_pages(start, fetch));
        let runs = runs.into_iter().map(Ok).chain(later.into_iter().flatten());
        Some(Self { array: found.array, runs: Box::new(runs) })
    }
}

/// Each run once. An array's id and the id of one of its tasks both name that task's runs.
pub fn distinct_runs(found: Vec<Named<'_>>) -> impl Iterator<Item = Result<RunDetail>> {
    let may_repeat = found.len() > 1;
    let mut seen = HashSet::new();
    found.into_iter().flat_map(|named| named.runs).filter(move |run| match run {
        Ok(RunDetail { summary: run, .. }) if may_repeat => {
            seen.insert((run.job.cluster.clone(), run.job.job_id, run.span.start_ms))
        }
        _ => true,
    })
}
