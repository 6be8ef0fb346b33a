//! Memory and utilisation by process.

use std::collections::BTreeSet;

use nvml_wrapper_sys::bindings::{nvmlProcessInfo_t, nvmlProcessUtilizationSample_t};

use super::*;
use crate::machine::MIB;
use crate::{boot_time_us, now_us};

const HISTORY_US: i64 = 11_750_000;

fn running(device: Handle, count: Out<c_uint>, processes: Out<nvmlProcessInfo_t>) -> Outcome {
    let quirks = quirks()?;
    let ids = |load: &script::Load| {
        load.instance.map_or((c_uint::MAX, c_uint::MAX), |at| identity::instance_ids(at, &quirks))
    };
    device.look(|gpu| {
        let process = |load: &script::Load| nvmlProcessInfo_t {
            pid: load.pid,
            usedGpuMemory: load.work.memory_mib * MIB,
            gpuInstanceId: ids(load).0,
            computeInstanceId: ids(load).1,
        };
        processes.fill(count, gpu.loads_at(now_us()).map(process).collect())
    })
}

export! {
    fn nvmlDeviceGetComputeRunningProcesses_v3(device: Handle, count: Out<c_uint>, list: Out<nvmlProcessInfo_t>) {
        running(device, count, list)
    }

    fn nvmlDeviceGetComputeRunningProcesses_v2(device: Handle, count: Out<c_uint>, list: Out<nvmlProcessInfo_t>) {
        running(device, count, list)
    }

    fn nvmlDeviceGetProcessUtilization(
        device: Handle,
        samples: Out<nvmlProcessUtilizationSample_t>,
        count: Out<c_uint>,
        after_us: u64
    ) {
        spend(if samples.0.is_null() { 0 } else { latency::PROCESS_UTILIZATION_US });
        device.card(|gpu| {
            require(gpu.card.mig_slices.is_empty())?;
            let to_us = now_us();
            let from_us = (after_us as i64 - boot_time_us()).max(to_us - HISTORY_US);
            let sample = |pid| {
                let busy = gpu.integral(from_us, to_us, |load| if load.pid == pid { load.work.busy } else { 0.0 });
                let smUtil = (busy * 1e6 / (to_us - from_us) as f64).round() as c_uint;
                let timeStamp = (to_us + boot_time_us()) as u64;
                nvmlProcessUtilizationSample_t { pid, timeStamp, smUtil, memUtil: 0, encUtil: 0, decUtil: 0 }
            };
            let pids: BTreeSet<u32> = gpu.loads().filter(|l| l.end_us > from_us).map(|l| l.pid).collect();
            let active: Vec<_> = pids.into_iter().map(sample).filter(|sample| sample.smUtil > 0).collect();
            match (active.len(), samples.0.is_null()) {
                (0, _) => Err(NOT_FOUND),
                // The driver asks for room for its whole buffer.
                (_, true) => count.set(72).and(Err(INSUFFICIENT_SIZE)),
                (_, false) => samples.fill(count, active),
            }
        })
    }
}
