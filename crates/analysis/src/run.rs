//! One run of a job, as reports show it.

use std::collections::BTreeSet;

use gpuacct_record::{
    GpuSegment, HostUsage, IdleStretches, InputUsage, JobFacts, Metrics, NodeSize, Progress,
    Segment, Status, Steps,
};
use serde::{Deserialize, Serialize};

use crate::findings::Finding;
use crate::ledger::{self, Entry};
use crate::reclaim::Event;
use gpuacct_billing::credit::JobCredit;
use gpuacct_billing::price::Cost;
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::period::Window;
use gpuacct_units::usage::{Usage, percent};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunSummary {
    /// Slurm's word, with its blanks filled from what the nodes knew.
    pub job: JobFacts,
    /// Up to the latest data, if the run has not ended.
    pub span: Window,
    pub status: Status,
    /// Clipped to the window asked for. None if no GPU of the run is known.
    pub usage: Option<Usage>,
    /// None unless all of the usage has a rate.
    pub cost: Option<Cost>,
    /// The program that it counts under.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
}

/// A run's time without that in which it was suspended.
pub fn elapsed_ms(span: Window, suspended_s: Option<u64>) -> u64 {
    span.length_ms().saturating_sub(suspended_s.unwrap_or(0) * 1000)
}

impl RunSummary {
    pub fn id(&self) -> JobId {
        JobId::new(self.job.job_id, self.job.array, self.job.het)
    }

    /// Counts from 1.
    pub fn attempt(&self) -> Option<u32> {
        self.job.restart_count.map(|restarts| restarts.saturating_add(1))
    }

    /// Whether two runs with one id are no attempts of one job, since Slurm has given the id out again.
    pub fn is_of_other_job_than(&self, other: &Self) -> bool {
        let later = if self.span.start_ms > other.span.start_ms { self } else { other };
        let users = self.job.user.as_ref().zip(other.job.user.as_ref());
        later.attempt() == Some(1) || users.is_some_and(|(a, b)| a != b)
    }

    /// Unknown for a run that is over, until Slurm has said how it ended.
    pub fn state(&self) -> Option<&str> {
        self.job.state.as_deref().or(match self.status {
            Status::Running => Some("RUNNING"),
            Status::Suspended => Some("SUSPENDED"),
            Status::Ended | Status::Lost => None,
        })
    }

    pub fn end_ms(&self) -> Option<i64> {
        self.status.is_over().then_some(self.span.end_ms)
    }

    /// Without suspended time, like sacct's `Elapsed`.
    pub fn elapsed_seconds(&self) -> f64 {
        elapsed_ms(self.span, self.job.suspended_s) as f64 / 1e3
    }

