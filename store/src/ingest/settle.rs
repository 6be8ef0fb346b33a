//! Brings the runs and the ledger of one job id up to date with its stays and Slurm's facts.

use std::collections::{BTreeSet, HashSet};

use gpuacct_analysis::gather::{Run, gather};
use gpuacct_analysis::ledger::settle_node;
use gpuacct_record::JobFacts;
use rusqlite::{Result, named_params};

use crate::db::Db;
use crate::derived::findings;
use crate::rollup_kind::Basis;
use crate::tables::labels::LabelId;
use crate::tables::ledger::{self, NO_NODE};
use crate::tables::runs::{self, RunRow};
use crate::tables::stays::{self, StayRow};
use crate::tables::{detail, segments, statements};

/// What a batch of records brought for one job id.
#[derive(Default)]
pub struct News {
    pub stays: HashSet<i64>,
    pub facts: Vec<JobFacts>,
}

/// A run that Slurm has described.
struct Described {
    run: Option<i64>,
    facts: JobFacts,
    changed: bool,
}

/// Applies the news for one job id. `old_runs` must be all the runs that the id has so far.
pub fn settle(
    db: &Db,
    cluster: LabelId,
    job_id: u32,
    old_runs: &[RunRow],
    news: News,
) -> Result<()> {
    let described = merge_facts(old_runs, news.facts);
    // Every stay that is not new belongs to a run.
    let is_unseen = old_runs.is_empty() && news.stays.is_empty();
    let stays = if is_unseen { vec![] } else { stays::of_job(db, cluster, job_id)? };
    let sightings: Vec<_> = stays.iter().map(|row| row.sighting.clone()).collect();
    let facts: Vec<_> = described.iter().map(|run| run.facts.clone()).collect();

    let is_described = |id: &i64| described.iter().any(|run| run.run == Some(*id));
    let mut spare: BTreeSet<i64> =
        old_runs.iter().filter_map(|run| run.id).filter(|id| !is_described(id)).collect();
    let gathered = gather(&sightings, &facts);
    let start_ms = |run: &Run| match run.facts {
        Some(i) => Some(facts[i].start_s * 1000),
        None => run.stays.iter().map(|&i| sightings[i].span.start_ms).min(),
    };
    let latest_ms = gathered.iter().filter_map(start_ms).max();
    for gathered in gathered {
        let mut members = gathered.stays;
        members.sort_unstable();
        let members: Vec<&StayRow> = members.into_iter().map(|i| &stays[i]).collect();
        let described = gathered.facts.map(|i| &described[i]);
        let id = (described.and_then(|run| run.run))
            .or_else(|| members.iter().find_map(|row| spare.take(&row.run?)));

        // A node's rows are stale if it has news, or if it joined or left the run.
        let is_member: HashSet<i64> = members.iter().map(|row| row.id).collect();
        let all_stale = described.is_some_and(|run| run.changed);
        let stale = stays.iter().filter(|row| {
            let was_member = id.is_some() && row.run == id;
            match is_member.contains(&row.id) {
                true => all_stale || !was_member || news.stays.contains(&row.id),
                false => was_member,
            }
        });
        let stale_nodes: BTreeSet<LabelId> = stale.map(|row| row.node).collect();
        let facts = described.map(|run| &run.facts);
        let Some(mut run) = RunRow::new(id, facts, &members) else { continue };
        if Some(run.span.start_ms) < latest_ms {
            run.supersede();
        }
        let old = old_runs.iter().find(|old| old.id == id);
        let has_new_status = old.is_some_and(|old| old.status != run.status);
        if all_stale || has_new_status || !stale_nodes.is_empty() {
            if let Some(old) = old {
                note_change(db, old)?;
            }
            note_change(db, &run)?;
            write_run(db, &run, facts, &members, &stale_nodes)?;
        }
    }
    let mut gone = old_runs.iter().filter(|run| run.id.is_some_and(|id| spare.contains(&id)));
    gone.try_for_each(|run| delete(db, run))
}

