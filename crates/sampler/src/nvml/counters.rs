//! A card's running totals: throttled time and errors.

use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError, PerformancePolicy};
use nvml_wrapper::{Device, FieldIdScheme};
use nvml_wrapper_sys::bindings::field_id::*;

use super::raw::{self, Field};
use crate::gpus::Depth;
use crate::measure::Counters;

/// Without energy and NVLink. Also the memory's temperature, which comes in the same call.
pub fn read(device: &Device, depth: Depth) -> (Counters, Option<u64>) {
    // Driver 580.82 moved the three slowdown counters from 251 to 269.
    let moved = if device.nvml().field_id_scheme() == FieldIdScheme::V12 { 0 } else { 18 };
    let ids = [
        NVML_FI_DEV_PERF_POLICY_POWER,
        NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN + moved,
        NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN + moved,
        NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN + moved,
        NVML_FI_DEV_MEMORY_TEMP,
    ];
    let values = raw::fields(device, &ids.map(Field::of_card)).unwrap_or_default();
    let [power_cap_ns, sw_thermal_ns, hw_thermal_ns, power_brake_ns, memory_c] =
        std::array::from_fn(|at| (*values.get(at)?)?.try_into().ok());
    let is_full = depth != Depth::Light;
    let ecc = |kind| device.total_ecc_errors(kind, EccCounter::Volatile).ok();
    let violation = || device.violation_status(PerformancePolicy::Power).ok();
    let counters = Counters {
        power_cap_ns: power_cap_ns.or_else(|| Some(violation()?.violation_time)),
        sw_thermal_ns,
        hw_thermal_ns,
        power_brake_ns,
        ecc_corrected: is_full.then(|| ecc(MemoryError::Corrected)).flatten(),
        // Always, since the card may not last until the next full reading.
        ecc_uncorrected: ecc(MemoryError::Uncorrected),
        pcie_replays: is_full.then(|| device.pcie_replay_counter().ok()).flatten().map(u64::from),
        ..Counters::default()
    };
    (counters, memory_c)
}
