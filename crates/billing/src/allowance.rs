//! Free allowances: so much of an account's charges, each month or fiscal year, is not billed.
//!
//! An allowance belongs to the month of the usage that it covers. If that month is closed and its
//! charges change, the allowance is corrected along with them. [`Charged`] holds what accounts owe
//! in some months, and goes through them in order. In each, a `Granter` sets the allowances against
//! what an account owes, and what closed statements have given already is taken off.
//!
//! A refunded job gives its allowance back, so that free usage is never paid out as money. That goes
//! on the statement which has the refund, so that a refund never raises a bill.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

use gpuacct_units::name::Name;
use gpuacct_units::period::Month;
use rust_decimal::Decimal;

use crate::bill::{Billed, Item, ItemKey, Kind};
use crate::credit::Credit;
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
    decimals: Decimals,
    in_force: HashMap<&'a Holder, &'a Allowance>,
    /// What each account has had of each allowance, by month.
    used: HashMap<(Name, Holder), BTreeMap<Month, Decimal>>,
    month: Month,
    /// The first month of the fiscal year of `month`.
    year: Month,
}

impl<'a> Granter<'a> {
    /// Begin with the first month of a fiscal year.
    fn new(allowances: &'a [Allowance], year: Month, decimals: Decimals) -> Self {
        let (in_force, used) = Default::default();
        Self { allowances, decimals, in_force, used, month: year, year }
    }

