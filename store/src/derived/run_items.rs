//! The items of a statement in detail: one for each run and GPU type.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use gpuacct_billing::bill::{Billed, Item, ItemKey};
use gpuacct_billing::mapping::Mapping;
use gpuacct_protocol::query::Filter;
use gpuacct_units::period::Window;

use super::cell_key::CellKey;
use super::context::Context;
use super::pricer::{Pricer, RowCost};
use super::scan::{Among, ScannedRun, Scope, scan};
use crate::error::Result;

/// Takes an item, with the key of its first ledger row.
type Sink<'a> = &'a mut dyn FnMut(CellKey, Item) -> Result<()>;

/// What to do about usage that no rate covers, at a site that has rates.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WithoutRate {
    Fail,
    LeaveUnknown,
}

/// Turns runs into items, which are priced but not rounded.
pub struct RunItems<'a> {
    context: &'a Context<'a>,
    mapping: &'a Mapping,
    pricer: Pricer<'a>,
    without_rate: WithoutRate,
}

/// The rows of one run and GPU type, added up.
struct TypeSum {
    first_cell: CellKey,
    billed: Billed,
    is_priced: bool,
}

impl<'a> RunItems<'a> {
    pub fn new(context: &'a Context<'a>, mapping: &'a Mapping, without_rate: WithoutRate) -> Self {
        Self { context, mapping, pricer: Pricer::new(context), without_rate }
    }

    /// Gives `sink` the items in the filter's window.
    pub fn each(&mut self, filter: &Filter, among: Among, sink: Sink) -> Result<()> {
        scan(
            self.context,
            filter,
            Scope { among, with_identity: true, ..Scope::default() },
            |run| {
                for (gpu_type, mut sum) in self.by_type(run, filter.window)? {
                    sum.billed.cost = sum.billed.cost.filter(|_| sum.is_priced);
                    sink(sum.first_cell, self.item(run, gpu_type, sum.billed)?)?;
                }
                Ok(ControlFlow::Continue(()))
            },
        )
    }

    fn by_type(
        &mut self,
        run: &ScannedRun,
        window: Window,
    ) -> Result<BTreeMap<Option<String>, TypeSum>> {
        let mut sums = BTreeMap::new();
        for scanned in &run.rows {
            let cell = CellKey::of(run, scanned);
            let row = &scanned.ledger;
            let Some(usage) = row.usage.clip(row.span, window) else { continue };
            if self.pricer.is_exempt(&cell)? {
                continue;
            }
            let cost = match self.pricer.row_cost(&cell, row, window)? {
                RowCost::Known(cost) => Some(cost),
                RowCost::NoRateAt(time)
                    if self.without_rate == WithoutRate::Fail && self.pricer.has_rates() =>
                {
                    return Err(self.pricer.no_rate_error(row, time)?);
                }
                RowCost::NoRateAt(_) => None,
            };
            let empty = TypeSum { first_cell: cell, billed: Billed::default(), is_priced: true };
            let sum = sums.entry(self.context.db.maybe_text(row.gpu_type)?).or_insert(empty);
            sum.billed.add(&Billed::new(usage, cost));
            sum.is_priced &= cost.is_some();
        }
        Ok(sums)
    }

    fn item(&self, run: &ScannedRun, gpu_type: Option<String>, billed: Billed) -> Result<Item> {
        let db = self.context.db;
        let account = db.maybe_text(run.account)?;
        let user = db.maybe_text(run.user)?;
        let wckey = db.maybe_text(run.wckey)?;
        Ok(Item {
            payer: self.mapping.payer(account.as_deref(), user.as_deref(), wckey.as_deref()),
            key: ItemKey {
                start_s: run.at.start_ms / 1000,
                cluster: db.text(run.cluster)?,
                job_id_raw: run.identity.job_id_raw,
                account,
                gpu_type,
            },
            job_id: run.identity.id().to_string(),
            uid: run.uid,
            user,
            partition: db.maybe_text(run.partition)?,
            qos: db.maybe_text(run.qos)?,
            billed,
            ..Item::default()
        })
    }
}
