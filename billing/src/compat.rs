//! Names of earlier releases, for programs that were written against them. Nothing here uses them.

use time::Date;

use crate::bill::{LinePage, Lines, StatementLine};
use crate::currency::Decimals;
use crate::price::Rate;
use crate::price_list::PriceList;
use crate::rounding::RunningSum;
use crate::selectors::Purchase;

impl Lines<'_> {
    /// The fields of [`Self::into_page`], as a tuple.
    pub fn finish(self) -> (Vec<StatementLine>, Vec<Option<String>>, bool) {
        let LinePage { lines, unmapped_accounts, has_more } = self.into_page();
        (lines, unmapped_accounts, has_more)
    }
}

/// The rate for a purchase on `day`. [`PriceList`] does the same for many purchases.
pub fn rate_on<'a>(rates: &'a [Rate], purchase: Purchase, day: Date) -> Option<&'a Rate> {
    PriceList::new(rates, &[]).rate(purchase, day)
}

impl Default for RunningSum {
    fn default() -> Self {
        Self::new(Decimals::CENTS)
    }
}
