//! Finds the rate of a cell, and prices it.

use foldhash::HashMap;
use gpuacct_billing::price::{Cost, Purchase, Rate, rate_on};
use gpuacct_units::period::Window;

use super::Context;
use super::cells::{Dim, Dims};
use super::scan::ScannedRun;
use crate::ledger::LedgerRow;
use crate::{Error, Result};

#[derive(Clone, Copy)]
enum Price<'a> {
    Exempt,
    At(&'a Rate),
    Missing,
}

pub struct Pricer<'a> {
    context: &'a Context<'a>,
    /// In order.
    changes_ms: Vec<i64>,
    mask: Dims,
    /// Also by how many rate changes have passed.
    prices: HashMap<(Dims, usize), Price<'a>>,
}

impl<'a> Pricer<'a> {
    pub(super) fn new(context: &'a Context<'a>) -> Self {
        let days = context.site.billing.rates.iter().filter_map(|rate| rate.from);
        let mut changes_ms: Vec<i64> =
            days.map(|day| context.site.zone.day_start_ms(day)).collect();
        changes_ms.sort_unstable();
        let mut pricer =
            Self { context, changes_ms, mask: Dims::default(), prices: HashMap::default() };
        pricer.mask = Dims::mask(pricer.dims());
        pricer
    }

    pub fn has_rates(&self) -> bool {
        !self.context.site.billing.rates.is_empty()
    }

    /// Those on which a price depends at this site.
    pub fn dims(&self) -> Vec<Dim> {
        let billing = &self.context.site.billing;
        let matter = [
            (Dim::GpuType, self.has_rates()),
            (Dim::IsMig, self.has_rates()),
            (Dim::Partition, billing.rates.iter().any(|rate| rate.partition.is_some())),
            (Dim::Qos, billing.rates.iter().any(|rate| rate.qos.is_some())),
            (Dim::State, !billing.exempt_states.is_empty()),
        ];
        matter.into_iter().filter(|(_, matters)| *matters).map(|(dim, _)| dim).collect()
    }

    fn changes_by(&self, time_ms: i64) -> usize {
        self.changes_ms.partition_point(|&change_ms| change_ms <= time_ms)
    }

    pub fn next_change_ms(&self, time_ms: i64) -> i64 {
        self.changes_ms.get(self.changes_by(time_ms)).copied().unwrap_or(i64::MAX)
    }

    /// Cuts `window` where rates change.
    pub fn pieces(&self, window: Window) -> Vec<Window> {
        let piece = |start_ms| Window {
            start_ms,
            end_ms: self.next_change_ms(start_ms).min(window.end_ms),
        };
        let next = |last: &Window| (last.end_ms < window.end_ms).then(|| piece(last.end_ms));
        std::iter::successors(Some(piece(window.start_ms)), next).collect()
    }

    fn price(&mut self, dims: &Dims, time_ms: i64) -> Result<Price<'a>> {
        let key = (dims.keep(self.mask), self.changes_by(time_ms));
        if let Some(&price) = self.prices.get(&key) {
            return Ok(price);
        }
        let Context { db, site, .. } = self.context;
        let text = |dim| db.maybe_text(key.0.label(dim));
        let (gpu_type, partition, qos) =
            (text(Dim::GpuType)?, text(Dim::Partition)?, text(Dim::Qos)?);
        let purchase = Purchase {
            gpu_type: gpu_type.as_deref(),
            is_mig: dims.get(Dim::IsMig) != 0,
            partition: partition.as_deref(),
            qos: qos.as_deref(),
        };
        let price = match db
            .maybe_text(key.0.label(Dim::State).filter(|&id| id < crate::names::SUSPENDED))?
        {
            Some(state) if site.billing.exempt_states.contains(&state) => Price::Exempt,
            _ => rate_on(&site.billing.rates, purchase, site.zone.local(time_ms).date())
                .map_or(Price::Missing, Price::At),
        };
        Ok(*self.prices.entry(key).or_insert(price))
    }

    pub fn is_exempt(&mut self, dims: &Dims) -> Result<bool> {
        Ok(matches!(self.price(dims, 0)?, Price::Exempt))
    }

    /// For a report: without a rate the cost is unknown.
    pub fn cost(
        &mut self,
        dims: &Dims,
        gpu_ms: u64,
        energy_mj: u64,
        time_ms: i64,
    ) -> Result<Option<Cost>> {
        if !self.has_rates() {
            return Ok(None);
        }
        Ok(match self.price(dims, time_ms)? {
            Price::At(rate) => Some(rate.cost(gpu_ms, energy_mj)),
            Price::Missing if gpu_ms > 0 || energy_mj > 0 => None,
            Price::Missing | Price::Exempt => Some(Cost::default()),
        })
    }

    /// The inner error is the first moment that has no rate.
    fn row_cost(
        &mut self,
        dims: &Dims,
        row: &LedgerRow,
        window: Window,
    ) -> Result<std::result::Result<Cost, i64>> {
        let (mut start_ms, mut total) = (row.span.start_ms.max(window.start_ms), Cost::default());
        loop {
            let end_ms = self.next_change_ms(start_ms).min(window.end_ms);
            if let Some(usage) = row.usage.clip(row.span, Window { start_ms, end_ms }) {
                match self.cost(dims, usage.allocated_ms, usage.energy_mj.unwrap_or(0), start_ms)? {
                    Some(cost) => total = total.plus(cost),
                    None => return Ok(Err(start_ms)),
                }
            }
            start_ms = end_ms;
            if start_ms >= row.span.end_ms.min(window.end_ms) {
                return Ok(Ok(total));
            }
        }
    }

    pub fn run_cost(&mut self, run: &ScannedRun, window: Window) -> Result<Option<Cost>> {
        if !self.has_rates() || run.rows.is_empty() {
            return Ok(None);
        }
        let mut total = Some(Cost::default());
        for row in run.ledger() {
            total = Cost::sum(total, self.row_cost(&Dims::of(run, row, false), row, window)?.ok());
        }
        Ok(total)
    }

    /// For a bill: usage without a rate is an error. None at a site with no rates at all.
    pub fn charge(&mut self, dims: &Dims, row: &LedgerRow, window: Window) -> Result<Option<Cost>> {
        if !self.has_rates() {
            return Ok(None);
        }
        let Context { db, site, .. } = self.context;
        self.row_cost(dims, row, window)?.map(Some).or_else(|time_ms| {
            let gpu_type = db.maybe_text(row.gpu_type)?.unwrap_or("(unknown)".into());
            let day = site.zone.local(time_ms).date();
            Err(Error::Request(format!(
                "no rate covers GPU type {gpu_type} on {day}; add a [[billing.rate]] for it, from that day or earlier"
            )))
        })
    }
}
