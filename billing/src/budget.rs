//! What is left of an award, and how long that will last.

use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;
use serde::{Deserialize, Serialize};
use time::{Date, Duration};

use crate::awards::Award;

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

#[cfg(test)]
mod tests {
    use time::macros::date;

    use super::*;
    use crate::awards::Unit;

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
