//! Lets one thread at a time into the calls that real NVML cannot take from several at once.
//!
//! The header calls them thread-safe, but overlapping GPM calls are reported to crash the library,
//! and overlapping reads of field values to make NVLink fields look unsupported.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Every `nvmlGpm*` function.
pub static GPM: Gate = Gate::new();
/// `nvmlDeviceGetFieldValues`.
pub static FIELD_VALUES: Gate = Gate::new();

/// A call that has been inside for this long may never return.
const MAX_STAY: Duration = Duration::from_millis(500);

pub struct Gate {
    /// When the thread that is inside went in.
    entered: Mutex<Option<Instant>>,
    left: Condvar,
}

struct Inside<'a>(&'a Gate);

impl Drop for Inside<'_> {
    fn drop(&mut self) {
        *self.0.entered.lock().unwrap_or_else(PoisonError::into_inner) = None;
        self.0.left.notify_all();
    }
}

impl Gate {
    const fn new() -> Self {
        Self { entered: Mutex::new(None), left: Condvar::new() }
    }

    /// Runs `call` alone. It waits for as long as the queue moves, and gives up behind a call that
    /// hangs, so that one card costs the others only these metrics.
    pub fn pass<T>(&self, call: impl FnOnce() -> T) -> Option<T> {
        let mut entered = self.entered.lock().ok()?;
        while let Some(since) = *entered {
            entered =
                self.left.wait_timeout(entered, MAX_STAY.checked_sub(since.elapsed())?).ok()?.0;
        }
        *entered = Some(Instant::now());
        drop(entered);
        let _inside = Inside(self);
        Some(call())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nobody_gets_past_a_call_that_hangs_and_nobody_waits_for_ever() {
        let gate = Gate::new();
        assert_eq!(gate.pass(|| gate.pass(|| ())), Some(None));
        assert_eq!(gate.pass(|| 1), Some(1));
    }
}
