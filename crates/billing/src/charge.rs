//! Quantities at their prices, which explain an amount.

use std::collections::BTreeMap;

use gpuacct_record::Tres;
use gpuacct_units::millis::{HOUR_MS, WallMs};
use gpuacct_units::name::Name;
use gpuacct_units::usage::Usage;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::price::{Cost, MJ_PER_KWH};
use crate::tres;

/// A rate's prices, and the product of the factors that apply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Price {
    pub per_gpu_hour: Decimal,
    pub per_kwh: Decimal,
    pub per_billing_hour: Decimal,
    #[serde(default)]
    pub per_tres_hour: BTreeMap<Name, Decimal>,
    pub factor: Decimal,
    /// The lines of the config file that set them, in order.
    pub lines: Vec<usize>,
    /// Each factor in words, as in `0.5 for qos low`, in order.
    #[serde(default)]
    pub factor_names: Vec<String>,
}

impl Price {
    /// What it is paid for in some usage of an allocation. It fails if that is unknown, and not free.
    fn quantities(&self, usage: &Usage, held: Option<&Tres>) -> Result<Quantities, Gap> {
        let is_free = self.factor.is_zero();
        if !is_free && !self.per_billing_hour.is_zero() && usage.without_billing_ms > 0 {
            return Err(Gap::NoBillingTres);
        }
        let mut quantities = Quantities::of(usage);
        for name in self.per_tres_hour.keys().filter(|_| usage.held_ms > 0) {
            match held.and_then(|held| tres::amount(held, name)) {
                Some(amount) => {
                    quantities.add_tres(name, amount.saturating_mul(usage.held_ms.into()))
                }
                None if is_free => {}
                None => return Err(Gap::NoTres),
            }
        }
        Ok(quantities)
    }

    fn cost_of(&self, quantities: &Quantities) -> Cost {
        let mut cost = Cost::of_time(quantities.gpu_ms, self.per_gpu_hour);
        // Most rates have few of these, and arithmetic on decimals is slow.
        if !self.per_kwh.is_zero() {
            cost = cost.plus(Cost::of_energy(quantities.energy_mj, self.per_kwh));
        }
        if !self.per_billing_hour.is_zero() {
            cost = cost.plus(Cost::of_time(quantities.billing_ms, self.per_billing_hour));
        }
        for (name, &ms) in &quantities.tres_ms {
            cost = cost.plus(Cost::of_time(ms, self.per_hour_of(name)));
        }
        cost.times(self.factor)
    }

    fn per_hour_of(&self, tres: &Name) -> Decimal {
        self.per_tres_hour.get(tres).copied().unwrap_or_default()
    }

    fn numbers(&self) -> ([Decimal; 4], &BTreeMap<Name, Decimal>) {
        ([self.per_gpu_hour, self.per_billing_hour, self.per_kwh, self.factor], &self.per_tres_hour)
    }
}

/// Why some usage has no cost.
#[derive(Clone, Copy)]
pub enum Gap {
    /// This is the first moment that no rate covers.
    NoRateAt(WallMs),
    NoBillingTres,
    /// Another TRES that has a price is unknown.
    NoTres,
}

pub type CostOrGap = Result<Cost, Gap>;

/// What usage costs at `price`, which is none if no rate covers it. It adds to `charges` too.
/// `held` is the allocation that all of the usage had.
pub fn cost_at(
    price: Option<&Price>,
    usage: &Usage,
    held: Option<&Tres>,
    time: WallMs,
    charges: Option<&mut Charges>,
) -> CostOrGap {
    let Some(price) = price else {
        let is_nothing = usage.allocated_ms == 0 && usage.energy_mj.unwrap_or(0) == 0;
        return if is_nothing { Ok(Cost::default()) } else { Err(Gap::NoRateAt(time)) };
    };
    let quantities = price.quantities(usage, held)?;
    if let Some(charges) = charges {
        charges.put(price, &quantities, 1);
    }
    Ok(price.cost_of(&quantities))
}

/// What a price is paid for. They are signed, because a correction can take them back.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quantities {
    pub gpu_ms: i64,
    pub energy_mj: i64,
    pub billing_ms: i64,
    /// The amount of each TRES that has a price, times the time for which it was held. None is zero.
    #[serde(default)]
    pub tres_ms: BTreeMap<Name, Decimal>,
}

