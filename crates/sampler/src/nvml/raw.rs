//! The calls that nvml-wrapper lacks or gets wrong: field scopes and value types, MIG ids, the
//! old memory call, the newer throttle bits and GPM metrics, and events that keep their instance.

use std::ffi::CString;
use std::mem::zeroed;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use nvml_wrapper::error::NvmlError;
use nvml_wrapper::gpm::GpmSample;
use nvml_wrapper::{Device, Nvml};
use nvml_wrapper_sys::bindings::{
    nvmlDevice_t, nvmlEventData_t, nvmlEventSet_t, nvmlFieldValue_t, nvmlGpmMetricsGet_t,
    nvmlMarginTemperature_t, nvmlMemory_t, nvmlReturn_t,
};

use super::gate;

const SUCCESS: nvmlReturn_t = 0;
const XID_EVENTS: u64 = 0x8;

/// Keeps a library that is loaded in memory until this process ends. NVML is reported to leave a
/// descriptor open each time it is loaded. That does not hold the cards: only a started NVML does.
pub fn keep_loaded(library: &Path) {
    if let Ok(name) = CString::new(library.as_os_str().as_bytes()) {
        // SAFETY: `name` is a C string, and with RTLD_NOLOAD none of the library's code runs.
        unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    }
}

/// Tells which card an event came from. It is compared, and never followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle(usize);

impl Handle {
    pub fn of(device: &Device) -> Self {
        Self(pointer(device) as usize)
    }
}

fn pointer(device: &Device) -> nvmlDevice_t {
    // SAFETY: the handle is used only while `device` keeps NVML initialised.
    unsafe { device.handle() }
}

/// Calls an NVML function of the form `f(device, *out)`.
///
/// # Safety
/// `T` must be valid when zeroed.
unsafe fn get<T, E>(
    device: &Device,
    function: &Result<unsafe extern "C" fn(nvmlDevice_t, *mut T) -> nvmlReturn_t, E>,
) -> Option<T> {
    // SAFETY: the caller vouches for zeroes, the handle is live, and `value` is valid to write.
    unsafe {
        let mut value = zeroed();
        (function.as_ref().ok()?(pointer(device), &raw mut value) == SUCCESS).then_some(value)
    }
}

pub struct Memory {
    pub capacity_bytes: u64,
    pub used_bytes: u64,
}

pub fn memory(device: &Device) -> Option<Memory> {
    match device.memory_info() {
        Ok(v2) => Some(Memory {
            capacity_bytes: v2.total.saturating_sub(v2.reserved),
            used_bytes: v2.used,
        }),
        // Drivers before 510 have only the old call, and reserve nothing that it would count.
        Err(NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound) => {
            // SAFETY: the structure is three integers.
            let v1: nvmlMemory_t =
                unsafe { get(device, &device.nvml().lib().nvmlDeviceGetMemoryInfo) }?;
            Some(Memory { capacity_bytes: v1.total, used_bytes: v1.used })
        }
        Err(_) => None,
    }
}

pub fn clock_event_reasons(device: &Device) -> Option<u64> {
    let library = device.nvml().lib();
    [
        &library.nvmlDeviceGetCurrentClocksEventReasons,
        &library.nvmlDeviceGetCurrentClocksThrottleReasons,
    ]
    .into_iter()
    // SAFETY: the value is an integer.
    .find_map(|function| unsafe { get(device, function) })
}

/// The GPU instance and compute instance of a MIG device.
pub fn instance_ids(device: &Device) -> Option<(u32, u32)> {
    let library = device.nvml().lib();
    // SAFETY: the values are integers.
    unsafe {
        get(device, &library.nvmlDeviceGetGpuInstanceId)
            .zip(get(device, &library.nvmlDeviceGetComputeInstanceId))
    }
}

/// Whether the remapping of a row of memory is pending, and whether one has ever failed.
pub fn remapped_rows(device: &Device) -> Option<(bool, bool)> {
    let function = device.nvml().lib().nvmlDeviceGetRemappedRows.as_ref().ok()?;
    let [mut corrected, mut uncorrected, mut is_pending, mut has_failed] = [0; 4];
    // SAFETY: the handle is live, and the four integers are valid to write.
    let status = unsafe {
        function(
            pointer(device),
            &raw mut corrected,
            &raw mut uncorrected,
            &raw mut is_pending,
            &raw mut has_failed,
        )
    };
    (status == SUCCESS).then_some((is_pending == 1, has_failed == 1))
}

/// How far the card is from its highest working temperature, in °C.
pub fn temperature_margin_c(device: &Device) -> Option<i32> {
    let function = device.nvml().lib().nvmlDeviceGetMarginTemperature.as_ref().ok()?;
    let version = size_of::<nvmlMarginTemperature_t>() as u32 | 1 << 24;
    let mut margin = nvmlMarginTemperature_t { version, marginTemperature: 0 };
    // SAFETY: the handle is live, and `margin` is valid to write.
    let status = unsafe { function(pointer(device), &raw mut margin) };
    (status == SUCCESS).then_some(margin.marginTemperature)
}

/// One of NVML's numbered fields. For NVLink's, the scope is the link.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub id: u32,
    pub scope: u32,
}

