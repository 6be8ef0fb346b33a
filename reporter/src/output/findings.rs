//! Findings and waste, as fields and in words.

use gpuacct_analysis::findings::Finding;
use gpuacct_billing::price::Cost;
use gpuacct_store::query::{Group, Loss, Ranking, Wasteful};
use gpuacct_units::period::Window;
use gpuacct_units::text;
use serde_json::{Value, json};

use crate::output::{Cell, Field, Unit};
use crate::source::Source;

fn money(cost: Option<Cost>) -> Cell {
    cost.map(|cost| Cell::Money(cost.rounded())).into()
}

fn json(finding: &Finding) -> Value {
    json!({
        "id": finding.id,
        "severity": finding.severity,
        "actor": finding.actor,
        "message": finding.message,
        "evidence": finding.evidence,
        "places": finding.places,
        "is_waste": finding.id.is_waste(),
        "gpu_seconds": finding.gpu_ms as f64 / 1e3,
        "cost": money(finding.cost).into_json(),
        "advice": finding.advice,
        "sbatch": finding.sbatch.as_ref().map(|flags| format!("#SBATCH {flags}")),
        "url": finding.url,
    })
}

pub fn field<T: 'static>(findings: fn(&T) -> &[Finding]) -> Field<T> {
    Field::nested("findings", move |row| findings(row).iter().map(json).collect())
}

/// Such as `2.50 GPU-hours, 3.00 EUR`.
pub fn time_and_money(gpu_ms: u64, cost: Option<Cost>, source: &Source) -> String {
    text::gpu_hours(gpu_ms)
        + &cost.map_or(String::new(), |cost| format!(", {}", source.money(cost)))
}

/// None where no GPU time is at stake, or it is counted under another finding.
pub fn stake(finding: &Finding, source: &Source) -> Option<String> {
    let verb = if finding.id.is_waste() { "wasted" } else { "at stake" };
    (finding.gpu_ms > 0)
        .then(|| format!("{} {verb}", time_and_money(finding.gpu_ms, finding.cost, source)))
}

pub fn waste_fields() -> Vec<Field<Group>> {
    type F = Field<Group>;
    let loss = |loss: Loss| json!({"id": loss.id, "gpu_seconds": loss.gpu_ms as f64 / 1e3, "cost": money(loss.cost).into_json()});
    vec![
        F::new("cause", "Main cause", |group| group.causes().first().map(|loss| loss.id.name())),
        F::new("wasted_gpu_seconds", "Wasted time", |group| {
            Unit::Seconds.of(group.wasted_ms() as f64 / 1e3)
        }),
        F::new("wasted_gpu_hours", "Wasted GPU-h", |group| {
            Unit::Amount.of(group.wasted_ms() as f64 / 3.6e6)
        })
        .on_request(),
        F::new("wasted_cost", "Wasted cost", |group| money(group.wasted_cost())),
        F::nested("causes", move |group| group.causes().into_iter().map(loss).collect()),
    ]
}

/// How many GPUs, idle for all of the time that comes with it, the waste amounts to.
pub fn wasted_gpus(ranking: &Ranking, source: &Source) -> Option<(f64, Window)> {
    let span = Window { end_ms: ranking.period.end_ms.min(source.now_ms), ..ranking.period };
    let (total, length_ms) = (&ranking.sums.total, span.length_ms());
    (total.runs > 0 && length_ms > 0).then(|| (total.wasted_ms() as f64 / length_ms as f64, span))
}

/// The answer to "do we need to buy more?". None without waste.
pub fn in_gpus(ranking: &Ranking, source: &Source) -> Option<String> {
    let (total, (gpus, span)) = (&ranking.sums.total, wasted_gpus(ranking, source)?);
    let time = |time_ms| crate::output::clock_time(time_ms, source.zone())[..16].to_owned();
    Some(format!(
        "The waste, {}, amounts to {} GPUs doing nothing from {} to {}.",
        time_and_money(total.wasted_ms(), total.wasted_cost(), source),
        text::amount(gpus),
        time(span.start_ms),
        time(span.end_ms),
    ))
}

pub fn wasteful_fields(source: &Source) -> Vec<Field<Wasteful>> {
    let of_run = crate::output::common_fields::run(source)
        .into_iter()
        .map(|field| field.within(|row: &Wasteful| Some(&row.run)));
    let of_waste =
        waste_fields().into_iter().map(|field| field.within(|row: &Wasteful| Some(&row.part)));
    of_run.chain(of_waste).chain([field(|row: &Wasteful| &row.findings)]).collect()
}
