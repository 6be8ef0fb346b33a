//! Brings some runs of one job id, and their ledger, up to date with their stays and Slurm's facts.

use std::collections::{BTreeSet, HashSet};

use gpuacct_analysis::gather::{Run, gather};
use gpuacct_analysis::ledger::settle_node;
use gpuacct_record::JobFacts;
use rusqlite::Result;

use crate::db::Db;
use crate::derived::findings;
use crate::rollup_kind::Basis;
use crate::tables::labels::LabelId;
use crate::tables::ledger::{self, NO_NODE};
use crate::tables::run_search::{self, JobKey};
use crate::tables::runs::{self, Query, RunRow};
use crate::tables::stays::{self, StayRow};
use crate::tables::{detail, segments, statements};

/// A run that Slurm has described.
pub struct Described {
    /// None until it is saved.
    pub run: Option<i64>,
    pub facts: JobFacts,
    changed: bool,
}

impl Described {
    pub fn set(&mut self, facts: JobFacts) {
        self.changed |= facts != self.facts;
        self.facts = facts;
    }
}

/// Some runs of one job id, and the changes to them that are yet to be written.
pub struct Draft {
    pub old_runs: Vec<RunRow>,
    /// A run that is taken out of this loses its facts. It is deleted unless it has stays.
    pub described: Vec<Described>,
    /// The stays that are new or have changed.
    pub news: Vec<StayRow>,
}

impl Draft {
    /// `old_runs` must have the job's latest run, and all that the changes could affect.
    pub fn new(old_runs: Vec<RunRow>) -> Self {
        let known =
            |run: &RunRow| Some(Described { run: run.id, facts: run.facts()?, changed: false });
        Self { described: old_runs.iter().filter_map(known).collect(), old_runs, news: vec![] }
    }

    /// Describes a further run, or one that is stored elsewhere, and returns its position.
    pub fn add(&mut self, stored: Option<RunRow>, facts: JobFacts) -> usize {
        self.described.push(Described {
            run: stored.as_ref().and_then(|run| run.id),
            facts,
            changed: true,
        });
        self.old_runs.extend(stored);
        self.described.len() - 1
    }

    /// Writes the changes. Afterwards each entry of `described` has its run.
    pub fn settle(&mut self, db: &Db) -> Result<()> {
        let news: HashSet<i64> = self.news.iter().map(|row| row.id).collect();
        let mut stays = std::mem::take(&mut self.news);
        for run in &self.old_runs {
            stays.extend(
                stays::of_run(db, run.id)?.into_iter().filter(|row| !news.contains(&row.id)),
            );
        }
        stays::sort(&mut stays);
        settle(db, &self.old_runs, &mut self.described, &stays, &news)
    }
}

fn settle(
    db: &Db,
    old_runs: &[RunRow],
    described: &mut [Described],
    stays: &[StayRow],
    news: &HashSet<i64>,
) -> Result<()> {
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
        let mut described = gathered.facts.map(|i| &mut described[i]);
        let id = (described.as_ref().and_then(|run| run.run))
            .or_else(|| members.iter().find_map(|row| spare.take(&row.run?)));

        let old = old_runs.iter().find(|old| old.id == id);
        let has_lost_facts = described.is_none() && old.is_some_and(|old| old.facts().is_some());

        // A node's rows are stale if it has news, or if it joined or left the run.
        let is_member: HashSet<i64> = members.iter().map(|row| row.id).collect();
        let all_stale = described.as_ref().is_some_and(|run| run.changed) || has_lost_facts;
        let stale = stays.iter().filter(|row| {
            let was_member = id.is_some() && row.run == id;
            match is_member.contains(&row.id) {
                true => all_stale || !was_member || news.contains(&row.id),
                false => was_member,
            }
        });
        let stale_nodes: BTreeSet<LabelId> = stale.map(|row| row.node).collect();
        let facts = gathered.facts.map(|i| &facts[i]);
        let Some(mut run) = RunRow::new(id, facts, &members) else { continue };
        if Some(run.span.start_ms) < latest_ms {
            run.supersede();
        }
        let has_new_status =
            old.is_some_and(|old| (old.status, old.is_open) != (run.status, run.is_open));
        if all_stale || has_new_status || !stale_nodes.is_empty() {
            if let Some(old) = old {
                note_change(db, old)?;
            }
            note_change(db, &run)?;
            let id = write_run(db, &run, facts, &members, &stale_nodes)?;
            if let Some(described) = &mut described {
                described.run = Some(id);
            }
        }
    }
    let mut gone = old_runs.iter().filter(|run| run.id.is_some_and(|id| spare.contains(&id)));
    gone.try_for_each(|run| delete(db, run))
}

