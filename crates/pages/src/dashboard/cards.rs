//! The dashboard's views of the cards: a tile for each, and tables by cluster, type and node.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gpuacct_analysis::findings::Id;
use gpuacct_analysis::fleet::{Fleet, FleetCard, Subject};
use gpuacct_units::text::{self, or_unknown};
use gpuacct_units::usage::percent;
use gpuacct_view::Field;
use gpuacct_view::fleet::{self, Grouping, PoolRow};

use super::contents::Contents;
use super::remarks::{Kind, jobs_on};
use crate::context::Context;
use crate::html::chart;
use crate::html::parts::TitledTable;
use crate::html::table::{HtmlTable, LEADING_ROWS};
use crate::links::{Key, Links};

/// The most rows in a table. It keeps the page under 2 MB for 10,000 cards.
const MAX_ROWS: usize = 2_500;
/// The most nodes with a remark that the folded table shows.
const MAX_LEADING_NODES: usize = 40;
/// The shades of heat cover this many degrees below a card's slowdown temperature.
const HEAT_RANGE_C: u64 = 50;

/// What the remarks say of one node and its cards.
#[derive(Clone, Default)]
struct Notes {
    /// It is higher for a graver remark, and zero without any.
    gravity: usize,
    of_node: Vec<&'static str>,
    /// By the card's UUID.
    of_cards: Vec<(String, &'static str)>,
}

impl Notes {
    fn of_card(&self, card: &FleetCard) -> Vec<&'static str> {
        let own = self.of_cards.iter().filter(|(uuid, _)| card.uuid.as_ref() == Some(uuid));
        let mut tags = Vec::from_iter(own.map(|(_, tag)| *tag));
        tags.dedup();
        tags
    }

    fn words(&self) -> String {
        let mut of_cards =
            Vec::from_iter(self.of_cards.iter().map(|(_, tag)| format!("card {tag}")));
        of_cards.dedup();
        Vec::from_iter(self.of_node.iter().map(|&tag| tag.into()).chain(of_cards)).join(", ")
    }
}

/// The notes of each node, by its cluster and its name.
struct AllNotes(BTreeMap<(Option<String>, Option<String>), Notes>);

impl AllNotes {
    fn of(Contents { remarks, .. }: &Contents) -> Self {
        let mut all = BTreeMap::<_, Notes>::new();
        for (position, remark) in remarks.iter().enumerate() {
            let Subject { cluster, node, uuid, .. } = remark.subject.clone();
            let notes = all.entry((cluster, node)).or_default();
            notes.gravity = notes.gravity.max(remarks.len() - position);
            let tag = Kind::of(remark.id).tag;
            match uuid {
                Some(uuid) => notes.of_cards.push((uuid, tag)),
                None => notes.of_node.push(tag),
            }
        }
        Self(all)
    }

    fn on_node_of(&self, card: &FleetCard) -> Notes {
        self.0.get(&(Some(card.cluster.clone()), card.node.clone())).cloned().unwrap_or_default()
    }
}

/// The list of the jobs on a card's node.
fn jobs_on_node(card: &FleetCard, fleet: &Fleet, links: &Links) -> Option<String> {
    let (cluster, node) = (Some(card.cluster.clone()), card.node.clone());
    jobs_on(&Subject { cluster, node, ..Subject::default() }, fleet.present.has_clusters, links)
}

/// The cards of one node, as the map shows them.
pub struct NodeTiles {
    pub name: String,
    pub cluster: String,
    pub href: Option<String>,
    /// What is remarked on the node itself. It may be empty.
    pub tags: String,
    /// Whether anything is remarked on it or its cards.
    pub is_flagged: bool,
    /// There are none if it has never reported.
    pub tiles: Vec<Tile>,
}

/// One card at a glance.
pub struct Tile {
    pub place: String,
    pub href: Option<String>,
    pub gpu_type: String,
    pub tags: Vec<&'static str>,
    pub busy: Meter,
    pub memory: Meter,
    pub heat: Meter,
}

