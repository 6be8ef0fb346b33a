//! Gathers what each account owes month by month, for billing to set the free allowances against.

use std::ops::RangeInclusive;

use gpuacct_billing::allowance::{self, MonthAllowance, Owed};
use gpuacct_billing::bill::Item;
use gpuacct_billing::closing::Level;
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
    let scheme = everything.scheme()?;
    let mut credits = credits::all(db)?;
    credits.retain(|credit| credit.is_in(scheme.currency));
    allowance::settle(&scheme, months, |month| {
        let filter = Filter {
            window: scheme.window(month),
            accounts: accounts.clone(),
            ..Filter::default()
        };
        let wanted = filter.predicate(&Viewer::Everything);
        let mut owed = Owed::default();
        let mut add = |item: Item| {
            if wanted.holds_for(&item) {
                owed.add(&item);
            }
            Ok(())
        };
        if scheme.closed.terms(month).is_some() {
            statements::billed_for(db, month, Level::Payers, None, &mut add)?;
            corrections(&everything, &filter, month, mapping, &mut add)?;
        } else if scheme.has_rates_in(month) {
            let sums = add_up(&everything, &filter, mapping, false)?;
            sums.subtotals.into_iter().try_for_each(|it| add(*it.item))?;
        }
        for part in credits.iter().flat_map(|credit| &credit.refunded) {
            if part.usage_month == month && wanted.holds_for(&part.item) {
                owed.add_refund(&part.item);
            }
        }
        Ok(owed)
    })
}
