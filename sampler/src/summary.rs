//! The few lines that end a batch job's output. They hold only what this node knows.

use gpuacct_analysis::findings::{self, Rules};
use gpuacct_analysis::run::{RunDetail, RunSummary};
use gpuacct_record::{JobFacts, Status};
use gpuacct_slurm::hostlist;
use gpuacct_units::text::{self, or_unknown};
use gpuacct_units::usage::Usage;

use crate::measure::StayMeter;

const MAX_FINDINGS: usize = 3;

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
    let usages: Vec<Usage> = run.gpus().map(|gpu| gpu.usage).collect();
    if usages.is_empty() {
        return vec![];
    }
    let total: Usage = usages.iter().copied().sum();
    let amount: f64 = run.gpus().map(|gpu| gpu.whole.share.as_f64()).sum();
    let held = text::duration(meter.held_ms() as f64 / 1e3);
    let nodes = hostlist::expand(meter.stay.node_list.as_deref().unwrap_or("")).unwrap_or_default();
    let scope = match nodes.len() {
        0 | 1 => String::new(),
        count => format!(" on {}; these figures are one node's, of {count}", meter.stay.node),
    };
    let mut lines = vec![format!("job {job_id} held {} for {held}{scope}", text::gpus(amount))];

    if total.measured_ms == 0 && total.energy_mj.is_none() {
        let cause = meter.problem.as_ref().map_or(String::new(), |cause| format!(": {cause}"));
        lines.push(text::printable(&format!("its GPUs could not be measured{cause}")).into());
    } else {
        lines.push(format!(
            "efficiency {}, peak GPU memory {}, energy {}{}",
            or_unknown(total.efficiency_percent(), text::percent),
            or_unknown(total.peak_memory_bytes, |bytes| text::bytes(bytes as f64)),
            or_unknown(total.energy_joules(), text::energy),
            if total.energy_estimated_mj > 0 { " (estimate)" } else { "" },
        ));
        let each = usages
            .iter()
            .map(|usage| or_unknown(usage.efficiency_percent(), |p| format!("{p:.0}%")));
        lines.extend(
            (usages.len() > 1).then(|| format!("by GPU: {}", each.collect::<Vec<_>>().join(" "))),
        );
        let partial =
            total.coverage_percent().filter(|&percent| percent < text::FULL_COVERAGE_PERCENT);
        lines.extend(
            partial.map(|percent| {
                format!("only {} of that time was measured", text::percent(percent))
            }),
        );
    }

    for finding in findings::judge(&run, rules, &[]).into_iter().take(MAX_FINDINGS) {
        let next = finding.sbatch.map_or(String::new(), |flags| format!(" (#SBATCH {flags})"));
        let url = finding.url.map_or(String::new(), |url| format!(" See {url}"));
        let words = format!("{}: {} {}{next}{url}", finding.id, finding.message, finding.advice);
        lines.push(text::printable(&words).into());
    }
    lines.push(match nodes.len() {
        0 | 1 => format!("for more, run: gpuacct job {job_id}"),
        count => format!("for all {count} nodes, run: gpuacct job {job_id}"),
    });
    lines
}
