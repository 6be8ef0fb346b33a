//! Durations come from the boot clock, which never steps. The wall clock only labels them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use gpuacct_units::millis::{BootMs, WallMs};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// One instant on both clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moment {
    pub wall_ms: i64,
    pub boot_ms: i64,
}

impl Moment {
    pub fn now() -> Self {
        let wall = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let boot = clock_gettime(ClockId::Boottime);
        Self {
            wall_ms: wall.as_millis() as i64,
            boot_ms: boot.tv_sec * 1000 + boot.tv_nsec / 1_000_000,
        }
    }

    pub fn wall(self) -> WallMs {
        WallMs(self.wall_ms)
    }

    pub fn boot(self) -> BootMs {
        BootMs(self.boot_ms)
    }

    /// The wall clock at boot. It changes only when the wall clock is stepped.
    pub fn boot_time_ms(self) -> i64 {
        self.wall_ms - self.boot_ms
    }
}

/// The time left until the boot clock shows `boot_ms`, to the nanosecond.
pub(crate) fn time_until(boot_ms: BootMs) -> Duration {
    let now = Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default();
    Duration::from_millis(boot_ms.0.unsigned_abs()).saturating_sub(now)
}
