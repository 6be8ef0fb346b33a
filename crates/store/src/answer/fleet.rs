//! The cards that there are, what jobs did with them, and the same over time.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use foldhash::HashMap;
use gpuacct_analysis::fleet::{CardLoad, Fleet, FleetCard, FleetPeriod};
use gpuacct_protocol::query::{Attribute, Cards, Filter, Viewer};
use gpuacct_record::Device;
use gpuacct_units::millis::{DAY_MS, WallMs};
use gpuacct_units::period::Window;
use gpuacct_units::usage::{Usage, percent};

use super::demand::{CardTypes, demand};
use super::mig::{MigInstances, NodeId};
use super::unusable;
use crate::db::Db;
use crate::derived::card_loads;
use crate::derived::cell_key::CellKey;
use crate::derived::context::{Context, within_limit};
use crate::derived::scan::{Scope, scan};
use crate::derived::totals::Totals;
use crate::error::Result;
use crate::tables::inventory::{self, Listing};
use crate::tables::labels::LabelId;

/// A window too short for days is cut into this many steps.
const SHORT_STEPS: i64 = 48;
/// What usage must be kept apart by, to be put on a node and weighed.
const BY_NODE: [Attribute; 5] = [
    Attribute::Cluster,
    Attribute::Node,
    Attribute::GpuType,
    Attribute::IsMig,
    Attribute::IsReported,
];

/// A physical card. Where its UUID is unknown, all the node's cards of one type count as one.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct CardId {
    node: NodeId,
    uuid: Option<String>,
    gpu_type: Option<LabelId>,
}

#[derive(Default)]
struct KnownCard {
    card: FleetCard,
    /// The time during which Slurm could hand it out.
    available: Option<Window>,
}

impl KnownCard {
    fn add_load(&mut self, partition: Option<String>, load: &CardLoad) {
        let by_partition = &mut self.card.by_partition;
        match by_partition.iter_mut().find(|(known, _)| *known == partition) {
            Some((_, known)) => known.absorb(load),
            None => by_partition.push((partition, load.clone())),
        }
        by_partition.sort_by(|a, b| a.0.cmp(&b.0));
    }
}

/// Every card that a node has listed or a job has held.
struct KnownCards {
    cards: BTreeMap<CardId, KnownCard>,
    instances: MigInstances,
}

impl KnownCards {
    fn from_inventory(db: &Db, now: WallMs) -> Result<Self> {
        let listings = inventory::listings(db, now)?;
        let mut all = Self { cards: BTreeMap::new(), instances: MigInstances::of(&listings) };
        for Listing { cluster, node, number, gpu_type, device, span } in listings {
            let known =
                all.card(db, NodeId { cluster, node: Some(node) }, gpu_type, Some(&device))?;
            if number.is_some() {
                known.available = Some(known.available.map_or(span, |before| before.hull(span)));
                if device.card_uuid.is_none() {
                    known.card.number = number;
                }
            }
        }
        Ok(all)
    }

    /// The card that `device` is or is part of. It is added if it is new.
    fn card(
        &mut self,
        db: &Db,
        node: NodeId,
        gpu_type: Option<LabelId>,
        device: Option<&Device>,
    ) -> Result<&mut KnownCard> {
        let uuid = device.map(|device| device.card_uuid.clone().unwrap_or(device.uuid.clone()));
        let id = CardId { node, uuid: uuid.clone(), gpu_type: gpu_type.filter(|_| uuid.is_none()) };
        let known = self.cards.entry(id).or_default();
        let card = &mut known.card;
        if card.cluster.is_empty() {
            card.cluster = db.text(node.cluster)?;
            card.node = db.maybe_text(node.node)?;
            card.uuid = uuid;
        }
        // A MIG instance describes its card only until the card itself has been seen.
        if card.gpu_type.is_none() || device.is_some_and(|device| device.card_uuid.is_none()) {
            card.gpu_type = db.maybe_text(gpu_type)?.or(card.gpu_type.take());
            card.model = device.and_then(|device| device.model.clone());
            card.slowdown_temperature_c = device.and_then(|device| device.slowdown_temperature_c);
        }
        Ok(known)
    }

