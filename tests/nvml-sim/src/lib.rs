//! A simulated NVIDIA driver.
//!
//! A machine is a directory with a list of cards and an append-only script of loads and faults.
//! Every reading is a pure function of that script and the time, so the true answer is known.
//! The library uses the directory that it was loaded from, or the subdirectory there that is
//! named after the host.

#[allow(unsafe_code)]
mod abi;
pub mod kernel_log;
pub mod machine;
pub mod model;
mod power;
pub mod script;
pub mod trace;

/// Microseconds on the boot clock, which all processes share and nothing steps.
pub fn now_us() -> i64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
    now.tv_sec * 1_000_000 + now.tv_nsec / 1000
}

/// What to add to [`now_us`] to get this process's wall clock.
pub fn boot_time_us() -> i64 {
    let wall = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    wall.as_micros() as i64 - now_us()
}
