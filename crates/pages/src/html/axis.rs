//! The time axis of a chart.

use gpuacct_units::clock::{DAY_MS, HOUR_MS};
use gpuacct_units::period::{Window, Zone};
use gpuacct_view::numbers::grouped;

/// A labelled position along an axis.
#[derive(Clone)]
pub struct Tick {
    /// The distance from the left edge or from the top, in percent of the chart's size.
    pub percent: f64,
    pub label: String,
}

#[derive(Clone)]
pub struct Axis {
    pub window: Window,
    pub title: String,
    pub ticks: Vec<Tick>,
}

/// The smallest round distance between ticks that cuts `range` into at most `parts`. Round means
/// 1, 2 or 5 times a power of ten.
pub fn tick_spacing(range: f64, parts: f64) -> f64 {
    let power = 10f64.powf((range / parts).log10().floor());
    [1.0, 2.0, 5.0, 10.0]
        .map(|factor| factor * power)
        .into_iter()
        .find(|spacing| range / spacing <= parts)
        .unwrap_or(power)
}

/// Formats a tick's value, without the noise of binary fractions.
pub fn tick_label(value: f64) -> String {
    grouped(&((value * 1e6).round() / 1e6).to_string())
}

impl Axis {
    /// An axis of the time since `window` began, cut into at most `parts`.
    pub fn since_start(window: Window, parts: f64) -> Self {
        let length_ms = window.length_ms().max(1000) as f64;
        let (unit, unit_ms) = [("Days", DAY_MS), ("Hours", HOUR_MS), ("Minutes", 60_000)]
            .into_iter()
            .find(|&(_, unit_ms)| length_ms >= 3.0 * unit_ms as f64)
            .unwrap_or(("Seconds", 1000));
        let range = length_ms / unit_ms as f64;
        let spacing = tick_spacing(range, parts);
        let ticks = (0..=(range / spacing) as u32)
            .map(|index| f64::from(index) * spacing)
            .map(|at| Tick { percent: 100.0 * at / range, label: tick_label(at) });
        Self { window, title: format!("{unit} since the start"), ticks: ticks.collect() }
    }

    /// An axis of dates and times, with ticks at the starts of some of `periods`. None if there are
    /// no periods.
    pub fn dated(periods: &[Window], zone: &Zone) -> Option<Self> {
        let window = periods.first()?.hull(*periods.last()?);
        let label = |time_ms| {
            let time = zone.local(time_ms);
            let day = format!("{} {}", time.day(), &time.month().to_string()[..3]);
            let minute = format!("{:02}:{:02}", time.hour(), time.minute());
            match window.length_ms() / HOUR_MS as u64 {
                0 => format!("{minute}:{:02}", time.second()),
                1..24 => minute,
                24..96 => format!("{day} {minute}"),
                96..9600 => day,
                _ => format!("{}-{:02}", time.year(), u8::from(time.month())),
            }
        };
        let mut axis = Self { window, title: format!("Time ({})", zone.name()), ticks: vec![] };
        for &Window { start_ms, .. } in periods.iter().step_by(periods.len().div_ceil(8)) {
            axis.ticks.push(Tick { percent: axis.percent(start_ms), label: label(start_ms) });
        }
        Some(axis)
    }

    /// The position of an instant, in percent of the width.
    pub fn percent(&self, time_ms: i64) -> f64 {
        (100.0 * (time_ms - self.window.start_ms) as f64 / self.window.length_ms().max(1) as f64)
            .clamp(0.0, 100.0)
    }
}
