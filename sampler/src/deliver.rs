//! The thread that empties the spool into the database or the collector, and keeps trying until it has.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use gpuacct_collector::Client;
use gpuacct_collector::protocol::Verdict;
use gpuacct_config::Config;
use gpuacct_record::{Record, envelope};
use gpuacct_store::{Access, Store};

use crate::logger::Complaint;
use crate::spool::Spool;
use crate::state_dir::SPOOL;
use crate::trust;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(60);
const BATCH_RECORDS: usize = 200;

/// A message on the returned channel says that the spool has something new.
pub fn start(spool: Arc<Spool>, config_path: Option<PathBuf>) -> Sender<()> {
    let (nudge, nudges) = mpsc::channel();
    thread::spawn(move || keep_delivering(&spool, config_path, &nudges));
    nudge
}

fn keep_delivering(spool: &Spool, config_path: Option<PathBuf>, nudges: &Receiver<()>) {
    let mut complaint = Complaint::default();
    let mut retry = FIRST_RETRY;
    loop {
        // The config is read each time, so that mending it is all that an admin has to do.
        let wait =
            match trust::load_config(config_path.as_deref()).and_then(|(c, _)| drain(spool, &c)) {
                Ok(()) => {
                    complaint.clear();
                    retry = FIRST_RETRY;
                    LAST_RETRY
                }
                Err(error) => {
                    let place = spool.state.shown(SPOOL);
                    complaint.raise(format!("records wait in {}: {error:#}", place.display()));
                    // Jittered, so that a whole cluster does not come back at once.
                    let wait = retry.mul_f64(0.5 + fastrand::f64() / 2.0);
                    retry = (retry * 2).min(LAST_RETRY);
                    wait
                }
            };
        if nudges.recv_timeout(wait) == Err(RecvTimeoutError::Disconnected) {
            return;
        }
        nudges.try_iter().for_each(drop);
    }
}

struct Spooled {
    name: String,
    bytes: Vec<u8>,
    record: Record,
}

fn drain(spool: &Spool, config: &Config) -> Result<()> {
    let mut held_back = None;
    for names in spool.state.list(SPOOL)?.chunks(BATCH_RECORDS) {
        let mut batch = Vec::new();
        for name in names {
            match load(spool, name) {
                Ok(file) => batch.extend(file),
                Err(error) => held_back = Some(error.context(name.clone())),
            }
        }
        if batch.is_empty() {
            continue;
        }
        for (file, verdict) in batch.iter().zip(commit(config, &batch)?) {
            match verdict {
                Verdict::Stored => spool.remove(&file.name, &file.bytes)?,
                Verdict::Rejected(reason) => spool.state.set_aside(&file.name, &reason),
                Verdict::Later(reason) => held_back = Some(anyhow!(reason)),
            }
        }
    }
    held_back.map_or(Ok(()), Err)
}

/// None for a file that is set aside. An error leaves it for a later try.
fn load(spool: &Spool, name: &str) -> Result<Option<Spooled>> {
    let is_file = std::fs::symlink_metadata(spool.state.path(name))?.is_file();
    let bytes = if is_file { spool.state.read(name)? } else { Vec::new() };
    match Record::decode(&bytes) {
        Ok(record) => Ok(Some(Spooled { name: name.to_owned(), bytes, record })),
        Err(error @ envelope::Error::Newer(_)) => bail!(error),
        Err(error) => {
            spool.state.set_aside(name, &error.to_string());
            Ok(None)
        }
    }
}

fn commit(config: &Config, batch: &[Spooled]) -> Result<Vec<Verdict>> {
    ensure!(
        !config.destination_is_unclear,
        "a misspelt key in the config may name where they should go; mend it"
    );
    let records = batch.iter().map(|file| &file.record);
    if let Some(client) = Client::new(&config.collector)? {
        return client.ingest(records);
    }
    trust::check_links(&config.database)?;
    let mut store = Store::open_for_writing(&config.database, Access::Everyone)?;
    let verdicts = store.ingest(records)?;
    // The commit stands even if this tidying fails.
    let _ = store.close();
    Ok(verdicts.into_iter().map(Verdict::from).collect())
}
