//! `gpuacct-sampler restore-power`: puts every old limit back now, also under running jobs.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::notes::{self, Note};
use crate::gpus::Gpus;
use crate::nvml::Session;
use crate::slurm::Slurm;
use crate::state_dir::{LOCK, POWER_LIMITS, StateDir};
use crate::status::{self, Request, Status};
use crate::trust;

/// Without persistence mode, eight cards can take half a minute to wake.
const PATIENCE: Duration = Duration::from_secs(40);
const BETWEEN_TRIES: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Options {
    /// This node's name in Slurm [default: Slurm's name for this host]
    #[arg(long)]
    node: Option<String>,
    /// Name the capped cards, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(options: &Options, config_path: Option<&Path>) -> Result<()> {
    let (config, _) = trust::load_config(config_path)?;
    let node = options.node.clone().unwrap_or_else(|| Slurm::of_this_host().node_name());
    let path = config.sampler.state_dir(&node);
    if !path.join(POWER_LIMITS).exists() {
        return Ok(());
    }
    let state = StateDir::open(&path)?;
    let load = || {
        let file = state.shown(POWER_LIMITS);
        notes::load(&state).with_context(|| format!("cannot read {}", file.display()))
    };
    let mut left = load()?;
    for note in &left {
        println!("{}", note.describe());
    }
    if options.dry_run || left.is_empty() {
        return Ok(());
    }
    // Whoever has the lock owns the notes: a running sampler, or else this process.
    let lock = state.lock_file(LOCK)?;
    let deadline = Instant::now() + PATIENCE;
    while !left.is_empty() && Instant::now() < deadline {
        if lock.try_lock().is_ok() {
            left = restore(load()?, &config.sampler.nvml_library);
            notes::save(&state, &left)?;
            break;
        }
        let _ = status::exchange::<Status>(&Request::RestorePower, &state, PATIENCE);
        std::thread::sleep(BETWEEN_TRIES);
        left = load()?;
    }
    if !left.is_empty() {
        let commands = Vec::from_iter(left.iter().map(Note::command));
        bail!("not every limit could be put back; run: {}", commands.join("; "));
    }
    println!("The old limits are back, except where an admin has set another.");
    Ok(())
}

/// Returns the notes of the cards that may still be capped.
fn restore(mut notes: Vec<Note>, library: &Path) -> Vec<Note> {
    let Some(Ok(mut session)) = Session::attach_within(library, PATIENCE) else { return notes };
    let orders = notes.iter().map(|note| (note.uuid.clone(), Some(note.restoring()))).collect();
    let answers = session.power_limits(&orders, crate::gpus::Patience::LONG);
    notes.retain(|note| !answers.get(&note.uuid).is_some_and(Result::is_ok));
    // Letting go of NVML could hang, and exiting does it anyway.
    std::mem::forget(session);
    notes
}
