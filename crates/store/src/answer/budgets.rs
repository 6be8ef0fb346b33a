//! Feeds billing's tracker of awards with usage, credits and allowances.

use std::ops::RangeInclusive;

use foldhash::HashMap;
use gpuacct_billing::budget::{Balance, Spent, Tracker, Unknown};
use gpuacct_billing::mapping::{Mapping, Project};
use gpuacct_protocol::query::{
    Attribute, Budgets, Coordinates, Filter, JobBudgets, OtherColumns, Viewer,
};
use gpuacct_units::millis::WallMs;
use gpuacct_units::name::Name;
use gpuacct_units::period::{Month, Window};
use time::Date;

use crate::derived::allowances::allowances;
use crate::derived::context::Context;
use crate::derived::pricer::Pricer;
use crate::derived::totals::Totals;
use crate::derived::{refund, unknown_shares};
use crate::error::{Error, Result};
use crate::tables::{credits, prunable};

/// A longer list of accounts costs more to test than leaving the other accounts out saves.
const MAX_LISTED_ACCOUNTS: usize = 200;

/// `accounts` as a filter's list, which may allow more than those.
fn listed(accounts: &[String]) -> &[String] {
    if accounts.len() <= MAX_LISTED_ACCOUNTS { accounts } else { &[] }
}

pub fn other_columns(Context { site, .. }: &Context, table: OtherColumns) -> Result<Vec<String>> {
    Ok(match table {
        OtherColumns::OfMapping => site.mapping()?.other_columns().into(),
        OtherColumns::OfAwards => site.awards()?.other_columns,
    })
}

/// The projects with an account whose budget the viewer may see.
pub fn projects(context: &Context, now: WallMs) -> Result<Vec<Project>> {
    let mut projects = context.site.mapping()?.projects(context.site.zone.local(now.0).date());
    if *context.viewer != Viewer::Everything {
        for project in &mut projects {
            project.accounts.retain(|account| context.viewer.sees_budget_of(account));
        }
        projects.retain(|project| !project.accounts.is_empty());
    }
    Ok(projects)
}

/// The answer depends on the mapping alone. A name that it lacks is taken as an account, so that a
/// project of others cannot be told from one that does not exist.
pub fn coordinates(context: &Context, Coordinates { projects }: &Coordinates) -> Result<bool> {
    let mapping = context.site.mapping()?;
    let mapped = mapping.projects(Date::MAX);
    let is_mapped = |name: &str| mapped.iter().any(|project| Name::same(&project.name, name));
    let accounts = mapping.jobs_of(projects).sets.into_iter().flat_map(|set| set.accounts);
    // A project's name is no account, unless a row says so.
    let accounts = accounts.filter(|name| mapping.knows(name) || !is_mapped(name));
    let filter = Filter { accounts: accounts.map(Into::into).collect(), ..Filter::default() };
    Ok(context.viewer.sees_all_of(&filter))
}

pub fn of_job(
    context: &Context,
    JobBudgets { account, cluster, now }: &JobBudgets,
) -> Result<Vec<Balance>> {
    let (account, here) = (Name::new(account), Name::new(cluster.as_deref().unwrap_or("")));
    let accounts = context.site.accounts.upwards(&account, &here).into_iter().map(Name::to_string);
    let mut found = balances(context, &Budgets { accounts: accounts.collect(), now: *now })?;
    let today = context.site.zone.local(now.0).date();
    found.retain(|it| {
        it.is_current(today)
            && it.award.cluster.as_ref().is_none_or(|own| cluster.is_none() || *own == here)
    });
    Ok(found)
}

