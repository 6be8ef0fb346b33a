//! Finds the rate of a cell, and prices it.

use foldhash::HashMap;
use gpuacct_billing::price::{Cost, Purchase, Rate, rate_on};
use gpuacct_protocol::query::Attribute;
use gpuacct_units::millis::{GpuMs, WallMs};
use gpuacct_units::period::Window;
use gpuacct_units::usage::Usage;

use super::cell_key::{CellKey, Mask};
use super::context::Context;
use super::scan::ScannedRun;
use crate::error::{Error, Result};
use crate::site::Site;
use crate::tables::labels::{RUNNING, SUSPENDED};
use crate::tables::ledger::LedgerRow;

#[derive(Clone, Copy)]
enum Price<'a> {
    Exempt,
    At(&'a Rate),
    Missing,
}

/// What a ledger row costs.
pub enum RowCost {
    Known(Cost),
    /// This is the first moment that has no rate.
    NoRateAt(WallMs),
}

/// Prices usage at the site's rates, and remembers the rates that it has found.
pub struct Pricer<'a> {
    context: &'a Context<'a>,
    /// When rates change, in order.
    changes: Vec<WallMs>,
    mask: Mask,
    /// The price for a cell, after so many changes.
    prices: HashMap<(CellKey, usize), Price<'a>>,
}

/// The attributes on which a price depends at this site.
pub fn priced_attributes(site: &Site) -> Vec<Attribute> {
    let rates = &site.billing.rates;
    let matter = [
        (Attribute::GpuType, !rates.is_empty()),
        (Attribute::IsMig, !rates.is_empty()),
        (Attribute::Partition, rates.iter().any(|rate| rate.partition.is_some())),
        (Attribute::Qos, rates.iter().any(|rate| rate.qos.is_some())),
        (Attribute::State, !site.billing.exempt_states.is_empty()),
    ];
    matter.into_iter().filter_map(|(attribute, matters)| matters.then_some(attribute)).collect()
}

impl<'a> Pricer<'a> {
    pub fn new(context: &'a Context<'a>) -> Self {
        let site = context.site;
        let days = site.billing.rates.iter().filter_map(|rate| rate.from);
        let mut changes: Vec<_> = days.map(|day| WallMs(site.zone.day_start_ms(day))).collect();
        changes.sort_unstable();
        Self {
            context,
            changes,
            mask: Mask::of(priced_attributes(site)),
            prices: HashMap::default(),
        }
    }

    pub fn has_rates(&self) -> bool {
        !self.context.site.billing.rates.is_empty()
    }

    fn changes_by(&self, time: WallMs) -> usize {
        self.changes.partition_point(|&change| change <= time)
    }

    /// The start of `window`, up to the first change of rates in it.
    pub fn first_piece(&self, window: Window) -> Window {
        let next_change = self.changes.get(self.changes_by(WallMs(window.start_ms)));
        Window { end_ms: next_change.unwrap_or(&WallMs::NEVER).0.min(window.end_ms), ..window }
    }

    /// Cuts `window` where rates change.
    pub fn pieces(&self, window: Window) -> Vec<Window> {
        let next = |last: &Window| {
            let rest = Window { start_ms: last.end_ms, ..window };
            (rest.start_ms < rest.end_ms).then(|| self.first_piece(rest))
        };
        std::iter::successors(Some(self.first_piece(window)), next).collect()
    }

