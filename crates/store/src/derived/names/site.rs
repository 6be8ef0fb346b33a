//! Checks the names that the site has written: in its prices, mapping, awards and exemptions.

use std::collections::{BTreeSet, HashSet};

use gpuacct_billing::closing::ClosedMonths;
use gpuacct_billing::mapping::Mapping;
use gpuacct_billing::mentions;
use gpuacct_protocol::query::Topic;
use gpuacct_units::known::{self, Kind, Known, Mention};
use time::Date;

use super::checker::{Checker, Mistaken, Rule};
use crate::error::Result;
use crate::tables::statements;

/// A price that begins after `last_day` is harmless. A file that cannot be read is passed over, since
/// whatever needs it says so.
pub fn check(checker: &mut Checker, topics: &BTreeSet<Topic>, last_day: Date) -> Result<()> {
    let site = checker.context.site;
    let no_months = ClosedMonths::default();
    let scheme = site.scheme(&no_months);
    let mut seen = HashSet::new();
    // A rate with two lists has each of its names many times.
    let is_new = |it: &(Mention, _)| seen.insert((it.0.kind, it.0.name.to_owned(), it.0.line));
    let in_prices = mentions::in_prices(&scheme).filter(is_new);
    let in_prices = in_prices.filter(|_| topics.contains(&Topic::Prices));
    let (classes, others): (Vec<_>, Vec<_>) = in_prices.partition(|it| it.0.kind == Kind::Class);
    let has_begun = |from: Option<Date>| from <= Some(last_day);
    for (mention, from) in others {
        let mistaken = if has_begun(from) { Mistaken::Always } else { Mistaken::Never };
        checker.check(mention, Rule::of(Topic::Prices, mistaken))?;
    }
    if topics.contains(&Topic::Findings) {
        for mention in site.rules.exempt.mentions("[findings]") {
            // Such an account covers its sub-accounts for `reclaim`.
            let rule = Rule::of(Topic::Findings, Mistaken::Always);
            checker.check(mention, Rule { covers_sub_accounts: true, ..rule })?;
        }
    }

    // The mapping gives jobs their classes, so their prices depend on all of it.
    let needs_mapping = topics.contains(&Topic::Mapping) || !classes.is_empty();
    let needs_awards = topics.contains(&Topic::Awards);
    let mapping = (needs_mapping || needs_awards).then(|| site.mapping().ok()).flatten();
    if let Some(mapping) = mapping.as_ref().filter(|_| needs_mapping) {
        let classes = Vec::from_iter(classes.into_iter().map(|(it, from)| (it, has_begun(from))));
        check_classes(checker, &classes, mapping)?;
        check_mapping(checker, mapping, last_day)?;
    }
    if needs_awards {
        check_awards(checker, &mapping.unwrap_or_default())?;
    }
    Ok(())
}

/// Holds the classes of the prices, each with whether it has begun, against those of the mapping.
fn check_classes(
    checker: &mut Checker,
    priced: &[(Mention, bool)],
    mapping: &Mapping,
) -> Result<()> {
    if priced.is_empty() {
        return Ok(());
    }
    let rows = || mapping.rows().iter().filter_map(mentions::class_of);
    let mut mapped = Known::from_iter(rows().map(|it| it.name));
    let has_mapping = checker.context.site.billing.has_mapping();
    if has_mapping && priced.iter().any(|(it, _)| !mapped.has(it.name)) {
        // A closed month keeps its classes, so their prices are still in use.
        for &month in checker.context.closed()?.0.keys() {
            mapped.extend(statements::classes(checker.context.db, month)?.names());
        }
    }
    for (mention, has_begun) in priced.iter().filter(|(it, _)| !mapped.has(it.name)) {
        checker.add(Some(Topic::Prices), !has_begun, || {
            let nearest = known::nearest(mention.name, mapped.names());
            mention.mistake("no row of the mapping has", nearest)
        });
    }
    // A class without a price of its own is usual, where it pays the general rate.
    let priced = Known::from_iter(priced.iter().map(|(it, _)| it.name));
    let mut seen = Known::default();
    for mention in rows().filter(|it| !priced.has(it.name)) {
        if !seen.has(mention.name) && checker.may_search() {
            seen.add(mention.name);
            let meant = priced.names().find(|name| known::is_misspelling(mention.name, name));
            let sentence = || mention.mistake("no price has", meant);
            checker.add(Some(Topic::Mapping), meant.is_none(), sentence);
        }
    }
    Ok(())
}

fn check_mapping(checker: &mut Checker, mapping: &Mapping, last_day: Date) -> Result<()> {
    let accounts = checker.stored(Kind::Account)?;
    let unmapped = Known::from_iter(accounts.names().filter(|it| !mapping.knows(it)));
    for row in mapping.rows() {
        let is_narrowed = mentions::in_row(row).count() > 1 || !row.days.is_always();
        // A plain row changes no bill if no job has its account, unless it was meant for an account
        // that now has no row. A mapping may well list accounts that have no GPU jobs.
        let matters = is_narrowed
            || !unmapped.is_empty()
                && !accounts.has(&row.account)
                && checker.may_search()
                && known::nearest(&row.account, unmapped.names()).is_some();
        let mistaken = if !matters || row.days.from > Some(last_day) {
            Mistaken::Never
        } else if row.days.last() < last_day {
            // What it names may have left Slurm since.
            Mistaken::IfMisspelt
        } else {
            Mistaken::IfLikely
        };
        for mention in mentions::in_row(row) {
            checker.check(mention, Rule::of(Topic::Mapping, mistaken))?;
        }
    }
    Ok(())
}

fn check_awards(checker: &mut Checker, mapping: &Mapping) -> Result<()> {
    let mut awards = checker.context.site.awards().unwrap_or_default().all;
    // A row with both hours and an amount makes two.
    awards.sort_by_key(|award| award.line);
    awards.dedup_by_key(|award| award.line);
    for mention in awards.iter().flat_map(mentions::in_award) {
        let is_mapped = mention.kind == Kind::Account && mapping.knows(mention.name);
        let mistaken = if is_mapped { Mistaken::IfLikely } else { Mistaken::Always };
        let rule = Rule { covers_sub_accounts: true, ..Rule::of(Topic::Awards, mistaken) };
        checker.check(mention, rule)?;
    }
    Ok(())
}
