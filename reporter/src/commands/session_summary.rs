//! `gpuacct session-summary`: the few lines that end an `srun` or `salloc`. The plugin runs it.
//!
//! Its standard input is the user's stderr, and it writes there. The plugin can kill a write that
//! blocks, and a closed pipe cannot end `srun`. What it prints itself shows only with `srun -v`.

use std::cell::LazyCell;
use std::env;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use gpuacct_analysis::brief;
use gpuacct_analysis::run::RunDetail;
use gpuacct_config::Config;
use gpuacct_protocol::query::{Filter, Standing};
use gpuacct_record::CLOCK_SLACK_S;
use gpuacct_slurm::command::Command;
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::period::Window;
use gpuacct_units::text;

use super::job::named::Named;
use super::job::wait;
use crate::app::App;
use crate::output::pricing::Pricing;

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
    let App { backend, pricing, .. } = App::new(config, None);
    let id = options.job;
    let since_s = options.since_s - CLOCK_SLACK_S;
    let filter = Filter {
        window: Window { start_ms: since_s * 1000, ..Window::ALL_TIME },
        job_ids: vec![JobId::Plain(id)],
        clusters: env::var("SLURM_CLUSTER_NAME").into_iter().collect(),
        ..Filter::default()
    };
    let has_gpus = LazyCell::new(|| has_gpus(id, deadline));
    let is_hopeless = |stored: &Standing| stored.runs == 0 && !*has_gpus;
    // Slurm's final state is not waited for, because it comes only after the site's Epilog.
    let standing = wait::until(&filter, deadline - wait::MIN_PAUSE, &backend, |look| match look {
        Ok(stored) => stored.is_measured() || is_hopeless(stored),
        Err(_) => true,
    })?;
    if is_hopeless(&standing) {
        return Ok(());
    }

    let lines = if standing.is_measured() {
        // A heterogeneous job has a run for each component.
        let named = Named::look_up(&filter.job_ids, &filter.clusters, &backend)?;
        let runs = named.into_iter().flatten().flat_map(|named| named.runs);
        let mut runs = runs.collect::<Result<Vec<_>>>()?;
        runs.retain(|run| run.summary.job.start_s >= since_s);
        let lines = runs.iter().flat_map(|run| lines(run, &pricing));
        lines.chain([format!("for more, run: gpuacct job {id}")]).collect()
    } else {
        vec![format!("the last figures of job {id} have not arrived; later, run: gpuacct job {id}")]
    };
    let text: String = lines.iter().map(|line| format!("gpuacct: {line}\n")).collect();
    Ok(File::from(io::stdin().as_fd().try_clone_to_owned()?).write_all(text.as_bytes())?)
}

/// Asks Slurm, so that nobody waits for the records of a job without GPUs.
fn has_gpus(job_id: u32, deadline: Instant) -> bool {
    let mut squeue = Command::new("squeue");
    squeue.args(["--noheader", "--states=all", &format!("--jobs={job_id}")]);
    squeue.arg(
        "--Format=tres-alloc: ,tres-per-node: ,tres-per-job: ,tres-per-task: ,tres-per-socket:",
    );
    let timeout = deadline.saturating_duration_since(Instant::now());
    squeue
        .within(timeout)
        .run()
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
