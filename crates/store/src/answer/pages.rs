//! Cuts a scan into pages.
//!
//! A run's row id says how many runs the site has stored, so a user's cursor does not hold one. It
//! counts the user's runs that have been sent, among those that started in the same millisecond.

use std::ops::ControlFlow;

use gpuacct_protocol::query::{Cursor, Filter, Viewer};

use crate::derived::context::Context;
use crate::derived::scan::{ScannedRun, Scope, scan};
use crate::error::Result;

/// Offers `take` each run of the scope, until it declines one. Returns where the next page starts,
/// which is at that run.
pub fn fill_page(
    context: &Context,
    filter: &Filter,
    scope: Scope,
    mut take: impl FnMut(&ScannedRun) -> Result<bool>,
) -> Result<Option<Cursor>> {
    let after = scope.after.unwrap_or(Cursor::START);
    let hides_ids = *context.viewer != Viewer::Everything;
    let start = if hides_ids { Cursor { run: 0, ..after } } else { after };
    let mut last = start;
    let mut next = None;
    scan(context, filter, Scope { after: Some(start), ..scope }, |run| {
        let ties = if run.at.start_ms == last.start_ms { last.run } else { 0 };
        let at = if hides_ids { Cursor { run: ties + 1, ..run.at } } else { run.at };
        if at > after && !take(run)? {
            next = Some(last);
            return Ok(ControlFlow::Break(()));
        }
        last = at;
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(next)
}
