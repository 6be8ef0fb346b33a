//! `gpuacct flush`: waits until this node has delivered its records. The sampler program does the work.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use gpuacct_units::duration::HumanDuration;

use super::run::sampler_program;

#[derive(clap::Args)]
#[command(after_help = "It exits with 1 if anything is left, and says why.")]
pub struct Options {
    /// This node's name in Slurm [default: Slurm's name for this host]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Give up after this long
    #[arg(long, value_name = "DURATION", default_value = "60s")]
    timeout: HumanDuration,
}

pub fn run(options: &Options, config_path: Option<&Path>) -> Result<()> {
    ensure!(uzers::get_effective_uid() == 0, "only root can reach the sampler; run it as root");
    let mut command = Command::new(sampler_program());
    command.args(["flush", "--timeout-ms", &options.timeout.ms.to_string()]);
    command.args(options.node.iter().flat_map(|name| ["--node", name]));
    command.args(config_path.iter().flat_map(|path| [Path::new("--config"), path]));
    let output = (command.stdin(Stdio::null()).output())
        .context("cannot run gpuacct-sampler; run this on a GPU node")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}
