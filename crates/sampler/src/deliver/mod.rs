//! The thread that empties the spool into the database or the collector, and keeps trying until it has.

mod destination;
mod old_database;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use gpuacct_link::{Client, RecordOutcome};
use gpuacct_record::{CardState, Heartbeat, Record, envelope};

use self::destination::Recipient;
use crate::clock::Moment;
use crate::logger::LogOnce;
use crate::slurm::Slurm;
use crate::spool::{Snapshots, Spool};
use crate::state_dir::SPOOL;
use crate::{site_settings, trust};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(60);
const BATCH_RECORDS: usize = 200;
/// The least time between two heartbeats. One goes with any delivery after that, and there is a try every minute.
const HEARTBEAT_EVERY: Duration = Duration::from_secs(10);
const SETTINGS_EVERY: Duration = Duration::from_secs(300);

/// Is told why records are still waiting, or None if none is.
pub type Listener = Box<dyn FnOnce(Option<String>) + Send>;

/// A reason for the thread to wake before its time.
pub enum Nudge {
    /// There is something new: in the spool, among these snapshots, or both.
    Records(Snapshots),
    /// The name of this node's cluster, once it is known.
    Cluster(String),
    /// Where this node's Slurm now is. Its config names the collector's host.
    Slurm(Slurm),
    /// The cards' states, for the next heartbeat. If they are urgent, that is sent now.
    Cards { cards: Vec<CardState>, is_urgent: bool },
    /// Someone waits for the outcome of the next try.
    Flush(Listener),
}

/// What the nudges have brought.
#[derive(Default)]
struct News {
    cluster: Option<String>,
    slurm: Option<Slurm>,
    snapshots: Snapshots,
    cards: Option<Vec<CardState>>,
    is_heartbeat_urgent: bool,
}

/// Starts the thread. It ends when the returned sender is dropped. It calls `on_settings` when the
/// collector's settings have changed.
pub fn start(
    spool: Arc<Spool>,
    config_path: Option<PathBuf>,
    node: String,
    slurm: Slurm,
    on_settings: Box<dyn Fn() + Send>,
) -> Sender<Nudge> {
    let (nudge, nudges) = mpsc::channel();
    let place = spool.state.shown(SPOOL);
    let heartbeat =
        Heartbeat { node, version: Some(env!("CARGO_PKG_VERSION").into()), ..Heartbeat::default() };
    let mut courier = Courier {
        spool,
        config_path,
        slurm,
        heartbeat,
        last_heartbeat: None,
        on_settings,
        last_settings: None,
        has_started_old_database: false,
    };
    thread::spawn(move || {
        keep_trying(&nudges, &place.display().to_string(), |news| courier.deliver(news))
    });
    nudge
}

/// Calls `deliver` at each nudge, and sooner or later without one. Even a panic is only a failed try.
fn keep_trying(
    nudges: &Receiver<Nudge>,
    place: &str,
    mut deliver: impl FnMut(&mut News) -> Result<()>,
) {
    let mut failure = LogOnce::default();
    let mut failing_since = None;
    let mut news = News::default();
    let mut listeners: Vec<Listener> = Vec::new();
    loop {
        let outcome = catch_unwind(AssertUnwindSafe(|| deliver(&mut news)))
            .unwrap_or_else(|_| Err(anyhow!("an internal error")));
        for listener in listeners.drain(..) {
            listener(outcome.as_ref().err().map(|error| format!("{error:#}")));
        }
        let wait = match outcome {
            Ok(()) => {
                failure.clear();
                failing_since = None;
                LAST_RETRY
            }
            Err(error) => {
                failure.raise(format!("records wait in {place}: {error:#}"));
                let outage = failing_since.get_or_insert_with(Instant::now).elapsed();
                retry_wait(outage, fastrand::f64())
            }
        };
        let first = match nudges.recv_timeout(wait) {
            Err(RecvTimeoutError::Disconnected) => return,
            first => first.ok(),
        };
        for nudge in first.into_iter().chain(nudges.try_iter()) {
            match nudge {
                Nudge::Records(snapshots) => news.snapshots.append(snapshots),
                Nudge::Cluster(name) => news.cluster = Some(name),
                Nudge::Slurm(slurm) => news.slurm = Some(slurm),
                Nudge::Cards { cards, is_urgent } => {
                    news.cards = Some(cards);
                    news.is_heartbeat_urgent |= is_urgent;
                }
                Nudge::Flush(listener) => listeners.push(listener),
            }
        }
    }
}

/// The wait before the next try. It grows with the length of the outage, and not with the number of
/// tries, since every new record brings a try. `jitter`, from 0 to 1, keeps a whole cluster from coming
/// back at once.
fn retry_wait(outage: Duration, jitter: f64) -> Duration {
    (outage / 2).clamp(FIRST_RETRY, LAST_RETRY).mul_f64(0.5 + jitter / 2.0)
}

/// A file of the spool, as it was when it was read.
struct Spooled {
    name: String,
    bytes: Vec<u8>,
    record: Record,
}

struct Courier {
    spool: Arc<Spool>,
    config_path: Option<PathBuf>,
    slurm: Slurm,
    heartbeat: Heartbeat,
    last_heartbeat: Option<Instant>,
    on_settings: Box<dyn Fn() + Send>,
    last_settings: Option<Instant>,
    /// That thread is started once, when the spool is first empty and records go to a collector.
    has_started_old_database: bool,
}

impl Courier {
    /// One try. The config is read each time, so that fixing it is all that an admin has to do.
    fn deliver(&mut self, news: &mut News) -> Result<()> {
        let delivered = self.send_everything(news);
        // With a full disk they stay in memory, and the main thread tells of the disk.
        let _ = self.spool.take_in_snapshots(&mut news.snapshots);
        delivered
    }