/// Notes what a change to a run makes stale. Call it for the run as it was, and as it will be.
pub fn note_change(db: &Db, run: &RunRow) -> Result<()> {
    if !run.is_open {
        db.mark_stale(Basis::Runs, run.span);
    }
    statements::mark_changed(db, run.span)
}

pub fn delete(db: &Db, run: &RunRow) -> Result<()> {
    note_change(db, run)?;
    db.run("DELETE FROM run WHERE id = ?", [run.id]).map(drop)
}

/// Saves a run and its ledger, and returns its id.
fn write_run(
    db: &Db,
    run: &RunRow,
    facts: Option<&JobFacts>,
    stays: &[&StayRow],
    stale_nodes: &BTreeSet<LabelId>,
) -> Result<i64> {
    // Findings need every node, and the ledger needs only those with news.
    let is_needed = |node: &LabelId| !run.is_open || stale_nodes.contains(node);
    let nodes = detail::by_node(db, stays, is_needed, segments::of_stay)?;
    let unreported = detail::unreported(db, facts, stays)?;
    let id = run.save(db, findings::of_parts(db, run, &nodes, &unreported)?)?;
    for row in stays.iter().filter(|row| row.run != Some(id)) {
        stays::assign(db, row.id, id)?;
    }
    if run.id.is_some() {
        for &node in stale_nodes.iter().chain([&NO_NODE]) {
            ledger::remove(db, id, node)?;
        }
    }
    for measured in nodes.iter().filter(|measured| stale_nodes.contains(&measured.node)) {
        ledger::add(db, id, measured.node, &settle_node(&measured.segments, facts))?;
    }
    ledger::add(db, id, NO_NODE, &unreported)?;
    Ok(id)
}

/// Derives the ledger again for every run that held shards or an MPS share.
pub fn rederive_shares(db: &Db) -> Result<()> {
    let sql = "SELECT DISTINCT run FROM gpu_segment JOIN stay ON stay.id = stay
               WHERE share_parts != share_of AND run IS NOT NULL";
    for id in db.all(sql, [], |row| row.get(0))? {
        rederive(db, &runs::by_id(db, id)?)?;
    }
    Ok(())
}

/// Replaces a stored run's whole ledger, and its findings, with what its records give.
pub fn rederive(db: &Db, run: &RunRow) -> Result<()> {
    db.run("DELETE FROM ledger WHERE run = ?", [run.id])?;
    let stays = detail::stays_of(db, run)?;
    let stays: Vec<_> = stays.iter().collect();
    let nodes = stays.iter().map(|row| row.node).collect();
    write_run(db, run, run.facts().as_ref(), &stays, &nodes).map(drop)
}

/// Closes the runs that count as open although nothing more is to come. Latecomers among the nodes of
/// a large job leave it so, and earlier releases waited for a dead node for ever.
pub fn close_ended_runs(db: &Db) -> Result<()> {
    static QUERY: Query = Query::new(
        "is_open AND status IN (0, 3) AND (source = 1 AND slurm_end_s IS NOT NULL
         OR NOT EXISTS (SELECT 1 FROM stay WHERE stay.run = run.id AND stay.status IN (1, 2)))",
    );
    for run in QUERY.all(db, [])? {
        Draft::new(run_search::near(db, JobKey::of(db, run.job())?, [run.span.start_ms])?)
            .settle(db)?;
    }
    Ok(())
}
