//! The dashboard's views of who used the GPUs, and what they wasted.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use gpuacct_billing::price::Cost;
use gpuacct_protocol::query::{Dimension, Filter, Group, Loss};
use gpuacct_units::millis::GpuMs;
use gpuacct_view::numbers;
use gpuacct_view::pricing::Pricing;
use gpuacct_view::{Field, common_fields, findings};

use super::contents::{CONSUMERS, Contents};
use crate::context::Context;
use crate::html::parts::TitledTable;
use crate::html::table::{HtmlTable, LEADING_ROWS};
use crate::html::words;
use crate::links::Key;

const MAX_ROWS: usize = 200;

/// The waste follows the name, so that a phone shows both at once.
const COLUMNS: [&str; 9] = [
    "consumer",
    "gpu_hours",
    "wasted_gpu_hours",
    "wasted_cost",
    "cost",
    "gpu_util_percent",
    "jobs",
    "energy_kwh",
    "cause",
];

/// One bar in the chart of waste by cause.
pub struct CauseBar {
    pub id: &'static str,
    pub meaning: &'static str,
    /// The bar's length, in percent of the longest.
    pub percent: f64,
    pub label: String,
    pub href: Option<String>,
}

/// The bars of waste by cause, longest first. They measure money if the waste has a cost, and
/// otherwise GPU time.
pub fn cause_bars(waste: &Group, Context { pricing, links, .. }: &Context) -> Vec<CauseBar> {
    let is_priced = waste.wasted_cost().is_some_and(|cost| cost.as_f64() > 0.0);
    let cost = |loss: &Loss| loss.cost.filter(|_| is_priced);
    let size = |loss: &Loss| cost(loss).map_or(loss.gpu_ms as f64, |cost| cost.as_f64());
    let mut losses = waste.causes();
    losses.sort_by(|a, b| size(b).total_cmp(&size(a)));
    let longest = losses.first().map_or(1.0, size);
    let bar = |loss: &Loss| {
        let hours = format!("{} GPU-hours", numbers::hours(GpuMs(loss.gpu_ms)));
        let label = match cost(loss) {
            Some(cost) => format!("{} ({hours})", numbers::money(cost, pricing)),
            None => hours,
        };
        CauseBar {
            id: loss.id.name(),
            meaning: words::meaning(loss.id),
            percent: 100.0 * size(loss) / longest,
            label,
            href: links.jobs_with(Key::Finding, loss.id.name()),
        }
    };
    losses.iter().map(bar).collect()
}

/// The tables of departments, projects, accounts and users. One that would only repeat the filter
/// or another table is left out.
pub fn tables(filter: &Filter, contents: &Contents, context: &Context) -> Vec<TitledTable> {
    let used = &contents.used.groups;
    let links = &context.links;
    let only_account = only(&filter.accounts);
    let only_user = only(&filter.users);
    let href = |dimension, name: &str| links.dashboard_with(link_key(dimension), name);

    let mut wanted = vec![
        ("Departments", Dimension::Department, !contents.is_about_people),
        (
            "Projects",
            Dimension::Project,
            only_account.is_none() && only(&filter.projects).is_none(),
        ),
        (
            "Accounts",
            Dimension::Account,
            only_account.is_none() && !is_each_account_a_project(used),
        ),
        ("Users", Dimension::User, only_user.is_none()),
    ];
    if contents.is_about_people {
        wanted.rotate_right(1);
    }
    let mut tables = Vec::new();
    for (heading, dimension, is_wanted) in wanted {
        let mut rows = if is_wanted { consumers(dimension, contents) } else { vec![] };
        // As with departments, at a site that has no mapping.
        if rows.iter().all(|row| row.name.is_none()) {
            continue;
        }
        let count = rows.len();
        keep_notable(&mut rows);
        let own = |row: &Consumer, more: &[(Key, &str)]| {
            links.jobs(&[&[(link_key(dimension), row.name.as_deref()?)], more].concat())
        };
        let of_cause = |row: &Consumer| {
            own(row, &[(Key::Finding, row.waste.as_ref()?.main_cause()?.id.name())])
        };
        let table =
            HtmlTable::new(&fields(dimension, context.pricing), &COLUMNS, &rows, MAX_ROWS, context)
                .leading_with(|at| rows[at].is_leading)
                .with_links("consumer", rows.iter().map(|row| href(dimension, row.name.as_ref()?)))
                .with_links("jobs", rows.iter().map(|row| own(row, &[])))
                .with_links("cause", rows.iter().map(of_cause))
                .out_of(count);
        let hint = if count > LEADING_ROWS {
            "those that used most, and those that wasted most"
        } else {
            ""
        };
        tables.push(TitledTable { heading, hint, table });
    }
    tables
}

fn link_key(dimension: Dimension) -> Key {
    match dimension {
        Dimension::Department => Key::Department,
        Dimension::Project => Key::Project,
        Dimension::Account => Key::Account,
        _ => Key::User,
    }
}

fn only(names: &[String]) -> Option<&str> {
    if let [name] = names { Some(name) } else { None }
}

