//! `gpuacct job-summary`: words the few lines that end a batch job's output. The sampler's hook
//! runs it, with what the node knows of the job on standard input.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use gpuacct_analysis::own_part;
use gpuacct_config::Config;

pub fn run(config_path: Option<&Path>) -> Result<()> {
    let part = serde_json::from_reader(io::stdin().lock())?;
    let rules = Config::load_for_node(config_path)?.findings;
    for line in own_part::lines(&part, &rules) {
        writeln!(io::stdout(), "{line}")?;
    }
    Ok(())
}
