//! Adds an open month's own usage up, and prices it.

use foldhash::HashMap;
use gpuacct_billing::bill::{Billed, Item, ItemKey};
use gpuacct_billing::mapping::{JobNames, Mapping};
use gpuacct_billing::rounding::{JobRounding, Subtotal, round_subtotals};
use gpuacct_protocol::query::{Attribute, Filter};
use gpuacct_units::millis::GpuMs;
use time::Date;

use super::cell_key::{CellKey, Mask};
use super::context::Context;
use super::pricer::Pricer;
use super::run_items::{RunItems, WithoutRate};
use super::scan::Among;
use super::totals::Totals;
use crate::error::Result;

const BY_ACCOUNT: &[Attribute] = &[Attribute::Account, Attribute::GpuType];
const BY_USER: &[Attribute] =
    &[Attribute::Account, Attribute::GpuType, Attribute::User, Attribute::Wckey];

/// What a subtotal is known by: some attributes, and its items' `payer_from`.
type SubtotalId = (CellKey, Option<Date>);

/// A month's own usage, priced and rounded.
pub struct MonthSums {
    pub subtotals: Vec<Subtotal<SubtotalId>>,
    /// Shares each subtotal among its jobs. It knows a subtotal by the attributes of `mask`.
    pub rounding: JobRounding<SubtotalId>,
    pub mask: Mask,
    /// The GPU time that is left out for its jobs' state.
    pub exempt: GpuMs,
}

/// Adds the filter's window up by account and GPU type, and by user if that is needed.
pub fn add_up(
    context: &Context,
    filter: &Filter,
    mapping: &Mapping,
    needs_users: bool,
) -> Result<MonthSums> {
    let billing = &context.site.billing;
    // Without a mapping, the payer is the account.
    let attributes = if needs_users || billing.has_mapping() { BY_USER } else { BY_ACCOUNT };
    let mut attributes = attributes.to_vec();
    attributes.extend(mapping.has_clusters().then_some(Attribute::Cluster));
    let mut pricer = Pricer::new(context)?;
    let mask = Mask::of(attributes.iter().copied());
    let kept_apart = attributes.iter().copied().chain(pricer.attributes());
    let mut totals = Totals::new(context, filter, None, kept_apart)?;
    let mut sums = HashMap::<SubtotalId, Box<Item>>::default();
    let mut exempt = GpuMs(0);
    let scheme = context.scheme()?;
    let first_day = scheme.day_at(filter.window.start_ms);
    let mut pieces = Vec::new();
    for (day, part) in scheme.cut_at(filter.window, &mapping.changes()) {
        pieces.extend(pricer.changes.pieces(part).into_iter().map(|piece| (day, piece)));
    }
    for (day, piece) in pieces {
        for (key, cell) in totals.of(piece)? {
            if pricer.is_exempt(&key)? {
                exempt = exempt + GpuMs(cell.usage.allocated_ms);
                continue;
            }
            let mut payer_from = None;
            if let Some(day) = day {
                let account = context.db.maybe_text(key.label(Attribute::Account))?;
                let last_change =
                    mapping.changes_of(account.as_deref()).range(..=day).next_back().copied();
                payer_from = last_change.filter(|&change| change > first_day);
            }
            let sum = sums.entry((key.keep(mask), payer_from)).or_default();
            let cost = pricer.charge(&key, &cell.usage, piece, Some(&mut sum.charges))?.ok();
            if cost.is_none() && pricer.has_rates() {
                // This fails, and names the first job without a price.
                let unpriced = Filter { window: piece, ..filter.clone() };
                let mut runs = RunItems::new(context, mapping, WithoutRate::Fail)?;
                runs.each(&unpriced, Among::All, &mut |_, _| Ok(()))?;
            }
            sum.billed.add(&Billed::new(cell.usage, cost));
        }
    }
    let mut subtotals = Vec::with_capacity(sums.len());
    for (id, mut item) in sums {
        let (key, payer_from) = id;
        let text = |attribute| context.db.maybe_text(key.label(attribute));
        let names = [
            text(Attribute::Account)?,
            text(Attribute::User)?,
            text(Attribute::Wckey)?,
            text(Attribute::Cluster)?,
        ];
        item.payer = mapping.payer(JobNames::of(&names), payer_from.unwrap_or(first_day));
        let [account, user, wckey, cluster] = names;
        item.key = ItemKey {
            cluster: cluster.unwrap_or_default(),
            account,
            gpu_type: text(Attribute::GpuType)?,
            payer_from,
            ..ItemKey::default()
        };
        item.user = user;
        subtotals.push(Subtotal { id, wckey, item });
    }
    let rounding = round_subtotals(&mut subtotals, billing.decimals());
    Ok(MonthSums { subtotals, rounding, mask, exempt })
}
