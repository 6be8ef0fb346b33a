//! Bounds that every record must keep, so that arithmetic on stored values cannot overflow.

use crate::{
    Allocation, CardFault, CardState, Device, Fraction, GpuCount, JobFacts, NodeReport,
    OutsideEnergy, OutsideProcess, PowerCap, Progress, Record, Segment, Step, StepGpu, Steps,
};

/// The start of the year 2200.
const MAX_TIME_S: i64 = 7_258_118_400;
const MAX_QUANTITY: u64 = 1 << 60;
const MAX_ENERGY_MJ: u64 = 1 << 46;
const MAX_GPUS_PER_NODE: usize = 1024;
const MAX_GPUS_PER_JOB: f64 = 1e6;
const MAX_FAULTS_PER_CARD: usize = 64;
const MAX_CAP_TROUBLES: usize = 32;
const MAX_NAME_BYTES: usize = 256;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("its {0} is out of range")]
pub struct Implausible(pub &'static str);

fn require(holds: bool, what: &'static str) -> Result<(), Implausible> {
    if holds { Ok(()) } else { Err(Implausible(what)) }
}

fn is_time_s(time_s: i64) -> bool {
    (0..MAX_TIME_S).contains(&time_s)
}

fn is_time_ms(time_ms: i64) -> bool {
    is_time_s(time_ms.div_euclid(1000))
}

fn is_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
}

fn is_share(share: Fraction) -> bool {
    (1..=share.of).contains(&share.parts)
}

fn are_quantities(values: impl IntoIterator<Item = Option<u64>>) -> bool {
    values.into_iter().flatten().all(|value| value <= MAX_QUANTITY)
}

impl Record {
    pub fn check(&self) -> Result<(), Implausible> {
        match self {
            Self::Segment(segment) => check_segment(segment),
            Self::Job(facts) => facts.check_with_cluster(),
            Self::Node(report) => check_node(report),
            Self::Heartbeat(pulse) => {
                require(is_name(&pulse.cluster) && is_name(&pulse.node), "cluster or node name")
                    .and(require(is_time_ms(pulse.at_ms), "time"))
                    .and(require(pulse.version.as_deref().is_none_or(is_name), "version"))
                    .and(require(pulse.cards.len() <= MAX_GPUS_PER_NODE, "number of GPUs"))
                    .and(pulse.cards.iter().try_for_each(check_card_state))
            }
            Self::Fault(fault) => check_fault(fault),
            Self::OutsideProcess(process) => check_outside_process(process),
            Self::OutsideEnergy(energy) => check_outside_energy(energy),
        }
    }
}

impl Segment {
    pub fn check(&self) -> Result<(), Implausible> {
        check_segment(self)
    }
}

fn check_segment(segment: &Segment) -> Result<(), Implausible> {
    let Segment { stay, start_ms, end_ms, host, gpus, .. } = segment;
    require(is_name(&stay.cluster) && is_name(&stay.node), "cluster or node name")?;
    require([stay.seen_ms, *start_ms, *end_ms].into_iter().all(is_time_ms), "time")?;
    require(stay.slurm_start_s.is_none_or(is_time_s), "time")?;
    require(start_ms <= end_ms && segment.suspended_ms <= end_ms.abs_diff(*start_ms), "duration")?;
    let of_host = [host.cpu_ms, host.peak_memory_bytes, host.peak_without_cache_bytes];
    require(are_quantities(of_host) && are_quantities(host.input.values()), "host usage")?;
    require(gpus.len() <= MAX_GPUS_PER_NODE, "number of GPUs")?;
    require(gpus.is_sorted_by(|a, b| a.number < b.number), "order of GPUs")?;
    let is_sound = |p: &Progress| {
        Progress::is_unit(&p.unit) && p.count <= Progress::MAX_COUNT && is_time_ms(p.at_ms)
    };
    let progress = &segment.progress;
    require(progress.len() <= Progress::MAX_COUNTERS && progress.iter().all(is_sound), "progress")?;
    check_steps(&segment.steps)?;
    for gpu in gpus {
        require(
            are_quantities([gpu.gauges.and_then(|gauges| gauges.memory_bytes)]),
            "memory size",
        )?;
        require(is_share(gpu.share), "GPU share")?;
        require(are_quantities(gpu.metrics.values()), "measurement")?;
        let energy_mj = gpu.metrics.energy_mj.max(gpu.metrics.energy_estimated_mj);
        require(energy_mj <= Some(MAX_ENERGY_MJ), "energy")?;
        let times_ms = [gpu.metrics.util_ms, gpu.metrics.busy_ms].into_iter().flatten();
        require(times_ms.max() < Some(MAX_TIME_S.unsigned_abs() * 1000), "measured time")?;
        let idle = gpu.idle.unwrap_or_default();
        let idle_ms = [idle.leading_ms, idle.trailing_ms, idle.longest_ms].map(Some);
        require(are_quantities(idle_ms), "idle time")?;
        let sources = gpu.busy_sources.unwrap_or_default();
        require(are_quantities([Some(sources.spot_ms), sources.video_ms]), "measured time")?;
        gpu.device.iter().try_for_each(check_device)?;
    }
    Ok(())
}

impl Steps {
    pub fn check(&self) -> Result<(), Implausible> {
        check_steps(self)
    }
}

