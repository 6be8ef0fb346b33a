//! `gpuacct serve`: runs the collector.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use gpuacct_config::destination::{self, PORT};
use gpuacct_config::{Config, DEFAULT_PATH};
use gpuacct_record::doctor::Fixable;
use gpuacct_slurm::conf::Conf;

use super::setup::collector::claim_pid_file;

#[derive(clap::Args)]
pub struct Options {
    /// Listen on this address, whatever the config says
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// Write the process id to this file, and end at once if another collector holds it. For cron
    #[arg(long, value_name = "FILE")]
    pid_file: Option<PathBuf>,
}

pub fn run(options: &Options, config_path: Option<&Path>, database: Option<&Path>) -> Result<()> {
    let claim = options.pid_file.as_deref().map(claim_pid_file).transpose()?;
    match claim {
        Some(None) => return Ok(()),
        // It outlives the terminal that started it. This fails only if it leads a group already.
        Some(Some(_)) => drop(rustix::process::setsid()),
        None => {}
    }
    let mut config = Config::load(config_path)?;
    let address = options.listen.clone().map_or_else(|| listen_address(&config), Ok)?;
    config.database = database.map(Path::to_owned).or(config.database);
    // A file that is written later is taken in, like any other change.
    let watched = config_path.unwrap_or(Path::new(DEFAULT_PATH));
    gpuacct_collector::run(&config, Some(watched), &address)
}

/// `listen`, or else where hosts without a config will look.
fn listen_address(config: &Config) -> Result<String> {
    if let Some(address) = &config.collector.listen {
        return Ok(address.clone());
    }
    let slurm = if config.follows_slurm() { Conf::of_this_host()? } else { None };
    let Some(conf) = slurm else { return Ok(format!("127.0.0.1:{PORT}")) };
    let controller = destination::controller(&conf)?;
    ensure!(
        controller.is_this_host(),
        Fixable::new(
            format!(
                "nodes look for the collector on {}, which is Slurm's first SlurmctldHost, so one here would stay empty",
                controller.name
            ),
            "run `gpuacct setup` there, or give every host `url` and `listen` under [collector]"
        )
    );
    Ok(destination::listen_address(&controller, &conf))
}
