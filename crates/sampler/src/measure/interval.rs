//! What happened on a card between two readings. Every value is range-checked here: an absurd
//! one becomes a gap, never a figure.

use gpuacct_record::power_cap::held_back_mw;
use gpuacct_record::{BusySources, Device, EnergyMethod, Metrics, Part, idle_card};
use gpuacct_units::usage::percent;
use serde::{Deserialize, Serialize};

use super::activity::{Activity, Span, checked_percent};
use super::reading::{Counters, GaugeSample, Gpm, Reading, Throttle, Traffic};
use super::utilization::{self, Ring};
use crate::clock::Moment;

/// Past this, the ring has overflowed and gauges say nothing about the time between.
pub const MAX_WATCHED_MS: u64 = 15_000;
/// A bare CUDA context is larger; an unused card shows less.
pub const MEMORY_HELD_BYTES: u64 = 128 << 20;
/// A collective that waits spins on a few SMs. Work that stays in the cache uses most of them.
pub const STALLED_SM_PERCENT: f64 = 25.0;
const MAX_MEMORY_BYTES: u64 = 1 << 44;
const MAX_BYTES_PER_S: f64 = 1e13;
const MAX_NEW_ERRORS: u64 = 1 << 31;

/// What the next interval needs of a reading.
#[derive(Debug, Serialize, Deserialize)]
pub struct Baseline {
    pub(super) at: Moment,
    pub(super) counters: Counters,
    /// The lowest power seen so far.
    #[serde(default)]
    lowest_power_mw: Option<u64>,
    /// None in a baseline from a checkpoint: nobody was watching after it.
    #[serde(skip)]
    watch: Option<Watch>,
}

#[derive(Clone, Copy, Debug)]
struct Watch {
    power_mw: Option<u64>,
    ring_end_us: Option<u64>,
    pcie: Option<Traffic>,
    /// The card has given a utilisation before, so a missing one is a gap.
    offers_util: bool,
}

impl Baseline {
    pub fn after(before: Option<&Self>, reading: &Reading) -> Self {
        let lowest_power_mw = lowest_power_mw(before, reading);
        let before = before.and_then(|baseline| baseline.watch);
        let watch = Watch {
            power_mw: reading.glances.last().and_then(|glance| glance.power_mw),
            ring_end_us: Ring::of(reading).end_us(),
            pcie: reading.pcie.or(before.and_then(|watch| watch.pcie)),
            offers_util: before.is_some_and(|watch| watch.offers_util) || offers_util(reading),
        };
        Self { at: reading.at, counters: reading.counters, lowest_power_mw, watch: Some(watch) }
    }

    pub(super) fn is_watched(&self) -> bool {
        self.watch.is_some()
    }

    pub(super) fn power_mw(&self) -> Option<u64> {
        self.watch?.power_mw
    }
}

fn lowest_power_mw(before: Option<&Baseline>, reading: &Reading) -> Option<u64> {
    let powers = reading.glances.iter().filter_map(|glance| glance.power_mw);
    powers.chain(before.and_then(|before| before.lowest_power_mw)).filter(|&mw| mw > 0).min()
}

/// Times are on the boot clock.
#[derive(Clone, Debug, Default)]
pub struct Interval {
    pub start_ms: i64,
    pub end_ms: i64,
    /// False across a gap in sampling, where only counters tell anything.
    pub watched: bool,
    pub lost: bool,
    pub metrics: Metrics,
    pub activity: Option<Activity>,
    pub busy_sources: Option<BusySources>,
    pub energy_method: Option<EnergyMethod>,
    /// At its end.
    pub memory_bytes: Option<u64>,
    /// An estimate of what the card draws when it does nothing.
    pub idle_power_mw: Option<u64>,
    /// Whether the whole card drew no more than an idle one can. None if that is unknown.
    pub is_near_idle_power: Option<bool>,
    /// The card's memory or links were in use, as in a copy, which counts as no busy time.
    pub moves_data: bool,
}

