//! Quantities at their prices, which explain an amount.

use gpuacct_units::millis::WallMs;
use gpuacct_units::usage::Usage;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::price::Cost;

/// A rate's prices, and the product of the factors that apply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Price {
    pub per_gpu_hour: Decimal,
    pub per_kwh: Decimal,
    pub per_billing_hour: Decimal,
    pub factor: Decimal,
    /// The lines of the config file that set them, in order.
    pub lines: Vec<usize>,
}

impl Price {
    /// What usage costs. None if that depends on a `billing` TRES that is unknown.
    fn cost(&self, usage: &Usage) -> Option<Cost> {
        let needs_billing = !self.per_billing_hour.is_zero() && !self.factor.is_zero();
        (!needs_billing || usage.without_billing_ms == 0)
            .then(|| self.cost_of(Quantities::of(usage)))
    }

    fn cost_of(&self, Quantities { gpu_ms, energy_mj, billing_ms }: Quantities) -> Cost {
        Cost::of_time(gpu_ms, self.per_gpu_hour)
            .plus(Cost::of_energy(energy_mj, self.per_kwh))
            .plus(Cost::of_time(billing_ms, self.per_billing_hour))
            .times(self.factor)
    }

    fn numbers(&self) -> [Decimal; 4] {
        [self.per_gpu_hour, self.per_billing_hour, self.per_kwh, self.factor]
    }
}

/// Why some usage has no cost.
#[derive(Clone, Copy)]
pub enum Gap {
    /// This is the first moment that no rate covers.
    NoRateAt(WallMs),
    NoBillingTres,
}

pub type CostOrGap = Result<Cost, Gap>;

/// What usage costs at `price`, which is none if no rate covers it. It adds to `charges` too.
pub fn cost_at(
    price: Option<&Price>,
    usage: &Usage,
    time: WallMs,
    charges: Option<&mut Charges>,
) -> CostOrGap {
    let Some(price) = price else {
        let is_nothing = usage.allocated_ms == 0 && usage.energy_mj.unwrap_or(0) == 0;
        return if is_nothing { Ok(Cost::default()) } else { Err(Gap::NoRateAt(time)) };
    };
    if let Some(charges) = charges {
        charges.add_usage(price, usage);
    }
    price.cost(usage).ok_or(Gap::NoBillingTres)
}

/// What a price is paid for. They are signed, because a correction can take them back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quantities {
    pub gpu_ms: i64,
    pub energy_mj: i64,
    pub billing_ms: i64,
}

impl Quantities {
    fn of(usage: &Usage) -> Self {
        let [gpu_ms, energy_mj, billing_ms] =
            [usage.allocated_ms, usage.energy_mj.unwrap_or(0), usage.billing_ms]
                .map(|value| value.try_into().unwrap_or(i64::MAX));
        Self { gpu_ms, energy_mj, billing_ms }
    }

    fn add(&mut self, other: Self, sign: i64) {
        self.gpu_ms = self.gpu_ms.saturating_add(sign * other.gpu_ms);
        self.energy_mj = self.energy_mj.saturating_add(sign * other.energy_mj);
        self.billing_ms = self.billing_ms.saturating_add(sign * other.billing_ms);
    }
}

/// All that a line has at one price.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Charge {
    pub price: Price,
    pub quantities: Quantities,
}

/// The charges of an item or a line, one for each price, from the lowest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Charges(Vec<Charge>);

impl Charges {
    fn add_usage(&mut self, price: &Price, usage: &Usage) {
        self.put(price, Quantities::of(usage), 1);
    }

    pub fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|charge| self.put(&charge.price, charge.quantities, 1));
    }

    /// What must be added to `before` to make these.
    pub fn beyond(mut self, before: &Self) -> Self {
        before.0.iter().for_each(|charge| self.put(&charge.price, charge.quantities, -1));
        self.0.retain(|charge| charge.quantities != Quantities::default());
        self
    }

    fn put(&mut self, price: &Price, quantities: Quantities, sign: i64) {
        let found = self.0.binary_search_by_key(&price.numbers(), |known| known.price.numbers());
        let at = found.unwrap_or_else(|at| {
            self.0.reserve_exact(1);
            self.0.insert(at, Charge { price: price.clone(), quantities: Quantities::default() });
            at
        });
        let known = &mut self.0[at];
        known.quantities.add(quantities, sign);
        // What is taken back was priced by an older config, whose lines may have moved.
        if sign > 0 && known.price.lines != price.lines {
            known.price.lines.extend(&price.lines);
            known.price.lines.sort_unstable();
            known.price.lines.dedup();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The charges, if they make up all of `cost`. The first release closed months without them.
    pub fn explaining(&self, cost: Option<Cost>) -> Option<&[Charge]> {
        let costs = self.0.iter().map(|charge| charge.price.cost_of(charge.quantities));
        let missing = cost?.minus(costs.reduce(Cost::plus)?);
        // Decimal rounds after 28 digits, so sums that are made in another order can differ.
        (missing.0.abs() < Decimal::ONE).then_some(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hours_at(hours: u64, per_gpu_hour: i64, line: usize) -> Charges {
        let (per_gpu_hour, factor) = (per_gpu_hour.into(), Decimal::ONE);
        let price = Price { per_gpu_hour, factor, lines: vec![line], ..Price::default() };
        let mut charges = Charges::default();
        charges.add_usage(&price, &Usage::unmeasured(hours * 3_600_000));
        charges
    }

    #[test]
    fn a_correction_is_explained_by_the_new_charges_less_the_old() {
        let costing = |amount: i64| Some(Cost::of_amount(amount.into()));
        assert_eq!(hours_at(12, 4, 9).beyond(&hours_at(10, 4, 7)), hours_at(2, 4, 9));
        let cheaper = hours_at(10, 3, 9).beyond(&hours_at(10, 4, 9));
        assert_eq!(cheaper.explaining(costing(-10)).map(<[_]>::len), Some(2));
        assert_eq!(hours_at(10, 3, 9).explaining(costing(-10)), None);
    }

    #[test]
    fn an_unknown_billing_tres_has_no_cost_unless_it_is_free() {
        let usage = Usage { without_billing_ms: 1, ..Usage::unmeasured(1) };
        let at = |per_billing_hour: i64, factor: i64| {
            let (per_billing_hour, factor) = (per_billing_hour.into(), factor.into());
            Price { per_billing_hour, factor, ..Price::default() }.cost(&usage)
        };
        assert_eq!(
            [at(1, 1), at(0, 1), at(1, 0)],
            [None, Some(Cost::default()), Some(Cost::default())]
        );
    }
}
