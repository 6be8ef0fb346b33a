//! How a site bills: its config of today, together with the months that it has closed.

use std::collections::BTreeSet;

use gpuacct_units::millis::{HOUR_MS, WallMs};
use gpuacct_units::period::{Month, Window, Zone};
use gpuacct_units::usage::Usage;
use rust_decimal::Decimal;
use time::Date;

use crate::carbon::Carbon;
use crate::closing::{ClosedMonths, Terms};
use crate::currency::Decimals;
use crate::price::{Allowance, Cost, Factor, Per, Rate};
use crate::tariff::Tariff;

/// No GPU draws this much, which bounds what the energy of an hour can cost.
const MAX_WATTS: u64 = 5_000;

/// All that the rules of billing depend on, besides usage, the mapping and credits.
#[derive(Clone, Copy)]
pub struct Scheme<'a> {
    pub zone: &'a Zone,
    pub currency: Option<&'a str>,
    pub provider: &'a str,
    pub rates: &'a [Rate],
    pub factors: &'a [Factor],
    pub allowances: &'a [Allowance],
    pub exempt_states: &'a [String],
    /// The number of the fiscal year's first month.
    pub year_starts: u8,
    pub closed: &'a ClosedMonths,
}

impl Scheme<'_> {
    pub fn decimals(&self) -> Decimals {
        Decimals::of(self.currency)
    }

    /// The window of any month, closed or open.
    pub fn window(&self, month: Month) -> Window {
        self.closed.window(month, self.zone)
    }

    /// The month of the calendar that `time` lies in.
    pub fn month_at(&self, time: WallMs) -> Month {
        Month::of(self.zone.local(time.0).date())
    }

    /// The day whose prices and payers apply at `time_ms`.
    pub fn day_at(&self, time_ms: i64) -> Date {
        self.closed.day_at(WallMs(time_ms), self.zone)
    }

    /// Cuts `window` where each of `days` begins. Each part comes with that day, except the first.
    pub fn cut_at(&self, window: Window, days: &BTreeSet<Date>) -> Vec<(Option<Date>, Window)> {
        let mut parts = Vec::new();
        let (mut first_day, mut rest) = (None, window);
        for &day in days.range(self.day_at(window.start_ms)..) {
            let time_ms = self.closed.day_start(day, self.zone).0;
            if time_ms >= window.end_ms {
                break;
            } else if time_ms > rest.start_ms {
                parts.push((first_day, Window { end_ms: time_ms, ..rest }));
                (first_day, rest.start_ms) = (Some(day), time_ms);
            }
        }
        parts.push((first_day, rest));
        parts
    }

    /// The months that may bill some of `span`. A closed month's window can be from another time
    /// zone, so the month before is among them.
    pub fn months_of(&self, span: Window) -> impl Iterator<Item = Month> {
        let first = self.month_at(WallMs(span.start_ms)).previous();
        first.onwards().take_while(move |&month| self.window(month).start_ms <= span.end_ms)
    }

    /// The first month of a month's fiscal year. A closed month keeps the year that it was closed in.
    pub fn year_of(&self, month: Month) -> Month {
        let closed_with = self.closed.terms(month).and_then(|terms| terms.year_starts);
        month.year_from(closed_with.unwrap_or(self.year_starts))
    }

    /// The number of the fiscal year's first month, if a yearly allowance depends on it.
    pub fn year_starts_if_used(&self) -> Option<u8> {
        self.allowances.iter().any(|it| it.holder.per == Per::Year).then_some(self.year_starts)
    }

    /// Whether a month is closed, and has lost jobs to a prune.
    pub fn is_final(&self, month: Month) -> bool {
        self.closed.terms(month).is_some_and(|terms| terms.is_final)
    }

    /// Whether any rate has begun by the end of `month`.
    pub fn has_rates_in(&self, month: Month) -> bool {
        self.rates.iter().any(|rate| rate.from.map(Month::of) <= Some(month))
    }

    /// Whether today's rates are in the currency of a closed month.
    pub fn can_price(&self, month: Month) -> bool {
        self.closed.is_billed_in(month, self.currency)
    }

    fn tariff(&self, month: Month) -> Tariff {
        let zone = self.closed.zone(month, self.zone);
        Tariff::of(self.window(month), zone, self.rates, self.factors, self.exempt_states)
    }

    /// The tariff at which a closed month would be corrected today.
    pub fn tariff_today(&self, month: Month) -> Tariff {
        let tariff = self.tariff(month);
        if self.can_price(month) { tariff } else { tariff.without_prices() }
    }

    /// Whether a closed month's runs could cost something else today, even if they have not changed.
    pub fn is_repriced(&self, month: Month, terms: &Terms) -> bool {
        self.billed_at(month, terms).is_none_or(|it| self.tariff_today(month).may_reprice(&it))
    }

    /// Whether the states that are exempt today are those that a closed month was billed with.
    pub fn exempts_the_same(&self, month: Month, terms: &Terms) -> bool {
        self.billed_at(month, terms).is_some_and(|it| self.tariff(month).exempts_the_same(&it))
    }

    fn billed_at(&self, month: Month, terms: &Terms) -> Option<Tariff> {
        Tariff::from_stored(&terms.tariff, terms.window, self.closed.zone(month, self.zone))
    }

    /// What an open month would be closed with today.
    pub fn terms_today(&self, month: Month) -> Terms {
        let window = self.closed.open_window(month, self.zone);
        Terms {
            window,
            currency: self.currency.map(Into::into),
            provider: self.provider.into(),
            tariff: self.tariff(month).to_stored(),
            zone: Some(self.zone.clone()),
            year_starts: self.year_starts_if_used(),
            is_final: false,
            is_explained: true,
            prints_reasons: true,
        }
    }

    /// The most that a GPU-hour can cost, with its energy and without any TRES.
    pub fn highest_hourly_cost(&self) -> Option<Cost> {
        let hour_ms = HOUR_MS.unsigned_abs();
        self.highest_cost(hour_ms, hour_ms * MAX_WATTS)
    }

    fn highest_cost(&self, gpu_ms: u64, energy_mj: u64) -> Option<Cost> {
        let costs = self.rates.iter().map(|rate| rate.cost(gpu_ms, energy_mj));
        let surcharges = self.factors.iter().map(|it| it.factor).filter(|it| *it > Decimal::ONE);
        Some(surcharges.fold(costs.max()?, Cost::times))
    }

    /// None without rates, or if one prices TRES.
    pub fn cost_bound(&self) -> Option<CostBound> {
        // Far more than floating point can lose.
        const SLACK: f64 = 1.000_001;
        let of = |gpu_ms, energy_mj| Some(self.highest_cost(gpu_ms, energy_mj)?.as_f64() * SLACK);
        let bound = CostBound { per_gpu_ms: of(1, 0)?, per_mj: of(0, 1)? };
        self.rates.iter().all(|rate| !rate.prices_tres()).then_some(bound)
    }

    /// When prices can change. At a site whose prices depend on classes, `class_days` has the days on
    /// which one changes, and each closed month has its own. Emissions are worked out along with
    /// costs, so the changes of `carbon` count too.
    pub fn price_changes(
        &self,
        class_days: Option<BTreeSet<Date>>,
        carbon: &Carbon,
    ) -> PriceChanges {
        let has_classes = class_days.is_some();
        let of_rates = self.rates.iter().filter_map(|rate| rate.from);
        let days = of_rates.chain(self.factors.iter().filter_map(|factor| factor.from));
        let days = days.chain(class_days.into_iter().flatten()).chain(carbon.changes());
        let mut times = Vec::from_iter(days.map(|day| self.closed.day_start(day, self.zone)));
        if has_classes {
            let windows = self.closed.0.values().map(|terms| terms.window);
            times.extend(windows.flat_map(|window| [window.start_ms, window.end_ms].map(WallMs)));
        }
        times.sort_unstable();
        times.dedup();
        PriceChanges(times)
    }
}

