//! Answers that list runs, with a summary of each.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use gpuacct_protocol::query::{Cursor, Depth, JobList, LastRuns, ListedRun, Page, RunFigures};
use gpuacct_units::period::Window;

use super::full_run::{fill_held_gpus, in_full};
use super::pages::fill_page;
use crate::derived::context::Context;
use crate::derived::findings::all_ids;
use crate::derived::packed::DayPack;
use crate::derived::pricer::Pricer;
use crate::derived::scan::{ScannedRun, Scanner, Scope, first_to_last};
use crate::error::Result;
use crate::tables::steps;

/// How many runs a page looks at.
const PAGE_RUNS: usize = 5_000;
const FIRST_STRETCH_MS: i64 = 3_600_000;

pub fn list(context: &Context, question: &JobList) -> Result<Page<ListedRun>> {
    let mut pricer = Pricer::new(context)?;
    let mut runs = Vec::with_capacity(PAGE_RUNS);
    let mut seen = 0;
    // Judging all runs afresh is slow, so then a page counts the runs without findings too.
    let is_judged = question.only.is_some() && context.edit_of_rules()?.is_some();
    let scope = Scope {
        is_judged,
        wanted: question.only,
        with_all_findings: true,
        after: Some(question.after),
        with_identity: true,
        with_row: true,
        with_program: true,
        ..Scope::default()
    };
    let next = fill_page(context, &question.filter, scope, |run| {
        seen += 1;
        if seen <= PAGE_RUNS {
            runs.extend(listed(context, &mut pricer, run, question)?);
        }
        Ok(seen <= PAGE_RUNS)
    })?;
    Ok(Page { runs, next })
}

/// A run as the list has it. None if it lacks the findings that are asked for.
pub fn listed(
    context: &Context,
    pricer: &mut Pricer,
    run: &ScannedRun,
    JobList { filter, depth, only, .. }: &JobList,
) -> Result<Option<ListedRun>> {
    let db = context.db;
    let (findings, figures) = match depth {
        Depth::Summary if only.is_none() => (None, None),
        Depth::Summary | Depth::Findings => (Some(all_ids(context, run)?), None),
        Depth::Figures => {
            let full = in_full(context, pricer, run)?;
            let ids = full.findings.iter().map(|finding| finding.id).collect();
            (Some(ids), Some(RunFigures::of(&full).into()))
        }
    };
    if only.zip(findings).is_some_and(|(only, ids)| !ids.meets(only)) {
        return Ok(None);
    }
    let cost = pricer.run_cost(run, filter.window)?;
    let mut summary = run.row(db)?.into_summary(pricer.run_usage(run, filter.window)?, cost);
    if run.further.is_some() {
        summary.program = db.own_names.borrow().get(run.program).cloned();
    } else if run.rows.iter().any(|row| row.is_reported) {
        summary.program = steps::program_of(db, run.at.run)?;
    }
    fill_held_gpus(db, run, &mut summary)?;
    Ok(Some(ListedRun { run: summary, findings, figures }))
}

/// Goes back in ever longer stretches, so the work is in proportion to how far it has to go.
pub fn before_last(context: &Context, LastRuns { filter, count }: &LastRuns) -> Result<Cursor> {
    let Some(stored) = first_to_last(context.db)? else { return Ok(Cursor::START) };
    let (scanner, window) = (Scanner::new(context, filter, Scope::default())?, filter.window);
    let mut missing = (*count as usize).max(1);
    let (mut end_ms, mut length_ms) = (window.end_ms.min(stored.end_ms + 1), FIRST_STRETCH_MS);
    while end_ms > stored.start_ms {
        let starts = Window { start_ms: end_ms - length_ms, end_ms };
        let mut starts_ms = VecDeque::new();
        let mut keep_last = |pack: &DayPack, rows: &mut Vec<u32>| {
            let inside = pack.take_inside(rows, window)?;
            let runs = Vec::from_iter(pack.runs_of(&inside));
            rows.extend(runs.into_iter().rev().take(missing).flatten());
            rows.sort_unstable();
            Ok(())
        };
        scanner.scan(starts, window, Some(&mut keep_last), |run| {
            starts_ms.drain(..(starts_ms.len() + 1).saturating_sub(missing));
            starts_ms.push_back(run.at.start_ms);
            Ok(ControlFlow::Continue(()))
        })?;
        if starts_ms.len() == missing {
            return Ok(Cursor { start_ms: starts_ms[0], run: 0 });
        }
        missing -= starts_ms.len();
        (end_ms, length_ms) = (starts.start_ms, 4 * length_ms);
    }
    Ok(Cursor::START)
}
