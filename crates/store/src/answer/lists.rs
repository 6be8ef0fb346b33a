//! Answers that list runs, with a summary of each.

use gpuacct_protocol::query::{Cursor, Depth, JobList, LastRuns, ListedRun, Page, RunFigures};
use gpuacct_units::millis::DAY_MS;
use rusqlite::params_from_iter;

use super::full_run::{fill_held_gpus, in_full};
use super::pages::fill_page;
use crate::derived::context::Context;
use crate::derived::findings::all_ids;
use crate::derived::pricer::Pricer;
use crate::derived::scan::ScannedRun;
use crate::error::Result;
use crate::tables::condition::Bindings;
use crate::tables::{runs, steps};

/// How many runs a page looks at.
const PAGE_RUNS: usize = 5_000;

pub fn list(context: &Context, question: &JobList) -> Result<Page<ListedRun>> {
    let mut pricer = Pricer::new(context)?;
    let mut runs = Vec::new();
    let mut seen = 0;
    let next = fill_page(context, &question.filter, question.after, |run| {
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
    let Context { db, site, .. } = context;
    let (findings, figures) = match depth {
        Depth::Summary if only.is_none() => (None, None),
        Depth::Summary | Depth::Findings => {
            (Some(all_ids(db, run.at.run, run.cluster, &site.rules)?), None)
        }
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
    let mut summary = runs::by_id(db, run.at.run)?.into_summary(run.usage_in(filter.window), cost);
    summary.program = steps::program_of(db, run.at.run)?;
    fill_held_gpus(db, run, &mut summary)?;
    Ok(Some(ListedRun { run: summary, findings, figures }))
}

pub fn before_last(context: &Context, LastRuns { filter, count }: &LastRuns) -> Result<Cursor> {
    let mut bindings = Bindings::default();
    let condition = bindings.condition(&context.predicate(filter)?);
    let [from, to, skipped] =
        [filter.window.start_ms, filter.window.end_ms, count.saturating_sub(1).into()]
            .map(|value| bindings.bind(value));
    // If the search ends here, the cursor is the start, which also takes in the few longer runs.
    let earliest = bindings.bind(filter.window.start_ms.saturating_sub(DAY_MS));
    let sql = format!(
        "SELECT start_ms FROM run WHERE start_ms >= {earliest} AND start_ms < {to} AND +end_ms > {from} AND {condition}
         ORDER BY start_ms DESC LIMIT 1 OFFSET {skipped}"
    );
    let start_ms = context.db.first(&sql, params_from_iter(&bindings.values), |row| row.get(0))?;
    Ok(start_ms.map_or(Cursor::START, |start_ms| Cursor { start_ms, run: 0 }))
}
