//! Gathers what each account owes month by month, for billing to set the free allowances against.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use gpuacct_billing::allowance::{Charged, MonthAllowance, Owed, months_on_statement};
use gpuacct_billing::bill::Item;
use gpuacct_billing::closing::Level;
use gpuacct_billing::credit::Credit;
use gpuacct_billing::mapping::Mapping;
use gpuacct_protocol::query::{Filter, Predicate, Viewer};
use gpuacct_units::period::Month;

use super::context::Context;
use super::corrections::corrections;
use super::month_sums::add_up;
use crate::error::Result;
use crate::tables::{credits, statement_lines, statements};

/// The corrections of some closed months, which have been worked out already.
type Corrected = BTreeMap<Month, Owed>;

/// The allowances of some accounts for the usage of `months`. An empty list allows any account.
pub fn allowances(
    context: &Context,
    accounts: &[String],
    months: RangeInclusive<Month>,
    mapping: &Mapping,
) -> Result<Vec<MonthAllowance>> {
    if !has_any(context)? {
        return Ok(vec![]);
    }
    let charged = charged(context, accounts, months, Corrected::new(), mapping)?;
    Ok(charged.allowances(&refunds(context, accounts)?))
}

/// The allowances of some accounts on the statement of an open month.
pub struct OnStatement {
    accounts: Vec<String>,
    wanted: Predicate,
    corrected: Corrected,
}

impl OnStatement {
    /// None if the site has no allowances.
    pub fn new(context: &Context, accounts: Vec<String>) -> Result<Option<Self>> {
        let filter = Filter { accounts, ..Filter::default() };
        let wanted = filter.predicate(&Viewer::Everything);
        let empty = Self { accounts: filter.accounts, wanted, corrected: Corrected::new() };
        Ok(has_any(context)?.then_some(empty))
    }

    /// Takes a correction of `month`. All those on the statement must come before [`Self::items`].
    pub fn add_correction(&mut self, month: Month, item: &Item) {
        if self.wanted.holds_for(item) {
            self.corrected.entry(month).or_default().add_correction(item);
        }
    }

    pub fn items(
        mut self,
        context: &Context,
        month: Month,
        mapping: &Mapping,
    ) -> Result<Vec<Item>> {
        let scheme = context.scheme()?;
        for (earlier, _) in scheme.closed.corrected_in(month) {
            self.corrected.entry(earlier).or_default();
        }
        let refunds = refunds(context, &self.accounts)?;
        let months = months_on_statement(&scheme, month, &refunds);
        let charged = charged(context, &self.accounts, months, self.corrected, mapping)?;
        Ok(charged.items_on(month, &refunds))
    }
}

fn has_any(Context { db, site, .. }: &Context) -> Result<bool> {
    // Without rates, closed months keep what they billed.
    Ok(!site.billing.rates.is_empty()
        && (!site.billing.allowances.is_empty() || statement_lines::has_allowances(db)?))
}

/// The credits in today's currency, with only the refunded parts of these accounts.
fn refunds(context: &Context, accounts: &[String]) -> Result<Vec<Credit>> {
    let filter = Filter { accounts: accounts.into(), ..Filter::default() };
    let wanted = filter.predicate(&Viewer::Everything);
    let mut credits = credits::all(context.db)?;
    credits.retain(|credit| credit.is_in(context.site.billing.currency.as_deref()));
    for credit in &mut credits {
        credit.refunded.retain(|part| wanted.holds_for(&part.item));
    }
    Ok(credits)
}

fn charged<'a>(
    context: &'a Context,
    accounts: &[String],
    months: RangeInclusive<Month>,
    mut corrected: Corrected,
    mapping: &Mapping,
) -> Result<Charged<'a>> {
    let Context { db, site, .. } = context;
    let everything = Context::new(db, site, &Viewer::Everything);
    let scheme = context.scheme()?;
    Charged::gather(scheme, months, |month| {
        let filter =
            Filter { window: scheme.window(month), accounts: accounts.into(), ..Filter::default() };
        let wanted = filter.predicate(&Viewer::Everything);
        let is_corrected = corrected.contains_key(&month);
        let mut owed = corrected.remove(&month).unwrap_or_default();
        // A closed statement with a refund can have an allowance of a month that is still open.
        statements::billed_for(db, month, Level::Payers, None, &mut |item| {
            if wanted.holds_for(&item) {
                owed.add(&item);
            }
            Ok(())
        })?;
        if is_corrected {
            return Ok(owed);
        }
        if scheme.closed.terms(month).is_some() {
            corrections(&everything, &filter, month, Level::Payers, mapping, &mut |item| {
                owed.add_correction(&item);
                Ok(())
            })?;
        } else if scheme.has_rates_in(month) {
            let sums = add_up(&everything, &filter, mapping, false)?;
            sums.subtotals.iter().for_each(|it| owed.add(&it.item));
        }
        Ok(owed)
    })
}
