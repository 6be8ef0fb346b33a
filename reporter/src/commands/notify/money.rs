//! The mails about money: a project's monthly statement, and warnings about its budget.

use std::collections::{BTreeMap, BTreeSet};
use std::slice;

use anyhow::Result;
use gpuacct_mail::texts::{self, Statement};
use gpuacct_mail::{Mail, Recipient};
use gpuacct_pages::statement::{Pages, ProjectPage};
use gpuacct_pages::{Context, Links};
use gpuacct_protocol::query::{
    Budgets, Chargeback, ClosedMonth, Closings, Filter, Notices, Projects,
};
use gpuacct_units::name::Name;
use gpuacct_units::period::{Month, Span};
use gpuacct_units::text;

use crate::app::App;
use crate::commands::budget::LACKS_SUB_ACCOUNTS;
use crate::commands::chargeback::page;
use crate::messages::note;

/// A month that is closed later than this many months after its end is not mailed.
const MONTHS_BACK: usize = 3;

/// The statements of the months that have been closed lately.
#[derive(Default)]
pub struct Statements {
    months: Vec<(Month, Pages)>,
    /// The ids to record once all the mails are sent, so that later runs skip those months.
    pub month_ids: Vec<String>,
}

pub fn statements(app: &App) -> Result<Statements> {
    let mut found = Statements::default();
    let projects = app.backend.ask(Projects { now: app.clock.now() })?;
    if projects.iter().all(|project| project.emails.is_empty()) {
        return Ok(found);
    }
    let first = (0..MONTHS_BACK).fold(Month::of(app.clock.today()), |month, _| month.previous());
    let recent = Vec::from_iter(first.onwards().take(MONTHS_BACK));
    for ClosedMonth { month, can_explain } in app.backend.ask(Closings {})? {
        let id = format!("statements {month}");
        // What the first release closed has been sent in some other way.
        if recent.contains(&month)
            && can_explain
            && !app.backend.ask(Notices { keys: vec![id.clone()] })?.is_empty()
        {
            let question = Chargeback::new(Filter::default(), month, vec![]);
            let pages = page::ask(question, &Span::month(month), app)?;
            let known = BTreeSet::from_iter(projects.iter().map(|it| Name::new(&it.name)));
            let names = pages.projects.iter().map(|page| page.name.clone());
            let unknown = Vec::from_iter(names.filter(|name| !known.contains(&Name::new(name))));
            if unknown.is_empty() {
                found.month_ids.push(id);
            } else {
                note(format_args!(
                    "the statement of {month} is not mailed to {}, which the mapping lacks; add a row with that project",
                    text::some_of(&unknown)
                ));
            }
            found.months.push((month, pages));
        }
    }
    Ok(found)
}

impl Statements {
    /// The mails. Each page is rendered only when its turn comes, since all of them can be large.
    pub fn mails<'a>(&'a self, app: &'a App) -> impl Iterator<Item = Result<Mail>> + 'a {
        self.months.iter().flat_map(move |(month, pages)| {
            let projects = pages.projects.iter().filter(|project| !project.emails.is_empty());
            let context = app.page_context(Links::default());
            projects.map(move |project| statement(*month, pages, project, &context))
        })
    }
}

fn statement(
    month: Month,
    pages: &Pages,
    project: &ProjectPage,
    context: &Context,
) -> Result<Mail> {
    let statement = Statement {
        month,
        project: &project.name,
        total: &project.total,
        gpu_hours: &project.gpu_hours,
        notes: &project.notes,
        budgets: &project.budgets,
        page: pages.render(slice::from_ref(project), context)?,
    };
    Ok(texts::statement(statement, Recipient::Project(project.emails.clone())))
}

/// A warning for each current award that has reached 80% or 100%.
pub fn budget_warnings(app: &App) -> Result<Vec<Mail>> {
    let today = app.clock.today();
    let mut balances = app.backend.ask(Budgets { accounts: vec![], now: app.clock.now() })?;
    balances.retain(|balance| balance.is_current(today));
    let unknown = balances.iter().filter(|balance| balance.used.is_none());
    let unknown = Vec::from_iter(unknown.map(|balance| balance.award.account.to_string()));
    if !unknown.is_empty() {
        note(format_args!(
            "no warning can be sent about the budget of {}, whose use is unknown; see `gpuacct budget`",
            text::some_of(&unknown)
        ));
    }
    if balances.iter().any(|balance| balance.lacks_sub_accounts) {
        note(LACKS_SUB_ACCOUNTS);
    }
    let projects = if balances.is_empty() {
        vec![]
    } else {
        app.backend.ask(Projects { now: app.clock.now() })?
    };
    let addressed = projects.into_iter().filter(|project| !project.emails.is_empty());
    let emails = BTreeMap::from_iter(addressed.map(|project| (project.name, project.emails)));
    let mut mails = Vec::new();
    for balance in balances {
        let emails = balance.project.as_ref().and_then(|name| emails.get(name));
        let to = emails.cloned().map_or(Recipient::Admins, Recipient::Project);
        mails.extend(texts::budget_warning(&balance, to, today, &app.pricing));
    }
    // Equal awards share one warning.
    let mut ids = BTreeSet::new();
    mails.retain(|mail| ids.insert(mail.id.clone()));
    Ok(mails)
}
