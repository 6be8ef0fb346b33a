//! `gpuacct job-summary`: words the few lines that end a batch job's output. The sampler's hook
//! runs it, with what the node knows of the job on standard input.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use gpuacct_analysis::own_part;
use gpuacct_config::Config;

pub fn run(config_path: Option<&Path>, site_settings: Option<&Path>) -> Result<()> {
    let part = serde_json::from_reader(io::stdin().lock())?;
    let mut config = Config::load_for_node(config_path)?;
    // Those of a newer collector may not be readable. The node's own rules then hold.
    let read = |path| serde_json::from_slice(&std::fs::read(path).ok()?).ok();
    if let Some(settings) = site_settings.and_then(read) {
        let _ = config.adopt(settings);
    }
    for line in own_part::lines(&part, &config.findings) {
        writeln!(io::stdout(), "{line}")?;
    }
    Ok(())
}
