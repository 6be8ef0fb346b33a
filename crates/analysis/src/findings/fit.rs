//! Whether the job asked for the right size of GPU, and the right time.

use gpuacct_record::{Part, Timeline};

use super::case::{Case, clock, details, metrics_of, seconds, usage_of};
use super::finding::{Finding, Severity};
use super::id::Id;
use super::margins::Threshold;
use super::site::{Offer, Site};
use crate::run::GpuDetail;
use gpuacct_units::text;
use gpuacct_units::usage::{Usage, percent};

/// A sampled peak can miss a short one, and the next run may need a little more.
const MEMORY_HEADROOM: f64 = 1.25;
/// What the backfill scheduler gives a job that has no limit.
pub const UNLIMITED_S: u64 = 365 * 86_400;
const TIME_HEADROOM: f64 = 1.5;

pub fn find(case: &Case, site: &Site) -> impl Iterator<Item = Finding> {
    [memory_risk(case), oversized(case, site), time_limit(case)].into_iter().flatten()
}

/// Those of [`super::Ids::UNSETTLED`] that a timeline, or a smaller card at the site, would give the run.
pub fn possible(case: &Case) -> impl Iterator<Item = Id> {
    let has_room = |it: LightLoad| {
        MEMORY_HEADROOM * it.peak_bytes as f64 <= smaller_bytes(it.own_bytes) as f64
    };
    let oversized = light_load(case).is_some_and(has_room).then_some(Id::Oversized);
    nearly_full(case).map(|_| Id::MemoryRisk).into_iter().chain(oversized)
}

fn capacity_bytes(gpu: &GpuDetail) -> Option<u64> {
    gpu.whole.device.as_ref()?.memory_bytes
}

/// Whether the memory was at its peak from early on, as when a framework takes it all at once.
fn is_flat(timeline: &Timeline) -> bool {
    let used: Vec<u8> = timeline
        .points
        .iter()
        .filter_map(|point| point.peak_memory_percent)
        .filter(|&p| p > 5)
        .collect();
    let Some(&peak) = used.iter().max() else { return false };
    used.iter().position(|&percent| percent + 1 >= peak).is_some_and(|at| at <= used.len() / 10)
}

/// The fullest GPU and how full it is, if that is worth a look.
fn nearly_full<'a>(case: &Case<'a>) -> Option<(&'a GpuDetail, f64)> {
    case.fullest_gpu().filter(|&(_, share)| {
        case.reaches(share, Threshold::MemoryWatch) || case.exceeds(share, Threshold::MemoryRisk)
    })
}

/// Only for memory that grew. JAX, TensorFlow and vLLM take most of it at once, and that is no risk.
fn memory_risk(case: &Case) -> Option<Finding> {
    let (gpu, share) = nearly_full(case)?;
    let is_over = share > case.rules.memory_risk_percent.0;
    if is_flat(gpu.whole.timeline.as_ref()?) {
        return None;
    }
    let (used, capacity) = (gpu.peak_memory_bytes()? as f64, capacity_bytes(gpu)? as f64);
    let [used_text, capacity_text] = [used, capacity].map(text::bytes);
    let least =
        if is_over { case.rules.memory_risk_percent } else { case.rules.memory_watch_percent };
    let places = case.places_as_full_as(least.0);
    let message = format!(
        "GPU memory grew to {used_text} of {capacity_text}, {}, on {}.",
        text::percent(share),
        text::some_of(&places)
    );
    let advice = "A little more would run out of memory. Use smaller batches or a larger card, and look for a leak.";
    let severity = if is_over { Severity::Warning } else { Severity::Note };
    let finding = Finding::new(Id::MemoryRisk, case.allocated_ms(), message, advice).with([
        ("peak_memory_percent", Some(share)),
        ("peak_memory_bytes", Some(used)),
        ("memory_total_bytes", Some(capacity)),
    ]);
    Some(Finding { severity, places, ..finding })
}

/// The most memory that a card may have to count as smaller.
fn smaller_bytes(own_bytes: u64) -> u64 {
    own_bytes / 4 * 3
}

/// The GPUs that worked, in a job that asked little of them.
struct LightLoad<'a> {
    gpus: Vec<&'a GpuDetail>,
    usage: Usage,
    own_bytes: u64,
    peak_bytes: u64,
    load_percent: f64,
}

