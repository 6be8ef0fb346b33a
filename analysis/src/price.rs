//! Dated rates, and what usage costs at them.

use rust_decimal::{Decimal, RoundingStrategy};
use time::Date;

use crate::usage::Usage;

const MS_PER_HOUR: u64 = 3_600_000;
const MJ_PER_KWH: u64 = 3_600_000_000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rate {
    /// None: every whole card that has no rate of its own.
    pub gpu_type: Option<String>,
    /// None: since always.
    pub from: Option<Date>,
    pub per_gpu_hour: Decimal,
    pub per_kwh: Decimal,
}

impl Rate {
    /// Not rounded.
    pub fn cost(&self, usage: &Usage) -> Decimal {
        // Over one denominator, so that an exact half cent is not lost to two divisions.
        let time = Decimal::from(usage.allocated_ms) * Decimal::from(MJ_PER_KWH / MS_PER_HOUR);
        let energy = Decimal::from(usage.energy_mj.unwrap_or(0));
        (time * self.per_gpu_hour + energy * self.per_kwh) / Decimal::from(MJ_PER_KWH)
    }
}

/// The rate in force on `day`: the latest one for the type, else the latest for any whole card.
pub fn rate_on<'a>(
    rates: &'a [Rate],
    gpu_type: Option<&str>,
    is_mig: bool,
    day: Date,
) -> Option<&'a Rate> {
    let applies = |rate: &&Rate| match (&rate.gpu_type, gpu_type) {
        (Some(wanted), Some(actual)) => wanted.eq_ignore_ascii_case(actual),
        (Some(_), None) => false,
        (None, _) => !is_mig,
    };
    (rates.iter().filter(applies).filter(|rate| rate.from.is_none_or(|from| from <= day)))
        .max_by_key(|rate| (rate.gpu_type.is_some(), rate.from))
}

/// To the cent, halves away from zero.
pub fn round_money(amount: Decimal) -> Decimal {
    let mut rounded = amount.round_dp_with_strategy(2, RoundingStrategy::MidpointAwayFromZero);
    rounded.rescale(2);
    rounded
}

#[cfg(test)]
mod tests {
    use time::macros::date;

    use super::*;

    fn rate(gpu_type: Option<&str>, from: Date, cents: i64) -> Rate {
        Rate {
            gpu_type: gpu_type.map(Into::into),
            from: Some(from),
            per_gpu_hour: Decimal::new(cents, 2),
            per_kwh: Decimal::new(25, 2),
        }
    }

    #[test]
    fn the_latest_rate_for_the_type_applies() {
        let rates = [
            rate(Some("a100"), date!(2026 - 06 - 01), 100),
            rate(Some("a100"), date!(2026 - 02 - 01), 120),
            rate(None, date!(2026 - 01 - 01), 50),
        ];
        let on = |gpu_type, day| {
            rate_on(&rates, Some(gpu_type), crate::tres::is_mig_type(gpu_type), day)
        };
        assert_eq!(on("A100", date!(2026 - 05 - 31)), Some(&rates[1]));
        assert_eq!(on("a100", date!(2026 - 06 - 01)), Some(&rates[0]));
        assert_eq!(on("t4", date!(2026 - 06 - 01)), Some(&rates[2]));
        assert_eq!(on("t4", date!(2025 - 12 - 31)), None);
        assert_eq!(on("a100_1g.10gb", date!(2026 - 06 - 01)), None, "MIG needs its own rate");
    }

    #[test]
    fn half_a_cent_rounds_up() {
        let usage =
            Usage { allocated_ms: 1_800_000, energy_mj: Some(7_200_000_000), ..Usage::default() };
        let cost = rate(None, date!(2026 - 01 - 01), 101).cost(&usage);
        assert_eq!(round_money(cost).to_string(), "1.01");
    }
}
