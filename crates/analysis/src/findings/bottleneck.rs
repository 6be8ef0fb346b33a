//! What held the working GPUs back, from reading their metrics against each other.

use gpuacct_record::{Metrics, Part};

use super::case::{Case, clock, details, metrics_of, seconds, usage_of};
use super::finding::{Finding, Severity};
use super::id::Id;
use super::idle::Work;
use super::margins::Threshold;
use super::starvation::Starvation;
use super::steps::{self, IdleSteps, Part as StepPart};
use crate::run::GpuDetail;
use gpuacct_units::text::{self, or_unknown};

const BUSY_PERCENT: f64 = 50.0;
/// Work that keeps the tensor cores busier than this does not wait for memory.
const COMPUTING_TENSOR_PERCENT: f64 = 25.0;
/// A program that feeds a GPU too slowly is at work itself. A server that waits for requests is not.
const WAITING_CPU_PERCENT: f64 = 25.0;

/// Means over the time that is left in [`Work`].
struct Signs {
    busy_percent: f64,
    sm_percent: Option<f64>,
    tensor_percent: Option<f64>,
    bandwidth_percent: Option<f64>,
    pcie_bytes_per_s: Option<f64>,
    nvlink_bytes_per_s: Option<f64>,
}

impl Signs {
    fn new(work: &Work, m: &Metrics) -> Option<Self> {
        // Nothing happened in the stretches that were taken out, so the rest holds it all.
        let scale = usage_of(&work.gpus).util_ms as f64 / work.usage.util_ms as f64;
        let share = |part| Some((m.comparable_activity_percent(part)? * scale).min(100.0));
        Some(Self {
            busy_percent: work.usage.efficiency_percent()?,
            sm_percent: share(Part::Sm),
            tensor_percent: share(Part::Tensor),
            bandwidth_percent: share(Part::Dram),
            pcie_bytes_per_s: m.pcie_bytes_per_s().map(|rate| rate * scale),
            nvlink_bytes_per_s: m.nvlink_bytes_per_s().map(|rate| rate * scale),
        })
    }

    /// Adds these signs to a finding about the GPUs of `work`.
    fn about(&self, work: &Work, finding: Finding) -> Finding {
        Finding { places: work.places.clone(), ..finding }.with([
            ("gpu_util_percent", Some(self.busy_percent)),
            ("sm_activity_percent", self.sm_percent),
            ("tensor_activity_percent", self.tensor_percent),
            ("memory_bandwidth_percent", self.bandwidth_percent),
            ("pcie_bytes_per_second", self.pcie_bytes_per_s),
            ("nvlink_bytes_per_second", self.nvlink_bytes_per_s),
        ])
    }
}

fn is_below(value: Option<f64>, limit: f64) -> bool {
    value.is_some_and(|value| value < limit)
}

/// Explains the working GPUs' time: at most one finding for the busy time, and the idle time under at most one.
pub fn find(case: &Case, work: &Work) -> Vec<Finding> {
    let metrics = metrics_of(details(&work.gpus));
    let Some(signs) = Signs::new(work, &metrics) else { return vec![] };
    // Video engines are busy without SMs, so low SM activity would prove nothing.
    let video_ms: u64 =
        details(&work.gpus).filter_map(|gpu| gpu.whole.busy_sources?.video_ms).sum();
    let is_video = video_ms > work.usage.busy_ms / 2;
    let of_busy = stuck(case, work, &metrics)
        .or_else(|| busy_cause(case, work, &signs).filter(|_| !is_video));
    let is_explained = of_busy
        .as_ref()
        .is_some_and(|finding| matches!(finding.id, Id::PossiblyStuck | Id::CommunicationBound));
    let input = (!is_explained).then(|| input_bound(case, work, &signs)).flatten();
    let is_all_input = input.as_ref().is_some_and(|input| input.is_sure);
    let mut low = low_utilization(case, work, &signs);
    let input = input.map(|InputBound { finding: mut input, is_sure }| {
        match &mut low {
            Some(low) if is_sure => low.gpu_ms = 0,
            Some(_) => input = Finding { gpu_ms: 0, severity: Severity::Note, ..input },
            None => {}
        }
        input
    });
    let low = with_idle_steps(low, case, work, is_all_input);
    [of_busy, low, input].into_iter().flatten().collect()
}

