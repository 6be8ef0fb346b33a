//! Answers that list runs.

use std::ops::ControlFlow;

use gpuacct_analysis::findings::{self, Id};
use gpuacct_analysis::run::RunDetail;
use gpuacct_protocol::query::{Faulty, Filter, JobDetails, JobList, JobPage, Running};
use gpuacct_units::period::Window;

use crate::derived::context::{Context, within_limit};
use crate::derived::pricer::Pricer;
use crate::derived::scan::{Among, ScannedRun, Scope, scan};
use crate::error::Result;
use crate::tables::{detail, inventory, runs, segments};

const PAGE_RUNS: usize = 5_000;

/// Loads all of a run, with its cost and findings, whatever the window.
pub fn in_full(context: &Context, pricer: &mut Pricer, run: &ScannedRun) -> Result<RunDetail> {
    let Context { db, site, .. } = context;
    let mut full = detail::load(db, runs::by_id(db, run.at.run)?, segments::with_timelines)?;
    full.summary.cost = pricer.run_cost(run, Window::ALL_TIME)?;
    full.findings = findings::judge(&full, &site.rules, &inventory::offers(db, run.cluster)?);
    Ok(full)
}

fn runs_in_full(
    context: &Context,
    filter: &Filter,
    scope: Scope,
    is_wanted: impl Fn(&ScannedRun) -> bool,
) -> Result<Vec<RunDetail>> {
    let mut runs = Vec::new();
    let mut pricer = Pricer::new(context);
    scan(context, filter, scope, |run| {
        if is_wanted(run) {
            runs.push(in_full(context, &mut pricer, run)?);
        }
        within_limit(runs.len()).map(ControlFlow::Continue)
    })?;
    Ok(runs)
}

pub fn details(context: &Context, question: &JobDetails) -> Result<Vec<Vec<RunDetail>>> {
    let mut rows = question.ids.len();
    let of_id = |&id| {
        let filter =
            Filter { job_ids: vec![id], clusters: question.clusters.clone(), ..Filter::default() };
        let runs = runs_in_full(context, &filter, Scope::default(), |_| true)?;
        rows += runs.len();
        within_limit(rows).map(|()| runs)
    };
    question.ids.iter().map(of_id).collect()
}

pub fn running(context: &Context, Running { filter }: &Running) -> Result<Vec<RunDetail>> {
    let mut runs =
        runs_in_full(context, filter, Scope { among: Among::Open, ..Scope::default() }, |_| true)?;
    runs.retain(|run| !run.summary.status.is_over());
    // Timelines would be most of the reply.
    for gpu in runs.iter_mut().flat_map(|run| &mut run.nodes).flat_map(|node| &mut node.gpus) {
        gpu.whole.timeline = None;
    }
    Ok(runs)
}

pub fn faulty(context: &Context, Faulty { filter }: &Faulty) -> Result<Vec<RunDetail>> {
    runs_in_full(context, filter, Scope { is_judged: true, ..Scope::default() }, |run| {
        run.findings.ids.has(Id::HardwareFault)
    })
}

pub fn list(context: &Context, question: &JobList) -> Result<JobPage> {
    let mut page = JobPage { runs: Vec::new(), next: None };
    let mut pricer = Pricer::new(context);
    scan(context, &question.filter, Scope { after: question.after, ..Scope::default() }, |run| {
        let window = question.filter.window;
        let usage = run.usage_in(window);
        let cost = pricer.run_cost(run, window)?;
        page.runs.push(runs::by_id(context.db, run.at.run)?.into_summary(usage, cost));
        page.next = (page.runs.len() == PAGE_RUNS).then_some(run.at);
        Ok(if page.next.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    Ok(page)
}
