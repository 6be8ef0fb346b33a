//! The cards that there are, what jobs did with them, and the same over time.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use foldhash::HashMap;
use gpuacct_analysis::fleet::{CardLoad, Fleet, FleetCard, FleetPeriod, Lull, Present, Supply};
use gpuacct_protocol::query::{Attribute, Cards, Filter, Viewer};
use gpuacct_record::Device;
use gpuacct_units::millis::{DAY_MS, HOUR_MS, WallMs};
use gpuacct_units::period::Window;
use gpuacct_units::usage::{Usage, percent};

use super::demand::{TypeDemand, demand};
use super::failing::failing_cards;
use super::mig::{MigInstances, NodeId};
use super::node_news::{Histories, NodeNews};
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
    /// The time during which it was one of Slurm's cards.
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
    fn from_inventory(db: &Db, listings: Vec<Listing>, news: &NodeNews) -> Result<Self> {
        let mut all = Self { cards: BTreeMap::new(), instances: MigInstances::of(&listings) };
        for Listing { cluster, node, number, gpu_type, device, mut span } in listings {
            if let Some(removed_ms) = news.removed_ms(&db.text(cluster)?, &db.text(node)?) {
                span.end_ms = span.end_ms.min(removed_ms);
            }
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

    /// The nodes that had work during `past`, but not in its last days.
    fn lulls(
        &self,
        last_work_ms: &HashMap<NodeId, i64>,
        past: Window,
        histories: &Histories,
        demands: &[TypeDemand],
    ) -> Vec<Lull> {
        let listed = Vec::from_iter(self.cards.iter().filter(|(_, it)| it.available.is_some()));
        let lull = |of_node: &[(&CardId, &KnownCard)]| {
            let (id, KnownCard { card, .. }) = of_node[0];
            let since_ms = *last_work_ms.get(&id.node)?;
            let span = Window { start_ms: (since_ms + HOUR_MS - 1) / HOUR_MS * HOUR_MS, ..past };
            let node = card.node.clone().filter(|_| span.length_ms() >= Lull::MIN_MS)?;
            let own = Supply::of(of_node.iter().filter_map(|(_, it)| it.available)).during(span);
            let working_ms = histories.of(&card.cluster, &node).during(span).working_ms();
            if own < span.length_ms() || working_ms < Lull::MIN_MS {
                return None;
            }
            let TypeDemand { hours, supply, .. } = demands.iter().find(|it| {
                it.demand.cluster == card.cluster
                    && Some(&it.demand.gpu_type) == card.gpu_type.as_ref()
            })?;
            let others_ms = supply.during(span).saturating_sub(own);
            let others_percent = percent(hours.allocated_since_ms(span.start_ms), others_ms)?;
            Some(Lull { cluster: card.cluster.clone(), node, since_ms, others_percent })
        };
        listed.chunk_by(|(a, _), (b, _)| a.node == b.node).filter_map(lull).collect()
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

/// How the nodes and cards stand now.
pub fn present(context: &Context, now: WallMs) -> Result<Present> {
    let gets_cards = *context.viewer == Viewer::Everything;
    let listings = if gets_cards { inventory::listings(context.db, now)? } else { vec![] };
    present_from(context, &listings, &NodeNews::read(context)?, now)
}

fn present_from(
    context: &Context,
    listings: &[Listing],
    news: &NodeNews,
    now: WallMs,
) -> Result<Present> {
    let mut clusters = BTreeSet::from_iter(news.standings().map(|it| it.cluster.to_lowercase()));
    if *context.viewer != Viewer::Everything {
        return Ok(Present { has_clusters: clusters.len() > 1, ..Present::default() });
    }
    let failing = failing_cards(context.db, listings, news, now)?;
    clusters.extend(failing.iter().map(|card| card.cluster.to_lowercase()));
    let nodes = news.standings().cloned().collect();
    Ok(Present { has_clusters: clusters.len() > 1, nodes, failing })
}

pub fn fleet(context: &Context, question: &Cards) -> Result<Fleet> {
    let db = context.db;
    // Here the filter's nodes name the cards to show, and not the jobs that ran on them.
    let nodes = &question.filter.nodes;
    let filter = &Filter { nodes: vec![], ..question.filter.clone() };
    let is_chosen = |cluster: &String, node: Option<&String>| {
        allows(Attribute::Cluster, &filter.clusters, Some(cluster))
            && allows(Attribute::Node, nodes, node)
    };
    let news = NodeNews::read(context)?;
    let listings = inventory::listings(db, question.now)?;
    let mut present = present_from(context, &listings, &news, question.now)?;
    present.nodes.retain(|it| is_chosen(&it.cluster, Some(&it.node)));
    let mut all = KnownCards::from_inventory(db, listings, &news)?;
    all.add_measured(context, filter)?;
    all.add_unreported(context, filter)?;

    let past = Window { end_ms: filter.window.end_ms.min(question.now.0), ..filter.window };
    let unrepaired = BTreeSet::from_iter(present.failing.iter().map(|it| (&it.node, &it.uuid)));
    all.cards.retain(|_, KnownCard { card, available }| {
        let has_work = !card.by_partition.is_empty();
        card.capacity_ms = available.map(|available| available.clamp(past).length_ms());
        card.is_unrepaired =
            card.node.as_ref().zip(card.uuid.as_ref()).is_some_and(|it| unrepaired.contains(&it));
        (has_work || card.capacity_ms > Some(0) && filter.partitions.is_empty())
            && is_chosen(&card.cluster, card.node.as_ref())
    });
    within_limit(all.cards.len())?;

    let of_clusters =
        Filter { window: filter.window, clusters: filter.clusters.clone(), ..Filter::default() };
    let is_whole = *context.viewer == Viewer::Everything && *filter == of_clusters;
    let mut last_work_ms = HashMap::default();
    let steps = if question.with_steps {
        steps(context, filter, nodes, &all, past, &mut last_work_ms)?
    } else {
        vec![]
    };
    let histories = is_whole.then(|| news.histories(db, past, question.now)).transpose()?;
    let with_time =
        all.cards.values_mut().map(|it| (&mut it.card, it.available.map(|span| span.clamp(past))));
    unusable::add_to(context, filter, histories.as_ref(), &mut Vec::from_iter(with_time))?;

    let (mut demands, mut lulls) = (Vec::new(), Vec::new());
    if let Some(histories) = histories.filter(|_| question.with_steps && nodes.is_empty()) {
        let with_time =
            all.cards.values().map(|it| (&it.card, it.available.map(|span| span.clamp(past))));
        demands = demand(context, filter, &Vec::from_iter(with_time), &all.instances)?;
        lulls = all.lulls(&last_work_ms, past, &histories, &demands);
    }
    let mut demand = Vec::from_iter(demands.into_iter().map(|it| it.demand));
    demand.sort_by_cached_key(|it| (it.cluster.clone(), it.gpu_type.clone()));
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
    if is_whole && question.with_steps {
        unusable::add_outside_energy(context, past, &mut cards)?;
    }
    present.has_clusters |=
        cards.first().map(|it| &it.cluster) != cards.last().map(|it| &it.cluster);
    Ok(Fleet { cards, steps, is_whole, demand, lulls, present })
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
/// `last_work_ms` gets the end of the last step in which each node had a job.
fn steps(
    context: &Context,
    filter: &Filter,
    nodes: &[String],
    all: &KnownCards,
    past: Window,
    last_work_ms: &mut HashMap<NodeId, i64>,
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
    let mut totals = Totals::new(context, &on_nodes, None, BY_NODE)?.with_waits();
    let supply = Supply::of(available);
    let mut steps = Vec::new();
    let mut start_ms = window.start_ms;
    while start_ms < window.end_ms {
        let window = Window { start_ms, end_ms: step_end_ms(start_ms).min(window.end_ms) };
        let capacity_ms = Some(supply.during(window)).filter(|&ms| ms > 0);
        let mut step = FleetPeriod {
            window,
            capacity_ms,
            rated_ms: 0,
            usage: Usage::default(),
            wait_s: 0,
            waits: 0,
        };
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
            }
            if usage.allocated_ms > 0 {
                last_work_ms.insert(NodeId::of(&key), window.end_ms);
            }
            step.usage += usage;
        }
        steps.push(step);
        start_ms = window.end_ms;
    }
    Ok(steps)
}
