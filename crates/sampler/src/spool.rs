//! Records on their way to the database, one a file. A file goes only after it has been committed.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::{fs, io};

use gpuacct_record::{Record, Segment};
use serde::{Deserialize, Serialize};

use crate::state_dir::{SPOOL, StateDir};

/// Records that are not yet in the spool.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Outbox {
    /// By file name. They are checkpointed with the jobs that made them, so a crash can only repeat them.
    records: BTreeMap<String, Record>,
    #[serde(skip)]
    pub snapshots: Snapshots,
}

impl Outbox {
    /// Adds a record. A later copy replaces an earlier one.
    pub fn push(&mut self, record: Record) {
        let name = match &record {
            Record::Segment(s) => {
                format!("{}-{}-segment{}", s.stay.seen_ms, s.stay.job_id, s.index)
            }
            Record::Job(facts) => format!("{}-{}-job", facts.start_s * 1000, facts.job_id),
            Record::Node(report) => format!("{}-inventory", report.observed_ms),
            Record::Heartbeat(_) => "pulse".into(),
            Record::Fault(it) => format!("{}-{}-{}", it.first_ms, it.uuid, it.cause.name()),
            Record::OutsideProcess(it) => format!("{}-{}-process{}", it.first_ms, it.uuid, it.pid),
            Record::OutsideEnergy(it) => {
                format!("{}-energy", it.cards.iter().map(|card| card.start_ms).min().unwrap_or(0))
            }
        };
        self.records.insert(format!("{SPOOL}/{name}.rec"), record);
    }

    #[cfg(test)]
    pub fn take(&mut self) -> Vec<Record> {
        let Self { records, snapshots } = std::mem::take(self);
        snapshots.0.into_values().chain(records.into_values()).collect()
    }

    pub fn has_records(&self) -> bool {
        !self.records.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty() && self.snapshots.is_empty()
    }
}

/// The latest copies of segments that are still growing, by file name.
///
/// The checkpoint holds all that they say, and later copies will follow. So they go to the disk only
/// if they cannot be delivered at once. Their names are not those of finished segments, which a late
/// snapshot must never replace.
#[derive(Debug, Default)]
pub struct Snapshots(BTreeMap<String, Record>);

impl Snapshots {
    /// A later copy replaces an earlier one, so an outage does not pile them up.
    pub fn push(&mut self, segment: Segment) {
        let Segment { stay, index, .. } = &segment;
        let name = format!("{SPOOL}/{}-{}-snapshot{index}.rec", stay.seen_ms, stay.job_id);
        self.0.insert(name, Record::Segment(segment));
    }

    pub fn append(&mut self, mut later: Self) {
        self.0.append(&mut later.0);
    }

    pub fn records(&self) -> Vec<&Record> {
        self.0.values().collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[derive(Debug)]
pub struct Spool {
    pub state: Arc<StateDir>,
    /// Keeps a file from being replaced between the check and the removal.
    replacing: Mutex<()>,
}

impl Spool {
    pub fn new(state: Arc<StateDir>) -> Self {
        Self { state, replacing: Mutex::new(()) }
    }

    /// Moves the outbox's records to files. On an error the outbox keeps everything.
    pub fn take_in(&self, outbox: &mut Outbox) -> io::Result<()> {
        self.write(&mut outbox.records)
    }

    /// The same, for snapshots that could not be delivered.
    pub fn take_in_snapshots(&self, snapshots: &mut Snapshots) -> io::Result<()> {
        self.write(&mut snapshots.0)
    }

    fn write(&self, records: &mut BTreeMap<String, Record>) -> io::Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        for (name, record) in &*records {
            let draft = self.state.draft(name, &record.encode())?;
            let _guard = self.replacing.lock().unwrap_or_else(PoisonError::into_inner);
            draft.commit()?;
        }
        self.state.sync(SPOOL)?;
        records.clear();
        Ok(())
    }

    /// Removes a delivered file, unless a later copy has replaced it meanwhile.
    pub fn remove(&self, name: &str, delivered: &[u8]) -> io::Result<()> {
        let _guard = self.replacing.lock().unwrap_or_else(PoisonError::into_inner);
        if self.state.read(name)? == delivered {
            fs::remove_file(self.state.path(name))?;
        }
        Ok(())
    }
}