impl Quantities {
    fn of(usage: &Usage) -> Self {
        let [gpu_ms, energy_mj, billing_ms] =
            [usage.allocated_ms, usage.energy_mj.unwrap_or(0), usage.billing_ms]
                .map(|value| value.try_into().unwrap_or(i64::MAX));
        Self { gpu_ms, energy_mj, billing_ms, tres_ms: BTreeMap::new() }
    }

    fn add_tres(&mut self, name: &Name, ms: Decimal) {
        let sum = self.tres_ms.remove(name).unwrap_or_default().saturating_add(ms);
        self.tres_ms.extend((!sum.is_zero()).then(|| (name.clone(), sum)));
    }

    fn add(&mut self, other: &Self, sign: i64) {
        for (name, ms) in &other.tres_ms {
            self.add_tres(name, ms * Decimal::from(sign));
        }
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

/// What a [`Term`] counts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Meter {
    GpuHours,
    BillingHours,
    /// Hours of one unit of this TRES.
    TresHours(Name),
    Kwh,
}

/// One quantity of a charge, with its price before the factor.
#[derive(Clone, Debug, PartialEq)]
pub struct Term {
    pub meter: Meter,
    pub quantity: Decimal,
    pub unit_price: Decimal,
}

impl Charge {
    /// The quantities that cost something. A charge that has none gets that of its GPU time.
    pub fn terms(&self) -> Vec<Term> {
        let Self { price, quantities } = self;
        let hourly = |meter, ms: Decimal, unit_price| Term {
            meter,
            quantity: ms / Decimal::from(HOUR_MS),
            unit_price,
        };
        let gpus = hourly(Meter::GpuHours, quantities.gpu_ms.into(), price.per_gpu_hour);
        let mut terms = vec![
            gpus.clone(),
            hourly(Meter::BillingHours, quantities.billing_ms.into(), price.per_billing_hour),
        ];
        for (name, &ms) in &quantities.tres_ms {
            terms.push(hourly(Meter::TresHours(name.clone()), ms, price.per_hour_of(name)));
        }
        let quantity = Decimal::from(quantities.energy_mj) / Decimal::from(MJ_PER_KWH);
        terms.push(Term { meter: Meter::Kwh, quantity, unit_price: price.per_kwh });
        terms.retain(|term| !term.quantity.is_zero() && !term.unit_price.is_zero());
        if terms.is_empty() { vec![gpus] } else { terms }
    }
}

/// The charges of an item or a line, one for each price, from the lowest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Charges(Vec<Charge>);

impl Charges {
    pub fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|charge| self.put(&charge.price, &charge.quantities, 1));
    }

    /// What must be added to `before` to make these.
    pub fn beyond(mut self, before: &Self) -> Self {
        before.0.iter().for_each(|charge| self.put(&charge.price, &charge.quantities, -1));
        self.0.retain(|charge| charge.quantities != Quantities::default());
        self
    }

    /// Takes out the charges that cost nothing, if all that they take back is free again.
    pub(crate) fn drop_what_stays_free(&mut self) {
        let is_free = |it: &Charge| it.price.cost_of(&it.quantities) == Cost::default();
        let free_ms = self.0.iter().filter(|it| is_free(it)).map(|it| it.quantities.gpu_ms);
        if free_ms.sum::<i64>() == 0 {
            self.0.retain(|charge| !is_free(charge));
        }
    }

    fn put(&mut self, price: &Price, quantities: &Quantities, sign: i64) {
        let found = self.0.binary_search_by(|known| known.price.numbers().cmp(&price.numbers()));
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
        if sign > 0 && known.price.factor_names != price.factor_names {
            known.price.factor_names.extend_from_slice(&price.factor_names);
            known.price.factor_names.sort_unstable();
            known.price.factor_names.dedup();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The charges, if they make up all of `cost`. The first release closed months without them.
    pub fn explaining(&self, cost: Option<Cost>) -> Option<&[Charge]> {
        let costs = self.0.iter().map(|charge| charge.price.cost_of(&charge.quantities));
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
        charges.put(&price, &Quantities::of(&Usage::unmeasured(hours * 3_600_000)), 1);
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
            let price = Price { per_billing_hour, factor, ..Price::default() };
            cost_at(Some(&price), &usage, None, WallMs(0), None).ok()
        };
        assert_eq!(
            [at(1, 1), at(0, 1), at(1, 0)],
            [None, Some(Cost::default()), Some(Cost::default())]
        );
    }
}
