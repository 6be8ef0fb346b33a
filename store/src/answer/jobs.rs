//! Answers that list runs.

use std::ops::ControlFlow;

use gpuacct_analysis::findings::{self, Id};
use gpuacct_analysis::run::RunDetail;
use gpuacct_units::period::Window;

use super::pricer::Pricer;
use super::scan::{Among, ScannedRun, Scope, scan};
use super::{Context, Faulty, Filter, JobDetails, JobList, JobPage, Running, within_limit};
use crate::stays::StayRow;
use crate::{Result, detail, inventory, runs};

const PAGE_RUNS: usize = 5_000;

/// All of a run, whatever the window.
pub(super) fn in_full(
    context: &Context,
    pricer: &mut Pricer,
    run: &ScannedRun,
) -> Result<RunDetail> {
    let Context { db, site, .. } = context;
    let mut whole = detail::load(db, runs::by_id(db, run.at.run)?, StayRow::full_segments)?;
    whole.summary.cost = pricer.run_cost(run, Window::ALL_TIME)?;
    whole.findings = findings::judge(&whole, &site.rules, &inventory::offers(db, run.cluster)?);
    Ok(whole)
}

fn those(
    context: &Context,
    filter: &Filter,
    scope: Scope,
    is_wanted: impl Fn(&ScannedRun) -> bool,
) -> Result<Vec<RunDetail>> {
    let (mut runs, mut pricer) = (Vec::new(), Pricer::new(context));
    scan(context, filter, scope, |run| {
        if is_wanted(run) {
            runs.push(in_full(context, &mut pricer, run)?);
        }
        within_limit(runs.len()).map(ControlFlow::Continue)
    })?;
    Ok(runs)
}

pub(super) fn details(context: &Context, question: &JobDetails) -> Result<Vec<Vec<RunDetail>>> {
    let mut rows = question.ids.len();
    let of_id = |&id| {
        let filter =
            Filter { job_ids: vec![id], clusters: question.clusters.clone(), ..Filter::default() };
        let runs = those(context, &filter, Scope::default(), |_| true)?;
        rows += runs.len();
        within_limit(rows).map(|()| runs)
    };
    question.ids.iter().map(of_id).collect()
}

pub(super) fn running(context: &Context, Running { filter }: &Running) -> Result<Vec<RunDetail>> {
    let mut runs =
        those(context, filter, Scope { among: Among::Open, ..Scope::default() }, |_| true)?;
    runs.retain(|run| !run.summary.status.is_over());
    // They would be most of the reply.
    runs.iter_mut()
        .flat_map(|run| &mut run.nodes)
        .flat_map(|node| &mut node.gpus)
        .for_each(|gpu| gpu.whole.timeline = None);
    Ok(runs)
}

pub(super) fn faulty(context: &Context, Faulty { filter }: &Faulty) -> Result<Vec<RunDetail>> {
    those(context, filter, Scope { is_judged: true, ..Scope::default() }, |run| {
        run.verdict.ids.has(Id::HardwareFault)
    })
}

pub(super) fn list(context: &Context, question: &JobList) -> Result<JobPage> {
    let (mut page, mut pricer) = (JobPage { runs: Vec::new(), next: None }, Pricer::new(context));
    scan(context, &question.filter, Scope { after: question.after, ..Scope::default() }, |run| {
        let window = question.filter.window;
        let (usage, cost) = (run.usage_in(window), pricer.run_cost(run, window)?);
        page.runs.push(runs::by_id(context.db, run.at.run)?.into_summary(usage, cost));
        page.next = (page.runs.len() == PAGE_RUNS).then_some(run.at);
        Ok(if page.next.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    Ok(page)
}