/// Tells quickly what usage can cost at most.
#[derive(Clone, Copy)]
pub struct CostBound {
    per_gpu_ms: f64,
    per_mj: f64,
}

impl CostBound {
    #[inline]
    pub fn of(self, usage: &Usage) -> f64 {
        usage.allocated_ms as f64 * self.per_gpu_ms
            + usage.energy_mj.unwrap_or(0) as f64 * self.per_mj
    }
}

/// The times at which prices can change, in order. Usage is priced in the pieces between them.
pub struct PriceChanges(Vec<WallMs>);

impl PriceChanges {
    /// How many have come by `time`.
    pub fn count_by(&self, time: WallMs) -> usize {
        self.0.partition_point(|&change| change <= time)
    }

    /// The start of `window`, up to the first change in it.
    pub fn first_piece(&self, window: Window) -> Window {
        let next = self.0.get(self.count_by(WallMs(window.start_ms)));
        Window { end_ms: next.unwrap_or(&WallMs::NEVER).0.min(window.end_ms), ..window }
    }

    /// Cuts `window` where prices change.
    pub fn pieces(&self, window: Window) -> Vec<Window> {
        let next = |last: &Window| {
            let rest = Window { start_ms: last.end_ms, ..window };
            (rest.start_ms < rest.end_ms).then(|| self.first_piece(rest))
        };
        std::iter::successors(Some(self.first_piece(window)), next).collect()
    }
}
