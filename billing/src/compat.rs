//! Names of earlier releases, for programs that were written against them. Nothing here uses them.

use crate::bill::{LinePage, Lines, StatementLine};

impl Lines<'_> {
    /// The fields of [`Self::into_page`], as a tuple.
    pub fn finish(self) -> (Vec<StatementLine>, Vec<Option<String>>, bool) {
        let LinePage { lines, unmapped_accounts, has_more } = self.into_page();
        (lines, unmapped_accounts, has_more)
    }
}
