//! Answers that list runs, with a summary of each.

use gpuacct_analysis::findings::Ids;
use gpuacct_analysis::run::RunSummary;
use gpuacct_protocol::query::{
    Cursor, Filter, JobList, JobPage, JudgedList, JudgedPage, LastRuns, MeasuredList, MeasuredPage,
    RunFigures,
};
use gpuacct_units::millis::DAY_MS;
use gpuacct_units::period::Window;
use rusqlite::params_from_iter;

use super::held_gpus;
use super::jobs::in_full;
use super::pages::fill_page;
use crate::derived::context::Context;
use crate::derived::findings::all_ids;
use crate::derived::pricer::Pricer;
use crate::derived::scan::ScannedRun;
use crate::error::Result;
use crate::tables::condition::Bindings;
use crate::tables::runs;

/// How many runs a page looks at.
const PAGE_RUNS: usize = 5_000;

/// Gives `visit` the runs of one page, and returns where the next starts.
fn page(
    context: &Context,
    filter: &Filter,
    after: Option<Cursor>,
    mut visit: impl FnMut(&ScannedRun, &mut Pricer) -> Result<()>,
) -> Result<Option<Cursor>> {
    let mut pricer = Pricer::new(context)?;
    let mut seen = 0;
    fill_page(context, filter, after.unwrap_or(Cursor::START), |run| {
        seen += 1;
        if seen <= PAGE_RUNS {
            visit(run, &mut pricer)?;
        }
        Ok(seen <= PAGE_RUNS)
    })
}

fn summary(
    context: &Context,
    pricer: &mut Pricer,
    run: &ScannedRun,
    window: Window,
) -> Result<RunSummary> {
    let cost = pricer.run_cost(run, window)?;
    let mut summary = runs::by_id(context.db, run.at.run)?.into_summary(run.usage_in(window), cost);
    held_gpus::fill(context.db, run, &mut summary)?;
    Ok(summary)
}

pub fn plain(context: &Context, JobList { filter, after }: &JobList) -> Result<JobPage> {
    let mut runs = Vec::new();
    let next = page(context, filter, *after, |run, pricer| {
        runs.push(summary(context, pricer, run, filter.window)?);
        Ok(())
    })?;
    Ok(JobPage { runs, next })
}

pub fn judged(context: &Context, question: &JudgedList) -> Result<JudgedPage> {
    let JudgedList { filter, after, only } = question;
    let mut runs = Vec::new();
    let next = page(context, filter, *after, |run, pricer| {
        let ids = all_ids(context.db, run.at.run, run.cluster, &context.site.rules)?;
        if only.is_none_or(|only| ids.meets(only)) {
            runs.push((summary(context, pricer, run, filter.window)?, ids));
        }
        Ok(())
    })?;
    Ok(JudgedPage { runs, next })
}

pub fn measured(context: &Context, MeasuredList(question): &MeasuredList) -> Result<MeasuredPage> {
    let JudgedList { filter, after, only } = question;
    let mut runs = Vec::new();
    let next = page(context, filter, *after, |run, pricer| {
        let full = in_full(context, pricer, run)?;
        let ids: Ids = full.findings.iter().map(|finding| finding.id).collect();
        if only.is_none_or(|only| ids.meets(only)) {
            runs.push((summary(context, pricer, run, filter.window)?, ids, RunFigures::of(&full)));
        }
        Ok(())
    })?;
    Ok(MeasuredPage { runs, next })
}

pub fn before_last(context: &Context, LastRuns { filter, count }: &LastRuns) -> Result<Cursor> {
    let mut bindings = Bindings::default();
    let condition = bindings.condition(&filter.predicate(context.viewer));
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
