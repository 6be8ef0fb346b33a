//! Prices ledger rows, splitting them where a rate changes.

use std::collections::HashMap;

use gpuacct_analysis::period::Window;
use gpuacct_analysis::price::{Cost, Purchase, Rate, rate_on};

use super::Context;
use super::scan::ScannedRun;
use crate::ledger::LedgerRow;
use crate::names::LabelId;
use crate::{Error, Result};

/// GPU type, partition, QOS, whether it is MIG, and how many rate changes have passed.
type RateKey = ([Option<LabelId>; 3], bool, usize);

pub struct Pricer<'a> {
    context: &'a Context<'a>,
    /// In order.
    changes_ms: Vec<i64>,
    rates: HashMap<RateKey, Option<&'a Rate>>,
    exempt: HashMap<Option<LabelId>, bool>,
}

impl<'a> Pricer<'a> {
    pub(super) fn new(context: &'a Context<'a>) -> Self {
        let days = context.site.billing.rates.iter().filter_map(|rate| rate.from);
        let mut changes_ms: Vec<i64> =
            days.map(|day| context.site.zone.day_start_ms(day)).collect();
        changes_ms.sort_unstable();
        Self { context, changes_ms, rates: HashMap::new(), exempt: HashMap::new() }
    }

    pub fn is_exempt(&mut self, run: &ScannedRun) -> Result<bool> {
        if !self.exempt.contains_key(&run.state) {
            let state = self.context.db.maybe_text(run.state)?;
            self.exempt.insert(
                run.state,
                state.is_some_and(|s| self.context.site.billing.exempt_states.contains(&s)),
            );
        }
        Ok(self.exempt[&run.state])
    }

    /// For a bill: usage without a rate is an error. None at a site with no rates at all.
    pub fn charge(
        &mut self,
        run: &ScannedRun,
        row: &LedgerRow,
        window: Window,
    ) -> Result<Option<Cost>> {
        let Context { db, site, .. } = self.context;
        if site.billing.rates.is_empty() {
            return Ok(None);
        }
        self.try_price(run, row, window)?.map(Some).or_else(|time_ms| {
            let gpu_type = db.maybe_text(row.gpu_type)?.unwrap_or("(unknown)".into());
            let day = site.zone.local(time_ms).date();
            Err(Error::Request(format!("no rate covers GPU type {gpu_type} on {day}; add a [[billing.rate]] for it, from that day or earlier")))
        })
    }

    /// For a report: without a rate the cost is unknown.
    pub fn cost(
        &mut self,
        run: &ScannedRun,
        row: &LedgerRow,
        window: Window,
    ) -> Result<Option<Cost>> {
        if self.context.site.billing.rates.is_empty() {
            return Ok(None);
        }
        Ok(if self.is_exempt(run)? {
            Some(Cost::default())
        } else {
            self.try_price(run, row, window)?.ok()
        })
    }

    pub fn run_cost(&mut self, run: &ScannedRun, window: Window) -> Result<Option<Cost>> {
        let mut total = (!run.rows.is_empty()).then(Cost::default);
        for row in &run.rows {
            total = Cost::sum(total, self.cost(run, row, window)?);
        }
        Ok(total)
    }

    /// The inner error is the first moment that has no rate.
    fn try_price(
        &mut self,
        run: &ScannedRun,
        row: &LedgerRow,
        window: Window,
    ) -> Result<std::result::Result<Cost, i64>> {
        let (mut from_ms, mut total) = (row.span.start_ms.max(window.start_ms), Cost::default());
        loop {
            let passed = self.changes_ms.partition_point(|&change_ms| change_ms <= from_ms);
            let end_ms = self
                .changes_ms
                .get(passed)
                .map_or(window.end_ms, |&next_ms| next_ms.min(window.end_ms));
            if let Some(usage) = row.usage.clip(row.span, Window { start_ms: from_ms, end_ms }) {
                let Some(rate) = self
                    .rate(([row.gpu_type, run.partition, run.qos], row.is_mig, passed), from_ms)?
                else {
                    return Ok(Err(from_ms));
                };
                total = total.plus(rate.cost(&usage));
            }
            from_ms = end_ms;
            if from_ms >= row.span.end_ms.min(window.end_ms) {
                return Ok(Ok(total));
            }
        }
    }

    fn rate(&mut self, key: RateKey, time_ms: i64) -> Result<Option<&'a Rate>> {
        let Context { db, site, .. } = self.context;
        if let Some(&rate) = self.rates.get(&key) {
            return Ok(rate);
        }
        let [gpu_type, partition, qos] = key.0.map(|id| db.maybe_text(id));
        let (gpu_type, partition, qos) = (gpu_type?, partition?, qos?);
        let purchase = Purchase {
            gpu_type: gpu_type.as_deref(),
            is_mig: key.1,
            partition: partition.as_deref(),
            qos: qos.as_deref(),
        };
        let rate = rate_on(&site.billing.rates, purchase, site.zone.local(time_ms).date());
        Ok(*self.rates.entry(key).or_insert(rate))
    }
}
