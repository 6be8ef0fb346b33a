//! The items of a month that is not closed: its own usage, corrections of the months before, free
//! allowances and credits.

use gpuacct_billing::closing::Level;
use gpuacct_billing::mapping::Mapping;
use gpuacct_protocol::query::{Attribute, Filter, Viewer};
use gpuacct_units::millis::GpuMs;
use gpuacct_units::period::Month;

use super::allowances::OnStatement;
use super::context::Context;
use super::corrections::corrections;
use super::month_sums::{MonthSums, add_up};
use super::run_items::{RunItems, WithoutRate};
use super::scan::Among;
use crate::error::Result;
use crate::tables::credits;
use crate::tables::statements::ItemSink;

/// Gives `sink` the month's items, rounded. Returns the GPU time that was exempt.
pub fn items(
    context: &Context,
    filter: &Filter,
    month: Month,
    level: Level,
    mapping: &Mapping,
    sink: ItemSink,
) -> Result<GpuMs> {
    let Context { db, site, viewer, .. } = context;
    let closed = context.closed()?;
    let own = Filter { window: closed.open_window(month, &site.zone), ..filter.clone() };
    let MonthSums { subtotals, mut rounding, mask, exempt } =
        add_up(context, &own, mapping, level != Level::Payers)?;
    if level == Level::Runs {
        let mut runs = RunItems::new(context, mapping, WithoutRate::Fail)?;
        runs.each(&own, Among::All, &mut |cell, mut item| {
            rounding.round((cell.keep(mask), item.key.payer_from), &mut item.billed);
            sink(item)
        })?;
    } else {
        subtotals.into_iter().try_for_each(|subtotal| sink(*subtotal.item))?;
    }

    let accounts = whole_accounts(filter, viewer);
    let mut allowances = accounts.map(|it| OnStatement::new(context, it)).transpose()?.flatten();
    for (earlier, _) in closed.corrected_in(month) {
        corrections(context, filter, earlier, level, mapping, &mut |item| {
            if let Some(allowances) = &mut allowances {
                allowances.add_correction(earlier, &item);
            }
            sink(item)
        })?;
    }
    if let Some(allowances) = allowances {
        allowances.items(context, month, mapping)?.into_iter().try_for_each(&mut *sink)?;
    }
    let wanted = filter.predicate(viewer);
    for credit in credits::in_month(db, month)? {
        for item in credit.items(&context.scheme()?, mapping) {
            if wanted.holds_for(&item) {
                sink(item)?;
            }
        }
    }
    Ok(exempt)
}

/// The accounts of which the question covers everything, as a filter's list. None if there are none.
fn whole_accounts(filter: &Filter, viewer: &Viewer) -> Option<Vec<String>> {
    let asked = filter.accounts.clone();
    if *filter != (Filter { window: filter.window, accounts: asked.clone(), ..Filter::default() }) {
        return None;
    }
    let Viewer::User { accounts, .. } = viewer else { return Some(asked) };
    let is_asked = |own: &&String| {
        asked.is_empty() || asked.iter().any(|it| Attribute::Account.is_same(it, own))
    };
    Some(Vec::from_iter(accounts.iter().filter(is_asked).cloned())).filter(|it| !it.is_empty())
}
