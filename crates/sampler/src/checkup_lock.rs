//! Keeps `doctor`, which Slurm may run as a health check, out of the way of a Prolog or Epilog.
//!
//! `doctor` takes the lock and then asks the sampler whether a script runs. A hook tells the sampler
//! and then looks at the lock. So one of the two always sees the other. The sampler holds the same
//! lock while it has a process look at the cards.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant, SystemTime};

use crate::state_dir::{CHECKUP_LOCK, StateDir};

pub const LOOK_EVERY: Duration = Duration::from_millis(20);

/// Held for as long as NVML is.
pub struct CheckupLock {
    file: File,
    touched_at: SystemTime,
}

impl CheckupLock {
    pub fn take(state: &StateDir) -> io::Result<Self> {
        let file = state.lock_file(CHECKUP_LOCK)?;
        let touched_at = file.metadata()?.modified()?;
        file.lock_shared()?;
        Ok(Self { file, touched_at })
    }

    pub fn is_asked_to_leave(&self) -> bool {
        self.file.metadata().and_then(|it| it.modified()).is_ok_and(|at| at != self.touched_at)
    }
}

/// Asks every `doctor` or look that runs to end, and waits for that. Returns whether there was one.
pub fn ask_to_leave(state: &StateDir, deadline: Instant, before_waiting: impl FnOnce()) -> bool {
    let Ok(file) = StateDir::options().write(true).open(state.path(CHECKUP_LOCK)) else {
        return false;
    };
    let is_held = || matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock));
    if !is_held() {
        return false;
    }
    before_waiting();
    while is_held() && Instant::now() < deadline {
        let _ = file.set_modified(SystemTime::now());
        std::thread::sleep(LOOK_EVERY);
    }
    true
}
