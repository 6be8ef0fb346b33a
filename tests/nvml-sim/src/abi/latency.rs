//! Makes calls as slow as they were on a real H200, in CPU time: the driver spins while it waits
//! for the card's firmware.

use rustix::time::{ClockId, clock_gettime};

/// The medians that were measured under load.
pub const ENERGY_US: u64 = 2_400;
pub const PROCESS_UTILIZATION_US: u64 = 1_600;
pub const RING_US: u64 = 1_400;
pub const FIELD_US: u64 = 100;
/// Beyond the 20 ms for which the call sleeps.
const PCIE_THROUGHPUT_US: u64 = 700;
pub const INIT_US: u64 = 14_000;
const SHUTDOWN_US: u64 = 4_000;
/// Every other call took at most this.
const QUICK_US: u64 = 200;

/// What a call of `function` takes, but for what depends on its arguments.
pub fn cost_us(function: &str, quick_us: impl FnOnce() -> Option<u64>) -> u64 {
    match function {
        "nvmlDeviceGetTotalEnergyConsumption" => ENERGY_US,
        "nvmlDeviceGetPcieThroughput" => PCIE_THROUGHPUT_US,
        "nvmlShutdown" => SHUTDOWN_US,
        // These spend for themselves.
        "nvmlInit_v2" | "nvmlInitWithFlags" | "nvmlDeviceGetFieldValues" => 0,
        "nvmlDeviceGetSamples" | "nvmlDeviceGetProcessUtilization" => 0,
        // These only manage the caller's memory.
        "nvmlGpmSampleAlloc" | "nvmlGpmSampleFree" => 0,
        _ => quick_us().unwrap_or(QUICK_US),
    }
}

/// Keeps the CPU busy.
pub fn spin(length_us: u64) {
    let cpu_us = || {
        let time = clock_gettime(ClockId::ThreadCPUTime);
        (time.tv_sec * 1_000_000 + time.tv_nsec / 1000).unsigned_abs()
    };
    let until_us = cpu_us() + length_us;
    while cpu_us() < until_us {
        std::hint::spin_loop();
    }
}
