//! A month's statement: worked out while it is open, and read back once it is closed.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use foldhash::HashMap;
use gpuacct_billing::bill::{Billed, By, Item, ItemKey, Lines, RunningSum};
use gpuacct_billing::mapping::Mapping;
use gpuacct_units::period::{Month, Window};

use super::cells::{Dim, Dims};
use super::corrections::corrections;
use super::pricer::Pricer;
use super::scan::{Among, Scope, scan};
use super::totals::Totals;
use super::{Chargeback, Context, Filter, Site, Statement, Viewer, within_limit};
use crate::names::Db;
use crate::statements::{self, Closed, Grain};
use crate::{Error, Result, runs};

/// A statement in detail comes in pages of this many lines.
const PAGE_LINES: usize = 50_000;
/// Within an account and a GPU type, money is handed out user by user, and then job by job.
const LOT_DIMS: [Dim; 4] = [Dim::Account, Dim::GpuType, Dim::User, Dim::Wckey];

pub(super) type Sink<'a> = &'a mut dyn FnMut(Item) -> Result<()>;

pub(super) fn chargeback(context: &Context, question: &Chargeback) -> Result<Statement> {
    let Chargeback { filter, month, by, in_detail, after } = question;
    let Context { db, site, viewer, .. } = context;
    let filter =
        &Filter { states: vec![], nodes: vec![], job_ids: vec![], names: vec![], ..filter.clone() };
    let mut lines = Lines::new(
        &by[..by.len().min(5)],
        *in_detail,
        after.clone(),
        if *in_detail { PAGE_LINES } else { usize::MAX },
    );
    let mut add = |item| within_limit(lines.add(item));
    let closed = statements::all(db)?;
    let is_by_payer = !by.contains(&By::User) && **viewer == Viewer::Everything;
    let of_accounts =
        Filter { window: filter.window, accounts: filter.accounts.clone(), ..Filter::default() };
    let grain = match in_detail {
        true => Grain::Runs,
        false if is_by_payer && *filter == of_accounts => Grain::Payers,
        false => Grain::Owners,
    };
    let (terms, exempt_ms) = match closed.get(month) {
        Some(terms) => {
            let wanted = filter.predicate(viewer);
            let mut add = |item| if wanted.holds_for(&item) { add(item) } else { Ok(()) };
            statements::issued_in(db, *month, grain, &mut add)?;
            (terms.clone(), 0)
        }
        None => (
            Closed::now(site, *month, &closed),
            open_items(context, filter, *month, &closed, grain, &mut add)?,
        ),
    };
    let (lines, unmapped_accounts, has_more) = lines.finish();
    let mut windows: BTreeMap<_, _> =
        closed.range(..month).map(|(month, terms)| (*month, terms.window)).collect();
    windows.insert(*month, terms.window);
    Ok(Statement {
        windows,
        lines,
        has_more,
        unmapped_accounts,
        exempt_ms,
        currency: terms.currency,
        provider: terms.provider,
    })
}

/// Returns whether it was open until now.
pub(crate) fn close(db: &Db, site: &Site, month: Month, now_ms: i64) -> Result<bool> {
    let (context, closed) = (Context::new(db, site, &Viewer::Everything), statements::all(db)?);
    let terms = Closed::now(site, month, &closed);
    if closed.contains_key(&month) {
        return Ok(false);
    } else if now_ms < terms.window.end_ms {
        return Err(Error::Request(format!("{month} is not over, so it cannot be closed yet")));
    }
    let mut writer = statements::Writer::begin(db, month, &terms)?;
    open_items(&context, &Filter::default(), month, &closed, Grain::Runs, &mut |item| {
        writer.add(item)
    })?;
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
    grain: Grain,
    sink: Sink,
) -> Result<u64> {
    let mapping = context.site.mapping()?;
    let within = |window: Window| Filter { window, ..filter.clone() };
    let own = within(Closed::now(context.site, month, closed).window);
    // Without a mapping, the payer is the account.
    let tells_users = grain != Grain::Payers || context.site.billing.has_mapping();
    let (lots, exempt_ms) =
        lots(context, &own, &mapping, &LOT_DIMS[..if tells_users { 4 } else { 2 }])?;

    let (mut starts, mut sum, mut last) = (HashMap::default(), RunningSum::default(), None);
    for (dims, mut lot) in lots {
        let place = Some(dims.keep(Dims::mask(LOT_DIMS[..2].iter().copied())));
        if std::mem::replace(&mut last, place) != place {
            sum = RunningSum::default();
        }
        starts.insert(dims, sum);
        lot.billed.amount = lot.billed.cost.map(|cost| sum.add(cost));
        if grain != Grain::Runs {
            sink(lot)?;
        }
    }
    if grain == Grain::Runs {
        let mask = Dims::mask(LOT_DIMS);
        run_items(context, &own, Among::All, &mapping, &mut |dims, mut item| {
            item.billed.amount =
                item.billed.cost.map(|cost| starts.entry(dims.keep(mask)).or_default().add(cost));
            sink(item)
        })?;
    }
    for (earlier, terms) in corrected_in(month, closed).filter(|(_, terms)| !terms.is_final) {
        let is_repriced = terms.tariff != context.site.tariff();
        corrections(context, &within(terms.window), earlier, is_repriced, &mapping, sink)?;
    }
    Ok(exempt_ms)
}

