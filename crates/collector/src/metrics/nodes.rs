//! The metrics of each node.

use gpuacct_analysis::fleet::Present;
use gpuacct_record::Heartbeat;
use gpuacct_slurm::node_state::NodeState;

use super::{family, labels};

fn place(cluster: &str, node: &str) -> [(&'static str, Option<String>); 2] {
    [("cluster", Some(cluster.into())), ("node", Some(node.into()))]
}

pub fn add(page: &mut String, heartbeats: &[Heartbeat], present: &Present) {
    let mut gauge = |name: &str, help: &str, value: fn(&Heartbeat) -> f64| {
        let sample = |it: &Heartbeat| (labels(place(&it.cluster, &it.node)), Some(value(it)));
        family(page, &format!("gpuacct_node_{name}"), help, heartbeats.iter().map(sample));
    };
    gauge("last_contact_timestamp_seconds", "When its sampler last spoke.", |heartbeat| {
        (heartbeat.at_ms / 1000) as f64
    });
    gauge("spooled_records", "Records that wait in its spool.", |heartbeat| {
        heartbeat.spooled.into()
    });
    gauge("rejected_records", "Files that it has set aside.", |heartbeat| {
        heartbeat.rejected.into()
    });

    let states = present.nodes.iter().flat_map(|node| {
        NodeState::ALL.map(|state| {
            let named = [("state", Some(state.name().into()))];
            let is_so = node.state().map(|own| f64::from(own == state));
            (labels(place(&node.cluster, &node.node).into_iter().chain(named)), is_so)
        })
    });
    family(page, "gpuacct_node_state", "1 for the state that Slurm has it in.", states);
}
