//! Finds the price of a cell, and prices it. Reports and bills both go through here.

use std::rc::Rc;

use foldhash::HashMap;
use gpuacct_billing::charge::{Charges, Price};
use gpuacct_billing::price::Cost;
use gpuacct_billing::price_list::PriceList;
use gpuacct_billing::selectors::{Purchase, Selectors};
use gpuacct_protocol::query::Attribute;
use gpuacct_units::millis::WallMs;
use gpuacct_units::name::Name;
use gpuacct_units::period::Window;
use gpuacct_units::usage::Usage;

use super::cell_key::{CellKey, Mask};
use super::classifier::Classifier;
use super::context::Context;
use super::scan::ScannedRun;
use crate::error::Result;
use crate::tables::labels::{RUNNING, SUSPENDED};
use crate::tables::ledger::LedgerRow;

/// Why some usage has no cost.
#[derive(Clone, Copy)]
pub enum Gap {
    /// This is the first moment that no rate covers.
    NoRateAt(WallMs),
    NoBillingTres,
}

pub type CostOrGap = std::result::Result<Cost, Gap>;

/// Prices usage at the site's rates, and remembers the prices that it has found.
pub struct Pricer<'a> {
    context: &'a Context<'a>,
    list: PriceList<'a>,
    /// When prices can change, in order.
    changes: Vec<WallMs>,
    /// The attributes on which a price depends at this site.
    attributes: Vec<Attribute>,
    mask: Mask,
    has_classes: bool,
    pub classifier: Classifier<'a>,
    /// The price for a cell, after so many changes.
    prices: HashMap<(CellKey, usize), Option<Rc<Price>>>,
    is_exempt: HashMap<Option<i64>, bool>,
}

impl<'a> Pricer<'a> {
    pub fn new(context: &'a Context<'a>) -> Result<Self> {
        let billing = &context.site.billing;
        let list = PriceList::new(&billing.rates, &billing.factors);
        let uses = |name: fn(&Selectors) -> &Option<Name>| {
            list.selectors().any(|selectors| name(selectors).is_some())
        };
        let has_classes = uses(|it| &it.class);
        let matter = [
            (Attribute::GpuType, !billing.rates.is_empty()),
            (Attribute::IsMig, !billing.rates.is_empty()),
            (Attribute::Partition, uses(|it| &it.partition)),
            (Attribute::Qos, uses(|it| &it.qos)),
            (Attribute::Cluster, uses(|it| &it.cluster)),
            (Attribute::Account, has_classes || uses(|it| &it.account)),
            (Attribute::User, has_classes),
            (Attribute::Wckey, has_classes),
        ];
        let mut attributes: Vec<_> =
            matter.into_iter().filter_map(|(it, matters)| matters.then_some(it)).collect();
        let mask = Mask::of(attributes.iter().copied());
        attributes.extend((!billing.exempt_states.is_empty()).then_some(Attribute::State));

        let of_rates = billing.rates.iter().filter_map(|rate| rate.from);
        let days = of_rates.chain(billing.factors.iter().filter_map(|factor| factor.from));
        let closed = context.closed()?;
        let mut changes: Vec<_> =
            days.map(|day| closed.day_start(day, &context.site.zone)).collect();
        if has_classes {
            let windows = closed.0.values().map(|terms| terms.window);
            changes.extend(windows.flat_map(|window| [window.start_ms, window.end_ms].map(WallMs)));
        }
        changes.sort_unstable();
        changes.dedup();
        Ok(Self {
            context,
            list,
            changes,
            attributes,
            mask,
            has_classes,
            classifier: Classifier::new(context),
            prices: HashMap::default(),
            is_exempt: HashMap::default(),
        })
    }

    pub fn has_rates(&self) -> bool {
        !self.context.site.billing.rates.is_empty()
    }

    /// The attributes that cells must keep apart in order to be priced.
    pub fn attributes(&self) -> Vec<Attribute> {
        self.attributes.clone()
    }

    fn changes_by(&self, time: WallMs) -> usize {
        self.changes.partition_point(|&change| change <= time)
    }

    /// The start of `window`, up to the first change of prices in it.
    pub fn first_piece(&self, window: Window) -> Window {
        let next_change = self.changes.get(self.changes_by(WallMs(window.start_ms)));
        Window { end_ms: next_change.unwrap_or(&WallMs::NEVER).0.min(window.end_ms), ..window }
    }

    /// Cuts `window` where prices change.
    pub fn pieces(&self, window: Window) -> Vec<Window> {
        let next = |last: &Window| {
            let rest = Window { start_ms: last.end_ms, ..window };
            (rest.start_ms < rest.end_ms).then(|| self.first_piece(rest))
        };
        std::iter::successors(Some(self.first_piece(window)), next).collect()
    }