/// An item for each value of `dims`, priced but not rounded, in the order of their names. Also the
/// GPU time that is exempt.
fn lots(
    context: &Context,
    filter: &Filter,
    mapping: &Mapping,
    dims: &[Dim],
) -> Result<(Vec<(Dims, Item)>, u64)> {
    let (mut pricer, mask) = (Pricer::new(context), Dims::mask(dims.iter().copied()));
    let mut totals = Totals::new(context, filter, None, dims.iter().copied().chain(pricer.dims()))?;
    let (mut sums, mut exempt_ms) = (HashMap::<Dims, Billed>::default(), 0);
    for piece in pricer.pieces(filter.window) {
        for (dims, tally) in totals.of(piece)? {
            let usage = tally.usage;
            if pricer.is_exempt(&dims)? {
                exempt_ms += usage.allocated_ms;
                continue;
            }
            let cost = pricer.cost(
                &dims,
                usage.allocated_ms,
                usage.energy_mj.unwrap_or(0),
                piece.start_ms,
            )?;
            if cost.is_none() && pricer.has_rates() {
                // This fails, and names the first day without a rate.
                run_items(
                    context,
                    &Filter { window: piece, ..filter.clone() },
                    Among::All,
                    mapping,
                    &mut |_, _| Ok(()),
                )?;
            }
            sums.entry(dims.keep(mask)).or_default().add(&Billed::new(usage, cost));
        }
    }
    let mut lots = Vec::with_capacity(sums.len());
    for (dims, billed) in sums {
        let [account, gpu_type, user, wckey] =
            LOT_DIMS.map(|dim| context.db.maybe_text(dims.label(dim)));
        let (key, user, wckey) = (
            ItemKey { account: account?, gpu_type: gpu_type?, ..ItemKey::default() },
            user?,
            wckey?,
        );
        let payer = mapping.payer(key.account.as_deref(), user.as_deref(), wckey.as_deref());
        lots.push((dims, Box::new(Item { key, user, payer, billed, ..Item::default() }), wckey));
    }
    lots.sort_unstable_by(|a, b| (&a.1.key, &a.1.user, &a.2).cmp(&(&b.1.key, &b.1.user, &b.2)));
    Ok((lots.into_iter().map(|(dims, item, _)| (dims, *item)).collect(), exempt_ms))
}

/// An item for each run and GPU type in the filter's window, priced but not rounded.
pub(super) fn run_items(
    context: &Context,
    filter: &Filter,
    among: Among,
    mapping: &Mapping,
    sink: &mut dyn FnMut(Dims, Item) -> Result<()>,
) -> Result<()> {
    let mut pricer = Pricer::new(context);
    scan(context, filter, Scope { among, ..Scope::default() }, |run| {
        let mut by_type: BTreeMap<Option<String>, (Dims, Billed)> = BTreeMap::new();
        for row in run.ledger() {
            let dims = Dims::of(run, row, false);
            if let Some(usage) = row.usage.clip(row.span, filter.window)
                && !pricer.is_exempt(&dims)?
            {
                let (_, sum) = by_type
                    .entry(context.db.maybe_text(row.gpu_type)?)
                    .or_insert((dims, Billed::default()));
                sum.add(&Billed::new(usage, pricer.charge(&dims, row, filter.window)?));
            }
        }
        let summary = runs::by_id(context.db, run.at.run)?.into_summary(None, None);
        let job = &summary.job;
        for (gpu_type, (dims, billed)) in by_type {
            let (cluster, account) = (job.cluster.clone(), job.account.clone());
            let item = Item {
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
            };
            sink(dims, item)?;
        }
        Ok(ControlFlow::Continue(()))
    })
}
