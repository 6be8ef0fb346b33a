//! Checks the names that the asker has typed.

use std::collections::{BTreeMap, HashSet};

use gpuacct_billing::mapping::{JobNames, Mapping, is_listed};
use gpuacct_protocol::query::{Filter, NameUsage, TypedName, Viewer};
use gpuacct_units::known::{self, Kind, Known};
use gpuacct_units::name::Name;
use gpuacct_units::period::Window;
use rusqlite::params_from_iter;
use time::Date;

use super::cards;
use super::checker::{Checker, Mistaken, Rule};
use super::own::own_names;
use crate::derived::context::Context;
use crate::error::Result;
use crate::tables::condition::Bindings;
use crate::tables::known_names;

/// The most names that a search of the runs keeps, to suggest one from.
pub const MAX_KEPT: usize = 10_000;

pub fn check(checker: &mut Checker, typed: &[TypedName], window: Window) -> Result<()> {
    let context = checker.context;
    let mut by_kind = BTreeMap::<_, Vec<_>>::new();
    typed.iter().for_each(|it| by_kind.entry(it.kind).or_default().push(it));
    for (kind, typed) in by_kind {
        let (known, why) = match (kind, context.viewer) {
            (Kind::Card, _) => {
                cards::check(checker, &typed, window)?;
                continue;
            }
            (Kind::Program, _) => {
                let known = own_names(context, &typed, window)?;
                (known, "is the main program of no job in this period")
            }
            (Kind::JobName, _) => {
                let known = own_names(context, &typed, window)?;
                (known, "no job in this period has")
            }
            (Kind::Project, Viewer::Everything) => (projects(checker)?, "pays for no account"),
            (_, Viewer::Everything) => {
                check_with_slurm(checker, &typed)?;
                continue;
            }
            (_, Viewer::User { .. }) => {
                let known = known_to_user(context, kind)?;
                let known = of_visible_runs(context, &typed, known, Window::ALL_TIME)?;
                (known, "no stored job that you may see has")
            }
        };
        for missing in missing(&typed, &known) {
            checker.add(None, false, || {
                let meant = (kind == Kind::Project).then(|| project_of(&missing.name, context));
                let meant = meant.flatten().filter(|project| known.has(project));
                let nearest = || known::nearest(&missing.name, known.names());
                missing.mention().mistake(why, meant.as_deref().or_else(nearest))
            });
        }
    }
    Ok(())
}

fn rule(typed: &TypedName) -> Rule {
    let is_payer = typed.usage == NameUsage::Payer;
    Rule {
        topic: None,
        mistaken: if is_payer { Mistaken::IfLikely } else { Mistaken::Always },
        case_counts: typed.usage == NameUsage::Exact
            && [Kind::User, Kind::Node].contains(&typed.kind),
        covers_sub_accounts: typed.usage != NameUsage::Exact,
    }
}

/// The names, all of one kind, that are not known.
fn missing<'a>(typed: &[&'a TypedName], known: &Known) -> Vec<&'a TypedName> {
    let mut missing = typed.to_vec();
    missing.retain(|it| !rule(it).finds(&it.name, known));
    if missing.first().is_some_and(|it| it.kind == Kind::Project) {
        // The command line cuts a name at its commas.
        let listed = Vec::from_iter(typed.iter().map(|it| it.name.clone()));
        let cut = known.names().filter(|name| name.contains(',') && is_listed(name, &listed));
        let parts = Known::from_iter(cut.flat_map(|name| name.split(',')));
        missing.retain(|it| !parts.has(&it.name));
    }
    missing
}

fn check_with_slurm(checker: &mut Checker, typed: &[&TypedName]) -> Result<()> {
    let site = checker.context.site;
    let is_mapped = |name| site.mapping().is_ok_and(|mapping| mapping.knows(name));
    let mut to_check =
        typed.iter().filter(|it| it.usage != NameUsage::Payer || !is_mapped(&it.name));
    to_check.try_for_each(|it| checker.check(it.mention(), rule(it)))
}

/// The projects of the mapping and of the closed months, and the accounts that are their own.
fn projects(checker: &mut Checker) -> Result<Known> {
    let Context { db, site, .. } = checker.context;
    let mapping = site.mapping()?;
    let mut known = Known::from_iter(mapping.projects(Date::MAX).into_iter().map(|it| it.name));
    for account in checker.stored(Kind::Account)?.names().chain(checker.credited()?.names()) {
        known.extend(projects_of(JobNames::of_account(Some(account)), &mapping));
    }
    let sql = "SELECT DISTINCT project FROM statement_line WHERE project IS NOT NULL";
    known.extend(db.all(sql, [], |row| row.get::<_, String>(0))?);
    Ok(known)
}

