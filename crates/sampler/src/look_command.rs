//! The short-lived process that looks at the cards for the daemon, and prints what it found as JSON.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use crate::nvml;

/// The daemon gives up on a look after this.
pub const MAX_TIME: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Options {
    library: PathBuf,
    #[arg(long)]
    thorough: bool,
}

pub fn run(options: &Options) -> Result<()> {
    // It must not go on holding NVML if the daemon is killed.
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    let mut output = nvml::take_stdout()?;
    let answer = nvml::look(&options.library, options.thorough).map_err(|it| format!("{it:#}"));
    output.write_all(&serde_json::to_vec(&answer)?)?;
    // Exit handlers would call into the driver.
    signal_hook::low_level::exit(0)
}
