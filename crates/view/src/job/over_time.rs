//! A run's GPUs on one time axis, and those of them that stand out.

use std::collections::HashSet;

use gpuacct_analysis::findings::covers;
use gpuacct_analysis::run::{GpuDetail, RunDetail};
use gpuacct_analysis::timeline::{TimedPoint, points};
use gpuacct_record::Point;
use gpuacct_units::period::Window;
use gpuacct_units::usage::percent;

/// Cuts `span` into `parts` equal parts.
pub fn columns(span: Window, parts: usize) -> Vec<Window> {
    let at_ms =
        |part: usize| span.start_ms + (span.length_ms() * part as u64 / parts as u64) as i64;
    (0..parts).map(|at| Window { start_ms: at_ms(at), end_ms: at_ms(at + 1) }).collect()
}

/// How busy a GPU was in each of `parts` equal parts of the run.
pub fn busy_percent(run: &RunDetail, gpu: &GpuDetail, parts: usize) -> Vec<Option<f64>> {
    mean_percent(run, gpu, parts, |point| point.busy_percent)
}

/// The mean of one of a timeline's percentages in each of `parts` equal parts of the run.
pub fn mean_percent(
    run: &RunDetail,
    gpu: &GpuDetail,
    parts: usize,
    value: fn(&Point) -> Option<u8>,
) -> Vec<Option<f64>> {
    let points = points(run, gpu);
    columns(run.summary.span, parts).into_iter().map(|span| mean_in(&points, span, value)).collect()
}

/// The mean of one of the values of `points` during `window`.
pub(super) fn mean_in(
    points: &[TimedPoint],
    window: Window,
    value: fn(&Point) -> Option<u8>,
) -> Option<f64> {
    let later = &points[points.partition_point(|it| it.span.end_ms <= window.start_ms)..];
    let mut weighted_sum = 0.0;
    let mut known_ms = 0.0;
    for TimedPoint { span, point } in later.iter().take_while(|it| it.span.start_ms < window.end_ms)
    {
        if let Some(value) = value(point) {
            let overlap_ms = span.overlap_ms(window).max(0) as f64;
            weighted_sum += f64::from(value) * overlap_ms;
            known_ms += overlap_ms;
        }
    }
    (known_ms > 0.0).then(|| weighted_sum / known_ms)
}

pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (sum, count) =
        values.into_iter().fold((0.0, 0u32), |(sum, count), it| (sum + it, count + 1));
    (count > 0).then(|| sum / f64::from(count))
}

/// Measures how much a GPU differs from the others of its run.
pub struct Oddness<'a> {
    median_busy_percent: f64,
    /// The GPUs that a finding singles out, by node and number.
    named: HashSet<(&'a str, u32)>,
}

impl<'a> Oddness<'a> {
    /// From this many percentage points, a GPU is an outlier.
    const OUTLIER_POINTS: f64 = 15.0;

    pub fn of(run: &'a RunDetail) -> Self {
        // One that was measured for only a part of the run is no yardstick for the others.
        let longest_ms = run.gpus().map(|gpu| gpu.usage.util_ms).max().unwrap_or(0);
        let measured = run.gpus().filter(|gpu| gpu.usage.util_ms >= longest_ms / 10 * 9);
        let mut busy = Vec::from_iter(measured.filter_map(|gpu| gpu.usage.efficiency_percent()));
        busy.sort_by(f64::total_cmp);
        let mut named = HashSet::new();
        for finding in &run.findings {
            let all = run.gpus().map(|gpu| (&*gpu.node, gpu.whole.number));
            let (these, others): (Vec<_>, Vec<_>) =
                all.partition(|&(node, number)| covers(&finding.places, node, number));
            if these.len() <= others.len() {
                named.extend(these);
            }
        }
        Self { median_busy_percent: busy.get(busy.len() / 2).copied().unwrap_or(0.0), named }
    }

    /// Adds up its distance from the median, its time throttled by heat and its unmeasured time, in
    /// percentage points. A finding that names it is enough, and a fault outweighs them all.
    fn points(&self, GpuDetail { node, whole, usage }: &GpuDetail) -> f64 {
        let hot_ms = whole.metrics.throttled_thermal_ms().unwrap_or(0);
        let hot = 100.0 * hot_ms as f64 / usage.expected_ms.max(1) as f64;
        let unmeasured = 100.0 - percent(usage.util_ms, usage.expected_ms).unwrap_or(100.0);
        let apart =
            usage.efficiency_percent().map_or(0.0, |it| (it - self.median_busy_percent).abs());
        let named = if self.named.contains(&(node, whole.number)) { 100.0 } else { 0.0 };
        apart + hot + unmeasured + named + if whole.has_fault() { 1000.0 } else { 0.0 }
    }

    pub fn is_outlier(&self, gpu: &GpuDetail) -> bool {
        self.points(gpu) >= Self::OUTLIER_POINTS
    }
}

/// Chooses at most `limit` GPUs to show. If the run has more, it chooses the oddest, and ends with
/// a typical one.
pub fn outliers(run: &RunDetail, limit: usize) -> Vec<&GpuDetail> {
    let mut gpus: Vec<&GpuDetail> = run.gpus().collect();
    if gpus.len() <= limit {
        return gpus;
    }
    let oddness = Oddness::of(run);
    gpus.sort_by(|a, b| oddness.points(b).total_cmp(&oddness.points(a)));
    let typical = gpus.iter().copied().rfind(|gpu| gpu.usage.util_ms > 0);
    gpus.truncate(limit - 1);
    gpus.extend(typical);
    gpus
}