/// One shaded figure of a tile.
pub struct Meter {
    pub label: &'static str,
    pub text: String,
    /// The number of its shade, or `x` if the figure is unknown.
    pub shade: String,
}

impl Meter {
    fn new(label: &'static str, percent: Option<f64>) -> Self {
        Self {
            label,
            text: or_unknown(percent, |percent| format!("{percent:.0}%")),
            shade: percent.map_or("x".into(), |percent| chart::shade(percent).to_string()),
        }
    }
}

impl Tile {
    /// `unreported_ms` is the card's part of the jobs that ran on its node, on cards that are unknown.
    fn of(card: &FleetCard, unreported_ms: u64, notes: &Notes, context: &Context) -> Self {
        let load = card.load();
        // With much of its allocated time unmeasured, a busy card would look idle.
        let is_known = percent(load.usage.util_ms, load.usage.allocated_ms + unreported_ms)
            .is_none_or(|measured| measured >= context.rules.min_coverage_percent.0);
        let busy =
            card.capacity_ms.filter(|_| is_known).and_then(|ms| percent(load.usage.busy_ms, ms));
        let heat =
            load.peak_temperature_c.zip(card.slowdown_temperature_c).and_then(|(peak, limit)| {
                percent((peak + HEAT_RANGE_C).saturating_sub(limit.into()), HEAT_RANGE_C)
            });
        Self {
            place: text::printable(&card.place()).into(),
            href: context.links.jobs_with(Key::Card, card.uuid.as_deref()),
            gpu_type: card.gpu_type.clone().unwrap_or_default(),
            tags: notes.of_card(card),
            busy: Meter::new("Use", busy),
            memory: Meter::new("Memory", load.peak_memory_percent()),
            heat: Meter {
                text: or_unknown(load.peak_temperature_c, |celsius| format!("{celsius} °C")),
                ..Meter::new("Heat", heat)
            },
        }
    }

    /// The sign for its gravest remark.
    pub fn sign(&self) -> &'static str {
        match self.tags.first().copied() {
            Some("failing") => "!",
            Some("hot") => "^",
            Some(_) => "?",
            None => "",
        }
    }

    pub fn meters(&self) -> [&Meter; 3] {
        [&self.busy, &self.memory, &self.heat]
    }
}

/// The tiles of the cards that nodes have reported. Nodes with a remark come first.
pub fn tiles_by_node(contents: &Contents, context: &Context) -> Vec<NodeTiles> {
    let fleet = &contents.fleet;
    let all_notes = AllNotes::of(contents);
    let mut by_node = BTreeMap::<_, Vec<&FleetCard>>::new();
    for card in &fleet.cards {
        by_node.entry((&card.cluster, &card.node)).or_default().push(card);
    }
    let of_node = |PoolRow { card, .. }: PoolRow| {
        let cards = by_node.get(&(&card.cluster, &card.node)).into_iter().flatten();
        let (known, unknown): (Vec<&FleetCard>, Vec<_>) =
            cards.partition(|card| card.uuid.is_some());
        let notes = all_notes.on_node_of(&card);
        if known.is_empty() && notes.of_node.is_empty() {
            return None;
        }
        let node = card.node.as_deref().unwrap_or(text::UNKNOWN);
        let name = if fleet.present.has_clusters {
            format!("{} {node}", card.cluster)
        } else {
            node.into()
        };
        let unreported_ms: u64 = unknown.iter().map(|card| card.load().usage.allocated_ms).sum();
        let each_ms = unreported_ms / known.len().max(1) as u64;
        let tiles = NodeTiles {
            name: text::printable(&name).into(),
            cluster: text::printable(&card.cluster).into(),
            href: jobs_on_node(&card, fleet, &context.links),
            tags: notes.of_node.join(", "),
            is_flagged: notes.gravity > 0,
            tiles: known.iter().map(|card| Tile::of(card, each_ms, &notes, context)).collect(),
        };
        Some((notes.gravity, tiles))
    };
    let mut nodes =
        Vec::from_iter(fleet::rows(fleet, Grouping::Node).into_iter().filter_map(of_node));
    nodes.sort_by_key(|(gravity, _)| Reverse(*gravity));
    nodes.into_iter().map(|(_, tiles)| tiles).collect()
}

