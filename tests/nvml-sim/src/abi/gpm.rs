//! GPM: means between two samples, on Hopper.

use nvml_wrapper_sys::bindings::{nvmlGpmMetric_t, nvmlGpmSupport_t};

use super::*;
use crate::now_us;
use crate::script::Work;

#[derive(Clone, Copy)]
struct Sample {
    device: Handle,
    at_us: i64,
}

/// The head of `nvmlGpmMetricsGet_t`, whose array has a different length in each release.
#[repr(C)]
struct Request {
    version: c_uint,
    count: c_uint,
    first: Out<Sample>,
    second: Out<Sample>,
    metrics: [nvmlGpmMetric_t; 0],
}

static GPM: Unsafe = Unsafe::new("GPM");

/// `is_whole` is for a card that is not split, and for its one GPU instance.
fn take(device: Handle, is_whole: impl Fn(Gpu) -> bool, sample: Out<Sample>) -> Outcome {
    GPM.run(|| {
        device.look(|gpu| {
            require(gpu.profile().has_gpm && gpu.instance.is_none() == is_whole(gpu))?;
            sample.set(Sample { device, at_us: now_us() })
        })
    })
}

fn metric(id: c_uint) -> Option<fn(&Work) -> f64> {
    Some(match id {
        1 => |work| work.busy,
        2 => Work::sm_percent,
        3 => |work| work.sm_percent() / 2.0,
        5 => |work| work.tensor,
        10 => |work| work.dram,
        20 => |work| work.pcie_mib,
        21 => |work| 2.0 * work.pcie_mib,
        30 => |work| work.decoder,
        166 => |work| work.encoder,
        60 => |work| 2.0 * work.nvlink_mib,
        61 => |work| work.nvlink_mib,
        _ => return None,
    })
}

export! {
    fn nvmlGpmQueryDeviceSupport(device: Handle, support: Out<nvmlGpmSupport_t>) {
        let answer = |gpu: Gpu| nvmlGpmSupport_t { version: 1, isSupportedDevice: gpu.profile().has_gpm.into() };
        GPM.run(|| device.look(|gpu| support.set(answer(gpu))))
    }

    fn nvmlGpmSampleAlloc(sample: Out<*mut Sample>) {
        GPM.run(|| sample.set(Box::into_raw(Box::new(Sample { device: Handle(0), at_us: 0 }))))
    }

    fn nvmlGpmSampleFree(sample: Out<Sample>) {
        // SAFETY: it came from nvmlGpmSampleAlloc, and the caller is done with it.
        drop(unsafe { Box::from_raw(sample.0) });
        GPM.run(|| Ok(()))
    }

    fn nvmlGpmSampleGet(device: Handle, sample: Out<Sample>) {
        require(device.instance().is_none() || !quirks()?.no_gpm_by_handle)?;
        take(device, |gpu| gpu.card.mig_slices.is_empty(), sample)
    }

    fn nvmlGpmMigSampleGet(device: Handle, instance_id: c_uint, sample: Out<Sample>) {
        let is_whole = quirks()?.one_gpu_instance;
        let instance = (!is_whole).then(|| instance_id as usize - 1);
        take(Handle::new(device.index(), instance), |_| is_whole, sample)
    }

    fn nvmlGpmMetricsGet(request: Out<Request>) {
        let metrics = Out(request.0.wrapping_add(1).cast::<nvmlGpmMetric_t>());
        let mut request = request;
        let request = request.get()?;
        let (first, second) = (*request.first.get()?, *request.second.get()?);
        if request.version != 1 || first.device != second.device || second.at_us - first.at_us < 100_000 {
            return Err(INVALID_ARGUMENT);
        }
        GPM.run(|| first.device.look(|gpu| {
            let is_absurd = gpu.script.suffers(gpu.card.minor, Fault::Absurd);
            for entry in metrics.slice(request.count as usize) {
                let value = metric(entry.metricId).map(|value| gpu.mean(first.at_us, second.at_us, value));
                entry.nvmlReturn = if value.is_some() { SUCCESS } else { NOT_SUPPORTED };
                entry.value = value.filter(|_| !is_absurd).unwrap_or(f64::NAN);
                let name = c"simulated".as_ptr().cast_mut();
                (entry.metricInfo.shortName, entry.metricInfo.longName, entry.metricInfo.unit) = (name, name, name);
            }
            Ok(())
        }))
    }
}
