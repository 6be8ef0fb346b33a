//! A run's figures as a jobstats summary, from which other tools draw their own findings.

use std::collections::{BTreeMap, BTreeSet};

use gpuacct_record::Fraction;
use gpuacct_slurm::sacct::jobstats::{NodeStats, Stats};

use super::case::{Case, Rated};
use super::rules::Rules;
use crate::run::{NodeDetail, RunDetail};

/// None unless the run is over, and all of its GPUs were measured. The summary's readers take a
/// missing figure for zero, and cannot tell of a shared card, a resize or a hardware fault.
pub fn jobstats(run: &RunDetail, rules: &Rules) -> Option<Stats> {
    let (case, job) = (Case::new(run, rules), &run.summary.job);
    let is_fit = case.is_whole
        && !case.has_failed_hardware()
        && job.earlier.is_empty()
        && run.gpus().next().is_some()
        && run.nodes.iter().all(|node| node.status.is_over());
    if !is_fit {
        return None;
    }
    let mut nodes = BTreeMap::new();
    for node in &run.nodes {
        let mut stats = of_gpus(node)?;
        // Slurm's counts are of the whole job, so one of several nodes has none.
        if run.nodes.len() == 1 {
            stats.total_time = node.host.cpu_ms.map(|ms| ms as f64 / 1e3);
            stats.cpus = stats.total_time.and(job.cpus);
            stats.total_memory = job.host_memory_bytes.filter(|&bytes| bytes > 0);
        }
        nodes.insert(node.node.clone(), stats);
    }
    Some(Stats { gpus: run.gpus().count(), total_time: job.end_s? - job.start_s, nodes })
}

fn of_gpus(node: &NodeDetail) -> Option<NodeStats> {
    let minors = Vec::from_iter(node.gpus.iter().filter_map(|it| it.whole.device.as_ref()?.minor));
    // MIG instances have their card's minor, so they go by Slurm's numbers.
    let are_distinct = BTreeSet::from_iter(&minors).len() == node.gpus.len();
    let mut stats = NodeStats::default();
    for (at, gpu) in node.gpus.iter().enumerate() {
        if gpu.whole.share != Fraction::ONE {
            return None;
        }
        let key = if are_distinct { minors[at] } else { gpu.whole.number };
        let total_bytes = gpu.whole.device.as_ref()?.memory_bytes.filter(|&bytes| bytes > 0)?;
        let percent = (gpu.usage.efficiency_percent()? * 10.0).round() / 10.0;
        // Exactly zero means unused.
        let is_unused = Rated { usage: gpu.usage, gpu: Some(gpu) }.never_worked();
        stats.gpu_utilization.insert(key, if is_unused { 0.0 } else { percent.max(0.1) });
        stats.gpu_used_memory.insert(key, gpu.peak_memory_bytes()?);
        stats.gpu_total_memory.insert(key, total_bytes);
    }
    Some(stats)
}
