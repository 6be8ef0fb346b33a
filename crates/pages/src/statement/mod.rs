//! A statement that a project's leader can read and print.
//!
//! [`Pages::new`] sorts the [`Contents`] by project, and puts each one's figures into words. The
//! pages are then rendered all in one file, or one at a time for mail.

mod charges;
mod energy;

use std::collections::{BTreeMap, BTreeSet};

use askama::{Result, Template};
use gpuacct_billing::bill::{Billed, StatementLine};
use gpuacct_billing::budget::Balance;
use gpuacct_billing::mapping::Project;
use gpuacct_protocol::query::Filter;
use gpuacct_protocol::query::{Statement, UnknownShare};
use gpuacct_units::millis::HOUR_MS;
use gpuacct_units::name::Name;
use gpuacct_units::period::{Month, Span};
use gpuacct_units::text;
use gpuacct_view::pricing::Pricing;
use gpuacct_view::{budget, numbers, prices, scope};
use rust_decimal::Decimal;

use self::charges::ChargeRow;
use self::energy::EnergyTable;
pub use self::energy::UseByMonth;
use crate::context::{Context, Frame};
use crate::html::parts::Figure;
use crate::links::Links;

/// Stands for a name that a job lacks.
const UNKNOWN: &str = "(unknown)";

/// The answers that the statements show. A line's first key is its project.
pub struct Contents {
    pub span: Span,
    pub filter: Filter,
    /// A warning that the page's maker may see only part of what was asked for.
    pub partial: Option<String>,
    pub provider: String,
    pub currency: Option<String>,
    pub has_open_months: bool,
    pub has_unpriced_usage: bool,
    pub has_outdated_refunds: bool,
    /// A warning that an open month has lost jobs to a prune.
    pub pruned: Option<String>,
    pub unmapped_accounts: BTreeSet<Option<String>>,
    /// The GPU time that is left out for its jobs' state, by project.
    pub exempt_ms: BTreeMap<Option<String>, u64>,
    pub unknown_shares: Vec<UnknownShare>,
    /// By project, account and cost centre, with their charges.
    pub by_account: Vec<StatementLine>,
    /// By project and user.
    pub by_user: Vec<StatementLine>,
    /// The oldest month comes first.
    pub trend: Vec<TrendMonth>,
    /// The projects of the mapping.
    pub mapped: Vec<Project>,
    /// None if the awards cannot be read.
    pub balances: Option<Vec<Balance>>,
    /// None if the mapping cannot be read.
    pub used: Option<UseByMonth>,
}

/// One or more projects' statements, as one file.
#[derive(Template)]
#[template(path = "statement.html")]
struct StatementPage<'a> {
    title: String,
    frame: Frame,
    links: Links,
    pages: &'a Pages,
    projects: &'a [ProjectPage],
    /// The GPU-hours and the amount of several projects together.
    grand_total: Option<(String, String)>,
}

/// The statements of all the projects that a question covers.
pub struct Pages {
    period: String,
    provider: String,
    currency: Option<String>,
    /// What the reader must know before trusting the total.
    warnings: Vec<String>,
    has_open_months: bool,
    pub projects: Vec<ProjectPage>,
}

#[derive(Default)]
pub struct ProjectPage {
    pub name: String,
    pub emails: Vec<String>,
    leaders: String,
    cost_centres: String,
    billed: Billed,
    pub total: String,
    pub gpu_hours: String,
    figures: Vec<Figure>,
    charges: Vec<ChargeRow>,
    has_rounding: bool,
    /// What its charges leave out. These name nothing of another project.
    pub notes: Vec<String>,
    users: Vec<Bar>,
    trend: Vec<Bar>,
    energy: Option<EnergyTable>,
    /// A sentence for each award.
    pub budgets: Vec<String>,
}

/// A row of a table, with a bar for its size.
struct Bar {
    name: String,
    percent: f64,
    gpu_hours: String,
    amount: String,
}

/// What a bar shows of some lines.
#[derive(Clone, Copy)]
struct Size {
    gpu_ms: i64,
    amount: Option<Decimal>,
}

impl Size {
    fn of(&Billed { gpu_ms, amount, .. }: &Billed) -> Self {
        Self { gpu_ms, amount }
    }
}

fn hours(gpu_ms: i64) -> String {
    signed(gpu_ms < 0, &text::amount(gpu_ms.abs() as f64 / HOUR_MS as f64))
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
    name_or_unknown(line.key.keys.get(at).and_then(Option::as_ref))
}

fn name_or_unknown(name: Option<&impl ToString>) -> String {
    name.map_or(UNKNOWN.into(), ToString::to_string)
}