    /// From when the job could first have started.
    pub fn queue_wait_seconds(&self) -> Option<u64> {
        let ready_s = self.job.eligible_s.or(self.job.submit_s)?;
        (self.job.start_s - ready_s).try_into().ok()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunDetail {
    pub summary: RunSummary,
    pub nodes: Vec<NodeDetail>,
    /// GPUs that Slurm allocated and no node reported.
    pub unreported: Vec<Entry>,
    pub findings: Vec<Finding>,
    /// What `gpuacct reclaim` has done about it, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reclaims: Vec<Event>,
    /// Its refunds and transfers. Only the lookup of a job fills them in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub credits: Vec<JobCredit>,
}

impl RunDetail {
    pub fn gpus(&self) -> impl Iterator<Item = &GpuDetail> {
        self.nodes.iter().flat_map(|node| &node.gpus)
    }

    /// Of all its GPUs together.
    pub fn metrics(&self) -> Metrics {
        let mut total = Metrics::default();
        for gpu in self.gpus() {
            total.absorb(&gpu.whole.metrics);
        }
        total
    }

    /// Identifies the run on one node. It uses the time at which the node first saw the run, because
    /// the run's own start can be corrected later.
    pub fn stay_id(&self, node: &str) -> String {
        let job = &self.summary.job;
        let own = self.nodes.iter().find(|known| known.node == node);
        format!("{} {} {node} {}", job.cluster, job.job_id, own.map_or(0, |own| own.span.start_ms))
    }

    pub fn unreported_nodes(&self) -> Vec<&str> {
        let nodes: BTreeSet<_> = self.unreported.iter().filter_map(|e| e.node.as_deref()).collect();
        nodes.into_iter().collect()
    }

    /// Whether every node of the job is here.
    pub fn is_complete(&self) -> bool {
        let listed = self
            .summary
            .job
            .node_list
            .as_deref()
            .and_then(|list| gpuacct_slurm::hostlist::expand(list).ok());
        // Without Slurm's count of GPUs, a silent node shows only in the list.
        let lacks_nodes = self.summary.job.gpus.is_empty()
            && listed.is_some_and(|nodes| nodes.len() > self.nodes.len());
        !self.nodes.is_empty() && self.unreported.is_empty() && !lacks_nodes
    }

    /// How busy its CPUs were. It is unknown after a resize, since only their last number is kept.
    pub fn cpu_percent(&self) -> Option<f64> {
        if !self.summary.job.earlier.is_empty() {
            return None;
        }
        let elapsed_ms = (self.summary.elapsed_seconds() * 1e3) as u64;
        percent(self.host().cpu_ms?, elapsed_ms.saturating_mul(self.summary.job.cpus?.into()))
    }

    /// Summed over the nodes, and unknown unless every node knows it. The wait for storage is the
    /// longest, since one node that waits holds up the others.
    pub fn host(&self) -> HostUsage {
        let complete = self.is_complete();
        let sum = |part: fn(&HostUsage) -> Option<u64>| {
            let add = |sum: u64, node: &NodeDetail| Some(sum.saturating_add(part(&node.host)?));
            self.nodes.iter().try_fold(0, add).filter(|_| complete)
        };
        let waits = self.nodes.iter().map(|node| node.host.input.storage_wait_ms_per_s);
        let all_tell = sum(|h| h.input.storage_wait_ms_per_s).is_some();
        HostUsage {
            cpu_ms: sum(|h| h.cpu_ms),
            peak_memory_bytes: sum(|h| h.peak_memory_bytes),
            peak_without_cache_bytes: sum(|h| h.peak_without_cache_bytes),
            input: InputUsage {
                cpu_ms_per_s: sum(|h| h.input.cpu_ms_per_s),
                storage_wait_ms_per_s: waits.max().flatten().filter(|_| all_tell),
                storage_bytes_per_s: sum(|h| h.input.storage_bytes_per_s),
                read_bytes_per_s: sum(|h| h.input.read_bytes_per_s),
            },
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeDetail {
    pub node: String,
    pub status: Status,
    pub host: HostUsage,
    pub problem: Option<String>,
    pub gpus: Vec<GpuDetail>,
    pub progress: Vec<Progress>,
    /// The times of its first and latest data.
    pub span: Window,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_size: Option<NodeSize>,
    /// As the node reported them, one stay after another. [`RunDetail::steps`] merges them.
    #[serde(default, skip_serializing_if = "Steps::is_empty")]
    pub steps: Steps,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuDetail {
    pub node: String,
    /// All its segments as one.
    pub whole: GpuSegment,
    pub usage: Usage,
}

impl GpuDetail {
    pub fn place(&self) -> String {
        format!("{} GPU {}", self.node, self.whole.number)
    }

    pub fn peak_memory_bytes(&self) -> Option<u64> {
        self.usage.peak_memory_bytes
    }

    /// The node counts a suspension that it did not notice as idle. The usage does not, so it
    /// bounds the stretches.
    pub fn idle(&self) -> Option<IdleStretches> {
        let share = self.whole.share;
        let idle = self.whole.idle?;
        let most_ms =
            gpuacct_record::portion(self.usage.idle_ms, share.of.into(), share.parts.into());
        let [leading_ms, trailing_ms, longest_ms] =
            [idle.leading_ms, idle.trailing_ms, idle.longest_ms].map(|ms| ms.min(most_ms));
        Some(IdleStretches { leading_ms, trailing_ms, longest_ms })
    }
}

/// Turns the percentages of a whole card that a node records into percentages of what was held.
fn relate_to_share(gpu: &mut GpuSegment) {
    let share = gpu.share;
    let points = gpu.timeline.iter_mut().flat_map(|timeline| &mut timeline.points);
    let percents = points.flat_map(|point| [&mut point.busy_percent, &mut point.peak_busy_percent]);
    for percent in percents.chain(gpu.gauges.iter_mut().map(|now| &mut now.busy_percent)).flatten()
    {
        *percent = gpuacct_record::portion((*percent).into(), share.of.into(), share.parts.into())
            .min(100) as u8;
    }
}

impl NodeDetail {
    /// From one node's segments of a run, in order.
    pub fn new(segments: &[Segment], facts: Option<&JobFacts>) -> Option<Self> {
        let last = segments.last()?;
        let entries = ledger::settle_node(segments, facts);
        let mut gpus: Vec<GpuDetail> = Vec::new();
        for part in segments.iter().flat_map(|segment| &segment.gpus) {
            let mut whole = part.clone();
            if let Some(known) = gpus.iter_mut().find(|gpu| gpu.whole.number == part.number) {
                whole.metrics.absorb(&known.whole.metrics);
                whole.xids.splice(..0, known.whole.xids.drain(..));
                known.whole = whole;
            } else {
                let own = entries.iter().filter(|entry| entry.gpu_number == Some(part.number));
                gpus.push(GpuDetail {
                    node: last.stay.node.clone(),
                    whole,
                    usage: own.map(|entry| entry.usage).sum(),
                });
            }
        }
        gpus.sort_by_key(|gpu| gpu.whole.number);
        for gpu in &mut gpus {
            relate_to_share(&mut gpu.whole);
        }
        let mut steps = Steps::default();
        let stays = segments.chunk_by(|a, b| a.stay.seen_ms == b.stay.seen_ms);
        for latest in stays.filter_map(<[_]>::last) {
            steps.kept.extend_from_slice(&latest.steps.kept);
            steps.omitted = steps.omitted.saturating_add(latest.steps.omitted);
        }
        Some(Self {
            steps,
            node: last.stay.node.clone(),
            status: last.status,
            host: last.host,
            problem: last.problem.clone(),
            progress: last.progress.clone(),
            node_size: last.node_size,
            span: Window { start_ms: segments[0].start_ms, end_ms: last.end_ms },
            gpus,
        })
    }
}
