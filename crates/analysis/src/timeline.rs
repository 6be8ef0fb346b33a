//! A GPU's timeline, with the time that each point covers.

use gpuacct_record::Point;
use gpuacct_units::period::Window;

use crate::run::{GpuDetail, RunDetail};

pub struct TimedPoint {
    pub span: Window,
    pub point: Point,
}

/// The points of a GPU's timeline. The list is empty if it has no timeline.
pub fn points(run: &RunDetail, gpu: &GpuDetail) -> Vec<TimedPoint> {
    let node = run.nodes.iter().find(|node| node.node == gpu.node);
    let Some((timeline, node)) = gpu.whole.timeline.as_ref().zip(node) else { return vec![] };
    let at_ms = |position: i64| node.span.start_ms + position * i64::from(timeline.step_s) * 1000;
    let span = |position| {
        Window { start_ms: at_ms(position), end_ms: at_ms(position + 1) }.clamp(node.span)
    };
    (0..).zip(&timeline.points).map(|(at, &point)| TimedPoint { span: span(at), point }).collect()
}

/// The stretches of a GPU's timeline in which something holds.
pub fn wherever(run: &RunDetail, gpu: &GpuDetail, holds: impl Fn(&Point) -> bool) -> Vec<Window> {
    joined(points(run, gpu).into_iter().filter(|it| holds(&it.point)).map(|it| it.span))
}

/// The same time, as spans that are in order and do not touch.
pub fn joined(spans: impl IntoIterator<Item = Window>) -> Vec<Window> {
    let mut spans = Vec::from_iter(spans);
    spans.sort_by_key(|span| span.start_ms);
    spans.dedup_by(|next, kept| {
        let touches = next.start_ms <= kept.end_ms;
        if touches {
            *kept = kept.hull(*next);
        }
        touches
    });
    spans
}
