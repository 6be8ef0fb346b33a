//! What kept cards from being used: faults, other jobs' CPUs and memory, and drained nodes.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use gpuacct_analysis::findings::{Id, Ids, stranded_gpus};
use gpuacct_analysis::fleet::{Fault, FleetCard, MANY_CORRECTED_ERRORS};
use gpuacct_analysis::run::RunDetail;
use gpuacct_protocol::query::Filter;
use gpuacct_units::period::Window;

use crate::derived::card_loads;
use crate::derived::context::Context;
use crate::derived::scan::{Among, Scope, scan};
use crate::error::Result;
use crate::tables::{detail, inventory, outages, runs, segments};

/// Drained time is unknown unless outages are known for this part of a card's time.
const MIN_KNOWN_PERCENT: u64 = 90;

/// What the runs of a window say about the cards.
#[derive(Default)]
struct Notable {
    /// The last fault of each card, by its UUID.
    faults: BTreeMap<String, Fault>,
    /// The stranded GPU time of each cluster's nodes.
    stranded_ms: BTreeMap<(String, String), u64>,
}

impl Notable {
    fn add_faults(&mut self, run: &RunDetail) {
        for node in &run.nodes {
            for gpu in node.gpus.iter().map(|gpu| &gpu.whole).filter(|gpu| gpu.has_fault()) {
                let Some(device) = &gpu.device else { continue };
                let mut xid_codes: Vec<_> = gpu.hardware_xids().map(|xid| xid.code).collect();
                xid_codes.sort_unstable();
                xid_codes.dedup();
                let at_ms =
                    gpu.hardware_xids().map(|xid| xid.at_ms).max().unwrap_or(node.span.end_ms);
                let uuid = device.card_uuid.clone().unwrap_or(device.uuid.clone());
                if self.faults.get(&uuid).is_none_or(|known| known.at_ms < at_ms) {
                    self.faults.insert(
                        uuid,
                        Fault { at_ms, xid_codes, job_id: run.summary.id().to_string() },
                    );
                }
            }
        }
    }

    fn add_stranded(&mut self, run: &RunDetail, window: Window) {
        for (node, gpus) in stranded_gpus(run) {
            let place = (run.summary.job.cluster.clone(), node.node.clone());
            *self.stranded_ms.entry(place).or_default() +=
                gpus * node.span.clamp(window).length_ms();
        }
    }
}

/// Gives each card its last fault and its last repair. With `is_whole`, which means that all jobs
/// are counted, each also gets its stranded and drained time. A card comes with the time in which
/// Slurm could hand it out.
pub fn add_to(
    context: &Context,
    filter: &Filter,
    is_whole: bool,
    cards: &mut [(&mut FleetCard, Option<Window>)],
) -> Result<()> {
    let db = context.db;
    let mut notable = Notable::default();
    scan(
        context,
        filter,
        Scope { among: Among::Notable, is_judged: true, ..Scope::default() },
        |run| {
            let ids = run.findings.ids;
            if ids.has(Id::HardwareFault) || ids.meets(Ids::STRANDS) {
                let full = detail::load(db, runs::by_id(db, run.at.run)?, segments::of_stay)?;
                notable.add_faults(&full);
                notable.add_stranded(&full, filter.window);
            }
            Ok(ControlFlow::Continue(()))
        },
    )?;
    let repairs = inventory::repairs(db)?;
    for (card, _) in cards.iter_mut() {
        card.last_fault = card.uuid.as_ref().and_then(|uuid| notable.faults.remove(uuid));
        let repaired_ms = card.uuid.as_ref().and_then(|uuid| repairs.get(uuid).copied());
        card.repaired_ms = repaired_ms.filter(|&at_ms| at_ms >= filter.window.start_ms);
        if let Some(start_ms) = card.repaired_ms
            && card.load().errors().ecc_corrected >= Some(MANY_CORRECTED_ERRORS)
        {
            let window = Window { start_ms, ..filter.window }.clamp(filter.window);
            if corrected_errors(context, &Filter { window, ..filter.clone() }, card)?
                >= MANY_CORRECTED_ERRORS
            {
                card.repaired_ms = None;
            }
        }
    }
    if is_whole { add_times(context, filter.window, &notable, cards) } else { Ok(()) }
}

fn corrected_errors(context: &Context, filter: &Filter, card: &FleetCard) -> Result<u64> {
    let mut count = 0;
    for (key, load) in card_loads::loads(context, filter)? {
        let device = key.device.map(|id| context.db.device(id)).transpose()?;
        if device.map(|it| it.card_uuid.unwrap_or(it.uuid)) == card.uuid {
            count += load.errors().ecc_corrected.unwrap_or(0);
        }
    }
    Ok(count)
}

/// A node's stranded time is shared among its cards, by the time that each was not allocated.
fn add_times(
    context: &Context,
    window: Window,
    notable: &Notable,
    cards: &mut [(&mut FleetCard, Option<Window>)],
) -> Result<()> {
    let db = context.db;
    let outages = outages::during(db, window)?;
    let spare_ms = |card: &FleetCard| {
        card.capacity_ms.unwrap_or(0).saturating_sub(card.load().usage.allocated_ms)
    };
    for of_node in
        cards.chunk_by_mut(|(a, _), (b, _)| (&a.cluster, &a.node) == (&b.cluster, &b.node))
    {
        let first = &of_node[0].0;
        let Some(node) = first.node.clone() else { continue };
        let (cluster, node_id) =
            (db.find_label(&first.cluster)?.unwrap_or(0), db.find_label(&node)?);
        let stranded_ms =
            notable.stranded_ms.get(&(first.cluster.clone(), node)).copied().unwrap_or(0);
        let all_spare_ms: u64 = of_node.iter().map(|(card, _)| spare_ms(card)).sum();
        for (card, available) in of_node {
            let Some(available) = available else { continue };
            let spare_ms = spare_ms(card);
            let own_ms =
                gpuacct_record::portion(stranded_ms.min(all_spare_ms), spare_ms, all_spare_ms);
            let covered_ms = |node| {
                available.covered_ms(outages.get(&(cluster, node)).into_iter().flatten().copied())
            };
            let is_known =
                covered_ms(None) * 100 >= available.length_ms().max(1) * MIN_KNOWN_PERCENT;
            card.stranded_ms = Some(own_ms);
            card.drained_ms = is_known.then(|| covered_ms(node_id).min(spare_ms - own_ms));
        }
    }
    Ok(())
}
