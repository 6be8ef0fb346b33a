//! Hands a batch of records to the collector, or without one to the `gpuacct` program.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gpuacct_link::{Client, RecordOutcome};
use gpuacct_node_config::NodeConfig;
use gpuacct_record::Record;

use crate::{reporter, trust};

/// The first batch after an upgrade backs the database up and migrates it.
const STORE_TIMEOUT: Duration = Duration::from_secs(3600);

/// Returns an outcome for each record, once they are committed. After an error, none may be.
pub fn commit(
    config: &NodeConfig,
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
    let input: Vec<u8> = records.iter().flat_map(|record| record.encode()).collect();
    let output = reporter::run("store-records", config_path, &input, STORE_TIMEOUT)?;
    let outcomes: Vec<_> =
        serde_json::from_str(&output).context("the answer of gpuacct cannot be read")?;
    ensure!(
        outcomes.len() == records.len(),
        "gpuacct answered for {} of {} records",
        outcomes.len(),
        records.len()
    );
    Ok(outcomes)
}
