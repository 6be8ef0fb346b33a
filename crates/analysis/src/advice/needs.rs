//! The most that some runs have used.

use std::collections::{BTreeMap, BTreeSet};

use gpuacct_slurm::hostlist;
use serde::{Deserialize, Serialize};

use crate::findings::{Rules, working_gpus};
use crate::run::{NodeDetail, RunDetail, RunSummary};

/// The greatest of some values, which is unknown if any of them is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peak {
    greatest: Option<u64>,
    has_gap: bool,
}

impl Peak {
    fn add(&mut self, value: Option<u64>) {
        self.greatest = self.greatest.max(value);
        self.has_gap |= value.is_none();
    }

    pub fn get(self) -> Option<u64> {
        self.greatest.filter(|_| !self.has_gap)
    }
}

/// The peaks are of the runs that completed. One that failed may not have reached its heavy part.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Needs {
    /// The runs that are over, however they ended.
    pub runs: u64,
    pub completed: u64,
    pub timed_out: u64,
    pub out_of_memory: u64,
    /// A requeued job's attempts are added up, since each may have gone on from a checkpoint.
    pub run_time_ms: Peak,
    /// For how long a run has gone on that is not over.
    pub running_ms: u64,
    pub nodes: Peak,
    pub gpu_types: BTreeSet<String>,
    pub held_gpus: Peak,
    pub working_gpus: Peak,
    pub working_gpus_on_node: Peak,
    pub gpu_memory_bytes: Peak,
    /// These four are of one node. The first is a mean over the run, in thousandths of a CPU.
    pub busy_millicpus: Peak,
    pub held_cpus: Peak,
    pub memory_bytes: Peak,
    pub held_memory_bytes: Peak,
    /// The memory of the smallest node, where nodes have told it.
    pub node_memory_bytes: Option<u64>,
    /// The number and time of each job's attempts that were cut short.
    #[serde(skip)]
    attempts: BTreeMap<u32, (u32, u64)>,
}

impl Needs {
    /// Adds a run. Runs must come in the order in which they started.
    pub fn add(&mut self, run: &RunDetail, rules: &Rules) {
        let Some(elapsed_ms) = self.add_summary(&run.summary) else { return };
        let job = &run.summary.job;
        // After a resize, only its last allocation is known.
        let working = working_gpus(run, rules).filter(|_| job.earlier.is_empty());
        self.working_gpus.add(working.as_ref().map(|counts| counts.iter().sum()));
        self.working_gpus_on_node.add(working.and_then(|counts| counts.into_iter().max()));
        self.gpu_memory_bytes.add(run.summary.usage.and_then(|usage| usage.peak_memory_bytes));
        self.gpu_types.extend(run.gpus().filter_map(|gpu| gpu.whole.gpu_type.clone()));

        // A node without a GPU of the job reports nothing.
        let has_all_nodes =
            run.is_complete() && node_count(&run.summary) <= Some(run.nodes.len() as u64);
        let most = |part: &dyn Fn(&NodeDetail) -> Option<u64>| {
            let all = run.nodes.iter().map(part).collect::<Option<Vec<_>>>()?;
            all.into_iter().max().filter(|_| has_all_nodes)
        };
        self.busy_millicpus.add(most(&|node| {
            Some(node.host.cpu_ms?.saturating_mul(1000).div_ceil(elapsed_ms.max(1)))
        }));
        self.memory_bytes
            .add(most(&|node| node.host.needed_memory_bytes().filter(|&bytes| bytes > 0)));
        let sizes = run.nodes.iter().filter_map(|node| node.node_size?.memory_bytes);
        self.node_memory_bytes = sizes.chain(self.node_memory_bytes).min();
    }

    /// Adds a run of which only Slurm's facts have been loaded.
    pub fn add_unmeasured(&mut self, run: &RunSummary) {
        if self.add_summary(run).is_some() {
            for peak in [
                &mut self.working_gpus,
                &mut self.working_gpus_on_node,
                &mut self.gpu_memory_bytes,
                &mut self.busy_millicpus,
                &mut self.memory_bytes,
            ] {
                peak.add(None);
            }
        }
    }

    /// Returns the run's time, if it completed.
    fn add_summary(&mut self, run: &RunSummary) -> Option<u64> {
        let job = &run.job;
        let elapsed_ms = (run.elapsed_seconds() * 1e3).ceil() as u64;
        if !run.status.is_over() {
            self.running_ms = self.running_ms.max(elapsed_ms);
            return None;
        }
        self.runs += 1;
        self.timed_out += u64::from(run.state() == Some("TIMEOUT"));
        self.out_of_memory += u64::from(run.state() == Some("OUT_OF_MEMORY"));
        let (earlier, earlier_ms) = self.attempts.remove(&job.job_id).unwrap_or_default();
        if run.state() != Some("COMPLETED") {
            self.attempts.insert(job.job_id, (earlier + 1, earlier_ms + elapsed_ms));
            return None;
        }
        self.completed += 1;
        let has_all_attempts = job.restart_count.unwrap_or(0) <= earlier;
        self.run_time_ms.add(has_all_attempts.then_some(earlier_ms + elapsed_ms));
        let nodes = node_count(run);
        let for_one = |all: Option<u64>| Some(all?.div_ceil(nodes?));
        self.nodes.add(nodes);
        self.held_cpus.add(for_one(job.cpus.map(Into::into)));
        self.held_memory_bytes.add(for_one(job.host_memory_bytes));
        let gpus = job.gpus.iter().map(|count| count.amount.as_f64().ceil() as u64);
        self.held_gpus.add(gpus.reduce(u64::saturating_add));
        self.gpu_types.extend(job.gpus.iter().filter_map(|count| count.gpu_type.clone()));
        Some(elapsed_ms)
    }
}

pub(super) fn node_count(run: &RunSummary) -> Option<u64> {
    let nodes = hostlist::expand(run.job.node_list.as_deref()?).ok()?;
    Some(nodes.len() as u64).filter(|&count| count > 0)
}
