//! The peak power of a site's cards over time, beside the sum of their limits.
//!
//! Each job's card adds its power to a grid of times, and each card its limit. A step's peak is the
//! highest sum on the grid. Only the changes are stored, so a long job costs no more than a short one.

use std::collections::BTreeMap;

use gpuacct_record::{GpuSegment, Point, Segment};
use gpuacct_units::millis::DAY_MS;
use gpuacct_units::period::Window;
use serde::{Deserialize, Serialize};

/// How far back the figures go from a window's end. They read every job's timeline.
const MAX_DAYS: i64 = 92;
const MAX_GRID_TIMES: i64 = 500_000;

/// The figures of one step. The peaks are of the cards in measured jobs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PowerStep {
    pub window: Window,
    /// An estimate: the highest sum of mean powers, each over one step of a job's timeline.
    pub peak_mw: u64,
    /// The same sum of the highest readings, as if they all came at once.
    pub bound_mw: u64,
    /// The highest sum of the cards' own limits. Unknown if some card has none.
    pub limit_mw: Option<u64>,
    /// The sum of the limits less the caps, at the peak.
    pub enforced_mw: Option<u64>,
}

/// The sums at one time, or how they change there.
#[derive(Clone, Copy, Default)]
struct Level {
    mean_mw: i64,
    peak_mw: i64,
    limit_mw: i64,
    /// What caps take off the limits.
    withheld_mw: i64,
    cards_without_limit: i64,
}

impl Level {
    fn add(&mut self, other: &Self, sign: i64) {
        self.mean_mw += sign * other.mean_mw;
        self.peak_mw += sign * other.peak_mw;
        self.limit_mw += sign * other.limit_mw;
        self.withheld_mw += sign * other.withheld_mw;
        self.cards_without_limit += sign * other.cards_without_limit;
    }
}

pub struct SitePower {
    window: Window,
    grid_ms: i64,
    changes: Vec<Level>,
    /// Every job on a shared card has the whole card's peak, so these are kept apart, by card.
    shared_peaks_mw: BTreeMap<String, Vec<(Window, i64)>>,
}

/// No card draws more, so sums of stored values cannot overflow.
fn bounded(mw: u64) -> i64 {
    mw.min(u32::MAX.into()) as i64
}

/// The time of those of the `steps`, which are in order, that are recent enough. None if there is none.
pub fn recent(steps: &[Window]) -> Option<Window> {
    let end_ms = steps.last()?.end_ms;
    let is_recent = |it: &&Window| end_ms.saturating_sub(it.start_ms) <= MAX_DAYS * DAY_MS;
    Some(Window { start_ms: steps.iter().find(is_recent)?.start_ms, end_ms })
}

impl SitePower {
    /// For the [`recent`] steps.
    pub fn covering(steps: &[Window]) -> Option<Self> {
        let window = recent(steps)?;
        let length_ms = window.end_ms.checked_sub(window.start_ms).filter(|&ms| ms > 0)?;
        let grid_ms = 1000 * (length_ms / MAX_GRID_TIMES / 1000 + 1);
        let changes = vec![Level::default(); (length_ms / grid_ms + 2) as usize];
        Some(Self { window, grid_ms, changes, shared_peaks_mw: BTreeMap::new() })
    }

    /// The nearest time of the grid, so that two jobs that follow each other never overlap.
    fn position(&self, time_ms: i64) -> usize {
        let offset_ms =
            time_ms.clamp(self.window.start_ms, self.window.end_ms) - self.window.start_ms;
        ((offset_ms + self.grid_ms / 2) / self.grid_ms) as usize
    }

    fn add(&mut self, span: Window, level: Level) {
        let (from, to) = (self.position(span.start_ms), self.position(span.end_ms));
        if from < to {
            self.changes[from].add(&level, 1);
            self.changes[to].add(&level, -1);
        }
    }

    /// Adds a card that was there during `span`.
    pub fn add_card(&mut self, span: Window, limit_mw: Option<u32>) {
        let cards_without_limit = limit_mw.is_none().into();
        let limit_mw = limit_mw.unwrap_or(0).into();
        self.add(span, Level { limit_mw, cards_without_limit, ..Level::default() });
    }

