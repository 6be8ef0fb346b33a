//! The other programs that `doctor` runs: Slurm's, systemd's and the sampler.

use std::path::Path;
use std::process::{Command, Stdio};

use gpuacct_record::doctor::Diagnosis;

/// What a program prints, if it succeeds within ten seconds.
pub fn ask(words: &[&str]) -> Option<String> {
    let output =
        Command::new("timeout").arg("10").args(words).stdin(Stdio::null()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// Has the sampler program look at the spool, the driver and the cards.
pub fn node(checkup: &mut Diagnosis, sampler: &Path, name: Option<&str>, config: Option<&Path>) {
    if uzers::get_effective_uid() != 0 {
        return checkup.warn(
            "node",
            "the spool, the driver and the cards were not checked",
            "run it as root",
        );
    }
    let mut command = Command::new(sampler);
    command.arg("checkup").args(name.iter().flat_map(|name| ["--node", name]));
    command.args(config.into_iter().flat_map(|path| [Path::new("--config"), path]));
    let found = command.stdin(Stdio::null()).output().map_err(|error| error.to_string()).and_then(
        |output| {
            serde_json::from_slice::<Diagnosis>(&output.stdout).map_err(|_| {
                format!("{} {}", output.status, String::from_utf8_lossy(&output.stderr).trim())
            })
        },
    );
    match found {
        Ok(found) => {
            checkup.checks.extend(found.checks);
            checkup.gpus = found.gpus;
        }
        Err(why) => checkup.fail(
            "sampler",
            format!("{} failed: {why}", sampler.display()),
            "install gpuacct-node, of the same release as gpuacct",
        ),
    }
}