fn light_load<'a>(case: &Case<'a>) -> Option<LightLoad<'a>> {
    let worked: Vec<_> = case.rated.iter().copied().filter(|gpu| !gpu.never_worked()).collect();
    let gpus: Vec<_> = details(&worked).collect();
    if !case.is_whole || gpus.iter().any(|gpu| gpu.whole.is_memory_a_lower_bound()) {
        return None;
    }
    let own_bytes = gpus.iter().map(|gpu| capacity_bytes(gpu)).min()??;
    let peak_bytes = gpus
        .iter()
        .map(|gpu| gpu.peak_memory_bytes())
        .collect::<Option<Vec<_>>>()?
        .into_iter()
        .max()?;
    // While it worked: a smaller card would not shorten the waiting at either end.
    let edges_ms: u64 = gpus
        .iter()
        .filter_map(|gpu| gpu.whole.idle)
        .map(|idle| idle.leading_ms + idle.trailing_ms)
        .sum();
    let usage = usage_of(&worked);
    let metrics = metrics_of(gpus.iter().copied());
    let work_ms = metrics
        .active_time(Part::Sm)
        .filter(|time| time.known_ms >= usage.util_ms / 10 * 9)
        .map_or(usage.busy_ms, |time| time.active_ms);
    let load_percent = percent(work_ms, usage.util_ms.saturating_sub(edges_ms))?;
    let is_held_back = case
        .exceeds(percent(metrics.dram_active_ms.unwrap_or(0), usage.util_ms), Threshold::Oversized)
        || metrics.stalled_ms.is_some_and(|ms| case.is_long(ms));
    let is_light = !case.exceeds(load_percent, Threshold::Oversized) && !is_held_back;
    is_light.then_some(LightLoad { gpus, usage, own_bytes, peak_bytes, load_percent })
}

fn oversized(case: &Case, site: &Site) -> Option<Finding> {
    let LightLoad { gpus, usage, own_bytes, peak_bytes, load_percent } = light_load(case)?;
    let fits = |offer: &&Offer| {
        // A process cannot span MIG instances.
        offer.fraction.is_none_or(|fraction| gpus.len() == 1 && load_percent <= 100.0 * fraction)
            && offer.memory_bytes as f64 >= MEMORY_HEADROOM * peak_bytes as f64
            && offer.memory_bytes <= smaller_bytes(own_bytes)
            && gpus.iter().all(|gpu| gpu.whole.gpu_type.as_ref() != Some(&offer.gpu_type))
            && case.gres_type() != format!("{}:", offer.gpu_type)
    };
    let offer = site
        .offers
        .iter()
        .filter(fits)
        .min_by_key(|offer| (offer.memory_bytes, &offer.gpu_type))?;
    let places = case.places_unless_all(gpus.iter().copied());
    let message = format!(
        "{} used {} of {} and {} of the compute, which fits this site's {} with {}.",
        if places.is_empty() { "It".into() } else { text::some_of(&places) },
        text::bytes(peak_bytes as f64),
        text::bytes(own_bytes as f64),
        text::percent(load_percent),
        offer.gpu_type,
        text::bytes(offer.memory_bytes as f64),
    );
    let mut advice =
        "Ask for the smaller GPU, which leaves the large ones to jobs that need them.".to_owned();
    let per_node = gpus.len().div_ceil(case.run.nodes.len());
    let gres = format!("--gres=gpu:{}:{per_node}", offer.gpu_type);
    let job = &case.run.summary.job;
    let sbatch = match site.partition_with(&offer.gpu_type, job) {
        Some(partition) if job.partition.as_deref() == Some(partition) => Some(gres),
        Some(partition) => Some(format!("--partition={partition} {gres}")),
        None => {
            advice += " To see which partition has it, run: sinfo -o %P,%G";
            None
        }
    };
    let finding = Finding::new(Id::Oversized, usage.allocated_ms, message, advice).with([
        ("peak_memory_bytes", Some(peak_bytes as f64)),
        ("memory_total_bytes", Some(own_bytes as f64)),
        ("smaller_memory_bytes", Some(offer.memory_bytes as f64)),
        ("compute_percent", Some(load_percent)),
    ]);
    Some(Finding { severity: Severity::Note, places, sbatch, ..finding })
}

/// Only for a run that completed: any other stopped before its work was done.
fn time_limit(case: &Case) -> Option<Finding> {
    let job = &case.run.summary.job;
    let elapsed_ms = case.elapsed_ms();
    let limit_ms = job
        .time_limit_s
        .filter(|&limit_s| limit_s < UNLIMITED_S && job.state.as_deref() == Some("COMPLETED"))?
        * 1000;
    let share =
        percent(elapsed_ms, limit_ms).filter(|&p| case.is_below(p, Threshold::TimeLimit))?;
    let enough_ms = ((elapsed_ms as f64 * TIME_HEADROOM) as u64).max(1).next_multiple_of(60_000);
    let message = format!(
        "It ran {} of the {} that it asked for, {}.",
        clock(elapsed_ms),
        clock(limit_ms),
        text::percent(share)
    );
    let advice = "Ask for less time, so that the scheduler can fit the job in sooner.";
    // Time that is asked for and not used is neither held nor billed.
    let finding = Finding::new(Id::TimeLimit, 0, message, advice).with([
        ("elapsed_seconds", seconds(elapsed_ms)),
        ("time_limit_seconds", seconds(limit_ms)),
        ("percent_of_limit", Some(share)),
    ]);
    let sbatch = Some(format!("--time={}", clock(enough_ms)));
    (enough_ms < limit_ms).then_some(Finding { severity: Severity::Note, sbatch, ..finding })
}
