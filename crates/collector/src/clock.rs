//! The wall clock.

use std::time::{SystemTime, UNIX_EPOCH};

use gpuacct_units::millis::WallMs;

pub fn now() -> WallMs {
    WallMs(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64)
}
