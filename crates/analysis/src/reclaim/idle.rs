//! When a running job is idle. `notify` and `reclaim` both go by this.

use gpuacct_record::Status;

use super::event::{Event, Evidence};
use super::spared::Spared;
use crate::run::{GpuDetail, NodeDetail, RunDetail};

/// For how long every GPU on every node has been quiet, as of the stored data.
///
/// Each node gives a length of time, so the nodes' clocks need not agree.
pub fn idleness(run: &RunDetail) -> Result<Evidence, Spared> {
    let job = &run.summary.job;
    let listed =
        job.node_list.as_deref().and_then(|list| gpuacct_slurm::hostlist::expand(list).ok());
    let has_data =
        |name: &String| run.nodes.iter().any(|node| node.node == *name && !node.gpus.is_empty());
    let mut statuses = run.nodes.iter().map(|node| node.status).chain([run.summary.status]);
    if !run.is_complete()
        || !listed.is_some_and(|names| !names.is_empty() && names.iter().all(has_data))
    {
        return Err(Spared::Unmeasured);
    } else if run.gpus().any(|gpu| gpu.whole.has_fault()) {
        return Err(Spared::HardwareFault);
    } else if statuses.any(|status| status != Status::Running) {
        return Err(Spared::NotRunning);
    } else if run.gpus().any(|gpu| quiet_ms(gpu) == Some(0)) {
        return Err(Spared::Working);
    }
    // None is less than any number, so one GPU that is unknown makes the result unknown.
    let idle_ms = run.gpus().map(quiet_ms).min().flatten().ok_or(Spared::Unmeasured)?;
    let measured_ms = run.nodes.iter().map(|node| node.span.end_ms).min().unwrap_or(0);
    Ok(Evidence {
        idle_since_ms: measured_ms.saturating_sub_unsigned(idle_ms),
        measured_ms,
        gpus: run.gpus().map(|gpu| gpu.whole.share.as_f64()).sum(),
        power_mw: run.gpus().filter_map(|gpu| gpu.whole.gauges?.power_mw).max(),
        ..Evidence::default()
    })
}

fn quiet_ms(gpu: &GpuDetail) -> Option<u64> {
    gpu.whole.gauges?.quiet_ms
}

/// Whether every GPU has read 0% busy for `length_ms`, whatever its power.
pub fn has_no_utilization(run: &RunDetail, length_ms: u64) -> bool {
    run.gpus().all(|gpu| {
        gpu.whole.gauges.is_some_and(|now| now.busy_percent == Some(0))
            && gpu.whole.idle.is_some_and(|idle| idle.trailing_ms >= length_ms)
    })
}

/// For how long the nodes have measured since an event. None unless they were quiet all that time.
///
/// A node's times are compared only with its own.
pub fn quiet_since_ms(run: &RunDetail, event: &Event) -> Option<u64> {
    let of_node = |node: &NodeDetail| {
        let passed_ms = node.span.end_ms.saturating_sub(event.measured_ms_on(&node.node));
        let passed_ms = u64::try_from(passed_ms).unwrap_or(0);
        node.gpus.iter().all(|gpu| quiet_ms(gpu) > Some(passed_ms)).then_some(passed_ms)
    };
    run.nodes.iter().map(of_node).min().flatten()
}
