//! The ledger's entries for the GPUs that a node reported.

use gpuacct_record::{Allocation, GpuSegment, JobFacts, Segment, Status, portion};
use gpuacct_slurm::hostlist;
use gpuacct_slurm::tres::is_mig_type;
use gpuacct_units::period::Window;
use gpuacct_units::usage::Usage;

use super::entry::Entry;

/// Slurm counts whole seconds and the prolog runs a little later. More than this is a real gap.
const EDGE_TOLERANCE_MS: u64 = 5_000;
/// Midnight in every time zone is a multiple of this.
const QUARTER_HOUR_MS: i64 = 900_000;

/// A piece of the allocation: a segment, or a gap that has the GPUs of a neighbouring one.
struct Piece<'a> {
    span: Window,
    segment: &'a Segment,
    is_gap: bool,
    suspended_ms: u64,
}

impl Piece<'_> {
    fn node_suspended_ms(&self) -> u64 {
        if self.is_gap { 0 } else { self.segment.suspended_ms }
    }

    fn running_ms(&self) -> u64 {
        self.span.length_ms() - self.suspended_ms
    }
}

fn node_span(segment: &Segment) -> Window {
    Window { start_ms: segment.start_ms, end_ms: segment.end_ms }
}

/// Whether a gap can join its neighbour without moving measurements to another day.
fn is_negligible(gap: Window) -> bool {
    gap.length_ms() == 0
        || gap.length_ms() <= EDGE_TOLERANCE_MS
            && (gap.start_ms - 1) / QUARTER_HOUR_MS == gap.end_ms / QUARTER_HOUR_MS
}

/// Covers `whole` exactly, with the segments and the gaps between them.
fn tile(segments: &[Segment], whole: Window) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    let mut cursor_ms = whole.start_ms;
    for (position, segment) in segments.iter().enumerate() {
        let mut push = |span, is_gap| pieces.push(Piece { span, segment, is_gap, suspended_ms: 0 });
        let start_ms = segment.start_ms.clamp(cursor_ms, whole.end_ms);
        let mut span = Window { start_ms, end_ms: segment.end_ms.clamp(start_ms, whole.end_ms) };
        let before = Window { start_ms: cursor_ms, end_ms: start_ms };
        if is_negligible(before) {
            span = span.hull(before);
        } else {
            push(before, true);
        }
        if position + 1 == segments.len() {
            let after = Window { start_ms: span.end_ms, end_ms: whole.end_ms };
            if is_negligible(after) {
                span = span.hull(after);
            } else {
                push(after, true);
            }
        }
        push(span, false);
        cursor_ms = span.end_ms;
    }
    pieces
}

/// Puts suspended time where the node saw it, and spreads the rest evenly.
fn place_suspension(pieces: &mut [Piece], total_ms: u64) {
    let mut left_ms = total_ms;
    for piece in pieces.iter_mut() {
        piece.suspended_ms = piece.node_suspended_ms().min(piece.span.length_ms()).min(left_ms);
        left_ms -= piece.suspended_ms;
    }
    let mut room_ms: u64 = pieces.iter().map(Piece::running_ms).sum();
    for piece in pieces {
        let running_ms = piece.running_ms();
        let share_ms = portion(left_ms, running_ms, room_ms).min(running_ms);
        piece.suspended_ms += share_ms;
        left_ms -= share_ms;
        room_ms -= running_ms;
    }
}

/// Takes back the suspended time that the node mistook for idleness.
fn without_idle(mut usage: Usage, suspended_ms: u64) -> Usage {
    let idle_ms = suspended_ms.min(usage.idle_ms);
    usage.idle_ms -= idle_ms;
    usage.util_ms -= idle_ms;
    for time_ms in [&mut usage.expected_ms, &mut usage.measured_ms, &mut usage.energy_ms] {
        *time_ms = time_ms.saturating_sub(idle_ms);
    }
    usage
}

/// Whether a node list is known, and lacks `node`.
fn lacks(node_list: Option<&str>, node: &str) -> bool {
    let is_absent = |nodes: Vec<String>| !nodes.is_empty() && nodes.iter().all(|name| name != node);
    node_list.is_some_and(|list| hostlist::expand(list).is_ok_and(is_absent))
}

/// Until when the job held a node. If it gave the node up or lost it, and ran on, that is the time
/// of the resize, or else the end of what the node has `seen`.
fn held_until_ms(node: &str, seen: Window, facts: &JobFacts) -> i64 {
    let runs_on = |end_s: i64| end_s * 1000 > seen.end_ms + EDGE_TOLERANCE_MS as i64;
    let may_be_released = facts.end_s.is_some_and(runs_on) || !facts.earlier.is_empty();
    if !(may_be_released && lacks(facts.node_list.as_deref(), node)) {
        return facts.end_s.map_or(seen.end_ms, |end_s| end_s * 1000);
    }
    let had_it =
        |held: &&Allocation| held.node_list.is_some() && !lacks(held.node_list.as_deref(), node);
    facts.earlier.iter().rfind(had_it).map_or(seen.end_ms, |held| held.until_s * 1000)
}

/// Takes back what a node went on measuring after an end that it never heard of.
fn without_overrun(usage: Usage, overrun_ms: u64) -> Usage {
    let kept_ms = usage.expected_ms.saturating_sub(overrun_ms);
    let energy_mj = usage.energy_mj.map(|mj| portion(mj, kept_ms, usage.expected_ms));
    Usage {
        energy_mj,
        energy_estimated_mj: energy_mj.unwrap_or(0),
        ..without_idle(usage, overrun_ms)
    }
}