impl Interval {
    pub fn length_ms(&self) -> u64 {
        (self.end_ms - self.start_ms).try_into().unwrap_or(0)
    }

    /// Each glance, with the time since the one before it.
    pub fn weigh<'a>(
        &self,
        glances: &'a [GaugeSample],
    ) -> impl Iterator<Item = (u64, &'a GaugeSample)> + use<'a> {
        let end_ms = self.end_ms.max(self.start_ms);
        glances.iter().scan(self.start_ms, move |previous_ms, glance| {
            let at_ms = glance.boot_ms.clamp(*previous_ms, end_ms);
            Some((at_ms.abs_diff(std::mem::replace(previous_ms, at_ms)), glance))
        })
    }

    pub fn activity_by(
        &self,
        glances: &[GaugeSample],
        percent: impl Fn(&GaugeSample) -> Option<u32>,
    ) -> Option<Activity> {
        let span = |(length, glance)| Span { length, percent: percent(glance).map(f64::from) };
        Activity::from_spans(self.weigh(glances).map(span), self.length_ms())
    }

    /// Sets everything that follows from utilisation and memory.
    pub fn set_use(
        &mut self,
        activity: Option<Activity>,
        glances: &[GaugeSample],
        device: Option<&Device>,
        memory_bytes: impl Fn(&GaugeSample) -> Option<u64>,
    ) {
        // What the driver reserves is not in the capacity, and old drivers count it as used.
        let capacity = device.and_then(|device| device.memory_bytes);
        let limit = capacity.map_or(MAX_MEMORY_BYTES, |bytes| bytes + bytes / 10);
        let used = |glance| memory_bytes(glance).filter(|&bytes| bytes <= limit);
        let holding = self.weigh(glances).filter(|(_, g)| used(g) >= Some(MEMORY_HELD_BYTES));
        let held_ms: u64 = holding.map(|(ms, _)| ms).sum();

        let metrics = &mut self.metrics;
        self.activity = activity;
        self.memory_bytes = glances.last().and_then(used);
        metrics.busy_drops = activity.map(|activity| activity.drops);
        metrics.util_ms = activity.map(|activity| activity.util_ms);
        metrics.busy_ms = activity.map(|activity| activity.busy_ms);
        metrics.peak_memory_bytes = glances.iter().filter_map(used).max();
        metrics.idle_with_memory_ms = (activity.filter(|_| metrics.peak_memory_bytes.is_some()))
            .map(|activity| held_ms.min(activity.util_ms).saturating_sub(activity.busy_ms));
    }

    pub fn set_gpm(&mut self, gpm: &Gpm) {
        let length_ms = self.length_ms();
        let percents = [
            gpm.sm_active_percent,
            gpm.sm_occupied_percent,
            gpm.tensor_active_percent,
            gpm.dram_active_percent,
        ];
        // They come from one pair of samples, so one bad value voids them all.
        let valid = percents.iter().flatten().all(|&percent| checked_percent(percent).is_some());
        let active_ms = percents.map(|percent| {
            Some((percent.filter(|_| valid)? / 100.0 * length_ms as f64).round() as u64)
        });
        let m = &mut self.metrics;
        m.gpm_ms = active_ms.iter().any(Option::is_some).then_some(length_ms);
        [m.sm_active_ms, m.sm_occupied_ms, m.tensor_active_ms, m.dram_active_ms] = active_ms;
        [m.sm_unknown_ms, m.occupancy_unknown_ms, m.tensor_unknown_ms, m.dram_unknown_ms] =
            active_ms.map(|ms| m.gpm_ms.filter(|_| ms.is_none()));
    }
}

