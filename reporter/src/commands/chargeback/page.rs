//! A statement that a project's leader can read and print.

use std::collections::BTreeMap;

use anyhow::Result;
use askama::Template;
use gpuacct_billing::bill::{Billed, By, Kind, StatementLine};
use gpuacct_billing::budget::Balance;
use gpuacct_protocol::query::{Budgets, Chargeback, Filter, Projects};
use gpuacct_units::period::Month;
use gpuacct_units::text;
use rust_decimal::Decimal;

use super::fetch::Fetched;
use super::fields::MS_PER_HOUR;
use super::prices;
use super::span::Span;
use crate::app::App;
use crate::commands::budget::wording;
use crate::output::html::{self, links::Links, numbers, parts::Figure};
use crate::output::scope;

const TREND_MONTHS: usize = 12;

/// One or more projects' statements, as one file.
#[derive(Template)]
#[template(path = "statement.html")]
pub struct StatementPage<'a> {
    title: String,
    made: String,
    links: Links,
    pages: &'a Pages,
    projects: Vec<&'a ProjectPage>,
}

/// The statements of all the projects that a question covers.
pub struct Pages {
    period: String,
    provider: String,
    /// What the reader must know before trusting the total.
    warnings: Vec<String>,
    pub projects: Vec<ProjectPage>,
}

#[derive(Default)]
pub struct ProjectPage {
    pub name: String,
    pub emails: Vec<String>,
    leaders: String,
    pub total: String,
    pub gpu_hours: String,
    figures: Vec<Figure>,
    charges: Vec<ChargeRow>,
    users: Vec<Bar>,
    trend: Vec<Bar>,
    /// A sentence for each award.
    pub budgets: Vec<String>,
}

struct ChargeRow {
    account: String,
    what: String,
    calculations: Vec<String>,
    gpu_hours: String,
    amount: String,
}

/// A row of a table, with a bar for its size.
struct Bar {
    name: String,
    percent: f64,
    gpu_hours: String,
    amount: String,
}

fn hours(billed: &Billed) -> String {
    signed(billed.gpu_ms < 0, &text::amount(billed.gpu_ms.abs() as f64 / MS_PER_HOUR))
}

fn money(amount: Option<Decimal>) -> String {
    text::or_unknown(amount, |amount| signed(amount < Decimal::ZERO, &amount.abs().to_string()))
}

fn signed(is_negative: bool, number: &str) -> String {
    format!("{}{}", if is_negative { "−" } else { "" }, numbers::grouped(number))
}

fn with_currency(amount: Option<Decimal>, currency: &Option<String>) -> String {
    let currency = amount.and(currency.as_deref()).unwrap_or("");
    format!("{} {currency}", money(amount)).trim_end().into()
}

fn name_at(line: &StatementLine, at: usize) -> String {
    line.key.keys.get(at).cloned().flatten().unwrap_or("(unknown)".into())
}

/// Groups lines by their first key, which is the project.
fn by_project(lines: Vec<StatementLine>) -> BTreeMap<String, Vec<StatementLine>> {
    let mut projects = BTreeMap::<_, Vec<_>>::new();
    for line in lines {
        projects.entry(name_at(&line, 0)).or_default().push(line);
    }
    projects
}

fn sum<'a>(lines: impl IntoIterator<Item = &'a StatementLine>) -> Billed {
    let mut total = Billed::default();
    lines.into_iter().for_each(|line| total.add(&line.billed));
    total
}

impl ChargeRow {
    fn of(line: &StatementLine) -> Self {
        let StatementLine { key, billed, charges, .. } = line;
        let gpu_type = key.gpu_type.as_deref().unwrap_or("GPUs of unknown type");
        let what = match (&key.reason, key.kind) {
            // The config's lines mean nothing to a leader.
            (_, Kind::Allowance) => "Free allowance",
            (reason, _) => reason.as_deref().unwrap_or(gpu_type),
        };
        let corrects = key.corrects.map(|month| format!(", correction of {month}"));
        let charges = charges.explaining(billed.cost).unwrap_or_default();
        Self {
            account: name_at(line, 1),
            what: format!("{what}{}", corrects.unwrap_or_default()),
            calculations: charges
                .iter()
                .map(|it| prices::as_sum(it).replace(" x ", " × "))
                .collect(),
            gpu_hours: if key.kind.is_usage() { hours(billed) } else { String::new() },
            amount: money(billed.amount),
        }
    }
}

/// Bars whose length is the GPU time. A row without sums is unknown.
fn bars(rows: Vec<(String, Option<Billed>, Option<String>)>) -> Vec<Bar> {
    let most_ms = rows.iter().filter_map(|row| Some(row.1?.gpu_ms)).max().unwrap_or(0).max(1);
    let bar = |(name, billed, currency): (String, Option<Billed>, _)| Bar {
        name,
        percent: billed.map_or(0.0, |it| 100.0 * it.gpu_ms.max(0) as f64 / most_ms as f64),
        gpu_hours: text::or_unknown(billed.as_ref(), hours),
        amount: with_currency(billed.and_then(|it| it.amount), &currency),
    };
    rows.into_iter().map(bar).collect()
}

