//! Finds what part of a card the shards or the MPS share in a row of sacct are.

use std::collections::BTreeSet;

use gpuacct_analysis::gather::slurm_span;
use gpuacct_record::{GpuCount, JobFacts, Shares};
use gpuacct_slurm::hostlist;

use crate::db::Db;
use crate::error::Result;
use crate::tables::runs::RunRow;
use crate::tables::{inventory, stays};

/// Gives a row with shares its amount of GPU, if that can be known. `near` has its job's stored runs.
pub fn size(db: &Db, near: &[RunRow], row: &mut JobFacts) -> Result<()> {
    let Some(shares) = row.shares.as_ref().filter(|_| row.gpus.is_empty()) else { return Ok(()) };
    let nodes = hostlist::expand(row.node_list.as_deref().unwrap_or("")).unwrap_or_default();
    let stored = near.iter().find(|run| run.span.touches(slurm_span(row)));
    let gpus = match stored.map(|run| (run, &run.job().gpus[..])) {
        // It stays as it was sized, even if the nodes have been divided anew since.
        Some((run, [sized])) if run.job().shares.is_some() => {
            Some(GpuCount { gpu_type: sized.gpu_type.clone(), ..shares.as_gpus(sized.amount.of) })
        }
        // Nodes that have measured it know best.
        Some((run, _)) if stays::of_run(db, run.id)?.len() >= nodes.len().max(1) => None,
        _ => by_inventory(db, &row.cluster, &nodes, shares)?,
    };
    row.gpus.extend(gpus);
    if row.check().is_err() {
        row.gpus.clear();
    }
    for held in row.earlier.iter_mut().filter(|held| held.gpus.is_empty()) {
        held.gpus.clone_from(&row.gpus);
    }
    Ok(())
}

/// None unless every node has listed shared cards, and all those that the job can have held are alike.
fn by_inventory(
    db: &Db,
    cluster: &str,
    nodes: &[String],
    shares: &Shares,
) -> Result<Option<GpuCount>> {
    let mut kinds = BTreeSet::new();
    for node in nodes {
        let cards = inventory::shares_on(db, cluster, node)?.into_iter();
        let cards =
            cards.filter(|(gpu_type, _)| shares.gpu_type.is_none() || shares.gpu_type == *gpu_type);
        let own = Vec::from_iter(
            cards.filter_map(|(gpu_type, all)| Some((gpu_type, all.of(shares.kind)?))),
        );
        if own.is_empty() {
            return Ok(None);
        }
        kinds.extend(own);
    }
    let only = kinds.pop_first().filter(|_| kinds.is_empty());
    Ok(only.map(|(gpu_type, per_card)| GpuCount { gpu_type, ..shares.as_gpus(per_card) }))
}
