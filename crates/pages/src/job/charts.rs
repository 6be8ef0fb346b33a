//! The charts of one GPU's timeline, the heat map of many, and a run's throughput.

use gpuacct_analysis::run::{GpuDetail, RunDetail};
use gpuacct_analysis::timeline;
use gpuacct_record::{Point, Xid};
use gpuacct_units::period::Window;
use gpuacct_units::text;
use gpuacct_view::job::over_time::{self, Oddness, mean};
use gpuacct_view::throughput::{Outcome, Throughput};

use crate::html::axis::Axis;
use crate::html::chart::{Chart, HeatMapRow, Look, Mark, Sample, Series};

const HEIGHT: u32 = 100;
const THROUGHPUT_HEIGHT: u32 = 120;
const THROUGHPUT_COLUMNS: usize = 200;
const MAP_COLUMNS: usize = 100;
const MAX_MARKS: usize = 32;
const MAX_MAP_ROWS: usize = 1024;
const MAX_NODE_LETTERS: usize = 16;

const BY_HEAT: u8 = Point::THERMAL;
const BY_POWER: u8 = Point::BY_POWER;

/// The charts of one GPU: activity, memory, power, temperature and traffic, where they are known.
pub fn of(run: &RunDetail, gpu: &GpuDetail, axis: &Axis) -> Vec<Chart> {
    let points = timeline::points(run, gpu);
    let samples = |value: &dyn Fn(&Point) -> Option<f64>| {
        points.iter().map(|timed| Sample { span: timed.span, value: value(&timed.point) }).collect()
    };
    // A timeline stores percentages, of which `full` is 100%.
    let scaled = |value: fn(&Point) -> Option<u8>, full: Option<f64>| {
        samples(&|point| Some(f64::from(value(point)?) * full? / 100.0))
    };
    let limit = |label, value| {
        Series::new(label, Look::Limit, vec![Sample { span: run.summary.span, value }])
    };

    let device = gpu.whole.device.clone().unwrap_or_default();
    let memory_gib = device.memory_bytes.map(|bytes| bytes as f64 / f64::from(1 << 30));
    let usual_watts = device.usual_power_limit_mw().map(|mw| f64::from(mw) / 1e3);
    let limit_watts = device.power_limit_mw.map(|mw| f64::from(mw) / 1e3);
    let activity = [
        Series::new("busy", Look::Area, scaled(|p| p.busy_percent, Some(100.0))),
        Series::new("SM", Look::Line, scaled(|p| p.sm_percent, Some(100.0))),
    ];
    let memory = [
        Series::new("", Look::Area, scaled(|p| p.peak_memory_percent, memory_gib)),
        limit("size", memory_gib),
    ];
    let power = [
        Series::new("", Look::Area, scaled(|p| p.peak_power_percent, usual_watts)),
        limit("limit", limit_watts),
    ];
    let heat = [
        Series::new("", Look::Line, scaled(|p| p.peak_temperature_c, Some(100.0))),
        limit("slowdown", device.slowdown_temperature_c.map(f64::from)),
    ];
    let traffic =
        [Series::new("", Look::Area, samples(&|p| Some(p.peak_traffic_bytes_per_s()? / 1e9)))];
    let throttled = |reasons| throttled(run, gpu, reasons);

    let chart =
        |title, series: &[Series], least_top| Chart::new(title, HEIGHT, axis, series, least_top);
    let charts = [
        chart("Activity, %", &activity, 100.0).map(|chart| {
            chart
                .with_bands("throttled", &throttled(BY_HEAT | BY_POWER))
                .with_marks(&xid_marks([gpu]))
        }),
        chart("Peak memory, GiB", &memory, 1.0),
        chart("Peak power, W", &power, 1.0)
            .map(|chart| chart.with_bands("capped", &throttled(BY_POWER))),
        chart("Temperature, °C", &heat, 1.0)
            .map(|chart| chart.with_bands("throttled", &throttled(BY_HEAT))),
        chart("Peak link traffic, GB/s", &traffic, 1.0),
    ];
    charts.into_iter().flatten().collect()
}

