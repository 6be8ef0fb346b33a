//! Free allowances: so much of an account's charges, each month or fiscal year, is not billed.

use std::collections::{BTreeMap, HashMap};

use gpuacct_units::name::Name;
use gpuacct_units::period::Month;
use rust_decimal::Decimal;
use serde::Deserialize;
use time::Date;

use crate::currency::Decimals;
use crate::mapping::Payer;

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

/// One `[[billing.allowance]]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allowance {
    pub holder: Holder,
    /// It begins with the month of this day, and replaces an older one for the same holder.
    pub from: Option<Date>,
    pub amount: Decimal,
    /// Where it is in the config file.
    pub line: usize,
}

/// What one account owes for one month's usage, by the class that it was billed in.
pub type ChargesByClass = BTreeMap<Option<Name>, Decimal>;

/// What the allowances take off one account's month.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Grant {
    pub amount: Decimal,
    /// The config's lines of the allowances that gave any of it.
    pub lines: Vec<usize>,
    /// How much of the amount covers the charges of each class.
    by_class: ChargesByClass,
}

impl Grant {
    /// Shares the grant among the payers of the charges that it covers, in proportion to those.
    pub fn shares<'a>(
        &self,
        charges: impl Iterator<Item = (&'a Payer, Decimal)> + Clone,
        decimals: Decimals,
    ) -> BTreeMap<Payer, Decimal> {
        let mut shares = BTreeMap::new();
        for (class, &covered) in &self.by_class {
            let owing = charges.clone().filter(|it| it.0.class == *class && it.1 > Decimal::ZERO);
            let all: Decimal = owing.clone().map(|(_, amount)| amount).sum();
            let (mut owed, mut shared) = (Decimal::ZERO, Decimal::ZERO);
            for (payer, amount) in owing {
                owed += amount;
                let so_far = decimals.round(owed / all * covered);
                shares.insert(payer.clone(), so_far - shared);
                shared = so_far;
            }
        }
        shares
    }
}

/// Goes through the months in order, and keeps what each account has used of its allowances.
pub struct Granter<'a> {
    allowances: &'a [Allowance],
    year_starts: u8,
    decimals: Decimals,
    in_force: HashMap<&'a Holder, &'a Allowance>,
    used: HashMap<(Name, &'a Holder), Decimal>,
}

impl<'a> Granter<'a> {
    /// `year_starts` is the number of the fiscal year's first month.
    pub fn new(allowances: &'a [Allowance], year_starts: u8, decimals: Decimals) -> Self {
        Self { allowances, year_starts, decimals, in_force: HashMap::new(), used: HashMap::new() }
    }

    /// Goes on to a month. Begin with the first of a fiscal year, and leave none out.
    pub fn begin(&mut self, month: Month) {
        let is_new_year = month.year_from(self.year_starts) == month;
        self.used.retain(|(_, holder), _| holder.per == Per::Year && !is_new_year);
        let mut begun: Vec<_> =
            self.allowances.iter().filter(|it| it.from.map(Month::of) <= Some(month)).collect();
        begun.sort_by_key(|allowance| allowance.from);
        self.in_force = begun.into_iter().map(|allowance| (&allowance.holder, allowance)).collect();
    }

    /// The allowances in force this month.
    pub fn in_force(&self) -> impl Iterator<Item = &'a Allowance> {
        self.in_force.values().copied()
    }

    /// Sets the allowances against an account's charges for this month.
    pub fn grant(&mut self, account: &Name, charges: &ChargesByClass) -> Grant {
        let mut grant = Grant::default();
        let mut unpaid = charges.clone();
        let classes = charges.keys().filter(|class| class.is_some()).chain([&None]);
        for per in [Per::Month, Per::Year] {
            for class in classes.clone() {
                for name in [Some(account.clone()), None] {
                    let holder = Holder { account: name, class: class.clone(), per };
                    if let Some(&allowance) = self.in_force.get(&holder) {
                        self.apply(allowance, account, &mut unpaid, &mut grant);
                    }
                }
            }
        }
        grant.lines.sort_unstable();
        grant.lines.dedup();
        grant
    }

    fn apply(
        &mut self,
        allowance: &'a Allowance,
        account: &Name,
        unpaid: &mut ChargesByClass,
        grant: &mut Grant,
    ) {
        let Allowance { holder, amount, line, .. } = allowance;
        let used = self.used.entry((account.clone(), holder)).or_default();
        for (class, unpaid) in unpaid {
            let part = (self.decimals.round(*amount) - *used).min(*unpaid);
            if part > Decimal::ZERO && (holder.class.is_none() || holder.class == *class) {
                *used += part;
                *unpaid -= part;
                grant.amount += part;
                *grant.by_class.entry(class.clone()).or_default() += part;
                grant.lines.push(*line);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use time::macros::date;

    use super::*;

    fn allowance(class: Option<&str>, amount: i64, per: Per) -> Allowance {
        let holder = Holder { account: None, class: class.map(Into::into), per };
        Allowance { holder, from: None, amount: amount.into(), line: 1 }
    }

    /// What is granted from January on, to two accounts that each owe 10 a month in `class`.
    fn granted(allowances: &[Allowance], year_starts: u8, class: &str) -> [String; 5] {
        let mut granter = Granter::new(allowances, year_starts, Decimals(0));
        let charges = ChargesByClass::from([(Some(class.into()), 10.into())]);
        [1, 2, 3, 4, 5].map(|number| {
            granter.begin(format!("2026-0{number}").parse().unwrap());
            let [a, b] = ["a", "b"].map(|account| granter.grant(&account.into(), &charges).amount);
            assert_eq!(a, b);
            a.to_string()
        })
    }

    #[test]
    fn a_yearly_allowance_lasts_until_it_is_used_and_comes_back_with_the_fiscal_year() {
        let yearly = [allowance(Some("teaching"), 15, Per::Year)];
        assert_eq!(granted(&yearly, 4, "teaching"), ["10", "5", "0", "10", "5"]);
        assert_eq!(granted(&yearly, 4, "external"), ["0"; 5]);
    }

    #[test]
    fn a_monthly_allowance_lapses_and_is_used_before_a_yearly_one() {
        assert_eq!(granted(&[allowance(None, 99, Per::Month)], 1, "x"), ["10"; 5]);
        let both = [allowance(None, 15, Per::Year), allowance(Some("x"), 4, Per::Month)];
        assert_eq!(granted(&both, 1, "x"), ["10", "10", "7", "4", "4"]);
    }

    #[test]
    fn a_later_allowance_replaces_one_for_the_same_holder_and_counts_what_that_gave() {
        let raised =
            Allowance { from: Some(date!(2026 - 04 - 20)), ..allowance(None, 22, Per::Year) };
        assert_eq!(
            granted(&[raised, allowance(None, 15, Per::Year)], 1, "x"),
            ["10", "5", "0", "7", "0"]
        );
    }
}