/// Groups lines by their first key, which is the project.
fn by_project(lines: Vec<StatementLine>) -> BTreeMap<String, Vec<StatementLine>> {
    let mut projects = BTreeMap::<_, Vec<_>>::new();
    for line in lines {
        // Most projects have few lines, and a line is large.
        projects.entry(name_at(&line, 0)).or_insert_with(|| Vec::with_capacity(1)).push(line);
    }
    projects
}

fn sum<'a>(lines: impl IntoIterator<Item = &'a StatementLine>) -> Billed {
    let mut total = Billed::default();
    lines.into_iter().for_each(|line| total.add(&line.billed));
    total
}

/// Bars whose length is the GPU time. A row without sums is unknown.
fn bars(rows: Vec<(String, Option<Size>, Option<String>)>) -> Vec<Bar> {
    let most_ms = rows.iter().filter_map(|row| Some(row.1?.gpu_ms)).max().unwrap_or(0).max(1);
    let bar = |(name, billed, currency): (String, Option<Size>, _)| Bar {
        name,
        percent: billed.map_or(0.0, |it| 100.0 * it.gpu_ms.max(0) as f64 / most_ms as f64),
        gpu_hours: text::or_unknown(billed, |it| hours(it.gpu_ms)),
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
    bars(
        users
            .into_iter()
            .map(|(name, sum)| (name, Some(Size::of(&sum)), currency.clone()))
            .collect(),
    )
}

/// One month of the trend. It has no sums if its statement cannot be made, as before the first rate.
pub struct TrendMonth {
    month: Month,
    currency: Option<String>,
    sums: Option<BTreeMap<String, Size>>,
}

impl TrendMonth {
    /// `statement` is by project.
    pub fn new(month: Month, statement: Option<Statement>) -> Self {
        let currency = statement.as_ref().and_then(|it| it.currency.clone());
        let sums = statement.map(|it| by_project(it.lines).into_iter());
        let sums =
            sums.map(|all| all.map(|(name, lines)| (name, Size::of(&sum(&lines)))).collect());
        Self { month, currency, sums }
    }
}

/// The sums of a project that has no lines.
fn nothing(pricing: &Pricing) -> Billed {
    Billed {
        amount: pricing.has_rates.then(|| pricing.decimals.round(Decimal::ZERO)),
        ..Billed::default()
    }
}

/// The trend of one project, from its first month with anything to show.
fn trend_bars(months: &[TrendMonth], project: &str, context: &Context) -> Vec<Bar> {
    let nothing = Size::of(&nothing(context.pricing));
    let is_blank = |it: &&TrendMonth| it.sums.as_ref().is_none_or(|all| !all.contains_key(project));
    let row = |it: &TrendMonth| {
        let billed = it.sums.as_ref().map(|all| *all.get(project).unwrap_or(&nothing));
        (it.month.to_string(), billed, it.currency.clone())
    };
    bars(months.iter().skip_while(is_blank).map(row).collect())
}

/// What a project's `lines` leave out.
fn notes(
    project: &str,
    lines: &[StatementLine],
    shares: &[&UnknownShare],
    contents: &Contents,
    pricing: &Pricing,
) -> Vec<String> {
    let key = (project != UNKNOWN).then(|| project.to_owned());
    let mut notes = Vec::new();
    let unmeasured_ms = u64::try_from(sum(lines).unmeasured_ms).unwrap_or(0);
    if pricing.bills_energy && unmeasured_ms >= 1000 {
        let hours = text::gpu_hours(unmeasured_ms);
        notes.push(format!(
            "Energy was not measured for {hours}, so no energy is billed for those hours."
        ));
    }
    if let Some(&exempt_ms) = contents.exempt_ms.get(&key) {
        notes
            .push(format!("{} of jobs in exempt states are left out.", text::gpu_hours(exempt_ms)));
    }
    notes.extend(
        UnknownShare::describe(shares.iter().copied())
            .map(|jobs| format!("Nothing is billed for {jobs}.")),
    );
    // An account that the mapping lacks is a project of its own.
    if contents.unmapped_accounts.contains(&key) {
        notes.push(format!("The account {project} is not in the mapping of accounts to payers."));
    }
    notes
}

impl Pages {
    pub fn new(mut contents: Contents, context: &Context) -> Self {
        let users = by_project(std::mem::take(&mut contents.by_user));
        let mut lines_by_project = by_project(std::mem::take(&mut contents.by_account));
        let mut shares = BTreeMap::<_, Vec<_>>::new();
        for share in &contents.unknown_shares {
            let project = name_or_unknown(share.project.as_ref());
            lines_by_project.entry(project.clone()).or_default();
            shares.entry(project).or_default().push(share);
        }
        let Contents { filter, currency, trend, mapped, balances, .. } = &contents;
        let today = context.clock.today();

        let mapped = BTreeMap::from_iter(mapped.iter().map(|it| (&it.name, it)));
        // An account's budget belongs to its own project, and not to a guest's.
        let mut by_payer = BTreeMap::<&str, Vec<_>>::new();
        let mut unmapped = BTreeMap::<&Name, Vec<_>>::new();
        for balance in
            balances.iter().flatten().filter(|it| it.award.until >= contents.span.first.first_day())
        {
            match &balance.project {
                Some(project) => by_payer.entry(project).or_default().push(balance),
                None => unmapped.entry(&balance.award.account).or_default().push(balance),
            }
        }

        let mut projects = Vec::new();
        for (name, lines) in lines_by_project {
            let mapped = mapped.get(&name).copied().cloned().unwrap_or_default();
            // An account without a row is its own project, but a mapped one can have its name.
            let is_billed_here = lines.iter().any(|it| Name::same(&name, &name_at(it, 1)));
            let of_account = unmapped.get(&Name::new(&name)).filter(|_| is_billed_here);
            let own = by_payer.get(&*name).into_iter().chain(of_account).flatten();
            let total = if lines.is_empty() { nothing(context.pricing) } else { sum(&lines) };
            let mut page = ProjectPage {
                emails: mapped.emails,
                leaders: mapped.leaders.join(", "),
                total: with_currency(total.amount, currency),
                gpu_hours: hours(total.gpu_ms),
                cost_centres: charges::cost_centres(&lines).join(", "),
                billed: total,
                energy: contents
                    .used
                    .as_ref()
                    .and_then(|it| it.table(&name, &contents.span, context)),
                charges: charges::rows(&lines),
                has_rounding: lines.iter().filter_map(prices::rounding).any(|it| !it.is_zero()),
                notes: notes(
                    &name,
                    &lines,
                    shares.get(&name).map_or(&[], |all| all),
                    &contents,
                    context.pricing,
                ),
                users: user_bars(users.get(&name).map_or(&[], |all| all), currency),
                trend: trend_bars(trend, &name, context),
                budgets: own.map(|it| budget::sentence(it, today, context.pricing)).collect(),
                ..ProjectPage::default()
            };
            page.figures = vec![
                Figure::new("To pay", Some(page.total.clone()), None),
                Figure::new("GPU-hours", Some(page.gpu_hours.clone()), None),
                Figure::efficiency(&total.usage),
            ];
            projects.push(ProjectPage { name, ..page });
        }

        let mut warnings = Vec::from_iter(contents.partial.clone());
        // Choosing projects leaves each page whole.
        let projects_only = Filter { projects: filter.projects.clone(), ..Filter::default() };
        if projects.is_empty() || *filter != (Filter { window: filter.window, ..projects_only }) {
            warnings
                .push(format!("It covers jobs {}.", scope::describe(filter, &context.clock.zone)));
        }
        if contents.has_open_months {
            warnings
                .push("This is a draft: the period is not closed, and can still change.".into());
        }
        if contents.has_unpriced_usage {
            warnings.push("Some usage has no price, and is not in the amounts.".into());
        }
        if contents.has_outdated_refunds {
            warnings.push(
                "A job has changed since it was refunded or moved, so an amount may be wrong."
                    .into(),
            );
        }
        warnings.extend(contents.pruned.clone());
        if balances.is_none() {
            warnings.push("Budgets are left out, because the awards could not be read.".into());
        }
        if contents.used.is_none() {
            warnings.push(
                "Leaders and energy are left out, because the list of payers could not be read."
                    .into(),
            );
        }
        let Contents { span, provider, currency, has_open_months, .. } = contents;
        Self { period: span.name, provider, currency, warnings, has_open_months, projects }
    }

    /// The page of some of the projects.
    pub fn render(&self, projects: &[ProjectPage], context: &Context) -> Result<String> {
        let title = format!("GPU statement for {}", self.period);
        let links = context.links.clone();
        let frame = match self.has_open_months {
            true => Frame::new(context),
            false => Frame::with_warnings(context.warnings.clone(), context.clock),
        };
        let mut all = Billed::default();
        projects.iter().for_each(|project| all.add(&project.billed));
        let grand_total = (projects.len() > 1)
            .then(|| (hours(all.gpu_ms), with_currency(all.amount, &self.currency)));
        StatementPage { title, frame, links, pages: self, projects, grand_total }.render()
    }
}
