//! Removes old timelines and jobs.

use gpuacct_billing::closing::{ClosedMonths, Level};
use gpuacct_protocol::change::{Prunable, Prune, Pruned};
use gpuacct_protocol::query::{Filter, Viewer};
use gpuacct_record::CLOCK_SLACK_S;
use gpuacct_units::millis::WallMs;
use gpuacct_units::period::{Month, Window};
use gpuacct_units::text;
use rusqlite::named_params;

use super::settle;
use crate::db::Db;
use crate::derived::allowances::allowances;
use crate::derived::context::Context;
use crate::derived::corrections::corrections;
use crate::derived::scan::first_to_last;
use crate::error::{Error, Result};
use crate::rollup_kind::Basis;
use crate::site::Site;
use crate::tables::{closing, node_states, outside_jobs, prunable, runs, segments, statements};

const BATCH_ROWS: usize = 2_000;

pub fn prune(
    db: &Db,
    site: &Site,
    &Prune { what, before, is_forced, .. }: &Prune,
) -> Result<Pruned> {
    match what {
        Prunable::Jobs => prune_jobs(db, site, before, is_forced),
        Prunable::Timelines => {
            remove_batch(db, what, before, |row| Ok(segments::delete_timeline(db, row)?))
        }
    }
}

/// Removes one batch of the runs that ended before `before`. It removes nothing if this batch or a
/// later one would lose money.
fn prune_jobs(db: &Db, site: &Site, before: WallMs, is_forced: bool) -> Result<Pruned> {
    let closed = statements::closed_months(db)?;
    let (closed_ones, open_ones): (Vec<_>, Vec<_>) = months_losing_runs(db, site, &closed, before)?
        .into_iter()
        .partition(|&month| closed.terms(month).is_some());
    let bills_anyone = !closed.0.is_empty() || !site.billing.rates.is_empty();
    if bills_anyone && !is_forced && !open_ones.is_empty() {
        let names: Vec<_> = open_ones.iter().map(Month::to_string).collect();
        return Err(Error::Request(format!(
            "this would remove jobs that have not been billed, from {}; close with `gpuacct chargeback --close` first, or give --force",
            text::some_of(&names)
        )));
    }
    for month in closed_ones {
        refuse_pending_corrections(db, site, month, &closed)?;
        // Without this, the missing jobs would come back as refunds.
        statements::mark_final(db, month, before)?;
    }
    if !prunable::row_ids(db, Prunable::Jobs, before, 1)?.is_empty() {
        closing::cancel(db)?;
        prunable::note_pruned(db, before)?;
    }
    let pruned = remove_batch(db, Prunable::Jobs, before, |id| delete_run(db, id))?;
    // The history of nodes goes in step with the jobs, so that no batch has much of it.
    let first_run_ms = first_to_last(db)?.filter(|_| pruned.removed > 0).map(|it| it.start_ms);
    let reached_ms = first_run_ms.map_or(before.0, |first_ms| first_ms.min(before.0));
    node_states::prune(db, reached_ms)?;
    outside_jobs::prune(db, reached_ms)?;
    Ok(pruned)
}

/// The months with usage of a run that ended before `before`.
fn months_losing_runs(
    db: &Db,
    site: &Site,
    closed: &ClosedMonths,
    before: WallMs,
) -> Result<Vec<Month>> {
    let Some(known) = first_to_last(db)? else { return Ok(vec![]) };
    let scheme = site.scheme(closed);
    let mut found = Vec::new();
    for month in scheme.months_of(Window { end_ms: known.end_ms.min(before.0), ..known }) {
        if prunable::has_usage_in(db, scheme.window(month), before)? {
            found.push(month);
        }
    }
    Ok(found)
}

fn refuse_pending_corrections(
    db: &Db,
    site: &Site,
    month: Month,
    closed: &ClosedMonths,
) -> Result<()> {
    let context = Context::new(db, site, &Viewer::Everything);
    let next = closed.next_open(month);
    let refusal = || {
        Err(Error::Request(format!(
            "this would lose the corrections of {month}, which are on the statement of {next}; close {next} first, or keep the jobs of {month}"
        )))
    };
    if site.scheme(closed).is_final(month) && statements::changed_starts_s(db, month)?.is_empty() {
        return Ok(());
    }
    let mapping = site.mapping()?;
    corrections(&context, &Filter::default(), month, Level::Runs, &mapping, &mut |_| refusal())?;
    let found = allowances(&context, &[], month..=month, &mapping)?;
    if found.iter().any(|it| !it.unbilled().is_zero()) { refusal() } else { Ok(()) }
}

fn remove_batch(
    db: &Db,
    what: Prunable,
    before: WallMs,
    remove: impl FnMut(i64) -> Result<()>,
) -> Result<Pruned> {
    let ids = prunable::row_ids(db, what, before, BATCH_ROWS)?;
    ids.iter().copied().try_for_each(remove)?;
    // Gives the space back. The pragma frees a page for each row that is asked for.
    db.all("PRAGMA incremental_vacuum", [], |_| Ok(()))?;
    Ok(Pruned { removed: ids.len() as u64 })
}

fn delete_run(db: &Db, id: i64) -> Result<()> {
    let run = runs::by_id(db, id)?;
    let sql = "DELETE FROM stay WHERE job_id = :job_id AND run = :run RETURNING seen_ms, end_ms";
    let values = named_params! { ":job_id": run.job_id(), ":run": id };
    for (start_ms, end_ms) in db.all(sql, values, |row| row.try_into())? {
        db.mark_stale(Basis::Segments, Window { start_ms, end_ms });
    }
    let sql = "DELETE FROM reclaim WHERE job_id = :job_id AND at_ms <= :end_ms AND event ->> 'cluster' = :cluster";
    let end_ms = run.span.end_ms + CLOCK_SLACK_S * 1000;
    db.run(
        sql,
        named_params! { ":job_id": run.job_id(), ":end_ms": end_ms, ":cluster": run.cluster() },
    )?;
    Ok(settle::delete(db, &run)?)
}
