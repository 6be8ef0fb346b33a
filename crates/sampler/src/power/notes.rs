//! The file that says which cards are capped, and what their limits were.
//!
//! It is apart from the checkpoint, so that a damaged checkpoint leaves no card capped. It is not
//! synced, because a card forgets its limit when the node goes down.

use std::io;

use gpuacct_record::envelope::Format;
use serde::{Deserialize, Serialize};

use super::Change;
use crate::host;
use crate::state_dir::{POWER_LIMITS, StateDir};

const FORMAT: Format = Format { name: "gpuacct-power-limits", version: 1 };

/// A card that is capped, or is about to be. It is a stored format: fields may be added, with defaults.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    pub uuid: String,
    /// Slurm's number for the card.
    pub number: u32,
    pub job_id: u32,
    /// The limit to put back.
    pub old_mw: u32,
    pub old_enforced_mw: u32,
    pub cap_mw: u32,
}

impl Note {
    pub fn lowering(&self) -> Change {
        Change { from_mw: self.old_mw, to_mw: self.cap_mw }
    }

    pub fn restoring(&self) -> Change {
        Change { from_mw: self.cap_mw, to_mw: self.old_mw }
    }

    /// As in `GPU 0 (GPU-..) is capped at 250 W for job 7, down from 500 W`.
    pub fn describe(&self) -> String {
        let Self { uuid, number, job_id, .. } = self;
        let [cap, old] = [self.cap_mw, self.old_mw].map(|mw| mw / 1000);
        format!("GPU {number} ({uuid}) is capped at {cap} W for job {job_id}, down from {old} W")
    }

    /// The command by which an admin puts the old limit back.
    pub fn command(&self) -> String {
        format!("nvidia-smi -i {} -pl {}", self.uuid, f64::from(self.old_mw) / 1e3)
    }
}

#[derive(Serialize, Deserialize)]
struct File {
    boot_id: String,
    notes: Vec<Note>,
}

/// The notes that were made since the node booted.
pub fn load(state: &StateDir) -> io::Result<Vec<Note>> {
    let bytes = match state.read(POWER_LIMITS) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(vec![]),
        // A crash of the node can leave an empty file.
        Ok(bytes) if bytes.is_empty() => return Ok(vec![]),
        bytes => bytes?,
    };
    let File { boot_id, notes } = FORMAT.open(&bytes).map_err(io::Error::other)?;
    Ok(if boot_id == host::boot_id() { notes } else { vec![] })
}

/// Without any note there is no file, so forgetting the last one works on a full disk.
pub fn save(state: &StateDir, notes: &[Note]) -> io::Result<()> {
    if notes.is_empty() {
        return match std::fs::remove_file(state.path(POWER_LIMITS)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        };
    }
    let file = File { boot_id: host::boot_id(), notes: notes.to_vec() };
    state.draft(POWER_LIMITS, &FORMAT.seal(&file))?.publish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notes_outlast_a_sampler_but_not_a_reboot() {
        let dir = tempfile::tempdir().unwrap();
        let state = StateDir::open(dir.path()).unwrap();
        let json = r#"{"uuid":"GPU-a","number":0,"job_id":7,"old_mw":500000,"old_enforced_mw":450000,"cap_mw":250000}"#;
        let notes: Vec<Note> = vec![serde_json::from_str(json).unwrap()];
        save(&state, &notes).unwrap();
        assert_eq!(load(&state).unwrap(), notes);

        let write = |bytes: &[u8]| std::fs::write(state.path(POWER_LIMITS), bytes).unwrap();
        write(&FORMAT.seal(&File { boot_id: "earlier".into(), notes }));
        assert_eq!(load(&state).unwrap(), []);
        write(b"damaged");
        assert!(load(&state).is_err());
    }
}
