//! Dated rates, and what usage costs at them.

use rust_decimal::{Decimal, RoundingStrategy};
use serde::{Deserialize, Serialize};
use time::Date;

const MS_PER_HOUR: u64 = 3_600_000;
const MJ_PER_KWH: u64 = 3_600_000_000;

/// A price, and the usage that it applies to. A condition that is none allows anything, except that
/// a MIG instance needs a rate for its own type.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rate {
    pub gpu_type: Option<String>,
    pub partition: Option<String>,
    pub qos: Option<String>,
    pub from: Option<Date>,
    pub per_gpu_hour: Decimal,
    pub per_kwh: Decimal,
}

/// An exact amount of money. It is kept multiplied by the millijoules in a kWh, so that adding
/// costs up needs no division and loses nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cost(pub Decimal);

impl Cost {
    /// The cost to the cent, with halves away from zero.
    pub fn rounded(self) -> Decimal {
        let exact = self.0 / Decimal::from(MJ_PER_KWH);
        let mut cents = exact.round_dp_with_strategy(2, RoundingStrategy::MidpointAwayFromZero);
        cents.rescale(2);
        cents
    }

    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    pub fn minus(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    pub fn portion(self, part: u64, whole: u64) -> Self {
        let share = Decimal::from(part).checked_div(whole.into()).unwrap_or_default();
        Self(self.0.saturating_mul(share))
    }

    pub fn as_f64(self) -> f64 {
        f64::try_from(self.0).unwrap_or(f64::NAN) / MJ_PER_KWH as f64
    }

    /// The sum of two costs, which is unknown if either is.
    pub fn sum(a: Option<Self>, b: Option<Self>) -> Option<Self> {
        Some(a?.plus(b?))
    }
}

impl Rate {
    pub fn cost(&self, gpu_ms: u64, energy_mj: u64) -> Cost {
        let time = Decimal::from(gpu_ms) * Decimal::from(MJ_PER_KWH / MS_PER_HOUR);
        let energy = Decimal::from(energy_mj);
        Cost(time.saturating_mul(self.per_gpu_hour)).plus(Cost(energy.saturating_mul(self.per_kwh)))
    }
}

/// What decides the rate.
#[derive(Clone, Copy, Debug, Default)]
pub struct Purchase<'a> {
    pub gpu_type: Option<&'a str>,
    pub is_mig: bool,
    pub partition: Option<&'a str>,
    pub qos: Option<&'a str>,
}

/// The rate for a purchase on `day`. A rate for the QOS goes before one for the partition, and that
/// before one for the GPU type. Among equals, the latest counts.
pub fn rate_on<'a>(rates: &'a [Rate], purchase: Purchase, day: Date) -> Option<&'a Rate> {
    let allows = |wanted: &Option<String>, actual: Option<&str>| {
        wanted
            .as_ref()
            .is_none_or(|wanted| actual.is_some_and(|actual| wanted.eq_ignore_ascii_case(actual)))
    };
    let applies = |rate: &&Rate| {
        allows(&rate.gpu_type, purchase.gpu_type)
            && allows(&rate.partition, purchase.partition)
            && allows(&rate.qos, purchase.qos)
            && (rate.gpu_type.is_some() || !purchase.is_mig)
            && rate.from.is_none_or(|from| from <= day)
    };
    let rank = |rate: &&Rate| {
        (rate.qos.is_some(), rate.partition.is_some(), rate.gpu_type.is_some(), rate.from)
    };
    rates.iter().filter(applies).max_by_key(rank)
}

#[cfg(test)]
mod tests {
    use time::macros::date;

    use super::*;

    fn rate(gpu_type: Option<&str>, from: Date) -> Rate {
        Rate { gpu_type: gpu_type.map(Into::into), from: Some(from), ..Rate::default() }
    }

    #[test]
    fn the_most_specific_and_then_the_latest_rate_applies() {
        let rates = [
            rate(Some("a100"), date!(2026 - 06 - 01)),
            rate(Some("a100"), date!(2026 - 02 - 01)),
            rate(None, date!(2026 - 01 - 01)),
            Rate { partition: Some("debug".into()), ..rate(None, date!(2026 - 01 - 01)) },
            Rate { qos: Some("low".into()), ..rate(None, date!(2026 - 01 - 01)) },
        ];
        let on = |purchase, day| {
            rates.iter().position(|rate| Some(rate) == rate_on(&rates, purchase, day))
        };
        let a100 = Purchase { gpu_type: Some("A100"), ..Purchase::default() };
        let june = date!(2026 - 06 - 01);
        assert_eq!([on(a100, june), on(a100, date!(2026 - 05 - 31))], [Some(0), Some(1)]);
        assert_eq!(
            [on(a100, date!(2026 - 01 - 31)), on(a100, date!(2025 - 12 - 31))],
            [Some(2), None]
        );
        let debug = Purchase { partition: Some("debug"), ..a100 };
        assert_eq!(
            [on(debug, june), on(Purchase { qos: Some("low"), ..debug }, june)],
            [Some(3), Some(4)]
        );
        assert_eq!(on(Purchase { gpu_type: Some("1g.10gb"), is_mig: true, ..debug }, june), None);
    }

    #[test]
    fn thirds_of_a_half_cent_add_up_and_round_up() {
        let rate = Rate { per_gpu_hour: Decimal::new(101, 2), ..Rate::default() };
        let third = rate.cost(600_000, 0);
        assert_eq!(third.plus(third).plus(third).rounded().to_string(), "0.51");
    }
}
