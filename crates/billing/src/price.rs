//! Rates, factors and allowances, as the config gives them, and exact amounts of money.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpuacct_units::name::Name;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use time::Date;

use crate::currency::Decimals;
use crate::selectors::{Purchase, Selectors};

const MS_PER_HOUR: u64 = 3_600_000;
pub(crate) const MJ_PER_KWH: u64 = 3_600_000_000;

/// A price, and the usage that it applies to. A selector that is none allows anything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rate {
    pub gpu_type: Option<Name>,
    pub partition: Option<Name>,
    pub qos: Option<Name>,
    pub from: Option<Date>,
    pub per_gpu_hour: Decimal,
    pub per_kwh: Decimal,
    pub account: Option<Name>,
    pub class: Option<Name>,
    pub cluster: Option<Name>,
    /// The price of one unit of Slurm's `billing` TRES for an hour.
    pub per_billing_hour: Decimal,
    /// The price of one unit of each other TRES for an hour. None of them is zero.
    pub per_tres_hour: BTreeMap<Name, Decimal>,
    /// Where it is in the config file.
    pub line: usize,
}

/// A number by which the prices of some usage are multiplied.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Factor {
    pub selectors: Selectors,
    pub from: Option<Date>,
    pub factor: Decimal,
    /// Where it is in the config file.
    pub line: usize,
}

/// How often an allowance is given. A monthly one is used first, since it lapses first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Per {
    Month,
    Year,
}

/// Whom an allowance is for. A name that is none allows any.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Holder {
    pub account: Option<Name>,
    pub class: Option<Name>,
    pub per: Per,
}

/// One `[[billing.allowance]]`, for one of the holders that it lists.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allowance {
    pub holder: Holder,
    /// It begins with the month of this day, and replaces an older one for the same holder.
    pub from: Option<Date>,
    pub amount: Decimal,
    /// All the classes that it lists. An account with charges in several gets the amount only once.
    pub classes: Arc<[Name]>,
    /// Where it is in the config file.
    pub line: usize,
}

/// An exact amount of money. It is kept multiplied by the millijoules in a kWh, so that adding
/// costs up needs no division and loses nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cost(pub Decimal);

impl Cost {
    /// The cost in whole cents or the like, with halves away from zero.
    pub fn rounded_to(self, decimals: Decimals) -> Decimal {
        // In whole numbers, since dividing decimals takes longer than all else in a report's row.
        let scaled = self.0.mantissa().unsigned_abs() * u128::from(10u32.pow(decimals.0));
        let divisor = u128::from(MJ_PER_KWH) * 10u128.pow(self.0.scale());
        let units = ((scaled + divisor / 2) / divisor) as i128;
        Decimal::from_i128_with_scale(units * self.0.mantissa().signum(), decimals.0)
    }

    pub fn of_amount(amount: Decimal) -> Self {
        Self(amount.saturating_mul(MJ_PER_KWH.into()))
    }

    /// What some milliseconds cost at an hourly price.
    pub(crate) fn of_time(ms: impl Into<Decimal>, per_hour: Decimal) -> Self {
        Self(ms.into().saturating_mul((MJ_PER_KWH / MS_PER_HOUR).into()).saturating_mul(per_hour))
    }

    pub(crate) fn of_energy(energy_mj: impl Into<Decimal>, per_kwh: Decimal) -> Self {
        Self(energy_mj.into().saturating_mul(per_kwh))
    }

    pub fn times(self, factor: Decimal) -> Self {
        Self(self.0.saturating_mul(factor))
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
    /// What GPU time and energy cost, without any factor.
    pub fn cost(&self, gpu_ms: u64, energy_mj: u64) -> Cost {
        Cost::of_time(gpu_ms, self.per_gpu_hour).plus(Cost::of_energy(energy_mj, self.per_kwh))
    }

    pub fn selectors(&self) -> Selectors {
        self.purchase().selectors()
    }

    /// A purchase of a whole card that has the rate's names, and no others.
    pub(crate) fn purchase(&self) -> Purchase<'_> {
        Purchase {
            account: self.account.as_deref(),
            class: self.class.as_deref(),
            qos: self.qos.as_deref(),
            partition: self.partition.as_deref(),
            cluster: self.cluster.as_deref(),
            gpu_type: self.gpu_type.as_deref(),
            is_mig: false,
        }
    }

    /// Whether it can apply to a MIG instance. The price of a whole card cannot, but a price on
    /// the `billing` TRES can, since Slurm has weighed the instance already. So can one on other TRES.
    pub fn covers_mig(&self) -> bool {
        let prices_cards =
            !self.per_gpu_hour.is_zero() || self.per_tres_hour.keys().any(|it| it.is("gres/gpu"));
        self.gpu_type.is_some() || !prices_cards && self.prices_tres()
    }

    /// Whether it has a price for any TRES, `billing` included.
    pub fn prices_tres(&self) -> bool {
        !self.per_billing_hour.is_zero() || !self.per_tres_hour.is_empty()
    }

    pub fn is_free(&self) -> bool {
        self.per_gpu_hour.is_zero() && self.per_kwh.is_zero() && !self.prices_tres()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thirds_of_a_half_cent_add_up_and_round_up() {
        let rate = Rate { per_gpu_hour: Decimal::new(101, 2), ..Rate::default() };
        let third = rate.cost(600_000, 0);
        assert_eq!(third.plus(third).plus(third).rounded_to(Decimals::CENTS).to_string(), "0.51");
    }
}
