//! The job that is meant when none is named.

use anyhow::{Context, Result};
use gpuacct_protocol::query::{Depth, Filter, JobList, ListedRun};
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::name::Name;

use crate::args::filters::caller;
use crate::backend::Backend;

/// A job, and the clusters on which to look for it.
pub struct Implied {
    pub id: JobId,
    pub clusters: Vec<String>,
}

/// The job that this command runs in, or else the caller's job that started last.
pub fn find(clusters: Vec<String>, backend: &Backend) -> Result<Implied> {
    let is_chosen =
        |own: &String| clusters.is_empty() || clusters.iter().any(|name| Name::same(name, own));
    let own_cluster = variable("SLURM_CLUSTER_NAME");
    match current() {
        Some(id) if own_cluster.iter().all(is_chosen) => {
            Ok(Implied { id, clusters: own_cluster.map_or(clusters, |own| vec![own]) })
        }
        _ => latest(clusters, backend),
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// A task is named by its index, since the number of an array's last task names the whole array.
fn current() -> Option<JobId> {
    let task = variable("SLURM_ARRAY_JOB_ID").zip(variable("SLURM_ARRAY_TASK_ID"));
    let job = variable("SLURM_JOB_ID")?;
    JobId::exact(&task.map_or(job, |(array, index)| format!("{array}_{index}")))
}

/// If the latest run is a task or a component, this is its whole job.
fn latest(clusters: Vec<String>, backend: &Backend) -> Result<Implied> {
    let filter = Filter { owner: Some(caller()), clusters, ..Filter::default() };
    let ListedRun { run, .. } = backend.last_of(JobList::new(filter, Depth::Summary), 1)?.pop().context(
        "no GPU job of yours is recorded; give a job's id, or list others' with `gpuacct jobs -a --last 10`",
    )?;
    let leader = run.job.array.or(run.job.het).map(|member| member.leader_id);
    Ok(Implied {
        id: JobId::Plain(leader.unwrap_or(run.job.job_id)),
        clusters: vec![run.job.cluster],
    })
}
