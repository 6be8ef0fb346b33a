//! Works out each month's free allowances, and what of them no closed statement has yet.
//!
//! An allowance belongs to the month of the usage that it covers. If that month is closed and its
//! charges change, the allowance is corrected along with them.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use gpuacct_billing::allowance::{ChargesByClass, Granter, Per};
use gpuacct_billing::bill::{Billed, Item, ItemKey, Kind};
use gpuacct_billing::closing::Level;
use gpuacct_billing::credit::Credit;
use gpuacct_billing::mapping::{Mapping, Payer};
use gpuacct_protocol::query::{Filter, Viewer};
use gpuacct_units::name::Name;
use gpuacct_units::period::Month;
use rust_decimal::Decimal;

use super::context::Context;
use super::corrections::corrections;
use super::month_sums::add_up;
use crate::error::Result;
use crate::tables::{credits, statement_lines, statements};

/// One payer's part of an account's allowance for one month.
pub struct MonthAllowance {
    pub usage_month: Month,
    /// What it takes off the month's charges in all.
    pub total: Decimal,
    /// What is still to be billed of it.
    pub item: Item,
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
}

/// The month of each account.
#[derive(Default)]
struct Accounts(BTreeMap<Name, AccountMonth>);

impl Accounts {
    fn add(&mut self, item: &Item, is_refund: bool) {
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

/// Those of [`allowances`] that have something left to bill.
pub fn unbilled_allowances(
    context: &Context,
    accounts: Vec<String>,
    months: RangeInclusive<Month>,
    mapping: &Mapping,
) -> Result<Vec<MonthAllowance>> {
    let mut all = allowances(context, accounts, months, mapping)?;
    all.retain(|allowance| allowance.item.billed.amount != Some(Decimal::ZERO));
    Ok(all)
}

/// The allowances of some accounts for the usage of `months`. An empty list allows any account.
pub fn allowances(
    context: &Context,
    accounts: Vec<String>,
    months: RangeInclusive<Month>,
    mapping: &Mapping,
) -> Result<Vec<MonthAllowance>> {
    let Context { db, site, .. } = context;
    let billing = &site.billing;
    // Without rates, closed months keep what they billed.
    if billing.rates.is_empty()
        || billing.allowances.is_empty() && !statement_lines::has_allowances(db)?
    {
        return Ok(vec![]);
    }
    let everything = Context::new(db, site, &Viewer::Everything);
    let closed = everything.closed()?;
    let credits = credits::all(db)?;
    let decimals = billing.decimals();
    let mut granter = Granter::new(&billing.allowances, billing.year_starts, decimals);
    let mut found = Vec::new();
    let year = months.start().year_from(billing.year_starts);
    for month in year.onwards().take_while(|month| month <= months.end()) {
        granter.begin(month);
        let is_wanted = months.contains(&month);
        let matters = is_wanted || granter.in_force().any(|it| it.holder.per == Per::Year);
        if !matters || !site.can_price(month, closed) {
            continue;
        }
        let filter = Filter {
            window: closed.window(month, &site.zone),
            accounts: accounts.clone(),
            ..Filter::default()
        };
        let is_final = closed.terms(month).is_some_and(|terms| terms.is_final);
        for (name, account) in usage_of(&everything, &filter, month, mapping, &credits)?.0 {
            let grant = granter.grant(&name, &account.charges());
            if !is_wanted {
                continue;
            }
            let charges = account.payers.iter().map(|(payer, own)| (payer, own.charges));
            let shares = grant.shares(charges, decimals);
            let lines =
                String::from_iter(grant.lines.iter().map(|it| format!(", config line {it}")));
            for (payer, PayerMonth { charges, given }) in account.payers {
                let share = shares.get(&payer).copied().unwrap_or_default();
                // A pruned month keeps its allowance, except for what refunds leave nothing to cover.
                let total = match (is_final, account.has_refunds) {
                    (false, _) => share,
                    (true, false) => given,
                    (true, true) => share.max(given).min(charges.max(Decimal::ZERO)),
                };
                if total.is_zero() && given.is_zero() {
                    continue;
                }
                let item = Item {
                    payer,
                    key: ItemKey { account: Some(account.name.clone()), ..ItemKey::default() },
                    kind: Kind::Allowance,
                    reason: Some(format!("Free allowance{lines}")),
                    billed: Billed::of_amount(decimals.round(given - total)),
                    ..Item::default()
                };
                found.push(MonthAllowance { usage_month: month, total, item });
            }
        }
    }
    Ok(found)
}

/// What each account owes for a month's usage, corrections and refunds included.
fn usage_of(
    context: &Context,
    filter: &Filter,
    month: Month,
    mapping: &Mapping,
    credits: &[Credit],
) -> Result<Accounts> {
    let Context { db, site, viewer, .. } = context;
    let wanted = filter.predicate(viewer);
    let mut accounts = Accounts::default();
    let mut add = |item: Item| {
        if wanted.holds_for(&item) {
            accounts.add(&item, false);
        }
        Ok(())
    };
    if context.closed()?.terms(month).is_some() {
        statements::billed_for(db, month, Level::Payers, None, &mut add)?;
        corrections(context, filter, month, mapping, &mut add)?;
    } else if site.billing.rates.iter().any(|rate| rate.from.map(Month::of) <= Some(month)) {
        add_up(context, filter, mapping, false)?
            .subtotals
            .into_iter()
            .try_for_each(|it| add(*it.item))?;
    }
    // A refunded job gives its allowance back, so that free usage is never paid out as money.
    for part in credits
        .iter()
        .filter(|credit| credit.is_in(site.billing.currency.as_deref()))
        .flat_map(|credit| &credit.refunded)
    {
        if part.usage_month == month && wanted.holds_for(&part.item) {
            accounts.add(&part.item, true);
        }
    }
    Ok(accounts)
}
