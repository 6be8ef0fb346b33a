//! The dashboard's page: an overview, clusters and nodes, consumers, and supply over time.

use std::path::Path;

use anyhow::Result;
use askama::Template;
use gpuacct_analysis::fleet::{Demand, Fleet, FleetPeriod, Pool, Remark};
use gpuacct_protocol::query::{Group, Groups, Ranking};
use gpuacct_units::millis::GpuMs;
use gpuacct_units::period::Zone;
use gpuacct_units::text;
use gpuacct_units::usage::percent;

use super::cards::{self, Tile};
use super::consumers::{self, CauseBar};
use crate::app::App;
use crate::commands::fleet::fields::{busy_gpus, gpus};
use crate::output::findings::WastedGpus;
use crate::output::html::axis::Axis;
use crate::output::html::chart::{Chart, Look, Sample, Series};
use crate::output::html::parts::{Callout, Figure, TitledTable};
use crate::output::html::{self, numbers};
use crate::output::pricing::Pricing;

/// With more cards than this, tiles are small. That keeps the page under 2 MB for 10,000 cards.
const MAX_LARGE_TILES: usize = 64;
const MAX_REMARKS: usize = 6;

/// What the page shows. `used` and `waste` are added up by [`consumers::CONSUMERS`].
pub struct Contents {
    pub title: String,
    pub scope: String,
    /// A warning that its maker may see only part of what was asked for.
    pub partial: Option<String>,
    pub fleet: Fleet,
    pub used: Groups,
    pub waste: Ranking,
}

#[derive(Template)]
#[template(path = "dashboard.html")]
struct DashboardPage {
    title: String,
    made: String,
    scope: String,
    partial: Option<String>,
    /// For each GPU type, whether more are needed.
    demand: Vec<String>,
    figures: Vec<Figure>,
    waste_in_gpus: Option<String>,
    remarks: Vec<Callout>,
    /// The number of remarks that are not shown.
    more_remarks: usize,
    /// The tiles of each node.
    nodes: Vec<Vec<Tile>>,
    has_large_tiles: bool,
    places: Vec<TitledTable>,
    causes: Vec<CauseBar>,
    consumers: Vec<TitledTable>,
    supply: Vec<Chart>,
}

pub fn write(contents: Contents, path: &Path, app: &App) -> Result<()> {
    let Contents { title, scope, partial, fleet, used, waste } = contents;
    let zone = &app.clock.zone;
    let remarks = fleet.remarks_in(&app.config.findings, zone);
    let callouts = callouts(&remarks);
    let nodes = cards::tiles_by_node(&fleet.cards, &app.config.findings);
    let page = DashboardPage {
        title,
        made: html::made(&app.clock),
        scope,
        partial,
        demand: fleet.demand.iter().map(Demand::sentence).collect(),
        figures: figures(&fleet, &used.total, &waste.sums.total, &app.pricing),
        waste_in_gpus: WastedGpus::of(&waste, &app.clock).map(|gpus| {
            let count = numbers::amount(gpus.count);
            format!("The waste amounts to {count} GPUs doing nothing all this time.")
        }),
        more_remarks: remarks.len() - callouts.len(),
        remarks: callouts,
        has_large_tiles: nodes.iter().flatten().count() <= MAX_LARGE_TILES,
        nodes,
        places: cards::tables(&fleet.cards, zone),
        causes: consumers::cause_bars(&waste.sums.total, &app.pricing),
        consumers: consumers::tables(&used, &waste, &app.pricing, zone),
        supply: supply(&fleet.steps, zone),
    };
    html::write(&page, path)
}

/// The headline figures.
fn figures(fleet: &Fleet, used: &Group, waste: &Group, pricing: &Pricing) -> Vec<Figure> {
    let pool = Pool::of(&fleet.cards);
    let usage = used.usage;
    let counted = |count: u64, noun| numbers::grouped(&text::count(count as usize, noun));
    let efficiency_detail = match usage.coverage_percent() {
        Some(measured @ ..99.0) => format!("of the {} that was measured", text::percent(measured)),
        _ => "of allocated time was busy".into(),
    };
    let co2e = pricing.co2e_kg(usage.energy_joules());
    let mut figures = vec![
        Figure::new(
            "GPU-hours",
            Some(numbers::hours(GpuMs(usage.allocated_ms))),
            format!("in {}", counted(used.runs, "job")),
        ),
        Figure::new(
            "Allocated",
            pool.allocated_percent().map(text::percent),
            format!("of {}", counted(pool.cards, "card")),
        ),
        Figure::new("Efficiency", usage.efficiency_percent().map(text::percent), efficiency_detail),
        Figure::new(
            "Energy",
            usage.energy_joules().map(text::energy),
            co2e.map(|kg| format!("{} kg CO2e", numbers::amount(kg))),
        ),
    ];
    if let Some(cost) = used.cost {
        figures.push(Figure::new("Cost", Some(numbers::money(cost, pricing)), None));
    }
    figures.push(waste_figure(used, waste, pricing));
    figures
}

/// The headline figure for waste. It is unknown if no utilisation was measured.
fn waste_figure(used: &Group, waste: &Group, pricing: &Pricing) -> Figure {
    if used.usage.util_ms == 0 {
        return Figure::new("Waste", None, None);
    }
    let amount = match waste.wasted_cost() {
        Some(cost) => numbers::money(cost, pricing),
        None => format!("{} GPU-h", numbers::hours(GpuMs(waste.wasted_ms()))),
    };
    let share = percent(waste.wasted_ms(), used.usage.allocated_ms);
    Figure::new(
        "Waste",
        Some(amount),
        share.map(|share| format!("{} of the GPU-hours", text::percent(share))),
    )
}

/// Callouts for the first few remarks of each kind.
fn callouts(remarks: &[Remark]) -> Vec<Callout> {
    let kinds: Vec<&[Remark]> = remarks.chunk_by(|a, b| a.id == b.id).collect();
    let per_kind = (MAX_REMARKS / kinds.len().max(1)).max(1);
    let callout = |remark: &Remark| Callout {
        id: remark.id,
        severity: if remark.id == "failing-card" { "severe" } else { "warning" },
        stake: format!("for {}", remark.actor.name()),
        message: remark.message.clone(),
        ..Callout::default()
    };
    kinds.iter().flat_map(|kind| kind.iter().take(per_kind)).map(callout).collect()
}

/// The charts of GPUs and of the wait in the queue, over time.
fn supply(steps: &[FleetPeriod], zone: &Zone) -> Vec<Chart> {
    let periods: Vec<_> = steps.iter().map(|step| step.window).collect();
    let Some(axis) = Axis::dated(&periods, zone) else { return vec![] };
    let series = |label, look, value: fn(&FleetPeriod) -> Option<f64>| {
        let samples = steps.iter().map(|step| Sample { span: step.window, value: value(step) });
        Series::new(label, look, samples.collect())
    };
    let gpu_counts = [
        series("allocated", Look::Area, |step| Some(gpus(step, GpuMs(step.usage.allocated_ms)))),
        series("busy", Look::Solid, busy_gpus),
        series("capacity", Look::Limit, |step| Some(gpus(step, GpuMs(step.capacity_ms?)))),
    ];
    let waits = [series("", Look::Area, |step| Some(step.mean_wait_s()? / 60.0))];
    let charts = [
        Chart::new("GPUs", 260, &axis, &gpu_counts, 1.0),
        Chart::new("Mean wait in the queue, minutes", 120, &axis, &waits, 1.0),
    ];
    charts.into_iter().flatten().collect()
}
