//! Has `gpuacct` send the database that this node once wrote for itself to the collector.
//!
//! It has a thread of its own, which ends when nothing is left to send, so the spool never waits for it.

use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use gpuacct_node_config::old_database;

use super::retry_wait;
use crate::logger::LogOnce;
use crate::slurm::Slurm;
use crate::{reporter, trust};

const TIMEOUT: Duration = Duration::from_secs(6 * 3600);
/// A try that has failed is followed by a pause at least this many times as long, so that a damaged
/// file does not keep the node or the collector busy.
const PAUSE_FACTOR: u32 = 10;

pub fn start(config_path: Option<PathBuf>, slurm: Slurm) {
    thread::spawn(move || {
        let started = Instant::now();
        let mut failure = LogOnce::default();
        loop {
            let tried = Instant::now();
            let Err(error) = send_all(config_path.as_deref(), &slurm) else { return };
            failure.raise(format!("{error:#}"));
            let wait = retry_wait(started.elapsed(), fastrand::f64());
            thread::sleep(wait.max(tried.elapsed() * PAUSE_FACTOR));
        }
    });
}

fn send_all(config_path: Option<&Path>, slurm: &Slurm) -> Result<()> {
    let (config, _) = trust::load_config(config_path)?;
    let files = old_database::unsent(config.database.as_deref(), &config.sampler);
    if files.is_empty() || !config.destination(|| slurm.read_conf())?.is_collector() {
        return Ok(());
    }
    for file in files {
        let name = file.display();
        let output = send(&file, config_path, slurm)
            .with_context(|| format!("{name} waits to be sent to the collector"))?;
        let mut lines = output.lines();
        if let Some(summary) = lines.next() {
            log::info!("the collector has taken {name}: {summary}");
        }
        lines.for_each(|remark| log::warn!("{name}: {remark}"));
    }
    Ok(())
}

fn send(file: &Path, config_path: Option<&Path>, slurm: &Slurm) -> Result<String> {
    // It goes to the collector as root's word, so no user may have had a hand in it.
    trust::check_links(file)?;
    let parts = old_database::parts(file);
    for path in parts.iter().map(PathBuf::as_path).chain(parts[0].parent()) {
        if let Ok(found) = path.metadata() {
            trust::check_owner(path, &found)?;
        }
    }
    let words = ["send-database".as_ref(), "--in-turn".as_ref(), file.as_os_str()];
    reporter::run(&words, config_path, slurm, b"", TIMEOUT)
}
