//! Builds a timeline of bounded size: when it is full, neighbouring points are joined.

use gpuacct_record::{Device, Point, Timeline};
use gpuacct_units::usage::percent;
use serde::{Deserialize, Serialize};

use super::interval::Interval;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TimelineBuilder {
    timeline: Timeline,
    /// Of the last point, which is still growing.
    busy: Mean,
    sm: Mean,
    #[serde(default)]
    power: Mean,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Mean {
    sum: u64,
    weight_ms: u64,
}

impl Mean {
    fn add(&mut self, value: Option<u8>, weight_ms: u64) -> Option<u8> {
        if let Some(value) = value {
            self.sum += u64::from(value) * weight_ms;
            self.weight_ms += weight_ms;
        }
        (self.sum + self.weight_ms / 2).checked_div(self.weight_ms).map(|mean| mean as u8)
    }
}

impl Default for TimelineBuilder {
    fn default() -> Self {
        let timeline =
            Timeline { step_s: super::reading::TICK_MS as u32 / 1000, points: Vec::new() };
        Self { timeline, busy: Mean::default(), sm: Mean::default(), power: Mean::default() }
    }
}

impl TimelineBuilder {
    /// Times count from the stay's start, and never go back.
    pub fn add(&mut self, mut from_ms: u64, to_ms: u64, point: Point) {
        while from_ms < to_ms {
            let step_ms = u64::from(self.timeline.step_s) * 1000;
            let position = (from_ms / step_ms) as usize;
            let points = &mut self.timeline.points;
            if position >= Timeline::MAX_POINTS {
                points.resize(Timeline::MAX_POINTS, Point::default());
                *points = points.chunks_exact(2).map(|pair| pair[0].join(pair[1])).collect();
                self.timeline.step_s *= 2;
                continue;
            }
            if position >= points.len() {
                points.resize(position + 1, Point::default());
                (self.busy, self.sm, self.power) = Default::default();
            }
            let end_ms = to_ms.min((position as u64 + 1) * step_ms);
            points[position] = Point {
                busy_percent: self.busy.add(point.busy_percent, end_ms - from_ms),
                sm_percent: self.sm.add(point.sm_percent, end_ms - from_ms),
                mean_power: self.power.add(point.mean_power, end_ms - from_ms),
                ..points[position].join(point)
            };
            from_ms = end_ms;
        }
    }

    pub fn timeline(&self) -> Option<Timeline> {
        (!self.timeline.points.is_empty()).then(|| self.timeline.clone())
    }
}

pub fn point_of(interval: &Interval, device: &Device) -> Point {
    let m = &interval.metrics;
    let byte = |value: f64| value.round().min(254.0) as u8;
    let ratio = |part: Option<u64>, whole: Option<u64>| percent(part?, whole?).map(byte);
    let rate = |tx: Option<u64>, rx: Option<u64>, ms: Option<u64>| {
        Some((tx? + rx?) as f64 * 1e3 / ms.filter(|&ms| ms > 0)? as f64)
    };
    let traffic = [
        rate(m.pcie_tx_bytes, m.pcie_rx_bytes, m.pcie_ms),
        rate(m.nvlink_tx_bytes, m.nvlink_rx_bytes, m.nvlink_ms),
    ];
    let throttled = [
        (m.throttled_power_cap_ms, Point::POWER_CAP),
        (m.throttled_sw_thermal_ms.max(m.throttled_hw_thermal_ms), Point::THERMAL),
        (m.throttled_power_brake_ms, Point::POWER_BRAKE),
    ];
    Point {
        busy_percent: ratio(m.busy_ms, m.util_ms),
        sm_percent: m.sm_activity_percent().map(byte),
        peak_busy_percent: interval.activity.map(|activity| byte(activity.peak_percent)),
        peak_memory_percent: ratio(m.peak_memory_bytes, device.memory_bytes),
        peak_power_percent: (m.peak_power_mw.zip(device.power_limit_mw))
            .map(|(peak_mw, limit_mw)| byte(100.0 * peak_mw as f64 / f64::from(limit_mw))),
        mean_power: m.mean_power_watts().zip(device.power_limit_mw).map(|(watts, limit_mw)| {
            byte(Point::AT_POWER_LIMIT * watts * 1e3 / f64::from(limit_mw))
        }),
        peak_temperature_c: m.peak_temperature_c.map(|celsius| byte(celsius as f64)),
        peak_traffic_log: (traffic.into_iter().flatten().reduce(|a, b| a + b))
            .map(|bytes_per_s| byte(6.0 * libm::log2(1.0 + bytes_per_s))),
        throttle_bits: (throttled.into_iter())
            .filter_map(|(ms, bit)| Some(if ms? > 0 { bit } else { 0 }))
            .reduce(|a, b| a | b),
    }
}