/// A GPU's usage, without a suspension that the node did not notice and without an overrun.
fn corrected_usage(gpu: &GpuSegment, held_ms: u64, unnoticed_ms: u64, overrun_ms: u64) -> Usage {
    let correct = |usage| {
        let usage = without_idle(usage, gpu.share.scale(unnoticed_ms));
        match overrun_ms {
            0 => usage,
            _ => without_overrun(usage, gpu.share.scale(overrun_ms)),
        }
    };
    let measured = Usage::of_gpu(&gpu.metrics, gpu.share, held_ms);
    let usage = correct(measured);
    if gpu.metrics.dcgm_util_ms.is_none() {
        return usage;
    }
    // Idle time bounds the corrections. If dcgm-exporter gave it, it must not change what is billed.
    let billed = correct(Usage { idle_ms: 0, ..measured });
    Usage { util_ms: usage.util_ms, idle_ms: usage.idle_ms, ..billed }
}

/// For how long Slurm says that the run was suspended before `end_ms`, which is its end or a resize.
fn suspended_ms_until(facts: &JobFacts, end_ms: i64) -> Option<u64> {
    let Some(at) = facts.earlier.iter().position(|held| held.until_s * 1000 == end_ms) else {
        return facts.suspended_s.map(|suspended_s| suspended_s * 1000);
    };
    Some(facts.earlier[..=at].iter().map(|held| held.suspended_s * 1000).sum())
}

/// The entries of one node in one run, one for each GPU and piece of time. `segments` are in order.
pub fn settle_node(segments: &[Segment], facts: Option<&JobFacts>) -> Vec<Entry> {
    let Some(seen) = segments.iter().map(node_span).reduce(Window::hull) else { return vec![] };
    let start_ms = facts.map_or(seen.start_ms, |facts| facts.start_s * 1000);
    let node = &segments[0].stay.node;
    let end_ms = facts.map_or(seen.end_ms, |facts| held_until_ms(node, seen, facts));
    let whole = Window { start_ms, end_ms: end_ms.max(start_ms) };

    let mut pieces = tile(segments, whole);
    let suspended_ms = (facts.and_then(|facts| suspended_ms_until(facts, end_ms)))
        .unwrap_or_else(|| segments.iter().map(|segment| segment.suspended_ms).sum());
    place_suspension(&mut pieces, suspended_ms);

    // A node whose clock is merely offset has a gap at one end and an excess at the other.
    let seen_ms: u64 = segments.iter().map(|segment| node_span(segment).length_ms()).sum();
    let mut unseen_ms = whole.length_ms().saturating_sub(seen_ms);
    if unseen_ms <= EDGE_TOLERANCE_MS {
        unseen_ms = 0;
    }

    let is_lost = segments.last().is_some_and(|last| last.status == Status::Lost);
    let excess_ms = Some(seen_ms.saturating_sub(whole.length_ms()))
        .filter(|&ms| is_lost && ms > EDGE_TOLERANCE_MS);

    let mut entries = Vec::new();
    for piece in &pieces {
        let segment = piece.segment;
        let missed_ms = if piece.is_gap { piece.running_ms().min(unseen_ms) } else { 0 };
        unseen_ms -= missed_ms;
        for gpu in &segment.gpus {
            let mut usage = if piece.is_gap {
                Usage::unmeasured(gpu.share.scale(missed_ms))
            } else {
                let held_ms = node_span(segment).length_ms() - segment.suspended_ms;
                let unnoticed_ms = piece.suspended_ms.saturating_sub(segment.suspended_ms);
                let after =
                    Window { start_ms: whole.end_ms.max(segment.start_ms), end_ms: segment.end_ms };
                let overrun_ms = after.length_ms().min(excess_ms.unwrap_or(0));
                corrected_usage(gpu, held_ms, unnoticed_ms, overrun_ms)
            };
            usage.allocated_ms = gpu.share.scale(piece.running_ms());
            usage.idle_ms = usage.idle_ms.min(usage.allocated_ms);
            entries.push(Entry {
                span: piece.span,
                node: Some(segment.stay.node.clone()),
                gpu_number: Some(gpu.number),
                gpu_type: gpu.gpu_type.clone(),
                is_mig: gpu.device.as_ref().map_or_else(
                    || gpu.gpu_type.as_deref().is_some_and(is_mig_type),
                    |device| device.card_uuid.is_some(),
                ),
                usage,
            });
        }
    }
    entries
}

#[cfg(test)]
mod tests {
    use gpuacct_record::{Fraction, Metrics};

    use super::*;

    #[test]
    fn idle_time_from_dcgm_exporter_changes_no_correction_of_energy() {
        let known = Some(100_000);
        let plain = Metrics { energy_mj: Some(777_777), energy_ms: known, ..Metrics::default() };
        let exported =
            Metrics { util_ms: known, dcgm_util_ms: known, busy_ms: Some(0), ..plain.clone() };
        let [plain, exported] = [plain, exported].map(|metrics| {
            let gpu = GpuSegment { metrics, ..GpuSegment::unmeasured(0, None, Fraction::ONE) };
            corrected_usage(&gpu, 100_000, 30_000, 20_000)
        });
        assert_eq!(exported, Usage { util_ms: 50_000, idle_ms: 50_000, ..plain });
    }
}
