//! Why a job that did not complete may have ended.

use super::case::{Case, clock, seconds, usage_of};
use super::finding::Finding;
use super::fit::UNLIMITED_S;
use super::id::Id;
use super::margins::Threshold;
use super::site::Site;
use gpuacct_units::text;

/// A job that was this busy was cut short, and not merely left running.
const BUSY_PERCENT: f64 = 50.0;

pub fn out_of_memory(case: &Case) -> Option<Finding> {
    let (gpu, share) = case.fullest_gpu()?;
    if case.run.summary.state() != Some("FAILED") || case.is_below(share, Threshold::MemoryFull) {
        return None;
    }
    let places = case.places_as_full_as(case.rules.memory_full_percent.0);
    let message = format!(
        "It failed with {} of the memory in use on {}, so it probably ran out of GPU memory.",
        text::percent(share),
        text::some_of(&places)
    );
    let advice = "Look for \"out of memory\" in its output. Then use smaller batches, or a card with more memory.";
    let finding = Finding::new(Id::OutOfGpuMemory, case.allocated_ms(), message, advice).with([
        ("peak_memory_percent", Some(share)),
        ("peak_memory_bytes", gpu.peak_memory_bytes().map(|bytes| bytes as f64)),
    ]);
    Some(Finding { places, ..finding })
}

/// `found` are the job's other findings. More time would not help one that was idle or stuck.
pub fn timed_out(case: &Case, found: &[Finding], site: &Site) -> Option<Finding> {
    let job = &case.run.summary.job;
    let busy_percent = usage_of(&case.rated).efficiency_percent()?;
    let had_stopped = found.iter().any(|it| matches!(it.id, Id::IdleTail | Id::PossiblyStuck));
    if job.state.as_deref() != Some("TIMEOUT") || busy_percent < BUSY_PERCENT || had_stopped {
        return None;
    }
    let message = format!(
        "It reached its time limit after {}, with its GPUs {} busy.",
        clock(case.elapsed_ms()),
        text::percent(busy_percent)
    );
    let advice = "Unless it is meant to run to the limit, ask for more time, or save checkpoints and continue from the last.";
    let limit_ms = job.time_limit_s.filter(|&limit_s| limit_s > 0).map(|limit_s| limit_s * 1000);
    let finding = Finding::new(Id::TimedOutBusy, case.allocated_ms(), message, advice).with([
        ("gpu_util_percent", Some(busy_percent)),
        ("time_limit_seconds", limit_ms.and_then(seconds)),
    ]);
    // A job that asks for more than its partition allows would wait for ever.
    let allowed_ms = site.longest_time_limit_s(job).map(|limit_s| limit_s.min(UNLIMITED_S) * 1000);
    let longer_ms = limit_ms
        .zip(allowed_ms)
        .filter(|(own, allowed)| own < allowed)
        .map(|(own, allowed)| allowed.min(2 * own));
    Some(Finding { sbatch: longer_ms.map(|ms| format!("--time={}", clock(ms))), ..finding })
}
