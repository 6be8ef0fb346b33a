//! Gauges, counters and the utilisation ring, each with the coarseness of the real one.

use std::ffi::c_int;

use nvml_wrapper_sys::bindings::{
    nvmlFieldValue_t, nvmlMarginTemperature_t, nvmlMemory_t, nvmlMemory_v2_t, nvmlSample_t,
    nvmlUtilization_t, nvmlValue_t, nvmlViolationTime_t,
};

use super::*;
use crate::machine::{MIB, Model};
use crate::power::POWER_CAP_BIT;
use crate::script::{Load, Work};
use crate::{boot_time_us, now_us};

const ENERGY_STEP_US: i64 = 100_000;
const RING_STEP_US: i64 = 166_667;
const RING_SAMPLES: i64 = 71;
/// From Hopper on, temperatures are also given as margins below this.
const MAX_WORKING_C: i64 = 87;
/// What DCGM puts in a field that has no value.
const BLANK: u64 = 0x7fff_ffff_ffff_fff0;

fn last_step_us(step_us: i64) -> i64 {
    now_us() / step_us * step_us
}

impl Gpu<'_> {
    fn is_absurd(&self) -> bool {
        self.script.suffers(self.card.minor, Fault::Absurd)
    }

    fn gauge(&self, value: f64) -> c_uint {
        if self.is_absurd() { 0x7fff_fff0 } else { value.round() as c_uint }
    }

    fn counter(&self, value: f64) -> u64 {
        if self.is_absurd() { BLANK } else { value.round() as u64 }
    }

    fn require_util(&self) -> Outcome {
        require(self.card.mig_slices.is_empty())
    }

    fn energy_mj(&self) -> u64 {
        let start_us = self.counter_start_us();
        self.counter(1e3 * self.joules(start_us, last_step_us(ENERGY_STEP_US).max(start_us)))
    }

    fn counted(&self, per_second: impl Fn(&Load) -> f64) -> u64 {
        self.counter(self.integral(self.counter_start_us(), now_us(), per_second))
    }

    fn throttled_ns(&self, bit: u64) -> u64 {
        let (from_us, to_us) = (self.counter_start_us(), now_us());
        let scripted_s = self.integral(from_us, to_us, |it| f64::from(it.work.throttle & bit != 0));
        let limited_s = self.while_limited(from_us, to_us, |watts| f64::from(watts > 0.0));
        self.counter(1e9 * (scripted_s + if bit == POWER_CAP_BIT { limited_s } else { 0.0 }))
    }

    /// Total, reserved and used.
    fn memory(&self, quirks: &Quirks) -> Outcome<(u64, u64, u64)> {
        require(!quirks.unified_memory)?;
        let profile = self.profile();
        // Compute instances have their GPU instance's memory between them.
        let owner = Gpu { instance: self.instance.filter(|_| !quirks.one_gpu_instance), ..*self };
        let used = if self.is_absurd() { BLANK } else { owner.memory_bytes(now_us()) };
        Ok(match owner.memory_eighths() {
            Some(eighths) => (9984 * MIB * eighths, 0, used),
            None => (profile.memory_mib * MIB, profile.reserved_mib * MIB, used),
        })
    }

    /// Each generation counts traffic and errors in other fields. All errors are on link 1.
    fn nvlink_field(&self, id: c_uint, scope: c_uint, machine: &Machine) -> Outcome<u64> {
        let model = self.card.model;
        let links = if model == Model::A100 { 12 } else { 18 };
        let is_sum = scope == c_uint::MAX && matches!(id, 138 | 139);
        require(self.profile().is_sxm)?;
        if scope >= links && !is_sum {
            return Err(INVALID_ARGUMENT);
        }
        let part =
            if is_sum { f64::from(!machine.quirks.no_link_sums) } else { 1.0 / f64::from(links) };
        let traffic = |per_mib: f64| {
            self.require_util().map(|()| self.counted(|load| load.work.nvlink_mib * per_mib * part))
        };
        match (id, model) {
            (91, _) => Ok(links.into()),
            (138, Model::A100 | Model::H100) => traffic(1024.0),
            (139, Model::A100 | Model::H100) => traffic(2048.0),
            (202, Model::B200) => traffic(MIB as f64),
            (204, Model::B200) => traffic(2.0 * MIB as f64),
            (38, Model::A100) => Ok(self.errors()[3]),
            (163, Model::H100) | (208, Model::B200) if scope == 1 => Ok(self.errors()[3]),
            (45 | 52 | 59, Model::A100) | (161..=163, Model::H100) | (206..=215, Model::B200) => {
                Ok(0)
            }
            _ => Err(NOT_SUPPORTED),
        }
    }

    fn field(&self, id: c_uint, scope: c_uint, machine: &Machine) -> Outcome<u64> {
        let margin = |celsius: u32| {
            require(self.profile().has_gpm).map(|()| (MAX_WORKING_C - i64::from(celsius)) as u64)
        };
        match (id, machine.driver.as_str() >= "580.82") {
            (74, _) => Ok(self.throttled_ns(0x4)),
            (82, _) => require(self.profile().is_sxm)
                .map(|()| self.gauge(self.celsius(now_us()) + 5.0).into()),
            (83, _) => Ok(self.energy_mj()),
            (193, _) => margin(self.profile().shutdown_c),
            (194, _) => margin(self.profile().slowdown_c),
            (269, true) | (251, false) => Ok(self.throttled_ns(0x20)),
            (270, true) | (252, false) => Ok(self.throttled_ns(0x40)),
            (271, true) | (253, false) => Ok(self.throttled_ns(0x80)),
            _ => self.nvlink_field(id, scope, machine),
        }
    }

    /// What the driver shows as busy, which includes its own clearing of memory.
    fn shown_busy(&self, to_us: i64, scrub_end_us: i64) -> c_uint {
        self.gauge(if to_us < scrub_end_us {
            100.0
        } else {
            self.busy_percent(to_us - RING_STEP_US, to_us)
        })
    }
}

