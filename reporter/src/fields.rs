//! The fields that several commands share. Their names are a promise to users' scripts.

use gpuacct_analysis::run::RunSummary;
use gpuacct_analysis::usage::Usage;
use gpuacct_store::query::Group;

use crate::output::{Cell, Field, Unit};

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

pub fn group() -> Vec<Field<Group>> {
    let jobs = Field::new("jobs", "Jobs", |group: &Group| Unit::Whole.of_whole(Some(group.runs)));
    [jobs].into_iter().chain(usage_of(|group: &Group| Some(&group.usage))).collect()
}

pub fn total_of<'a>(runs: impl IntoIterator<Item = &'a RunSummary>) -> Group {
    let mut total = Group::default();
    runs.into_iter().for_each(|run| total.add(run.usage.unwrap_or_default()));
    total
}

pub fn run() -> Vec<Field<RunSummary>> {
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
        F::new("job_id_raw", "JobIDRaw", |run| Unit::Whole.of_whole(Some(run.job.job_id))),
        F::new("exit_code", "ExitCode", |run| run.job.exit_code.map(|code| code.to_string())),
        F::new("time_limit_seconds", "Timelimit", |run| {
            Unit::Seconds.of_whole(run.job.time_limit_s)
        }),
        F::new("suspended_seconds", "Suspended", |run| Unit::Seconds.of_whole(run.job.suspended_s)),
        F::new("queue_wait_seconds", "Waited", |run| {
            Unit::Seconds.of_whole(run.queue_wait_seconds())
        }),
    ]);
    fields
}
