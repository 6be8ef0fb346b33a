//! Puts a run together from its rows.

use std::collections::BTreeMap;

use gpuacct_analysis::ledger::Entry;
use gpuacct_analysis::run::{NodeDetail, RunDetail};
use gpuacct_record::Segment;
use gpuacct_units::usage::Usage;
use rusqlite::Result;

use crate::names::{Db, LabelId};
use crate::runs::RunRow;
use crate::settle::unreported;
use crate::stays::{self, StayRow};

/// How much of each stay to load.
pub type Depth = fn(&StayRow, &Db) -> Result<Vec<Segment>>;

pub fn stays_of(db: &Db, run: &RunRow) -> Result<Vec<StayRow>> {
    let (cluster, job_id) = run.cluster_and_job_id();
    let mut stays = stays::of_job(db, db.label(cluster)?, job_id)?;
    stays.retain(|row| row.run == run.id);
    Ok(stays)
}

/// The segments of the wanted nodes, in the order of their names. A node has several stays in one
/// run if it lost the job and then found it again.
pub fn by_node(
    db: &Db,
    stays: &[&StayRow],
    is_wanted: impl Fn(&LabelId) -> bool,
    depth: Depth,
) -> Result<Vec<(LabelId, Vec<Segment>)>> {
    let mut nodes: BTreeMap<&str, (LabelId, Vec<Segment>)> = BTreeMap::new();
    for row in stays.iter().filter(|row| is_wanted(&row.node)) {
        nodes
            .entry(&row.sighting.stay.node)
            .or_insert((row.node, vec![]))
            .1
            .extend(depth(row, db)?);
    }
    Ok(nodes.into_values().collect())
}

/// Without cost or findings.
pub fn load(db: &Db, run: RunRow, depth: Depth) -> Result<RunDetail> {
    let stays = stays_of(db, &run)?;
    let stays: Vec<_> = stays.iter().collect();
    let unreported = unreported(db, run.facts().as_ref(), &stays)?;
    Ok(assemble(run, &by_node(db, &stays, |_| true, depth)?, unreported))
}

pub fn assemble(
    run: RunRow,
    nodes: &[(LabelId, Vec<Segment>)],
    unreported: Vec<Entry>,
) -> RunDetail {
    let facts = if nodes.is_empty() { None } else { run.facts() };
    let nodes: Vec<_> = nodes
        .iter()
        .filter_map(|(_, segments)| NodeDetail::new(segments, facts.as_ref()))
        .collect();
    let measured = nodes.iter().flat_map(|node| &node.gpus).map(|gpu| gpu.usage);
    let mut parts = measured.chain(unreported.iter().map(|entry| entry.usage)).peekable();
    let usage = parts.peek().is_some().then(|| parts.sum::<Usage>());
    RunDetail { summary: run.into_summary(usage, None), nodes, unreported, findings: vec![] }
}
