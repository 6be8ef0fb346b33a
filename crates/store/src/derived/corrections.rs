//! Finds the runs of a closed month that may need a correction, and has them compared.

use std::ops::Range;

use gpuacct_billing::bill::Item;
use gpuacct_billing::closing::Level;
use gpuacct_billing::corrections::{Comparison, Corrector};
use gpuacct_billing::mapping::Mapping;
use gpuacct_protocol::query::{Filter, Viewer};
use gpuacct_units::period::{Month, Window};

use super::context::Context;
use super::run_items::{RunItems, WithoutRate};
use super::scan::Among;
use crate::db::Db;
use crate::error::Result;
use crate::tables::statements::{self, ItemSink};

/// How many start times of changed runs go into one part.
const PART_STARTS: usize = 2_000;
/// How much of a month goes into one part, if every run is compared.
const PART_S: usize = 6 * 3600;

/// The runs that are compared together, as ranges of start times in seconds. Comparing a part at a
/// time keeps few runs in memory.
type Part = Vec<Range<i64>>;

fn every_run(month: Window) -> Vec<Part> {
    let first_s = month.start_ms / 1000;
    let within =
        (first_s..month.end_ms / 1000).step_by(PART_S).map(|from_s| from_s..from_s + PART_S as i64);
    std::iter::once(0..first_s).chain(within).map(|range| vec![range]).collect()
}

fn changed_runs(db: &Db, month: Month) -> Result<Vec<Part>> {
    let part = |starts_s: &[i64]| starts_s.iter().map(|&start_s| start_s..start_s + 1).collect();
    Ok(statements::changed_starts_s(db, month)?.chunks(PART_STARTS).map(part).collect())
}

/// Whether a month is closed, and may have corrections that no closed statement has yet.
pub fn may_be_pending(context: &Context, month: Month) -> Result<bool> {
    let scheme = context.scheme()?;
    let Some(terms) = scheme.closed.terms(month) else { return Ok(false) };
    Ok(statements::has_changed_runs(context.db, month)?
        || !terms.is_final && scheme.is_repriced(month, terms))
}

/// Gives `sink` the corrections of a closed month that no closed statement has yet.
pub fn corrections(
    context: &Context,
    filter: &Filter,
    month: Month,
    mapping: &Mapping,
    sink: ItemSink,
) -> Result<()> {
    let Context { db, site, viewer, .. } = context;
    let scheme = context.scheme()?;
    let Some(terms) = scheme.closed.terms(month) else {
        return Ok(());
    };
    let filter = &Filter { window: terms.window, ..filter.clone() };
    let is_repriced = !terms.is_final && scheme.is_repriced(month, terms);
    let parts = if is_repriced { every_run(filter.window) } else { changed_runs(db, month)? };
    if parts.is_empty() {
        return Ok(());
    }
    let wanted = filter.predicate(viewer);
    let wants_all = **viewer == Viewer::Everything
        && *filter == Filter { window: filter.window, ..Filter::default() };
    let level = if wants_all { Level::Payers } else { Level::Owners };
    let mut corrector = Corrector::new(month, scheme.decimals());
    statements::billed_for(db, month, level, None, &mut |subtotal| {
        if subtotal.kind.is_usage() && wanted.holds_for(&subtotal) {
            corrector.add_billed(&subtotal);
        }
        Ok(())
    })?;
    let mut correct = |difference: Item| {
        if wanted.holds_for(&difference) { sink(corrector.correction(difference)) } else { Ok(()) }
    };

    // A run's owner or QOS may have been learnt since it was billed, so only what is part of an
    // item's key can narrow the comparison.
    let everything = Context::new(db, site, &Viewer::Everything);
    let by_key = Filter {
        window: filter.window,
        accounts: filter.accounts.clone(),
        clusters: filter.clusters.clone(),
        ..Filter::default()
    };
    let comparable = by_key.predicate(&Viewer::Everything);
    let mut runs = RunItems::new(&everything, mapping, WithoutRate::LeaveUnknown)?;
    for part in parts {
        let mut comparison = Comparison::of_month(month, &scheme);
        statements::billed_for(db, month, Level::Runs, Some(&part), &mut |item| {
            if item.kind.is_usage() && comparable.holds_for(&item) {
                comparison.add_billed(item);
            }
            Ok(())
        })?;
        for starts_s in part {
            let started = Window { start_ms: starts_s.start * 1000, end_ms: starts_s.end * 1000 };
            runs.each(&by_key, Among::Started(started), &mut |_, today| {
                comparison.difference(today).map_or(Ok(()), &mut correct)
            })?;
        }
        comparison.into_refunds().try_for_each(&mut correct)?;
    }
    Ok(())
}
