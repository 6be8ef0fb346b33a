//! Gathers what each account owes month by month, for billing to set the free allowances against.

use std::ops::RangeInclusive;

use gpuacct_billing::allowance::{Charged, MonthAllowance, Owed, months_on_statement};
use gpuacct_billing::bill::Item;
use gpuacct_billing::closing::Level;
use gpuacct_billing::credit::Credit;
use gpuacct_billing::mapping::Mapping;
use gpuacct_protocol::query::{Filter, Viewer};
use gpuacct_units::period::Month;

use super::context::Context;
use super::corrections::corrections;
use super::month_sums::add_up;
use crate::error::Result;
use crate::tables::{credits, statement_lines, statements};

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
    Ok(charged(context, accounts, months, mapping)?.allowances(&refunds(context, accounts)?))
}

/// The allowances of some accounts on the statement of an open month.
pub fn on_statement(
    context: &Context,
    accounts: &[String],
    month: Month,
    mapping: &Mapping,
) -> Result<Vec<Item>> {
    if !has_any(context)? {
        return Ok(vec![]);
    }
    let refunds = refunds(context, accounts)?;
    let months = months_on_statement(&context.scheme()?, month, &refunds);
    Ok(charged(context, accounts, months, mapping)?.items_on(month, &refunds))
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
    mapping: &Mapping,
) -> Result<Charged<'a>> {
    let Context { db, site, .. } = context;
    let everything = Context::new(db, site, &Viewer::Everything);
    let scheme = context.scheme()?;
    Charged::gather(scheme, months, |month| {
        let filter =
            Filter { window: scheme.window(month), accounts: accounts.into(), ..Filter::default() };
        let wanted = filter.predicate(&Viewer::Everything);
        let mut owed = Owed::default();
        // A closed statement with a refund can have an allowance of a month that is still open.
        statements::billed_for(db, month, Level::Payers, None, &mut |item| {
            if wanted.holds_for(&item) {
                owed.add(&item);
            }
            Ok(())
        })?;
        if scheme.closed.terms(month).is_some() {
            corrections(&everything, &filter, month, mapping, &mut |item| {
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
