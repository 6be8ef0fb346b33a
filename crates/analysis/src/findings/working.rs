//! How many of a run's GPUs did any work.

use super::case::Case;
use super::rules::Rules;
use crate::run::RunDetail;

/// The GPUs that worked on each node. None unless all were measured, and each was held whole.
pub fn working_gpus(run: &RunDetail, rules: &Rules) -> Option<Vec<u64>> {
    let case = Case::new(run, rules);
    let job = &run.summary.job;
    let holds_shares = job.shares.is_some() || run.gpus().any(|gpu| gpu.whole.share.of != 1);
    if !case.is_whole || case.rated.is_empty() || holds_shares {
        return None;
    }
    if run.nodes.is_empty() {
        // Another tool's summary does not say on which nodes they were.
        let summary = job.summary?;
        let held: u64 = job.gpus.iter().map(|count| u64::from(count.amount.parts)).sum();
        return Some(vec![held.saturating_sub(summary.unused_gpus.into())]);
    }
    let worked = case.rated.iter().filter(|it| !it.never_worked()).filter_map(|it| it.gpu);
    let on = |node: &str| worked.clone().filter(|gpu| gpu.node == node).count() as u64;
    Some(run.nodes.iter().map(|node| on(&node.node)).collect())
}
