//! One brief look at every card. NVML is started for it, and let go of at once.
//!
//! Each call costs CPU time on an idle node, so what seldom changes waits for a thorough look.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use gpuacct_record::CardFigures;
use nvml_wrapper::enum_wrappers::device::{Clock, EccCounter, MemoryError, TemperatureSensor};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use nvml_wrapper_sys::bindings::field_id::NVML_FI_DEV_MEMORY_TEMP;

use super::raw::{self, Field};
use super::{describe, processes, reader};
use crate::clock::Moment;
use crate::host::{Owners, Process};
use crate::watch::{self, Holder, Look, Remap, SeenCard};

const CARD_PATIENCE: Duration = Duration::from_secs(5);
/// The name service may be down.
const NAME_PATIENCE: Duration = Duration::from_secs(1);
/// A card with less memory in use, and no work, has no process. The driver keeps a few MiB.
const BARE_CARD_BYTES: u64 = 16 << 20;
const MAX_HOLDERS: usize = 16;
/// Root's programs that hold a card as a part of the system.
const SERVICES: [&str; 4] = ["Xorg", "nv-hostengine", "dcgm-exporter", "nvidia-persiste"];

/// Starting NVML can block for ever. A card that hangs keeps NVML held until this process ends.
pub fn look(library: &Path, is_thorough: bool) -> Result<Look> {
    let nvml = Arc::new(super::start(library)?);
    let count = nvml.device_count().context("NVML cannot count the cards")?;
    let (sender, answers) = mpsc::channel();
    for index in 0..count {
        let (nvml, sender) = (nvml.clone(), sender.clone());
        thread::Builder::new().spawn(move || {
            let answer = sight(&nvml, index, is_thorough);
            drop(nvml);
            let _ = sender.send(answer);
        })?;
    }
    let deadline = Instant::now() + CARD_PATIENCE;
    let mut look = Look { at: Moment::now(), is_thorough, ..Look::default() };
    for _ in 0..count {
        match answers.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(Ok(seen)) => look.cards.push(seen),
            Ok(Err(NvmlError::GpuLost)) => look.lost_cards += 1,
            Ok(Err(_)) => look.failed_cards += 1,
            Err(_) => look.silent_cards += 1,
        }
    }
    drop(nvml);
    name_users(&mut look);
    Ok(look)
}

fn sight(nvml: &Nvml, index: u32, is_thorough: bool) -> Result<SeenCard, NvmlError> {
    let device = nvml.device_by_index(index)?;
    let uuid = Some(device.uuid()?).filter(|uuid| !uuid.is_empty()).ok_or(NvmlError::Unknown)?;
    let temperature_c = match device.temperature(TemperatureSensor::Gpu) {
        Err(error @ NvmlError::GpuLost) => return Err(error),
        answer => answer.ok(),
    };
    let energy_mj = is_thorough.then(|| device.total_energy_consumption().ok()).flatten();
    let at = Moment::now();
    let memory = raw::memory(&device);
    let ecc = |kind| device.total_ecc_errors(kind, EccCounter::Volatile).ok();
    let mut figures = CardFigures {
        at_ms: at.wall_ms,
        temperature_c,
        busy_percent: device.utilization_rates().ok().map(|rates| rates.gpu),
        memory_used_bytes: memory.as_ref().map(|memory| memory.used_bytes),
        memory_bytes: memory.map(|memory| memory.capacity_bytes),
        power_mw: device.power_usage().ok(),
        memory_temperature_c: raw::fields(&device, &[Field::of_card(NVML_FI_DEV_MEMORY_TEMP)])
            .and_then(|values| values[0]?.try_into().ok()),
        sm_clock_mhz: device.clock_info(Clock::SM).ok(),
        throttling: (raw::clock_event_reasons(&device).and_then(reader::throttle_bits))
            .map(watch::throttling),
        ecc_uncorrected: ecc(MemoryError::Uncorrected),
        ..CardFigures::default()
    };
    if is_thorough {
        figures.power_limit_mw = device.enforced_power_limit().ok();
        figures.memory_clock_mhz = device.clock_info(Clock::Memory).ok();
        figures.ecc_corrected = ecc(MemoryError::Corrected);
        figures.pcie_replays = device.pcie_replay_counter().ok().map(u64::from);
    }
    let is_bare = figures.memory_used_bytes.is_some_and(|bytes| bytes < BARE_CARD_BYTES)
        && figures.busy_percent.unwrap_or(0) == 0;
    Ok(SeenCard {
        uuid,
        at,
        address: is_thorough.then(|| describe::address(&device)).flatten(),
        // It is nearly always set for all cards together.
        is_persistent: (is_thorough || index == 0)
            .then(|| device.is_in_persistent_mode().ok())
            .flatten(),
        energy_mj,
        figures,
        remap: remap(&device),
        holders: if is_bare { Some(Vec::new()) } else { holders(&device, at) },
    })
}

/// Cards before Ampere retire pages instead of rows.
fn remap(device: &Device) -> Option<Remap> {
    let retirement =
        || device.are_pages_pending_retired().ok().map(|is_pending| (is_pending, false));
    let (is_pending, has_failed) = raw::remapped_rows(device).or_else(retirement)?;
    Some(Remap { is_pending, has_failed })
}

/// It leaves out processes of another PID namespace, of which nothing can be known.
fn holders(device: &Device, at: Moment) -> Option<Vec<Holder>> {
    let driver = device.nvml().sys_driver_version().ok();
    let mut owners = Owners::default();
    let holder = |(pid, memory_bytes)| {
        let process = Process::find(pid).filter(|_| owners.of(pid).is_none())?;
        let (uid, program) = (process.uid()?, process.name()?);
        // An MPS server works for jobs, and outlives them.
        let is_service =
            program.starts_with("nvidia-cuda-mps") || uid == 0 && SERVICES.contains(&&*program);
        let age_ms = process.age_ms(at.boot_ms);
        (!is_service).then_some(Holder { pid, uid, user: None, program, memory_bytes, age_ms })
    };
    let found = processes::memory_by_pid(device, driver.as_deref())?.into_iter();
    let sound = found.map(|(pid, bytes)| (pid, bytes.filter(|&bytes| bytes < 1 << 44)));
    Some(sound.filter_map(holder).take(MAX_HOLDERS).collect())
}

fn name_users(look: &mut Look) {
    let mut holders: Vec<_> =
        look.cards.iter_mut().flat_map(|card| card.holders.iter_mut().flatten()).collect();
    let uids = BTreeSet::from_iter(holders.iter().map(|holder| holder.uid));
    if uids.is_empty() {
        return;
    }
    let (sender, users) = mpsc::channel();
    thread::spawn(move || {
        let _ = sender.send(Vec::from_iter(uids.into_iter().filter_map(uzers::get_user_by_uid)));
    });
    for user in users.recv_timeout(NAME_PATIENCE).unwrap_or_default() {
        for holder in holders.iter_mut().filter(|holder| holder.uid == user.uid()) {
            holder.user = Some(user.name().to_string_lossy().into_owned());
        }
    }
}
