//! The few lines that end a batch job's output. They hold only what its first node knows.

use gpuacct_record::{GpuSegment, JobFacts, OwnPart, Status};
use gpuacct_slurm::hostlist;
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::period::Window;
use gpuacct_units::usage::Usage;

use crate::findings::{self, Rules};
use crate::run::{GpuDetail, NodeDetail, RunDetail, RunSummary};
use crate::steps::main_program;
use crate::{brief, power_cap};

/// Without suspended time.
fn held_ms(OwnPart { whole, .. }: &OwnPart) -> u64 {
    whole.end_ms.abs_diff(whole.start_ms).saturating_sub(whole.suspended_ms)
}

/// The run as far as one node knows it.
pub fn as_run(part: &OwnPart) -> RunDetail {
    let whole = part.whole.clone();
    let stay = whole.stay;
    let gpu = |whole: GpuSegment| GpuDetail {
        node: stay.node.clone(),
        usage: Usage::of_gpu(&whole.metrics, whole.share, held_ms(part)),
        whole,
    };
    let program = main_program(&whole.steps.kept).map(|main| main.name.into());
    let node = NodeDetail {
        steps: whole.steps,
        node: stay.node.clone(),
        status: whole.status,
        host: whole.host,
        problem: whole.problem,
        gpus: whole.gpus.into_iter().map(gpu).collect(),
        progress: whole.progress,
        node_size: whole.node_size,
        span: Window { start_ms: whole.start_ms, end_ms: whole.end_ms },
    };
    let from_prolog = JobFacts {
        user: stay.user,
        account: stay.account,
        partition: stay.partition,
        node_list: stay.node_list,
        ..JobFacts::default()
    };
    let mut job = part.facts.clone().unwrap_or_default().merge(from_prolog);
    job.suspended_s = Some(whole.suspended_ms / 1000);
    let usage = Some(node.gpus.iter().map(|gpu| gpu.usage).sum());
    if job.node_list.as_deref().is_some_and(|list| list != stay.node) {
        // So that the other nodes are missed, and nothing is said of the job as a whole.
        job.gpus.clear();
    }
    let summary =
        RunSummary { job, span: node.span, status: Status::Ended, usage, cost: None, program };
    RunDetail {
        summary,
        nodes: vec![node],
        unreported: vec![],
        findings: vec![],
        reclaims: vec![],
        credits: vec![],
    }
}

/// The lines of the summary.
pub fn lines(part: &OwnPart, rules: &Rules) -> Vec<String> {
    let run = as_run(part);
    let (stay, job) = (&part.whole.stay, &run.summary.job);
    let job_id = &JobId::new(stay.job_id, job.array, job.het).to_string();
    if run.gpus().next().is_none() {
        return vec![];
    }
    let nodes = hostlist::expand(stay.node_list.as_deref().unwrap_or("")).unwrap_or_default();
    let scope = match nodes.len() {
        0 | 1 => String::new(),
        count => format!(" on {}; these figures are one node's, of {count}", stay.node),
    };
    let mut lines = vec![brief::held(&run, job_id, held_ms(part) as f64 / 1e3) + &scope];
    lines.extend(brief::figures(&run));
    lines.extend(power_cap::lines(&run));
    lines.extend(brief::advice(&findings::judge(&run, rules, &findings::Site::default())));
    lines.push(match nodes.len() {
        0 | 1 => format!("for more, run: gpuacct job {job_id}"),
        count => format!("for all {count} nodes, run: gpuacct job {job_id}"),
    });
    lines
}