/// A group's name in one of the [`CONSUMERS`].
fn key(group: &Group, dimension: Dimension) -> Option<&str> {
    group.keys.get(CONSUMERS.iter().position(|&other| other == dimension)?)?.as_deref()
}

/// Whether projects and accounts match one to one, so that a table of either would be the same.
fn is_each_account_a_project(groups: &[Group]) -> bool {
    let names = |group| [Dimension::Project, Dimension::Account].map(|it| key(group, it));
    let pairs = BTreeSet::from_iter(groups.iter().map(names));
    let count = |side: usize| BTreeSet::from_iter(pairs.iter().map(|pair| pair[side])).len();
    count(0) == pairs.len()
        && count(1) == pairs.len()
        && pairs.iter().all(|[project, account]| project.is_some() || account.is_none())
}

/// One department, project, account or user.
#[derive(Default)]
struct Consumer {
    name: Option<String>,
    used: Option<Group>,
    waste: Option<Group>,
    /// Whether a long table shows it at first.
    is_leading: bool,
}

impl Consumer {
    fn used_ms(&self) -> u64 {
        self.used.as_ref().map_or(0, |used| used.usage.allocated_ms)
    }

    fn wasted_ms(&self) -> u64 {
        self.waste.as_ref().map_or(0, Group::wasted_ms)
    }

    fn wasted_money(&self) -> f64 {
        self.waste.as_ref().and_then(Group::wasted_cost).map_or(0.0, |cost| cost.as_f64())
    }
}

/// Adds up the answers by one dimension alone.
fn consumers(dimension: Dimension, Contents { used, waste, .. }: &Contents) -> Vec<Consumer> {
    let mut by_name: BTreeMap<Option<&str>, Consumer> = BTreeMap::new();
    let add = |sum: &mut Option<Group>, group: &Group| match sum {
        Some(sum) => sum.absorb(group),
        None => *sum = Some(group.clone()),
    };
    for group in &used.groups {
        add(&mut by_name.entry(key(group, dimension)).or_default().used, group);
    }
    for group in &waste.sums.groups {
        add(&mut by_name.entry(key(group, dimension)).or_default().waste, group);
    }
    // A consumer that was measured and has no finding wasted nothing. That is zero, not unknown.
    let no_waste = Group { cost: used.total.cost.map(|_| Cost::default()), ..Group::default() };
    let finish = |(name, mut row): (Option<&str>, Consumer)| {
        row.name = name.map(Into::into);
        if row.used.as_ref().is_some_and(|used| used.usage.util_ms > 0) {
            row.waste.get_or_insert_with(|| no_waste.clone());
        }
        row
    };
    by_name.into_iter().map(finish).collect()
}

/// Keeps the rows that a table has room for, and sorts them by GPU time. A row is chosen by its best
/// place in three rankings: wasted time, wasted money and GPU time. So the worst waster always leads.
fn keep_notable(rows: &mut Vec<Consumer>) {
    let measures: [fn(&Consumer) -> f64; 3] =
        [|row| row.wasted_ms() as f64, Consumer::wasted_money, |row| row.used_ms() as f64];
    let mut placed: Vec<_> = rows.drain(..).map(|row| (usize::MAX, row)).collect();
    for measure in measures {
        placed.sort_by(|(_, a), (_, b)| measure(b).total_cmp(&measure(a)));
        for (place, (best_place, row)) in placed.iter_mut().enumerate() {
            if measure(row) > 0.0 {
                *best_place = place.min(*best_place);
            }
        }
    }
    placed.sort_by_key(|&(best_place, _)| best_place);
    for (at, (_, row)) in placed.into_iter().take(MAX_ROWS).enumerate() {
        rows.push(Consumer { is_leading: at < LEADING_ROWS, ..row });
    }
    rows.sort_by_key(|row| Reverse(row.used_ms()));
}

fn fields(dimension: Dimension, pricing: &Pricing) -> Vec<Field<Consumer>> {
    let name = Field::new("consumer", dimension.title(), |row: &Consumer| row.name.clone());
    let of_use = common_fields::group(pricing)
        .into_iter()
        .map(|field| field.within(|row: &Consumer| row.used.as_ref()));
    let of_waste = findings::waste_fields(
        pricing,
        |row: &Consumer| row.waste.as_ref(),
        |row: &Consumer| Some(row.used.as_ref()?.usage),
    );
    [name].into_iter().chain(of_use).chain(of_waste).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accounts_get_a_table_unless_each_is_one_project() {
        let group = |(project, account): (&str, &str)| Group {
            keys: vec![None, Some(project.into()), Some(account.into()), None].into(),
            ..Group::default()
        };
        let pairs = [("one", "a"), ("two", "b"), ("two", "c"), ("half", "d"), ("rest", "d")];
        let groups = pairs.map(group);
        let parts = [&groups[..2], &groups[1..3], &groups[3..]];
        assert_eq!(parts.map(is_each_account_a_project), [true, false, false]);
    }
}
