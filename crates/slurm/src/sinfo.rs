//! Slurm's nodes that have GPUs, as sinfo prints them.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::child::Error;
use crate::command::{Command, USUAL_TIMEOUT};
use crate::{conf, tres};

/// A node, as slurmctld has it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    /// Such as `mixed` or `idle~`.
    pub state: String,
    /// Its `NodeAddr`.
    pub address: String,
    /// When it was given its reason for being drained or down.
    pub reason_s: Option<i64>,
    pub gpus: u32,
}

impl Node {
    /// Whether its slurmd should be running. The signs mean not responding, powered off, powering up,
    /// powering down and rebooting.
    pub fn is_up(&self) -> bool {
        let is_off =
            ["down", "future", "unknown", "power"].iter().any(|it| self.state.starts_with(it));
        !is_off && !self.state.ends_with(['*', '~', '#', '%', '^'])
    }
}

/// The nodes of this cluster that have GPUs, by name.
pub fn ask() -> Result<BTreeMap<String, Node>, Error> {
    ask_within(None, USUAL_TIMEOUT)
}

/// The same with a deadline, and for another cluster if one is named.
pub fn ask_within(
    cluster: Option<&str>,
    timeout: Duration,
) -> Result<BTreeMap<String, Node>, Error> {
    let program = conf::program("sinfo").unwrap_or_else(|| "sinfo".into());
    let mut command = Command::new(&program.to_string_lossy());
    command.arg(cluster.map_or("--local".into(), |name| format!("--clusters={name}")));
    command.args(["--all", "--noheader", "--Node", "--format=%N|%T|%o|%H|%G"]);
    Ok(gpu_nodes(&command.within(timeout).output()?))
}

/// Whether a node's list of GRES has one that is called `gpu`.
pub(crate) fn has_gpus(gres: &str) -> bool {
    gres.split(',').any(|item| item == "gpu" || item.starts_with("gpu:"))
}

/// sinfo lists a node once for each partition.
fn gpu_nodes(output: &str) -> BTreeMap<String, Node> {
    let node = |line: &str| {
        let [name, state, address, reason, gres] = Vec::from_iter(line.splitn(5, '|'))[..] else {
            return None;
        };
        // What stands in brackets are the sockets.
        let items = String::from_iter(gres.split(['(', ')']).step_by(2));
        let counts = tres::counts(&items, "gpu");
        let node = Node {
            state: state.into(),
            address: address.into(),
            reason_s: reason.parse().ok().filter(|&at_s| at_s > 0),
            gpus: counts.iter().fold(0, |sum, it| it.amount.parts.saturating_add(sum)),
        };
        has_gpus(gres).then(|| (name.into(), node))
    };
    output.lines().filter_map(node).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_nodes_with_gpus_are_listed_and_each_once() {
        let output = "c1|idle|c1|Unknown|(null)\ng1|drained|ib1|7|gpu:4\nx|idle|x|Unknown|gpumem:4\n\
                      g1|drained|ib1|7|shard:8,gpu:a100:3(S:0,1),gpu:t4:1(S:0)\n";
        let node =
            Node { state: "drained".into(), address: "ib1".into(), reason_s: Some(7), gpus: 4 };
        assert_eq!(Vec::from_iter(gpu_nodes(output)), [("g1".into(), node)]);
    }
}