    /// Goes on to a month, whose fiscal year began with `year`.
    fn begin(&mut self, month: Month, year: Month) {
        (self.month, self.year) = (month, year);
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
        let Allowance { holder, amount, classes, line, .. } = allowance;
        let since = if holder.per == Per::Year { self.year } else { self.month };
        let had_by = |class: &Name| {
            let other = Holder { class: Some(class.clone()), ..holder.clone() };
            let used = self.used.get(&(account.clone(), other))?;
            Some(used.range(since..).map(|(_, amount)| amount).sum::<Decimal>())
        };
        let other_classes = classes.iter().filter(|class| holder.class.as_ref() != Some(class));
        let amount =
            self.decimals.round(*amount) - other_classes.filter_map(had_by).sum::<Decimal>();
        let used = self.used.entry((account.clone(), holder.clone())).or_default();
        for (class, unpaid) in unpaid {
            let had: Decimal = used.range(since..).map(|(_, amount)| amount).sum();
            let part = (amount - had).min(*unpaid);
            if part > Decimal::ZERO && (holder.class.is_none() || holder.class == *class) {
                *used.entry(self.month).or_default() += part;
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
    pub fn unbilled(&self) -> Decimal {
        self.item.billed.amount.unwrap_or_default()
    }
}

/// One account's usage in one month.
#[derive(Clone, Default)]
struct AccountMonth {
    /// The account, as the statement spells it.
    name: String,
    payers: BTreeMap<Payer, PayerMonth>,
    /// It has a refund, or a correction that is not billed yet.
    has_changed: bool,
}

/// One payer's part of that.
#[derive(Clone, Default)]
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

    /// The payer whose charges a refund to `payer` comes off. The text in the mapping's other columns
    /// may have been edited since the refund was made.
    fn charged_as<'a>(&'a self, payer: &'a Payer) -> &'a Payer {
        let charged = self.payers.iter().filter(|it| it.1.charges > Decimal::ZERO).map(|it| it.0);
        let same = charged.filter(|it| it.without_text() == payer.without_text());
        same.min_by_key(|it| *it != payer).unwrap_or(payer)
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
            // A pruned month keeps its allowance, unless its charges change.
            let total = match (is_final, self.has_changed) {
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

/// What each account owes for one month's usage.
#[derive(Clone, Default)]
pub struct Owed(BTreeMap<Name, AccountMonth>);

impl Owed {
    /// Adds an item or a subtotal of the month's usage, or an allowance that was given for it.
    pub fn add(&mut self, item: &Item) {
        self.put(item, Decimal::ONE, false);
    }

    /// Adds a correction that no closed statement has yet.
    pub fn add_correction(&mut self, item: &Item) {
        self.put(item, Decimal::ONE, true);
    }

    fn put(&mut self, item: &Item, sign: Decimal, is_change: bool) {
        let (Some(name), Some(amount)) = (&item.key.account, item.billed.amount) else { return };
        let account = self.0.entry(Name::new(name)).or_default();
        if account.name.is_empty() || *name > account.name {
            account.name.clone_from(name);
        }
        account.has_changed |= is_change;
        let payer =
            if sign < Decimal::ZERO { account.charged_as(&item.payer) } else { &item.payer };
        let own = account.payers.entry(payer.clone()).or_default();
        match item.kind {
            Kind::Usage | Kind::Unpriced => own.charges += sign * amount,
            Kind::Allowance => own.given -= amount,
            Kind::Credit => {}
        }
    }
}

/// The months of usage whose allowances the statement of the open `month` can have.
pub fn months_on_statement(
    scheme: &Scheme,
    month: Month,
    credits: &[Credit],
) -> RangeInclusive<Month> {
    let parts = credits.iter().filter(|it| it.month == month).flat_map(|it| &it.refunded);
    let corrected = scheme.closed.corrected_in(month).map(|(earlier, _)| earlier);
    let all = parts.map(|part| part.usage_month).chain(corrected);
    all.fold(month..=month, |so_far, it| it.min(*so_far.start())..=it.max(*so_far.end()))
}

/// What accounts owe, before refunds, in all the months that the allowances of some months depend on.
pub struct Charged<'a> {
    scheme: Scheme<'a>,
    months: RangeInclusive<Month>,
    owed: BTreeMap<Month, Owed>,
}

impl<'a> Charged<'a> {
    /// `owed_for` is asked about each month that matters, which can be one before `months` in the
    /// same fiscal year.
    pub fn gather<E>(
        scheme: Scheme<'a>,
        months: RangeInclusive<Month>,
        mut owed_for: impl FnMut(Month) -> Result<Owed, E>,
    ) -> Result<Self, E> {
        let mut owed = BTreeMap::new();
        let (mut month, mut first) = (*months.end(), *months.start());
        while month >= first {
            first = first.min(scheme.year_of(month));
            let is_yearly = |it: &Allowance| {
                it.holder.per == Per::Year && it.from.map(Month::of) <= Some(month)
            };
            let matters = months.contains(&month) || scheme.allowances.iter().any(is_yearly);
            if matters && scheme.can_price(month) {
                owed.insert(month, owed_for(month)?);
            }
            month = month.previous();
        }
        Ok(Self { scheme, months, owed })
    }

    /// The allowances, if the refunds among `credits` are made.
    pub fn allowances<'c>(
        &self,
        credits: impl IntoIterator<Item = &'c Credit>,
    ) -> Vec<MonthAllowance> {
        let Self { scheme, months, .. } = self;
        let mut owed = self.owed.clone();
        for part in credits.into_iter().flat_map(|credit| &credit.refunded) {
            if let Some(of_month) = owed.get_mut(&part.usage_month) {
                of_month.put(&part.item, Decimal::NEGATIVE_ONE, true);
            }
        }
        let mut granter = Granter::new(scheme.allowances, *months.start(), scheme.decimals());
        let mut found = Vec::new();
        for (month, of_month) in owed {
            granter.begin(month, scheme.year_of(month));
            for (name, account) in of_month.0 {
                let grant = granter.grant(&name, &account.charges());
                if months.contains(&month) {
                    found.extend(account.settle(&grant, month, scheme));
                }
            }
        }
        found
    }

    /// The allowances on the statement of the open `month`.
    ///
    /// It has those of its own usage and of the months that it corrects, as they would be without the
    /// refunds that wait on open statements. It also has what each of its own refunds changes.
    pub fn items_on(&self, month: Month, credits: &[Credit]) -> Vec<Item> {
        let closed = self.scheme.closed;
        let refunds = Vec::from_iter(credits.iter().filter(|it| !it.refunded.is_empty()));
        let mut by_refunds = HashMap::<Vec<u64>, Vec<MonthAllowance>>::new();
        let mut items = BTreeMap::<_, Item>::new();
        for &usage_month in self.owed.keys().filter(|it| self.months.contains(it)) {
            let mut add = |counted: &[&Credit], sign: Decimal| {
                let mut numbers = Vec::from_iter(counted.iter().map(|it| it.number));
                numbers.sort_unstable();
                let all = by_refunds
                    .entry(numbers)
                    .or_insert_with(|| self.allowances(counted.iter().copied()));
                for found in all.iter().filter(|it| it.usage_month == usage_month) {
                    let Item { key, payer, .. } = &found.item;
                    let place = (usage_month, key.account.as_deref().map(Name::new), payer.clone());
                    let corrects = Some(usage_month).filter(|&used| used != month);
                    let empty =
                        || Item { corrects, billed: Billed::default(), ..found.item.clone() };
                    let amount = self.scheme.decimals().round(sign * found.unbilled());
                    items.entry(place).or_insert_with(empty).billed.add(&Billed::of_amount(amount));
                }
            };
            // What a refund frees for later usage is left to that usage's own statement.
            let is_waiting =
                |it: &&Credit| closed.terms(it.month).is_none() && usage_month <= it.last_month();
            let (waiting, mut counted): (Vec<_>, Vec<_>) =
                refunds.iter().copied().partition(is_waiting);
            if closed.next_open(usage_month) == month {
                add(&counted, Decimal::ONE);
            }
            for together in waiting.chunk_by(|a, b| a.month == b.month) {
                let before = counted.len();
                counted.extend(together);
                if together[0].month == month {
                    add(&counted[..before], Decimal::NEGATIVE_ONE);
                    add(&counted, Decimal::ONE);
                }
            }
        }
        items.into_values().filter(|item| item.billed.amount != Some(Decimal::ZERO)).collect()
    }
}

#[cfg(test)]
mod tests {
    use time::macros::date;

    use super::*;

    fn allowance(class: Option<&str>, amount: i64, per: Per) -> Allowance {
        let holder = Holder { account: None, class: class.map(Into::into), per };
        Allowance { holder, from: None, amount: amount.into(), classes: [].into(), line: 1 }
    }

    /// What is granted from January on, to two accounts that each owe 10 a month in `class`.
    fn granted(allowances: &[Allowance], year_starts: u8, class: &str) -> [String; 5] {
        let mut granter = Granter::new(allowances, "2026-01".parse().unwrap(), Decimals(0));
        let charges = ChargesByClass::from([(Some(class.into()), 10.into())]);
        [1, 2, 3, 4, 5].map(|number| {
            let month: Month = format!("2026-0{number}").parse().unwrap();
            granter.begin(month, month.year_from(year_starts));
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
