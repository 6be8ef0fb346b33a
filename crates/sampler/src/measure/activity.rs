//! How busy a GPU was over one interval, and when.

/// Less than this is the driver's own housekeeping.
const IDLE_BELOW_PERCENT: f64 = 1.0;

/// A fall from above the first to below the second is a drop.
const DROP_PERCENT: (f64, f64) = (50.0, 10.0);

/// A utilisation that held for some time. The unit of time does not matter.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub length: u64,
    pub percent: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Activity {
    pub util_ms: u64,
    pub busy_ms: u64,
    pub peak_percent: f64,
    pub drops: u64,
    /// Whether it was first seen all but idle, and last seen busy. None if it was never either.
    pub ends: Option<(bool, bool)>,
    /// The idle time before the first work and after the last; none if there was no work.
    pub idle_edges_ms: Option<(u64, u64)>,
}

pub fn checked_percent(percent: f64) -> Option<f64> {
    (0.0..=100.0).contains(&percent).then_some(percent)
}

impl Activity {
    /// Stretches `spans` over `length_ms`. None if no span has a valid value.
    pub fn from_spans(spans: impl IntoIterator<Item = Span>, length_ms: u64) -> Option<Self> {
        let mut total = 0.0;
        let mut known = 0.0;
        let mut busy = 0.0;
        let mut peak_percent = 0.0f64;
        let mut work: Option<(f64, f64)> = None;
        let mut drops = 0;
        let mut ends = None::<(bool, bool)>;
        for Span { length, percent } in spans.into_iter().filter(|span| span.length > 0) {
            let start = total;
            total += length as f64;
            let Some(percent) = percent.and_then(checked_percent) else { continue };
            known += length as f64;
            busy += length as f64 * percent / 100.0;
            peak_percent = peak_percent.max(percent);
            let is_high = percent >= DROP_PERCENT.0;
            let is_low = percent < DROP_PERCENT.1;
            if is_high || is_low {
                drops += u64::from(is_low && ends.is_some_and(|(_, was_high)| was_high));
                ends = Some((ends.map_or(is_low, |(began_low, _)| began_low), is_high));
            }
            if percent >= IDLE_BELOW_PERCENT {
                work = Some((work.map_or(start, |(first, _)| first), total));
            }
        }
        let ms = |part: f64| (part / total * length_ms as f64).round() as u64;
        (known > 0.0).then(|| Self {
            util_ms: ms(known),
            busy_ms: ms(busy),
            peak_percent,
            drops,
            ends,
            idle_edges_ms: work.map(|(first, last)| (ms(first), ms(total - last))),
        })
    }

    pub fn mean_percent(&self) -> f64 {
        100.0 * self.busy_ms as f64 / self.util_ms.max(1) as f64
    }
}
