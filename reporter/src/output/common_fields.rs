//! The fields that several commands share. Their names are a promise to users' scripts.

use gpuacct_analysis::run::RunSummary;
use gpuacct_billing::price::Cost;
use gpuacct_protocol::query::Group;
use gpuacct_units::usage::Usage;

use super::cell::{Cell, Unit};
use super::field::Field;
use super::pricing::Pricing;

const SECONDS_PER_HOUR: f64 = 3600.0;
const JOULES_PER_KWH: f64 = 3.6e6;

/// The fields of a [`Usage`]: GPU time, efficiency, energy, memory and coverage.
pub fn usage() -> Vec<Field<Usage>> {
    type F = Field<Usage>;
    let hours = |seconds: f64| seconds / SECONDS_PER_HOUR;
    vec![
        F::new("gpu_seconds", "GPU time", |u| Unit::Seconds.of(u.gpu_seconds())),
        F::new("gpu_hours", "GPU-hours", move |u| Unit::Amount.of(hours(u.gpu_seconds())))
            .on_request(),
        F::new("gpu_util_percent", "Efficiency", |u| Unit::Score.of(u.efficiency_percent())),
        F::new("idle_gpu_seconds", "Idle time", |u| Unit::Seconds.of(u.idle_gpu_seconds())),
        F::new("idle_gpu_hours", "Idle GPU-h", move |u| {
            Unit::Amount.of(u.idle_gpu_seconds().map(hours))
        })
        .on_request(),
        F::new("energy_joules", "Energy", |u| Unit::Joules.of(u.energy_joules())),
        F::new("energy_kwh", "kWh", |u| {
            Unit::Amount.of(u.energy_joules().map(|j| j / JOULES_PER_KWH))
        })
        .on_request(),
        F::new("energy_estimated", "Estimated", |u| {
            u.energy_mj.map(|_| Cell::Flag(u.energy_estimated_mj > 0))
        }),
        F::new("peak_memory_bytes", "Peak memory", |u| Unit::Bytes.of_integer(u.peak_memory_bytes)),
        F::new("coverage_percent", "Coverage", |u| Unit::Percent.of(u.coverage_percent())),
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
    let pricing = pricing.clone();
    [
        Field::new("cost", "Cost", move |row| Cell::cost(cost(row), decimals)),
        Field::new("currency", "Currency", move |_| currency.clone()),
        Field::new("co2e_kg", "CO2e, kg", move |row| {
            Some(Unit::Amount.of(pricing.co2e_kg(usage(row)?.energy_joules())))
        }),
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
        F::new("job_id", "JobID", |run| run.id().to_string()),
        F::new("attempt", "Attempt", |run| Unit::Integer.of_integer(run.attempt())),
        F::new("name", "JobName", |run| run.job.name.clone()),
        F::new("user", "User", |run| run.job.user.clone()),
        F::new("account", "Account", |run| run.job.account.clone()),
        F::new("state", "State", |run| Cell::from(run.state())),
        F::new("start", "Start", |run| Cell::Time(run.span.start_ms)),
        F::new("end", "End", |run| run.end_ms().map(Cell::Time)),
        F::new("elapsed_seconds", "Elapsed", |run| Unit::Seconds.of(run.elapsed_seconds())),
    ];
    fields.extend(usage_of(|run: &RunSummary| run.usage.as_ref()));
    fields.extend([
        F::new("cluster", "Cluster", |run| run.job.cluster.clone()),
        F::new("partition", "Partition", |run| run.job.partition.clone()),
        F::new("qos", "QOS", |run| run.job.qos.clone()),
        F::new("nodes", "NodeList", |run| run.job.node_list.clone()),
        F::new("job_id_raw", "JobIDRaw", |run| {
            Unit::Integer.of_integer((!run.job.has_stand_in_id()).then_some(run.job.job_id))
        }),
        F::new("exit_code", "ExitCode", |run| run.job.exit_code.map(|code| code.to_string())),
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
    fields
}