    fn send_everything(&mut self, news: &mut News) -> Result<()> {
        if let Some(slurm) = news.slurm.take() {
            self.slurm = slurm;
        }
        if let Some(cards) = news.cards.take() {
            self.heartbeat.cards = cards;
        }
        if std::mem::take(&mut news.is_heartbeat_urgent) {
            self.last_heartbeat = None;
        }
        // Before slurmd has started there may be no slurm.conf, which matters only with something to send.
        let is_empty = news.snapshots.is_empty() && self.spool.state.list(SPOOL)?.is_empty();
        let recipient = match Recipient::find(self.config_path.as_deref(), &self.slurm) {
            Err(_) if is_empty => return Ok(()),
            found => found?,
        };
        let drained = self.drain(&recipient, &mut news.snapshots);
        if let (Recipient::Collector(client), Some(cluster)) = (&recipient, &news.cluster) {
            // Only the collector misses a heartbeat, and it will say so.
            let _ = self.send_heartbeat(client, cluster);
        }
        if let (Recipient::Collector(client), Ok(())) = (&recipient, &drained) {
            // The last ones hold until the next try.
            let _ = self.fetch_settings(client);
            if !std::mem::replace(&mut self.has_started_old_database, true) {
                old_database::start(self.config_path.clone(), self.slurm.clone());
            }
        }
        drained
    }

    fn fetch_settings(&mut self, client: &Client) -> Result<()> {
        if self.last_settings.is_some_and(|at| at.elapsed() < SETTINGS_EVERY) {
            return Ok(());
        }
        if site_settings::keep(&self.spool.state, &client.ping()?.site_settings)? {
            (self.on_settings)();
        }
        self.last_settings = Some(Instant::now());
        Ok(())
    }

    /// Tells a collector that the node is alive, and how its spool and its cards stand.
    fn send_heartbeat(&mut self, client: &Client, cluster: &str) -> Result<()> {
        if self.last_heartbeat.is_some_and(|at| at.elapsed() < HEARTBEAT_EVERY) {
            return Ok(());
        }
        let state = &self.spool.state;
        client.ingest([&Record::Heartbeat(Heartbeat {
            cluster: cluster.into(),
            at_ms: Moment::now().wall_ms,
            spooled: state.list(SPOOL)?.len() as u32,
            rejected: state.rejected_count() as u32,
            power_checksum: trust::load_config(self.config_path.as_deref())?.0.power.checksum(),
            ..self.heartbeat.clone()
        })])?;
        self.last_heartbeat = Some(Instant::now());
        Ok(())
    }

    /// Delivers all that can be. It is an error if anything stays in the spool.
    fn drain(&self, recipient: &Recipient, snapshots: &mut Snapshots) -> Result<()> {
        if !snapshots.is_empty() && self.spool.state.list(SPOOL)?.is_empty() {
            let outcomes = recipient.commit(&snapshots.records())?;
            if outcomes.iter().all(|outcome| matches!(outcome, RecordOutcome::Stored)) {
                *snapshots = Snapshots::default();
                return Ok(());
            }
        }
        // They join the other records, to be sent with them, or to be set aside like them.
        let _ = self.spool.take_in_snapshots(snapshots);
        let mut held_back = None;
        for names in self.spool.state.list(SPOOL)?.chunks(BATCH_RECORDS) {
            let mut batch = Vec::new();
            for name in names {
                match self.load(name) {
                    Ok(file) => batch.extend(file),
                    Err(error) => held_back = Some(error.context(name.clone())),
                }
            }
            if batch.is_empty() {
                continue;
            }
            let records: Vec<_> = batch.iter().map(|file| &file.record).collect();
            let outcomes = recipient.commit(&records)?;
            for (file, outcome) in batch.iter().zip(outcomes) {
                match outcome {
                    RecordOutcome::Stored => self.spool.remove(&file.name, &file.bytes)?,
                    RecordOutcome::Rejected(reason) => {
                        self.spool.state.set_aside(&file.name, &reason)
                    }
                    RecordOutcome::Later(reason) => held_back = Some(anyhow!(reason)),
                }
            }
        }
        held_back.map_or(Ok(()), Err)
    }

    /// Reads one file. None if it is damaged, and has been set aside. An error leaves it for a later try.
    fn load(&self, name: &str) -> Result<Option<Spooled>> {
        let state = &self.spool.state;
        let is_file = std::fs::symlink_metadata(state.path(name))?.is_file();
        let bytes = if is_file { state.read(name)? } else { Vec::new() };
        match Record::decode(&bytes) {
            Ok(record) => Ok(Some(Spooled { name: name.to_owned(), bytes, record })),
            Err(error @ envelope::Error::Newer(_)) => bail!(error),
            Err(error) => {
                state.set_aside(name, &error.to_string());
                Ok(None)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_outage_is_followed_by_a_short_wait() {
        let longest_s = |outage_s| retry_wait(Duration::from_secs(outage_s), 1.0).as_secs_f64();
        assert_eq!([0, 5, 60, 86_400].map(longest_s), [1.0, 2.5, 30.0, 60.0]);
        assert_eq!(retry_wait(Duration::from_secs(86_400), 0.0), LAST_RETRY / 2);
    }

    #[test]
    fn delivery_goes_on_after_a_panic() {
        let (nudge, nudges) = mpsc::channel();
        nudge.send(Nudge::Cluster("lab".into())).unwrap();
        drop(nudge);
        let mut tries = Vec::new();
        keep_trying(&nudges, "the spool", |news| {
            tries.push(news.cluster.clone());
            assert!(tries.len() > 1, "the first try panics");
            Ok(())
        });
        assert_eq!(tries, [None, Some("lab".into())]);
    }
}