fn check_steps(steps: &Steps) -> Result<(), Implausible> {
    require(steps.kept.len() <= Steps::MAX_KEPT, "number of steps")?;
    for Step { name, program, start_ms, end_ms, gpus, .. } in &steps.kept {
        let fits = |name: &String| (1..=Step::MAX_NAME_BYTES).contains(&name.len());
        require(name.iter().chain(program).all(fits), "step's name")?;
        require(is_time_ms(*start_ms) && is_time_ms(*end_ms) && start_ms <= end_ms, "step's time")?;
        let is_sound = |gpu: &StepGpu| {
            Some(gpu.held_ms).max(gpu.util_ms).max(gpu.busy_ms)
                < Some(MAX_TIME_S.unsigned_abs() * 1000)
                && gpu.energy_mj <= Some(MAX_ENERGY_MJ)
                && are_quantities([gpu.peak_memory_bytes])
        };
        let is_ordered = gpus.is_sorted_by(|a, b| a.number < b.number);
        require(gpus.len() <= MAX_GPUS_PER_NODE && is_ordered, "step's GPUs")?;
        require(gpus.iter().all(is_sound), "step's measurement")?;
    }
    Ok(())
}

impl JobFacts {
    pub fn check_with_cluster(&self) -> Result<(), Implausible> {
        require(is_name(&self.cluster), "cluster name").and(self.check())
    }

    /// All but the cluster's name, which a dump may leave to be filled in.
    pub fn check(&self) -> Result<(), Implausible> {
        check_facts(self)
    }
}

fn check_facts(facts: &JobFacts) -> Result<(), Implausible> {
    let times_s = [Some(facts.start_s), facts.end_s, facts.submit_s, facts.eligible_s];
    require(times_s.into_iter().flatten().all(is_time_s) && is_time_ms(facts.observed_ms), "time")?;
    require(facts.end_s.is_none_or(|end_s| end_s >= facts.start_s), "end time")?;
    let mut durations_s = [facts.suspended_s, facts.time_limit_s].into_iter().flatten();
    require(durations_s.all(|duration_s| duration_s < MAX_TIME_S.unsigned_abs()), "duration")?;
    let summary = facts.summary.unwrap_or_default();
    require(are_quantities([facts.host_memory_bytes, summary.peak_memory_bytes]), "memory size")?;
    require(summary.mean_busy_ppm <= 1_000_000, "utilisation")?;
    let earlier = &facts.earlier;
    let is_sound = |held: &Allocation| is_time_s(held.until_s) && held.suspended_s < 1 << 32;
    require(
        earlier.iter().all(is_sound) && earlier.is_sorted_by_key(|held| held.until_s),
        "resize",
    )?;
    // A zero denominator makes the sum NaN or infinite, which fails this too.
    let total = |gpus: &[GpuCount]| gpus.iter().map(|count| count.amount.as_f64()).sum::<f64>();
    let mut lists = earlier.iter().map(|held| &held.gpus).chain([&facts.gpus]);
    require(lists.all(|gpus| total(gpus) <= MAX_GPUS_PER_JOB), "number of GPUs")
}

fn check_node(report: &NodeReport) -> Result<(), Implausible> {
    require(is_name(&report.cluster) && is_name(&report.node), "cluster or node name")?;
    require(is_time_ms(report.observed_ms), "time")?;
    require(report.gpus.len() <= MAX_GPUS_PER_NODE, "number of GPUs")?;
    report.gpus.iter().try_for_each(|item| check_device(&item.device))
}

fn check_card_state(card: &CardState) -> Result<(), Implausible> {
    require(is_name(&card.uuid), "GPU UUID")?;
    require(card.gpu_type.as_deref().is_none_or(is_name), "GPU type")?;
    require(card.faults.len() <= MAX_FAULTS_PER_CARD, "number of faults")?;
    require(card.figures.iter().all(|figures| is_time_ms(figures.at_ms)), "time")
}

fn check_span(start_ms: i64, end_ms: i64) -> Result<(), Implausible> {
    require(is_time_ms(start_ms) && is_time_ms(end_ms) && start_ms <= end_ms, "time")
}

fn check_fault(fault: &CardFault) -> Result<(), Implausible> {
    require(is_name(&fault.cluster) && is_name(&fault.node), "cluster or node name")?;
    require(is_name(&fault.uuid), "GPU UUID")?;
    require(fault.cleared.is_none_or(|cleared| is_time_ms(cleared.at_ms)), "time")?;
    check_span(fault.first_ms, fault.last_ms)
}

fn check_outside_process(process: &OutsideProcess) -> Result<(), Implausible> {
    require(is_name(&process.cluster) && is_name(&process.node), "cluster or node name")?;
    require(is_name(&process.uuid), "GPU UUID")?;
    require(process.user.as_deref().is_none_or(is_name), "user name")?;
    require(process.program.len() <= MAX_NAME_BYTES, "program name")?;
    require(are_quantities([process.memory_bytes]), "memory size")?;
    check_span(process.first_ms, process.last_ms)
}

fn check_outside_energy(energy: &OutsideEnergy) -> Result<(), Implausible> {
    require(is_name(&energy.cluster) && is_name(&energy.node), "cluster or node name")?;
    require(energy.cards.len() <= MAX_GPUS_PER_NODE, "number of GPUs")?;
    energy.cards.iter().try_for_each(|card| {
        require(is_name(&card.uuid), "GPU UUID")?;
        check_span(card.start_ms, card.end_ms)?;
        require(card.measured_ms <= card.end_ms.abs_diff(card.start_ms), "measured time")?;
        require(card.energy_mj <= MAX_ENERGY_MJ, "energy")
    })
}

fn check_device(device: &Device) -> Result<(), Implausible> {
    require(is_name(&device.uuid), "GPU UUID")?;
    let fractions = [device.card_fraction, device.compute_fraction()];
    require(fractions.into_iter().flatten().all(is_share), "MIG fraction")?;
    let is_sound =
        |cap: &PowerCap| cap.troubles.len() <= MAX_CAP_TROUBLES && cap.usual_mw != Some(0);
    require(device.power_cap.as_ref().is_none_or(is_sound), "power limit")?;
    require(are_quantities([device.memory_bytes]), "memory size")
}
