//! Keeps the engine's notes of capped cards on the disk, and tells NVML's descriptions of them.

use crate::engine::Input;
use crate::nvml::note_capped_cards;
use crate::power::notes::{self, Note};
use crate::state_dir::{POWER_LIMITS, StateDir};

/// The notes that an earlier sampler has left. A damaged file is set aside.
pub fn load(state: &StateDir) -> Vec<Note> {
    let notes = notes::load(state).unwrap_or_else(|error| {
        let why =
            format!("{error}; a card may be left capped, so check the limits with nvidia-smi");
        state.set_aside(POWER_LIMITS, &why);
        vec![]
    });
    note_capped_cards(&notes);
    notes
}

/// Writes the notes, and returns the outcome for the engine.
pub fn save(state: &StateDir, notes: Vec<Note>) -> Input {
    note_capped_cards(&notes);
    let file = state.shown(POWER_LIMITS);
    let outcome = notes::save(state, &notes)
        .map_err(|error| format!("{} cannot be written: {error}", file.display()));
    Input::LimitsNoted(notes, outcome)
}
