//! Free allowances: so much of an account's charges, each month or fiscal year, is not billed.
//!
//! An allowance belongs to the month of the usage that it covers. If that month is closed and its
//! charges change, the allowance is corrected along with them. [`settle`] goes through the months of
//! a fiscal year in order. In each, a `Granter` sets the allowances against what an account owes, and
//! what closed statements have given already is taken off.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

use gpuacct_units::name::Name;
use gpuacct_units::period::Month;
use rust_decimal::Decimal;

use crate::bill::{Billed, Item, ItemKey, Kind};
use crate::currency::Decimals;
use crate::mapping::Payer;
use crate::price::{Allowance, Holder, Per};
use crate::scheme::Scheme;

/// What one account owes for one month's usage, by the class that it was billed in.
type ChargesByClass = BTreeMap<Option<Name>, Decimal>;

/// What the allowances take off one account's month.
#[derive(Debug, Default, PartialEq, Eq)]
struct Grant {
    /// The config's lines of the allowances that gave any of it.
    lines: Vec<usize>,
    /// How much of it covers the charges of each class.
    by_class: ChargesByClass,
}

impl Grant {
    /// Shares the grant among the payers of the charges that it covers, in proportion to those.
    fn shares<'a>(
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
struct Granter<'a> {
    allowances: &'a [Allowance],
    year_starts: u8,
    decimals: Decimals,
    in_force: HashMap<&'a Holder, &'a Allowance>,
    used: HashMap<(Name, &'a Holder), Decimal>,
}

impl<'a> Granter<'a> {
    /// `year_starts` is the number of the fiscal year's first month.
    fn new(allowances: &'a [Allowance], year_starts: u8, decimals: Decimals) -> Self {
        Self { allowances, year_starts, decimals, in_force: HashMap::new(), used: HashMap::new() }
    }

    /// Goes on to a month. Begin with the first of a fiscal year, and leave none out.
    fn begin(&mut self, month: Month) {
        let is_new_year = month.year_from(self.year_starts) == month;
        self.used.retain(|(_, holder), _| holder.per == Per::Year && !is_new_year);
        let mut begun: Vec<_> =
            self.allowances.iter().filter(|it| it.from.map(Month::of) <= Some(month)).collect();
        begun.sort_by_key(|allowance| allowance.from);
        self.in_force = begun.into_iter().map(|allowance| (&allowance.holder, allowance)).collect();
    }

    /// Sets the allowances against an account's charges for this month.
    fn grant(&mut self, account: &Name, charges: &ChargesByClass) -> Grant {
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
                *grant.by_class.entry(class.clone()).or_default() += part;
                grant.lines.push(*line);
            }
        }
    }
}

/// One payer's part of an account's allowance for one month.
pub struct MonthAllowance {
    pub usage_month: Month,
    /// What it takes off the month's charges in all.
    pub total: Decimal,
    /// What is still to be billed of it.
    pub item: Item,
}

impl MonthAllowance {
    /// Its item on the statement of `month`. None if nothing is left to bill.
    pub fn unbilled_item(self, month: Month) -> Option<Item> {
        let corrects = Some(self.usage_month).filter(|&used| used != month);
        (self.item.billed.amount != Some(Decimal::ZERO)).then_some(Item { corrects, ..self.item })
    }
}

/// One account's usage in one month.
#[derive(Default)]
struct AccountMonth {
    /// The account, as the statement spells it.
    name: String,
    payers: BTreeMap<Payer, PayerMonth>,
    has_refunds: bool,
}

/// One payer's part of that.
#[derive(Default)]
struct PayerMonth {
    charges: Decimal,
    /// The allowance that closed statements have given for them.
    given: Decimal,
}

impl AccountMonth {
    fn charges(&self) -> ChargesByClass {
        let mut by_class = ChargesByClass::new();
        for (payer, own) in &self.payers {
            *by_class.entry(payer.class.clone()).or_default() += own.charges;
        }
        by_class
    }

