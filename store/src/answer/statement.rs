//! A month's statement: worked out while the month is open, and read back once it is closed.

use std::collections::BTreeMap;

use gpuacct_billing::bill::{By, LinePage, Lines};
use gpuacct_billing::closing::Level;
use gpuacct_protocol::query::{Chargeback, Dimension, Filter, Statement, Viewer};
use gpuacct_units::millis::GpuMs;

use crate::derived::context::{Context, within_limit};
use crate::derived::open_month;
use crate::error::Result;
use crate::tables::statements;

/// A statement in detail comes in pages of this many lines.
const PAGE_LINES: usize = 50_000;

pub fn chargeback(context: &Context, question: &Chargeback) -> Result<Statement> {
    let &Chargeback { ref filter, month, ref by, in_detail, ref after } = question;
    let Context { db, site, viewer, .. } = context;
    let filter =
        Filter { states: vec![], nodes: vec![], job_ids: vec![], names: vec![], ..filter.clone() };
    let level = if in_detail { Level::Runs } else { coarsest_level(&filter, by, viewer) };
    let keys = &by[..by.len().min(Dimension::ON_STATEMENTS.len())];
    let limit = if in_detail { PAGE_LINES } else { usize::MAX };
    let mut lines = Lines::new(keys, in_detail, after.clone(), limit);
    let mut add = |item| within_limit(lines.add(item));

    let closed = statements::closed_months(db)?;
    let mut exempt = GpuMs(0);
    let terms = if let Some(terms) = closed.terms(month) {
        let wanted = filter.predicate(viewer);
        statements::issued_in(db, month, level, &mut |item| {
            if wanted.holds_for(&item) { add(item) } else { Ok(()) }
        })?;
        terms.clone()
    } else {
        exempt = open_month::items(context, &filter, month, &closed, level, &mut add)?;
        site.terms(month, &closed)
    };

    let LinePage { lines, unmapped_accounts, has_more } = lines.into_page();
    let mut windows: BTreeMap<_, _> =
        closed.0.range(..month).map(|(month, terms)| (*month, terms.window)).collect();
    windows.insert(month, terms.window);
    Ok(Statement {
        windows,
        lines,
        has_more,
        unmapped_accounts,
        exempt_ms: exempt.0,
        currency: terms.currency,
        provider: terms.provider,
    })
}

/// The coarsest subtotals that keep all that the question looks at.
fn coarsest_level(filter: &Filter, by: &[By], viewer: &Viewer) -> Level {
    let of_accounts =
        Filter { window: filter.window, accounts: filter.accounts.clone(), ..Filter::default() };
    let needs_owners =
        by.contains(&By::User) || *viewer != Viewer::Everything || *filter != of_accounts;
    if needs_owners { Level::Owners } else { Level::Payers }
}
