//! What is left of an award, and how long that will last.
//!
//! A [`Tracker`] adds up what each award has used, which gives its [`Balance`].

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use gpuacct_units::millis::{DAY_MS, HOUR_MS, WallMs};
use gpuacct_units::name::Name;
use gpuacct_units::period::{Month, Window, Zone};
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
    /// None if some of it has no price, or has been pruned. It is never negative.
    pub used: Option<Decimal>,
    /// What the account used in the last `pace_days`, under any award.
    pub recent: Option<Decimal>,
    /// [`PACE_DAYS`], or fewer if both the award and the account's use are newer.
    pub pace_days: Decimal,
    /// The project that the mapping gives the account to, during the award.
    pub project: Option<String>,
    /// No job and no row of the mapping has the account, so its name may be misspelt.
    pub is_account_unknown: bool,
}

impl Balance {
    /// An award that nothing has drawn on.
    pub fn unused(award: Award) -> Self {
        let (used, recent) = (Some(Decimal::ZERO), Some(Decimal::ZERO));
        let pace_days = PACE_DAYS.into();
        Self { award, used, recent, pace_days, project: None, is_account_unknown: false }
    }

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
        let days = (self.left()? * self.pace_days).checked_div(self.recent?)?;
        let day = today.max(from).checked_add(Duration::days(days.to_i32()?.into()))?;
        (day <= until).then_some(day)
    }

    /// What will be left when the award ends, at the recent pace.
    pub fn unspent(&self, today: Date) -> Option<Decimal> {
        let Award { from, until, .. } = self.award;
        let to_come = match (until - today.max(from)).whole_days() + 1 {
            ..=0 => Decimal::ZERO,
            days => self.recent? * Decimal::from(days) / self.pace_days,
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

    fn take_off(&mut self, gpu_ms: i64, cost: Cost) {
        self.add(-gpu_ms, Some(Cost::default().minus(cost)));
    }
}

/// An account's awards, and its use.
#[derive(Default)]
struct Account {
    /// Each with what has been credited to it.
    awards: Vec<(Award, Decimal)>,
    /// The use in each piece of time, by the piece's start.
    pieces: BTreeMap<i64, Spent>,
    has_unknown_allowances: bool,
}

impl Account {
    fn during(&self, window: Window) -> Spent {
        let mut sum = Spent::NOTHING;
        for (_, spent) in self.pieces.range(window.start_ms..window.end_ms) {
            sum.add(spent.gpu_ms, spent.cost);
        }
        sum
    }
}

/// Adds up the use of awards. Give it the usage of [`Self::window`] piece by piece, and then the
/// credits and the allowances.
pub struct Tracker<'a> {
    scheme: Scheme<'a>,
    accounts: BTreeMap<Name, Account>,
    /// The days that can set the pace. They end now.
    recently: Window,
    window: Window,
    /// The months that were billed in another currency. Their money is never added to today's.
    foreign: Vec<Window>,
    /// Where the pieces begin and end. No piece lies in two months, or partly in an award.
    edges_ms: BTreeSet<i64>,
}

fn window_of(award: &Award, zone: &Zone) -> Window {
    let end_ms = zone.next_midnight_ms(zone.day_start_ms(award.until));
    Window { start_ms: zone.day_start_ms(award.from), end_ms }
}

