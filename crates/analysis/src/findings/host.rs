//! The CPUs and host memory that a job took with its GPUs.

use gpuacct_record::NodeSize;

use super::case::Case;
use super::finding::{Finding, Severity};
use super::id::Id;
use super::margins::Threshold;
use crate::run::{NodeDetail, RunDetail};
use gpuacct_units::text;
use gpuacct_units::usage::percent;

const GIB: u64 = 1 << 30;
/// Less than this to spare is not worth a word.
const MIN_SPARE_CPUS: u64 = 4;
const MIN_SPARE_BYTES: u64 = 4 * GIB;
/// A mean hides busy phases, and a sampled peak a short one.
const HEADROOM: u64 = 2;

/// What a job has taken all of, on every one of its nodes.
struct Exhausted {
    cpus: bool,
    memory: bool,
}

impl Exhausted {
    /// None unless the job has exhausted something, and holds only whole GPUs.
    fn by(run: &RunDetail) -> Option<Self> {
        let job = &run.summary.job;
        let sum = |part: fn(NodeSize) -> Option<u64>| {
            run.nodes.iter().map(|node| part(node.node_size?)).sum::<Option<u64>>()
        };
        let cpus = sum(|size| size.cpus.map(Into::into)).zip(job.cpus);
        let memory = sum(|size| size.memory_bytes).zip(job.host_memory_bytes);
        let found = Self {
            cpus: cpus.is_some_and(|(all, held)| u64::from(held) >= all),
            memory: memory.is_some_and(|(all, held)| held >= all),
        };
        let is_plain = job.earlier.is_empty()
            && run.is_complete()
            && run.gpus().all(|gpu| gpu.whole.share.of == 1);
        (is_plain && (found.cpus || found.memory)).then_some(found)
    }
}

/// For each node of a run, how many of its other GPUs no job could get.
pub fn stranded_gpus(run: &RunDetail) -> Vec<(&NodeDetail, u64)> {
    let others =
        |node: &NodeDetail| u64::from(node.node_size?.gpus).checked_sub(node.gpus.len() as u64);
    // A node that has not yet told which GPUs are the job's would seem to have them all to spare.
    let nodes = run.nodes.iter().filter(|node| !node.gpus.is_empty());
    let stranded = nodes.filter_map(|node| Some((node, others(node).filter(|&count| count > 0)?)));
    Exhausted::by(run).map_or(vec![], |_| stranded.collect())
}

/// Whether it holds its nodes whole. With `--exclusive` it does, however few GPUs it asked for.
pub fn may_be_exclusive(run: &RunDetail) -> bool {
    Exhausted::by(run).is_some_and(|it| it.cpus) && stranded_gpus(run).is_empty()
}

pub fn stranding(case: &Case) -> Option<Finding> {
    let Exhausted { cpus, memory } = Exhausted::by(case.run)?;
    let stranded = stranded_gpus(case.run);
    let count: u64 = stranded.iter().map(|(_, count)| count).sum();
    let (node, _) = stranded.first()?;
    let size = node.node_size?;
    let places: Vec<_> = stranded.iter().map(|(node, _)| node.node.clone()).collect();
    let what = match (cpus, memory) {
        (true, true) => "CPUs and memory",
        (true, false) => "CPUs",
        _ => "memory",
    };
    let message = format!(
        "It took all the {what} of {}, so no other job could use the {} there.",
        text::some_of(&places),
        text::count(count as usize, "other GPU")
    );
    // An even share of the node is always less than all of it.
    let gpus = u64::from(size.gpus);
    let fair_cpus =
        size.cpus.filter(|_| cpus).map(|all| u64::from(all) / gpus).filter(|&it| it > 0);
    let fair_mib = size.memory_bytes.filter(|_| memory).map(|all| (all / gpus) >> 20);
    let flags = [
        fair_cpus.map(|it| format!("--cpus-per-gpu={it}")),
        fair_mib.map(|it| format!("--mem-per-gpu={it}M")),
    ];
    let sbatch = flags.into_iter().flatten().reduce(|a, b| format!("{a} {b}"));
    let advice = "Ask for no more than your GPUs' share of the node, without --exclusive. If the job needs it all, use the other GPUs too.";
    let finding = Finding::new(Id::StrandedGpus, count * case.elapsed_ms(), message, advice)
        .with([("stranded_gpus", Some(count as f64))]);
    Some(Finding { places, sbatch, ..finding })
}

