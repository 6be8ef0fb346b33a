//! Hands a batch of records to the collector, or for a database file to the `gpuacct` program.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gpuacct_link::{Client, RecordOutcome};
use gpuacct_node_config::{Destination, file};
use gpuacct_record::Record;

use crate::slurm::Slurm;
use crate::{reporter, trust};

/// The first batch after an upgrade backs the database up and migrates it.
const STORE_TIMEOUT: Duration = Duration::from_secs(3600);

/// The node's [`Destination`], ready to take records.
pub enum Recipient {
    Collector(Box<Client>),
    File { database: PathBuf, config_path: Option<PathBuf>, slurm: Slurm },
}

impl Recipient {
    /// Reads the config, and slurm.conf if need be. Nothing is sent yet.
    pub fn find(config_path: Option<&Path>, slurm: &Slurm) -> Result<Self> {
        let (config, _) = trust::load_config(config_path)?;
        Ok(match config.destination(|| slurm.read_conf())? {
            Destination::Collector { url } => {
                Self::Collector(Client::new(&url, &config.collector).into())
            }
            Destination::File(database) => Self::File {
                database,
                config_path: file::locate_again(config_path),
                slurm: slurm.clone(),
            },
        })
    }

    /// Returns an outcome for each record, once they are committed. After an error, none may be.
    pub fn commit(&self, records: &[&Record]) -> Result<Vec<RecordOutcome>> {
        match self {
            Self::Collector(client) => client.ingest(records.iter().copied()),
            Self::File { database, config_path, slurm } => {
                trust::check_links(database)?;
                store(config_path.as_deref(), slurm, records)
            }
        }
    }
}

fn store(
    config_path: Option<&Path>,
    slurm: &Slurm,
    records: &[&Record],
) -> Result<Vec<RecordOutcome>> {
    let input: Vec<u8> = records.iter().flat_map(|record| record.encode()).collect();
    let output =
        reporter::run(&["store-records".as_ref()], config_path, slurm, &input, STORE_TIMEOUT)?;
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