    /// Adds the loads that nodes measured.
    fn add_measured(&mut self, context: &Context, filter: &Filter) -> Result<()> {
        let db = context.db;
        let all_loads = card_loads::loads(context, filter)?;
        let mut by_device = HashMap::<_, Vec<_>>::default();
        for (key, load) in &all_loads {
            by_device.entry((key.gpu_type, key.device)).or_default().push((key, load));
        }
        let mut devices = Vec::new();
        for ((gpu_type, id), loads) in by_device {
            let device = id.map(|id| db.device(id).map(Box::new)).transpose()?;
            devices.push((db.maybe_text(gpu_type)?, device, loads));
        }
        // The last one describes its card. The order of ids would depend on other people's jobs.
        devices.sort_unstable_by(|a, b| (&a.0, description(&a.1)).cmp(&(&b.0, description(&b.1))));
        let each_load =
            devices.iter().flat_map(|(_, device, loads)| loads.iter().map(move |it| (device, it)));
        for (device, (key, load)) in each_load {
            let partition = db.maybe_text(key.partition)?;
            if allows(Attribute::Partition, &filter.partitions, partition.as_ref()) {
                let node = NodeId { cluster: key.cluster, node: Some(key.node) };
                self.card(db, node, key.gpu_type, device.as_deref())?.add_load(partition, load);
            }
        }
        Ok(())
    }

    /// Adds the time that Slurm allocated and no node reported.
    fn add_unreported(&mut self, context: &Context, filter: &Filter) -> Result<()> {
        let db = context.db;
        let attributes = BY_NODE.into_iter().chain([Attribute::Partition]);
        let mut totals = Totals::new(context, filter, None, attributes)?;
        let Some(window) = totals.window()? else { return Ok(()) };
        for (key, sums) in totals.of(window)? {
            if !key.is_reported() && sums.usage.allocated_ms > 0 {
                let load = CardLoad::unreported(self.in_card_time(&key, sums.usage, window));
                let partition = db.maybe_text(key.label(Attribute::Partition))?;
                self.card(db, NodeId::of(&key), key.label(Attribute::GpuType), None)?
                    .add_load(partition, &load);
            }
        }
        Ok(())
    }

    /// Scales a cell's usage so that a MIG instance counts as its fraction of a card.
    fn in_card_time(&self, key: &CellKey, usage: Usage, window: Window) -> Usage {
        let fraction = self.instances.fraction(key, window);
        fraction.map_or(usage, |fraction| usage.with_times_scaled(fraction))
    }
}

/// What a device says about its card.
fn description(device: &Option<Box<Device>>) -> Option<impl Ord> {
    device.as_ref().map(|it| (&it.uuid, &it.model, it.slowdown_temperature_c))
}

/// Whether a card's name is among the wanted ones. An empty list wants all.
fn allows(attribute: Attribute, wanted: &[String], name: Option<&String>) -> bool {
    wanted.is_empty()
        || name.is_some_and(|name| wanted.iter().any(|other| attribute.is_same(name, other)))
}

pub fn fleet(context: &Context, question: &Cards) -> Result<Fleet> {
    // Here the filter's nodes name the cards to show, and not the jobs that ran on them.
    let nodes = &question.filter.nodes;
    let filter = &Filter { nodes: vec![], ..question.filter.clone() };
    let mut all = KnownCards::from_inventory(context.db, question.now)?;
    all.add_measured(context, filter)?;
    all.add_unreported(context, filter)?;

    let past = Window { end_ms: filter.window.end_ms.min(question.now.0), ..filter.window };
    all.cards.retain(|_, KnownCard { card, available }| {
        let has_work = !card.by_partition.is_empty();
        card.capacity_ms = available.map(|available| available.clamp(past).length_ms());
        (has_work || card.capacity_ms > Some(0) && filter.partitions.is_empty())
            && allows(Attribute::Cluster, &filter.clusters, Some(&card.cluster))
            && allows(Attribute::Node, nodes, card.node.as_ref())
    });
    within_limit(all.cards.len())?;

    let of_clusters =
        Filter { window: filter.window, clusters: filter.clusters.clone(), ..Filter::default() };
    let is_whole = *context.viewer == Viewer::Everything && *filter == of_clusters;
    let mut peaks = BTreeMap::new();
    let steps = if question.with_steps {
        steps(context, filter, nodes, &all, past, &mut peaks)?
    } else {
        vec![]
    };
    let with_time =
        all.cards.values_mut().map(|it| (&mut it.card, it.available.map(|span| span.clamp(past))));
    unusable::add_to(context, filter, is_whole, &mut Vec::from_iter(with_time))?;
    let mut cards: Vec<FleetCard> = all.cards.into_values().map(|known| known.card).collect();
    cards.sort_by(|a, b| {
        (&a.cluster, &a.node, a.number, &a.uuid, &a.gpu_type).cmp(&(
            &b.cluster,
            &b.node,
            b.number,
            &b.uuid,
            &b.gpu_type,
        ))
    });
    let has_demand = is_whole && question.with_steps && nodes.is_empty();
    let demand =
        if has_demand { demand(context, filter, &cards, &all.instances, &peaks)? } else { vec![] };
    Ok(Fleet { cards, steps, is_whole, demand })
}

