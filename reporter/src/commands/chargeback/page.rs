//! Asks for all that the projects' statement pages show.

use anyhow::Result;
use gpuacct_billing::bill::By;
use gpuacct_billing::mapping::Project;
use gpuacct_pages::Links;
use gpuacct_pages::statement::{Contents, Pages, TrendMonth, UseByMonth};
use gpuacct_protocol::query::{
    Budgets, Chargeback, Dimension, Filter, Projects, PrunedBefore, Report,
};
use gpuacct_units::period::{Month, Span};

use super::fetch::{Fetched, Summary};
use super::gaps::Gaps;
use crate::app::App;
use crate::messages::note;
use crate::output::privacy::Privacy;

const TREND_MONTHS: usize = 12;

/// The statements of all the projects that `question` covers, as one file.
pub fn html(question: Chargeback, span: &Span, app: &App) -> Result<String> {
    let filter = question.filter.clone();
    let mapped = or_noted(app.backend.ask(Projects { now: app.clock.now() }));
    let (pages, summary, gaps) = with_gaps(question, span, mapped, app)?;
    gaps.print(&summary, &filter, span, app)?;
    Ok(pages.render(&pages.projects, &app.page_context(Links::default()))?)
}

/// The pages for mail, which needs the mapping's addresses. The question says what they cover.
pub fn ask(question: Chargeback, span: &Span, app: &App) -> Result<Pages> {
    let mapped = app.backend.ask(Projects { now: app.clock.now() })?;
    Ok(with_gaps(question, span, Some(mapped), app)?.0)
}

/// An answer that only a part of the page needs.
fn or_noted<T>(answer: Result<T>) -> Option<T> {
    answer.inspect_err(|error| note(format_args!("the page lacks a part: {error:#}"))).ok()
}

/// `mapped` is none if the mapping cannot be read, which a closed month can do without.
fn with_gaps(
    question: Chargeback,
    span: &Span,
    mapped: Option<Vec<Project>>,
    app: &App,
) -> Result<(Pages, Summary, Gaps)> {
    let backend = &app.backend;
    let lines_by = |keys: &[By], is_explained| {
        let question =
            Chargeback { by: [&[By::Project], keys].concat(), is_explained, ..question.clone() };
        Fetched::ask(&question, span, backend)?.merged(backend, |_| {})
    };
    let (by_account, summary) = lines_by(&[By::Account, By::CostCentre], true)?;
    let gaps = Gaps::ask(&summary, &question.filter, app)?;
    let used = || -> Result<_> {
        let filter = Filter { window: span.window(&app.clock.zone), ..question.filter.clone() };
        let groups =
            backend.ask(Report { filter, by: vec![Dimension::Project, Dimension::Month] })?.groups;
        Ok(UseByMonth::new(groups, backend.ask(PrunedBefore {})?.0))
    };
    let contents = Contents {
        span: span.clone(),
        used: mapped.is_some().then(used).transpose()?,
        has_open_months: !summary.open_months.is_empty(),
        has_unpriced_usage: !summary.unpriced_months.is_empty() || summary.unpriced_ms > 0,
        has_outdated_refunds: !gaps.outdated_refunds.is_empty(),
        pruned: gaps.pruned.clone(),
        unmapped_accounts: summary.unmapped_accounts.clone(),
        exempt_ms: gaps.exempt_ms.clone(),
        unknown_shares: gaps.unknown_shares.clone(),
        provider: summary.provider.clone(),
        currency: summary.currency.clone(),
        by_account,
        by_user: lines_by(&[By::User], false)?.0,
        trend: trend(&question, span.last, app),
        mapped: mapped.unwrap_or_default(),
        balances: or_noted(backend.ask(Budgets { accounts: vec![], now: app.clock.now() })),
        partial: Privacy::of(&question.filter, backend)?.sentence(),
        filter: question.filter,
    };
    Ok((Pages::new(contents, &app.page_context(Links::default())), summary, gaps))
}

fn trend(question: &Chargeback, last: Month, app: &App) -> Vec<TrendMonth> {
    let last = last.min(Month::of(app.clock.today()));
    let first = (1..TREND_MONTHS).fold(last, |month, _| month.previous());
    let ask = |month| {
        let question = Chargeback { month, by: vec![By::Project], ..question.clone() };
        TrendMonth::new(month, app.backend.ask(question).ok())
    };
    first.onwards().take(TREND_MONTHS).map(ask).collect()
}
