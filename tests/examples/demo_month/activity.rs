//! What one GPU of a job does over time, and what the sampler would measure of it.

use fastrand::Rng;
use gpuacct_record::{Gauges, IdleStretches, Metrics, Point, Timeline};
use gpuacct_units::period::Window;

use super::jobs::Job;
use super::site::{Card, Flaw, H100, HOT_CARD, L40S, POOLS, SLOW_CARD, WARM_CARD};

const STARTUP_MS: i64 = 40_000;
const MS_PER_DROP: u64 = 45_000;

/// What a GPU does at one moment. The figures are shares, from 0 to 1.
#[derive(Clone, Copy, Default)]
struct Level {
    busy: f64,
    sm: f64,
    memory: f64,
    /// Of the range between idle power and the limit.
    power: f64,
    is_stalled: bool,
}

/// A GPU waits, works, and then idles or hangs until its job ends.
pub struct Activity {
    card: Card,
    flaw: Option<Flaw>,
    has_peers: bool,
    phases: [(Window, Level); 3],
}

impl Activity {
    pub fn new(job: &Job, card: Card) -> Self {
        // All GPUs of a job draw the same numbers.
        let mut rng = Rng::with_seed(job.seed);
        let mut between = |least: f64, most: f64| least + (most - least) * rng.f64();
        let busy = match job.flaw {
            Some(Flaw::NeverUsed) => 0.0,
            Some(Flaw::UnusedGpus) if card != job.cards[0] => 0.0,
            Some(Flaw::IdleLoaded) => between(0.003, 0.015),
            Some(Flaw::LowUtilization) => between(0.06, 0.22),
            Some(Flaw::InputBound) => between(0.25, 0.5),
            _ => between(0.7, 0.98),
        };
        let memory = match job.flaw {
            Some(Flaw::OutOfMemory) => 0.99,
            _ => between(0.3, 0.78) * busy.ceil(),
        };
        let sm = busy * if job.flaw == Some(Flaw::Shallow) { 0.2 } else { between(0.75, 0.92) };
        let work = Level { busy, sm, memory, power: 0.2 * busy + 0.7 * sm, is_stalled: false };
        let after = match job.flaw {
            Some(Flaw::Stuck) => {
                Level { busy: 1.0, sm: 0.02, memory, power: 0.1, is_stalled: true }
            }
            _ => Level::default(),
        };

        let start_ms = job.start_s * 1000;
        let end_ms = job.end_s * 1000;
        let stretch_ms = ((end_ms - start_ms) as f64 * between(0.3, 0.6)) as i64;
        let (lead_ms, tail_ms) = match job.flaw {
            Some(Flaw::IdleStart) => (stretch_ms, 0),
            Some(Flaw::IdleTail | Flaw::Stuck) => (STARTUP_MS, stretch_ms),
            _ => (STARTUP_MS, 0),
        };
        let working = Window { start_ms: start_ms + lead_ms, end_ms: end_ms - tail_ms };
        let phases = [
            (Window { start_ms, end_ms: working.start_ms }, Level::default()),
            (working, work),
            (Window { start_ms: working.end_ms, end_ms }, after),
        ];
        Self { card, flaw: job.flaw, has_peers: job.cards.len() > 1, phases }
    }

    pub fn working(&self) -> Window {
        self.phases[1].0
    }

    fn level_at(&self, time_ms: i64) -> Level {
        let phase = self.phases.iter().find(|(span, _)| time_ms < span.end_ms);
        phase.map_or_else(Level::default, |(_, level)| *level)
    }

    fn watts(&self, level: Level) -> f64 {
        let pool = &POOLS[self.card.pool];
        pool.idle_watts + (pool.limit_watts - pool.idle_watts) * level.power
    }

    fn celsius(&self, level: Level) -> f64 {
        let rise = if self.card == HOT_CARD { 78.0 } else { 46.0 + self.card.number as f64 * 2.0 };
        let base = if self.card == WARM_CARD { 42.0 } else { 31.0 };
        (base + rise * level.power).min(88.0)
    }

    fn is_throttled(&self, level: Level) -> bool {
        self.celsius(level) >= 87.0
    }

    fn memory_bytes(&self, level: Level) -> u64 {
        ((POOLS[self.card.pool].memory_gib << 30) as f64 * level.memory) as u64
    }

    pub fn metrics(&self, window: Window) -> Metrics {
        let mut total = Metrics::default();
        for &(span, level) in &self.phases {
            if let ms @ 1.. = span.overlap_ms(window) {
                total.absorb(&self.steady_metrics(level, ms.unsigned_abs()));
            }
        }
        total
    }

