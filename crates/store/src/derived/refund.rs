//! Finds the runs that a refund is for and what they owe, and whether an earlier refund still fits.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use gpuacct_billing::bill::{Item, ItemKey};
use gpuacct_billing::closing::Level;
use gpuacct_billing::credit::{Credit, Refunded, owed_by_run, refund_parts};
use gpuacct_billing::mapping::Mapping;
use gpuacct_protocol::query::{Filter, Viewer};
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::millis::DAY_MS;
use gpuacct_units::period::{Month, Window};

use super::context::Context;
use super::corrections;
use super::run_items::{RunItems, WithoutRate};
use super::scan::{ScannedRun, Scope, scan};
use crate::error::{Error, Result};
use crate::tables::{credits, prunable, statements};

const MAX_RUNS: usize = 10_000;
/// Runs under one id that lie further apart than this may be different jobs, since ids wrap.
const MAX_PAUSE_MS: i64 = 14 * DAY_MS;

fn span(run: &ScannedRun) -> Window {
    Window { start_ms: run.at.start_ms, end_ms: run.end_ms }
}

/// What a job is refunded.
pub struct Refund {
    pub parts: Vec<Refunded>,
    pub wckey: Option<String>,
}

/// The refund of the runs that `filter` selects, without those that are refunded already.
pub fn refund(context: &Context, id: JobId, filter: &Filter) -> Result<Refund> {
    let refuse = |why: &str| Error::Request(format!("job {id} {why}"));
    let mapping = context.site.mapping()?;
    let runs = runs_of_one_job(context, filter, &refuse)?;
    let runs = without_refunded(context, runs, &mapping, &refuse)?;
    let wckey = context.db.maybe_text(runs[0].wckey)?;
    Ok(Refund { parts: parts_for(context, id, &runs, &mapping)?, wckey })
}

/// Whether a refund, which is a fixed amount, no longer fits its job's record, price or payer.
/// A job that has been pruned, or whose price is unknown today, cannot be compared.
fn is_outdated(context: &Context, credit: &Credit, mapping: &Mapping) -> Result<bool> {
    let db = context.db;
    let id = credit.job_id.as_ref().and_then(|id| id.parse::<JobId>().ok());
    let life = credit.refunded.iter().map(|part| part.run).reduce(Window::hull);
    let Some((id, life)) = id.zip(life) else { return Ok(false) };
    if !credit.is_comparable(&context.scheme()?, prunable::pruned_before(db)?) {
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
    let wckey = db.maybe_text(runs.first().and_then(|run| run.wckey))?;
    if credit.moves_to_wrong_payer(wckey.as_deref(), &context.scheme()?, mapping) {
        return Ok(true);
    }
    match parts_for(context, id, &runs, mapping) {
        Ok(parts) => Ok(!credit.gives_the_same_as(&parts)),
        Err(Error::NoPrice(_)) => Ok(false),
        Err(error) => Err(error),
    }
}

/// The outdated refunds and transfers that have a part which the viewer's `filter` selects.
///
/// Each takes a look at its job. So unless `is_thorough`, it leaves out those whose months are all
/// closed and unchanged, since the last close has checked them.
pub fn outdated(context: &Context, filter: &Filter, is_thorough: bool) -> Result<Vec<Credit>> {
    let Context { db, site, viewer, .. } = context;
    let wanted = filter.predicate(viewer);
    let mut credits = credits::of_jobs(db)?;
    credits.retain(|it| it.stands() && it.refunded.iter().any(|part| wanted.holds_for(&part.item)));
    if credits.is_empty() {
        return Ok(credits);
    }
    let (everything, mapping) = (Context::new(db, site, &Viewer::Everything), site.mapping()?);
    let closed = context.closed()?;
    let mut settled = BTreeSet::new();
    for &month in closed.0.keys().filter(|_| !is_thorough) {
        settled.extend((!corrections::may_be_pending(context, month)?).then_some(month));
    }
    let mut found = Vec::new();
    for credit in credits {
        let is_checked = closed.terms(credit.month).is_some()
            && credit.refunded.iter().all(|part| settled.contains(&part.usage_month));
        if !is_checked && is_outdated(&everything, &credit, &mapping)? {
            found.push(credit);
        }
    }
    Ok(found)
}

/// What some runs of one job cost today, by month and payer.
fn parts_for(
    context: &Context,
    id: JobId,
    runs: &[ScannedRun],
    mapping: &Mapping,
) -> Result<Vec<Refunded>> {
    let rows = runs.iter().flat_map(|run| run.ledger());
    let Some(life) = rows.map(|row| row.span).reduce(Window::hull) else { return Ok(vec![]) };

    let scheme = context.scheme()?;
    let mut all = Vec::new();
    for month in scheme.months_of(life) {
        all.extend(owed(context, runs, month, mapping)?);
    }
    refund_parts(&scheme, all).map_err(|why| Error::NoPrice(format!("job {id} {why}")))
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
    let mut earlier = None;
    for run in runs {
        let (cluster, job_id) = (context.db.text(run.cluster)?, run.identity.id().to_string());
        match credits
            .iter()
            .find(|it| it.refunds(&cluster, &job_id, run.identity.job_id_raw, span(&run)))
        {
            Some(credit) => earlier = Some(credit),
            None => left.push(run),
        }
    }
    let Some(earlier) = earlier.filter(|_| left.is_empty()) else { return Ok(left) };
    let number = earlier.number;
    Err(refuse(&match earlier.moved_to() {
        Some(to) => format!(
            "was moved to {to} by credit {number}; first run `gpuacct credit --reverse {number}`"
        ),
        None => format!("is refunded already, by credit {number}"),
    }))
}

/// An item for each run with usage in a month, with the month and the run's span.
fn owed(
    context: &Context,
    runs: &[ScannedRun],
    month: Month,
    mapping: &Mapping,
) -> Result<Vec<(Month, Window, Item)>> {
    let (db, scheme) = (context.db, context.scheme()?);
    let is_closed = scheme.closed.terms(month).is_some();
    let without_rate = if is_closed { WithoutRate::LeaveUnknown } else { WithoutRate::Fail };
    let mut pricer = RunItems::new(context, mapping, without_rate)?;
    let cluster = db.text(runs[0].cluster)?;
    let spans: BTreeMap<_, _> = runs
        .iter()
        .map(|run| ((run.at.start_ms / 1000, run.identity.job_id_raw), span(run)))
        .collect();
    let span_of = |key: &ItemKey| {
        spans.get(&(key.start_s, key.job_id_raw)).filter(|_| key.cluster == cluster)
    };

    let mut billed = Vec::new();
    let starts_s: Vec<_> = spans.keys().map(|&(start_s, _)| start_s..start_s + 1).collect();
    statements::billed_for(db, month, Level::Runs, Some(&starts_s), &mut |item| {
        if item.kind.is_usage() && span_of(&item.key).is_some() {
            billed.push(item);
        }
        Ok(())
    })?;
    let has_changed = |start_s: &i64| starts_s.iter().any(|range| range.start == *start_s);
    let is_corrected =
        !scheme.is_final(month) || statements::changed_starts_s(db, month)?.iter().any(has_changed);
    let mut today = is_corrected.then(Vec::new);
    if let Some(today) = &mut today {
        for run in runs {
            pricer.of_run(run, scheme.window(month), &mut |_, item| {
                today.push(item);
                Ok(())
            })?;
        }
    }
    let with_span = |item: Item| Some((month, *span_of(&item.key)?, item));
    Ok(owed_by_run(billed, today).filter_map(with_span).collect())
}
