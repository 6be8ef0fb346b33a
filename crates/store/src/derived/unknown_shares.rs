//! The runs that have no ledger, because nobody knows what part of a card their shares were.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use gpuacct_billing::mapping::JobNames;
use gpuacct_protocol::query::{Filter, UnknownShare};
use gpuacct_units::text::MAX_NAMED;

use super::context::Context;
use super::scan::{Among, ScannedRun, Scope, scan};
use crate::error::Result;

/// Gives `visit` those that `filter` selects.
pub fn each(
    context: &Context,
    filter: &Filter,
    mut visit: impl FnMut(&ScannedRun) -> Result<()>,
) -> Result<()> {
    let scope = Scope { among: Among::UnknownShares, with_identity: true, ..Scope::default() };
    scan(context, filter, scope, |run| visit(run).map(ControlFlow::Continue))
}

/// The same, counted by project and account.
pub fn find(context: &Context, filter: &Filter) -> Result<Vec<UnknownShare>> {
    let mut payers = None;
    let mut found = BTreeMap::<_, UnknownShare>::new();
    each(context, filter, |run| {
        let names = run.payer_names(context.db)?;
        let day = context.scheme()?.day_at(run.at.start_ms.max(filter.window.start_ms));
        // A broken mapping must not stop the reports that do not need it.
        let payers = payers.get_or_insert_with(|| context.payers().ok());
        let payer = payers.map(|it| it.of(context, JobNames::of(&names), day)).transpose()?;
        let [account, ..] = names;
        let own = found.entry((payer.and_then(|it| it.project), account)).or_default();
        own.runs += 1;
        if own.job_ids.len() < MAX_NAMED {
            own.job_ids.push(run.identity.id().to_string());
        }
        Ok(())
    })?;
    Ok(found
        .into_iter()
        .map(|((project, account), it)| UnknownShare { project, account, ..it })
        .collect())
}
