//! The other programs that `doctor` runs: Slurm's, systemd's and the sampler.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, anyhow};
use gpuacct_record::doctor::Diagnosis;

const ASK_TIMEOUT: Duration = Duration::from_secs(10);
/// Far longer than the sampler's own limits on the driver, so that it reports a slow card itself.
const SAMPLER_TIMEOUT: Duration = Duration::from_secs(600);

/// Runs a program, and returns what it printed. None if it fails or takes too long.
pub fn ask(program: &str, arguments: &[&str]) -> Option<String> {
    let output =
        gpuacct_slurm::child::run(Command::new(program).args(arguments), b"", ASK_TIMEOUT).ok()?;
    output.status.success().then(|| output.stdout.trim().to_owned())
}

pub fn ask_scontrol(arguments: &[&str]) -> Option<String> {
    let mut scontrol = gpuacct_slurm::command::Command::new("scontrol");
    Some(scontrol.args(arguments).within(ASK_TIMEOUT).output().ok()?.trim().to_owned())
}

/// Runs the sampler program's checks of the spool, the driver and the cards.
pub fn check_node(
    diagnosis: &mut Diagnosis,
    sampler: &Path,
    name: Option<&str>,
    config: Option<&Path>,
) {
    if uzers::get_effective_uid() != 0 {
        return diagnosis.warn(
            "node",
            "the spool, the driver and the cards were not checked",
            "run it as root",
        );
    }
    match ask_sampler(sampler, name, config) {
        Ok(found) => {
            diagnosis.checks.extend(found.checks);
            diagnosis.gpus = found.gpus;
        }
        Err(why) => diagnosis.fail(
            "sampler",
            format!("{} failed: {why}", sampler.display()),
            "install gpuacct-node, of the same release as gpuacct",
        ),
    }
}

fn ask_sampler(sampler: &Path, name: Option<&str>, config: Option<&Path>) -> Result<Diagnosis> {
    let mut command = Command::new(sampler);
    command.arg("checkup");
    if let Some(name) = name {
        command.args(["--node", name]);
    }
    if let Some(path) = config {
        command.arg("--config").arg(path);
    }
    let output = gpuacct_slurm::child::run(&mut command, b"", SAMPLER_TIMEOUT)?;
    serde_json::from_str(&output.stdout)
        .map_err(|_| anyhow!("{} {}", output.status, output.stderr.trim()))
}
