//! What the cards and their MIG instances are.

use nvml_wrapper_sys::bindings::{nvmlDeviceAttributes_t, nvmlPciInfo_t};

use super::*;

impl Gpu<'_> {
    pub(super) fn slices(&self) -> Option<u32> {
        self.instance.map(|instance| self.card.mig_slices[instance])
    }

    /// An instance gets eighths of the memory: one a slice, and from three slices one more.
    pub(super) fn memory_eighths(&self) -> Option<u64> {
        self.slices()
            .map(|slices| if slices == 3 || slices == 7 { slices + 1 } else { slices }.into())
    }
}

/// The ids of a MIG instance's GPU instance and compute instance.
pub(super) fn instance_ids(instance: usize, quirks: &Quirks) -> (c_uint, c_uint) {
    if quirks.one_gpu_instance { (1, instance as c_uint) } else { (instance as c_uint + 1, 0) }
}

export! {
    fn nvmlSystemGetDriverVersion(text: Out<c_char>, room: c_uint) {
        with_driver(|driver| text.text(room, &driver.machine.driver))
    }

    fn nvmlDeviceGetCount_v2(count: Out<c_uint>) {
        with_driver(|driver| count.set(driver.machine.cards.len() as c_uint))
    }

    fn nvmlDeviceGetHandleByIndex_v2(index: c_uint, handle: Out<Handle>) {
        take_turn(quirks()?.wake_ms);
        let found = Handle::new(index as usize, None);
        found.look(|_| handle.set(found))
    }

    fn nvmlDeviceGetHandleByPciBusId_v2(address: *const c_char, handle: Out<Handle>) {
        // SAFETY: NVML's contract: it is a C string.
        let address = unsafe { CStr::from_ptr(address) }.to_string_lossy();
        let bus = address.split(':').nth(1).and_then(|bus| usize::from_str_radix(bus, 16).ok());
        let found = Handle::new(bus.ok_or(INVALID_ARGUMENT)?, None);
        found.look(|_| handle.set(found))
    }

    fn nvmlDeviceGetName(device: Handle, text: Out<c_char>, room: c_uint) {
        device.look(|gpu| {
            let size = gpu.slices().zip(gpu.memory_eighths());
            let profile = size.map(|(slices, eighths)| format!(" MIG {slices}g.{}gb", 10 * eighths));
            text.text(room, &format!("{}{}", gpu.profile().name, profile.unwrap_or_default()))
        })
    }

    fn nvmlDeviceGetUUID(device: Handle, text: Out<c_char>, room: c_uint) {
        device.look(|Gpu { card, instance, .. }| {
            text.text(room, &instance.map_or(card.uuid.clone(), |at| card.instance_uuid(at)))
        })
    }

    fn nvmlDeviceGetMinorNumber(device: Handle, minor: Out<c_uint>) {
        device.card(|gpu| minor.set(gpu.card.minor))
    }

    fn nvmlDeviceGetPciInfo_v3(device: Handle, info: Out<nvmlPciInfo_t>) {
        let domain = with_driver(|driver| Ok(driver.machine.pci_domain))?;
        device.card(|_| {
            let (bus, mut info) = (device.index() as c_uint, info);
            let info = info.get()?;
            (info.domain, info.bus, info.device) = (domain, bus, 0);
            Out(info.busId.as_mut_ptr()).text(32, &format!("{domain:08X}:{bus:02X}:00.0"))
        })
    }

    fn nvmlDeviceGetVbiosVersion(device: Handle, text: Out<c_char>, room: c_uint) {
        device.card(|_| text.text(room, "00.00.00.00.51"))
    }

    fn nvmlDeviceGetPersistenceMode(device: Handle, mode: Out<c_uint>) {
        let is_on = !quirks()?.no_persistence;
        device.card(|_| mode.set(is_on.into()))
    }

    fn nvmlDeviceGetNumaNodeId(device: Handle, node: Out<c_uint>) {
        require(quirks()?.page_cache_mib.is_some())?;
        device.card(|gpu| node.set(1 + gpu.card.minor))
    }

    fn nvmlDeviceGetPowerManagementDefaultLimit(device: Handle, mw: Out<c_uint>) {
        device.card(|gpu| mw.set((gpu.profile().limit_watts * 1e3) as c_uint))
    }

    fn nvmlDeviceGetMaxClockInfo(device: Handle, _clock: c_uint, mhz: Out<c_uint>) {
        device.card(|gpu| mhz.set(gpu.profile().clock_mhz))
    }

    fn nvmlDeviceGetTemperatureThreshold(device: Handle, kind: c_uint, celsius: Out<c_uint>) {
        device.card(|gpu| match kind {
            0 => celsius.set(gpu.profile().shutdown_c),
            1 => celsius.set(gpu.profile().slowdown_c),
            2 if gpu.profile().is_sxm => celsius.set(95),
            _ => Err(NOT_SUPPORTED),
        })
    }

    fn nvmlDeviceGetMigMode(device: Handle, current: Out<c_uint>, pending: Out<c_uint>) {
        device.card(|gpu| {
            require(gpu.profile().is_sxm)?;
            let mode = c_uint::from(!gpu.card.mig_slices.is_empty());
            current.set(mode).and(pending.set(mode))
        })
    }

    fn nvmlDeviceGetMaxMigDeviceCount(device: Handle, count: Out<c_uint>) {
        device.card(|gpu| count.set(if gpu.profile().is_sxm { 7 } else { 0 }))
    }

    fn nvmlDeviceGetMigDeviceHandleByIndex(device: Handle, index: c_uint, handle: Out<Handle>) {
        device.card(|gpu| {
            // As on real cards, the indices have gaps where there is room for them.
            let gap = usize::from(gpu.card.mig_slices.len() < 7);
            let instance = (0..gpu.card.mig_slices.len()).find(|&at| at + at.min(gap) == index as usize);
            handle.set(Handle::new(device.index(), Some(instance.ok_or(NOT_FOUND)?)))
        })
    }

    fn nvmlDeviceGetGpuInstanceId(device: Handle, id: Out<c_uint>) {
        let quirks = quirks()?;
        device.look(|gpu| id.set(instance_ids(gpu.instance.ok_or(NOT_SUPPORTED)?, &quirks).0))
    }

    fn nvmlDeviceGetComputeInstanceId(device: Handle, id: Out<c_uint>) {
        let quirks = quirks()?;
        device.look(|gpu| id.set(instance_ids(gpu.instance.ok_or(NOT_SUPPORTED)?, &quirks).1))
    }

    fn nvmlDeviceGetAttributes_v2(device: Handle, attributes: Out<nvmlDeviceAttributes_t>) {
        device.look(|gpu| {
            let (slices, mut attributes) = (gpu.slices().ok_or(NOT_SUPPORTED)?, attributes);
            let attributes = attributes.get()?;
            attributes.multiprocessorCount = 14 * slices;
            (attributes.gpuInstanceSliceCount, attributes.computeInstanceSliceCount) = (slices, slices);
            Ok(())
        })
    }
}
