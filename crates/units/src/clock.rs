//! The current time, and the zone in which times are read and shown.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::millis::WallMs;
pub use crate::millis::{DAY_MS, HOUR_MS};
use crate::period::Zone;

/// Reads the system's clock, in milliseconds since the epoch.
pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64
}

/// The time at which the command started, and the site's zone.
///
/// The system's clock is read once, so that all parts of a report agree on when "now" is.
pub struct Clock {
    pub now_ms: i64,
    pub zone: Zone,
}

impl Clock {
    pub fn start(zone: Zone) -> Self {
        Self { now_ms: now_ms(), zone }
    }

    pub fn now(&self) -> WallMs {
        WallMs(self.now_ms)
    }

    /// Today's date in the site's zone.
    pub fn today(&self) -> time::Date {
        self.zone.local(self.now_ms).date()
    }
}

/// Formats an instant as `2026-03-01 09:30:00`.
pub fn to_the_second(time_ms: i64, zone: &Zone) -> String {
    let time = zone.local(time_ms);
    format!("{} {:02}:{:02}:{:02}", time.date(), time.hour(), time.minute(), time.second())
}

/// Formats an instant as `2026-03-01 09:30`.
pub fn to_the_minute(time_ms: i64, zone: &Zone) -> String {
    let time = zone.local(time_ms);
    format!("{} {:02}:{:02}", time.date(), time.hour(), time.minute())
}
