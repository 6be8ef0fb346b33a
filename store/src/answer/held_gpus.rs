//! The number and types of a run's GPUs.
//!
//! Slurm often names no type, and can lack the count. The nodes know both, but only if all of them
//! have reported.

use gpuacct_analysis::run::{RunDetail, RunSummary};
use gpuacct_record::GpuCount;

use crate::db::Db;
use crate::derived::scan::ScannedRun;
use crate::error::Result;
use crate::tables::{detail, runs, segments};

/// What the run held, after its last resize. It is empty if that is unknown.
pub fn of(run: &RunDetail) -> Vec<GpuCount> {
    if !run.is_complete() || !run.summary.job.earlier.is_empty() {
        return run.summary.job.gpus.clone();
    }
    let slurms_type = match &run.summary.job.gpus[..] {
        [only] => only.gpu_type.as_ref(),
        _ => None,
    };
    let mut counts: Vec<GpuCount> = Vec::new();
    for gpu in run.gpus().map(|gpu| &gpu.whole) {
        let gpu_type = gpu.gpu_type.as_ref().or(slurms_type).cloned();
        let is_alike =
            |count: &&mut GpuCount| count.gpu_type == gpu_type && count.amount.of == gpu.share.of;
        match counts.iter_mut().find(is_alike) {
            Some(count) => count.amount.parts = count.amount.parts.saturating_add(gpu.share.parts),
            None => counts.push(GpuCount { gpu_type, amount: gpu.share }),
        }
    }
    counts
}

/// Puts what [`of`] gives into a summary. For most runs the ledger is enough, which is much quicker.
pub fn fill(db: &Db, run: &ScannedRun, summary: &mut RunSummary) -> Result<()> {
    let Some(first) = run.rows.first() else { return Ok(()) };
    if run.rows.iter().any(|row| !row.is_reported) || !summary.job.earlier.is_empty() {
        return Ok(());
    }
    let elapsed_ms = (summary.elapsed_seconds() * 1e3).round() as u64;
    let allocated_ms: u64 = run.ledger().map(|row| row.usage.allocated_ms).sum();
    let has_one_type = run.ledger().all(|row| row.gpu_type == first.ledger.gpu_type);
    match &mut summary.job.gpus[..] {
        [only] if has_one_type && only.amount.scale(elapsed_ms) == allocated_ms => {
            only.gpu_type = db.maybe_text(first.ledger.gpu_type)?.or(only.gpu_type.take());
        }
        _ => {
            let full = detail::load(db, runs::by_id(db, run.at.run)?, segments::of_stay)?;
            summary.job.gpus = of(&full);
        }
    }
    Ok(())
}