    fn steady_metrics(&self, level: Level, ms: u64) -> Metrics {
        let known = Some(ms);
        let times = |factor: f64| Some((ms as f64 * factor) as u64);
        let during = |holds: bool| Some(if holds { ms } else { 0 });
        let gpm = |value: Option<u64>| value.filter(|_| self.card.pool == H100);
        let nvlink = |value: Option<u64>| value.filter(|_| self.card.pool != L40S);
        let flow = if level.is_stalled { 0.0 } else { level.sm };
        let nvlink_bytes = nvlink(times(if self.has_peers { 4e6 * flow } else { 0.0 }));
        let runs_dry = self.flaw == Some(Flaw::InputBound) && level.busy > 0.0;
        let is_throttled = self.is_throttled(level);
        let top_mhz = if self.card == SLOW_CARD { 1095.0 } else { 1410.0 };
        Metrics {
            measured_ms: known,
            util_ms: known,
            busy_ms: times(level.busy),
            idle_with_memory_ms: times((1.0 - level.busy) * level.memory.ceil()),
            stalled_ms: during(level.is_stalled),
            longest_stall_ms: during(level.is_stalled),
            busy_drops: Some(if runs_dry { ms / MS_PER_DROP } else { 0 }),
            energy_ms: known,
            energy_mj: times(self.watts(level)),
            power_ms: known,
            power_integral_mj: times(self.watts(level)),
            memory_util_ms: known,
            memory_busy_ms: times(0.55 * flow),
            gpm_ms: gpm(known),
            sm_active_ms: gpm(times(level.sm)),
            sm_occupied_ms: gpm(times(0.4 * level.sm)),
            tensor_active_ms: gpm(times(0.5 * flow)),
            dram_active_ms: gpm(times(0.45 * flow)),
            pcie_ms: known,
            pcie_tx_bytes: times(1e5 * flow),
            pcie_rx_bytes: times(5e5 * flow),
            nvlink_ms: nvlink(known),
            nvlink_tx_bytes: nvlink_bytes,
            nvlink_rx_bytes: nvlink_bytes,
            sm_clock_ms: known,
            sm_clock_kilocycles: times(if is_throttled { top_mhz - 60.0 } else { top_mhz }),
            temperature_ms: known,
            temperature_sum_c_ms: times(self.celsius(level)),
            throttled_power_cap_ms: Some(0),
            throttled_sw_thermal_ms: during(is_throttled),
            throttled_hw_thermal_ms: Some(0),
            throttled_power_brake_ms: Some(0),
            ecc_corrected_errors: Some(0),
            ecc_uncorrected_errors: Some(0),
            pcie_replays: Some(0),
            nvlink_errors: nvlink(Some(0)),
            peak_memory_bytes: Some(self.memory_bytes(level)),
            peak_power_mw: Some((1080.0 * self.watts(level)) as u64),
            peak_temperature_c: Some(self.celsius(level) as u64),
            ..Metrics::default()
        }
    }

    /// From the job's start until `until_ms`.
    pub fn idle(&self, until_ms: i64) -> IdleStretches {
        let so_far = Window { start_ms: self.phases[0].0.start_ms, end_ms: until_ms };
        let is_at_work =
            |(span, level): &&(Window, Level)| level.busy > 0.0 && span.overlap_ms(so_far) > 0;
        let work = self.phases.iter().filter(is_at_work).map(|(span, _)| span.clamp(so_far));
        let (leading_ms, trailing_ms) = match work.reduce(Window::hull) {
            Some(work) => (work.start_ms.abs_diff(so_far.start_ms), until_ms.abs_diff(work.end_ms)),
            None => (so_far.length_ms(), so_far.length_ms()),
        };
        IdleStretches { leading_ms, trailing_ms, longest_ms: leading_ms.max(trailing_ms) }
    }

    pub fn gauges(&self, time_ms: i64) -> Gauges {
        let level = self.level_at(time_ms);
        Gauges {
            busy_percent: Some((100.0 * level.busy) as u8),
            memory_bytes: Some(self.memory_bytes(level)),
            power_mw: Some((1e3 * self.watts(level)) as u32),
            temperature_c: Some(self.celsius(level) as u8),
            quiet_ms: Some(self.idle(time_ms).trailing_ms),
        }
    }

    pub fn timeline(&self, span: Window, rng: &mut Rng) -> Timeline {
        let length_s = (span.length_ms() / 1000) as u32;
        let step_s = 5 * length_s.div_ceil(5 * Timeline::MAX_POINTS as u32).next_power_of_two();
        let noise = if self.flaw == Some(Flaw::InputBound) { 0.9 } else { 0.08 };
        let point = |step: u32| {
            let level = self.level_at(span.start_ms + 1000 * i64::from(step * step_s));
            let wobble = if level.is_stalled { 1.0 } else { 1.0 + noise * (rng.f64() - 0.5) };
            let percent = |share: f64| Some((100.0 * share.min(1.0)).round() as u8);
            let has_traffic = level.busy > 0.0 && !level.is_stalled;
            let of_limit = self.watts(level) / POOLS[self.card.pool].limit_watts;
            Point {
                busy_percent: percent(level.busy * wobble),
                sm_percent: percent(level.sm * wobble).filter(|_| self.card.pool == H100),
                peak_busy_percent: percent(level.busy * (wobble + 2.0 * noise)),
                peak_memory_percent: percent(level.memory),
                peak_power_percent: percent(of_limit),
                peak_temperature_c: Some(self.celsius(level) as u8),
                peak_traffic_log: Some(if has_traffic { 175 } else { 0 }),
                throttle_bits: Some(if self.is_throttled(level) { Point::THERMAL } else { 0 }),
                mean_power: Some((Point::AT_POWER_LIMIT * of_limit).round() as u8),
            }
        };
        Timeline { step_s, points: (0..length_s.div_ceil(step_s)).map(point).collect() }
    }
}
