//! What the inventory says about each type of MIG instance: which cards have it, and how much of a
//! card it is.
//!
//! The type's name tells neither. Both an A100 and an H100 can have `3g.40gb`, and its fraction
//! depends on the card's other instances. Sums of usage have only the node and the type, so those
//! are the key here.

use foldhash::HashMap;
use gpuacct_protocol::query::Attribute;
use gpuacct_record::Fraction;
use gpuacct_units::period::Window;

use crate::derived::cell_key::CellKey;
use crate::tables::inventory::Listing;
use crate::tables::labels::LabelId;

/// A node, which is unknown for some imported jobs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId {
    pub cluster: LabelId,
    pub node: Option<LabelId>,
}

impl NodeId {
    pub fn of(key: &CellKey) -> Self {
        Self { cluster: key.cluster(), node: key.label(Attribute::Node) }
    }
}

#[derive(Clone, Copy)]
struct Instance {
    card_type: Option<LabelId>,
    fraction: Option<Fraction>,
    span: Window,
}

/// The instances that nodes have listed, the most recently listed last.
#[derive(Default)]
pub struct MigInstances {
    by_node: HashMap<(NodeId, Option<LabelId>), Vec<Instance>>,
    by_type: HashMap<Option<LabelId>, Vec<Instance>>,
}

impl MigInstances {
    pub fn of(listings: &[Listing]) -> Self {
        let types: HashMap<_, _> =
            listings.iter().map(|it| (&it.device.uuid, it.gpu_type)).collect();
        let mut all = Self::default();
        for &Listing { cluster, node, gpu_type, ref device, span, .. } in listings {
            let Some(card_uuid) = &device.card_uuid else { continue };
            // Where the card itself is not listed, it goes by its instance's type.
            let card_type = types.get(card_uuid).copied().flatten().or(gpu_type);
            let instance = Instance { card_type, fraction: device.card_fraction, span };
            let node = NodeId { cluster, node: Some(node) };
            all.by_node.entry((node, gpu_type)).or_default().push(instance);
            all.by_type.entry(gpu_type).or_default().push(instance);
        }
        all
    }

    /// Whether some type of instance is on several types of card, so that only the node can tell.
    pub fn needs_nodes(&self) -> bool {
        self.by_type.values().any(|all| all.iter().any(|it| it.card_type != all[0].card_type))
    }

    /// The type of the card behind a cell's usage. None for whole cards, and if no node has listed
    /// such an instance.
    pub fn card_type(&self, key: &CellKey, window: Window) -> Option<LabelId> {
        self.behind(key, window).last()?.card_type
    }

    /// The fraction of a card that one of a cell's instances is. If they differ, it is their mean.
    pub fn fraction(&self, key: &CellKey, window: Window) -> Option<Fraction> {
        const MILLION: u32 = 1_000_000;
        let all = Vec::from_iter(self.behind(key, window).iter().filter_map(|it| it.fraction));
        let first = *all.first()?;
        if all.iter().all(|&fraction| fraction == first) {
            return Some(first);
        }
        let sum: u64 = all.iter().map(|fraction| fraction.scale(MILLION.into())).sum();
        Some(Fraction { parts: (sum / all.len() as u64) as u32, of: MILLION })
    }

    /// The instances that a cell's usage can have been on: those of its node during `window`, or
    /// else the one that its node, or else any node, listed last.
    fn behind(&self, key: &CellKey, window: Window) -> Vec<&Instance> {
        if !key.is_mig() {
            return vec![];
        }
        let gpu_type = key.label(Attribute::GpuType);
        let on_node = self.by_node.get(&(NodeId::of(key), gpu_type));
        let then =
            Vec::from_iter(on_node.into_iter().flatten().filter(|it| it.span.touches(window)));
        if !then.is_empty() {
            return then;
        }
        Vec::from_iter(on_node.or(self.by_type.get(&gpu_type)).and_then(|all| all.last()))
    }
}
