//! What a policy would have done to a run that is over, judged from its timelines.

use gpuacct_record::power_cap::held_back_mw;
use gpuacct_record::{GpuSegment, Point, Timeline, idle_card, portion};
use gpuacct_units::period::Window;

use super::policy::Limits;
use crate::run::{NodeDetail, RunDetail};

/// The most that an idle card draws, as a part of its usual limit.
fn idle_power_percent(gpu: &GpuSegment) -> u64 {
    let device = gpu.device.as_ref();
    let usual_mw = device.and_then(|device| device.usual_power_limit_mw()).unwrap_or(u32::MAX);
    let enforced_mw = device.and_then(|device| device.power_limit_mw).unwrap_or(u32::MAX);
    let most_mw = idle_card::most_power_mw(usual_mw).min(held_back_mw(enforced_mw));
    portion(100, most_mw, usual_mw.into())
}

/// None if NVML never gave the GPU's utilisation or power.
fn stretches_of(gpu: &GpuSegment, life: Window) -> Option<Vec<Window>> {
    if gpu.metrics.dcgm_util_ms.is_some() {
        return None;
    }
    let is_known = |it: &Point| it.peak_busy_percent.and(it.peak_power_percent).is_some();
    let timeline = gpu.timeline.as_ref().filter(|it| it.points.iter().any(is_known))?;
    let is_traffic_exported = gpu.metrics.dcgm_pcie_ms.or(gpu.metrics.dcgm_nvlink_ms).is_some();
    let is_quiet = |it: &Point| {
        it.peak_busy_percent == Some(0)
            && it.peak_power_percent.is_some_and(|it| u64::from(it) <= idle_power_percent(gpu))
            && (is_traffic_exported
                || it
                    .peak_traffic_bytes_per_s()
                    .is_none_or(|rate| rate <= idle_card::MOST_BYTES_PER_S))
    };
    let step_ms = i64::from(timeline.step_s) * 1000;
    let mut start_ms = life.start_ms;
    let mut found = Vec::new();
    for points in timeline.points.chunk_by(|a, b| is_quiet(a) == is_quiet(b)) {
        let span = Window { start_ms, end_ms: start_ms + step_ms * points.len() as i64 };
        found.extend(is_quiet(&points[0]).then(|| span.clamp(life)));
        start_ms = span.end_ms;
    }
    Some(found)
}

/// When the last step with work on any GPU ended.
pub fn last_work_ms(run: &RunDetail) -> Option<i64> {
    let of_gpu = |start_ms: i64, gpu: &GpuSegment| {
        let Timeline { step_s, points } = gpu.timeline.as_ref()?;
        let steps = points.iter().rposition(|it| it.peak_busy_percent > Some(0))? + 1;
        Some(start_ms + i64::from(*step_s) * 1000 * steps as i64)
    };
    let of_node = |node: &NodeDetail| {
        node.gpus.iter().filter_map(|it| of_gpu(node.span.start_ms, &it.whole)).max()
    };
    run.nodes.iter().filter_map(of_node).max()
}

/// The stretches in which every GPU of a run was idle, in order. None if a timeline is missing.
pub fn quiet_stretches(run: &RunDetail) -> Option<Vec<Window>> {
    let mut common = vec![run.is_complete().then_some(run.summary.span)?];
    for node in &run.nodes {
        for gpu in &node.gpus {
            let own = stretches_of(&gpu.whole, node.span)?;
            let both = common.iter().flat_map(|a| own.iter().map(|b| a.clamp(*b)));
            common = both.filter(|span| span.length_ms() > 0).collect();
        }
    }
    let is_spared = run.summary.job.het.is_some() || run.gpus().any(|gpu| gpu.whole.has_fault());
    Some(if is_spared { vec![] } else { common })
}

/// What would have become of a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Replayed {
    pub warnings: u64,
    pub cancelled_ms: Option<i64>,
    /// The run went back to work after it would have been cancelled.
    pub worked_again: bool,
}

pub fn replay(stretches: &[Window], last_work_ms: Option<i64>, limits: Limits) -> Replayed {
    let mut replayed = Replayed::default();
    for stretch in stretches.iter().filter(|it| it.length_ms() >= limits.warn_ms) {
        replayed.warnings += 1;
        let cancel_ms =
            limits.grace_ms.map(|ms| ms + limits.warn_ms).filter(|&ms| stretch.length_ms() > ms);
        if let Some(after_ms) = cancel_ms {
            replayed.cancelled_ms = Some(stretch.start_ms + after_ms as i64);
            replayed.worked_again = last_work_ms > Some(stretch.end_ms);
            break;
        }
    }
    replayed
}