    fn price(&mut self, key: &CellKey, time: WallMs) -> Result<Option<Rc<Price>>> {
        let place = (key.keep(self.mask), self.changes_by(time));
        if let Some(price) = self.prices.get(&place) {
            return Ok(price.clone());
        }
        let price = self.look_up(&place.0, time)?.map(Rc::new);
        self.prices.insert(place, price.clone());
        Ok(price)
    }

    fn look_up(&mut self, key: &CellKey, time: WallMs) -> Result<Option<Price>> {
        use Attribute::*;
        let context = self.context;
        let text = |attribute| context.db.maybe_text(key.label(attribute));
        let (account, gpu_type, cluster) = (text(Account)?, text(GpuType)?, text(Cluster)?);
        let (partition, qos) = (text(Partition)?, text(Qos)?);
        let mut purchase = Purchase {
            account: account.as_deref(),
            class: None,
            qos: qos.as_deref(),
            partition: partition.as_deref(),
            cluster: cluster.as_deref(),
            gpu_type: gpu_type.as_deref(),
            is_mig: key.is_mig(),
        };
        if self.has_classes {
            let Some(classes) = self.classifier.classes(purchase.account, time)? else {
                return Ok(None);
            };
            purchase.class =
                classes.of(purchase.account, text(User)?.as_deref(), text(Wckey)?.as_deref());
        }
        Ok(self.list.price(purchase, context.closed()?.day_at(time, &context.site.zone)))
    }

    /// Whether the cell's jobs ended in a state that is not billed.
    pub fn is_exempt(&mut self, key: &CellKey) -> Result<bool> {
        let Context { db, site, .. } = self.context;
        let final_state =
            key.label(Attribute::State).filter(|&id| id != RUNNING && id != SUSPENDED);
        if let Some(&known) = self.is_exempt.get(&final_state) {
            return Ok(known);
        }
        let found =
            db.maybe_text(final_state)?.is_some_and(|it| site.billing.exempt_states.contains(&it));
        Ok(*self.is_exempt.entry(final_state).or_insert(found))
    }

    /// The cost of usage during `piece`, in which prices do not change. It adds to `charges` too.
    pub fn charge(
        &mut self,
        key: &CellKey,
        usage: &Usage,
        piece: Window,
        charges: Option<&mut Charges>,
    ) -> Result<CostOrGap> {
        let time = WallMs(piece.start_ms);
        let is_nothing = usage.allocated_ms == 0 && usage.energy_mj.unwrap_or(0) == 0;
        if !self.has_rates() {
            return Ok(Err(Gap::NoRateAt(time)));
        } else if self.is_exempt(key)? {
            return Ok(Ok(Cost::default()));
        }
        let Some(price) = self.price(key, time)? else {
            return Ok(if is_nothing { Ok(Cost::default()) } else { Err(Gap::NoRateAt(time)) });
        };
        if let Some(charges) = charges {
            charges.add_usage(&price, usage);
        }
        Ok(price.cost(usage).ok_or(Gap::NoBillingTres))
    }

    /// The same, for a report. None if the cost is unknown.
    pub fn usage_cost(
        &mut self,
        key: &CellKey,
        usage: &Usage,
        piece: Window,
    ) -> Result<Option<Cost>> {
        Ok(self.charge(key, usage, piece, None)?.ok())
    }

    /// The cost of a ledger row during `window`.
    pub fn row_cost(
        &mut self,
        key: &CellKey,
        row: &LedgerRow,
        window: Window,
        mut charges: Option<&mut Charges>,
    ) -> Result<CostOrGap> {
        let mut rest = Window { start_ms: row.span.start_ms.max(window.start_ms), ..window };
        let mut total = Cost::default();
        loop {
            let piece = self.first_piece(rest);
            if let Some(usage) = row.usage.clip(row.span, piece) {
                match self.charge(key, &usage, piece, charges.as_deref_mut())? {
                    Ok(cost) => total = total.plus(cost),
                    gap => return Ok(gap),
                }
            }
            rest.start_ms = piece.end_ms;
            if rest.start_ms >= row.span.end_ms.min(window.end_ms) {
                return Ok(Ok(total));
            }
        }
    }

    /// The cost of a run during `window`, for a report. None unless all of it has a price.
    pub fn run_cost(&mut self, run: &ScannedRun, window: Window) -> Result<Option<Cost>> {
        if !self.has_rates() || run.rows.is_empty() {
            return Ok(None);
        }
        let mut total = Some(Cost::default());
        for row in &run.rows {
            let cost = self.row_cost(&CellKey::of(run, row), &row.ledger, window, None)?;
            total = Cost::sum(total, cost.ok());
        }
        Ok(total)
    }
}
