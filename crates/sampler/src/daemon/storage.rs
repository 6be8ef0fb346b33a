//! Keeps the engine's state on disk, in an order in which a crash can only repeat a record: first
//! the checkpoint with its outbox, then the spool.

use std::sync::Arc;
use std::{fs, io};

use gpuacct_record::envelope::Format;

use super::server;
use crate::engine::Checkpoint;
use crate::event::Event;
use crate::host;
use crate::logger::LogOnce;
use crate::nvml::LogFollower;
use crate::spool::Spool;
use crate::state_dir::{CHECKPOINT, Draft, StateDir, UNFINISHED};

const FORMAT: Format = Format { name: "gpuacct-checkpoint", version: 1 };

pub struct Storage {
    spool: Arc<Spool>,
    /// Inbox files that can go once their events are checkpointed.
    handled_files: Vec<String>,
    /// The checkpoint on disk is out of date, though the engine may not ask for a new one.
    is_behind: bool,
    disk: LogOnce,
}

/// Whether a sampler that is gone has left jobs or records in its checkpoint, or may have.
pub fn has_jobs_left(state: &StateDir) -> bool {
    let is_empty = |saved: Checkpoint| saved.is_idle() && saved.outbox.is_empty();
    [CHECKPOINT.into(), format!("{CHECKPOINT}{UNFINISHED}")]
        .iter()
        .filter_map(|name| state.read(name).ok())
        .any(|bytes| !FORMAT.open(&bytes).is_ok_and(is_empty))
}

/// A copy of the sampler's checkpoint, with what the kernel has logged since. If the log cannot be
/// read, the reason comes with it.
pub fn present_checkpoint(state: Option<&StateDir>) -> (Checkpoint, Option<io::Error>) {
    let read = |name: &String| FORMAT.open(&state?.read(name).ok()?).ok();
    let names = [format!("{CHECKPOINT}{UNFINISHED}"), CHECKPOINT.into()];
    let mut saved: Checkpoint = names.iter().find_map(read).unwrap_or_default();
    if saved.boot_id != host::boot_id() {
        saved.watch.after_reboot();
    }
    let log = LogFollower::open(saved.watch.log_position());
    let error = log.map(|mut log| saved.watch.note_log(log.new_xids())).err();
    (saved, error)
}

impl Storage {
    pub fn new(spool: Arc<Spool>) -> Self {
        Self { spool, handled_files: Vec::new(), is_behind: false, disk: LogOnce::default() }
    }

    fn state(&self) -> &StateDir {
        &self.spool.state
    }

    /// The last checkpoint. One that is damaged is set aside.
    pub fn load(&self) -> Checkpoint {
        let state = self.state();
        // Hooks are answered before the draft is synced and renamed, so a whole draft is newer.
        let draft = format!("{CHECKPOINT}{UNFINISHED}");
        if state.read(&draft).is_ok_and(|bytes| FORMAT.open::<Checkpoint>(&bytes).is_ok()) {
            let _ = fs::rename(state.path(&draft), state.path(CHECKPOINT));
        }
        let reason = match state.read(CHECKPOINT).map(|bytes| FORMAT.open(&bytes)) {
            Ok(Ok(checkpoint)) => return checkpoint,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Checkpoint::default(),
            Ok(Err(error)) => error.to_string(),
            Err(error) => error.to_string(),
        };
        state.set_aside(CHECKPOINT, &reason);
        Checkpoint::default()
    }

    /// The events in the inbox that have not been returned before, oldest first.
    pub fn new_events(&mut self, boot_id: &str) -> Vec<Event> {
        let mut events = Vec::new();
        for (name, event) in server::read_inbox(&self.spool.state) {
            if event.boot_id != boot_id {
                let job_id = event.stay.job_id;
                let why = format!(
                    "the node rebooted before job {job_id} was handled; `gpuacct reconcile` will add it"
                );
                self.state().set_aside(&name, &why);
            } else if !self.handled_files.contains(&name) {
                self.handled_files.push(name);
                events.push(event);
            }
        }
        events
    }

    /// Writes the checkpoint so that it survives this process, though not yet the node.
    pub fn draft(&self, checkpoint: &Checkpoint) -> io::Result<Draft> {
        self.state().draft(CHECKPOINT, &FORMAT.seal(checkpoint))
    }

    /// Makes a draft durable, and moves the outbox to the spool. With a full disk, everything stays
    /// in memory and is tried again.
    pub fn commit(&mut self, draft: io::Result<Draft>, checkpoint: &mut Checkpoint) {
        let state = &self.spool.state;
        let committed = draft.and_then(Draft::commit);
        self.is_behind = committed.is_err();
        if committed.is_ok() {
            for name in self.handled_files.drain(..) {
                let _ = fs::remove_file(state.path(&name));
            }
        }
        let mut result = committed.and_then(|()| state.sync(""));
        if checkpoint.outbox.has_records() {
            result = self.spool.take_in(&mut checkpoint.outbox).and(result);
            // So that an idle node's checkpoint does not keep old records.
            self.is_behind |= checkpoint.is_idle();
        }
        match result {
            Ok(()) => self.disk.clear(),
            Err(error) => self.disk.raise(format!(
                "records wait in memory, since {} cannot be written: {error}",
                state.shown("").display()
            )),
        }
    }

    pub fn is_behind(&self) -> bool {
        self.is_behind
    }

    pub fn failure(&self) -> Option<String> {
        self.disk.message().map(Into::into)
    }

    /// Whether the last write failed, so that ending this process would lose records.
    pub fn is_failing(&self) -> bool {
        self.disk.is_raised()
    }
}