/// The time before which there are no steps. None if there is nothing to show.
///
/// Those who see everything get no steps from before the site's first card or run. A user must not
/// learn that time, and gets all of the window. If the window has no start, the user's first run
/// sets one.
fn first_step_ms(context: &Context, filter: &Filter, available: &[Window]) -> Result<Option<i64>> {
    if *context.viewer == Viewer::Everything {
        let first_run_ms: Option<i64> =
            context.db.one("SELECT min(start_ms) FROM run", [], |row| row.get(0))?;
        return Ok(available.iter().map(|span| span.start_ms).chain(first_run_ms).min());
    }
    if filter.window.start_ms > Window::ALL_TIME.start_ms {
        return Ok(Some(filter.window.start_ms));
    }
    let mut first_run_ms = None;
    scan(context, filter, Scope::default(), |run| {
        first_run_ms = Some(run.at.start_ms);
        Ok(ControlFlow::Break(()))
    })?;
    Ok(first_run_ms)
}

/// The capacity and usage of each day of `past`, or of shorter or longer steps as its length needs.
/// `peaks` gets the highest allocation of each type of card, in percent.
fn steps(
    context: &Context,
    filter: &Filter,
    nodes: &[String],
    all: &KnownCards,
    past: Window,
    peaks: &mut BTreeMap<String, f64>,
) -> Result<Vec<FleetPeriod>> {
    let Context { db, site, .. } = context;
    let available: Vec<Window> = all.cards.values().filter_map(|known| known.available).collect();
    let Some(first_ms) = first_step_ms(context, filter, &available)? else { return Ok(vec![]) };
    let window = Window { start_ms: past.start_ms.max(first_ms), ..past };
    let step_end_ms = |start_ms: i64| match window.length_ms() as i64 {
        length_ms if length_ms < 4 * DAY_MS => start_ms + (length_ms / SHORT_STEPS + 1).max(1000),
        length_ms if length_ms < 400 * DAY_MS => site.zone.day_window(start_ms).end_ms,
        _ => site.zone.month_around(start_ms).end_ms,
    };
    let available_by_node: HashMap<NodeId, Window> =
        all.cards.iter().filter_map(|(id, known)| Some((id.node, known.available?))).collect();
    let on_nodes = Filter { nodes: nodes.to_vec(), ..filter.clone() };
    let mut totals = Totals::new(context, &on_nodes, None, BY_NODE)?;
    let types = CardTypes::of(all.cards.values().map(|known| &known.card), &all.instances);
    let mut available_by_type = HashMap::<_, Vec<_>>::default();
    for KnownCard { card, available } in all.cards.values() {
        if let Some((name, span)) = card.gpu_type.as_ref().zip(*available) {
            available_by_type.entry(name).or_default().push(span);
        }
    }
    let mut steps = Vec::new();
    let mut start_ms = window.start_ms;
    while start_ms < window.end_ms {
        let window = Window { start_ms, end_ms: step_end_ms(start_ms).min(window.end_ms) };
        let capacity_ms = Some(available.iter().map(|span| span.clamp(window).length_ms()).sum())
            .filter(|&ms| ms > 0);
        let mut step = FleetPeriod {
            window,
            capacity_ms,
            rated_ms: 0,
            usage: Usage::default(),
            wait_s: 0,
            waits: 0,
        };
        let mut rated_by_type = HashMap::<_, u64>::default();
        for (key, sums) in totals.of(window)? {
            // A run's wait is in the cell of only one of its nodes, which need not be a chosen one.
            step.wait_s += sums.wait_s;
            step.waits += sums.waits;
            let node = db.maybe_text(key.label(Attribute::Node).filter(|_| !nodes.is_empty()))?;
            if !allows(Attribute::Node, nodes, node.as_ref()) {
                continue;
            }
            let usage = all.in_card_time(&key, sums.usage, window);
            // Usage that no node reported can be from before its cards were listed.
            let has_capacity = available_by_node
                .get(&NodeId::of(&key))
                .is_some_and(|&span| key.is_reported() || window.clamp(span) == window);
            if has_capacity {
                step.rated_ms += usage.allocated_ms;
                *rated_by_type.entry(types.behind(db, &key, window)?).or_default() +=
                    usage.allocated_ms;
            }
            step.usage += usage;
        }
        raise_peaks(&available_by_type, window, &rated_by_type, peaks);
        steps.push(step);
        start_ms = window.end_ms;
    }
    Ok(steps)
}

/// Raises each type's peak to its allocation during one step.
fn raise_peaks(
    available_by_type: &HashMap<&String, Vec<Window>>,
    step: Window,
    rated_ms: &HashMap<Option<&String>, u64>,
    peaks: &mut BTreeMap<String, f64>,
) {
    for (&name, spans) in available_by_type {
        let ms = spans.iter().map(|span| span.clamp(step).length_ms()).sum();
        if let Some(share) = percent(rated_ms.get(&Some(name)).copied().unwrap_or(0), ms) {
            let peak = peaks.entry(name.clone()).or_default();
            *peak = peak.max(share);
        }
    }
}
