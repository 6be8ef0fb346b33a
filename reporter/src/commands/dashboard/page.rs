//! The page of a whole site: overview, clusters and nodes, consumers, and supply over time.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use askama::Template;
use gpuacct_analysis::findings::Rules;
use gpuacct_analysis::fleet::{Card, Fleet, Pool, Remark, Step};
use gpuacct_billing::price::Cost;
use gpuacct_store::query::{Group, Groups, Key, Ranking, Wasteful};
use gpuacct_units::period::Zone;
use gpuacct_units::text::{self, or_unknown};
use gpuacct_units::usage::percent;

use crate::args::keys;
use crate::commands::fleet::fields::{self as fleet_fields, By};
use crate::output::Field;
use crate::output::html::chart::{self, Axis, Chart, Look, Steps};
use crate::output::html::table::Table;
use crate::output::html::{Callout, Figure};
use crate::output::{common_fields, findings};
use crate::source::Source;

/// What `used` and `waste` must be added up by.
pub const CONSUMERS: [Key; 3] = [Key::Department, Key::Project, Key::User];

/// These keep the page under 2 MB for 10,000 cards.
const MAX_LARGE_TILES: usize = 64;
const MAX_NODE_ROWS: usize = 2_500;
const MAX_CONSUMER_ROWS: usize = 200;
const MAX_JOB_ROWS: usize = 25;
const MAX_REMARKS: usize = 6;

pub struct Facts {
    pub title: String,
    pub scope: String,
    pub fleet: Fleet,
    pub used: Groups,
    pub waste: Ranking,
}

