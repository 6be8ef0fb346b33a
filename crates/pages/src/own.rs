//! The web view's page of the reader's projects.

use askama::{Result, Template};
use gpuacct_protocol::query::Group;
use gpuacct_units::period::Window;
use gpuacct_view::budget_row::Row;
use gpuacct_view::{Field, common_fields};

use crate::address::Key;
use crate::budgets::BudgetTable;
use crate::context::{Context, Frame};
use crate::html::table::HtmlTable;
use crate::html::words;
use crate::links::Links;

const ACCOUNT_COLUMNS: [&str; 7] =
    ["account", "project", "gpu_hours", "cost", "gpu_util_percent", "jobs", "energy_kwh"];

#[derive(Template)]
#[template(path = "web.html")]
struct Page<'a> {
    title: &'a str,
    about: String,
    frame: Frame,
    links: &'a Links,
    budgets: Option<BudgetTable>,
    sections: Vec<Section>,
}

struct Section {
    heading: &'static str,
    sentences: Vec<String>,
    table: Option<HtmlTable>,
}

impl<'a> Page<'a> {
    fn new(title: &'a str, about: String, frame: Frame, links: &'a Links) -> Self {
        Self { title, about, frame, links, budgets: None, sections: vec![] }
    }
}

/// The page of a user's `own` use, and of the `whole` use in the accounts that they oversee. Both
/// are by account, and by project if that is known. It has every budget that `gpuacct budget` lists,
/// unless those could not be had.
pub fn projects(
    user: &str,
    period: Window,
    own: &[Group],
    whole: &[Group],
    budgets: Option<Vec<Row>>,
    context: &Context,
) -> Result<String> {
    let about = format!(
        "GPU use {}, and the awards as they stand now.",
        words::so_far(period, context.clock)
    );
    let mut page = Page::new("My projects", about, Frame::new(context), &context.links);
    page.budgets = budgets.map(|rows| BudgetTable::new(rows, context));
    if own.is_empty() && whole.is_empty() {
        let sentences = vec!["No GPU job that you may see ran in this period.".into()];
        page.sections.push(Section { heading: "Use", sentences, table: None });
    }
    for (heading, groups, user) in [
        ("Your own use", own, Some(user)),
        ("Everyone's use, in the accounts that you oversee", whole, None),
    ] {
        let table = (!groups.is_empty()).then(|| account_table(groups, user, context));
        page.sections.extend(table.map(|table| Section {
            heading,
            sentences: vec![],
            table: Some(table),
        }));
    }
    page.render()
}

/// The use of one `user`, or of everyone.
fn account_table(groups: &[Group], user: Option<&str>, context: &Context) -> HtmlTable {
    fn project(group: &Group) -> Option<&str> {
        group.key(1)
    }
    let mut fields = common_fields::group(context.pricing);
    fields.push(Field::new("account", "Account", |group: &Group| {
        gpuacct_view::Cell::from(group.key(0))
    }));
    fields.push(Field::new("project", "Project", |group: &Group| project(group).map(String::from)));
    let links = &context.links;
    let jobs = |keys: &[(Key, Option<&str>)]| {
        let keys = keys.iter().copied().chain([(Key::User, user)]);
        links.jobs(&Vec::from_iter(keys.filter_map(|(key, name)| Some((key, name?)))))
    };
    let of_accounts = groups.iter().map(|it| links.dashboard(Some(it.key(0)?), user));
    let of_projects = groups.iter().map(|it| jobs(&[(Key::Project, Some(project(it)?))]));
    let of_counts = groups
        .iter()
        .map(|it| jobs(&[(Key::Account, Some(it.key(0)?)), (Key::Project, project(it))]));
    HtmlTable::new(&fields, &ACCOUNT_COLUMNS, groups, groups.len(), context)
        .with_note(context.pricing.cost_note().map(Into::into))
        .with_links("account", of_accounts)
        .with_links("project", of_projects)
        .with_links("jobs", of_counts)
}