pub fn balances(context: &Context, question: &Budgets) -> Result<Vec<Balance>> {
    let Context { db, site, viewer, .. } = context;
    let mut awards = site.awards()?.all;
    awards.retain(|award| {
        let is_it = |name: &String| award.account.is(name);
        let is_asked = question.accounts.is_empty() || question.accounts.iter().any(is_it);
        is_asked && viewer.sees_budget_of(&award.account)
    });
    if awards.is_empty() {
        return Ok(vec![]);
    }
    // Members may see their account's totals, which other people's jobs are part of.
    let everything = &Context::new(db, site, &Viewer::Everything);
    let mut tracker = Tracker::new(everything.scheme()?, awards, &site.accounts, question.now);
    add_usage(everything, &mut tracker)?;
    credits::all(db)?.iter().for_each(|credit| tracker.take_off_credit(credit));
    // A broken mapping must not hide the awards that do not depend on it.
    let mapping = site.mapping().ok();
    if mapping.is_some() {
        // Only who may see a credit is told of it.
        let filter = Filter { accounts: listed(&tracker.accounts()).into(), ..Filter::default() };
        let seen = filter.predicate(viewer);
        for credit in refund::outdated(context, &filter, false)? {
            tracker.doubt_refund(&credit, |part| seen.holds_for(&part.item));
        }
    }
    if let Some((accounts, months)) = tracker.allowances_wanted() {
        match &mapping {
            Some(mapping) => {
                match allowances(everything, listed(&accounts), months.clone(), mapping) {
                    Err(Error::NoPrice(_)) => {
                        add_allowances(everything, &accounts, &months, mapping, &mut tracker)?
                    }
                    found => {
                        found?.iter().for_each(|allowance| tracker.take_off_allowance(allowance))
                    }
                }
            }
            None => accounts.iter().for_each(|account| tracker.lack_allowances_of(account)),
        }
    }
    let mut balances = tracker.balances(prunable::pruned_before(db)?);
    let mapping = mapping.unwrap_or_default();
    for balance in &mut balances {
        let account = &balance.award.account;
        let day =
            site.zone.local(question.now.0).date().clamp(balance.award.from, balance.award.until);
        let payer = mapping.own_payer(account, balance.award.cluster.as_deref(), day);
        balance.project = payer.and_then(|payer| payer.project);
        balance.lacks_sub_accounts = site.accounts.is_unknown;
    }
    Ok(balances)
}

/// Takes the allowances of these accounts off. If a job has no price, it halves the list until it has
/// found that job's account, so that the others stay known.
fn add_allowances(
    context: &Context,
    accounts: &[String],
    months: &RangeInclusive<Month>,
    mapping: &Mapping,
    tracker: &mut Tracker,
) -> Result<()> {
    match (allowances(context, accounts, months.clone(), mapping), accounts) {
        (Err(Error::NoPrice(_)), [account]) => tracker.lack_allowances_of(account),
        (Err(Error::NoPrice(_)), _) => {
            for half in accounts.chunks(accounts.len().div_ceil(2)) {
                add_allowances(context, half, months, mapping, tracker)?;
            }
        }
        (found, _) => found?.iter().for_each(|allowance| tracker.take_off_allowance(allowance)),
    }
    Ok(())
}

/// Goes through time once, in pieces in which no price changes, and no award begins or ends.
fn add_usage(context: &Context, tracker: &mut Tracker) -> Result<()> {
    let filter = Filter {
        window: tracker.window(),
        accounts: listed(&tracker.accounts()).into(),
        ..Filter::default()
    };
    let mut pricer = Pricer::new(context)?;
    let kept_apart =
        pricer.attributes().into_iter().chain([Attribute::Account, Attribute::Cluster]);
    let mut totals = Totals::new(context, &filter, None, kept_apart)?;
    let Some(mut rest) = totals.window()? else { return Ok(()) };
    while rest.length_ms() > 0 {
        let piece = pricer.changes.first_piece(tracker.first_piece(rest));
        let mut by_account = HashMap::default();
        for (key, cell) in totals.of(piece)? {
            if !pricer.is_exempt(&key)? {
                let cost = pricer.usage_cost(&key, &cell.usage, piece)?;
                let spent = by_account
                    .entry((key.label(Attribute::Account), key.cluster()))
                    .or_insert(Spent::NOTHING);
                spent.add(cell.usage.allocated_ms as i64, cost);
                spent.unknown.add(Unknown::of_energy(cell.usage.energy_coverage()));
            }
        }
        for ((account, cluster), spent) in by_account {
            let (account, cluster) = (context.db.maybe_text(account)?, context.db.text(cluster)?);
            tracker.add_usage(account.as_deref(), &cluster, piece, spent);
        }
        rest.start_ms = piece.end_ms;
    }
    unknown_shares::each(context, &filter, |run| {
        let (account, cluster) =
            (context.db.maybe_text(run.account)?, context.db.text(run.cluster)?);
        let span = Window { start_ms: run.at.start_ms, end_ms: run.end_ms }.clamp(filter.window);
        let mut spent = Spent::NOTHING;
        spent.unknown = Unknown::SHARE;
        tracker.add_usage(account.as_deref(), &cluster, span, spent);
        Ok(())
    })
}