/// Zero if the cards clear no memory.
fn scrub_end_us() -> Outcome<i64> {
    with_driver(|Driver { machine, attached_us, .. }| {
        Ok(if machine.quirks.scrub_ms > 0 {
            attached_us + 1000 * machine.quirks.scrub_ms
        } else {
            0
        })
    })
}

fn video(
    device: Handle,
    of: fn(&Work) -> f64,
    percent: Out<c_uint>,
    period_us: Out<c_uint>,
) -> Outcome {
    device.card(|gpu| {
        gpu.require_util()?;
        let to_us = last_step_us(RING_STEP_US);
        percent.set(gpu.gauge(gpu.mean(to_us - RING_STEP_US, to_us, of)))?;
        period_us.set(RING_STEP_US as c_uint)
    })
}

fn throttle_reasons(device: Handle, bits: Out<u64>) -> Outcome {
    device.card(|gpu| {
        bits.set(gpu.throttle_bits(now_us()) | u64::from(gpu.loads_at(now_us()).count() == 0))
    })
}

export! {
    fn nvmlDeviceGetTotalEnergyConsumption(device: Handle, mj: Out<u64>) {
        take_turn(quirks()?.read_ms);
        device.card(|gpu| mj.set(gpu.energy_mj()))
    }

    fn nvmlDeviceGetEncoderUtilization(device: Handle, percent: Out<c_uint>, period_us: Out<c_uint>) {
        video(device, |work| work.encoder, percent, period_us)
    }

    fn nvmlDeviceGetDecoderUtilization(device: Handle, percent: Out<c_uint>, period_us: Out<c_uint>) {
        video(device, |work| work.decoder, percent, period_us)
    }

    fn nvmlDeviceGetMarginTemperature(device: Handle, margin: Out<nvmlMarginTemperature_t>) {
        device.card(|gpu| {
            require(gpu.profile().has_gpm)?;
            let marginTemperature = MAX_WORKING_C as c_int - gpu.celsius(now_us()).round() as c_int;
            margin.set(nvmlMarginTemperature_t { version: 0x0100_0008, marginTemperature })
        })
    }

    fn nvmlDeviceGetPowerUsage(device: Handle, mw: Out<c_uint>) {
        device.card(|gpu| mw.set(gpu.gauge(1e3 * gpu.watts(now_us()))))
    }

    fn nvmlDeviceGetUtilizationRates(device: Handle, rates: Out<nvmlUtilization_t>) {
        let scrub_end_us = scrub_end_us()?;
        device.card(|gpu| {
            gpu.require_util()?;
            let to_us = last_step_us(RING_STEP_US);
            let from_us = to_us - RING_STEP_US;
            let memory = gpu.gauge(gpu.mean(from_us, to_us, |work| work.dram));
            rates.set(nvmlUtilization_t { gpu: gpu.shown_busy(to_us, scrub_end_us), memory })
        })
    }

    fn nvmlDeviceGetSamples(
        device: Handle,
        kind: c_uint,
        after_us: u64,
        value_type: Out<c_uint>,
        count: Out<c_uint>,
        samples: Out<nvmlSample_t>
    ) {
        spend(if samples.0.is_null() { 0 } else { latency::RING_US });
        let (quirks, scrub_end_us) = (quirks()?, scrub_end_us()?);
        // Without persistence mode, a card keeps no samples while nothing holds it.
        let awake_us = if quirks.no_persistence { with_driver(|driver| Ok(driver.attached_us))? } else { i64::MIN };
        device.card(|gpu| {
            gpu.require_util().and(require(kind == 1)).and(value_type.set(1))?;
            // To the millisecond, so that a sample keeps its time from call to call.
            let boot_us = if quirks.ring_on_boot_clock { 0 } else { boot_time_us() / 1000 * 1000 };
            let newest_us = last_step_us(RING_STEP_US);
            let sample = |age| {
                let to_us = newest_us - age * RING_STEP_US;
                let (timeStamp, uiVal) = ((to_us + boot_us) as u64, gpu.shown_busy(to_us, scrub_end_us));
                let is_kept = timeStamp > after_us && to_us >= awake_us && (uiVal > 0 || !quirks.ring_skips_idle);
                is_kept.then_some(nvmlSample_t { timeStamp, sampleValue: nvmlValue_t { uiVal } })
            };
            let mut ring = (0..RING_SAMPLES).rev().filter_map(sample).peekable();
            ring.peek().ok_or(NOT_FOUND)?;
            if samples.0.is_null() { count.set(RING_SAMPLES as c_uint) } else { samples.fill(count, ring.collect()) }
        })
    }

    fn nvmlDeviceGetMemoryInfo_v2(device: Handle, memory: Out<nvmlMemory_v2_t>) {
        let quirks = quirks()?;
        let cache = quirks.page_cache_mib.unwrap_or(0) * MIB;
        device.look(|gpu| {
            let ((total, reserved, used), mut memory) = (gpu.memory(&quirks)?, memory);
            let used = used + cache;
            let version = Some(memory.get()?.version).filter(|&v| v == 0x0200_0028).ok_or(VERSION_MISMATCH)?;
            memory.set(nvmlMemory_v2_t { version, total, reserved, used, free: (total - reserved).saturating_sub(used) })
        })
    }

    fn nvmlDeviceGetMemoryInfo(device: Handle, memory: Out<nvmlMemory_t>) {
        let is_before_510 = with_driver(|driver| Ok(driver.machine.driver.as_str() < "510"))?;
        let quirks = quirks()?;
        device.look(|gpu| {
            let (total, reserved, used) = gpu.memory(&quirks)?;
            let (total, used) = if is_before_510 { (total - reserved, used) } else { (total, used + reserved) };
            memory.set(nvmlMemory_t { total, used, free: total.saturating_sub(used) })
        })
    }

    fn nvmlDeviceGetFieldValues(device: Handle, count: c_int, fields: Out<nvmlFieldValue_t>) {
        static FIELD_VALUES: Unsafe = Unsafe::new("nvmlDeviceGetFieldValues");
        let machine = with_driver(|driver| Ok(driver.machine.clone()))?;
        let fields = fields.slice(count as usize);
        let cost_us = |field: &nvmlFieldValue_t| if field.fieldId == 83 { latency::ENERGY_US } else { latency::FIELD_US };
        FIELD_VALUES.run(|| {
            spend(fields.iter().map(cost_us).sum());
            device.card(|gpu| {
            for field in fields {
                let value = gpu.field(field.fieldId, field.scopeId, &machine);
                field.nvmlReturn = value.err().unwrap_or(SUCCESS);
                // The margins are signed.
                let value_type = if matches!(field.fieldId, 193 | 194) { 4 } else { 3 };
                (field.valueType, field.value) = (value_type, nvmlValue_t { ullVal: value.unwrap_or(BLANK) });
            }
            Ok(())
        })})
    }

    fn nvmlDeviceGetTemperature(device: Handle, _sensor: c_uint, celsius: Out<c_uint>) {
        device.card(|gpu| celsius.set(gpu.gauge(gpu.celsius(now_us()))))
    }

    fn nvmlDeviceGetClockInfo(device: Handle, _clock: c_uint, mhz: Out<c_uint>) {
        device.card(|gpu| {
            let is_throttled = gpu.loads_at(now_us()).any(|load| load.work.throttle != 0);
            let speed = gpu.speed(now_us()) * if is_throttled { 0.6 } else { 1.0 };
            mhz.set(gpu.gauge(speed * f64::from(gpu.profile().clock_mhz)))
        })
    }

    fn nvmlDeviceGetCurrentClocksEventReasons(device: Handle, bits: Out<u64>) { throttle_reasons(device, bits) }

    fn nvmlDeviceGetCurrentClocksThrottleReasons(device: Handle, bits: Out<u64>) { throttle_reasons(device, bits) }

    fn nvmlDeviceGetViolationStatus(device: Handle, policy: c_uint, time: Out<nvmlViolationTime_t>) {
        device.card(|gpu| {
            require(policy == 0)?;
            let referenceTime = (now_us() + boot_time_us()) as u64;
            time.set(nvmlViolationTime_t { referenceTime, violationTime: gpu.throttled_ns(0x4) })
        })
    }

    fn nvmlDeviceGetPcieThroughput(device: Handle, is_received: c_uint, kib_per_s: Out<c_uint>) {
        std::thread::sleep(Duration::from_millis(20));
        let factor = f64::from(1024 << is_received);
        device.card(|gpu| kib_per_s.set((factor * gpu.sum_at(now_us(), |work| work.pcie_mib)) as c_uint))
    }

    fn nvmlDeviceGetPcieReplayCounter(device: Handle, count: Out<c_uint>) {
        device.card(|gpu| count.set(gpu.errors()[2] as c_uint))
    }

    fn nvmlDeviceGetRemappedRows(
        device: Handle,
        corrected: Out<c_uint>,
        uncorrected: Out<c_uint>,
        is_pending: Out<c_uint>,
        has_failed: Out<c_uint>
    ) {
        device.card(|gpu| {
            require(gpu.profile().is_sxm)?;
            let rows = gpu.times_of(Fault::RemapPending);
            corrected.set(0)?;
            uncorrected.set(rows.len() as c_uint)?;
            is_pending.set(rows.iter().any(|&at_us| at_us > gpu.counter_start_us()).into())?;
            has_failed.set((!gpu.times_of(Fault::RemapFailed).is_empty()).into())
        })
    }

    fn nvmlDeviceGetTotalEccErrors(device: Handle, is_uncorrected: c_uint, _counter: c_uint, count: Out<u64>) {
        device.card(|gpu| {
            require(gpu.profile().has_ecc)?;
            count.set(gpu.counter(gpu.errors()[is_uncorrected.min(1) as usize] as f64))
        })
    }
}
