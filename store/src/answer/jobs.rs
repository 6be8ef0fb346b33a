//! Answers that have runs in full.

use std::ops::ControlFlow;

use gpuacct_analysis::findings::{self, Id};
use gpuacct_analysis::run::RunDetail;
use gpuacct_protocol::query::{
    Cursor, Faulty, Filter, Found, JobDetails, JobLookup, JobRuns, RunPage, Running,
};
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::period::Window;

use super::pages::fill_page;
use super::reply_size::{MIN_DETAIL_BYTES, ReplySize};
use super::{array, held_gpus};
use crate::derived::context::{Context, within_limit};
use crate::derived::pricer::Pricer;
use crate::derived::scan::{Among, ScannedRun, Scope, scan};
use crate::error::Result;
use crate::tables::{detail, inventory, reclaims, runs, segments};

/// A reply with runs in full takes no further run once it is this large.
const PAGE_BYTES: usize = 2 << 20;

/// Loads all of a run, with its cost and findings, whatever the window.
pub fn in_full(context: &Context, pricer: &mut Pricer, run: &ScannedRun) -> Result<RunDetail> {
    let Context { db, site, .. } = context;
    let mut full = detail::load(db, runs::by_id(db, run.at.run)?, segments::with_timelines)?;
    if let Some((usage, scanned)) = full.summary.usage.as_mut().zip(run.usage_in(Window::ALL_TIME))
    {
        usage.billing_ms = scanned.billing_ms;
        usage.without_billing_ms = scanned.without_billing_ms;
    }
    full.summary.cost = pricer.run_cost(run, Window::ALL_TIME)?;
    full.reclaims = reclaims::of_run(db, &full.summary)?;
    full.findings = findings::judge(&full, &site.rules, &inventory::offers(db, run.cluster)?);
    full.summary.job.gpus = held_gpus::of(&full);
    Ok(full)
}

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

fn named_by(id: JobId, clusters: &[String]) -> Filter {
    Filter { job_ids: vec![id], clusters: clusters.to_vec(), ..Filter::default() }
}

pub fn details(
    context: &Context,
    JobDetails { ids, clusters }: &JobDetails,
    size: &mut ReplySize,
) -> Result<Vec<Vec<RunDetail>>> {
    // Counting the runs is much quicker than loading them.
    let mut runs = 0;
    for &id in ids {
        scan(context, &named_by(id, clusters), Scope::default(), |run| {
            runs += usize::from(!run.rows.is_empty());
            size.require_room(runs * MIN_DETAIL_BYTES).map(ControlFlow::Continue)
        })?;
    }
    within_limit(ids.len() + runs)?;
    let of_id = |&id| {
        runs_in_full(context, &named_by(id, clusters), Scope::default(), size, |run, pricer| {
            in_full(context, pricer, run).map(Some)
        })
    };
    ids.iter().map(of_id).collect()
}

pub fn look_up(
    context: &Context,
    JobLookup { ids, clusters }: &JobLookup,
    size: &mut ReplySize,
) -> Result<Vec<Found>> {
    within_limit(ids.len())?;
    let of_id = |&id| {
        let filter = named_by(id, clusters);
        let array = array::summary(context, &filter)?.map(Box::new);
        size.add(&array)?;
        let first_page = match array {
            Some(_) => RunPage { runs: vec![], next: Some(Cursor::START) },
            None => page_in_full(context, &filter, Cursor::START, size)?,
        };
        Ok(Found { array, first_page })
    };
    ids.iter().map(of_id).collect()
}

pub fn runs_of(context: &Context, question: &JobRuns, size: &mut ReplySize) -> Result<RunPage> {
    page_in_full(context, &named_by(question.id, &question.clusters), question.after, size)
}

fn page_in_full(
    context: &Context,
    filter: &Filter,
    after: Cursor,
    size: &mut ReplySize,
) -> Result<RunPage> {
    let mut runs = Vec::new();
    let mut pricer = Pricer::new(context)?;
    let next = fill_page(context, filter, after, |run| {
        let has_room = size.bytes() < PAGE_BYTES;
        if has_room {
            let full = in_full(context, &mut pricer, run)?;
            size.add(&full)?;
            runs.push(full);
        }
        Ok(has_room)
    })?;
    Ok(RunPage { runs, next })
}

pub fn running(
    context: &Context,
    Running { filter }: &Running,
    size: &mut ReplySize,
) -> Result<Vec<RunDetail>> {
    let scope = Scope { among: Among::Open, ..Scope::default() };
    runs_in_full(context, filter, scope, size, |run, pricer| {
        let mut full = in_full(context, pricer, run)?;
        // Timelines would be most of the reply.
        for gpu in full.nodes.iter_mut().flat_map(|node| &mut node.gpus) {
            gpu.whole.timeline = None;
        }
        Ok((!full.summary.status.is_over()).then_some(full))
    })
}

pub fn faulty(
    context: &Context,
    Faulty { filter }: &Faulty,
    size: &mut ReplySize,
) -> Result<Vec<RunDetail>> {
    let scope = Scope { is_judged: true, ..Scope::default() };
    runs_in_full(context, filter, scope, size, |run, pricer| {
        run.findings.ids.has(Id::HardwareFault).then(|| in_full(context, pricer, run)).transpose()
    })
}
