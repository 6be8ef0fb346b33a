//! Hands a batch of records to the collector, or without one to the `gpuacct` program.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gpuacct_config::Config;
use gpuacct_protocol::{Client, RecordOutcome};
use gpuacct_record::Record;

use crate::trust;

const PROGRAM: &str = "gpuacct";
const USUAL_DIRS: [&str; 2] = ["/usr/local/bin", "/usr/bin"];
/// The first batch after an upgrade backs the database up and migrates it.
const STORE_TIMEOUT: Duration = Duration::from_secs(3600);

/// Returns an outcome for each record, once they are committed. After an error, none may be.
pub fn commit(
    config: &Config,
    config_path: Option<&Path>,
    records: &[&Record],
) -> Result<Vec<RecordOutcome>> {
    ensure!(
        !config.destination_is_unclear,
        "a misspelt key in the config may name where they should go; fix it"
    );
    if let Some(client) = Client::new(&config.collector)? {
        return client.ingest(records.iter().copied());
    }
    trust::check_links(&config.database)?;
    let mut command = Command::new(program()?);
    command.args(config_path.into_iter().flat_map(|path| [Path::new("--config"), path]));
    let input: Vec<u8> = records.iter().flat_map(|record| record.encode()).collect();
    let output = gpuacct_child::run(command.arg("store-records"), &input, STORE_TIMEOUT)?;
    let cause = output
        .stderr
        .lines()
        .next()
        .map_or_else(|| format!("{PROGRAM} failed ({})", output.status), Into::into);
    ensure!(output.status.success(), cause);
    let outcomes: Vec<_> =
        serde_json::from_str(&output.stdout).context("the answer of gpuacct cannot be read")?;
    ensure!(
        outcomes.len() == records.len(),
        "gpuacct answered for {} of {} records",
        outcomes.len(),
        records.len()
    );
    Ok(outcomes)
}

/// Beside this program, or else in a usual place. The `PATH` is not trusted.
fn program() -> Result<PathBuf> {
    let beside = std::env::current_exe().ok().map(|path| path.with_file_name(PROGRAM));
    let mut places = beside.into_iter().chain(USUAL_DIRS.map(|dir| Path::new(dir).join(PROGRAM)));
    places.find(|path| path.is_file()).context("there is no gpuacct program to store them; install it beside gpuacct-sampler, or set a collector")
}
