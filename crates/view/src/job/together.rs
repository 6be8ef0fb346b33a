//! All of a run's GPUs as one timeline: their mean, and the spread between them.

use gpuacct_analysis::run::{GpuDetail, RunDetail};
use gpuacct_analysis::timeline::{self, TimedPoint};
use gpuacct_record::Point;
use gpuacct_units::period::Window;

use super::over_time::{mean, mean_in};

/// The GPUs during one span. Each figure is of those for which it is known.
pub struct Moment<'a> {
    pub span: Window,
    /// The number of GPUs whose utilisation is known.
    pub known_gpus: usize,
    pub busy_percent: Option<f64>,
    pub least_busy: Option<(f64, &'a GpuDetail)>,
    pub most_busy_percent: Option<f64>,
    pub sm_percent: Option<f64>,
    /// Of the fullest GPU.
    pub memory_percent: Option<f64>,
    /// The mean for one GPU.
    pub power_watts: Option<f64>,
    /// Of the hottest GPU.
    pub temperature_celsius: Option<f64>,
}

/// A moment for each point of the timeline that covers the most time, so that no edge is blurred.
pub fn moments(run: &RunDetail) -> Vec<Moment<'_>> {
    let all = Vec::from_iter(run.gpus().map(|gpu| (gpu, timeline::points(run, gpu))));
    let covered_ms =
        |points: &&Vec<TimedPoint>| -> u64 { points.iter().map(|it| it.span.length_ms()).sum() };
    let longest = all.iter().map(|(_, points)| points).max_by_key(covered_ms);
    let spans = longest.into_iter().flatten().map(|it| it.span).filter(|it| it.length_ms() > 0);
    spans.map(|span| moment(span, &all)).collect()
}

fn moment<'a>(span: Window, all: &[(&'a GpuDetail, Vec<TimedPoint>)]) -> Moment<'a> {
    let each = |value: fn(&Point) -> Option<u8>| {
        all.iter().filter_map(move |(gpu, points)| Some((mean_in(points, span, value)?, *gpu)))
    };
    let highest = |value| each(value).map(|(it, _)| it).reduce(f64::max);
    let watts = |(stored, gpu): (f64, &GpuDetail)| {
        Some(
            stored / Point::AT_POWER_LIMIT
                * f64::from(gpu.whole.device.as_ref()?.usual_power_limit_mw()?)
                / 1e3,
        )
    };
    let busy = Vec::from_iter(each(|point| point.busy_percent));
    Moment {
        span,
        known_gpus: busy.len(),
        busy_percent: mean(busy.iter().map(|it| it.0)),
        least_busy: busy.iter().copied().min_by(|a, b| a.0.total_cmp(&b.0)),
        most_busy_percent: busy.iter().map(|it| it.0).reduce(f64::max),
        sm_percent: mean(each(|point| point.sm_percent).map(|it| it.0)),
        memory_percent: highest(|point| point.peak_memory_percent),
        power_watts: mean(each(|point| point.mean_power).filter_map(watts)),
        temperature_celsius: highest(|point| point.peak_temperature_c),
    }
}
