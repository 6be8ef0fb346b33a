//! The remarks on the fleet, in one box for each kind.

use gpuacct_analysis::fleet::Remark;
use gpuacct_units::text;

/// How many remarks of one kind are given in full. The others give only their card or node.
const MAX_FAILURES_IN_FULL: usize = 50;
const MAX_OTHERS_IN_FULL: usize = 3;

/// All the remarks of one kind.
pub struct RemarkBox {
    pub id: &'static str,
    pub heading: &'static str,
    pub severity: &'static str,
    pub actor: &'static str,
    pub messages: Vec<String>,
    /// The cards or nodes of the remarks that are not in `messages`.
    pub other_places: String,
}

/// Puts remarks in boxes. Those of one kind must follow each other.
pub fn boxes(remarks: &[Remark]) -> Vec<RemarkBox> {
    let of_kind = |remarks: &[Remark]| {
        let Remark { id, actor, .. } = remarks[0];
        let is_failure = id == "failing-card";
        let limit = if is_failure { MAX_FAILURES_IN_FULL } else { MAX_OTHERS_IN_FULL };
        let (in_full, others) = remarks.split_at(remarks.len().min(limit));
        let places: Vec<_> = others.iter().filter_map(|remark| remark.place.as_deref()).collect();
        RemarkBox {
            id,
            heading: heading(id),
            severity: if is_failure { "severe" } else { "warning" },
            actor: actor.name(),
            messages: in_full
                .iter()
                .map(|remark| text::printable(&remark.message).into())
                .collect(),
            other_places: text::printable(&places.join(", ")).into(),
        }
    };
    remarks.chunk_by(|a, b| a.id == b.id).map(of_kind).collect()
}

fn heading(id: &'static str) -> &'static str {
    match id {
        "failing-card" => "Failing cards",
        "hot-card" => "Hot cards",
        "idle-node" => "Nodes that get little work",
        "near-capacity" => "The GPUs are nearly full",
        "waits-growing" => "Waits are growing",
        _ => id,
    }
}