/// The tables of clusters, GPU types and partitions, where there are several, and of nodes.
pub fn tables(contents: &Contents, context: &Context) -> Vec<TitledTable> {
    let (fleet, links) = (&contents.fleet, &context.links);
    let mut tables = Vec::new();
    for (heading, by) in [
        ("Clusters", Grouping::Cluster),
        ("GPU types", Grouping::Type),
        ("Partitions", Grouping::Partition),
    ] {
        let rows = fleet::rows(fleet, by);
        if rows.len() > 1 {
            let of_partition = |row: &PoolRow| {
                let partition = (Key::Partition, row.partition.as_deref()?);
                let cluster =
                    fleet.present.has_clusters.then_some((Key::Cluster, &*row.card.cluster));
                links.jobs(&Vec::from_iter(cluster.into_iter().chain([partition])))
            };
            let table = table(&fleet::fields(by), &fleet::in_table(by, fleet), &rows, context)
                .with_links("partition", rows.iter().map(of_partition));
            tables.push(TitledTable { heading, hint: "", table });
        }
    }
    tables.extend(node_table(contents, context));
    tables
}

/// A table whose clusters are links.
fn table(
    fields: &[Field<PoolRow>],
    named: &[&str],
    rows: &[PoolRow],
    context: &Context,
) -> HtmlTable {
    let of_cluster = |row: &PoolRow| context.links.jobs_with(Key::Cluster, &*row.card.cluster);
    // The map shows these two, and the table would be too wide with them.
    let is_kept = |name: &&str| !["most_allocated_percent", "peak_memory_percent"].contains(name);
    let named = Vec::from_iter(named.iter().copied().filter(is_kept));
    HtmlTable::new(fields, &named, rows, MAX_ROWS, context)
        .with_links("cluster", rows.iter().map(of_cluster))
}

/// The table of nodes. Those with a remark go first, so that no limit leaves them out.
fn node_table(contents: &Contents, context: &Context) -> Option<TitledTable> {
    let (fleet, links) = (&contents.fleet, &context.links);
    let notes = AllNotes::of(contents);
    let mut rows = Some(fleet::rows(fleet, Grouping::Node)).filter(|rows| !rows.is_empty())?;
    rows.sort_by_cached_key(|row| Reverse(notes.on_node_of(&row.card).gravity));
    let remarked = rows.iter().take_while(|row| notes.on_node_of(&row.card).gravity > 0).count();
    let mut fields = fleet::fields(Grouping::Node);
    fields.push(Field::new("remarks", "Remarks", move |row: &PoolRow| {
        notes.on_node_of(&row.card).words()
    }));
    // The node comes first, since a phone keeps the first column in view.
    let first = ["node", "remarks", "faults"];
    let mut named =
        Vec::from_iter(first.into_iter().filter(|&name| name != "remarks" || remarked > 0));
    let usual = fleet::in_table(Grouping::Node, fleet);
    named.extend(usual.into_iter().filter(|name| !first.contains(name) && *name != "trouble"));

    let of_faults = |PoolRow { card, pool, .. }: &PoolRow| {
        pool.load.errors().faults().filter(|&count| count > 0)?;
        let (node, finding) = (card.node.as_deref()?, Id::HardwareFault.name());
        links.jobs(&[(Key::Cluster, &card.cluster), (Key::Node, node), (Key::Finding, finding)])
    };
    let table = table(&fields, &named, &rows, context)
        .leading_with(|at| at < remarked.clamp(LEADING_ROWS, MAX_LEADING_NODES))
        .with_links("node", rows.iter().map(|row| jobs_on_node(&row.card, fleet, links)))
        .with_links("faults", rows.iter().map(of_faults));
    let hint = if remarked > 0 { "those with a remark first" } else { "" };
    Some(TitledTable { heading: "Nodes", hint, table })
}
