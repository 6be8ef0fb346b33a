//! Prices cells and runs, for reports and bills alike.
//!
//! A cell knows its names only as labels. The pricer turns them into a purchase, asks billing's
//! price list once for each, and remembers the price.

use std::collections::BTreeSet;
use std::rc::Rc;

use foldhash::HashMap;
use gpuacct_billing::carbon::{self, Carbon};
use gpuacct_billing::charge::{self, Charges, CostOrGap, Gap, Price};
use gpuacct_billing::classes::{Classes, JobNames};
use gpuacct_billing::price::Cost;
use gpuacct_billing::price_list::PriceList;
use gpuacct_billing::scheme::PriceChanges;
use gpuacct_billing::selectors::{Purchase, Selectors};
use gpuacct_protocol::query::Attribute;
use gpuacct_units::millis::WallMs;
use gpuacct_units::name::Name;
use gpuacct_units::period::{Month, Window};
use gpuacct_units::usage::Usage;
use smallvec::SmallVec;
use time::Date;

use super::cell_key::{CellKey, Mask};
use super::context::Context;
use super::scan::ScannedRun;
use crate::error::Result;
use crate::tables::labels::{RUNNING, SUSPENDED};
use crate::tables::ledger::LedgerRow;
use crate::tables::statements;

/// A cell's values of the attributes that select a price, and how many changes of price came before.
type PriceKey = (SmallVec<[u32; 4]>, usize);

