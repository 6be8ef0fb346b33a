//! The items of a statement in detail: one for each run and GPU type.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use gpuacct_billing::bill::{Billed, Item, ItemKey};
use gpuacct_billing::mapping::Mapping;
use gpuacct_protocol::query::Filter;

use super::cell_key::CellKey;
use super::context::Context;
use super::pricer::Pricer;
use super::scan::{Among, Scope, scan};
use crate::error::Result;
use crate::tables::runs;

/// Gives `sink` the items in the filter's window, priced but not rounded. Each comes with the key
/// of its first ledger row.
pub fn run_items(
    context: &Context,
    filter: &Filter,
    among: Among,
    mapping: &Mapping,
    sink: &mut dyn FnMut(CellKey, Item) -> Result<()>,
) -> Result<()> {
    let mut pricer = Pricer::new(context);
    scan(context, filter, Scope { among, ..Scope::default() }, |run| {
        let mut by_type: BTreeMap<Option<String>, (CellKey, Billed)> = BTreeMap::new();
        for scanned in &run.rows {
            let cell = CellKey::of(run, scanned);
            let row = &scanned.ledger;
            if let Some(usage) = row.usage.clip(row.span, filter.window)
                && !pricer.is_exempt(&cell)?
            {
                let gpu_type = context.db.maybe_text(row.gpu_type)?;
                let (_, sum) = by_type.entry(gpu_type).or_insert((cell, Billed::default()));
                sum.add(&Billed::new(usage, pricer.charge(&cell, row, filter.window)?));
            }
        }
        let summary = runs::by_id(context.db, run.at.run)?.into_summary(None, None);
        let job = &summary.job;
        for (gpu_type, (cell, billed)) in by_type {
            let key = ItemKey {
                start_s: job.start_s,
                cluster: job.cluster.clone(),
                job_id_raw: job.job_id,
                account: job.account.clone(),
                gpu_type,
            };
            let item = Item {
                key,
                job_id: summary.id().to_string(),
                uid: job.uid,
                user: job.user.clone(),
                partition: job.partition.clone(),
                qos: job.qos.clone(),
                payer: mapping.payer(
                    job.account.as_deref(),
                    job.user.as_deref(),
                    job.wckey.as_deref(),
                ),
                corrects: None,
                billed,
            };
            sink(cell, item)?;
        }
        Ok(ControlFlow::Continue(()))
    })
}
