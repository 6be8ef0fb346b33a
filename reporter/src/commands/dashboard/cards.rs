//! The dashboard's views of the cards: a tile for each, and tables by cluster, type and node.

use std::cmp::Reverse;

use gpuacct_analysis::findings::Rules;
use gpuacct_analysis::fleet::FleetCard;
use gpuacct_units::period::Zone;
use gpuacct_units::text::{self, or_unknown};
use gpuacct_units::usage::percent;

use crate::commands::fleet::fields::{self, Grouping};
use crate::output::html::chart;
use crate::output::html::parts::TitledTable;
use crate::output::html::table::HtmlTable;

/// The most rows in a table. It keeps the page under 2 MB for 10,000 cards.
const MAX_ROWS: usize = 2_500;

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
    fn of(card: &FleetCard, rules: &Rules) -> Self {
        let load = card.load();
        let is_known = load.usage.util_ms > 0 || load.usage.allocated_ms == 0;
        let busy =
            card.capacity_ms.filter(|_| is_known).and_then(|ms| percent(load.usage.busy_ms, ms));
        let heat = load
            .peak_temperature_c
            .zip(card.slowdown_temperature_c)
            .and_then(|(peak, limit)| percent(peak, limit.into()));
        Self {
            place: text::fit(&card.place(), 28),
            gpu_type: card.gpu_type.clone().unwrap_or_default(),
            is_failing: load.errors().faults() > Some(0) && !card.is_repaired(),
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

/// The tiles of each node, for the cards that a node has reported.
pub fn tiles_by_node(cards: &[FleetCard], rules: &Rules) -> Vec<Vec<Tile>> {
    let cards: Vec<_> = cards.iter().filter(|card| card.uuid.is_some()).collect();
    cards
        .chunk_by(|a, b| a.cluster == b.cluster && a.node == b.node)
        .map(|cards| cards.iter().map(|card| Tile::of(card, rules)).collect())
        .collect()
}

/// The tables of clusters, GPU types, partitions and nodes.
pub fn tables(cards: &[FleetCard], zone: &Zone) -> Vec<TitledTable> {
    let has_clusters = fields::has_clusters(cards);
    let mut tables = Vec::new();
    for (heading, by) in [
        ("Clusters", Grouping::Cluster),
        ("GPU types", Grouping::Type),
        ("Partitions", Grouping::Partition),
        ("Nodes", Grouping::Node),
    ] {
        let mut rows = fields::rows(cards, by);
        if rows.is_empty() {
            continue;
        }
        // Rows with faults or throttling go first, so that the limit never leaves them out.
        rows.sort_by_key(|row| {
            let load = &row.pool.load;
            Reverse((load.errors().faults() > Some(0), load.throttled_thermal_ms > Some(0)))
        });
        let named = fields::in_table(by, has_clusters);
        let table = HtmlTable::new(&fields::fields(by), &named, &rows, MAX_ROWS, zone);
        tables.push(TitledTable { heading, table });
    }
    tables
}
