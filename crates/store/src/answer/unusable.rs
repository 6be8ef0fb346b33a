//! What kept cards from being used: faults, other jobs' CPUs and memory, and nodes that were out.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use gpuacct_analysis::findings::{Id, Ids, stranded_gpus};
use gpuacct_analysis::fleet::{Fault, FleetCard, MANY_CORRECTED_ERRORS};
use gpuacct_analysis::run::RunDetail;
use gpuacct_protocol::query::{Filter, Viewer};
use gpuacct_units::period::Window;
use gpuacct_units::usage::Usage;

use super::node_news::Histories;
use crate::derived::card_loads;
use crate::derived::context::Context;
use crate::derived::scan::{Among, Scope, scan};
use crate::error::Result;
use crate::tables::{detail, inventory, outside_jobs, runs, segments};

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

/// Gives each card its last fault and its last repair. With `histories`, which are given if all
/// jobs are counted, each also learns what became of its unallocated time. A card comes with its part
/// of the window.
pub fn add_to(
    context: &Context,
    filter: &Filter,
    histories: Option<&Histories>,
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
        // Whoever sees all jobs has been told of every fault that is not over.
        if *context.viewer == Viewer::Everything && !card.is_unrepaired {
            let over_ms = card.last_fault.as_ref().map(|fault| fault.at_ms + 1);
            card.repaired_ms = card.repaired_ms.max(over_ms);
        }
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
    if let Some(histories) = histories {
        add_times(filter.window, &notable, histories, cards);
    }
    Ok(())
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
    window: Window,
    notable: &Notable,
    histories: &Histories,
    cards: &mut [(&mut FleetCard, Option<Window>)],
) {
    let allocated_ms = |card: &FleetCard| card.load().usage.allocated_ms;
    let spare_ms =
        |card: &FleetCard| card.capacity_ms.unwrap_or(0).saturating_sub(allocated_ms(card));
    for of_node in
        cards.chunk_by_mut(|(a, _), (b, _)| (&a.cluster, &a.node) == (&b.cluster, &b.node))
    {
        let first = &of_node[0].0;
        let Some(node) = first.node.clone() else { continue };
        let history = histories.of(&first.cluster, &node);
        let stranded_ms =
            notable.stranded_ms.get(&(first.cluster.clone(), node)).copied().unwrap_or(0);
        let all_spare_ms: u64 = of_node.iter().map(|(card, _)| spare_ms(card)).sum();
        let unknown_cards = of_node.iter().filter(|(card, _)| card.uuid.is_none());
        let unplaced_ms: u64 = unknown_cards.map(|(card, _)| allocated_ms(card)).sum();
        for (card, available) in of_node {
            let Some(available) = *available else { continue };
            let spare_ms = spare_ms(card);
            let own = |all_ms: u64| {
                gpuacct_record::portion(all_ms.min(all_spare_ms), spare_ms, all_spare_ms)
            };
            // If the card came during the window, those jobs are most likely imported from before.
            let unplaced_ms = if available.start_ms > window.start_ms { 0 } else { unplaced_ms };
            card.stranded_ms = Some(own(stranded_ms));
            card.unallocated = Some(
                history.during(available).divide(spare_ms - own(stranded_ms), own(unplaced_ms)),
            );
        }
    }
}

/// Gives each card the energy that it drew outside jobs, and the time that this should cover.
pub fn add_outside_energy(
    context: &Context,
    window: Window,
    cards: &mut [FleetCard],
) -> Result<()> {
    let mut energies = outside_jobs::energy_during(context.db, window)?;
    for card in cards {
        let (Some(node), Some(uuid)) = (card.node.clone(), card.uuid.clone()) else { continue };
        let measured = energies.remove(&[card.cluster.clone(), node, uuid]).unwrap_or_default();
        let powered_down_ms = card.unallocated.map_or(0, |it| it.powered_down_ms);
        let taken_ms = card.load().usage.allocated_ms + powered_down_ms;
        let all_ms = card.capacity_ms.unwrap_or(0).saturating_sub(taken_ms).max(measured.energy_ms);
        let Usage { energy_ms, energy_mj, .. } = measured;
        card.outside_jobs = Some(Usage { energy_ms, energy_mj, ..Usage::unmeasured(all_ms) });
    }
    Ok(())
}