/// More CPUs for each GPU: twice as many, or as many as its nodes have without stranding a GPU.
/// None if it has those already.
pub fn more_cpus_per_gpu(case: &Case, cpus: u32) -> Option<u64> {
    let (cpus, gpus) = (u64::from(cpus), case.advised_gpus());
    let most = |node: &NodeDetail| {
        let (size, held) = (node.node_size?, node.gpus.len() as u64);
        let others = u64::from(size.gpus).saturating_sub(held);
        u64::from(size.cpus?).saturating_sub(others).checked_div(held.min(gpus))
    };
    let per_gpu = case.run.nodes.iter().filter_map(most).fold((2 * cpus).div_ceil(gpus), u64::min);
    (per_gpu * gpus > cpus).then_some(per_gpu)
}

/// Only for a job that ran its course. One that failed may not have reached its heavy part.
pub fn excess(case: &Case) -> Vec<Finding> {
    let has_run_its_course = matches!(case.run.summary.state(), Some("COMPLETED" | "TIMEOUT"));
    let found = [too_many_cpus(case), too_much_memory(case)].into_iter().flatten();
    found
        .filter(|_| has_run_its_course)
        .map(|it| Finding { severity: Severity::Note, ..it })
        .collect()
}

fn too_many_cpus(case: &Case) -> Option<Finding> {
    let cpus = u64::from(case.run.summary.job.cpus?);
    let used_percent =
        case.run.cpu_percent().filter(|&it| case.is_below(it, Threshold::LowHost))?;
    let used = used_percent / 100.0 * cpus as f64;
    let gpus = case.advised_gpus();
    let per_gpu = (HEADROOM * used.ceil().max(1.0) as u64).div_ceil(gpus).max(HEADROOM);
    let message = format!("It kept {used:.1} of its {cpus} CPUs busy, on average.");
    let advice =
        "Ask for fewer CPUs, which leaves them to other jobs and lets this one start sooner.";
    let finding = Finding::new(Id::TooManyCpus, 0, message, advice)
        .with([("cpu_percent", Some(used_percent)), ("cpus", Some(cpus as f64))]);
    let sbatch = Some(format!("--cpus-per-gpu={per_gpu}"));
    (per_gpu * gpus + MIN_SPARE_CPUS <= cpus).then_some(Finding { sbatch, ..finding })
}

fn too_much_memory(case: &Case) -> Option<Finding> {
    let run = case.run;
    let asked_bytes =
        run.summary.job.host_memory_bytes.filter(|_| run.summary.job.earlier.is_empty())?;
    // Where Slurm does not count memory, the job has asked for none.
    if run.nodes.iter().any(|node| node.node_size.is_some_and(|size| size.memory_bytes.is_none())) {
        return None;
    }
    let used_bytes = run.host().needed_memory_bytes()?;
    let used_percent =
        percent(used_bytes, asked_bytes).filter(|&it| case.is_below(it, Threshold::LowHost))?;
    let most_bytes = run.nodes.iter().filter_map(|node| node.host.needed_memory_bytes()).max()?;
    let node_gib = (HEADROOM * most_bytes).div_ceil(GIB).max(1);
    let [used, asked] = [used_bytes, asked_bytes].map(|bytes| text::bytes(bytes as f64));
    let mut message = format!("It used at most {used} of its {asked} of host memory");
    let mut advice =
        "Ask for less memory, which leaves it to other jobs and lets this one start sooner."
            .to_owned();
    if run.host().peak_memory_bytes > Some(HEADROOM * used_bytes) {
        message += ", apart from the page cache";
        advice += " If it reads the same files again and again, add room for them.";
    }
    message += ".";
    let finding = Finding::new(Id::TooMuchMemory, 0, message, advice).with([
        ("peak_host_memory_percent", Some(used_percent)),
        ("host_memory_bytes", Some(asked_bytes as f64)),
    ]);
    let sbatch = Some(format!("--mem={node_gib}G"));
    (node_gib * GIB * run.nodes.len() as u64 + MIN_SPARE_BYTES <= asked_bytes)
        .then_some(Finding { sbatch, ..finding })
}
