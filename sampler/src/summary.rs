//! The few lines that end a batch job's output. They hold only what this node knows.

use gpuacct_analysis::hostlist;
use gpuacct_analysis::text::{self, or_unknown};
use gpuacct_analysis::usage::Usage;

use crate::measure::StayMeter;

/// `job_id` is as the user would type it.
pub fn lines(meter: &StayMeter, job_id: &str) -> Vec<String> {
    let gpus: Vec<_> = meter.gpus.iter().filter(|gpu| !gpu.provisional).collect();
    if gpus.is_empty() {
        return vec![];
    }
    let usages: Vec<Usage> = gpus.iter().map(|gpu| meter.usage_of(gpu)).collect();
    let total: Usage = usages.iter().copied().sum();
    let amount: f64 = gpus.iter().map(|gpu| gpu.binding.share.as_f64()).sum();
    let held = text::duration(meter.held_ms() as f64 / 1e3);
    let mut lines = vec![format!("job {job_id} held {} for {held}", text::gpus(amount))];

    if total.measured_ms == 0 && total.energy_mj.is_none() {
        lines.push("its GPUs could not be measured".into());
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

    let nodes = hostlist::expand(meter.stay.node_list.as_deref().unwrap_or("")).unwrap_or_default();
    lines.push(match nodes.len() {
        0 | 1 => format!("for more, run: gpuacct job {job_id}"),
        count => format!(
            "this covers this node only ({}); for all {count}, run: gpuacct job {job_id}",
            meter.stay.node
        ),
    });
    lines
}
