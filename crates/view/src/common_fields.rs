//! The fields that several commands share. Their names are a promise to users' scripts.

use std::collections::BTreeSet;

use gpuacct_analysis::run::RunSummary;
use gpuacct_billing::price::Cost;
use gpuacct_protocol::query::{Group, RunFigures};
use gpuacct_record::GpuCount;
use gpuacct_units::usage::Usage;

use crate::cell::{Cell, Unit};
use crate::coverage::Basis;
use crate::field::Field;
use crate::pricing::{Pricing, UNPRICED_NOTE};

const SECONDS_PER_HOUR: f64 = 3600.0;
const JOULES_PER_KWH: f64 = 3.6e6;
pub const NO_RATES: &str = "the config has no [[billing.rate]]";

/// The fields of a [`Usage`]: GPU time, efficiency, energy, memory and coverage.
pub fn usage() -> Vec<Field<Usage>> {
    type F = Field<Usage>;
    let hours = |seconds: f64| seconds / SECONDS_PER_HOUR;
    let activity = |usage: &Usage| Some(Basis::Activity.gap_in(usage));
    let energy = |usage: &Usage| Some(Basis::Energy.gap_in(usage));
    vec![
        F::new("gpu_seconds", "GPU time", |u| Unit::Seconds.of(u.gpu_seconds())),
        F::new("gpu_hours", "GPU-hours", move |u| Unit::Amount.of(hours(u.gpu_seconds())))
            .on_request(),
        F::new("gpu_util_percent", "Efficiency", |u| Unit::Score.of(u.efficiency_percent()))
            .covering(activity),
        F::new("idle_gpu_seconds", "Idle time", |u| Unit::Seconds.of(u.idle_gpu_seconds()))
            .covering(activity),
        F::new("idle_gpu_hours", "Idle GPU-h", move |u| {
            Unit::Amount.of(u.idle_gpu_seconds().map(hours))
        })
        .covering(activity)
        .on_request(),
        F::new("energy_joules", "Energy", |u| Unit::Joules.of(u.energy_joules())).covering(energy),
        F::new("energy_kwh", "kWh", |u| {
            Unit::Amount.of(u.energy_joules().map(|j| j / JOULES_PER_KWH))
        })
        .covering(energy)
        .on_request(),
        F::new("energy_estimated", "Estimated", |u| {
            u.energy_mj.map(|_| Cell::Flag(u.energy_estimated_mj > 0))
        }),
        F::new("peak_memory_bytes", "Peak memory", |u| Unit::Bytes.of_integer(u.peak_memory_bytes)),
        F::new("coverage_percent", "Coverage", |u| Unit::Percent.of(u.coverage_percent())),
        F::new("activity_coverage_percent", "Activity known", |u| {
            Unit::Percent.of(u.activity_coverage().percent())
        })
        .not_in_csv(),
        F::new("energy_coverage_percent", "Energy known", |u| {
            Unit::Percent.of(u.energy_coverage().percent())
        })
        .not_in_csv(),
    ]
}

/// The fields of [`usage`], for rows that may hold a [`Usage`].
pub fn usage_of<T: 'static>(part: fn(&T) -> Option<&Usage>) -> impl Iterator<Item = Field<T>> {
    usage().into_iter().map(move |field| field.within(part))
}

/// The cost, currency and CO2e fields, for rows that have a cost and a usage.
fn cost_and_co2e<T: 'static>(
    pricing: &Pricing,
    cost: fn(&T) -> Option<Cost>,
    usage: fn(&T) -> Option<&Usage>,
) -> [Field<T>; 3] {
    let currency = pricing.currency.clone();
    let decimals = pricing.decimals;
    let has_co2e = pricing.has_co2e();
    let has_rates = pricing.has_rates;
    let has_currency = currency.is_some();
    let (of_cost, of_co2e) = (pricing.clone(), pricing.clone());
    [
        Field::new("cost", "Cost", move |row| Cell::cost(cost(row), decimals))
            .covering(move |row| of_cost.cost_gap(usage(row)?))
            .with_caption(pricing.cost_note())
            .explaining_unknown(has_rates.then_some(UNPRICED_NOTE))
            .needs(has_rates, NO_RATES),
        Field::new("currency", "Currency", move |_| Cell::from(&currency))
            .needs(has_currency, "the config has no `currency` under [billing]"),
        Field::new("co2e_kg", "CO2e, kg", move |row| {
            Some(Unit::Amount.of(of_co2e.co2e_kg(usage(row)?)))
        })
        .covering(move |row| Some(Basis::Energy.gap_in(usage(row)?)))
        .needs(has_co2e, "the config has no figure for emissions under [billing]"),
    ]
}

/// The names of the cost and CO2e fields, for those that the site has configured.
pub fn priced(pricing: &Pricing) -> impl Iterator<Item = &'static str> {
    let cost = pricing.has_rates.then_some("cost");
    let co2e = pricing.has_co2e().then_some("co2e_kg");
    cost.into_iter().chain(co2e)
}

