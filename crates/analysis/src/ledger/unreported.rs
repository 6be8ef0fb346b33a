//! The ledger's entries for the GPUs that only Slurm knows of.

use std::collections::{BTreeMap, HashSet};

use gpuacct_record::{Fraction, GpuCount, JobFacts, Summary, portion};
use gpuacct_slurm::hostlist;
use gpuacct_slurm::tres::is_mig_type;
use gpuacct_units::period::Window;
use gpuacct_units::usage::Usage;

use super::entry::Entry;
use crate::gather::slurm_span;

/// A GPU that a node did report.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reported {
    pub node: String,
    pub number: u32,
    pub gpu_type: Option<String>,
    pub share_ppm: u64,
}

pub fn ppm(amount: Fraction) -> u64 {
    amount.scale(1_000_000)
}

/// A stretch of a run in which its allocation did not change.
struct Stretch<'a> {
    span: Window,
    suspended_s: u64,
    gpus: &'a [GpuCount],
    node_list: Option<&'a str>,
}

fn stretches(facts: &JobFacts) -> Vec<Stretch<'_>> {
    let mut left = slurm_span(facts);
    let mut suspended_left_s = facts.suspended_s.unwrap_or(0);
    let mut stretches = Vec::new();
    for held in &facts.earlier {
        let end_ms = (held.until_s * 1000).clamp(left.start_ms, left.end_ms);
        stretches.push(Stretch {
            span: Window { end_ms, ..left },
            suspended_s: held.suspended_s,
            gpus: &held.gpus,
            node_list: held.node_list.as_deref(),
        });
        left.start_ms = end_ms;
        suspended_left_s = suspended_left_s.saturating_sub(held.suspended_s);
    }
    stretches.push(Stretch {
        span: left,
        suspended_s: suspended_left_s,
        gpus: &facts.gpus,
        node_list: facts.node_list.as_deref(),
    });
    stretches
}

/// Unmeasured entries for the GPUs that Slurm allocated and no node reported, spread evenly over
/// the silent nodes.
pub fn settle_unreported(facts: &JobFacts, reported: &[Reported]) -> Vec<Entry> {
    let summary = facts.summary.filter(|_| reported.is_empty()).unwrap_or_default();
    let mut entries = Vec::new();
    for stretch in stretches(facts) {
        let mut present: Vec<&Reported> = reported.iter().collect();
        if !facts.earlier.is_empty() {
            // A node that was given back stands for no GPU afterwards.
            let nodes: HashSet<String> = nodes_of(&stretch).into_iter().collect();
            present.retain(|gpu| nodes.is_empty() || nodes.contains(&gpu.node));
        }
        entries.extend(settle_stretch(&stretch, &present, summary));
    }
    entries
}

fn nodes_of(stretch: &Stretch) -> Vec<String> {
    hostlist::expand(stretch.node_list.unwrap_or("")).unwrap_or_default()
}

fn settle_stretch(stretch: &Stretch, reported: &[&Reported], summary: Summary) -> Vec<Entry> {
    let mut reported_ppm: BTreeMap<&Option<String>, u64> = BTreeMap::new();
    for gpu in reported {
        *reported_ppm.entry(&gpu.gpu_type).or_default() += gpu.share_ppm;
    }
    let allocated_ppm: u64 = stretch.gpus.iter().map(|count| ppm(count.amount)).sum();
    let mut missing_ppm = allocated_ppm.saturating_sub(reported_ppm.values().sum());
    // Shares such as thirds do not add up to the last millionth.
    if missing_ppm <= reported.len() as u64 {
        return vec![];
    }

    let nodes = silent_nodes(stretch, reported);
    let span = stretch.span;
    let running_ms = span.length_ms().saturating_sub(stretch.suspended_s * 1000);
    let mut entries = Vec::new();
    for count in stretch.gpus {
        let seen_ppm = reported_ppm.get(&count.gpu_type).copied().unwrap_or(0);
        let type_ppm = ppm(count.amount).saturating_sub(seen_ppm).min(missing_ppm);
        if type_ppm == 0 {
            continue;
        }
        missing_ppm -= type_ppm;
        let gpu_ms = portion(running_ms, type_ppm, 1_000_000);
        let up_to = |position: usize| portion(gpu_ms, position as u64, nodes.len() as u64);
        entries.extend(nodes.iter().enumerate().map(|(position, node)| Entry {
            span,
            node: node.clone(),
            gpu_number: None,
            gpu_type: count.gpu_type.clone(),
            is_mig: count.gpu_type.as_deref().is_some_and(is_mig_type),
            usage: summarised(up_to(position + 1) - up_to(position), summary, allocated_ppm),
        }));
    }
    entries
}

/// Unmeasured, but for what another tool's summary says of the job's GPUs.
fn summarised(gpu_ms: u64, summary: Summary, allocated_ppm: u64) -> Usage {
    let util_ms =
        portion(gpu_ms, ppm(Fraction::whole(summary.rated_gpus)).min(allocated_ppm), allocated_ppm);
    let busy_ms = portion(util_ms, summary.mean_busy_ppm.into(), 1_000_000);
    let idle_ms = util_ms - busy_ms;
    let peak_memory_bytes = summary.peak_memory_bytes;
    Usage {
        measured_ms: util_ms,
        util_ms,
        busy_ms,
        idle_ms,
        peak_memory_bytes,
        ..Usage::unmeasured(gpu_ms)
    }
}

/// The job's nodes that reported no GPU. If the node list does not tell, it is one unknown node.
fn silent_nodes(stretch: &Stretch, reported: &[&Reported]) -> Vec<Option<String>> {
    let mut nodes = nodes_of(stretch);
    if nodes.len() > 1 {
        let reporting: HashSet<_> = reported.iter().map(|gpu| &gpu.node).collect();
        nodes.retain(|node| !reporting.contains(node));
    }
    if nodes.is_empty() { vec![None] } else { nodes.into_iter().map(Some).collect() }
}
