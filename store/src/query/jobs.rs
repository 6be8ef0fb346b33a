//! Answers that list runs.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::ops::ControlFlow;

use gpuacct_analysis::price::Cost;
use gpuacct_analysis::run::{NodeDetail, RunDetail};
use gpuacct_analysis::usage::Usage;

use super::pricer::Pricer;
use super::scan::scan;
use super::{Context, Filter, Group, JobDetails, JobList, Page, Ranking, Underused, within_limit};
use crate::names::Db;
use crate::settle::{node_segments, unreported};
use crate::{Result, runs, stays};

const PAGE_RUNS: usize = 5_000;

pub(super) fn details(context: &Context, question: &JobDetails) -> Result<Vec<Vec<RunDetail>>> {
    let (mut rows, mut pricer) = (question.ids.len(), Pricer::new(context));
    let of_id = |&id| {
        let clusters = question.clusters.clone();
        let filter = Filter { job_ids: vec![id], clusters, ..Filter::default() };
        let mut runs = Vec::new();
        scan(context, &filter, None, |run| {
            rows += 1;
            within_limit(rows)?;
            let (usage, cost) = (run.usage_in(filter.window), pricer.run_cost(run, filter.window)?);
            runs.push(detail(&context.db, run.at.run, usage, cost)?);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(runs)
    };
    question.ids.iter().map(of_id).collect()
}

fn detail(
    db: &Db,
    id: i64,
    usage: Option<Usage>,
    cost: Option<Cost>,
) -> rusqlite::Result<RunDetail> {
    let run = runs::by_id(db, id)?;
    let facts = run.facts();
    let (cluster, job_id) = run.cluster_and_job_id();
    let all_stays = stays::of_job(db, db.label(cluster)?, job_id)?;
    let stays: Vec<_> = all_stays.iter().filter(|row| row.run == Some(id)).collect();

    let by_name: BTreeSet<_> =
        stays.iter().map(|row| (&row.sighting.stay.node, row.node)).collect();
    let mut nodes = Vec::new();
    for (_, node) in by_name {
        let segments = node_segments(&stays, node, |row| row.full_segments(db))?;
        nodes.extend(NodeDetail::new(&segments, facts.as_ref()));
    }
    let unreported = unreported(db, facts.as_ref(), &stays)?;
    Ok(RunDetail { summary: run.into_summary(usage, cost), nodes, unreported })
}

pub(super) fn list(context: &Context, question: &JobList) -> Result<Page> {
    let (mut page, mut pricer) = (Page { runs: Vec::new(), next: None }, Pricer::new(context));
    scan(context, &question.filter, question.after, |run| {
        let window = question.filter.window;
        let (usage, cost) = (run.usage_in(window), pricer.run_cost(run, window)?);
        page.runs.push(runs::by_id(&context.db, run.at.run)?.into_summary(usage, cost));
        page.next = (page.runs.len() == PAGE_RUNS).then_some(run.at);
        Ok(if page.next.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    Ok(page)
}

pub(super) fn underused(context: &Context, question: &Underused) -> Result<Ranking> {
    within_limit(question.limit)?;
    let mut total = Group::default();
    let (mut worst, mut pricer) = (BinaryHeap::new(), Pricer::new(context));
    scan(context, &question.filter, None, |run| {
        if let Some(usage) = run.usage_in(question.filter.window).filter(|u| u.idle_ms > 0) {
            let cost = pricer.run_cost(run, question.filter.window)?;
            total.add(usage, cost);
            worst.push((Reverse(usage.idle_ms), run.at.start_ms, run.at.run, usage, cost));
            if worst.len() > question.limit {
                worst.pop();
            }
        }
        Ok(ControlFlow::Continue(()))
    })?;
    let summary =
        |(_, _, id, usage, cost)| Ok(runs::by_id(&context.db, id)?.into_summary(Some(usage), cost));
    let worst = worst.into_sorted_vec().into_iter().map(summary).collect::<Result<_>>()?;
    Ok(Ranking { worst, total })
}