impl Field {
    pub fn of_card(id: u32) -> Self {
        Self { id, scope: 0 }
    }
}

/// One value for each field. None at all while another card's call hangs.
pub fn fields(device: &Device, wanted: &[Field]) -> Option<Vec<Option<i64>>> {
    let request = |&Field { id, scope }| {
        // SAFETY: the structure holds only numbers.
        let empty: nvmlFieldValue_t = unsafe { zeroed() };
        // Not success, in case the library leaves an entry alone.
        nvmlFieldValue_t { fieldId: id, scopeId: scope, nvmlReturn: nvmlReturn_t::MAX, ..empty }
    };
    let mut fields: Vec<_> = wanted.iter().map(request).collect();
    let status = match &device.nvml().lib().nvmlDeviceGetFieldValues {
        Ok(function) if !fields.is_empty() => gate::FIELD_VALUES.pass(|| {
            // SAFETY: the handle is live, and the array has as many entries as the count says.
            unsafe { function(pointer(device), fields.len() as i32, fields.as_mut_ptr()) }
        })?,
        _ => nvmlReturn_t::MAX,
    };
    let value = |field: nvmlFieldValue_t| {
        // SAFETY: the type tag names the member, and any bits are a valid number.
        let value = unsafe {
            match field.valueType {
                0 => Some(field.value.dVal).filter(|v| v.is_finite()).map(|v| v as i64),
                1 => Some(field.value.uiVal.into()),
                2 | 3 => field.value.ullVal.try_into().ok(),
                4 => Some(field.value.sllVal),
                5 => Some(field.value.siVal.into()),
                6 => Some(field.value.usVal.into()),
                _ => None,
            }
        };
        value.filter(|_| status == SUCCESS && field.nvmlReturn == SUCCESS)
    };
    Some(fields.into_iter().map(value).collect())
}

/// The mean of each GPM metric between two samples. None if the driver refuses them as a whole.
pub fn gpm_metrics(first: &GpmSample, second: &GpmSample, ids: &[u32]) -> Option<Vec<Option<f64>>> {
    let function = first.nvml().lib().nvmlGpmMetricsGet.as_ref().ok()?;
    // SAFETY: the structure is valid when zeroed, and the samples are live.
    let mut request = unsafe {
        nvmlGpmMetricsGet_t { sample1: first.handle(), sample2: second.handle(), ..zeroed() }
    };
    let metrics = request.metrics.get_mut(..ids.len())?;
    for (metric, &id) in metrics.iter_mut().zip(ids) {
        // Not success, in case the library leaves an entry alone.
        (metric.metricId, metric.nvmlReturn) = (id, nvmlReturn_t::MAX);
    }
    (request.version, request.numMetrics) = (1, ids.len() as u32);
    // SAFETY: `request` is valid to write, and has at least as many entries as its count says.
    let status = unsafe { function(&raw mut request) };
    let values = request.metrics[..ids.len()].iter();
    (status == SUCCESS)
        .then(|| values.map(|it| (it.nvmlReturn == SUCCESS).then_some(it.value)).collect())
}

/// One event set for all cards. A card that fails to register does not spoil it for the others.
pub struct XidSet {
    nvml: Arc<Nvml>,
    set: nvmlEventSet_t,
}

// SAFETY: NVML's event calls are thread-safe.
unsafe impl Send for XidSet {}
// SAFETY: as above.
unsafe impl Sync for XidSet {}

impl XidSet {
    pub fn new(nvml: Arc<Nvml>) -> Option<Self> {
        let mut set = std::ptr::null_mut();
        // SAFETY: `set` is valid to write.
        let status = unsafe { nvml.lib().nvmlEventSetCreate.as_ref().ok()?(&raw mut set) };
        (status == SUCCESS).then(|| Self { nvml, set })
    }

    pub fn register(&self, device: &Device) {
        if let Ok(register) = &self.nvml.lib().nvmlDeviceRegisterEvents {
            // SAFETY: the handle and the set are live.
            unsafe { register(pointer(device), XID_EVENTS, self.set) };
        }
    }

    /// The oldest Xid in the queue, without waiting for one: the card, the Xid, and the GPU instance if
    /// it concerns only one.
    pub fn next(&self) -> Option<(Handle, u32, Option<u32>)> {
        let wait = self.nvml.lib().nvmlEventSetWait_v2.as_ref().ok()?;
        // SAFETY: the structure is valid when zeroed and valid to write, and the set is live.
        let (status, event) = unsafe {
            let mut event: nvmlEventData_t = zeroed();
            (wait(self.set, &raw mut event, 0), event)
        };
        let instance = Some(event.gpuInstanceId).filter(|&id| id != u32::MAX);
        (status == SUCCESS && event.eventType == XID_EVENTS).then_some((
            Handle(event.device as usize),
            event.eventData.try_into().ok()?,
            instance,
        ))
    }
}

impl Drop for XidSet {
    fn drop(&mut self) {
        if let Ok(free) = &self.nvml.lib().nvmlEventSetFree {
            // SAFETY: the set is live, and nothing uses it after this.
            unsafe { free(self.set) };
        }
    }
}
