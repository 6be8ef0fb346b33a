//! Runs the `gpuacct` program, for what the sampler has no code for: storing records without a
//! collector, sending an old database to one, and wording a job's summary.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gpuacct_slurm::child;

use crate::slurm::Slurm;

const PROGRAM: &str = "gpuacct";
const USUAL_DIRS: [&str; 2] = ["/usr/local/bin", "/usr/bin"];

/// What one of its commands prints for this input.
pub fn run(
    words: &[&OsStr],
    config_path: Option<&Path>,
    slurm: &Slurm,
    input: &[u8],
    timeout: Duration,
) -> Result<String> {
    let mut command = Command::new(program()?);
    command.args(config_path.into_iter().flat_map(|path| [Path::new("--config"), path]));
    command.envs(slurm.conf_file().map(|conf| ("SLURM_CONF", conf)));
    let output = child::run(command.args(words), input, timeout)?;
    let cause = (output.stderr.lines().next()).map_or_else(
        || format!("{PROGRAM} failed ({})", output.status),
        |line| line.trim_start_matches("gpuacct: ").into(),
    );
    ensure!(output.status.success(), cause);
    Ok(output.stdout)
}

/// Beside this program, or else in a usual place. The `PATH` is not trusted.
fn program() -> Result<PathBuf> {
    let beside = std::env::current_exe().ok().map(|path| path.with_file_name(PROGRAM));
    let mut places = beside.into_iter().chain(USUAL_DIRS.map(|dir| Path::new(dir).join(PROGRAM)));
    places
        .find(|path| path.is_file())
        .context("there is no gpuacct program; install it beside gpuacct-sampler")
}
