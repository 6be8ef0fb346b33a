//! A short cut for a record from one node of a large job.
//!
//! Gathering a run reads all its stays, so a record from each of n nodes would cost n². Most such
//! records change only their own node's rows of the ledger. The result is the same either way.

use gpuacct_analysis::gather::{CLOCK_SLACK_MS, slurm_span};
use gpuacct_analysis::ledger::{Reported, ppm, settle_node};
use gpuacct_record::{Fraction, JobFacts, Stay};
use gpuacct_slurm::hostlist;
use rusqlite::Result;

use super::settle::note_change;
use crate::db::Db;
use crate::tables::run_search::{self, JobKey};
use crate::tables::runs::{PackedFindings, RunRow};
use crate::tables::stays::{self, StayRow};
use crate::tables::{ledger, segments};

/// A run with fewer stays is quick to gather.
const MIN_STAYS: usize = 8;

/// Applies a new or changed stay, if that is all that changes. If not, it returns false, and the
/// caller must gather the run. `gpus_before` are those that the stay had reported until now.
pub fn apply(db: &Db, job: JobKey, stay: &StayRow, gpus_before: &[Reported]) -> Result<bool> {
    let Some(run) = its_run(db, job, stay)? else { return Ok(false) };
    let Some(id) = run.id else { return Ok(false) };
    let facts = run.facts();
    let mut extent = stays::extent(db, run.id)?;
    extent.statuses.push(stay.sighting.status);
    extent.end_ms = extent.end_ms.max(stay.sighting.span.end_ms);
    let Some(mut updated) = run.gone_on(&extent) else { return Ok(false) };

    let is_new = stay.run.is_none();
    if !updated.is_open && !is_new && extent.statuses.iter().all(|status| status.is_over()) {
        // This is the last node to end.
        return Ok(false);
    }
    // Closing a run means judging it, which reads every node. More are likely to follow this
    // latecomer, so the run is left open until the writer is idle.
    updated.is_open = true;
    let is_accounted = match &facts {
        Some(facts) if is_new => replaces_silent_row(db, id, facts, stay)?,
        // Other GPUs on this node would change what the silent nodes are taken to hold.
        Some(_) => segments::reported_gpus(db, stay)? == gpus_before,
        None => true,
    };
    if !is_accounted {
        return Ok(false);
    }
    if is_new {
        stays::assign(db, stay.id, id)?;
    }
    note_change(db, &run)?;
    note_change(db, &updated)?;
    updated.save(db, PackedFindings::default())?;
    ledger::remove(db, id, stay.node)?;
    ledger::add(db, id, stay.node, &settle_node(&segments::of_stay(db, stay)?, facts.as_ref()))?;
    Ok(true)
}

/// The job's latest run, if it is large, and gathering would certainly put the stay there.
fn its_run(db: &Db, job: JobKey, row: &StayRow) -> Result<Option<RunRow>> {
    let stay = &row.sighting.stay;
    let mut runs = run_search::near(db, job, [])?;
    runs.sort_by_key(|run| run.span.start_ms);
    let Some(run) = runs.pop() else { return Ok(None) };
    let peers = stays::some_of_run(db, run.id, MIN_STAYS)?;
    let is_elsewhere = |other: &RunRow| {
        let counts = other.job().restart_count.zip(stay.restart_count);
        counts.is_some_and(|(a, b)| a != b) || other.span.end_ms + CLOCK_SLACK_MS < stay.seen_ms
    };
    let identity = |it: &Stay| (it.uid, it.user.clone(), it.restart_count, it.node_list.clone());
    let slurm_start_s = run.facts().map(|facts| facts.start_s);
    let is_certain = peers.len() == MIN_STAYS
        && peers.iter().all(|peer| identity(&peer.sighting.stay) == identity(stay))
        && runs.iter().all(is_elsewhere)
        && (row.run.is_none() || row.run == run.id)
        && (stay.slurm_start_s.is_none() || stay.slurm_start_s == slurm_start_s)
        && (stay.seen_ms - run.span.start_ms).abs() <= CLOCK_SLACK_MS
        && (slurm_start_s.is_some() || stay.seen_ms >= run.span.start_ms)
        && run.learns_nothing_from(row)
        && !stays::has_sibling(db, row, run.id)?;
    Ok(is_certain.then_some(run))
}

/// Takes a new node's place among the silent ones away, if that leaves the others as they are. That
/// is so if each of them is taken to hold just as many GPUs as this one.
fn replaces_silent_row(db: &Db, run: i64, facts: &JobFacts, stay: &StayRow) -> Result<bool> {
    let Some((first, last)) = ledger::outer_silent_rows(db, run)? else { return Ok(true) };
    let gpus = segments::reported_gpus(db, stay)?;
    let [allocated] = &facts.gpus[..] else { return Ok(false) };
    let is_plain =
        facts.earlier.is_empty() && gpus.iter().all(|gpu| gpu.share_ppm == ppm(Fraction::ONE));
    let running_ms =
        slurm_span(facts).length_ms().saturating_sub(facts.suspended_s.unwrap_or(0) * 1000);
    let is_even = if running_ms > 0 {
        // Where the time does not divide evenly, the first row gets the least and the last the most.
        [first.allocated_ms, last.allocated_ms] == [running_ms * gpus.len() as u64; 2]
    } else {
        let nodes = hostlist::expand(facts.node_list.as_deref().unwrap_or("")).unwrap_or_default();
        allocated.amount == Fraction::whole((gpus.len() * nodes.len()) as u32)
    };
    let has_others = first.position != last.position;
    Ok(is_plain && is_even && has_others && ledger::remove_silent(db, run, stay.node)?)
}
