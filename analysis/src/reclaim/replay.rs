//! What a policy would have done to a run that is over, judged from its timelines.

use gpuacct_record::{Point, Timeline};
use gpuacct_units::period::Window;

use super::policy::Limits;
use crate::run::RunDetail;

/// About the most that an idle card draws, as a part of its limit.
const IDLE_POWER_PERCENT: u8 = 30;

fn is_quiet(point: &Point) -> bool {
    point.peak_busy_percent == Some(0)
        && point.peak_power_percent.is_some_and(|it| it <= IDLE_POWER_PERCENT)
}

fn stretches_of(timeline: &Timeline, life: Window) -> Vec<Window> {
    let step_ms = i64::from(timeline.step_s) * 1000;
    let mut start_ms = life.start_ms;
    let mut found = Vec::new();
    for points in timeline.points.chunk_by(|a, b| is_quiet(a) == is_quiet(b)) {
        let span = Window { start_ms, end_ms: start_ms + step_ms * points.len() as i64 };
        found.extend(is_quiet(&points[0]).then(|| span.clamp(life)));
        start_ms = span.end_ms;
    }
    found
}

/// The stretches in which every GPU of a run was idle, in order. None if a timeline is missing.
pub fn quiet_stretches(run: &RunDetail) -> Option<Vec<Window>> {
    let mut common = vec![run.is_complete().then_some(run.summary.span)?];
    for node in &run.nodes {
        for gpu in &node.gpus {
            let own = stretches_of(gpu.whole.timeline.as_ref()?, node.span);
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

/// `end_ms` is when the run's data ends.
pub fn replay(stretches: &[Window], end_ms: i64, limits: Limits) -> Replayed {
    /// The last reading of a node comes a little before the run's end.
    const SLACK_MS: i64 = 60_000;
    let mut replayed = Replayed::default();
    for stretch in stretches.iter().filter(|it| it.length_ms() >= limits.warn_ms) {
        replayed.warnings += 1;
        let cancel_ms =
            limits.grace_ms.map(|ms| ms + limits.warn_ms).filter(|&ms| stretch.length_ms() > ms);
        if let Some(after_ms) = cancel_ms {
            replayed.cancelled_ms = Some(stretch.start_ms + after_ms as i64);
            replayed.worked_again = stretch.end_ms + SLACK_MS < end_ms;
            break;
        }
    }
    replayed
}
