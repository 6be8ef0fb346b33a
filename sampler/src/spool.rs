//! Records on their way to the database, one a file. A file goes only after it has been committed.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::{fs, io};

use gpuacct_record::Record;
use serde::{Deserialize, Serialize};

use crate::state_dir::{SPOOL, StateDir};

/// Records that are not yet in the spool, by file name. They are checkpointed with the jobs that
/// made them, so a crash can only repeat them.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Outbox(BTreeMap<String, Record>);

impl Outbox {
    /// Adds a record. A later copy replaces an earlier one, so an outage does not pile up snapshots.
    pub fn push(&mut self, record: Record) {
        let name = match &record {
            Record::Segment(s) => {
                format!("{}-{}-segment{}", s.stay.seen_ms, s.stay.job_id, s.index)
            }
            Record::Job(facts) => format!("{}-{}-job", facts.start_s * 1000, facts.job_id),
            Record::Node(report) => format!("{}-inventory", report.observed_ms),
            Record::Pulse(_) => "pulse".into(),
        };
        self.0.insert(format!("{SPOOL}/{name}.rec"), record);
    }

    #[cfg(test)]
    pub fn take(&mut self) -> Vec<Record> {
        std::mem::take(&mut self.0).into_values().collect()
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
        for (name, record) in &outbox.0 {
            let draft = self.state.draft(name, &record.encode())?;
            let _guard = self.replacing.lock().unwrap_or_else(PoisonError::into_inner);
            draft.commit()?;
        }
        self.state.sync(SPOOL)?;
        outbox.0.clear();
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