fn user_bars(lines: &[StatementLine], currency: &Option<String>) -> Vec<Bar> {
    let mut users = BTreeMap::<_, Billed>::new();
    for line in lines.iter().filter(|line| line.key.kind.is_usage()) {
        users.entry(name_at(line, 1)).or_default().add(&line.billed);
    }
    let mut users = Vec::from_iter(users);
    users.sort_by_key(|(_, billed)| std::cmp::Reverse((billed.amount, billed.gpu_ms)));
    bars(users.into_iter().map(|(name, sum)| (name, Some(sum), currency.clone())).collect())
}

/// One month of the trend. It has no sums if its statement cannot be made, as before the first rate.
struct TrendMonth {
    month: Month,
    currency: Option<String>,
    lines: Option<BTreeMap<String, Vec<StatementLine>>>,
}

fn trend(question: &Chargeback, last: Month, app: &App) -> Vec<TrendMonth> {
    let last = last.min(Month::of(app.clock.today()));
    let first = (1..TREND_MONTHS).fold(last, |month, _| month.previous());
    let ask = |month| {
        let question = Chargeback { month, by: vec![By::Project], ..question.clone() };
        let statement = app.backend.ask(question).ok();
        let currency = statement.as_ref().and_then(|it| it.currency.clone());
        TrendMonth { month, currency, lines: statement.map(|it| by_project(it.lines)) }
    };
    first.onwards().take(TREND_MONTHS).map(ask).collect()
}

/// The trend of one project, from its first month with anything to show.
fn trend_bars(months: &[TrendMonth], project: &str, app: &App) -> Vec<Bar> {
    let zero = app.pricing.has_rates.then(|| app.pricing.decimals.round(Decimal::ZERO));
    let nothing = Billed { amount: zero, ..Billed::default() };
    let is_blank =
        |it: &&TrendMonth| it.lines.as_ref().is_none_or(|all| !all.contains_key(project));
    let row = |it: &TrendMonth| {
        let billed = it.lines.as_ref().map(|all| all.get(project).map_or(nothing, sum));
        (it.month.to_string(), billed, it.currency.clone())
    };
    bars(months.iter().skip_while(is_blank).map(row).collect())
}

impl Pages {
    /// Asks for all that the pages show. The question says which projects and jobs they cover.
    pub fn ask(question: Chargeback, span: &Span, app: &App) -> Result<Self> {
        let backend = &app.backend;
        let lines_by = |key, is_explained| {
            let question =
                Chargeback { by: vec![By::Project, key], is_explained, ..question.clone() };
            Fetched::ask(&question, span, backend)?.merged(backend, |_| {})
        };
        let (lines, summary) = lines_by(By::Account, true)?;
        let users = by_project(lines_by(By::User, false)?.0);
        let trend = trend(&question, span.last, app);
        let mapped = backend.ask(Projects {})?;
        let balances = backend.ask(Budgets { accounts: vec![], now: app.clock.now() })?;
        let today = app.clock.today();

        let mut projects = Vec::new();
        for (name, lines) in by_project(lines) {
            let mapped = mapped.iter().find(|it| it.name == name).cloned().unwrap_or_default();
            // An account's budget belongs to its own project, and not to a guest's.
            let is_own = |Balance { award, .. }: &&Balance| {
                (mapped.accounts.contains(&award.account) || award.account.is(&name))
                    && award.until >= span.first.first_day()
            };
            let total = sum(&lines);
            let mut page = ProjectPage {
                emails: mapped.emails.iter().cloned().collect(),
                leaders: Vec::from_iter(mapped.leaders.iter().cloned()).join(", "),
                total: with_currency(total.amount, &summary.currency),
                gpu_hours: hours(&total),
                charges: lines.iter().map(ChargeRow::of).collect(),
                users: user_bars(users.get(&name).map_or(&[], |all| all), &summary.currency),
                trend: trend_bars(&trend, &name, app),
                budgets: balances
                    .iter()
                    .filter(is_own)
                    .map(|it| wording::sentence(it, today, &app.pricing))
                    .collect(),
                ..ProjectPage::default()
            };
            page.figures = vec![
                Figure::new("To pay", Some(page.total.clone()), None),
                Figure::new("GPU-hours", Some(page.gpu_hours.clone()), None),
                Figure::new(
                    "Efficiency",
                    total.usage.efficiency_percent().map(text::percent),
                    "of the time that was measured".to_owned(),
                ),
            ];
            projects.push(ProjectPage { name, ..page });
        }

        let mut warnings = Vec::from_iter(scope::partial(&question.filter, backend)?);
        if question.filter != (Filter { window: question.filter.window, ..Filter::default() }) {
            warnings.push(format!(
                "It covers jobs {}.",
                scope::describe(&question.filter, &app.clock.zone)
            ));
        }
        if !summary.open_months.is_empty() {
            warnings
                .push("This is a draft: the period is not closed, and can still change.".into());
        }
        if !summary.unpriced_months.is_empty() || summary.unpriced_ms > 0 {
            warnings.push("Some usage has no price, and is not in the amounts.".into());
        }
        Ok(Self { period: span.name.clone(), provider: summary.provider, warnings, projects })
    }

    pub fn all(&self, app: &App) -> StatementPage<'_> {
        self.of(self.projects.iter().collect(), app)
    }

    /// The page of some of the projects.
    pub fn of<'a>(&'a self, projects: Vec<&'a ProjectPage>, app: &App) -> StatementPage<'a> {
        let title = format!("GPU statement for {}", self.period);
        StatementPage {
            title,
            made: html::made(&app.clock),
            links: Links::default(),
            pages: self,
            projects,
        }
    }
}
