//! Slurm's nodes that have GPUs, as sinfo prints them.

use std::collections::BTreeMap;

use crate::child::Error;
use crate::command::Command;

/// A node, as slurmctld has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    /// Such as `mixed` or `idle~`.
    pub state: String,
    /// Its `NodeAddr`.
    pub address: String,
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
    let words = ["--local", "--all", "--noheader", "--Node", "--format=%N|%T|%o|%G"];
    Ok(gpu_nodes(&Command::new("sinfo").args(words).output()?))
}

/// Whether a node's list of GRES has one that is called `gpu`.
pub(crate) fn has_gpus(gres: &str) -> bool {
    gres.split(',').any(|item| item == "gpu" || item.starts_with("gpu:"))
}

/// sinfo lists a node once for each partition.
fn gpu_nodes(output: &str) -> BTreeMap<String, Node> {
    let node = |line: &str| {
        let [name, state, address, gres] = Vec::from_iter(line.splitn(4, '|'))[..] else {
            return None;
        };
        has_gpus(gres).then(|| (name.into(), Node { state: state.into(), address: address.into() }))
    };
    output.lines().filter_map(node).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_nodes_with_gpus_are_listed_and_each_once() {
        let output = "c1|idle|c1|(null)\ng1|drained|ib1|shard:8,gpu:a100:4(S:0,1)\n\
                      g1|drained|ib1|gpu:4\nx|idle|x|gpumem:4\n";
        let node = Node { state: "drained".into(), address: "ib1".into() };
        assert_eq!(Vec::from_iter(gpu_nodes(output)), [("g1".into(), node)]);
    }
}
