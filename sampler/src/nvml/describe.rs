//! What a card and its MIG instances are.

use gpuacct_record::{Device, Fraction};
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor, TemperatureThreshold};
use nvml_wrapper_sys::bindings::field_id::{
    NVML_FI_DEV_TEMPERATURE_SHUTDOWN_TLIMIT, NVML_FI_DEV_TEMPERATURE_SLOWDOWN_TLIMIT,
};

use super::raw::{self, Field};
use crate::measure::Instance;

type Handle<'nvml> = nvml_wrapper::Device<'nvml>;

/// None without a UUID, which is the only identity that a card has.
pub fn card(handle: &Handle) -> Option<Device> {
    let threshold =
        |kind| handle.temperature_threshold(kind).ok().filter(|c| (30..=150).contains(c));
    Some(Device {
        uuid: handle.uuid().ok().filter(|uuid| !uuid.is_empty())?,
        card_uuid: None,
        card_fraction: None,
        minor: handle.minor_number().ok(),
        model: handle.name().ok(),
        driver: handle.nvml().sys_driver_version().ok(),
        vbios: handle.vbios_version().ok(),
        memory_bytes: capacity_bytes(handle),
        power_limit_mw: handle.enforced_power_limit().ok().filter(|mw| (1..5_000_000).contains(mw)),
        slowdown_temperature_c: threshold(TemperatureThreshold::Slowdown)
            .or_else(|| threshold_from_field_c(handle, NVML_FI_DEV_TEMPERATURE_SLOWDOWN_TLIMIT)),
        shutdown_temperature_c: threshold(TemperatureThreshold::Shutdown)
            .or_else(|| threshold_from_field_c(handle, NVML_FI_DEV_TEMPERATURE_SHUTDOWN_TLIMIT)),
        max_memory_temperature_c: threshold(TemperatureThreshold::MemoryMax),
        max_sm_clock_mhz: handle.max_clock_info(Clock::SM).ok(),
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

fn capacity_bytes(handle: &Handle) -> Option<u64> {
    raw::memory(handle).map(|memory| memory.capacity_bytes).filter(|b| (1..1 << 44).contains(b))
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
            memory_bytes: capacity_bytes(&instance),
            ..card.clone()
        };
        Some((Instance { device, gpu_instance_id, compute_instance_id }, instance))
    };
    (0..slices).filter_map(describe).collect()
}