    /// Adds one node's segments of a run. The last has the timelines.
    pub fn add_stay(&mut self, segments: &[Segment]) {
        let Some((first, last)) = segments.first().zip(segments.last()) else { return };
        let whole = Window { start_ms: first.start_ms, end_ms: last.end_ms };
        for gpu in &last.gpus {
            let Some(device) = &gpu.device else { continue };
            if let Some((usual_mw, mw)) = device.usual_power_limit_mw().zip(device.power_limit_mw) {
                let withheld_mw = usual_mw.saturating_sub(mw).into();
                self.add(whole, Level { withheld_mw, ..Level::default() });
            }
            if self.add_timeline(gpu, whole).is_none() {
                for segment in segments {
                    let span = Window { start_ms: segment.start_ms, end_ms: segment.end_ms };
                    if let Some(own) = segment.gpus.iter().find(|it| it.number == gpu.number) {
                        self.add_segment(own, span);
                    }
                }
            }
        }
    }

    /// None, and nothing is added, unless the GPU is a whole card whose timeline has its mean power.
    fn add_timeline(&mut self, gpu: &GpuSegment, whole: Window) -> Option<()> {
        let limit_mw = f64::from(gpu.device.as_ref()?.usual_power_limit_mw()?);
        let timeline = gpu.timeline.as_ref().filter(|_| !gpu.is_shared())?;
        timeline.points.iter().find_map(|point| point.mean_power)?;
        let step_ms = i64::from(timeline.step_s) * 1000;
        for (at, point) in (0..).zip(&timeline.points) {
            let start_ms = whole.start_ms + at * step_ms;
            let span = Window { start_ms, end_ms: start_ms + step_ms }.clamp(whole);
            let part = |stored: Option<u8>, at_limit: f64| {
                (f64::from(stored.unwrap_or(0)) / at_limit * limit_mw).round() as i64
            };
            let mean_mw = part(point.mean_power, Point::AT_POWER_LIMIT);
            let peak_mw = part(point.peak_power_percent, 100.0).max(mean_mw);
            self.add(span, Level { mean_mw, peak_mw, ..Level::default() });
        }
        Some(())
    }

    fn add_segment(&mut self, gpu: &GpuSegment, span: Window) {
        let m = &gpu.metrics;
        let energy = m.energy_mj.zip(m.energy_ms.filter(|&ms| ms > 0));
        let mean_mw = energy.map_or(0, |(mj, ms)| bounded(gpuacct_record::portion(mj, 1000, ms)));
        let peak_mw = bounded(m.peak_power_mw.unwrap_or(0)).max(mean_mw);
        match gpu.device.as_ref().filter(|_| gpu.is_shared()) {
            Some(device) => {
                let card = device.card_uuid.as_ref().unwrap_or(&device.uuid);
                self.shared_peaks_mw.entry(card.clone()).or_default().push((span, peak_mw));
                self.add(span, Level { mean_mw, ..Level::default() });
            }
            None => self.add(span, Level { mean_mw, peak_mw, ..Level::default() }),
        }
    }

    /// Adds the highest of a shared card's peaks at each time.
    fn add_highest(&mut self, peaks_mw: &[(Window, i64)]) {
        let edges =
            peaks_mw.iter().flat_map(|&(it, mw)| [(it.start_ms, mw, 1), (it.end_ms, mw, -1)]);
        let mut edges = Vec::from_iter(edges);
        edges.sort_unstable();
        let mut counts = BTreeMap::<i64, i32>::new();
        for pair in edges.windows(2) {
            let [(start_ms, mw, change), (end_ms, ..)] = [pair[0], pair[1]];
            *counts.entry(mw).or_default() += change;
            counts.retain(|_, count| *count != 0);
            if let Some((&peak_mw, _)) = counts.last_key_value() {
                self.add(Window { start_ms, end_ms }, Level { peak_mw, ..Level::default() });
            }
        }
    }

    /// The figures of those of the `steps` that it covers.
    pub fn finish(mut self, steps: &[Window]) -> Vec<PowerStep> {
        for peaks_mw in std::mem::take(&mut self.shared_peaks_mw).values() {
            self.add_highest(peaks_mw);
        }
        let mut sum = Level::default();
        for level in &mut self.changes {
            sum.add(level, 1);
            *level = sum;
        }
        let step = |&window: &Window| {
            let levels =
                self.changes.get(self.position(window.start_ms)..self.position(window.end_ms))?;
            let at_peak = levels.iter().max_by_key(|it| it.mean_mw)?;
            let is_known = levels.iter().all(|it| it.cards_without_limit == 0);
            let limit = |mw: i64| u64::try_from(mw).ok().filter(|&mw| is_known && mw > 0);
            Some(PowerStep {
                window,
                peak_mw: at_peak.mean_mw.unsigned_abs(),
                bound_mw: levels.iter().map(|it| it.peak_mw.max(it.mean_mw)).max()?.unsigned_abs(),
                limit_mw: limit(levels.iter().map(|it| it.limit_mw).max()?),
                enforced_mw: limit(at_peak.limit_mw - at_peak.withheld_mw),
            })
        };
        steps.iter().filter(|it| it.start_ms >= self.window.start_ms).filter_map(step).collect()
    }
}

