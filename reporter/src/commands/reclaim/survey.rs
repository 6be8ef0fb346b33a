//! Reads the running jobs from the store, and asks slurmctld what it says of them now.

use std::collections::HashSet;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use gpuacct_analysis::reclaim::{Judged, Now, Queue, Terms, idleness};
use gpuacct_analysis::run::RunDetail;
use gpuacct_protocol::query::{Filter, Running};
use gpuacct_slurm::command::{self, Command};
use gpuacct_slurm::job_id::JobId;
use gpuacct_slurm::running;
use gpuacct_units::clock;

use crate::app::App;
use crate::messages::note;

/// The sources of one pass.
pub struct Survey<'a> {
    pub app: &'a App,
    /// The clusters whose jobs are read, or none for all.
    clusters: Vec<String>,
    began: Instant,
    /// Whether Slurm has been asked with success. `notify` can do without it.
    has_slurm: bool,
    scrontab_ids: HashSet<u32>,
}

impl<'a> Survey<'a> {
    pub fn begin(clusters: Vec<String>, app: &'a App) -> Self {
        Self {
            app,
            clusters,
            began: Instant::now(),
            has_slurm: false,
            scrontab_ids: HashSet::new(),
        }
    }

    pub fn now(&self) -> Now {
        Now { wall_ms: clock::now_ms(), steady_ms: self.began.elapsed().as_millis() as u64 }
    }

    /// The latest data of the running jobs with these ids, or of all if there are none.
    pub fn stored_runs(&self, job_ids: Vec<JobId>) -> Result<Vec<RunDetail>> {
        let filter = Filter { clusters: self.clusters.clone(), job_ids, ..Filter::default() };
        self.app.backend.ask(Running { filter })
    }

    /// Slurm's running jobs. Whether one is from a scrontab takes a question of its own, so that is
    /// asked only about the `runs` that have been idle for long enough to be warned.
    pub fn ask_slurm(&mut self, runs: &[RunDetail]) -> Result<Queue> {
        let mut queue = queue()?;
        let warn_ms = self.app.config.reclaim.shortest_warn_ms();
        for run in runs.iter().filter(|run| idleness(run).is_ok_and(|it| it.idle_ms() >= warn_ms)) {
            let job_id = run.summary.job.job_id;
            let Some(live) = queue.jobs.get_mut(&job_id).filter(|live| live.is_batch) else {
                continue;
            };
            let id = live.id().to_string();
            match Command::new("scontrol").args(["show", "job", &id]).output() {
                Ok(shown) => {
                    live.is_cron = running::shows_cron_job(&shown);
                    self.scrontab_ids.extend(live.is_cron.then_some(job_id));
                }
                Err(error) => {
                    note(format_args!("job {id} is left alone: {error:#}"));
                    queue.jobs.remove(&job_id);
                }
            }
        }
        self.has_slurm = true;
        Ok(queue)
    }

    /// The same as [`Self::ask_slurm`] gave, but up to date. It is empty if that failed.
    pub fn ask_slurm_again(&self) -> Result<Queue> {
        let mut queue = if self.has_slurm { queue()? } else { Queue::default() };
        for live in queue.jobs.values_mut() {
            live.is_cron = self.scrontab_ids.contains(&live.job_id);
        }
        Ok(queue)
    }
}

pub fn judge(runs: Vec<RunDetail>, queue: &Queue, terms: Terms) -> Vec<Judged> {
    runs.into_iter().map(|run| terms.judge(run, queue, clock::now_ms())).collect()
}

pub fn own_cluster() -> Result<String> {
    gpuacct_slurm::conf::cluster_name(None)
        .context("this host's cluster is unknown; run this beside slurm.conf, or set SLURM_CONF")
}

/// The jobs that slurmctld has as running.
pub fn queue() -> Result<Queue> {
    let cluster = own_cluster()?;
    let delimiter = command::delimiter();
    let mut squeue = Command::new("squeue");
    squeue.args(["--all", "--local", "--noheader", "--states=RUNNING"]);
    let output = squeue.env("SQUEUE_FORMAT2", running::format(&delimiter)).output()?;
    let jobs = running::parse(&output, &delimiter)
        .map_err(|_| anyhow!("squeue's output cannot be read, so no job is touched"))?;
    Ok(Queue { cluster, jobs: jobs.into_iter().map(|job| (job.job_id, job)).collect() })
}