pub fn between(before: &Baseline, reading: &Reading, card: &Device) -> Interval {
    let start_ms = before.at.boot_ms;
    let end_ms = reading.at.boot_ms;
    let mut interval = Interval { start_ms, end_ms, lost: reading.lost, ..Interval::default() };
    let max_power_mw =
        card.power_limit_mw.map_or(5_000_000, |limit| 2 * u64::from(limit) + 100_000);
    if let Some(watch) = before.watch.filter(|_| interval.length_ms() <= MAX_WATCHED_MS) {
        interval.watched = true;
        let utilization = utilization::between(before.at, watch.ring_end_us, reading);
        let activity = utilization.as_ref().map(|found| found.activity);
        interval.set_use(activity, &reading.glances, Some(card), |glance| glance.memory_bytes);
        let video = interval.activity_by(&reading.glances, |glance| glance.video_busy_percent);
        let video_ms = video.map(|video| video.busy_ms);
        interval.busy_sources =
            utilization.map(|found| BusySources { spot_ms: found.spot_ms, video_ms });
        interval.set_gpm(&reading.gpm);
        add_power(&mut interval, watch.power_mw, &reading.glances, max_power_mw);
        add_gauges(&mut interval, reading, watch.pcie);
    }
    add_energy(&mut interval, before.counters.energy_mj, reading.counters.energy_mj, max_power_mw);
    if !interval.watched || reading.is_estimated {
        interval.metrics.energy_estimated_mj = interval.metrics.energy_mj;
    }
    add_counters(&mut interval, &before.counters, reading);
    interval.moves_data = moves_data(&interval.metrics);

    // The default limit, since a site that lowers the limit does not lower the idle power.
    let limit_mw = reading.default_power_limit_mw.or(card.power_limit_mw);
    let near_idle_mw = limit_mw.map(idle_card::usual_power_mw);
    // A card that has been busy since it was first seen has not shown its idle power.
    interval.idle_power_mw =
        lowest_power_mw(Some(before), reading).into_iter().chain(near_idle_mw).min();
    let mean_mw = interval.metrics.mean_power_watts().map(|watts| (watts * 1e3) as u64);
    // A card that an admin's limit holds back draws little, whatever it does.
    let unheld = |mw: u64| mw.min(card.power_limit_mw.map_or(u64::MAX, held_back_mw));
    interval.is_near_idle_power = mean_mw
        .zip(limit_mw.map(idle_card::most_power_mw).map(unheld))
        .map(|(mw, most_mw)| mw <= most_mw)
        .filter(|_| !reading.is_estimated);
    interval.metrics.stalled_ms = near_idle_mw.and_then(|mw| stalled_ms(&interval, unheld(mw)));
    let answers = interval.metrics.energy_mj.or(interval.metrics.peak_memory_bytes).is_some();
    interval.metrics.measured_ms = match before.watch {
        Some(watch) if watch.offers_util || offers_util(reading) => interval.metrics.util_ms,
        _ => (interval.watched && answers).then(|| interval.length_ms()),
    };
    // The ring makes up for the utilisation of a gap. Unless its energy is known too, it is not covered.
    if reading.is_estimated {
        let m = &mut interval.metrics;
        m.measured_ms = m.measured_ms.map(|ms| ms.min(m.energy_ms.unwrap_or(0)));
    }
    interval
}

/// Whether the memory or a link was in use.
pub fn moves_data(m: &Metrics) -> bool {
    m.memory_busy_ms > Some(0)
        || m.activity_percent(Part::Dram) >= Some(1.0)
        || m.pcie_bytes_per_s().unwrap_or(0.0) + m.nvlink_bytes_per_s().unwrap_or(0.0)
            > idle_card::MOST_BYTES_PER_S
}

