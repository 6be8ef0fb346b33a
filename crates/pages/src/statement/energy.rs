//! A project's hours, energy and emissions by month, as a funder asks for them.

use std::collections::BTreeMap;

use gpuacct_billing::carbon::Figures;
use gpuacct_protocol::query::Group;
use gpuacct_units::period::{Month, Span};
use gpuacct_units::text;
use gpuacct_units::usage::Usage;
use gpuacct_view::coverage::AT_LEAST;
use gpuacct_view::numbers::grouped;
use gpuacct_view::pricing::Pricing;

use super::{hours, name_or_unknown};
use crate::context::Context;

const JOULES_PER_KWH: f64 = 3.6e6;

/// What all the projects used in the period, whenever it was billed.
pub struct UseByMonth {
    /// By project, and then by the month's name.
    projects: BTreeMap<String, BTreeMap<String, Usage>>,
    /// Jobs that ended earlier are gone.
    pruned_before_ms: i64,
}

pub struct EnergyTable {
    pub months: Vec<EnergyRow>,
    /// None if there is only one month.
    pub total: Option<EnergyRow>,
    pub has_co2e: bool,
    pub method: Vec<String>,
}

pub struct EnergyRow {
    pub name: String,
    pub gpu_hours: String,
    pub kwh: String,
    pub measured: String,
    pub co2e_kg: String,
}

impl EnergyRow {
    /// `usage` lacks jobs unless it `is_whole`.
    fn new(name: String, usage: &Usage, is_whole: bool, pricing: &Pricing) -> Self {
        let coverage = usage.energy_coverage();
        let is_idle = usage.allocated_ms == 0;
        let figure = |value: Option<f64>| match value.or(is_idle.then_some(0.0)) {
            Some(value) if is_whole && !coverage.is_partial() => grouped(&text::amount(value)),
            Some(value) if !is_idle => format!("{AT_LEAST}{}", grouped(&text::amount(value))),
            _ => text::UNKNOWN.into(),
        };
        let gpu_hours = hours(usage.allocated_ms as i64);
        Self {
            name,
            gpu_hours: match (is_whole, is_idle) {
                (true, _) => gpu_hours,
                (false, false) => format!("{AT_LEAST}{gpu_hours}"),
                (false, true) => text::UNKNOWN.into(),
            },
            kwh: figure(usage.energy_joules().map(|joules| joules / JOULES_PER_KWH)),
            measured: if is_idle { String::new() } else { coverage.text() },
            co2e_kg: figure(pricing.co2e_kg(usage)),
        }
    }
}

impl UseByMonth {
    /// `groups` are by project and month.
    pub fn new(groups: Vec<Group>, pruned_before_ms: i64) -> Self {
        let mut projects = BTreeMap::<_, BTreeMap<_, _>>::new();
        for Group { keys, usage, .. } in groups {
            let [project, month] = [0, 1].map(|at| name_or_unknown(keys[at].as_ref()));
            projects.entry(project).or_default().insert(month, usage);
        }
        Self { projects, pruned_before_ms }
    }

    /// None if the project has no jobs in `span`.
    pub(super) fn table(
        &self,
        project: &str,
        span: &Span,
        context: &Context,
    ) -> Option<EnergyTable> {
        let Context { clock, pricing, .. } = context;
        let own = self.projects.get(project)?;
        let is_whole =
            |month| self.pruned_before_ms <= clock.zone.month_window(month).start_ms.max(0);
        let row = |month: Month| {
            let usage = own.get(&month.to_string()).copied().unwrap_or_default();
            EnergyRow::new(month.to_string(), &usage, is_whole(month), pricing)
        };
        // The site may have had no records before the project's first job.
        let is_blank = |month: &Month| is_whole(*month) && !own.contains_key(&month.to_string());
        let total: Usage = own.values().copied().sum();
        let mut method = method(&total, span, pricing);
        method.extend(
            (!is_whole(span.first))
                .then(|| "Older jobs have been deleted, and are not in this table.".into()),
        );
        Some(EnergyTable {
            months: span
                .months()
                .skip_while(is_blank)
                .filter(|month| month.first_day() <= clock.today())
                .map(row)
                .collect(),
            total: (!span.is_one_month())
                .then(|| EnergyRow::new("Total".into(), &total, is_whole(span.first), pricing)),
            has_co2e: pricing.has_co2e(),
            method,
        })
    }
}

fn method(total: &Usage, span: &Span, pricing: &Pricing) -> Vec<String> {
    let mut sentences = vec![
        "Each job counts in the month in which it ran, whether or not it was billed then.".into(),
        "Energy is what the GPU boards reported while the jobs held them, without the rest of the node.".into(),
    ];
    let coverage = total.energy_coverage();
    if !coverage.is_full() {
        sentences.push(format!(
            "It was measured for {} of the GPU-hours, and nothing is added for the others.",
            coverage.text()
        ));
    }
    if total.energy_estimated_mj > 0 {
        let energy = text::energy(total.energy_estimated_mj as f64 / 1e3);
        sentences
            .push(format!("{energy} of it is an estimate, such as a job's part of a shared card."));
    }
    if pricing.has_co2e() {
        let first = span.first.first_day();
        let last = span.last.next().first_day().previous_day().unwrap_or(first);
        let in_words = |figures: &Figures| {
            let from = figures.from.filter(|&day| day > first).map(|day| format!("from {day}, "));
            let numbers = match figures.pue.zip(figures.grid_gco2e_per_kwh) {
                Some((pue, grid)) => format!("a PUE of {pue} and {grid} g/kWh"),
                None => "no figures".into(),
            };
            from.unwrap_or_default() + &numbers
        };
        let figures = Vec::from_iter(pricing.carbon.during(first, last).iter().map(in_words));
        sentences.push(format!(
            "CO2e is that energy × the building's power usage effectiveness (PUE) × the grid's emissions, with {}.",
            figures.join("; ")
        ));
    }
    sentences
}