/// The project of an account whose budget the viewer may see. It is often typed in its place.
fn project_of(account: &str, context: &Context) -> Option<String> {
    let mapping = context.site.mapping().ok().filter(|_| context.viewer.sees_budget_of(account))?;
    let projects = projects_of(JobNames::of_account(Some(account)), &mapping);
    projects.into_iter().find(|project| !Name::same(project, account))
}

/// The projects that pay for a job on any day.
fn projects_of(job: JobNames, mapping: &Mapping) -> Vec<String> {
    let days = mapping.changes_of(job.account).iter().chain([&Date::MIN]);
    days.filter_map(|&day| mapping.payer(job, day).project).collect()
}

/// What an ordinary user knows of without any job.
fn known_to_user(context: &Context, kind: Kind) -> Result<Known> {
    let mut known = known_names::of_cards(context.db, kind)?;
    let Viewer::User { person, accounts, member_of } = context.viewer else { return Ok(known) };
    let own_accounts = accounts.iter().chain(member_of);
    match kind {
        Kind::User => known.extend(person.name.iter().chain([&person.uid.to_string()])),
        Kind::Account => known.extend(own_accounts),
        Kind::Project => {
            let mapping = context.site.mapping()?;
            for account in own_accounts {
                known.extend(projects_of(JobNames::of_account(Some(account)), &mapping));
            }
        }
        _ => {}
    }
    Ok(known)
}

/// Adds the names of the runs that the viewer may see, from the latest back until none is missing.
fn of_visible_runs(
    context: &Context,
    typed: &[&TypedName],
    mut known: Known,
    window: Window,
) -> Result<Known> {
    let Context { db, site, viewer, .. } = context;
    let kind = typed[0].kind;
    let mut wanted = Known::from_iter(missing(typed, &known).iter().map(|it| &it.name));
    let label = |column| format!("(SELECT text FROM label WHERE id = {column})");
    let columns = match kind {
        _ if wanted.is_empty() => return Ok(known),
        Kind::User => vec![label("run.user"), "CAST(run.uid AS TEXT)".into()],
        Kind::Account => vec![label("run.account")],
        Kind::Partition => vec![label("run.partition")],
        Kind::Qos => vec![label("run.qos")],
        Kind::Cluster => vec![label("run.cluster")],
        Kind::Node => vec![label("ledger.node")],
        Kind::Project => ["run.account", "run.user", "run.wckey", "run.cluster"].map(label).into(),
        _ => return Ok(known),
    };
    let mapping = if kind == Kind::Project { Some(site.mapping()?) } else { None };
    let mut bindings = Bindings::default();
    let sql = format!(
        "SELECT DISTINCT {} FROM run {} WHERE {} AND run.start_ms < {} AND +run.end_ms > {}
         ORDER BY run.start_ms DESC",
        columns.join(", "),
        if kind == Kind::Node { "CROSS JOIN ledger ON ledger.run = run.id" } else { "" },
        bindings.condition(&Filter::default().predicate(viewer)),
        bindings.bind(window.end_ms),
        bindings.bind(window.start_ms),
    );
    let mut statement = db.prepare(&sql)?;
    let mut rows = statement.query(params_from_iter(&bindings.values))?;
    let mut met = HashSet::new();
    while let Some(row) = rows.next()? {
        let cells = (0..columns.len()).map(|at| row.get::<_, Option<String>>(at));
        let cells = cells.collect::<Result<Vec<_>, _>>()?;
        let names = match mapping.as_ref().zip(cells.first_chunk()) {
            Some((mapping, job)) => projects_of(JobNames::of(job), mapping),
            None => cells.into_iter().flatten().collect(),
        };
        for name in names {
            let is_wanted = wanted.has(&name);
            if is_wanted || met.len() < MAX_KEPT && met.insert(name.clone()) {
                known.add(&name);
            }
            if is_wanted {
                wanted = Known::from_iter(missing(typed, &known).iter().map(|it| &it.name));
            }
        }
        if wanted.is_empty() {
            break;
        }
    }
    Ok(known)
}