fn stuck(case: &Case, work: &Work, metrics: &Metrics) -> Option<Finding> {
    let stalled_ms = details(&work.gpus).filter_map(|gpu| gpu.whole.metrics.stalled_ms).max()?;
    let gpu_ms = metrics.stalled_ms?.min(work.usage.busy_ms);
    let is_stalled = |gpu: &&GpuDetail| gpu.whole.metrics.stalled_ms >= Some(stalled_ms / 2);
    let stalled: Vec<_> = details(&work.gpus).filter(is_stalled).collect();
    let places = case.places_unless_all(stalled.iter().copied());
    let who = match (&places[..], stalled.len()) {
        ([], 1) => "the GPU".into(),
        ([], _) => "every GPU".into(),
        _ => text::some_of(&places),
    };
    let message = format!(
        "For {}, {who} read fully busy at near-idle power and with no memory traffic.",
        clock(stalled_ms)
    );
    let advice = "Look for a deadlock, such as a collective that waits for a dead rank. Set a timeout \
                  for collectives, and cancel the job if its output has stopped.";
    let finding = Finding::new(Id::PossiblyStuck, gpu_ms, message, advice).with([
        ("stalled_seconds", seconds(stalled_ms)),
        ("longest_stall_seconds", metrics.longest_stall_ms.and_then(seconds)),
        ("gpu_util_percent", work.usage.efficiency_percent()),
        ("mean_power_watts", metrics.mean_power_watts()),
    ]);
    // Ranks that spin at each checkpoint add up to hours in a healthy job of days.
    let is_stuck =
        metrics.longest_stall_ms.is_some_and(|ms| case.is_long(ms)) || case.is_much(stalled_ms);
    // Without SM activity, work that stays in the cache looks the same.
    let severity = if metrics.knows_sm_activity() { Severity::Severe } else { Severity::Warning };
    is_stuck.then_some(Finding { severity, places, ..finding })
}

fn memory_bound(work: &Work, signs: &Signs) -> Finding {
    let bandwidth = or_unknown(signs.bandwidth_percent, text::percent);
    let finding = Finding::new(
        Id::MemoryBound,
        work.usage.busy_ms,
        format!("{} mostly waited for memory, whose bandwidth was at {bandwidth}.", work.subject()),
        "This is usual for decoding. To go faster, move less data for each operation: lower \
         precision, fused kernels or larger batches.",
    );
    Finding { severity: Severity::Note, ..finding }
}

fn busy_cause(case: &Case, work: &Work, signs: &Signs) -> Option<Finding> {
    // A warp that waits for memory counts as active, so SM activity says nothing about this.
    if case.reaches(signs.bandwidth_percent, Threshold::SaturatedBandwidth)
        && is_below(signs.tensor_percent, COMPUTING_TENSOR_PERCENT)
    {
        return Some(signs.about(work, memory_bound(work, signs)));
    }
    let sm_percent = signs.sm_percent?;
    let sm_while_busy = 100.0 * sm_percent / signs.busy_percent;
    let unused_ms = (work.usage.busy_ms as f64 * (1.0 - sm_while_busy / 100.0)) as u64;
    let busy = text::percent(signs.busy_percent);
    let sm = text::percent(sm_percent);
    let bandwidth = or_unknown(signs.bandwidth_percent, text::percent);
    let links = [
        ("NVLink", signs.nvlink_bytes_per_s, Threshold::HeavyNvlink),
        ("PCIe", signs.pcie_bytes_per_s, Threshold::HeavyPcie),
    ];
    let heavy = links.into_iter().find(|&(_, rate, limit)| case.reaches(rate, limit));

    let finding = if let Some((link, rate, _)) = heavy
        && case.is_below(sm_percent, Threshold::LowSm)
        && case.is_below(signs.bandwidth_percent, Threshold::LowBandwidth)
    {
        let rate = or_unknown(rate, text::bytes);
        Finding::new(
            Id::CommunicationBound,
            unused_ms,
            format!(
                "{} moved {rate}/s{} over {link}, with SM activity at {sm} and memory bandwidth at {bandwidth}.",
                work.subject(),
                if work.gpus.len() > 1 { " each" } else { "" },
            ),
            "Give each GPU more work between exchanges, overlap them with computing, or use fewer GPUs.",
        )
    } else if signs.busy_percent >= BUSY_PERCENT && case.is_below(sm_while_busy, Threshold::LowSm) {
        Finding::new(
            Id::Shallow,
            unused_ms,
            format!("{} read {busy} busy, but SM activity was {sm}.", work.subject()),
            "The kernels are small for this card. Unless latency is what counts, use larger batches or \
             problems, or run several tasks on one GPU.",
        )
    } else {
        return None;
    };
    Some(signs.about(work, finding))
}