/// Prices usage at the site's rates, and remembers the prices that it has found.
pub struct Pricer<'a> {
    context: &'a Context<'a>,
    list: PriceList<'a>,
    pub changes: PriceChanges,
    /// The attributes on which a price depends at this site.
    attributes: Vec<Attribute>,
    mask: Mask,
    has_classes: bool,
    pub classifier: Classifier<'a>,
    /// Those of `mask`.
    selected_by: Vec<Attribute>,
    prices: HashMap<PriceKey, Option<Rc<Price>>>,
    is_exempt: HashMap<Option<i64>, bool>,
    /// None at a site that gives no figures for emissions.
    carbon: Option<Carbon>,
    /// The factor after so many changes.
    carbon_factors: HashMap<usize, Option<carbon::Factor>>,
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
            (Attribute::Cluster, has_classes || uses(|it| &it.cluster)),
            (Attribute::Account, has_classes || uses(|it| &it.account)),
            (Attribute::User, has_classes),
            (Attribute::Wckey, has_classes),
        ];
        let mut attributes: Vec<_> =
            matter.into_iter().filter_map(|(it, matters)| matters.then_some(it)).collect();
        let mask = Mask::of(attributes.iter().copied());
        attributes.extend(billing.prices_other_tres().then_some(Attribute::Tres));
        attributes.extend((!billing.exempt_states.is_empty()).then_some(Attribute::State));

        let mut classifier = Classifier::new(context);
        let class_days = has_classes.then(|| classifier.changes()).transpose()?;
        let carbon = billing.carbon();
        Ok(Self {
            context,
            list,
            changes: context.scheme()?.price_changes(class_days, &carbon),
            carbon: carbon.is_given().then_some(carbon),
            carbon_factors: HashMap::default(),
            attributes,
            mask,
            selected_by: mask.attributes(),
            has_classes,
            classifier,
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

    fn price(&mut self, key: &CellKey, time: WallMs) -> Result<Option<Rc<Price>>> {
        let values = self.selected_by.iter().map(|&it| key.label(it).unwrap_or(0) as u32);
        let place = (values.collect(), self.changes.count_by(time));
        if let Some(price) = self.prices.get(&place) {
            return Ok(price.clone());
        }
        let price = self.look_up(&key.keep(self.mask), time)?.map(Rc::new);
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
        let day = context.scheme()?.day_at(time.0);
        if self.has_classes {
            let Some(classes) = self.classifier.classes(purchase.account, time)? else {
                return Ok(None);
            };
            let names = [account.clone(), text(User)?, text(Wckey)?, cluster.clone()];
            purchase.class = classes.of(JobNames::of(&names), day);
        }
        Ok(self.list.price(purchase, day))
    }

    /// Whether the cell's jobs ended in a state that is not billed.
    pub fn is_exempt(&mut self, key: &CellKey) -> Result<bool> {
        let Context { db, site, .. } = self.context;
        if site.billing.exempt_states.is_empty() {
            return Ok(false);
        }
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
        if !self.has_rates() {
            return Ok(Err(Gap::NoRateAt(time)));
        } else if self.is_exempt(key)? {
            return Ok(Ok(Cost::default()));
        }
        let price = self.price(key, time)?;
        let allocations = self.context.db.allocations.borrow();
        Ok(charge::cost_at(price.as_deref(), usage, allocations.get(key.tres()), time, charges))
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

    /// The same usage with its emissions. No figure may change during `piece`.
    pub fn with_co2e(&mut self, usage: Usage, piece: Window) -> Result<Usage> {
        let Some(carbon) = &self.carbon else { return Ok(usage) };
        let scheme = self.context.scheme()?;
        let known = self.carbon_factors.entry(self.changes.count_by(WallMs(piece.start_ms)));
        let factor = known.or_insert_with(|| carbon.factor(scheme.day_at(piece.start_ms)));
        Ok(factor.map_or(usage, |factor| factor.applied_to(usage)))
    }

    /// The usage of a run during `window`, with its emissions. None if no GPU of it is known.
    pub fn run_usage(&mut self, run: &ScannedRun, window: Window) -> Result<Option<Usage>> {
        let Some(mut total) = run.usage_in(window) else { return Ok(None) };
        if self.carbon.is_none() {
            return Ok(Some(total));
        }
        for row in run.ledger().filter(|row| row.span.touches(window)) {
            let from_its_start =
                Window { start_ms: row.span.start_ms.max(window.start_ms), ..window };
            for piece in self.changes.pieces(from_its_start) {
                let Some(part) = row.usage.clip(row.span, piece) else { break };
                let part = self.with_co2e(part, piece)?;
                total.co2e_ug += part.co2e_ug;
                total.co2e_energy_mj += part.co2e_energy_mj;
            }
        }
        Ok(Some(total))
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
            let piece = self.changes.first_piece(rest);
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

/// Finds a job's class of customer: the one that its month was closed with, or else today's.
pub struct Classifier<'a> {
    context: &'a Context<'a>,
    closed_with: HashMap<Month, Classes>,
    today: Option<Option<Classes>>,
}

impl<'a> Classifier<'a> {
    pub fn new(context: &'a Context<'a>) -> Self {
        Self { context, closed_with: HashMap::default(), today: None }
    }

    /// The classes that count for an account's usage at `time`. None if the mapping cannot be read,
    /// which must not stop the reports that only show a cost.
    pub fn classes(&mut self, account: Option<&str>, time: WallMs) -> Result<Option<&Classes>> {
        let db = self.context.db;
        if let Some(month) = self.context.closed()?.holding(time) {
            if let std::collections::hash_map::Entry::Vacant(entry) = self.closed_with.entry(month)
            {
                entry.insert(statements::classes(db, month)?);
            }
            if self.closed_with[&month].knows(account) {
                return Ok(self.closed_with.get(&month));
            }
        }
        Ok(self.today())
    }

    fn today(&mut self) -> Option<&Classes> {
        let site = self.context.site;
        self.today.get_or_insert_with(|| site.mapping().ok().map(|it| it.classes())).as_ref()
    }

    /// The days on which a class can change, by today's mapping or that of a closed month.
    fn changes(&mut self) -> Result<BTreeSet<Date>> {
        let db = self.context.db;
        let mut days = BTreeSet::from_iter(self.today().into_iter().flat_map(Classes::changes));
        for month in statements::months_with_dated_classes(db)? {
            days.extend(
                statements::classes(db, month)?.changes().filter(|&day| Month::of(day) == month),
            );
        }
        Ok(days)
    }
}