#[derive(Template)]
#[template(path = "dashboard.html")]
struct Page {
    title: String,
    made: String,
    scope: String,
    figures: Vec<Figure>,
    waste_in_gpus: Option<String>,
    remarks: Vec<Callout>,
    more_remarks: usize,
    nodes: Vec<Vec<Tile>>,
    has_large_tiles: bool,
    places: Vec<(&'static str, Table)>,
    /// Each with the length of its bar in percent.
    causes: Vec<(&'static str, f64, String)>,
    consumers: Vec<(&'static str, Table)>,
    supply: Vec<Chart>,
}

struct Tile {
    place: String,
    gpu_type: String,
    is_failing: bool,
    is_hot: bool,
    /// Use, memory and heat.
    gauges: [Gauge; 3],
}

struct Gauge {
    label: &'static str,
    text: String,
    /// Its shade, or `x` if it is unknown.
    level: String,
}

pub fn write(facts: Facts, path: &Path, source: &Source) -> Result<()> {
    let Facts { title, scope, fleet, used, waste } = facts;
    let (rules, remarks) = (&source.site.rules, fleet.remarks(&source.site.rules));
    let cards: Vec<_> = fleet.cards.iter().filter(|card| card.uuid.is_some()).collect();
    let by_node = cards.chunk_by(|a, b| (&a.cluster, &a.node) == (&b.cluster, &b.node));
    let (callouts, more_remarks) = callouts(&remarks);
    let page = Page {
        title,
        made: crate::output::html::made(source),
        scope,
        figures: figures(&fleet, &used.total, &waste.sums.total, source),
        waste_in_gpus: crate::output::findings::wasted_gpus(&waste, source).map(|(gpus, _)| {
            format!(
                "The waste amounts to {} GPUs doing nothing all this time.",
                crate::output::html::amount(gpus)
            )
        }),
        remarks: callouts,
        more_remarks,
        nodes: by_node.map(|cards| cards.iter().map(|card| tile(card, rules)).collect()).collect(),
        has_large_tiles: cards.len() <= MAX_LARGE_TILES,
        places: places(&fleet.cards, source.zone()),
        causes: causes(&waste.sums.total, source),
        consumers: consumers(&used, &waste, source),
        supply: supply(&fleet.steps, source.zone()).unwrap_or_default(),
    };
    crate::output::html::write(&page, path)
}

fn figures(fleet: &Fleet, used: &Group, waste: &Group, source: &Source) -> Vec<Figure> {
    let (pool, usage) = (Pool::of(&fleet.cards), used.usage);
    let counted =
        |count: u64, noun| crate::output::html::grouped(&text::count(count as usize, noun));
    let partial = usage.coverage_percent().filter(|&percent| percent < 99.0);
    let co2e = usage.energy_joules().zip(source.site.billing.gco2e_per_joule());
    let wasted = (usage.util_ms > 0).then(|| match waste.wasted_cost() {
        Some(cost) => crate::output::html::money(cost, source),
        None => format!("{} GPU-h", crate::output::html::hours(waste.wasted_ms())),
    });
    let share = percent(waste.wasted_ms(), usage.allocated_ms).filter(|_| wasted.is_some());
    let figures = [
        Some(Figure::new(
            "GPU-hours",
            Some(crate::output::html::hours(usage.allocated_ms)),
            format!("in {}", counted(used.runs, "job")),
        )),
        Some(Figure::new(
            "Allocated",
            pool.allocated_percent().map(text::percent),
            format!("of {}", counted(pool.cards, "card")),
        )),
        Some(Figure::new(
            "Efficiency",
            usage.efficiency_percent().map(text::percent),
            partial.map_or("of allocated time was busy".into(), |p| {
                format!("of the {} that was measured", text::percent(p))
            }),
        )),
        Some(Figure::new(
            "Energy",
            usage.energy_joules().map(text::energy),
            co2e.map(|(joules, grams)| {
                format!("{} kg CO2e", crate::output::html::amount(joules * grams / 1e3))
            }),
        )),
        used.cost
            .map(|cost| Figure::new("Cost", Some(crate::output::html::money(cost, source)), None)),
        Some(Figure::new(
            "Waste",
            wasted,
            share.map(|percent| format!("{} of the GPU-hours", text::percent(percent))),
        )),
    ];
    figures.into_iter().flatten().collect()
}

/// One for each kind of remark, with the first few of that kind. Also how many are left out.
fn callouts(remarks: &[Remark]) -> (Vec<Callout>, usize) {
    let kinds: Vec<&[Remark]> = remarks.chunk_by(|a, b| a.id == b.id).collect();
    let each = (MAX_REMARKS / kinds.len().max(1)).max(1);
    let callout = |remark: &Remark| Callout {
        id: remark.id,
        severity: if remark.id == "failing-card" { "severe" } else { "warning" },
        stake: format!("for {}", remark.actor.name()),
        message: remark.message.clone(),
        ..Callout::default()
    };
    let callouts: Vec<_> =
        kinds.iter().flat_map(|kind| kind.iter().take(each)).map(callout).collect();
    let left_out = remarks.len() - callouts.len();
    (callouts, left_out)
}

fn tile(card: &Card, rules: &Rules) -> Tile {
    let load = card.load();
    let is_known = load.usage.util_ms > 0 || load.usage.allocated_ms == 0;
    let used = card.capacity_ms.filter(|_| is_known).and_then(|ms| percent(load.usage.busy_ms, ms));
    let heat = load
        .peak_temperature_c
        .zip(card.slowdown_temperature_c)
        .and_then(|(peak, limit)| percent(peak, limit.into()));
    let whole = |percent: Option<f64>| or_unknown(percent, |percent| format!("{percent:.0}%"));
    let gauge = |label, percent: Option<f64>, text| Gauge {
        label,
        text,
        level: percent.map_or("x".into(), |p| chart::level(p).to_string()),
    };
    Tile {
        place: text::fit(&card.place(), 28),
        gpu_type: card.gpu_type.clone().unwrap_or_default(),
        is_failing: load.errors().faults() > Some(0),
        is_hot: card.is_hot(&load, rules),
        gauges: [
            gauge("Use", used, whole(used)),
            gauge("Memory", load.peak_memory_percent(), whole(load.peak_memory_percent())),
            gauge(
                "Heat",
                heat,
                or_unknown(load.peak_temperature_c, |celsius| format!("{celsius} °C")),
            ),
        ],
    }
}

fn places(cards: &[Card], zone: &Zone) -> Vec<(&'static str, Table)> {
    let has_clusters = cards.windows(2).any(|pair| pair[0].cluster != pair[1].cluster);
    let table = |(heading, by)| {
        let mut rows = fleet_fields::rows(cards, by);
        // If some must be left out, it is not the ones in trouble.
        rows.sort_by_key(|row| {
            std::cmp::Reverse((
                row.pool.load.errors().faults() > Some(0),
                row.pool.load.throttled_thermal_ms > Some(0),
            ))
        });
        let table = Table::new(
            &fleet_fields::fields(by),
            &fleet_fields::in_table(by, has_clusters),
            &rows,
            MAX_NODE_ROWS,
            zone,
        );
        (!rows.is_empty()).then_some((heading, table))
    };
    [
        ("Clusters", By::Cluster),
        ("GPU types", By::Type),
        ("Partitions", By::Partition),
        ("Nodes", By::Node),
    ]
    .into_iter()
    .filter_map(table)
    .collect()
}

fn causes(waste: &Group, source: &Source) -> Vec<(&'static str, f64, String)> {
    let is_priced = waste.wasted_cost().is_some_and(|cost| cost.as_f64() > 0.0);
    let bar = |loss: gpuacct_store::query::Loss| {
        let hours = format!("{} GPU-h", crate::output::html::hours(loss.gpu_ms));
        match loss.cost.filter(|_| is_priced) {
            Some(cost) => (
                loss.id.name(),
                cost.as_f64(),
                format!("{} ({hours})", crate::output::html::money(cost, source)),
            ),
            None => (loss.id.name(), loss.gpu_ms as f64, hours),
        }
    };
    let mut bars: Vec<_> = waste.causes().into_iter().map(bar).collect();
    bars.sort_by(|a, b| b.1.total_cmp(&a.1));
    let most = bars.first().map_or(1.0, |bar| bar.1);
    bars.into_iter().map(|(id, size, words)| (id, 100.0 * size / most, words)).collect()
}

#[derive(Default)]
struct Consumer {
    used: Option<Group>,
    waste: Option<Group>,
    worst_job: Option<String>,
}

fn consumers(used: &Groups, waste: &Ranking, source: &Source) -> Vec<(&'static str, Table)> {
    let figures = [
        "gpu_hours",
        "gpu_util_percent",
        "energy_kwh",
        "cost",
        "wasted_gpu_hours",
        "wasted_cost",
        "cause",
    ];
    let table = |(at, heading): (usize, &'static str)| {
        let mut by_name: BTreeMap<&Option<String>, Consumer> = BTreeMap::new();
        let add = |sum: &mut Option<Group>, group: &Group| match sum {
            Some(sum) => sum.absorb(group),
            None => *sum = Some(Group { keys: vec![group.keys[at].clone()], ..group.clone() }),
        };
        used.groups
            .iter()
            .for_each(|group| add(&mut by_name.entry(&group.keys[at]).or_default().used, group));
        waste
            .sums
            .groups
            .iter()
            .for_each(|group| add(&mut by_name.entry(&group.keys[at]).or_default().waste, group));
        for Wasteful { run, payer, .. } in &waste.worst {
            let name = [&payer.department, &payer.project, &run.job.user][at];
            by_name.entry(name).or_default().worst_job.get_or_insert(run.id().to_string());
        }
        by_name.keys().find(|name| name.is_some())?;
        let mut rows: Vec<_> = by_name.into_values().collect();
        // Who was measured and has no finding wasted nothing.
        for row in rows
            .iter_mut()
            .filter(|row| row.used.as_ref().is_some_and(|used| used.usage.util_ms > 0))
        {
            row.waste.get_or_insert(Group {
                cost: used.total.cost.map(|_| Cost::default()),
                ..Group::default()
            });
        }
        rows.sort_by_key(|row| {
            std::cmp::Reverse(row.used.as_ref().map(|used| used.usage.allocated_ms))
        });

        let of_use =
            keys::fields(&CONSUMERS[at..=at]).into_iter().chain(common_fields::group(source));
        let mut fields: Vec<_> =
            of_use.map(|field| field.within(|row: &Consumer| row.used.as_ref())).collect();
        fields.extend(
            findings::waste_fields()
                .into_iter()
                .map(|field| field.within(|row: &Consumer| row.waste.as_ref())),
        );
        fields.push(Field::new("worst_job", "Worst job", |row: &Consumer| row.worst_job.clone()));
        let named: Vec<_> =
            [fields[0].name, "jobs"].into_iter().chain(figures).chain(["worst_job"]).collect();
        Some((heading, Table::new(&fields, &named, &rows, MAX_CONSUMER_ROWS, source.zone())))
    };
    let mut tables: Vec<_> =
        ["Departments", "Projects", "Users"].into_iter().enumerate().filter_map(table).collect();
    let named = [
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
    let worst = &waste.worst[..waste.worst.len().min(MAX_JOB_ROWS)];
    let jobs =
        Table::new(&findings::wasteful_fields(source), &named, worst, MAX_JOB_ROWS, source.zone());
    tables.extend((!worst.is_empty()).then_some(("The jobs that wasted most", jobs)));
    tables
}

fn supply(steps: &[Step], zone: &Zone) -> Option<Vec<Chart>> {
    let axis = Axis::dated(&steps.iter().map(|step| step.window).collect::<Vec<_>>(), zone)?;
    let series = |value: &dyn Fn(&Step) -> Option<f64>| -> Steps {
        steps.iter().map(|step| (step.window, value(step))).collect()
    };
    let gpus = vec![
        (
            "allocated",
            Look::Area,
            series(&|step| Some(fleet_fields::gpus(step, step.usage.allocated_ms))),
        ),
        ("busy", Look::Solid, series(&fleet_fields::busy_gpus)),
        (
            "capacity",
            Look::Limit,
            series(&|step| Some(fleet_fields::gpus(step, step.capacity_ms?))),
        ),
    ];
    let waits = vec![("", Look::Area, series(&|step| Some(step.mean_wait_s()? / 60.0)))];
    let charts = [
        Chart::new("GPUs".into(), 260, &axis, gpus, 1.0),
        Chart::new("Mean wait in the queue, minutes".into(), 120, &axis, waits, 1.0),
    ];
    Some(charts.into_iter().flatten().collect())
}