/// The fields of runs that have been added up.
pub fn group(pricing: &Pricing) -> Vec<Field<Group>> {
    let mut fields = vec![Field::new("jobs", "Jobs", |group: &Group| {
        Unit::Integer.of_integer(Some(group.runs))
    })];
    fields.extend(usage_of(|group: &Group| Some(&group.usage)));
    fields.extend(cost_and_co2e(pricing, |group: &Group| group.cost, |group| Some(&group.usage)));
    fields
}

/// The fields of one run.
pub fn run(pricing: &Pricing) -> Vec<Field<RunSummary>> {
    type F = Field<RunSummary>;
    let mut fields = vec![
        F::new("job_id", "JobID", |run| Cell::shown(run.id())),
        F::new("attempt", "Attempt", |run| Unit::Integer.of_integer(run.attempt())),
        F::new("name", "JobName", |run| Cell::from(&run.job.name)),
        F::new("user", "User", |run| Cell::from(&run.job.user)),
        F::new("account", "Account", |run| Cell::from(&run.job.account)),
        F::new("state", "State", |run| Cell::from(run.state())),
        F::new("start", "Start", |run| Cell::Time(run.span.start_ms)),
        F::new("end", "End", |run| run.end_ms().map(Cell::Time)),
        F::new("elapsed_seconds", "Elapsed", |run| Unit::Seconds.of(run.elapsed_seconds())),
    ];
    fields.extend(usage_of(|run: &RunSummary| run.usage.as_ref()));
    fields.extend([
        F::new("cluster", "Cluster", |run| Cell::from(&*run.job.cluster)),
        F::new("partition", "Partition", |run| Cell::from(&run.job.partition)),
        F::new("qos", "QOS", |run| Cell::from(&run.job.qos)),
        F::new("nodes", "NodeList", |run| Cell::from(&run.job.node_list)),
        F::new("job_id_raw", "JobIDRaw", |run| {
            Unit::Integer.of_integer((!run.job.has_stand_in_id()).then_some(run.job.job_id))
        }),
        F::new("exit_code", "ExitCode", |run| run.job.exit_code.map(Cell::shown)),
        F::new("time_limit_seconds", "Timelimit", |run| {
            Unit::Seconds.of_integer(run.job.time_limit_s)
        }),
        F::new("suspended_seconds", "Suspended", |run| {
            Unit::Seconds.of_integer(run.job.suspended_s)
        }),
        F::new("queue_wait_seconds", "Waited", |run| {
            Unit::Seconds.of_integer(run.queue_wait_seconds())
        }),
    ]);
    fields.extend(cost_and_co2e(pricing, |run: &RunSummary| run.cost, |run| run.usage.as_ref()));
    fields.extend([
        F::new("gpu_count", "GPU count", |run| gpu_count(&run.job.gpus)).not_in_csv(),
        F::new("gpu_type", "GPU type", |run| gpu_types(&run.job.gpus)).not_in_csv(),
        F::new("program", "Program", |run| Cell::from(&run.program)).not_in_csv(),
    ]);
    fields
}

/// The GPUs of a `gpus` field, as in `n1:0,n1:1`.
pub fn gpu_places(gpus: &[serde_json::Value]) -> String {
    let place =
        |gpu: &serde_json::Value| Some(format!("{}:{}", gpu["node"].as_str()?, gpu["number"]));
    Vec::from_iter(gpus.iter().filter_map(place)).join(",")
}

/// The number of GPUs, which is a fraction for a share of a card.
fn gpu_count(gpus: &[GpuCount]) -> Cell {
    let count = gpus.iter().map(|it| it.amount.as_f64()).reduce(|a, b| a + b);
    let is_whole = count.is_some_and(|count| count.fract() == 0.0);
    if is_whole { Unit::Integer.of(count) } else { Unit::Amount.of(count) }
}

fn gpu_types(gpus: &[GpuCount]) -> Cell {
    if let [only] = gpus {
        return Cell::from(&only.gpu_type);
    }
    let types = BTreeSet::from_iter(gpus.iter().filter_map(|it| it.gpu_type.as_deref()));
    (!types.is_empty()).then(|| Vec::from_iter(types).join(",")).into()
}

/// The fields that only a run in full has.
pub fn figures() -> [Field<RunFigures>; 6] {
    type F = Field<RunFigures>;
    [
        F::new("sm_activity_percent", "SM activity", |it| Unit::Percent.of(it.sm_activity_percent)),
        F::new("power_limit_watts", "Power limit, W", |it| {
            Unit::Integer.of_integer(it.power_limit_mw.map(|mw| mw / 1000))
        })
        .not_in_csv(),
        F::new("mean_power_watts", "Mean W", |it| Unit::Rounded.of(it.mean_power_watts))
            .not_in_csv(),
        F::new("work_unit", "Work unit", |it| Some(it.work.as_ref()?.unit.clone())).not_in_csv(),
        F::new("work_per_second", "Throughput", |it| {
            let work = it.work.as_ref()?;
            Some(Cell::Work(work.per_second?, format!("{}/s", work.unit)))
        })
        .not_in_csv(),
        F::new("work_per_kwh", "Work per kWh", |it| {
            let work = it.work.as_ref()?;
            Some(Cell::Work(work.per_kwh?, work.unit.clone()))
        })
        .not_in_csv(),
    ]
}
