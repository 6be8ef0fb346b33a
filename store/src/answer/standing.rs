//! Says whether more is to come for a job, without loading its runs in full.

use std::ops::ControlFlow;

use gpuacct_protocol::query::{Filter, JobStanding, Standing};
use gpuacct_record::FactsSource;

use crate::derived::context::Context;
use crate::derived::scan::{ScannedRun, Scope, scan};
use crate::error::Result;
use crate::tables::runs;

pub fn of_job(context: &Context, JobStanding { id, clusters }: &JobStanding) -> Result<Standing> {
    let filter = Filter { job_ids: vec![*id], clusters: clusters.clone(), ..Filter::default() };
    let mut standing = Standing::default();
    scan(context, &filter, Scope::default(), |run| {
        standing.runs += 1;
        standing.unfinished_runs += u64::from(!is_final(context, run)?);
        standing.last_start_ms = Some(run.at.start_ms);
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(standing)
}

fn is_final(context: &Context, run: &ScannedRun) -> Result<bool> {
    if run.is_open || run.state.is_none() {
        return Ok(false);
    }
    if !run.rows.is_empty() && run.rows.iter().all(|row| row.is_reported) {
        return Ok(true);
    }
    // A silent node's first record may be on its way, unless the run is old enough to be from sacct.
    Ok(runs::by_id(context.db, run.at.run)?.job().source == FactsSource::Sacct)
}
