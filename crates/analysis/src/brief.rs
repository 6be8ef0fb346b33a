//! A run in a few lines of text, for the end of a batch job's output, an `srun` or an `salloc`.

use gpuacct_units::text::{self, or_unknown};
use gpuacct_units::usage::Usage;

use crate::findings::Finding;
use crate::run::RunDetail;

const MAX_FINDINGS: usize = 3;
/// With more GPUs than this, their figures do not fit on a line.
const MAX_LISTED_GPUS: usize = 64;

/// What the run held, and for how long. `job_id` is as the user would type it.
pub fn held(run: &RunDetail, job_id: &str, held_seconds: f64) -> String {
    let amount: f64 = run.gpus().map(|gpu| gpu.whole.share.as_f64()).sum();
    format!("job {job_id} held {} for {}", text::gpus(amount), text::duration(held_seconds))
}

/// The main figures, or why there are none.
pub fn figures(run: &RunDetail) -> Vec<String> {
    let usages: Vec<Usage> = run.gpus().map(|gpu| gpu.usage).collect();
    let total: Usage = usages.iter().copied().sum();
    if total.measured_ms == 0 && total.energy_mj.is_none() {
        let problem = run.nodes.iter().find_map(|node| node.problem.as_ref());
        let cause = problem.map_or(String::new(), |cause| format!(": {cause}"));
        return vec![text::printable(&format!("its GPUs could not be measured{cause}")).into()];
    }
    let mut lines = vec![format!(
        "efficiency {}, peak GPU memory {}, energy {}{}",
        or_unknown(total.efficiency_percent(), text::percent),
        or_unknown(total.peak_memory_bytes, |bytes| text::bytes(bytes as f64)),
        or_unknown(total.energy_text(), |words| words),
        if total.energy_estimated_mj > 0 { " (estimate)" } else { "" },
    )];
    if (2..=MAX_LISTED_GPUS).contains(&usages.len()) {
        let each = usages
            .iter()
            .map(|usage| or_unknown(usage.efficiency_percent(), |p| format!("{p:.0}%")));
        lines.push(format!("by GPU: {}", each.collect::<Vec<_>>().join(" ")));
    }
    lines.extend(total.coverage_text());
    lines
}

/// A line for each of the first findings.
pub fn advice(findings: &[Finding]) -> Vec<String> {
    let line = |finding: &Finding| {
        let next = finding.sbatch.as_ref().map_or(String::new(), |it| format!(" (#SBATCH {it})"));
        let url = finding.url.as_ref().map_or(String::new(), |url| format!(" See {url}"));
        let words = format!("{}: {} {}{next}{url}", finding.id, finding.message, finding.advice);
        text::printable(&words).into()
    };
    findings.iter().take(MAX_FINDINGS).map(line).collect()
}