/// Notes what a change to a run makes stale. Call it for the run as it was, and as it will be.
fn note_change(db: &Db, run: &RunRow) -> Result<()> {
    if !run.is_open {
        db.mark_stale(Basis::Runs, run.span);
    }
    statements::mark_changed(db, run.span)
}

pub fn delete(db: &Db, run: &RunRow) -> Result<()> {
    note_change(db, run)?;
    db.run("DELETE FROM run WHERE id = ?", [run.id]).map(drop)
}

/// Keeps an array task from being stored twice, once under its own id and once under a stand-in.
pub fn place_array_task(db: &Db, cluster: LabelId, mut facts: JobFacts) -> Result<JobFacts> {
    let Some(task) = facts.array else { return Ok(facts) };
    let sql = "SELECT id, job_id FROM run WHERE coalesce(array_job_id, het_job_id) = :leader
        AND start_ms = :start_ms AND array_task_id = :index AND cluster = :cluster";
    let key = named_params! {
        ":leader": task.leader_id,
        ":start_ms": facts.start_s * 1000,
        ":index": task.index,
        ":cluster": cluster,
    };
    match db.first(sql, key, |row| row.try_into())? {
        Some((_, job_id)) if facts.has_stand_in_id() => facts.job_id = job_id,
        Some((run, job_id)) if job_id == task.stand_in_id() => {
            let run = runs::by_id(db, run)?;
            let stand_in = run.facts().map(|old| JobFacts { job_id: facts.job_id, ..old });
            delete(db, &run)?;
            if let Some(stand_in) = stand_in {
                facts = facts.merge(stand_in);
            }
        }
        _ => {}
    }
    Ok(facts)
}

fn merge_facts(old_runs: &[RunRow], news: Vec<JobFacts>) -> Vec<Described> {
    let known = |run: &RunRow| Some(Described { run: run.id, facts: run.facts()?, changed: false });
    let mut described: Vec<Described> = old_runs.iter().filter_map(known).collect();
    for facts in news {
        if let Some(known) = described.iter_mut().find(|run| run.facts.start_s == facts.start_s) {
            let merged = known.facts.clone().merge(facts);
            known.changed |= merged != known.facts;
            known.facts = merged;
        } else {
            described.push(Described { run: None, facts, changed: true });
        }
    }
    described
}

fn write_run(
    db: &Db,
    run: &RunRow,
    facts: Option<&JobFacts>,
    stays: &[&StayRow],
    stale_nodes: &BTreeSet<LabelId>,
) -> Result<()> {
    // Findings need every node, and the ledger needs only those with news.
    let is_needed = |node: &LabelId| !run.is_open || stale_nodes.contains(node);
    let nodes = detail::by_node(db, stays, is_needed, segments::of_stay)?;
    let unreported = detail::unreported(db, facts, stays)?;
    let id = run.save(db, findings::of_parts(db, run, &nodes, &unreported)?)?;
    for row in stays.iter().filter(|row| row.run != Some(id)) {
        db.run("UPDATE stay SET run = ? WHERE id = ?", [id, row.id])?;
    }
    if run.id.is_some() {
        for &node in stale_nodes.iter().chain([&NO_NODE]) {
            ledger::remove(db, id, node)?;
        }
    }
    for measured in nodes.iter().filter(|measured| stale_nodes.contains(&measured.node)) {
        ledger::add(db, id, measured.node, &settle_node(&measured.segments, facts))?;
    }
    ledger::add(db, id, NO_NODE, &unreported)
}

/// Derives the ledger again for every run that held shards or an MPS share.
pub fn rederive_shares(db: &Db) -> Result<()> {
    let sql = "SELECT DISTINCT run FROM gpu_segment JOIN stay ON stay.id = stay
               WHERE share_parts != share_of AND run IS NOT NULL";
    for id in db.all(sql, [], |row| row.get(0))? {
        let run = runs::by_id(db, id)?;
        let stays = detail::stays_of(db, &run)?;
        let stays: Vec<_> = stays.iter().collect();
        let nodes = stays.iter().map(|row| row.node).collect();
        write_run(db, &run, run.facts().as_ref(), &stays, &nodes)?;
    }
    Ok(())
}
