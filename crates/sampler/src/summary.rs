//! The few lines that end a batch job's output. They hold only what this node knows.

use gpuacct_analysis::brief;
use gpuacct_analysis::findings::{self, Rules};
use gpuacct_analysis::run::{RunDetail, RunSummary};
use gpuacct_record::{JobFacts, Status};
use gpuacct_slurm::hostlist;

use crate::measure::StayMeter;

/// The run as far as this node knows it. `facts` are the latest that Slurm has said.
pub fn own_part(meter: &StayMeter, facts: Option<&JobFacts>) -> RunDetail {
    let node = meter.detail();
    let stay = meter.stay.clone();
    let from_prolog = JobFacts {
        user: stay.user,
        account: stay.account,
        partition: stay.partition,
        node_list: stay.node_list,
        ..JobFacts::default()
    };
    let mut job = facts.cloned().unwrap_or_default().merge(from_prolog);
    job.suspended_s = Some((node.span.length_ms() - meter.held_ms()) / 1000);
    let usage = Some(node.gpus.iter().map(|gpu| gpu.usage).sum());
    if job.node_list.as_deref().is_some_and(|list| list != stay.node) {
        // So that the other nodes are missed, and nothing is said of the job as a whole.
        job.gpus.clear();
    }
    let summary = RunSummary { job, span: node.span, status: Status::Ended, usage, cost: None };
    RunDetail { summary, nodes: vec![node], unreported: vec![], findings: vec![], reclaims: vec![] }
}

/// The lines of the summary. `job_id` is as the user would type it.
pub fn lines(
    meter: &StayMeter,
    facts: Option<&JobFacts>,
    job_id: &str,
    rules: &Rules,
) -> Vec<String> {
    let run = own_part(meter, facts);
    if run.gpus().next().is_none() {
        return vec![];
    }
    let nodes = hostlist::expand(meter.stay.node_list.as_deref().unwrap_or("")).unwrap_or_default();
    let scope = match nodes.len() {
        0 | 1 => String::new(),
        count => format!(" on {}; these figures are one node's, of {count}", meter.stay.node),
    };
    let mut lines = vec![brief::held(&run, job_id, meter.held_ms() as f64 / 1e3) + &scope];
    lines.extend(brief::figures(&run));
    lines.extend(brief::advice(&findings::judge(&run, rules, &[])));
    lines.push(match nodes.len() {
        0 | 1 => format!("for more, run: gpuacct job {job_id}"),
        count => format!("for all {count} nodes, run: gpuacct job {job_id}"),
    });
    lines
}
