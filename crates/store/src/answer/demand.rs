//! The demand for each type of card: its allocation, its waits and its waste.

use std::collections::BTreeMap;

use gpuacct_analysis::fleet::{Demand, FleetCard, Pool, Waits};
use gpuacct_protocol::query::{Attribute, Filter, Selection};
use gpuacct_units::period::Window;
use gpuacct_units::usage::Usage;

use super::mig::MigInstances;
use crate::db::Db;
use crate::derived::cell_key::CellKey;
use crate::derived::cells::Counting;
use crate::derived::context::Context;
use crate::derived::totals::Totals;
use crate::error::Result;

/// The types of the site's cards.
pub struct CardTypes<'a> {
    names: Vec<String>,
    instances: &'a MigInstances,
}

impl<'a> CardTypes<'a> {
    pub fn of<'c>(cards: impl Iterator<Item = &'c FleetCard>, instances: &'a MigInstances) -> Self {
        // Cards that no node has listed count only at a site that has no others.
        let (listed, others): (Vec<_>, Vec<_>) = cards.partition(|card| card.capacity_ms.is_some());
        let cards = if listed.is_empty() { others } else { listed };
        let mut names: Vec<_> = cards.iter().filter_map(|card| card.gpu_type.clone()).collect();
        names.sort();
        names.dedup();
        Self { names, instances }
    }

    /// The type of card behind a cell's usage during `window`.
    pub fn behind(&self, db: &Db, key: &CellKey, window: Window) -> Result<Option<&String>> {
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

/// `peaks` has the highest allocation of each type, in percent.
pub fn demand(
    context: &Context,
    filter: &Filter,
    cards: &[FleetCard],
    instances: &MigInstances,
    peaks: &BTreeMap<String, f64>,
) -> Result<Vec<Demand>> {
    let types = CardTypes::of(cards.iter(), instances);
    // No rollup has both nodes and waits, so nodes are kept apart only where they are needed.
    let node = instances.needs_nodes().then_some(Attribute::Node);
    let by_card =
        [Attribute::Cluster, Attribute::GpuType, Attribute::IsMig].into_iter().chain(node);
    let mut waits = BTreeMap::<_, Waits>::new();
    let mut used = BTreeMap::<_, Usage>::new();
    let mut wasted_ms = BTreeMap::<_, u64>::new();
    let mut all = Totals::new(context, filter, None, by_card.clone().chain([Attribute::Wait]))?;
    if let Some(window) = all.window()? {
        for (key, sums) in all.of(window)? {
            let gpu_type = types.behind(context.db, &key, window)?;
            *used.entry(gpu_type).or_default() += sums.usage;
            if let Some(wait_s) = key.wait_s() {
                let begun = sums.runs(Counting { per_type: true, per_node: false }, false);
                *waits.entry(gpu_type).or_default().0.entry(wait_s).or_default() += begun;
            }
        }
        let selection = Selection::default();
        for (key, sums) in Totals::new(context, filter, Some(&selection), by_card)?.of(window)? {
            let ms: u64 = sums.waste.iter().map(|share| share.time.0).sum();
            *wasted_ms.entry(types.behind(context.db, &key, window)?).or_default() += ms;
        }
    }
    let of_type = |name: &String| {
        let key = Some(name);
        let wait_s = |percent| waits.get(&key)?.percentile_s(percent);
        let used = used.get(&key).copied().unwrap_or_default();
        Demand {
            gpu_type: name.clone(),
            allocated_percent: Pool::of(cards.iter().filter(|card| card.gpu_type.as_ref() == key))
                .allocated_percent(),
            peak_allocated_percent: peaks.get(name).copied(),
            median_wait_seconds: wait_s(50),
            p90_wait_seconds: wait_s(90),
            wasted_percent: used.wasted_percent(wasted_ms.get(&key).copied().unwrap_or(0)),
            waste_coverage_percent: used.activity_coverage().percent(),
        }
    };
    Ok(types.names.iter().map(of_type).collect())
}
