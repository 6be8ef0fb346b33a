//! What is left of an award, and how long that will last.
//!
//! A [`Tracker`] adds up what each award has used, which gives its [`Balance`].

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use gpuacct_units::millis::{DAY_MS, HOUR_MS, WallMs};
use gpuacct_units::name::Name;
use gpuacct_units::period::{Month, Window};
use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;
use serde::{Deserialize, Serialize};
use time::{Date, Duration};

use crate::allowance::MonthAllowance;
use crate::awards::{Award, Unit};
use crate::credit::Credit;
use crate::price::Cost;
use crate::scheme::Scheme;

/// The number of recent days whose use sets the pace.
pub const PACE_DAYS: i64 = 30;
/// The percentages of an award at which its holders are warned, from the highest.
const WARNING_PERCENTS: [u32; 2] = [100, 80];

/// An award, and its use.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Balance {
    pub award: Award,
    /// None if some of it has no price, or has been pruned.
    pub used: Option<Decimal>,
    /// What the account used in the last [`PACE_DAYS`], under any award.
    pub recent: Option<Decimal>,
}

impl Balance {
    /// It is negative if the award is overdrawn.
    pub fn left(&self) -> Option<Decimal> {
        Some(self.award.limit - self.used?)
    }

    pub fn is_current(&self, today: Date) -> bool {
        (self.award.from..=self.award.until).contains(&today)
    }

    /// The day on which nothing is left, at the recent pace. None if the award lasts, or if that
    /// is unknown. An award that is used up has today, or its last day if that is past.
    pub fn runs_out(&self, today: Date) -> Option<Date> {
        let Award { from, until, .. } = self.award;
        if self.left()? <= Decimal::ZERO {
            return Some(today.clamp(from, until));
        }
        let days = (self.left()? * Decimal::from(PACE_DAYS)).checked_div(self.recent?)?;
        let day = today.max(from).checked_add(Duration::days(days.to_i32()?.into()))?;
        (day <= until).then_some(day)
    }

    /// What will be left when the award ends, at the recent pace.
    pub fn unspent(&self, today: Date) -> Option<Decimal> {
        let Award { from, until, .. } = self.award;
        let to_come = match (until - today.max(from)).whole_days() + 1 {
            ..=0 => Decimal::ZERO,
            days => self.recent? * Decimal::from(days) / Decimal::from(PACE_DAYS),
        };
        Some((self.left()? - to_come).max(Decimal::ZERO))
    }

    /// The highest percentage for a warning that it has reached.
    pub fn warning_percent(&self) -> Option<u32> {
        let used = self.used.filter(|used| *used > Decimal::ZERO)?;
        let is_reached = |&percent: &u32| {
            used * Decimal::ONE_HUNDRED >= self.award.limit * Decimal::from(percent)
        };
        WARNING_PERCENTS.into_iter().find(is_reached)
    }
}

/// What an account has used over some time.
#[derive(Clone, Copy)]
pub struct Spent {
    gpu_ms: i64,
    cost: Option<Cost>,
}

impl Spent {
    pub const NOTHING: Self = Self { gpu_ms: 0, cost: Some(Cost(Decimal::ZERO)) };

    pub fn add(&mut self, gpu_ms: i64, cost: Option<Cost>) {
        self.gpu_ms += gpu_ms;
        self.cost = Cost::sum(self.cost, cost);
    }

    fn take_off(&mut self, gpu_ms: i64, amount: Decimal) {
        self.add(-gpu_ms, Some(Cost::of_amount(-amount)));
    }
}

/// An award, with its time and its use so far.
struct Tracked {
    award: Award,
    window: Window,
    used: Spent,
    recent: Spent,
}

/// Adds up the use of awards. Give it the usage of [`Self::window`] piece by piece, and then the
/// credits and the allowances.
pub struct Tracker<'a> {
    scheme: Scheme<'a>,
    awards: BTreeMap<Name, Vec<Tracked>>,
    /// The days that set the pace. They end now.
    recently: Window,
    /// The months that were billed in another currency. Their money is never added to today's.
    foreign: Vec<Window>,
    /// Where one of these windows, or an award, begins or ends.
    edges_ms: BTreeSet<i64>,
    knows_money: bool,
}

