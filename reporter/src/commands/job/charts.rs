//! The charts of one GPU's timeline, and the heat map of many.

use gpuacct_analysis::run::{GpuDetail, RunDetail};
use gpuacct_record::Point;
use gpuacct_units::period::Window;
use gpuacct_units::text;

use super::over_time;
use crate::output::html::chart::{Axis, Chart, Look, Steps};

const HEIGHT: u32 = 100;
const MAP_COLUMNS: usize = 100;
const MAX_MAP_ROWS: usize = 1024;

pub fn of(run: &RunDetail, gpu: &GpuDetail, axis: &Axis) -> Vec<Chart> {
    let points = over_time::points(run, gpu);
    let device = gpu.whole.device.clone().unwrap_or_default();
    let scaled = |value: fn(&Point) -> Option<u8>, full: f64| -> Steps {
        points
            .iter()
            .map(|(span, point)| (*span, value(point).map(|value| f64::from(value) * full / 100.0)))
            .collect()
    };
    let limit = |value: Option<f64>| vec![(run.summary.span, value)];
    let memory_gib = device.memory_bytes.map(|bytes| bytes as f64 / f64::from(1 << 30));
    let limit_watts = device.power_limit_mw.map(|mw| f64::from(mw) / 1e3);
    let traffic: Steps = points
        .iter()
        .map(|(span, point)| (*span, point.peak_traffic_bytes_per_s().map(|rate| rate / 1e9)))
        .collect();
    let throttled = |bits: u8| {
        let runs = points.split(move |(_, point)| point.throttle_bits.unwrap_or(0) & bits == 0);
        runs.filter_map(|run| Some(run.first()?.0.hull(run.last()?.0))).collect::<Vec<Window>>()
    };
    let (by_heat, by_power) = (Point::THERMAL, Point::POWER_CAP | Point::POWER_BRAKE);
    let xids: Vec<_> =
        gpu.whole.xids.iter().map(|xid| (xid.at_ms, format!("Xid {}", xid.code))).collect();

    let chart =
        |title: &str, series, least_top| Chart::new(title.into(), HEIGHT, axis, series, least_top);
    let activity = vec![
        ("busy", Look::Area, scaled(|p| p.busy_percent, 100.0)),
        ("SM", Look::Line, scaled(|p| p.sm_percent, 100.0)),
    ];
    let memory = vec![
        ("", Look::Area, scaled(|p| p.peak_memory_percent, memory_gib.unwrap_or(0.0))),
        ("size", Look::Limit, limit(memory_gib)),
    ];
    let power = vec![
        ("", Look::Area, scaled(|p| p.peak_power_percent, limit_watts.unwrap_or(0.0))),
        ("limit", Look::Limit, limit(limit_watts)),
    ];
    let slowdown_c = device.slowdown_temperature_c.map(f64::from);
    let heat = vec![
        ("", Look::Line, scaled(|p| p.peak_temperature_c, 100.0)),
        ("slowdown", Look::Limit, limit(slowdown_c)),
    ];
    let charts = [
        chart("Activity, %", activity, 100.0).map(|chart| {
            chart.with_bands("throttled", &throttled(by_heat | by_power)).with_marks(&xids)
        }),
        chart("Peak memory, GiB", memory, 1.0),
        chart("Peak power, W", power, 1.0)
            .map(|chart| chart.with_bands("capped", &throttled(by_power))),
        chart("Temperature, °C", heat, 1.0)
            .map(|chart| chart.with_bands("throttled", &throttled(by_heat))),
        chart("Peak link traffic, GB/s", vec![("", Look::Area, traffic)], 1.0),
    ];
    charts.into_iter().flatten().collect()
}

pub fn heat_map(run: &RunDetail) -> Chart {
    let gpus: Vec<_> = run.gpus().collect();
    let per_row = gpus.len().div_ceil(MAX_MAP_ROWS).max(1);
    let row = |gpus: &[&GpuDetail]| {
        let each: Vec<_> =
            gpus.iter().map(|gpu| over_time::busy_percent(run, gpu, MAP_COLUMNS)).collect();
        let columns =
            (0..MAP_COLUMNS).map(|at| over_time::mean(each.iter().filter_map(|values| values[at])));
        (format!("{} /{}", text::fit(&gpus[0].node, 12), gpus[0].whole.number), columns.collect())
    };
    let rows: Vec<_> = gpus.chunks(per_row).map(row).collect();
    let title = if per_row == 1 {
        "Busy time, a row for each GPU".into()
    } else {
        format!("Busy time, a row for {per_row} GPUs")
    };
    Chart::heat_map(title, &Axis::since_start(run.summary.span, 10.0), &rows)
}
