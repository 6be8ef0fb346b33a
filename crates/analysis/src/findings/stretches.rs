//! When in a run each finding held, as far as the timelines show. No verdict depends on this.

use gpuacct_record::{Point, idle_card};
use gpuacct_units::period::Window;

use super::case::Case;
use super::finding::{Finding, covers};
use super::id::Id;
use crate::run::GpuDetail;
use crate::timeline;

const STALLED_BUSY_PERCENT: u8 = 95;

/// Fills in the stretches of the findings that have none from their rule.
pub fn add_to(findings: &mut [Finding], case: &Case) {
    for finding in findings.iter_mut().filter(|finding| finding.stretches.is_empty()) {
        let gpus = case.run.gpus().filter(|it| covers(&finding.places, &it.node, it.whole.number));
        finding.stretches = timeline::joined(gpus.flat_map(|gpu| of_gpu(finding.id, gpu, case)));
    }
}

fn of_gpu(id: Id, gpu: &GpuDetail, case: &Case) -> Vec<Window> {
    let wherever = |holds: &dyn Fn(&Point) -> bool| timeline::wherever(case.run, gpu, holds);
    let is_as_full =
        |point: &Point, percent| point.peak_memory_percent.map(f64::from) >= Some(percent);
    match id {
        Id::PossiblyStuck => wherever(&|point| is_stalled(point, gpu) == Some(true)),
        Id::Thermal => wherever(&|point| point.is_throttled(Point::THERMAL)),
        Id::PowerCapped => wherever(&|point| point.is_throttled(Point::BY_POWER)),
        Id::MemoryRisk => wherever(&|point| is_as_full(point, case.rules.memory_watch_percent.0)),
        Id::OutOfGpuMemory => {
            wherever(&|point| is_as_full(point, case.rules.memory_full_percent.0))
        }
        Id::HardwareFault => {
            let span = case.run.summary.span;
            let first_ms = gpu.whole.hardware_xids().map(|xid| xid.at_ms).min();
            Vec::from_iter(first_ms.map(|start_ms| Window { start_ms, ..span }.clamp(span)))
        }
        _ => vec![],
    }
}

/// Older timelines have only the peak power.
fn is_stalled(point: &Point, gpu: &GpuDetail) -> Option<bool> {
    let limit_mw = gpu.whole.device.as_ref()?.usual_power_limit_mw()?;
    let mean = point.mean_power.map(|it| f64::from(it) / Point::AT_POWER_LIMIT);
    let of_limit = mean.or(point.peak_power_percent.map(|it| f64::from(it) / 100.0))?;
    let is_near_idle = of_limit * f64::from(limit_mw) <= idle_card::most_power_mw(limit_mw) as f64;
    Some(point.busy_percent? >= STALLED_BUSY_PERCENT && is_near_idle)
}
