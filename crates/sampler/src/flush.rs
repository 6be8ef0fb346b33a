//! The node's part of `gpuacct flush`: has the sampler deliver now, and waits until nothing is left.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use gpuacct_units::text;

use crate::daemon::has_jobs_left;
use crate::launch::Launch;
use crate::slurm::Slurm;
use crate::state_dir::{INBOX, REJECTED, SPOOL, StateDir};
use crate::status::{self, Request, Status};
use crate::trust;

const BETWEEN_TRIES: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Options {
    #[arg(long)]
    node: Option<String>,
    #[arg(long)]
    timeout_ms: u64,
}

pub fn run(options: &Options, config_path: Option<&Path>) -> Result<()> {
    let deadline = Instant::now() + Duration::from_millis(options.timeout_ms);
    let config_path = config_path.map(std::path::absolute).transpose()?;
    let (config, _) = trust::load_config(config_path.as_deref())?;
    let slurm = Slurm::of_this_host();
    let node = options.node.clone().unwrap_or_else(|| slurm.node_name());
    let path = config.sampler.state_dir(&node);
    ensure!(
        path.exists(),
        "no sampler has run as node {node}, since there is no {}; run this on a GPU node, and give \
         --node or --config if the sampler has others",
        path.display()
    );
    let state = StateDir::open(&path)?;
    let mut has_launched = false;
    loop {
        let patience = deadline.saturating_duration_since(Instant::now()).max(BETWEEN_TRIES);
        let answer = status::exchange::<Status>(&Request::Flush, &state, patience);
        let waiting = state.list(SPOOL)?.len() + state.list(INBOX)?.len();
        let obstacle = match answer {
            Ok(status) => match obstacle(status, waiting) {
                Some(obstacle) => obstacle,
                None => break,
            },
            Err(error)
                if status::is_absent(&error)
                    && waiting == 0
                    && !has_launched
                    && !has_jobs_left(&state) =>
            {
                break;
            }
            Err(error) => {
                if status::is_absent(&error) && !std::mem::replace(&mut has_launched, true) {
                    let launch =
                        Launch { node: &node, config: config_path.as_deref(), slurm: &slurm };
                    launch.by_systemd(false).map_or_else(|| launch.detached(), Ok)?;
                }
                format!("the sampler cannot be asked: {error}")
            }
        };
        if Instant::now() >= deadline {
            bail!("{} still in {}; {obstacle}", text::count(waiting, "record"), path.display());
        }
        std::thread::sleep(BETWEEN_TRIES);
    }
    let rejected = state.rejected_count();
    ensure!(
        rejected == 0,
        "the spool is empty, but {} set aside in {}; each has a .why file, and is lost with this node",
        text::count(rejected, "file"),
        state.shown(REJECTED).display()
    );
    Ok(())
}

/// Why the node still has something to deliver, if it has.
fn obstacle(status: Status, waiting: usize) -> Option<String> {
    let Status { cannot_store, cannot_deliver, unfinished_jobs, .. } = status;
    let unfinished = (unfinished_jobs > 0).then(|| {
        format!("Slurm has yet to tell the end of {}", text::count(unfinished_jobs, "job"))
    });
    let slow = (waiting > 0).then(|| "they are on their way".into());
    cannot_store.or(cannot_deliver).or(unfinished).or(slow)
}
