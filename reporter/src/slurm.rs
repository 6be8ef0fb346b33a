//! Runs Slurm's commands against this host's own cluster.

use std::hash::{BuildHasher, RandomState};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use gpuacct_units::text;

const TIMEOUT: Duration = Duration::from_secs(30);
/// The variables that would change what a command selects, or which cluster it asks.
const SETTINGS: [&str; 6] =
    ["SACCT_", "SQUEUE_", "SCANCEL_", "SCONTROL_", "SINFO_", "SLURM_CLUSTERS"];

/// A command that ignores the caller's own settings, reads times in UTC and prints Unix times.
pub fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        if SETTINGS.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command.envs([("TZ", "UTC"), ("SLURM_TIME_FORMAT", "%s")]);
    command
}

/// What a command prints, if it succeeds in time.
pub fn output(command: &mut Command) -> Result<String> {
    let ran = gpuacct_child::run(command, &[], TIMEOUT)?;
    let program = command.get_program().to_string_lossy();
    ensure!(ran.status.success(), "{program} failed: {}", text::fit(ran.stderr.trim(), 200));
    Ok(ran.stdout)
}

/// A delimiter for a command's output. It is random, so that no user's text can contain it.
pub fn delimiter() -> String {
    format!("|{:016x}|", RandomState::new().hash_one(0))
}
