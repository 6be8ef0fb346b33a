//! The dashboard's charts over time.

use gpuacct_analysis::fleet::FleetPeriod;
use gpuacct_units::millis::GpuMs;
use gpuacct_units::period::Zone;
use gpuacct_units::usage::percent;
use gpuacct_view::fleet::{busy_gpus, gpus};

use super::contents::Contents;
use crate::html::axis::Axis;
use crate::html::chart::{Chart, Look, Sample, Series};

/// With more of a step's allocated time measured, the rest would be too thin to see.
const NEARLY_ALL_PERCENT: f64 = 99.0;

/// The charts of GPUs and of the wait in the queue.
pub fn charts(contents: &Contents, zone: &Zone) -> Vec<Chart> {
    let steps = &contents.fleet.steps;
    let periods: Vec<_> = steps.iter().map(|step| step.window).collect();
    let Some(axis) = Axis::dated(&periods, zone) else { return vec![] };
    let series = |label, look, value: fn(&FleetPeriod) -> Option<f64>| {
        let samples = steps.iter().map(|step| Sample { span: step.window, value: value(step) });
        Series::new(label, look, samples.collect())
    };

    // Each area covers the lower part of the one before it.
    let allocated = |step: &FleetPeriod| Some(gpus(step, GpuMs(step.usage.allocated_ms)));
    let has_unmeasured = steps.iter().any(|FleetPeriod { usage, .. }| {
        percent(usage.util_ms, usage.allocated_ms).is_some_and(|it| it < NEARLY_ALL_PERCENT)
    });
    let mut gpu_counts = if has_unmeasured {
        vec![
            series("allocated, not measured", Look::Unknown, allocated),
            series("allocated, idle", Look::Area, |step| {
                busy_gpus(step).map(|_| gpus(step, GpuMs(step.usage.util_ms)))
            }),
        ]
    } else {
        vec![series("allocated, idle", Look::Area, allocated)]
    };
    gpu_counts.push(series("busy", Look::Solid, busy_gpus));
    if !contents.is_about_people {
        let capacity = |step: &FleetPeriod| Some(gpus(step, GpuMs(step.capacity_ms?)));
        gpu_counts.push(series("capacity", Look::Limit, capacity));
    }
    let waits = [series("", Look::Area, |step| Some(step.mean_wait_s()? / 60.0))];
    let charts = [
        Chart::new("GPUs", 170, &axis, &gpu_counts, 1.0),
        Chart::new("Mean wait in the queue, minutes", 170, &axis, &waits, 1.0),
    ];
    charts.into_iter().flatten().collect()
}