    /// Shares a grant among the payers, and sets it against what closed statements have given.
    fn settle(self, grant: &Grant, usage_month: Month, scheme: &Scheme) -> Vec<MonthAllowance> {
        let (decimals, is_final) = (scheme.decimals(), scheme.is_final(usage_month));
        let mut found = Vec::new();
        let charges = self.payers.iter().map(|(payer, own)| (payer, own.charges));
        let shares = grant.shares(charges, decimals);
        let lines = String::from_iter(grant.lines.iter().map(|it| format!(", config line {it}")));
        for (payer, PayerMonth { charges, given }) in self.payers {
            let share = shares.get(&payer).copied().unwrap_or_default();
            // A pruned month keeps its allowance, except for what refunds leave nothing to cover.
            let total = match (is_final, self.has_refunds) {
                (false, _) => share,
                (true, false) => given,
                (true, true) => share.max(given).min(charges.max(Decimal::ZERO)),
            };
            if total.is_zero() && given.is_zero() {
                continue;
            }
            let item = Item {
                payer,
                key: ItemKey { account: Some(self.name.clone()), ..ItemKey::default() },
                kind: Kind::Allowance,
                reason: Some(format!("Free allowance{lines}")),
                billed: Billed::of_amount(decimals.round(given - total)),
                ..Item::default()
            };
            found.push(MonthAllowance { usage_month, total, item });
        }
        found
    }
}

/// What each account owes for one month's usage, corrections and refunds included.
#[derive(Default)]
pub struct Owed(BTreeMap<Name, AccountMonth>);

impl Owed {
    /// Adds an item or a subtotal of the month's usage.
    pub fn add(&mut self, item: &Item) {
        self.put(item, false);
    }

    /// A refunded job gives its allowance back, so that free usage is never paid out as money.
    pub fn add_refund(&mut self, item: &Item) {
        self.put(item, true);
    }

    fn put(&mut self, item: &Item, is_refund: bool) {
        let (Some(name), Some(amount)) = (&item.key.account, item.billed.amount) else { return };
        let account = self.0.entry(Name::new(name)).or_default();
        if account.name.is_empty() || *name > account.name {
            account.name.clone_from(name);
        }
        account.has_refunds |= is_refund;
        let own = account.payers.entry(item.payer.clone()).or_default();
        match item.kind {
            Kind::Usage | Kind::Unpriced if is_refund => own.charges -= amount,
            Kind::Usage | Kind::Unpriced => own.charges += amount,
            Kind::Allowance => own.given -= amount,
            Kind::Credit => {}
        }
    }
}

/// The allowances for the usage of `months`. `owed_for` is asked about each month that matters, which
/// can be one before them in the same fiscal year.
pub fn settle<E>(
    scheme: &Scheme,
    months: RangeInclusive<Month>,
    mut owed_for: impl FnMut(Month) -> Result<Owed, E>,
) -> Result<Vec<MonthAllowance>, E> {
    let mut granter = Granter::new(scheme.allowances, scheme.year_starts, scheme.decimals());
    let mut found = Vec::new();
    let year = months.start().year_from(scheme.year_starts);
    for month in year.onwards().take_while(|month| month <= months.end()) {
        granter.begin(month);
        let is_wanted = months.contains(&month);
        let matters = is_wanted || granter.in_force.keys().any(|holder| holder.per == Per::Year);
        if !matters || !scheme.can_price(month) {
            continue;
        }
        for (name, account) in owed_for(month)?.0 {
            let grant = granter.grant(&name, &account.charges());
            if is_wanted {
                found.extend(account.settle(&grant, month, scheme));
            }
        }
    }
    Ok(found)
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
            let [a, b] = ["a", "b"].map(|account| {
                granter.grant(&account.into(), &charges).by_class.values().sum::<Decimal>()
            });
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