#[cfg(test)]
mod tests {
    use gpuacct_record::{Device, Fraction, PowerCap, Timeline};

    use super::*;

    const HOUR_MS: i64 = 3_600_000;
    const DAY: Window = Window { start_ms: 0, end_ms: DAY_MS };

    /// A job on a card of 400 W, between two hours.
    fn job(hours: [i64; 2], mean_watts: u64, change: impl Fn(&mut GpuSegment)) -> Segment {
        let [start_ms, end_ms] = hours.map(|hour| hour * HOUR_MS);
        Segment::made_up(1, "n1", start_ms, end_ms).with_gpus(1, |gpu| {
            let length_ms = end_ms.abs_diff(start_ms);
            gpu.device = Some(Device { power_limit_mw: Some(400_000), ..Device::default() });
            gpu.metrics.energy_ms = Some(length_ms);
            gpu.metrics.energy_mj = Some(mean_watts * length_ms);
            gpu.metrics.peak_power_mw = Some(1000 * (mean_watts + 50));
            change(gpu);
        })
    }

    /// The peak, its bound, the limits and those enforced, for a site of two cards.
    fn watts(jobs: &[Segment]) -> [u64; 4] {
        let mut site = SitePower::covering(&[DAY]).unwrap();
        for _ in 0..2 {
            site.add_card(DAY, Some(400_000));
        }
        jobs.chunks(1).for_each(|stay| site.add_stay(stay));
        let step = site.finish(&[DAY])[0];
        [step.peak_mw, step.bound_mw, step.limit_mw.unwrap(), step.enforced_mw.unwrap()]
            .map(|mw| mw / 1000)
    }

    #[test]
    fn only_jobs_that_run_at_once_add_up() {
        let [early, next, overlapping] =
            [([0, 2], 300), ([2, 4], 200), ([3, 5], 150)].map(|(hours, w)| job(hours, w, |_| ()));
        assert_eq!(watts(&[early.clone(), next.clone()]), [300, 350, 800, 800]);
        assert_eq!(watts(&[early, next, overlapping]), [350, 450, 800, 800]);
    }

    #[test]
    fn a_timeline_shows_a_peak_that_the_mean_hides_and_a_cap_lowers_the_limits() {
        let capped = job([0, 2], 150, |gpu| {
            let point = |percent: u8| Point {
                mean_power: Some(2 * percent),
                peak_power_percent: Some(percent + 10),
                ..Point::default()
            };
            gpu.timeline = Some(Timeline { step_s: 3600, points: vec![point(25), point(50)] });
            let power_cap = Some(PowerCap { usual_mw: Some(400_000), ..PowerCap::default() });
            gpu.device =
                Some(Device { power_limit_mw: Some(250_000), power_cap, ..Device::default() });
        });
        assert_eq!(watts(&[capped]), [200, 240, 800, 650]);
    }

    #[test]
    fn a_shared_cards_peak_counts_once() {
        let half = |hours, watts| {
            job(hours, watts, |gpu| {
                gpu.share = Fraction { parts: 1, of: 2 };
                gpu.metrics.peak_power_mw = Some(300_000);
            })
        };
        assert_eq!(watts(&[half([0, 2], 100), half([1, 3], 120)]), [220, 300, 800, 800]);
    }

    #[test]
    fn old_steps_and_unknown_limits_get_no_figure() {
        let days = Vec::from_iter(
            (0..100).map(|day| Window { start_ms: day * DAY_MS, end_ms: (day + 1) * DAY_MS }),
        );
        let mut site = SitePower::covering(&days).unwrap();
        site.add_card(Window::ALL_TIME, Some(400_000));
        site.add_card(days[99], None);
        let steps = site.finish(&days);
        assert_eq!((steps.len(), steps[0].limit_mw, steps[91].limit_mw), (92, Some(400_000), None));
    }
}
