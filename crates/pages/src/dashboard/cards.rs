//! The dashboard's views of the cards: a tile for each, and tables by cluster, type and node.

use std::cmp::Reverse;
use std::collections::HashMap;

use gpuacct_analysis::findings::Rules;
use gpuacct_analysis::fleet::FleetCard;
use gpuacct_units::text::{self, or_unknown};
use gpuacct_units::usage::percent;
use gpuacct_view::fleet::{self, Grouping, PoolRow};
use gpuacct_view::{Field, Unit};

use crate::context::Context;
use crate::html::chart;
use crate::html::parts::TitledTable;
use crate::html::table::{HtmlTable, LEADING_ROWS};

/// The most rows in a table. It keeps the page under 2 MB for 10,000 cards.
const MAX_ROWS: usize = 2_500;

/// The cards of one node, as the map shows them.
pub struct NodeTiles {
    pub name: String,
    pub tiles: Vec<Tile>,
}

impl NodeTiles {
    pub fn is_failing(&self) -> bool {
        self.tiles.iter().any(|tile| tile.is_failing)
    }

    pub fn is_hot(&self) -> bool {
        self.tiles.iter().any(|tile| tile.is_hot)
    }
}

/// One card at a glance.
pub struct Tile {
    pub place: String,
    pub gpu_type: String,
    pub is_failing: bool,
    pub is_hot: bool,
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
    fn of(card: &FleetCard, unreported_ms: u64, rules: &Rules) -> Self {
        let load = card.load();
        // With much of its allocated time unmeasured, a busy card would look idle.
        let is_known = percent(load.usage.util_ms, load.usage.allocated_ms + unreported_ms)
            .is_none_or(|measured| measured >= rules.min_coverage_percent.0);
        let busy =
            card.capacity_ms.filter(|_| is_known).and_then(|ms| percent(load.usage.busy_ms, ms));
        let heat = load
            .peak_temperature_c
            .zip(card.slowdown_temperature_c)
            .and_then(|(peak, limit)| percent(peak, limit.into()));
        Self {
            place: text::fit(&card.place(), 28),
            gpu_type: card.gpu_type.clone().unwrap_or_default(),
            is_failing: card.is_failing(),
            is_hot: card.is_hot(&load, rules),
            busy: Meter::new("Use", busy),
            memory: Meter::new("Memory", load.peak_memory_percent()),
            heat: Meter {
                text: or_unknown(load.peak_temperature_c, |celsius| format!("{celsius} °C")),
                ..Meter::new("Heat", heat)
            },
        }
    }

    pub fn meters(&self) -> [&Meter; 3] {
        [&self.busy, &self.memory, &self.heat]
    }
}

/// The tiles of the cards that nodes have reported. Nodes with a failing or hot card come first.
pub fn tiles_by_node(cards: &[FleetCard], rules: &Rules) -> Vec<NodeTiles> {
    let has_clusters = fleet::has_clusters(cards);
    let of_node = |cards: &[FleetCard]| {
        let (known, unknown): (Vec<_>, Vec<_>) = cards.iter().partition(|card| card.uuid.is_some());
        let FleetCard { cluster, node, .. } = known.first()?;
        let node = node.as_deref().unwrap_or(text::UNKNOWN);
        let name = if has_clusters { format!("{cluster} {node}") } else { node.into() };
        let unreported_ms: u64 = unknown.iter().map(|card| card.load().usage.allocated_ms).sum();
        let each_ms = unreported_ms / known.len() as u64;
        let tiles = known.iter().map(|card| Tile::of(card, each_ms, rules)).collect();
        Some(NodeTiles { name: text::fit(&name, 60), tiles })
    };
    let mut nodes: Vec<_> = cards
        .chunk_by(|a, b| a.cluster == b.cluster && a.node == b.node)
        .filter_map(of_node)
        .collect();
    nodes.sort_by_key(|node| Reverse((node.is_failing(), node.is_hot())));
    nodes
}

/// The tables of clusters, GPU types and partitions, where there are several, and of nodes.
pub fn tables(cards: &[FleetCard], context: &Context) -> Vec<TitledTable> {
    let has_clusters = fleet::has_clusters(cards);
    let mut tables = Vec::new();
    for (heading, by) in [
        ("Clusters", Grouping::Cluster),
        ("GPU types", Grouping::Type),
        ("Partitions", Grouping::Partition),
    ] {
        let rows = fleet::rows(cards, by);
        if rows.len() > 1 {
            let named = fleet::in_table(by, has_clusters);
            let table = HtmlTable::new(&fleet::fields(by), &named, &rows, MAX_ROWS, context);
            tables.push(TitledTable { heading, hint: "", table });
        }
    }
    tables.extend((!cards.is_empty()).then(|| node_table(cards, context)));
    tables
}

/// The table of nodes. Those with trouble go first, so that no limit leaves them out.
fn node_table(cards: &[FleetCard], context: &Context) -> TitledTable {
    let node_of = |card: &FleetCard| (card.cluster.clone(), card.node.clone());
    let mut failing = HashMap::<_, u64>::new();
    for card in cards.iter().filter(|card| card.uuid.is_some()) {
        *failing.entry(node_of(card)).or_default() += u64::from(card.is_failing());
    }
    let failing_cards = move |row: &PoolRow| failing.get(&node_of(&row.card)).copied();

    let mut rows = fleet::rows(cards, Grouping::Node);
    rows.sort_by_cached_key(|row| {
        Reverse((failing_cards(row) > Some(0), row.pool.load.throttled_thermal_ms > Some(0)))
    });
    let failing_nodes = rows.iter().filter(|row| failing_cards(row) > Some(0)).count();
    let mut all = fleet::fields(Grouping::Node);
    all.push(Field::new("failing_cards", "Failing cards", move |row| {
        Unit::Integer.of_integer(failing_cards(row))
    }));
    // The node comes first, since a phone keeps the first column in view.
    let mut named = vec!["node", "failing_cards"];
    let usual = fleet::in_table(Grouping::Node, fleet::has_clusters(cards));
    named.extend(usual.into_iter().filter(|&name| name != "node"));
    TitledTable {
        heading: "Nodes",
        hint: "those with failing or hot cards first",
        table: HtmlTable::new(&all, &named, &rows, MAX_ROWS, context)
            .leading_with(|at| at < failing_nodes.max(LEADING_ROWS)),
    }
}
