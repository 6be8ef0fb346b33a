//! `gpuacct session-summary`: the few lines that end an `srun` or `salloc`. The plugin runs it.
//!
//! Its standard input is the user's stderr, and it writes there. The plugin can kill a write that
//! blocks, and a closed pipe cannot end `srun`. What it prints itself shows only with `srun -v`.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::Result;
use gpuacct_analysis::brief;
use gpuacct_analysis::run::RunDetail;
use gpuacct_config::Config;
use gpuacct_protocol::query::JobDetails;
use gpuacct_record::CLOCK_SLACK_S;
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::text;

use crate::backend::Backend;
use crate::output::pricing::Pricing;
use crate::slurm;

const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Options {
    #[arg(long)]
    job: u32,
    /// When the command began. An older run with this id is another job
    #[arg(long)]
    since_s: i64,
    /// How long to wait for the nodes' last records
    #[arg(long)]
    timeout_ms: u64,
    /// The user gave --gpuacct=summary
    #[arg(long)]
    summary_wanted: bool,
    /// The user's stderr is a terminal, or is not also stdout, which may be data
    #[arg(long)]
    separate_stderr: bool,
}

pub fn run(options: &Options, config_path: Option<&Path>) -> Result<()> {
    let deadline = Instant::now() + Duration::from_millis(options.timeout_ms);
    let config = Config::load(config_path)?;
    if !(options.summary_wanted || config.sampler.session_summary && options.separate_stderr) {
        return Ok(());
    }
    let backend = Backend::new(&config);
    let mut runs = look_up(options, &backend)?;
    if runs.is_empty() && !has_gpus(options.job, deadline) {
        return Ok(());
    }
    while !are_final(&runs) && Instant::now() + POLL < deadline {
        thread::sleep(POLL);
        runs = look_up(options, &backend)?;
    }

    let id = options.job;
    let lines = if are_final(&runs) {
        let pricing = Pricing::new(&config.billing);
        let lines = runs.iter().flat_map(|run| lines(run, &pricing));
        lines.chain([format!("for more, run: gpuacct job {id}")]).collect()
    } else {
        vec![format!("the last figures of job {id} have not arrived; later, run: gpuacct job {id}")]
    };
    let text: String = lines.iter().map(|line| format!("gpuacct: {line}\n")).collect();
    Ok(File::from(io::stdin().as_fd().try_clone_to_owned()?).write_all(text.as_bytes())?)
}

/// The job's run, or one for each component of a heterogeneous job.
fn look_up(options: &Options, backend: &Backend) -> Result<Vec<RunDetail>> {
    let clusters = env::var("SLURM_CLUSTER_NAME").into_iter().collect();
    let found = backend.ask(JobDetails { ids: vec![JobId::Plain(options.job)], clusters })?;
    let is_ours = |run: &RunDetail| run.summary.job.start_s + CLOCK_SLACK_S >= options.since_s;
    Ok(found.into_iter().flatten().filter(is_ours).collect())
}

/// Whether every node has sent its last record. Slurm's final state is not waited for, because it
/// comes only after the site's Epilog.
fn are_final(runs: &[RunDetail]) -> bool {
    let is_final =
        |run: &RunDetail| run.is_complete() && run.nodes.iter().all(|node| node.status.is_over());
    !runs.is_empty() && runs.iter().all(is_final)
}

/// Asks Slurm, so that nobody waits for the records of a job without GPUs.
fn has_gpus(job_id: u32, deadline: Instant) -> bool {
    let mut squeue = slurm::command("squeue");
    squeue.args(["--noheader", "--states=all", &format!("--jobs={job_id}")]);
    squeue.arg(
        "--Format=tres-alloc: ,tres-per-node: ,tres-per-job: ,tres-per-task: ,tres-per-socket:",
    );
    let timeout = deadline.saturating_duration_since(Instant::now());
    gpuacct_child::run(&mut squeue, b"", timeout)
        .is_ok_and(|ran| ["gpu", "shard", "mps"].iter().any(|name| ran.stdout.contains(name)))
}

fn lines(run: &RunDetail, pricing: &Pricing) -> Vec<String> {
    let summary = &run.summary;
    let mut first = brief::held(run, &summary.id().to_string(), summary.elapsed_seconds());
    if run.nodes.len() > 1 {
        first += &format!(" on {}", text::count(run.nodes.len(), "node"));
    }
    if let Some(cost) = summary.cost {
        first += &format!(", which cost {}", pricing.money(cost));
    }
    [vec![first], brief::figures(run), brief::advice(&run.findings)].concat()
}
