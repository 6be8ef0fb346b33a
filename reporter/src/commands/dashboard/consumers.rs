//! The dashboard's views of who used the GPUs, and what they wasted.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gpuacct_billing::price::Cost;
use gpuacct_protocol::query::{Dimension, Group, Groups, Loss, Ranking, Wasteful};
use gpuacct_units::millis::GpuMs;
use gpuacct_units::period::Zone;

use crate::args::keys;
use crate::output::html::numbers;
use crate::output::html::parts::TitledTable;
use crate::output::html::table::HtmlTable;
use crate::output::pricing::Pricing;
use crate::output::{Field, common_fields, findings};

/// What usage and waste must be added up by. Each gets a table.
pub const CONSUMERS: [Dimension; 3] = [Dimension::Department, Dimension::Project, Dimension::User];
const HEADINGS: [&str; 3] = ["Departments", "Projects", "Users"];

const MAX_CONSUMER_ROWS: usize = 200;
const MAX_JOB_ROWS: usize = 25;

/// The columns of a table of consumers, after the name.
const CONSUMER_COLUMNS: [&str; 9] = [
    "jobs",
    "gpu_hours",
    "gpu_util_percent",
    "energy_kwh",
    "cost",
    "wasted_gpu_hours",
    "wasted_cost",
    "cause",
    "worst_job",
];
const JOB_COLUMNS: [&str; 9] = [
    "job_id",
    "name",
    "user",
    "account",
    "gpu_hours",
    "gpu_util_percent",
    "wasted_gpu_hours",
    "wasted_cost",
    "cause",
];

/// One bar in the chart of waste by cause.
pub struct CauseBar {
    pub cause: &'static str,
    /// The bar's length, in percent of the longest.
    pub percent: f64,
    pub label: String,
}

/// The bars of waste by cause, longest first. They measure money if the waste has a cost, and
/// otherwise GPU time.
pub fn cause_bars(waste: &Group, pricing: &Pricing) -> Vec<CauseBar> {
    let is_priced = waste.wasted_cost().is_some_and(|cost| cost.as_f64() > 0.0);
    let cost = |loss: &Loss| loss.cost.filter(|_| is_priced);
    let size = |loss: &Loss| cost(loss).map_or(loss.gpu_ms as f64, |cost| cost.as_f64());
    let mut losses = waste.causes();
    losses.sort_by(|a, b| size(b).total_cmp(&size(a)));
    let longest = losses.first().map_or(1.0, size);
    let bar = |loss: &Loss| {
        let hours = format!("{} GPU-h", numbers::hours(GpuMs(loss.gpu_ms)));
        let label = match cost(loss) {
            Some(cost) => format!("{} ({hours})", numbers::money(cost, pricing)),
            None => hours,
        };
        CauseBar { cause: loss.id.name(), percent: 100.0 * size(loss) / longest, label }
    };
    losses.iter().map(bar).collect()
}

/// The tables of departments, projects and users, and of the jobs that wasted most.
pub fn tables(used: &Groups, waste: &Ranking, pricing: &Pricing, zone: &Zone) -> Vec<TitledTable> {
    let mut tables = Vec::new();
    for (level, heading) in HEADINGS.into_iter().enumerate() {
        let rows = consumers(level, used, waste);
        if !rows.is_empty() {
            let fields = consumer_fields(level, pricing);
            let named: Vec<_> = [fields[0].name].into_iter().chain(CONSUMER_COLUMNS).collect();
            let table = HtmlTable::new(&fields, &named, &rows, MAX_CONSUMER_ROWS, zone);
            tables.push(TitledTable { heading, table });
        }
    }
    let worst = &waste.worst[..waste.worst.len().min(MAX_JOB_ROWS)];
    if !worst.is_empty() {
        let fields = findings::wasteful_fields(pricing);
        let table = HtmlTable::new(&fields, &JOB_COLUMNS, worst, MAX_JOB_ROWS, zone);
        tables.push(TitledTable { heading: "The jobs that wasted most", table });
    }
    tables
}

/// One department, project or user.
#[derive(Default)]
struct Consumer {
    used: Option<Group>,
    waste: Option<Group>,
    worst_job: Option<String>,
}

/// Adds up the answers by `CONSUMERS[level]` alone, the largest consumer first. The list is empty
/// if no consumer has a name, as with departments at a site that has no mapping.
fn consumers(level: usize, used: &Groups, waste: &Ranking) -> Vec<Consumer> {
    let mut by_name: BTreeMap<&Option<String>, Consumer> = BTreeMap::new();
    let add = |sum: &mut Option<Group>, group: &Group| match sum {
        Some(sum) => sum.absorb(group),
        None => *sum = Some(Group { keys: vec![group.keys[level].clone()], ..group.clone() }),
    };
    for group in &used.groups {
        add(&mut by_name.entry(&group.keys[level]).or_default().used, group);
    }
    for group in &waste.sums.groups {
        add(&mut by_name.entry(&group.keys[level]).or_default().waste, group);
    }
    for Wasteful { run, payer, .. } in &waste.worst {
        let name = [&payer.department, &payer.project, &run.job.user][level];
        by_name.entry(name).or_default().worst_job.get_or_insert(run.id().to_string());
    }
    if by_name.keys().all(|name| name.is_none()) {
        return vec![];
    }

    let mut rows: Vec<_> = by_name.into_values().collect();
    // A consumer that was measured and has no finding wasted nothing. That is zero, not unknown.
    let no_waste = Group { cost: used.total.cost.map(|_| Cost::default()), ..Group::default() };
    for row in &mut rows {
        if row.used.as_ref().is_some_and(|used| used.usage.util_ms > 0) {
            row.waste.get_or_insert_with(|| no_waste.clone());
        }
    }
    rows.sort_by_key(|row| Reverse(row.used.as_ref().map(|used| used.usage.allocated_ms)));
    rows
}

/// The fields of a [`Consumer`]. The first is its name.
fn consumer_fields(level: usize, pricing: &Pricing) -> Vec<Field<Consumer>> {
    let of_use = keys::fields(&[CONSUMERS[level]])
        .into_iter()
        .chain(common_fields::group(pricing))
        .map(|field| field.within(|row: &Consumer| row.used.as_ref()));
    let of_waste = findings::waste_fields(pricing.decimals)
        .into_iter()
        .map(|field| field.within(|row: &Consumer| row.waste.as_ref()));
    let worst_job = Field::new("worst_job", "Worst job", |row: &Consumer| row.worst_job.clone());
    of_use.chain(of_waste).chain([worst_job]).collect()
}
