//! Works out what a refund of a job gives back, and whether an earlier refund still fits its job.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use gpuacct_billing::bill::{Billed, Item, ItemKey};
use gpuacct_billing::closing::Level;
use gpuacct_billing::corrections::Comparison;
use gpuacct_billing::credit::{Credit, Refunded};
use gpuacct_billing::mapping::Mapping;
use gpuacct_billing::rounding::RunningSum;
use gpuacct_protocol::query::Filter;
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::millis::DAY_MS;
use gpuacct_units::period::{Month, Window};

use crate::derived::context::Context;
use crate::derived::run_items::{RunItems, WithoutRate};
use crate::derived::scan::{ScannedRun, Scope, scan};
use crate::error::{Error, Result};
use crate::tables::{credits, statements};

const MAX_RUNS: usize = 10_000;
/// Runs under one id that lie further apart than this may be different jobs, since ids wrap.
const MAX_PAUSE_MS: i64 = 14 * DAY_MS;

fn span(run: &ScannedRun) -> Window {
    Window { start_ms: run.at.start_ms, end_ms: run.end_ms }
}

/// The parts of a refund of the runs that `filter` selects, without those that are refunded already.
pub fn refund(context: &Context, id: JobId, filter: &Filter) -> Result<Vec<Refunded>> {
    let refuse = |why: &str| Error::Request(format!("job {id} {why}"));
    let mapping = context.site.mapping()?;
    let runs = runs_of_one_job(context, filter, &refuse)?;
    let runs = without_refunded(context, runs, &mapping, &refuse)?;
    let parts = parts_for(context, id, &runs, &mapping)?;
    if parts.iter().all(|part| part.item.billed.amount.is_some_and(|amount| amount.is_zero())) {
        return Err(refuse("cost nothing, so there is nothing to refund"));
    }
    Ok(parts)
}

/// Whether a refund no longer fits its job, because the job's record, price or payer has changed.
/// A job that has been pruned, or whose price is unknown today, cannot be compared.
pub fn is_outdated(context: &Context, credit: &Credit, mapping: &Mapping) -> Result<bool> {
    let Context { db, site, .. } = context;
    let closed = context.closed()?;
    let is_final = |part: &Refunded| closed.terms(part.usage_month).is_some_and(|it| it.is_final);
    let id = credit.job_id.as_ref().and_then(|id| id.parse::<JobId>().ok());
    let life = credit.refunded.iter().map(|part| part.run).reduce(Window::hull);
    let Some((id, life)) = id.zip(life) else { return Ok(false) };
    if !credit.stands()
        || !credit.is_in(site.billing.currency.as_deref())
        || credit.refunded.iter().any(is_final)
    {
        return Ok(false);
    }
    let window =
        Window { start_ms: life.start_ms - MAX_PAUSE_MS, end_ms: life.end_ms + MAX_PAUSE_MS };
    let filter = Filter { job_ids: vec![id], window, ..Filter::default() };
    let mut runs = Vec::new();
    scan(context, &filter, Scope { with_identity: true, ..Scope::default() }, |run| {
        let (cluster, job_id) = (db.text(run.cluster)?, run.identity.id().to_string());
        if credit.refunds(&cluster, &job_id, run.identity.job_id_raw, span(run)) {
            runs.push(run.clone());
        }
        Ok(ControlFlow::Continue(()))
    })?;
    match parts_for(context, id, &runs, mapping) {
        Ok(parts) => Ok(!credit.gives_the_same_as(&parts)),
        Err(Error::NoPrice(_)) => Ok(false),
        Err(error) => Err(error),
    }
}

/// What some runs of one job cost today, by month and payer.
fn parts_for(
    context: &Context,
    id: JobId,
    runs: &[ScannedRun],
    mapping: &Mapping,
) -> Result<Vec<Refunded>> {
    let refuse = |why: &str| Error::NoPrice(format!("job {id} {why}"));
    let Context { site, .. } = context;
    let rows = runs.iter().flat_map(|run| run.ledger());
    let Some(life) = rows.map(|row| row.span).reduce(Window::hull) else { return Ok(vec![]) };

    let closed = context.closed()?;
    let mut sum = RunningSum::new(site.billing.decimals());
    let mut parts = Vec::new();
    let first = Month::of(site.zone.local(life.start_ms).date()).previous();
    for usage_month in first.onwards() {
        let window = closed.window(usage_month, &site.zone);
        if window.start_ms > life.end_ms {
            break;
        }
        for (run, mut item) in owed(context, runs, usage_month, mapping)? {
            if !site.can_price(usage_month, closed) {
                return Err(refuse(
                    "was billed in another currency; credit its account with --amount",
                ));
            }
            let cost = item
                .billed
                .cost
                .ok_or_else(|| refuse("has no price, so there is nothing to refund"))?;
            let gpu_ms = item.billed.gpu_ms;
            item.billed = Billed::of_amount(sum.add(cost));
            parts.push(Refunded { item, run, usage_month, gpu_ms });
        }
    }
    Ok(parts)
}

