//! The pages that only the web view has: a user's jobs, and their projects.

use anyhow::Result;
use askama::Template;
use gpuacct_protocol::query::{
    Budgets, Depth, Dimension, Filter, Group, JobList, ListedRun, Report, Viewer,
};
use gpuacct_units::period::Window;

use crate::app::App;
use crate::args::filters::caller;
use crate::clock::{Clock, DAY_MS};
use crate::commands::budget::wording;
use crate::output::html::links::Links;
use crate::output::html::table::HtmlTable;
use crate::output::html::{self, words};
use crate::output::{Field, common_fields};

/// The most jobs in a table. The user's dashboard lists more.
const MAX_JOBS: u32 = 50;
/// What went wrong follows the job's name, so that a phone shows both at once.
const JOB_COLUMNS: [&str; 10] = [
    "job_id",
    "name",
    "gpu_util_percent",
    "findings",
    "state",
    "start",
    "elapsed_seconds",
    "gpu_hours",
    "cost",
    "account",
];
const ACCOUNT_COLUMNS: [&str; 7] =
    ["account", "project", "gpu_hours", "cost", "gpu_util_percent", "jobs", "energy_kwh"];

#[derive(Template)]
#[template(path = "web.html")]
pub struct Page<'a> {
    title: &'a str,
    about: String,
    made: String,
    links: &'a Links,
    sections: Vec<Section>,
    /// The words and the address of a link at the end.
    onward: Option<(&'static str, String)>,
}

struct Section {
    heading: &'static str,
    sentences: Vec<String>,
    table: Option<HtmlTable>,
}

impl<'a> Page<'a> {
    pub fn new(title: &'a str, about: String, clock: &Clock, links: &'a Links) -> Self {
        Self { title, about, made: html::made(clock), links, sections: vec![], onward: None }
    }

    pub fn html(&self) -> Result<String> {
        Ok(self.render()?)
    }
}

fn period_in_words(filter: &Filter, clock: &Clock) -> String {
    let end_ms = filter.window.end_ms.min(clock.now_ms).max(filter.window.start_ms + 1);
    words::span(Window { end_ms, ..filter.window }, &clock.zone)
}

pub fn jobs(of_period: Filter, app: &App, links: &Links) -> Result<String> {
    let me = caller();
    let name = me.name.clone().unwrap_or(me.uid.to_string());
    let about = format!("The GPU jobs of {name}, {}.", period_in_words(&of_period, &app.clock));
    let mut page = Page::new("My jobs", about, &app.clock, links);

    let own = Filter { owner: Some(me), ..of_period };
    let running = Filter {
        window: Window { start_ms: app.clock.now_ms - DAY_MS, ..Window::ALL_TIME },
        states: vec!["RUNNING".into(), "SUSPENDED".into()],
        ..own.clone()
    };
    for (heading, filter, if_none) in [
        ("Running now", running, "No GPU job of yours is running."),
        ("Recent jobs", own, "You ran no GPU job in this period."),
    ] {
        let mut rows = app.backend.last_of(JobList::new(filter, Depth::Findings), MAX_JOBS)?;
        rows.reverse();
        let is_cut = rows.len() >= MAX_JOBS as usize;
        let remark = if rows.is_empty() {
            Some(if_none.into())
        } else {
            is_cut.then(|| format!("These are the latest {MAX_JOBS}."))
        };
        let table = (!rows.is_empty()).then(|| job_table(&rows, app, links));
        page.sections.push(Section { heading, sentences: Vec::from_iter(remark), table });
    }
    page.onward = links.dashboard(None, Some(&name)).map(|href| ("My totals and waste", href));
    page.html()
}

fn job_table(rows: &[ListedRun], app: &App, links: &Links) -> HtmlTable {
    let of_run = common_fields::run(&app.pricing).into_iter();
    let meanings = |row: &ListedRun| {
        Vec::from_iter(row.findings.unwrap_or_default().iter().map(words::meaning)).join(". ")
    };
    let of_run = of_run.map(|field| field.within(|row: &ListedRun| Some(&row.run)));
    let fields = Vec::from_iter(of_run.chain([Field::new("findings", "Findings", meanings)]));
    let of_jobs = rows.iter().map(|row| links.job(row.run.id()));
    let of_accounts =
        rows.iter().map(|row| links.dashboard(Some(row.run.job.account.as_ref()?), None));
    HtmlTable::new(&fields, &JOB_COLUMNS, rows, rows.len(), app)
        .leading_with(|_| true)
        .with_links("job_id", of_jobs.clone())
        .with_links("name", of_jobs)
        .with_links("account", of_accounts)
}

pub fn projects(of_period: Filter, app: &App, links: &Links) -> Result<String> {
    let about = format!(
        "GPU use {}, and the awards as they stand now.",
        period_in_words(&of_period, &app.clock)
    );
    let mut page = Page::new("My projects", about, &app.clock, links);
    let used = |filter: Filter| -> Result<_> {
        let mut groups = app
            .backend
            .ask(Report { filter, by: vec![Dimension::Account, Dimension::Project] })?
            .groups;
        groups.sort_by_key(|group| std::cmp::Reverse(group.usage.allocated_ms));
        Ok(groups)
    };
    let own = used(Filter { owner: Some(caller()), ..of_period.clone() })?;
    let viewer = app.backend.viewer()?;
    let whole = match &viewer {
        Viewer::Everything => used(of_period)?,
        Viewer::User { accounts, .. } if accounts.is_empty() => vec![],
        Viewer::User { accounts, .. } => used(Filter { accounts: accounts.clone(), ..of_period })?,
    };

    let today = app.clock.today();
    let balances = app.backend.ask(Budgets { accounts: vec![], now: app.clock.now() })?;
    let current = balances.iter().filter(|balance| balance.award.until >= today);
    let mut sentences =
        Vec::from_iter(current.map(|it| wording::sentence(it, today, &app.pricing)));
    sentences.extend(
        sentences.is_empty().then(|| "No account that you may see has a current award.".into()),
    );
    page.sections.push(Section { heading: "Budgets", sentences, table: None });
    for (heading, groups) in
        [("Your own use", own), ("Everyone's use, in the accounts that you oversee", whole)]
    {
        let table = (!groups.is_empty()).then(|| account_table(&groups, app, links));
        page.sections.extend(table.map(|table| Section {
            heading,
            sentences: vec![],
            table: Some(table),
        }));
    }
    page.html()
}

fn account_table(groups: &[Group], app: &App, links: &Links) -> HtmlTable {
    let mut fields = common_fields::group(&app.pricing);
    fields.push(Field::new("account", "Account", |group: &Group| group.keys[0].clone()));
    fields.push(Field::new("project", "Project", |group: &Group| group.keys[1].clone()));
    let hrefs = groups.iter().map(|group| links.dashboard(Some(group.keys[0].as_ref()?), None));
    HtmlTable::new(&fields, &ACCOUNT_COLUMNS, groups, groups.len(), app)
        .with_links("account", hrefs)
}
