//! Tells when the site's Prolog or Epilog has finished. Slurm runs each after our own hook, and
//! has no hook for its end.

use gpuacct_units::millis::BootMs;
use serde::{Deserialize, Serialize};

const LOOK_EVERY_MS: i64 = 100;

/// A script that may be running.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ScriptWatch {
    /// When the hook before it ran.
    pub since_ms: BootMs,
    /// When it was last seen, or could have been about to start.
    seen_ms: BootMs,
    looked_ms: BootMs,
}

impl ScriptWatch {
    pub fn new(since_ms: BootMs, now_ms: BootMs) -> Self {
        Self { since_ms, seen_ms: now_ms, looked_ms: now_ms }
    }

    pub fn wake_ms(&self) -> BootMs {
        self.looked_ms + LOOK_EVERY_MS
    }

    /// Takes a look into account. True once nothing has been seen for `quiet_ms`, which must be
    /// longer than the pause between two scripts.
    pub fn is_over(&mut self, is_seen: bool, quiet_ms: i64, now_ms: BootMs) -> bool {
        // After a long wait, one look proves nothing.
        if is_seen || now_ms - self.looked_ms > quiet_ms.max(5 * LOOK_EVERY_MS) {
            self.seen_ms = now_ms;
        }
        self.looked_ms = now_ms;
        now_ms - self.seen_ms >= quiet_ms
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_between_two_scripts_is_not_the_end() {
        let mut watch = ScriptWatch::new(BootMs(0), BootMs(0));
        let looks = [true, false, false, true, false, false, false];
        let ends =
            (1..).zip(looks).map(|(look, is_seen)| watch.is_over(is_seen, 250, BootMs(100 * look)));
        assert_eq!(ends.collect::<Vec<_>>(), [false, false, false, false, false, false, true]);
    }
}
