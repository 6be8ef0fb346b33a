//! Puts a run together from its rows.

use std::collections::BTreeMap;

use gpuacct_analysis::ledger::{Entry, settle_unreported};
use gpuacct_analysis::run::{NodeDetail, RunDetail};
use gpuacct_record::{JobFacts, Segment};
use gpuacct_units::usage::Usage;
use rusqlite::Result;

use super::labels::LabelId;
use super::runs::RunRow;
use super::stays::{self, StayRow};
use super::{segments, steps};
use crate::db::Db;

/// Loads a stay's segments, with or without timelines.
pub type LoadSegments = fn(&Db, &StayRow) -> Result<Vec<Segment>>;

/// What one node measured of a run.
pub struct NodeSegments {
    pub node: LabelId,
    pub segments: Vec<Segment>,
}

pub fn stays_of(db: &Db, run: &RunRow) -> Result<Vec<StayRow>> {
    stays::of_run(db, run.id)
}

/// The segments of the wanted nodes, in the order of their names. A node has several stays in one
/// run if it lost the job and then found it again.
pub fn by_node(
    db: &Db,
    stays: &[&StayRow],
    is_wanted: impl Fn(&LabelId) -> bool,
    load_segments: LoadSegments,
) -> Result<Vec<NodeSegments>> {
    let mut nodes = BTreeMap::new();
    for stay in stays.iter().filter(|stay| is_wanted(&stay.node)) {
        let empty = NodeSegments { node: stay.node, segments: vec![] };
        let node = nodes.entry(&stay.sighting.stay.node).or_insert(empty);
        node.segments.extend(load_segments(db, stay)?);
    }
    Ok(nodes.into_values().collect())
}

/// The ledger entries for the GPUs that Slurm allocated and no node reported.
pub fn unreported(db: &Db, facts: Option<&JobFacts>, stays: &[&StayRow]) -> Result<Vec<Entry>> {
    let Some(facts) = facts.filter(|facts| !(facts.gpus.is_empty() && facts.earlier.is_empty()))
    else {
        return Ok(vec![]);
    };
    let mut reported = Vec::new();
    for stay in stays {
        reported.extend(segments::reported_gpus(db, stay)?);
    }
    reported.sort();
    reported.dedup_by(|a, b| (&a.node, a.number) == (&b.node, b.number));
    Ok(settle_unreported(facts, &reported))
}

/// Loads all of a run, except for its cost and findings.
pub fn load(db: &Db, run: RunRow, load_segments: LoadSegments) -> Result<RunDetail> {
    let stays = stays_of(db, &run)?;
    let stays: Vec<_> = stays.iter().collect();
    let unreported = unreported(db, run.facts().as_ref(), &stays)?;
    let program = run.id.map(|id| steps::program_of(db, id)).transpose()?.flatten();
    let mut full = assemble(run, &by_node(db, &stays, |_| true, load_segments)?, unreported);
    full.summary.program = program;
    Ok(full)
}

/// The same as [`load`], from parts that are loaded already, and without its program.
pub fn assemble(run: RunRow, nodes: &[NodeSegments], unreported: Vec<Entry>) -> RunDetail {
    let facts = if nodes.is_empty() { None } else { run.facts() };
    let nodes: Vec<_> =
        nodes.iter().filter_map(|node| NodeDetail::new(&node.segments, facts.as_ref())).collect();
    let measured = nodes.iter().flat_map(|node| &node.gpus).map(|gpu| gpu.usage);
    let mut parts = measured.chain(unreported.iter().map(|entry| entry.usage)).peekable();
    let usage = parts.peek().is_some().then(|| parts.sum::<Usage>());
    RunDetail {
        summary: run.into_summary(usage, None),
        nodes,
        unreported,
        findings: vec![],
        reclaims: vec![],
        credits: vec![],
    }
}
