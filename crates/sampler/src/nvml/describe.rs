//! What a card and its MIG instances are.

use std::sync::{Mutex, PoisonError};

use gpuacct_record::{Device, Fraction};
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor, TemperatureThreshold};
use nvml_wrapper_sys::bindings::field_id::{
    NVML_FI_DEV_TEMPERATURE_SHUTDOWN_TLIMIT, NVML_FI_DEV_TEMPERATURE_SLOWDOWN_TLIMIT,
};

use super::kernel_log::PciAddress;
use super::raw::{self, Field};
use crate::measure::Instance;

type Handle<'nvml> = nvml_wrapper::Device<'nvml>;

/// What never changes about a card while this library is loaded.
#[derive(Clone)]
pub struct Traits {
    device: Device,
    pub default_power_limit_mw: Option<u32>,
    pub address: Option<PciAddress>,
}

/// Those of each card so far. NVML is started for every job on an idle node, and the job waits for it.
static KNOWN: Mutex<Vec<Traits>> = Mutex::new(Vec::new());

/// None without a UUID, which is the only identity that a card has.
pub fn card(handle: &Handle) -> Option<(Device, Traits)> {
    let uuid = handle.uuid().ok().filter(|uuid| !uuid.is_empty())?;
    let known = || KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    let remembered = known().iter().find(|it| it.device.uuid == uuid).cloned();
    let traits = remembered.unwrap_or_else(|| {
        let traits = traits(handle, uuid);
        // A card that is failing may answer more next time.
        let is_sound = traits.device.model.is_some() && traits.address.is_some();
        known().extend(is_sound.then(|| traits.clone()));
        traits
    });
    let memory = raw::memory(handle);
    let device = Device {
        minor: handle.minor_number().ok(),
        // GB10 has no memory of its own.
        counts_memory_by_process: traits.device.counts_memory_by_process || memory.is_none(),
        memory_bytes: capacity_bytes(memory),
        power_limit_mw: super::power::usual_limit_mw(handle, &traits.device.uuid),
        ..traits.device.clone()
    };
    Some((device, traits))
}

fn traits(handle: &Handle, uuid: String) -> Traits {
    let threshold =
        |kind| handle.temperature_threshold(kind).ok().filter(|c| (30..=150).contains(c));
    let device = Device {
        uuid,
        // On GH200 the kernel keeps its page cache in the card's memory too.
        counts_memory_by_process: handle.numa_node_id().is_ok(),
        model: handle.name().ok(),
        driver: handle.nvml().sys_driver_version().ok(),
        vbios: handle.vbios_version().ok(),
        slowdown_temperature_c: threshold(TemperatureThreshold::Slowdown)
            .or_else(|| threshold_from_field_c(handle, NVML_FI_DEV_TEMPERATURE_SLOWDOWN_TLIMIT)),
        shutdown_temperature_c: threshold(TemperatureThreshold::Shutdown)
            .or_else(|| threshold_from_field_c(handle, NVML_FI_DEV_TEMPERATURE_SHUTDOWN_TLIMIT)),
        max_memory_temperature_c: threshold(TemperatureThreshold::MemoryMax),
        max_sm_clock_mhz: handle.max_clock_info(Clock::SM).ok(),
        ..Device::default()
    };
    let address = address(handle);
    Traits { device, default_power_limit_mw: handle.power_management_limit_default().ok(), address }
}

pub fn address(handle: &Handle) -> Option<PciAddress> {
    handle.pci_info().ok().map(|it| PciAddress {
        domain: it.domain,
        bus: it.bus,
        device: it.device,
    })
}

/// From Ada on, a threshold is given as the margin that is left at it. A card at 30 °C with a
/// margin of 57, which slows down at a margin of -2, does so at 89 °C.
fn threshold_from_field_c(handle: &Handle, id: u32) -> Option<u32> {
    let margin_at_threshold = raw::fields(handle, &[Field::of_card(id)])?[0]?;
    let now_c = i64::from(handle.temperature(TemperatureSensor::Gpu).ok()?);
    let celsius =
        (now_c + i64::from(raw::temperature_margin_c(handle)?)).checked_sub(margin_at_threshold)?;
    celsius.try_into().ok().filter(|c| (60..=150).contains(c))
}

fn capacity_bytes(memory: Option<raw::Memory>) -> Option<u64> {
    memory.map(|memory| memory.capacity_bytes).filter(|b| (1..1 << 44).contains(b))
}

pub fn instances<'nvml>(handle: &Handle<'nvml>, card: &Device) -> Vec<(Instance, Handle<'nvml>)> {
    let enabled = handle.mig_mode().is_ok_and(|mode| mode.current == 1);
    let slices = if enabled { handle.mig_device_count().unwrap_or(0) } else { 0 };
    let describe = |index| {
        // Indices can have gaps.
        let instance = handle.mig_device_by_index(index).ok()?;
        let (gpu_instance_id, compute_instance_id) = raw::instance_ids(&instance)?;
        let parts = instance.attributes().ok().map(|found| found.compute_instance_slice_count);
        let device = Device {
            uuid: instance.uuid().ok()?,
            card_uuid: Some(card.uuid.clone()),
            // Every instance has at least one slice.
            card_fraction: Some(Fraction {
                parts: parts.unwrap_or(1).clamp(1, slices),
                of: slices,
            }),
            model: instance.name().ok().or(card.model.clone()),
            memory_bytes: capacity_bytes(raw::memory(&instance)),
            card_slices: Some(slices),
            ..card.clone()
        };
        Some((Instance { device, gpu_instance_id, compute_instance_id }, instance))
    };
    let (mut instances, handles): (Vec<_>, Vec<_>) = (0..slices).filter_map(describe).unzip();
    relate(&mut instances);
    instances.into_iter().zip(handles).collect()
}

/// Sets what an instance is in relation to the others on its card.
fn relate(instances: &mut [Instance]) {
    let sizes: Vec<(u32, u32)> = (instances.iter())
        .map(|it| (it.gpu_instance_id, it.device.card_fraction.map_or(1, |it| it.parts)))
        .collect();
    let of = sizes.iter().map(|(_, parts)| parts).sum();
    for (Instance { device, .. }, &(id, parts)) in instances.iter_mut().zip(&sizes) {
        device.card_fraction = Some(Fraction { parts, of });
        device.has_smaller_neighbour = sizes.iter().any(|&(_, other)| other < parts);
        device.counts_memory_by_process |= sizes.iter().filter(|it| it.0 == id).count() > 1;
    }
}