impl<'a> Tracker<'a> {
    pub fn new(scheme: Scheme<'a>, all: Vec<Award>, now: WallMs) -> Self {
        let zone = scheme.zone;
        let recently = Window { start_ms: now.0 - PACE_DAYS * DAY_MS, end_ms: now.0 };
        let windows = Vec::from_iter(all.iter().map(|award| window_of(award, zone)));
        let mut window = windows.iter().copied().fold(recently, Window::hull);
        let mut edges_ms = BTreeSet::new();
        if windows.iter().any(|award| award.start_ms > recently.start_ms) {
            // A new award's pace depends on the day of its account's first job.
            let days = (0..PACE_DAYS).map(|days| recently.start_ms + days * DAY_MS);
            edges_ms.extend(days.map(|time_ms| zone.next_midnight_ms(time_ms)));
        }
        let foreign = scheme.closed.0.iter().filter(|(month, _)| !scheme.can_price(**month));
        let foreign = Vec::from_iter(foreign.map(|(_, terms)| terms.window));
        let mut months = Vec::new();
        if !scheme.allowances.is_empty() {
            // An allowance covers its month from the first day on.
            let first = Month::of(scheme.closed.day_at(WallMs(window.start_ms), zone));
            window.start_ms = scheme.window(first).start_ms;
            let so_far = Window { end_ms: now.0, ..window };
            months.extend(scheme.months_of(so_far).map(|month| scheme.window(month)));
        }
        let all_windows = windows.iter().chain([&recently]).chain(&foreign).chain(&months);
        edges_ms.extend(all_windows.flat_map(|it| [it.start_ms, it.end_ms]));

        let mut accounts = BTreeMap::<_, Account>::new();
        for award in all {
            accounts.entry(award.account.clone()).or_default().awards.push((award, Decimal::ZERO));
        }
        Self { scheme, accounts, recently, window, foreign, edges_ms }
    }

    pub fn accounts(&self) -> Vec<String> {
        self.accounts.keys().map(Name::to_string).collect()
    }

    /// The time whose usage matters.
    pub fn window(&self) -> Window {
        self.window
    }

    /// The start of `window`, up to the end of its first piece.
    pub fn first_piece(&self, window: Window) -> Window {
        let end_ms = self.edges_ms.range(window.start_ms + 1..).next().unwrap_or(&window.end_ms);
        Window { end_ms: window.end_ms.min(*end_ms), ..window }
    }

    fn account(&mut self, name: Option<&str>) -> Option<&mut Account> {
        self.accounts.get_mut(&Name::new(name?))
    }

    /// An account's use in the piece that holds `time_ms`.
    fn piece(&mut self, account: Option<&str>, time_ms: i64) -> Option<&mut Spent> {
        let start_ms = *self.edges_ms.range(..=time_ms).next_back()?;
        Some(self.account(account)?.pieces.entry(start_ms).or_insert(Spent::NOTHING))
    }

    pub fn add_usage(
        &mut self,
        account: Option<&str>,
        piece: Window,
        Spent { gpu_ms, cost }: Spent,
    ) {
        let cost = cost.filter(|_| !self.foreign.iter().any(|&month| piece.touches(month)));
        if let Some(spent) = self.piece(account, piece.start_ms) {
            spent.add(gpu_ms, cost);
        }
    }

    /// A refund goes back to the awards that its job drew on. Any other credit goes to the account's
    /// first award of money in its month.
    pub fn take_off_credit(&mut self, credit: &Credit) {
        if !credit.stands() || !credit.is_in(self.scheme.currency) {
            return;
        }
        let zone = self.scheme.zone;
        if credit.refunded.is_empty()
            && let Some(account) = self.account(credit.account.as_deref())
        {
            let month = zone.month_window(credit.month);
            let is_open_to_it = |(award, _): &&mut (Award, Decimal)| {
                award.unit == Unit::Money && window_of(award, zone).touches(month)
            };
            if let Some((_, credited)) = account.awards.iter_mut().find(is_open_to_it) {
                *credited += credit.amount;
            }
        }
        let payer_changes = credit.payer_changes();
        for part in &credit.refunded {
            let span = part.span(&self.scheme, &payer_changes);
            let cost = Cost::of_amount(part.item.billed.amount.unwrap_or_default());
            let gpu_ms_by = |time_ms: i64| {
                let so_far = i128::from(part.gpu_ms) * i128::from(time_ms - span.start_ms);
                (so_far / i128::from(span.length_ms())) as i64
            };
            let mut rest = span;
            while rest.length_ms() > 0 {
                let piece = self.first_piece(rest);
                if let Some(spent) = self.piece(part.item.key.account.as_deref(), piece.start_ms) {
                    let gpu_ms = gpu_ms_by(piece.end_ms) - gpu_ms_by(piece.start_ms);
                    spent.take_off(gpu_ms, cost.portion(piece.length_ms(), span.length_ms()));
                }
                rest.start_ms = piece.end_ms;
            }
        }
    }