/// The throughput, and below it the GPUs' mean activity on the same axis.
pub fn throughput(outcome: &Outcome, run: &RunDetail) -> Vec<Chart> {
    let Ok(Throughput { work, joined, .. }) = &outcome.throughput else { return vec![] };
    let axis = Axis::since_start(run.summary.span, 10.0);
    let columns = over_time::columns(run.summary.span, THROUGHPUT_COLUMNS);
    let rates: Vec<_> = columns.iter().map(|&span| joined.per_second_in(span)).collect();
    let highest = rates.iter().flatten().copied().fold(0.0, f64::max);
    let (scale, scale_name) = [(1e9, "billion "), (1e6, "million "), (1e3, "thousand ")]
        .into_iter()
        .find(|(scale, _)| highest >= 10.0 * scale)
        .unwrap_or((1.0, ""));
    let sample = |(span, rate): (_, Option<f64>)| Sample { span, value: rate.map(|it| it / scale) };
    let series = Series::new("", Look::Area, columns.into_iter().zip(rates).map(sample).collect());
    let title = format!("Throughput, {scale_name}{}/s", work.unit);
    let throughput = Chart::new(&title, THROUGHPUT_HEIGHT, &axis, &[series], 1e-4);
    let activity = mean_activity(run, THROUGHPUT_HEIGHT, &axis, THROUGHPUT_COLUMNS);
    throughput.into_iter().chain(activity).collect()
}

/// The mean activity of all the run's GPUs. Time in which any of them was throttled is hatched.
fn mean_activity(run: &RunDetail, height: u32, axis: &Axis, parts: usize) -> Option<Chart> {
    let columns = over_time::columns(run.summary.span, parts);
    let series = |label, look, value: fn(&Point) -> Option<u8>| {
        let each: Vec<_> =
            run.gpus().map(|gpu| over_time::mean_percent(run, gpu, parts, value)).collect();
        let sample = |(at, &span): (usize, _)| Sample {
            span,
            value: mean(each.iter().filter_map(|gpu| gpu[at])),
        };
        Series::new(label, look, columns.iter().enumerate().map(sample).collect())
    };
    let activity = [
        series("busy", Look::Area, |p| p.busy_percent),
        series("SM", Look::Line, |p| p.sm_percent),
    ];

    let slowed =
        timeline::joined(run.gpus().flat_map(|gpu| throttled(run, gpu, BY_HEAT | BY_POWER)));
    let chart = Chart::new("Mean GPU activity, %", height, axis, &activity, 100.0)?;
    Some(chart.with_bands("throttled", &slowed))
}

/// The spans in which the GPU was throttled for any of the `reasons`.
fn throttled(run: &RunDetail, gpu: &GpuDetail, reasons: u8) -> Vec<Window> {
    timeline::wherever(run, gpu, |point| point.is_throttled(reasons))
}

/// The first Xids of these GPUs.
pub fn xid_marks<'a>(gpus: impl IntoIterator<Item = &'a GpuDetail>) -> Vec<Mark> {
    let mut xids = Vec::from_iter(gpus.into_iter().flat_map(|gpu| &gpu.whole.xids));
    xids.sort_by_key(|xid| xid.at_ms);
    xids.dedup();
    let mark = |xid: &&Xid| Mark { time_ms: xid.at_ms, label: format!("Xid {}", xid.code) };
    xids.iter().take(MAX_MARKS).map(mark).collect()
}

/// The end of a long node name, since nodes differ in their last letters.
fn short_name(node: &str) -> String {
    let letters: Vec<char> = text::printable(node).chars().collect();
    match letters.len().checked_sub(MAX_NODE_LETTERS) {
        None | Some(0) => letters.iter().collect(),
        Some(excess) => format!("…{}", String::from_iter(&letters[excess + 1..])),
    }
}

/// A heat map of how busy each GPU was over time. In a very large job, GPUs share rows.
pub fn heat_map(run: &RunDetail) -> Chart {
    let gpus: Vec<_> = run.gpus().collect();
    let per_row = gpus.len().div_ceil(MAX_MAP_ROWS).max(1);
    let oddness = Oddness::of(run);
    let row = |gpus: &[&GpuDetail]| {
        let each: Vec<_> =
            gpus.iter().map(|gpu| over_time::busy_percent(run, gpu, MAP_COLUMNS)).collect();
        let column = |at: usize| mean(each.iter().filter_map(|gpu| gpu[at]));
        let outlier = gpus.iter().find(|gpu| oddness.is_outlier(gpu));
        let named = outlier.unwrap_or(&gpus[0]);
        HeatMapRow {
            name: format!("{} GPU {}", short_name(&named.node), named.whole.number),
            is_outlier: outlier.is_some(),
            percents: (0..MAP_COLUMNS).map(column).collect(),
        }
    };
    let unreported = run.unreported_nodes().into_iter().map(|node| HeatMapRow {
        name: short_name(node),
        is_outlier: true,
        percents: vec![None; MAP_COLUMNS],
    });
    let rows: Vec<_> = gpus.chunks(per_row).map(row).chain(unreported).collect();
    let title = if per_row == 1 {
        "Busy time, a row for each GPU".into()
    } else {
        format!("Busy time, a row for {per_row} GPUs")
    };
    Chart::heat_map(title, &Axis::since_start(run.summary.span, 10.0), &rows)
}
