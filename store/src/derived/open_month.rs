//! The items of a month that is not closed: its own usage, and corrections of the months before.

use foldhash::HashMap;
use gpuacct_billing::bill::{Billed, Item, ItemKey};
use gpuacct_billing::closing::{ClosedMonths, Level};
use gpuacct_billing::mapping::Mapping;
use gpuacct_billing::rounding::{Subtotal, round_subtotals};
use gpuacct_protocol::query::{Attribute, Filter};
use gpuacct_units::millis::GpuMs;
use gpuacct_units::period::Month;

use super::cell_key::{CellKey, Mask};
use super::context::Context;
use super::corrections::corrections;
use super::pricer::{Pricer, priced_attributes};
use super::run_items::{RunItems, WithoutRate};
use super::scan::Among;
use super::totals::Totals;
use crate::error::Result;
use crate::tables::statements::ItemSink;

const BY_ACCOUNT: &[Attribute] = &[Attribute::Account, Attribute::GpuType];
const BY_USER: &[Attribute] =
    &[Attribute::Account, Attribute::GpuType, Attribute::User, Attribute::Wckey];

/// Gives `sink` the month's items, rounded. Returns the GPU time that was exempt.
pub fn items(
    context: &Context,
    filter: &Filter,
    month: Month,
    closed: &ClosedMonths,
    level: Level,
    sink: ItemSink,
) -> Result<GpuMs> {
    let site = context.site;
    let mapping = site.mapping()?;
    let own = Filter { window: closed.open_window(month, &site.zone), ..filter.clone() };
    // Without a mapping, the payer is the account.
    let needs_users = level != Level::Payers || site.billing.has_mapping();
    let attributes = if needs_users { BY_USER } else { BY_ACCOUNT };
    let MonthSums { mut subtotals, exempt } = add_up(context, &own, &mapping, attributes)?;

    let mut rounding = round_subtotals(&mut subtotals);
    if level == Level::Runs {
        let mask = Mask::of(attributes.iter().copied());
        let mut runs = RunItems::new(context, &mapping, WithoutRate::Fail);
        runs.each(&own, Among::All, &mut |cell, mut item| {
            rounding.round(cell.keep(mask), &mut item.billed);
            sink(item)
        })?;
    } else {
        for subtotal in subtotals {
            sink(subtotal.item)?;
        }
    }
    for (earlier, _) in closed.corrected_in(month) {
        corrections(context, filter, earlier, closed, &mapping, sink)?;
    }
    Ok(exempt)
}

/// A month's own usage, priced but not rounded.
struct MonthSums {
    subtotals: Vec<Subtotal<CellKey>>,
    /// The GPU time that is left out for its jobs' state.
    exempt: GpuMs,
}

/// Adds the filter's window up, with a subtotal for each value of `attributes`.
fn add_up(
    context: &Context,
    filter: &Filter,
    mapping: &Mapping,
    attributes: &[Attribute],
) -> Result<MonthSums> {
    let mut pricer = Pricer::new(context);
    let mask = Mask::of(attributes.iter().copied());
    let kept_apart = attributes.iter().copied().chain(priced_attributes(context.site));
    let mut totals = Totals::new(context, filter, None, kept_apart)?;
    let mut sums = HashMap::<CellKey, Billed>::default();
    let mut exempt = GpuMs(0);
    for piece in pricer.pieces(filter.window) {
        for (key, cell) in totals.of(piece)? {
            if pricer.is_exempt(&key)? {
                exempt = exempt + GpuMs(cell.usage.allocated_ms);
                continue;
            }
            let cost = pricer.usage_cost(&key, &cell.usage, piece)?;
            if cost.is_none() && pricer.has_rates() {
                // This fails, and names the first day without a rate.
                let unpriced = Filter { window: piece, ..filter.clone() };
                let mut runs = RunItems::new(context, mapping, WithoutRate::Fail);
                runs.each(&unpriced, Among::All, &mut |_, _| Ok(()))?;
            }
            sums.entry(key.keep(mask)).or_default().add(&Billed::new(cell.usage, cost));
        }
    }
    let mut subtotals = Vec::with_capacity(sums.len());
    for (id, billed) in sums {
        let text = |attribute| context.db.maybe_text(id.label(attribute));
        let account = text(Attribute::Account)?;
        let user = text(Attribute::User)?;
        let wckey = text(Attribute::Wckey)?;
        let payer = mapping.payer(account.as_deref(), user.as_deref(), wckey.as_deref());
        let key = ItemKey { account, gpu_type: text(Attribute::GpuType)?, ..ItemKey::default() };
        subtotals.push(Subtotal {
            id,
            wckey,
            item: Item { key, user, payer, billed, ..Item::default() },
        });
    }
    Ok(MonthSums { subtotals, exempt })
}