impl<'a> Tracker<'a> {
    pub fn new(scheme: Scheme<'a>, all: Vec<Award>, now: WallMs) -> Self {
        let zone = scheme.zone;
        let mut awards = BTreeMap::<_, Vec<_>>::new();
        for award in all {
            let end_ms = zone.next_midnight_ms(zone.day_start_ms(award.until));
            let window = Window { start_ms: zone.day_start_ms(award.from), end_ms };
            let tracked = Tracked { award, window, used: Spent::NOTHING, recent: Spent::NOTHING };
            awards.entry(tracked.award.account.clone()).or_default().push(tracked);
        }
        let recently = Window { start_ms: now.0 - PACE_DAYS * DAY_MS, end_ms: now.0 };
        let foreign = scheme.closed.0.iter().filter(|(month, _)| !scheme.can_price(**month));
        let foreign = Vec::from_iter(foreign.map(|(_, terms)| terms.window));
        let windows =
            awards.values().flatten().map(|it| &it.window).chain([&recently]).chain(&foreign);
        let edges_ms = windows.flat_map(|it| [it.start_ms, it.end_ms]).collect();
        Self { scheme, awards, recently, foreign, edges_ms, knows_money: !scheme.rates.is_empty() }
    }

    pub fn accounts(&self) -> Vec<String> {
        self.awards.keys().map(Name::to_string).collect()
    }

    /// The time whose usage matters.
    pub fn window(&self) -> Window {
        self.awards.values().flatten().map(|it| it.window).fold(self.recently, Window::hull)
    }

    /// The start of `window`, for as long as its usage counts towards the same awards.
    pub fn first_piece(&self, window: Window) -> Window {
        let end_ms = self.edges_ms.range(window.start_ms + 1..).next().unwrap_or(&window.end_ms);
        Window { end_ms: window.end_ms.min(*end_ms), ..window }
    }

    pub fn add_usage(
        &mut self,
        account: Option<&str>,
        piece: Window,
        Spent { gpu_ms, cost }: Spent,
    ) {
        let cost = cost.filter(|_| !self.foreign.iter().any(|&month| piece.touches(month)));
        let is_recent = piece.touches(self.recently);
        for tracked in self.of_account(account) {
            if piece.touches(tracked.window) {
                tracked.used.add(gpu_ms, cost);
            }
            if is_recent {
                tracked.recent.add(gpu_ms, cost);
            }
        }
    }

    fn of_account(&mut self, account: Option<&str>) -> &mut [Tracked] {
        account.and_then(|name| self.awards.get_mut(&Name::new(name))).map_or(&mut [], |all| all)
    }

    /// Takes money that belongs to a whole month off the account's first award in that month.
    fn take_off_in(&mut self, account: Option<&str>, month: Month, amount: Decimal) {
        let month = self.scheme.zone.month_window(month);
        let is_open_to_it =
            |it: &&mut Tracked| it.award.unit == Unit::Money && it.window.touches(month);
        if let Some(tracked) = self.of_account(account).iter_mut().find(is_open_to_it) {
            tracked.used.take_off(0, amount);
        }
    }

    /// A refund goes back to the awards that its job drew on.
    pub fn take_off_credit(&mut self, credit: &Credit) {
        if !credit.stands() || !credit.is_in(self.scheme.currency) {
            return;
        }
        if credit.refunded.is_empty() {
            self.take_off_in(credit.account.as_deref(), credit.month, credit.amount);
        }
        for part in &credit.refunded {
            let span = part.run.clamp(self.scheme.zone.month_window(part.usage_month));
            for tracked in self.of_account(part.item.key.account.as_deref()) {
                let inside_ms = span.clamp(tracked.window).length_ms();
                let share = Decimal::from(inside_ms) / Decimal::from(span.length_ms().max(1));
                let gpu_ms = (Decimal::from(part.gpu_ms) * share).round().try_into().unwrap_or(0);
                tracked.used.take_off(gpu_ms, part.item.billed.amount.unwrap_or_default() * share);
            }
        }
    }

