//! The thread that empties the spool into the database or the collector, and keeps trying until it has.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use gpuacct_collector::Client;
use gpuacct_collector::protocol::Verdict;
use gpuacct_config::Config;
use gpuacct_record::{Heartbeat, Record, envelope};
use gpuacct_store::change::Change;
use gpuacct_store::query::Site;
use gpuacct_store::{Access, Store};

use crate::clock::Moment;
use crate::logger::LogOnce;
use crate::spool::Spool;
use crate::state_dir::{REJECTED, SPOOL};
use crate::trust;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(60);
const BATCH_RECORDS: usize = 200;

const PULSE_EVERY: Duration = Duration::from_secs(50);

pub enum Nudge {
    /// The spool has something new.
    Spooled,
    /// The name of this node's cluster, once it is known.
    Cluster(String),
}

pub fn start(spool: Arc<Spool>, config_path: Option<PathBuf>, node: String) -> Sender<Nudge> {
    let (nudge, nudges) = mpsc::channel();
    let heart = Heart { pulse: Heartbeat { node, ..Heartbeat::default() }, sent: None };
    thread::spawn(move || keep_delivering(&spool, config_path, &nudges, heart));
    nudge
}

/// Tells a collector that the node is alive, and how its spool stands.
struct Heart {
    pulse: Heartbeat,
    sent: Option<Instant>,
}

impl Heart {
    fn beat(&mut self, spool: &Spool, config: &Config) -> Result<()> {
        if self.pulse.cluster.is_empty() || self.sent.is_some_and(|at| at.elapsed() < PULSE_EVERY) {
            return Ok(());
        }
        let Some(client) = Client::new(&config.collector)? else { return Ok(()) };
        let rejected =
            spool.state.list(REJECTED)?.into_iter().filter(|name| !name.ends_with(".why"));
        (self.pulse.spooled, self.pulse.rejected) =
            (spool.state.list(SPOOL)?.len() as u32, rejected.count() as u32);
        self.pulse.at_ms = Moment::now().wall_ms;
        client.ingest([&Record::Pulse(self.pulse.clone())])?;
        self.sent = Some(Instant::now());
        Ok(())
    }
}

fn keep_delivering(
    spool: &Spool,
    config_path: Option<PathBuf>,
    nudges: &Receiver<Nudge>,
    mut heart: Heart,
) {
    let mut complaint = LogOnce::default();
    let mut retry = FIRST_RETRY;
    loop {
        // The config is read each time, so that mending it is all that an admin has to do.
        let delivered = trust::load_config(config_path.as_deref()).and_then(|(config, _)| {
            let drained = drain(spool, &config);
            // A pulse that fails is not missed by anyone but the collector, which will say so.
            let _ = heart.beat(spool, &config);
            drained
        });
        let wait = match delivered {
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
        let first = match nudges.recv_timeout(wait) {
            Err(RecvTimeoutError::Disconnected) => return,
            first => first.ok(),
        };
        for nudge in first.into_iter().chain(nudges.try_iter()) {
            if let Nudge::Cluster(name) = nudge {
                heart.pulse.cluster = name;
            }
        }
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
    let _ = store
        .apply(&Site::new(config), &Change::Tidy { now_ms: Moment::now().wall_ms, afresh: false });
    let _ = store.close();
    Ok(verdicts.into_iter().map(Verdict::from).collect())
}
