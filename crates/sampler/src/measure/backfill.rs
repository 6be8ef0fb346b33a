//! Works out what was not read, from the readings around it.
//!
//! There are two occasions. Most ticks take a *light* reading, without the slow calls. And while
//! NVML is let go of, or the sampler is away, nothing is read at all, though jobs start and end.
//! Either way the next full reading makes up for it: the driver's ring reaches some twelve seconds
//! back, and its counters have run on.

use gpuacct_record::portion;

use super::interval::{Baseline, MAX_WATCHED_MS};
use super::reading::{Counters, Reading};
use super::utilization::Ring;
use crate::clock::Moment;

/// More than any card draws.
const MAX_POWER_MW: u64 = 5_000_000;
/// Of what the sampled power lets expect. A counter that has risen by less is not believed.
const LEAST_PLAUSIBLE_PERCENT: u64 = 70;

/// The earliest time, on the boot clock, from which a reading's ring gives the utilisation.
pub fn ring_start_ms(reading: &Reading) -> Option<i64> {
    let is_waking = reading.glances.iter().any(|glance| glance.is_waking);
    let start_ms = Ring::of(reading).start_ms(reading.at).filter(|_| !is_waking)?;
    Some(start_ms.max(reading.at.boot_ms - MAX_WATCHED_MS as i64))
}

/// Cuts a reading into several, at these earlier times. [`complete`] gives them their counters.
pub fn split(mut reading: Reading, times_ms: &[i64]) -> Vec<Reading> {
    let mut parts = Vec::new();
    for &boot_ms in times_ms {
        let earlier = reading.glances.partition_point(|glance| glance.boot_ms <= boot_ms);
        parts.push(Reading {
            at: Moment { boot_ms, wall_ms: reading.at.boot_time_ms() + boot_ms },
            is_light: true,
            is_estimated: true,
            glances: reading.glances.drain(..earlier).collect(),
            gpm: reading.gpm,
            instances: reading.instances.clone(),
            default_power_limit_mw: reading.default_power_limit_mw,
            ..Reading::default()
        });
    }
    reading.is_estimated |= !parts.is_empty();
    parts.push(reading);
    parts
}

/// Fills in the light ones among the readings that follow `before`. `job_end_ms` is when the last
/// job to end among them did.
pub fn complete(before: Option<&Baseline>, readings: &mut [Reading], job_end_ms: Option<i64>) {
    for position in (1..readings.len()).rev() {
        let [.., light, next] = &mut readings[..=position] else { continue };
        if light.ring.is_empty() {
            light.ring = Ring::of(next).until(light.at, next.at);
        }
        // New errors have no time, so they go to the first of the intervals.
        light.counters.fill_errors(&next.counters);
    }
    let Some(before) = before else { return };
    let mut known = before.counters;
    for reading in readings.iter_mut() {
        reading.counters.fill_errors(&known);
        known = reading.counters;
    }

    let lengths_ms = lengths_ms(before, readings);
    let energies_uj = energies_uj(before, readings, job_end_ms);
    let by_time: [fn(&mut Counters) -> &mut Option<u64>; 6] = [
        |it| &mut it.power_cap_ns,
        |it| &mut it.sw_thermal_ns,
        |it| &mut it.hw_thermal_ns,
        |it| &mut it.power_brake_ns,
        |it| &mut it.nvlink_tx_bytes,
        |it| &mut it.nvlink_rx_bytes,
    ];
    for counter in by_time {
        interpolate(before.counters, readings, counter, &lengths_ms);
    }
    // A script may reset a card once its job has ended, and the counter can then pass its old value.
    let rise_mj = readings
        .last()
        .and_then(|last| last.counters.energy_mj?.checked_sub(before.counters.energy_mj?));
    let expected_mj = energies_uj
        .as_ref()
        .map(|all| all.iter().fold(0u64, |sum, &uj| sum.saturating_add(uj)) / 1000);
    let is_too_low = rise_mj
        .zip(expected_mj)
        .is_some_and(|(mj, expected_mj)| mj < expected_mj / 100 * LEAST_PLAUSIBLE_PERCENT);
    if job_end_ms.is_some() && is_too_low {
        return;
    }
    let weights = energies_uj.as_ref().unwrap_or(&lengths_ms);
    interpolate(before.counters, readings, |it| &mut it.energy_mj, weights);
}

/// For light readings that no full one will follow: carries the energy counter on by the sampled power.
pub fn extrapolate(before: &Baseline, readings: &mut [Reading]) {
    let Some(energies_uj) = energies_uj(before, readings, None) else { return };
    let mut total_uj = 0;
    for (reading, uj) in readings.iter_mut().zip(energies_uj) {
        total_uj += uj;
        reading.counters.energy_mj =
            before.counters.energy_mj.map(|mj| mj.saturating_add(total_uj / 1000));
        reading.is_estimated = true;
    }
}

fn lengths_ms(before: &Baseline, readings: &[Reading]) -> Vec<u64> {
    let length_ms = |previous_ms: &mut i64, reading: &Reading| {
        Some(reading.at.boot_ms.abs_diff(std::mem::replace(previous_ms, reading.at.boot_ms)))
    };
    readings.iter().scan(before.at.boot_ms, length_ms).collect()
}

/// Each interval's energy by its sampled power. Where that was not sampled, a job that has ended is
/// taken to have gone on as before, and the card to have been since then as it is now.
fn energies_uj(
    before: &Baseline,
    readings: &[Reading],
    job_end_ms: Option<i64>,
) -> Option<Vec<u64>> {
    let mean_mw = |reading: &Reading| {
        let powers = reading.glances.iter().filter_map(|glance| glance.power_mw);
        let (sum, count) = (powers.filter(|&mw| mw <= MAX_POWER_MW))
            .fold((0u64, 0), |(sum, count), mw| (sum + mw, count + 1));
        sum.checked_div(count)
    };
    let last_mw = mean_mw(readings.last()?);
    let mut earlier_mw = before.power_mw().filter(|&mw| mw <= MAX_POWER_MW);
    let energy_uj = |(reading, length_ms): (&Reading, u64)| {
        earlier_mw = mean_mw(reading).or(earlier_mw);
        let is_before_end = Some(reading.at.boot_ms) <= job_end_ms;
        let guess_mw = earlier_mw.filter(|_| is_before_end).or(last_mw);
        Some(mean_mw(reading).or(guess_mw)?.saturating_mul(length_ms))
    };
    let energies_uj: Vec<u64> =
        readings.iter().zip(lengths_ms(before, readings)).map(energy_uj).collect::<Option<_>>()?;
    energies_uj.iter().any(|&uj| uj > 0).then_some(energies_uj)
}

/// Spreads a counter's rise over the readings that lack it, in proportion to `weights`.
fn interpolate(
    mut before: Counters,
    readings: &mut [Reading],
    counter: fn(&mut Counters) -> &mut Option<u64>,
    weights: &[u64],
) {
    let mut from = *counter(&mut before);
    let mut first = 0;
    for last in 0..readings.len() {
        let Some(to) = *counter(&mut readings[last].counters) else { continue };
        if let Some(from) = from.filter(|&from| from <= to) {
            let whole = weights[first..=last].iter().sum();
            for position in first..last {
                let so_far = weights[first..=position].iter().sum();
                *counter(&mut readings[position].counters) =
                    Some(from + portion(to - from, so_far, whole));
            }
        }
        (from, first) = (Some(to), last + 1);
    }
}
