//! A run's GPUs on one time axis, and those of them that stand out.

use gpuacct_analysis::run::{GpuDetail, RunDetail};
use gpuacct_record::Point;
use gpuacct_units::period::Window;

const BLOCKS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const ASCII: [char; 8] = ['_', '.', ':', '-', '=', '+', '*', '#'];

/// Each point of a GPU's timeline, with its span.
pub fn points(run: &RunDetail, gpu: &GpuDetail) -> Vec<(Window, Point)> {
    let node = run.nodes.iter().find(|node| node.node == gpu.node);
    let Some((timeline, node)) = gpu.whole.timeline.as_ref().zip(node) else { return vec![] };
    let at_ms = |position: i64| node.span.start_ms + position * i64::from(timeline.step_s) * 1000;
    let span = |position| {
        Window { start_ms: at_ms(position), end_ms: at_ms(position + 1) }.clamp(node.span)
    };
    (0..).map(span).zip(timeline.points.iter().copied()).collect()
}

pub fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

/// In equal parts of the run.
pub fn busy_percent(run: &RunDetail, gpu: &GpuDetail, parts: usize) -> Vec<Option<f64>> {
    let (whole, points) = (run.summary.span, points(run, gpu));
    let at_ms =
        |part: usize| whole.start_ms + (whole.length_ms() * part as u64 / parts as u64) as i64;
    let part = |at| {
        let window = Window { start_ms: at_ms(at), end_ms: at_ms(at + 1) };
        let weighed = points.iter().filter_map(|(span, point)| {
            Some((f64::from(point.busy_percent?), span.overlap_ms(window).max(0) as f64))
        });
        let (sum, weight) =
            weighed.fold((0.0, 0.0), |(sum, all), (value, ms)| (sum + value * ms, all + ms));
        (weight > 0.0).then(|| sum / weight)
    };
    (0..parts).map(part).collect()
}

fn is_utf8_locale() -> bool {
    let locale = ["LC_ALL", "LC_CTYPE", "LANG"]
        .into_iter()
        .find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()));
    locale.is_some_and(|locale| locale.to_ascii_lowercase().replace('-', "").contains("utf8"))
}

/// The lowest mark is only for a GPU that is all but idle. Unknown time is blank.
pub fn sparkline(run: &RunDetail, gpu: &GpuDetail, width: usize) -> String {
    let marks = if is_utf8_locale() { BLOCKS } else { ASCII };
    let mark = |percent: f64| {
        if percent < 2.0 { marks[0] } else { marks[1 + ((percent * 0.07) as usize).min(6)] }
    };
    busy_percent(run, gpu, width).into_iter().map(|percent| percent.map_or(' ', mark)).collect()
}

/// All the GPUs if there are at most `limit`. Otherwise the faulty, the throttled and those
/// furthest from the median, and last a typical one.
pub fn outliers(run: &RunDetail, limit: usize) -> Vec<&GpuDetail> {
    let mut gpus: Vec<&GpuDetail> = run.gpus().collect();
    if gpus.len() <= limit {
        return gpus;
    }
    let mut busy: Vec<f64> = gpus.iter().filter_map(|gpu| gpu.usage.efficiency_percent()).collect();
    busy.sort_by(f64::total_cmp);
    let median = busy.get(busy.len() / 2).copied().unwrap_or(0.0);
    let oddness = |gpu: &GpuDetail| {
        let hot = gpu.whole.metrics.throttled_thermal_ms().unwrap_or(0) as f64
            / gpu.usage.expected_ms.max(1) as f64;
        let apart = gpu.usage.efficiency_percent().map_or(0.0, |percent| (percent - median).abs());
        apart + 100.0 * hot + if gpu.whole.has_fault() { 1000.0 } else { 0.0 }
    };
    gpus.sort_by(|a, b| oddness(b).total_cmp(&oddness(a)));
    let typical = gpus.iter().copied().rfind(|gpu| gpu.usage.util_ms > 0);
    gpus.truncate(limit - 1);
    gpus.extend(typical);
    gpus
}