/// A kernel that spins on a flag keeps the card busy, and does nothing else.
fn stalled_ms(interval: &Interval, near_idle_mw: u64) -> Option<u64> {
    let m = &interval.metrics;
    let memory_percent =
        m.activity_percent(Part::Dram).or_else(|| percent(m.memory_busy_ms?, m.memory_util_ms?))?;
    let traffic = m.pcie_bytes_per_s().unwrap_or(0.0) + m.nvlink_bytes_per_s().unwrap_or(0.0);
    let is_stalled = percent(m.busy_ms?, m.util_ms?)? >= 95.0
        && m.mean_power_watts()? * 1e3 <= near_idle_mw as f64
        && memory_percent < 2.0
        && traffic < 1e9
        && m.sm_activity_percent().is_none_or(|percent| percent < STALLED_SM_PERCENT)
        && interval.busy_sources.and_then(|sources| sources.video_ms).unwrap_or(0) == 0;
    if is_stalled { m.busy_ms } else { Some(0) }
}

fn offers_util(reading: &Reading) -> bool {
    !reading.ring.is_empty() || reading.glances.iter().any(|glance| glance.busy_percent.is_some())
}

/// By the trapezoid rule.
fn add_power(
    interval: &mut Interval,
    before_mw: Option<u64>,
    glances: &[GaugeSample],
    max_mw: u64,
) {
    let checked = |power_mw: Option<u64>| power_mw.filter(|&mw| mw <= max_mw);
    let mut previous_mw = checked(before_mw);
    let mut known_ms = None;
    let mut doubled_uj = 0;
    for (length_ms, glance) in interval.weigh(glances) {
        let power_mw = checked(glance.power_mw);
        if let Some((from_mw, to_mw)) = previous_mw.zip(power_mw) {
            *known_ms.get_or_insert(0) += length_ms;
            doubled_uj += (from_mw + to_mw) * length_ms;
        }
        interval.metrics.peak_power_mw = interval.metrics.peak_power_mw.max(power_mw);
        previous_mw = power_mw;
    }
    interval.metrics.power_ms = known_ms;
    interval.metrics.power_integral_mj = known_ms.map(|_| (doubled_uj + 1000) / 2000);
}

fn rise(before: Option<u64>, after: Option<u64>) -> Option<u64> {
    after?.checked_sub(before?)
}

/// From the counter, unless it is missing, was reset, leapt or stands still under load.
fn add_energy(interval: &mut Interval, before_mj: Option<u64>, after_mj: Option<u64>, max_mw: u64) {
    let length_ms = interval.length_ms();
    let metrics = &mut interval.metrics;
    let is_frozen = |mj| mj == 0 && length_ms >= 2_000 && metrics.power_integral_mj > Some(0);
    let counted = rise(before_mj, after_mj)
        .filter(|&mj| mj <= max_mw.saturating_mul(length_ms + 1000) / 1000 && !is_frozen(mj))
        .filter(|&mj| mj > 0 || length_ms > 0);
    (interval.energy_method, metrics.energy_mj, metrics.energy_ms) = match counted {
        Some(mj) => (Some(EnergyMethod::Counter), Some(mj), Some(length_ms)),
        None if metrics.power_ms == Some(0) => (None, None, None),
        None => (
            metrics.power_ms.map(|_| EnergyMethod::Power),
            metrics.power_integral_mj,
            metrics.power_ms,
        ),
    };
}

/// Its length, and the bytes sent and received.
pub fn traffic(rate: Option<Traffic>, length_ms: u64) -> Option<[u64; 3]> {
    let bytes = |per_s: f64| {
        (0.0..=MAX_BYTES_PER_S).contains(&per_s).then(|| (per_s * length_ms as f64 / 1e3) as u64)
    };
    Some([length_ms, bytes(rate?.tx_bytes_per_s)?, bytes(rate?.rx_bytes_per_s)?])
}

pub fn spread(values: Option<[u64; 3]>) -> [Option<u64>; 3] {
    values.map_or([None; 3], |values| values.map(Some))
}

