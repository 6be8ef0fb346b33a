//! A month's statement: worked out while it is open, and read back once it is closed.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use gpuacct_analysis::bill::{Billed, Item, ItemKey, Lines, Rounder};
use gpuacct_analysis::mapping::Mapping;
use gpuacct_analysis::period::{Month, Window};

use super::cells::Dims;
use super::pricer::Pricer;
use super::scan::{Scope, scan};
use super::{Chargeback, Context, Filter, Site, Statement, Viewer, within_limit};
use crate::names::Db;
use crate::statements::{self, Closed};
use crate::{Error, Result, runs};

type Sink<'a> = &'a mut dyn FnMut(Item) -> Result<()>;

pub(super) fn chargeback(context: &Context, question: &Chargeback) -> Result<Statement> {
    let Chargeback { filter, month, by, in_detail } = question;
    let Context { db, site, viewer, .. } = context;
    let filter =
        &Filter { states: vec![], nodes: vec![], job_ids: vec![], names: vec![], ..filter.clone() };
    let mut lines = Lines::new(&by[..by.len().min(5)], *in_detail);
    let mut add = |item| within_limit(lines.add(item));

    let closed = statements::all(db)?;
    let (terms, exempt_ms) = match closed.get(month) {
        Some(terms) => {
            statements::read(db, "period", *month, &mut |item| {
                if filter.admits(viewer, &item) { add(item) } else { Ok(()) }
            })?;
            (terms.clone(), 0)
        }
        None => (
            Closed::now(site, *month, &closed),
            open_items(context, filter, *month, &closed, &mut add)?,
        ),
    };
    let (lines, unmapped_accounts) = lines.finish();
    let windows =
        closed.iter().map(|(month, terms)| (*month, terms.window)).chain([(*month, terms.window)]);
    Ok(Statement {
        windows: windows
            .filter(|(known, _)| {
                known == month || lines.iter().any(|l| l.heading.corrects == Some(*known))
            })
            .collect(),
        lines,
        unmapped_accounts,
        exempt_ms,

        currency: terms.currency,
        provider: terms.provider,
    })
}

/// Returns whether it was open until now.
pub(crate) fn close(db: &Db, site: &Site, month: Month, now_ms: i64) -> Result<bool> {
    let context = Context::new(db, site, &Viewer::Everything);
    let closed = statements::all(db)?;
    let terms = Closed::now(site, month, &closed);
    if closed.contains_key(&month) {
        return Ok(false);
    } else if now_ms < terms.window.end_ms {
        return Err(Error::Request(format!("{month} is not over, so it cannot be closed yet")));
    }
    let mut writer = statements::Writer::begin(db, month, &terms)?;
    open_items(&context, &Filter::default(), month, &closed, &mut |item| writer.add(item))?;
    writer.finish(corrected_in(month, &closed).map(|(month, _)| month), &site.tariff())?;
    Ok(true)
}

/// The closed months for which `month` is the next open one.
fn corrected_in(
    month: Month,
    closed: &BTreeMap<Month, Closed>,
) -> impl Iterator<Item = (Month, &Closed)> {
    let earlier = std::iter::successors(Some(month.previous()), |month| Some(month.previous()));
    earlier.map_while(|month| Some((month, closed.get(&month)?)))
}

/// The month's own items and its corrections. Returns the GPU time that was exempt.
fn open_items(
    context: &Context,
    filter: &Filter,
    month: Month,
    closed: &BTreeMap<Month, Closed>,
    sink: Sink,
) -> Result<u64> {
    let (mapping, tariff) = (context.site.mapping()?, context.site.tariff());
    let within = |window: Window| Filter { window, ..filter.clone() };
    let mut rounder = Rounder::default();
    let own = within(Closed::now(context.site, month, closed).window);
    let exempt_ms = usage_items(context, &own, &mapping, &mut |mut item| {
        item.billed.amount = rounder.amount_of(&item);
        sink(item)
    })?;
    for (earlier, terms) in corrected_in(month, closed) {
        if !terms.is_final && terms.tariff.as_ref() != Some(&tariff) {
            corrections(context, &within(terms.window), earlier, &mapping, sink)?;
        }
    }
    Ok(exempt_ms)
}

/// What `month` would bill today, less all that has been billed for it.
fn corrections(
    context: &Context,
    filter: &Filter,
    month: Month,
    mapping: &Mapping,
    sink: Sink,
) -> Result<()> {
    let (mut billed, mut rounder) = (BTreeMap::<ItemKey, Item>::new(), Rounder::default());
    statements::read(context.db, "usage_period", month, &mut |item| {
        if filter.admits(context.viewer, &item) {
            // So that the month and its corrections together are rounded only once.
            rounder.amount_of(&item);
            billed
                .entry(item.key.clone())
                .and_modify(|known| known.billed.add(&item.billed))
                .or_insert(item);
        }
        Ok(())
    })?;
    // A correction goes to whoever paid, even if the mapping has changed since.
    let mut correct = |item: Item, change: Option<Billed>| {
        let Some(billed) = change else { return Ok(()) };
        let mut item = Item { corrects: Some(month), billed, ..item };
        item.billed.amount = rounder.amount_of(&item);
        sink(item)
    };
    usage_items(context, filter, mapping, &mut |now| {
        let before = billed.remove(&now.key);
        let change =
            now.billed.beyond(&before.as_ref().map(|item| item.billed).unwrap_or_default());
        correct(before.unwrap_or(now), change)
    })?;
    billed.into_values().try_for_each(|gone| {
        let change = Billed::default().beyond(&gone.billed);
        correct(gone, change)
    })
}

/// An item for each run and GPU type in the filter's window, priced but not rounded.
fn usage_items(context: &Context, filter: &Filter, mapping: &Mapping, sink: Sink) -> Result<u64> {
    let (mut pricer, mut exempt_ms) = (Pricer::new(context), 0);
    scan(context, filter, Scope::default(), |run| {
        let Some((first, _)) = run.rows.first() else { return Ok(ControlFlow::Continue(())) };
        if pricer.is_exempt(&Dims::of(run, first, false))? {
            exempt_ms += run.usage_in(filter.window).unwrap_or_default().allocated_ms;
            return Ok(ControlFlow::Continue(()));
        }
        let mut by_type: BTreeMap<Option<String>, Billed> = BTreeMap::new();
        for row in run.ledger() {
            if let Some(usage) = row.usage.clip(row.span, filter.window) {
                let billed = Billed::new(
                    usage,
                    pricer.charge(&Dims::of(run, row, false), row, filter.window)?,
                );
                by_type.entry(context.db.maybe_text(row.gpu_type)?).or_default().add(&billed);
            }
        }
        let summary = runs::by_id(context.db, run.at.run)?.into_summary(None, None);
        let job = &summary.job;
        for (gpu_type, billed) in by_type {
            let (cluster, account) = (job.cluster.clone(), job.account.clone());
            sink(Item {
                key: ItemKey {
                    start_s: job.start_s,
                    cluster,
                    job_id_raw: job.job_id,
                    account,
                    gpu_type,
                },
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
            })?;
        }
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(exempt_ms)
}
