//! What runs that are alike have needed: a user's last jobs of one name, or the tasks of an array.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use gpuacct_analysis::advice::Needs;
use gpuacct_analysis::findings::StoredFindings;
use gpuacct_protocol::query::{Filter, History, PastRuns, Position};
use gpuacct_units::period::Window;

use super::groups;
use crate::derived::blocks::Search;
use crate::derived::context::Context;
use crate::derived::pricer::Pricer;
use crate::derived::scan::{Among, Scope, scan};
use crate::error::Result;
use crate::tables::{detail, runs, segments};

/// A history has at most so many jobs, and so many runs of them.
const MAX_JOBS: usize = 20;
const MAX_RUNS: u32 = 2_000;

pub fn past_runs(context: &Context, question: &PastRuns) -> Result<History> {
    let Context { db, site, .. } = context;
    let filter = Filter { owner: Some(question.owner.clone()), ..Filter::default() };
    let mut pricer = Pricer::new(context)?;
    let mut history = History::default();
    for id in last_runs(context, question)?.into_iter().rev() {
        let full = detail::load(db, runs::by_id(db, id)?, segments::of_stay)?;
        history.needs.add(&full, &site.rules);
        if !full.summary.status.is_over() {
            continue;
        }
        let span = full.summary.span;
        history.span = Some(history.span.map_or(span, |so_far| so_far.hull(span)));
        scan(context, &filter, Scope { among: Among::One(id), ..Scope::default() }, |run| {
            let mut judged = run.clone();
            judged.findings = StoredFindings::of(&full, &site.rules);
            history.latest = groups::of_run(&mut pricer, &judged, Window::ALL_TIME)?;
            if history.needs.runs == 1 {
                history.total = history.latest.clone();
            } else {
                history.total.absorb(&history.latest);
            }
            Ok(ControlFlow::Break(()))
        })?;
    }
    Ok(history)
}

/// The row ids of the runs, the latest first.
fn last_runs(context: &Context, question: &PastRuns) -> Result<Vec<i64>> {
    let PastRuns { owner, name, since, max_runs } = question;
    let filter = &Filter {
        window: Window { start_ms: since.0, ..Window::ALL_TIME },
        owner: Some(owner.clone()),
        names: vec![name.clone()],
        ..Filter::default()
    };
    // A filter ignores case, and has wildcards.
    let mut is_alike =
        context.db.prepare("SELECT 1 FROM run WHERE id = ? AND name = ? AND het_job_id IS NULL")?;
    let mut ids = Vec::new();
    let mut jobs = BTreeSet::new();
    let mut is_full = false;
    let mut next = Some(Position { start_ms: i64::MAX, job_id: 0 });
    while let Some(before) = next.filter(|_| !is_full) {
        next = Search { context, filter, stored_finding: None, before }.latest_first(|found| {
            if is_alike.exists((found.run, name))? {
                jobs.insert((found.cluster, found.array_id.unwrap_or(found.at.job_id)));
                is_full = jobs.len() > MAX_JOBS || ids.len() >= MAX_RUNS.min(*max_runs) as usize;
                ids.extend((!is_full).then_some(found.run));
            }
            Ok(if is_full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
    }
    Ok(ids)
}

/// What the runs that `filter` selects have needed, by their measurements.
pub fn needs(context: &Context, filter: &Filter) -> Result<Needs> {
    let Context { db, site, .. } = context;
    let mut needs = Needs::default();
    scan(context, filter, Scope::default(), |run| {
        needs.add(&detail::load(db, runs::by_id(db, run.at.run)?, segments::of_stay)?, &site.rules);
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(needs)
}
