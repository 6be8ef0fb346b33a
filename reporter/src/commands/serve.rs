//! `gpuacct serve`: runs the collector.

use std::path::Path;

use anyhow::Result;

use crate::app::App;

#[derive(clap::Args)]
pub struct Options {
    /// Listen on this address, whatever the config says
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
}

pub fn run(options: &Options, config_path: Option<&Path>, app: App) -> Result<()> {
    let mut config = app.config;
    if let Some(address) = &options.listen {
        config.collector.listen.clone_from(address);
    }
    gpuacct_collector::run(&config, config_path, app.backend.site().clone())
}