/// An `input-bound` finding, before it is weighed against `low-utilization`.
struct InputBound {
    finding: Finding,
    /// The signs point to the input. Otherwise they only allow for it.
    is_sure: bool,
}

fn input_bound(case: &Case, work: &Work, signs: &Signs) -> Option<InputBound> {
    if case.reaches(signs.busy_percent, Threshold::InputBound)
        || work.usage.busy_ms == 0
        || case.is_disabled(Id::InputBound)
    {
        return None;
    }
    let drops = work.drops();
    let is_sawtooth = work.runs_dry(case);
    let host = Starvation::of(case);
    let holds_a_model =
        case.fullest_gpu().is_some_and(|(_, full)| case.reaches(full, Threshold::MemoryWatch));
    if holds_a_model && is_below(host.cpu_percent, WAITING_CPU_PERCENT) && !host.waits_for_storage()
    {
        return None;
    }
    let is_all_low = case.is_below(signs.busy_percent, Threshold::LowUtilization)
        && case.is_below(signs.sm_percent, Threshold::LowSm)
        && case.is_below(signs.bandwidth_percent, Threshold::LowBandwidth);

    let busy = text::percent(signs.busy_percent);
    let (they, were) = (work.subject(), work.verb("was", "were"));
    let message = match drops {
        Some(drops) if is_sawtooth => {
            format!("{they} ran dry {drops} times, and {were} busy {busy} of the time.")
        }
        _ if is_all_low => {
            format!("{they} used little compute and memory bandwidth, as when waiting for data.")
        }
        _ => return None,
    };
    let finding = Finding::new(Id::InputBound, work.usage.idle_ms, message, "")
        .with([("drops", drops.map(|drops| drops as f64))]);
    let finding = host.explain(signs.about(work, finding), case, is_sawtooth);
    Some(InputBound { finding, is_sure: is_sawtooth })
}

fn low_utilization(case: &Case, work: &Work, signs: &Signs) -> Option<Finding> {
    let busy_percent = signs.busy_percent;
    if case.reaches(busy_percent, Threshold::LowUtilization) {
        return None;
    }
    let has_stretch = work.usage.util_ms < usage_of(&work.gpus).util_ms;
    let time = if has_stretch { "the remaining time" } else { "the time" };
    let message = format!(
        "{} {} busy {} of {time}.",
        work.subject(),
        work.verb("was", "were"),
        text::percent(busy_percent)
    );
    let advice =
        "Profile the program to see what the GPUs wait for, or run several such tasks on one GPU.";
    let is_severe = busy_percent < case.rules.severe_utilization_percent.0;
    let severity = if is_severe { Severity::Severe } else { Severity::Warning };
    let finding = Finding::new(Id::LowUtilization, work.usage.idle_ms, message, advice);
    let places = work.places.clone();
    Some(Finding { severity, places, ..finding }.with([("gpu_util_percent", Some(busy_percent))]))
}

/// Adds to `low-utilization` the idle time of single steps, which a busy step hides from the job's mean.
fn with_idle_steps(
    low: Option<Finding>,
    case: &Case,
    work: &Work,
    is_all_input: bool,
) -> Option<Finding> {
    let IdleSteps { unused, low: low_steps } = &work.idle_steps;
    if let Some(low) = low {
        return Some(Finding { gpu_ms: low.gpu_ms + work.unused_steps_ms, ..low });
    }
    let low_steps = if is_all_input { &[] } else { &low_steps[..] };
    let low_ms = low_steps.iter().map(StepPart::idle_ms).sum::<u64>().min(work.usage.idle_ms);
    let gpu_ms = work.unused_steps_ms + low_ms;
    let advice = "Run that part as a job of its own, with only the GPUs that it needs, and chain the \
                  jobs with --dependency=afterok.";
    let finding = Finding::new(Id::LowUtilization, gpu_ms, String::new(), advice);
    let parts = Vec::from_iter(unused.iter().chain(low_steps));
    (gpu_ms > 0).then(|| steps::tell_of(parts, finding, case))
}
