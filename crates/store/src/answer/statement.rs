//! A month's statement: worked out while the month is open, and read back once it is closed.

use std::collections::{BTreeMap, BTreeSet};

use gpuacct_billing::bill::{By, Lines};
use gpuacct_billing::closing::Level;
use gpuacct_billing::mapping::is_listed;
use gpuacct_protocol::query::{
    Chargeback, Dimension, Filter, OutdatedRefund, OutdatedRefunds, Statement, Viewer,
};
use gpuacct_units::millis::GpuMs;

use crate::derived::context::{Context, within_limit};
use crate::derived::{open_month, refund};
use crate::error::{Error, Result};
use crate::exports::{Export, Exports};
use crate::sorted_lines::UnsortedLines;
use crate::tables::statements::{self, ItemSink};

/// A statement in detail is held in memory, and sent, this many lines at a time.
const PAGE_LINES: usize = if cfg!(test) { 16 } else { 4_000 };

/// The most columns of the mapping that a statement can show at once.
const MAX_COLUMNS: usize = 100;

fn cannot_sort(cause: std::io::Error) -> Error {
    Error::Request(format!(
        "cannot sort the statement: {cause}; make room in /var/tmp on the database's host, or set TMPDIR"
    ))
}

pub fn chargeback(
    context: &Context,
    question: &Chargeback,
    exports: &Exports,
) -> Result<Statement> {
    if let Some(export) = exports.take(context.viewer, question) {
        return next_page(context, question, export, exports);
    }
    let keys = &question.by[..question.by.len().min(Dimension::ON_STATEMENTS.len())];
    let columns = &question.columns;
    if columns.len() > MAX_COLUMNS {
        return Err(Error::Request(format!(
            "ask for at most {MAX_COLUMNS} columns of the mapping"
        )));
    }
    let mut lines = Lines::new(keys, question.in_detail, question.after.clone())
        .with_columns(columns)
        .explaining(question.is_explained);
    let mut on_disk: Option<UnsortedLines> = None;
    let mut corrected = BTreeSet::new();
    let mut has_reasons = false;
    let mut other_columns = BTreeSet::new();
    // Projects are chosen by each item's own payer, which a closed month keeps.
    let projects = &question.filter.projects;
    let mut statement = each_item(context, question, &mut |item| {
        corrected.extend(item.corrects);
        let is_asked = |project: &String| is_listed(project, projects);
        if !projects.is_empty() && !item.payer.project.as_ref().is_some_and(is_asked) {
            return Ok(());
        }
        has_reasons |= item.reason.is_some();
        for (name, _) in item.payer.other.iter().take_while(|_| !columns.is_empty()) {
            if !other_columns.contains(name) {
                other_columns.insert(name.to_owned());
            }
        }
        let count = lines.add(item);
        if question.in_detail && count == PAGE_LINES {
            let on_disk = match &mut on_disk {
                Some(on_disk) => on_disk,
                none => none.insert(UnsortedLines::new().map_err(cannot_sort)?),
            };
            on_disk.add(lines.drain()).map_err(cannot_sort)?;
        }
        within_limit(count)
    })?;
    statement.other_columns = other_columns;
    statement.prints_reasons &= has_reasons;
    let scheme = context.scheme()?;
    statement.windows.extend(corrected.into_iter().map(|month| (month, scheme.window(month))));
    let last = lines.into_page();
    statement.unmapped_accounts = last.unmapped_accounts;
    let Some(mut on_disk) = on_disk else {
        return Ok(Statement { lines: last.lines, ..statement });
    };
    let lines = on_disk.add(last.lines).and_then(|()| on_disk.sort()).map_err(cannot_sort)?;
    next_page(context, question, Export { statement, lines }, exports)
}

pub fn outdated_refunds(
    context: &Context,
    question: &OutdatedRefunds,
) -> Result<Vec<OutdatedRefund>> {
    let found = refund::outdated(context, &question.filter, question.is_thorough)?;
    Ok(found.into_iter().map(OutdatedRefund::from).collect())
}

fn next_page(
    context: &Context,
    question: &Chargeback,
    mut export: Export,
    exports: &Exports,
) -> Result<Statement> {
    let lines = export.lines.take(PAGE_LINES).map_err(cannot_sort)?;
    let page = Statement { lines, has_more: export.lines.has_more(), ..export.statement.clone() };
    if page.has_more {
        let after = page.lines.last().map(|line| line.key.clone());
        exports.keep(context.viewer, Chargeback { after, ..question.clone() }, export);
    }
    Ok(page)
}

/// Gives `sink` the statement's items, and returns the statement without any lines.
fn each_item(context: &Context, question: &Chargeback, sink: ItemSink) -> Result<Statement> {
    let &Chargeback { ref filter, month, ref by, in_detail, .. } = question;
    let Context { db, site, viewer, .. } = context;
    let filter = Filter {
        states: vec![],
        nodes: vec![],
        job_ids: vec![],
        names: vec![],
        projects: vec![],
        ..filter.clone()
    };
    let level = if in_detail { Level::Runs } else { coarsest_level(&filter, by, viewer) };
    let closed = context.closed()?;
    let mut exempt = GpuMs(0);
    let terms = if let Some(terms) = closed.terms(month) {
        let wanted = filter.predicate(viewer);
        statements::issued_in(db, month, level, &mut |item| {
            if wanted.holds_for(&item) { sink(item) } else { Ok(()) }
        })?;
        terms.clone()
    } else {
        exempt = open_month::items(context, &filter, month, level, &site.mapping()?, sink)?;
        context.scheme()?.terms_today(month)
    };

    Ok(Statement {
        windows: BTreeMap::from([(month, terms.window)]),
        lines: vec![],
        has_more: false,
        unmapped_accounts: vec![],
        other_columns: BTreeSet::new(),
        exempt,
        is_closed: closed.terms(month).is_some(),
        can_explain: terms.is_explained,
        prints_reasons: terms.prints_reasons,
        currency: terms.currency,
        provider: terms.provider,
    })
}

/// The coarsest subtotals that keep all that the question looks at.
fn coarsest_level(filter: &Filter, by: &[By], viewer: &Viewer) -> Level {
    let of_accounts =
        Filter { window: filter.window, accounts: filter.accounts.clone(), ..Filter::default() };
    let needs_owners =
        by.contains(&By::User) || *viewer != Viewer::Everything || *filter != of_accounts;
    if needs_owners { Level::Owners } else { Level::Payers }
}