fn runs_of_one_job(
    context: &Context,
    filter: &Filter,
    refuse: &dyn Fn(&str) -> Error,
) -> Result<Vec<ScannedRun>> {
    let mut runs: Vec<ScannedRun> = Vec::new();
    let mut reached_ms = i64::MAX - MAX_PAUSE_MS;
    scan(context, filter, Scope { with_identity: true, ..Scope::default() }, |run| {
        let first = runs.first().unwrap_or(run);
        let is_other_user = first.user.zip(run.user).is_some_and(|(a, b)| a != b);
        let is_far =
            filter.window == Window::ALL_TIME && run.at.start_ms > reached_ms + MAX_PAUSE_MS;
        if run.cluster != first.cluster {
            return Err(refuse("is on several clusters; choose one with -M"));
        } else if is_other_user || is_far {
            return Err(refuse("may be several jobs, since ids are reused; choose with -S and -E"));
        } else if run.is_open {
            return Err(refuse("has not ended, so its cost is not final; try again when it has"));
        } else if runs.len() == MAX_RUNS {
            return Err(refuse(&format!("has over {MAX_RUNS} runs; choose fewer with -S and -E")));
        }
        reached_ms = if runs.is_empty() { run.end_ms } else { reached_ms.max(run.end_ms) };
        runs.push(run.clone());
        Ok(ControlFlow::Continue(()))
    })?;
    if runs.is_empty() { Err(refuse("was not found; see `gpuacct jobs`")) } else { Ok(runs) }
}

/// Leaves out the runs that an earlier refund covers. It fails if none is left.
fn without_refunded(
    context: &Context,
    runs: Vec<ScannedRun>,
    mapping: &Mapping,
    refuse: &dyn Fn(&str) -> Error,
) -> Result<Vec<ScannedRun>> {
    let credits = credits::all(context.db)?;
    // A run whose times or cluster have been corrected is not recognised, so any refund under one
    // of these ids must first be seen to fit.
    let ids = runs.iter().map(|run| run.identity.id().to_string()).collect::<BTreeSet<_>>();
    let raw_ids = runs.iter().map(|run| run.identity.job_id_raw).collect::<BTreeSet<_>>();
    let is_namesake =
        |it: &Refunded| ids.contains(&it.item.job_id) || raw_ids.contains(&it.item.key.job_id_raw);
    for credit in credits.iter().filter(|credit| credit.refunded.iter().any(is_namesake)) {
        if is_outdated(context, credit, mapping)? {
            let number = credit.number;
            return Err(refuse(&format!(
                "has changed since credit {number} refunded it; first run `gpuacct credit --reverse {number}`"
            )));
        }
    }
    let mut left = Vec::new();
    let mut earlier = 0;
    for run in runs {
        let (cluster, job_id) = (context.db.text(run.cluster)?, run.identity.id().to_string());
        match credits
            .iter()
            .find(|it| it.refunds(&cluster, &job_id, run.identity.job_id_raw, span(&run)))
        {
            Some(credit) => earlier = credit.number,
            None => left.push(run),
        }
    }
    if left.is_empty() {
        Err(refuse(&format!("is refunded already, by credit {earlier}")))
    } else {
        Ok(left)
    }
}

/// An item for each run with usage in a month, with the run's span. In a closed month it is what
/// was billed, together with the corrections that are on their way.
fn owed(
    context: &Context,
    runs: &[ScannedRun],
    month: Month,
    mapping: &Mapping,
) -> Result<Vec<(Window, Item)>> {
    let Context { db, site, .. } = context;
    let closed = context.closed()?;
    let terms = closed.terms(month);
    let without_rate = if terms.is_some() { WithoutRate::LeaveUnknown } else { WithoutRate::Fail };
    let mut pricer = RunItems::new(context, mapping, without_rate)?;
    let cluster = db.text(runs[0].cluster)?;
    let spans: BTreeMap<_, _> = runs
        .iter()
        .map(|run| ((run.at.start_ms / 1000, run.identity.job_id_raw), span(run)))
        .collect();
    let span_of = |key: &ItemKey| {
        spans.get(&(key.start_s, key.job_id_raw)).filter(|_| key.cluster == cluster)
    };

    let mut items = Vec::new();
    let mut comparison = Comparison::default();
    let starts_s: Vec<_> = spans.keys().map(|&(start_s, _)| start_s..start_s + 1).collect();
    statements::billed_for(db, month, Level::Runs, Some(&starts_s), &mut |item| {
        if item.kind.is_usage() && span_of(&item.key).is_some() {
            items.push(item.clone());
            comparison.add_billed(item);
        }
        Ok(())
    })?;
    if !terms.is_some_and(|terms| terms.is_final) {
        for run in runs {
            pricer.of_run(run, closed.window(month, &site.zone), &mut |_, today| {
                items.extend(comparison.difference(today));
                Ok(())
            })?;
        }
        items.extend(comparison.into_refunds());
    }

    let mut by_run = BTreeMap::<ItemKey, Item>::new();
    for item in items {
        let key = ItemKey { gpu_type: None, ..item.key.clone() };
        let billed = item.billed;
        let (kind, charges) = Default::default();
        let empty = Item {
            key: key.clone(),
            billed: Billed::default(),
            corrects: None,
            kind,
            charges,
            ..item
        };
        by_run.entry(key).or_insert(empty).billed.add(&billed);
    }
    // What has moved to another account adds up to nothing.
    let is_nothing = |item: &Item| item.billed.beyond(&Billed::default()).is_none();
    let with_span = |item: Item| Some((*span_of(&item.key)?, item));
    Ok(by_run.into_values().filter(|item| !is_nothing(item)).filter_map(with_span).collect())
}
