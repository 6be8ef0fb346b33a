//! Finds a run that is stored under another job id or cluster name.
//!
//! An array task has a raw id and an index, and a dump may give only one of them. Without its raw
//! id, a task is stored under a stand-in.

use gpuacct_analysis::revise::{Relation, looks_the_same, relate};
use gpuacct_record::JobFacts;
use gpuacct_units::name::Name;
use rusqlite::Result;

use super::settle::Draft;
use crate::db::Db;
use crate::tables::runs::RunRow;
use crate::tables::{run_search, stays};

fn is_related(run: &RunRow, facts: &JobFacts) -> bool {
    relate(run.job(), facts, true, 0) != Relation::OtherRun
}

/// The stored name of a cluster. Slurm's are in lower case, whatever slurm.conf says.
pub fn cluster_name(db: &Db, given: &str) -> Result<String> {
    let lower = String::from(Name::new(given));
    // Earlier releases stored a name as it was typed.
    let is_kept =
        lower != given && db.find_label(&lower)?.is_none() && db.find_label(given)?.is_some();
    Ok(if is_kept { given.into() } else { lower })
}

/// Gives an array task its raw id in place of a stand-in, if a stored run has that.
pub fn with_raw_id(db: &Db, mut facts: JobFacts) -> Result<JobFacts> {
    let Some(task) = facts.array.filter(|_| facts.has_stand_in_id()) else { return Ok(facts) };
    let mut known = run_search::of_task(db, task, &facts)?;
    known.retain(|run| is_related(run, &facts));
    if known.is_empty() {
        known = run_search::without_array_index(db, &facts)?;
        known.retain(|run| run.job_id() >= task.leader_id && looks_the_same(run.job(), &facts));
    }
    facts.job_id = known.iter().map(RunRow::job_id).min().unwrap_or(facts.job_id);
    Ok(facts)
}

/// Moves a run into the draft, under the cluster and job id of `facts`.
fn bring(draft: &mut Draft, run: RunRow, facts: &JobFacts) {
    let is_there = draft.old_runs.iter().any(|old| old.id == run.id);
    if let Some(stored) = run.facts().filter(|_| !is_there) {
        draft.add(
            Some(run),
            JobFacts { cluster: facts.cluster.clone(), job_id: facts.job_id, ..stored },
        );
    }
}

/// Moves the run of `facts` into the draft, if it is stored under a stand-in id.
pub fn bring_stand_ins(db: &Db, draft: &mut Draft, facts: &JobFacts) -> Result<()> {
    let is_known = draft.described.iter().any(|run| run.facts.start_s == facts.start_s);
    match facts.array {
        Some(task) if !facts.has_stand_in_id() => {
            for run in run_search::of_task(db, task, facts)? {
                if run.job().has_stand_in_id() && is_related(&run, facts) {
                    bring(draft, run, facts);
                }
            }
        }
        None if facts.provenance.may_be_array_task && !is_known => {
            let is_it = |run: &RunRow| {
                run.job().array.is_some_and(|task| task.leader_id <= facts.job_id)
                    && looks_the_same(run.job(), facts)
            };
            if let Some(run) = run_search::without_raw_id(db, facts)?.into_iter().find(is_it) {
                bring(draft, run, facts);
            }
        }
        _ => {}
    }
    Ok(())
}

/// Moves the run of `facts` into the draft, if an import stored it under a guessed or misspelt
/// cluster name. Returns a run on some other cluster that looks the same, and that stays there.
pub fn bring_from_other_clusters(
    db: &Db,
    draft: &mut Draft,
    facts: &JobFacts,
) -> Result<Option<RunRow>> {
    let mut lookalike = None;
    for run in run_search::on_other_clusters(db, facts)? {
        let is_misnamed = Name::same(run.cluster(), &facts.cluster)
            || run.job().provenance.is_cluster_guessed && run.job().user == facts.user;
        if is_misnamed && stays::some_of_run(db, run.id, 1)?.is_empty() {
            bring(draft, run, facts);
        } else if looks_the_same(run.job(), facts) {
            lookalike = Some(run);
        }
    }
    Ok(lookalike)
}
