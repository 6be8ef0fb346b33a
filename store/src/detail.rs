//! Puts a run together from its rows.

use std::collections::BTreeSet;

use gpuacct_analysis::ledger::Entry;
use gpuacct_analysis::run::{NodeDetail, RunDetail};
use gpuacct_analysis::usage::Usage;
use gpuacct_record::Segment;
use rusqlite::Result;

use crate::names::Db;
use crate::runs::RunRow;
use crate::settle::{node_segments, unreported};
use crate::stays::{self, StayRow};

/// How much of each stay to load.
pub type Depth = fn(&StayRow, &Db) -> Result<Vec<Segment>>;

pub fn stays_of(db: &Db, run: &RunRow) -> Result<Vec<StayRow>> {
    let (cluster, job_id) = run.cluster_and_job_id();
    let mut stays = stays::of_job(db, db.label(cluster)?, job_id)?;
    stays.retain(|row| row.run == run.id);
    Ok(stays)
}

/// Without cost or findings.
pub fn load(db: &Db, run: RunRow, depth: Depth) -> Result<RunDetail> {
    let stays = stays_of(db, &run)?;
    let stays: Vec<_> = stays.iter().collect();
    let unreported = unreported(db, run.facts().as_ref(), &stays)?;
    assemble(db, run, &stays, unreported, depth)
}

pub fn assemble(
    db: &Db,
    run: RunRow,
    stays: &[&StayRow],
    unreported: Vec<Entry>,
    depth: Depth,
) -> Result<RunDetail> {
    let by_name: BTreeSet<_> =
        stays.iter().map(|row| (&row.sighting.stay.node, row.node)).collect();
    let facts = if stays.is_empty() { None } else { run.facts() };
    let mut nodes = Vec::new();
    for (_, node) in by_name {
        nodes.extend(NodeDetail::new(
            &node_segments(stays, node, |row| depth(row, db))?,
            facts.as_ref(),
        ));
    }
    let measured = nodes.iter().flat_map(|node| &node.gpus).map(|gpu| gpu.usage);
    let mut parts = measured.chain(unreported.iter().map(|entry| entry.usage)).peekable();
    let usage = parts.peek().is_some().then(|| parts.sum::<Usage>());
    Ok(RunDetail { summary: run.into_summary(usage, None), nodes, unreported, findings: vec![] })
}
