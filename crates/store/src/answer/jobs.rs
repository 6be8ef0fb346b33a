//! Answers that have runs in full, and whether more is to come for them.

use std::ops::ControlFlow;

use gpuacct_analysis::findings::Id;
use gpuacct_analysis::run::RunDetail;
use gpuacct_billing::credit::Refunded;
use gpuacct_protocol::query::{
    Cursor, Faulty, Filter, Found, JobLookup, JobStanding, Page, Running, Standing,
};
use gpuacct_record::{FactsSource, Steps};

use super::array;
use super::full_run::in_full;
use super::pages::fill_page;
use super::reply_size::ReplySize;
use crate::derived::context::{Context, within_limit};
use crate::derived::pricer::Pricer;
use crate::derived::scan::{Among, ScannedRun, Scope, scan};
use crate::error::Result;
use crate::tables::{credits, detail, runs, segments};

/// A reply with runs in full takes no further run once it is this large.
const PAGE_BYTES: usize = 2 << 20;

/// Loads each run that the scan finds, and keeps what `choose` makes of it.
fn runs_in_full(
    context: &Context,
    filter: &Filter,
    scope: Scope,
    size: &mut ReplySize,
    choose: impl Fn(&ScannedRun, &mut Pricer) -> Result<Option<RunDetail>>,
) -> Result<Vec<RunDetail>> {
    let mut runs = Vec::new();
    let mut pricer = Pricer::new(context)?;
    scan(context, filter, scope, |run| {
        if let Some(full) = choose(run, &mut pricer)? {
            size.add(&full)?;
            runs.push(full);
        }
        within_limit(runs.len()).map(ControlFlow::Continue)
    })?;
    Ok(runs)
}

pub fn look_up(
    context: &Context,
    JobLookup { ids, clusters, after }: &JobLookup,
    size: &mut ReplySize,
) -> Result<Vec<Found>> {
    within_limit(ids.len())?;
    let of_id = |&id| {
        let filter = Filter { job_ids: vec![id], clusters: clusters.clone(), ..Filter::default() };
        if after.is_none()
            && let Some(array) = array::summary(context, &filter)?
        {
            size.add(&array)?;
            let page = Page { runs: vec![], next: Some(Cursor::START) };
            return Ok(Found { array: Some(array.into()), page });
        }
        let page = page_in_full(context, &filter, after.unwrap_or(Cursor::START), size)?;
        Ok(Found { array: None, page })
    };
    ids.iter().map(of_id).collect()
}

fn page_in_full(
    context: &Context,
    filter: &Filter,
    after: Cursor,
    size: &mut ReplySize,
) -> Result<Page<RunDetail>> {
    let mut runs = Vec::new();
    let mut pricer = Pricer::new(context)?;
    let credits = credits::of_jobs(context.db)?;
    let next =
        fill_page(context, filter, Scope { after: Some(after), ..Scope::default() }, |run| {
            let has_room = size.bytes() < PAGE_BYTES;
            if has_room {
                let mut full = in_full(context, &mut pricer, run)?;
                let (job, span, id) =
                    (&full.summary.job, full.summary.span, full.summary.id().to_string());
                let is_own = |part: &Refunded| part.is_for(&job.cluster, &id, job.job_id, span);
                full.credits =
                    credits.iter().filter_map(|credit| credit.for_runs(is_own)).collect();
                size.add(&full)?;
                runs.push(full);
            }
            Ok(has_room)
        })?;
    Ok(Page { runs, next })
}

pub fn running(
    context: &Context,
    Running { filter }: &Running,
    size: &mut ReplySize,
) -> Result<Vec<RunDetail>> {
    let scope = Scope { among: Among::Open, ..Scope::default() };
    runs_in_full(context, filter, scope, size, |run, pricer| {
        let mut full = in_full(context, pricer, run)?;
        // Timelines and steps would be most of the reply.
        for node in &mut full.nodes {
            node.steps = Steps::default();
            node.gpus.iter_mut().for_each(|gpu| gpu.whole.timeline = None);
        }
        Ok((!full.summary.status.is_over()).then_some(full))
    })
}

pub fn faulty(
    context: &Context,
    Faulty { filter }: &Faulty,
    size: &mut ReplySize,
) -> Result<Vec<RunDetail>> {
    let wanted = Some([Id::HardwareFault].into_iter().collect());
    let scope = Scope { is_judged: true, wanted, ..Scope::default() };
    runs_in_full(context, filter, scope, size, |run, pricer| {
        run.findings.ids.has(Id::HardwareFault).then(|| in_full(context, pricer, run)).transpose()
    })
}

pub fn standing(context: &Context, JobStanding { filter }: &JobStanding) -> Result<Standing> {
    let db = context.db;
    let mut standing = Standing::default();
    scan(context, filter, Scope::default(), |run| {
        standing.runs += 1;
        standing.last_start_ms = Some(run.at.start_ms);
        let is_reported = !run.rows.is_empty() && run.rows.iter().all(|row| row.is_reported);
        let row = || runs::by_id(db, run.at.run);
        let (is_measured, is_final) = match run.state {
            _ if run.is_open => (false, false),
            // Until Slurm has spoken, the ledger may have no row for a node that is silent.
            None => (detail::load(db, row()?, segments::of_stay)?.is_complete(), false),
            // A silent node's first record may be on its way, unless the run is old enough to be from sacct.
            Some(_) => (is_reported, is_reported || row()?.job().source == FactsSource::Sacct),
        };
        standing.measured_runs += u64::from(is_measured);
        standing.final_runs += u64::from(is_final);
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(standing)
}
