//! The items of a statement in detail: one for each run, GPU type and payer.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use gpuacct_billing::bill::{Billed, Item, ItemKey, JobInfo};
use gpuacct_billing::charge::{Charges, Gap};
use gpuacct_billing::mapping::{JobNames, Mapping};
use gpuacct_protocol::query::Filter;
use gpuacct_units::millis::WallMs;
use gpuacct_units::period::Window;
use time::Date;

use super::cell_key::CellKey;
use super::context::Context;
use super::pricer::Pricer;
use super::scan::{Among, ScannedRun, Scope, scan};
use crate::error::{Error, Result};
use crate::tables::labels::{RUNNING, SUSPENDED};
use crate::tables::ledger::LedgerRow;

/// Takes an item, with the key of its first ledger row.
type Sink<'a> = &'a mut dyn FnMut(CellKey, Item) -> Result<()>;

/// What to do about usage whose cost is unknown, at a site that has rates.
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
    charges: Charges,
    is_priced: bool,
}

impl<'a> RunItems<'a> {
    pub fn new(
        context: &'a Context<'a>,
        mapping: &'a Mapping,
        without_rate: WithoutRate,
    ) -> Result<Self> {
        Ok(Self { context, mapping, pricer: Pricer::new(context)?, without_rate })
    }

    /// Gives `sink` the items in the filter's window, which must be one month's or a part of it.
    pub fn each(&mut self, filter: &Filter, among: Among, sink: Sink) -> Result<()> {
        // The runs of one second are not worth opening a day's pack for.
        let is_from_tables = matches!(among, Among::Started(span) if span.length_ms() <= 1000);
        let scope = Scope { among, is_from_tables, with_identity: true, ..Scope::default() };
        scan(self.context, filter, scope, |run| {
            self.of_run(run, filter.window, sink).map(ControlFlow::Continue)
        })
    }

    /// Gives `sink` the items of one run, which must have been scanned with its identity.
    pub fn of_run(&mut self, run: &ScannedRun, window: Window, sink: Sink) -> Result<()> {
        for (payer_from, part) in self.parts(run, window)? {
            for (gpu_type, sum) in self.by_type(run, part)? {
                let mut item = self.item(run, part)?;
                item.key = ItemKey { gpu_type, payer_from, ..item.key };
                item.billed =
                    Billed { cost: sum.billed.cost.filter(|_| sum.is_priced), ..sum.billed };
                item.charges = sum.charges;
                sink(sum.first_cell, item)?;
            }
        }
        Ok(())
    }

    /// Cuts `window` where the run's payer can change. A closed month stays cut as it was billed.
    fn parts(&mut self, run: &ScannedRun, window: Window) -> Result<Vec<(Option<Date>, Window)>> {
        let (scheme, time) = (self.context.scheme()?, WallMs(window.start_ms));
        let is_closed = scheme.closed.holding(time).is_some();
        if !is_closed && !self.mapping.has_dates() {
            return Ok(vec![(None, window)]);
        }
        let account = self.context.db.maybe_text(run.account)?;
        if !is_closed {
            return Ok(scheme.cut_at(window, self.mapping.changes_of(account.as_deref())));
        }
        let classes = self.pricer.classifier.classes(account.as_deref(), time)?;
        let days = classes.map(|it| it.payer_changes(account.as_deref())).unwrap_or_default();
        Ok(scheme.cut_at(window, &days))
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
            let (billed, charges) = Default::default();
            let empty = TypeSum { first_cell: cell, billed, charges, is_priced: true };
            let sum = sums.entry(self.context.db.maybe_text(row.gpu_type)?).or_insert(empty);
            let cost = self.pricer.row_cost(&cell, row, window, Some(&mut sum.charges))?;
            if let Err(gap) = cost
                && self.without_rate == WithoutRate::Fail
                && self.pricer.has_rates()
            {
                return Err(Error::NoPrice(self.describe(gap, run, row)?));
            }
            sum.billed.add(&Billed::new(usage, cost.ok()));
            sum.is_priced &= cost.is_ok();
        }
        Ok(sums)
    }

    /// Says why a row cannot be billed, and what to do about it.
    fn describe(&self, gap: Gap, run: &ScannedRun, row: &LedgerRow) -> Result<String> {
        let Context { db, site, .. } = self.context;
        let id = run.identity.id();
        Ok(match gap {
            Gap::NoRateAt(time) => {
                let gpu_type = db.maybe_text(row.gpu_type)?.unwrap_or("(unknown)".into());
                let day = site.zone.local(time.0).date();
                let account = db.maybe_text(run.account)?.unwrap_or("(none)".into());
                format!(
                    "no rate covers GPU type {gpu_type} on {day}; add a [[billing.rate]] for it, from that day or earlier (job {id}, account {account})"
                )
            }
            Gap::NoTres => {
                let day = site.zone.local(run.at.start_ms).date();
                format!(
                    "the AllocTRES of job {id} is not known in full, and its rate has per_tres_hour; run `gpuacct reconcile -S {day}`, or import a dump with sacct's whole AllocTRES"
                )
            }
            Gap::NoBillingTres => {
                let day = site.zone.local(run.at.start_ms).date();
                format!(
                    "the billing TRES of job {id} is unknown, and its rate has a price for it; run `gpuacct reconcile -S {day}`, or import a dump whose AllocTRES has `billing`. If Slurm gives such jobs none, give them a rate without per_billing_hour"
                )
            }
        })
    }

    /// An item of the run without a GPU type or any usage.
    fn item(&mut self, run: &ScannedRun, window: Window) -> Result<Item> {
        let db = self.context.db;
        let names = run.payer_names(db)?;
        let job = JobNames::of(&names);
        let first_ms = run.at.start_ms.min(window.end_ms - 1).max(window.start_ms);
        let day = self.context.scheme()?.day_at(first_ms);
        let mut payer = self.mapping.payer(job, day);
        let time = WallMs(window.start_ms);
        if self.context.closed()?.holding(time).is_some() {
            let billed = self.context.payers()?.billed_instead(self.context, job, day, &payer)?;
            payer = billed.filter(|it| !it.is_unmapped).unwrap_or(payer);
            if let Some(classes) = self.pricer.classifier.classes(job.account, time)? {
                payer.class = classes.of(job, day).map(Into::into);
            }
        }
        let [account, user, _, cluster] = names;
        let is_over = !matches!(run.state, Some(RUNNING | SUSPENDED));
        Ok(Item {
            payer,
            key: ItemKey {
                start_s: run.at.start_ms / 1000,
                cluster: cluster.unwrap_or_default(),
                job_id_raw: run.identity.job_id_raw,
                account,
                ..ItemKey::default()
            },
            job_id: run.identity.id().to_string(),
            uid: run.uid,
            user,
            partition: db.maybe_text(run.partition)?,
            qos: db.maybe_text(run.qos)?,
            job: Some(JobInfo {
                name: run.identity.name.clone(),
                state: db.maybe_text(run.state)?,
                end_s: is_over.then_some(run.end_ms / 1000),
            }),
            ..Item::default()
        })
    }
}
