//! The runs that have no ledger, because nobody knows what part of a card their shares were.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use gpuacct_billing::mapping::JobNames;
use gpuacct_protocol::query::{Filter, UnknownShare};
use gpuacct_units::text::MAX_NAMED;

use super::context::Context;
use super::scan::{Among, Scope, scan};
use crate::error::Result;

/// Those that `filter` selects, by project and account.
pub fn find(context: &Context, filter: &Filter) -> Result<Vec<UnknownShare>> {
    let db = context.db;
    let mut mapping = None;
    let mut found = BTreeMap::<_, UnknownShare>::new();
    let scope = Scope { among: Among::UnknownShares, with_identity: true, ..Scope::default() };
    scan(context, filter, scope, |run| {
        // A broken mapping must not stop the reports that do not need it.
        let mapping = mapping.get_or_insert_with(|| context.site.mapping().unwrap_or_default());
        let names = run.names_for_mapping(db)?;
        let day = context.scheme()?.day_at(run.at.start_ms.max(filter.window.start_ms));
        let project = mapping.payer(JobNames::of(&names), day).project;
        let [account, ..] = names;
        let own = found.entry((project, account)).or_default();
        own.runs += 1;
        if own.job_ids.len() < MAX_NAMED {
            own.job_ids.push(run.identity.id().to_string());
        }
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(found
        .into_iter()
        .map(|((project, account), it)| UnknownShare { project, account, ..it })
        .collect())
}