    /// The accounts and months whose allowances matter, if any do.
    pub fn allowances_wanted(&self) -> Option<(Vec<String>, RangeInclusive<Month>)> {
        let holders =
            BTreeSet::from_iter(self.scheme.allowances.iter().map(|it| it.holder.account.as_ref()));
        let may_get_any = |name| holders.contains(&None) || holders.contains(&Some(name));
        let is_wanted = |(name, account): &(_, &Account)| {
            may_get_any(*name) && account.awards.iter().any(|(award, _)| award.unit == Unit::Money)
        };
        let names =
            Vec::from_iter(self.accounts.iter().filter(is_wanted).map(|it| it.0.to_string()));
        let [first, last] = [self.window.start_ms, self.recently.end_ms]
            .map(|time_ms| Month::of(self.scheme.closed.day_at(WallMs(time_ms), self.scheme.zone)));
        (!names.is_empty()).then_some((names, first..=last))
    }

    /// An allowance covers the first use of its month, so later use never changes an award that is over.
    pub fn take_off_allowance(&mut self, allowance: &MonthAllowance) {
        let month = self.scheme.window(allowance.usage_month);
        let Some(account) = self.account(allowance.item.key.account.as_deref()) else { return };
        let mut left = Cost::of_amount(allowance.total);
        for (_, spent) in account.pieces.range_mut(month.start_ms..month.end_ms) {
            let covered = left.min(spent.cost.unwrap_or_default().max(Cost::default()));
            spent.take_off(0, covered);
            left = left.minus(covered);
        }
    }

    /// Notes that an account's allowances are unknown. The money that it has used then is too.
    pub fn lack_allowances_of(&mut self, name: &str) {
        if let Some(account) = self.account(Some(name)) {
            account.has_unknown_allowances = true;
        }
    }

    /// The balances, by account. Jobs that ended before `pruned_before` may be missing.
    pub fn balances(self, pruned_before: WallMs) -> Vec<Balance> {
        let Self { scheme, recently, .. } = self;
        let mut balances = Vec::new();
        for account in self.accounts.values() {
            let knows_money = !scheme.rates.is_empty() && !account.has_unknown_allowances;
            let first_use_ms = account.pieces.range(recently.start_ms..).next().map(|it| *it.0);
            for (award, credited) in &account.awards {
                let in_unit = |spent: Spent, credited: Decimal| {
                    let net = match award.unit {
                        Unit::GpuHours => Decimal::from(spent.gpu_ms) / Decimal::from(HOUR_MS),
                        Unit::Money => {
                            spent.cost.filter(|_| knows_money)?.rounded_to(scheme.decimals())
                                - credited
                        }
                    };
                    Some(net.max(Decimal::ZERO))
                };
                let window = window_of(award, scheme.zone);
                let began_ms = first_use_ms.unwrap_or(i64::MAX).min(window.start_ms);
                let pace_ms = (recently.end_ms - began_ms).clamp(DAY_MS, PACE_DAYS * DAY_MS);
                let is_whole = pruned_before.0 <= window.start_ms;
                balances.push(Balance {
                    used: in_unit(account.during(window), *credited).filter(|_| is_whole),
                    recent: in_unit(account.during(recently), Decimal::ZERO),
                    pace_days: Decimal::from(pace_ms) / Decimal::from(DAY_MS),
                    ..Balance::unused(award.clone())
                });
            }
        }
        balances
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
        Balance { used: Some(used.into()), recent: Some(recent.into()), ..Balance::unused(award) }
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
