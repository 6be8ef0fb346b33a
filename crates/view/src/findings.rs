//! Findings and waste, as fields and in words.

use gpuacct_analysis::findings::{Finding, Id};
use gpuacct_billing::currency::Decimals;
use gpuacct_protocol::query::{Group, Loss, Ranking, Wasteful};
use gpuacct_units::clock::{self, Clock};
use gpuacct_units::millis::GpuMs;
use gpuacct_units::period::Window;
use gpuacct_units::text;
use serde_json::{Value, json};

use crate::cell::Cell;
use crate::common_fields;
use crate::field::{Field, members};
use crate::pricing::Pricing;

/// Reads the id of a finding from the command line.
pub fn parse_id(typed: &str) -> Result<Id, String> {
    let names = Vec::from_iter(Id::ALL.iter().map(|id| id.name()));
    typed.parse().map_err(|_| format!("the findings are {}", names.join(", ")))
}

fn json(finding: &Finding, decimals: Decimals) -> Value {
    json!({
        "id": finding.id,
        "severity": finding.severity,
        "actor": finding.actor,
        "message": finding.message,
        "evidence": finding.evidence,
        "places": finding.places,
        "is_waste": finding.id.is_waste(),
        "gpu_seconds": finding.gpu_ms as f64 / 1e3,
        "cost": Cell::cost(finding.cost, decimals).into_json(),
        "advice": finding.advice,
        "sbatch": finding.sbatch.as_ref().map(|flags| format!("#SBATCH {flags}")),
        "url": finding.url,
    })
}

/// The `findings` field, for rows that have findings.
pub fn field<T: 'static>(findings: fn(&T) -> &[Finding], decimals: Decimals) -> Field<T> {
    Field::nested("findings", move |row| {
        findings(row).iter().map(|it| json(it, decimals)).collect()
    })
    .in_words(|findings| members(findings, "id"))
}

/// Says how much a finding wasted, stranded or affected. None if that is no GPU time, or if the time is
/// counted under another finding.
pub fn extent(finding: &Finding, pricing: &Pricing) -> Option<String> {
    let verb = match finding.id {
        Id::StrandedGpus => "stranded",
        id if id.is_waste() => "wasted",
        _ => "affected",
    };
    (finding.gpu_ms > 0)
        .then(|| format!("{} {verb}", pricing.time_and_money(GpuMs(finding.gpu_ms), finding.cost)))
}

/// Formats the GPU time and the money that a group wasted.
pub fn wasted_time_and_money(group: &Group, pricing: &Pricing) -> String {
    pricing.time_and_money(GpuMs(group.wasted_ms()), group.wasted_cost())
}

fn loss_json(loss: Loss, decimals: Decimals) -> Value {
    json!({
        "id": loss.id,
        "gpu_seconds": loss.gpu_ms as f64 / 1e3,
        "cost": Cell::cost(loss.cost, decimals).into_json(),
    })
}

/// The fields that say how much a group wasted, and why.
pub fn waste_fields(decimals: Decimals) -> Vec<Field<Group>> {
    type F = Field<Group>;
    vec![
        F::new("cause", "Main cause", |group| group.causes().first().map(|loss| loss.id.name())),
        F::new("wasted_gpu_seconds", "Wasted time", |group| Cell::seconds(Some(group.wasted_ms()))),
        F::new("wasted_gpu_hours", "Wasted GPU-h", |group| {
            Cell::gpu_hours(GpuMs(group.wasted_ms()))
        })
        .on_request(),
        F::new("wasted_cost", "Wasted cost", move |group| {
            Cell::cost(group.wasted_cost(), decimals)
        }),
        F::nested("causes", move |group| {
            group.causes().into_iter().map(|it| loss_json(it, decimals)).collect()
        })
        .in_words(|causes| members(causes, "id")),
    ]
}

/// The fields of a run that wasted GPU time: the run's own, its waste and its findings.
pub fn wasteful_fields(pricing: &Pricing) -> Vec<Field<Wasteful>> {
    let of_run = common_fields::run(pricing)
        .into_iter()
        .map(|field| field.within(|row: &Wasteful| Some(&row.run)));
    let of_waste = waste_fields(pricing.decimals)
        .into_iter()
        .map(|field| field.within(|row: &Wasteful| Some(&row.part)));
    of_run
        .chain(of_waste)
        .chain([field(|row: &Wasteful| &row.findings, pricing.decimals)])
        .collect()
}

/// Waste, expressed as a number of GPUs that do nothing for all of a span of time.
pub struct WastedGpus {
    pub count: f64,
    pub span: Window,
}

impl WastedGpus {
    /// None if no run wasted anything, or if the period has not begun.
    pub fn of(ranking: &Ranking, clock: &Clock) -> Option<Self> {
        let span = Window { end_ms: ranking.period.end_ms.min(clock.now_ms), ..ranking.period };
        let total = &ranking.sums.total;
        (total.runs > 0 && span.length_ms() > 0)
            .then(|| Self { count: total.wasted_ms() as f64 / span.length_ms() as f64, span })
    }
}

/// A sentence that gives the waste as a number of GPUs. None if there was no waste.
pub fn waste_in_gpus(ranking: &Ranking, clock: &Clock, pricing: &Pricing) -> Option<String> {
    let gpus = WastedGpus::of(ranking, clock)?;
    Some(format!(
        "The waste, {}, amounts to {} GPUs doing nothing from {} to {}.",
        wasted_time_and_money(&ranking.sums.total, pricing),
        text::amount(gpus.count),
        clock::to_the_minute(gpus.span.start_ms, &clock.zone),
        clock::to_the_minute(gpus.span.end_ms, &clock.zone),
    ))
}
