//! Findings and waste, as fields and in words.

use gpuacct_analysis::findings::{Finding, Id, Ids, NamedStep};
use gpuacct_billing::currency::Decimals;
use gpuacct_protocol::query::{Group, ListedRun, Loss, Ranking, Wasteful};
use gpuacct_units::clock::{self, Clock};
use gpuacct_units::millis::GpuMs;
use gpuacct_units::period::Window;
use gpuacct_units::text;
use gpuacct_units::usage::Usage;
use serde_json::{Value, json};

use crate::cell::{Cell, Unit};
use crate::common_fields;
use crate::coverage::Basis;
use crate::field::{Field, Shared, members};
use crate::pricing::Pricing;

/// Reads the id of a finding from the command line.
pub fn parse_id(typed: &str) -> Result<Id, String> {
    let names = Vec::from_iter(Id::ALL.iter().map(|id| id.name()));
    typed.parse().map_err(|_| format!("the findings are {}", names.join(", ")))
}

fn json(finding: &Finding, decimals: Decimals) -> Value {
    let step = |it: &NamedStep| json!({"step": it.id, "name": it.name, "program": it.program});
    let time = |time_ms| Cell::Time(time_ms).into_json();
    let stretch = |it: &Window| json!({"start": time(it.start_ms), "end": time(it.end_ms)});
    json!({
        "id": finding.id,
        "severity": finding.severity,
        "actor": finding.actor,
        "message": finding.message,
        "evidence": finding.evidence,
        "places": finding.places,
        "steps": Vec::from_iter(finding.steps.iter().map(step)),
        "stretches": Vec::from_iter(finding.stretches.iter().map(stretch)),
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

/// The findings of a run in a list. None if it has none, and its activity was not measured.
pub fn of_listed(ListedRun { run, findings, .. }: &ListedRun) -> Option<Ids> {
    findings.filter(|ids| ids.0 != 0 || run.usage.is_some_and(|usage| usage.util_ms > 0))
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

/// Says when in a `run` a finding held, as in `from 00:30:00 to 01:00:00 of the run`.
pub fn when(finding: &Finding, run: Window) -> Option<String> {
    let since_start = |time_ms: i64| text::duration((time_ms - run.start_ms).max(0) as f64 / 1e3);
    let from = since_start(finding.stretches.first()?.start_ms);
    let to = since_start(finding.stretches.last()?.end_ms);
    Some(match finding.stretches.len() {
        1 => format!("from {from} to {to} of the run"),
        count => format!("in {count} stretches between {from} and {to} of the run"),
    })
}

/// Formats the GPU time and the money that were wasted, out of all that was `used`.
pub fn wasted_time_and_money(waste: &Group, used: &Usage, pricing: &Pricing) -> String {
    let amount = pricing.time_and_money(GpuMs(waste.wasted_ms()), waste.wasted_cost());
    used.activity_coverage().bound(amount)
}

fn loss_json(loss: Loss, decimals: Decimals) -> Value {
    json!({
        "id": loss.id,
        "gpu_seconds": loss.gpu_ms as f64 / 1e3,
        "cost": Cell::cost(loss.cost, decimals).into_json(),
    })
}

/// The fields that say how much a row wasted, and why. `used` gives the usage of all the row's jobs,
/// wasteful or not, since waste is known only in the hours that were measured.
pub fn waste_fields<T: 'static>(
    pricing: &Pricing,
    waste: fn(&T) -> Option<&Group>,
    used: impl Fn(&T) -> Option<Usage> + Clone + Shared,
) -> Vec<Field<T>> {
    type F = Field<Group>;
    let decimals = pricing.decimals;
    let of_waste = [
        F::new("cause", "Main cause", |group| group.main_cause().map(|loss| loss.id.name())),
        F::new("wasted_gpu_seconds", "Wasted time", |group| Cell::seconds(Some(group.wasted_ms()))),
        F::new("wasted_gpu_hours", "Wasted GPU-h", |group| {
            Cell::gpu_hours(GpuMs(group.wasted_ms()))
        })
        .on_request(),
        F::new("wasted_cost", "Wasted cost", move |group| {
            Cell::cost(group.wasted_cost(), decimals)
        })
        .with_caption(pricing.cost_note()),
        F::nested("causes", move |group| {
            group.causes().into_iter().map(|it| loss_json(it, decimals)).collect()
        })
        .in_words(|causes| members(causes, "id")),
    ];
    let gap = move |row: &T| Some(Basis::Waste.gap_in(&used(row)?));
    let mut fields = Vec::from_iter(of_waste.map(|it| it.within(waste).covering(gap.clone())));
    let coverage = move |row: &T| Unit::Percent.of(gap(row).and_then(|it| it.coverage.percent()));
    fields.push(Field::new("waste_coverage_percent", "Waste known", coverage).not_in_csv());
    fields
}

/// The fields of a run that wasted GPU time: the run's own, its waste and its findings.
pub fn wasteful_fields(pricing: &Pricing) -> Vec<Field<Wasteful>> {
    let of_run = common_fields::run(pricing)
        .into_iter()
        .map(|field| field.within(|row: &Wasteful| Some(&row.run)));
    let of_waste =
        waste_fields(pricing, |row: &Wasteful| Some(&row.part), |row| Some(row.part.usage));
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
pub fn waste_in_gpus(
    ranking: &Ranking,
    used: &Usage,
    clock: &Clock,
    pricing: &Pricing,
) -> Option<String> {
    let gpus = WastedGpus::of(ranking, clock)?;
    Some(format!(
        "The waste, {}, amounts to {} GPUs doing nothing from {} to {}.",
        wasted_time_and_money(&ranking.sums.total, used, pricing),
        text::amount(gpus.count),
        clock::to_the_minute(gpus.span.start_ms, &clock.zone),
        clock::to_the_minute(gpus.span.end_ms, &clock.zone),
    ))
}