    /// The accounts and months whose allowances matter, if any do.
    pub fn allowances_wanted(&self) -> Option<(Vec<String>, RangeInclusive<Month>)> {
        let awards = self.awards.values().flatten().map(|it| &it.award);
        let in_money =
            awards.filter(|it| it.unit == Unit::Money && !self.scheme.allowances.is_empty());
        let first = in_money.clone().map(|award| Month::of(award.from)).min()?;
        let accounts = in_money.map(|award| award.account.to_string()).collect();
        Some((accounts, first..=self.scheme.month_at(WallMs(self.recently.end_ms))))
    }

    /// None stands for allowances that are unknown. The money that has been used then is too.
    pub fn take_off_allowances(&mut self, found: Option<Vec<MonthAllowance>>) {
        self.knows_money &= found.is_some();
        for it in found.into_iter().flatten() {
            self.take_off_in(it.item.key.account.as_deref(), it.usage_month, it.total);
        }
    }

    /// The balances, by account. Jobs that ended before `pruned_before` may be missing.
    pub fn balances(self, pruned_before: WallMs) -> Vec<Balance> {
        let balance = |Tracked { award, window, used, recent }| {
            let in_unit = |spent: Spent| match award.unit {
                Unit::GpuHours => Some(Decimal::from(spent.gpu_ms) / Decimal::from(HOUR_MS)),
                Unit::Money => Some(
                    spent.cost.filter(|_| self.knows_money)?.rounded_to(self.scheme.decimals()),
                ),
            };
            let is_whole = pruned_before.0 <= window.start_ms;
            Balance { used: in_unit(used).filter(|_| is_whole), recent: in_unit(recent), award }
        };
        self.awards.into_values().flatten().map(balance).collect()
    }
}

#[cfg(test)]
mod tests {
    use time::macros::date;

    use super::*;

    const TODAY: Date = date!(2026 - 12 - 02);

    /// An award of 1000 for 2026, which has 30 days to go.
    fn balance(used: i64, recent: i64) -> Balance {
        let (from, until) = (date!(2026 - 01 - 01), date!(2026 - 12 - 31));
        let award =
            Award { account: "a".into(), from, until, unit: Unit::GpuHours, limit: 1000.into() };
        Balance { award, used: Some(used.into()), recent: Some(recent.into()) }
    }

    #[test]
    fn an_award_either_runs_out_or_leaves_something_unspent() {
        let outlook = |used, recent, today| {
            let balance = balance(used, recent);
            (balance.runs_out(today), balance.unspent(today).unwrap().to_i64().unwrap())
        };
        assert_eq!(outlook(900, 300, TODAY), (Some(date!(2026 - 12 - 12)), 0));
        assert_eq!(outlook(700, 300, TODAY), (None, 0));
        assert_eq!(outlook(100, 300, TODAY), (None, 600));
        assert_eq!(outlook(100, 0, TODAY), (None, 900));
        assert_eq!(outlook(1001, 0, TODAY), (Some(TODAY), 0));
        assert_eq!(outlook(999, 300, date!(2027 - 01 - 01)), (None, 1));
        assert_eq!(outlook(0, 3000, date!(2025 - 06 - 01)), (Some(date!(2026 - 01 - 11)), 0));
    }

    #[test]
    fn warnings_begin_at_80_and_100_percent_and_never_for_the_unknown() {
        let found = [799, 800, 999, 1000].map(|used| balance(used, 0).warning_percent());
        assert_eq!(found, [None, Some(80), Some(80), Some(100)]);
        assert_eq!(Balance { used: None, ..balance(0, 0) }.warning_percent(), None);
    }
}
