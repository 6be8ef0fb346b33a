//! A card's present figures, from a look or from a job's reading.

use gpuacct_record::{CardFigures, Device, Throttling};

use crate::measure::{Reading, Throttle};

/// Figures that seem to be older than the last ones by more than this come after a step of the clock.
pub const MAX_DELAY_MS: i64 = 30_000;

/// None for the reading at a job's start, which has hardly any.
pub fn of_reading(card: &Device, reading: &Reading) -> Option<CardFigures> {
    let glance = reading.glances.last()?;
    reading.temperature_c.or(glance.busy_percent.map(u64::from)).or(glance.memory_bytes)?;
    let narrow = |value: Option<u64>| value?.try_into().ok();
    Some(plausible(CardFigures {
        at_ms: reading.at.wall_ms,
        busy_percent: glance.busy_percent.filter(|_| !glance.is_waking),
        memory_used_bytes: glance.memory_bytes,
        memory_bytes: card.memory_bytes,
        power_mw: narrow(glance.power_mw),
        power_limit_mw: card.power_limit_mw,
        temperature_c: narrow(reading.temperature_c),
        memory_temperature_c: narrow(reading.memory_temperature_c),
        sm_clock_mhz: narrow(reading.sm_clock_mhz),
        throttling: reading.throttle_bits.map(throttling),
        ecc_corrected: reading.counters.ecc_corrected,
        ecc_uncorrected: reading.counters.ecc_uncorrected,
        pcie_replays: reading.counters.pcie_replays,
        ..CardFigures::default()
    }))
}

/// `bits` are those of [`Throttle`].
pub fn throttling(bits: u64) -> Throttling {
    let has = |reason: Throttle| bits & reason as u64 != 0;
    Throttling {
        power_cap: has(Throttle::PowerCap),
        thermal: has(Throttle::SoftwareThermal) || has(Throttle::HardwareThermal),
        power_brake: has(Throttle::PowerBrake),
    }
}

/// Drops what no card can have. A failing driver gives nonsense as readily as an error.
pub fn plausible(it: CardFigures) -> CardFigures {
    let bytes = |value: Option<u64>| value.filter(|&bytes| bytes < 1 << 44);
    let power = |value: Option<u32>| value.filter(|&mw| mw < 5_000_000);
    let temperature = |value: Option<u32>| value.filter(|c| (1..=150).contains(c));
    let clock = |value: Option<u32>| value.filter(|&mhz| mhz < 50_000);
    let count = |value: Option<u64>| value.filter(|&count| count < 1 << 31);
    CardFigures {
        busy_percent: it.busy_percent.filter(|&percent| percent <= 100),
        memory_used_bytes: bytes(it.memory_used_bytes),
        memory_bytes: bytes(it.memory_bytes),
        power_mw: power(it.power_mw),
        power_limit_mw: power(it.power_limit_mw),
        temperature_c: temperature(it.temperature_c),
        memory_temperature_c: temperature(it.memory_temperature_c),
        sm_clock_mhz: clock(it.sm_clock_mhz),
        memory_clock_mhz: clock(it.memory_clock_mhz),
        ecc_corrected: count(it.ecc_corrected),
        ecc_uncorrected: count(it.ecc_uncorrected),
        pcie_replays: count(it.pcie_replays),
        ..it
    }
}

/// Keeps from `old` the figures that only a full reading or a thorough look asks for.
pub fn carry_over(old: Option<CardFigures>, new: CardFigures) -> CardFigures {
    let old = old.unwrap_or_default();
    CardFigures {
        power_limit_mw: new.power_limit_mw.or(old.power_limit_mw),
        memory_clock_mhz: new.memory_clock_mhz.or(old.memory_clock_mhz),
        throttling: new.throttling.or(old.throttling),
        ecc_corrected: new.ecc_corrected.or(old.ecc_corrected),
        pcie_replays: new.pcie_replays.or(old.pcie_replays),
        ..new
    }
}
