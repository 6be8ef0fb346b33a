//! The demand for each type of card: its allocation, its waits and its waste.

use std::collections::BTreeMap;

use gpuacct_analysis::fleet::{Demand, FleetCard, Hours, Pool, Supply, Waits};
use gpuacct_protocol::query::{Attribute, Filter, Selection};
use gpuacct_record::Fraction;
use gpuacct_units::period::Window;
use gpuacct_units::usage::Usage;

use super::mig::MigInstances;
use crate::db::Db;
use crate::derived::cell_key::CellKey;
use crate::derived::cells::Counting;
use crate::derived::context::Context;
use crate::derived::hours::{self, HourCells};
use crate::derived::totals::{Source, Totals};
use crate::error::Result;

/// The types of one cluster's cards.
struct CardTypes<'a> {
    names: Vec<String>,
    instances: &'a MigInstances,
}

impl<'a> CardTypes<'a> {
    fn of<'c>(cards: impl Iterator<Item = &'c FleetCard>, instances: &'a MigInstances) -> Self {
        // Cards that no node has listed count only in a cluster that has no others.
        let (listed, others): (Vec<_>, Vec<_>) = cards.partition(|card| card.capacity_ms.is_some());
        let cards = if listed.is_empty() { others } else { listed };
        let mut names: Vec<_> = cards.iter().filter_map(|card| card.gpu_type.clone()).collect();
        names.sort();
        names.dedup();
        Self { names, instances }
    }

    /// The type of card behind a cell's usage during `window`.
    fn behind(&self, db: &Db, key: &CellKey, window: Window) -> Result<Option<&String>> {
        Ok(match self.instances.card_type(key, window) {
            Some(label) => self.named(&db.text(label)?),
            None => self.by_name(db.maybe_text(key.label(Attribute::GpuType))?.as_deref()),
        })
    }

    fn named(&self, gpu_type: &str) -> Option<&String> {
        self.names.iter().find(|name| *name == gpu_type)
    }

    /// For a whole card, and for imported usage of a type that is unknown or was never listed.
    fn by_name(&self, gpu_type: Option<&str>) -> Option<&String> {
        let is_part = |name: &&String| {
            gpu_type.and_then(|it| it.strip_prefix(*name)).is_some_and(|it| it.starts_with('_'))
        };
        let only = match &self.names[..] {
            [only] if gpu_type.is_none_or(gpuacct_slurm::tres::is_mig_type) => Some(only),
            _ => None,
        };
        gpu_type.and_then(|it| self.named(it)).or(self.names.iter().rfind(is_part)).or(only)
    }
}

/// What jobs asked of one cluster's cards of one type.
#[derive(Default)]
struct Asked {
    waits: Waits,
    used: Usage,
    wasted_ms: u64,
    hours: Hours,
}

/// The demand for one type, with the hours and the capacity that it follows from.
pub struct TypeDemand {
    pub demand: Demand,
    pub hours: Hours,
    pub supply: Supply,
}

/// Each card comes with its part of the window. They are in the order of their clusters.
pub fn demand(
    context: &Context,
    filter: &Filter,
    cards: &[(&FleetCard, Option<Window>)],
    instances: &MigInstances,
) -> Result<Vec<TypeDemand>> {
    let of_clusters = || cards.chunk_by(|(a, _), (b, _)| a.cluster == b.cluster);
    let types = BTreeMap::from_iter(of_clusters().map(|cards| {
        (&cards[0].0.cluster, CardTypes::of(cards.iter().map(|(card, _)| *card), instances))
    }));
    let mut asked = asked(context, filter, &types, instances)?;
    let mut all = Vec::new();
    for cards in of_clusters() {
        let cluster = &cards[0].0.cluster;
        for name in &types[cluster].names {
            let own = || cards.iter().filter(|(card, _)| card.gpu_type.as_ref() == Some(name));
            let pool = Pool::of(own().map(|(card, _)| *card));
            let supply = Supply::of(own().filter_map(|(_, span)| *span));
            let Asked { waits, used, wasted_ms, hours } =
                asked.remove(&Some((cluster.clone(), name.clone()))).unwrap_or_default();
            let allocated_percent = pool.allocated_percent();
            let demand = Demand {
                cluster: cluster.clone(),
                gpu_type: name.clone(),
                allocated_percent,
                peak_allocated_percent: hours.peak_percent(&supply).or(allocated_percent),
                waits_while_full_percent: hours.waits_while_full_percent(&supply),
                out_of_service_percent: pool.out_of_service_percent(),
                median_wait_seconds: waits.percentile_s(50),
                p90_wait_seconds: waits.percentile_s(90),
                wasted_percent: used.wasted_percent(wasted_ms),
                waste_coverage_percent: used.activity_coverage().percent(),
            };
            all.push(TypeDemand { demand, hours, supply });
        }
    }
    Ok(all)
}

/// What was asked, by cluster and type. What fits no type is under none.
fn asked(
    context: &Context,
    filter: &Filter,
    types: &BTreeMap<&String, CardTypes>,
    instances: &MigInstances,
) -> Result<BTreeMap<Option<(String, String)>, Asked>> {
    let db = context.db;
    // No rollup has both nodes and waits, so nodes are kept apart only where they are needed.
    let node = instances.needs_nodes().then_some(Attribute::Node);
    let by_card =
        [Attribute::Cluster, Attribute::GpuType, Attribute::IsMig].into_iter().chain(node);
    let mut asked = BTreeMap::<_, Asked>::new();
    let mut all = Totals::new(context, filter, None, by_card.clone().chain([Attribute::Wait]))?;
    let Some(window) = all.window()? else { return Ok(asked) };
    let type_of = |key: &CellKey| -> Result<_> {
        let cluster = db.text(key.cluster())?;
        let name = types.get(&cluster).map(|it| it.behind(db, key, window)).transpose()?;
        Ok(name.flatten().map(|name| (cluster, name.clone())))
    };

    let mut by_hour = HourCells::default();
    let mut rolled_up = Vec::new();
    let cells = all.of_watched(window, &mut |source, part| match source {
        Source::Rollup => rolled_up.push(part),
        Source::Run(run) => hours::add_run(&mut by_hour, run, part),
    })?;
    for (key, sums) in cells {
        let own = asked.entry(type_of(&key)?).or_default();
        own.used += sums.usage;
        if let Some(wait_s) = key.wait_s() {
            let begun = sums.runs(Counting { per_type: true, per_node: false }, false);
            *own.waits.0.entry(wait_s).or_default() += begun;
        }
    }
    for part in rolled_up {
        hours::add_rollups(&mut by_hour, db, part)?;
    }
    for (key, hours) in by_hour {
        let fraction = instances.fraction(&key, window).unwrap_or(Fraction::ONE);
        asked.entry(type_of(&key)?).or_default().hours.absorb(&hours, fraction);
    }
    let selection = Selection::default();
    for (key, sums) in Totals::new(context, filter, Some(&selection), by_card)?.of(window)? {
        let ms: u64 = sums.waste.iter().map(|share| share.time.0).sum();
        asked.entry(type_of(&key)?).or_default().wasted_ms += ms;
    }
    Ok(asked)
}
