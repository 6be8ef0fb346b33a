//! Slurm's nodes that have GPUs, as sinfo prints them.

use std::collections::BTreeMap;

use crate::child::Error;
use crate::command::Command;

/// The state of each node of this cluster that has GPUs.
pub fn ask() -> Result<BTreeMap<String, String>, Error> {
    let words = ["--local", "--all", "--noheader", "--Node", "--format=%N|%T|%G"];
    Ok(gpu_nodes(&Command::new("sinfo").args(words).output()?))
}

/// Whether a node's list of GRES has one that is called `gpu`.
pub(crate) fn has_gpus(gres: &str) -> bool {
    gres.split(',').any(|item| item == "gpu" || item.starts_with("gpu:"))
}

/// sinfo lists a node once for each partition.
fn gpu_nodes(output: &str) -> BTreeMap<String, String> {
    let node = |line: &str| {
        let [name, state, gres] = line.splitn(3, '|').collect::<Vec<_>>()[..] else { return None };
        has_gpus(gres).then(|| (name.into(), state.into()))
    };
    output.lines().filter_map(node).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_nodes_with_gpus_are_listed_and_each_once() {
        let output = "c1|idle|(null)\ng1|drained|shard:8,gpu:a100:4(S:0,1)\ng1|drained|gpu:4\nx|idle|gpumem:4\n";
        assert_eq!(Vec::from_iter(super::gpu_nodes(output)), [("g1".into(), "drained".into())]);
    }
}
