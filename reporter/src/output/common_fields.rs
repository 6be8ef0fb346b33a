//! The fields that several commands share. Their names are a promise to users' scripts.

use gpuacct_analysis::run::RunSummary;
use gpuacct_billing::price::Cost;
use gpuacct_store::query::Group;
use gpuacct_units::usage::Usage;

use crate::output::{Cell, Field, Unit};
use crate::source::Source;

const SECONDS_PER_HOUR: f64 = 3600.0;
const JOULES_PER_KWH: f64 = 3.6e6;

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
        F::new("peak_memory_bytes", "Peak memory", |u| Unit::Bytes.of_whole(u.peak_memory_bytes)),
        F::new("coverage_percent", "Coverage", |u| Unit::Percent.of(u.coverage_percent())),
    ]
}

/// [`usage`], of rows that hold one.
pub fn usage_of<T: 'static>(part: fn(&T) -> Option<&Usage>) -> impl Iterator<Item = Field<T>> {
    usage().into_iter().map(move |field| field.within(part))
}

/// Money and CO2e, of rows that have a cost and a usage.
fn footprint<T: 'static>(
    source: &Source,
    parts: fn(&T) -> (Option<Cost>, Option<&Usage>),
) -> [Field<T>; 3] {
    let (currency, per_joule) =
        (source.site.billing.currency.clone(), source.site.billing.gco2e_per_joule());
    [
        Field::new("cost", "Cost", move |row| parts(row).0.map(|cost| Cell::Money(cost.rounded()))),
        Field::new("currency", "Currency", move |_| currency.clone()),
        Field::new("co2e_kg", "CO2e, kg", move |row| {
            Some(Unit::Amount.of(parts(row).1?.energy_joules()? * per_joule? / 1e3))
        }),
    ]
}

/// Those of [`footprint`] that the site has figures for.
pub fn priced(source: &Source) -> impl Iterator<Item = &'static str> {
    let billing = &source.site.billing;
    [(!billing.rates.is_empty()).then_some("cost"), billing.gco2e_per_joule().map(|_| "co2e_kg")]
        .into_iter()
        .flatten()
}

pub fn group(source: &Source) -> Vec<Field<Group>> {
    let mut fields =
        vec![Field::new("jobs", "Jobs", |group: &Group| Unit::Whole.of_whole(Some(group.runs)))];
    fields.extend(usage_of(|group: &Group| Some(&group.usage)));
    fields.extend(footprint(source, |group: &Group| (group.cost, Some(&group.usage))));
    fields
}

pub fn total_of<'a>(runs: impl IntoIterator<Item = &'a RunSummary>) -> Group {
    let mut total = Group::default();
    runs.into_iter().for_each(|run| total.add(run.usage.unwrap_or_default(), run.cost));
    total
}

pub fn run(source: &Source) -> Vec<Field<RunSummary>> {
    type F = Field<RunSummary>;
    let mut fields = vec![
        F::new("job_id", "JobID", |run| run.id().to_string()),
        F::new("attempt", "Attempt", |run| Unit::Whole.of_whole(run.attempt())),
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
            Unit::Whole.of_whole((!run.job.has_stand_in_id()).then_some(run.job.job_id))
        }),
        F::new("exit_code", "ExitCode", |run| run.job.exit_code.map(|code| code.to_string())),
        F::new("time_limit_seconds", "Timelimit", |run| {
            Unit::Seconds.of_whole(run.job.time_limit_s)
        }),
        F::new("suspended_seconds", "Suspended", |run| Unit::Seconds.of_whole(run.job.suspended_s)),
        F::new("queue_wait_seconds", "Waited", |run| {
            Unit::Seconds.of_whole(run.queue_wait_seconds())
        }),
    ]);
    fields.extend(footprint(source, |run: &RunSummary| (run.cost, run.usage.as_ref())));
    fields
}
