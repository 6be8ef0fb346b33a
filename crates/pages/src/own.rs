//! The pages that only the web view has: a user's jobs, and their projects.

use askama::{Result, Template};
use gpuacct_billing::budget::Balance;
use gpuacct_protocol::query::{Group, ListedRun};
use gpuacct_units::clock::Clock;
use gpuacct_units::period::Window;
use gpuacct_view::budget::SlurmLimit;
use gpuacct_view::scope::Clipped;
use gpuacct_view::{Field, budget, common_fields, findings};

use crate::context::{Context, Frame};
use crate::html::table::HtmlTable;
use crate::html::words;
use crate::links::Links;

/// The most jobs in a table. The user's dashboard lists more.
pub const MAX_JOBS: u32 = 50;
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
struct Page<'a> {
    title: &'a str,
    about: String,
    frame: Frame,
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
    fn new(title: &'a str, about: String, frame: Frame, links: &'a Links) -> Self {
        Self { title, about, frame, links, sections: vec![], onward: None }
    }
}

/// A page with only a heading and a sentence, as for an error.
pub fn message(title: &str, sentence: String, clock: &Clock, links: &Links) -> Result<String> {
    let frame = Frame::with_warnings(vec![], clock).with_menu(links, clock);
    Page::new(title, sentence, frame, links).render()
}

fn period_in_words(period: Window, clock: &Clock) -> String {
    let end_ms = period.end_ms.min(clock.now_ms).max(period.start_ms + 1);
    words::span(Window { end_ms, ..period }, &clock.zone)
}

/// The page of the jobs that `user` runs now, and ran in `period`. The latest come first.
/// `running` has the figures of the whole jobs, and `recent` only what lies in the period.
pub fn jobs(
    user: &str,
    period: Window,
    running: &[ListedRun],
    recent: &[ListedRun],
    context: &Context,
) -> Result<String> {
    let about = format!("The GPU jobs of {user}, {}.", period_in_words(period, context.clock));
    let frame = Frame::new(context).live(running.iter().map(|row| row.run.span.end_ms).max());
    let mut page = Page::new("My jobs", about, frame, &context.links);
    for (heading, rows, window, if_none) in [
        ("Running now", running, Window::ALL_TIME, "No GPU job of yours is running."),
        ("Recent jobs", recent, period, "You ran no GPU job in this period."),
    ] {
        let is_cut = rows.len() >= MAX_JOBS as usize;
        let remark = if rows.is_empty() {
            Some(if_none.into())
        } else {
            is_cut.then(|| format!("These are the latest {MAX_JOBS}."))
        };
        let clipped = Clipped::note_for(rows.iter().map(|row| &row.run), window);
        let table = (!rows.is_empty()).then(|| job_table(rows, context).with_note(clipped));
        page.sections.push(Section { heading, sentences: Vec::from_iter(remark), table });
    }
    page.onward =
        context.links.dashboard(None, Some(user)).map(|href| ("My totals and waste", href));
    page.render()
}

fn job_table(rows: &[ListedRun], context: &Context) -> HtmlTable {
    let of_run = common_fields::run(context.pricing).into_iter();
    let meanings = |row: &ListedRun| match findings::of_listed(row) {
        Some(ids) => Vec::from_iter(ids.iter().map(words::meaning)).join(". "),
        None => "Not measured".into(),
    };
    let of_run = of_run.map(|field| field.within(|row: &ListedRun| Some(&row.run)));
    let fields = Vec::from_iter(of_run.chain([Field::new("findings", "Findings", meanings)]));
    let of_jobs = rows.iter().map(|row| context.links.job(row.run.id()));
    let of_accounts =
        rows.iter().map(|row| context.links.dashboard(Some(row.run.job.account.as_ref()?), None));
    HtmlTable::new(&fields, &JOB_COLUMNS, rows, rows.len(), context)
        .with_note(context.pricing.cost_note().map(Into::into))
        .leading_with(|_| true)
        .with_links("job_id", of_jobs.clone())
        .with_links("name", of_jobs)
        .with_links("account", of_accounts)
}

/// The page of a user's `own` use, and of the `whole` use in the accounts that they oversee. Both
/// are by account and project. It has every budget that `gpuacct budget` lists.
pub fn projects(
    period: Window,
    own: &[Group],
    whole: &[Group],
    balances: &[Balance],
    limits: &[SlurmLimit],
    context: &Context,
) -> Result<String> {
    let about = format!(
        "GPU use {}, and the awards as they stand now.",
        period_in_words(period, context.clock)
    );
    let mut page = Page::new("My projects", about, Frame::new(context), &context.links);
    let today = context.clock.today();
    let (current, ended): (Vec<_>, Vec<_>) =
        balances.iter().partition(|it| it.award.until >= today);
    let describe = |balance| budget::sentence(balance, today, context.pricing);
    let mut sentences = Vec::from_iter(current.into_iter().map(describe));
    sentences.extend(limits.iter().map(SlurmLimit::sentence));
    sentences.extend(
        sentences.is_empty().then(|| "No account that you may see has a current award.".into()),
    );
    page.sections.push(Section { heading: "Budgets", sentences, table: None });
    if !ended.is_empty() {
        let sentences = ended.into_iter().map(describe).collect();
        page.sections.push(Section { heading: "Awards that have ended", sentences, table: None });
    }
    for (heading, groups) in
        [("Your own use", own), ("Everyone's use, in the accounts that you oversee", whole)]
    {
        let table = (!groups.is_empty()).then(|| account_table(groups, context));
        page.sections.extend(table.map(|table| Section {
            heading,
            sentences: vec![],
            table: Some(table),
        }));
    }
    page.render()
}

fn account_table(groups: &[Group], context: &Context) -> HtmlTable {
    let mut fields = common_fields::group(context.pricing);
    fields.push(Field::new("account", "Account", |group: &Group| group.keys[0].clone()));
    fields.push(Field::new("project", "Project", |group: &Group| group.keys[1].clone()));
    let hrefs =
        groups.iter().map(|group| context.links.dashboard(Some(group.keys[0].as_ref()?), None));
    HtmlTable::new(&fields, &ACCOUNT_COLUMNS, groups, groups.len(), context)
        .with_note(context.pricing.cost_note().map(Into::into))
        .with_links("account", hrefs)
}