    fn price(&mut self, key: &CellKey, time: WallMs) -> Result<Price<'a>> {
        let key = key.keep(self.mask);
        let changes = self.changes_by(time);
        if let Some(&price) = self.prices.get(&(key, changes)) {
            return Ok(price);
        }
        let Context { db, site, .. } = self.context;
        let gpu_type = db.maybe_text(key.label(Attribute::GpuType))?;
        let partition = db.maybe_text(key.label(Attribute::Partition))?;
        let qos = db.maybe_text(key.label(Attribute::Qos))?;
        let purchase = Purchase {
            gpu_type: gpu_type.as_deref(),
            is_mig: key.is_mig(),
            partition: partition.as_deref(),
            qos: qos.as_deref(),
        };
        let final_state =
            key.label(Attribute::State).filter(|&id| id != RUNNING && id != SUSPENDED);
        let price = match db.maybe_text(final_state)? {
            Some(state) if site.billing.exempt_states.contains(&state) => Price::Exempt,
            _ => rate_on(&site.billing.rates, purchase, site.zone.local(time.0).date())
                .map_or(Price::Missing, Price::At),
        };
        self.prices.insert((key, changes), price);
        Ok(price)
    }

    /// Whether the cell's jobs ended in a state that is not billed.
    pub fn is_exempt(&mut self, key: &CellKey) -> Result<bool> {
        Ok(matches!(self.price(key, WallMs(0))?, Price::Exempt))
    }

    /// The cost of GPU time and energy at the rates of `at`. None if no rate covers it.
    pub fn cost(
        &mut self,
        key: &CellKey,
        time: GpuMs,
        energy_mj: u64,
        at: WallMs,
    ) -> Result<Option<Cost>> {
        if !self.has_rates() {
            return Ok(None);
        }
        Ok(match self.price(key, at)? {
            Price::At(rate) => Some(rate.cost(time.0, energy_mj)),
            Price::Missing if time.0 > 0 || energy_mj > 0 => None,
            Price::Missing | Price::Exempt => Some(Cost::default()),
        })
    }

    /// The cost of usage during `piece`, in which the rates do not change.
    pub fn usage_cost(
        &mut self,
        key: &CellKey,
        usage: &Usage,
        piece: Window,
    ) -> Result<Option<Cost>> {
        self.cost(
            key,
            GpuMs(usage.allocated_ms),
            usage.energy_mj.unwrap_or(0),
            WallMs(piece.start_ms),
        )
    }

    /// The cost of a ledger row during `window`.
    pub fn row_cost(&mut self, key: &CellKey, row: &LedgerRow, window: Window) -> Result<RowCost> {
        let mut rest = Window { start_ms: row.span.start_ms.max(window.start_ms), ..window };
        let mut total = Cost::default();
        loop {
            let piece = self.first_piece(rest);
            if let Some(usage) = row.usage.clip(row.span, piece) {
                match self.usage_cost(key, &usage, piece)? {
                    Some(cost) => total = total.plus(cost),
                    None => return Ok(RowCost::NoRateAt(WallMs(piece.start_ms))),
                }
            }
            rest.start_ms = piece.end_ms;
            if rest.start_ms >= row.span.end_ms.min(window.end_ms) {
                return Ok(RowCost::Known(total));
            }
        }
    }

    /// The cost of a run during `window`, for a report. None unless all of it has a rate.
    pub fn run_cost(&mut self, run: &ScannedRun, window: Window) -> Result<Option<Cost>> {
        if !self.has_rates() || run.rows.is_empty() {
            return Ok(None);
        }
        let mut total = Cost::default();
        for row in &run.rows {
            match self.row_cost(&CellKey::of(run, row), &row.ledger, window)? {
                RowCost::Known(cost) => total = total.plus(cost),
                RowCost::NoRateAt(_) => return Ok(None),
            }
        }
        Ok(Some(total))
    }

    /// The error for a bill that has a row without a rate at `time`.
    pub fn no_rate_error(&self, row: &LedgerRow, time: WallMs) -> Result<Error> {
        let Context { db, site, .. } = self.context;
        let gpu_type = db.maybe_text(row.gpu_type)?.unwrap_or("(unknown)".into());
        let day = site.zone.local(time.0).date();
        Ok(Error::Request(format!(
            "no rate covers GPU type {gpu_type} on {day}; add a [[billing.rate]] for it, from that day or earlier"
        )))
    }
}