/// A gauge stands for the whole interval that it ends.
fn add_gauges(interval: &mut Interval, reading: &Reading, earlier_pcie: Option<Traffic>) {
    let length_ms = interval.length_ms();
    let memory = interval.activity_by(&reading.glances, |glance| glance.memory_busy_percent);
    let m = &mut interval.metrics;
    m.memory_util_ms = memory.map(|memory| memory.util_ms);
    m.memory_busy_ms = memory.map(|memory| memory.busy_ms);

    let celsius = |value: Option<u64>| value.filter(|c| (1..=150).contains(c));
    m.peak_temperature_c = celsius(reading.temperature_c);
    m.peak_memory_temperature_c = celsius(reading.memory_temperature_c);
    m.temperature_sum_c_ms = m.peak_temperature_c.map(|c| c * length_ms);
    m.temperature_ms = m.peak_temperature_c.map(|_| length_ms);
    m.sm_clock_kilocycles =
        reading.sm_clock_mhz.filter(|&mhz| mhz <= 10_000).map(|mhz| mhz * length_ms);
    m.sm_clock_ms = m.sm_clock_kilocycles.map(|_| length_ms);

    let pcie = reading.gpm.pcie.or(reading.pcie).or(earlier_pcie.filter(|_| !reading.lost));
    [m.pcie_ms, m.pcie_tx_bytes, m.pcie_rx_bytes] = spread(traffic(pcie, length_ms));
    [m.nvlink_ms, m.nvlink_tx_bytes, m.nvlink_rx_bytes] =
        spread(traffic(reading.gpm.nvlink, length_ms));
}

fn add_counters(interval: &mut Interval, before: &Counters, reading: &Reading) {
    let after = &reading.counters;
    let length_ms = interval.length_ms();
    let bits = reading.throttle_bits.filter(|_| interval.watched);
    let m = &mut interval.metrics;

    let throttled_ms = |counter: fn(&Counters) -> Option<u64>, reason: Throttle| {
        let ms = |counters| counter(counters).map(|ns| ns / 1_000_000);
        let counted = rise(ms(before), ms(after)).filter(|&ms| ms <= length_ms + 1000);
        counted.or(bits.map(|bits| if bits & reason as u64 == 0 { 0 } else { length_ms }))
    };
    m.throttled_power_cap_ms = throttled_ms(|c| c.power_cap_ns, Throttle::PowerCap);
    m.throttled_sw_thermal_ms = throttled_ms(|c| c.sw_thermal_ns, Throttle::SoftwareThermal);
    m.throttled_hw_thermal_ms = throttled_ms(|c| c.hw_thermal_ns, Throttle::HardwareThermal);
    m.throttled_power_brake_ms = throttled_ms(|c| c.power_brake_ns, Throttle::PowerBrake);

    // After a reset, all that the counter holds is new.
    let errors = |counter: fn(&Counters) -> Option<u64>| {
        let sane = |counters| counter(counters).filter(|&count| count < MAX_NEW_ERRORS);
        let (before, after) = sane(before).zip(sane(after))?;
        Some(after.checked_sub(before).unwrap_or(after))
    };
    m.ecc_corrected_errors = errors(|c| c.ecc_corrected);
    m.ecc_uncorrected_errors = errors(|c| c.ecc_uncorrected);
    m.pcie_replays = errors(|c| c.pcie_replays);
    m.nvlink_errors = errors(|c| c.nvlink_errors);

    let max_bytes = MAX_BYTES_PER_S * (length_ms + 1000) as f64 / 1e3;
    let bytes = |before, after| rise(before, after).filter(|&bytes| bytes as f64 <= max_bytes);
    let sent = bytes(before.nvlink_tx_bytes, after.nvlink_tx_bytes);
    let received = bytes(before.nvlink_rx_bytes, after.nvlink_rx_bytes);
    // A counter that stands still must not hide what GPM has seen.
    if let Some((tx, rx)) =
        sent.zip(received).filter(|&(tx, rx)| tx + rx > 0 || m.nvlink_ms.is_none())
    {
        [m.nvlink_ms, m.nvlink_tx_bytes, m.nvlink_rx_bytes] = spread(Some([length_ms, tx, rx]));
    }
}
