//! What a closed month would bill today, less all that has been billed for it.

use std::collections::BTreeMap;
use std::ops::Range;

use gpuacct_billing::bill::{Billed, Item, ItemKey, RunningSum};
use gpuacct_billing::mapping::Mapping;
use gpuacct_units::period::{Month, Window};

use super::billing::{Sink, run_items};
use super::scan::Among;
use super::{Context, Filter, Viewer};
use crate::Result;
use crate::statements::{self, Grain};

/// The runs are compared a part at a time, so that few are in memory: those that started in this
/// many changed seconds, or in this much of the month.
const PART_STARTS: usize = 2_000;
const PART_S: usize = 6 * 3600;

/// The filter's window is the month's. With `is_repriced`, every run may cost something else.
pub(super) fn corrections(
    context: &Context,
    filter: &Filter,
    month: Month,
    is_repriced: bool,
    mapping: &Mapping,
    sink: Sink,
) -> Result<()> {
    let Context { db, viewer, .. } = context;
    let parts: Vec<Vec<Range<i64>>> = if is_repriced {
        let (first_s, last_s) = (filter.window.start_ms / 1000, filter.window.end_ms / 1000);
        let within = (first_s..last_s).step_by(PART_S).map(|from_s| from_s..from_s + PART_S as i64);
        std::iter::once(0..first_s).chain(within).map(|range| vec![range]).collect()
    } else {
        let starts_s = statements::restated(db, month)?;
        starts_s
            .chunks(PART_STARTS)
            .map(|part| part.iter().map(|&start_s| start_s..start_s + 1).collect())
            .collect()
    };
    if parts.is_empty() {
        return Ok(());
    }
    // So that the month and its corrections together are rounded only once.
    let mut sums: BTreeMap<_, RunningSum> = BTreeMap::new();
    let mut round = |item: &Item| {
        let place = (item.key.account.clone(), item.key.gpu_type.clone());
        item.billed.cost.map(|cost| sums.entry(place).or_default().add(cost))
    };
    let wanted = filter.predicate(viewer);
    let is_all = **viewer == Viewer::Everything
        && *filter == Filter { window: filter.window, ..Filter::default() };
    statements::billed_for(
        db,
        month,
        if is_all { Grain::Payers } else { Grain::Owners },
        None,
        &mut |lot| {
            wanted.holds_for(&lot).then(|| round(&lot));
            Ok(())
        },
    )?;
    // A correction goes to whoever paid, even if the mapping has changed since.
    let mut correct = |item: Item, change: Option<Billed>| {
        let Some(billed) = change.filter(|_| wanted.holds_for(&item)) else { return Ok(()) };
        let mut item = Item { corrects: Some(month), billed, ..item };
        item.billed.amount = round(&item);
        sink(item)
    };

    // A run's owner or QOS may have been learnt since it was billed, so only what is part of an
    // item's key can narrow the comparison.
    let everything = &Context::new(db, context.site, &Viewer::Everything);
    let by_key = &Filter {
        window: filter.window,
        accounts: filter.accounts.clone(),
        clusters: filter.clusters.clone(),
        ..Filter::default()
    };
    let comparable = by_key.predicate(&Viewer::Everything);
    for starts_s in parts {
        let mut billed = BTreeMap::<ItemKey, Item>::new();
        statements::billed_for(db, month, Grain::Runs, Some(&starts_s), &mut |item| {
            if comparable.holds_for(&item) {
                billed
                    .entry(item.key.clone())
                    .and_modify(|known| known.billed.add(&item.billed))
                    .or_insert(item);
            }
            Ok(())
        })?;
        for range in starts_s {
            let among =
                Among::Started(Window { start_ms: range.start * 1000, end_ms: range.end * 1000 });
            run_items(everything, by_key, among, mapping, &mut |_, now| {
                let before = billed.remove(&now.key);
                let change =
                    now.billed.beyond(&before.as_ref().map(|item| item.billed).unwrap_or_default());
                correct(before.unwrap_or(now), change)
            })?;
        }
        for gone in billed.into_values() {
            let change = Billed::default().beyond(&gone.billed);
            correct(gone, change)?;
        }
    }
    Ok(())
}
