//! Holds the running jobs' data against what slurmctld says of them now.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow};
use gpuacct_analysis::reclaim::{Decision, Spared, decide};
use gpuacct_analysis::run::RunDetail;
use gpuacct_protocol::query::{Filter, Notices, Running};
use gpuacct_slurm::job_id::JobId;
use gpuacct_slurm::running::{self, LiveJob};

use crate::app::App;
use crate::{clock, slurm};

/// A running job, and what is to be done about it.
pub struct Judged {
    pub run: RunDetail,
    pub live: Option<LiveJob>,
    pub decision: Decision,
}

/// All the running jobs of this host's cluster.
pub fn running_jobs(app: &App) -> Result<Vec<Judged>> {
    // Only an admin may ask this.
    app.backend.ask(Notices { keys: vec![] })?;
    let runs = stored_runs(vec![], app)?;
    let live = if runs.is_empty() { HashMap::new() } else { live_jobs()? };
    Ok(runs.into_iter().map(|run| judge(run, &live, app)).collect())
}

/// The latest data of this cluster's running jobs with these ids, or of all if there are none.
pub fn stored_runs(job_ids: Vec<JobId>, app: &App) -> Result<Vec<RunDetail>> {
    let cluster = gpuacct_slurm::conf::cluster_name(None)
        .context("this host's cluster is unknown; run this beside slurm.conf, or set SLURM_CONF")?;
    let filter = Filter { clusters: vec![cluster], job_ids, ..Filter::default() };
    app.backend.ask(Running { filter })
}

/// The jobs that slurmctld has as running, by their raw ids.
pub fn live_jobs() -> Result<HashMap<u32, LiveJob>> {
    let delimiter = slurm::delimiter();
    let mut squeue = slurm::command("squeue");
    squeue.args(["--all", "--local", "--noheader", "--states=RUNNING"]);
    let output = slurm::output(squeue.env("SQUEUE_FORMAT2", running::format(&delimiter)))?;
    let jobs = running::parse(&output, &delimiter)
        .map_err(|_| anyhow!("squeue's output cannot be read, so no job is touched"))?;
    Ok(jobs.into_iter().map(|job| (job.job_id, job)).collect())
}

pub fn judge(run: RunDetail, live: &HashMap<u32, LiveJob>, app: &App) -> Judged {
    let live = live.get(&run.summary.job.job_id).cloned();
    let (policy, exempt) = (&app.config.reclaim, &app.config.findings.exempt);
    let decision = decide(&run, live.as_ref(), policy, exempt, clock::now_ms());
    Judged { run, live, decision }
}

/// Puts the jobs that have been idle longest first, and leaves the cancellations past `most` for later.
pub fn limit_cancels(jobs: &mut [Judged], most: usize) {
    jobs.sort_by_key(|job| job.decision.evidence().map_or(i64::MAX, |it| it.idle_since_ms));
    for job in jobs.iter_mut().filter(|job| matches!(job.decision, Decision::Cancel(_))).skip(most)
    {
        job.decision = Decision::Spare(Spared::PassIsFull);
    }
}
