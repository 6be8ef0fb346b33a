//! Loads one run in full, with its cost, its findings and the GPUs that it held.

use gpuacct_analysis::findings::{self, Id, StoredFindings};
use gpuacct_analysis::run::{RunDetail, RunSummary};
use gpuacct_record::GpuCount;
use gpuacct_units::period::Window;

use super::groups;
use crate::db::Db;
use crate::derived::context::Context;
use crate::derived::pricer::Pricer;
use crate::derived::scan::ScannedRun;
use crate::error::Result;
use crate::tables::{detail, inventory, reclaims, runs, segments};

/// Loads all of a run, with its cost and findings, whatever the window.
pub fn in_full(context: &Context, pricer: &mut Pricer, run: &ScannedRun) -> Result<RunDetail> {
    let Context { db, site, .. } = context;
    let mut full = detail::load(db, runs::by_id(db, run.at.run)?, segments::with_timelines)?;
    if let Some((usage, scanned)) =
        full.summary.usage.as_mut().zip(pricer.run_usage(run, Window::ALL_TIME)?)
    {
        usage.held_ms = scanned.held_ms;
        usage.co2e_ug = scanned.co2e_ug;
        usage.co2e_energy_mj = scanned.co2e_energy_mj;
        usage.billing_ms = scanned.billing_ms;
        usage.without_billing_ms = scanned.without_billing_ms;
    }
    full.summary.cost = pricer.run_cost(run, Window::ALL_TIME)?;
    full.reclaims = reclaims::of_run(db, &full.summary)?;
    let mut known =
        findings::Site { offers: inventory::offers(db, run.cluster)?, precedents: vec![] };
    full.findings = findings::judge(&full, &site.rules, &known);
    // Only the advice of these two needs the precedents, which take longer to read than the run.
    if full.findings.iter().any(|it| matches!(it.id, Id::Oversized | Id::TimedOutBusy)) {
        known.precedents = context.precedents(run.cluster)?;
        full.findings = findings::judge(&full, &site.rules, &known);
    }
    price_findings(pricer, run, &mut full)?;
    full.summary.job.gpus = held_gpus(&full);
    Ok(full)
}

/// Waste is priced as every sum of waste prices it. Time that was only affected is in no sum, and
/// gets the run's mean price.
fn price_findings(pricer: &mut Pricer, run: &ScannedRun, full: &mut RunDetail) -> Result<()> {
    let findings = StoredFindings::keeping(full.findings.clone());
    let mut losses = Vec::new();
    if pricer.has_rates() && !findings.wasted_ms.is_empty() {
        let mut judged = run.clone();
        judged.findings = findings;
        losses = groups::of_run(pricer, &judged, Window::ALL_TIME)?.losses;
    }
    let allocated_ms = full.summary.usage.map_or(0, |usage| usage.allocated_ms);
    for finding in &mut full.findings {
        finding.cost = match losses.iter().find(|loss| loss.id == finding.id) {
            Some(loss) => loss.cost,
            None => full.summary.cost.map(|cost| cost.portion(finding.gpu_ms, allocated_ms)),
        };
    }
    Ok(())
}

/// What the run held, after its last resize. It is empty if that is unknown.
///
/// Slurm often names no type, and can lack the count. The nodes know both, but only if all of them
/// have reported.
fn held_gpus(run: &RunDetail) -> Vec<GpuCount> {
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

/// Puts what [`held_gpus`] gives into a summary. For most runs the ledger is enough, which is much quicker.
pub fn fill_held_gpus(db: &Db, run: &ScannedRun, summary: &mut RunSummary) -> Result<()> {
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
            summary.job.gpus = held_gpus(&full);
        }
    }
    Ok(())
}
